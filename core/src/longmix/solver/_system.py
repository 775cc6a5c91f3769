"""A set of rows as the kernels see it: all that does not depend on the parameters."""

import copy
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix._covariance import Covariance, Effects, Process, TimePairs
from longmix._kernels import Codes, Positions, ffi, pointer, thread_count
from longmix.design import distinct
from longmix.parameters import Floats
from longmix.solver._global import GlobalColumns
from longmix.solver._layout import spans


@attrs.frozen(eq=False)
class Rows:
    """The design's rows in block order, or fewer rows that give the same likelihood."""

    source: Positions
    """For each row, the design's row whose levels, times and loadings it has."""
    start: Positions
    columns: list[Floats]
    """Z for each of the covariance's effects."""
    weights: Floats | None = None
    pattern: Codes | None = None
    count: Floats | None = None
    """How many times each block's log determinant counts."""
    loadings: Floats | None = None
    """The covariance's spanning columns."""


class System:
    def __init__(self, covariance: Covariance, local: Effects | None, rows: Rows) -> None:
        self.covariance, self.local, self.rows = covariance, local, rows
        self.size, self.blocks = len(rows.source), len(rows.start) - 1
        self.levels = [effects.grouping.codes[rows.source] for effects in covariance.effects]
        self._alive: list[Any] = []
        self._latest: tuple[bytes, list[tuple[Floats, Floats]]] = b"", []
        lengths = rows.start[1:] - rows.start[:-1]

        self._depth = 1 if rows.pattern is None else int(lengths.max())

        self.template = struct = ffi.new("lmx_local *")
        struct.rows, struct.blocks, struct.longest = self.size, self.blocks, lengths.max()
        struct.parameters, struct.threads = covariance.size, thread_count()
        struct.start, struct.count = self._point(rows.start), self._point(rows.count)
        if local is not None:
            struct.q = local.q
            struct.Z = self._point(rows.columns[covariance.effects.index(local)])

        noise, struct.noise.row.entries = covariance.noise, 1
        if noise is not None:
            struct.noise.parameter = self._point(noise.parameters)
            struct.noise.row = noise.entries, len(noise.parameters), self._by_row(noise.index)
            struct.noise.loading = self._point(None if rows.weights is None else 1 / rows.weights)

        if rows.pattern is None:
            s = sum(process.states for process in covariance.processes)
            self.storage = self.size * (1 + struct.q + 2 * s + s * s)
            pairs = [self._gaps(process) for process in covariance.processes]
        else:
            later, earlier, pair_start = _packed_pairs(rows.start, rows.pattern)
            struct.pattern, struct.pair_start = self._point(rows.pattern), self._point(pair_start)
            self.storage = int(pair_start[-1])
            later, earlier = rows.source[later], rows.source[earlier]
            pairs = [_time_pairs(process, earlier, later) for process in covariance.processes]
        self.pairs = [own for _, own in pairs]
        struct.terms = len(pairs)
        self.terms = [
            (
                process.states if rows.pattern is None else 1,
                self._point(process.parameters),
                self._by_row(process.loading),
                (
                    process.scale.entries,
                    len((process if rows.pattern is None else process.scale).parameters),
                    self._by_row(process.scale.index),
                ),
                (own[-1].entries.stop + 1, process.strata * process.shape.size, self._point(index)),
            )
            for process, (index, own) in zip(covariance.processes, pairs, strict=True)
        ]

        self.outer = None
        if outer := [j for j, effects in enumerate(covariance.effects) if effects is not local]:
            parts = [(covariance.effects[j], self.levels[j], rows.columns[j]) for j in outer]
            self.outer = GlobalColumns(parts, rows.start)
            for name, value in self.outer.fields.items():
                setattr(struct, name, value if isinstance(value, int) else self._point(value))

    def take(self, blocks: Positions) -> System:
        """The system of some blocks, given in rising order, each counted once."""
        rows = self.rows
        at, start = spans(rows.start[blocks], np.diff(rows.start)[blocks])
        weights = None if rows.weights is None else rows.weights[at]
        pattern = rows.pattern
        if pattern is not None:
            pattern = np.unique(pattern[blocks], return_inverse=True)[1].astype(np.int32)
        taken = Rows(rows.source[at], start, [z[at] for z in rows.columns], weights, pattern)
        system = System(self.covariance, self.local, taken)
        return system if rows.loadings is None else system.with_loadings(rows.loadings[at])

    def with_loadings(self, loadings: Floats | None) -> System:
        system, own = copy.copy(self), None if loadings is None else np.ascontiguousarray(loadings)
        system.rows = attrs.evolve(self.rows, loadings=own)
        return system

    def _tables(self, theta: Floats) -> list[tuple[Floats, Floats]]:
        tables = Process.state_tables if self.rows.pattern is None else Process.dense_tables
        pairs = zip(self.covariance.processes, self.pairs, strict=True)
        return [tables(process, theta, own) for process, own in pairs]

    def tables(self, theta: Floats) -> list[tuple[Floats, Floats]]:
        """Each process's row and pair tables. The steps to a mode all ask for the same ones."""
        if (latest := self._latest)[0] != (key := theta.tobytes()):
            latest = self._latest = key, self._tables(theta)
        return latest[1]

    def constant_tables(self, theta: Floats) -> list[tuple[Floats, Floats]]:
        """With derivatives of zero."""
        for row, pair in (tables := self._tables(theta)):
            row[1:] = (pair if self.rows.pattern is None else pair.T)[1:] = 0
        return tables

    def work(self, per_row: int) -> int:
        """Roughly the operations in a pass that does so many on each row, and solves each block."""
        return self.size * per_row + self.storage * self._depth

    def _point(self, array: NDArray[Any] | None) -> Any:
        self._alive.append(array)
        return pointer(array)

    def _by_row(self, values: NDArray[Any] | None) -> Any:
        return self._point(None if values is None else values[self.rows.source])

    def _gaps(self, process: Process) -> tuple[Codes, list[TimePairs]]:
        """Each row's gap from the one before; a cell's first row restarts the state."""
        source, block = self.rows.source, process.block
        continued = np.append(False, np.diff(block.cells.codes[source]) == 0)
        gaps = np.append(0.0, np.diff(block.times.values[source]))
        index, pairs, top = np.full(self.size, -1, np.int32), [], 0
        for rows in _by_stratum(process, source, continued):
            own, codes = gaps[rows], np.arange(len(rows), dtype=np.int32)
            if own.max(initial=0) < 2**31 and (own == np.rint(own)).all():
                codes, whole = distinct(own.astype(np.int64), int(own.max(initial=0)) + 1)
                own = whole.astype(float)
            index[rows] = top + codes
            pairs.append(TimePairs(slice(top, top := top + len(own)), (own,)))
        index[~continued] = top
        return index, pairs


