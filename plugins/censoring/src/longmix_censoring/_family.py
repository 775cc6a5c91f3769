"""The Family that gives a censored row the probability of its bounds."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import Family, registry
from longmix.interfaces import Expansion, ModelKind, Response
from longmix.parameters import Floats, Parameter
from longmix.spec import is_linear
from longmix_censoring._law import Law, bounds

KINDS = ("observed", "left", "right", "interval")


def base_of(family: Family) -> Family:
    """The family of the uncensored response."""
    return family.base if isinstance(family, Censored) else family


def law_for(family: Family) -> Callable[..., Law] | None:
    """From a family's arguments to the law of (y - eta) / dispersion; None if it has none.

    Plugins register these under the kind `censoring`, by the family's name.
    """
    base = base_of(family)
    for name in registry.names("censoring") if base.link == "identity" else ():
        if registry.exists("family", name) and type(base) is registry.get("family", name):
            return registry.get("censoring", name)
    return None


def kinds_of(response: Response) -> NDArray[np.intp]:
    """Each row's position in KINDS."""
    lower, upper = bounds(response)
    return np.select([lower == upper, lower == -np.inf, upper == np.inf], [0, 1, 2], 3)


@attrs.frozen
class LocationScale(Family):
    """A family in which (y - eta) / dispersion follows a `Law`."""

    links: ClassVar = ("identity",)
    predictors: ClassVar = ("dispersion",)

    @abc.abstractmethod
    def law(self, **parameters: Any) -> Law:
        """At these arguments of the family."""

    def expansion(self, response: Response, **parameters: Any) -> Expansion:
        return self.law(**parameters).expansion(response, parameters["dispersion"])

    def log_density(self, response: Response, eta: Floats, **parameters: Any) -> Floats:
        return self.expansion(response, **parameters)(eta, 0)[0]

    def derivatives(self, response: Response, eta: Floats, **parameters: Any) -> Any:
        return self.expansion(response, **parameters)(eta, 3)[1:]

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        return eta


@attrs.frozen
class Censored(LocationScale):
    """Means, variances and draws are those of the response before it is censored."""

    base: Family

    @functools.cached_property
    def _law(self) -> Callable[..., Law]:
        found = law_for(self.base)
        assert found is not None
        return found

    def law(self, **parameters: Any) -> Law:
        return self._law(**parameters)

    def inseparable(self, model: ModelKind) -> str | None:
        if is_linear(self.base) and model.serial:
            return "here the serial term is the residual, so the rows have no separate densities"
        return self.base.inseparable(model)

    def describe(self, response: Response) -> list[tuple[str, str]]:
        counts = np.bincount(kinds_of(response), minlength=len(KINDS))
        parts = [f"{n:,} {kind}" for n, kind in zip(counts, KINDS, strict=True) if n]
        return [("Censoring", f"{', '.join(parts)} ({response.bounded.mean():.1%} censored)")]

    # The rest is the base family's.

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        return self.base.parameters(response)

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        return self.base.support(response)

    def weighted(self, weights: Floats, arguments: dict[str, Any]) -> dict[str, Any] | None:
        return self.base.weighted(weights, arguments)

    @property
    def priorities(self) -> Mapping[str, int]:
        return self.base.priorities

    @property
    def shares_scale(self) -> bool:
        return self.base.shares_scale

    def subject_scales(
        self, rng: np.random.Generator, size: tuple[int, ...], parameters: Mapping[str, float]
    ) -> Floats:
        return self.base.subject_scales(rng, size, parameters)

    def variance(self, eta: Floats, **parameters: Any) -> Floats:
        return self.base.variance(eta, **parameters)

    def sample(self, rng: np.random.Generator, eta: Floats, **parameters: Any) -> Floats:
        return self.base.sample(rng, eta, **parameters)

    def log_cdf(self, values: Floats, eta: Floats, **parameters: Any) -> Floats | None:
        return self.base.log_cdf(values, eta, **parameters)

    def log_survival(self, values: Floats, eta: Floats, **parameters: Any) -> Floats | None:
        return self.base.log_survival(values, eta, **parameters)
