"""An orthonormal basis for some columns, found by a QR factorization with limited pivoting."""

from collections.abc import Sequence

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix._kernels import Columns, Positions
from longmix.errors import LongmixError
from longmix.parameters import Floats

COLLINEAR = 1e-7  # of a column's spread
ROUNDING = 1e-13  # of its size, for a column that is nearly constant


@attrs.frozen(eq=False)
class Basis:
    """Q = columns @ transform is orthonormal, and columns = Q @ triangle.

    Columns are taken in order, and one that the earlier ones explain is aliased.
    """

    kept: Positions
    triangle: Floats
    """(rank, columns)"""
    transform: Floats
    """(columns, rank), with zero rows for aliased columns."""

    @classmethod
    def of(cls, columns: Sequence[Floats]) -> Basis:
        width = len(columns)
        if not width:
            return cls(np.arange(0), np.empty((0, 0)), np.empty((0, 0)))
        r = Columns(columns).triangle()
        squares = r * r
        spread = squares[1:].sum(axis=0)  # about the mean, where the intercept comes first
        least = COLLINEAR**2 * spread + ROUNDING**2 * squares[0]
        if not np.isfinite(least).all():
            raise LongmixError("A predictor is so large that its square overflows. Rescale it.")
        if (squares.diagonal() > least).all():
            return cls(np.arange(width), r, lapack.dtrtri(r)[0])

        kept: list[int] = []
        for j in range(width):
            rest = r[len(kept) : j + 1, j:]
            square = rest[:, 0] @ rest[:, 0]
            if square > least[j]:
                mirror = rest[:, 0].copy()  # a Householder reflection clears the column
                mirror[0] += np.copysign(np.sqrt(square), mirror[0])
                rest -= np.outer(mirror, mirror @ rest * (2 / (mirror @ mirror)))
                rest[0] *= np.sign(rest[0, 0])
                kept.append(j)
        transform = np.zeros((width, len(kept)))
        if kept:
            transform[kept] = lapack.dtrtri(np.triu(r[: len(kept), kept]))[0]
        return cls(np.array(kept, np.int64), r[: len(kept)], transform)

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def aliased(self) -> list[int]:
        return sorted(set(range(len(self.transform))) - set(self.kept.tolist()))

    def null_space(self) -> Floats:
        """Columns that span the combinations of coefficients about which the rows say nothing."""
        return (np.eye(len(self.transform)) - self.transform @ self.triangle)[:, self.aliased]
