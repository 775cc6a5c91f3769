"""Matern correlations of half-integer smoothness: a polynomial in the lag times its decay."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.linalg import matrix_power
from numpy.polynomial.polynomial import polyval

import longmix
from longmix.parameters import Declared, Floats, companion

FAR = 700.0  # a scaled lag past which the correlation underflows


@functools.cache
def _series(states: int) -> Floats:
    """N^k / k! in row k. The drift is N - I with N nilpotent, so its exponential is exp(-u) times
    the sum of these with the weights u^k.
    """
    drift = companion(np.array([-math.comb(states, k + 1) for k in range(states)], float))
    nilpotent = drift[::-1, ::-1] + np.eye(states)
    return np.array([matrix_power(nilpotent, k).ravel() / math.factorial(k) for k in range(states)])


@attrs.frozen
class Matern(longmix.CovarianceStructure):
    """polynomial(u) exp(-u), with u = sqrt(2 nu) |t - s| / range and nu = states - 1/2.

    The state is the process and its derivatives in u. It solves (d/du + 1)^states x = noise.
    """

    polynomial: ClassVar[tuple[float, ...]]
    stationary: ClassVar[tuple[tuple[float, ...], ...]]

    def _scaled(self, lags: Floats, range: float) -> Floats:
        return np.minimum(np.abs(lags) * (math.sqrt(2 * len(self.polynomial) - 1) / range), FAR)

    def parameters(self, times: Floats) -> Declared:
        return {"range": longmix.Positive()}

    def kernel(self, s: Floats, t: Floats, *, range: float) -> Floats:
        u = self._scaled(t - s, range)
        return np.asarray(polyval(u, self.polynomial) * np.exp(-u), float)

    def state_space(self, gaps: Floats, *, range: float) -> longmix.StateSpace:
        states, u = len(self.polynomial), self._scaled(gaps, range)
        weights = [np.exp(-u)]
        while len(weights) < states:
            weights.append(weights[-1] * u)
        transition = (np.array(weights).T @ _series(states)).reshape(-1, states, states)
        return longmix.StateSpace(transition, self.stationary, loading=np.eye(states)[0])

    def start(self, pilot: longmix.Pilot) -> Mapping[str, Any]:
        lags = np.linspace(4, 0, 81)  # in ranges
        rising = self.kernel(0 * lags, lags, range=1.0)
        return {"range": pilot.gap / np.interp(max(pilot.correlation, 0.05), rising, lags)}


@attrs.frozen
class Matern32(Matern):
    """(1 + u) exp(-u), with u = sqrt(3) |t - s| / range."""

    polynomial: ClassVar = (1, 1)
    stationary: ClassVar = ((1, 0), (0, 1))


@attrs.frozen
class Matern52(Matern):
    """(1 + u + u^2 / 3) exp(-u), with u = sqrt(5) |t - s| / range."""

    polynomial: ClassVar = (1, 1, 1 / 3)
    stationary: ClassVar = ((1, 0, -1 / 3), (0, 1 / 3, 0), (-1 / 3, 0, 1))


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("matern32", Matern32)
    registry.add("matern52", Matern52)
