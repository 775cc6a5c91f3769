"""The best of the minima that several starts lead to."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from longmix.errors import LongmixError
from longmix.interfaces import Objective, Point
from longmix.optimize._descent import DISTINCT, NEGLIGIBLE, Optimum, descend
from longmix.parameters import Floats

REACH = 4.0  # standard errors, were a coordinate the only one
JUMPS = 0, 8, 24  # random starts, by how many of the two reasons for them hold
SIMPLIFICATIONS = 10  # in a row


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
