"""Starting values: a fit without latent terms, then the moments of its working residuals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from longmix.errors import LongmixError
from longmix.interfaces import Expansion
from longmix.parameters import Floats
from longmix.solver import Solver, moment_starts

if TYPE_CHECKING:
    from longmix_approx_laplace.marginal import Marginal

MAX_STEPS = 20
SHARPER = 50.0  # a factor in the dispersion
CLOSE = 0.2  # a step this short, in root mean square and the model's unit, is the last


def regression_start(model: Marginal, expand: Expansion) -> tuple[Floats, Floats]:
    """Rough coefficients, and working residuals on the scale of eta."""
    columns, design, family = model.columns, model.design, model.conditional.family
    offset = np.zeros(len(columns)) if model.offset is None else model.offset
    level = family.start(design.response)
    beta = (level - offset) @ columns / (len(columns) * model.unit**2)
    terms = expand(offset + columns @ beta, 2)
    if not math.isfinite(terms[0].sum()):
        raise LongmixError(
            f"With the {family.link} link, the typical '{design.response.name}' gives no valid "
            "mean to start from. Check the response and any offset, keep the intercept, or use "
            f"the {family.links[0]} link."
        )
    for _ in range(MAX_STEPS if len(beta) else 0):
        weights = np.abs(terms[2])
        weights += 0.01 * weights.mean()
        step = np.linalg.lstsq((columns.T * weights) @ columns, terms[1] @ columns)[0]
        length = float(step @ step) ** 0.5
        for share in min(1.0, 2 / (length or 1)) * 0.5 ** np.arange(12):
            trial = expand(offset + columns @ (beta + share * step), 2)
            if trial[0].sum() >= terms[0].sum():
                beta, terms = beta + share * step, trial
                break
        if length * share < CLOSE:
            break
    return beta, terms[1] / (np.abs(terms[2]).mean() or 1.0)


def sharp_start(model: Marginal, beta: Floats) -> Floats:
    """A phi that leaves nearly all the spread to the latent terms."""
    conditional, eta = model.conditional, model.without_latent(beta)

    def variance(phi: Floats) -> float:
        mean = np.mean(conditional.family.variance(eta, **conditional.arguments(phi)[0]))
        return float(mean) if np.isfinite(mean + phi.sum()) else np.inf

    with np.errstate(all="ignore"):
        return min(map(conditional.start, (1.0, SHARPER, 1 / SHARPER)), key=variance)


def covariance_starts(solver: Solver, residual: Floats) -> Iterator[Floats]:
    """For residuals in the unit of eta, the most promising first."""
    covariance, rows = solver.covariance, len(residual)
    if not covariance.size:
        yield np.zeros(0)
        return
    # The moments need some variation within every level, which a binary response may lack.
    spread = float(residual @ residual / rows) ** 0.5 or 1.0
    standard = residual / spread + 1e-3 * np.sin(np.arange(rows))
    for theta in moment_starts(solver.system, standard, rows, 0):
        sds = np.where(covariance.logs, np.exp(theta * covariance.logs), theta * covariance.roots)
        largest = float(np.abs(sds).max()) or 1.0
        # Through a curved link, large moments overstate the latent terms.
        yield covariance.rescale(theta, math.asinh(spread * largest) / largest)
