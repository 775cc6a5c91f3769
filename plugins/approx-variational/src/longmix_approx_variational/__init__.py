"""A lower bound on the likelihood, from the best Gaussian distribution q of the latent terms.

The bound is  sum E_q l - KL(q, prior). Among Gaussians of any covariance, the best is the prior
times one Gaussian site  exp(c eta - w eta^2 / 2)  for each row (Opper and Archambeau), where
w = -E l'' and c = E l' + w E eta. So q needs two numbers a row, and the solver does the rest.
"""

import math
from typing import ClassVar

import attrs
import numpy as np

import longmix
from longmix.design import Design
from longmix.interfaces import ModelKind, Point
from longmix.parameters import Floats
from longmix.solver import NotPositiveDefinite, Solver
from longmix_approx_laplace import (
    GeneralizedSolution,
    Integral,
    Laplace,
    Marginal,
    Mode,
    Quadrature,
    Sensitivity,
    Step,
    hermite,
)

MAX_UPDATES = 300
MAX_HALVINGS = 25
MEMORY = 6  # of Anderson's acceleration
NARROWEST = 1e-4  # of a row's own width: the rule for a smaller SD is extrapolated from this
PRECISE = 1e-17  # the gain left to the sites where the Hessian is taken
ROUNDING = 1e-12
HOPELESS = 1e100  # a residual whose square may overflow


@attrs.frozen(eq=False)
class _Candidate:
    sites: Floats
    """c, then w."""
    step: Step
    sd: Floats
    bound: float
    update: Floats
    """The change of the sites that would meet their conditions: a natural gradient step."""
    residual: Floats
    """That change, scaled so that its squared length is about what it would gain."""


@attrs.define(eq=False, slots=False, kw_only=True)
class BoundSolution(GeneralizedSolution):
    def accuracy(self) -> list[str]:
        return [
            "The variational value is a lower bound on the log-likelihood, and AIC and BIC are "
            "upper bounds. Variances tend to come out too small. "
            "longmix.diagnose_approximation(fit) estimates the gap."
        ]


