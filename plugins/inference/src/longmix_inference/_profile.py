"""Profile-likelihood limits for a reported parameter g, which need not be a coordinate.

Whatever minimizes the deviance plus a spring (g - target)^2 also minimizes the deviance at its own
value of g. So the ordinary optimizer finds exact points of the profile, and the target is moved
until the deviance has risen by z^2.
"""

import functools
from collections.abc import Callable
from typing import NoReturn

import attrs
import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import brentq

from longmix import Fit, LongmixError
from longmix.interfaces import Objective, Point
from longmix.optimize import STEP, descend, differences
from longmix.parameters import Floats
from longmix.results import GaussianSolution
from longmix_inference._checks import check_likelihood

STIFFNESS = 10.0  # of the spring, over the curvature of the deviance
NUDGE = 0.03  # of the residual SD: where a zero variance starts
PATIENCE = 15  # iterations for a point that is inside the interval anyway
REACH = 9.0  # on the free scale; a limit further out is the end of the range


@attrs.frozen
class Range:
    """An open interval, and a map from it onto the whole line."""

    lower: float
    upper: float

    def free(self, value: float) -> float:
        with np.errstate(all="ignore"):
            if np.isfinite(self.upper):
                return np.log(np.divide(value - self.lower, self.upper - value)) / 2
            return np.log(value) if self.lower == 0 else value

    def natural(self, free: float) -> float:
        with np.errstate(over="ignore"):
            if np.isfinite(self.upper):
                return self.lower + (self.upper - self.lower) * (1 + np.tanh(free)) / 2
            return np.exp(free) if self.lower == 0 else free

    def free_se(self, value: float, se: float) -> float:
        with np.errstate(all="ignore"):
            if np.isfinite(self.upper):
                room = (value - self.lower) * (self.upper - value)
                return np.divide(se * (self.upper - self.lower), 2 * room)
            return np.divide(se, value) if self.lower == 0 else se


@attrs.define
class Spring(Objective):
    deviance: Callable[[Floats], Point | None]
    value: Callable[[Floats], float]
    involved: NDArray[np.bool_]
    """The coordinates on which the value depends."""
    stiffness: float
    target: float
    tolerance: float = 1e-6

    def evaluate(self, x: Floats) -> Point | None:
        if (point := self.deviance(x)) is None or not np.isfinite(value := self.value(x)):
            return None

        def moved(inner: Floats) -> float:
            other = x.copy()
            other[self.involved] = inner
            return self.value(other)

        slope, pull, hessian = np.zeros(len(x)), 2 * self.stiffness, point.hessian
        steps = STEP * np.clip(np.abs(x[self.involved]), 1e-4, 0.1)
        slope[self.involved] = differences(moved, x[self.involved], steps)
        if not np.isfinite(slope).all():
            return None
        stretch = value - self.target
        return Point(
            x,
            point.value + self.stiffness * stretch**2,
            None if point.gradient is None else point.gradient + pull * stretch * slope,
            None if hessian is None else lambda: hessian() + pull * np.outer(slope, slope),
            point.units,
            (value, point.value),
        )

    def starts(self) -> NoReturn:
        raise TypeError("A profile continues from its last point.")

    def solution(self, point: Point) -> NoReturn:
        raise TypeError("A point of a profile is no fit.")


