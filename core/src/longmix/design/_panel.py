"""The columns within(x | id), between(x | id) and lag(x, t | id)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from longmix._formula import Derived, Terms
from longmix._kernels import Positions
from longmix._tables import Column, Table
from longmix.design._groups import Grouping
from longmix.design._matrix import Matrix
from longmix.design._times import Clock
from longmix.errors import LongmixError
from longmix.parameters import Floats


def learn_single(terms: Terms, table: Table, role: str) -> Matrix:
    if terms.plain and terms.variables:
        name = terms.variables[0]
        table = Table({name: Column("number", table.numbers(name, role))}, table.index, table.rows)
    return Matrix.learn(terms, table)


def single_column(matrix: Matrix, role: str) -> Floats:
    if len(matrix.columns) != 1:
        raise LongmixError(
            f"{role} must be one numeric column, but {matrix.terms.text.removeprefix('0 + ')} "
            f"gives {len(matrix.columns)}. Compute it as a column of the table."
        )
    return np.ascontiguousarray(matrix.columns[0])


def add_derived(derived: Sequence[Derived], table: Table, fitted: Table | None = None) -> Table:
    """The table with the derived columns. For new rows, `fitted` is the table of the fit: known
    groups keep their means, and a lag may reach back into it.
    """
    for term in derived:
        column = (_lag if term.function == "lag" else _centre)(term, table, fitted)
        table = Table({**table.columns, term.name: column}, table.index)
    return table


def _values(term: Derived, table: Table, fitted: Table | None) -> Floats:
    """x on every row, NaN where it is missing."""
    role, variables = f"The first argument of {term.name}", term.value.variables
    source = table if fitted is None else fitted
    complete = source.without(source.incomplete(variables))
    matrix = learn_single(term.value, complete, role)
    if fitted is not None:
        complete = table.without(table.incomplete(variables))
        matrix = matrix.replay(complete)
    values = np.full(len(table), np.nan)
    values[complete.positions] = single_column(matrix, role)
    return values


def _group_means(term: Derived, table: Table, values: Floats) -> tuple[Grouping, Positions, Floats]:
    grouped = table.without(table.incomplete(term.group))
    grouping, rows = Grouping.of(grouped, term.group), grouped.positions
    seen = ~np.isnan(values[rows])
    counts = np.bincount(grouping.codes, seen, grouping.size)
    # Summing about one of the group's own values leaves a constant x exactly constant.
    anchor = np.zeros(grouping.size)
    anchor[grouping.codes[seen]] = values[rows][seen]
    sums = np.bincount(
        grouping.codes, np.where(seen, values[rows] - anchor[grouping.codes], 0), grouping.size
    )
    return grouping, rows, anchor + sums / np.where(counts > 0, counts, np.nan)


def _centre(term: Derived, table: Table, fitted: Table | None) -> Column:
    values = _values(term, table, fitted)
    grouping, rows, means = _group_means(term, table, values)
    if fitted is not None:
        old, _, old_means = _group_means(term, fitted, _values(term, fitted, None))
        known = np.append(old_means, np.nan)[old.levels.get_indexer(grouping.levels)]
        means = np.where(np.isnan(known), means, known)
    between = np.full(len(table), np.nan)
    between[rows] = means[grouping.codes]
    return Column("number", between if term.function == "between" else values - between)


def _lag(term: Derived, table: Table, fitted: Table | None) -> Column:
    time = str(term.time)
    if table[time].kind == "time":
        raise LongmixError(
            f"{term.name} counts whole steps of time, but '{time}' holds dates. Give it a column "
            "of visit or day numbers."
        )
    clock = Clock.learn(term.name, time, table if fitted is None else fitted, "integer")

    def keys(source: Table) -> tuple[Positions, list[pd.Index], Floats]:
        placed = source.without(source.incomplete((time, *term.group)))
        grouping = Grouping.of(placed, term.group)
        cells = [
            grouping.levels.get_level_values(at)[grouping.codes] for at in range(len(term.group))
        ]
        times = clock.whole(placed, "Number the visits 1, 2, 3, ...")
        if (repeated := pd.MultiIndex.from_arrays([*cells, times]).duplicated(keep=False)).any():
            raise LongmixError(
                f"{term.name} is ambiguous: a {grouping.name} has the same '{time}' twice, in "
                f"{placed.describe(repeated, times)}. Keep one row for each time, or use a finer "
                "grouping."
            )
        return placed.positions, cells, times

    own = rows, cells, times = keys(table)
    wanted = pd.MultiIndex.from_arrays([*cells, times - 1])
    first = table[term.value.variables[0]] if term.value.plain else None
    result = np.full(len(table), np.nan)
    levels = None if first is None else first.levels
    if fitted is not None and levels is not None:
        levels = fitted[term.value.variables[0]].levels.union(levels, sort=False)  # type: ignore[union-attr]
    for source in (table,) if fitted is None else (fitted, table):
        if levels is None:
            values = _values(term, source, fitted if source is table else None)
        else:
            codes, found = source[term.value.variables[0]].labelled()
            values = np.append(levels.get_indexer(found).astype(float), np.nan)[codes]
        at, groups, stamps = own if source is table else keys(source)
        found_at = pd.MultiIndex.from_arrays([*groups, stamps]).get_indexer(wanted)
        earlier = np.append(values[at], np.nan)[found_at]
        result[rows] = np.where(np.isnan(earlier), result[rows], earlier)
    if first is None or levels is None:
        return Column("number" if first is None else first.kind, result)
    return Column(first.kind, np.nan_to_num(result, nan=-1).astype(np.int32), levels)
