"""Which rows belong to a subject, and in what order of time."""

import functools
import re
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Clock, Design, Grouping
from longmix.errors import quoted, suggestion
from longmix.native import sort_rows
from longmix.parameters import Floats
from longmix.tables import Table, by_label, read_table

Positions = NDArray[np.int64]
TIME_WORDS = re.compile(
    r"(?<![a-z])(t|time|times|timepoint|visit|occasion|wave|period|session|trial|age|date|"
    r"(minute|hour|day|week|month|year)s?)(?![a-z])"
)


def column_of(design: Design, given: Any, argument: str) -> tuple[str, Table]:
    """A name, and a table that has it on the fitted rows: from a name, or from values."""
    if isinstance(given, str):
        if given not in design.used.columns:
            names = list(design.used.columns)
            raise LongmixError(
                f"{argument}='{given}' is not among the model's columns, {quoted(names, 12)}."
                f"{suggestion(given, names)} Pass the values of another, as data['{given}']."
            )
        return given, design.used
    index, name = design.table.index, str(getattr(given, "name", None) or argument)
    if isinstance(given, pd.Series):
        given = by_label(given, index, f"{argument}=", of_any_rows=True)
    if np.shape(given) != (len(index),):
        raise LongmixError(
            f"{argument}= must be a column's name, or a value for each of the table's "
            f"{len(index):,} rows."
        )
    column = read_table(pd.DataFrame({name: pd.Series(given).array}), [name])[name]
    rows = design.used.rows
    table = Table({name: column if rows is None else column.take(rows)}, index, rows)
    if (missing := table.incomplete([name])) is not None:
        raise LongmixError(f"{argument}= is empty in {table.describe(missing)}. Fill them in.")
    return name, table


def in_formula(name: str) -> str:
    """How a formula writes a grouping, or the term behind a column such as arm[T.drug]:week."""
    parts = re.sub(r"\[[^\]]*\]", "", name).split(":")
    return ":".join(own if own.isidentifier() or "(" in own else f"`{own}`" for own in parts)


def _times(name: str, table: Table) -> Floats:
    unit = "d" if table[name].kind == "time" else None
    return Clock.learn("time=", name, table, "continuous", unit).read(table)


@attrs.frozen(eq=False, slots=False)
class Panel:
    """Subjects, and times within them. Arrays follow the design's order of rows."""

    subjects: Grouping | None
    name: str | None
    """Of the time; None where the model shows none."""
    times: Floats | None
    dated: bool = False
    """Whether the times are days since some date."""

    @classmethod
    def of(cls, design: Design, time: Any = None) -> Panel:
        """By default the time is that of a serial term. Failing that it is a predictor that differs
        among a subject's rows and is named like a time, has a random slope, or follows a schedule.
        """
        groupings = [own for own in design.groupings if own.size < design.n_obs]
        named = design.cluster if design.model.spec.cluster else None
        if design.serial:
            candidates = [design.serial[0].cells]
        else:
            candidates = sorted(groupings, key=lambda own: -own.size)
            candidates = [own for own in candidates if not named or own.within(named)]
            candidates += [named] if named else []
        subjects = candidates[0] if candidates else None
        if time is not None:
            name, table = column_of(design, time, "time")
            return cls(subjects, name, _times(name, table), table[name].kind == "time")
        if design.serial and (times := design.serial[0].times).scale not in ("label", "row"):
            return cls(subjects, times.clock.column, times.given)
        for own in candidates:
            if found := _guess(design, own):
                return cls(own, *found)
        return cls(subjects, None, None)

    @functools.cached_property
    def sorted(self) -> tuple[Positions, Positions]:
        """The rows by subject and time, and where each subject starts among them."""
        if self.subjects is None or self.times is None:
            raise LongmixError(
                "The model has no subjects. Fit it with cluster= or a random term."
                if self.subjects is None
                else "The model shows no order of time within a subject. Pass time=, or make "
                "visits in text an ordered categorical."
            )
        times = np.ascontiguousarray(self.times, float)
        return sort_rows(self.subjects.codes, self.subjects.size, times)

    def pairs(self, lag: int) -> tuple[Positions, Positions]:
        """The earlier and the later row of each pair that is `lag` rows apart in a subject."""
        order, start = self.sorted
        later = np.repeat(start[1:], np.diff(start)) - np.arange(len(order))
        first = np.flatnonzero(later > lag)
        return order[first], order[first + lag]

    @property
    def example(self) -> str:
        """A serial term for these subjects and times."""
        assert self.subjects is not None
        assert self.times is not None
        structure = "ou" if (self.times % 1).any() else "ar1"
        time, unit = in_formula(str(self.name)), ", unit='d'" * self.dated
        return f"{structure}({time} | {in_formula(self.subjects.name)}{unit})"


def _guess(design: Design, subjects: Grouping) -> tuple[str, Floats] | None:
    slopes = {name for block in design.random for name in block.term.effects.variables}
    ignored = {name for own in design.groupings for name in own.columns}
    ignored |= {term.name for term in design.model.derived}
    ignored |= {name for matrix in design.offsets for name in matrix.terms.variables}
    ranked: list[tuple[bool, bool, int, str, Floats]] = []
    declared = [term.time for term in design.model.formula.serial]
    declared += [term.time for term in design.model.derived if term.time]
    for name in dict.fromkeys([*declared, *design.model.formula.predictors]):
        if name in ignored:
            continue
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        try:
            times = _times(name, design.used)
        except LongmixError:  # labels without an order
            continue
        timely, sloped = bool(TIME_WORDS.search(words)), name in slopes
        if name in declared:
            return name, times
        if timely or sloped or 2 < len(np.unique(times[:10_000])) <= min(len(times) / 5, 100):
            ranked.append((not timely, not sloped, len(ranked), name, times))
    for *_, name, times in sorted(ranked):
        order = sort_rows(subjects.codes, subjects.size, np.ascontiguousarray(times, float))[0]
        same = np.diff(subjects.codes[order]) == 0
        if same.any() and (np.diff(times[order])[same] == 0).mean() < 0.05:
            return name, times
    return None
