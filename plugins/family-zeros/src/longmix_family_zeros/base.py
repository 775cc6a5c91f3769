"""What zero-inflated and hurdle families share: a zero with some odds, or else a count."""

import abc
from collections.abc import Mapping
from typing import Any, cast

import attrs
import numpy as np
from numpy.typing import NDArray

import longmix
from longmix import registry
from longmix.interfaces import Response
from longmix.parameters import Floats, Parameter
from longmix_families.base import Expanded
from longmix_families.counts import Vanishing


def _counts(given: str | longmix.Family) -> longmix.Family:
    name, family = registry.resolve("family", given)
    if "totals" not in family.row_arguments:
        supported = np.ones(3, bool)
        for holds in family.support(Response("y", np.array([0.0, 2.0, 0.5]))).values():
            supported &= holds
        if supported.tolist() != [True, True, False] or isinstance(family, Zeros):
            raise longmix.LongmixError(
                f"zero_inflation= and hurdles are for counts, which the {name} family does not "
                "model. Use 'poisson' or 'negative_binomial'; or 'tweedie' for amounts with zeros."
            )
    return family


@attrs.frozen
class Zeros(Expanded):
    """`zero_inflation=` is a formula for the log of `zero_odds`. eta belongs to the count."""

    count: longmix.Family = attrs.field(default=cast(Any, "poisson"), converter=_counts)
    link: str = attrs.field(kw_only=True, default="")
    """By default that of `count`."""

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "link", self.link or self.count.link)
        object.__setattr__(self, "count", attrs.evolve(self.count, link=self.link))

    @property
    def links(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.count.links

    @property
    def predictors(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.count.predictors, "zero_inflation")

    @property
    def row_arguments(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.count.row_arguments

    @property
    def bounded(self) -> bool:
        return self.count.bounded

    @property
    def ratio(self) -> str | None:
        return self.count.ratio

    @abc.abstractmethod
    def _share(self, response: Response) -> float:
        """A first guess at the chance of the separate zero."""

    @abc.abstractmethod
    def _log_weight(self, eta: Floats, zero_odds: Any, parameters: dict[str, Any]) -> Any:
        """The log of the ratio of a positive count's mass to its mass under `count`."""

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        return {**self.count.parameters(response), "zero_odds": Vanishing(self._odds(response))}

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        if name == "zero_inflation":
            return "zero_odds", longmix.Positive(self._odds(response))
        return self.count.predictor(name, response)

    def _odds(self, response: Response) -> float:
        share = min(max(self._share(response), 0.02), 0.98)
        return share / (1 - share)

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        if "totals" in self.row_arguments and "totals" not in response.columns:
            raise longmix.LongmixError(
                f"One trial cannot tell a separate zero from a failure, as in '{response.name}'. "
                "Write binomial(successes, totals) ~ ..., or leave the zeros' model out."
            )
        return self.count.support(response)

    def start(self, response: Response) -> float:
        if not response.values.any():
            raise longmix.LongmixError(
                f"'{response.name}' is 0 in every row used, so there are no counts to model. Check "
                "the column."
            )
        return self.count.start(response.take(response.values > 0))

    def limit(self, keyword: str) -> str | None:
        if keyword == "zero_odds":
            return "At zero odds of 0, the rows concerned have no zeros besides the count's own."
        return self.count.limit(keyword)

    def mean(self, eta: Floats, *, zero_odds: Any, **parameters: Any) -> Floats:
        weight = np.exp(self._log_weight(eta, zero_odds, parameters))
        return weight * self.count.mean(eta, **parameters)

    def variance(self, eta: Floats, *, zero_odds: Any, **parameters: Any) -> Floats:
        weight = np.exp(self._log_weight(eta, zero_odds, parameters))
        mean, variance = self.count.mean(eta, **parameters), self.count.variance(eta, **parameters)
        return np.maximum(weight * (variance + (1 - weight) * mean * mean), 0)

    def log_survival(
        self, values: Floats, eta: Floats, *, zero_odds: Any, **parameters: Any
    ) -> Floats | None:
        if (tail := self.count.log_survival(values, eta, **parameters)) is None:
            return None
        weighted = np.minimum(tail + self._log_weight(eta, zero_odds, parameters), 0)
        return np.where(values < 0, 0.0, weighted)
