"""Strengths, and whole terms, chosen by grouped cross-validation."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix.design import Design, TermBlock
from longmix.results import Section, number
from longmix_resampling import (
    METRICS,
    Folds,
    HeldOut,
    converged,
    design_again,
    one_of,
    pooled,
    seeded_map,
)
from longmix_smooths._term import VALIDATION, Smooth, lenient

RANGE = (1e-4, 1e6)
GRID = 7  # strengths of the first search along a penalty
FINEST = math.log(2)  # a step in log strength under which the search ends
SWEEPS = 4
DEFAULTS = {"folds": 5, "metric": "rmse", "seed": 0, "n_jobs": None, "progress": True}
INSTEAD = "Leave strength= and selection= out; shrinkage=True selects by the marginal likelihood."
WITHHELD = (
    "Cross-validation chose the smooths, which the usual errors and tests ignore. Take them from "
    "longmix_resampling.bootstrap(fit), or longmix_smooths.curve(fit, resamples=200)."
)
Proceed = Callable[[Design], Fit]
Penalty = tuple[int, str]
"""A term's position, and the name of an SD."""


@attrs.frozen
class Candidate:
    strengths: tuple[tuple[Penalty, float], ...]
    """Their logs."""
    removed: frozenset[int] = frozenset()

    def at(self, penalty: Penalty, strength: float) -> Candidate:
        return attrs.evolve(
            self, strengths=tuple((dict(self.strengths) | {penalty: strength}).items())
        )

    def applied(self, design: Design) -> Design:
        def block(position: int, old: TermBlock) -> TermBlock:
            if not (isinstance(old.term, Smooth) and old.term.validated):
                return old.restored(design.fixed.parametric) if old.redundant else old
            own = {name: math.exp(x) for (term, name), x in self.strengths if term == position}
            state = {
                "strengths": own or old.state["strengths"],
                "removed": position in self.removed,
            }
            return attrs.evolve(old, state={**old.state, **state}).restored(design.fixed.parametric)

        return design.with_terms(
            [old if old.grouping else block(at, old) for at, old in enumerate(design.terms)]
        )


@attrs.frozen(eq=False)
class Validation:
    """What cross-validation found; `fit.details["smooths"]`."""

    metric: str
    folds: int
    trials: pd.DataFrame
    """Each candidate's strengths (NaN for a removed term), error, and the reason if it failed."""
    error: float
    edges: Sequence[str]
    """The terms whose strength is the least of its range."""

    def sections(self) -> Sequence[Section]:
        return ()

    def notes(self) -> Sequence[str]:
        failed = self.trials["failure"][self.trials["failure"] != ""]
        notes = [
            f"{self.folds}-fold grouped cross-validation compared {len(self.trials)} candidates; "
            f"the chosen one has a held-out loss ({self.metric}) of {number(self.error)}."
        ]
        notes += [f"{len(failed)} candidates failed: {failed.iloc[0]}"] if len(failed) else []
        return notes + [f"{term} has its least strength. Lower range=." for term in self.edges]


@attrs.frozen
class Tuning:
    """The procedure that s() and te() ask for."""

    order: ClassVar[int] = 30

    def __call__(self, design: Design, proceed: Proceed, /) -> Fit:
        terms = {
            at: block.term
            for at, block in enumerate(design.terms)
            if isinstance(block.term, Smooth) and block.term.validated
        }
        if not terms:
            return proceed(design)
        search = _Search(design, proceed, **_settings(list(terms.values())))
        ranges, starts = {}, {}
        for at, term in terms.items():
            block = design.terms[at]
            for name in term.penalty_names(block.call.names) if term.strength == "cv" else ():
                low, high = ranges[at, name] = tuple(map(math.log, term.range or RANGE))
                start = block.state["starts"].get(name)
                starts[at, name] = (
                    min(max(math.log(start), low), high) if start else (low + high) / 2
                )
        best = search.strengths(Candidate(tuple(starts.items())), ranges)
        best = search.selected(best, [at for at, term in terms.items() if term.selection], ranges)

        fit = proceed(best.applied(design))
        edges = [
            design.terms[at].call.label
            for (at, name), x in best.strengths
            if x == ranges[at, name][0] and at not in best.removed
        ]
        found = Validation(
            search.metric, search.size, search.trials(), search.errors[best], sorted(set(edges))
        )
        return attrs.evolve(fit, details={**fit.details, "smooths": found}).without_errors(WITHHELD)


def _settings(terms: Sequence[Smooth]) -> dict[str, Any]:
    settings = {}
    for option in VALIDATION:
        given = [value for term in terms if (value := getattr(term, option)) is not None]
        if any(value != given[0] for value in given):
            raise LongmixError(
                f"All smooths are validated together, but they differ in {option}=. Give it once."
            )
        settings[option] = given[0] if given else DEFAULTS[option]
    return settings


