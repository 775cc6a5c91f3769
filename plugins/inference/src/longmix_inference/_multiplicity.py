"""p-values and intervals that hold for a family of t statistics together."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy.interpolate import CubicSpline
lazy from scipy.optimize.elementwise import find_root
lazy from scipy.stats import qmc

from longmix import LongmixError
from longmix.parameters import Floats

Tail = Callable[[Floats, Floats], Floats]
"""P(max |T| > t), given t and the df."""

ADJUSTMENTS = ("tukey", "dunnett", "holm", "bonferroni", "none")
DIRECTIONS = 2**16
BINS = 96
MAX_DUNNETT = 500  # contrasts in a family: each costs a product with all directions
LARGE_DF = 1e7  # stands for infinity


def adjust_family(
    table: pd.DataFrame, rows: Any, method: str, level: float, contrasts: Floats, vcov: Floats
) -> None:
    """Replace p_value, lower and upper in some rows of a Wald table.

    `contrasts` are those rows' weights for coefficients with the covariance `vcov`.
    """
    present = table["p_value"].notna().to_numpy()[rows]
    rows, size = rows[present], int(present.sum())
    if method == "none" or size < 2:
        return
    if method == "dunnett" and size > MAX_DUNNETT:
        raise LongmixError(
            f"Dunnett's method takes up to {MAX_DUNNETT} contrasts together, and there are "
            f"{size:,}. Give adjust='holm'."
        )
    estimate, se, df, statistic, raw = (
        table[name].to_numpy()[rows] for name in ("estimate", "se", "df", "statistic", "p_value")
    )
    p, critical = np.minimum(size * raw, 1), -special.stdtrit(df, (1 - level) / (2 * size))
    if method == "holm":
        order = np.argsort(raw)
        p[order] = np.minimum(np.maximum.accumulate(raw[order] * np.arange(size, 0, -1)), 1)
    elif method != "bonferroni":
        if method == "tukey":  # the fewest means that have this many pairs
            tail = _range(math.ceil((1 + math.sqrt(1 + 8 * size)) / 2))
        else:
            tail = _maximum(contrasts[present] @ np.nan_to_num(vcov) @ contrasts[present].T)
        df = np.minimum(df, LARGE_DF)
        p = np.clip(tail(np.abs(statistic), df), raw, p)
        critical = find_root(
            lambda t, df: np.log(tail(t, df) / (1 - level)),
            (-0.99 * special.stdtrit(df, (1 - level) / 2), 1.5 * critical),
            args=(df,),
            tolerances={"xrtol": 1e-7},
        ).x
    limits = np.column_stack([p, estimate - critical * se, estimate + critical * se])
    table.loc[table.index[rows], ["p_value", "lower", "upper"]] = limits


@functools.lru_cache(maxsize=32)
def _range(means: int) -> Tail:
    """The studentized range over the root of 2. SciPy's takes a second for each quantile."""
    # The largest of the normal means is z, and not all the others are within w of it.
    w = np.linspace(0, 50, 1001)[:, None]
    z = w / 2 + np.linspace(-9, 9, 181)
    below = special.log_ndtr(z)
    with np.errstate(divide="ignore"):
        spread = -np.expm1((means - 1) * np.log1p(-np.exp(special.log_ndtr(z - w) - below)))
    density = np.exp((means - 1) * below - z * z / 2) * (means / np.sqrt(2 * np.pi))
    log_normal_tail = CubicSpline(w[:, 0], np.log(np.trapezoid(density * spread, z)))

    def tail(t: Floats, df: Floats) -> Floats:
        """The trapezoidal rule in the log of the estimated SD, about the integrand's mode."""
        t, df = t[..., None], df[..., None]
        width = df**-0.5
        centre = -np.log1p(t * t / df) / 2
        low, high = centre - 6 * width - 20 * width**2, np.log1p(6.5 * width)
        u = low + (high - low) * np.linspace(0, 1, 401)
        half = df / 2
        constant = np.log(2) + half * (np.log(half) - 1) - special.gammaln(half)
        log_density = constant + half * (2 * u - np.expm1(2 * u))
        reach = np.minimum(np.sqrt(2) * t * np.exp(u), w[-1, 0])
        return np.trapezoid(np.exp(log_density + log_normal_tail(reach)), u)

    return tail


@functools.lru_cache(maxsize=4)
def _directions(dimension: int) -> Floats:
    points = qmc.Sobol(dimension, rng=0).random(DIRECTIONS) + 2.0**-31
    normals = special.ndtri(points)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _maximum(covariance: Floats) -> Tail:
    """The multivariate t, of any rank d. Along a direction on which the largest statistic has the
    slope h, P(max |T| > t) = P(F(d, df) > t^2 / (d h^2)); fixed Sobol directions average that.
    """
    sd = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    root = (vectors * np.sqrt(np.abs(values)))[:, values > 1e-10][:, ::-1]
    rank = root.shape[1]
    slopes = functools.reduce(np.maximum, (np.abs(_directions(rank) @ row) for row in root))
    # Each narrow bin of slopes becomes two points with its mean and variance.
    bins = ((slopes - slopes.min()) * (BINS / (np.ptp(slopes) or 1.0))).astype(int)
    counts = np.bincount(bins)
    mean, square = (
        np.bincount(bins, h)[counts > 0] / counts[counts > 0] for h in (slopes, slopes**2)
    )
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    nodes = np.concatenate([mean - spread, mean + spread])
    weights = np.tile(counts[counts > 0], 2) / (2 * DIRECTIONS)
    return lambda t, df: (
        special.fdtrc(rank, df[..., None], (t[..., None] / nodes) ** 2 / rank) @ weights
    )


def adjustment_note(method: str, family: str) -> str:
    if method == "none":
        return "p-values and intervals are not adjusted for multiplicity."
    intervals = (
        "p-values (and Bonferroni intervals)" if method == "holm" else "p-values and intervals"
    )
    return f"{method.capitalize()} {intervals} for {family}."
