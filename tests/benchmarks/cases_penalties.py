"""Timing cases for penalties. A path is to cost under ten times `penalty_single_fit`."""

import numpy as np
import pandas as pd

import longmix


def panel(subjects, width, scale):
    rng, subjects = np.random.default_rng(0), max(int(subjects * scale), 20)
    ids, t = np.divmod(np.arange(subjects * 10), 10)
    x = rng.normal(size=(len(ids), width)) + 0.6 * rng.normal(size=(len(ids), 1))
    eta = x[:, :5] @ [1, -0.8, 0.6, -0.5, 0.4] + 0.7 * rng.normal(size=subjects)[ids]
    eta += (0.1 + 0.15 * rng.normal(size=subjects)[ids]) * t
    y = {"y": eta + rng.normal(size=len(ids)), "yes": 1 * (eta > rng.logistic(size=len(ids)))}
    columns = {f"x{j}": column for j, column in enumerate(x.T)}
    return pd.DataFrame({"id": ids, "t": t, **y, **columns}), " + ".join(["t", *columns])


def fitting(formula, subjects, width, **options):
    def prepare(scale):
        data, fixed = panel(subjects, width, scale)
        return lambda: longmix.fit(formula.format(fixed), data, **options).se

    return prepare


SLOPE, INTERCEPT = "y ~ {} + (1 + t | id)", "y ~ {} + (1 | id)"
PATHS = {  # the formula, the subjects and columns of the large case, and the options
    "lasso_path": (SLOPE, 1000, 100, {}),
    "lasso_path_binary": ("yes ~ {} + (1 | id)", 1000, 50, {"family": "binomial"}),
    "mcp_path_ar1": ("y ~ {} + ar1(t | id)", 1000, 50, {"penalty": "mcp"}),
    "lasso_cv": (SLOPE, 200, 20, {"tune": "cv(progress=False)"}),
    "lasso_relaxed": (SLOPE, 1000, 30, {"relax": True}),
    "serial_ridge": ("y ~ {} + ar1(t | id)", 1000, 30, {"penalty": None, "serial_ridge": 5}),
    **{
        f"{name}_path": (SLOPE, 1000, 30, {"penalty": name})
        for name in ("ridge", "elastic_net", "adaptive_lasso", "scad")
    },
}
CASES = {
    "penalty_single_fit": fitting(SLOPE, 1000, 100),
    **{
        name + size: fitting(formula, *shape, **{"penalty": "lasso"} | options)
        for name, (formula, *large, options) in PATHS.items()
        for size, shape in {"": large, "_small": (20, 8)}.items()
    },
    # More rows let a wide path go on to more columns, so these are not linear in the rows.
    "lasso_path_wide": fitting(INTERCEPT, 20, 1000, penalty="lasso", tune="ebic"),
    "ridge_path_wide": fitting(INTERCEPT, 20, 1000, penalty="ridge"),
}
