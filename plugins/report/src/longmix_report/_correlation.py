"""Observed against fitted correlation, by the time between a subject's rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from longmix import Fit, LongmixError
from longmix.errors import check_count
from longmix.solver import single_threaded_blas
from longmix_diagnostics import Evidence, Panel
from longmix_report import _canvas
from longmix_report._canvas import BLUE, INK, PALE
from longmix_report._rows import fitted_rows
from longmix_resampling import Seed, generator, require_rows

VALUES = 4_000_000  # simulated in all
DRAWS = (4, 200)
MAX_PAIRS = 400_000
LEAST_PAIRS = 10
BINS = 20


def correlation_by_lag(
    fit: Fit, *, time: Any = None, lags: int = 20, seed: Seed = 0
) -> pd.DataFrame:
    """By lag: `pairs`, the `observed` correlation of departures from the marginal mean, and the
    `fitted` one with `lower` and `upper` limits (95%), from responses simulated by the fit.

    Rows up to `lags` apart are paired, and irregular lags are binned. Censored values have no
    known departure: there the residuals of the checks are compared with independent ones.
    """
    require_rows(fit, "The correlation by lag")
    check_count("lags", lags, most=1_000)
    design, rng = fit.design, generator(seed)
    panel = Panel.of(design, time)
    steps = range(1, min(lags + 1, int(np.diff(panel.sorted[1]).max())))
    share = min(1.0, MAX_PAIRS / design.n_obs / max(len(steps), 1) * 2)
    assert panel.times is not None
    first, second = np.empty((2, 0), np.int64)
    for step in steps:
        pairs = np.array(panel.pairs(step))
        pairs = pairs if share == 1 else pairs[:, rng.uniform(size=pairs.shape[1]) < share]
        first, second = np.append(first, pairs[0]), np.append(second, pairs[1])
    if len(first) < LEAST_PAIRS:
        raise LongmixError(f"Fewer than {LEAST_PAIRS} pairs of rows share a subject.")
    gaps = panel.times[second] - panel.times[first]
    gaps = (gaps / (gaps.max() or 1)).round(9) * gaps.max()
    codes = _canvas.bins_of(gaps, max(BINS, lags) if len(np.unique(gaps)) <= 2 * lags else 10)

    draws = int(np.clip(VALUES // design.n_obs, *DRAWS))
    if design.response.bounded.any():
        with single_threaded_blas():
            observed = Evidence(fit, seed, panel).residuals
        simulated = rng.standard_normal((draws, design.n_obs))
    else:
        mean = fitted_rows(design, fit.predict(mode="marginal"))
        observed = design.response.values - mean
        simulated = fitted_rows(design, fit.simulate(draws, seed=rng)).T - mean
        if not fit.solution.solver.residual:  # or else the rows of the largest means would decide
            eta = fitted_rows(design, fit.predict(mode="zero", scale="link"))
            spread = design.model.family.variance(eta, **fit.solution.arguments(design)) ** 0.5
            if (spread > 0).all() and np.isfinite(spread).all():
                observed, simulated = observed / spread, simulated / spread

    def correlations(values: Any) -> Any:
        a, b = values[first], values[second]
        _, both, *own = _canvas.means_in(codes, a * b, a * a, b * b)
        return both / np.sqrt(np.maximum(own[0] * own[1], np.finfo(float).tiny))

    fisher = np.arctanh(np.clip([correlations(own) for own in simulated], -1 + 1e-12, 1 - 1e-12))
    centre, half = fisher.mean(axis=0), fisher.std(axis=0, ddof=1) * _t_quantile(draws)
    counts, lag = _canvas.means_in(codes, gaps)
    table = pd.DataFrame({"pairs": counts.astype(int), "observed": correlations(observed)})
    table[["fitted", "lower", "upper"]] = np.tanh([centre, centre - half, centre + half]).T
    table.index = pd.Index(lag, name=f"lag in {panel.name}")
    return table[counts >= min(LEAST_PAIRS, counts.max())]


def _t_quantile(draws: int) -> float:
    """For one more draw, given the mean and SD of these."""
    return float(stdtrit(draws - 1, 0.975) * np.sqrt(1 + 1 / draws))


def correlation(
    fit: Fit, *, time: Any = None, lags: int = 20, seed: Seed = 0, ax: Any = None
) -> Any:
    """The table of `correlation_by_lag`."""
    table = correlation_by_lag(fit, time=time, lags=lags, seed=seed)
    (ax,), lag = _canvas.axes(ax), table.index.to_numpy()
    ax.axhline(0, color=INK, linewidth=0.6)
    _canvas.whole_ticks(ax.xaxis, lag.round(6))
    band = ax.fill_between(lag, table["lower"], table["upper"], color=PALE, linewidth=3)
    (fitted,) = ax.plot(lag, table["fitted"], "--_", color=INK)
    (observed,) = ax.plot(lag, table["observed"], "o-", color=BLUE)
    _canvas.legend(ax, [observed, fitted, band], ["Observed", "Fitted", "95% under the fit"])
    title = "Correlation within subjects"
    title += ", left in the residuals" * bool(fit.design.response.bounded.any())
    _canvas.label(ax, title, str(table.index.name).replace("lag", "Lag", 1), "Correlation")
    return ax
