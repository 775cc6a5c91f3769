"""Correlation along time that the model leaves in its residuals."""

from typing import ClassVar

import attrs
import numpy as np
from scipy import special

from longmix import LongmixError
from longmix.interfaces import Finding
from longmix.parameters import Floats
from longmix_diagnostics._evidence import Check, Evidence
from longmix_diagnostics._panel import Panel

LAGS = 10
LEAST_PAIRS = 20


def lag_products(values: Floats, panel: Panel, lags: int) -> tuple[Floats, Floats]:
    """For each lag, the sum of products less its mean, and those sums' covariance, when each
    subject's values are shuffled. So a subject's level and spread play no part.
    """
    order, start = panel.sorted
    sizes = np.diff(start)
    pairs = np.maximum(sizes - np.arange(1, lags + 1)[:, None], 0) * (sizes > 2)
    pairs = pairs[pairs.sum(axis=1) >= LEAST_PAIRS].astype(float)
    if not len(pairs):
        raise LongmixError(
            f"It needs {LEAST_PAIRS} pairs of neighbouring rows, in subjects with three or more."
        )
    x = values[order]
    x = (x - np.repeat(np.add.reduceat(x, start[:-1]) / sizes, sizes)) * np.repeat(sizes > 2, sizes)
    subject, steps = np.repeat(np.arange(len(sizes)), sizes), range(1, len(pairs) + 1)
    sums = np.array([(x[:-k] * (subject[:-k] == subject[k:])) @ x[k:] for k in steps])

    # The means of x1 x2, x1^2 x2^2, x1^2 x2 x3 and x1 x2 x3 x4 over distinct rows of a subject.
    s2, s4 = (np.add.reduceat(power, start[:-1]) for power in (x * x, (x * x) ** 2))
    two, three, four = np.cumprod(np.maximum(sizes - np.arange(4.0)[:, None], 1), axis=0)[1:]
    m11, m22 = -s2 / two, (s2**2 - s4) / two
    m211, m1111 = (2 * s4 - s2**2) / three, (3 * s2**2 - 6 * s4) / four * (sizes > 3)
    covariance = (pairs * (m1111 - m11**2)) @ pairs.T + np.diag(pairs @ (m22 - 2 * m211 + m1111))
    # Two pairs, of lags j and k, share a row in this many ways.
    lag, (distinct, which) = np.array(steps), np.unique(sizes, return_inverse=True)
    spans = np.array([np.maximum.outer(lag, lag), np.add.outer(lag, lag)])[..., None]
    covariance += 2 * np.maximum(distinct - spans, 0).sum(axis=0) @ np.bincount(which, m211 - m1111)
    return sums - pairs @ m11, covariance


def _advice(evidence: Evidence, found: str) -> str:
    if not evidence.design.serial:
        return f"{found}: add a serial term such as {evidence.panel.example}."
    label = evidence.design.serial[0].term.label
    remedies = "nugget=True, a random effect, a richer structure, or a curve in time"
    return f"{found} beside {label}: try {remedies}."


def _neighbours(evidence: Evidence, values: Floats, what: str) -> Finding:
    excess, variance = lag_products(values, evidence.panel, 1)
    if not variance[0, 0] > 1e-9:
        raise LongmixError("The residuals do not vary within any subject.")
    z = float(excess[0] / variance[0, 0] ** 0.5)
    found = f"{what} next to each other in {evidence.panel.name} "
    found += "are alike" if z > 0 else "alternate"
    return Finding(z, float(2 * special.ndtr(-abs(z))), _advice(evidence, found))


@attrs.frozen
class Lag1(Check):
    """The correlation of neighbouring residuals, as z."""

    category: ClassVar = "autocorrelation"

    def examine(self, evidence: Evidence) -> Finding:
        return _neighbours(evidence, evidence.residuals, "Residuals")


@attrs.frozen
class Runs(Check):
    """Runs of one sign within subjects, as z: positive for too few."""

    category: ClassVar = "autocorrelation"

    def examine(self, evidence: Evidence) -> Finding:
        return _neighbours(evidence, np.sign(evidence.residuals), "The signs of residuals")


@attrs.frozen
class LjungBox(Check):
    """The first lags together, as chi-squared."""

    category: ClassVar = "autocorrelation"

    def examine(self, evidence: Evidence) -> Finding:
        excess, covariance = lag_products(evidence.residuals, evidence.panel, LAGS)
        values, vectors = np.linalg.eigh(covariance)
        kept = values > 1e-2 * values[-1]  # all lags together have a fixed sum
        statistic = float((excess @ vectors[:, kept]) ** 2 @ (1 / values[kept]))
        found = f"Residuals are correlated along {evidence.panel.name}"
        p_value = float(special.chdtrc(kept.sum(), statistic))
        return Finding(statistic, p_value, _advice(evidence, found))


CHECKS: dict[str, type[Check]] = {"lag1": Lag1, "ljung_box": LjungBox, "runs": Runs}
