"""The latent coefficients of dense columns that span all subjects, such as a smooth's."""

from collections.abc import Iterator, Sequence

import numpy as np

from longmix.parameters import Floats
from longmix.terms import TermPart

START = 0.5
ROUGH = 20.0  # a second start: a nearly straight line is a false optimum for a fast wave
FLOOR = 1e-40  # under an SD, so that a zero variance keeps its gradient


class Spanning:
    """Independent coefficients with the variances  1 / sum_m (penalties[m] / sd_m^2).

    A coordinate is an SD, in the unit at which its columns alone would give the rows a mean
    variance of 1. A penalty of given strength has none: its SD follows the residual's.
    """

    def __init__(self, parts: Sequence[TermPart], first: int) -> None:
        self.parts = parts
        edges = np.cumsum([0, *(part.loadings.shape[1] for part in parts)]).tolist()
        self.spans = {p.label: slice(*edges[j : j + 2]) for j, p in enumerate(parts)}
        self.columns = [column for part in parts for column in part.loadings.T]
        self.names = [(part.label, name) for part in parts for name in part.penalties]
        """Each penalty's part, and the name of its SD."""
        self.penalties = np.zeros((len(self.names), edges[-1]))
        owned = [(part, name) for part in parts for name in part.penalties]
        for row, (part, name) in zip(self.penalties, owned, strict=True):
            row[self.spans[part.label]] = part.penalties[name]
        strengths = np.array([part.strengths.get(name, np.nan) for part, name in owned])
        self.free = np.isnan(strengths)
        self.at = slice(first, first + int(self.free.sum()))

        squares = np.array([column @ column / len(column) for column in self.columns])
        spread = (squares / np.where(self.penalties > 0, self.penalties, np.inf)).sum(axis=1)
        self.units = np.where(self.free, np.where(spread > 0, spread, 1.0), strengths) ** -0.5
        starts = np.array([part.starts.get(name, np.nan) for part, name in owned])
        self._starts = (starts**-0.5 / self.units)[self.free]

    def start(self, residual_variance: float, *, rough: bool = False) -> Floats:
        """Coordinates for a response of mean square 1."""
        given = self._starts * (residual_variance or 1.0) ** 0.5
        return np.full(len(given), ROUGH) if rough else np.where(np.isnan(given), START, given)

    def sds(self, theta: Floats, residual_variance: float) -> Floats:
        """Each penalty's SD."""
        sizes = np.full(len(self.names), (residual_variance or 1.0) ** 0.5)
        sizes[self.free] = np.abs(theta[self.at])
        return sizes * self.units

    def variances(self, theta: Floats, residual_variance: float) -> tuple[Floats, Floats]:
        """Those of the coefficients; and (penalties, coefficients), their derivatives in the
        square of each coordinate, or in the residual variance.
        """
        squares = np.maximum(self.sds(theta, residual_variance), FLOOR * self.units)[:, None] ** 2
        variances = 1 / (self.penalties / squares).sum(axis=0)
        return variances, self.penalties * (variances / squares * self.units[:, None]) ** 2

    def curvature(self, adjoint: Floats) -> Floats:
        """As for Effects, given the derivative in the square of each coordinate."""
        return np.diag(2 * adjoint)

    def report(self, theta: Floats) -> Iterator[tuple[str, str, str, float]]:
        """The estimated SDs: term, group, parameter, value."""
        for (label, name), sd, free in zip(self.names, self.sds(theta, 1), self.free, strict=True):
            if free:
                yield label, "", name, sd
