"""The marginal likelihood of a generalized model, in all its parameters at once."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from longmix.design import Basis, Design
from longmix.errors import LongmixError, counted
from longmix.interfaces import Objective, Point
from longmix.joint import JointObjective
from longmix.links import LINKS, Link
from longmix.parameters import Floats
from longmix.solver import NotPositiveDefinite, Solver
from longmix_approx_laplace.cautions import breakdown
from longmix_approx_laplace.conditional import Conditional, Sensitivity
from longmix_approx_laplace.information import approximate_hessian
from longmix_approx_laplace.joint import FreeCoefficients
from longmix_approx_laplace.latent import Adjoint, Latent, Nothing
from longmix_approx_laplace.mode import Mode, find_mode
from longmix_approx_laplace.solution import GeneralizedSolution
from longmix_approx_laplace.start import covariance_starts, regression_start, sharp_start

SMALL = 1e-2  # a family's coordinate under this may belong at zero
REUSED = 0.03  # within this distance, an approximate Hessian serves again
DISTANT, RUNAWAY = 8.0, 16.0  # of a family's coordinate from its start; the latter, to infinity
SHARPEST = 1e10  # times the rows' curvature at that start
PEAKS, RIVAL = 6, 3.0  # how many of a family's further starts count, and within what log density
SPARSE = 10  # rows for each parameter
STAGES = 6
FAR = 20.0  # beyond this size of eta, steps grow with it


@attrs.frozen(eq=False)
class Integral:
    """The log of the integral over the latent terms, with its derivatives."""

    loglik: float
    mode: Mode
    """Or whatever other centre and curvatures describe the latent terms given the data."""
    adjoint: Adjoint
    in_phi: Floats
    sensitivity: Sensitivity | None = None
    """At the mode, if it was needed."""


class Marginal(Objective):
    """-2 log-likelihood by Laplace's approximation. Others override `integrate`.

    The coordinates x are `x[beta]`, for which the coefficients are `transform @ x[beta]`;
    `x[theta]`, those of the covariance in units of `unit`; and `x[phi]`, those of the family.
    Each evaluation starts from the latent modes of the one before.
    """

    solution_type: ClassVar[type[GeneralizedSolution]] = GeneralizedSolution
    conditional_type: ClassVar[type[Conditional]] = Conditional

    def __init__(self, design: Design, solver: Solver | None = None) -> None:
        if solver is None or solver.residual:
            solver = Solver(design, residual=False)
        self.design, self.solver, self.covariance = design, solver, solver.covariance
        self.conditional = self.conditional_type(design, solver.order)
        self.latent = Latent.of(solver)
        self.tolerance = max(1e-10, 1e-11 * design.n_obs)
        link = LINKS.get(design.model.family.link)
        self.unitless = link is None or link.unitless
        self.unit = 1.0 if link is None or link.unitless else _unit(design, link)
        """A large change in eta."""

        basis = design.basis
        self.absorbed = np.zeros(basis.rank, bool)
        """Which of the estimable coefficients are held at 0."""
        columns, transform = (
            [design.fixed.columns[j] for j in basis.kept],
            basis.transform[basis.kept],
        )
        if absorbs := design.model.family.absorbs_intercept:
            self.absorbed, transform = _without_intercept(design, columns)
        self.transform = transform * (self.unit * design.n_obs**0.5)
        self.columns = np.asfortranarray(solver.combine(columns, self.transform))
        """The derivative of eta in x[beta]: orthogonal, with a mean square of unit^2."""
        self.centre = self.columns.mean(axis=0) if absorbs else np.zeros(transform.shape[1])
        """Where phi stands for the intercept, eta is less `centre @ x[beta]`, and phi follows."""
        self.translation = np.zeros(self.conditional.size)
        """The change in phi that undoes adding 1 to eta."""
        if absorbs:
            self.columns -= self.centre
            own = self.conditional.parameters
            self.translation[: own.size] = own.translation()
        self.offset = None if design.offset is None else solver.arrange(design.offset)
        sizes = transform.shape[1], self.covariance.size, self.conditional.size
        edges = list(itertools.accumulate(sizes, initial=0))
        self.beta, self.theta, self.phi = map(slice, edges, edges[1:], strict=False)
        if self.conditional.size and design.n_obs <= sizes[0]:
            raise LongmixError(
                f"{counted(design.n_obs, 'row')} cannot give {counted(sizes[0], 'coefficient')} "
                "and a dispersion. Use fewer predictors, or more rows."
            )
        self.per_theta = np.where(self.covariance.roots, self.unit, 1.0)
        """The derivative of theta in x[theta]."""
        self._first_phi = self.conditional.start()
        self.near: Mode | None = None
        self._hessian: tuple[Floats, Floats] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.design, self.solver)

    def _changed(self, **changes: Any) -> Self:
        """A copy that shares everything else."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    @property
    def likelihood(self) -> str:
        """What the objective is, for the summary."""
        return "log-likelihood" if isinstance(self.latent, Nothing) else "Laplace log-likelihood"

    def without_latent(self, beta: Floats) -> Floats:
        fixed = self.columns @ beta
        if self.offset is not None:
            fixed += self.offset
        return fixed

    def split(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's eta without latent terms; theta; phi."""
        fixed = self.without_latent(x[self.beta])
        return fixed, self.covariance.rescale(x[self.theta], self.unit), x[self.phi]

    def level(self, x: Floats) -> float:
        """What eta lacks of the formula's linear predictor."""
        return float(self.centre @ x[self.beta])

    def stated(self, x: Floats) -> Floats:
        """The phi that goes with the formula's linear predictor."""
        return x[self.phi] + self.level(x) * self.translation

    def starts(self) -> Iterator[Floats]:
        phi = self.conditional.start()
        if self.offset is not None:
            phi += self.offset.mean() * self.translation
        with np.errstate(all="ignore"):
            beta, residual = regression_start(self, self.conditional.at(phi))
        usable = False
        for theta, own in self._shares(
            covariance_starts(self.solver, residual / self.unit), beta, phi
        ):
            for _ in range(4):  # smaller latent terms may stay within the link's range
                x = np.concatenate([beta, theta, own])
                if not self.conditional.family.bounded or self.evaluate(x):
                    usable = True
                    yield x
                    break
                theta = self.covariance.rescale(theta, 0.3)
        if not usable:
            raise LongmixError(
                f"The {self.conditional.family.link} link takes some means outside the family's "
                f"range. Use the {self.conditional.family.links[0]} link."
            )

    def _shares(
        self, thetas: Iterator[Floats], beta: Floats, phi: Floats
    ) -> Iterator[tuple[Floats, Floats]]:
        """A serial term and the family's dispersion can each take the other's share."""
        rescale, rivals = self.covariance.rescale, len(phi) and self.covariance.processes
        yield (first := next(thetas)), phi
        others = list(thetas)
        yield from ((rescale(theta, 0.4) if rivals else theta, phi) for theta in others)
        if rivals and not self.conditional.family.absorbs_intercept:
            yield rescale(others[0], 1.8), (sharp := sharp_start(self, beta))
            # Where a simpler family is the limit, an optimum there may lie behind a hump.
            yield rescale(first, 1.8), np.where(self.conditional.limited(), SMALL * sharp, sharp)

    def mode(self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None) -> Mode | None:
        """The most probable latent terms."""
        tolerance = self.tolerance * self.unit**2
        return find_mode(self.latent, self.conditional.at(phi), theta, fixed, near, tolerance)

    def integrate(
        self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None
    ) -> Integral | None:
        """None where the parameters give no valid model."""
        mode = self.mode(fixed, theta, phi, near)
        return None if mode is None else self.laplace(self.conditional, mode, phi)

    def laplace(self, conditional: Conditional, mode: Mode, phi: Floats) -> Integral:
        """The integral of the Gaussian that has the mode's height and curvature."""
        adjoint = self.latent.adjoint(mode.step, mode.first, mode.third)
        # The determinant is carried along the last step too.
        carried = float((adjoint.spread * mode.third) @ mode.change)
        sensitivity = Sensitivity(conditional, phi, mode.eta, 2)
        in_phi = conditional.gather(sensitivity.totals(adjoint.shift, adjoint.spread))
        loglik = mode.joint - mode.step.logdet / 2 + carried
        return Integral(loglik, mode, adjoint, in_phi, sensitivity)

    def evaluate_near(self, x: Floats, near: Mode | None) -> Point | None:
        """As `evaluate`, from a given mode and leaving no trace. The state is an Integral."""
        try:
            with np.errstate(all="ignore"):
                integral = self.integrate(*self.split(x), near)
        except NotPositiveDefinite:
            return None
        if integral is None:
            return None
        adjoint = integral.adjoint
        parts = adjoint.in_fixed @ self.columns, adjoint.in_theta * self.per_theta, integral.in_phi
        gradient = -2 * np.concatenate(parts)
        if not math.isfinite(integral.loglik + gradient.sum()):
            return None
        units = np.ones(len(x))
        units[self.theta] = np.maximum(np.abs(x[self.theta]) * self.covariance.roots, 1.0)
        if self.unitless:  # separated coefficients have far to go
            units[self.beta] = max(float(np.linalg.norm(x[self.beta])) / FAR, 1.0)
        hessian = functools.partial(self._hessian_at, x, integral)
        return Point(x, -2 * integral.loglik, gradient, hessian, units, integral)

    def evaluate(self, x: Floats) -> Point | None:
        point = self.evaluate_near(x, self.near)
        distant = np.abs(x[self.phi] - self._first_phi).max(initial=0) > DISTANT
        if point is None and self.conditional.size and (self.near is None or distant):
            point = self._in_stages(x)
        if point is None:
            return None
        if distant and self.covariance.processes:
            self._require_maximum(x[self.phi], point.state.mode)
            if self.near is not None and self._too_sharp(point.state.mode):
                return None
        self.near = point.state.mode
        return point

    def _too_sharp(self, mode: Mode) -> bool:
        """A search goes no further. Where a serial term takes all the spread, rounding would in the
        end decide the value.
        """
        with np.errstate(all="ignore"):
            usual = self.conditional.at(self._first_phi)(mode.eta, 2)[2]
        return bool(np.abs(mode.second).sum() > SHARPEST * np.abs(usual).sum())

    def _in_stages(self, x: Floats) -> Point | None:
        """Sharp densities hide their mode from a distant start, so phi gets there by degrees."""
        near = None
        for phi in np.linspace(self._first_phi, x[self.phi], STAGES):
            if point := self.evaluate_near(np.append(x[: self.phi.start], phi), near):
                near = point.state.mode
        return point

    def _require_maximum(self, phi: Floats, mode: Mode) -> None:
        """A weight of w counts as w equal rows. A latent term for each row can match them all, and
        a continuous density then grows without bound as its spread vanishes.
        """
        weights, processes = self.design.weights, self.covariance.processes
        if weights is None or weights.mean() <= 1:
            return
        conditional = self.conditional
        multiplied = conditional.arguments(phi, None)[1] is not None
        if not multiplied or np.abs(phi - self._first_phi).max() < RUNAWAY:
            return
        slopes = Sensitivity(conditional, phi, mode.eta, 0).totals()
        rising = np.abs(np.sum(slopes, axis=1)).max() > weights.sum() / 4
        if rising or conditional.family.absorbs_intercept:  # else it nears a simpler family
            raise LongmixError(
                f"The likelihood has no maximum: weights='{self.design.model.spec.weights}' counts "
                f"rows several times, and {processes[0].label} can match each exactly, so the "
                "family's spread runs to zero. Remove the weights or the serial term."
            )

    def _hessian_at(self, x: Floats, integral: Integral) -> Floats:
        if self._hessian is not None:
            scale = np.ones(len(x))  # near zero, a root's curvature changes with its own size
            scale[self.theta.start :] = np.minimum(np.abs(x[self.theta.start :]) * 3, 1.0)
            if (np.abs(x - self._hessian[0]) <= REUSED * scale).all():
                return self._hessian[1].copy()
        with np.errstate(all="ignore"):
            self._hessian = x, approximate_hessian(self, x, integral)
        return self._hessian[1].copy()

    def simplifications(self, point: Point) -> Iterator[Floats]:
        x, limited = point.x, point.x.copy()
        limited[self.phi][self.conditional.limited() & (np.abs(x[self.phi]) < SMALL)] = 0
        for base in (x,) if (limited == x).all() else (limited, x):
            for theta in self.covariance.vanishing(x[self.theta]):
                yield np.concatenate([base[self.beta], theta, base[self.phi]])
            if base is limited:
                yield limited

    def doubtful(self, point: Point) -> bool:
        if self.rugged or self.covariance.doubtful(point.x[self.theta], self.design.n_obs):
            return True
        if not (peaks := self.conditional.peaks):
            return False
        at, eta = self.conditional.at, point.state.mode.eta
        least = at(point.x[self.phi])(eta, 0)[0].sum() - RIVAL
        return any(at(phi)(eta, 0)[0].sum() > least for phi in peaks)

    def neighbours(self, point: Point) -> Iterator[Floats]:
        """Also the likeliest of the family's further starts, with the other estimates kept; and
        again with less spread in a serial term, which may have taken the family's.
        """
        for theta in self.covariance.revivals(point.x[self.theta], self.design.n_obs):
            yield np.r_[point.x[self.beta], theta, point.x[self.phi]]
        for factor in (1.0, 0.7) if self.covariance.processes else (1.0,):
            theta = self.covariance.rescale(point.x[self.theta], factor)
            starts = (np.r_[point.x[self.beta], theta, phi] for phi in self.conditional.peaks)
            points = filter(None, (self.evaluate_near(x, point.state.mode) for x in starts))
            yield from (own.x for own in heapq.nsmallest(PEAKS, points, lambda own: own.value))

    @property
    def rugged(self) -> bool:
        """On few rows a family's own parameters can also trade places, as a scale and tails do."""
        rows, rivals = self.design.n_obs, self.conditional.parameters.size == 2
        return self.covariance.rugged(rows) or (rivals and rows <= SPARSE * self.phi.stop)

    def breakdown(self, point: Point) -> str | None:
        """Why the approximation's own error made this optimum, if it did."""
        return breakdown(self, point)

    def spurious(self, point: Point) -> bool:
        return self.breakdown(point) is not None

    def safe_start(self, x: Floats) -> Floats:
        """With small latent terms, for which the approximation holds."""
        return np.r_[x[self.beta], self.covariance.rescale(x[self.theta], 0.1), x[self.phi]]

    def joint(self, optimum: Point, columns: Sequence[Floats]) -> JointObjective | None:
        return FreeCoefficients(self, optimum, columns)

    def like(self, design: Design, solver: Solver) -> Self:
        """The same approximation, as far as it has refined itself, for another design."""
        return type(self)(design, solver)

    def held(self) -> Self:
        """A quicker copy for use at a single phi, without the gradient in phi."""
        return self._changed(conditional=self.conditional.held())

    def with_offset(self, offset: Floats) -> Self:
        """The likelihood in theta and phi alone, where eta is `offset` plus the latent terms."""
        size = self.covariance.size
        return self._changed(
            offset=offset,
            columns=self.columns[:, :0],
            transform=self.transform[:, :0],
            centre=self.centre[:0],
            beta=slice(0, 0),
            theta=slice(0, size),
            phi=slice(size, size + self.conditional.size),
            _hessian=None,
        )

    def solution(self, point: Point) -> GeneralizedSolution:
        """One more Newton step takes the modes to full precision."""
        return self.solution_type.of(self, self.evaluate_near(point.x, point.state.mode) or point)


def _unit(design: Design, link: Link) -> float:
    family, response = design.model.family, design.response
    values = response.values[np.isfinite(response.values)]
    centre, spread = float(np.abs(values).mean()), float(values.std())
    if not spread:
        return abs(family.start(response)) or 1.0
    if not family.bounded:
        return spread
    low, high = link.link(np.array([centre, centre + min(spread, centre / 2)]))
    return float(abs(high - low))


def _without_intercept(design: Design, columns: list[Floats]) -> tuple[Any, Floats]:
    held = np.array([design.fixed.names[j] == "Intercept" for j in design.basis.kept], bool)
    free = [column for column, fixed in zip(columns, held, strict=True) if not fixed]
    if Basis.of([np.ones(design.n_obs), *free]).rank <= len(free):
        raise LongmixError(
            f"The {design.model.family_name} family has its own intercepts, which the formula's "
            "columns repeat. Remove the 0 or -1."
        )
    transform = np.zeros((len(columns), len(free)))
    transform[~held] = Basis.of([column - column.mean() for column in free]).transform
    return held, transform
