"""Timing cases for censored responses."""

import numpy as np
import pandas as pd

import longmix
from longmix_censoring import posterior_means, probability_below, simulate_censored
from longmix_censoring_gaussian import quadrature_check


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


def using(work, subjects):
    def prepare(scale):
        fit = longmix.fit("censored(y, left=below) ~ x + t + (1 | id)", panel(subjects, scale))
        return lambda: work(fit)

    return prepare


def rows(fit):
    return posterior_means(fit), probability_below(fit), fit.whitened_residuals


def filling(groups):
    def prepare(scale):
        sim = simulate_censored(max(int(groups * scale), 10), p=20, rho=0.5, seed=1)
        x = sim.data.filter(like="x")
        data = sim.data.assign(**x.mask(np.random.default_rng(0).random(x.shape) < 0.1))
        return lambda: longmix.fit(sim.formula, data, missing_x="reg")

    return prepare


def scad_path(groups, **options):
    def prepare(scale):
        design = {"beta_active": 1.8, "sigma": 0.6, "sigma_b": 0.5, "seed": 1}
        censoring = {"censor_type": "left", "censor_prob": 0.2}
        sim = simulate_censored(max(int(groups * scale), 10), 10, 12, 4, **design, **censoring)
        return lambda: longmix.fit(sim.formula, sim.data, penalty="scad", strengths=40, **options)

    return prepare


MODELS = {  # the terms, the subjects of the large case, and the options
    "intercept": ("(1 | id)", 20_000, {}),
    "slope": ("(1 + t | id)", 5_000, {}),
    "nested": ("(1 | site/id)", 3_000, {}),
    "crossed": ("(1 | id) + (1 | item)", 2_000, {}),
    "ar1": ("(1 | id) + ar1(t | id)", 500, {}),
    "t": ("(1 + t | id)", 1_000, {"family": "t"}),
    "multivariate_t": ("(1 | id)", 1_000, {"family": "multivariate_t"}),
    "ecme": ("(1 | id)", 1_000, {"approximation": "ecme"}),
}
CASES = {
    **{
        f"censored_{name}_{size}": fitting(terms, subjects, **options)
        for name, (terms, many, options) in MODELS.items()
        for size, subjects in {"small": 60, "large": many}.items()
    },
    **{
        f"{name}_{size}": prepare
        for size, groups in {"small": 40, "large": 1_000}.items()
        for name, prepare in {
            "censored_scad_path": scad_path(groups),
            "censored_scad_path_ecme": scad_path(min(groups, 400), approximation="ecme"),
            "censored_rows": using(rows, groups),
            "quadrature_check": using(quadrature_check, groups),
            "missing_x": filling(groups),
        }.items()
    },
}
