"""One cycle of ECME.

The complete data are the uncensored responses y*. The E-step's truncated-normal means enter through
the observed score, X'V^-1 (E y* - X b), so the expected complete-data deviance is the quadratic
with that slope and the curvature 2 X'V^-1 X. It lies above the observed deviance, and touches it.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.interfaces import Objective, Point, Solution
from longmix.joint import JointObjective, JointPoint, Penalization
from longmix.optimize import descend
from longmix.parameters import Floats
from longmix_censoring_gaussian import Integrated

MAX_SWEEPS = 50
MAX_INNER = 20
FARTHEST = 200.0  # times a cycle's step


class Cycle(NamedTuple):
    run: int
    objective: float
    decrease: float
    loglik: float
    sweeps: int
    inner_iterations: int
    inner_converged: bool
    accelerated: bool


def coordinate_descent(
    slope: Floats, curvature: Floats, start: Floats, proximal: Callable[[Floats, Floats], Floats]
) -> tuple[Floats, int]:
    """Minimize a penalized quadratic one coefficient at a time. Also counts the sweeps."""
    coef, slope, step = start.copy(), slope.copy(), 1 / np.maximum(curvature.diagonal(), 1e-300)
    first, sweeps = 0.0, 0
    while sweeps < MAX_SWEEPS:
        sweeps, moved = sweeps + 1, 0.0
        for j in np.flatnonzero(proximal(coef - step * slope, step) != coef):
            change = proximal(coef - step * slope, step)[j] - coef[j]
            coef[j] += change
            slope += curvature[j] * change
            moved += change * change / step[j]
        if moved <= 1e-3 * (first := first or moved):
            break
    return coef, sweeps


class _Variances(Objective):
    """The observed likelihood at given coefficients."""

    def __init__(self, joint: JointObjective, coef: Floats, tolerance: float) -> None:
        self._free, self.coef, self.tolerance = joint, coef, tolerance

    def starts(self) -> Iterator[Floats]:
        yield self._free.start

    def evaluate(self, x: Floats) -> JointPoint | None:
        return self._free.evaluate(x, self.coef)

    def solution(self, point: Point) -> Solution:
        assert isinstance(point, JointPoint)
        return self._free.solution(point)


@attrs.define(eq=False)
class Cycler:
    model: Integrated
    joint: JointObjective
    columns: Floats
    """(rows, coefficients), in the solver's order."""
    by_em: bool
    accelerate: bool
    cycles: list[Cycle]
    _steps: list[Floats] = attrs.field(factory=list)
    _last: JointPoint | None = None

    def __call__(self, point: JointPoint, penalization: Penalization) -> JointPoint | None:
        """A point at which the penalized deviance is no higher."""
        chosen = penalization.chosen

        def value(at: JointPoint) -> float:
            return at.value + penalization.value(at.coef[chosen])

        before, coef = value(point), point.coef.copy()
        same = point is self._last and abs(before - 2 * self.cycles[-1].objective) < 1e-9
        self._steps = self._steps if point is self._last else []
        coef[chosen], sweeps = coordinate_descent(
            point.slope[chosen], self._curvature(point, chosen), coef[chosen], penalization.proximal
        )
        if (found := self.joint.evaluate(point.x, coef)) is None:
            return None
        update = self._em_step if self.by_em else self._maximize
        found, iterations, converged = update(found, max(before - value(found), 0.0))

        further = self._extrapolate(point, found) if self.accelerate else None
        if further is not None and value(further) < value(found):
            found, self._steps = further, []
        accelerated = found is further
        run = self.cycles[-1].run + (not same) if self.cycles else 0
        numbers = value(found) / 2, (before - value(found)) / 2, -found.value / 2
        self.cycles.append(Cycle(run, *numbers, sweeps, iterations, converged, accelerated))
        self._last = found
        return found

    def _curvature(self, point: JointPoint, chosen: NDArray[np.int64]) -> Floats:
        model, size = self.model, self.model.covariance.size
        if not len(chosen):
            return np.empty((0, 0))
        scale = model.conditional.arguments(point.x[size:])[0]["dispersion"]
        precision = np.full(len(self.columns), 1.0) / scale**2
        factor = model.solver.factor(
            model.covariance.rescale(point.x[:size], model.unit), precision
        )
        return 2 * factor.project(self.columns[:, chosen]).gram

    def _maximize(self, point: JointPoint, gained: float) -> tuple[JointPoint, int, bool]:
        """To a small share of what the coefficients have just gained."""
        tolerance = max(self.model.tolerance / 4, 1e-3 * gained)
        found = descend(_Variances(self.joint, point.coef, tolerance), point, MAX_INNER)
        assert isinstance(found.point, JointPoint)
        return found.point, found.iterations, found.converged

    def _em_step(self, point: JointPoint, gained: float) -> tuple[JointPoint, int, bool]:
        """The means of the squared errors and of the effects' products, from the scores in them."""
        model, effects, state = self.model, self.model.subjects.effects, point.state
        x, size = point.x.copy(), self.model.covariance.size
        root = effects.root(state.mode.step.theta)
        covariance = root @ root.T
        covariance += (
            covariance
            @ state.adjoint.in_covariance[effects]
            @ covariance
            * (2 / effects.grouping.size)
        )
        x[:size] = effects.coordinates(covariance / model.unit**2 + 1e-14 * np.eye(effects.q))
        x[size] += math.log1p(state.in_phi[0] / model.design.n_obs) / 2
        found = self.joint.evaluate(x, point.coef)
        return found or point, 1, found is not None

    def _extrapolate(self, point: JointPoint, found: JointPoint) -> JointPoint | None:
        """Where steps that shrink as the last two did would end."""
        size = len(point.x)
        lengths = np.sqrt(np.einsum("ij,ij->j", self.columns, self.columns) / len(self.columns))
        metric = np.append(np.ones(size), lengths / self.model.unit)
        step = np.append(found.x - point.x, found.coef - point.coef)
        self._steps = [*self._steps[-1:], step * metric]
        if len(self._steps) < 2 or not (change := self._steps[0] - self._steps[1]).any():
            return None
        ahead = np.clip(self._steps[1] @ change / (change @ change), 0.0, FARTHEST)
        ahead = min(ahead, 1 / np.abs(self._steps[1]).max(initial=1e-300))
        coef = found.coef + ahead * step[size:]
        return self.joint.evaluate(found.x + ahead * step[:size], coef * (coef * found.coef > 0))
