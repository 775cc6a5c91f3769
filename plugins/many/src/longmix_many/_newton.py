"""Newton's method in a trust region, for many small problems at once along the last axis."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from longmix.parameters import Floats
from longmix_many._likelihood import Point, Positions

Flags = NDArray[np.bool_]
Evaluate = Callable[[Positions, Floats], Point]


def cholesky(matrices: Floats) -> Floats:
    """Lower factors of (k, k, n) matrices; NaN for those that are not positive definite.

    LAPACK's would take a call for each, and NumPy refuses them all if one fails.
    """
    lower = np.zeros_like(matrices)
    for j in range(len(matrices)):
        column = matrices[j:, j] - (lower[j:, :j] * lower[j, :j]).sum(axis=1)
        lower[j:, j] = column / np.sqrt(column[0])
    return lower


def forward(lower: Floats, columns: Floats) -> Floats:
    """L^-1 columns, whose shape is (k, ..., n)."""
    solved = np.empty_like(columns)
    for j in range(len(lower)):
        known = np.einsum("an,a...n->...n", lower[j, :j], solved[:j])
        solved[j] = (columns[j] - known) / lower[j, j]
    return solved


def units_of(theta: Floats) -> Floats:
    """A large step in each coordinate."""
    return np.maximum(np.abs(theta), 1.0)


def _step(gradient: Floats, hessian: Floats, radius: Floats) -> tuple[Floats, Floats]:
    """A step that lowers g's + s'Hs / 2, and the most that a step of length 1 or more could gain.

    Newton's is cut short at the radius. Where H is indefinite, the step is the best one that goes
    no further than the radius along each eigenvector, so it also leaves a saddle.
    """
    lower = cholesky(hessian)
    half = forward(lower, gradient)
    step = -forward(lower.transpose(1, 0, 2)[::-1, ::-1], half[::-1])[::-1]
    step *= np.minimum(radius / np.sqrt((step * step).sum(axis=0)), 1)
    hoped = (half * half).sum(axis=0) / 2
    if (other := ~np.isfinite(hoped)).any():
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian[..., other].T))
        slopes = np.einsum("nab,an->nb", vectors, gradient[:, other])
        reach = np.where(values > 0, np.minimum(np.abs(slopes) / values, 1), 1)
        hoped[other] = (reach * (np.abs(slopes) - values * reach / 2)).sum(axis=1)
        moves = np.copysign(np.minimum(reach, radius[other, None]), -slopes)
        step[:, other] = np.einsum("nab,nb->an", vectors, moves)
    return step, hoped


def minimize(
    evaluate: Evaluate, which: Positions, theta: Floats, tolerance: float, max_iterations: int
) -> tuple[Point, Flags]:
    """The optimum nearest to each start, and whether it was reached: a quadratic model then
    expects to gain no more than `tolerance`.
    """
    best, converged = evaluate(which, theta), np.zeros(len(which), bool)
    active, radius = np.flatnonzero(np.isfinite(best.deviance)), np.full(len(which), 0.3)
    for iteration in range(max_iterations + 1):
        point = best.take(active)
        units = units_of(point.theta)
        gradient, hessian = point.gradient * units, point.hessian * units * units[:, None]
        step, hoped = _step(gradient, hessian, radius[active])
        converged[active] = hoped <= tolerance
        going = ~converged[active] & (radius[active] > 1e-8)
        if iteration == max_iterations or not going.any():
            break

        gain = -((gradient + np.einsum("abn,bn->an", hessian, step) / 2) * step).sum(axis=0)
        active, length = active[going], np.sqrt((step * step).sum(axis=0))[going]
        trial = evaluate(which[active], (point.theta + step * units)[:, going])
        ratio = (point.deviance[going] - trial.deviance + tolerance / 4) / gain[going]
        wider = np.where(ratio > 0.75, np.minimum(2 * length, 4), 0)
        radius[active] = np.where(ratio > 0.25, np.maximum(radius[active], wider), length / 3)
        best.put(active[ratio > 0.01], trial.take(ratio > 0.01))
    return best, converged
