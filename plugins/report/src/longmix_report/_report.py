"""One self-contained HTML page on a fit."""

import base64
import functools
import importlib.metadata
import io
import os
import platform
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

lazy import jinja2
lazy import matplotlib.style
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG
lazy from matplotlib.figure import Figure
lazy from matplotlib.layout_engine import TightLayoutEngine

from longmix import Fit, LongmixError, archive, registry
from longmix.errors import printable
from longmix.results import number, p_text
from longmix_diagnostics import CATEGORIES, Checks, check_assumptions
from longmix_report._curves import smooth_labels
from longmix_report._plots import plot
from longmix_report._rows import factors_of
from longmix_report._words import describe, equation

MAX_FACTORS, MAX_LEVELS = 3, 30
LIBRARIES = ("numpy", "scipy", "pandas", "formulaic", "matplotlib")
CAPTIONS = {
    "trajectories": "The fitted mean over time, at each group's median covariates. Any markers are "
    "the observed means, adjusted to those; any thin lines are single subjects.",
    "subjects": "Single subjects, from the lowest mean response to the highest: their rows (a "
    "cross where censored), their own mean with its band, and the population's (dashed).",
    "smooths": "The smooth terms.",
    "means": "Marginal means, with other factors weighted equally and covariates at their means.",
    "path": "The coefficients as the penalty changes. The dashed line is the chosen strength.",
    "random_effects": "The predicted random effects.",
    "residuals": "Residuals that are independent and standard normal if the model holds, with "
    "their means in bins and two standard errors.",
    "correlation": "The correlation between a subject's rows, as observed and as the fit has it.",
    "influence": "How far the coefficients move when one subject is left out.",
}


class Picture(NamedTuple):
    title: str
    caption: str
    image: str
    """SVG in base 64; empty where `caption` says why there is none."""


def _wanted(fit: Fit, time: Any) -> Iterator[tuple[str, tuple[str, ...], dict[str, Any]]]:
    """The plots that this model calls for, with their arguments."""
    design, timed = fit.design, {"time": time}
    grouped = bool(design.groupings or design.model.spec.cluster)
    if grouped:
        yield from (("trajectories", (), timed), ("subjects", (), timed))
    if smooth_labels(fit):
        yield "smooths", (), {}
    if design.model.spec.se:
        factors = [name for name, size in factors_of(design).items() if size <= MAX_LEVELS]
        visit = next((own.time for own in design.model.formula.serial if own.time in factors), None)
        others = [name for name in factors if name != visit]
        for name in (others or factors)[:MAX_FACTORS]:
            yield "means", (name,), {"by": visit if others else None}
    if getattr(fit.details.get("penalty"), "tune", ""):
        yield "path", (), {}
    if design.written:
        yield "random_effects", (), {}
    yield "residuals", (), timed
    if grouped:
        yield from (("correlation", (), timed), ("influence", (), {"refit": False}))


