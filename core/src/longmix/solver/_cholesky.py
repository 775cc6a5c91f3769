"""A sparse Cholesky factor whose columns that fill in go to LAPACK, component by component."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack
lazy from scipy.sparse.csgraph import connected_components

from longmix._kernels import Positions, check, ffi, interruptible, lib, pointer
from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix.solver import _panels
from longmix.solver._threads import threaded_blas

# Costs, in nanoseconds, of factoring and inverting: a sparse column of c entries takes c^2.
DENSE_COST = 0.05  # times the square of a dense column's length
CALL_COST = 2e4  # for each dense part
ORDERING_COST = 1e6  # under this, a minimum-degree ordering cannot pay for itself
THREADED = 400  # columns
MAX_ENTRIES = 1e9


class Analysis:
    """The order of elimination and the storage for one symmetric pattern (CSR, both triangles).

    Columns come with the largest grouping factor first, which has `leading` of them.
    """

    def __init__(self, pattern: Any, leading: int) -> None:
        self.size = n = pattern.shape[0]
        component = connected_components(pattern, connection="strong")[1]
        order, count, dense, cost = _plan(pattern, np.arange(n), component)
        # Once the largest factor is gone, is what remains sparse?
        if cost > ORDERING_COST and (count[order < leading] ** 2.0).sum() < (n - leading) ** 2 / 3:
            other = _plan(pattern, _minimum_degree(pattern), component)
            order, count, dense, cost = other if other[3] < cost else (order, count, dense, cost)
        self.order = np.concatenate([order[~dense], order[dense]])
        self.rank = np.argsort(self.order)
        self.head = head = n - int(dense.sum())
        self._start = start = np.append(0, np.cumsum(count[~dense]))

        edges = head + np.flatnonzero(np.diff(component[self.order[head:]], prepend=-1, append=-1))
        self.tails: list[tuple[slice, slice]] = []
        """For each dense part, its columns and its storage."""
        self._base, self.entries = np.empty(n - head, np.int64), int(start[-1])
        for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            width = last - first
            self._base[first - head : last - head] = self.entries + width * np.arange(width) - first
            self.tails.append((slice(first, last), slice(self.entries, self.entries + width**2)))
            self.entries += width**2
        if self.entries > MAX_ENTRIES:
            raise LongmixError(
                f"The crossed random effects link {n:,} levels so closely that their factor needs "
                f"{self.entries:,} numbers, over the limit of {MAX_ENTRIES:,.0f}. Drop or pool "
                "rare levels of the second largest grouping, or fit parts of the data."
            )
        self._row = np.empty(start[-1], np.int32)
        rows = head, pointer(start), pointer(self._row)
        _on_graph(lib.lmx_symbolic, pattern, self.order, 0.0, *rows)
        self.work = float((count[~dense] ** 2.0).sum())
        """Of the sparse columns."""
        self.struct = ffi.new("lmx_sparse *", (head, *map(pointer, (start, self._row, self._base))))
        self.diagonal = np.concatenate([start[:-1], self._base + np.arange(head, n)])

    def locate(self, rows: Positions, columns: Positions) -> Positions:
        """Where entries of the pattern are stored."""
        a, b = self.rank[rows], self.rank[columns]
        row, column = np.maximum(a, b), np.minimum(a, b)
        keys = np.repeat(np.arange(self.head) * self.size, np.diff(self._start)) + self._row
        where = np.searchsorted(keys, column * self.size + row)
        dense = column >= self.head
        where[dense] = self._base[column[dense] - self.head] + row[dense]
        return where


def _on_graph(kernel: Any, pattern: Any, order: Positions, work: float, *arguments: Any) -> None:
    if (order[1:] < order[:-1]).any():
        pattern = pattern[order][:, order]
    arrays = [pointer(x.astype(np.int32, copy=False)) for x in (pattern.indptr, pattern.indices)]
    interruptible(work, kernel, ffi.new("lmx_graph *", (len(order), *arrays)), *arguments)


def _plan(
    pattern: Any, order: Positions, component: Any
) -> tuple[Positions, Positions, Any, float]:
    """The order by component, each column's count, which columns are best dense, and the cost."""
    order = order[np.argsort(component[order], kind="stable")]
    count = np.empty(n := len(order), np.int64)
    _on_graph(lib.lmx_column_counts, pattern, order, 0.0, pointer(count))
    first = np.flatnonzero(np.diff(component[order], prepend=-1))
    sizes = np.diff(first, append=n)
    end = np.repeat(first + sizes, sizes)
    gain = count**2.0 - DENSE_COST * (end - np.arange(n)) ** 2.0
    onwards = np.append(np.cumsum(gain[::-1])[::-1], 0)
    onwards = onwards[:-1] - onwards[end]  # the gain of going dense from here to the end
    best = np.maximum.reduceat(onwards, first)
    chosen = (onwards == np.repeat(best, sizes)) & (onwards > CALL_COST)
    dense = np.maximum.accumulate(np.where(chosen, end, 0)) == end
    return order, count, dense, float((count**2.0).sum() - gain[dense].sum())


