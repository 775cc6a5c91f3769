"""The fitted covariance between any rows, fitted or new, as plain arrays."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Design, Matrix
from longmix.formula import parse_terms
from longmix.parameters import Floats
from longmix.solver import Effects, Solver
from longmix.tables import Table

Rows = NDArray[np.int64]
MAX_BLOCK = 5_000
LONG_BLOCK = 500
ENTRIES = 1e6  # of the matrices of one batch


def replayed(design: Design, table: Table, *, mean: bool) -> Design:
    """The design on complete rows that hold their derived columns already.

    It has weights if the table has. Without `mean`, only what the covariance needs is replayed.
    """
    design = attrs.evolve(design, model=attrs.evolve(design.model, derived=()))
    if not mean and not design.terms:
        design = attrs.evolve(design, fixed=Matrix.learn(parse_terms("1"), table), offsets=())
    new, name = design.replay(table), design.model.spec.weights or ""
    return (
        attrs.evolve(new, weights=table.numbers(name, "A weight")) if name in table.columns else new
    )


class RowCovariance:
    """Smooths count as part of the mean. For a generalized model, that of its latent terms."""

    def __init__(self, solver: Solver, theta: Floats, design: Design) -> None:
        covariance = solver.covariance
        blocks = dict(zip(solver.design.random, design.random, strict=True))
        self.loadings: dict[Effects, tuple[NDArray[Any], Floats]] = {}
        """Each row's level, and what multiplies that level's standardized effects."""
        for effects in covariance.effects:
            own = [blocks[block] for block in effects.blocks]
            columns = np.hstack([block.effects.array() for block in own])
            self.loadings[effects] = own[0].grouping.codes, columns @ effects.raw_root(theta)
        self.processes = [
            (process, block, covariance.process_sd(process, theta, design), process.values(theta))
            for process, block in zip(covariance.processes, design.serial, strict=True)
        ]
        self.noise = covariance.noise_sd(theta, design) ** 2

    def between(self, first: Rows, second: Rows) -> Floats:
        """Elementwise, with broadcasting."""
        total = (first == second) * self.noise[first]
        for codes, loadings in self.loadings.values():
            products = sum(column[first] * column[second] for column in loadings.T)
            total += (codes[first] == codes[second]) * products
        for process, block, sd, strata in self.processes:
            s, t = block.times.values[first], block.times.values[second]
            s, t = np.minimum(s, t), np.maximum(s, t)
            linked = block.cells.codes[first] == block.cells.codes[second]
            correlation = np.zeros(total.shape)
            for stratum, values in enumerate(strata):
                own = linked & (block.strata.codes[first] == stratum) if block.strata else linked
                correlation[own] = process.kernel(s[own], t[own], values)
            total += sd[first] * sd[second] * correlation
        return total

    def blocks(self, rows: Rows) -> Floats:
        """A matrix for each row of `rows`."""
        return self.between(rows[:, :, None], rows[:, None, :])


def batches(order: Rows, lengths: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Cells of one length, and a line of rows for each. `order` goes cell after cell."""
    start = np.cumsum(lengths) - lengths
    for length in np.unique(lengths[lengths > 0]):
        cells, at_once = np.flatnonzero(lengths == length), int(ENTRIES / length**2) + 1
        for first in range(0, len(cells), at_once):
            own = cells[first : first + at_once]
            yield own, order[start[own, None] + np.arange(length)]


def abandonable[T](function: Callable[[Rows], T], rows: Rows) -> T:
    """Work on a batch. LAPACK cannot be stopped, so on long lines it runs in a thread for which
    Ctrl-C does not wait. The function must change nothing that outlives the call.
    """
    if rows.shape[1] < LONG_BLOCK:
        return function(rows)
    outcome = Future[T]()

    def work() -> None:
        try:
            outcome.set_result(function(rows))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return outcome.result()


def check_size(lengths: Rows, what: str, unit: str, remedy: str) -> None:
    if lengths.max() > MAX_BLOCK:
        raise LongmixError(
            f"{what} forms a dense matrix for each {unit}, and one has {lengths.max():,} rows; "
            f"the limit is {MAX_BLOCK:,}. {remedy}"
        )
