"""From one start to the nearest optimum."""

from collections.abc import Iterator

import attrs
lazy from scipy.linalg import null_space

from longmix import LongmixError
from longmix.interfaces import Objective, Point, Solution
from longmix.optimize import PATIENCE, descend
from longmix.parameters import Floats
from longmix_mixture import Likelihood

TOLERANCE = 1e-7  # of the gain that a step still expects


@attrs.frozen(eq=False)
class Run:
    x: Floats
    loglik: float
    converged: bool
    iterations: int
    collapsed: bool = False
    final: bool = True
    """Whether it aimed at full precision."""

    def then(self, later: Run) -> Run:
        return attrs.evolve(later, iterations=self.iterations + later.iterations)


class Deviance(Objective):
    """-2 log-likelihood at x = basis z.

    With the complete data's information for its Hessian, a step is an E step followed by one
    Newton step of the M step (Lange's EM gradient algorithm). A short run computes that
    information once, and the optimizer's secant updates follow its changes.
    """

    def __init__(self, likelihood: Likelihood, basis: Floats | None, newton: bool) -> None:
        self.likelihood, self.basis, self.newton = likelihood, basis, newton
        self.units: Floats | None = None
        self._complete: Floats | None = None

    def evaluate(self, x: Floats) -> Point | None:
        basis = self.basis
        evaluation = self.likelihood.at(x if basis is None else basis @ x)
        if evaluation is None:
            return None
        derivatives = evaluation.differentiate()
        gradient = -2 * derivatives.gradient

        def hessian() -> Floats:
            if not self.newton and self._complete is None:
                self._complete = derivatives.complete_information()
            full = 2 * (derivatives.information() if self._complete is None else self._complete)
            return full if basis is None else basis.T @ full @ basis

        gradient = gradient if basis is None else gradient @ basis
        return Point(x, -2 * evaluation.loglik, gradient, hessian, self.units)

    def starts(self) -> Iterator[Floats]:
        return iter(())

    def solution(self, point: Point) -> Solution:
        raise TypeError("a mixture's estimates are its x")


def climb(
    likelihood: Likelihood,
    x: Floats,
    iterations: int,
    *,
    newton: bool = True,
    constraints: Floats | None = None,
    tolerance: float = TOLERANCE,
) -> Run:
    """Take steps of EM or of Newton's method, in a trust region."""
    objective, units = Deviance(likelihood, None, newton), likelihood.units(x)
    objective.tolerance = tolerance
    if constraints is not None and len(constraints):
        basis = null_space(constraints * units, rcond=1e-10)
        objective.basis, x = units[:, None] * basis, (x / units) @ basis
    else:
        objective.units = units
    if (point := objective.evaluate(x)) is None:
        raise LongmixError(
            "The covariance is singular at the start. Simplify it, or use more starts."
        )

    # In legs, since past its patience the optimizer differences the gradient: far from an optimum
    # that only costs time. Every fourth leg may, in case the approximate Hessian is the obstacle.
    done, converged, leg = 0, False, 0
    while done < iterations:
        leg += 1
        length = PATIENCE + len(x) // 2 + (3 if leg % 4 == 0 else -1)
        length = min(length, iterations - done)
        optimum = descend(objective, point, length)
        point, converged, done = optimum.point, optimum.converged, done + optimum.iterations
        if converged or optimum.iterations < length or done == iterations:
            break
        if objective.basis is None:
            point.units = objective.units = likelihood.units(point.x)
            if likelihood.collapsed(point.x):
                break
    x = point.x if objective.basis is None else objective.basis @ point.x
    collapsed = bool(likelihood.collapsed(x))
    return Run(x, -point.value / 2, converged, done, collapsed, tolerance == TOLERANCE)
