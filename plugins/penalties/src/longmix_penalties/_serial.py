"""A ridge that pulls serial correlation towards independence."""

from typing import Any

import numpy as np

from longmix import Interval, LongmixError, Positive
from longmix.optimize import differences
from longmix.parameters import Floats
from longmix.solver import Covariance, Process


class SerialRidge:
    """strength |a|^2 / 2, where a holds the coordinates of the correlation parameters, measured
    from a parameter of 0.

    A rate or a range has no such origin, and has units. A term with one contributes instead
    atanh of its correlation across the median gap, which is just what an AR(1) does.
    """

    def __init__(self, covariance: Covariance, strength: float) -> None:
        self._strength = strength
        self._at: list[int] = []
        self._origins: list[float] = []
        self._decays: list[tuple[Process, tuple[Any, Any]]] = []
        for process in covariance.processes:
            decays = False
            for parameter, at in process.shape.free.values():
                one_sided = (
                    isinstance(parameter, Interval) and parameter.lower * parameter.upper >= 0
                )
                if one_sided or isinstance(parameter, Positive):
                    decays = True
                    continue
                origin = parameter.coordinates(0.0) if isinstance(parameter, Interval) else 0.0
                for first in range(process.shapes.start, process.shapes.stop, process.shape.size):
                    self._at += range(first + at.start, first + at.stop)
                    self._origins += np.broadcast_to(origin, parameter.size).tolist()
            if decays:
                self._decays.append((process, _median_pair(process)))
        if not self._at and not self._decays:
            raise LongmixError(
                "serial_ridge= has nothing to act on: no serial correlation is estimated. Leave "
                "it out."
            )

    def _distances(self, x: Floats) -> Floats:
        across = [
            process.kernel(*pair, values)
            for process, pair in self._decays
            for values in process.values(x)
        ]
        correlations = np.clip(np.concatenate([[], *across]), -1 + 1e-12, 1 - 1e-12)
        return np.append(x[self._at] - self._origins, np.arctanh(correlations))

    def value(self, x: Floats) -> float:
        """On the scale of -2 log-likelihood."""
        return self._strength * float((self._distances(x) ** 2).sum())

    def derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """The gradient of `value`, and its Gauss-Newton Hessian."""
        slopes = differences(self._distances, x, np.full(len(x), 1e-5))
        pulls = 2 * self._strength * slopes
        return pulls @ self._distances(x), pulls @ slopes.T


def _median_pair(process: Process) -> tuple[Any, Any]:
    """The times of two neighbouring rows whose gap is the median one."""
    cells, times = process.block.cells.codes, process.block.times.values
    order = np.lexsort((times, cells))
    cells, times = cells[order], times[order]
    linked = np.flatnonzero((cells[1:] == cells[:-1]) & (times[1:] > times[:-1]))
    if not len(linked):
        return times[:0], times[:0]
    at = linked[np.argsort(times[linked + 1] - times[linked], kind="stable")[len(linked) // 2]]
    return times[at : at + 1], times[at + 1 : at + 2]
