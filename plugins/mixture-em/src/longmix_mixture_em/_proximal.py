"""The penalized likelihood, by proximal Newton steps."""

import numpy as np
from numpy.typing import NDArray

from longmix.parameters import Floats
from longmix_mixture import Evaluation, Likelihood, Shrinkage
from longmix_mixture_em._climb import TOLERANCE, Run

EMPTY = 1e-2  # persons. Such a class fades for ever, so a gain of EMPTY^2 is then small enough
MAX_SWEEPS = 1_000  # the dual is kept, so the next step goes on from there


def _step(
    x: Floats, gradient: Floats, inverse: Floats, penalty: Shrinkage, dual: Floats, slack: float
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Maximize  g'd - d'Hd / 2 - penalty(x + d).  Returns d, the dual and the removed rows.

    With d = H^-1 (g - A'v), the dual minimizes  v'A H^-1 A'v / 2 - v'A (x + H^-1 g)  over
    |v_k| <= rate_k. That is done by projected gradient steps, with momentum that restarts.
    They stop within `slack` standard errors. A group inside its ball is one that is removed.
    """
    matrix, group, rates = penalty.matrix, penalty.group, penalty.rates
    coupling, target = matrix @ inverse @ matrix.T, matrix @ (x + inverse @ gradient)
    sd = np.sqrt(np.bincount(group, coupling.diagonal()) / np.bincount(group))[group]
    length = 1 / (sd * sd * np.linalg.eigvalsh(coupling / np.outer(sd, sd))[-1])
    ahead, age = dual, 0
    for _ in range(MAX_SWEEPS):
        free = ahead + length * (target - coupling @ ahead)
        norms = penalty.norms(free)
        new = free * (rates / np.maximum(norms, rates))[group]
        if np.abs((new - ahead) / (length * sd)).max() < slack:
            break
        age = 0 if (ahead - new) / length @ (new - dual) > 0 else age + 1
        ahead, dual = new + age / (age + 3) * (new - dual), new
    return inverse @ (gradient - matrix.T @ new), new, (norms < rates)[group]


def _extended(before: Evaluation, after: Evaluation, penalty: Shrinkage) -> Evaluation:
    """Double a step for as long as that gains, as it does where a class fades away."""
    value = after.loglik - penalty.value(after.x)
    while (further := after.likelihood.at(2 * after.x - before.x)) is not None:
        if (reached := further.loglik - penalty.value(further.x)) < value + TOLERANCE:
            break
        after, value = further, reached
    return after


def climb_penalized(likelihood: Likelihood, x: Floats, iterations: int, penalty: Shrinkage) -> Run:
    """Steps are damped, as by Levenberg and Marquardt, until they raise the objective."""
    at, dual, damping, hoped = likelihood.evaluate(x), np.zeros(len(penalty.matrix)), 0.0, 0.0
    for iteration in range(iterations):
        units, derivatives = likelihood.units(at.x), at.differentiate()
        values, vectors = np.linalg.eigh(derivatives.information() * np.outer(units, units))
        values, vectors = np.maximum(np.abs(values), 1e-2), vectors * units[:, None]
        fading = likelihood.proportions(at.x).min() * likelihood.counts.sum() < EMPTY
        while True:
            inverse = (vectors / (values + damping)) @ vectors.T
            slack = min(max(1e-4 * hoped, 1e-9), 1e-4)
            step, dual, removed = _step(at.x, derivatives.gradient, inverse, penalty, dual, slack)
            x, rows = at.x + step, penalty.matrix[removed]
            if len(rows):
                x -= np.linalg.lstsq(rows, rows @ x, rcond=1e-10)[0]
            relief = penalty.value(at.x) - penalty.value(x)
            hoped = float(derivatives.gradient @ step) + relief
            trial = likelihood.at(x)
            gain = -np.inf if trial is None else trial.loglik - at.loglik + relief
            if trial is not None and abs(hoped) < (EMPTY**2 if fading else TOLERANCE):
                return Run(x, trial.loglik, bool(damping < values.max()), iteration)
            if trial is not None and gain > 0.05 * hoped:
                break
            if damping > 1e6 * values.max():
                return Run(at.x, at.loglik, False, iteration)
            damping = max(4 * damping, values.min())
        # Newton's step gains half of what its slope promises. One that gains more was too short.
        at, damping = _extended(at, trial, penalty) if gain > 0.75 * hoped else trial, damping / 4
    return Run(at.x, at.loglik, False, iterations)
