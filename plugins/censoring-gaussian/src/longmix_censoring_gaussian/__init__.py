"""The exact likelihood of censored normal responses, and of their scale mixtures."""

import math
from typing import Any, ClassVar

import attrs

import longmix
from longmix.design import Design
from longmix.interfaces import ModelKind, Objective
from longmix.solver import Solver
from longmix.spec import is_linear
from longmix_approx_laplace import Marginal
from longmix_censoring import NORMAL, Law, base_of, law_for
from longmix_censoring_gaussian._check import QuadratureCheck, quadrature_check
from longmix_censoring_gaussian._genz import GenzObjective
from longmix_censoring_gaussian._mixing import DegreesOfFreedom
from longmix_censoring_gaussian._quadrature import SETTLED, Integrated, IntegratedSolution
from longmix_censoring_gaussian._rules import MAX_NESTED, MAX_NODES, MIN_NODES

__all__ = [
    "DegreesOfFreedom",
    "Genz",
    "Integrated",
    "IntegratedSolution",
    "Quadrature",
    "QuadratureCheck",
    "quadrature_check",
]


def _positive(instance: object, attribute: Any, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ValueError(f"{attribute.name} must be a positive number")


def _valid_nodes(instance: object, attribute: object, nodes: Any) -> None:
    if nodes is not None and not (type(nodes) is int and MIN_NODES <= nodes <= MAX_NODES):
        raise ValueError(f"nodes must be a whole number from {MIN_NODES} to {MAX_NODES}, or None")


def _refusal(model: ModelKind) -> str | None:
    if is_linear(model.family) or law_for(model.family) is None:
        return "it is for censored() responses and the t families"
    return (
        None if model.method == "ml" else "it has no restricted likelihood, and needs method='ml'"
    )


@attrs.frozen
class Quadrature(longmix.Approximation):
    """Each group gets nodes until the log-likelihood moves by under `tolerance` in all.

    `nodes` fixes their number for each random effect instead.
    """

    priority: ClassVar[int] = 20
    by_row: ClassVar[bool] = False

    nodes: int | None = attrs.field(default=None, validator=_valid_nodes)
    tolerance: float = attrs.field(default=SETTLED, validator=_positive)

    @property
    def exact(self) -> bool:
        return self.nodes is None

    def refusal(self, model: ModelKind) -> str | None:
        if reason := _refusal(model):
            return reason
        if model.serial or model.random == "crossed":
            return "quadrature takes no crossed effects, and no serial or smooth term"
        if model.random == "nested":
            if model.family.shares_scale:
                return "with a shared scale, quadrature needs random effects of one grouping"
            if len(model.effects) > 2 or sum(model.effects) > MAX_NESTED:
                return f"nested quadrature takes two groupings, with {MAX_NESTED} effects in all"
        if model.random == "none" and model.family.shares_scale:
            return "there are no random effects to integrate"
        return None

    def objective(self, design: Design, solver: Solver | None = None) -> Objective:
        if not design.random:
            return Marginal(design, solver)
        return Integrated(design, solver, self.nodes, self.tolerance)


@attrs.frozen
class Genz(longmix.Approximation):
    """The density of the observed rows, times the probability of the others given them.

    `error` is the standard error to aim for in the log-likelihood; by default 2e-4 a subject, in
    root mean square.
    """

    priority: ClassVar[int] = 15
    by_row: ClassVar[bool] = False

    error: float | None = attrs.field(default=None, validator=_positive)

    @property
    def exact(self) -> bool:
        return True

    def refusal(self, model: ModelKind) -> str | None:
        if reason := _refusal(model):
            return reason
        if model.random == "crossed":
            return "crossed effects leave no independent subjects"
        if not (is_linear(base_of(model.family)) or model.family.shares_scale):
            return "independent t errors have no joint normal or t distribution"
        if model.random == "none" and not model.serial and not model.family.shares_scale:
            return "the rows are independent"
        return None

    def objective(self, design: Design, solver: Solver | None = None) -> Objective:
        return GenzObjective(design, solver, self.error)


def normal_law(**arguments: Any) -> Law:
    return NORMAL


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("gaussian", normal_law, kind="censoring")
    registry.add("quadrature", Quadrature)
    registry.add("genz", Genz)
