"""Integrals over the effects of subjects, and of any clusters that hold them, with their rules."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.native import ffi, lib, pointer, sort_rows, thread_count
from longmix.parameters import Floats
from longmix.solver import Effects, Solver
from longmix_censoring import Law
from longmix_censoring_gaussian._boxes import run
from longmix_censoring_gaussian._rules import EXACT, Rule, ladder, outer_ladder, stacked, worst

BY_CHANCE = 0.01  # a change this far below the one before may be an accident
PANEL_WORK = 100.0  # nanoseconds for one row on one panel; its mode costs about two more
SEARCH_NODES = 4  # what the search for a cluster's mode costs, in nodes
WEIGHT_NODES = 20  # about how many a shared scale takes
Rungs = NDArray[np.intp]
"""Each group's place on its ladder. 0 is the exact rule, and -1 skips the group."""


@attrs.frozen(eq=False)
class Standardized:
    """The rows at some parameters, each in units of its scale."""

    lower: Floats
    upper: Floats
    loadings: Sequence[Floats]
    """Of the subjects' standard normal effects, and then of any clusters'."""
    scale: Floats
    power: Floats | None
    law: Law
    shape: float
    """Of the subjects' gamma weights; 0 without them."""
    place: tuple[Floats, Floats]
    """The predictor; the logs of the other things on which a rule depends."""

    def distance(self, other: Standardized | None) -> float:
        if other is None:
            return np.inf
        shift = float(np.mean((self.place[0] - other.place[0]) ** 2) ** 0.5 / self.scale.mean())
        return max(shift / 3, float(np.abs(self.place[1] - other.place[1]).max()))


class Level:
    """One grouping: the subjects, or the clusters."""

    def __init__(self, solver: Solver, effects: Effects, codes: NDArray[Any], hard: Any) -> None:
        """`codes` number each row's group, and `hard` marks the rows that are no normal density."""
        self.effects, self.codes = effects, codes
        self.columns = solver.system.rows.columns[solver.covariance.effects.index(effects)]
        self.directions = np.array([effects.root(e) for e in np.eye(solver.covariance.size)])
        self.width = self.directions.shape[2]
        self.hard = np.bincount(codes, hard) > 0
        self.rules: list[Rule] = [EXACT]
        self.rungs: Rungs = self.hard * 1
        self.modes = np.zeros((len(self.hard), self.width))

    def fields(self, rungs: Rungs) -> tuple[NDArray[np.int64], list[Any]]:
        """Each group's number of panels; and the panels, points and modes for a kernel."""
        points, spans = stacked(tuple(self.rules[: rungs.max(initial=0) + 1]), self.width)
        own = spans[rungs]
        self.modes = modes = np.where(np.isfinite(self.modes), self.modes, 0)  # this call's own
        return own[:, 1] - own[:, 0], [*map(pointer, (own, points, modes))]

    def climb(self, logs_at: Callable[[Rungs], Floats], budget: float) -> float:
        """From the first rung, raise the groups that change most until the rest have settled.

        Returns the changes from their rules to the next, summed in size.
        """
        rising, changes, top = self.hard, np.zeros(len(self.hard)), len(self.rules) - 1
        logs = logs_at(np.where(rising, 1, -1))
        while rising.any():
            if (own := rising & (self.rungs < top)).any():  # the last has none to compare with
                finer = logs_at(np.where(own, self.rungs + 1, -1))[own]
                changes[own] = np.fmax(np.abs(finer - logs[own]), BY_CHANCE * changes[own])
                logs[own] = finer
            rising = worst(np.nan_to_num(changes) * (self.rungs < top), budget)
            self.rungs += rising
        return float(changes.sum())


