"""One draw of what was not observed, given what was. With it the data are complete, and have
exactly the distribution that the model gives them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import special

from longmix import Fit, LongmixError
from longmix.design import Design, Grouping
from longmix.parameters import Floats
from longmix.solver import Factor

if TYPE_CHECKING:
    from longmix_diagnostics._working import Working

TRAJECTORIES = 8
MAX_TRAJECTORIES = 24
SWEEPS = 40
SCALES, SCALE_GRID = 100_000, 200
MAX_ENTRIES = 200_000_000


def independent_units(design: Design) -> Grouping | None:
    """The grouping that holds all others, if any. `cluster=` may name a coarser one."""
    every = design.groupings
    return next((outer for outer in every if all(own.within(outer) for own in every)), None)


def draw_latent(working: Working, rng: np.random.Generator) -> Floats:
    """The sum of the random and serial terms from its posterior, in the design's order.

    The posterior is Laplace's N(m, C) times exp(R), with R what the quadratic misses of the log
    density. Hamiltonian trajectories rotate exactly under the first and are kicked by the second
    (Beskos and others, 2011). Each independent unit accepts or rejects on its own.
    """
    solver, factor, near = working.solver, working.factor.conditional, working.expanded
    design, theta = solver.design, working.fit.solution.theta
    if near is None or not working.latent.any():
        return working.latent
    units = independent_units(design)
    codes = solver.arrange(units.codes if units else np.zeros(design.n_obs, int)).astype(np.intp)
    size, noise = int(codes.max()) + 1, 1 / near.curvature
    fixed, mode = solver.arrange(working.mean), solver.arrange(working.latent)
    prior = solver.factor(theta, np.full(design.n_obs, 1e8 / (mode**2).max())).conditional

    def times_c(vector: Floats) -> Floats:
        return noise * (vector - factor.solve(noise * vector))

    def velocity() -> Floats:
        own = np.sqrt(noise) * rng.standard_normal(len(noise))
        return noise * factor.solve(prior.sample(rng)[:, 0] + own) - own

    def remainder(offset: Floats) -> tuple[Floats, Floats, Floats]:
        """R on each row, its gradient, and C times that."""
        shift = centre + offset - mode
        density, first = near.expand(fixed + mode + shift, 1)
        pull = near.curvature * shift
        slope = np.nan_to_num(first - near.first + pull, copy=False, posinf=0, neginf=0)
        return density - (near.first - pull / 2) * shift, slope, times_c(slope.clip(-1e50, 1e50))

    centre = times_c(near.first + near.curvature * mode)
    offset, steps, accepted = np.zeros(len(mode)), 3, 0.0
    with np.errstate(all="ignore"):
        state = remainder(offset)
        for _ in range(MAX_TRAJECTORIES):
            angle = rng.uniform(0.4, 1.2, size) * (np.pi / 2 / steps)
            half, cos, sin = (own[codes] for own in (angle / 2, np.cos(angle), np.sin(angle)))
            position, speed, (value, slope, kick) = offset, velocity(), state
            gain = -value - half**2 / 2 * slope * kick
            for _ in range(steps):
                gain -= half * slope * speed
                speed = speed + half * kick
                position, speed = cos * position + sin * speed, cos * speed - sin * position
                value, slope, kick = remainder(position)
                speed += half * kick
                gain -= half * slope * speed
            gain += value + half**2 / 2 * slope * kick
            taken = np.log(rng.uniform(size=size)) < np.bincount(codes, gain, size)
            rows = taken[codes]
            offset = np.where(rows, position, offset)
            value, slope, kick = (
                np.where(rows, new, old)
                for new, old in zip((value, slope, kick), state, strict=True)
            )
            state, accepted = (value, slope, kick), accepted + taken.mean()
            if accepted > 0.7 * TRAJECTORIES:
                return solver.restore(centre + offset)
            steps = min(steps + steps // 2, 30) if taken.mean() < 0.7 else steps
    raise LongmixError(
        "The latent terms cannot be drawn from their posterior, which is far from normal. Check "
        "for separation, or a variance that runs off."
    )


def truncated_normal(rng: np.random.Generator, lower: Floats, upper: Floats) -> Floats:
    """Standard normal draws between bounds, by inversion in whichever tail keeps the digits."""
    flip = lower > -upper
    low, high = (
        special.log_ndtr(np.where(flip, -far, own)) for own, far in ((lower, upper), (upper, lower))
    )
    share = rng.uniform(size=len(lower))
    draws = special.ndtri_exp(high + np.log1p(share * np.expm1(low - high)))
    return np.where(flip, -draws, draws)


def is_incomplete(fit: Fit) -> bool:
    """Whether the response is jointly Gaussian only given censored values or subjects' scales."""
    design = fit.design
    censored = fit.solution.solver.residual and bool(design.response.bounded.any())
    return censored or design.model.family.shares_scale


