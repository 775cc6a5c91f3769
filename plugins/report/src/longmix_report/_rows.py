"""The fitted rows, as plots need them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix.archive import has_rows
from longmix.design import Design
from longmix.files import factors_in
from longmix_diagnostics import Panel
from longmix_report import _canvas


def fitted_rows(design: Design, aligned: Any) -> Any:
    """From a Series or DataFrame on the caller's rows, the array of those that the fit used."""
    return aligned.to_numpy()[design.used.positions]


def factors_of(design: Design) -> dict[str, int]:
    """The factors of the mean, numbers in C() among them, and how many levels each has."""
    fixed, coded = design.fixed, factors_in([design.fixed.terms.text])
    sizes = {name: len(levels) for name, levels in fixed.levels.items()}
    for name in fixed.terms.variables:
        if name in coded and name not in sizes:  # a fit without its rows does not tell how many
            sizes[name] = len(design.used[name].labelled()[1]) if has_rows(design) else 0
    return sizes


def frame_of(design: Design, rows: NDArray[Any]) -> pd.DataFrame:
    """The model's columns on some of the fitted rows."""
    columns = design.model.columns
    return pd.DataFrame({name: design.used[name].take(rows).to_pandas() for name in columns})


def response_scale(ax: Any, design: Design) -> None:
    """Under the log link a skewed response gets a log axis, with a linear stretch down to 0."""
    values = design.response.values
    if design.model.family.link == "log" and values.min() >= 0 and values.max() > 5 * values.mean():
        ax.set_yscale("symlog", linthresh=values[values > 0].min(), linscale=0.3)
        ax.yaxis.set_major_formatter("{x:g}")


def time_ticks(ax: Any, design: Design, panel: Panel, most: int = 8) -> None:
    """Visits that have labels, and dates, are shown as the user wrote them."""
    column = design.used.columns.get(panel.name or "")
    if column is None or panel.times is None or column.numbers() is not None:
        _canvas.whole_ticks(ax.xaxis, panel.times)
        return
    times, rows = np.unique(panel.times, return_index=True)
    shown = np.arange(0, len(times), -(-len(times) // most))
    if column.kind == "time":
        shown = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], most)))
    names = pd.Index(column.take(rows[shown]).to_pandas())
    if column.kind == "time" and times[-1] - times[0] > most and hasattr(names, "date"):
        names = names.date
    _canvas.name_ticks(ax.xaxis, times[shown], list(names))
