"""Grouping factors: which rows belong together."""

import functools
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix._kernels import Codes, Positions, sort_rows
from longmix._tables import Table, distinct


def cross(
    first: Codes, first_size: int, second: Codes, second_size: int
) -> tuple[Codes, Positions]:
    """Codes of the pairs that occur, and for each pair first * second_size + second."""
    return distinct(first.astype(np.int64) * second_size + second, first_size * second_size)


def value_per_level(codes: Codes, size: int, values: NDArray[Any]) -> NDArray[Any] | None:
    """Each level's value, or None if the values vary within a level."""
    per_level = np.zeros(size, values.dtype)
    per_level[codes] = values
    return per_level if np.array_equal(per_level[codes], values) else None


def ranks(codes: Codes, size: int, times: NDArray[Any] | None = None) -> Positions:
    """Each row's place among those with its code, in order of any times."""
    order, start = sort_rows(codes, size, times)
    places = np.empty(len(codes), np.int64)
    places[order] = np.arange(len(codes)) - np.repeat(start[:-1], np.diff(start))
    return places


@attrs.frozen(eq=False, slots=False)
class Grouping:
    """The cells of one column or of an interaction, numbered in sorted or declared order."""

    columns: tuple[str, ...]
    codes: Codes
    size: int
    _parts: tuple[tuple[pd.Index, Positions | None], ...]
    """For each column, its values and which of them each cell has."""

    @classmethod
    def of(cls, table: Table, columns: tuple[str, ...]) -> Grouping:
        """From complete rows."""
        codes, levels = table[columns[0]].labelled()
        size = len(levels)
        parts: list[tuple[pd.Index, Positions | None]] = [(levels, None)]
        for name in columns[1:]:
            inner, levels = table[name].labelled()
            codes, pairs = cross(codes, size, inner, len(levels))
            outer, own = np.divmod(pairs, len(levels))
            parts = [
                *((values, outer if at is None else at[outer]) for values, at in parts),
                (levels, own),
            ]
            size = len(pairs)
        return cls(columns, codes, size, tuple(parts))

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @functools.cached_property
    def levels(self) -> pd.Index:
        """Each cell's value; a MultiIndex for an interaction."""
        values = [levels if at is None else levels[at] for levels, at in self._parts]
        return values[0] if len(values) == 1 else pd.MultiIndex.from_arrays(values)

    def labels(self) -> pd.Index:
        """Each cell's value, or its values joined by colons."""
        if len(self.columns) == 1:
            return self.levels
        return pd.Index([":".join(map(str, cell)) for cell in self.levels])

    def within(self, other: Grouping) -> bool:
        """Whether each of these cells lies in one cell of the other."""
        if set(other.columns) <= set(self.columns):
            return True
        return (
            other.size <= self.size
            and value_per_level(self.codes, self.size, other.codes) is not None
        )

    def replay(self, table: Table) -> Grouping:
        """Match new rows by value. Cells not seen before are numbered after the known ones."""
        new = Grouping.of(table, self.columns)
        known = self.levels.get_indexer(new.levels)
        unseen = known < 0
        known[unseen] = self.size + np.arange(unseen.sum())
        levels = self.levels.append(new.levels[unseen]) if unseen.any() else self.levels
        parts = tuple((levels.get_level_values(at), None) for at in range(len(self.columns)))
        return Grouping(self.columns, known.astype(np.int32)[new.codes], len(levels), parts)