def _picture(fit: Fit, kind: str, args: tuple[str, ...], options: dict[str, Any]) -> Picture:
    title = " ".join([kind.replace("_", " ").capitalize(), *(f"by {name}" for name in args)])
    style: Any = ["default", {"svg.fonttype": "none", "svg.hashsalt": "longmix"}]
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently")  # browsers cope
        figure, file = Figure(dpi=72), io.BytesIO()
        try:
            plot(fit, kind, *args, **options, ax=figure)
        except LongmixError as error:
            return Picture(title, str(error), "")
        # Laid out once: a figure with an engine of its own, or a rect, is measured twice.
        FigureCanvasSVG(figure)
        layout: Any = {"pad": 0.4, "h_pad": 0.8, "w_pad": 0.8, "rect": None}
        TightLayoutEngine(**layout).execute(figure)
        figure.savefig(file, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return Picture(title, CAPTIONS[kind], base64.b64encode(file.getvalue()).decode())


def _rows(fit: Fit) -> list[tuple[str, int]]:
    design = fit.design
    dropped = len(design.table) - fit.n_obs - design.zero_weights
    rows = [("In the table", len(design.table)), ("Used", fit.n_obs)]
    rows += [("Dropped for missing values", dropped)]
    if dropped and archive.has_rows(design):
        gaps = {name: design.table[name].missing() for name in design.model.needed()}
        rows += [(f"– lacking {n}", int(gap.sum())) for n, gap in gaps.items() if gap is not None]  # noqa: RUF001
    return rows + [("Left out for zero weight", design.zero_weights)] * bool(design.zero_weights)


def _versions(fit: Fit) -> dict[str, dict[str, str]]:
    tools = {
        f"{entry.kind}.{entry.name}": f"{entry.distribution} {entry.version}"
        for entry in registry.installed()
        if entry.kind in ("diagnostic", "display") and entry.distribution != "longmix"
    }
    libraries = {name: importlib.metadata.version(name) for name in ("longmix", *LIBRARIES)}
    page = libraries | tools | {"Python": platform.python_version()}
    return {"The fit was made with": fit.versions, "This page was made with": page}


def _one_line(value: object) -> str:
    text = " ".join(str(value).split())
    return text if text.isprintable() else printable(text)  # the test is quick, on long images too


@functools.cache
def _template() -> Any:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("longmix_report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_one_line,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "p": p_text}
    return environment.get_template("report.html")


def _destination(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise LongmixError(f"The report needs a path, not a {type(path).__name__}. Give a name.")
    file = Path(path).expanduser()
    if file.exists() and file.suffix.lower() not in (".html", ".htm"):
        raise LongmixError(f"'{file}' exists and is no HTML page. Give a name that ends in .html.")
    if not file.parent.is_dir():
        raise LongmixError(f"There is no folder '{file.parent}'. Create it, or use another path.")
    return file


def report(
    fit: Fit,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    checks: Checks | None = None,
    time: Any = None,
    plots: bool = True,
) -> Any:
    """Write the page and return its Path. Without a path, return its text.

    Args:
        fit: any result of `longmix.fit` or of loading one, with or without its rows.
        path: an HTML file there is replaced; any other file is left alone.
        title: by default the kind of model.
        checks: a result of `check_assumptions`; by default that made inside `fit`, or else all.
        time: for the checks and plots, as in `check_assumptions`.
        plots: False leaves them out, and with them every value of a single row or subject.
    """
    if not isinstance(fit, Fit):
        raise LongmixError(f"A report needs a result of longmix.fit, not a {type(fit).__name__}.")
    if not isinstance(checks, Checks | None):
        raise LongmixError("checks= takes a result of fit.check_assumptions(). Pass one, or none.")
    file, summary = None if path is None else _destination(path), fit.summary()
    inside: Any = fit.details.get("check_assumptions")
    sections, notes = list(summary.sections), list(summary.notes)
    if hasattr(inside, "results"):  # they get a part of the page to themselves
        titles = [section.title for section in inside.sections()]
        sections = [section for section in sections if section.title not in titles]
        notes = [note for note in notes if note not in inside.notes()]
        if checks is None and time is None:
            checks = Checks(inside.results, inside.unavailable, inside.level, inside.time)
    checks = checks or check_assumptions(fit, time=time)
    pictures = [_picture(fit, *own) for own in _wanted(fit, time)] if plots else []
    page = _template().render(
        title=title or summary.title,
        kind=summary.title,
        formula=fit.formula,
        warnings=fit.warnings,
        words=describe(fit),
        equations=equation(fit),
        facts=[fact for fact in summary.facts if fact[0] not in ("Formula", "Rows")],
        rows=_rows(fit),
        sections=sections,
        notes=[note for note in notes if note not in fit.warnings],
        checks=checks,
        categories=CATEGORIES,
        pictures=pictures,
        versions=_versions(fit),
    )
    if file is None:
        return page
    with archive.replacing(file) as stream:
        stream.write(page.encode())
    return file
