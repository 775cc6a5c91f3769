"""Minimizing a quadratic plus a penalty that is known by its value and proximal step alone.

A proximal gradient step finds which coefficients are not zero, and gives the penalty's slope
there; Newton's step on those then finishes. On a path that takes one or two rounds.
"""

import functools
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from longmix import Penalty
from longmix.parameters import Floats

NUDGE = 1e-6  # of the differences that give the penalty's curvature
JITTER = 1e-10  # on the diagonal, for collinear columns
MAX_ROUNDS = 2_000


@attrs.frozen(eq=False, slots=False)
class Shrinkage:
    """sum_j weight_j P(scale_j b_j), over all but the first `free` coefficients."""

    penalty: Penalty
    strength: float
    free: int
    weight: Floats | float = 1.0
    scale: Floats | float = 1.0

    def value(self, coef: Floats) -> float:
        each = self.penalty.value(coef[self.free :] * self.scale, self.strength)
        return float((self.weight * each).sum())

    @functools.cached_property
    def _stretch(self) -> Floats | float:
        return self.weight * self.scale**2

    def proximal(self, target: Floats, step: Floats) -> Floats:
        result, own = target.copy(), slice(self.free, None)
        scaled = target[own] * self.scale, step[own] * self._stretch
        result[own] = self.penalty.proximal(*scaled, self.strength) / self.scale
        return result

    def bend(self, target: Floats, step: Floats, coef: Floats) -> Floats:
        """The penalty's curvature at coef = proximal(target), of slope 1 / (1 + step bend)."""
        nudge = NUDGE * (target + np.copysign(np.sqrt(step), target))
        moved = self.proximal(target + nudge, step) - coef
        excess = nudge / np.where(moved == 0, nudge, moved) - 1
        return excess * (np.abs(excess) > 1e-9) / step

    def kinked(self, step: Floats) -> NDArray[np.bool_]:
        """Which coefficients the penalty can hold at zero."""
        return self.proximal(1e-12 * np.sqrt(step), step) == 0


@attrs.frozen(eq=False)
class Quadratic:
    hessian: Floats
    step: Floats
    """Short enough that a proximal gradient step descends."""
    stiffness: float
    """How much shorter that is than each coordinate's own Newton step."""
    _last: list[Any] = attrs.field(factory=list)
    """The latest Newton system: its columns, the penalty's curvature there, and its factor."""

    @classmethod
    def of(cls, hessian: Floats) -> Quadratic:
        diagonal = hessian.diagonal()
        inverse = np.maximum(diagonal, 1e-300) ** -0.5
        stiffness = float((np.abs(hessian) @ inverse * inverse).max(initial=1.0))
        return cls(hessian, inverse**2 / stiffness, stiffness)

    def minimize(
        self, gradient: Floats, start: Floats, shrinkage: Shrinkage, tolerance: float
    ) -> tuple[Floats, float]:
        """The minimum nearest to `start`, where the quadratic has this gradient, and the gain."""
        hessian, step, coef, slope = self.hessian, self.step, start, gradient
        kinked = shrinkage.kinked(step)
        for round_ in range(MAX_ROUNDS):
            target = coef - step * slope
            moved = shrinkage.proximal(target, step)
            change = moved - coef
            if round_ and (change / step) @ change * self.stiffness <= tolerance:
                break
            coef, slope = moved, slope + hessian @ change
            pull, bend = slope + (target - coef) / step, shrinkage.bend(target, step, coef)
            coef, slope = self._newton(coef, slope, pull, bend, kinked, shrinkage, tolerance)
        gain = shrinkage.value(start) - shrinkage.value(coef)
        return coef, gain - float((gradient + slope) @ (coef - start)) / 2

    def _root(self, at: NDArray[np.intp], bend: Floats) -> Floats | None:
        """Successive iterations, and the lasso's strengths, mostly have one system."""
        same = self._last and np.array_equal(at, self._last[0])
        if same and (np.abs(bend - self._last[1]) <= NUDGE * np.abs(bend)).all():
            return self._last[2]
        found, step = None, self.step[at]
        for curvature in (bend, np.maximum(bend, 0) + JITTER / step):
            matrix = self.hessian.take(at, 0).take(at, 1)
            matrix.flat[:: len(at) + 1] += curvature
            root, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
            found = found if failed else root
            if not failed and (root.diagonal() ** 2 * step).min() > JITTER / 10:
                break
        self._last[:] = at, bend, found
        return found

    def _solve(self, pull: Floats, bend: Floats, moving: NDArray[np.bool_]) -> Floats:
        at, direction = np.flatnonzero(moving), np.zeros(len(pull))
        if len(at) and (root := self._root(at, bend[at])) is not None:
            direction[at] = -lapack.dpotrs(root, pull[at], lower=1)[0]
        return direction

    def _newton(
        self,
        coef: Floats,
        slope: Floats,
        pull: Floats,
        bend: Floats,
        kinked: NDArray[np.bool_],
        shrinkage: Shrinkage,
        tolerance: float,
    ) -> tuple[Floats, Floats]:
        """First all that would change sign stop at zero, and the others adjust. If that is no
        descent, the step ends where the first one reaches zero, or earlier.
        """
        hessian, moving = self.hessian, (coef != 0) | ~kinked
        change = direction = self._solve(pull, bend, moving)
        crossing = first = kinked & moving & (coef * (coef + direction) <= 0)
        while crossing.any():
            moving = moving & ~crossing
            stopped = np.where(moving, 0.0, -coef)
            change = stopped + self._solve(pull + hessian @ stopped, bend, moving)
            crossing = kinked & moving & (coef * (coef + change) <= 0)
        before = shrinkage.value(coef)
        for attempt in range(20):
            pushed = hessian @ change
            rise = (slope + pushed / 2) @ change + shrinkage.value(coef + change) - before
            if rise <= tolerance / 100 + 1e-15 * before:
                return coef + change, slope + pushed
            if attempt or not first.any():
                change = change / 2
            else:
                shares = np.where(first, -coef / np.where(first, direction, 1), np.inf)
                change = np.where(shares == shares.min(), -coef, shares.min() * direction)
        return coef, slope
