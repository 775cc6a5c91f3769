"""From one point to the nearest minimum, by Newton-like steps in a trust region."""

from collections.abc import Sequence

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix.interfaces import Objective, Point
from longmix.optimize._derivatives import gradient_of, observed_hessian
from longmix.parameters import Floats

NEAR = 0.25  # steps this short show how the Hessian's approximation errs
PATIENCE = 12  # iterations, before that approximation gives way to differences of the gradient
NEGLIGIBLE = 1e-4  # a gain in -2 log-likelihood that rounding may hide without harm
LONGEST = 4.0  # step
TAIL = 1.2  # of the expected gain. On exp(-x) a Newton step gains 1.26 of it
SAME = 0.1  # in each coordinate: a descent this near a known optimum ends there
SLIGHT = 0.1  # a gain: a descent that makes no more in PATIENCE steps, but expects 1, is stuck
DISTINCT = 1e-3  # optima differ by more than this
STALL, STALLED = 4, 1e-7  # Newton steps that gain so little in all only follow the rounding


@attrs.frozen(eq=False)
class Optimum:
    point: Point
    converged: bool
    iterations: int


def descend(
    objective: Objective, point: Point, max_iterations: int = 200, known: Sequence[Point] = ()
) -> Optimum:
    """From one point to the nearest minimum. It gives up where it is stuck or lost, and once that
    minimum is clearly a `known` one.
    """
    if (own := objective.descend(point, max_iterations)) is not None:
        return own
    size, tolerance, radius = len(point.x), objective.tolerance, 1.0
    last: tuple[Floats, Floats, Floats] | None = None
    correction: Floats | float = 0.0
    values: list[float] = []
    for iteration in range(max_iterations + 1 if size else 0):
        gradient = gradient_of(objective, point)
        # Differences cost 2 evaluations a coordinate, so large models wait longer for them.
        exact = point.hessian is None or iteration >= PATIENCE + size // 2
        hessian = (
            observed_hessian(objective, point) if exact or not point.hessian else point.hessian()
        )
        units = np.ones(size) if point.units is None else point.units
        square, model = units[:, None] * units, hessian
        if last is not None and not exact:
            correction = _secant(
                correction, point.x - last[0], gradient - last[1], (hessian + last[2]) / 2
            )
            if not lapack.dpotrf(hessian + correction)[1]:
                model = hessian + correction
        solve = TrustRegion(gradient * units, model * square)
        step, hoped = solve(1.0)
        values += [point.value] * exact
        gained = values[-1 - STALL] - point.value if len(values) > STALL else np.inf
        stalled = gained < STALLED if hoped < NEGLIGIBLE else gained < NEGLIGIBLE / 10
        if hoped <= tolerance or (stalled and solve.without_saddles() < NEGLIGIBLE):
            return Optimum(point, True, iteration)
        if iteration == max_iterations:
            break
        stuck = hoped > 1 and len(values) > PATIENCE and values[-PATIENCE] - point.value < SLIGHT
        lost = len(values) > (STALL if known else 3 * PATIENCE) and objective.spurious(point)
        if stuck or lost or any(_approaches(point, hoped, other) for other in known):
            return Optimum(point, False, iteration)

        while True:
            step, gain = (step, hoped) if radius == 1 else solve(radius)
            length = float(step @ step) ** 0.5
            trial = objective.evaluate(point.x + step * units)
            ratio = -1.0 if trial is None else (point.value - trial.value + tolerance / 4) / gain
            if not ratio >= 0.25:  # or NaN
                radius = min(length, 0.999) / (2 if ratio > 0 else 4)
            elif ratio > 0.75 and length > 0.9 * radius:
                radius = min(2 * radius, LONGEST)
            if trial is not None and ratio > 0.01:
                break
            del trial  # its rows' memory serves the next
            if gain < tolerance or radius < 1e-10:  # rounding hides whatever is left
                if not exact:
                    hessian = observed_hessian(objective, point)
                    hoped = TrustRegion(gradient * units, hessian * square)(1.0)[1]
                # No step has found the fall that a saddle promised, so only the slope counts.
                hoped = min(hoped, float(np.linalg.norm(gradient * units)))
                return Optimum(point, hoped < max(NEGLIGIBLE, 100 * tolerance), iteration)
        if ratio > TAIL and (exact or iteration >= PATIENCE // 2):
            trial = _extended(objective, trial, step * units, length)
        last = (point.x, gradient, hessian) if length < NEAR else None
        point, correction = trial, correction if last else 0.0
    return Optimum(point, not size, max_iterations if size else 0)


def _approaches(point: Point, hoped: float, known: Point) -> bool:
    """Signs are ignored, as those of SDs are arbitrary; and so are distances far out in a tail.
    On a ridge, any point that is as good will do.
    """
    gap = point.value - known.value
    if hoped < NEGLIGIBLE and -NEGLIGIBLE < gap < DISTINCT:
        return True
    if not hoped < 1.5 * gap < 1:
        return False
    return 2 * np.ptp(np.tanh(np.abs([point.x, known.x]) / 2), axis=0).max() < SAME


def _extended(objective: Objective, point: Point, step: Floats, length: float) -> Point:
    """Double a step for as long as that gains: Newton's steps stay short on the way to a limit."""
    while (length := 2 * length) <= LONGEST:
        further = objective.evaluate(point.x + step)
        if further is None or further.value > point.value - objective.tolerance:
            break
        point, step = further, 2 * step
    return point


def _secant(
    correction: Floats | float, step: Floats, change: Floats, hessian: Floats
) -> Floats | float:
    """The symmetric rank-one update of what the approximate Hessian lacks."""
    error = change - (hessian + correction) @ step
    along = float(error @ step)
    if along * along <= 1e-4 * float(error @ error) * float(step @ step):
        return correction
    return correction + error[:, None] * (error / along)


class TrustRegion:
    """Minimizes g's + s'Hs / 2 over |s| <= radius, also where H is singular or indefinite."""

    def __init__(self, gradient: Floats, hessian: Floats) -> None:
        self._gradient, self._hessian = gradient, hessian
        newton, failed = lapack.dposv(hessian, gradient)[1:]
        self._newton = None if failed or np.abs(newton).max() > LONGEST else -newton
        self._spectrum: tuple[Floats, Floats] | None = None

    def __call__(self, radius: float) -> tuple[Floats, float]:
        """The step, and by how much it lowers the model."""
        if self._newton is not None and self._newton @ self._newton <= radius * radius:
            return self._newton, -float(self._gradient @ self._newton) / 2
        self._spectrum = self._spectrum or np.linalg.eigh(self._hessian)
        values, vectors = self._spectrum
        slopes = self._gradient @ vectors
        flat = 1e-13 * max(values[-1], -values[0], 1.0)
        shift = max(0.0, -values[0]) + flat
        for _ in range(50):  # Newton's method on 1 / |s(shift)| rises to the root from below
            step = -slopes / (values + shift)
            length = float(step @ step) ** 0.5
            if length <= 1.01 * radius:
                break
            shift += (length / radius - 1) * length**2 / float(step @ (step / (values + shift)))
        if length < 0.99 * radius and values[0] < -100 * flat:  # a saddle: leave along its descent
            step[0] = np.copysign((radius**2 - length**2 + step[0] ** 2) ** 0.5, step[0])
        return vectors @ step, -float(slopes @ step + values @ step**2 / 2)

    def without_saddles(self) -> float:
        """The gain within a radius of 1 if negative curvatures, which rounding can make, were
        positive.
        """
        values, vectors = np.linalg.eigh(self._hessian)
        return TrustRegion(self._gradient, (vectors * np.abs(values)) @ vectors.T)(1.0)[1]
