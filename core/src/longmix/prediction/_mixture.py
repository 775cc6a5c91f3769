"""A family's response when its linear predictor is normal: moments and quantiles.

Integrals are by the trapezoid rule, whose error on these integrands falls exponentially as the
step does, and which unlike Gauss-Hermite quadrature stays accurate at a large variance.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize.elementwise import find_root
lazy from scipy.special import ndtri

from longmix.errors import LongmixError
from longmix.interfaces import Family, Response
from longmix.links import LINKS
from longmix.parameters import Floats
from longmix.prediction._replay import on_rows

REACH = 7.0  # standard deviations
COARSEST, FINEST = 0.8, 0.02  # steps, in standard deviations
POLE = 5.0  # the standard deviations that must lie between eta and a mean of infinity
PRECISE, TINY = 1e-10, 1e-300
DRAWS = 100_000

Cumulative = Callable[[Floats, NDArray[np.intp]], Floats]
"""The distribution function of some rows."""


def mean_at(family: Family, eta: Floats, arguments: Mapping[str, Any]) -> Floats:
    """The family's mean; at the edge of the valid predictors where eta is beyond it."""
    with np.errstate(over="ignore"):
        return family.mean(_valid(family, eta), **arguments)


def _valid(family: Family, eta: Floats) -> Floats:
    return np.maximum(eta, 1e-150) if family.bounded else eta


def _continuous_quantile(at_most: Cumulative, level: float, low: Floats, high: Floats) -> Floats:
    """The first cut is at 0, so that a point mass there is met exactly."""
    if len(rows := np.flatnonzero((low < 0) & (high > 0))):
        enough = at_most(np.zeros(len(rows)), rows) >= level
        high[rows[enough]] = low[rows[~enough]] = 0
        rows = rows[enough]
        low[rows[at_most(np.full(len(rows), -TINY), rows) < level]] = 0
    rows = np.flatnonzero(low < high)
    found = find_root(
        lambda values, at: at_most(values, at) - level,
        (low[rows], high[rows]),
        args=(rows,),
        tolerances={"fatol": PRECISE * min(level, 1 - level)},
    )
    high[rows] = found.x
    return high


def _discrete_quantile(
    at_most: Cumulative, level: float, low: Floats, high: Floats, lattice: Any
) -> Floats:
    """By bisection among the multiples of 1 / lattice."""
    low, high = np.floor(low * lattice) - 1, np.ceil(high * lattice)
    while True:
        middle = np.where((low < 0) & (high > 0), 0, np.ceil((low + high) / 2))
        if not len(rows := np.flatnonzero((low < middle) & (middle < high))):
            return high / lattice
        enough = at_most((middle / lattice)[rows], rows) >= level
        high[rows[enough]], low[rows[~enough]] = middle[rows[enough]], middle[rows[~enough]]


