"""The probabilities of many boxes of one dimension, by a frozen randomized lattice rule.

The order of the coordinates (Genz and Bretz, 2009), the minimax tilt (Botev, 2017), the points and
their shifts are held while the parameters move, so the estimate is smooth in them.
"""

import functools
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.native import ffi, interruptible, lib, pointer, thread_count
from longmix.parameters import Floats
from longmix_censoring import NORMAL
from longmix_censoring_gaussian._mixing import gamma_constant

LATTICES = ((127, 3), (509, 2), (2039, 7), (8191, 17), (32749, 2))
"""Primes, each with a primitive root."""
SIZES = np.array([size for size, _ in LATTICES])
Positions = NDArray[np.int64]


def run(nanoseconds: float, kernel: Any, *arguments: Any) -> None:
    """Call a kernel so that Ctrl-C stops it. A nanosecond is several operations."""
    interruptible(4 * nanoseconds, kernel, *arguments)


@functools.lru_cache(maxsize=64)
def _generator(rung: int, dimension: int) -> Floats:
    """Component by component, each minimizing the worst error in a weighted Korobov space. Over
    the powers of a primitive root that is a convolution (Nuyens and Cools, 2006).
    """
    size, root = LATTICES[rung]
    powers = np.ones(1, np.int64)
    while len(powers) < size - 1:
        powers = np.append(powers, powers * pow(root, len(powers), size) % size)
    x = powers[: (size - 1) // 2] / size  # the other half mirrors it
    kernel, products, chosen = 2 * np.pi**2 * (x * x - x + 1 / 6), np.ones(len(x)), list[int]()
    spectrum = np.fft.rfft(kernel)
    for j in range(dimension):
        errors = np.fft.irfft(spectrum * np.fft.rfft(products).conj(), len(x))
        chosen.append(int(np.argmax(errors <= errors.min() + 1e-9 * len(x))))
        products *= 1 + np.roll(kernel, -chosen[-1]) * (0.3 / (1 + j))
    return x[chosen]


def priority_order(covariance: Floats, lower: Floats, upper: Floats) -> Positions:
    """Each next coordinate is the least probable, given the earlier ones at their means."""
    boxes, dimension = lower.shape
    left, mean, own = covariance.copy(), np.zeros(lower.shape), np.arange(boxes)
    order, taken = np.empty(lower.shape, np.int64), np.zeros(lower.shape, bool)
    for k in range(dimension):
        sd = np.sqrt(np.where(taken, 1.0, np.maximum(left.diagonal(0, 1, 2), 1e-300)))
        terms = NORMAL.rows((lower - mean) / sd, (upper - mean) / sd)
        # Rounding must not decide between coordinates that are alike.
        keys = np.where(taken, np.inf, terms[0] * (1 - 1e-9 * np.arange(dimension)))
        order[:, k] = at = keys.argmin(axis=1)
        column, taken[own, at] = left[own, at] / sd[own, at, None], True
        mean += column * terms[4, own, at, None]
        left -= column[:, :, None] * column[:, None]
    return order


def minimax_tilt(root: Floats, lower: Floats, upper: Floats) -> Floats:
    """With U the root scaled to a unit diagonal, the tilt is (U' - I) m, where m is the mean of a
    standard normal within the bounds less (U U' - I) m. Any tilt is unbiased, so Newton's method
    may stop early.
    """
    sd, identity = root.diagonal(0, 1, 2), np.eye(lower.shape[1])
    unit = root / sd[:, :, None]
    coupling, lower, upper = unit @ unit.mT - identity, lower / sd, upper / sd
    means = best = np.zeros(lower.shape)
    least = np.full(len(lower), np.inf)
    for _ in range(40):
        shift = (coupling @ means[:, :, None])[:, :, 0]
        terms = NORMAL.rows(lower - shift, upper - shift)
        misfit = np.abs(terms[4] - means).max(axis=1)
        best, least = np.where((misfit < least)[:, None], means, best), np.fmin(misfit, least)
        if least.max() < 1e-6:
            break
        jacobian = identity + np.clip(-terms[2], 0, 1 - 1e-9)[:, :, None] * coupling
        means = means + np.linalg.solve(jacobian, (terms[4] - means)[:, :, None])[:, :, 0]
    return ((unit.mT - identity) @ best[:, :, None])[:, :, 0]


@attrs.frozen(eq=False)
class Boxes:
    """All that is frozen for the subjects with one number of censored rows."""

    subjects: Positions
    rows: Positions
    """(boxes, dimension), in the order of integration."""
    tilt: Floats
    pull: Floats
    """For a shared scale: the centre of log w, times its shape."""
    shift: Floats
    rungs: Positions

    def estimate(
        self,
        root: Floats,
        lower: Floats,
        upper: Floats,
        shape: Floats | None,
        *,
        slopes: bool = False,
        active: NDArray[np.bool_] | bool = True,
    ) -> tuple[Floats, Floats]:
        """Each box's log probability, and if asked its derivatives in the root and the bounds."""
        boxes, dimension = self.rows.shape
        exact, proposal = dimension == 1 and shape is None, None
        points = (np.ones(boxes, np.int64) if exact else SIZES[self.rungs]) * active
        generator = np.array([_generator(k, dimension) for k in range(self.rungs.max() + 1)])
        if shape is not None:  # its coordinate is the kernel's last, and deserves the best
            generator = np.roll(generator, -1, axis=1)
            proposal = np.column_stack([self.pull / shape, 0.62 / np.sqrt(shape) + 0.6 / shape])
        arrays = lower, upper, root, self.tilt, shape, proposal, points, generator[self.rungs]
        fields = [
            pointer(x if x is None else np.ascontiguousarray(x)) for x in (*arrays, self.shift)
        ]
        work = float(points.sum()) * dimension * (15 + dimension / 4)  # nanoseconds
        sizes = boxes, dimension, NORMAL.struct
        problem = ffi.new("lmx_boxes *", (*sizes, *fields, work, thread_count()))
        logs, out = np.zeros(boxes), np.empty((boxes * slopes, dimension + 2, dimension))
        results = pointer(logs), pointer(out if slopes else None)
        run(work, lib.lmx_box_probability, problem, *results)
        return logs if shape is None else logs + gamma_constant(shape), out
