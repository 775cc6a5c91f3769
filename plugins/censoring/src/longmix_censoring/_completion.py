"""The censored values given all the data: their means, and one draw."""

from typing import Any

import numpy as np

from longmix import Fit
from longmix.parameters import Floats
from longmix.results import engine_solution
from longmix_censoring._family import law_for
from longmix_censoring._law import bounds, draw_between

SWEEPS = 60
STIFF = 1e10  # rows this precise add no noise to a draw of the latent terms


def _predictor(fit: Fit) -> Floats:
    """Every term's posterior mean, serial residuals included, on the rows used."""
    return fit.contributions.to_numpy().sum(axis=1)[fit.design.used.positions]


def expected_values(fit: Fit) -> Floats:
    """A normal error's posterior mean is its variance times the mean slope of its log density."""
    design, solution, eta = fit.design, fit.solution, _predictor(fit)
    (lower, upper), arguments = bounds(design.response), solution.arguments(design)
    scale, provider = arguments["dispersion"], law_for(design.model.family)
    assert provider is not None
    if not (law := provider(**arguments)).kappa:
        errors = scale**2 * solution.solver.restore(fit.posterior.solved)
    elif (errors := _integrated_errors(fit)) is None:
        errors = scale * law.rows((lower - eta) / scale, (upper - eta) / scale)[4]  # at the mode
    return np.clip(eta + errors, lower, upper)


def _integrated_errors(fit: Fit) -> Floats | None:
    """The errors' means, where the engine has them. A penalized or loaded fit asks it again."""
    if fit.approximation != "quadrature" or not fit.design.random:
        return None
    solution = fit.solution if hasattr(fit.solution, "errors") else engine_solution(fit)
    return getattr(solution, "errors", None)


def whitened_draw(fit: Fit) -> Floats:
    """The residuals of one seeded draw by Gibbs sampling, whitened as if they were observed.

    Posterior means would be too smooth, and the observed rows alone too skewed, for any check.
    """
    design, solution, rng = fit.design, fit.solution, np.random.default_rng(0)
    solver, arguments, family = solution.solver, solution.arguments(design), design.model.family
    eta, parts = _predictor(fit), fit.posterior.contributions()
    mean = eta - sum(parts.values())
    lower, upper = (solver.arrange(end - mean) for end in bounds(design.response))
    scale = np.broadcast_to(arguments["dispersion"], eta.shape)
    residual, latent = solver.arrange(expected_values(fit) - mean), solver.arrange(eta - mean)
    if design.response.bounded.any():
        sampler = _Sampler(fit, solver.arrange(scale), arguments.get("df"), family.shares_scale)
        residual = np.where(
            np.isfinite(residual), residual, np.where(lower > -np.inf, lower, upper)
        )
        for _ in range(SWEEPS):
            residual, latent = sampler.sweep(rng, residual, latent, lower, upper)
    variance = family.variance(eta, **arguments)
    variance = np.where(np.isfinite(variance), variance, scale**2)
    if not solver.covariance.size:
        return solver.restore(residual) / np.sqrt(variance)
    return solver.whiten(solution.theta, solver.restore(residual), 1 / variance)


class _Sampler:
    """A t error is a normal one over the root of a gamma weight: its own, or its subject's."""

    def __init__(self, fit: Fit, scale: Floats, df: Any, shared: bool) -> None:
        self.solver, self.theta = fit.solution.solver, fit.solution.theta
        self.scale, self.df, self.shared = scale, df, shared
        if self.solver.covariance.size:
            self.prior = self.solver.factor(self.theta, STIFF / scale**2)
            self.factor = self.solver.factor(self.theta, scale**-2.0)

    def sweep(
        self,
        rng: np.random.Generator,
        residual: Floats,
        latent: Floats,
        lower: Floats,
        upper: Floats,
    ) -> tuple[Floats, Floats]:
        """The weights, then the latent terms, then the censored values."""
        sd, stretch, df, rows = self.scale, 1.0, self.df, len(residual)
        if self.shared:
            lengths, squares = np.diff(self.solver.start), self.factor.subject_quadratics(residual)
            weights = rng.gamma((df + lengths) / 2, 2 / (df + squares))
            stretch = np.repeat(weights**-0.5, lengths)  # type: ignore[assignment]
        elif df is not None:
            sd = sd / np.sqrt(rng.gamma((df + 1) / 2, 2 / (df + ((residual - latent) / sd) ** 2)))
        if self.solver.covariance.size:
            # A draw from the model, corrected by kriging its distance from the data.
            factor = self.factor if sd is self.scale else self.solver.factor(self.theta, sd**-2.0)
            errors = stretch * sd * rng.standard_normal(rows)
            drawn = stretch * self.prior.sample(rng)[:, 0] + errors
            latent = residual - errors - sd**2 * factor.solve(residual - drawn)
        sd = sd * stretch
        return latent + sd * draw_between(rng, (lower - latent) / sd, (upper - latent) / sd), latent
