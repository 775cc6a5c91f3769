"""The estimates of a model with serial residuals or a shared scale, and their uncertainty."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from longmix import LongmixError
from longmix.design import Design
from longmix.interfaces import Point, Solution
from longmix.optimize import estimates_vcov, null_space
from longmix.parameters import Floats, root_of
from longmix.solver import Factor, Posterior, Solver, single_threaded_blas
from longmix_censoring import draw_between
lazy from longmix_censoring_gaussian._genz import subjects_of

if TYPE_CHECKING:
    from longmix_censoring_gaussian._conditioning import Moments
    from longmix_censoring_gaussian._genz import GenzObjective

STEP = 1e-5  # of the differences of the gradient
NOTICEABLE = 0.25  # a standard error of the log-likelihood
SWEEPS = 100


@attrs.define(eq=False, slots=False, kw_only=True)
class GenzSolution(Solution):
    model: GenzObjective
    point: Point
    error: float
    """The standard error of `loglik` as an estimate of the exact one; 0 where it is exact."""

    @classmethod
    def of(cls, model: GenzObjective, x: Floats) -> Self:
        eta, others = model.split(x)
        model.settle(eta, others)
        if (point := model.evaluate(x)) is None:
            raise LongmixError("The fit's estimates give no valid model here. Fit it again.")
        df, theta = model.df(others), others[: model.covariance.size]
        return cls(
            solver=model.solver,
            theta=model.covariance.rescale(theta, model.unit),
            coef=model.transform @ x[: model.columns.shape[1]] * model.unit,
            loglik=-point.value / 2,
            likelihood="log-likelihood"
            + f" (integration error {model.error:.1g})" * (model.error > 0),
            family_parameters={} if df is None else {"df": df},
            model=model,
            point=point,
            error=model.error,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self.model, self.point.x)

    @property
    def _moments(self) -> Moments:
        return self.point.state.moments

    @property
    def _theta_at(self) -> slice:
        return slice(len(self.coef), len(self.coef) + len(self.theta))

    @property
    def _per_x(self) -> Floats:
        return np.where(self.model.covariance.roots, self.model.unit, 1.0)

    @property
    def n_parameters(self) -> int:
        return len(self.theta) + self.model.parameters.size

    def arguments(self, design: Design) -> dict[str, Any]:
        """`dispersion` is the SD of each row's independent noise, which may be 0."""
        noise = self.model.covariance.noise_sd(self.theta, design)
        return {"dispersion": noise, **self.family_parameters}

    def log_likelihood(self, solver: Solver, eta: Floats) -> float:
        design, own = solver.design, self.model
        solver = Solver(design, subjects=subjects_of(design), covariance=solver.covariance)
        other = type(own)(design.restricted(()), solver, own.wanted, own.unit)
        place = solver.arrange(eta) / own.unit, self.point.x[len(self.coef) :]
        other.settle(*place)
        point = other.at(*place, other.columns)
        return -np.inf if point is None else -point.value / 2

    # Uncertainty -------------------------------------------------------------------------------

    @functools.cached_property
    def _null(self) -> Floats:
        free = ~self.model.covariance.boundary(self.point.x[self._theta_at])
        with single_threaded_blas():
            information = self.point.state.information(self.model.columns[:, :0])
        inner = null_space(information[np.ix_(free, free)])
        null = np.zeros((len(inner), len(free)))
        null[:, free] = inner
        return null

    def undetermined(self) -> Floats:
        return self._null * self._per_x

    @property
    def _df_at_limit(self) -> bool:
        return bool(self.model.parameters.size) and not 0 < abs(self.point.x[-1]) < 5

    @functools.cached_property
    def _vcov(self) -> Floats:
        """Of x, from the observed Hessian. Small lattices give it to three digits."""
        model, x = self.model, self.point.x
        free, null = np.ones(len(x), bool), np.zeros((len(self._null), len(x)))
        free[self._theta_at] = ~model.covariance.boundary(x[self._theta_at])
        free[-1] &= not self._df_at_limit
        null[:, self._theta_at] = self._null
        plan = [attrs.evolve(b, rungs=np.minimum(b.rungs, 1)) for b in self._moments.plan]

        def gradient(at: Floats) -> Floats:
            point: Any = model.evaluate(at, plan)
            return np.full(free.sum(), np.nan) if point is None else point.gradient[free]

        with single_threaded_blas():
            centre, vcov = gradient(x), np.zeros((len(x), len(x)))
            rows = np.array([gradient(x + step) - centre for step in STEP * np.eye(len(x))[free]])
        if model.parameters.size and free[-1]:  # the gradient in df is itself a difference
            rows[:-1, -1], rows[-1, -1] = rows[-1, :-1], self.point.state.df_curvature * STEP
        hessian = (rows + rows.T) / (2 * STEP)
        vcov[np.ix_(free, free)] = estimates_vcov(hessian, null[:, free], len(self.coef))
        return vcov

    def vcov(self) -> Floats:
        transform, p = self.model.transform * self.model.unit, len(self.coef)
        return transform @ self._vcov[:p, :p] @ transform.T

    def theta_vcov(self) -> Floats:
        return self._vcov[self._theta_at, self._theta_at] * np.outer(self._per_x, self._per_x)

    def family_errors(self) -> Mapping[str, float]:
        if not self.model.parameters.size or self._df_at_limit:
            return dict.fromkeys(self.family_parameters, np.nan)
        ends = self.model.parameters.values(self.point.x[-1] + np.array([[STEP], [-STEP]]))
        slope = (ends[0]["df"] - ends[1]["df"]) / (2 * STEP)
        return {"df": float(abs(slope) * self._vcov[-1, -1] ** 0.5)}

    # Rows --------------------------------------------------------------------------------------

    def posterior(self) -> Posterior:
        """The means are exact. The variances are those under `Moments.noise`."""
        moments, unit, p = self._moments, self.model.unit, len(self.coef)
        solved = moments.state.factor.solve(moments.unweighted_mean()) / unit
        factor = Factor(
            self.solver.system, self.theta, moments.noise * unit**2 if moments.plan else None
        )

        def uncertainty() -> Floats:
            return self.model.columns @ root_of(np.nan_to_num(self._vcov[:p, :p])) * unit

        return Posterior(self.solver, factor, solved, uncertainty)

    def whitened_residuals(self) -> Floats:
        """Of one seeded draw of the censored values, by Gibbs sampling."""
        moments, rng = self._moments, np.random.default_rng(0)
        residual, df = moments.mean.copy(), moments.df
        for boxes, given in zip(moments.plan, moments.given, strict=True):
            precision, own = given.precision, boxes.subjects
            excess = np.clip(residual[boxes.rows] - given.mean, given.lower, given.upper)
            for _ in range(SWEEPS if excess.shape[1] > 1 or df else 1):
                weights: Any = 1.0
                if df is not None:
                    squares = np.einsum("ia,iab,ib->i", excess, precision, excess)
                    rate = (df + moments.distances[own] + squares) / 2
                    weights = rng.gamma((df + moments.state.rows.lengths[own]) / 2, 1 / rate)
                for k in range(excess.shape[1]):
                    mean = (
                        excess[:, k] - (precision[:, k] * excess).sum(axis=1) / precision[:, k, k]
                    )
                    sd = (weights * precision[:, k, k]) ** -0.5
                    ends = ((end[:, k] - mean) / sd for end in (given.lower, given.upper))
                    excess[:, k] = mean + sd * draw_between(rng, *ends)
            residual[boxes.rows] = given.mean + excess
        return self.solver.whiten(self.theta, self.solver.restore(residual * self.model.unit))

    def notes(self) -> list[str]:
        if not (self.model.design.model.spec.se and np.isnan(self.vcov()).any()):
            return []
        return [
            "The likelihood is not curved in every direction, so standard errors are missing. "
            "Simplify the covariance."
        ]

    def warnings(self) -> list[str]:
        messages = []
        if self.error > NOTICEABLE:
            messages.append(
                f"The log-likelihood has an integration error of about {self.error:.2g}: long "
                "censored runs are hard to integrate. Do not read smaller differences in it."
            )
        if self._df_at_limit:
            messages.append(
                "Unbounded: the likelihood is highest at the limit of 'df', so there is no "
                "ordinary estimate or standard error. At a large df the Gaussian fits as well."
            )
        return messages
