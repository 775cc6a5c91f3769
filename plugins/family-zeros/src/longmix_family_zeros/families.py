"""Zero-inflated and hurdle counts."""

from typing import Any, Literal

import attrs
import numpy as np

import longmix
from longmix.interfaces import Expansion, Response
from longmix.links import chain
from longmix.parameters import Floats
from longmix_families.base import log_probability
from longmix_families.binomial import log_complement
from longmix_family_zeros.base import Zeros

REDRAWS = 8  # of a truncated count, before its distribution function is inverted


def _zeros(shape: tuple[int, ...]) -> Response:
    return Response("", np.zeros(shape))


@attrs.frozen
class ZeroInflated(Zeros):
    """A structural zero, or else a count, which may be zero too."""

    def _share(self, response: Response) -> float:
        return float(np.mean(response.values == 0)) / 2

    def _log_weight(self, eta: Floats, zero_odds: Any, parameters: dict[str, Any]) -> Any:
        return -np.log1p(zero_odds)

    def describe(self, response: Response) -> list[tuple[str, str]]:
        zeros = f"{np.mean(response.values == 0):.1%} of the rows; structural, or the count's own"
        return [*self.count.describe(response), ("Zeros", zeros)]

    def contains(self, other: longmix.Family) -> Literal["inside", "boundary"] | None:
        if isinstance(other, ZeroInflated):
            return self.count.contains(other.count)
        return "boundary" if self.count.contains(other) else None

    def expansion(self, response: Response, *, zero_odds: Any, **parameters: Any) -> Expansion:  # type: ignore[override]
        count, constant = self.count.expansion(response, **parameters), np.log1p(zero_odds)
        zeros = np.flatnonzero(response.values == 0)
        log_odds = log_probability(zero_odds[zeros] if np.ndim(zero_odds) else zero_odds)

        def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
            terms = np.array(count(eta, order))
            own = terms.take(zeros, axis=1)
            # log(odds + exp(l)) in l, the count's log mass at 0, has the slope of a logistic curve.
            gap = own[0] - log_odds
            lesser = np.exp(-np.abs(gap))
            outer = [np.maximum(own[0], log_odds) + np.log1p(lesser)]
            if order:
                likelier = 1 / (1 + lesser)
                share, spread = np.where(gap > 0, 1, lesser) * likelier, lesser * likelier**2
                outer += [share, spread, spread * (1 - 2 * share)][:order]
            for term, inflated in zip(terms, chain(outer, list(own)), strict=True):
                term[zeros] = inflated
            terms[0] -= constant
            return tuple(terms)

        return expand

    def sample(
        self, rng: np.random.Generator, eta: Floats, *, zero_odds: Any, **parameters: Any
    ) -> Floats:
        counted = rng.random(np.shape(eta)) * (1 + zero_odds) < 1
        return self.count.sample(rng, eta, **parameters) * counted

    def log_cdf(
        self, values: Floats, eta: Floats, *, zero_odds: Any, **parameters: Any
    ) -> Floats | None:
        if (tail := self.count.log_cdf(values, eta, **parameters)) is None:
            return None
        either = log_probability((np.exp(tail) + zero_odds) / (1 + zero_odds))
        return np.where(values < 0, -np.inf, np.where(zero_odds == 0, tail, either))


@attrs.frozen
class Hurdle(Zeros):
    """A zero, or else a count given that it is positive."""

    def _share(self, response: Response) -> float:
        return float(np.mean(response.values == 0))

    def _log_mass_at_zero(self, eta: Floats, parameters: dict[str, Any]) -> Floats:
        return self.count.log_density(_zeros(np.shape(eta)), eta, **parameters)

    def _log_weight(self, eta: Floats, zero_odds: Any, parameters: dict[str, Any]) -> Any:
        return -np.log1p(zero_odds) - np.log(-np.expm1(self._log_mass_at_zero(eta, parameters)))

    def describe(self, response: Response) -> list[tuple[str, str]]:
        zeros = (
            f"{np.mean(response.values == 0):.1%} of the rows; the count is truncated above them"
        )
        return [*self.count.describe(response), ("Zeros", zeros)]

    def limit(self, keyword: str) -> str | None:
        if keyword == "zero_odds":
            return "The rows concerned have no zeros, or nothing else."
        return super().limit(keyword)

    def contains(self, other: longmix.Family) -> Literal["inside", "boundary"] | None:
        return self.count.contains(other.count) if isinstance(other, Hurdle) else None

    def expansion(self, response: Response, *, zero_odds: Any, **parameters: Any) -> Expansion:  # type: ignore[override]
        positive = response.values > 0
        count = self.count.expansion(response, **parameters)
        at_zero = self.count.expansion(
            attrs.evolve(response, values=np.zeros(positive.shape)), **parameters
        )
        constant = np.where(positive, 0, log_probability(zero_odds)) - np.log1p(zero_odds)

        def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
            pairs = zip(count(eta, order), log_complement(at_zero(eta, order)), strict=True)
            value, *slopes = ((whole - above) * positive for whole, above in pairs)
            return value + constant, *slopes

        return expand

    def sample(
        self, rng: np.random.Generator, eta: Floats, *, zero_odds: Any, **parameters: Any
    ) -> Floats:
        counted = rng.random(np.shape(eta)) * (1 + zero_odds) < 1
        values, left = np.zeros(np.shape(eta)), counted
        for attempt in range(REDRAWS + 1):
            own = {
                key: value[left] if np.ndim(value) else value for key, value in parameters.items()
            }
            draw = self.count.sample if attempt < REDRAWS else self._inverted
            values[left] = draw(rng, eta[left], **own)
            if not (left := counted & (values == 0)).any():
                break
        return values

    def _inverted(self, rng: np.random.Generator, eta: Floats, **parameters: Any) -> Floats:
        """Positive counts, by doubling and then bisection on the upper tail."""
        unit = parameters.get("totals", 1.0)

        def tail(counts: Floats) -> Floats:
            if (found := self.count.log_survival(counts / unit, eta, **parameters)) is None:
                raise longmix.LongmixError(
                    "Drawing from a hurdle at small means needs the counts' `log_survival`. Add "
                    "that method to their family."
                )
            return found

        low, high = np.zeros(len(eta)), np.ones(len(eta))
        target = tail(low) - rng.standard_exponential(len(eta))
        while (short := tail(high) > target).any():
            low, high = np.where(short, high, low), np.where(short, 2 * high, high)
        while ((middle := np.ceil((low + high) / 2)) < high).any():
            short = tail(middle) > target
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high / unit

    def log_cdf(
        self, values: Floats, eta: Floats, *, zero_odds: Any, **parameters: Any
    ) -> Floats | None:
        if (tail := self.log_survival(values, eta, zero_odds=zero_odds, **parameters)) is None:
            return None
        return log_probability(np.abs(np.expm1(tail)))
