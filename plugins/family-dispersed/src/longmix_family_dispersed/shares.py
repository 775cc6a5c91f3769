"""Continuous shares, and successes whose chance varies from row to row. psi is the log odds."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

import longmix
from longmix.interfaces import Expansion, Response
from longmix.links import Series
from longmix.native import check, lib, pointer, thread_count
from longmix.parameters import Floats, Parameter
from longmix_families import Binomial
from longmix_families.base import Natural, log_probability
from longmix_families.binomial import ROUNDING
from longmix_families.counts import Unbounded
from longmix_family_dispersed.gamma_function import HUGE, TINY, rising_series, stirling_series

BINOMIAL = 1e24  # a precision that no count can tell from infinity
FARTHEST = 200.0  # log odds


def _chances(psi: Floats) -> tuple[Floats, Floats]:
    odds = np.exp(np.minimum(np.maximum(psi, -FARTHEST), FARTHEST))
    q = 1 / (1 + odds)
    return odds * q, q


def _in_log_odds(f: Floats, g: Floats, p: Floats, q: Floats, order: int) -> list[Floats]:
    """f + g and its derivatives in psi, from those of f in log p and of g in log q."""
    terms = [f[0] + g[0]]
    if order > 0:
        terms.append(f[1] * q - g[1] * p)
    if order > 1:
        pq, ff, gg = p * q, f[2] * q, g[2] * p
        bend = (f[1] + g[1]) * pq
        terms.append(ff * q + gg * p - bend)
    if order > 2:
        terms.append(f[3] * q * q * q - g[3] * p * p * p - 3 * pq * (ff - gg) - bend * (q - p))
    return terms


def _draw_beta(rng: np.random.Generator, mean: Floats, precision: Any) -> Floats:
    return rng.beta(np.maximum(mean * precision, TINY), np.maximum((1 - mean) * precision, TINY))


@attrs.frozen
class Beta(Natural):
    """The variance is mean (1 - mean) / (1 + precision). `dispersion=` is for the log precision."""

    links: ClassVar = ("logit", "probit", "cloglog")
    predictors: ClassVar = ("dispersion",)
    exponential_dispersion: ClassVar = False

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.link == "logit" else None

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        inside = (response.values > 0) & (response.values < 1)
        return {"a share above 0 and below 1 (for successes of a total, use beta_binomial)": inside}

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        mean, variance = float(response.values.mean()), float(response.values.var())
        return {
            "precision": longmix.Positive(max(1.5 * mean * (1 - mean) / (variance or 1) - 1, 1))
        }

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        return "precision", self.parameters(response)["precision"]

    def start(self, response: Response) -> float:
        if np.ptp(response.values) == 0:
            raise longmix.LongmixError(
                f"The response '{response.name}' is constant, so it has no precision to estimate. "
                "Check the column."
            )
        return super().start(response)

    def natural(self, eta: Floats) -> Series:
        return Binomial(link=self.link).natural(eta)

    def natural_expansion(self, values: Floats, *, precision: Any) -> Expansion:
        both = np.array([values, 1 - values])
        constant = stirling_series(precision)[0] + np.log(precision / (2 * np.pi)) / 2
        constant = constant - np.log(both[0] * both[1]) / 2

        def side(chance: Floats, share: Floats) -> Floats:
            """With a = chance precision: (a - 1/2) log(share / chance) - S(a), in log chance."""
            shape, gap = chance * precision, np.log(share / chance)
            terms, lead = stirling_series(shape), shape * gap
            np.subtract(lead, terms, out=terms)
            terms[0] -= gap / 2
            terms[1] += 0.5 - shape
            terms[2] -= 2 * shape
            terms[3] -= 3 * shape
            return terms

        def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
            p, q = _chances(psi)
            value, *slopes = _in_log_odds(side(p, both[0]), side(q, both[1]), p, q, order)
            return value + constant, *slopes

        return expand

    def variance(self, eta: Floats, *, precision: Any) -> Floats:
        mean = self.mean(eta)
        return mean * (1 - mean) / (1 + precision)

    def sample(self, rng: np.random.Generator, eta: Floats, *, precision: Any) -> Floats:
        limits = np.finfo(float)
        return np.clip(_draw_beta(rng, self.mean(eta), precision), limits.tiny, 1 - limits.epsneg)

    def _tail(self, tail: Any, values: Floats, eta: Floats, precision: Any) -> Floats:
        a, b = (np.maximum(s * precision, TINY) for s in (self.mean(eta), 1 - self.mean(eta)))
        return log_probability(tail(a, b, np.clip(values, 0, 1)))

    def log_cdf(self, values: Floats, eta: Floats, *, precision: Any) -> Floats:
        return self._tail(special.betainc, values, eta, precision)

    def log_survival(self, values: Floats, eta: Floats, *, precision: Any) -> Floats:
        return self._tail(special.betaincc, values, eta, precision)


@attrs.frozen
class BetaBinomial(Natural):
    """A binomial share whose chance has a beta distribution of this precision."""

    links: ClassVar = Beta.links
    predictors: ClassVar = ("dispersion",)
    row_arguments: ClassVar = ("totals",)
    exponential_dispersion: ClassVar = False

    @property
    def _binomial(self) -> Binomial:
        return Binomial(link=self.link)

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        if "totals" not in response.columns:
            raise longmix.LongmixError(
                f"The beta_binomial family needs the number of trials behind '{response.name}'. "
                "Write binomial(successes, totals) ~ ..., or use family='binomial' for 0 and 1."
            )
        return {}

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        scale = float(np.mean(response.columns.get("totals", 1.0)))
        return {"precision": Unbounded(self._moment(response), scale)}

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        return "precision", longmix.Positive(self._moment(response))

    def _moment(self, response: Response) -> float:
        """The precision that explains half of the excess variance."""
        binomial = float(np.mean(1 / response.columns.get("totals", np.ones(1))))
        mean = float(response.values.mean())
        excess = float(response.values.var()) / max(mean * (1 - mean), 1e-6) - binomial
        return 2 / max(excess, 0.2 * binomial)

    def start(self, response: Response) -> float:
        if response.columns["totals"].max() < 2:
            raise longmix.LongmixError(
                f"No row of {response.name} has two trials, so the data say nothing about the "
                "precision. Use family='binomial'."
            )
        return self._binomial.start(response)

    def describe(self, response: Response) -> list[tuple[str, str]]:
        return self._binomial.describe(response)

    def limit(self, keyword: str) -> str | None:
        binomial = "At an infinite precision this is the binomial fit."
        return binomial if keyword == "precision" else None

    def contains(self, other: longmix.Family) -> Literal["inside", "boundary"] | None:
        return "boundary" if other == self._binomial else super().contains(other)

    def natural(self, eta: Floats) -> Series:
        return self._binomial.natural(eta)

    def natural_expansion(self, values: Floats, *, precision: Any, totals: Any = 1.0) -> Expansion:
        totals, precision = np.broadcast_to(totals, values.shape), np.minimum(precision, HUGE)
        binomial = self._binomial.natural_expansion(values, totals=totals)
        yes, constant = np.rint(values * totals), rising_series(precision, totals)[0]
        no = totals - yes

        def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
            psi = np.minimum(np.maximum(psi, -FARTHEST), FARTHEST)
            p, q = _chances(psi)
            sides = rising_series(p * precision, yes), rising_series(q * precision, no)
            terms = _in_log_odds(*sides, p, q, order)
            terms[0] -= constant
            return tuple(a + b for a, b in zip(terms, binomial(psi, order), strict=True))

        return expand

    def variance(self, eta: Floats, *, precision: Any, totals: Any = 1.0) -> Floats:
        return self._binomial.variance(eta, totals=totals) * (1 + (totals - 1) / (1 + precision))

    def sample(
        self, rng: np.random.Generator, eta: Floats, *, precision: Any, totals: Any = 1.0
    ) -> Floats:
        chance = _draw_beta(rng, self.mean(eta), np.minimum(precision, BINOMIAL))
        return Binomial(link="identity").sample(rng, chance, totals=totals)

    def _at_most(self, count: Floats, psi: Floats, precision: Any, totals: Any) -> Floats:
        count, psi, precision, totals = np.broadcast_arrays(count, psi, precision, totals)
        inside, precision = np.clip(count, 0, totals), np.minimum(precision, BINOMIAL)
        mass = self.natural_expansion(inside / totals, precision=precision, totals=totals)(psi, 0)
        given = inside, totals, *(chance * precision for chance in _chances(psi))
        pointers, out = (
            (pointer(np.ascontiguousarray(x, float)) for x in given),
            np.empty(psi.shape),
        )
        check(lib.lmx_beta_binomial_tail(psi.size, *pointers, pointer(out), thread_count()))
        return np.select([count < 0, count >= totals], [-np.inf, 0.0], np.minimum(mass[0] + out, 0))

    def _count_and_odds(self, values: Floats, eta: Floats, totals: Any) -> tuple[Floats, Floats]:
        psi = eta if self.link == "logit" else self.natural(eta)[0]
        return np.floor(values * totals + ROUNDING), psi

    def log_cdf(self, values: Floats, eta: Floats, *, precision: Any, totals: Any = 1.0) -> Floats:
        return self._at_most(*self._count_and_odds(values, eta, totals), precision, totals)

    def log_survival(
        self, values: Floats, eta: Floats, *, precision: Any, totals: Any = 1.0
    ) -> Floats:
        count, psi = self._count_and_odds(values, eta, totals)
        return self._at_most(totals - count - 1, -psi, precision, totals)  # of the failures
