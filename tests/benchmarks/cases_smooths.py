"""Timing cases for smooths."""

import numpy as np
import pandas as pd

import longmix
from longmix_smooths import curve, smooth_table


def panel(subjects, scale):
    rng, subjects = np.random.default_rng(0), max(int(subjects * scale), 10)
    ids, visit = np.divmod(np.arange(subjects * 15), 15)
    data = pd.DataFrame({"id": ids, "visit": visit, "arm": pd.Categorical(ids % 3)})
    data["t"], data["x"] = visit + rng.uniform(size=len(ids)), rng.normal(size=len(ids))
    eta = np.sin(data.t / 2) + np.tanh(2 * data.x) + 0.7 * rng.normal(size=subjects)[ids]
    eta += 0.4 * rng.normal(size=subjects)[ids] * np.cos(data.t / 3)
    return data.assign(y=eta + rng.normal(size=len(ids)), count=rng.poisson(np.exp(eta / 2)))


def fitting(formula, subjects, **options):
    def prepare(scale):
        data = panel(subjects, scale)
        return lambda: longmix.fit(formula, data, **options).se

    return prepare


def reporting(subjects):
    def prepare(scale):
        fit = longmix.fit("y ~ s(t) + s(x) + (1 | id)", panel(subjects, scale))
        return lambda: (smooth_table(fit), curve(fit, "s(t)", simultaneous=True))

    return prepare


MODELS = {  # with the subjects of the large case
    "smooth": ("y ~ s(t) + s(x) + (1 | id)", 20_000),
    "smooth_by_factor": ("y ~ arm + s(t, by=arm) + s(x) + (1 + t | id)", 2000),
    "smooth_tensor": ("y ~ te(t, x, k=8) + (1 | id)", 2000),
    "smooth_serial": ("y ~ s(t) + s(x) + (1 | id) + ou(t | id)", 2000),
    "smooth_random": ("y ~ s(t) + s(x) + s(t | id, k=6)", 2000),
    "smooth_poisson": ("count ~ s(t) + s(x) + (1 | id)", 1000),
    "smooth_cv": ("y ~ s(t, strength='cv', progress=False) + s(x) + (1 | id)", 300),
    "smooth_selection": ("y ~ s(t) + s(x, selection='whole_term') + (1 | id)", 1000),
    "smooth_cyclic": ("y ~ s(t, cyclic=True, period=12.57) + (1 | id)", 2000),
    "smooth_varying": ("y ~ s(t, shrinkage=True) + s(t, by=x) + (1 | id)", 2000),
}
CASES = {
    **{
        f"{name}_{size}": fitting(formula, n, family="poisson" if "count" in formula else None)
        for name, (formula, many) in MODELS.items()
        for size, n in {"small": 12, "large": many}.items()
    },
    "smooth_table_and_band_small": reporting(12),
    "smooth_table_and_band_large": reporting(5000),
}
