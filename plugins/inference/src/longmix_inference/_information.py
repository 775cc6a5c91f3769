"""The sums over rows from which the Kenward-Roger adjustment follows, as in `ByPattern`."""

import numpy as np

from longmix.optimize import differences
from longmix.parameters import Floats
from longmix.solver import ByPattern, ByVisit, Factor, NotPositiveDefinite, closed_sums

ENTRIES = 3e7  # held at a time


def sums(factor: Factor, columns: Floats, steps: Floats) -> BySolver | ByPattern | ByVisit:
    return closed_sums(factor, columns) or BySolver(factor, columns, steps)


class BySolver:
    """For any model, in the time of a few likelihoods for each parameter and column."""

    def __init__(self, factor: Factor, columns: Floats, steps: Floats) -> None:
        self._factor, self._solved = factor, factor.solve(columns)
        self.slopes = np.transpose([self._solved.T @ factor.products(a) for a in self._solved.T])

        def traces(plus: Floats) -> Floats | None:
            """tr(P V_j) for V(theta) + V(plus). Where they are equal, P is half its own size."""
            try:
                projection = Factor(factor.system, factor.theta, plus=plus).project(columns)
            except NotPositiveDefinite:
                return None
            return projection.score(np.linalg.inv(np.linalg.cholesky(projection.gram)).T).gradient

        change = differences(traces, factor.theta, steps)
        self.information = -(change + change.T)

    def weighted(self, root: Floats) -> Floats:
        factor, solved = self._factor, self._solved
        total, at_once = np.zeros((solved.shape[1],) * 2), max(1, int(ENTRIES / solved.size))
        for first in range(0, root.shape[1], at_once):
            part = root[:, first : first + at_once]
            moved = np.stack([(factor.products(a) @ part).T for a in solved.T], axis=2)
            total += sum(factor.project(columns).gram for columns in moved)
        return total
