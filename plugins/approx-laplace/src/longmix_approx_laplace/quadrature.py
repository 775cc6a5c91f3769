"""Objectives that integrate by Gauss-Hermite rules, with as many nodes as the data need."""

import abc
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import roots_hermitenorm

from longmix.design import Design
from longmix.interfaces import Point
from longmix.parameters import Floats
from longmix.solver import Solver
from longmix_approx_laplace.conditional import Conditional
from longmix_approx_laplace.marginal import Marginal
from longmix_approx_laplace.mode import Mode
from longmix_approx_laplace.solution import GeneralizedSolution

TILE = 32_768  # rows times nodes: what stays in the cache
FIRST_STAGE, STAGE = 24, 3  # nodes, and their growth from one descent to the next
KEPT = 4_000_000  # up to here, tiles are kept between evaluations

Tile = tuple[slice, slice, Conditional]
"""Some units, their rows, and those rows repeated for each node."""


@functools.lru_cache(maxsize=32)
def hermite(nodes: int) -> tuple[Floats, Floats]:
    """Nodes and weights for a mean under the standard normal distribution."""
    points, weights = roots_hermitenorm(nodes)
    return points, weights / weights.sum()


class Quadrature(Marginal):
    """With `nodes` of None, it climbs a ladder of rules until the likelihood settles.

    The rule of a solution depends on its coordinates alone, so that they reproduce it.
    """

    ladder: Sequence[int]
    settled: float
    """The change in log-likelihood, from one rule to the next, that is negligible."""

    def __init__(
        self, design: Design, solver: Solver | None = None, nodes: int | None = None
    ) -> None:
        super().__init__(design, solver)
        self.given, self.nodes = nodes, nodes or 0
        self._tiles: dict[int, list[Tile]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.design, self.solver, self.given)

    def like(self, design: Design, solver: Solver) -> Self:
        other = type(self)(design, solver, self.given)
        other.nodes = self.nodes
        return other

    @abc.abstractmethod
    def terms(self, mode: Mode, phi: Floats, nodes: int) -> Floats:
        """The part of the log-likelihood that depends on the rule, unit by unit."""

    def tiles(self, start: NDArray[np.int64], count: int) -> Iterator[Tile]:
        """For units whose rows begin at `start`, and `count` values of eta on each row."""
        if count in self._tiles:
            yield from self._tiles[count]
            return
        targets = np.arange(0, start[-1], max(TILE // count, 1))
        edges = np.unique(np.append(np.searchsorted(start, targets), len(start) - 1)).tolist()
        tiles = []
        for first, last in itertools.pairwise(edges):
            rows = slice(int(start[first]), int(start[last]))
            yield (tile := (slice(first, last), rows, self.conditional.repeated(rows, count)))
            tiles += [tile] if start[-1] * count <= KEPT else []
        if tiles:
            self._tiles = {count: tiles}

    def held(self) -> Self:
        return self._changed(conditional=self.conditional.held(), _tiles={})

    def change(self, mode: Mode, phi: Floats, rules: Sequence[int]) -> Iterator[float]:
        """From each rule to the next. Units' changes that happen to cancel still count."""
        with np.errstate(all="ignore"):
            coarse = self.terms(mode, phi, rules[0])
        for nodes in rules[1:]:
            with np.errstate(all="ignore"):
                fine = self.terms(mode, phi, nodes)
                size = max(abs((fine - coarse).sum()), np.linalg.norm(fine - coarse))
            yield float(size)
            coarse = fine

    def needed(self, point: Point, most: float = math.inf) -> int:
        """The first rule of the ladder that agrees with the next; else the last, up to `most`."""
        ladder = [nodes for nodes in self.ladder if nodes <= most]
        changes = self.change(point.state.mode, point.x[self.phi], ladder)
        pairs = zip(changes, ladder, strict=False)
        return next((nodes for size, nodes in pairs if size <= self.settled), ladder[-1])

    def starts(self) -> Iterator[Floats]:
        self.nodes = self.nodes or self.ladder[0]
        return super().starts()

    def evaluate(self, x: Floats) -> Point | None:
        if not self.nodes:
            self.nodes = self.ladder[0]
            if (point := super().evaluate(x)) is not None:
                self.nodes = self.needed(point)
        return super().evaluate(x)

    def breakdown(self, point: Point) -> str | None:
        return super().breakdown(point) if self.nodes == 1 else None

    def refine(self, point: Point) -> bool:
        """By stages, so that the costliest rule starts near its optimum."""
        if self.given or self.nodes == self.ladder[-1]:
            return False
        if (needed := self.needed(point, max(STAGE * self.nodes, FIRST_STAGE))) <= self.nodes:
            return False
        self.nodes = needed
        return True

    def solution(self, point: Point) -> GeneralizedSolution:
        self.nodes = self.given or self.needed(point)
        return super().solution(point)
