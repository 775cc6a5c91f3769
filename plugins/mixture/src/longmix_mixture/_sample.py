"""A table as a mixture reads it: a row for each visit, and a column for each outcome."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Design, Grouping, Matrix, build
from longmix.errors import listing
from longmix.parameters import Floats
from longmix.tables import Column, Table, read_table
from longmix_mixture._options import OBSERVED, Options, Parsed, factors_of, parse


def by_person(table: Table, name: str, person: tuple[str, ...]) -> tuple[Grouping, Column]:
    """The persons who have a value in a column, and that value. Blank rows do not count."""
    known = table.without(table.incomplete([name, *person]))
    if not len(known):
        raise LongmixError(f"'{name}' is missing for every person. Fill it, or leave it out.")
    persons, column = Grouping.of(known, person), known[name]
    example = np.empty(persons.size, np.int64)
    example[persons.codes] = np.arange(len(known))
    if (changes := column.values != column.values[example][persons.codes]).any():
        raise LongmixError(
            f"'{name}' must have one value for each {persons.name}, but it changes within "
            f"{listing(persons.labels()[np.unique(persons.codes[changes])])}. Use its value at "
            "baseline, or its mean."
        )
    return persons, column.take(example)


def _carried(table: Table, names: Iterable[str], person: tuple[str, ...]) -> Table:
    """The table with each person's value of some columns copied to their rows that lack it."""
    columns, placed = dict(table.columns), table.without(table.incomplete(person))
    for name in names:
        persons, column = by_person(table, name, person)
        codes, values = persons.replay(placed).codes, table[name].values.copy()
        known = codes < persons.size
        values[placed.positions[known]] = column.values[codes[known]]
        columns[name] = attrs.evolve(column, values=values)
    return Table(columns, table.index)


def _outcome_values(
    parsed: Parsed, table: Table, transforms: Mapping[str, Matrix], *, new: bool
) -> Floats:
    """(rows, outcomes), NaN where a value was not observed."""
    values = np.full((len(table), len(parsed.outcomes)), np.nan)
    for column, (name, terms) in zip(values.T, parsed.outcomes.items(), strict=True):
        complete = table.without(table.incomplete(terms.variables))
        if len(complete):
            column[complete.positions] = (
                (transforms[name].replay(complete) if new else transforms[name]).columns[0]
                if name in transforms
                else complete.numbers(terms.variables[0], "An outcome")
            )
        if (infinite := np.isinf(column)).any():
            raise LongmixError(
                f"'{name}' is infinite in {table.describe(infinite, column)}. Correct those rows, "
                "or set them to missing."
            )
    return values


def _transforms(parsed: Parsed, table: Table) -> dict[str, Matrix]:
    """The outcomes that are computed, such as np.log(y)."""
    transforms = {}
    for name, terms in parsed.outcomes.items():
        complete = table.without(table.incomplete(terms.variables))
        if not terms.plain and len(complete):
            transforms[name] = Matrix.learn(terms, complete)
            if len(transforms[name].columns) != 1:
                raise LongmixError(
                    f"The outcome '{name}' must be one numeric column. Compute it beforehand."
                )
    return transforms


def _read(parsed: Parsed, data: Any) -> Table:
    names = [name for terms in parsed.outcomes.values() for name in terms.variables]
    return read_table(data, [*names, *(n for n in parsed.model.columns if n != OBSERVED)])


def _prepared(parsed: Parsed, table: Table, values: Floats) -> Table:
    """With the covariates of class on every row, and the column that marks observed rows."""
    if np.isnan(values).all():
        raise LongmixError(
            f"No row has a value of {listing(parsed.outcomes)}. Give rows with observed outcomes."
        )
    covariates = [name for terms in parsed.model.predictors.values() for name in terms.variables]
    table = _carried(table, [name for name in covariates if name in table.columns], parsed.person)
    observed = Column("number", np.where(np.isnan(values).all(axis=1), np.nan, 0.0))
    return Table({**table.columns, OBSERVED: observed}, table.index)


@attrs.frozen(eq=False, slots=False)
class Sample:
    """The rows that have every predictor and at least one outcome."""

    options: Options
    parsed: Parsed
    table: Table
    """The caller's columns that the model reads, on all rows."""
    design: Design
    outcomes: Floats
    """(rows, outcomes), NaN where missing."""
    transforms: Mapping[str, Matrix]

    @classmethod
    def learn(cls, options: Options, data: Any) -> Sample:
        parsed = parse(options)
        table = _read(parsed, data)
        transforms = _transforms(parsed, table)
        values = _outcome_values(parsed, table, transforms, new=False)
        design = build(parsed.model, _prepared(parsed, table, values))
        return cls(options, parsed, table, design, values[design.used.positions], transforms)

    def replay(self, data: Any) -> Sample:
        """Other persons, with the transforms and levels of these."""
        table = _read(self.parsed, data)
        values = _outcome_values(self.parsed, table, self.transforms, new=True)
        design = self.design.replay(_prepared(self.parsed, table, values))
        values = values[design.used.positions]
        return attrs.evolve(self, table=table, design=design, outcomes=values)

    @property
    def outcome_names(self) -> list[str]:
        return list(self.parsed.outcomes)

    @functools.cached_property
    def observed(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.outcomes)

    def grouping(self, columns: tuple[str, ...]) -> Grouping:
        """Of the rows with an outcome, by the values in this table alone."""
        seen = np.asarray(self.observed.any(axis=1))
        return Grouping.of(self.design.used.without(None if seen.all() else ~seen), columns)

    @functools.cached_property
    def persons(self) -> Grouping:
        return self.grouping(self.parsed.person)

    @functools.cached_property
    def ids(self) -> pd.Index:
        """The persons' labels, as the index of a table."""
        return self.persons.levels.set_names(list(self.parsed.person))

    @functools.cached_property
    def common(self) -> NDArray[np.bool_]:
        """Which of the fixed columns have one coefficient for all classes."""
        fixed, shared = self.design.fixed, self.parsed.common
        if fixed.encoding is None:
            names = ["1" if name == "Intercept" else name for name in fixed.names]
            return np.array([frozenset([name]) in shared for name in names], bool)
        common = np.zeros(len(fixed.names), bool)
        for term, columns in fixed.encoding.term_indices.items():
            common[list(columns)] = factors_of(term) in shared
        return common