def _training(whole: Design, rows: pd.DataFrame) -> Design:
    design = design_again(whole, rows)
    return attrs.evolve(design, terms=tuple(map(lenient, design.terms)))


class _Search:
    """Coordinate search. Each candidate refits the mean and the covariance in every fold."""

    def __init__(
        self, design: Design, proceed: Proceed, folds: int, metric: str, seed: int, **running: Any
    ) -> None:
        self._design, self._proceed, self._running = design, proceed, running
        self.metric = one_of("metric", metric, METRICS)
        split = Folds.of(design, folds, seed, instead=INSTEAD)
        self.size = split.size
        prepared = split.map(lambda rest, held: (_training(design, rest), held), progress=False)
        self._folds = prepared.complete("folds")
        self.errors: dict[Candidate, float] = {}
        self._failures: dict[Candidate, str] = {}

    def _best(self, candidates: Sequence[Candidate]) -> Candidate:
        """Of equally good ones, the first."""
        new = [each for each in dict.fromkeys(candidates) if each not in self.errors]
        proceed, design, metric = self._proceed, self._design, self.metric

        def loss(task: tuple[Candidate, tuple[Design, pd.DataFrame]], _: Any) -> Any:
            candidate, (training, held_out) = task
            fit = converged(proceed(candidate.applied(training)))
            rows = HeldOut(fit.design, held_out)
            return rows.n_obs, rows.loss(fit, metric)

        tasks = [(candidate, fold) for candidate in new for fold in self._folds]
        outcomes = seeded_map(loss, tasks, label="Smoothing", **self._running)
        for first, candidate in zip(range(0, len(tasks), self.size), new, strict=True):
            own = range(first, first + self.size)
            reasons = [outcomes.failures[at] for at in own if at in outcomes.failures]
            error = math.inf if reasons else float(pooled([outcomes.values[at] for at in own])[0])
            if not math.isfinite(error):
                self._failures[candidate] = (reasons or [f"Its {self.metric} is not finite."])[0]
            self.errors[candidate] = error if math.isfinite(error) else math.inf
        best = min(candidates, key=self.errors.__getitem__)
        if best in self._failures:
            raise LongmixError(
                f"Cross-validation of '{design.model.spec.formula}' failed for every candidate. "
                f"{self._failures[best]} {INSTEAD}"
            )
        return best

    def strengths(self, best: Candidate, ranges: Mapping[Penalty, Sequence[float]]) -> Candidate:
        """A grid along each penalty, and then finer steps."""
        for _ in range(SWEEPS if len(ranges) > 1 else 1):
            before = best
            for penalty, (low, high) in ranges.items():
                grid = np.linspace(high, low, GRID).tolist()
                best = self._best([best, *(best.at(penalty, x) for x in grid)])
            if best == before:
                break
        return self._refined(best, ranges)

    def _refined(self, best: Candidate, ranges: Mapping[Penalty, Sequence[float]]) -> Candidate:
        """By steps that halve, from the grid's."""
        active = {key: own for key, own in ranges.items() if key[0] not in best.removed}
        steps = {penalty: (high - low) / (GRID - 1) for penalty, (low, high) in active.items()}
        while steps := {key: step / 2 for key, step in steps.items() if step > FINEST}:
            for penalty, step in steps.items():
                x, (low, high) = dict(best.strengths)[penalty], ranges[penalty]
                near = [best.at(penalty, min(x + step, high)), best.at(penalty, max(x - step, low))]
                best = self._best([best, *near])
        return best

    def selected(
        self, best: Candidate, removable: Sequence[int], ranges: Mapping[Penalty, Sequence[float]]
    ) -> Candidate:
        """Backward elimination: a term stays only if the error is larger without it."""
        while True:
            left = [at for at in removable if at not in best.removed]
            fewer = [attrs.evolve(best, removed=best.removed | {at}) for at in left]
            if (found := self._best([*fewer, best])) == best:
                return best
            best = self._refined(found, ranges)

    def trials(self) -> pd.DataFrame:
        blocks, rows = self._design.terms, []
        for candidate, error in self.errors.items():
            row: dict[str, Any] = {
                f"{blocks[at].call.label} {name[3:-1]}": (
                    math.nan if at in candidate.removed else math.exp(x)
                )
                for (at, name), x in candidate.strengths
            }
            row["removed"] = ", ".join(blocks[at].call.label for at in sorted(candidate.removed))
            rows.append(row | {"error": error, "failure": self._failures.get(candidate, "")})
        return pd.DataFrame(rows)
