"""A fit as a short report, for a terminal or a notebook."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import attrs
import pandas as pd

from longmix.errors import counted, printable
from longmix.solver import single_threaded_blas

if TYPE_CHECKING:
    from longmix.results._fit import Fit

WIDTH = 100


@attrs.frozen
class Section:
    """A table of text. The first `labels` columns are words, the others numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def text(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if at < self.labels else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in rows
        ]
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines)])

    def html(self) -> str:
        head = _html_row(self.header, "th", self.labels)
        body = "".join(_html_row(row, "td", self.labels) for row in self.rows)
        title = f"<p><b>{html.escape(self.title)}</b></p>"
        return f"{title}<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _html_row(cells: Iterable[str], tag: str, labels: int) -> str:
    aligned = (
        f'<{tag} style="text-align:{"left" if at < labels else "right"}">{text}</{tag}>'
        for at, text in enumerate(map(html.escape, cells))
    )
    return f"<tr>{''.join(aligned)}</tr>"


@attrs.frozen(repr=False)
class Summary:
    title: str
    facts: Sequence[tuple[str, str]]
    sections: Sequence[Section]
    notes: Sequence[str]

    def __repr__(self) -> str:
        indent = 4 + max(len(name) for name, _ in self.facts)
        facts = [_wrap(value, f"  {name}".ljust(indent)) for name, value in self.facts]
        blocks = ["\n".join([self.title, *facts]), *(section.text() for section in self.sections)]
        if self.notes:
            blocks.append("\n".join(["Notes", *(_wrap(note, "  - ") for note in self.notes)]))
        return "\n\n".join(blocks)

    def __contains__(self, text: str) -> bool:
        return " ".join(text.split()) in " ".join(repr(self).split())

    def _repr_html_(self) -> str:
        facts = "".join(_html_row(fact, "td", 2) for fact in self.facts)
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"<table><tbody>{facts}</tbody></table>"
            + "".join(section.html() for section in self.sections)
            + (f"<p><b>Notes</b></p><ul>{notes}</ul>" if notes else "")
            + "</div>"
        )


def _wrap(text: str, lead: str) -> str:
    return textwrap.fill(
        printable(" ".join(text.split())),
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
    )


def number(value: float, digits: int = 4) -> str:
    """Significant digits with trailing zeros, in plain notation where that is short."""
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}" if value else "0"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def _fixed(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimals}f}"


def p_text(p: float) -> str:
    """A p-value, to four decimals."""
    return "<0.0001" if p < 1e-4 else _fixed(p, 4)


def _coefficients(fit: Fit, df: str | None, level: float) -> Section:
    table, method = fit.tidy(df, level=level), df or fit.solution.default_df
    table = table.iloc[: len(table) - fit.design.fixed.added]  # terms give their own tables
    if not fit.design.model.spec.se:
        rows = [[str(name), number(value)] for name, value in table["estimate"].items()]
        why = "withheld" if fit.withheld else "skipped"
        return Section(f"Fixed effects (standard errors {why})", ["", "estimate"], rows)
    columns = {
        "": map(str, table.index),
        "estimate": map(number, table["estimate"]),
        "se": map(number, table["se"]),
        **({"df": (_fixed(x, 1) for x in table["df"])} if method else {}),
        "t" if method else "z": (_fixed(x, 2) for x in table["statistic"]),
        "p": map(p_text, table["p_value"]),
        "lower": map(number, table["lower"]),
        "upper": map(number, table["upper"]),
    }
    tests = f"{method.title()} df" if method else "Wald tests"
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Section(f"Fixed effects ({tests}, {100 * level:g}% intervals)", list(columns), rows)


def _covariance(table: pd.DataFrame) -> Section:
    rows, previous = [], None
    for term, group, parameter, estimate, se in table.itertuples(index=False):
        place = ("", "") if (term, group) == previous else (term, group)
        rows.append([*place, parameter, number(estimate), number(se)])
        previous = term, group
    return Section("Covariance parameters", list(table.columns), rows, labels=3)


def _ratios(fit: Fit, level: float) -> Section:
    table = fit.ratios(level).drop(columns="p_value")
    rows = [[str(name), *map(number, row)] for name, *row in table.itertuples()]
    title = f"{table.columns.name.capitalize()}s ({100 * level:g}% intervals)"
    return Section(title, ["", *table.columns], rows)


def _family(fit: Fit) -> Section:
    errors = fit.solution.family_errors() if fit.design.model.spec.se else {}
    rows = [
        [name, number(value), number(errors.get(name, math.nan))]
        for name, value in fit.family_parameters.items()
    ]
    return Section("Family parameters", ["", "estimate", "se"], rows)


def _facts(fit: Fit) -> list[tuple[str, str]]:
    design, spec = fit.design, fit.design.model.spec
    rows = [f"{fit.n_obs:,} used"]
    if missing := len(design.table) - fit.n_obs - design.zero_weights:
        rows.append(f"{missing:,} dropped for missing values")
    if design.zero_weights:
        rows.append(f"{design.zero_weights:,} left out for zero weight")
    references = [
        f"{name} = {levels[0]}"
        for name, levels in design.fixed.levels.items()
        if name in spec.reference
    ]
    likelihood = f"{fit.solution.likelihood} {fit.loglik:.3f}"
    if math.isnan(fit.loglik):
        likelihood = fit.solution.likelihood
    counts = f"{counted(round(fit.n_parameters, 2), 'parameter')}, n = {counted(fit.n_obs, 'row')}"
    criteria = f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f} ({counts})"
    facts = [
        ("Formula", fit.formula),
        *design.model.family.describe(design.response),
        *((name.replace("_", " ").capitalize(), text) for name, text in spec.predictors.items()),
        ("Weights", spec.weights or ""),
        ("Reference", ", ".join(references)),
        ("Rows", ", ".join(rows)),
        ("Groups", ", ".join(f"{group.name} {group.size:,}" for group in design.groupings)),
        ("Fit", f"{likelihood}; {'converged' if fit.converged else 'NOT CONVERGED'}"),
        ("Criteria", "" if math.isnan(fit.aic) else criteria),
    ]
    return [fact for fact in facts if fact[1]]


def tests(fit: Fit, df: str | None, level: float) -> list[Section]:
    """The sections that depend on the summary's options."""
    model, sections = fit.design.model, [_coefficients(fit, df, level)]
    if model.family.ratio and model.spec.se:
        sections.append(_ratios(fit, level))
    return [section for section in sections if section.rows]


def summarize(fit: Fit, df: str | None, level: float) -> Summary:
    model, notes = fit.design.model, list(fit.warnings)
    notes += [fit.withheld] if fit.withheld else []
    if fit.singular and fit.converged:
        notes.append(
            "Singular fit: a variance is zero or a correlation is at its limit. That is a valid "
            "optimum; such a value has no standard error, and a simpler covariance fits as well."
        )
    with single_threaded_blas():
        notes += fit.solution.notes() if fit.converged else []
    sections = [*tests(fit, df, level), _covariance(fit.variance_components)]
    for describe in dict.fromkeys(term.summarize for term in model.terms):
        more, remarks = describe(fit)
        sections += more
        notes += remarks
    for detail in fit.details.values():
        sections += detail.sections()
        notes += detail.notes()
    sections.append(_family(fit))
    kind = "mixed model" if fit.design.random else "model"
    family = model.family_name.replace("_", " ").capitalize()
    title = f"{family} {kind}, {model.family.link} link, by {fit.method.upper()}"
    return Summary(title, _facts(fit), [section for section in sections if section.rows], notes)
