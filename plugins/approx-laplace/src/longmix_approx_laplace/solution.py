"""The estimates of a generalized model, and their uncertainty."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.design import Design
from longmix.errors import LongmixError
from longmix.interfaces import Point, Solution
from longmix.optimize import differences, estimates_vcov, null_space
from longmix.parameters import Floats, root_of
from longmix.solver import Posterior, Solver, single_threaded_blas
from longmix_approx_laplace import cautions
from longmix_approx_laplace.information import observed_hessian, positive_factor
from longmix_approx_laplace.latent import Nothing

if TYPE_CHECKING:
    from longmix_approx_laplace.marginal import Marginal
    from longmix_approx_laplace.mode import Mode

TAIL, TINY = 6.0, 1e-6  # a family's coordinate; and the most that is left of its slope there


@attrs.define(eq=False, slots=False, kw_only=True)
class GeneralizedSolution(Solution):
    model: Marginal
    point: Point

    @classmethod
    def of(cls, model: Marginal, point: Point) -> Self:
        return cls(
            solver=model.solver,
            theta=model.covariance.rescale(point.x[model.theta], model.unit),
            coef=model.transform @ point.x[model.beta],
            loglik=-point.value / 2,
            likelihood=model.likelihood,
            family_parameters=model.conditional.entries(model.stated(point.x)),
            model=model,
            point=point,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.model, self.point.x)

    @property
    def mode(self) -> Mode:
        return self.point.state.mode

    @property
    def phi(self) -> Floats:
        return self.point.x[self.model.phi]

    @property
    def n_parameters(self) -> int:
        return len(self.theta) + len(self.phi) - int(self.model.absorbed.sum())

    @property
    def sigma(self) -> float:
        return self.family_parameters.get("dispersion", np.nan)

    def arguments(self, design: Design) -> dict[str, Any]:
        return self.model.conditional.arguments_on(self.model.stated(self.point.x), design)

    def row_scores(self) -> Floats:
        return self.solver.restore(self.point.state.adjoint.in_fixed)

    def log_likelihood(self, solver: Solver, eta: Floats) -> float:
        own, design = self.model.conditional, solver.design
        other = self.model.like(design.restricted(()), solver)
        other.conditional = type(own)(other.design, other.solver.order, own.parameters)
        phi = [self.model.stated(self.point.x)[: own.parameters.size]]
        for old, new in zip(own.regressions, other.conditional.regressions, strict=True):
            linear = new.matrix.times(old.transform @ self.phi[old.at])
            phi.append(linear @ new.matrix.array() @ new.transform / design.n_obs)
        with np.errstate(all="ignore"):
            found = other.integrate(solver.arrange(eta), self.theta, np.concatenate(phi), None)
        return np.nan if np.isnan(self.loglik) else -np.inf if found is None else found.loglik

    # What the data leave open ------------------------------------------------------------------

    @functools.cached_property
    def runaway(self) -> Floats:
        """Rows that span the directions of x in which the likelihood rises to a limit."""
        with np.errstate(all="ignore"):
            return cautions.runaway(self.model, self.point)

    @functools.cached_property
    def _null(self) -> Floats:
        """As `undetermined`, in x[theta]."""
        model, x = self.model, self.point.x
        free = ~model.covariance.boundary(x[model.theta])
        if free.sum() < 1 + (not model.covariance.processes):
            return np.empty((0, len(free)))
        with np.errstate(all="ignore"), single_threaded_blas():
            factor = positive_factor(model, self.mode)
            information = factor.project(factor.products(self.mode.first) * model.per_theta).gram
        inner = null_space(information[np.ix_(free, free)])
        null = np.zeros((len(inner), len(free)))
        null[:, free] = inner
        return null

    def undetermined(self) -> Floats:
        return self._null * self.model.per_theta

    def _open(self, jacobian: Floats) -> NDArray[np.bool_]:
        """Which functions of x, given by their gradients, have no finite best value."""
        along = np.linalg.norm(jacobian @ self.runaway.T, axis=1)
        return along > 1e-6 * np.linalg.norm(jacobian, axis=1)

    @property
    def separated(self) -> NDArray[np.bool_]:
        """Which of `coef` run off to infinity."""
        jacobian = np.zeros((len(self.coef), len(self.point.x)))
        jacobian[:, self.model.beta] = self.model.transform
        return self._open(jacobian)

    @functools.cached_property
    def _family_jacobian(self) -> Floats:
        """Far out in a tail a slope rounds to 0, so its direction is taken nearer in."""
        jacobian = self._family_slopes(self.phi)
        if (lost := ~jacobian.any(axis=1)).any():
            jacobian[lost] = TINY * self._family_slopes(self.phi.clip(-TAIL, TAIL))[lost]
        return jacobian

    def _family_slopes(self, at: Floats) -> Floats:
        def entries(phi: Floats) -> Floats:
            return np.array(list(self.model.conditional.entries(phi).values()))

        jacobian = np.zeros((len(self.family_parameters), len(self.point.x)))
        if len(at):
            # Off centre, since a parameter at its limit may be even in its coordinate.
            with np.errstate(all="ignore"):
                slopes = differences(entries, at + 1e-9, np.full(len(at), 1e-6))
            jacobian[:, self.model.phi] = np.nan_to_num(slopes.T)
            in_level = jacobian[:, self.model.phi] @ self.model.translation
            jacobian[:, self.model.beta] = np.outer(in_level, self.model.centre)
        return jacobian

    @property
    def unbounded(self) -> list[str]:
        """The family's parameters that run off to a limit."""
        names = self.family_parameters
        return [
            n for n, open_ in zip(names, self._open(self._family_jacobian), strict=True) if open_
        ]

    # Uncertainty -------------------------------------------------------------------------------

    def hessian(self, free: NDArray[np.bool_]) -> Floats:
        """Of -2 log-likelihood, in some of the coordinates."""
        return observed_hessian(self.model, self.point, free)

    @functools.cached_property
    def coordinate_vcov(self) -> Floats:
        """The covariance of x from the observed Hessian; zero along what the data leave open."""
        model, size = self.model, len(self.point.x)
        free = np.ones(size, bool)
        free[model.theta] = ~model.covariance.boundary(self.point.x[model.theta])
        null = np.zeros((len(self._null), size))
        null[:, model.theta] = self._null
        covariance = np.zeros((size, size))
        with single_threaded_blas():
            hessian = self.hessian(free)
        null = np.vstack([null, self.runaway])[:, free]
        covariance[np.ix_(free, free)] = estimates_vcov(hessian, null, model.beta.stop)
        return covariance

    def vcov(self) -> Floats:
        model = self.model
        vcov = model.transform @ self.coordinate_vcov[model.beta, model.beta] @ model.transform.T
        none = self.separated | model.absorbed
        vcov[none] = vcov[:, none] = np.nan
        return vcov

    @functools.cached_property
    def _intercept(self) -> Floats:
        """The gradient in x of the intercept for which the family's own stand: less their common
        shift, by generalized least squares. Zero for other families.
        """
        model, slope = self.model, np.zeros(len(self.point.x))
        if model.translation.any():
            own = np.nan_to_num(self.coordinate_vcov[model.phi, model.phi])
            weights = np.linalg.pinv(own, 1e-12, hermitian=True) @ model.translation
            slope[model.phi] = -weights / (weights @ model.translation or 1.0)
            slope[model.beta] = -model.centre
        return slope

    def predictor_vcov(self) -> Floats:
        model = self.model
        if not model.absorbed.any():
            return self.vcov()
        jacobian = np.zeros((len(self.coef), len(self.point.x)))
        jacobian[:, model.beta], jacobian[model.absorbed] = model.transform, self._intercept
        vcov = jacobian @ self.coordinate_vcov @ jacobian.T
        vcov[self.separated] = vcov[:, self.separated] = np.nan
        return vcov

    def theta_vcov(self) -> Floats:
        model = self.model
        own = self.coordinate_vcov[model.theta, model.theta]
        return own * np.outer(model.per_theta, model.per_theta)

    def nearby(self, step: float) -> Iterator[Solution]:
        model, vcov = self.model, np.nan_to_num(self.coordinate_vcov)
        others = np.eye(len(vcov))[model.theta.start :]  # theta and the stated phi, from x
        others[len(self.theta) :, model.beta] = np.outer(model.translation, model.centre)
        values, vectors = np.linalg.eigh(others @ vcov @ others.T)
        kept = values > 1e-12 * values.max(initial=0)
        for direction in (vcov @ others.T @ (vectors[:, kept] / np.sqrt(values[kept]))).T:
            x, moved = self.point.x + step * direction, object.__new__(type(self))
            level = step * float(self._intercept @ direction) * model.absorbed.any()
            x[model.phi] += level * model.translation
            own = self.of(model, attrs.evolve(self.point, x=x))
            own.coef[model.absorbed] = level
            vars(moved).update(vars(self) | vars(own))
            yield moved

    def family_errors(self) -> Mapping[str, float]:
        jacobian = self._family_jacobian
        errors = np.sqrt(np.abs(((jacobian @ self.coordinate_vcov) * jacobian).sum(axis=1)))
        errors[self._open(jacobian) | ~jacobian.any(axis=1)] = np.nan
        return dict(zip(self.family_parameters, errors.tolist(), strict=True))

    # Rows --------------------------------------------------------------------------------------

    def _uncertainty(self) -> Floats:
        model, columns = self.model, self.model.columns
        jacobian = np.eye(len(self.point.x))[model.beta]
        if model.translation.any():  # the columns are centred already
            columns = np.column_stack([columns, np.ones(len(columns))])
            jacobian = np.vstack([jacobian, self._intercept + model.centre @ jacobian])
        return columns @ root_of(jacobian @ np.nan_to_num(self.coordinate_vcov) @ jacobian.T)

    def posterior(self) -> Posterior:
        factor = self.solver.factor(self.theta, -self.mode.second)
        return Posterior(self.solver, factor, self.mode.first, self._uncertainty)

    def whitened_residuals(self) -> Floats:
        """The working residuals, latent terms included, whitened by their covariance."""
        model, eta = self.model, self.solver.restore(self.mode.eta)
        family, step = model.conditional.family, 1e-6
        arguments = model.conditional.arguments_on(self.phi, model.design)
        above, below = (family.mean(eta + h * model.unit, **arguments) for h in (step, -step))
        slope, tiny = (above - below) / (2 * step * model.unit), np.finfo(float).tiny
        variance = np.maximum(family.variance(eta, **arguments), tiny)
        pearson = (model.design.response.values - family.mean(eta, **arguments)) / np.sqrt(variance)
        if isinstance(model.latent, Nothing):
            return pearson
        root = np.maximum(np.abs(slope) / np.sqrt(variance), 1e-8 / model.unit)
        latent = eta - self.solver.restore(model.split(self.point.x)[0])
        sign = -1.0 if slope.sum() < 0 else 1.0
        return self.solver.whiten(self.theta, sign * latent + pearson / root, root**2)

    @functools.cached_property
    def _breakdown(self) -> str | None:
        """Where the likelihood itself has no maximum, the approximation is not to blame."""
        cause = self.model.breakdown(self.point)
        return None if cause is None or any(cautions.unchanging(self.model)) else cause

    def breakdown(self) -> str | None:
        return self._breakdown

    def warnings(self) -> list[str]:
        with single_threaded_blas():
            return cautions.warnings(self)

    def notes(self) -> list[str]:
        return cautions.notes(self) + self.accuracy()

    def accuracy(self) -> list[str]:
        """Sentences on the approximation's own error."""
        if cautions.nonlinearity(self) < cautions.BIASED:
            return []
        return [
            "Laplace's approximation is biased here: each latent term rests on little information "
            "for its size, as with short binary series or large variances, and variances usually "
            f"come out too small. {cautions.remedy(self.model)}"
        ]


def _rebuilt(model: Marginal, x: Floats) -> Solution:
    if (point := model.evaluate(x)) is None:
        raise LongmixError("The fit's estimates give no valid model here. Fit it again.")
    return model.solution(point)