class Bound(Quadrature):
    """At the best q, the bound's gradient in the parameters is that with q held fixed."""

    solution_type: ClassVar = BoundSolution
    ladder = (6, 10, 16, 24, 40, 64, 100, 160, 250)

    def __init__(
        self, design: Design, solver: Solver | None = None, nodes: int | None = None
    ) -> None:
        super().__init__(design, solver, nodes)
        self.settled = 1e-6 * max(1.0, design.n_obs / 1_000)
        self._gain = self.tolerance / 10
        self._rows = np.arange(design.n_obs + 1)

    @property
    def likelihood(self) -> str:
        return "variational lower bound"

    def _sd(self, variances: Floats, second: Floats) -> Floats:
        return np.sqrt(np.maximum(variances, NARROWEST**2 / (np.abs(second) + self.unit**-2)))

    def _means(
        self, eta: Floats, sd: Floats, phi: Floats, nodes: int, slopes: bool = False
    ) -> Floats:
        """Row by row: E l, E l' and E l''; or with `slopes`, the mean derivative in each channel.

        E l'' is E[x l'] / sd by Stein's identity, which is exactly the derivative of the rule.
        """
        points, weights = hermite(nodes)
        line, powers = np.column_stack([eta, sd]), np.array([np.ones(nodes), points])
        means = np.empty((len(self.conditional.channels) if slopes else 3, len(eta)))
        for _, rows, conditional in self.tiles(self._rows, nodes) if len(means) else ():
            grid = (line[rows] @ powers).ravel()
            if slopes:
                changes = Sensitivity(conditional, phi, grid, 0).slopes
                means[:, rows] = [change[0].reshape(-1, nodes) @ weights for change in changes]
                continue
            value, first = (term.reshape(-1, nodes) for term in conditional.at(phi)(grid, 1))
            means[:, rows] = value @ weights, first @ weights, first @ (weights * points) / sd[rows]
        return means

    def terms(self, mode: Mode, phi: Floats, nodes: int) -> Floats:
        sd = self._sd(self.latent.variances(mode.step), mode.second)
        return self._means(mode.eta, sd, phi, nodes)[0]

    def _candidate(
        self, sites: Floats, fixed: Floats, theta: Floats, phi: Floats
    ) -> _Candidate | None:
        c, w = sites
        try:
            step = self.latent.step(theta, fixed, np.zeros(len(c)), c, -w)
        except NotPositiveDefinite:
            return None
        sd = self._sd(variances := self.latent.variances(step), w)
        value, first, second = self._means(step.eta, sd, phi, self.nodes)
        expected = value.sum() - second @ (sd**2 - variances) / 2
        bound = float(expected - (step.energy + step.logdet - w @ variances) / 2)
        in_mean, in_precision = first - (c - w * step.eta), -second - w
        update = np.array([in_mean + in_precision * step.eta, in_precision])
        # Even where q is narrow, the sites give the gradient in the parameters.
        scale = sd**2 + 1 / (np.abs(second).mean() + self.unit**-2)
        residual = np.concatenate([in_mean * np.sqrt(scale), in_precision * scale])
        finite = math.isfinite(bound) and np.abs(residual).max() < HOPELESS
        return _Candidate(sites, step, sd, bound, update, residual) if finite else None

    def _best(self, fixed: Floats, theta: Floats, phi: Floats, near: Mode) -> _Candidate | None:
        """The sites' fixed point, by Anderson's acceleration. No step may lower the bound."""
        sites = np.array([near.first - near.second * near.eta, -near.second])
        if (at := self._candidate(sites, fixed, theta, phi)) is None:
            return None
        residuals: list[Floats] = []
        targets: list[Floats] = []
        for _ in range(MAX_UPDATES):
            if at.residual @ at.residual <= self._gain + 1e-24 * len(fixed):
                return at
            least, trial = at.bound - ROUNDING * (abs(at.bound) + len(fixed)), None
            residuals = [*residuals[-MEMORY:], at.residual]
            targets = [*targets[-MEMORY:], at.sites + at.update]
            if len(targets) > 1:
                changes = np.diff(residuals, axis=0)
                mix = np.linalg.lstsq(changes @ changes.T, changes @ at.residual, 1e-12)[0]
                sites = targets[-1] - np.tensordot(mix, np.diff(targets, axis=0), 1)
                trial = self._candidate(sites, fixed, theta, phi)
            for halvings in range(MAX_HALVINGS + 1):
                if trial is not None and trial.bound >= least:
                    break
                if halvings == MAX_HALVINGS:
                    return None
                del residuals[:-1], targets[:-1]
                trial = self._candidate(at.sites + at.update / 2**halvings, fixed, theta, phi)
            at = trial or at
        return at if at.residual @ at.residual <= self.tolerance else None

    def integrate(
        self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None
    ) -> Integral | None:
        best = None if near is None else self._best(fixed, theta, phi, near)
        if best is None and (start := self.mode(fixed, theta, phi, None)) is not None:
            best = self._best(fixed, theta, phi, start)
        if best is None:
            return None
        step, zero = best.step, np.zeros(len(fixed))
        first = best.sites[0] + step.second * step.eta
        channels = self._means(step.eta, best.sd, phi, self.nodes, slopes=True)
        return Integral(
            best.bound,
            Mode(step, first, zero, zero, math.nan),
            self.latent.adjoint(step, first, zero),
            self.conditional.gather(list(channels)),
        )

    def solution(self, point: Point) -> GeneralizedSolution:
        self._gain = PRECISE
        return super().solution(point)


@attrs.frozen
class Variational(Laplace):
    """Gaussian variational approximation, with a full covariance."""

    priority: ClassVar[int] = -1
    inference: ClassVar = ("wald", "aic")

    def refusal(self, model: ModelKind) -> str | None:
        if model.family.bounded:
            return (
                f"under the {model.family.link} link a normal eta leaves the family's range, so "
                "the bound is minus infinity"
            )
        return super().refusal(model)

    def stand_in(self, design: Design) -> int:
        return 20

    def objective(self, design: Design, solver: Solver | None = None) -> Marginal:
        latent = design.random or design.serial or design.spanning
        return (Bound if latent else Marginal)(design, solver)


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("variational", Variational)