def _minimum_degree(pattern: Any) -> Positions:
    order = np.arange(n := pattern.shape[0])
    _on_graph(lib.lmx_minimum_degree, pattern, order, 10.0 * n * n, DENSE_COST**0.5, pointer(order))
    return order


class Cholesky:
    """L L' = I + A, where A has the given entries at `where`."""

    def __init__(self, analysis: Analysis, where: Positions, entries: Floats) -> None:
        self._analysis, self._value = analysis, np.zeros(analysis.entries)
        self._value[where] = entries
        self._value[analysis.diagonal] += 1
        interruptible(analysis.work, lib.lmx_eliminate, analysis.struct, pointer(self._value))
        self._in_place(_panels.factor, self._value)
        self.logdet = 2 * float(np.log(self._value[analysis.diagonal]).sum())

    def _tails(self, storage: Floats) -> list[tuple[slice, Floats]]:
        tails = self._analysis.tails
        return [(at, storage[own].reshape(at.stop - at.start, -1).T) for at, own in tails]

    def _in_place(self, routine: Callable[[Floats], bool], storage: Floats) -> None:
        for _, tail in self._tails(storage):
            with threaded_blas() if len(tail) > THREADED else contextlib.nullcontext():
                check(lib.LMX_INDEFINITE * routine(tail))

    def inverse(self) -> Floats:
        """(I + A)^-1 on the pattern of L, stored like L."""
        inverse = self._value.copy()
        self._in_place(_panels.invert, inverse)
        arguments = self._analysis.struct, pointer(self._value), pointer(inverse)
        interruptible(self._analysis.work, lib.lmx_takahashi, *arguments)
        return inverse

    def forward(self, columns: Floats) -> Floats:
        """L^-1 columns, with rows in the order of elimination."""
        x = columns.take(self._analysis.order, axis=0)
        self._substitute(x, 0.0, transpose=False)
        for at, tail in self._tails(self._value):
            x[at] = lapack.dtrtrs(tail, x[at], lower=True)[0]
        return x

    def backward(self, half: Floats, shift: float = 0.0) -> Floats:
        """(L + shift I)^-T half, with rows in the original order."""
        x = half.copy()
        for at, tail in self._tails(self._value):
            shifted = tail + shift * np.eye(len(tail)) if shift else tail
            x[at] = lapack.dtrtrs(shifted, x[at], lower=True, trans=1)[0]
        self._substitute(x, shift, transpose=True)
        return x.take(self._analysis.rank, axis=0)

    def _substitute(self, x: Floats, shift: float, *, transpose: bool) -> None:
        struct, value = self._analysis.struct, pointer(self._value)
        lib.lmx_substitute(struct, value, shift, transpose, x.shape[1], pointer(x))
