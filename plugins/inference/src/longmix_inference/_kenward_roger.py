"""Kenward and Roger's (1997) covariance and F test: the linear variant, on the expected
information. It does not depend on how the covariance is parameterized.
"""

from typing import NamedTuple

import numpy as np

from longmix import Fit, LongmixError
from longmix.optimize import STEP
from longmix.parameters import Floats
from longmix_inference._checks import check_no_smooths, gaussian_solution, kept
from longmix_inference._information import sums

NUDGE = 3e-3  # over the root of the number of rows, an SD that changes V^-1 by 1e-5 at most
UNINFORMED = 1e-7  # an eigenvalue of the information, scaled to a unit diagonal


class Adjustment(NamedTuple):
    root: Floats
    """Of the unadjusted covariance. On its scale that covariance is the identity."""
    slopes: Floats
    """On that scale, its change along uncorrelated parameters with a variance of 1."""
    inflation: Floats
    """On that scale, the adjusted covariance."""


def _adjustment(fit: Fit) -> Adjustment:
    return Adjustment(*_matrices(fit))


@kept("kenward-roger")
def _matrices(fit: Fit) -> list[Floats]:
    solution = gaussian_solution(fit, "The Kenward-Roger method", "Leave df= out for z tests.")
    check_no_smooths(fit, "The Kenward-Roger method")
    if fit.method != "reml":
        raise LongmixError(
            "The Kenward-Roger method rests on REML estimates, and this fit is by ML. Fit again "
            "with method='reml', or use df='satterthwaite'."
        )
    likelihood, root, p = solution.model, solution.root, len(solution.coef)
    if not p:
        return [root, np.empty((0, 0, 0)), root]
    covariance, data = likelihood.covariance, likelihood.data

    # A variance estimated as zero is still uncertain, but V has no slope in its root there.
    x, unit = solution.x.copy(), covariance.residual_variance(solution.x) ** 0.5
    steps = STEP * np.where(covariance.roots, np.maximum(np.abs(x), unit), 1.0)
    nudge = NUDGE * unit / fit.n_obs**0.5
    vanished = [j for j in covariance.variances if abs(x[j]) < nudge]
    x[vanished], steps[vanished] = nudge, nudge / 2
    columns = data.columns[:, :p] @ (data.triangle[:p, :p] @ root / likelihood.unit)
    parts = sums(data.factor(x), columns, steps)

    diagonal = parts.information.diagonal()
    counted = (~covariance.boundary(solution.x) | (covariance.roots > 0)) & (diagonal > 0)
    scale = np.zeros(len(x))
    scale[counted] = diagonal[counted] ** -0.5
    values, vectors = np.linalg.eigh(parts.information * np.outer(scale, scale))
    informed = values > UNINFORMED
    directions = scale[:, None] * vectors[:, informed] / np.sqrt(values[informed])
    slopes = np.tensordot(directions.T, parts.slopes, 1)
    inflation = np.eye(p) + 2 * (parts.weighted(directions) - (slopes @ slopes).sum(axis=0))
    return [root, slopes, (inflation + inflation.T) / 2]


def adjusted_vcov(fit: Fit, /) -> Floats:
    root, _, inflation = _adjustment(fit)
    return root @ inflation @ root.T


class KenwardRoger:
    vcov = "kenward-roger"

    def __call__(self, fit: Fit, contrasts: Floats, /) -> tuple[Floats, Floats]:
        adjustment = _adjustment(fit)
        scaled = contrasts @ adjustment.root
        variance = ((scaled @ adjustment.inflation) * scaled).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled /= np.linalg.norm(scaled, axis=1, keepdims=True)
            slopes = np.array([((scaled @ s) * scaled).sum(axis=1) for s in adjustment.slopes])
            df = 2 / (slopes.reshape(-1 if slopes.size else 0, len(scaled)) ** 2).sum(axis=0)
        return df, variance

    def joint(self, fit: Fit, contrasts: Floats, /) -> tuple[float, float]:
        """The denominator df, and the multiplier of F, that match its first two moments."""
        adjustment, q = _adjustment(fit), len(contrasts)
        basis = np.linalg.qr((contrasts @ adjustment.root).T)[0]
        slopes = basis.T @ adjustment.slopes @ basis
        a1, a2 = (np.trace(slopes, axis1=1, axis2=2) ** 2).sum(), (slopes**2).sum()
        if a1 > (1 - 1e-7) * q * a2:  # one stratum: F is exact, and the formula is 0/0 at 2 df
            return 2 * q / a2, 1.0
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        shrink = 1 - a2 / q
        rho = (1 + c1 * b) * shrink**2 / (q * (1 - c2 * b) ** 2 * (1 - c3 * b))
        df = 4 + (q + 2) / (q * rho - 1)
        return df, shrink * df / (df - 2)
