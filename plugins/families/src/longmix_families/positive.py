"""Gamma and exponential responses."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

import longmix
from longmix.interfaces import Expansion, Response
from longmix.parameters import Floats, Parameter
from longmix_families.base import Natural, log_probability, stirling_error


@attrs.frozen
class Exponential(Natural):
    """The gamma distribution with a shape of 1."""

    links: ClassVar = ("log", "inverse", "identity", "sqrt")

    @property
    def ratio(self) -> str | None:
        return "mean ratio" if self.link == "log" else None

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        return {"above 0": (response.values > 0) & (response.values < np.inf)}

    def natural_expansion(self, values: Floats, *, shape: Any = 1.0) -> Expansion:
        log_values = np.log(values)
        constant = np.log(shape / (2 * np.pi)) / 2 - stirling_error(shape) - log_values

        def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
            gap = log_values - psi
            slope = shape * np.expm1(gap)
            value = constant + shape * gap - slope
            if order < 2:
                return (value, slope)[: order + 1]
            third = shape * np.exp(gap)
            return (value, slope, -third, third)[: order + 1]

        return expand

    def variance(self, eta: Floats, *, shape: Any = 1.0) -> Floats:
        return self.mean(eta) ** 2 / shape

    def sample(self, rng: np.random.Generator, eta: Floats, *, shape: Any = 1.0) -> Floats:
        return np.maximum(rng.gamma(shape, self.valid_mean(eta) / shape), np.finfo(float).tiny)

    def log_cdf(self, values: Floats, eta: Floats, *, shape: Any = 1.0) -> Floats:
        scaled = shape * np.maximum(values, 0) / self.mean(eta)
        return log_probability(special.gammainc(shape, scaled))

    def log_survival(self, values: Floats, eta: Floats, *, shape: Any = 1.0) -> Floats:
        scaled = shape * np.maximum(values, 0) / self.mean(eta)
        return log_probability(special.gammaincc(shape, scaled))


@attrs.frozen
class Gamma(Exponential):
    """The variance is mean^2 / shape. `dispersion=` is a formula for the log shape."""

    predictors: ClassVar = ("dispersion",)

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        spread = float(np.log(response.values).var())
        if spread < 1e-24:
            raise longmix.LongmixError(
                f"The response '{response.name}' is constant, so it has no shape to estimate. "
                "Check the column."
            )
        return {"shape": longmix.Positive(2 / spread + 0.5)}

    def contains(self, other: longmix.Family) -> Literal["inside", "boundary"] | None:
        return "inside" if other == Exponential(link=self.link) else super().contains(other)

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        return "shape", self.parameters(response)["shape"]
