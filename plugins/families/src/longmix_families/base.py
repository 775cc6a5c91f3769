"""What the families share: each states its density in one natural predictor, psi."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

import longmix
from longmix.interfaces import Expansion, Response
from longmix.links import LINKS, POWERS, Series, chain, log_mean
from longmix.native import check, lib, pointer, thread_count
from longmix.parameters import Floats


@attrs.frozen
class Expanded(longmix.Family):
    """A family that states only `expansion`, from which its density and derivatives follow."""

    def log_density(self, response: Response, eta: Floats, **parameters: Any) -> Floats:
        return self.expansion(response, **parameters)(eta, 0)[0]

    def derivatives(
        self, response: Response, eta: Floats, **parameters: Any
    ) -> tuple[Floats, Floats, Floats]:
        _, first, second, third = self.expansion(response, **parameters)(eta, 3)
        return first, second, third


@attrs.frozen
class Natural(Expanded):
    """psi is eta under the first link: the log of the mean, unless a family says otherwise."""

    exponential_dispersion: ClassVar = True

    @property
    def bounded(self) -> bool:
        return self.link in POWERS

    @abc.abstractmethod
    def natural_expansion(self, values: Floats, *args: Any, **parameters: Any) -> Expansion:
        """The log density and its derivatives in psi."""

    def natural(self, eta: Floats) -> Series:
        """psi and its derivatives, under any link but the first."""
        return log_mean(self.link, eta)

    def expansion(self, response: Response, **parameters: Any) -> Expansion:
        own = {key: response.columns[key] for key in self.row_arguments if key in response.columns}
        expand = self.natural_expansion(response.values, **own | parameters)
        if self.link == self.links[0]:
            return expand

        def through_link(eta: Floats, order: int) -> tuple[Floats, ...]:
            psi = self.natural(eta)
            return chain(expand(psi[0], order), psi)

        return through_link

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        return LINKS[self.link].inverse(eta)

    def valid_mean(self, eta: Floats, upper: float = np.inf) -> Floats:
        """The mean, for drawing from."""
        with np.errstate(over="ignore", divide="ignore"):
            mean = self.mean(eta)
        if not (valid := (mean >= 0) & (mean <= upper) & np.isfinite(mean)).all():
            other = f"the {self.links[0]} link, or " * (self.link != self.links[0])
            raise longmix.LongmixError(
                f"With the {self.link} link, {(~valid).sum():,} of the rows to draw have a mean "
                f"that the family cannot have, such as {mean[~valid][0]:.3g}. Use "
                f"{other}smaller effects."
            )
        return mean


def logistic(successes: ArrayLike, failures: ArrayLike, constant: ArrayLike) -> Expansion:
    """constant + successes log p + failures log(1 - p), where psi is the log odds of p."""
    given = np.broadcast_arrays(successes, failures, constant)
    pointers, threads = [pointer(np.ascontiguousarray(x, float)) for x in given], thread_count()

    def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
        if np.shape(psi) != given[0].shape:
            *wide, psi = np.broadcast_arrays(*given, np.atleast_1d(psi))
            return logistic(*wide)(psi, order)
        out, own = np.empty((1 + order, *psi.shape)), pointer(np.ascontiguousarray(psi, float))
        check(lib.lmx_logistic(psi.size, order, *pointers, own, pointer(out), threads))
        return tuple(out)

    return expand


def by_count(function: Callable[[Floats], Floats], counts: Floats) -> Floats:
    """A costly function of whole numbers, through a table where that is shorter."""
    top = counts.max(initial=0)
    if not (top < counts.size / 2 and counts.min() >= 0):
        return function(counts)
    return function(np.arange(top + 1)).take(counts.astype(np.intp))


def log_factorial(counts: Floats) -> Floats:
    return by_count(lambda k: special.gammaln(k + 1), counts)


def stirling_error(x: ArrayLike) -> Floats:
    """log Gamma(x) less (x - 1/2) log x - x + log(2 pi) / 2, without their cancellation."""
    small, large = np.minimum(x, 15.0), np.maximum(x, 15.0)
    s = large**-2.0
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / large
    direct = special.gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    return np.where(small < 15, direct, series)


def is_count(values: Floats) -> NDArray[np.bool_]:
    return (values >= 0) & (values < np.inf) & (values == np.rint(values))


def beta_tail(a: Any, b: Any, x: Floats, upper: bool) -> Floats:
    """Of the beta distribution. SciPy's upper tail takes four times as long as its lower one, so
    it is mirrored, unless 1 - x would lose the digits of x.
    """
    if not upper:
        return special.betainc(a, b, x)
    a, b, x = np.broadcast_arrays(a, b, x)
    tail, small = np.asarray(special.betainc(b, a, 1 - x)), x < 1e-3
    tail[small] = special.betaincc(a[small], b[small], x[small])
    return tail


def log_probability(probability: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probability)
