"""Prediction and simulation. Each call starts from a fit that has not predicted yet."""

import attrs
import numpy as np
import pandas as pd

import longmix

SLOPE = "y ~ t + x + (1 + t | id)"
SERIAL = "y ~ t + x + (1 | id) + ou(t | id)"
CROSSED = "y ~ x + (1 | id) + (1 | item)"
COSTS = "cost ~ t + x + (1 | id)"
COUNTS = "count ~ t + x + (1 | id)"


def panel(subjects, visits):
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(subjects * visits), visits)
    rows, item = len(visit), rng.integers(0, 200, len(visit))
    t, x = visit + rng.uniform(0, 0.5, rows), rng.normal(size=rows)
    level, slope = rng.normal(size=(2, subjects))[:, subject]
    drift = np.convolve(rng.normal(size=rows + 2), [0.7, 0.5, 0.3], "valid")
    y = 0.5 * x + level + slope * t / visits + 0.5 * rng.normal(size=200)[item] + drift
    count = rng.poisson(np.exp(0.3 * x + 0.6 * level))
    columns = {"id": subject, "item": item, "t": t, "x": x, "y": y, "count": count}
    return pd.DataFrame(columns | {"cost": rng.gamma(2 * count)})


def case(formula, subjects, visits, call, **options):
    def prepare(scale):
        data = panel(max(int(subjects * scale), 2), visits)
        fit = longmix.fit(formula, data, **options)
        return lambda: call(attrs.evolve(fit), data)

    return prepare


def points(fit, data):
    return fit.predict(data)


def intervals(fit, data):
    return fit.predict(data, interval=True)


def forecasts(fit, data):
    return fit.predict(data.assign(t=data.t + 0.25), "forecast", True)


def newcomers(fit, data):
    others = data.assign(id=-1 - data.id)
    return fit.predict(others[others.t > 5], "forecast", True, given=others[others.t < 5])


def responses(fit, data):
    return fit.predict(data, "new_cluster", True)


def population(mode):
    return lambda fit, data: fit.predict(data, mode, True)


def draws(fit, data):
    return fit.simulate(100, seed=0)


CASES = {
    "predict_small": case(SLOPE, 18, 10, intervals),
    "predict_slope": case(SLOPE, 100_000, 10, points),
    "predict_slope_intervals": case(SLOPE, 20_000, 10, intervals),
    "predict_crossed_intervals": case(CROSSED, 5_000, 10, intervals),
    "forecast_panel": case(SERIAL, 10_000, 10, forecasts),
    "forecast_long_series": case(SERIAL, 10, 10_000, forecasts),
    "forecast_given": case(SERIAL, 5_000, 10, newcomers),
    "predict_counts_given": case(COUNTS, 5_000, 10, newcomers, family="poisson"),
    "predict_counts_new_cluster": case(COUNTS, 200, 10, responses, family="poisson"),
    "predict_tweedie_new_cluster": case(COSTS, 50, 10, responses, family="tweedie"),
    "simulate_serial": case(SERIAL, 2_000, 10, draws),
    "predict_million_intervals": case(SLOPE, 100_000, 10, intervals),
    "predict_zero": case(SLOPE, 20_000, 10, population("zero")),
    "predict_counts_marginal": case(COUNTS, 5_000, 10, population("marginal"), family="poisson"),
}
