"""The linear algebra of the latent terms u ~ N(0, K), where rows have the curvatures W.

With l the rows' log density, `first`, `second` and `third` are its derivatives in eta, so that
W = -second. C = (K^-1 + W)^-1 is the covariance of u in the Gaussian approximation.
"""

import abc
from typing import Any

import attrs
import numpy as np

from longmix.native import check, ffi, lib, pointer, thread_count
from longmix.parameters import Floats
from longmix.solver import Effects, Factor, Solver

FLAT = 1e-30  # the least size of a curvature
NEARBY = 3e-4  # a relative change in theta
CANCELS = 1e4  # a working response this far beyond the latent terms hides their digits


@attrs.frozen(eq=False)
class Step:
    """The peak of the prior times a quadratic approximation of the log density."""

    theta: Floats
    second: Floats
    eta: Floats
    coordinates: Floats
    """Of u, in whatever form the Latent likes; linear in u."""
    energy: float
    """u' K^-1 u."""
    logdet: float
    """log det(I + K W)."""
    moved: float
    """The squared length of the change in eta."""
    factor: Any


@attrs.frozen(eq=False)
class Adjoint:
    """Derivatives of  sum l - u' K^-1 u / 2 - log det(I + K W) / 2,  as the mode follows."""

    spread: Floats
    """In `second`: half the diagonal of C."""
    shift: Floats
    """In `first`."""
    in_fixed: Floats
    in_theta: Floats
    in_covariance: dict[Effects, Floats]
    """In each grouping's covariance matrix."""


class Latent(abc.ABC):
    """Rows are in the solver's order."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    @staticmethod
    def of(solver: Solver) -> Latent:
        """The fastest that suits the model."""
        covariance, system = solver.covariance, solver.system
        if not covariance.size and not covariance.spanning:
            return Nothing(solver)
        others = system.outer or covariance.scales or covariance.spanning
        return General(solver) if others or system.local is None else Subjects(solver)

    @abc.abstractmethod
    def step(
        self, theta: Floats, fixed: Floats, eta: Floats, first: Floats, second: Floats
    ) -> Step:
        """Newton's step from eta, or NotPositiveDefinite. `fixed` is eta without latent terms."""

    def follow(self, step: Step, first: Floats, theta: Floats, fixed: Floats) -> Step:
        """Where a mode moves with the parameters, to first order at least."""
        return self.step(theta, fixed, step.eta, first, step.second)

    @abc.abstractmethod
    def energy(self, coordinates: Floats, u: Floats) -> float:
        """u' K^-1 u."""

    @abc.abstractmethod
    def adjoint(self, step: Step, first: Floats, third: Floats) -> Adjoint:
        """At a mode."""

    def variances(self, step: Step) -> Floats:
        """The diagonal of C."""
        zero = np.zeros(len(step.eta))
        return 2 * self.adjoint(step, zero, zero).spread


class Nothing(Latent):
    """A model without latent terms."""

    def step(
        self, theta: Floats, fixed: Floats, eta: Floats, first: Floats, second: Floats
    ) -> Step:
        change = fixed - eta
        return Step(theta, second, fixed, np.zeros(0), 0.0, 0.0, float(change @ change), None)

    def energy(self, coordinates: Floats, u: Floats) -> float:
        return 0.0

    def adjoint(self, step: Step, first: Floats, third: Floats) -> Adjoint:
        return Adjoint(np.zeros_like(first), np.zeros_like(first), first, np.zeros(0), {})


