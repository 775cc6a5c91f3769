"""Ways to integrate the latent terms out, and what they exchange with the optimizer."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import attrs
import numpy as np

from longmix.parameters import Floats, root_of

if TYPE_CHECKING:
    from longmix.design import Design
    from longmix.interfaces._family import Family
    from longmix.interfaces._structure import CovarianceStructure
    from longmix.joint import JointObjective
    from longmix.optimize import Optimum
    from longmix.solver import Posterior, Solver


RandomKind = Literal["none", "single", "nested", "crossed"]


@attrs.frozen
class ModelKind:
    """What an approximation needs to know to accept or refuse a model."""

    family: Family
    method: Literal["reml", "ml"]
    random: RandomKind
    serial: tuple[CovarianceStructure, ...] = ()
    spanning: tuple[str, ...] = ()
    """The latent terms that all rows share, such as smooths. With one, `random` is "crossed"."""
    effects: tuple[int, ...] = attrs.field(default=(), eq=False)
    """How many random effects each grouping has, where that is known."""

    def refusal(self, approximation: Approximation) -> str | None:
        """The approximation's own reason not to fit this kind of model, or else the family's."""
        reason = approximation.refusal(self)
        return reason or (self.family.inseparable(self) if approximation.by_row else None)

    def priority(self, name: str, approximation: Approximation) -> int:
        """The family's ranking of an approximation as its default, or else that one's own."""
        return self.family.priorities.get(name, approximation.priority)


@attrs.define(eq=False)
class Point:
    """An objective, on the scale of -2 log-likelihood, at some coordinates."""

    x: Floats
    value: float
    gradient: Floats | None = None
    """Without it the optimizer takes differences."""
    hessian: Callable[[], Floats] | None = None
    """Computes any fair approximation; called only where a step is needed."""
    units: Floats | None = None
    """For each coordinate, how long a large step is; by default 1."""
    state: Any = None
    """Whatever the objective wants back in `solution`."""


@attrs.define(eq=False, slots=False, kw_only=True)
class Solution(abc.ABC):
    """The estimates at an optimum. Costly parts are methods, called on demand."""

    solver: Solver
    theta: Floats
    """The coordinates of `solver.covariance`."""
    coef: Floats
    """For the columns of the design that are not aliased."""
    loglik: float
    likelihood: str = "log-likelihood"
    """What `loglik` is, for the summary."""
    family_parameters: Mapping[str, float] = attrs.field(factory=dict)
    default_df: str | None = None
    """The registered df method that `tidy` uses; None for z tests."""

    @abc.abstractmethod
    def vcov(self) -> Floats:
        """The covariance of `coef`."""

    def predictor_vcov(self) -> Floats:
        """As `vcov`; but an intercept that is held at 0 varies in place of the family's own, so
        that the latent terms can answer to it. `nearby` moves it likewise.
        """
        return self.vcov()

    @abc.abstractmethod
    def theta_vcov(self) -> Floats:
        """The covariance of `theta`."""

    @abc.abstractmethod
    def posterior(self) -> Posterior:
        """The latent terms given the data."""

    @abc.abstractmethod
    def whitened_residuals(self) -> Floats:
        """In the design's order."""

    @property
    def coef_df(self) -> float:
        """How many parameters the coefficients amount to."""
        return len(self.coef)

    @property
    def sigma(self) -> float:
        """The residual SD; NaN where there is none, or it is not a single number."""
        return self.solver.covariance.sigma(self.theta)

    def family_errors(self) -> Mapping[str, float]:
        """The standard errors of `family_parameters`."""
        return {}

    @property
    def n_parameters(self) -> int:
        """How many were estimated besides the coefficients."""
        return len(self.theta)

    @abc.abstractmethod
    def arguments(self, design: Design) -> dict[str, Any]:
        """The keyword arguments of the family's methods on the fitted design, or a replayed one."""

    def nearby(self, step: float) -> Iterator[Solution]:
        """Copies in which `theta` and `arguments` have moved by `step` standard errors along each
        uncorrelated direction, and `coef` as far as it correlates. Here only `theta` moves.
        """
        for direction in root_of(np.nan_to_num(self.theta_vcov())).T:
            yield attrs.evolve(self, theta=self.theta + step * direction)

    def log_likelihood(self, solver: Solver, eta: Floats) -> float:
        """Optional: that of other subjects at these parameters, their latent terms integrated out.

        `solver` is from `Solver.moved`, on a design with a response. `eta` is the linear predictor
        without those terms, in that design's order.
        """
        return np.nan

    def row_scores(self) -> Floats:
        """The derivative of `loglik` in each row's linear predictor, in the design's order."""
        return self.solver.restore(self.posterior().solved)

    def undetermined(self) -> Floats:
        """Rows that span the directions of `theta` about which the data say nothing."""
        return np.empty((0, len(self.theta)))

    def breakdown(self) -> str | None:
        """Why the approximation's own error made this optimum, if it did."""
        return None

    def warnings(self) -> list[str]:
        """Sentences on what must not be read in the ordinary way, raised when the fit is made."""
        return []

    def notes(self) -> list[str]:
        """Further sentences for the summary, which may take time to work out."""
        return []

    def history(self) -> Mapping[str, Any]:
        """Records of the search, which the estimates do not give again. A loaded fit has them in
        `kept`.
        """
        return {}