def _by_stratum(process: Process, source: Positions, wanted: NDArray[np.bool_]) -> list[Positions]:
    if process.block.strata is None:
        return [np.flatnonzero(wanted)]
    strata = process.block.strata.codes[source]
    return [np.flatnonzero(wanted & (strata == stratum)) for stratum in range(process.strata)]


def _packed_pairs(start: Positions, pattern: Codes) -> tuple[Positions, Positions, Positions]:
    """The rows (a, b), a >= b, of each pattern's first block, and where each pattern starts."""
    first = np.flatnonzero(np.append(True, pattern[1:] != pattern[:-1]))
    lengths = start[first + 1] - start[first]
    rows, _ = spans(start[first], lengths)
    tops = np.repeat(start[first], lengths)
    earlier, _ = spans(tops, rows - tops + 1)
    return (
        np.repeat(rows, rows - tops + 1),
        earlier,
        np.append(0, np.cumsum(lengths * (lengths + 1) // 2)),
    )


def _time_pairs(
    process: Process, earlier: Positions, later: Positions
) -> tuple[Codes, list[TimePairs]]:
    """The distinct pairs of times. Rows of different cells get the last entry, which is 0."""
    times, cells = process.block.times, process.block.cells.codes
    grid, linked = times.distinct, cells[earlier] == cells[later]
    index, pairs, top = np.empty(len(later), np.int32), [], 0
    for at in _by_stratum(process, later, linked):
        s, t, codes = (
            times.values[earlier[at]],
            times.values[later[at]],
            np.arange(len(at), dtype=np.int32),
        )
        if len(grid) ** 2 <= 8 * len(at):
            keys = np.searchsorted(grid, s) * len(grid) + np.searchsorted(grid, t)
            codes, keys = distinct(keys, len(grid) ** 2)
            s, t = grid[keys // len(grid)], grid[keys % len(grid)]
        index[at] = top + codes
        pairs.append(TimePairs(slice(top, top := top + len(s)), (s, t)))
    index[~linked] = top
    return index, pairs
