"""A rough first fit, in which the rows are independent."""

import numpy as np

from longmix import LongmixError
from longmix.parameters import Floats
from longmix_censoring import NORMAL

STEPS = 4


def rough_fit(
    columns: Floats, values: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, float]:
    """Coefficients for orthogonal columns, residuals and their SD, by a few steps of EM.

    The censored rows of the residuals hold their means within the bounds.
    """
    bounded, completed, hidden = np.flatnonzero(lower < upper), values.copy(), 0.0
    squares = np.einsum("ij,ij->j", columns, columns)
    for step in range(STEPS + 1):
        beta = completed @ columns / squares
        mean = columns @ beta
        sd = float(np.mean((completed - mean) ** 2) + hidden / len(values)) ** 0.5
        if not sd > 1e-13 * np.abs(values).max():
            raise LongmixError(
                "The response is constant or an exact function of the predictors, so there is no "
                "variance to model. Check the formula and the columns."
            )
        if step == STEPS or not len(bounded):
            break
        own = mean[bounded]
        terms = NORMAL.rows((lower[bounded] - own) / sd, (upper[bounded] - own) / sd)
        completed[bounded], hidden = own + sd * terms[4], sd * sd * (1 + terms[2]).sum()
    return beta, completed - mean, sd


def standardized(residual: Floats, sd: float) -> Floats:
    """The moments need some variation within subjects, which wholly censored ones may lack."""
    return residual / sd + 1e-3 * np.sin(np.arange(len(residual)))
