"""Poisson and negative binomial counts."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

import longmix
from longmix.interfaces import Expansion, Response
from longmix.links import LINKS
from longmix.parameters import Floats, Parameter
from longmix_families.base import (
    Natural,
    beta_tail,
    by_count,
    is_count,
    log_factorial,
    log_probability,
    logistic,
    stirling_error,
)

POISSON = 1e24  # a theta that no count can tell from infinity


@attrs.frozen
class Counts(Natural):
    links: ClassVar = ("log", "identity", "sqrt")

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        return {"a whole number from 0": is_count(response.values)}

    def start(self, response: Response) -> float:
        return float(
            LINKS[self.link].link(np.asarray(response.values.sum() + 0.5) / len(response.values))
        )


def _poisson_tail(values: Floats, mean: Floats, upper: bool) -> Floats:
    tail = special.gammainc if upper else special.gammaincc
    return np.where(values < 0, upper, tail(np.floor(np.maximum(values, 0)) + 1, mean))


@attrs.frozen
class Poisson(Counts):
    """The variance equals the mean."""

    def natural_expansion(self, values: Floats) -> Expansion:
        if not values.any():  # log P(0), to full relative precision at a small mean
            return lambda psi, order: (values - np.exp(psi),) * (order + 1)

        # Measured from the mean y, the terms stay small however large the count.
        def saturated(y: Floats) -> Floats:
            some = np.maximum(y, 1)
            return np.where(y > 0, -np.log(2 * np.pi * some) / 2 - stirling_error(some), -1.0)

        anchor = np.maximum(values, 1)
        constant, log_anchor = by_count(saturated, values), np.log(anchor)

        def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
            gap = psi - log_anchor
            value = constant + values * gap - anchor * np.expm1(gap)
            if not order:
                return (value,)
            curve = -np.exp(psi)
            return (value, values + curve, curve, curve)[: order + 1]

        return expand

    def variance(self, eta: Floats) -> Floats:
        return self.mean(eta)

    def sample(self, rng: np.random.Generator, eta: Floats) -> Floats:
        return np.asarray(rng.poisson(self.valid_mean(eta, 1e18)), float)

    def log_cdf(self, values: Floats, eta: Floats) -> Floats:
        return log_probability(_poisson_tail(values, self.mean(eta), upper=False))

    def log_survival(self, values: Floats, eta: Floats) -> Floats:
        return log_probability(_poisson_tail(values, self.mean(eta), upper=True))


@attrs.frozen
class Unbounded(Parameter):
    """A positive number that may be infinite: scale / sinh(x)^2.

    Infinity is then the ordinary point x = 0, as a zero variance is, and small values have a
    logarithmic coordinate.
    """

    start: float
    scale: float

    @property
    def size(self) -> int:
        return 1

    def natural(self, coordinates: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return self.scale / np.sinh(np.clip(coordinates[..., 0], -100, 100)) ** 2

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        return np.arcsinh(np.sqrt(self.scale / np.ravel(self.start if value is None else value)))

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        return coordinates == 0


@attrs.frozen
class Vanishing(Unbounded):
    """A positive number that may be 0: scale sinh(x)^2."""

    scale: float = 1.0

    def natural(self, coordinates: Floats) -> Floats:
        return self.scale * np.sinh(np.clip(coordinates[..., 0], -100, 100)) ** 2

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        return np.arcsinh(np.sqrt(np.ravel(self.start if value is None else value) / self.scale))


@attrs.frozen
class NegativeBinomial(Counts):
    """The variance is mean + mean^2 / theta. `dispersion=` is a formula for log theta."""

    predictors: ClassVar = ("dispersion",)

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        return {"theta": Unbounded(self._moment(response), max(float(response.values.mean()), 1))}

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        return "theta", longmix.Positive(self._moment(response))

    def limit(self, keyword: str) -> str | None:
        return "At an infinite theta this is the Poisson fit." if keyword == "theta" else None

    def contains(self, other: longmix.Family) -> Literal["inside", "boundary"] | None:
        return "boundary" if other == Poisson(link=self.link) else super().contains(other)

    def _moment(self, response: Response) -> float:
        """The theta that explains half of the excess variance."""
        mean = max(float(response.values.mean()), 0.01)
        return 2 * mean**2 / max(float(response.values.var()) - mean, 0.2 * mean)

    def natural_expansion(self, values: Floats, *, theta: Any) -> Expansion:
        theta = np.minimum(theta, POISSON)

        def ways(y: Floats) -> Floats:
            """log(Gamma(y + theta) / Gamma(theta)), by Stirling's formula."""
            error = stirling_error(y + theta) - stirling_error(theta)
            return (theta + y - 0.5) * np.log1p(y / theta) + y * (log_theta - 1) + error

        log_theta = np.log(theta)
        if np.ndim(theta):
            constant = ways(values) - log_factorial(values)
        else:
            constant = by_count(lambda y: ways(y) - log_factorial(y), values)
        expand = logistic(values, theta, constant)
        return lambda psi, order: expand(psi - log_theta, order)

    def variance(self, eta: Floats, *, theta: Any) -> Floats:
        mean = self.mean(eta)
        return mean + mean * mean / theta

    def sample(self, rng: np.random.Generator, eta: Floats, *, theta: Any) -> Floats:
        theta = np.minimum(theta, POISSON)
        return rng.poisson(rng.gamma(theta, self.valid_mean(eta, 1e15) / theta)).astype(float)

    def _log_tail(self, values: Floats, eta: Floats, theta: Any, upper: bool) -> Floats:
        mean, finite = self.mean(eta), np.minimum(theta, 1e12)
        count, chance = np.floor(np.maximum(values, 0)), mean / (mean + finite)
        tail = beta_tail(count + 1, finite, chance, not upper)
        if np.any(exact := (values < 0) | np.isinf(values) | (theta > finite)):
            tail = np.where(exact, _poisson_tail(values, mean, upper), tail)
        return log_probability(tail)

    def log_cdf(self, values: Floats, eta: Floats, *, theta: Any) -> Floats:
        return self._log_tail(values, eta, theta, upper=False)

    def log_survival(self, values: Floats, eta: Floats, *, theta: Any) -> Floats:
        return self._log_tail(values, eta, theta, upper=True)
