"""The response along time: of groups, and of single subjects."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import Fit, LongmixError
from longmix.design import Design, value_per_level
from longmix.errors import check_count, quoted, suggestion
from longmix.links import LINKS
from longmix_diagnostics import Panel
from longmix_report import _canvas
from longmix_report._canvas import BLUE, GREY, INK
from longmix_report._rows import factors_of, fitted_rows, frame_of, response_scale, time_ticks
from longmix_resampling import require_rows

TIMES = 60  # on a curve
ROWS = 300  # of one subject
SAMPLE = 20_000  # rows from which typical values are taken
MAX_PANELS = 60


def _predicted(fit: Fit, frame: pd.DataFrame, mode: str, level: float) -> pd.DataFrame:
    """With limits that are NaN where the fit has none to give."""
    own_scale = mode == "conditional" and fit.design.model.family.shares_scale
    if fit.design.model.spec.se and not own_scale:
        return fit.predict(frame, mode, "confidence", level)
    return pd.DataFrame({"estimate": fit.predict(frame, mode), "lower": np.nan, "upper": np.nan})


def _population(fit: Fit) -> tuple[str, str]:
    """A mode of prediction, and its name. Under a bounded link the average may not exist."""
    if fit.design.model.family.bounded or "marginal" not in fit.engine.prediction:
        return "zero", "Mean at zero effects and"
    return "marginal", "Mean at"


def _typical(design: Design, panel: Panel, rows: NDArray[Any]) -> tuple[Any, pd.DataFrame]:
    """Times, and a row at each. Other columns follow time where it decides them, and are otherwise
    at their median or commonest label.
    """
    assert panel.times is not None
    if len(rows) > SAMPLE:
        ends = rows[[panel.times[rows].argmin(), panel.times[rows].argmax()]]
        rows = np.append(np.random.default_rng(0).choice(rows, SAMPLE), ends)
    times, first, codes = np.unique(panel.times[rows], return_index=True, return_inverse=True)
    shown = _canvas.spaced(len(times), TIMES)
    frame = frame_of(design, rows[first[shown]])
    for name in frame.columns.drop(panel.name, errors="ignore"):
        column = design.used[name].take(rows)
        follows = value_per_level(codes.astype(np.int32), len(times), column.values) is not None
        if not follows or len(times) > len(rows) / 2:
            at = np.argsort(column.values)[(len(rows) - np.isnan(column.values).sum()) // 2]
            if column.levels is not None:
                at = np.argmax(column.values == np.bincount(column.values + 1).argmax() - 1)
            frame[name] = column.take(np.full(len(frame), at)).to_pandas()
    return times[shown], frame


def _default_factor(design: Design, panel: Panel) -> str | None:
    """The first predictor that splits the subjects into a few groups."""
    assert panel.subjects is not None
    factors = factors_of(design)
    for name in design.fixed.terms.variables:
        column = design.used[name]
        own = value_per_level(panel.subjects.codes, panel.subjects.size, column.values)
        few = 6 if name in factors else 2
        if name in design.model.columns and own is not None and 1 < len(np.unique(own)) <= few:
            return name
    return None


def trajectories(
    fit: Fit,
    by: str | None = None,
    *,
    time: str | None = None,
    subjects: int = 60,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """The population's mean with its confidence band, and the observed means adjusted to the same
    covariates, for each level of `by`; behind them some subjects' own lines.
    """
    require_rows(fit, "A plot of trajectories")
    design, values = fit.design, fit.design.response.values
    panel = Panel.of(design, time)
    (order, start), times = panel.sorted, panel.times
    assert times is not None
    check_count("subjects", subjects, least=0)
    by = by or _default_factor(design, panel)
    codes, levels = np.zeros(design.n_obs, int), pd.Index(["Fitted mean"])
    if by is not None:
        if by not in design.model.columns:
            raise LongmixError(
                f"by={by!r} is not among the model's columns."
                f"{suggestion(str(by), design.model.columns)} Use one of "
                f"{quoted(design.model.columns, 12)}."
            )
        codes, levels = design.used[by].labelled()
        _canvas.require_few(len(levels), by)
    groups = [np.flatnonzero(codes == at) for at in range(len(levels))]
    grids = [_typical(design, panel, rows) for rows in groups]
    mode, title = _population(fit)
    curves = [_predicted(fit, frame, mode, level) for _, frame in grids]
    expected, family = fitted_rows(design, fit.predict(mode=mode)), design.model.family
    plain = family.exponential_dispersion and family.link in LINKS
    link = LINKS[family.link if plain else "identity"]

    (ax,), handles = _canvas.axes(ax), []
    if not np.isin(values[:1_000], (0, 1)).all():  # lines between 0 and 1 show nothing
        for subject in _canvas.spaced(len(start) - 1, subjects):
            own = order[start[subject] : start[subject + 1]]
            own = own[_canvas.spaced(len(own), ROWS)]
            ax.plot(times[own], values[own], color=GREY, linewidth=0.5, alpha=0.45, zorder=1)
    for at, (rows, (grid, _), curve) in enumerate(zip(groups, grids, curves, strict=True)):
        style = _canvas.series(at, marker=True)
        marker, colour = style.pop("marker"), style["color"]
        ax.fill_between(
            grid, curve["lower"], curve["upper"], color=colour, alpha=0.2, lw=0, zorder=2
        )
        own = ax.plot(grid, curve["estimate"], linewidth=2, **style)
        if not design.response.bounded.any():
            bins = _canvas.bins_of(times[rows], 15)
            _, when, seen, fitted = _canvas.means_in(
                bins, times[rows], values[rows], expected[rows]
            )
            with np.errstate(all="ignore"):  # the curve, moved as far as the data are off the fit
                typical = link.link(np.interp(when, grid, curve["estimate"]))
                adjusted = link.inverse(typical + link.link(seen) - link.link(fitted))
            own += ax.plot(when, adjusted, marker, color=colour, mfc="white", markersize=5)
        handles.append(tuple(own))
    _canvas.legend(ax, handles, list(levels), by or "")
    title += " median covariates" + f", {100 * level:g}% band" * design.model.spec.se
    title += "; markers: adjusted data" * (not design.response.bounded.any())
    _canvas.label(ax, title, panel.name, design.response.name)
    time_ticks(ax, design, panel)
    response_scale(ax, design)
    return ax


def subject_panels(
    fit: Fit,
    subjects: int | Iterable[Any] = 12,
    *,
    time: Any = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """A panel for each subject: its rows, its own mean with a band, and the population's.

    `subjects` is their labels, or how many to take evenly from the lowest mean to the highest.
    """
    require_rows(fit, "A plot of subjects")
    design, values = fit.design, fit.design.response.values
    panel = Panel.of(design, time)
    (order, start), times = panel.sorted, panel.times
    assert panel.subjects is not None
    assert times is not None
    labels = panel.subjects.labels()
    if isinstance(subjects, int | np.integer):
        means = _canvas.means_in(panel.subjects.codes, values)[1]
        chosen = np.argsort(means)[_canvas.spaced(len(means), max(int(subjects), 0))]
    else:
        wanted = pd.Index([subjects] if isinstance(subjects, str) else list(subjects))
        if ((chosen := labels.get_indexer(wanted)) < 0).any():
            raise LongmixError(
                f"No fitted {panel.subjects.name} is {quoted(wanted[chosen < 0])}. Use labels "
                f"such as {labels[:3].tolist()}."
            )
    if not 0 < len(chosen) <= MAX_PANELS:
        raise LongmixError(f"subjects= gives {len(chosen):,} panels. Ask for 1 to {MAX_PANELS}.")
    each = [order[start[at] : start[at + 1]] for at in chosen]
    each = [rows[_canvas.spaced(len(rows), ROWS)] for rows in each]
    frame, edges = frame_of(design, np.concatenate(each)), np.cumsum([0, *map(len, each)])
    own = _predicted(fit, frame, "conditional", level)
    population = fit.predict(frame, _population(fit)[0])

    panels, made = _canvas.axes(ax, len(each), 4, (2.3, 1.9)), np.ndim(ax) == 0
    for at, (rows, box) in enumerate(zip(each, panels, strict=True)):
        part, x, hidden = slice(*edges[at : at + 2]), times[rows], design.response.bounded[rows]
        box.fill_between(x, own["lower"][part], own["upper"][part], color=BLUE, alpha=0.2, lw=0)
        box.plot(x, population[part], "--", color=GREY)
        box.plot(x, own["estimate"][part], color=BLUE)
        box.plot(x[~hidden], values[rows][~hidden], "o", color=INK, markersize=3)
        box.plot(x[hidden], values[rows][hidden], "x", color=INK, markersize=5)
        across = panel.name if at >= len(each) - 4 else ""
        title = f"{panel.subjects.name[:10]} {labels[chosen[at]]!s:.16}"
        _canvas.label(box, title, across, "" if at % 4 else design.response.name[:24])
        box.locator_params(nbins=4)
        time_ticks(box, design, panel, 3)
        response_scale(box, design)
        if made:
            box.sharex(panels[0])
            box.sharey(panels[0])
            box.tick_params(labelleft=not at % 4, labelbottom=bool(across))
    panels[0].autoscale()
    return _canvas.returned(panels)
