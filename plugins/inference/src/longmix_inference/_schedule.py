"""The rows that a study planned: those observed, those with a blank response, and absent visits."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Clock, Design, Grouping, value_per_level
from longmix.errors import counted, quoted
from longmix.parameters import Floats
from longmix.tables import Column, Table
from longmix_inference._rows import Rows
from longmix_inference._variables import position
from longmix_inference._visits import visit_column

MAX_GROWTH = 10  # a full schedule this many times the table means that visits are irregular


@attrs.frozen(eq=False)
class Schedule:
    """The caller's rows in their order, then the added ones."""

    table: Table
    response: Floats
    """On the model's scale, NaN where missing."""
    subjects: Grouping
    time: str | None
    added: int

    def after_dropout(self, visits: Sequence[Any] | None) -> tuple[NDArray[np.bool_], Rows]:
        """Which rows follow their subject's last response; and that one's row, or -1."""
        times, codes = self._times(visits), self.subjects.codes
        observed = np.flatnonzero(~np.isnan(self.response))
        last = np.full(self.subjects.size, -1)
        observed = observed[np.argsort(times[observed], kind="stable")]
        last[codes[observed]] = observed
        return times > np.where(last < 0, -np.inf, times[last])[codes], last[codes]

    def _times(self, visits: Sequence[Any] | None) -> Floats:
        if (time := self.time) is None:
            raise LongmixError("Dropout depends on the visits. Name their column with time=.")
        if visits is not None:
            codes, levels = self.table[time].labelled()
            order = [position(time, visit, levels) for visit in visits]
            if sorted(order) != list(range(len(levels))):
                raise LongmixError(f"visits= must list each of {quoted(levels, 20)} once.")
            return np.argsort(order)[codes].astype(float)
        try:
            return Clock.learn("Dropout", time, self.table, "order").read(self.table)
        except LongmixError:
            raise LongmixError(
                f"Dropout depends on the order of the visits, and '{time}' is text with no "
                "declared order. Pass visits=[...] to impute(), from the first to the last."
            ) from None


def schedule(design: Design, time: str | None, add_visits: bool) -> Schedule:
    model, table = design.model, design.table
    response = model.formula.response.variables
    for term in model.derived:
        if set(term.variables) & set(response):
            raise LongmixError(
                f"{term.name} depends on the response, so it is missing where that is. Impute "
                "from a model with a serial term in its place."
            )
    names = [name for name in model.needed() if name not in response]
    if (gaps := table.incomplete(names)) is not None:
        lacking = quoted(name for name in names if table[name].missing() is not None)
        raise LongmixError(
            f"Only responses are imputed, but {lacking} is missing in {table.describe(gaps)}. Fill "
            "in those values, or drop the rows."
        )
    if model.spec.weights and (zero := table.numbers(model.spec.weights, "A weight") <= 0).any():
        raise LongmixError(
            f"'{model.spec.weights}' is not positive in {table.describe(zero)}, which gives a "
            "response no variance. Drop those rows, or give them a weight."
        )
    time = visit_column(design, time)
    subjects = Grouping.of(table, _subject(design, time).columns)
    values, added = design.align(design.response.values), 0
    if add_visits:
        if time is None:
            raise LongmixError(
                "The model does not say which column holds the visits. Pass time=, or "
                "add_visits=False to impute only the rows with a blank response."
            )
        table = _with_absent_visits(table, subjects, time, names, response)
        added = len(table) - len(values)
        values = np.append(values, np.full(added, np.nan))
    if not np.isnan(values).any():
        raise LongmixError(
            f"'{design.response.name}' is missing in no row, so there is nothing to impute. Add "
            "the rows of the missed visits, with a blank response."
        )
    return Schedule(table, values, Grouping.of(table, subjects.columns), time, added)


def _subject(design: Design, time: str | None) -> Grouping:
    """The grouping that holds the serial terms, or else the finest that spans visits."""
    if design.serial:
        cells = [block.cells for block in design.serial]
        found = [outer for outer in cells if all(inner.within(outer) for inner in cells)]
    else:
        found = [g for g in design.groupings if time not in g.columns]
        if design.model.spec.cluster and design.kind.random == "crossed" and design.cluster:
            found = [design.cluster]
    if not found:
        raise LongmixError(
            "Imputation needs subjects. Fit a model with a random or serial term, with every "
            "serial term nested in one grouping."
        )
    return max(found, key=lambda grouping: grouping.size)


def _with_absent_visits(
    table: Table, subjects: Grouping, time: str, needed: list[str], response: Sequence[str]
) -> Table:
    """A row for every subject at every visit. Its values are the subject's, or the visit's."""
    remedy = "Add the missed visits as rows with a blank response, and pass add_visits=False."
    visits = Grouping.of(table, (time,))
    if subjects.size * visits.size > MAX_GROWTH * len(table):
        raise LongmixError(
            f"'{time}' has {visits.size:,} values that subjects do not share, so the planned "
            f"visits are not known. {remedy}"
        )
    present = np.zeros((subjects.size, visits.size), bool)
    present[subjects.codes, visits.codes] = True
    absent = np.nonzero(~present)
    if not (count := len(absent[0])):
        return table
    columns = {}
    for name, column in table.columns.items():
        blank = np.full(count, -1 if column.levels is not None else None, column.values.dtype)
        candidates = (
            values[cells]
            for grouping, cells in zip((subjects, visits), absent, strict=True)
            if name not in response
            and (values := value_per_level(grouping.codes, grouping.size, column.values))
            is not None
        )
        if (values := next(candidates, blank)) is blank and name in needed:
            raise LongmixError(
                f"The table lacks {counted(count, 'visit')}, and '{name}' is not known there "
                f"because it changes within a {subjects.name}. {remedy}"
            )
        columns[name] = Column(column.kind, np.concatenate([column.values, values]), column.levels)
    return Table(columns, pd.RangeIndex(len(table) + count))
