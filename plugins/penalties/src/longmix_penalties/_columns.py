"""The fixed columns as the optimizer sees them, and the way back to the formula's coefficients."""

from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Basis, Design, Matrix
from longmix.errors import quoted, suggestion
from longmix.parameters import Floats

Positions = NDArray[np.int64]
SPANNED = 1e-7  # of a column's spread, what the unpenalized columns leave of it
ROUNDING = 1e-13  # of its size
SPANNED_ROWS = 1e-13  # of the largest eigenvalue of the rows' cross-products


def _positions_by_name(matrix: Matrix) -> dict[str, list[int]]:
    """The columns of each coefficient and of each term; a:b and b:a are one term."""
    found = {name: [at] for at, name in enumerate(matrix.names)}
    for term, columns in matrix.encoding.term_indices.items() if matrix.encoding else ():
        found.setdefault(":".join(str(factor) for factor in term.factors), list(columns))
    return {_key(name): columns for name, columns in found.items()}


def _key(name: str) -> str:
    return ":".join(sorted("".join(name.replace("`", "").split()).split(":")))


def unpenalized_columns(design: Design, names: Sequence[str]) -> list[int]:
    """The intercept, the named terms, and the fixed columns of smooths."""
    matrix = design.fixed.parametric
    free = set(range(len(matrix.names), len(design.fixed.names)))
    free |= {0} if matrix.names[:1] == ("Intercept",) else set()
    known = _positions_by_name(matrix) if names else {}
    for name in names:
        if _key(name) not in known:
            raise LongmixError(
                f"unpenalized= names '{name}', which is no fixed term or coefficient of the "
                f"formula.{suggestion(name, list(known))} Choose from {quoted(known, 20)}."
            )
        free.update(known[_key(name)])
    return sorted(free)


@attrs.frozen(eq=False)
class Columns:
    """First an orthogonal basis of the unpenalized columns; then the penalized ones, scaled, less
    their projection on that basis. This only renames the unpenalized coefficients.
    """

    null: Design
    """With the unpenalized columns alone."""
    free: Positions
    penalized: Positions
    """Their places among the design's columns. One that the free columns span stays at 0."""
    values: Floats
    """(columns, rows)"""
    spread: Floats
    """The SD of each penalized column as the penalty sees it: 1 if standardized."""
    _scale: Floats
    _projection: Floats
    _rotation: tuple[Floats, Floats] | None
    """The two factors of the right singular vectors, whose product would be costly."""
    _width: int

    @classmethod
    def of(cls, design: Design, free: Sequence[int], *, standardize: bool, rotate: bool) -> Columns:
        """With `rotate`, for a ridge, more columns than rows give way to as many as the rows."""
        null, fixed, n = design.restricted(free), design.fixed, design.n_obs
        others, rank = np.setdiff1d(np.arange(len(fixed.names)), free), null.basis.rank
        values = np.empty((rank + len(others), n))
        basis, rest = values[:rank], values[rank:]
        basis[:] = (null.fixed.array() @ null.basis.transform).T * n**0.5
        weights = np.ones(n) if design.weights is None else design.weights
        weights, means, sd = weights / weights.sum(), np.empty(len(others)), np.empty(len(others))
        for at, j in enumerate(others):
            rest[at] = fixed.columns[j]
            means[at] = rest[at] @ weights
            centred = rest[at] - means[at]
            sd[at] = np.sqrt(centred @ (centred * weights) * n / max(n - 1, 1))
        projection = rest @ basis.T / n
        for at in range(len(others)):
            rest[at] -= projection[at] @ basis
        left = np.sqrt(np.einsum("ji,ji->j", rest, rest) / n)
        kept = left > SPANNED * sd + ROUNDING * np.abs(means)
        if (constant := kept & (sd <= ROUNDING * np.abs(means))).any():  # an intercept by any name
            free = sorted([*free, others[constant][0]])
            return cls.of(design, free, standardize=standardize, rotate=rotate)
        if not kept.all():
            values = values[np.append(np.ones(rank, bool), kept)]
        scale, rotation = sd[kept] if standardize else np.ones(kept.sum()), None
        values[rank:] /= scale[:, None]
        spread = sd[kept] / scale
        if rotate and len(scale) > n:
            squares, axes = np.linalg.eigh(values[rank:].T @ values[rank:])
            spanned = squares > SPANNED_ROWS * squares[-1]
            sizes, axes = np.sqrt(squares[spanned]), axes[:, spanned]
            rotation = values[rank:], axes / sizes
            values = np.vstack([basis, (axes * sizes).T])
            spread = np.full(len(sizes), spread.mean())
        own, width = np.array(free, np.int64), len(fixed.names)
        return cls(
            null, own, others[kept], values, spread, scale, projection[kept], rotation, width
        )

    @property
    def rank(self) -> int:
        """Of the unpenalized columns."""
        return self.null.basis.rank

    def scaled(self, coef: Floats) -> Floats:
        """The coefficients on which the penalty acts."""
        own = coef[self.rank :]
        return own if self._rotation is None else self._rotation[0] @ (self._rotation[1] @ own)

    def coefficients(self, anchor: Floats, coef: Floats) -> Floats:
        """For all the design's columns, given the null model's; NaN for the aliased."""
        every, basis = np.zeros(self._width), self.null.basis
        every[self.penalized] = own = self.scaled(coef) / self._scale
        change = basis.transform @ (coef[: self.rank] - own @ self._projection)
        every[self.free] = np.nan
        every[self.free[basis.kept]] = anchor + change[basis.kept] * self.null.n_obs**0.5
        return every


def basis_for(design: Design, free: Positions, null: Basis) -> Basis:
    """A penalty determines every coefficient but the aliased ones among the unpenalized."""
    width = len(design.fixed.names)
    kept = np.setdiff1d(np.arange(width), free[null.aliased])
    if np.array_equal(kept, design.basis.kept):
        return design.basis
    selection = np.eye(width)
    if len(kept) == width:
        return Basis(kept, selection, selection)
    spanned = selection.copy()
    spanned[np.ix_(free, free)] = null.transform @ null.triangle
    return Basis(kept, spanned[kept], selection[:, kept])
