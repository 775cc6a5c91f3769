"""The normal and t distributions of a standardized error, as the kernels take them."""

import functools
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from longmix.interfaces import Expansion, Response
from longmix.native import check, ffi, lib, pointer, thread_count
from longmix.parameters import Floats

TERMS = 32
STEP = 1e-5  # of the central difference in kappa


@functools.cache
def _interpolation() -> tuple[Floats, Floats, Floats]:
    """The z at Chebyshev's points; from values there to his series, and from that to powers."""
    x = chebyshev.chebpts1(TERMS)
    series = np.asarray(chebyshev.chebvander(x, TERMS - 1).T * (2 / TERMS), float)
    series[0] /= 2
    powers = np.zeros((TERMS, TERMS))
    for k, unit in enumerate(np.eye(TERMS)):
        powers[: k + 1, k] = chebyshev.cheb2poly(unit[: k + 1])
    return 3 * (1 - x) / (1 + x), series, powers


def _tail_series(kappa: float) -> Floats:
    """P(Z > z) / (f(z) (1 + kappa z^2)) is the integral over s > 0 of
    exp(-s) / sqrt(z^2 + (1 - exp(-2 kappa s)) / kappa), which never underflows.
    """
    (z, series, _), s = _interpolation(), np.exp(np.arange(-44, 3.8, 0.25))
    squares = z[:, None] ** 2 + 2 * s * special.exprel(-2 * kappa * s)
    return series @ ((3 + z) * ((1 / np.sqrt(squares)) @ (0.25 * s * np.exp(-s))))


class Law:
    """Student's t with 1 / kappa degrees of freedom, for kappa <= 1; the normal at kappa = 0."""

    def __init__(self, kappa: float) -> None:
        self.kappa, series, powers = kappa, _tail_series(kappa), _interpolation()[2]
        slope = (_tail_series(kappa + STEP) - _tail_series(kappa - STEP)) / (2 * STEP)
        # Half of the mass lies above 0, which gives the density's constant.
        constants = np.log(1.5 / series.sum()), -slope.sum() / series.sum()
        self.struct = ffi.new(
            "lmx_law *", (kappa, *constants, [*powers @ series], [*powers @ slope])
        )

    def rows(self, lower: Any, upper: Any) -> Floats:
        """For standardized bounds: the log likelihood, its first three derivatives in the
        location, and the mean of the error within the bounds.
        """
        shape = np.broadcast_shapes(np.shape(lower), np.shape(upper))
        ends = [np.ascontiguousarray(np.broadcast_to(x, shape), float) for x in (lower, upper)]
        out, size = np.empty((5, *shape)), ends[0].size
        arrays = map(pointer, (*ends, out))
        check(lib.lmx_bounded_rows(self.struct, size, *arrays, thread_count()))
        return out

    def log_cdf(self, z: Any) -> Floats:
        """Finite wherever z is."""
        return self.rows(-np.inf, np.clip(z, -1e100, 1e100))[0]

    def expansion(self, response: Response, scale: Any) -> Expansion:
        """The rows' log likelihoods and their derivatives, as a function of the location."""
        (lower, upper), inverse = bounds(response), 1 / scale
        jacobian = np.log(inverse) * (lower == upper)

        def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
            terms = self.rows((lower - eta) * inverse, (upper - eta) * inverse)
            return terms[0] + jacobian, *(terms[k] * inverse**k for k in range(1, order + 1))

        return expand


@functools.lru_cache(maxsize=16)
def law_of(df: float) -> Law:
    """The t distribution; the normal for an infinite df."""
    return Law(1 / df)


NORMAL = law_of(np.inf)


def bounds(response: Response) -> tuple[Floats, Floats]:
    """Each row's lower and upper bound. They are equal where it is observed."""
    columns, values = response.columns, response.values
    return columns.get("lower", values), columns.get("upper", values)


def draw_between(rng: np.random.Generator, lower: Floats, upper: Floats) -> Floats:
    """Standard normal draws within bounds, by inversion in the logs of the lower tail."""
    sign = np.where(lower > -upper, -1.0, 1.0)
    ends = special.log_ndtr(np.sort([sign * lower, sign * upper], axis=0))
    lost = np.exp(ends[0] - ends[1])
    share = lost + rng.uniform(1e-12, 1 - 1e-12, lost.shape) * (1 - lost)
    return np.clip(sign * special.ndtri_exp(ends[1] + np.log(share)), lower, upper)
