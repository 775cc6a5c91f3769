"""Estimates with their limits: smooths, and marginal means."""

from typing import Any

import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix.errors import quoted
from longmix_inference import means as means_of
from longmix_report import _canvas
from longmix_report._canvas import INK
from longmix_smooths import Smooth, Tensor, curve


def smooth_labels(fit: Fit) -> list[str]:
    """Of the smooths that are a curve or a surface for all subjects."""
    pairs = zip(fit.design.model.formula.terms, fit.design.model.terms, strict=True)
    return [
        call.label
        for call, term in pairs
        if isinstance(term, Smooth | Tensor) and not call.group and len(call.names) <= 2
    ]


def smooths(
    fit: Fit,
    term: str | None = None,
    *,
    level: float = 0.95,
    simultaneous: bool = False,
    ax: Any = None,
) -> Any:
    """Each smooth on the scale of the link, with its band; a surface as labelled contours."""
    labels = smooth_labels(fit) if term is None else [term]
    if not labels:
        raise LongmixError("The model has no smooth of one or two variables. Add one, as s(x).")
    tables = [curve(fit, label, level=level, simultaneous=simultaneous) for label in labels]
    calls = {call.label.replace(" ", ""): call for call in fit.design.model.formula.terms}
    shown = []
    for label, table in zip(labels, tables, strict=True):
        names = list(calls[label.replace(" ", "")].names)
        if len(names) > 2:
            raise LongmixError(f"{label} has over two variables. Plot slices of curve(fit, at=).")
        by = None if table.columns[0] in names else table.columns[0]
        parts = list(table.groupby(by, sort=False, observed=True)) if by else [("", table)]
        if len(names) == 1 and len(parts) <= _canvas.MAX_SERIES:
            shown.append((label, names, by, parts))
        else:
            shown += [(f"{label} {key}".strip(), names, None, [(key, own)]) for key, own in parts]
    panels, link = _canvas.axes(ax, len(shown)), fit.design.model.family.link
    effect = "Effect" if link == "identity" else f"Effect on the {link} scale"
    for (title, names, by, parts), own in zip(shown, panels, strict=True):
        if len(names) == 2:
            _surface(own, parts[0][1], names)
            _canvas.label(own, title, *names)
            continue
        own.axhline(0, color=INK, linewidth=0.6)
        handles = []
        for at, (_, part) in enumerate(parts):
            x, style = part[names[0]], _canvas.series(at)
            own.fill_between(x, part["lower"], part["upper"], color=style["color"], alpha=0.2, lw=0)
            handles += own.plot(x, part["estimate"], linewidth=2, **style)
        if by:
            _canvas.legend(own, handles, [key for key, _ in parts], by)
        band = f", {100 * level:g}% band" * bool(parts[0][1]["lower"].notna().any())
        _canvas.label(own, title + band, names[0], effect)
    return _canvas.returned(panels)


def _surface(ax: Any, table: pd.DataFrame, names: list[str]) -> None:
    grid = table.pivot(index=names[1], columns=names[0], values="estimate")
    filled = ax.contourf(grid.columns, grid.index, grid, 10, cmap="cividis", alpha=0.6)
    lines = ax.contour(grid.columns, grid.index, grid, filled.levels, colors=INK, linewidths=0.6)
    ax.clabel(lines, fontsize="small")


def plot_means(table: pd.DataFrame, x: str | None = None, *, ax: Any = None) -> Any:
    """Draw a table of `fit.means`, or of its contrasts, with the intervals.

    `x` is the column that goes across, by default the first; the others tell the series apart.
    """
    if not (isinstance(table, pd.DataFrame) and {"estimate", "lower", "upper"} <= {*table}):
        raise LongmixError("plot_means needs the table of fit.means(...), or of its contrast().")
    keys = list(table.columns[: table.columns.get_loc("estimate")])
    if not keys or x not in (None, *keys):
        raise LongmixError(f"x must be a factor of the table: {quoted(keys) or 'it has none'}.")
    no_effect = 1 if table.attrs.get("ratio") else 0
    x, table = x or keys[0], pd.DataFrame(table)
    others = [key for key in keys if key != x]
    parts = list(table.groupby(others, sort=False, observed=True)) if others else [((), table)]
    _canvas.require_few(len(parts), ", ".join(others))
    codes, levels = pd.factorize(table[x])
    numeric = levels.dtype.kind in "iuf" and len(levels) > 2
    places = levels.to_numpy(float) if numeric else np.arange(len(levels), dtype=float)
    width = np.diff(np.sort(places)).min() if len(places) > 1 else 1.0
    (ax,), handles = _canvas.axes(ax), []
    across = pd.Series(places[codes], table.index)
    for at, (_, part) in enumerate(parts):
        shifted = across[part.index] + 0.3 * width * (at - (len(parts) - 1) / 2) / len(parts)
        style = _canvas.series(at, marker=True) | ({} if others or numeric else {"linestyle": ""})
        ax.vlines(shifted, part["lower"], part["upper"], style["color"])
        handles += ax.plot(shifted, part["estimate"], **style)
    if not numeric or len(levels) <= _canvas.MAX_SERIES:
        _canvas.name_ticks(ax.xaxis, places, [f"{v:g}" if numeric else v for v in levels])
        ax.set_xlim(places.min() - width / 2, places.max() + width / 2)
    if others:
        names = [", ".join(map(str, key)) for key, _ in parts]
        _canvas.legend(ax, handles, names, ", ".join(others))
    if contrasts := "contrast" in keys:
        ax.axhline(no_effect, color=INK, linewidth=0.6)
    title = "Contrasts" if contrasts else "Marginal means"
    _canvas.label(ax, f"{title} with confidence intervals", x, "Estimate")
    return ax


def means(fit: Fit, *factors: str, x: str | None = None, ax: Any = None, **options: Any) -> Any:
    """`fit.means` of these factors and options. With `by=`, that goes across."""
    if not factors:
        raise LongmixError("Name the factor, as in fit.plot('means', 'arm', by='visit').")
    ax = plot_means(means_of(fit, *factors, **options), x, ax=ax)
    name, link = fit.design.response.name, fit.design.model.family.link
    name += f", {link} scale" * (link != "identity" and options.get("scale", "link") == "link")
    slope = options.get("slope")
    ax.set_ylabel(_canvas.plain(f"Slope in {slope} of {name}" if slope else name))
    return ax
