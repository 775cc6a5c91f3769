"""The marginal likelihood by adaptive quadrature, with a rule of its own for each subject.

The gradient is the posterior mean of the score of rows and effects together (Fisher's identity),
so it is as accurate as the integral.
"""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from longmix import LongmixError
from longmix.design import Design
from longmix.errors import counted
from longmix.interfaces import Point
from longmix.native import lib
from longmix.parameters import Floats
from longmix.solver import Effects, Posterior, Solver, moment_starts
from longmix_approx_laplace import Adjoint, GeneralizedSolution, Integral, Marginal, Mode
from longmix_censoring import bounds, law_for
from longmix_censoring_gaussian._integrator import Integrator, Standardized
from longmix_censoring_gaussian._mixing import STEP, gamma_constant, gamma_slope
from longmix_censoring_gaussian._rules import MAX_POINTS
from longmix_censoring_gaussian._start import rough_fit, standardized

SETTLED = 1e-4
NOTICEABLE = 0.01  # an error in the log-likelihood
STALE, MOVED = 0.3, 0.02  # distances after which rules are chosen again: anywhere; at an optimum


@attrs.frozen(eq=False, kw_only=True)
class Means(Integral):
    errors: Floats
    """Each row's mean departure from its predictor."""
    scales: Floats
    """Under a shared scale, each subject's mean of 1 / w."""
    df_information: float


@attrs.frozen(eq=False, slots=False)
class ScaledPosterior(Posterior):
    """A subject's own scale multiplies the covariance of its effects."""

    scales: Floats

    def effect_covariances(self, effects: Effects) -> Floats:
        known = Posterior(self.solver, self.factor, self.solved, lambda: np.empty(0))
        excess = (self.scales - 1)[:, None, None] * known.effect_covariances(effects)
        return super().effect_covariances(effects) + excess


@attrs.define(eq=False, slots=False, kw_only=True)
class IntegratedSolution(GeneralizedSolution):
    model: Integrated

    @property
    def error(self) -> float:
        """By how much the next finer rules move `loglik`; 0 if it is exact or nodes are given."""
        return self.model.integrator.change

    @property
    def errors(self) -> Floats:
        """In the design's order."""
        return self.solver.restore(self.point.state.errors)

    @functools.cached_property
    def runaway(self) -> Floats:
        """A shared scale's df is in no row's density, and is open only at the normal limit."""
        found, at = GeneralizedSolution.runaway.func(self), self.model.df_at  # type: ignore[attr-defined]
        if at is None or not self.model.conditional.family.shares_scale or not self.phi[at]:
            return found
        return found[found[:, self.model.phi.start + at] == 0]

    def posterior(self) -> Posterior:
        plain = super().posterior()
        if not self.model.conditional.family.shares_scale:
            return plain
        return ScaledPosterior(**attrs.asdict(plain, recurse=False), scales=self.point.state.scales)

    def accuracy(self) -> list[str]:
        return []

    def warnings(self) -> list[str]:
        messages = super().warnings()
        if self.error > max(NOTICEABLE, self.model.settled):
            messages.append(
                f"The quadrature has not settled: its last two rules differ by {self.error:.2g} in "
                "the log-likelihood. Use fewer random effects, or approximation='genz'."
            )
        return messages


