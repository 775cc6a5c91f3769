"""The tables of a fit."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.special import stdtr, stdtrit

from longmix.interfaces import Solution
from longmix.optimize import differences
from longmix.parameters import Floats
from longmix.solver import Component, Posterior

STEP = 1e-5


def wald(estimate: Floats, se: Floats, df: Floats, level: float) -> pd.DataFrame:
    """t tests and intervals; z ones where df is infinite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / se
    half = se * stdtrit(df, (1 + level) / 2)
    columns = {"estimate": estimate, "se": se, "df": df, "statistic": statistic}
    columns |= {"p_value": 2 * stdtr(df, -np.abs(statistic))}
    return pd.DataFrame(columns | {"lower": estimate - half, "upper": estimate + half})


def ratios(tests: pd.DataFrame) -> pd.DataFrame:
    """The estimates and intervals of `wald`, exponentiated."""
    with np.errstate(over="ignore"):
        table = tests[["estimate", "lower", "upper"]].apply(np.exp)
    return table.rename(columns={"estimate": "ratio"}).assign(p_value=tests["p_value"])


def _jacobian(solution: Solution) -> tuple[Floats, Floats]:
    """Each reported parameter's change per unit of each coordinate, and those units."""
    covariance, theta = solution.solver.covariance, solution.theta
    least = covariance.residual_variance(theta) ** 0.5 or 1.0
    units = np.where(covariance.roots, np.where(theta == 0, least, np.abs(theta)), 1.0)

    def report(x: Floats) -> Floats:
        return np.array([row.estimate for row in covariance.report(x)])

    jacobian = differences(report, theta, STEP * units).T * units
    return np.where(covariance.boundary(theta), 0.0, np.nan_to_num(jacobian)), units


def _moves(solution: Solution, jacobian: Floats, units: Floats) -> NDArray[np.bool_]:
    """Which reported parameters change along a direction that the data leave open."""
    null = solution.undetermined() / units
    null /= np.linalg.norm(null, axis=1, keepdims=True)
    size = np.linalg.norm(jacobian, axis=1)
    return (np.linalg.norm(jacobian @ null.T, axis=1) > 1e-5 * size) & _varies(solution, size)


def _varies(solution: Solution, size: Floats) -> NDArray[np.bool_]:
    """False for a value that is fixed, or held at a limit: its differences are rounding."""
    estimates = [row.estimate for row in solution.solver.covariance.report(solution.theta)]
    return size > 1e-8 * np.abs(estimates)


def undetermined(solution: Solution) -> list[str]:
    if not len(solution.undetermined()):
        return []
    rows = solution.solver.covariance.report(solution.theta)
    moves = _moves(solution, *_jacobian(solution))
    return [
        f"{row.parameter} of {row.term}" for row, open_ in zip(rows, moves, strict=True) if open_
    ]


def variance_components(solution: Solution, *, se: bool) -> pd.DataFrame:
    """Standard errors are by the delta method; a value on a boundary has none."""
    rows = solution.solver.covariance.report(solution.theta)
    table = pd.DataFrame(rows, columns=list(Component._fields)).astype({"estimate": float})
    if not rows:
        return table.assign(se=np.nan)
    jacobian, units = _jacobian(solution)
    moves, errors = _moves(solution, jacobian, units), np.full(len(rows), np.nan)
    if se:
        slopes = jacobian / units
        errors = np.sqrt(np.abs(((slopes @ solution.theta_vcov()) * slopes).sum(axis=1)))
        errors[moves | ~_varies(solution, np.linalg.norm(jacobian, axis=1))] = np.nan
    return table.assign(estimate=table["estimate"].mask(moves), se=errors)


def random_effects(posterior: Posterior, *, se: bool) -> pd.DataFrame:
    tables = []
    for effects in posterior.solver.covariance.effects:
        means = posterior.effect_means(effects)
        variances = np.full(means.shape, np.nan)
        if se:
            variances = posterior.effect_covariances(effects).diagonal(axis1=1, axis2=2)
        columns = {
            "group": effects.grouping.name,
            "level": effects.grouping.labels().repeat(len(effects.names)),
            "term": pd.Index(effects.names)[np.tile(np.arange(len(effects.names)), len(means))],
            "estimate": means.ravel(),
            "se": np.sqrt(np.maximum(variances, 0)).ravel(),
        }
        tables.append(pd.DataFrame(columns))
    if not tables:
        return pd.DataFrame(columns=["group", "level", "term", "estimate", "se"])
    return pd.concat(tables, ignore_index=True)
