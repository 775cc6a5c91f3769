"""Timing cases for ranking, screening, metrics and the bootstrap."""

import numpy as np

import longmix
from longmix_resampling import bootstrap
from longmix_selection import metrics, rank_structures, screen_nonlinearity

FORMULA = "y ~ time + treated + x + (1 | id)"
CANDIDATES = [None, "ar1(time | id)", "ar(time | id)", "toeplitz(time | id, order=3)"]


def case(subjects, work):
    def prepare(scale):
        size = max(int(subjects * scale), 20)
        data = longmix.simulate_panel(size, 8, structure="ar1", intercept_sd=0.7, seed=0)
        fit = longmix.fit(FORMULA, data)
        return lambda: work(fit, data)

    return prepare


def resampling(**options):
    return lambda fit, _: bootstrap(fit, resamples=100, seed=0, progress=False, **options)


def screen_of_counts(_, data):
    counts = data.assign(y=np.rint(np.exp(data.y / 2)))
    return longmix.fit(FORMULA, counts, family="poisson", screen=True)


WORK = {  # with the subjects of the large case
    "rank_bic": (5000, lambda _, data: rank_structures(FORMULA, data, CANDIDATES)),
    "rank_cv": (500, lambda _, data: rank_structures(FORMULA, data, CANDIDATES, criterion="cv")),
    "screen": (20_000, lambda fit, _: screen_nonlinearity(fit)),
    "screen_pspline": (5000, lambda fit, _: screen_nonlinearity(fit, spline="pspline")),
    "screen_by_ratios": (5000, lambda fit, _: screen_nonlinearity(fit, "likelihood_ratio")),
    "screen_poisson": (5000, screen_of_counts),
    "metrics_in_folds": (2000, lambda fit, data: metrics(fit, data, loo=10, progress=False)),
    "bootstrap": (1000, resampling()),
    "bootstrap_parametric": (1000, resampling(kind="parametric")),
}
CASES = {
    **{
        f"{name}_{size}": case(subjects, work)
        for name, (many, work) in WORK.items()
        for size, subjects in {"small": 30, "large": many}.items()
    },
    "leave_one_out": case(50, lambda fit, _: metrics(fit, loo=True, progress=False)),
}
