"""One or several margins as unpenalized and penalized columns, with diagonal penalties."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats
from longmix_resampling import is_number
from longmix_smooths._margin import Margin

MAX_COLUMNS = 2_000
MAX_ENTRIES = 1e9
BLOCK = 100_000  # entries, which stay in the cache; Ctrl-C is heard between blocks
Blocks = Iterator[tuple[slice, Floats]]


@attrs.frozen(eq=False)
class SplineBasis:
    """A function  free @ b + penalized @ g,  with the penalty  sum_m strength_m penalties[m] @ g^2.

    That is each margin's sum of squared differences of the B-spline coefficients. On the rows it
    was learned from, the penalized columns are orthogonal to the constant and the free columns.
    """

    margins: tuple[Margin, ...]
    transform: Floats
    """From the B-splines to the free columns, then the penalized ones."""
    penalties: Floats
    """(margins, penalized columns)."""
    names: tuple[str, ...]
    """Of the free columns: "1", "x", "x^2", "x:z". The coefficient of "x" is a slope."""

    @classmethod
    def learn(
        cls,
        margins: Sequence[Margin],
        values: Sequence[ArrayLike],
        *,
        centred: bool = True,
        rank_tolerance: float = 0.0,
    ) -> SplineBasis:
        """The tensor product of the margins, given each one's values.

        Args:
            centred: whether the function sums to zero over these rows, and so has no constant.
            rank_tolerance: eigenvalues under this share of a margin's largest are not penalized.
        """
        if not is_number(rank_tolerance) or not 0 <= rank_tolerance < 1:
            raise LongmixError(
                f"rank_tolerance={rank_tolerance!r} is not valid. Give a share from 0 to under 1."
            )
        blocks = _splines(margins, values)
        spectra = [margin.spectrum() for margin in margins]
        factors: list[Any] = [own for _, own in spectra]
        vectors = functools.reduce(np.kron, factors)
        modes = np.indices([margin.k for margin in margins]).reshape(len(margins), -1)
        penalties = np.array(
            [
                np.where(own < rank_tolerance * own[-1], 0.0, own)[mode]
                for (own, _), mode in zip(spectra, modes, strict=True)
            ]
        )
        is_free = ~penalties.any(axis=0)
        free, penalized = vectors[:, is_free], vectors[:, ~is_free]

        # The B-splines sum to 1, so taking a number from all coefficients takes it from the curve.
        products: Any = sum(block.T @ (block @ free) for _, block in blocks)
        means = products[:, 0] @ free[:, 1:] / products[:, 0].sum()
        products[:, 1:] -= np.outer(products[:, 0] / free[0, 0], means)
        free[:, 1:] -= means
        penalized -= free @ np.linalg.lstsq(products.T @ free, products.T @ penalized)[0]
        names = []
        for column, degrees in zip(free.T, modes.T[is_free], strict=True):
            parts = list(zip(margins, spectra, degrees.tolist(), strict=True))
            column /= math.prod(_leading(m, own[:, j], j) for m, (_, own), j in parts)
            names.append(":".join(m.name + f"^{j}" * (j > 1) for m, _, j in parts if j) or "1")
        transform = np.hstack([free[:, centred:], penalized])
        return cls(tuple(margins), transform, penalties[:, ~is_free], tuple(names[centred:]))

    def columns(self, values: Sequence[ArrayLike]) -> tuple[Floats, Floats]:
        """The free and the penalized columns on any rows, given each margin's values."""
        blocks = _splines(self.margins, values)
        both = np.empty((self.transform.shape[1], np.size(values[0])))
        for rows, block in blocks:
            both[:, rows] = self.transform.T @ block.T
        return both[: len(self.names)].T, both[len(self.names) :].T

    def state(self) -> dict[str, Any]:
        """JSON values and arrays, from which `restore` gives the same basis."""
        return {
            "margins": [attrs.asdict(margin) for margin in self.margins],
            "transform": self.transform,
            "penalties": self.penalties,
            "names": list(self.names),
        }

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> SplineBasis:
        margins = tuple(Margin(**margin) for margin in state["margins"])
        return cls(margins, state["transform"], state["penalties"], tuple(state["names"]))


def _leading(margin: Margin, coefficients: Floats, degree: int) -> float:
    """The factor of x^degree in a free polynomial."""
    if degree >= margin.nullity:
        return 1.0
    return np.diff(coefficients, degree)[0] / (math.factorial(degree) * margin.spacing**degree)


def _splines(margins: Sequence[Margin], values: Sequence[ArrayLike]) -> Blocks:
    """The products of one B-spline from each margin, for a few rows at a time."""
    width, rows = math.prod(margin.k for margin in margins), np.size(values[0])
    if width > MAX_COLUMNS or width * rows > MAX_ENTRIES:
        raise LongmixError(
            f"The smooth of {quoted(margin.name for margin in margins)} would have {width:,} "
            f"columns on {rows:,} rows; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_ENTRIES:,.0f} entries. Give a smaller k."
        )
    checked = [(margin, margin.checked(x)) for margin, x in zip(margins, values, strict=True)]
    step = max(BLOCK // width, 256)
    spans = (slice(first, first + step) for first in range(0, rows, step))
    return ((at, functools.reduce(_by_row, [m.matrix(x[at]) for m, x in checked])) for at in spans)


def _by_row(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
