"""Ladders of quadrature rules for a mean under the standard normal distribution.

Gauss-Hermite rules come first. A posterior with a sharp edge or heavy tails defeats them, and
gets the trapezoidal rule in u, where x = 2 sinh(u / 2): each rung is both finer and wider.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from longmix.native import lib
from longmix.parameters import Floats
from longmix_approx_laplace import hermite

PANEL = lib.LMX_PANEL
MIN_NODES, MAX_NODES = 5, 201
MAX_POINTS = 100_000
MAX_OUTER_POINTS = 2_000
MAX_NESTED = 4  # random effects of a subject and its cluster together
HERMITE = (3, 4, 6, 8, 11, 16)
STRETCHED = (20, 28, 40, 56, 80, 112, 160, 224, 316, 448, 640, 896, 1280, 1792)

Rule = tuple[int, bool]
"""The nodes for each effect, and whether they are Gauss-Hermite's."""

EXACT: Rule = (2, True)
"""For a subject whose rows are all observed and normal: the integral and its first two moments."""


def ladder(effects: int, *, heavy: bool) -> list[Rule]:
    """Without the rungs that cost no less than the next."""
    first = [(n, True) for n in HERMITE if not heavy or effects > 2]
    rules = first + [(n, False) for n in STRETCHED if heavy or n > 20]
    if effects == 1:
        return [(n, own) for n, own in rules if n in (16, 28, 80, 160, 316, 640, 1280)]
    return [(n, own) for n, own in rules if n**effects <= MAX_POINTS]


def outer_ladder(effects: int) -> list[Rule]:
    """For clusters. Each node costs all their subjects' integrals, so every rung is kept."""
    rules = [(n, True) for n in HERMITE] + [(n, False) for n in STRETCHED if n > 20]
    return [(n, own) for n, own in rules if n**effects <= MAX_OUTER_POINTS]


@functools.lru_cache(maxsize=64)
def _panels(rule: Rule, effects: int) -> Floats:
    """The product rule as the kernel takes it, the points near the centre first."""
    nodes, gauss = rule
    if gauss:
        x, weights = hermite(nodes)
        logs = np.log(weights) + x * x / 2
    else:
        u, step = np.linspace(-1, 1, nodes, retstep=True)
        reach = 2 * np.arcsinh(2 + nodes / 8)
        x = 2 * np.sinh(u * reach / 2)
        logs = np.log(np.cosh(u * reach / 2) * step * reach / np.sqrt(2 * np.pi))
    index = np.indices((nodes,) * effects).reshape(effects, -1)
    squares = (x[index] ** 2).sum(axis=0)
    order = np.argsort(squares, kind="stable")
    index = index[:, order if gauss else order[squares[order] <= 1.01 * x[0] ** 2]]
    table = np.zeros((effects + 1, -(-index.shape[1] // PANEL) * PANEL))
    table[-1] = -1e300
    table[:, : index.shape[1]] = np.vstack([x[index], logs[index].sum(axis=0)])
    return np.ascontiguousarray(table.reshape(effects + 1, -1, PANEL).transpose(1, 0, 2))


@functools.lru_cache(maxsize=16)
def stacked(rules: tuple[Rule, ...], effects: int) -> tuple[Floats, NDArray[np.int64]]:
    """All their panels, and where each rule's begin and end. One more, the last, is empty."""
    parts = [_panels(rule, effects) for rule in rules]
    edges = np.cumsum([0, *map(len, parts), 0])
    return np.concatenate(parts), np.column_stack([edges[:-1], edges[1:]])


def worst(errors: Floats, budget: float) -> NDArray[np.bool_]:
    """The fewest of some errors without which the others sum to half the budget; none if all are
    within it.
    """
    chosen = np.zeros(len(errors), bool)
    if errors.sum() > budget:
        order = np.argsort(errors)
        chosen = errors >= errors[order[np.searchsorted(np.cumsum(errors[order]), budget / 2)]]
    return chosen
