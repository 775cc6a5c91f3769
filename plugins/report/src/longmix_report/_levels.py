"""One mark for each level of a grouping: random effects, and influence."""

from typing import Any

import numpy as np
from scipy import special

from longmix import Fit, LongmixError
from longmix.errors import quoted
from longmix_diagnostics import influence as influence_of
from longmix_report import _canvas
from longmix_report._canvas import BLUE, GREY, INK, PALE
from longmix_resampling import require_rows

NAMED, DRAWN, MAX_PANELS = 40, 400, 8


def random_effects(fit: Fit, group: str | None = None, *, ax: Any = None) -> Any:
    """For each effect, the levels in order with 95% prediction intervals."""
    require_rows(fit, "A plot of random effects")
    wanted = [(b.grouping.name, name) for b in fit.design.written for name in b.effects.names]
    if not wanted:
        raise LongmixError("The model has no random effects. Add a term such as (1 | id).")
    groups = list(dict.fromkeys(name for name, _ in wanted))
    if group is not None and group not in groups:
        raise LongmixError(f"group={group!r} has no random effects. Use one of {quoted(groups)}.")
    wanted = [key for key in wanted if group in (None, key[0])][:MAX_PANELS]
    tables = fit.random_effects.groupby(["group", "term"], sort=False, observed=True)
    most = max((size for size in tables.size() if size <= NAMED), default=0)
    panels = _canvas.axes(ax, len(wanted), size=(4.6, max(3.4, 1 + 0.17 * most)))
    for (name, term), own in zip(wanted, panels, strict=True):
        table = tables.get_group((name, term)).sort_values("estimate")
        ranks, count = _canvas.spaced(len(table), DRAWN), len(table)
        table = table.iloc[ranks]
        centre, half = table["estimate"], special.ndtri(0.975) * table["se"]
        named = count <= NAMED
        own.hlines(ranks + 1, centre - half, centre + half, GREY if named else PALE, linewidth=1.2)
        own.axvline(0, color=INK, linewidth=0.8, linestyle="--")
        own.plot(centre, ranks + 1, "o", color=BLUE, markersize=4 if named else 2)
        title = f"{term} by {name}" + f" ({DRAWN} of {count:,} shown)" * (count > DRAWN)
        across = "Predicted effect" + ", 95% interval" * fit.design.model.spec.se
        _canvas.label(own, title, across, name if named else "Rank")
        if named:
            _canvas.name_ticks(own.yaxis, ranks + 1, list(table["level"]))
            own.tick_params(axis="y", labelsize="small")
    return _canvas.returned(panels)


def influence(fit: Fit, by: str | None = None, *, refit: bool | None = None, ax: Any = None) -> Any:
    """The largest Cook's distances, against the customary mark of 4 over the number of subjects."""
    table = influence_of(fit, by=by, refit=refit)
    top = table["cooks_distance"].head(15)[::-1]
    (ax,), places = _canvas.axes(ax), np.arange(len(top))
    ax.hlines(places, 0, top, GREY)
    ax.plot(top, places, "o", color=BLUE)
    for place in places[top.isna()]:
        ax.text(0, place, " no estimate without it", va="center")
    mark = ax.axvline(4 / len(table), color=INK, linewidth=0.8, linestyle="--")
    ax.set_xlim(left=0)
    _canvas.name_ticks(ax.yaxis, places, list(top.index))
    _canvas.legend(ax, [mark], [f"4 / {len(table):,}"])
    title = f"The {len(top)} most influential of {len(table):,}"
    _canvas.label(ax, title, "Cook's distance", table.index.name)
    return ax
