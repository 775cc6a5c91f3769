"""Ranking covariance structures on the same rows and folds."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError, LongmixWarning, registry
from longmix.design import Design, build
from longmix.errors import listing, quoted
from longmix.results import fit_design
from longmix.spec import Model, Spec, choose_approximation, stand_ins
from longmix_resampling import (
    BROKEN_DOWN,
    Components,
    CrossValidation,
    Folds,
    HeldOut,
    converged,
    fit_again,
    one_of,
    pooled,
    seeded_map,
)

CRITERIA = ("bic", "aic", "loglik", "cv", "grouped_cv")
INSTEAD = "Use criterion='bic', 'aic' or 'loglik' instead."
COMMON = "cluster on the common rows"

Scores = tuple[dict[str, dict[str, Any]], dict[str, str]]
"""By candidate: its criteria; and why it failed."""


@attrs.frozen(eq=False, repr=False)
class Ranking:
    ranking: pd.DataFrame
    """A row for each candidate, best first; those that failed come last, with the reason."""
    selected: str
    formula: str
    """With the selected candidate."""
    criterion: str
    n_obs: int
    """The rows that every candidate can use."""
    fit: Fit | None = None
    """Of the selected candidate on those rows, with `refit=True`."""
    folds: pd.Series[int] | None = None
    """Each row's fold, under cross-validation."""

    def plot(self, *, ax: Any = None) -> Any:
        """How far each candidate is behind the best."""
        return registry.get("display", "ranking")(self, ax=ax)

    def __repr__(self) -> str:
        table = self.ranking.drop(columns=["name", "term", "failure"]).to_string()
        failed = self.ranking["failure"][self.ranking["failure"] != ""]
        head = f"By {self.criterion} on {self.n_obs:,} rows, the best is {self.selected!r}."
        return "\n".join([head, table, *(f"{name} failed: {why}" for name, why in failed.items())])


