"""The normal distribution as a Family."""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from longmix.interfaces import Family, Response
from longmix.links import LINKS, POWERS, Series, chain
from longmix.parameters import Floats, Parameter, Positive


@attrs.frozen
class Gaussian(Family):
    """Normal, with the SD as its dispersion."""

    links: ClassVar = ("identity", "log", "inverse", "sqrt")
    predictors: ClassVar = ("dispersion",)
    exponential_dispersion: ClassVar = True

    @property
    def bounded(self) -> bool:
        return self.link in ("inverse", "sqrt")

    @property
    def ratio(self) -> str | None:
        return "mean ratio" if self.link == "log" else None

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        return {"dispersion": Positive(float(response.values.std()) or 1.0)}

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        return {"finite": np.isfinite(response.values)}

    def weighted(self, weights: Floats, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments | {"dispersion": arguments["dispersion"] / np.sqrt(weights)}

    def _mean_series(self, eta: Floats) -> Series:
        if self.link == "log":
            return (mean := np.exp(eta)), mean, mean, mean
        positive, power = np.where(eta > 0, eta, np.nan), POWERS[self.link]
        first = power * positive ** (power - 1)
        second = (power - 1) * first / positive
        return positive**power, first, second, (power - 2) * second / positive

    def log_density(self, response: Response, eta: Floats, *, dispersion: Floats) -> Floats:
        mean = eta if self.link == "identity" else self._mean_series(eta)[0]
        z = (response.values - mean) / dispersion
        return -0.5 * z * z - np.log(dispersion * np.sqrt(2 * np.pi))

    def derivatives(
        self, response: Response, eta: Floats, *, dispersion: Floats
    ) -> tuple[Floats, Floats, Floats]:
        precision, zero = np.broadcast_to(dispersion**-2.0, eta.shape), np.zeros_like(eta)
        if self.link == "identity":
            return (response.values - eta) * precision, -precision, zero
        mean = self._mean_series(eta)
        terms = chain((zero, (response.values - mean[0]) * precision, -precision, zero), mean)
        return terms[1], terms[2], terms[3]

    def mean(self, eta: Floats, *, dispersion: Floats) -> Floats:
        return eta if self.link == "identity" else LINKS[self.link].inverse(eta)

    def variance(self, eta: Floats, *, dispersion: Floats) -> Floats:
        return np.broadcast_to(dispersion**2, eta.shape)

    def sample(self, rng: np.random.Generator, eta: Floats, *, dispersion: Floats) -> Floats:
        return rng.normal(self.mean(eta, dispersion=dispersion), dispersion)

    def log_cdf(self, values: Floats, eta: Floats, *, dispersion: Floats) -> Floats:
        return log_ndtr((values - self.mean(eta, dispersion=dispersion)) / dispersion)

    def log_survival(self, values: Floats, eta: Floats, *, dispersion: Floats) -> Floats:
        return log_ndtr((self.mean(eta, dispersion=dispersion) - values) / dispersion)
