"""Timing cases for censored responses."""

import numpy as np
import pandas as pd

import longmix
from longmix_censoring import simulate_censored


def panel(subjects, scale):
    rng, subjects = np.random.default_rng(0), max(int(subjects * scale), 10)
    ids, t = np.divmod(np.arange(subjects * 8), 8)
    x, errors = rng.normal(size=len(t)), rng.standard_t(6, (subjects, 9))
    y = 2 + 0.5 * x - 0.1 * t + 0.5 * (errors[:, 1:] + 0.4 * errors[:, :-1]).ravel()
    y += rng.normal(size=subjects)[ids] + rng.normal(0, 0.15, subjects)[ids] * t
    columns = {"id": ids, "t": t, "x": x, "item": rng.integers(0, 50, len(t))}
    columns["site"] = site = ids * 30 // subjects
    limit = np.quantile(y := y + 0.5 * np.sin(site), 0.25)
    return pd.DataFrame(columns | {"y": np.maximum(y, limit), "below": y < limit})


def fitting(terms, subjects, **options):
    def prepare(scale):
        data, formula = panel(subjects, scale), f"censored(y, left=below) ~ x + t + {terms}"
        return lambda: longmix.fit(formula, data, **options).se

    return prepare


def scad_path(**options):
    def prepare(scale):
        design = {"beta_active": 1.8, "sigma": 0.6, "sigma_b": 0.5, "seed": 1}
        censoring = {"censor_type": "left", "censor_prob": 0.2}
        sim = simulate_censored(max(int(40 * scale), 10), 10, 12, 4, **design, **censoring)
        return lambda: longmix.fit(sim.formula, sim.data, penalty="scad", strengths=40, **options)

    return prepare


CASES = {
    "censored_small": fitting("(1 | id)", 30),
    "censored_intercept_large": fitting("(1 | id)", 20_000),
    "censored_slope_large": fitting("(1 + t | id)", 5_000),
    "censored_crossed": fitting("(1 | id) + (1 | item)", 2_000),
    "censored_ar1": fitting("(1 | id) + ar1(t | id)", 500),
    "censored_t": fitting("(1 + t | id)", 1_000, family="t"),
    "censored_multivariate_t": fitting("(1 | id)", 1_000, family="multivariate_t"),
    "censored_ecme": fitting("(1 | id)", 1_000, approximation="ecme"),
    "censored_scad_path": scad_path(),
    "censored_scad_path_ecme": scad_path(approximation="ecme"),
}
