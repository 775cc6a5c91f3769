"""Minimizing an objective by Newton-like steps in a trust region."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix.errors import LongmixError
from longmix.interfaces import Objective, Point
from longmix.parameters import Floats

STEP = 1e-4  # of central differences, in a coordinate's units
NEAR = 0.25  # steps this short show how the Hessian's approximation errs
PATIENCE = 12  # iterations, before that approximation gives way to differences of the gradient
NEGLIGIBLE = 1e-4  # a gain in -2 log-likelihood that rounding may hide without harm
LONGEST = 4.0  # step
TAIL = 1.2  # of the expected gain. On exp(-x) a Newton step gains 1.26 of it
SAME = 0.1  # in each coordinate: a descent this near a known optimum ends there
SLIGHT = 0.1  # a gain: a descent that makes no more in PATIENCE steps, but expects 1, is stuck
DISTINCT = 1e-3  # optima differ by more than this
REACH = 4.0  # standard errors, were a coordinate the only one
JUMPS = 0, 8, 24  # random starts, by how many of the two reasons for them hold
SIMPLIFICATIONS = 10  # in a row
STALL, STALLED = 4, 1e-7  # Newton steps that gain so little in all only follow the rounding
LEVEL, FAINT = 1e-3, 0.1  # a curvature against those along the coordinates; the least those count


@attrs.frozen(eq=False)
class Optimum:
    point: Point
    converged: bool
    iterations: int


def minimize(objective: Objective, max_iterations: int = 200) -> Optimum:
    """Descend from the objective's first start, and from its others if the result is in doubt.
    Where those reach different optima, or the objective is rugged, seeded random starts follow.
    The best optimum's neighbours come last.

    Convergence is judged free of any scale: by what a quadratic model still expects to gain.
    """
    search = _Search(objective, max_iterations)
    for x in objective.starts():
        first = search.best is None
        search.descend_from(x)
        if search.sound and search.sound.converged and not objective.comparable:
            return search.sound
        if not first or (found := search.best) is None:
            continue
        if not max_iterations or (found.converged and not objective.doubtful(found.point)):
            return found
        if not search.sound and not search.descend_from(objective.safe_start(x)):
            return search.best or found  # no optimum lies between that start and the breakdown
    if search.best is None:
        raise LongmixError(
            "The model's covariance is singular at every start. Look for rows that are almost "
            "duplicates in time, add nugget=True, or simplify the covariance."
        )
    if search.minima:
        for x in itertools.chain(search.jumps(), search.neighbours()):
            search.descend_from(x, minima_only=True)
    return search.best


def _reach(point: Point) -> Floats | float:
    """The SD of a jump: 1, or less in a coordinate that the data fix closely."""
    if point.hessian is None:
        return 1.0
    return np.fmax(np.abs(point.hessian().diagonal()) / (2 * REACH**2), 1) ** -0.5


class _Search:
    """Keeps the best of several descents. One that has not converged must be clearly better."""

    origin: Floats
    """The start of the best that is sound."""

    def __init__(self, objective: Objective, max_iterations: int) -> None:
        self._objective, self._max_iterations = objective, max_iterations
        self._tried: set[bytes] = set()
        self.sound: Optimum | None = None
        self._spurious: Optimum | None = None
        self.minima: list[Point] = []

    @property
    def best(self) -> Optimum | None:
        sound = self.sound
        return sound if sound and sound.converged else self._spurious or sound

    @property
    def disagrees(self) -> bool:
        return bool(np.ptp([point.value for point in self.minima]) > DISTINCT)

    def jumps(self) -> Iterator[Floats]:
        """Random starts about the best optimum, and about its start: it may lie so far out in a
        tail that no jump from it leads elsewhere.
        """
        rng, turn, reach = np.random.default_rng(0), 0, functools.lru_cache(1)(_reach)
        while (best := self.best) and turn < JUMPS[self._objective.rugged + self.disagrees]:
            centre = self.origin if (turn := turn + 1) % 2 == 0 else best.point.x
            yield centre + reach(best.point) * rng.standard_normal(len(centre))

    def neighbours(self) -> Iterator[Floats]:
        """Those of the best optimum, for as long as they lead to a better one."""
        value = np.inf
        while (best := self.best) and best.point.value < value - DISTINCT:
            value = best.point.value
            yield from self._objective.neighbours(best.point)

    def descend_from(self, x: Floats, *, minima_only: bool = False) -> bool:
        """Whether it ends at a sound point. A start far afield may find a spike, where a few rows
        are matched exactly, and so counts only at a minimum.
        """
        objective = self._objective
        if x.tobytes() in self._tried or (point := objective.evaluate(x)) is None:
            return False
        self._tried.add(x.tobytes())
        found = _simplest(objective, _refined(objective, point, self._max_iterations, self.minima))
        if minima_only and not found.converged:
            return False
        if objective.spurious(found.point):
            self._spurious = _better(self._spurious, attrs.evolve(found, converged=False))
            return False
        if _better(self.sound, found) is found or (found.converged and not objective.comparable):
            self.sound, self.origin = found, x
        self.minima += [Point(found.point.x, found.point.value)] * found.converged
        return True


def _better(old: Optimum | None, new: Optimum) -> Optimum:
    if old is None:
        return new
    margin = NEGLIGIBLE / 100 + DISTINCT * (old.converged - new.converged)
    return new if new.point.value + margin < old.point.value else old


def _refined(
    objective: Objective, point: Point, max_iterations: int, known: Sequence[Point]
) -> Optimum:
    """Descend again for as long as the objective refines itself and the optimum then moves.

    So too after a stall, of which a coarse rule can be the cause; and from the first point anew if
    that rule has broken down, since a cusp that it made can hold finer ones too.
    """
    found = descend(objective, point, max_iterations, known)
    steps = found.iterations
    for _ in range(max_iterations + 1):
        anew = not found.converged and objective.spurious(found.point)
        if not (found.converged or steps < max_iterations) or not objective.refine(found.point):
            return found
        if (start := objective.evaluate((point if anew else found.point).x)) is None:
            break
        steps = (further := descend(objective, start, max_iterations)).iterations
        found = attrs.evolve(further, iterations=found.iterations + steps)
        if not steps:
            return found
    return attrs.evolve(found, converged=False)


def _simplest(objective: Objective, optimum: Optimum) -> Optimum:
    """One simplification may reveal the next, as when a covariance lacks two dimensions."""
    worst = optimum.point.value + 10 * objective.tolerance
    for _ in range(SIMPLIFICATIONS * optimum.converged):
        points = map(objective.evaluate, objective.simplifications(optimum.point))
        if (point := next((p for p in points if p and p.value <= worst), None)) is None:
            break
        optimum = attrs.evolve(optimum, point=point)
    return optimum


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
        gradient = _gradient(objective, point)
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


def differences(
    function: Callable[[Floats], Floats | float | None],
    x: Floats,
    steps: Floats,
    centre: Floats | float | None = None,
) -> Floats:
    """Central differences along each coordinate; one-sided where the function gives None.

    `centre` is its value at x, which a function that starts from its last call may not find again.
    """
    rows = []
    for j, step in enumerate(steps):
        offset = step * (np.arange(len(x)) == j)
        above, below = function(x + offset), function(x - offset)
        width = step * ((above is not None) + (below is not None))
        if above is None or below is None:
            centre = function(x) if centre is None else centre
            above, below = centre if above is None else above, centre if below is None else below
        rows.append(np.subtract(above, below) / (width or np.inf))  # type: ignore[arg-type]
    return np.array(rows)


def _steps(point: Point) -> Floats:
    return STEP * (np.ones(len(point.x)) if point.units is None else point.units)


def _gradient(objective: Objective, point: Point) -> Floats:
    def value(x: Floats) -> float | None:
        return None if (other := objective.evaluate(x)) is None else other.value

    if point.gradient is None:
        point.gradient = differences(value, point.x, _steps(point), point.value)
    return point.gradient


def observed_hessian(objective: Objective, point: Point) -> Floats:
    """By differences of the gradient."""

    def gradient(x: Floats) -> Floats | None:
        return None if (other := objective.evaluate(x)) is None else _gradient(objective, other)

    hessian = differences(gradient, point.x, _steps(point), point.gradient)
    return (hessian + hessian.T) / 2


def null_space(information: Floats, threshold: float = 1e-10) -> Floats:
    """Orthonormal rows that span the directions in which a semidefinite matrix is zero."""
    diagonal = information.diagonal()
    informed = diagonal > 1e-16 * diagonal.max(initial=1.0)
    if informed.all():
        root, failed = lapack.dpotrf(information)
        if not len(root) or (not failed and (root.diagonal() ** 2 > threshold * diagonal).all()):
            return np.empty((0, len(information)))
    scale = np.where(informed, diagonal, 1.0) ** -0.5
    values, vectors = np.linalg.eigh(information * np.outer(scale * informed, scale * informed))
    return np.linalg.qr(vectors[:, values < threshold] * scale[:, None])[0].T


def inverse_on(hessian: Floats, null: Floats) -> Floats:
    """The inverse of a Hessian at right angles to the rows of `null`; NaN if that is no minimum."""
    basis = (
        np.linalg.qr(null.T, mode="complete")[0][:, len(null) :]
        if len(null)
        else np.eye(len(hessian))
    )
    if not basis.size:
        return np.zeros(hessian.shape)
    solved, failed = lapack.dposv(basis.T @ hessian @ basis, basis.T)[1:]
    return np.full(hessian.shape, np.nan) if failed else basis @ solved


def estimates_vcov(hessian: Floats, null: Floats, coefficients: int) -> Floats:
    """From the Hessian of -2 log-likelihood, in which the coefficients come first. Where other
    parameters lie on a ridge or in a flat tail, they get NaN, and the coefficients keep theirs.
    """
    vcov, own = 2 * inverse_on(hessian, null), slice(coefficients)
    if np.isnan(vcov).any() and np.isfinite(hessian).all():
        scale = np.maximum(np.abs(hessian.diagonal()), FAINT) ** -0.5
        values, vectors = np.linalg.eigh(hessian * np.outer(scale, scale))
        # A bent ridge is convex beside its crest.
        level = (values < LEVEL) & (np.linalg.norm(vectors[own], axis=0) < LEVEL**0.5)
        ridges = np.linalg.qr(vectors[:, level] / scale[:, None])[0].T
        vcov[own, own] = 2 * inverse_on(hessian, np.vstack([null, ridges]))[own, own]
    return vcov
