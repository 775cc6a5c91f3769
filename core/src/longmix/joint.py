"""A likelihood in which the coefficients stay free, as penalties and score tests need it."""

import abc
from collections.abc import Callable, Iterator

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.interfaces import Point, Solution
from longmix.parameters import Floats


@attrs.define(eq=False, kw_only=True)
class JointPoint(Point):
    """`x`, and its derivatives and units, are the other coordinates: theta first."""

    coef: Floats
    slope: Floats
    """The derivative of `value` in each coefficient."""
    curvature: Callable[[NDArray[np.int64]], Floats]
    """Computes a fair, positive semidefinite approximation to the Hessian in some of them."""
    dispersion: float = 1.0
    """The residual variance, or whatever else divides `slope` and `curvature`."""


@attrs.frozen(eq=False)
class Penalization:
    """A penalty at one strength on some of the coefficients, on the scale of -2 log-likelihood."""

    chosen: NDArray[np.int64]
    """The coefficients that may move. The two functions take these alone."""
    value: Callable[[Floats], float]
    proximal: Callable[[Floats, Floats], Floats]
    """For targets and steps, each b that minimizes (b - target)^2 / (2 step) plus its value."""


class JointObjective(abc.ABC):
    """-2 log-likelihood where the linear predictor is that of an optimum, plus columns @ coef.

    The columns may be collinear, and more than the rows. See `Objective.joint`.
    """

    start: Floats
    """The other coordinates at that optimum."""

    @abc.abstractmethod
    def evaluate(self, x: Floats, coef: Floats) -> JointPoint | None:
        """With its gradient and Hessian in x; None where there is no valid model."""

    @abc.abstractmethod
    def solution(self, point: JointPoint) -> Solution:
        """The estimates with all coefficients taken as known: its own `coef` is not read."""

    def advance(self, point: JointPoint, penalization: Penalization) -> JointPoint | None:
        """Optional: one iteration of an algorithm of its own, which lowers the penalized value."""
        return None

    def refine(self, point: JointPoint) -> bool:
        """As for an Objective."""
        return False

    def simplifications(self, point: JointPoint) -> Iterator[Floats]:
        """As for an Objective."""
        return iter(())
