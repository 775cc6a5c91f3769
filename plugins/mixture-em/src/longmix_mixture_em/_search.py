"""The search for the best optimum. It goes on for as long as the results leave that in doubt."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from longmix import LongmixError
from longmix.parameters import Floats
from longmix_mixture import SAME_OPTIMUM, Estimate, Likelihood, Task, workers
from longmix_mixture_em._climb import Run, climb
from longmix_mixture_em._starts import Starts, one_class_starts
from longmix_resampling import generator, seeded_map

if TYPE_CHECKING:
    from longmix_mixture_em import EM

SMALL = 30_000  # values times parameters of all classes: the flattest likelihoods, and the cheapest
RIVAL = 5.0  # another optimum this near the best in log-likelihood suggests that there are more
ROUNDS = 5  # of moves, at most
TRIAL_ITERATIONS, TRIAL_TOLERANCE = 40, 2e-4  # of a run that may not be the one kept


class Search:
    def __init__(self, engine: EM, task: Task) -> None:
        self._engine, self._task, self._likelihood = engine, task, task.likelihood
        self._rng = generator(task.seed)
        self._jobs = workers(task.n_jobs, task.likelihood, evaluations=10 * task.starts)

    def estimate(self) -> Estimate:
        likelihood, single = self._likelihood, self._one_class()
        if likelihood.classes == 1:
            logliks = np.array([single.loglik])
            return Estimate(single.x, single.converged, single.iterations, logliks)
        starts = Starts(likelihood, single.x)
        runs = self._from_moves(starts, self._from_starts(starts))
        logliks = np.full(self._task.starts, np.nan)
        logliks[: len(runs)] = [run.loglik for run in runs[: len(logliks)]]
        return Estimate(runs[0].x, runs[0].converged, runs[0].iterations, logliks)

    def _one_class(self) -> Run:
        single = self._likelihood.evolve(classes=1)
        # A serial term can have several optima, and only the final answer needs the best.
        any_optimum = self._likelihood.classes > 1 or single.panel.variances.independent
        runs: list[Run] = []
        for x in one_class_starts(single):
            if single.at(x) is not None:
                runs.append(climb(single, x, self._engine.max_iterations))
                if runs[-1].converged and any_optimum:
                    break
        if not runs:
            raise LongmixError(
                "The model's covariance is singular at every start. Look for rows that are almost "
                "duplicates in time, add nugget=True, or simplify the covariance."
            )
        best = max(runs, key=lambda run: run.loglik + SAME_OPTIMUM * run.converged)
        if best.collapsed:
            raise LongmixError(
                "The residual variance runs to zero: an outcome does not vary within persons, or "
                "within most of them, beyond what the model explains. Check the outcome, remove a "
                "random effect, or use distribution='gaussian'."
            )
        return best

    def _from_starts(self, starts: Starts) -> list[Run]:
        likelihood, count, given = self._likelihood, self._task.starts, self._engine.finish
        small = len(likelihood.y) * likelihood.index.size < SMALL
        batch = given or max(4, count // (3 if small else 4))
        waiting, runs = self._begun(starts.draw, count), list[Run]()
        while waiting and (not runs or runs[0].collapsed or (len(runs) == batch and _doubt(runs))):
            chosen = _promising(likelihood, waiting, given or (count if runs else batch))
            waiting = [run for run in waiting if run not in chosen]
            runs = self._polished(runs + self._finished(chosen))
        return runs

    def _from_moves(self, starts: Starts, runs: list[Run]) -> list[Run]:
        """Those that lead to a better optimum count as starts that reached it."""
        count = self._task.starts // 2 if self._engine.moves is None else self._engine.moves
        for _ in range(ROUNDS if count and _doubt(runs) else 0):
            moved = self._finished(self._begun(functools.partial(starts.move, runs[0].x), count))
            ranked = self._polished(runs + [run for run in moved if _beats(run, runs[0])])
            if not _beats(ranked[0], runs[0]):
                break
            runs = ranked
        return runs

    def _begun(self, draw: Callable[[int, np.random.Generator], Floats], count: int) -> list[Run]:
        likelihood, short = self._likelihood, self._engine.short

        def begin(number: int, rng: np.random.Generator) -> Run:
            return climb(likelihood, draw(number, rng), short, newton=False)

        runs = seeded_map(begin, range(count), seed=self._rng, n_jobs=self._jobs, label="Starts")
        return sorted(runs.successes or runs.complete("starts"), key=_merit, reverse=True)

    def _finished(self, runs: list[Run]) -> list[Run]:
        likelihood, limit = self._likelihood, min(TRIAL_ITERATIONS, self._engine.max_iterations)

        def finish(run: Run, _: np.random.Generator) -> Run:
            return run.then(climb(likelihood, run.x, limit, tolerance=TRIAL_TOLERANCE))

        return seeded_map(finish, runs, n_jobs=self._jobs, label="Best starts").complete("runs")

    def _polished(self, runs: list[Run]) -> list[Run]:
        """Best first, and that one taken to full precision. It may collapse on the way."""
        while not (runs := sorted(runs, key=_merit, reverse=True))[0].final:
            runs[0] = runs[0].then(climb(self._likelihood, runs[0].x, self._engine.max_iterations))
        return runs


def _merit(run: Run) -> tuple[bool, float]:
    """A collapsing variance buys any likelihood, so such a run is the last resort."""
    return not run.collapsed, run.loglik + run.final * run.converged * SAME_OPTIMUM / 2


def _beats(run: Run, best: Run) -> bool:
    return (not run.collapsed, run.loglik) > (not best.collapsed, best.loglik + SAME_OPTIMUM)


def _doubt(ranked: list[Run]) -> bool:
    """Whether the best optimum was reached only once, or has a rival."""
    gaps = np.abs([ranked[0].loglik - run.loglik for run in ranked[1:]])
    same = gaps < SAME_OPTIMUM
    return ranked[0].collapsed or not same.any() or bool((gaps[~same] < RIVAL).any())


def _promising(likelihood: Likelihood, ranked: list[Run], count: int) -> list[Run]:
    """The best runs, and from the better ones those least like any chosen: the best alone tend to
    be on one hill, the quickest to climb. Persons' likelihoods compare runs free of class labels.
    """
    if len(ranked) <= count:
        return ranked
    pool, chosen = ranked[: 3 * count], list[int]()
    logliks = np.array([likelihood.evaluate(run.x).person_logliks for run in pool])
    behind = np.array([abs(pool[0].loglik - run.loglik) for run in pool])
    nearest = np.full(len(pool), np.inf)
    for rank in range(count):
        chosen.append(rank if 2 * rank < count else int((nearest / (1 + behind)).argmax()))
        nearest = np.minimum(nearest, np.abs(logliks - logliks[chosen[-1]]).sum(axis=1))
        nearest[chosen] = -1
    return [pool[at] for at in chosen]
