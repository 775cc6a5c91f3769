"""A t variable is a normal one divided by the root of a gamma weight w, of shape df / 2."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from longmix.parameters import Floats, Parameter

MOST_DF = 1e6
STEP = 1e-4  # of central differences in the coordinate of df


@attrs.frozen
class DegreesOfFreedom(Parameter):
    """1 + 1 / sinh(x)^2, stopped at a million. The normal limit is the ordinary point x = 0."""

    start: float = 6.0

    @property
    def size(self) -> int:
        return 1

    def natural(self, coordinates: Floats) -> Floats:
        return 1 + 1 / (np.sinh(np.clip(coordinates[..., 0], -12, 12)) ** 2 + 1 / (MOST_DF - 1))

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        excess = np.ravel(self.start if value is None else value) - 1.0
        return np.arcsinh(np.sqrt(1 / excess - 1 / (MOST_DF - 1)))

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        return coordinates == 0


def gamma_constant(shape: Any) -> Any:
    """a log a - a - log Gamma(a): the log density of log w is this plus a (log w - w + 1)."""
    large = np.log(shape / (2 * np.pi)) / 2 - (1 - 1 / (30 * shape**2)) / (12 * shape)
    return np.where(shape > 200, large, shape * (np.log(shape) - 1) - special.gammaln(shape))


def gamma_slope(shape: float) -> float:
    """Its derivative."""
    if shape > 200:
        return (1 + (1 - 1 / (10 * shape**2)) / (6 * shape)) / (2 * shape)
    return float(np.log(shape) - special.digamma(shape))