class Objective(abc.ABC):
    """One model on one response, prepared for repeated evaluation."""

    tolerance: float = 1e-8
    """The optimizer stops where it expects to gain less than this."""
    comparable: bool = True
    """Whether descents' values compare. If not, the first that converges is the result."""

    @abc.abstractmethod
    def starts(self) -> Iterator[Floats]:
        """Starting coordinates, the most promising first."""

    @abc.abstractmethod
    def evaluate(self, x: Floats) -> Point | None:
        """The objective at x, or None where x gives no valid model."""

    @abc.abstractmethod
    def solution(self, point: Point) -> Solution:
        """The estimates at an optimum."""

    def descend(self, point: Point, max_iterations: int) -> Optimum | None:
        """Optional: an algorithm of its own, in place of the trust region."""
        return None

    def simplifications(self, point: Point) -> Iterator[Floats]:
        """Nearby coordinates on a boundary. The first that is as good replaces the optimum."""
        return iter(())

    def refine(self, point: Point) -> bool:
        """At an optimum the objective may change itself, to more nodes say. If so, return True,
        and the descent goes on from there.
        """
        return False

    def doubtful(self, point: Point) -> bool:
        """Whether this optimum may be a local one, so that the further starts are worth a try."""
        return False

    @property
    def rugged(self) -> bool:
        """Whether a doubtful optimum calls for random starts even if all of `starts` agree."""
        return False

    def neighbours(self, point: Point) -> Iterator[Floats]:
        """Starts that the best optimum itself suggests, tried last where there was doubt."""
        return iter(())

    def spurious(self, point: Point) -> bool:
        """Whether the approximation's own error made this optimum. Any other is then preferred,
        and it does not count as converged.
        """
        return False

    def safe_start(self, x: Floats) -> Floats:
        """The one further try after the first start, x, has led to a spurious optimum."""
        return x

    def joint(self, optimum: Point, columns: Sequence[Floats]) -> JointObjective | None:
        """Optional, for penalties and score tests: under ML, the same likelihood around an optimum
        with free coefficients for any columns, which are given in the design's order.
        """
        return None


@attrs.frozen
class Approximation(abc.ABC):
    """A way to integrate the latent terms out of the likelihood."""

    priority: ClassVar[int] = 0
    """Among those that accept a model, the highest is the default; below zero, never."""
    by_row: ClassVar[bool] = True
    """Whether it needs each row to have its own density, given the latent terms."""
    inference: ClassVar[tuple[str, ...]] = ("wald", "likelihood-ratio", "aic")
    """What its fits support."""
    prediction: ClassVar[tuple[str, ...]] = (
        *("conditional", "forecast", "zero", "marginal", "new_cluster"),
    )
    """The modes in which its fits predict."""

    @property
    def exact(self) -> bool:
        """Whether it keeps its error negligible, so that it compares with another that does."""
        return False

    def stand_in(self, design: Design) -> int:
        """Where the default breaks down, the highest that converges replaces it; 0 never does."""
        return 0

    @abc.abstractmethod
    def refusal(self, model: ModelKind) -> str | None:
        """Why it cannot fit this kind of model, or None if it can."""

    @abc.abstractmethod
    def objective(self, design: Design, solver: Solver | None = None) -> Objective:
        """Prepare to fit. `solver` is that of an earlier fit of the same design, if any."""
