"""A serial term's time column, put on the scale that its structure works with."""

import functools
import re
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix._tables import Table
from longmix.design._groups import Grouping, ranks
from longmix.errors import LongmixError, quoted
from longmix.interfaces import TimeScale
from longmix.parameters import Floats

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "h": 3600,
    "d": 86_400,
    "w": 604_800,
    "y": 31_557_600,
}
_WORDS = {"second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w", "year": "y"}


@attrs.frozen(eq=False, slots=False)
class Clock:
    """Turns a column of numbers, timestamps or labels into numbers, the same way on any rows."""

    term: str
    column: str
    seconds: float | None = None
    """The length of the unit, for timestamps."""
    origin: Any = None
    labels: pd.Index | None = None
    """Labels count as their position in this list."""
    zoned: bool | None = None

    @classmethod
    def learn(
        cls, term: str, name: str, table: Table, scale: TimeScale, unit: str | None = None
    ) -> Clock:
        column = table[name]
        if column.kind == "time":
            if unit is None and scale in ("continuous", "integer"):
                raise LongmixError(
                    f"{term} needs a unit for the dates or durations in '{name}'. "
                    'Add unit="d" for days, or "s", "min", "h", "w", "y".'
                )
            key = (unit or "s").lower()
            seconds = _SECONDS.get(_WORDS.get(key.removesuffix("s"), key))
            if seconds is None:
                raise LongmixError(
                    f"In {term}, unit='{unit}' is not a fixed length of time. Choose from "
                    f"{quoted(_SECONDS, 9)}."
                )
            return cls(term, name, seconds, np.nanmin(column.values), zoned=column.zoned)
        if unit is not None:
            raise LongmixError(
                f"{term} has unit='{unit}', but '{name}' holds no dates or durations. Remove "
                "unit=, or convert the column with pandas.to_datetime."
            )
        if column.levels is None or column.levels.dtype.kind in "iuf":
            return cls(term, name)
        if scale not in ("label", "row") and not _is_declared_order(column.kind, column.levels):
            raise LongmixError(
                f"{term} needs to know the order of the visits, but '{name}' is text with no "
                f"declared order ({quoted(column.levels)}). Use numbers, or "
                "pandas.Categorical(..., categories=[...], ordered=True); cs and unstructured "
                "need no order."
            )
        return cls(term, name, labels=column.levels)

    def read(self, table: Table) -> Floats:
        """NaN where the time is missing."""
        column = table[self.column]
        if self.labels is not None:
            codes, found = column.labelled()
            known = self.labels.get_indexer(found)
            if (known < 0).any():
                raise LongmixError(
                    f"{self.term} has no place for the visit {quoted(found[known < 0])}. Use one "
                    f"of {quoted(self.labels, 12)}."
                )
            return np.append(known.astype(float), np.nan)[codes]
        if self.seconds is None:
            return table.numbers(self.column, f"The time of {self.term}")
        if column.values.dtype.kind != self.origin.dtype.kind:
            raise LongmixError(
                f"{self.term} was fitted on dates or durations. Give '{self.column}' the same type."
            )
        if {column.zoned, self.zoned} == {True, False}:
            raise LongmixError(
                f"{self.term} was fitted on times {'with' if self.zoned else 'without'} a zone, "
                f"but '{self.column}' has {'none' if self.zoned else 'one'} in the new rows, so "
                f"they may be hours off. Use .dt.tz_localize({'zone' if self.zoned else None})."
            )
        return (column.values - self.origin) / np.timedelta64(1, "s") / self.seconds

    def whole(self, table: Table, remedy: str) -> Floats:
        """The times, which must be whole numbers up to rounding."""
        times = self.read(table)
        if table[self.column].kind == "integer":
            return times
        rounded = np.rint(times)
        with np.errstate(invalid="ignore"):
            fractional = np.abs(times - rounded) > 1e-9
        if fractional.any():
            raise LongmixError(
                f"{self.term} needs whole-number times, but '{self.column}' is fractional in "
                f"{table.describe(fractional, times)}. {remedy}"
            )
        return rounded

    def name_of(self, time: float) -> str:
        if self.labels is not None:
            return str(self.labels[int(time)])
        if self.seconds is None:
            return f"{time:.12g}"
        moment = pd.Index([self.origin])[0] + pd.Timedelta(seconds=round(time * self.seconds, 6))
        return str(moment).removesuffix(" 00:00:00")


