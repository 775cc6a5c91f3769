"""The cffi binding: arrays to pointers, statuses to exceptions, and the kernels on plain arrays."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from longmix._native import ffi, lib
from longmix.errors import LongmixError
from longmix.parameters import Floats

__all__ = ["ffi", "lib"]

Codes = NDArray[np.int32]
Positions = NDArray[np.int64]

LANES = 8
LONG_WORK = 5e8  # operations, which dwarf the cost of starting a thread
_FLOAT = np.dtype(np.float64)
_C_TYPES = {
    _FLOAT: ffi.typeof("double[]"),
    np.dtype(np.int32): ffi.typeof("int32_t[]"),
    np.dtype(np.int64): ffi.typeof("int64_t[]"),
}


class NotPositiveDefinite(LongmixError):
    """The parameters give no valid covariance matrix."""


def pointer(array: NDArray[Any] | None) -> Any:
    """A typed pointer that keeps its array alive. cffi refuses a wrong type or layout."""
    return ffi.NULL if array is None else ffi.from_buffer(_C_TYPES[array.dtype], array)


def check(status: int) -> None:
    if status == lib.LMX_NO_MEMORY:
        raise MemoryError("a longmix kernel could not get its working memory")
    if status:
        raise NotPositiveDefinite(
            "The covariance matrix is not positive definite at these parameters. "
            "Use other values, or add independent noise with nugget=True."
        )


def interruptible(work: float, kernel: Callable[..., int], *arguments: Any) -> None:
    """Call a kernel of about `work` operations, and check its status.

    Python hears Ctrl-C only between calls, so a long one runs in a thread that is told to stop.
    """
    if work < LONG_WORK:
        return check(kernel(*arguments))
    flag = ffi.new("int *")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lib.lmx_watch, flag).result()  # once it has started, the pool waits for it
        try:
            check(pool.submit(kernel, *arguments).result())
        finally:
            lib.lmx_stop(flag)


_alone = contextvars.ContextVar("longmix_single_threaded", default=False)
busy_threads: set[int] = set()
"""The Python threads that are within a fit, or another long computation."""


@contextlib.contextmanager
def single_threaded_kernels() -> Iterator[None]:
    """For one of several parallel workers: the kernels that it calls start no threads."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def thread_count() -> int:
    """This thread's share of the process's threads."""
    return 1 if _alone.get() else max(_process_threads() // (len(busy_threads) or 1), 1)


def _process_threads() -> int:
    """LONGMIX_THREADS, or else the cores that this process may use.

    joblib, Dask and batch schedulers tell a worker its share of them in OMP_NUM_THREADS.
    """
    setting = os.environ.get("LONGMIX_THREADS")
    if setting is None:
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        share = os.environ.get("OMP_NUM_THREADS", "")
        return min(int(share), cores) if share.isdecimal() else cores
    if not setting.isdecimal() or not 0 < int(setting) < 10_000:
        raise LongmixError(
            f"LONGMIX_THREADS is '{setting}'. Set it to a count such as 4, or unset it."
        )
    return int(setting)


def sort_rows(codes: Codes, levels: int, key: Floats | None = None) -> tuple[Positions, Positions]:
    """The stable order of the rows by code and then key, and where each level starts in it."""
    order, start = np.empty(len(codes), np.int64), np.empty(levels + 1, np.int64)
    check(
        lib.lmx_sort_rows(
            len(codes), levels, pointer(codes), pointer(key), pointer(order), pointer(start)
        )
    )
    return order, start


def match_blocks(start: Positions, keys: Floats) -> Codes:
    """Number the distinct blocks of rows of `keys`, in order of appearance."""
    pattern = np.empty(len(start) - 1, np.int32)
    check(
        lib.lmx_match_blocks(
            len(pattern), keys.shape[1], pointer(start), pointer(keys), pointer(pattern)
        )
    )
    return pattern


class Columns:
    """Columns of any stride, read in place as one matrix, with rows reordered and weighted."""

    def __init__(
        self,
        columns: Sequence[Floats],
        order: Positions | None = None,
        weight: Floats | None = None,
    ) -> None:
        self.rows, self.width = len(columns[0] if order is None else order), len(columns)
        self._arrays = [
            column
            if column.dtype == _FLOAT and column.strides[0] >= 0 and column.flags.aligned
            else column.astype(float)
            for column in columns
        ]
        self._pointers = (
            ffi.new("double *[]", [pointer(column[:1]) for column in self._arrays]),
            ffi.new("int64_t[]", [column.strides[0] // 8 for column in self._arrays]),
            pointer(order),
            pointer(weight),
        )
        self._struct = ffi.new("lmx_columns *", (self.rows, self.width, *self._pointers))
        self._threads = thread_count() if self.rows * self.width > 10_000 else 1

    def times(self, transform: Floats) -> Floats:
        """The product with a (width, k) matrix."""
        out = np.empty((self.rows, transform.shape[1]))
        transform = np.ascontiguousarray(transform)
        arguments = out.shape[1], pointer(transform), pointer(out), self._threads
        interruptible(out.size * self.width, lib.lmx_combine, self._struct, *arguments)
        return out

    def split(self, start: Positions | None, lead: int) -> tuple[Floats, Floats]:
        """Per cell, the rows along its first `lead` columns; and the triangle of what is left."""
        cells = 0 if start is None else len(start) - 1
        between, within = np.empty((cells, lead, self.width)), np.empty((self.width, self.width))
        arguments = cells, lead, *map(pointer, (start, between, within)), self._threads
        interruptible(self.rows * self.width**2, lib.lmx_split, self._struct, *arguments)
        return between, within

    def triangle(self) -> Floats:
        """R of the QR factorization, with no negative number on its diagonal."""
        return self.split(None, 0)[1]