class General(Latent):
    """Any model, through the solver's factor of V = K + W^-1. The coordinates are a = K^-1 u."""

    def step(
        self, theta: Floats, fixed: Floats, eta: Floats, first: Floats, second: Floats
    ) -> Step:
        curvature = np.where(np.abs(second) < FLAT, FLAT, -second)
        factor, u = self.solver.factor(theta, curvature), eta - fixed
        working = u + first / curvature
        a = factor.solve(working)
        peak = working - a / curvature
        if np.abs(working).max() > CANCELS * np.abs(peak).max():
            peak = self._times(factor, a)
        logdet = factor.logdet + float(np.log(np.abs(curvature)).sum())
        u -= peak
        return Step(
            theta, -curvature, fixed + peak, a, float(a @ peak), logdet, float(u @ u), factor
        )

    def energy(self, coordinates: Floats, u: Floats) -> float:
        return float(coordinates @ u)

    def follow(self, step: Step, first: Floats, theta: Floats, fixed: Floats) -> Step:
        """For the small moves of a Hessian, the old factor serves: V a changes by (dK) a."""
        change, factor = theta - step.theta, step.factor
        working = step.eta - fixed - first / step.second
        size = np.abs(theta)
        far = change.any() and (np.abs(change) > NEARBY * np.maximum(size, size.mean())).any()
        if far or np.abs(working).max() > CANCELS * np.abs(step.eta - fixed).max():
            return super().follow(step, first, theta, fixed)
        a = factor.solve(working - factor.products(first) @ change if change.any() else working)
        peak = working + a / step.second
        return attrs.evolve(step, eta=fixed + peak, coordinates=a, energy=float(a @ peak))

    def _times(self, factor: Any, vector: Floats) -> Floats:
        """K vector. K is quadratic in its SDs, so this is half its derivative along them."""
        covariance = self.solver.covariance
        along = (factor.theta * covariance.roots + covariance.logs) / 2
        product = factor.conditional.products(vector) @ along
        if covariance.spanning:
            product += factor.loadings @ (factor.variances * (vector @ factor.loadings))
        return product

    def _determinant(self, step: Step) -> tuple[Any, Floats]:
        """The derivatives of log det V, and the diagonal of C."""
        factor: Factor = step.factor
        zero, noise = np.zeros((len(step.eta), 1)), self.solver.covariance.noise
        score = factor.project(zero).score(np.zeros((1, 1)), leverage=True)
        if noise is None:
            return score, score.leverage / -step.second
        levels = 0 if noise.levels is None else self.solver.arrange(noise.levels)
        nugget = -step.second * noise.sd(step.theta)[levels] ** 2
        return score, (score.leverage + nugget) / (-step.second * (1 + nugget))

    def variances(self, step: Step) -> Floats:
        return self._determinant(step)[1]

    def adjoint(self, step: Step, first: Floats, third: Floats) -> Adjoint:
        factor: Factor = step.factor
        (score, variances), a = self._determinant(step), step.coordinates
        pull = third * variances / 2
        b = factor.solve(pull / -step.second)  # (I + W K)^-1 pull
        system, left = factor.system, a / 2 + b
        in_covariance = {}
        for effects, levels, z in zip(
            self.solver.covariance.effects, system.levels, system.rows.columns, strict=True
        ):
            sums = [np.array([np.bincount(levels, c * x) for c in z.T]) for x in (left, a)]
            outer = sums[0] @ sums[1].T
            in_covariance[effects] = (outer + outer.T - score.adjoints[effects]) / 2
        shift = (b - pull) / step.second
        if (np.abs(pull) > CANCELS * np.abs(step.second) * np.abs(variances).max() ** 0.5).any():
            shift = self._times(factor, b)
        in_theta = left @ factor.products(a) - score.gradient / 2
        return Adjoint(variances / 2, shift, a + b, in_theta, in_covariance)


class Subjects(Latent):
    """Random effects of one grouping: u = Z R v, and the coordinates are each subject's v.

    A step's factor is each subject's L^-1, where L L' is the precision of v.
    """

    def __init__(self, solver: Solver) -> None:
        super().__init__(solver)
        (self.effects,), (self.columns,) = solver.covariance.effects, solver.system.rows.columns
        self._directions = np.array([self.effects.root(e) for e in np.eye(solver.covariance.size)])
        self.shape = len(solver.start) - 1, self._directions.shape[2]
        """How many subjects there are, and how many effects each has."""

    def _call(self, kernel: Any, root: Floats, second: Floats, inverse: Floats, *rest: Any) -> None:
        arrays = [self.solver.start, self.columns, root, second, inverse, *rest]
        pointers = [pointer(None if x is None else np.ascontiguousarray(x)) for x in arrays]
        fields = self.shape[0], *root.shape, *pointers[:5], thread_count()
        check(kernel(ffi.new("lmx_subjects *", fields), *pointers[5:]))

    def step(
        self, theta: Floats, fixed: Floats, eta: Floats, first: Floats, second: Floats
    ) -> Step:
        v, inverse = np.empty(self.shape), np.empty((*self.shape, self.shape[1]))
        peak, totals, root = np.empty(len(eta)), np.empty(3), self.effects.root(theta)
        self._call(lib.lmx_subjects_step, root, second, inverse, first, eta, fixed, v, peak, totals)
        logdet, energy, moved = totals.tolist()
        return Step(theta, second, peak, v, energy, logdet, moved, inverse)

    def energy(self, coordinates: Floats, u: Floats) -> float:
        return float(np.vdot(coordinates, coordinates))

    def adjoint(
        self,
        step: Step,
        first: Floats,
        third: Floats,
        seeds: tuple[Floats, Floats, Floats, Floats] | None = None,
    ) -> Adjoint:
        """With `seeds`, of any function of the mode and its curvature.

        They are its derivatives in `fixed`, in each subject's v and in its precision, and what it
        has in R besides the part that passes through u.
        """
        direct, in_mode, in_precision, further = seeds or (first, None, None, 0.0)
        root = self.effects.root(step.theta)
        spread, shift, in_fixed = (np.empty(len(first)) for _ in range(3))
        in_root = np.empty(root.shape)
        inputs = first, third, direct, step.coordinates, in_mode, in_precision
        outputs = spread, shift, in_fixed, in_root
        self._call(lib.lmx_subjects_adjoint, root, step.second, step.factor, *inputs, *outputs)
        in_root += further
        twice = np.linalg.lstsq(root.T, in_root.T)[0]  # in_root = 2 in_covariance root
        in_theta = self._directions.reshape(-1, root.size) @ in_root.ravel()
        return Adjoint(spread, shift, in_fixed, in_theta, {self.effects: (twice + twice.T) / 4})
