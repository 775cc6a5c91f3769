"""The gamma function, without the terms that would cancel."""

import numpy as np
from numpy.typing import ArrayLike

from longmix.native import check, lib, pointer, thread_count
from longmix.parameters import Floats

TINY, HUGE = 1e-100, 1e100


def _remainder(x: ArrayLike, counts: Floats | None) -> Floats:
    positive = np.maximum(x, TINY)
    inside = np.minimum(positive, HUGE)
    if counts is not None and counts.shape != inside.shape:
        inside, counts = np.broadcast_arrays(inside, counts)
    out = np.empty((4, *inside.shape))
    given = (pointer(a if a is None else np.ascontiguousarray(a, float)) for a in (inside, counts))
    check(lib.lmx_gamma_remainder(inside.size, *given, pointer(out), thread_count()))
    return out


def stirling_series(x: ArrayLike) -> Floats:
    """The error of Stirling's formula for log Gamma(x), and three derivatives in log x."""
    return _remainder(x, None)


def rising_series(x: ArrayLike, counts: Floats) -> Floats:
    """log(x (x + 1) ... (x + counts - 1) / x^counts), and three derivatives in log x."""
    return _remainder(x, counts)
