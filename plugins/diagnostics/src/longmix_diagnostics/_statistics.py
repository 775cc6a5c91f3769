"""Tests that several checks apply to independent residuals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
lazy from scipy.stats import shapiro

from longmix import LongmixError
from longmix.interfaces import Finding
from longmix.parameters import Floats

SHAPIRO_ROWS = 5_000
REACH = 2.5  # SDs at which a covariate is clipped, so that no few rows decide a test


def f_test(explained: float, df: int, rest: float, rest_df: int) -> tuple[float, float]:
    if df < 1 or rest_df < 2 or not rest > 1e-12 * explained:
        raise LongmixError("Too few rows are left to compare with.")
    statistic = explained / df / (rest / rest_df)
    return float(statistic), float(special.fdtrc(df, rest_df, statistic))


def one_way(values: Floats, codes: NDArray[Any]) -> tuple[float, float]:
    """The F test of equal means in the groups."""
    counts, centred = np.bincount(codes), values - values.mean()
    between = float(np.bincount(codes, centred) ** 2 @ (1 / np.maximum(counts, 1)))
    groups = int(np.count_nonzero(counts))
    return f_test(between, groups - 1, centred @ centred - between, len(values) - groups)


def regression(values: Floats, columns: Sequence[Floats]) -> tuple[float, float]:
    """The F test of some columns beside a constant."""
    matrix, centred = np.array([x - x.mean() for x in columns]), values - values.mean()
    moments = matrix @ centred
    slopes, _, rank, _ = np.linalg.lstsq(matrix @ matrix.T, moments, rcond=1e-9)
    explained = float(slopes @ moments)
    return f_test(explained, int(rank), centred @ centred - explained, len(values) - int(rank) - 1)


def standardized(values: Floats) -> Floats:
    return (values - values.mean()) / values.std()


def clipped(values: Floats) -> Floats:
    return standardized(values).clip(-REACH, REACH)


def normality(values: Floats) -> tuple[float, float, str]:
    """Shapiro and Wilk's test, or Jarque and Bera's where it ends; and the departure in words."""
    z = standardized(values)
    skewness, kurtosis = float((z * z) @ z) / len(z), float((z * z) @ (z * z)) / len(z) - 3
    shape = "heavy-tailed" if kurtosis > 0 else "light-tailed or in clumps"
    if skewness**2 > abs(kurtosis) / 3:  # a gamma has 2/3, two equal tails 0
        shape = f"skewed to the {'right' if skewness > 0 else 'left'}"
    if len(z) > SHAPIRO_ROWS:
        statistic = len(z) * (skewness**2 + kurtosis**2 / 4) / 6
        return statistic, float(special.chdtrc(2, statistic)), shape
    found = shapiro(z)
    return float(found.statistic), float(found.pvalue), shape


def strongest(findings: Sequence[Finding]) -> Finding:
    """The one with the least p-value, which is multiplied by their number (Bonferroni)."""
    best = min(findings, key=lambda finding: finding.p_value)
    return Finding(best.statistic, min(1.0, best.p_value * len(findings)), best.advice)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    names = sorted(p_values, key=p_values.__getitem__)
    scaled = [min(1.0, p_values[name] * (len(names) - at)) for at, name in enumerate(names)]
    return dict(zip(names, np.maximum.accumulate(scaled).tolist(), strict=True))
