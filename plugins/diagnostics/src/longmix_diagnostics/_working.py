"""A fit as a Gaussian model: exactly, or around the mode of its latent terms."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from scipy import special

from longmix import Fit, LongmixError
from longmix.design import Basis
from longmix.interfaces import Expansion
from longmix.parameters import Floats
from longmix.solver import Factor, Posterior, Projection, Solver
from longmix_diagnostics._draws import complete, is_incomplete

FLAT = 1e-6  # the least curvature, as a share of the mean one
SPANNED = 1e-7  # of a column's information, what the fitted ones leave of it
MAX_COLUMNS = 1_000


@attrs.frozen(eq=False)
class Expanded:
    """The rows' log density near the mode, in the solver's order."""

    expand: Expansion
    first: Floats
    curvature: Floats


@attrs.frozen(eq=False, slots=False)
class Working:
    """`residual` is about N(0, V), with V factored in `factor`. Both follow the solver's order."""

    fit: Fit
    mean: Floats
    """The linear predictor without random and serial terms, in the design's order."""
    latent: Floats
    """Those terms, in that order."""
    residual: Floats
    factor: Factor
    expanded: Expanded | None
    precisions: Floats | None = None
    """Of a Gaussian response's noise, where the solver holds the latent terms alone."""

    @classmethod
    def of(cls, fit: Fit, rng: np.random.Generator) -> Working:
        design, solution = fit.design, fit.solution
        solver = solution.solver
        fixed = design.without_latent(solution.coef)
        mean, latent = fixed, np.zeros(design.n_obs)
        if design.spanning or not solver.residual:
            parts = fit.posterior.contributions()
            mean = sum((parts.pop(part.label) for part in design.spanning), fixed)
            latent = sum(parts.values(), latent)
        if solver.residual or design.model.family.shares_scale:
            precisions = None
            if not solver.residual:
                noise = np.broadcast_to(solution.arguments(design)["dispersion"], mean.shape)
                precisions = solver.arrange(noise**-2.0)
            factor, values = solver.factor(solution.theta, precisions), design.response.values
            if is_incomplete(fit):
                values = mean + complete(fit, factor.conditional, mean, rng)
            return cls(fit, mean, latent, solver.arrange(values - fixed), factor, None, precisions)

        expand = _expansion(fit)
        _, first, second, third = expand(solver.arrange(mean + latent), 3)
        curvature = np.maximum(-second, FLAT * np.abs(second).mean())
        factor = solver.factor(solution.theta, curvature)
        # With this, V^-1 residual is the gradient of Laplace's likelihood, determinant and all.
        zero = np.zeros(design.n_obs)
        spread = solver.arrange(Posterior(solver, factor, zero, zero.copy).latent_variances())
        step = (first + np.where(-second < curvature, 0, third * spread / 2)) / curvature
        residual = solver.arrange(mean + latent - fixed) + step
        return cls(fit, mean, latent, residual, factor, Expanded(expand, first, curvature))

    @property
    def solver(self) -> Solver:
        return self.fit.solution.solver

    @functools.cached_property
    def solved(self) -> Floats:
        return self.factor.solve(self.residual)

    @functools.cached_property
    def columns(self) -> Floats:
        """An orthonormal basis of the fixed effects, in the solver's order."""
        design = self.fit.design
        basis = Basis.of(design.fixed.columns) if design.model.penalty else design.basis
        if basis.rank > min(MAX_COLUMNS, design.n_obs - 3):
            raise LongmixError(
                f"The mean has {basis.rank:,} columns, too many to test others beside them. Check "
                "a fit of the selected predictors."
            )
        return self.solver.combine(design.fixed.columns, basis.transform)

    @functools.cached_property
    def _projection(self) -> Projection:
        return self.factor.project(self.columns)

    def score_test(self, added: Sequence[Floats]) -> tuple[float, int, float]:
        """The statistic U' I^-1 U, its df and its p-value for further columns of the mean, with
        the fitted ones projected out of both the score U and the information I.
        """
        extra = self.solver.combine(added, np.eye(len(added)))
        score = self.solved @ extra
        if self.columns.size:
            whole, mixed = self._projection.cross(extra)
            slopes = np.linalg.lstsq(self._projection.gram, mixed, rcond=1e-12)[0]
            information = whole - mixed.T @ slopes
            score -= self.solved @ self.columns @ slopes
        else:
            whole = information = self.factor.project(extra).gram
        scale = np.sqrt(np.maximum(whole.diagonal(), np.finfo(float).tiny))
        values, vectors = np.linalg.eigh(information / scale / scale[:, None])
        kept = values > SPANNED
        score = score / scale @ vectors[:, kept]
        statistic, df = float(score**2 @ (1 / values[kept])), int(kept.sum())
        return statistic, df, float(special.chdtrc(df, statistic))


def arguments_of(fit: Fit) -> dict[str, Any]:
    """The keywords of the family's methods, where weights leave the rows a distribution."""
    design = fit.design
    arguments = fit.solution.arguments(design)
    if design.weights is not None:
        weighted = design.model.family.weighted(design.weights, arguments)
        if weighted is None and (design.weights != 1).any():
            raise LongmixError(
                "Weights on the log density leave the rows no distribution to compare with. "
                "Check the fit without weights, or with a row for each case."
            )
    return arguments


def _expansion(fit: Fit) -> Expansion:
    design, solver = fit.design, fit.solution.solver
    family, arguments = design.model.family, fit.solution.arguments(design)
    weights = None
    if design.weights is not None and family.weighted(design.weights, arguments) is None:
        weights = solver.arrange(design.weights)
    by_row = {
        key: solver.arrange(value) if np.shape(value)[:1] == (design.n_obs,) else value
        for key, value in arguments.items()
    }
    expand = family.expansion(design.response.take(solver.order), **by_row)
    if weights is None:
        return expand
    return lambda eta, order: tuple(weights * own for own in expand(eta, order))
