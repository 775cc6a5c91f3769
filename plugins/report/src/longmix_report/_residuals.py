"""Panels of the residuals that the checks use."""

from typing import Any

import numpy as np
from scipy import special

from longmix import Fit
from longmix.parameters import Floats
from longmix.solver import single_threaded_blas
from longmix_diagnostics import Evidence, Panel
from longmix_report import _canvas
from longmix_report._canvas import BLUE, INK, PALE
from longmix_report._rows import time_ticks
from longmix_resampling import Seed, one_of, require_rows

PANELS = ("fitted", "quantiles", "spread", "time")
ROOT_SIZE = 2**0.25 * special.gamma(0.75) / np.sqrt(np.pi)  # the mean of |z|^(1/2)


def _trend(ax: Any, x: Floats, y: Floats, expected: float) -> None:
    """The rows, and their means in bins with two standard errors."""
    _canvas.cloud(ax, x, y)
    counts, centres, means = _canvas.means_in(
        _canvas.bins_of(x, int(np.clip(len(x) // 15, 2, 15))), x, y
    )
    ax.axhline(expected, color=INK, linewidth=0.8, linestyle="--")
    ax.errorbar(centres, means, 2 * y.std() / np.sqrt(counts), marker="o", color=BLUE, mfc="white")


def normal_quantiles(ax: Any, values: Floats) -> None:
    """With the band that holds 95% of each order statistic. The tails keep every point."""
    n, tail = len(values), np.arange(min(len(values), 200))
    ranks = np.unique([*tail, *(n - 1 - tail), *np.geomspace(1, n, 300).astype(int) - 1])
    ranks = np.union1d(np.union1d(ranks, n - 1 - ranks), _canvas.spaced(n, 300))
    expected = special.ndtri((ranks + 0.625) / (n + 0.25))
    band = special.ndtri(special.betaincinv(ranks + 1, n - ranks, [[0.025], [0.975]]))
    ax.fill_between(expected, *band, color=PALE, linewidth=0)
    ax.plot(expected[[0, -1]], expected[[0, -1]], "--", color=INK, linewidth=0.8)
    ax.plot(expected, np.sort(values)[ranks], "o", color=BLUE, markersize=3, mew=0)


def residuals(
    fit: Fit, panel: str | None = None, *, time: Any = None, seed: Seed = 0, ax: Any = None
) -> Any:
    """Four panels, or the one named. A single Axes as `ax` gets the first."""
    require_rows(fit, "A plot of residuals")
    names = PANELS[:1] if hasattr(ax, "scatter") else PANELS
    names = names if panel is None else (one_of("panel", panel, PANELS),)
    evidence = Evidence(fit, seed, Panel.of(fit.design, time))
    with single_threaded_blas():
        values, mean = evidence.residuals, evidence.working.mean
    kind = "Whitened residual" if evidence.whitened else "Quantile residual"
    fitted = "Fitted mean" if fit.design.model.family.link == "identity" else "Linear predictor"
    fitted += " without latent terms" * bool(fit.design.groupings)
    panels, order = _canvas.axes(ax, len(names)), evidence.panel
    for name, own in zip(names, panels, strict=True):
        if name == "fitted":
            _trend(own, mean, values, 0)
            _canvas.label(own, "Level: means should stay at 0", fitted, kind)
        elif name == "quantiles":
            normal_quantiles(own, values)
            _canvas.label(own, "Shape: points should follow the line", "Normal quantile", kind)
        elif name == "spread":
            _trend(own, mean, np.sqrt(np.abs(values)), ROOT_SIZE)
            _canvas.label(own, "Spread: means should stay on the line", fitted, "√|residual|")
        elif order.times is None:
            _trend(own, np.arange(len(values), dtype=float), values, 0)
            _canvas.label(own, "Order: means should stay at 0", "Row", kind)
        else:
            _trend(own, order.times, values, 0)
            _canvas.label(own, "Time: means should stay at 0", order.name, kind)
            time_ticks(own, fit.design, order)
    return _canvas.returned(panels)
