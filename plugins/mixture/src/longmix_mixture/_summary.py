"""A mixture as a short report."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from longmix.errors import counted, listing
from longmix.results import Section, Summary, number, p_text

if TYPE_CHECKING:
    from longmix_mixture._lasso import Selection
    from longmix_mixture._mixture import Mixture

_DISTRIBUTIONS = {"t": "t", "gaussian": "Gaussian", "huber": "Huber"}
_HEADERS = {"statistic": "z", "p_value": "p", "r_hat": "R-hat", "ess_bulk": "ESS"}
_DECIMALS = {"statistic": 2, "r_hat": 3, "ess_bulk": 0}


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if column == "p_value":
        return p_text(value)
    if column not in _DECIMALS or math.isnan(value):
        return number(value)
    return f"{value:.{_DECIMALS[column]}f}"


def _section(title: str, table: pd.DataFrame, labels: int) -> Section:
    """Empty columns are left out, and so are labels that repeat the row above."""
    table = table.drop(columns="ess_tail", errors="ignore").dropna(axis=1, how="all")
    rows = [
        list(map(_cell, table.columns, row, strict=True)) for row in table.itertuples(index=False)
    ]
    for row, above in reversed(list(zip(rows[1:], rows, strict=False))):
        same = next((at for at in range(labels - 1) if row[at] != above[at]), labels - 1)
        row[:same] = [""] * same
    return Section(title, [_HEADERS.get(name, name) for name in table.columns], rows, labels)


def _classes(mixture: Mixture) -> Section:
    numbers, average = mixture.proportions.index, mixture.average_probabilities.fillna(0)
    rows = [
        [
            str(g),
            f"{mixture.proportions[g]:.3f}",
            number(mixture.parameters.loc[f"proportion[{g}]", "se"], 2),
            f"{(mixture.assignments == g).sum():,}",
            *(f"{value:.3f}" for value in average.loc[g]),
        ]
        for g in numbers
    ]
    header = ["class", "share", "se", "assigned", *(f"P({g})" for g in numbers)]
    return Section("Classes, with the mean probabilities of the persons assigned", header, rows)


def _penalty(selection: Selection) -> str:
    lasso = selection.lasso
    targets = {
        "growth": lasso.growth,
        "grouped " * lasso.grouped + "differences": lasso.differences,
    }
    parts = [
        f"{name} at z = {selection.z if z is True else z:g}" for name, z in targets.items() if z
    ]
    parts += [f"tuned by {lasso.tune.upper()}"] * lasso.tuned + ["relaxed"] * lasso.relax
    return f"{'adaptive ' * lasso.adaptive}lasso: {', '.join(parts) or 'none'}"


def _model_facts(mixture: Mixture) -> Iterator[tuple[str, str]]:
    sample = mixture.sample
    yield "Formula", mixture.formula
    for name in ("common", "membership", "covariance", "varying"):
        if value := getattr(sample.options, name):
            yield name.capitalize(), value if isinstance(value, str) else listing(value)
    if mixture.selection:
        yield "Penalty", _penalty(mixture.selection)
    rows = f"{counted(mixture.n_persons, 'person')}, {counted(mixture.n_obs, 'value')}"
    if dropped := len(sample.table) - sample.design.n_obs:
        rows += f"; {counted(dropped, 'row')} dropped for missing values"
    yield "Data", rows
    if mixture.distribution == "t":
        se = mixture.parameters.loc["nu", "se"]
        note = " (fixed)" if sample.options.nu else f" (se {number(se, 2)})" * math.isfinite(se)
        yield "Tails", f"nu = {number(mixture.nu)}{note}"


def _fit_facts(mixture: Mixture) -> Iterator[tuple[str, str]]:
    draws, state = mixture.estimate.draws, "converged" if mixture.converged else "NOT CONVERGED"
    where = "" if draws is None else " at the optimum"
    yield "Fit", f"log-likelihood {mixture.loglik:.3f}{where}; {state}"
    criteria = f"AIC {mixture.aic:.2f}, BIC {mixture.bic:.2f}, SABIC {mixture.sabic:.2f}"
    size = f"{mixture.n_parameters:,} parameters, n = {mixture.n_persons:,} persons"
    yield "Criteria", f"{criteria} ({size})"
    if mixture.classes > 1:
        yield "Entropy", f"{mixture.entropy:.3f}"
    if mixture.classes > 1 and (finished := int(np.isfinite(mixture.start_logliks).sum())):
        best = f"{mixture.starts_at_best:,} at the best likelihood"
        yield "Starts", f"{mixture.starts:,} tried, {finished:,} finished, {best}"
    if draws is not None:
        r_hat, ess = mixture.parameters["r_hat"].max(), mixture.parameters["ess_bulk"].min()
        mixing = f"largest R-hat {r_hat:.3f}, smallest ESS {ess:.0f}"
        yield "Chains", f"{len(draws)} of {draws.shape[1]:,} draws; {mixing}"
        yield "WAIC", f"{mixture.waic:.2f}"


def _notes(mixture: Mixture) -> Iterator[str]:
    yield from mixture.warnings
    if mixture.classes > 1 and mixture.starts_at_best == 1:
        yield "Only one start reached this likelihood, so a better one may exist. Raise starts=."
    if mixture.estimate.draws is not None:
        return
    if mixture.selection:
        coef = mixture.coef
        by_outcome = coef.groupby(level="outcome") if coef.index.nlevels > 1 else []
        if alike := [name for name, own in by_outcome if (own.nunique(axis=1) <= 1).all()]:
            yield f"The classes share one trajectory of {listing(alike, 50)}."
        yield (
            "Standard errors take the selected terms as given, so no tests are shown."
            if mixture.selection.lasso.relax
            else "Estimates are shrunken and have no standard errors. Report those of relax=True."
        )
    variances = mixture.likelihood.panel.variances
    roots = np.abs(mixture.likelihood.unpack(mixture.estimate.x).theta)
    if variances.effects and roots[:, variances.effects.diagonal()].min() < 1e-4 * roots.max():
        yield (
            "The random effects' covariance is singular: a variance is zero or a correlation is at "
            "its limit. That is a valid optimum, and a simpler covariance may fit as well."
        )


def summarize(mixture: Mixture, level: float) -> Summary:
    coefficients, variances = mixture.tidy(level), mixture.variance_components
    intervals = "" if coefficients["lower"].isna().all() else f" ({100 * level:g}% intervals)"
    sections = [_classes(mixture)] if mixture.classes > 1 else []
    sections.append(_section(f"Trajectories{intervals}", coefficients, 3))
    if len(membership := mixture.membership(level)):
        sections.append(_section("Membership (log odds against class 1)", membership, 2))
    variances = variances.drop(columns=["lower", "upper"], errors="ignore")
    variances = variances.sort_values(
        "class", key=lambda own: own.astype(str).str.zfill(3), kind="stable"
    )
    kind = "Covariance" if mixture.distribution == "gaussian" else "Scale"
    sections.append(_section(f"{kind} parameters", variances, 4))
    model = "growth mixture" if mixture.sample.design.random else "latent class growth model"
    kind = f"{_DISTRIBUTIONS[mixture.distribution]} class{'es' * (mixture.classes > 1)}"
    title = f"{model.capitalize()} of {mixture.classes} {kind}, by {mixture.engine_name.upper()}"
    facts = [*_model_facts(mixture), *_fit_facts(mixture)]
    return Summary(title, facts, sections, list(_notes(mixture)))
