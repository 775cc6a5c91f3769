"""Cluster and parametric bootstraps."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix.design import Design, TermBlock
from longmix.errors import check_count, check_share, quoted
from longmix.parameters import Floats
from longmix.results import procedures
from longmix_resampling._arguments import Seed, one_of
from longmix_resampling._dependence import ORIGIN, Components
from longmix_resampling._folds import converged, fit_again, require_rows
from longmix_resampling._parallel import seeded_map

Statistic = Callable[[Fit], Any]
MAX_RESAMPLES = 1_000_000
BASIS = re.compile(r"\b(bs|cr|cc|poly|nonlinear)\(")  # calls that learn a basis from the rows


@attrs.frozen(eq=False, repr=False)
class Bootstrap:
    """A statistic of a fit, and its value in each resample that could be fitted."""

    estimate: pd.Series[float]
    replicates: pd.DataFrame
    failures: Mapping[int, str]
    """Why each of the other resamples failed."""
    note: str = ""
    selects: bool = False
    """Whether these are coefficients that a penalty can put at zero."""

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """estimate, se and the percentile interval (lower, upper). For penalized coefficients,
        also the share of resamples in which each was selected.
        """
        check_share("level", level)
        bounds = self.replicates.quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy()
        columns = {"estimate": self.estimate.to_numpy(), "se": self.replicates.std().to_numpy()}
        columns |= {"lower": bounds[0], "upper": bounds[1]}
        if self.selects:
            columns["selected"] = (self.replicates.abs() > 0).mean().to_numpy()
        return pd.DataFrame(columns, self.estimate.index)

    def __repr__(self) -> str:
        counts = f"{len(self.replicates):,} resamples fitted, {len(self.failures):,} failed."
        return f"{self.table()}\n{counts} {self.note}".rstrip()


def _is_projected(block: TermBlock, design: Design) -> bool:
    """Whether a smooth has handed part of itself to the ordinary columns."""
    given = block.input(design.fixed.parametric)
    blank = attrs.evolve(given, parametric=tuple(0 * column for column in given.parametric))
    pairs = zip(block.parts, block.on(blank).parts, strict=True)
    return any(not np.array_equal(own.loadings, other.loadings) for own, other in pairs)


def _comparable(design: Design) -> list[str]:
    """The coefficients that mean the same whatever basis a resample gives its curves."""
    matrix, smooths = design.fixed.parametric, [b for b in design.terms if not b.grouping]
    if any(_is_projected(block, design) for block in smooths):
        return []
    variables, known = [{name} for name in matrix.names], set(matrix.terms.variables)
    spanned = [set(block.call.variables) for block in smooths]
    for term, columns in matrix.encoding.term_indices.items() if matrix.encoding else ():
        own = {str(name) for name in matrix.encoding.term_variables[term]}
        spanned += [own] * any(BASIS.search(factor.expr) is not None for factor in term.factors)
        for j in columns:
            variables[j] = own
    pairs = zip(matrix.names, variables, strict=True)
    return [name for name, own in pairs if not any(own & known <= each for each in spanned)]


def _coefficients(names: list[str], fit: Fit) -> pd.Series[float]:
    return fit.coef.reindex(names)


def _contrast(at: Any, versus: Any, mode: str, fit: Fit) -> pd.Series[float]:
    values = fit.predict(at, mode=mode)
    if versus is None:
        return values
    reference = fit.predict(versus, mode=mode).to_numpy()
    if len(reference) not in (1, len(values)):
        raise LongmixError(
            f"versus= has {len(reference):,} rows and at= {len(values):,}. Give it one row, or one "
            "for each row of at=."
        )
    return values - reference


def _default(fit: Fit, kind: str) -> tuple[Statistic, str]:
    same_basis = kind == "parametric" and not any(t.procedure for t in fit.design.model.terms)
    names = list(fit.design.fixed.names) if same_basis else _comparable(fit.design)
    instead = "Use at= (and versus=) for predictions and their contrasts."
    if not names:
        raise LongmixError(
            f"Each resample has its own basis for the curves, so no coefficient can be compared. "
            f"{instead}"
        )
    left = [name for name in fit.design.fixed.names if name not in names]
    note = f"Left out, as they depend on each resample's basis: {quoted(left)}. {instead}"
    return functools.partial(_coefficients, names), note if left else ""


def bootstrap(
    fit: Fit,
    statistic: Statistic | None = None,
    *,
    kind: str = "cluster",
    at: Any = None,
    versus: Any = None,
    mode: str | None = None,
    resamples: int = 200,
    retune: bool = True,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Bootstrap:
    """Refit many times, with all tuning and selection; the result of a screen stays as it is.

    Args:
        fit: with its rows.
        statistic: takes a fit, and gives a number, an array or a Series; by default the
            coefficients that can be compared between resamples.
        kind: "cluster" draws independent groups with replacement; "parametric" simulates the
            response from the fit.
        at: rows whose predictions are the statistic.
        versus: one row, or as many as `at`, whose predictions are subtracted.
        mode: of those predictions: "marginal" (the default) or "zero".
        resamples: how many.
        retune: False keeps the strength that a penalty was tuned to.
        seed, n_jobs, progress: as for `seeded_map`.
    """
    require_rows(fit, "The bootstrap")
    kind, note, selects = one_of("kind", kind, ("cluster", "parametric")), "", False
    check_count("resamples", resamples, 2, MAX_RESAMPLES)
    if at is None and not (versus is None and mode is None):
        raise LongmixError("versus= and mode= describe predictions. Give their rows as at=.")
    if statistic is not None and (at is not None or not callable(statistic)):
        raise LongmixError("statistic= takes a function of a fit, and then no at=. Give one.")
    if at is not None:
        mode = one_of("mode", mode or "marginal", ("marginal", "zero"))
        statistic = functools.partial(_contrast, at, versus, mode)
    elif statistic is None:
        (statistic, note), selects = _default(fit, kind), fit.design.model.penalty is not None
    source = fit if retune else _settled(fit)
    refit = _resampled(source) if kind == "cluster" else functools.partial(_simulated, source)
    estimate = pd.Series(statistic(fit), dtype=float)

    def replicate(_: int, rng: np.random.Generator) -> Floats:
        values = pd.Series(statistic(refit(rng)), dtype=float)
        if not values.index.equals(estimate.index) or (values.isna() & estimate.notna()).any():
            raise LongmixError("The resample cannot estimate the statistic. Merge rare levels.")
        return values.to_numpy()

    outcomes = seeded_map(
        replicate, range(resamples), seed=seed, n_jobs=n_jobs, progress=progress, label="Bootstrap"
    )
    outcomes.warn("resamples")
    replicates = pd.DataFrame(outcomes.successes, list(outcomes.values), estimate.index)
    return Bootstrap(estimate, replicates, outcomes.failures, note, selects)


def _settled(fit: Fit) -> Fit:
    settled = {k: v for own in fit.details.values() for k, v in getattr(own, "settled", {}).items()}
    if not settled:
        raise LongmixError("retune=False needs a fit whose penalty was tuned. Leave it out.")
    merged = {**fit.design.model.spec.options, **settled}
    options = {key: value for key, value in merged.items() if value is not None}
    return attrs.evolve(fit, design=fit.design.with_spec(options=options))


def _simulated(fit: Fit, rng: np.random.Generator) -> Fit:
    return converged(fit.refit(fit.simulate(seed=rng)))


def _resampled(fit: Fit) -> Callable[[np.random.Generator], Fit]:
    components, model = Components.of(fit.design), fit.design.model
    components.require_several("The cluster bootstrap", "Use kind='parametric'.")
    components.identifiers  # noqa: B018  (refuses now, if it must)
    # Where a refit has folds, the copies of a group must share one.
    spec = attrs.evolve(model.spec, cluster=ORIGIN) if procedures(model) else model.spec
    levels = {name: len(own) for name, own in fit.design.fixed.levels.items()}

    def refit(rng: np.random.Generator) -> Fit:
        other = fit_again(spec, components.resample(rng))
        for name, own in other.design.fixed.levels.items():
            if len(own) != levels.get(name):
                raise LongmixError(f"The resample lacks a level of '{name}'. Merge rare levels.")
        return other

    return refit
