"""How a model was chosen: a penalty's path, and a ranking of structures."""

from typing import Any

import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix_report import _canvas
from longmix_report._canvas import BLUE, GREY, INK, PALE

NAMED = 7


def path(fit: Fit, *, ax: Any = None) -> Any:
    """The coefficients along the path, and the criterion. A single Axes gets the first."""
    record: Any = fit.details.get("penalty")
    if not hasattr(record, "table") or len(record.table) < 2:
        raise LongmixError(
            "The fit has no path. Fit with a penalty whose strength is left to tuning, such as "
            "penalty='lasso', and save it with its rows."
        )
    table, coef = record.table, record.coef[list(record.penalized)]
    # Under a Gaussian family the path steps in strength times variance, which alone is monotone.
    steady = table["strength"].is_monotonic_decreasing
    across, name = (
        (table["strength"], "Strength") if steady else (table["relative"], "Relative strength")
    )
    columns = dict(zip(fit.design.fixed.names, fit.design.fixed.columns, strict=True))
    coef = coef * [columns[own].std() for own in coef.columns]
    panels = _canvas.axes(ax, 1 if hasattr(ax, "scatter") or record.tune not in table else 2)
    sizes = pd.concat([coef.iloc[record.selected], coef.iloc[-1]], axis=1, keys=[0, 1]).abs()
    order, first = sizes.sort_values([0, 1], ascending=False).index, panels[0]
    if len(order) > NAMED:
        rest = coef[order[NAMED:]]
        first.plot(across, rest.loc[:, rest.any()].to_numpy(), color=PALE, linewidth=0.8)
    lines = [
        first.plot(across, coef[n], **_canvas.series(j))[0] for j, n in enumerate(order[:NAMED])
    ]
    _canvas.legend(first, lines, list(order[:NAMED]))
    _canvas.label(first, f"Path of the {record.penalty} penalty", name, "Coefficient per SD")
    for second in panels[1:]:
        loss, error = table[record.tune], table.get(f"{record.tune}_se")
        if error is not None:
            second.fill_between(across, loss - error, loss + error, color=PALE, linewidth=0)
        second.plot(across, loss, "o-", color=BLUE, markersize=3)
        kept = f"The chosen strength keeps {int(table['nonzero'].iloc[record.selected])}"
        _canvas.label(second, f"{kept} of {len(order)}", name, record.tune.upper())
    for own in panels:
        own.axvline(across.iloc[record.selected], color=INK, linewidth=0.8, linestyle="--")
        own.set_xscale("log")
    return _canvas.returned(panels)


def plot_ranking(ranked: Any, *, ax: Any = None) -> Any:
    """Draw the result of `rank_structures`: how far each candidate is behind the best."""
    table = getattr(ranked, "ranking", None)
    if not isinstance(table, pd.DataFrame):
        raise LongmixError("plot_ranking needs the result of rank_structures.")
    table, places = table[::-1], np.arange(len(table))
    (ax,) = _canvas.axes(ax, size=(6.8, 1 + 0.3 * len(table)))
    ax.hlines(places, 0, table["delta"], GREY)
    ax.plot(table["delta"], places, "o", color=BLUE, clip_on=False)
    for place, delta in zip(places, table["delta"], strict=True):
        text = "failed" if np.isnan(delta) else f"{delta:,.{1 if delta >= 1 else 3}f}"
        text, spot = text if delta else "best", (np.nan_to_num(delta), place)
        ax.annotate(text, spot, (7, 0), textcoords="offset points", va="center")
    _canvas.name_ticks(ax.yaxis, places, list(table["name"]))
    ax.set(xlim=(0, 1.15 * table["delta"].max() or 1), ylim=(-0.6, len(table) - 0.4))
    names = {"loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
    across = f"{names.get(ranked.criterion, 'Cross-validated loss')}: distance from the best"
    _canvas.label(ax, f"Structures ranked on {ranked.n_obs:,} rows", across, "")
    return ax
