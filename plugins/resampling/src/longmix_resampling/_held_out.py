"""How well a fit foresees subjects that it never saw."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from longmix import Fit, LongmixError
from longmix.design import Design
from longmix.parameters import Floats
from longmix.results import engine_solution
from longmix.solver import NotPositiveDefinite, Solver
from longmix_resampling._arguments import Seed, one_of
from longmix_resampling._criteria import ERRORS, prediction_error

METRICS = ("loglik", *ERRORS)


def _metric(given: object) -> str:
    return one_of("metric", given, METRICS)


@attrs.frozen
class CrossValidation:
    """The options of `tune="cv(...)"` and its like."""

    folds: int = 5
    metric: str = attrs.field(default="loglik", converter=_metric)
    seed: Seed = 0
    n_jobs: int | None = None
    progress: bool = True


class HeldOut:
    """Rows of new subjects, prepared for any number of fits of one design."""

    def __init__(self, design: Design, data: Any) -> None:
        self.data, self.design = data, design.held_out(data)
        self._solver = functools.lru_cache(maxsize=1)(self._moved)

    @property
    def n_obs(self) -> int:
        return self.design.n_obs

    def _moved(self, solver: Solver) -> Solver:
        return solver.moved(self.design)

    def _eta(self, fit: Fit) -> Floats:
        design = self.design
        if fit.aliased and np.isnan(unknown := self.predictions(fit)).any():
            raise LongmixError(
                "The fit saw no such combination of predictors as in the held-out "
                f"{design.used.describe(np.isnan(unknown))}. Merge rare levels."
            )
        eta = attrs.evolve(design, basis=fit.design.basis).without_latent(fit.solution.coef)
        if design.spanning:
            loadings = np.hstack([part.loadings for part in design.spanning])
            eta += loadings @ fit.predictor.estimates.coef[fit.design.basis.rank :]
        return eta

    def log_likelihood(self, fit: Fit) -> float:
        """At the fit's parameters and smooths, with the new subjects' own terms integrated out."""
        solution = fit.solution if type(fit) is Fit else engine_solution(fit)  # if it was loaded
        try:
            value = solution.log_likelihood(self._solver(solution.solver), self._eta(fit))
        except NotPositiveDefinite as error:
            raise LongmixError(
                "The fitted covariance is not valid for the held-out subjects. Use a simpler one."
            ) from error
        if math.isnan(value):
            raise LongmixError(
                f"The approximation '{fit.approximation}' gives no likelihood for held-out rows. "
                "Use a metric such as 'mse', or another approximation."
            )
        return value

    def predictions(self, fit: Fit) -> Floats:
        """The population mean for each row of `design`."""
        return fit.predict(self.data, mode="marginal").to_numpy()[self.design.used.positions]

    def loss(self, fit: Fit, metric: str) -> float:
        """One of `METRICS`, for which less is better: "loglik" is minus its mean over the rows."""
        if metric == "loglik":
            return -self.log_likelihood(fit) / self.n_obs
        design, known = self.design, ~self.design.response.bounded
        if not known.any():
            raise LongmixError(
                f"All held-out rows are censored, so they have no {metric}. Use metric='loglik'."
            )
        weights = None if design.weights is None else design.weights[known]
        observed, predicted = design.response.values[known], self.predictions(fit)[known]
        return prediction_error(metric, observed, predicted, weights)


def pooled(folds: Sequence[tuple[int, Any]]) -> tuple[Floats, Floats]:
    """The mean over folds of some losses, weighted by each fold's rows, and its standard error."""
    rows, losses = map(np.array, zip(*folds, strict=True))
    with np.errstate(invalid="ignore"):
        mean = np.average(losses, axis=0, weights=rows)
        variance = np.average((losses - mean) ** 2, axis=0, weights=rows)
    return mean, np.sqrt(variance / (len(rows) - 1))
