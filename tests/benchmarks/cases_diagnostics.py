"""Timing cases for checks, influence, plots and the report."""

import functools
import io

import numpy as np
import pandas as pd

import longmix
from longmix_diagnostics import CATEGORIES


def panel(subjects, scale):
    rng, subjects = np.random.default_rng(0), max(int(subjects * scale), 10)
    ids, t = np.divmod(np.arange(subjects * 10), 10)
    data = pd.DataFrame({"id": ids, "t": t, "arm": pd.Categorical(ids % 2)})
    data["x"] = rng.normal(size=len(ids))
    eta = 0.5 * data.x + 0.05 * t + 0.7 * rng.normal(size=subjects)[ids]
    return data.assign(y=eta + rng.normal(size=len(ids)), count=rng.poisson(np.exp(eta)))


def case(action, subjects, family="gaussian", x="x", **options):
    def prepare(scale):
        response = "y" if family == "gaussian" else "count"
        formula = f"{response} ~ {x} + t + arm + (1 | id)"
        fit = longmix.fit(formula, panel(subjects, scale), family=family, **options)
        return lambda: action(fit)

    return prepare


def rendered(plot):
    from matplotlib.figure import Figure

    plot(ax=(figure := Figure(layout="constrained")))
    figure.savefig(io.BytesIO(), format="png")


def drawn(kind, *args):
    return lambda fit: rendered(functools.partial(fit.plot, kind, *args))


def ranking(subjects, scale):
    from longmix_selection import rank_structures

    candidates = {"none": None} | {name: f"{name}(t | id)" for name in ("ar1", "ou", "arma11")}
    ranked = rank_structures("y ~ x + (1 | id)", panel(subjects, scale), candidates=candidates)
    return lambda: rendered(ranked.plot)


def checked(category):
    return lambda fit: fit.check_assumptions(category)


def refits(fit):
    return fit.influence(refit=True, progress=False)


SIZES = {"small": 20, "large": 100_000}
PLOTS = ("residuals", "correlation", "trajectories", "subjects", "random_effects", "influence")
CASES = {
    **{f"checks_{size}": case(longmix.Fit.check_assumptions, n) for size, n in SIZES.items()},
    "checks_poisson_small": case(longmix.Fit.check_assumptions, 20, "poisson"),
    "checks_poisson_large": case(longmix.Fit.check_assumptions, 20_000, "poisson"),
    **{
        f"checks_of_{category}_{size}": case(checked(category), n)
        for category in CATEGORIES
        for size, n in SIZES.items()
    },
    **{f"influence_{size}": case(longmix.Fit.influence, n) for size, n in SIZES.items()},
    "influence_by_refits": case(refits, 20),  # a fit for each subject: not linear
    "report_small": case(longmix.Fit.report, 20),
    "report_large": case(longmix.Fit.report, 10_000),
    **{f"plot_{kind}_{size}": case(drawn(kind), n) for kind in PLOTS for size, n in SIZES.items()},
    "plot_means_small": case(drawn("means", "arm"), 20),
    "plot_means": case(drawn("means", "arm"), 10_000),
    "plot_smooths_small": case(drawn("smooths"), 20, x="s(x)"),
    "plot_smooths": case(drawn("smooths"), 10_000, x="s(x)"),
    "plot_path_small": case(drawn("path"), 20, penalty="lasso"),
    "plot_path": case(drawn("path"), 1_000, penalty="lasso"),
    "plot_ranking_small": functools.partial(ranking, 20),
    "plot_ranking": functools.partial(ranking, 10_000),
}