def _is_declared_order(kind: str, levels: pd.Index) -> bool:
    """Unordered categories count, unless they look as if a library had sorted or collected them."""
    if kind != "category":
        return kind == "ordered"
    labels = [str(level) for level in levels]
    parts = [re.fullmatch(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)", label) for label in labels]
    numbered = [part for part in parts if part]
    if len(numbered) == len(labels) and len({(part[1], part[3]) for part in numbered}) == 1:
        numbers = [abs(float(part[2])) if part[1] else float(part[2]) for part in numbered]
        return numbers == sorted(numbers)
    return labels != sorted(labels)


@attrs.frozen(eq=False, slots=False)
class Times:
    """Each row's time: as the user gave it, as a visit, and as the structure sees it."""

    clock: Clock
    scale: TimeScale
    given: Floats
    values: NDArray[Any]
    """On the structure's scale."""
    grid: Floats | None
    """For positions: the times that count as 0, 1, 2, ..."""

    @classmethod
    def learn(
        cls, clock: Clock, scale: TimeScale, used: Table, every: Table, cells: Grouping
    ) -> Times:
        """`every` has the incomplete rows too: a visit without responses still takes its place."""
        grid = None
        if scale in ("order", "label"):
            grid = np.unique(clock.read(used))
        elif scale == "position":
            levels, times = every[clock.column].levels, clock.read(used)
            declared = clock.labels is not None or (
                levels is not None and every[clock.column].kind != "text"
            )
            grid = np.unique(clock.read(every))
            if declared and levels is not None:
                grid = (
                    np.arange(len(levels), dtype=float)
                    if clock.labels is not None
                    else np.sort(levels.to_numpy(float))
                )
            grid = grid[(grid >= times.min()) & (grid <= times.max())]
        return cls(clock, scale, np.empty(0), np.empty(0), grid).replay(used, cells)

    def replay(self, table: Table, cells: Grouping) -> Times:
        clock = self.clock
        remedy = (
            f"For continuous time use ou({clock.column} | {cells.name}), "
            f"or express '{clock.column}' in a finer unit."
        )
        given = clock.whole(table, remedy) if self.scale == "integer" else clock.read(table)
        if not (usable := np.abs(given) < (2**53 if self.scale == "integer" else np.inf)).all():
            raise LongmixError(
                f"{clock.term} cannot use the times in {table.describe(~usable, given)}. Correct "
                "them, or set them to missing."
            )
        values: NDArray[Any] = given
        if self.grid is not None:
            values = np.minimum(np.searchsorted(self.grid, given), len(self.grid) - 1)
            if (unseen := self.grid[values] != given).any():
                raise LongmixError(
                    f"{clock.term} is defined only at the visits it was fitted on, not in "
                    f"{table.describe(unseen, given)}. Use those visits, or a structure for "
                    "continuous time."
                )
        elif self.scale == "row":
            values = ranks(cells.codes, cells.size, given)
        return attrs.evolve(self, given=given, values=values)

    @functools.cached_property
    def distinct(self) -> NDArray[Any]:
        """The sorted distinct times on the structure's scale."""
        return _sorted_distinct(self.values)

    @functools.cached_property
    def visits(self) -> Floats:
        """The sorted distinct times as given."""
        return self.distinct if self.values is self.given else _sorted_distinct(self.given)

    def visit_names(self) -> list[str]:
        return [self.clock.name_of(time) for time in self.visits]


def _sorted_distinct(values: NDArray[Any]) -> NDArray[Any]:
    ordered = np.sort(values)
    changes = ordered[1:] != ordered[:-1]
    first = np.append(True, changes)
    return ordered[first]
