"""Link functions, and the chain rule through them."""

from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
from scipy import special

from longmix.parameters import Floats

Series = tuple[Floats, Floats, Floats, Floats]
"""A function of eta, and its first three derivatives."""


@attrs.frozen
class Link:
    """eta = link(mean), and mean = inverse(eta)."""

    link: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    """The derivative of `inverse`."""
    unitless: bool
    """Whether eta is free of the response's units, so that a change of 1 is large."""
    ratio: str | None = None
    """What the exponential of a coefficient is."""


def _cloglog(mean: Floats) -> Floats:
    return np.log(-np.log1p(-mean))


def _inverse_cloglog(eta: Floats) -> Floats:
    return -np.expm1(-np.exp(np.minimum(eta, 700.0)))


def _logit_slope(eta: Floats) -> Floats:
    return special.expit(eta) * special.expit(-eta)


def _probit_slope(eta: Floats) -> Floats:
    return np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)


def _cloglog_slope(eta: Floats) -> Floats:
    return np.exp(eta - np.exp(np.minimum(eta, 700.0)))


def _inverse_slope(eta: Floats) -> Floats:
    return -1 / (eta * eta)


def _sqrt_slope(eta: Floats) -> Floats:
    return 2 * eta


LINKS: Mapping[str, Link] = {
    "identity": Link(np.positive, np.positive, np.ones_like, unitless=False),
    "log": Link(np.log, np.exp, np.exp, unitless=True, ratio="rate ratio"),
    "logit": Link(special.logit, special.expit, _logit_slope, unitless=True, ratio="odds ratio"),
    "probit": Link(special.ndtri, special.ndtr, _probit_slope, unitless=True),
    "cloglog": Link(
        _cloglog, _inverse_cloglog, _cloglog_slope, unitless=True, ratio="hazard ratio"
    ),
    "inverse": Link(np.reciprocal, np.reciprocal, _inverse_slope, unitless=False),
    "sqrt": Link(np.sqrt, np.square, _sqrt_slope, unitless=False),
}
POWERS: Mapping[str, float] = {"identity": 1.0, "inverse": -1.0, "sqrt": 2.0}
"""The links whose mean is a power of eta."""


def log_mean(link: str, eta: Floats) -> Series:
    """The log of the mean under the log link or a power; NaN where eta gives no positive mean."""
    if link == "log":
        return eta, np.ones_like(eta), np.zeros_like(eta), np.zeros_like(eta)
    positive, power = np.where(eta > 0, eta, np.nan), POWERS[link]
    slope = power / positive
    return power * np.log(positive), slope, -slope / positive, 2 * slope / positive**2


def chain(outer: Sequence[Floats], inner: Sequence[Floats]) -> tuple[Floats, ...]:
    """f(g(eta)) and its derivatives, up to the order that `outer` has, from f at g, and g."""
    terms = [outer[0]]
    if len(outer) > 1:
        terms.append(outer[1] * (first := inner[1]))
    if len(outer) > 2:
        terms.append(outer[2] * first * first + outer[1] * (second := inner[2]))
    if len(outer) > 3:
        bend = outer[3] * first * first + 3 * outer[2] * second
        terms.append(bend * first + outer[1] * inner[3])
    return tuple(terms)
