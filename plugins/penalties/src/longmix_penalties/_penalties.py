"""The six penalties."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from longmix import Penalty
from longmix.parameters import Floats
from longmix_resampling import number_in


def _soft(target: Floats, threshold: Floats | float) -> Floats:
    return target - np.minimum(np.maximum(target, -threshold), threshold)


@attrs.frozen
class Lasso(Penalty):
    """strength |b|."""

    def value(self, coef: Floats, strength: float) -> Floats:
        return strength * np.abs(coef)

    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        return _soft(target, step * strength)


@attrs.frozen
class Ridge(Penalty):
    """strength b^2 / 2."""

    def value(self, coef: Floats, strength: float) -> Floats:
        return strength / 2 * coef**2

    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        return target / (1 + step * strength)


@attrs.frozen
class ElasticNet(Penalty):
    """strength (l1_ratio |b| + (1 - l1_ratio) b^2 / 2)."""

    l1_ratio: float = attrs.field(default=0.5, validator=number_in(0, 1))

    def value(self, coef: Floats, strength: float) -> Floats:
        return strength * (self.l1_ratio * np.abs(coef) + (1 - self.l1_ratio) / 2 * coef**2)

    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        size = step * strength
        return _soft(target, size * self.l1_ratio) / (1 + size * (1 - self.l1_ratio))


@attrs.frozen
class AdaptiveLasso(Lasso):
    """strength |b| / |pilot|^power."""

    power: float = attrs.field(default=1.0, validator=number_in(0, 10))

    def weights(self, pilot: Callable[[], Floats]) -> Floats:
        return pilot() ** -self.power


@attrs.frozen
class _Concave(Penalty):
    """The lasso near zero, bending to a constant at gamma times the strength."""

    by_information: ClassVar[bool] = True

    def _least(self, target: Floats, step: Floats, strength: float, *sizes: Floats) -> Floats:
        """Where the step is too long for a convex problem, the minimum is in an outer piece."""
        costs = [(b - np.abs(target)) ** 2 / (2 * step) + self.value(b, strength) for b in sizes]
        return np.where(costs[0] <= costs[1], *sizes)


@attrs.frozen
class Scad(_Concave):
    """The smoothly clipped absolute deviation: its slope falls linearly beyond the strength."""

    gamma: float = attrs.field(default=3.7, validator=number_in(2, strict=True))

    def value(self, coef: Floats, strength: float) -> Floats:
        size = np.minimum(np.abs(coef), self.gamma * strength)
        return strength * size - np.maximum(size - strength, 0) ** 2 / (2 * (self.gamma - 1))

    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        size, flat, room = np.abs(target), self.gamma * strength, self.gamma - 1 - step
        near = np.maximum(size - step * strength, 0)
        bent = ((self.gamma - 1) * size - step * flat) / np.where(room > 0, room, 1)
        best = np.minimum(np.maximum(near, bent), size)
        if (room <= 0).any():
            outer = np.minimum(near, strength), np.maximum(size, flat)
            best = np.where(room > 0, best, self._least(target, step, strength, *outer))
        return np.copysign(best, target) + 0.0


@attrs.frozen
class Mcp(_Concave):
    """The minimax concave penalty: its slope falls linearly from zero on."""

    gamma: float = attrs.field(default=3.0, validator=number_in(1, strict=True))

    def value(self, coef: Floats, strength: float) -> Floats:
        size = np.minimum(np.abs(coef), self.gamma * strength)
        return strength * size - size**2 / (2 * self.gamma)

    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        size, room = np.abs(target), 1 - step / self.gamma
        best = np.minimum(np.maximum(size - step * strength, 0) / np.where(room > 0, room, 1), size)
        if (room <= 0).any():
            outer = np.zeros_like(size), np.maximum(size, self.gamma * strength)
            best = np.where(room > 0, best, self._least(target, step, strength, *outer))
        return np.copysign(best, target) + 0.0
