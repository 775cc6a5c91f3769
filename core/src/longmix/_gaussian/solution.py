"""The estimates of a Gaussian model, and their uncertainty."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from longmix._gaussian.curvature import effects_curvature, linear_curvature
from longmix._gaussian.likelihood import Evaluation, Likelihood
from longmix.design import Design
from longmix.errors import LongmixError
from longmix.interfaces import Solution
from longmix.optimize import STEP, differences, inverse_on, null_space
from longmix.parameters import Floats
from longmix.solver import Posterior, Solver

if TYPE_CHECKING:
    from longmix.results import Fit

NUGGET_Z = 2.326  # one-sided, 1%


@attrs.define(eq=False, slots=False, kw_only=True)
class GaussianSolution(Solution):
    model: Likelihood
    x: Floats
    """theta, in the likelihood's unit."""
    root: Floats
    """Of the coefficients' covariance."""
    null: Floats
    """As `undetermined`, in that unit."""

    @classmethod
    def of(cls, at: Evaluation) -> GaussianSolution:
        likelihood, covariance = at.likelihood, at.likelihood.covariance
        x = covariance.rescale(at.theta, at.variance**0.5)
        free = ~covariance.boundary(x)
        inner = null_space(at.information if free.all() else at.information[free][:, free])
        null = np.zeros((len(inner), len(x)))
        null[:, free] = inner
        coef, root = at.coefficients()
        return cls(
            solver=likelihood.solver,
            theta=covariance.rescale(x, likelihood.unit),
            coef=coef,
            loglik=-at.deviance / 2,
            likelihood="restricted log-likelihood" if likelihood.reml else "log-likelihood",
            default_df="satterthwaite",
            model=likelihood,
            x=x,
            root=root,
            null=null * np.where(covariance.roots, at.variance**0.5, 1.0) if len(null) else null,
        )

    def vcov(self) -> Floats:
        return self.root @ self.root.T

    @property
    def _per_x(self) -> Floats:
        return np.where(self.model.covariance.roots, self.model.unit, 1.0)

    def undetermined(self) -> Floats:
        return self.null * self._per_x if len(self.null) else self.null

    @functools.cached_property
    def sensitivity(self) -> tuple[Floats, Floats]:
        """The covariance of x from the observed Hessian; and the derivatives in x of `vcov`, on the
        scale of `root`, where that is I and a column's origin can cancel nothing.
        """
        size, p = len(self.x), len(self.coef)
        roots = self.model.covariance.roots
        free = ~self.model.covariance.boundary(self.x)

        # The coefficients of the orthonormal columns, in units of that root.
        if (own := self.model.at(self.x, profiled=False)) is None:  # singular but for rounding
            return np.full((size, size), np.nan), np.zeros((size, p, p))
        standard = np.linalg.inv(own.inverse[:p, :p])

        hessian, derivatives = np.zeros((size, size)), np.zeros((size, p, p))
        least = self.model.covariance.residual_variance(self.x) ** 0.5 / 10
        steps = STEP * np.where(roots, np.maximum(np.abs(self.x), least), 1.0)
        rest = free.copy()
        if free.all() and (linear := linear_curvature(own, steps)) is not None:
            (hessian, derivatives), rest[:] = linear, False
        elif (known := effects_curvature(own)) is not None:
            block, hessian[block, block], derivatives[block] = known
            rest[block] = False

        def both(inner: Floats) -> Floats | None:
            x = self.x.copy()
            x[rest] = inner
            if (at := self.model.at(x, profiled=False)) is None:
                return None
            root = standard @ at.inverse[:p, :p]
            return np.concatenate([at.score.gradient, (root @ root.T).ravel()])

        rows = differences(both, self.x[rest], steps[rest]).reshape(-1, size + p * p)
        hessian[rest], derivatives[rest] = rows[:, :size], rows[:, size:].reshape(len(rows), p, p)
        hessian[np.ix_(~rest, rest)] = hessian[np.ix_(rest, ~rest)].T
        derivatives[~free], covariance = 0, np.zeros((size, size))
        inner = np.ix_(free, free)
        covariance[inner] = 2 * inverse_on((hessian + hessian.T)[inner] / 2, self.null[:, free])
        return covariance, derivatives

    def theta_vcov(self) -> Floats:
        return self.sensitivity[0] * np.outer(self._per_x, self._per_x)

    def satterthwaite(self, contrasts: Floats) -> tuple[Floats, Floats]:
        return degrees_of_freedom(contrasts, self.root, self.sensitivity)

    def arguments(self, design: Design) -> dict[str, Any]:
        """The SD of each row's independent noise; 0 where a serial term is all the residual."""
        return {"dispersion": self.model.covariance.noise_sd(self.theta, design)}

    def log_likelihood(self, solver: Solver, eta: Floats) -> float:
        factor, residual = solver.factor(self.theta), solver.design.response.values - eta
        quadratic = float(factor.project(solver.arrange(residual)).gram[0, 0])
        return -(factor.logdet + quadratic + len(eta) * float(np.log(2 * np.pi))) / 2

    def _residual(self) -> Floats:
        return self.solver.combine(self.model.columns, np.append(-self.coef, 1)[:, None])[:, 0]

    def whitened_residuals(self) -> Floats:
        return self.solver.whiten(self.theta, self.solver.restore(self._residual()))

    def posterior(self) -> Posterior:
        factor, p = self.solver.factor(self.theta), len(self.coef)
        uncertainty = functools.partial(self.solver.combine, self.model.columns[:p], self.root)
        return Posterior(self.solver, factor, factor.solve(self._residual()), uncertainty)

    def notes(self) -> list[str]:
        covariance = self.model.covariance
        if covariance.noise is not None or (z := self.nugget_score()) < NUGGET_Z:
            return []
        label = next(process.label for process in covariance.processes if process.residual)
        return [
            f"A score test finds independent noise besides {label} (z = {z:.1f}). Without it "
            "the correlation decays too fast. Add nugget=True to that term."
        ]

    def nugget_score(self) -> float:
        """The score test, as z, for adding independent noise; 0 where the model spans it."""
        design = self.model.design
        first = next(block for block in design.serial if block.by is None)
        noisy = attrs.evolve(first, term=attrs.evolve(first.term, nugget=True))
        design = attrs.evolve(
            design, serial=tuple(noisy if b is first else b for b in design.serial)
        )
        likelihood = Likelihood(design, Solver(design))
        added = likelihood.covariance.size - len(self.x)  # the noise comes last
        tiny = 1e-7 * self.model.covariance.residual_variance(self.x) ** 0.5
        at = likelihood.at(np.append(self.x, np.full(added, tiny)), profiled=False)
        if at is None:
            return 0.0
        free = np.flatnonzero(~self.model.covariance.boundary(self.x))
        along = np.append(np.zeros(len(self.x)), np.full(added, 1 / tiny))
        shared = at.information[free] @ along
        weights = inverse_on(at.information[np.ix_(free, free)], self.null[:, free]) @ shared
        whole = along @ at.information @ along
        left = whole - shared @ weights
        slope = at.score.gradient @ along - at.score.gradient[free] @ weights
        return float(-slope / np.sqrt(2 * left)) if left > 1e-8 * whole else 0.0


def degrees_of_freedom(
    contrasts: Floats, root: Floats, sensitivity: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """df = 2 v^2 / var(v), and v, for each contrast's variance v."""
    covariance, derivatives = sensitivity
    scaled = contrasts @ root
    variance = (scaled**2).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = np.einsum("kcp,cp->kc", scaled @ derivatives, scaled) / variance
        return 2 / (relative * (covariance @ relative)).sum(axis=0), variance


def satterthwaite(fit: Fit, contrasts: Floats, /) -> tuple[Floats, Floats]:
    if not hasattr(fit.solution, "satterthwaite"):
        raise LongmixError(
            "df='satterthwaite' needs an exact fit of a Gaussian model with the identity link. "
            "Leave df= out for z tests."
        )
    return fit.solution.satterthwaite(contrasts)
