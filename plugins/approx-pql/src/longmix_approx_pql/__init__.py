"""Quasi-likelihood: a linear mixed model, fitted repeatedly to a working response."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from numpy.typing import NDArray

import longmix
from longmix.design import Design
from longmix.interfaces import Expansion, ModelKind, Point
from longmix.links import LINKS
from longmix.parameters import Floats
from longmix.solver import Solver
from longmix_approx_laplace import (
    Conditional,
    GeneralizedSolution,
    Integral,
    Laplace,
    Marginal,
    Mode,
    Nothing,
    find_mode,
)

TINY = 1e-150
SHORTEST, LONGEST = 0.1, 3.0  # shares of the anchor's move


class Working(Conditional):
    """At the linear predictor `anchor`, with mean m and variance v there: a normal response
    anchor + (y - m) / m', whose variance is v / m'^2.
    """

    anchor: Floats | None = None

    def at(self, phi: Floats, nudges: Any = None) -> Expansion:
        self._last = None  # the anchor may have moved
        return super().at(phi, nudges)

    def density(self, arguments: dict[str, Any]) -> Expansion:
        anchor, family = self.anchor, self.family
        assert anchor is not None
        sd = np.sqrt(family.variance(anchor, **arguments))
        root = np.where(sd > TINY, LINKS[family.link].slope(anchor) / sd, TINY)
        pearson = (self.response.values - family.mean(anchor, **arguments)) / np.maximum(sd, TINY)
        constant, second, third = np.log(np.abs(root) + TINY), -root * root, np.zeros(len(anchor))

        def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
            residual = pearson + (anchor - eta) * root
            return (constant - residual**2 / 2, residual * root, second, third)[: order + 1]

        return expand


@attrs.define(eq=False, slots=False, kw_only=True)
class QuasiSolution(GeneralizedSolution):
    model: QuasiLikelihood

    @classmethod
    def of(cls, model: Marginal, point: Point) -> Self:
        return attrs.evolve(super().of(model, point), loglik=np.nan)

    def hessian(self, free: NDArray[np.bool_]) -> Floats:
        """As in a linear mixed model, the coefficients' errors take the variances as known."""
        linear = (np.arange(len(free)) < self.model.beta.stop)[free]
        return super().hessian(free) * (linear[:, None] == linear)

    def accuracy(self) -> list[str]:
        bias = "" if isinstance(self.model.latent, Nothing) else f" {self.model.bias}"
        return [
            f"{self.likelihood.capitalize()} has no likelihood, so there is no AIC or "
            f"likelihood-ratio test.{bias}"
        ]


class QuasiLikelihood(Marginal):
    """The likelihood of the working model. At its optimum, `refine` moves the anchor."""

    solution_type: ClassVar = QuasiSolution
    comparable = False  # each descent ends in a working model of its own
    bias = "It shrinks variances and coefficients, most for binary data and small counts."

    def __init__(self, design: Design, solver: Solver | None = None) -> None:
        super().__init__(design, solver)
        self._working = Working(design, self.solver.order)
        self._last: tuple[Floats, float] | None = None

    @property
    def likelihood(self) -> str:
        return "penalized quasi-likelihood"

    def _linearize(self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None) -> None:
        """The anchor is the latent terms' mode, so it follows from the parameters alone."""
        with np.errstate(all="ignore"):
            mode = self.mode(fixed, theta, phi, near)
        self._working.anchor = None if mode is None else mode.eta

    def starts(self) -> Iterator[Floats]:
        for x in super().starts():
            self._working.anchor = self._last = None
            yield x

    def integrate(
        self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None
    ) -> Integral | None:
        if self._working.anchor is None:
            self._linearize(fixed, theta, phi, near)
        if self._working.anchor is None:
            return None
        tolerance = self.tolerance * self.unit**2
        mode = find_mode(self.latent, self._working.at(phi), theta, fixed, near, tolerance)
        return None if mode is None else self.laplace(self._working, mode, phi)

    def refine(self, point: Point) -> bool:
        """Aitken's relaxation damps an anchor that swings, and hurries one that creeps."""
        before = self._working.anchor
        self._linearize(*self.split(point.x), point.state.mode)
        if before is None or self._working.anchor is None:
            return True
        change, share = self._working.anchor - before, 1.0
        if change @ change <= 10 * self.tolerance * self.unit**2:
            self._working.anchor = before
            return False
        if self._last is not None and (turn := change - self._last[0]).any():
            share = -self._last[1] * float(self._last[0] @ turn / (turn @ turn))
            longest = 1.0 if self.conditional.family.bounded else LONGEST
            share = min(max(share, SHORTEST), longest) if share > 0 else 1.0
        self._working.anchor, self._last = before + share * change, (change, share)
        return True

    def solution(self, point: Point) -> GeneralizedSolution:
        """Anchored at its own estimates, so that a loaded or pickled fit is the same."""
        self._linearize(*self.split(point.x), point.state.mode)
        if self._working.anchor is None:  # the search has failed, and left no mode
            self._working.anchor = point.state.mode.eta
        return super().solution(self.evaluate(point.x) or point)

    def breakdown(self, point: Point) -> str | None:
        return None  # the working model is normal


class MarginalQuasiLikelihood(QuasiLikelihood):
    """The anchor has no latent terms, so no row's weight follows its own residual."""

    bias = (
        "Its coefficients describe the mean over subjects. It sees only variances, so it can take "
        "the family's dispersion for a serial term with little correlation."
    )

    @property
    def likelihood(self) -> str:
        return "marginal quasi-likelihood"

    def _linearize(self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None) -> None:
        with np.errstate(all="ignore"):
            valid = np.isfinite(self.conditional.at(phi)(fixed, 0)[0].sum())
        self._working.anchor = fixed if valid else None


@attrs.frozen
class PQL(Laplace):
    """Breslow and Clayton's method, with the working model fitted by maximum likelihood."""

    priority: ClassVar[int] = -1
    inference: ClassVar = ("wald",)

    def refusal(self, model: ModelKind) -> str | None:
        if not model.family.exponential_dispersion:
            return "it needs an exponential dispersion family"
        return super().refusal(model)

    def objective(self, design: Design, solver: Solver | None = None) -> Marginal:
        return QuasiLikelihood(design, solver)


@attrs.frozen
class MQL(PQL):
    """Their marginal method, which linearizes at the fixed effects alone."""

    def stand_in(self, design: Design) -> int:
        """A link with a limited range is nearly straight across latent terms that stay within."""
        return 10 * design.model.family.bounded

    def objective(self, design: Design, solver: Solver | None = None) -> Marginal:
        return MarginalQuasiLikelihood(design, solver)


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("pql", PQL)
    registry.add("mql", MQL)
