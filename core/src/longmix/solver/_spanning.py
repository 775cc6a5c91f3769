"""The last step: dense columns B that span all blocks, with coefficients of diagonal variance D.

With V0 the covariance of all else, V = V0 + B D B'. If L L' = I + D^1/2 B' V0^-1 B D^1/2 and
T = D^1/2 L^-T, then V^-1 = V0^-1 - V0^-1 B T T' B' V0^-1. So B passes through the kernels as
further fixed-effect columns do, and T as a root of their covariance.
"""

import functools

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix._covariance import Effects
from longmix._kernels import check, lib
from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats
from longmix.solver._factor import CANCELLED, Factor, Projection, Score
from longmix.solver._system import System


class SpanningFactor(Factor):
    """What `Factor` gives for a system with loadings."""

    def __init__(
        self,
        system: System,
        theta: Floats,
        noise: Floats | None = None,
        subject_weights: Floats | None = None,
        *,
        plus: Floats | None = None,
    ) -> None:
        covariance = system.covariance
        assert covariance.spanning is not None
        assert system.rows.loadings is not None
        self.spanning, self.loadings = covariance.spanning, system.rows.loadings
        if subject_weights is not None:
            self._require_subjects("Subject weights")
        self._conditional = Factor(system.with_loadings(None), theta, noise, plus=plus)
        vars(self).update(vars(self._conditional), system=system)

        residual = covariance.residual_variance(theta)
        self.variances, self.slopes = self.spanning.variances(theta, residual)
        if plus is not None:
            self.variances += self.spanning.variances(plus, covariance.residual_variance(plus))[0]
        self.sd = sd = np.sqrt(self.variances)
        self.gram = self._conditional.project(self.loadings).gram
        """B' V0^-1 B."""
        self._lower, failed = lapack.dpotrf(sd[:, None] * self.gram * sd + np.eye(len(sd)), 1)
        self.logdet += 2 * float(np.log(np.abs(self._lower.diagonal())).sum()) if not failed else 0
        check(lib.LMX_INDEFINITE * bool(failed or not abs(self.logdet) < np.inf))
        self.inverse = lapack.dtrtri(self._lower, 1)[0]
        """L^-1."""
        self.root = (self.inverse * sd).T
        """T, a root of the coefficients' covariance given the data and the fixed effects."""

    @property
    def conditional(self) -> Factor:
        return self._conditional

    def _require_subjects(self, what: str) -> None:
        raise LongmixError(
            f"{what} need independent subjects, but all of them share "
            f"{quoted(self.spanning.spans)}. Use a fixed basis such as bs(x, df=5) in its place."
        )

    def _apply(self, operation: int, columns: Floats, shift: float) -> Floats:
        matrix = self._matrix(columns)
        half = self.root.T @ (self.loadings.T @ self._conditional.solve(matrix))
        shifted = self._lower + shift * np.eye(len(half))
        modes = self.sd[:, None] * lapack.dtrtrs(shifted, half, lower=1, trans=1)[0]
        rest = matrix - self.loadings @ modes
        return super()._apply(operation, rest, shift).reshape(np.shape(columns))

    def sample(self, rng: np.random.Generator, draws: int = 1) -> Floats:
        sample = self._conditional.sample(rng, draws)
        return sample + self.loadings @ (rng.standard_normal((draws, len(self.sd))) * self.sd).T

    @functools.cached_property
    def jacobian(self) -> Floats:
        """(coefficients, parameters): the derivatives of D in theta."""
        covariance, free, at = self.system.covariance, self.spanning.free, self.spanning.at
        jacobian = np.outer(self.slopes[~free].sum(axis=0), covariance.residual_slope(self.theta))
        jacobian[:, at] = self.slopes[free].T * (2 * self.theta[at])
        return jacobian

    def products(self, vector: Floats) -> Floats:
        totals = self.loadings.T @ self._matrix(vector)
        return self._conditional.products(vector) + self.loadings @ (totals * self.jacobian)

    def project(self, columns: Floats) -> Projection:
        return SpanningProjection(self, self._matrix(columns))


class SpanningProjection(Projection):
    """Works through the projection of [C B] by V0."""

    factor: SpanningFactor

    def __init__(self, factor: SpanningFactor, columns: Floats) -> None:
        self.factor, self.columns, width = factor, columns, columns.shape[1]
        self._joint = factor.conditional.project(np.hstack([columns, factor.loadings]))
        own = self._joint.gram[:width, :width]
        self._half = factor.root.T @ self._joint.gram[width:, :width]
        self._modes = factor.inverse.T @ self._half  # in units of the coefficients' SDs
        self.gram = own - self._half.T @ self._half
        if (self.gram.diagonal() < CANCELLED * own.diagonal()).any():
            rest = columns - factor.loadings @ (factor.root @ self._half)
            self.gram = factor.conditional.project(rest).gram + self._modes.T @ self._modes

    def _widened(self, mix: Floats) -> Floats:
        """The mix of [C B] that gives, through V0, the same P as `mix` does through V."""
        root, (width, k) = self.factor.root, np.shape(mix)
        wide = np.zeros((width + len(root), k + len(root)))
        wide[:width, :k], wide[width:, :k], wide[width:, k:] = mix, -root @ (self._half @ mix), root
        return wide

    def score(self, mix: Floats, *, leverage: bool = False) -> Score:
        factor, wide = self.factor, self._widened(mix)
        score = self._joint.score(wide, leverage=leverage)
        # The diagonal of B' P B, in two forms: one cancels at large variances, the other at small.
        prior = factor.gram.diagonal()
        small = prior - ((self._joint.gram[len(self.gram) :] @ wide) ** 2).sum(axis=1)
        large = 1 - (factor.inverse**2).sum(axis=0) - ((self._modes @ mix) ** 2).sum(axis=1)
        adjoint = np.where(prior * factor.variances > 1, large / factor.variances, small)
        own = {factor.spanning: factor.slopes[factor.spanning.free] @ adjoint}
        gradient = score.gradient + adjoint @ factor.jacobian
        return attrs.evolve(score, gradient=gradient, adjoints=score.adjoints | own)

    def cross(self, other: Floats) -> tuple[Floats, Floats]:
        own, mixed = self._joint.cross(other)
        half = self.factor.root.T @ mixed[len(self.gram) :]
        return own - half.T @ half, mixed[: len(self.gram)] - self._half.T @ half

    def explained(self, effects: Effects, mix: Floats) -> Floats:
        return self._joint.explained(effects, self._widened(mix))
