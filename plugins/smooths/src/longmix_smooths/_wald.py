"""Tests that a penalized curve is zero, given the strengths."""

import math

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import chdtrc, fdtrc, ndtr, roots_sh_jacobi

from longmix.native import Columns
from longmix.parameters import Floats

NODES = 48
VANISHED = 1e-8  # effective df
NEGLIGIBLE = 1e-14  # of the largest eigenvalue


def curve_test(
    columns: Floats, coef: Floats, covariance: Floats, rank: float, df: float
) -> tuple[float, float]:
    """Wood's statistic of fractional rank, whose mean is about that for a zero curve, and its p.

    It uses the leading principal components of the curve's values on the rows. `df` is that of the
    estimated scale, or infinite.
    """
    triangle = Columns(list(columns.T)).triangle()
    variances, vectors = np.linalg.eigh(triangle @ covariance @ triangle.T)
    usable = np.flatnonzero(variances > NEGLIGIBLE * variances[-1])[::-1]
    if not len(usable):
        return 0.0, 1.0
    z = vectors[:, usable].T @ (triangle @ coef) / np.sqrt(variances[usable])
    rank = min(max(rank, 1.0), len(z))
    whole, part = int(rank), rank % 1
    statistic = float(z[:whole] @ z[:whole])
    if not part:
        return statistic, float(_survival(np.array(statistic), whole, df))
    # The next component counts in part. Its sign is arbitrary, so both are averaged.
    statistic += part * z[whole] ** 2
    mixed = math.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
    tails = [tail(statistic + sign * mixed, whole, part, df) for sign in (1, -1)]
    return statistic, sum(tails) / 2


def tail(statistic: float, whole: int, part: float, df: float) -> float:
    """P(chi2(whole - 1) + a chi2(1) + b chi2(1) > statistic * chi2(df) / df), where a and b give
    the sum the mean and variance of a chi-square on whole + part df.

    The sum is a chi2(whole + 1) times an independent weight, which depends on the share of the
    last two squares (a beta variable) and on their angle (a uniform one).
    """
    a = (1 + part + math.sqrt(1 - part * part)) / 2
    angle = (np.arange(NODES) + 0.5) * (math.pi / 2 / NODES)
    pair = a * np.cos(angle) ** 2 + (1 + part - a) * np.sin(angle) ** 2
    share, mass = np.ones(1), np.ones(1)
    if whole > 1:
        share, mass = roots_sh_jacobi(NODES, (whole - 1) / 2, 1.0)
    weight = 1 + share[:, None] * (pair - 1)
    tails = _survival(max(statistic, 0.0) / weight, whole + 1, df)
    return float(mass @ tails.mean(axis=1) / mass.sum())


def shrunken_test(coef: Floats, covariance: Floats, df: float) -> tuple[float, float]:
    """For a curve with one strength and no free columns, which can shrink to nothing.

    In units of their prior SDs, coefficients with the covariance C have the statistic
    coef' C^-1 coef. For a zero curve it is a sum of squares, weighted by I - C's eigenvalues.
    """
    left, vectors = np.linalg.eigh(covariance)
    weights = (1 - left).clip(0)
    if weights[0] < VANISHED:
        return 0.0, 1.0
    statistic = float(((vectors.T @ coef) ** 2 / left.clip(NEGLIGIBLE)).sum())
    return statistic, weighted_tail(statistic, weights, df)


def weighted_tail(statistic: float, weights: Floats, df: float) -> float:
    """P(sum of weights * chi2(1) > statistic * chi2(df) / df), by the saddlepoint method."""
    df, largest = min(df, 1e10), weights.max()
    statistic = min(statistic, 1e12 * largest)
    if statistic <= 1e-9 * largest:
        return 1.0
    scales, counts = np.append(weights, -statistic / df) / largest, np.append(weights**0, df)
    least = max(0.5 / scales[-1], -len(weights) * largest / statistic)
    saddle = brentq(
        lambda s: counts @ (scales / (1 - 2 * s * scales)), least * (1 - 1e-9), 0.5 - 1e-15
    )
    if abs(saddle) < 1e-3:  # at the mean the formula is 0 / 0, and skewness gives its limit
        variance = 2 * counts @ scales**2
        z = counts @ scales / variance**0.5
        return float(ndtr(z - 8 * counts @ scales**3 / (6 * variance**1.5)))
    root = math.copysign(math.sqrt(counts @ np.log1p(-2 * saddle * scales)), saddle)
    spread = saddle * math.sqrt(2 * counts @ (scales / (1 - 2 * saddle * scales)) ** 2)
    return float(ndtr(-root - math.log(spread / root) / root))


def _survival(statistic: Floats, rank: int, df: float) -> Floats:
    return chdtrc(rank, statistic) if math.isinf(df) else fdtrc(rank, df, statistic / rank)
