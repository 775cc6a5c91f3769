"""REML and ML for a Gaussian response with the identity link, where nothing is approximated."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import attrs
import numpy as np

from longmix._gaussian.family import Gaussian
from longmix._gaussian.joint import JointDeviance
from longmix._gaussian.likelihood import Evaluation, Likelihood
from longmix._gaussian.solution import GaussianSolution
from longmix.design import Design
from longmix.interfaces import Approximation, ModelKind, Objective, Point
from longmix.parameters import Floats
from longmix.solver import Solver, moment_starts


@attrs.frozen
class Exact(Approximation):
    """The closed-form likelihood of a Gaussian model."""

    priority: ClassVar[int] = 100
    inference: ClassVar = ("satterthwaite", "kenward-roger", *Approximation.inference)

    def refusal(self, model: ModelKind) -> str | None:
        if type(model.family) is not Gaussian or model.family.link != "identity":
            return "it needs the gaussian family with the identity link"
        return None

    def objective(self, design: Design, solver: Solver | None = None) -> Objective:
        return Deviance(Likelihood(design, solver or Solver(design)))


class Deviance(Objective):
    """The deviance with the overall scale profiled out.

    Scaling every SD then changes nothing. Holding one SD at 1 would send the others to infinity
    where it vanishes, so all stay free, and a term in log(residual variance)^2 picks the scale.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.covariance = likelihood, likelihood.covariance
        self.tolerance = max(1e-10, 1e-12 * likelihood.design.n_obs)
        self._stiffness = float(likelihood.design.n_obs)

    def starts(self) -> Iterator[Floats]:
        likelihood, covariance = self.likelihood, self.covariance
        data, n = likelihood.by_level, likelihood.design.n_obs
        for theta in moment_starts(data.system, data.columns[:, -1], n, likelihood.p):
            yield covariance.rescale(theta, covariance.residual_variance(theta) ** -0.5)

    def evaluate(self, x: Floats) -> Point | None:
        return self.at(self.likelihood, x)

    def at(self, likelihood: Likelihood, x: Floats) -> Point | None:
        covariance, stiffness = self.covariance, self._stiffness
        variance = covariance.residual_variance(x)
        if not variance or (at := likelihood.at(x, profiled=True)) is None:
            return None
        slope = covariance.residual_slope(x) / variance  # of log(variance)
        drift = math.log(variance)
        return Point(
            x,
            at.deviance + stiffness * drift * drift / 2,
            at.score.gradient + stiffness * drift * slope,
            lambda: at.hessian() + stiffness * slope[:, None] * slope,
            np.maximum(np.abs(x) * covariance.roots, 1.0),
            at,
        )

    def simplifications(self, point: Point) -> Iterator[Floats]:
        return self.covariance.vanishing(point.x)

    def doubtful(self, point: Point) -> bool:
        return self.covariance.doubtful(point.x, self.likelihood.design.n_obs)

    def neighbours(self, point: Point) -> Iterator[Floats]:
        return self.covariance.revivals(point.x, self.likelihood.design.n_obs)

    @property
    def rugged(self) -> bool:
        return self.covariance.rugged(self.likelihood.design.n_obs)

    def joint(self, optimum: Point, columns: Sequence[Floats]) -> JointDeviance:
        return JointDeviance(self, optimum, columns)

    def solution(self, point: Point) -> GaussianSolution:
        at: Evaluation = point.state
        return GaussianSolution.of(at)