def rank_structures(
    formula: str,
    data: Any,
    candidates: Mapping[str, str | None] | Iterable[str | None],
    *,
    criterion: str = "bic",
    folds: int | None = None,
    metric: str | None = None,
    seed: int | None = None,
    refit: bool = False,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Ranking:
    """Add each candidate's terms to the formula, and compare the fits.

    Args:
        formula: what all candidates share.
        data: the table. Only the rows that every candidate can use are fitted.
        candidates: terms such as "ar1(t | id)", or None for no further term; by name or as a list.
        criterion: "bic", "aic", "loglik", or "cv" for grouped cross-validation.
        folds, metric, seed: of cross-validation; by default 5, "loglik" and 0.
        refit: whether to keep a fit of the best.
        n_jobs, progress: as for `longmix_resampling.seeded_map`.
        options: those of `longmix.fit`.
    """
    criterion = one_of("criterion", criterion, CRITERIA).removeprefix("grouped_")
    given = {"folds": folds, "metric": metric, "seed": seed}
    given = {key: value for key, value in given.items() if value is not None}
    if given and criterion != "cv":
        raise LongmixError(f"{quoted(given)} would have no effect. Add criterion='cv'.")
    validation = registry.create(CrossValidation, "cross-validation", (), given)
    if "plugins" in options:
        raise LongmixError("Select plugins around this call, with longmix.registry.only(...).")
    terms, failures = _named(candidates), dict[str, str]()
    designs = _designs(formula, data, terms, options, failures)
    designs = _on_common_rows(designs)

    split, running = None, {"n_jobs": n_jobs, "progress": progress, "label": "Candidates"}
    if criterion == "cv":
        components = Components.of(*designs.values())
        split = Folds.of(components, validation.folds, validation.seed, instead=INSTEAD)

    def score(designs: Mapping[str, Design]) -> Scores:
        _check_comparable(designs, criterion, validation.metric)
        if split is None:
            return _likelihoods(designs, running)
        return _cross_validated(designs, split, validation.metric, running)

    designs, scores, failed = _by_one_approximation(designs, score)
    _report(failures := failures | failed, len(terms))

    table = pd.DataFrame.from_dict(scores, "index").reindex(list(terms))
    loss = -table["loglik"] if criterion == "loglik" else table[criterion]
    # Of candidates that differ by rounding alone, the one listed first wins.
    delta = (loss - loss.min()).mask(lambda delta: delta < 1e-8 * abs(loss.min()), 0.0)
    table = table.assign(delta=delta).sort_values("delta", kind="stable")
    table.insert(0, "name", table.index)
    table.insert(1, "term", [terms[name] or "" for name in table.index])
    table["failure"] = [failures.get(name, "") for name in table.index]
    best = designs[selected := table.index[0]]
    fit, assignment = fit_design(best) if refit else None, split and split.assignment
    return Ranking(table, selected, best.model.spec.formula, criterion, best.n_obs, fit, assignment)


def _named(candidates: Any) -> dict[str, str | None]:
    if np.iterable(candidates) and not isinstance(candidates, Mapping | str):
        candidates = {str(term or "independent"): term for term in candidates}
    if not (
        isinstance(candidates, Mapping)
        and candidates
        and all(isinstance(term, str | None) for term in candidates.values())
    ):
        raise LongmixError(
            "candidates= must give terms of a formula, or None for none, as in "
            "{'independent': None, 'ar1': 'ar1(t | id)'}."
        )
    return dict(candidates)


def _designs(
    formula: str,
    data: Any,
    terms: Mapping[str, str | None],
    options: Mapping[str, Any],
    failures: dict[str, str],
) -> Mapping[str, Design]:
    spec, designs = Spec.of(formula, options), {}
    for name, term in terms.items():
        try:
            own = attrs.evolve(spec, formula=f"{formula} + {term}" if term else formula)
            design = build(Model.of(own), data)
            choose_approximation(spec.approximation, design.kind)
            designs[name] = design
        except LongmixError as error:
            failures[name] = str(error)
    if not designs:
        _report(failures, len(terms))
    return designs


def _report(failures: Mapping[str, str], count: int) -> None:
    reasons = listing((f"{name}: {why}" for name, why in failures.items()), 3)
    if len(failures) == count:
        raise LongmixError(f"No candidate could be fitted. {reasons}")
    if failures:
        message = f"{len(failures)} of {count} candidates failed, and rank last. {reasons}"
        warnings.warn(message, LongmixWarning, stacklevel=3)


def _check_comparable(designs: Mapping[str, Design], criterion: str, metric: str) -> None:
    first = next(iter(designs.values()))
    for design in designs.values():
        name, engine = choose_approximation(design.model.spec.approximation, design.kind)
        if "aic" not in engine.inference and (criterion != "cv" or metric == "loglik"):
            raise LongmixError(
                f"The approximation '{name}' has no likelihood to rank by. Use criterion='cv' "
                "with metric='mse', or another approximation."
            )
        restricted = design.model.method == "reml" and criterion != "cv"
        means = [(own.model.formula.fixed.text, own.model.formula.terms) for own in (first, design)]
        labels = [(text, [call.label for call in calls if not call.group]) for text, calls in means]
        if restricted and labels[0] != labels[1]:
            raise LongmixError(
                "The candidates differ in their fixed effects, so their restricted likelihoods "
                "cannot be compared. Pass method='ml'."
            )


def _on_common_rows(designs: Mapping[str, Design]) -> Mapping[str, Design]:
    """A row is left out by blanking its cluster, so that lags and visits still count it."""
    used = {name: design.align(np.ones(design.n_obs)) == 1 for name, design in designs.items()}
    common, same = np.logical_and.reduce(list(used.values())), dict(designs)
    for at, (name, design) in enumerate(designs.items()):
        if (used[name] != common).any():
            components, column = Components.of(design), f"{COMMON} {at + 1}"
            codes = design.align((design.cluster or components).codes.astype(float))
            frame = components.frame.assign(**{column: np.where(common, codes, np.nan)})
            same[name] = build(Model.of(attrs.evolve(design.model.spec, cluster=column)), frame)
    return same


def _by_one_approximation(
    designs: Mapping[str, Design], score: Callable[[Mapping[str, Design]], Scores]
) -> tuple[Mapping[str, Design], dict[str, dict[str, Any]], dict[str, str]]:
    """Where the default breaks down for one candidate, all are scored by the same stand-in."""
    scores, failures = score(designs)
    broken = [name for name, reason in failures.items() if BROKEN_DOWN in reason]
    default = bool(broken) and designs[broken[0]].model.spec.approximation is None
    for name in stand_ins(designs[broken[0]]) if default else ():
        others = {key: design.with_spec(approximation=name) for key, design in designs.items()}
        with contextlib.suppress(LongmixError):  # it cannot fit or score them all
            if len((found := score(others))[1]) < len(failures):
                warnings.warn(
                    f"Every candidate was fitted with approximation='{name}', because the default "
                    f"breaks down for {quoted(broken)}.",
                    LongmixWarning,
                    stacklevel=3,
                )
                return others, *found
    return designs, scores, failures


def _likelihoods(designs: Mapping[str, Design], running: Mapping[str, Any]) -> Scores:
    def score(design: Design, _: np.random.Generator) -> dict[str, Any]:
        fit = converged(fit_design(design))
        columns = "loglik", "aic", "bic", "n_parameters", "singular"
        return {name: getattr(fit, name) for name in columns}

    names, outcomes = list(designs), seeded_map(score, designs.values(), **running)
    failures = {names[at]: reason for at, reason in outcomes.failures.items()}
    return {names[at]: scores for at, scores in outcomes.values.items()}, failures


def _cross_validated(
    designs: Mapping[str, Design], folds: Folds, metric: str, running: Mapping[str, Any]
) -> Scores:
    def score(task: tuple[Spec, int], _: np.random.Generator) -> tuple[int, float]:
        training, rest = folds.split(task[1])
        fit = fit_again(task[0], training)
        rows = HeldOut(fit.design, rest)
        if not np.isfinite(loss := rows.loss(fit, metric)):
            raise LongmixError(f"The held-out {metric} is not finite. Choose another metric.")
        return rows.n_obs, loss

    tasks = [(design.model.spec, fold) for design in designs.values() for fold in range(folds.size)]
    outcomes, scores, failures = seeded_map(score, tasks, **running), {}, {}
    for position, name in enumerate(designs):
        own = range(position * folds.size, (position + 1) * folds.size)
        if failed := [at for at in own if at in outcomes.failures]:
            reason = outcomes.failures[failed[0]]
            failures[name] = f"{len(failed)} of {folds.size} folds failed. {reason}"
        else:
            mean, se = pooled([outcomes.values[at] for at in own])
            scores[name] = {"cv": float(mean), "cv_se": float(se)}
    return scores, failures