class Profile:
    def __init__(self, fit: Fit) -> None:
        check_likelihood(fit, "A profile")
        self._covariance = covariance = fit.solution.solver.covariance
        self._deviance, optimum, self._slopes = _deviance(fit)
        self._least, self._origin = optimum.value, optimum.x @ self._slopes - fit.solution.theta
        # A zero variance has no logarithm, and no gradient along which to leave.
        self._start, own = optimum.x.copy(), np.abs(self._slopes).argmax(axis=0)
        for j in own[covariance.variances]:
            self._start[j] = self._start[j] or NUDGE
        generic = self._start + 0.1 * np.sin(np.arange(1, len(self._start) + 1))
        moved = [self._report(generic + 0.1 * step) for step in np.eye(len(generic))]
        self._involved = ~np.isclose(moved, self._report(generic), 1e-10, 0).T

    def _report(self, x: Floats) -> Floats:
        theta = x @ self._slopes - self._origin
        return np.array([row.estimate for row in self._covariance.report(theta)])

    def limits(self, row: int, valid: Range, estimate: float, se: float, z: float) -> list[float]:
        """Of one row of the table of variance components."""
        if np.isnan(estimate) or not self._involved[row].any():
            return [np.nan, np.nan]

        def value(x: Floats) -> float:
            return valid.free(self._report(x)[row])

        step = float(np.fmin(valid.free_se(estimate, se), 0.5 if valid.lower > -np.inf else np.inf))
        step = step if 0 < step < np.inf else 0.5
        spring = Spring(self._deviance, value, self._involved[row], STIFFNESS / step**2, 0.0)
        return [
            end if estimate == end else valid.natural(self._follow(spring, side * step, z, valid))
            for side, end in ((-1, valid.lower), (1, valid.upper))
        ]

    def _follow(self, spring: Spring, step: float, z: float, valid: Range) -> float:
        """The free value on one side at which the root of the deviance's rise is z."""
        x, reached = self._start, {}

        @functools.cache
        def excess(target: float) -> float:
            nonlocal x
            spring.target = target
            if (point := spring.evaluate(x)) is None:
                raise _Lost
            # Any point under the threshold shows that its value is inside, a minimum or not.
            optimum = descend(spring, point, PATIENCE)
            if not optimum.converged and optimum.point.state[1] > self._least + z * z:
                optimum = descend(spring, optimum.point)
            x, (reached[target], deviance) = optimum.point.x, optimum.point.state
            rise = max(deviance - self._least, 0.0) ** 0.5 - z
            if not optimum.converged and rise > 0:
                raise _Lost
            return rise

        centre = inner = spring.value(x)
        outer, stride = centre + 1.1 * z * step, step
        far = REACH if valid.lower > -np.inf else 1e3 * abs(step)
        try:
            while excess(outer) < 0:
                origin = 0.0 if np.isfinite(valid.upper) else centre
                if (outer - origin) * np.sign(step) > (
                    far / 2 if np.isfinite(valid.upper) else far
                ):
                    return step * np.inf
                inner, outer = outer, outer + stride
                stride *= 1.5 if abs(stride) < far / 9 else 1.0
            while excess(inner) > 0:  # a start moved off zero may lie outside the interval
                inner, outer = inner - step, inner
                if abs(inner - centre) > far:
                    raise _Lost
            target = brentq(excess, inner, outer, xtol=1e-4 * abs(step))
        except _Lost:
            return np.nan
        return reached[target] if abs(excess(target)) < 1e-2 else np.nan


class _Lost(Exception):
    """The optimizer found no point of the profile."""


def _deviance(fit: Fit) -> tuple[Callable[[Floats], Point | None], Point, Floats]:
    """The deviance with no scale profiled out, its optimum, and theta's (constant) slopes."""
    solution, covariance = fit.solution, fit.solution.solver.covariance
    if isinstance(solution, GaussianSolution):
        likelihood, optimum = solution.model, Point(solution.x, -2 * fit.loglik)

        def deviance(x: Floats) -> Point | None:
            if (at := likelihood.at(x, profiled=False)) is None:
                return None
            units = np.maximum(np.abs(x) * covariance.roots, 1.0)
            return Point(x, at.deviance, at.score.gradient, at.hessian, units)

        return deviance, optimum, np.diag(np.where(covariance.roots, likelihood.unit, 1.0))

    objective = fit.engine.objective(fit.design, solution.solver)
    point = objective.evaluate(fit.coordinates)
    if point is None or abs(point.value + 2 * fit.loglik) > 1e-2:
        raise LongmixError(
            f"The likelihood of approximation='{fit.approximation}' adapted itself during the fit, "
            "so it cannot be profiled. Give it a number of nodes, or use method='wald'."
        )

    def theta(x: Floats) -> Floats | None:
        return None if (at := objective.evaluate(x)) is None else objective.solution(at).theta

    return objective.evaluate, point, differences(theta, point.x, np.full(len(point.x), 1e-2))
