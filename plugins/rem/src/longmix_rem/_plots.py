"""Plots of effects and fit tests. Lightness and line style carry the meaning, never hue."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy import matplotlib.dates
lazy import matplotlib.pyplot as plt

from longmix import LongmixError

INK, BAND, RULE = "#1a1a1a", "#c9d3de", "#777777"
LABELLED = 20  # levels, above which they are drawn as a line without names
UNSURE = 4  # times the median standard error
POINTS = 2_000  # of a long path
_VALUES = ["estimate", "se", "lower", "upper"]


def _literal(text: object) -> str:
    """A dollar sign in a label would start mathematics."""
    return str(text).replace("$", r"\$")


def _axes(count: int, ax: Any) -> list[Any]:
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < count:
            raise LongmixError(
                f"The plot has {count} panels, but ax= holds {len(given)}. Name one term, or "
                "pass an Axes for each."
            )
        return given[:count]
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure = plt.figure(figsize=(4.4 * across + 0.6, 3.4 * down), layout="constrained")
    return [figure.add_subplot(down, across, at + 1) for at in range(count)]


def plot_effects(panels: Mapping[str, pd.DataFrame], ax: Any = None) -> Any:
    """A panel for each table of `EventFit.effect`, by title. `lower` and `upper` give a band."""
    axes = _axes(len(panels), ax)
    for own, (title, table) in zip(axes, panels.items(), strict=True):
        arguments = table.drop(columns=_VALUES, errors="ignore")
        if "p_value" in table:
            _levels(own, table.iloc[::-1], table.index[::-1])
        elif arguments.shape[1] == 2:
            _surface(own, table, *arguments.columns)
        elif isinstance(arguments.dtypes.iloc[0], pd.CategoricalDtype):
            ranked = table.sort_values("estimate")
            _levels(own, ranked, ranked[arguments.columns[0]])
        else:
            _curve(own, table, arguments.columns[0], title)
        own.set_title(_literal(title))
    return axes[0] if len(axes) == 1 else np.array(axes)


def _label_x(ax: Any, values: pd.Series[Any]) -> None:
    ax.set_xlabel(_literal(values.name))
    if values.dtype.kind == "M":
        concise: Any = matplotlib.dates.ConciseDateFormatter
        ax.xaxis.set_major_formatter(concise(ax.xaxis.get_major_locator()))


def _curve(ax: Any, table: pd.DataFrame, x: str, title: str) -> None:
    ax.axhline(0, color=RULE, linewidth=0.8, linestyle=":")
    if "lower" in table:
        ax.fill_between(table[x], table["lower"], table["upper"], color=BAND, linewidth=0)
    ax.plot(table[x], table["estimate"], color=INK, marker="o" if len(table) <= 12 else None)
    _label_x(ax, table[x])
    ax.set_ylabel("log rate ratio per unit" if title.startswith("tv(") else "log rate, centred")


def _surface(ax: Any, table: pd.DataFrame, x: str, y: str) -> None:
    if "se" in table:  # far from the rows, a surface's swings would take up the whole scale
        table = table.assign(
            estimate=table["estimate"].mask(table["se"] > UNSURE * table["se"].median())
        )
    grid = table.pivot(index=y, columns=x, values="estimate")
    filled = ax.contourf(grid.columns, grid.index, grid, levels=10, cmap="cividis")
    ax.contour(grid.columns, grid.index, grid, levels=filled.levels, colors=INK, linewidths=0.5)
    ax.figure.colorbar(filled, ax=ax, label="log rate, centred")
    _label_x(ax, table[x])
    ax.set_ylabel(_literal(y))


def _levels(ax: Any, table: pd.DataFrame, labels: Any) -> None:
    at = np.arange(len(table))
    ax.axvline(0, color=RULE, linewidth=0.8, linestyle=":")
    if len(table) > LABELLED and "p_value" not in table:
        ax.fill_betweenx(at, table["lower"], table["upper"], color=BAND, linewidth=0)
        ax.plot(table["estimate"], at, color=INK)
        ax.set_ylabel("rank")
    else:
        ax.hlines(at, table["lower"], table["upper"], color=INK, linewidth=1)
        ax.plot(table["estimate"], at, "o", color=INK, markersize=4)
        ax.set_yticks(at, map(_literal, labels), fontsize="small" if len(at) > 12 else None)
        ax.set_ylim(-0.6, len(at) - 0.4)
    ax.set_xlabel("log rate ratio")


def plot_process(path: pd.Series[float], limit: float, title: str, signed: bool, ax: Any) -> Any:
    """A cumulative score, and the bound that a right model crosses one time in twenty."""
    (ax,) = _axes(1, ax)
    if len(path) > POINTS:  # each stretch keeps its extremes
        numbered = path.reset_index(drop=True)
        stretches = numbered.groupby(np.arange(len(path)) * (POINTS // 2) // len(path))
        path = path.iloc[np.union1d(stretches.idxmin(), stretches.idxmax())]
    ax.axhline(0, color=RULE, linewidth=0.8, linestyle=":")
    ax.axhline(limit, color=RULE, linestyle="--", label="5% limit")
    if signed:
        ax.axhline(-limit, color=RULE, linestyle="--")
    ax.plot(path.index, path.to_numpy(), color=INK, linewidth=1)
    _label_x(ax, path.index.to_series())
    ax.set_ylabel("cumulative score" if signed else "cumulative score, squared")
    ax.set_title(_literal(textwrap.fill(title, 40)))
    ax.legend(frameon=False)
    return ax
