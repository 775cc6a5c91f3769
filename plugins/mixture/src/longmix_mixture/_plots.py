"""Plots of a mixture. Classes and chains differ in line or marker as well as in colour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
lazy import matplotlib.pyplot as plt
lazy from matplotlib.collections import LineCollection

from longmix import LongmixError
from longmix.design import value_per_level
from longmix.errors import check_count, quoted, suggestion

if TYPE_CHECKING:
    from longmix_mixture._mixture import Mixture

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe-Ito
LINES = ("-", "--", "-.", ":")
MARKERS = "os^DvPX<>"
GRID, AVERAGED, TRACED = 41, 200, 1_000  # times on a curve; persons behind it; draws in a trace


def _chosen(given: str | Sequence[str], known: Sequence[str], noun: str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names or [""]:
        if name not in known:
            raise LongmixError(
                f"The mixture has no {noun} '{name}'.{suggestion(str(name), known)} Choose from "
                f"{quoted(known, 12)}."
            )
    return names


def _axes(ax: Any, count: int, columns: int, size: tuple[float, float]) -> Any:
    if ax is None:
        columns = min(columns, count)
        rows = -(-count // columns)
        figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        return np.array([figure.add_subplot(rows, columns, at + 1) for at in range(count)])
    if np.size(ax) != count:
        raise LongmixError(f"ax= has {np.size(ax)} axes for {count} panels. Give one for each.")
    return np.ravel(ax)


def _time(mixture: Mixture) -> str:
    """The first column that changes within persons: of a serial, a random or a fixed term."""
    design, persons = mixture.sample.design, mixture.sample.persons
    names = [block.term.time for block in design.serial]
    names += [name for block in design.random for name in block.effects.terms.variables]
    names += [
        *design.fixed.terms.variables,
        *(n for own in design.model.derived for n in own.variables),
    ]
    for name in filter(mixture.sample.table.columns.__contains__, names):
        if value_per_level(persons.codes, persons.size, design.used[name].values) is None:
            return name
    raise LongmixError("No predictor changes within persons, so there is no trajectory to plot.")


def _curves(mixture: Mixture, rows: pd.DataFrame, time: str, grid: pd.Series[Any]) -> np.ndarray:
    """(times, outcomes, classes), averaged over the other predictors of some of the rows."""
    chosen = rows.iloc[np.random.default_rng(0).permutation(len(rows))[:AVERAGED]]
    if mixture.sample.design.model.derived:  # a lag needs each person's times to be distinct
        chosen = chosen.drop_duplicates(list(mixture.sample.parsed.person))
    crossed = chosen.drop(columns=time).merge(grid.rename(time), how="cross")
    means = mixture.predict(crossed).groupby(np.arange(len(crossed)) % len(grid)).mean()
    return np.array(means).reshape(len(grid), -1, mixture.classes)


def trajectories(
    mixture: Mixture, outcomes: str | Sequence[str] | None, time: str | None, persons: int, ax: Any
) -> Any:
    sample, names = mixture.sample, mixture.sample.outcome_names
    outcomes = _chosen(names if outcomes is None else outcomes, names, "outcome")
    rows = sample.design.used.to_pandas()
    rows = rows[[name for name in rows if name in sample.table.columns]]
    time = _time(mixture) if time is None else _chosen(time, list(rows), "predictor")[0]
    codes, levels = sample.design.used[time].labelled()
    labelled = levels.dtype.kind not in "iuf"
    places = np.arange(len(levels)) if labelled else levels.to_numpy(float)
    factor = labelled or time in sample.design.fixed.levels or f"C({time}" in mixture.formula
    smooth = not factor and "lag(" not in mixture.formula
    across = np.linspace(places[0], places[-1], GRID) if smooth else places
    curves = _curves(mixture, rows, time, pd.Series(across if smooth else levels))

    persons = check_count("persons", persons, 0)
    shown = np.random.default_rng(0).permutation(mixture.n_persons)[:persons]
    at = np.flatnonzero(np.isin(sample.persons.codes, shown))
    at = at[np.lexsort([codes[at], sample.persons.codes[at]])]
    assigned = mixture.assignments.to_numpy() - 1
    axes = _axes(ax, len(outcomes), 3, (4.6, 3.8))
    for axis, name in zip(axes, outcomes, strict=True):
        k = names.index(name)
        seen = at[sample.observed[at, k]]
        who, first = np.unique(sample.persons.codes[seen], return_index=True)
        points = np.column_stack([places[codes[seen]], sample.outcomes[seen, k]])
        paths = np.split(points, first)[1:]
        colours = [COLOURS[g % len(COLOURS)] for g in assigned[who]]
        axis.add_collection(LineCollection(paths, colors=colours, linewidths=0.6, alpha=0.2))
        for g, share in enumerate(mixture.proportions):
            axis.plot(across, curves[:, k, g], color="white", linewidth=5)
            axis.plot(
                across,
                curves[:, k, g],
                color=COLOURS[g % len(COLOURS)],
                linestyle=LINES[g % len(LINES)],
                linewidth=2.4,
                marker=MARKERS[g % len(MARKERS)],
                markevery=max(1, len(across) // 5),
                label=f"Class {g + 1} ({share:.0%})",
            )
        axis.set_xlabel(time, parse_math=False)
        axis.set_ylabel(name, parse_math=False)
        axis.spines[["top", "right"]].set_visible(False)
        if labelled:
            step = max(1, len(levels) // 12)
            axis.set_xticks(places[::step], map(str, levels[::step]), parse_math=False)
    axes[0].legend(handlelength=3.5, fontsize="small")
    return axes if len(axes) > 1 else axes[0]


def chains(mixture: Mixture, parameters: str | Sequence[str] | None, ax: Any) -> Any:
    draws, labels = mixture.draws, mixture.report.labels
    if parameters is None:
        slopes = [own for own in labels if own.kind == "coefficient" and own.term != "Intercept"]
        first = (slopes or labels)[0]
        parameters = [
            own.name
            for own in labels
            if (own.owner, own.term) == (first.owner, first.term) or own.kind == "nu"
        ]
    names = _chosen(parameters, list(draws), "parameter")
    axes = _axes(ax, len(names), 2, (4.8, 2.2))
    for axis, name in zip(axes, names, strict=True):
        traces = draws[name].unstack("chain")
        traces = traces.iloc[:: -(-len(traces) // TRACED)]
        for chain, trace in traces.items():
            style = {"color": COLOURS[chain % len(COLOURS)], "linestyle": LINES[chain % len(LINES)]}
            axis.plot(trace, linewidth=0.4, alpha=0.3, color=style["color"])
            running = trace.rolling(max(1, len(trace) // 20), center=True, min_periods=1).mean()
            axis.plot(running, linewidth=1.6, zorder=3, label=f"Chain {chain + 1}", **style)
        r_hat, ess = mixture.parameters.loc[name, ["r_hat", "ess_bulk"]]
        axis.set_title(
            f"{name}   R-hat {r_hat:.2f}, ESS {ess:.0f}", fontsize="medium", parse_math=False
        )
        axis.set_xlabel("Draw")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].legend(
        ncols=4,
        fontsize="x-small",
        title="Moving means",
        title_fontsize="x-small",
        loc="lower center",
    )
    return axes if len(axes) > 1 else axes[0]
