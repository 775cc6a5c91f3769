"""Information criteria and prediction errors. For each of them, less is better."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from longmix.parameters import Floats
from longmix_resampling._arguments import one_of

CRITERIA = ("aic", "bic", "ebic", "gcv")


def criteria(
    loglik: float,
    df: float,
    n: int,
    *,
    selected: int = 0,
    candidates: int = 0,
    gamma: float = 0.5,
) -> dict[str, float]:
    """AIC, BIC, the extended BIC for `selected` of `candidates` columns, and GCV.

    GCV is v / (1 - df / n)^2, where v = exp(-2 loglik / n) / (2 pi e) is the mean squared residual
    of a linear model, and is positive for any other.
    """
    models = math.lgamma(candidates + 1) - math.lgamma(selected + 1)
    models -= math.lgamma(candidates - selected + 1)
    bic = -2 * loglik + df * math.log(n)
    variance = math.exp(min(-2 * loglik / n - 1, 700)) / (2 * math.pi)
    return {
        "aic": -2 * loglik + 2 * df,
        "bic": bic,
        "ebic": bic + 2 * gamma * models,
        "gcv": variance / (1 - df / n) ** 2 if df < n else math.inf,
    }


def _percent(error: Floats, size: Floats) -> Floats:
    """An exact prediction errs by 0%, also of a zero."""
    with np.errstate(divide="ignore"):
        return 100 * np.divide(np.abs(error), size, out=np.zeros(len(error)), where=error != 0)


_LOSSES: Mapping[str, Callable[[Floats, Floats], Floats]] = {
    "mse": lambda y, mean: (y - mean) ** 2,
    "rmse": lambda y, mean: (y - mean) ** 2,
    "mae": lambda y, mean: np.abs(y - mean),
    "mape": lambda y, mean: _percent(y - mean, np.abs(y)),
    "smape": lambda y, mean: _percent(y - mean, (np.abs(y) + np.abs(mean)) / 2),
}
ERRORS = tuple(_LOSSES)


def prediction_error(
    metric: str, observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> float:
    """One of `ERRORS`. MAPE is infinite where a zero is observed but not predicted."""
    metric = one_of("metric", metric, ERRORS)
    losses = _LOSSES[metric](np.asarray(observed, float), np.asarray(predicted, float))
    mean = float(np.average(losses, weights=None if weights is None else np.asarray(weights)))
    return math.sqrt(mean) if metric == "rmse" else mean
