"""An event fit as a short report."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from longmix.errors import counted
from longmix.results import Section, Summary, number, p_text
from longmix_rem._design import Layout

if TYPE_CHECKING:
    from longmix_rem._result import EventFit


def layout_note(layout: Layout) -> str:
    if layout.wide:
        return "Wide data: each row is one event and its control."
    strata = f"strata from '{layout.stratum}'" if layout.stratum else "each event opens a stratum"
    return (
        f"Long data ('{layout.case}' marks the events; {strata}), widened to the differences "
        "between each event and all of its controls."
    )


def _coefficients(fit: EventFit, level: float) -> Section:
    rows = [
        [
            str(row.Index),
            number(row.estimate),
            number(row.se),
            "-" if math.isnan(row.statistic) else f"{row.statistic:.2f}",
            p_text(row.p_value),
            number(row.lower),
            number(row.upper),
        ]
        for row in fit.tidy(level).itertuples()
    ]
    title = f"Log rate ratios (Wald tests, {100 * level:g}% intervals)"
    return Section(title, ["", "estimate", "se", "z", "p", "lower", "upper"], rows)


def summarize(fit: EventFit, level: float) -> Summary:
    layout, dropped = fit.design.layout, fit.dropped
    rows = [f"{fit.n_obs:,} used"]
    if dropped["missing"]:
        rows.append(f"{dropped['missing']:,} dropped for missing values")
    strata = [f"{fit.n_strata:,} used, with {counted(fit.n_events, 'event')}"]
    strata += [
        f"{dropped[key]:,} dropped with {key.replace('_', ' ')}"
        for key in ("no_event", "no_control")
        if dropped[key]
    ]
    state = "converged" if fit.converged else "NOT CONVERGED"
    counts = f"{fit.n_parameters:.4g} df, n = {counted(fit.n_events, 'event')}"
    other = fit.held_out_concordance
    held_out = "" if math.isnan(other) else f", {other:.3f} held out"
    facts = [
        ("Formula", fit.formula),
        ("Layout", layout_note(layout)),
        ("Rows", ", ".join(rows)),
        ("Strata", "; ".join(strata)),
        ("Fit", f"conditional log-likelihood {fit.loglik:.3f}; {state}"),
        ("Criteria", f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f} ({counts})"),
        ("Concordance", f"{fit.concordance:.3f} in sample{held_out}"),
        *fit.estimate.facts(),
    ]
    sections = [] if fit.estimate.coef is None else [_coefficients(fit, level)]
    sections += fit.estimate.sections()
    notes = [*fit.warnings]
    notes += [
        f"{need.term} uses the column '{layout.bases[key]}'."
        for key, need in layout.needs().items()
        if key != layout.bases[key] and layout.bases[key].startswith("transform")
    ]
    return Summary(fit.backend.title, facts, [own for own in sections if own.rows], notes)
