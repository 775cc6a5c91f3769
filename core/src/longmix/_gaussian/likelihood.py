"""The Gaussian likelihood, with the coefficients profiled out, and its derivatives.

With r the generalized least-squares residual and m = n - p under REML, or n under ML,

    -2 loglik = log det V + [REML] log det X'V^-1 X + r'V^-1 r + m log 2 pi.

X and y are orthonormalized first, and y scaled to a mean square of 1.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from longmix.design import Design
from longmix.errors import LongmixError, counted
from longmix.parameters import Floats
from longmix.solver import Condensed, NotPositiveDefinite, Solver

ROUNDING = 1e-14  # of the response's size


class Likelihood:
    def __init__(self, design: Design, solver: Solver) -> None:
        self.design, self.solver, self.covariance = design, solver, solver.covariance
        self.reml, self.p = design.model.method == "reml", design.basis.rank
        n, p = design.n_obs, self.p
        if n <= p:
            raise LongmixError(
                f"{counted(n, 'row')} cannot give {counted(p, 'coefficient')} and a variance. "
                "Use fewer predictors, or more rows."
            )
        self.m = n - p if self.reml else n
        kept = design.basis.kept.tolist()
        self.columns = [design.fixed.columns[j] for j in kept]
        response = design.response.values
        self.columns.append(response if design.offset is None else response - design.offset)
        names = [*(design.fixed.names[j] for j in kept), None]
        self.data, self.by_level = solver.condense(self.columns, names)

        triangle = self.data.triangle
        spread, size = float(triangle[p, p]), float(np.abs(triangle[:, p]).max())
        if not ROUNDING * size < spread < math.inf or not 1e-100 < size < 1e100:
            raise LongmixError(
                f"The response '{design.response.name}' is constant or an exact function of the "
                "predictors, so there is no variance to model. Check the formula and the column."
                if size == 0 or 1e-100 < size < 1e100
                else f"The response '{design.response.name}' is too large or small. Rescale it."
            )
        self.unit = spread / n**0.5
        """The response is measured in this, and so is every SD in theta."""
        self.constant = self.data.logdet + self.m * math.log(2 * math.pi * self.unit**2)
        if self.reml:
            self.constant += 2 * float(np.log(triangle.diagonal()[:p]).sum())
        self.data.columns[:, p] *= n**0.5
        if self.by_level is not self.data:
            self.by_level.columns[:, p] *= n**0.5

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self.design, self.solver)

    def __copy__(self) -> Likelihood:
        other = object.__new__(Likelihood)
        other.__dict__.update(self.__dict__)
        return other

    def at(self, theta: Floats, *, profiled: bool) -> Evaluation | None:
        """None where theta gives no valid covariance."""
        try:
            return Evaluation(self, self.data, theta, profiled)
        except NotPositiveDefinite:
            return None


class Evaluation:
    """The likelihood at one theta. If `profiled`, V is first multiplied by the best `variance`."""

    def __init__(
        self, likelihood: Likelihood, data: Condensed, theta: Floats, profiled: bool
    ) -> None:
        self.likelihood, self.theta, self.profiled = likelihood, theta, profiled
        self.factor = data.factor(theta)
        self.projection = self.factor.project(data.columns)
        upper, failed = lapack.dpotrf(self.projection.gram)
        pivots, p, m = upper.diagonal().tolist(), likelihood.p, likelihood.m
        if failed or not math.isfinite(pivots[p]):
            raise NotPositiveDefinite("The covariance is singular here. Use other parameters.")
        # R^-1 holds a root of the coefficients' covariance, then (-coefficients, 1) / |r|.
        self.inverse = inverse = lapack.dtrtri(upper)[0]
        self.norm = norm = pivots[p]
        self.variance = norm * norm / m if profiled else 1.0
        self.deviance = (
            self.factor.logdet
            + (2 * sum(map(math.log, pivots[:p])) if likelihood.reml else 0.0)
            + (m * math.log(self.variance) + norm * norm / self.variance)
            + likelihood.constant
        )
        mix = np.empty((p + 1, 1 + p * likelihood.reml))
        mix[:, 0] = inverse[:, p] * (norm / self.variance**0.5)
        mix[:, 1:] = inverse[:, : p * likelihood.reml]
        self.score = self.projection.score(mix)

    @functools.cached_property
    def information(self) -> Floats:
        """The average of the deviance's observed and expected Hessians, less the terms in V's
        second derivatives: u' V_j P V_k u, with u = V^-1 r and P the projected V^-1.
        """
        own, mixed = self.projection.cross(self.factor.products(self.score.solved))
        rotated = self.inverse.T @ mixed
        self._along_residual = rotated[-1]
        return own - rotated[:-1].T @ rotated[:-1]

    def hessian(self) -> Floats:
        """The average information, with the curvature of variances as squares of their roots.

        That part is zero at an inner optimum and is all there is at a zero variance.
        """
        covariance, gradient = self.likelihood.covariance, self.score.gradient
        hessian = self.information.copy()
        if self.profiled:
            hessian -= self._along_residual[:, None] * self._along_residual
        for effects, adjoint in self.score.adjoints.items():
            hessian[effects.at, effects.at] += effects.curvature(adjoint)
        for scale in covariance.scales:
            for j in () if scale.logarithmic else range(scale.at.start, scale.at.stop):
                hessian[j, j] += gradient[j] / self.theta[j] if self.theta[j] else 1.0
        return hessian

    def coefficients(self) -> tuple[Floats, Floats]:
        """For the design's columns and the response's units: the estimates, and a root of their
        covariance.
        """
        likelihood, p = self.likelihood, self.likelihood.p
        triangle = likelihood.data.triangle
        if not p:
            return np.empty(0), np.empty((0, 0))
        both = self.inverse[:p] * (likelihood.unit * self.variance**0.5)
        both[:, p] = triangle[:p, p] - self.inverse[:p, p] * (likelihood.unit * self.norm)
        both = lapack.dtrtrs(triangle[:p, :p], both)[0]
        return both[:, p], both[:, :p]