class Integrated(Marginal):
    solution_type: ClassVar[type[GeneralizedSolution]] = IntegratedSolution

    def __init__(
        self,
        design: Design,
        solver: Solver | None = None,
        nodes: int | None = None,
        settled: float = SETTLED,
    ) -> None:
        super().__init__(design, solver)
        self.nodes, self.settled, conditional = nodes, settled, self.conditional
        self.lower, self.upper = bounds(conditional.response)
        self._observed = self.lower == self.upper
        law = law_for(conditional.family)
        assert law is not None
        self._law = law
        free = list(conditional.parameters.free)
        self.df_at = free.index("df") if "df" in free else None
        self._channels = [*free, *(regression.keyword for regression in conditional.regressions)]

        heavy = law(**conditional.arguments(conditional.start())[0]).kappa > 0
        self.integrator = Integrator(self.solver, ~self._observed, heavy, nodes)
        self.subjects = subjects = self.integrator.levels[0]
        effects = sum(level.width for level in self.integrator.levels)
        if subjects.hard.any():
            self.tolerance = max(self.tolerance, 1e-5 if nodes else 1e-8)
        if nodes and nodes**effects > 3 * MAX_POINTS:
            raise LongmixError(
                f"{counted(nodes, 'node')} for each of {effects} random effects are over the limit "
                f"of {3 * MAX_POINTS:,} points. Use fewer, or leave nodes= out."
            )
        if not nodes and len(subjects.rules) < 3:
            raise LongmixError(
                f"Quadrature over {effects} random effects would take too many points: the limit "
                "is 8. Use approximation='genz', whose cost depends on the censored rows alone, "
                "or 'laplace'."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.design, self.solver, self.nodes, self.settled)

    def like(self, design: Design, solver: Solver) -> Self:
        return type(self)(design, solver, self.nodes, self.settled)

    @property
    def likelihood(self) -> str:
        most = max(level.rules[level.rungs.max()][0] for level in self.integrator.levels)
        return f"log-likelihood (quadrature, {'' if self.nodes else 'up to '}{most} nodes)"

    def starts(self) -> Iterator[Floats]:
        offset, conditional = 0.0 if self.offset is None else self.offset, self.conditional
        ends = (end - offset for end in (conditional.response.values, self.lower, self.upper))
        beta, residual, sd = rough_fit(self.columns, *ends)
        phi = conditional.start()
        typical = np.log(np.mean(conditional.arguments(phi)[0]["dispersion"]))
        at = self._channels.index("dispersion")
        along = conditional.columns(at).mean(axis=0)
        for theta in moment_starts(
            self.solver.system, standardized(residual, sd), len(residual), 0
        ):
            share = sum(float((own.root(theta) ** 2).sum()) for own in self.covariance.effects)
            start = phi.copy()
            start[conditional.channels[at]] += along * (
                np.log(sd * max(1 - share, 0.05) ** 0.5) - typical
            )
            yield np.concatenate([beta, self.covariance.rescale(theta, sd / self.unit), start])

    # Integration -------------------------------------------------------------------------------

    def _standardize(self, fixed: Floats, theta: Floats, phi: Floats) -> Standardized:
        (arguments, power), levels = self.conditional.arguments(phi), self.integrator.levels
        scale, roots = np.asarray(arguments["dispersion"]), [x.effects.root(theta) for x in levels]
        ratios = np.concatenate([np.linalg.norm(root, axis=0) for root in roots]) / scale.mean()
        return Standardized(
            (self.lower - fixed) / scale,
            (self.upper - fixed) / scale,
            [x.columns @ root / scale[..., None] for x, root in zip(levels, roots, strict=True)],
            scale,
            power,
            self._law(**arguments),
            float(arguments["df"]) / 2 if self.conditional.family.shares_scale else 0.0,
            (fixed, np.append(np.log(ratios + 0.3), phi)),
        )

    def _choose(self, rows: Standardized) -> None:
        self.integrator.choose(rows, self.settled)
        noise = 1e3 * self.integrator.change**2 / len(self.subjects.hard)
        if rows.law.kappa:  # the search for a mode converges slowly, and the rule follows it
            noise = max(noise, self.integrator.change / 100)
        self.tolerance = max(self.tolerance, min(noise, 1e-4))

    def integrate(
        self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None
    ) -> Integral | None:
        rows, integrator = self._standardize(fixed, theta, phi), self.integrator
        if not np.isfinite(sum(own.sum() for own in rows.loadings) + fixed.sum()):
            return None
        if rows.distance(integrator.made_at) > STALE:
            self._choose(rows)
        effects = sum(level.width for level in integrator.levels)
        means = np.zeros((lib.LMX_ROW_MEANS + effects, len(fixed)))
        sums, scale = integrator.sums(rows, means), rows.scale
        densities = self._observed if rows.power is None else self._observed * rows.power
        loglik = float(sums[:, 0].sum() - (np.log(scale) * densities).sum())
        loglik += float(gamma_constant(rows.shape)) * len(sums) if rows.shape else 0.0
        if not np.isfinite(loglik):
            return None

        # In place of a mode: the posterior mean of the effects, which is K times that of the pull.
        pull, second = means[lib.LMX_PULL] / scale, np.minimum(means[lib.LMX_BEND], 0) / scale**2
        zero = np.zeros(len(fixed))
        step = self.latent.step(theta, fixed, fixed, pull, zero)
        in_df, information = self._in_df(rows, phi, means, sums)
        by_channel = [in_df if name == "df" else means[lib.LMX_IN_SCALE] for name in self._channels]
        in_covariance = self._in_covariance(theta, means[lib.LMX_ROW_MEANS :] / scale)
        return Means(
            loglik,
            Mode(attrs.evolve(step, second=second, factor=None), pull, zero, zero, np.nan),
            Adjoint(zero, zero, means[lib.LMX_SLOPE] / scale, *in_covariance),
            self.conditional.gather(by_channel),
            errors=means[lib.LMX_RESIDUAL] * scale,
            scales=sums[:, -1],
            df_information=information,
        )

    def _in_covariance(self, theta: Floats, means: Floats) -> tuple[Floats, dict[Effects, Floats]]:
        """The derivatives in theta and in each covariance matrix, from the means of g v."""
        in_theta, in_covariance = np.zeros(len(theta)), {}
        for level in self.integrator.levels:
            in_root, means = level.columns.T @ means[: level.width].T, means[level.width :]
            in_theta += level.directions.reshape(len(theta), -1) @ in_root.ravel()
            # in_root = 2 in_covariance root
            twice = np.linalg.lstsq(level.effects.root(theta).T, in_root.T)[0]
            in_covariance[level.effects] = (twice + twice.T) / 4
        return in_theta, in_covariance

    def _in_df(
        self, rows: Standardized, phi: Floats, means: Floats, by_subject: Floats
    ) -> tuple[Floats, float]:
        """Terms whose sum is the derivative in df's coordinate; the curvature that rows lack."""
        if self.df_at is None:
            return np.zeros(0), 0.0
        at, parameter = phi[self.df_at], self.conditional.parameters.free["df"][0]
        below, here, above = 1 / parameter.natural(at + STEP * np.array([[-1.0], [0], [1]]))
        per_x = (above - below) / (2 * STEP)
        if not rows.shape:
            return means[lib.LMX_IN_KAPPA] * per_x, 0.0
        in_kappa = (by_subject[:, 1] + gamma_slope(rows.shape)) / (-2 * here**2)
        bend = max(-in_kappa.sum(), 0) * (above - 2 * here + below) / STEP**2
        return in_kappa * per_x, float(in_kappa @ in_kappa * per_x**2 + bend)

    def evaluate_near(self, x: Floats, near: Mode | None) -> Point | None:
        point = super().evaluate_near(x, near)
        if point is not None and point.state.df_information and self.df_at is not None:
            by_row, more = point.hessian, np.zeros(len(x))
            more[self.phi.start + self.df_at] = 2 * point.state.df_information
            point.hessian = lambda: by_row() + np.diag(more)  # type: ignore[misc]
        return point

    def refine(self, point: Point) -> bool:
        rows, levels = self._standardize(*self.split(point.x)), self.integrator.levels
        if rows.distance(self.integrator.made_at) < MOVED:
            return False
        before = [level.rungs for level in levels]
        self._choose(rows)
        return any((level.rungs > old).any() for level, old in zip(levels, before, strict=True))

    def solution(self, point: Point) -> GeneralizedSolution:
        if (rows := self._standardize(*self.split(point.x))).distance(self.integrator.made_at):
            self._choose(rows)
        return super().solution(point)