@attrs.frozen(eq=False, slots=False)
class Mixture:
    """One distribution for each row."""

    family: Family
    arguments: Mapping[str, Any]
    eta: Floats
    sd: Floats

    def _take(self, rows: Any) -> Mixture:
        arguments = on_rows(self.family, self.arguments, len(self.eta), rows)
        return Mixture(self.family, arguments, self.eta[rows], self.sd[rows])

    def _nodes(self, width: float = np.inf) -> Iterator[tuple[float, float, Floats]]:
        """Each node z, its weight and eta there, for an integrand that changes over `width`."""
        largest = float(np.nanmax(self.sd, initial=0))
        reach = REACH
        if self.family.link not in LINKS or LINKS[self.family.link].unitless:
            width, reach = min(width, 0.6), REACH + 2 * min(largest, 10)  # exp(2 eta) peaks late
        elif self.family.link == "inverse":
            if (close := self.eta < POLE * self.sd).any():
                raise LongmixError(
                    f"Under the inverse link the latent terms can take the predictor to 0, where "
                    f"the mean is infinite, so {close.sum():,} of the rows have no average over "
                    "groups. Use mode='zero', or fit with link='log'."
                )
            reach = POLE - 0.5
        step = min(max(width / (largest or np.inf), FINEST), COARSEST) if largest else COARSEST
        nodes = step * np.arange(-int(reach / step), int(reach / step) + 1)
        weights = np.exp(-nodes * nodes / 2)
        for z, weight in zip(nodes, weights / weights.sum(), strict=True):
            yield z, weight, _valid(self.family, self.eta + z * self.sd)

    def mean(self) -> Floats:
        if not self.sd.any():
            return mean_at(self.family, self.eta, self.arguments)
        total = np.zeros(len(self.eta))
        for _, weight, eta in self._nodes():
            total += weight * self.family.mean(eta, **self.arguments)
        return total

    @functools.cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance."""
        mean, variance = self.mean(), np.zeros(len(self.eta))
        for _, weight, eta in self._nodes():
            gap = self.family.mean(eta, **self.arguments) - mean
            variance += weight * (gap * gap + self.family.variance(eta, **self.arguments))
        return mean, variance

    def quantiles(self, tail: float) -> tuple[Floats, Floats]:
        """The limits outside each of which lies a probability of at most `tail`."""
        for key in self.family.row_arguments:
            if key in self.arguments and np.isnan(self.arguments[key]).all():
                raise LongmixError(
                    f"An interval for a new response needs each row's {key}. Give the new rows "
                    "that column of the formula's left side."
                )
        limits = np.full((2, len(self.eta)), np.nan)
        usable = np.flatnonzero(np.isfinite(self.moments[1]))
        for rows in np.array_split(usable, 1 + len(usable) // 4096) if len(usable) else ():
            own = self._take(rows)
            exact = self.family.log_cdf(own.moments[0], own.eta, **own.arguments) is not None
            limits[:, rows] = (own.inverted if exact else own.drawn)([tail, 1 - tail])
        return limits[0], limits[1]

    @functools.cached_property
    def _lattice(self) -> Any:
        """For a discrete response, what it is multiplied by to give whole numbers; else None."""
        many = self._take(np.arange(max(len(self.eta), 64)) % len(self.eta))
        eta, rng = _valid(self.family, many.eta), np.random.default_rng(0)
        draws = self.family.sample(rng, eta, **many.arguments)

        def whole(values: Floats) -> bool:
            return np.allclose(values, np.rint(values), rtol=1e-14, atol=0) and bool(
                values.max() < 1e12
            )

        if whole(draws):
            return 1.0
        keys = (key for key in self.family.row_arguments if key in self.arguments)
        return next((self.arguments[k] for k in keys if whole(draws * many.arguments[k])), None)

    def _width(self) -> float:
        """The least change in eta that moves the mean by the response's standard deviation."""
        eta = _valid(self.family, self.eta + np.array([[-2.0], [0.0], [2.0]]) * self.sd)
        widths = []
        for at in eta:
            step = 1e-3 * self.sd
            change = mean_at(self.family, at + step, self.arguments)
            change = np.abs(change - mean_at(self.family, at, self.arguments))
            with np.errstate(divide="ignore", invalid="ignore"):
                widths.append(np.sqrt(self.family.variance(at, **self.arguments)) * step / change)
        return float(np.fmin.reduce(widths, axis=None, initial=np.inf))

    def inverted(self, levels: list[float]) -> Floats:
        """Quantiles from the family's distribution function: (levels, rows)."""
        nodes = [node for node in self._nodes(self._width()) if node[1] > 1e-9]

        def at_most(values: Floats, rows: NDArray[np.intp]) -> Floats:
            arguments = on_rows(self.family, self.arguments, len(self.eta), rows)
            log_cdf: Any = functools.partial(self.family.log_cdf, values, **arguments)
            with np.errstate(all="ignore"):
                return np.sum([weight * np.exp(log_cdf(eta[rows])) for _, weight, eta in nodes], 0)

        (mean, variance), limits = self.moments, []
        for level in levels:  # from the bounds of Cantelli's inequality
            odds = level / (1 - level)
            ends = mean - np.sqrt(variance / odds), mean + np.sqrt(variance * odds)
            if self._lattice is None:
                limits.append(_continuous_quantile(at_most, level, *ends))
            else:
                limits.append(_discrete_quantile(at_most, level, *ends, self._lattice))
        return np.array(limits)

    def drawn(self, levels: list[float]) -> Floats:
        """Quantiles for a family without one: from seeded draws, stratified in eta."""
        z, limits = ndtri((np.arange(DRAWS) + 0.5) / DRAWS), np.empty((len(levels), len(self.eta)))
        for row in range(len(self.eta)):
            own = self._take(np.full(DRAWS, row))
            eta, rng = _valid(self.family, own.eta + z * own.sd), np.random.default_rng(0)
            draws = self.family.sample(rng, eta, **own.arguments)
            limits[:, row] = np.quantile(draws, levels, method="inverted_cdf")
        return limits


@attrs.frozen(eq=False, slots=False)
class Category(Mixture):
    """Its mean is the probability of one value of the response."""

    value: float

    def mean(self) -> Floats:
        response = Response("", np.full(len(self.eta), self.value))
        nodes = self._nodes() if self.sd.any() else [(0.0, 1.0, self.eta)]
        total = np.zeros(len(self.eta))
        for _, weight, eta in nodes:
            total += weight * np.exp(self.family.log_density(response, eta, **self.arguments))
        return total
