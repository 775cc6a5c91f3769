"""Which rows form a block, in what order, and which route eliminates them."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from longmix._covariance import Covariance, Effects, Process
from longmix._kernels import Codes, Positions, match_blocks, sort_rows
from longmix.design import Design, Grouping
from longmix.errors import LongmixError, listing, quoted
from longmix.spec import Route

MAX_BLOCK = 5_000
MAX_PAIRS = 2e8
SHORT = 24  # the mean block length up to which shared dense factors beat the filter


@attrs.frozen(eq=False)
class Layout:
    route: Route
    order: Positions
    """The design's rows, block after block."""
    start: Positions
    local: Effects | None
    """The random effects whose levels are the blocks. All others are global."""
    pattern: Codes | None = None
    """On the dense routes: blocks of one pattern have one covariance, and are neighbours."""


def choose_layout(
    design: Design, covariance: Covariance, route: Route | None, subjects: Grouping | None = None
) -> Layout:
    processes, shared = covariance.processes, bool(covariance.residual_scales)
    if route == "visit-patterns" and not shared:
        raise LongmixError(
            "route='visit-patterns' needs a Gaussian likelihood: in others, subjects with the same "
            "visits differ in curvature. Leave route= out, or use 'state-space' or 'dense'."
        )
    if route == "cross-products" and processes:
        raise LongmixError(
            f"route='cross-products' needs independent residuals, but the model has "
            f"{processes[0].label}. Leave route= out, or use 'state-space' or 'dense'."
        )
    if processes:
        local, orders = _serial_blocks(covariance, subjects)
    elif subjects is not None:
        local = _effects_of(covariance, subjects)
        orders = [sort_rows(subjects.codes, subjects.size)]
    else:
        finest = max(covariance.effects, key=lambda effects: effects.grouping.size, default=None)
        local, (order, start) = None, single_rows(design.n_obs)
        if finest is not None:
            order, levels = sort_rows(finest.grouping.codes, finest.grouping.size)
            if design.nesting != "crossed":
                local, start = finest, levels
        orders = [(order, start)]
    order, start = orders[0]
    if not processes and route in (None, "cross-products", "state-space"):
        return Layout(route or "cross-products", order, start, local)
    if covariance.noise is None and shared:
        _refuse_duplicates(design, covariance, order)

    markov = all(process.states for process in processes)
    filtered = next((o for o, _ in orders if markov and _in_time_order(processes, o)), None)
    if route == "state-space" and filtered is None:
        lacking = [process.label for process in processes if not process.states]
        reason = (
            f"{listing(lacking)} has no state-space form"
            if lacking
            else f"no order of the rows follows the times of {listing(p.label for p in processes)}"
        )
        raise LongmixError(f"route='state-space' cannot work: {reason}. Use route='dense'.")
    lengths = np.diff(start)
    if filtered is not None and (
        route == "state-space" or (route is None and lengths @ lengths > SHORT * len(order))
    ):
        return Layout("state-space", filtered, start, local)

    pattern = np.arange(len(lengths), dtype=np.int32)
    if route != "dense" and shared:
        pattern = match_blocks(start, _pattern_keys(covariance, local, order, start))
    sizes = np.zeros(pattern.max() + 1, np.int64)
    sizes[pattern] = lengths
    if route is None and filtered is not None and sizes @ sizes > len(order):
        return Layout("state-space", filtered, start, local)
    _check_size(sizes, processes)
    if len(sizes) == len(lengths):
        return Layout(route or "dense", order, start, local, pattern)
    blocks, _ = sort_rows(pattern, len(sizes))
    rows, start = spans(start[blocks], lengths[blocks])
    return Layout("visit-patterns", order[rows], start, local, pattern[blocks])


def single_rows(rows: int) -> tuple[Positions, Positions]:
    """The order and the starts that make each row a block."""
    start = np.arange(rows + 1)
    return start[:-1], start


def spans(first: Positions, lengths: Positions) -> tuple[Positions, Positions]:
    """The runs first[i], ..., first[i] + lengths[i] - 1 end to end, and where each starts."""
    start = np.append(0, np.cumsum(lengths))
    return np.arange(start[-1]) + np.repeat(first - start[:-1], lengths), start


def _effects_of(covariance: Covariance, blocks: Grouping) -> Effects | None:
    return next((e for e in covariance.effects if _same(e.grouping, blocks)), None)


