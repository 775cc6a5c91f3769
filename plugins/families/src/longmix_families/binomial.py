"""Binary responses, and successes out of totals."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

import longmix
from longmix.errors import LongmixError
from longmix.interfaces import Expansion, Response, ResponseTerm
from longmix.links import LINKS, Series, chain, log_mean
from longmix.parameters import Floats
from longmix_families.base import (
    Natural,
    beta_tail,
    is_count,
    log_factorial,
    log_probability,
    logistic,
)

ROUNDING = 1e-6  # of a count that is rebuilt from its share


def _log_ndtr(x: Floats) -> Series:
    value = special.log_ndtr(x)
    mills = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    second = -mills * (x + mills)
    return value, mills, second, -second * (x + 2 * mills) - mills


def log_complement(log_p: Sequence[Floats]) -> tuple[Floats, ...]:
    """log(1 - p) and as many derivatives as log p comes with; NaN where p reaches 1."""
    valid = np.where(log_p[0] < 0, log_p[0], np.nan)
    odds = np.exp(valid) / -np.expm1(valid)
    second = -odds * (1 + odds)
    return chain((-np.log1p(odds), -odds, second, second * (1 + 2 * odds))[: len(log_p)], log_p)


@attrs.frozen
class Binomial(Natural):
    """The response is the share of successes among `totals` trials, and psi is the log odds."""

    links: ClassVar = ("logit", "probit", "cloglog", "log", "identity")
    row_arguments: ClassVar = ("totals",)
    takes_labels: ClassVar = True

    @property
    def bounded(self) -> bool:
        return self.link in ("log", "identity")

    @property
    def ratio(self) -> str | None:
        return "risk ratio" if self.link == "log" else LINKS[self.link].ratio

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        if "totals" in response.columns:
            return {}  # the response term has checked it
        if response.levels and len(response.levels) == 1:
            raise LongmixError(
                f"'{response.name}' is '{response.levels[0]}' in every row used, so there is "
                "nothing to model. Check the column."
            )
        binary = (response.values == 0) | (response.values == 1)
        return {
            "0 or 1, or one of two labels (for counts write binomial(successes, totals))": binary
        }

    def describe(self, response: Response) -> list[tuple[str, str]]:
        if "totals" in response.columns:
            return [("Trials", f"{response.columns['totals'].sum():,.0f}")]
        other, event = response.levels or ("0", "1")
        return [("Event", f"{response.name} = {event}, against {other}")]

    def start(self, response: Response) -> float:
        share = (response.values.sum() + 0.5) / (len(response.values) + 1)
        return float(LINKS[self.link].link(np.asarray(share)))

    def natural(self, eta: Floats) -> Series:
        yes: Sequence[Floats]
        no: Sequence[Floats]
        if self.link == "probit":
            yes, (value, first, second, third) = _log_ndtr(eta), _log_ndtr(-eta)
            no = value, -first, second, -third
        elif self.link == "cloglog":
            no = (log_q := -np.exp(np.clip(eta, -100, 100))), log_q, log_q, log_q
            yes = log_complement(no)
        else:
            yes = log_mean(self.link, eta)
            no = log_complement(yes)
        return yes[0] - no[0], yes[1] - no[1], yes[2] - no[2], yes[3] - no[3]

    def natural_expansion(self, values: Floats, *, totals: Floats | None = None) -> Expansion:
        if totals is None:
            return logistic(values, 1 - values, 0.0)
        totals = np.broadcast_to(totals, values.shape)
        yes = np.rint(values * totals)
        ways = log_factorial(totals) - log_factorial(yes) - log_factorial(totals - yes)
        return logistic(yes, totals - yes, ways)

    def variance(self, eta: Floats, *, totals: Floats | float = 1.0) -> Floats:
        mean = self.mean(eta)
        return mean * (1 - mean) / totals

    def sample(
        self, rng: np.random.Generator, eta: Floats, *, totals: Floats | float = 1.0
    ) -> Floats:
        if not np.all(np.greater(totals, 0)):
            raise LongmixError(
                "Drawing a grouped binomial response needs each row's total. Give the new rows "
                "the column of totals, with values above 0."
            )
        return rng.binomial(np.asarray(totals).astype(np.int64), self.valid_mean(eta, 1)) / totals

    def _tail(self, values: Floats, totals: Floats | float, chance: Floats, upper: bool) -> Floats:
        count = np.floor(np.clip(values * totals, -1, totals) + ROUNDING)
        inside = np.clip(count, 0, np.subtract(totals, 1))
        tail = beta_tail(inside + 1, totals - inside, chance, not upper)
        outside = (count < 0) == upper
        return log_probability(np.where(count == inside, tail, outside))

    def log_cdf(self, values: Floats, eta: Floats, *, totals: Floats | float = 1.0) -> Floats:
        return self._tail(values, totals, self.mean(eta), upper=False)

    def log_survival(self, values: Floats, eta: Floats, *, totals: Floats | float = 1.0) -> Floats:
        return self._tail(values, totals, self.mean(eta), upper=True)


class Grouped(ResponseTerm):
    """binomial(successes, totals). A row of no trials counts as missing."""

    def response(self, successes: Floats, totals: Floats) -> Response:
        return Response("", successes / totals, {"totals": totals})

    def requirements(self, successes: Floats, totals: Floats) -> Mapping[str, NDArray[np.bool_]]:
        missing = np.isnan(successes) | np.isnan(totals)
        return {
            "whole numbers from 0": missing | (is_count(successes) & is_count(totals)),
            "no more successes than the total (successes plus failures)": ~(successes > totals),
        }

    def family(self, family: longmix.Family) -> longmix.Family:
        if "totals" not in family.row_arguments:
            raise LongmixError(
                "binomial(successes, totals) needs a family that counts trials. Pass "
                "family='binomial'."
            )
        return family

    def replace(self, response: Response, values: Floats) -> Response:
        """From shares, as `fitted` has them, or from counts of successes."""
        totals: Any = response.columns["totals"]
        with np.errstate(invalid="ignore", divide="ignore"):
            if np.isin(values[~np.isnan(values)], (0, 1)).all() and (values * totals > 1).any():
                raise LongmixError(
                    "The new response holds only 0 and 1, which may be shares or counts. Pass a "
                    f"table that has the columns of {response.name}."
                )
            counts = values if (values > 1).any() else values * totals
            whole = np.rint(counts)
            if ((np.abs(counts - whole) > ROUNDING) | (whole < 0) | (whole > totals)).any():
                raise LongmixError(
                    f"The new response does not suit the totals of {response.name}. Give each "
                    "row's count of successes, or each row's share."
                )
            return attrs.evolve(response, values=whole / totals)
