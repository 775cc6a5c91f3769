"""Multiple imputation of missing responses from a Gaussian fit.

Each imputation draws the covariance parameters from their large-sample normal distribution, the
coefficients from their exact one given those, and the responses given both. The reference-based
strategies are those of Carpenter, Roger and Kenward (2013).
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import Fit, LongmixError
from longmix.design import Design, Grouping, value_per_level
from longmix.errors import check_count, counted, listing, quoted
from longmix.parameters import Floats
from longmix.results import GaussianSolution
from longmix.solver import Effects
from longmix.tables import Table
from longmix_inference._checks import (
    check_choice,
    check_no_smooths,
    check_variable,
    gaussian_solution,
    public,
)
from longmix_inference._imputations import Imputations
from longmix_inference._rows import RowCovariance, Rows, abandonable, batches, check_size, replayed
from longmix_inference._schedule import Schedule, schedule
from longmix_inference._uncertainty import estimable
from longmix_inference._variables import position

STRATEGIES = ("mar", "jump-to-reference", "copy-reference", "copy-increments")
MAX_VALUES = 1e9
Flags = NDArray[np.bool_]


@public
def impute(
    fit: Fit,
    draws: int = 100,
    *,
    strategy: str | Mapping[Any, str] = "mar",
    reference: Mapping[str, Any] | None = None,
    time: str | None = None,
    visits: Sequence[Any] | None = None,
    add_visits: bool = True,
    seed: int | np.random.Generator | None = None,
) -> Imputations:
    """Draw the missing responses several times.

    Args:
        strategy: for the visits after a subject's last response: "mar", "jump-to-reference",
            "copy-reference" or "copy-increments". Or one for each subject who has such visits.
        reference: the arm that those strategies refer to, such as {"arm": "placebo"}.
        time: the column of the visits, where the model does not say.
        visits: their order, where that column is text.
        add_visits: whether a visit that other subjects have is missing where its row is absent.
    """
    solution = gaussian_solution(fit, "Imputation", "Pool imputations made elsewhere with pool().")
    check_no_smooths(fit, "Imputation")
    check_choice("add_visits", add_visits, (True, False))
    if (
        not fit.converged
        or len(solution.undetermined())
        or not np.isfinite(solution.theta_vcov()).all()
    ):
        raise LongmixError(
            "Imputation needs a fit that has converged and whose covariance parameters the data "
            "determine. Simplify the covariance, or raise max_iterations=."
        )
    planned = schedule(fit.design, time, add_visits)
    missing = np.isnan(planned.response)
    check_count("draws", draws, 2, int(MAX_VALUES / missing.sum()))
    try:
        rng = np.random.default_rng(seed)
    except TypeError, ValueError:
        raise LongmixError(f"seed={seed!r} is not valid. Give a whole number from 0.") from None
    sampler = Sampler(fit.design, solution, planned)
    if not isinstance(strategy, str) or strategy != "mar":
        sampler.refer(strategy, reference, visits)
    elif reference is not None:
        raise LongmixError(
            f"reference= has no effect on 'mar'. Set strategy= to one of {quoted(STRATEGIES[1:])}."
        )
    sampler.check_estimable()
    values = np.array([sampler.draw(rng)[missing] for _ in range(draws)])
    how = strategy if isinstance(strategy, str) else "a strategy for each subject"
    note = (
        f"{counted(draws, 'imputation')} of {counted(int(missing.sum()), 'value')} of "
        f"{fit.design.response.name} ({planned.added:,} in added rows), under {how}"
    )
    return Imputations(planned, fit.design.response.name, values, visits, note)


@attrs.frozen(eq=False)
class Step:
    """Draws the unknown rows of some subjects, given their known ones."""

    design: Design
    """Gives the covariance."""
    known: Flags
    batches: list[Rows]
    """In each line the known rows come first, so a Cholesky factor conditions on them."""

    @classmethod
    def of(cls, design: Design, subjects: Grouping, known: Flags, chosen: Flags) -> Step:
        rows = np.flatnonzero(np.bincount(subjects.codes, chosen & ~known)[subjects.codes])
        order = rows[np.lexsort([~known[rows], subjects.codes[rows]])]
        lengths = np.bincount(subjects.codes[rows], minlength=1)
        check_size(lengths, "Imputation", subjects.name, "Split long series into shorter ones.")
        return cls(design, known, [lines for _, lines in batches(order, lengths)])

    def fill(
        self, rng: np.random.Generator, covariance: RowCovariance, mean: Floats, values: Floats
    ) -> None:
        def drawn(noise: Floats, rows: Rows) -> Floats:
            known, lower = self.known[rows], np.linalg.cholesky(covariance.blocks(rows))
            residual = np.where(known, values[rows] - mean[rows], 0.0)[:, :, None]
            innovations = np.where(known[:, :, None], np.linalg.solve(lower, residual), noise)
            return np.where(known, values[rows], mean[rows] + (lower @ innovations)[:, :, 0])

        for rows in self.batches:
            noise = rng.standard_normal((*rows.shape, 1))
            values[rows] = abandonable(functools.partial(drawn, noise), rows)


class Sampler:
    def __init__(self, design: Design, solution: GaussianSolution, planned: Schedule) -> None:
        self._fitted, self._solution, self._planned = design, solution, planned
        self._covariance = covariance = solution.solver.covariance
        self._own = replayed(design, planned.table, mean=True)
        self._columns = _mean_columns(self._own)
        self._observed = observed = ~np.isnan(planned.response)
        self._steps = [Step.of(self._own, planned.subjects, observed, ~observed)]
        self._means = [self._columns]
        """For each step, the model matrix and the offset that give its mean."""
        self._shared = [
            effects
            for effects in covariance.effects
            if not Grouping.of(planned.table, effects.grouping.columns).within(planned.subjects)
        ]
        """The effects that link subjects, such as those of sites."""
        per_x = np.where(covariance.roots, solution.model.unit, 1.0)
        values, vectors = np.linalg.eigh(solution.theta_vcov() / np.outer(per_x, per_x))
        self._root = vectors * np.sqrt(np.maximum(values, 0))

    def refer(self, strategy: Any, reference: Any, visits: Sequence[Any] | None) -> None:
        """Add the steps that redraw the dropouts of the other arms."""
        planned, subjects = self._planned, self._planned.subjects
        after, last = planned.after_dropout(visits)
        chosen = _by_subject(strategy, subjects, after)[subjects.codes]
        table, other = _as_reference(self._fitted, planned, reference)
        design = replayed(self._fitted, table, mean=True)
        own, theirs = self._columns, _mean_columns(design)
        lead = np.where((last >= 0)[:, None], (own - theirs)[last], 0.0)
        means = {
            "jump-to-reference": np.where(after[:, None], theirs, own),
            "copy-reference": theirs,
            "copy-increments": np.where(after[:, None], theirs + lead, own),
        }
        dropped = np.bincount(subjects.codes, after)[subjects.codes] > 0
        for name, mean in means.items():
            if (rows := other & dropped & (chosen == name)).any():
                known = self._observed if name == "copy-reference" else ~after
                self._steps.append(Step.of(design, subjects, known, rows))
                self._means.append(mean)

    def check_estimable(self) -> None:
        unknown = np.zeros(len(self._observed), bool)
        for step, mean in zip(self._steps, self._means, strict=True):
            for rows in step.batches if self._fitted.basis.aliased else ():
                unknown[rows.ravel()] |= ~estimable(self._fitted.basis, mean[rows.ravel(), :-1])
        if unknown.any():
            planned = self._planned
            labels = planned.subjects.labels()[np.unique(planned.subjects.codes[unknown])]
            raise LongmixError(
                f"The fit gives no mean for some visits of {planned.subjects.name} "
                f"{listing(labels)}, because a cell has no responses. Simplify the fixed effects."
            )

    def draw(self, rng: np.random.Generator) -> Floats:
        """One completed response."""
        solution, likelihood = self._solution, self._solution.model
        x = solution.x + self._root @ rng.standard_normal(len(solution.x))
        if (at := likelihood.at(x, profiled=False)) is None:
            raise LongmixError(
                "The covariance parameters are so uncertain that a draw of them is singular. "
                "Impute from a simpler covariance."
            )
        estimate, root = at.coefficients()
        coef = np.append(np.zeros(len(self._fitted.fixed.names)), 1.0)
        coef[self._fitted.basis.kept] = estimate + root @ rng.standard_normal(len(root))
        theta = self._covariance.rescale(x, likelihood.unit)
        shared = self._shared_effects(rng, theta, self._columns @ coef) if self._shared else {}

        values = self._planned.response.copy()
        for step, columns in zip(self._steps, self._means, strict=True):
            covariance, mean = RowCovariance(solution.solver, theta, step.design), columns @ coef
            for effects, drawn in shared.items():
                codes, loadings = covariance.loadings.pop(effects)
                mean += (loadings * drawn[codes]).sum(axis=1)
            step.fill(rng, covariance, mean, values)
        return values

    def _shared_effects(
        self, rng: np.random.Generator, theta: Floats, mean: Floats
    ) -> dict[Effects, Floats]:
        """Standardized effects given the data: a free draw, plus the posterior mean for the data
        less the response that goes with that draw.
        """
        solver, observed = self._solution.solver, self._observed
        covariance = RowCovariance(solver, theta, self._own)
        drawn, simulated = {}, mean.copy()
        loadings = {effects: covariance.loadings.pop(effects) for effects in self._shared}
        for effects, (codes, z) in loadings.items():
            drawn[effects] = rng.standard_normal(
                (max(codes.max() + 1, effects.grouping.size), z.shape[1])
            )
            simulated += (z * drawn[effects][codes]).sum(axis=1)
        self._free.fill(rng, covariance, simulated.copy(), simulated)
        gaps = (self._planned.response - simulated)[observed]
        solved = solver.restore(solver.factor(theta).solve(solver.arrange(gaps)))
        for effects, (codes, z) in loadings.items():
            np.add.at(drawn[effects], codes[observed], z[observed] * solved[:, None])
        return drawn

    @functools.cached_property
    def _free(self) -> Step:
        """Draws every row, given none."""
        nothing = np.zeros(len(self._observed), bool)
        return Step.of(self._own, self._planned.subjects, nothing, ~nothing)


def _mean_columns(design: Design) -> Floats:
    offset = np.zeros(design.n_obs) if design.offset is None else design.offset
    return np.column_stack([design.fixed.array(), offset])


def _by_subject(strategy: Any, subjects: Grouping, after: Flags) -> NDArray[Any]:
    if not isinstance(strategy, Mapping | pd.Series):
        check_choice("strategy", strategy, STRATEGIES)
        return np.full(subjects.size, strategy)
    given, levels = dict(strategy), subjects.levels
    for name in given.values():
        check_choice("strategy", str(name), STRATEGIES)
    if lacking := [s for s in levels[np.unique(subjects.codes[after])] if s not in given]:
        raise LongmixError(
            f"strategy= has no entry for {subjects.name} {quoted(lacking)}, who dropped out. Give "
            "each such subject one, if only 'mar'."
        )
    return np.array([given.get(subject, "mar") for subject in levels])


def _as_reference(design: Design, planned: Schedule, reference: Any) -> tuple[Table, Flags]:
    """The table with everyone in the reference arm, and the rows of those who are not."""
    if not isinstance(reference, Mapping) or len(reference) != 1:
        raise LongmixError(
            "This strategy needs one reference arm. Pass reference={'arm': 'placebo'}."
        )
    ((name, wanted),) = reference.items()
    check_variable(name, design.fixed.terms.variables, "the fixed effects")
    table, subjects = planned.table, planned.subjects
    codes, levels = table[name].labelled()
    if value_per_level(subjects.codes, subjects.size, codes) is None:
        raise LongmixError(
            f"reference= names '{name}', which changes within a {subjects.name}. Name the column "
            "of the randomized arm."
        )
    other = codes != position(name, wanted, levels)
    column = table[name].take(np.full(len(table), other.argmin()))
    return Table({**table.columns, name: column}, table.index), other
