"""Penalties on the coefficients."""

import abc
from collections.abc import Callable
from typing import ClassVar

import attrs

from longmix.parameters import Floats


@attrs.frozen
class Penalty(abc.ABC):
    """A penalty on standardized coefficients, subtracted from the summed log-likelihood."""

    by_information: ClassVar[bool] = False
    """Whether it acts as value(c b) / c, with c the information on b. A penalty whose shape
    changes at a multiple of its strength needs this, since the log-likelihood is a sum.
    """

    strength: float | None = None
    """None asks for tuning."""

    @abc.abstractmethod
    def value(self, coef: Floats, strength: float) -> Floats:
        """Each coefficient's penalty."""

    @abc.abstractmethod
    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        """Elementwise, the b that minimizes (b - target)^2 / (2 step) + value(b)."""

    def weights(self, pilot: Callable[[], Floats]) -> Floats | None:
        """Optional: a multiplier of each coefficient's penalty. `pilot` computes their sizes in a
        lightly penalized ridge fit; none is zero.
        """
        return None

    def grid(self, score: Floats) -> Floats | None:
        """Optional: decreasing strengths to try, given the score where all coefficients are 0."""
        return None
