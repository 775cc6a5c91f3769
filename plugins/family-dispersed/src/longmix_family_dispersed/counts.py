"""Counts whose variance is proportional to their mean."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

import longmix
from longmix.interfaces import Expansion, Response
from longmix.parameters import Floats, Parameter
from longmix_families import NegativeBinomial, Poisson
from longmix_families.base import log_factorial
from longmix_families.counts import Counts, Vanishing
from longmix_family_dispersed.gamma_function import TINY, rising_series


@attrs.frozen
class LinearNegativeBinomial(Counts):
    """The variance is mean (1 + phi). `dispersion=` is a formula for log phi."""

    predictors: ClassVar = ("dispersion",)
    exponential_dispersion: ClassVar = False

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        return {"phi": Vanishing(self._moment(response))}

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        return "phi", longmix.Positive(self._moment(response))

    def _moment(self, response: Response) -> float:
        """The phi that explains a third of the excess variance."""
        return max(float(response.values.var() / max(response.values.mean(), 0.01)) - 1, 0.3) / 3

    def limit(self, keyword: str) -> str | None:
        return "At a phi of 0 this is the Poisson fit." if keyword == "phi" else None

    def contains(self, other: longmix.Family) -> Literal["inside", "boundary"] | None:
        return "boundary" if other == Poisson(link=self.link) else super().contains(other)

    def natural_expansion(self, values: Floats, *, phi: Any) -> Expansion:
        phi = np.maximum(phi, TINY)
        constant, rate = -log_factorial(values) - values * np.log1p(phi), np.log1p(phi) / phi

        def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
            mean = np.exp(psi)
            terms = rising_series(mean / phi, values)
            terms -= rate * mean
            terms[0] += constant + values * psi
            terms[1] += values
            return tuple(terms[: order + 1])

        return expand

    def variance(self, eta: Floats, *, phi: Any) -> Floats:
        return self.mean(eta) * (1 + phi)

    def _quadratic(self, eta: Floats, phi: Any) -> tuple[NegativeBinomial, Floats]:
        """The usual negative binomial, and the theta at which it is this one."""
        theta = np.maximum(self.mean(eta), TINY) / np.maximum(phi, TINY)
        return NegativeBinomial(link=self.link), theta

    def sample(self, rng: np.random.Generator, eta: Floats, *, phi: Any) -> Floats:
        family, theta = self._quadratic(eta, phi)
        return family.sample(rng, eta, theta=theta)

    def log_cdf(self, values: Floats, eta: Floats, *, phi: Any) -> Floats:
        family, theta = self._quadratic(eta, phi)
        return family.log_cdf(values, eta, theta=theta)

    def log_survival(self, values: Floats, eta: Floats, *, phi: Any) -> Floats:
        family, theta = self._quadratic(eta, phi)
        return family.log_survival(values, eta, theta=theta)
