"""A row for each smooth: its strength, degrees of freedom and test."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from longmix import Fit, registry
from longmix.design import TermBlock
from longmix.results import Section, number, p_text
from longmix.solver import single_threaded_blas
from longmix.terms import TermPart
from longmix_smooths._basis import SplineBasis
from longmix_smooths._estimates import Estimates, smooth_blocks
from longmix_smooths._term import Smooth
from longmix_smooths._wald import curve_test, shrunken_test

COLUMNS = [
    *("strength", "chosen_by", "penalty_rank", "null_rank"),
    *("edf", "reference_df", "statistic", "p_value", "status"),
]


def smooth_table(fit: Fit) -> pd.DataFrame:
    """By curve: strength (a tuple for several penalties), chosen_by, penalty_rank, null_rank, edf,
    reference_df, statistic, p_value, and status, which says what the p-value is worth.
    """
    blocks, estimates = smooth_blocks(fit), Estimates(fit)
    with single_threaded_blas():
        rows = dict(row for block in blocks for row in _rows(estimates, block))
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), COLUMNS)
    return table.astype({"statistic": float, "p_value": float, "reference_df": float})


def _rows(estimates: Estimates, block: TermBlock) -> Iterator[tuple[str, dict[str, Any]]]:
    term = block.term
    assert isinstance(term, Smooth)
    chosen = {"chosen_by": term.strength if isinstance(term.strength, str) else "fixed"}
    if block.state["removed"]:
        empty = dict.fromkeys(("penalty_rank", "null_rank", "edf", "reference_df"), 0)
        yield block.call.label, chosen | empty | {"status": "removed"}
    for part in block.parts:
        ranks = {"penalty_rank": part.loadings.shape[1], "null_rank": len(part.fixed)}
        describe = _random if block.call.group else _shared
        yield part.label, chosen | ranks | describe(estimates, part)


def _strength(fit: Fit, sds: list[float]) -> float | tuple[float, ...]:
    scale = fit.solution.solver.covariance.residual_variance(fit.solution.theta) or 1.0
    strengths = tuple(float(scale / sd**2) if sd else math.inf for sd in sds)
    return strengths[0] if len(strengths) == 1 else strengths


def _shared(estimates: Estimates, part: TermPart) -> dict[str, Any]:
    fit, (at, columns) = estimates.fit, estimates.columns(part)
    covariance, theta = fit.solution.solver.covariance, fit.solution.theta
    assert covariance.spanning is not None
    sds = covariance.spanning.sds(theta, covariance.residual_variance(theta))
    names = covariance.spanning.names
    own = [sd for (label, _), sd in zip(names, sds, strict=True) if label == part.label]
    effective, reference = (float(df[at].sum()) for df in estimates.freedom)
    row = {"strength": _strength(fit, own), "edf": effective, "reference_df": reference}
    if not fit.design.model.spec.se:
        return row | {"status": "bootstrap only" if fit.withheld else "skipped"}
    vcov = estimates.covariance[np.ix_(at, at)]
    if not fit.converged or not np.isfinite(vcov).all():
        return row | {"status": "unavailable"}
    df = _scale_df(estimates, at[: len(part.fixed)])
    if part.fixed or len(part.penalties) > 1:
        statistic, p = curve_test(columns, estimates.values[at], vcov, reference, df)
    else:
        sd = estimates.prior_sds[at]
        statistic, p = shrunken_test(estimates.values[at] / sd, vcov / sd / sd[:, None], df)
    return row | {"statistic": statistic, "p_value": p, "status": "approximate"}


def _scale_df(estimates: Estimates, free: list[int]) -> float:
    """The residual df; fewer where the trend rests on few subjects, as its own df then show."""
    fit = estimates.fit
    if (method := fit.solution.default_df) is None:
        return math.inf
    own = registry.get("df", method)(fit, np.eye(len(estimates.positions))[free])[0]
    return float(np.fmin.reduce(own, initial=max(fit.n_obs - estimates.freedom[0].sum(), 1.0)))


def _random(estimates: Estimates, part: TermPart) -> dict[str, Any]:
    """The df sum, over all subjects, what the data remove from their effects' variance."""
    fit, edf = estimates.fit, 0.0
    components = fit.solution.solver.covariance.report(fit.solution.theta)
    sds = [c.estimate for c in components if c.term == part.label]
    for effects in fit.solution.solver.covariance.effects:
        for block, span in zip(effects.blocks, effects.spans, strict=True):
            if block.term.label in (part.label, f"{part.label}[free]"):
                prior = (effects.raw_root(fit.solution.theta) ** 2).sum(axis=1)[span]
                left = fit.posterior.effect_covariances(effects).diagonal(axis1=1, axis2=2)[:, span]
                edf += (1 - left[:, prior > 0] / prior[prior > 0]).sum()
    return {"strength": _strength(fit, sds[-1:]), "edf": edf, "status": "random effect"}


def summarize(fit: Fit) -> tuple[list[Section], list[str]]:
    table, rows = smooth_table(fit), []
    for label, row in table.iterrows():
        rows.append(
            [
                str(label),
                row["status"],
                ", ".join(number(x, 3) for x in np.atleast_1d(row["strength"])),
                f"{row['penalty_rank']} + {row['null_rank']}",
                *(_decimals(row[name]) for name in ("edf", "reference_df", "statistic")),
                p_text(row["p_value"]),
            ]
        )
    header = ["", "test", "strength", "ranks", "edf", "ref df", "statistic", "p"]
    notes = []
    for block in smooth_blocks(fit):
        margins = SplineBasis.restore(block.state["basis"]).margins
        notes += [
            f"{block.call.label} repeats in '{m.name}' with the period {m.upper - m.lower:g}: "
            f"{m.lower:g} and {m.upper:g} are one point. Set it with period=."
            for m in margins
            if m.cyclic
        ]
    return [Section("Smooths (ranks: penalized + free)", header, rows, labels=2)], notes


def _decimals(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.2f}"
