"""log(F(upper - eta) - F(lower - eta)) and its derivatives, for each link's distribution F."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

from longmix.interfaces import Expansion
from longmix.parameters import Floats
from longmix_families.base import logistic

OPEN = 1e4  # stands for the infinite end of the first and the last category
Codes = NDArray[np.intp]


def _logit(thresholds: Floats, codes: Codes) -> Expansion:
    """F(a) - F(b) = F(a) F(-b) (1 - exp(b - a)): two binary responses and a constant."""
    table = np.zeros((5, len(thresholds) + 1))
    table[0, 1:], table[1, :-1], table[2, 1:], table[3, :-1] = thresholds, thresholds, 1, 1
    table[4, 1:-1] = np.log(-np.expm1(thresholds[:-1] - thresholds[1:]))
    lower, upper, has_lower, has_upper, constant = table.take(codes, axis=1)
    none = np.zeros(codes.shape)
    above, below = logistic(has_lower, none, constant), logistic(none, has_upper, none)

    def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
        return tuple(map(np.add, above(eta - lower, order), below(eta - upper, order), strict=True))

    return expand


@attrs.frozen
class _General:
    log_mass: Callable[[Floats, Floats], Floats]
    """Between two points."""
    density: Callable[[Floats], tuple[Floats, Floats, Floats | float]]
    """log f and its first two derivatives."""

    def __call__(self, thresholds: Floats, codes: Codes) -> Expansion:
        ends = np.array([np.append(-OPEN, thresholds), np.append(thresholds, OPEN)])[:, codes]

        def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
            x = ends - eta
            value = self.log_mass(x[0], x[1])
            if not order:
                return (value,)
            # The mass's derivatives over the mass are moments; those of its log are cumulants.
            log_f, slope, bend = self.density(x)
            ratio = np.exp(log_f - value)
            first = ratio[0] - ratio[1]
            second = -np.subtract(*(ratio * slope)) - first * first
            if order < 3:
                return (value, first, second)[: order + 1]
            moment = np.subtract(*(ratio * (bend + slope * slope)))
            return value, first, second, moment - first * (3 * second + first * first)

        return expand


def _normal_mass(lower: Floats, upper: Floats) -> Floats:
    """Mirrored into the lower tail, where the distribution function keeps its precision."""
    lower, upper = np.minimum(lower, -upper), np.minimum(upper, -lower)
    far = upper < -30
    mass = np.log(special.ndtr(upper) - special.ndtr(lower) + far)
    if far.any():
        low, high = special.log_ndtr(lower[far]), special.log_ndtr(upper[far])
        mass[far] = high + np.log(-np.expm1(low - high))
    return mass


def _normal_density(x: Floats) -> tuple[Floats, Floats, float]:
    return (x * x + np.log(2 * np.pi)) / -2, -x, -1.0


def _hazard(x: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(x, -700.0), 100.0))


def _gumbel_mass(lower: Floats, upper: Floats) -> Floats:
    start = _hazard(lower)
    return np.log(np.maximum(-np.expm1(start - _hazard(upper)), 1e-300)) - start


def _gumbel_density(x: Floats) -> tuple[Floats, Floats, Floats]:
    hazard = _hazard(x)
    return x - hazard, 1 - hazard, -hazard


INTERVALS: Mapping[str, Callable[[Floats, Codes], Expansion]] = {
    "logit": _logit,
    "probit": _General(_normal_mass, _normal_density),
    "cloglog": _General(_gumbel_mass, _gumbel_density),
}
