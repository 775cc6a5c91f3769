"""Newton's method for a concave log-likelihood with a diagonal penalty."""

from collections.abc import Callable

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix import LongmixError
from longmix.parameters import Floats
from longmix.solver import factor_in_place, invert_in_place
from longmix_rem import Likelihood

TOLERANCE = 1e-10  # of the squared distance to the maximum, in standard errors
HALVINGS = 60


@attrs.frozen(eq=False)
class Maximum:
    coef: Floats
    likelihood: Likelihood
    """Without the penalty."""
    root: Floats
    """The upper Cholesky factor of the penalized information."""
    step: Floats
    """Newton's next."""
    converged: bool

    def covariance(self) -> Floats:
        if not len(self.coef):
            return self.root
        upper = self.root.copy()
        invert_in_place(upper.T)
        upper += np.triu(upper, 1).T
        return upper


def _factor(information: Floats, penalty: Floats | float) -> Floats:
    """Where rounding has left no curvature, the least ridge that gives some is added."""
    diagonal = information.diagonal() + penalty
    for ridge in (0, *10.0 ** np.arange(-14, 4, 2)):
        matrix = information.copy()
        np.fill_diagonal(matrix, diagonal + ridge * np.maximum(diagonal, 1e-30))
        if not factor_in_place(matrix.T):
            return np.triu(matrix)
    raise np.linalg.LinAlgError("the information is not finite")


def maximize(
    likelihood: Callable[[Floats], Likelihood],
    coef: Floats,
    penalty: Floats | float = 0.0,
    *,
    at_start: Likelihood | None = None,
    tolerance: float = TOLERANCE,
    iterations: int = 100,
) -> Maximum:
    """Maximize likelihood(coef) - sum(penalty coef^2) / 2, halving steps that do not gain."""
    current = at_start or likelihood(coef)
    if not np.isfinite(current.information.diagonal()).all():
        raise LongmixError("A covariate is so large that its square overflows. Rescale it.")
    if not len(coef):
        return Maximum(coef, current, current.information, coef, True)
    for iteration in range(iterations + 1):
        root = _factor(current.information, penalty)
        gradient = current.gradient - penalty * coef
        step = lapack.dpotrs(root.T, gradient, lower=True)[0]
        decrement = float(gradient @ step)
        if decrement < tolerance or iteration == iterations:
            break
        value = current.value - penalty * coef @ coef / 2
        for halving in range(HALVINGS):
            moved = coef + step * 0.5**halving
            trial = likelihood(moved)
            gain = trial.value - penalty * moved @ moved / 2 - value
            if gain >= 0.1 * decrement * 0.5**halving - 1e-13 * (1 + abs(value)):
                break
        else:
            break
        coef, current = moved, trial
    return Maximum(coef, current, root, step, decrement < max(tolerance, 1e-6))
