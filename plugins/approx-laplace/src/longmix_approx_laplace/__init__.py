"""Laplace's approximation, and the parts from which the other approximations are built."""

from typing import ClassVar

import attrs

import longmix
from longmix.design import Design
from longmix.interfaces import ModelKind
from longmix.solver import Solver
from longmix.spec import is_linear
from longmix_approx_laplace.cautions import alternative
from longmix_approx_laplace.conditional import Conditional, Sensitivity
from longmix_approx_laplace.information import positive_curvature
from longmix_approx_laplace.latent import Adjoint, Latent, Nothing, Step, Subjects
from longmix_approx_laplace.marginal import Integral, Marginal
from longmix_approx_laplace.mode import Mode, find_mode
from longmix_approx_laplace.quadrature import Quadrature, hermite
from longmix_approx_laplace.solution import GeneralizedSolution

__all__ = [
    "Adjoint",
    "Conditional",
    "GeneralizedSolution",
    "Integral",
    "Laplace",
    "Latent",
    "Marginal",
    "Mode",
    "Nothing",
    "Quadrature",
    "Sensitivity",
    "Step",
    "Subjects",
    "alternative",
    "find_mode",
    "hermite",
    "positive_curvature",
]


@attrs.frozen
class Laplace(longmix.Approximation):
    """The latent terms are taken as normal about their mode, with the observed curvature."""

    priority: ClassVar[int] = 10

    def refusal(self, model: ModelKind) -> str | None:
        if model.method != "ml":
            return "it has no restricted likelihood, and needs method='ml'"
        if is_linear(model.family) and model.serial:
            return "here the serial term is the residual, so the rows have no separate densities"
        return None

    def objective(self, design: Design, solver: Solver | None = None) -> Marginal:
        return Marginal(design, solver)


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("laplace", Laplace)