def _scale_sampler(fit: Fit, sizes: Floats, rng: np.random.Generator) -> Callable[[Floats], Floats]:
    """From each subject's quadratic form to a draw of its scale, on a grid over the prior."""
    prior = fit.design.model.family.subject_scales(rng, (SCALES,), fit.family_parameters)
    counts, edges = np.histogram(np.log(prior), SCALE_GRID)
    logs, shares = ((edges[1:] + edges[:-1]) / 2)[counts > 0], np.log(counts[counts > 0])

    def draw(quadratics: Floats) -> Floats:
        density = shares - np.outer(sizes, logs) - np.outer(quadratics, np.exp(-2 * logs)) / 2
        return np.exp(logs[(density + rng.gumbel(size=density.shape)).argmax(axis=1)])

    return draw


def complete(fit: Fit, factor: Factor, mean: Floats, rng: np.random.Generator) -> Floats:
    """Departures from the mean that are N(0, V): censored rows are drawn, and a scale that a
    subject's rows share is drawn and divided out. Gibbs sampling runs in all units at once.
    """
    design, solver, response = fit.design, fit.solution.solver, fit.design.response
    units, rows = independent_units(design), design.n_obs
    if design.model.family.shares_scale:
        units = design.cluster
    alone = np.zeros(rows, int) if design.groupings else np.arange(rows)
    codes = solver.arrange(units.codes if units else alone)
    lower, upper, residual = (
        solver.arrange(response.columns.get(key, response.values) - mean)
        for key in ("lower", "upper", "")
    )
    waiting, turns = np.flatnonzero(lower < upper), list[NDArray[np.intp]]()
    if np.bincount(codes[waiting], minlength=1).max() * rows > MAX_ENTRIES:
        raise LongmixError("Too many censored rows are correlated to draw them. Check a subset.")
    while len(waiting):
        first = np.unique(codes[waiting], return_index=True)[1]
        turns.append(waiting[first])
        waiting = np.delete(waiting, first)
    precisions = [factor.solve(np.bincount(own, None, rows).astype(float)) for own in turns]
    sizes, solved = np.bincount(codes).astype(float), factor.solve(residual)
    scales = np.ones(len(sizes))
    draw_scales = _scale_sampler(fit, sizes, rng) if design.model.family.shares_scale else None
    for _ in range(SWEEPS if turns else 1):
        for own, precision in zip(turns, precisions, strict=True):
            centre = residual[own] - solved[own] / precision[own]
            sd = scales[codes[own]] / np.sqrt(precision[own])
            bounds = (lower[own] - centre) / sd, (upper[own] - centre) / sd
            change = centre + sd * truncated_normal(rng, *bounds) - residual[own]
            residual[own] += change
            solved += precision * np.bincount(codes[own], change, len(sizes))[codes]
        if draw_scales:
            scales = draw_scales(np.bincount(codes, residual * solved).astype(float))
    return solver.restore(residual / scales[codes])
