"""Shares of variance: the intraclass correlation, and Nakagawa and Schielzeth's R-squared.

A term's variance is its mean over the fitted rows (Johnson 2014), so slopes, weights and variances
by visit all count.
"""

from __future__ import annotations

import collections

import numpy as np
import pandas as pd
from scipy import special

from longmix import Fit, LongmixError
from longmix.errors import check_share
from longmix.optimize import STEP, differences
from longmix.parameters import Floats
from longmix.results import wald
from longmix_inference._checks import check_rows, kept, public
from longmix_inference._noted import Noted
from longmix_inference._rows import RowCovariance
from longmix_inference._scales import is_plain, unit_arguments

_THRESHOLD_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def variance_explained(fixed: Floats, latent: float, residual: float) -> pd.Series[float]:
    """Marginal and conditional R-squared of any model.

    Args:
        fixed: the fixed part of the linear predictor on each row.
        latent: the variance of the random terms, averaged over the rows.
        residual: that of the residual, on the same scale.
    """
    explained = float(np.var(fixed, ddof=1))
    shares = np.array([explained, explained + latent]) / (explained + latent + residual)
    return pd.Series(shares, ["marginal", "conditional"], name="r_squared")


def _fixed_part(fit: Fit) -> Floats:
    """With any smooths."""
    design = fit.design
    linear = design.fixed_part(fit.solution.coef)
    if design.spanning:
        linear += np.hstack([p.loadings for p in design.spanning]) @ fit.posterior.spanning_means()
    return linear


def _variances(fit: Fit, theta: Floats) -> tuple[dict[str, float], float, float]:
    """Of each grouping's effects, of the latent serial terms, and of the residual."""
    design, solver = fit.design, fit.solution.solver
    rows, effects = RowCovariance(solver, theta, design), collections.defaultdict[str, float](float)
    for own, (_, z) in rows.loadings.items():
        effects[own.grouping.name] += float(np.vdot(z, z)) / len(z)
    processes = [
        (process.residual, float(sd @ sd) / len(sd)) for process, _, sd, _ in rows.processes
    ]
    serial = sum(variance for is_residual, variance in processes if not is_residual)
    residual = (
        sum(variance for is_residual, variance in processes if is_residual) + rows.noise.mean()
    )
    if not solver.residual:
        residual += _observation_variance(fit, sum(effects.values()) + serial + residual)
    return effects, serial, residual


def _observation_variance(fit: Fit, latent: float) -> float:
    """What the family adds, on the link scale (Nakagawa, Johnson and Schielzeth 2017)."""
    design, family = fit.design, fit.design.model.family
    if not (family.absorbs_intercept or is_plain(fit)):  # thresholds leave the latent scale be
        raise LongmixError(
            "A share of variance needs a mean that follows from the linear predictor alone, but "
            f"that of this {design.model.family_name} model has further parameters. Read "
            "fit.variance_components instead."
        )
    if family.link in _THRESHOLD_VARIANCES and (family.takes_labels or family.row_arguments):
        return _THRESHOLD_VARIANCES[family.link]
    eta = _fixed_part(fit) + (0 if design.offset is None else design.offset)
    arguments, centre = unit_arguments(fit), np.full(len(eta), eta.mean())
    if family.link == "log":  # the log-normal approximation, at the mean of the response
        centre += (eta.var() + latent) / 2
        relative = family.variance(centre, **arguments) / family.mean(centre, **arguments) ** 2
        return float(np.log1p(relative).mean())
    step = STEP * (abs(centre[0]) or 1.0)
    change = family.mean(centre + step, **arguments) - family.mean(centre - step, **arguments)
    return float(np.mean(family.variance(centre, **arguments) * (2 * step / change) ** 2))


@kept("r-squared")
def _r_squared(fit: Fit) -> pd.Series[float]:
    check_rows(fit, "R-squared")
    effects, serial, residual = _variances(fit, fit.solution.theta)
    return variance_explained(_fixed_part(fit), sum(effects.values()) + serial, residual)


@public
def r_squared(fit: Fit) -> pd.Series[float]:
    """The share of variance explained by the fixed effects, and with the random ones."""
    return _r_squared(fit).copy()


@public
def icc(fit: Fit, *, level: float = 0.95) -> pd.DataFrame:
    """Each grouping's share of the variance that the fixed effects leave, and their total.

    Intervals are by the delta method on the logit scale.
    """
    check_share("level", level)
    table, model = _shares(fit), fit.design.model
    estimate, se = table.to_numpy().T
    logit = wald(special.logit(estimate), se / (estimate * (1 - estimate)), se * np.inf, level)
    limits = {name: special.expit(logit[name].to_numpy()) for name in ("lower", "upper")}
    latent = f"On the {model.family.link} scale." * (model.family.link != "identity")
    return Noted(table.assign(**limits), [latent, *fit.warnings])


@kept("icc")
def _shares(fit: Fit) -> pd.DataFrame:
    check_rows(fit, "The ICC")
    solution, covariance = fit.solution, fit.solution.solver.covariance
    if not covariance.effects:
        raise LongmixError(
            "The ICC is the share of variance due to random effects, and the model has none. For "
            "a serial term, fit.correlation() gives the correlations within a subject."
        )

    def shares(theta: Floats) -> Floats:
        effects, serial, residual = _variances(fit, theta)
        own = np.array([*effects.values(), sum(effects.values())])
        return own / (own[-1] + serial + residual)

    theta, estimate = solution.theta, shares(solution.theta)
    se = np.full(len(estimate), np.nan)
    steps = STEP * np.where((covariance.roots > 0) & (theta != 0), np.abs(theta), 1.0)
    slopes = differences(shares, theta, steps)
    null = solution.undetermined()
    estimate[(np.abs(null @ slopes) > 1e-5 * np.abs(null) @ np.abs(slopes)).any(axis=0)] = np.nan
    if fit.design.model.spec.se:
        se = np.sqrt(np.abs((slopes * (solution.theta_vcov() @ slopes)).sum(axis=0)))
        se[~((estimate > 0) & (estimate < 1))] = np.nan
    names = [*dict.fromkeys(effects.grouping.name for effects in covariance.effects), "total"]
    table = pd.DataFrame({"estimate": estimate, "se": se}, pd.Index(names, name="group"))
    return table.iloc[: 1 if len(table) == 2 else None]