def _serial_blocks(
    covariance: Covariance, subjects: Grouping | None
) -> tuple[Effects | None, list[tuple[Positions, Positions]]]:
    """Blocks that keep every process's cells whole, and for each process an order within them."""
    processes = covariance.processes
    outer = subjects or min((p.block.cells for p in processes), key=lambda cells: cells.size)
    if all(process.block.cells.within(outer) for process in processes):
        codes, size, local = outer.codes, outer.size, _effects_of(covariance, outer)
    else:
        (codes, size), local = _components([process.block.cells for process in processes]), None
    if len(processes) == 1 and size == processes[0].block.cells.size:
        return local, [sort_rows(codes, size, processes[0].block.times.given)]
    start, orders = sort_rows(codes, size)[1], []
    for process in processes:
        keys: list[Any] = [other.block.times.given for other in (*processes, process)]
        orders.append((np.lexsort([*keys, process.block.cells.codes, codes]), start))
    return local, orders


def _same(first: Grouping, second: Grouping) -> bool:
    return first is second or (first.size == second.size and first.within(second))


def _components(groupings: Sequence[Grouping]) -> tuple[Codes, int]:
    offsets = np.cumsum([0, *(grouping.size for grouping in groupings)])
    targets = np.concatenate([g.codes + at for g, at in zip(groupings, offsets, strict=False)])
    sources = np.tile(groupings[0].codes, len(groupings))
    links = coo_array((np.ones(len(sources)), (sources, targets)), shape=(offsets[-1],) * 2)
    size, component = connected_components(links, directed=False)
    return component[groupings[0].codes].astype(np.int32), size


def _in_time_order(processes: Sequence[Process], order: Positions) -> bool:
    """Whether each cell's rows are neighbours, with times that never fall."""
    for process in processes if len(processes) > 1 else ():
        cells = process.block.cells
        continued = np.diff(cells.codes[order]) == 0
        falls = np.diff(process.block.times.values[order]) < 0
        if continued.sum() != len(order) - cells.size or (continued & falls).any():
            return False
    return True


def _refuse_duplicates(design: Design, covariance: Covariance, order: Positions) -> None:
    """Rows that every residual process puts in one state would have to be equal."""
    residual = [process.block for process in covariance.processes if process.residual]
    keys = [key for block in residual for key in (block.times.values, block.cells.codes)]
    if len(covariance.processes) > 1:
        order = np.lexsort(keys)
    repeated = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
    if repeated.any():
        faulty = np.zeros(len(order), bool)
        faulty[order[1:][repeated]] = faulty[order[:-1][repeated]] = True
        term, cells = residual[0].term, residual[0].cells
        times = design.used[term.time].to_pandas()
        raise LongmixError(
            f"{term.label} gives rows with the same '{cells.name}' and '{term.time}' the same "
            f"residual, but times repeat in {design.used.describe(faulty, times)}. Add "
            "nugget=True for independent noise, use a finer grouping, or remove the repeats."
        )


def row_keys(covariance: Covariance, local: Effects | None, order: Positions) -> list[NDArray[Any]]:
    """Everything about a row on which its covariance with another of its cell depends."""
    keys: list[NDArray[Any] | None] = [covariance.weights, *(s.index for s in covariance.scales)]
    keys += [column for column in (local.columns if local else ()) if column.strides[0]]
    for process in covariance.processes:
        keys += [process.block.times.values, process.loading]
    return [key[order] for key in keys if key is not None]


def _pattern_keys(
    covariance: Covariance, local: Effects | None, order: Positions, start: Positions
) -> NDArray[np.float64]:
    """Everything about a row on which its block's covariance depends."""
    ordered = row_keys(covariance, local, order)
    for process in covariance.processes:
        if process.block.cells.size >= len(start):  # several cells to a block: where each begins
            _, first, cell = np.unique(process.block.cells.codes[order], True, True)
            ordered.append(np.arange(len(order)) - first[cell])
    return np.stack(ordered or [np.zeros(len(order))], axis=1, dtype=float)


def _check_size(sizes: Positions, processes: Sequence[Process]) -> None:
    if sizes.max() > MAX_BLOCK or sizes @ (sizes + 1.0) / 2 > MAX_PAIRS:
        terms = quoted(process.label for process in processes) or "the dense route"
        raise LongmixError(
            f"With {terms}, up to {sizes.max():,} rows form one dense covariance matrix; the "
            f"limits are {MAX_BLOCK:,} rows each and {MAX_PAIRS:,.0f} entries in all. Use "
            "structures with a state-space form (ar1, ou, ar, arma11, cs) on one grouping and "
            "time, and leave route= out."
        )
