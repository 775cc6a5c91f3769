"""Errors, R-squareds and criteria of a fit, in and out of sample."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix.design import Design
from longmix.parameters import Floats
from longmix_inference import Noted, r_squared
from longmix_resampling import (
    CRITERIA,
    ERRORS,
    Folds,
    HeldOut,
    Seed,
    criteria,
    fit_again,
    prediction_error,
    require_rows,
    spec_for_folds,
)

ROWS = (
    *("n_obs", *ERRORS, "r2_predictive", "r2_marginal", "r2_conditional"),
    *("loglik", "loglik_se", "df", "effective_df", *CRITERIA, "looic", "waic"),
)
NO_WAIC = "WAIC needs posterior draws, which a likelihood fit lacks. loo=True measures its target."
NO_DF = (
    "The effective df of a penalty whose shape depends on the data has no closed form. df, which "
    "the criteria use, counts the coefficients in use."
)
INSTEAD = "Leave loo= out, and use AIC or BIC."


def metrics(
    fit: Fit,
    newdata: Any = None,
    *,
    loo: bool | int = False,
    retune: bool = False,
    seed: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A row for each metric; the column "fitted", and as asked for "new" and "loo".

    Args:
        fit: with its rows.
        newdata: rows with a response. Their errors are those of conditional predictions; their
            log-likelihood takes their groups as new ones.
        loo: True refits without each independent group in turn, a count without each of that
            many folds. Errors are then those of population means.
        retune: whether each of those refits tunes a penalty's strength again, or keeps the fit's.
        seed: of the folds.
        n_jobs, progress: as for `longmix_resampling.seeded_map`.
    """
    require_rows(fit, "metrics()")
    if retune and loo is False:
        raise LongmixError("retune= describes the refits of loo=. Add loo=True, or leave it out.")
    columns = {"fitted": _errors(_rows(fit.design, fit.fitted)) | _of_fit(fit)}
    if newdata is not None:
        new = HeldOut(fit.design, newdata)
        columns["new"] = _errors(_rows(new.design, fit.predict(newdata)))
        columns["new"] |= {"loglik": _log_likelihood(new, fit), "n_obs": new.n_obs}
    if loo is not False:
        folds = Folds.of(fit.design, None if loo is True else loo, seed, instead=INSTEAD)
        columns["loo"] = _left_out(fit, folds, retune, n_jobs, progress)
    concave = getattr(fit.design.model.penalty, "by_information", False)
    columns["fitted"]["effective_df"] = math.nan if concave else fit.n_parameters
    table = pd.DataFrame(columns, pd.Index(ROWS, name="metric"), dtype=float)
    return Noted(table, [NO_DF * concave, NO_WAIC])


def _rows(design: Design, predicted: pd.Series[float]) -> Floats:
    """Response, prediction and weight, where the response is one known number."""
    values = predicted.to_numpy()[design.used.positions]
    weights = np.ones(design.n_obs) if design.weights is None else design.weights
    return np.array([design.response.values, values, weights])[:, ~design.response.bounded]


def _errors(rows: Floats) -> dict[str, float]:
    observed, predicted, weights = rows
    if not len(observed):
        return {}
    found = {name: prediction_error(name, observed, predicted, weights) for name in ERRORS}
    total = np.average((observed - np.average(observed, weights=weights)) ** 2, weights=weights)
    return found | {"r2_predictive": 1 - found["mse"] / total if total else math.nan}


def _of_fit(fit: Fit) -> dict[str, float]:
    counts, path = {}, fit.details.get("penalty")
    if names := list(getattr(path, "penalized", ())):
        counts = {"selected": int(np.count_nonzero(fit.coef[names])), "candidates": len(names)}
    found = {"n_obs": fit.n_obs, "loglik": fit.loglik, "df": fit.n_parameters}
    found |= criteria(fit.loglik, fit.n_parameters, fit.n_obs, **counts)
    with contextlib.suppress(LongmixError):  # a family whose mean is not its inverse link has none
        found |= r_squared(fit).add_prefix("r2_").to_dict()
    return found


def _log_likelihood(rows: HeldOut, fit: Fit) -> float:
    return math.nan if math.isnan(fit.loglik) else rows.log_likelihood(fit)


def _left_out(
    fit: Fit, folds: Folds, retune: bool, n_jobs: int | None, progress: bool
) -> dict[str, float]:
    spec = spec_for_folds(fit, retune=retune)

    def score(training: pd.DataFrame, rest: pd.DataFrame) -> tuple[float, Floats]:
        refit = fit_again(spec, training)
        rows = HeldOut(refit.design, rest)
        return _log_likelihood(rows, refit), _rows(rows.design, refit.predict(rest, "marginal"))

    scores = folds.map(score, n_jobs=n_jobs, progress=progress).complete("folds")
    logliks = np.array([loglik for loglik, _ in scores])
    return _errors(np.hstack([rows for _, rows in scores])) | {
        "n_obs": fit.n_obs,
        "loglik": logliks.sum(),
        "loglik_se": logliks.std(ddof=1) * len(logliks) ** 0.5,
        "looic": -2 * logliks.sum(),
    }