class Integrator:
    """Its rules and modes are shared by a model's copies."""

    def __init__(self, solver: Solver, bounded: Any, heavy: bool, nodes: int | None) -> None:
        self._start, self._lengths, local = solver.start, np.diff(solver.start), solver.system.local
        assert local is not None
        hard, blocks = bounded | heavy, np.repeat(np.arange(len(self._lengths)), self._lengths)
        self.levels = [subjects := Level(solver, local, blocks, hard)]
        subjects.rules += [(nodes, True)] if nodes else ladder(subjects.width, heavy=heavy)
        for effects, codes in zip(solver.covariance.effects, solver.system.levels, strict=True):
            if effects is not local:
                self.levels.append(clusters := Level(solver, effects, codes, hard))
                clusters.rules += [(nodes, True)] if nodes else outer_ladder(clusters.width)
                self._members = sort_rows(codes[self._start[:-1]], len(clusters.hard))
        self.made_at: Standardized | None = None
        self.change = 0.0
        """Of the log-likelihood from these rules to the next, summed in size over the groups."""

    def _subjects(self, rows: Standardized, rungs: Rungs, repeats: Any) -> tuple[Any, Any, float]:
        """The kernels' struct, what must live as long as it does, and the work."""
        panels, own = self.levels[0].fields(rungs)
        work = PANEL_WORK * float(((panels + 2 * (panels > 0)) * repeats) @ self._lengths)
        ends = map(pointer, (rows.lower, rows.upper, rows.loadings[0], rows.power))
        fields = [pointer(self._start), rows.law.struct, *ends, rows.shape, *own, work]
        shape = self.levels[0].modes.shape
        return ffi.new("lmx_bounded_subjects *", (*shape, *fields, thread_count())), fields, work

    def _by_subject(self, rows: Standardized, rungs: Rungs, by_row: Floats | None = None) -> Floats:
        problem, _alive, work = self._subjects(rows, rungs, WEIGHT_NODES if rows.shape else 1)
        sums = np.zeros((len(rungs), 3))
        run(work, lib.lmx_integrate, problem, pointer(sums), pointer(by_row))
        return sums

    def _by_cluster(self, rows: Standardized, rungs: Rungs, by_row: Floats | None = None) -> Floats:
        subjects, clusters = self.levels
        nodes = np.array([n**clusters.width + SEARCH_NODES for n, _ in clusters.rules] + [0])
        repeats = nodes[rungs][clusters.codes[self._start[:-1]]]
        inner, _alive, work = self._subjects(rows, subjects.rungs, repeats)
        fields = [*map(pointer, (*self._members, rows.loadings[1])), *clusters.fields(rungs)[1]]
        problem = ffi.new("lmx_clusters *", (*clusters.modes.shape, inner, *fields))
        logs = np.zeros(len(rungs))
        run(work, lib.lmx_integrate_nested, problem, pointer(logs), pointer(by_row))
        return logs

    def sums(self, rows: Standardized, by_row: Floats | None = None) -> Floats:
        """A row for each independent group: the log of its integral, and for subjects the means of
        their weights. `by_row`, which must be zero, gets the rows' means.
        """
        rungs = self.levels[-1].rungs
        if len(self.levels) == 1:
            return self._by_subject(rows, rungs, by_row)
        return self._by_cluster(rows, rungs, by_row)[:, None]

    def choose(self, rows: Standardized, settled: float) -> None:
        """The rules depend on the parameters alone, so that those reproduce them."""
        self.made_at, (subjects, *outer) = rows, self.levels
        for level in self.levels:
            level.modes, level.rungs = np.zeros(level.modes.shape), level.hard * 1
        if len(subjects.rules) == 2 or not subjects.hard.any():
            return
        # The gradient errs as the integral does, and must not stall the descent. Few subjects
        # have a flat likelihood, so where it is cheap they are integrated more closely.
        cheap = sum(level.width for level in self.levels) < 3 + len(outer)
        budget = settled / len(self.levels) * (min(1.0, subjects.hard.sum() / 1000) if cheap else 1)
        given = rows
        for clusters in outer:  # the subjects' rules are chosen at their clusters' modes
            self._by_cluster(rows, 0 * clusters.rungs)
            shift = np.nan_to_num((rows.loadings[1] * clusters.modes[clusters.codes]).sum(axis=1))
            given = attrs.evolve(rows, lower=rows.lower - shift, upper=rows.upper - shift)
        self.change = subjects.climb(lambda rungs: self._by_subject(given, rungs)[:, 0], budget)
        for clusters in outer:
            self.change += clusters.climb(lambda rungs: self._by_cluster(rows, rungs), budget)
