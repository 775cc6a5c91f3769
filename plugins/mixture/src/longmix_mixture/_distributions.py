"""Elliptical densities: functions of a person's number of values n and squared distance d.

The log density is  radial(d) - log det V / 2,  and the robustness weight is -2 radial'(d).
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from longmix.parameters import Floats
from longmix_mixture._options import NU_RANGE, Options

HUBER_LEVEL = 0.95
_LEAST, _SPAN = 1 / NU_RANGE[1], 1 / NU_RANGE[0] - 1 / NU_RANGE[1]


class Gaussian:
    """Arrays of distances have the persons last. `shape` holds the coordinates to estimate."""

    size = 0

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        self.n = sizes.astype(float)
        self._constant = -self.n * math.log(2 * math.pi) / 2
        self._distinct, self._which = np.unique(self.n, return_inverse=True)

    def start(self) -> Floats:
        return np.empty(0)

    def radial(self, distances: Floats, shape: Floats) -> Floats:
        return self._constant - distances / 2

    def weights(self, distances: Floats, shape: Floats) -> Floats:
        return np.ones(distances.shape)

    def bend(self, distances: Floats, weights: Floats, shape: Floats) -> Floats | None:
        """The second derivative of `radial` in d, unless it is zero."""
        return None

    def draw_distances(self, rng: np.random.Generator, shape: Floats) -> Floats:
        return rng.chisquare(self.n)


class StudentT(Gaussian):
    """1 / nu = 1 / 200 + (1 - 1 / 200) sin^2(shape): either limit of nu is an ordinary point."""

    def __init__(self, sizes: NDArray[np.int64], nu: float | None) -> None:
        super().__init__(sizes)
        self.fixed, self.size = nu and float(nu), int(nu is None)

    def nu(self, shape: Floats) -> float:
        return self.fixed or 1 / (_LEAST + _SPAN * math.sin(shape[0]) ** 2)

    def coordinates(self, nu: float) -> Floats:
        share = min(max((1 / nu - _LEAST) / _SPAN, 0), 1)
        return np.full(self.size, math.asin(share**0.5))

    def start(self) -> Floats:
        return self.coordinates(10.0)

    def radial(self, distances: Floats, shape: Floats) -> Floats:
        nu, n = self.nu(shape), self._distinct
        constant = special.gammaln((nu + n) / 2) - math.lgamma(nu / 2)
        constant -= n * (math.log(nu * math.pi) / 2)
        return constant[self._which] - (nu + self.n) / 2 * np.log1p(distances / nu)

    def weights(self, distances: Floats, shape: Floats) -> Floats:
        nu = self.nu(shape)
        return (nu + self.n) / (nu + distances)

    def bend(self, distances: Floats, weights: Floats, shape: Floats) -> Floats:
        return weights * weights / (2 * (self.nu(shape) + self.n))

    def _nu_slope(self, shape: Floats) -> float:
        nu = self.nu(shape)
        return -nu * nu * _SPAN * math.sin(2 * shape[0])

    def _in_nu(self, distances: Floats, weights: Floats, nu: float) -> Floats:
        digamma = special.digamma((nu + self._distinct) / 2) - special.digamma(nu / 2)
        return ((digamma + 1)[self._which] - np.log1p(distances / nu) - weights) / 2

    def slope(self, distances: Floats, weights: Floats, shape: Floats) -> Floats:
        """The derivative of `radial` in the shape."""
        return self._in_nu(distances, weights, self.nu(shape)) * self._nu_slope(shape)

    def curvatures(
        self, distances: Floats, weights: Floats, shape: Floats
    ) -> tuple[Floats, Floats]:
        """Its second derivative in the shape, and the mixed one with d."""
        nu = self.nu(shape)
        trigamma = special.zeta(2, (nu + self._distinct) / 2) - special.zeta(2, nu / 2)
        weight_slope = (1 - weights) / (nu + distances)
        second = trigamma[self._which] / 2 + distances / (nu * (nu + distances)) - weight_slope
        slope = self._nu_slope(shape)
        curve = 2 * slope * slope / nu - 2 * nu * nu * _SPAN * math.cos(2 * shape[0])
        in_shape = second * (slope**2 / 2) + self._in_nu(distances, weights, nu) * curve
        return in_shape, weight_slope * (-slope / 2)

    def draw_distances(self, rng: np.random.Generator, shape: Floats) -> Floats:
        return self.n * rng.f(self.n, self.nu(shape))


class Huber(Gaussian):
    """The density whose weights are Huber's, min(1, sqrt(c / d)): Gaussian up to d = c, and
    proportional to exp(c / 2 - sqrt(c d)) beyond. It is normalized, so likelihoods compare.
    """

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        super().__init__(sizes)
        n = self._distinct
        c = special.chdtri(n, 1 - HUBER_LEVEL)
        # The tail's mass beside a standard normal's 1: its radius is a truncated Gamma(n, sqrt c).
        tail = special.gammaincc(n, c) * np.exp(
            c / 2
            + special.gammaln(n)
            - special.gammaln(n / 2)
            - n * np.log(2 * c) / 2
            + math.log(2)
        )
        self.cutoff, self._tail = c[self._which], (tail / (HUBER_LEVEL + tail))[self._which]
        self._constant -= np.log(HUBER_LEVEL + tail)[self._which]

    def radial(self, distances: Floats, shape: Floats) -> Floats:
        inner = np.minimum(distances, self.cutoff)
        return self._constant + inner / 2 - np.sqrt(inner * distances)

    def weights(self, distances: Floats, shape: Floats) -> Floats:
        return np.sqrt(self.cutoff / np.maximum(distances, self.cutoff))

    def bend(self, distances: Floats, weights: Floats, shape: Floats) -> Floats:
        return (weights < 1) * weights**3 / (4 * self.cutoff)

    def draw_distances(self, rng: np.random.Generator, shape: Floats) -> Floats:
        n, c, uniform = self.n, self.cutoff, 1 - rng.random(len(self.n))
        inner = 2 * special.gammaincinv(n / 2, uniform * HUBER_LEVEL)
        outer = special.gammainccinv(n, uniform * special.gammaincc(n, c)) ** 2 / c
        return np.where(rng.random(len(n)) < self._tail, outer, inner)


def distribution_of(options: Options, sizes: NDArray[np.int64]) -> Gaussian:
    if options.distribution == "t":
        return StudentT(sizes, options.nu)
    return Huber(sizes) if options.distribution == "huber" else Gaussian(sizes)
