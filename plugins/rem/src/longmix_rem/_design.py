"""From a formula and a table to what a backend fits: complete rows, sorted into strata."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Matrix
from longmix.errors import counted, quoted
from longmix.formula import Terms
from longmix.parameters import Floats
from longmix.tables import Column, Table, column_names, missing_column, read_table
from longmix_rem._formula import EffectTerm, EventFormula, parse
from longmix_rem._layout import find_indicator, group, read_indicator, stratum_keys
from longmix_rem._log import comparable, read_times
from longmix_rem._sources import SURFACE_TIME, TIME, Need, Source, lengthen, needs_of, resolve
from longmix_rem._strata import Positions, Strata

MAX_CHOICES = 50_000_000  # rows times the fewer of events and controls, in one stratum
STRATUM = "(stratum)"
ACTORS = ("sender", "receiver", "sender_nv", "receiver_nv")


@attrs.frozen
class Layout:
    """What was asked for, and how the table turned out to hold it. All fields are JSON values."""

    formula: str
    case: str | None
    """None for a wide table."""
    stratum: str | None
    time: str | None
    reference: Mapping[str, Any]
    differences: bool
    """Whether a plain term may come as a difference of event and control."""
    bases: Mapping[str, str] = attrs.field(factory=dict)
    """For each variable, which of its possible names the table had."""
    sample: int | None = None
    """A checksum of the first rows' actors, which tells two draws of controls apart."""

    @property
    def wide(self) -> bool:
        return self.case is None

    def needs(self) -> dict[str, Need]:
        needs = needs_of(parse(self.formula), self.time, self.differences)
        return needs | {k: attrs.evolve(needs[k], bases=(b,)) for k, b in self.bases.items()}


@attrs.frozen(eq=False)
class Effect:
    """A tv, nl, tvnl or re term on the design's rows."""

    term: EffectTerm
    name: str
    """Of the column or expression that gave `values`."""
    values: Column
    time: Column | None
    """Numbers, or dates."""

    def places(self, levels: pd.Index) -> Positions:
        """Of each row's value among some levels; -1 for a new one."""
        codes, found = self.values.labelled()
        levels, found = comparable([levels, found])
        return levels.get_indexer(found)[codes]


@attrs.frozen(eq=False)
class EventDesign:
    """Long rows in the order of `strata`. A wide table's row has become two."""

    layout: Layout
    table: Table
    strata: Strata
    matrices: Mapping[str, Matrix]
    """By the text of their terms."""
    dropped: Mapping[str, int]
    """Rows that were `missing` a value; strata with `no_event` or `no_control`."""

    @property
    def formula(self) -> EventFormula:
        return parse(self.layout.formula)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the linear terms' columns."""
        return self.matrices[self.formula.linear.text].names[1:]

    @property
    def columns(self) -> list[Floats]:
        matrix = self.matrices[self.formula.linear.text]
        return [np.ascontiguousarray(column) for column in matrix.columns[1:]]

    @property
    def effects(self) -> list[Effect]:
        effects = []
        for term in self.formula.effects:
            if term.expression is None:
                name, values = self.layout.bases[term.label], self.table[term.label]
            else:
                matrix = self.matrices[term.expression.text]
                name, values = term.variable, Column("number", _only_column(matrix))
            time = self.table[TIME if term.kind == "tv" else SURFACE_TIME] if term.timed else None
            effects.append(Effect(term, name, values, time))
        return effects

    @property
    def positions(self) -> Positions:
        """Of each row in the caller's table."""
        return self.table.positions

    def used(self) -> NDArray[np.bool_]:
        """Which of the caller's rows it holds."""
        return np.bincount(self.positions, minlength=len(self.table.index)) > 0

    def align(self, values: Floats, name: str) -> pd.Series[float]:
        """On the caller's rows, with NaN for those not used. A wide row gets its event's value."""
        step = 1 + self.layout.wide
        spread = np.full(len(self.table.index), np.nan)
        spread[self.positions[::step]] = values[::step]
        return pd.Series(spread, self.table.index, name=name)

    def replay(self, data: Any, *, strata: bool = True) -> EventDesign:
        """The same columns on a new table. A stratum with no event is taken to have one.

        Without `strata` the rows are not grouped, and need no indicator or stratum.
        """
        layout, names = self.layout, column_names(data)
        if layout.wide and (case := find_indicator(data)):
            stratum = "stratum" if "stratum" in names else None
            layout = attrs.evolve(layout, case=case, stratum=stratum)
        elif not layout.wide and layout.case not in names and _looks_wide(layout.needs(), names):
            layout = attrs.evolve(layout, case=None, stratum=None)
        if strata and not layout.wide and (key := layout.stratum or layout.case) not in names:
            raise LongmixError(
                f"Probabilities compare the rows of a stratum, and the table has no '{key}' to "
                "group them by. Add that column, or ask for kind='score'."
            )
        grouped = [name for name in (layout.case, layout.stratum) if strata and name in names]
        if layout.time and not any(term.timed for term in self.formula.effects):
            bases = {key: base for key, base in layout.bases.items() if key != TIME}
            layout = attrs.evolve(layout, time=None, bases=bases)
        table, _, indicator = _read(layout, data, [] if layout.wide else grouped)
        table, indicator, _ = _complete(table, indicator, None, layout.wide)
        if STRATUM in table.columns:
            table, found, _ = _stratify(table, indicator, predicting=True)
        else:
            found = Strata(np.array([0, len(table)]), np.zeros(len(table), np.int32))
        matrices = {text: matrix.replay(table) for text, matrix in self.matrices.items()}
        return _assemble(layout, table, found, matrices, {})


def _only_column(matrix: Matrix) -> Floats:
    if len(matrix.columns) != 1:
        raise LongmixError(
            f"'{matrix.terms.text.removeprefix('0 + ')}' must give one numeric column, but gives "
            f"{quoted(matrix.names)}. Compute it as a column of the table."
        )
    return np.ascontiguousarray(matrix.columns[0])


def _looks_wide(needs: Mapping[str, Need], names: list[str]) -> bool:
    """Whether some variable comes only as d_x, or as x_ev and x_nv."""
    return any(
        not set(need.bases) & set(names)
        and any(set(source.columns) <= set(names) for source in need.sources(wide=True))
        for need in needs.values()
    )


def find_layout(asked: Layout, data: Any) -> Layout:
    """A table is long if it has an indicator with controls, and wide otherwise."""
    names, named = column_names(data), asked.case or parse(asked.formula).indicator
    for argument in ("case", "stratum", "time"):
        if not isinstance(getattr(asked, argument), str | None):
            raise LongmixError(f"{argument}= must be the name of one column. Give it as text.")
    needs = asked.needs()
    if named in names:
        indicator = read_indicator(read_table(data, [named]), str(named))
        case = named if (indicator == 0).any() else find_indicator(data)
    else:
        case = None if asked.case else find_indicator(data)
        if named and not case and (asked.case or not _looks_wide(needs, names)):
            raise LongmixError(
                f"{missing_column(named, names)} For wide data, leave out the left side and case=."
            )
    if case in needs:
        raise LongmixError(f"The indicator '{case}' is also a covariate. Remove it from the terms.")
    stratum = asked.stratum or ("stratum" if "stratum" in names else None)
    if case is None and stratum is not None:
        _require_distinct(read_table(data, [stratum]), stratum)
    paired = any(name.startswith("d_") or name.endswith("_nv") for name in names)
    if case is None and not paired and {"sender", "SOURCE"} & set(names):
        raise LongmixError(
            "The table looks like a log of events, with no controls. Draw some with "
            "case_control(); if a column x is already event minus control, name it d_x."
        )
    return attrs.evolve(asked, case=case, stratum=stratum if case else None, sample=_sample(data))


def _sample(data: Any) -> int | None:
    names = [name for name in ACTORS if name in column_names(data)]
    if not names:
        return None
    columns = read_table(data[:1000], names).columns.values()
    return zlib.crc32(b"".join(pd.factorize(own.values)[0].tobytes() for own in columns))


def _require_distinct(table: Table, stratum: str) -> None:
    codes, levels = table[stratum].labelled()
    if len(levels) < (codes >= 0).sum():
        raise LongmixError(
            f"Several rows share a value of '{stratum}', as in long data, but no column marks "
            "events with 1 and controls with 0. Name it on the formula's left side or with case=."
        )


def _read(
    layout: Layout, data: Any, grouping: list[str]
) -> tuple[Table, dict[str, Source], Floats]:
    """The variables by key, with the stratum if it can be told; their sources; the indicator."""
    sources = resolve(layout.needs(), column_names(data), layout.wide)
    raw = read_table(data, [*grouping, *(name for s in sources.values() for name in s.columns)])
    if layout.wide:
        table, indicator = lengthen(raw, sources), np.tile([1.0, 0.0], len(raw))
        columns = {**table.columns, STRATUM: Column("integer", np.arange(2.0 * len(raw)) // 2)}
    else:
        table, case = raw, str(layout.case)
        indicator = read_indicator(raw, case) if case in grouping else np.zeros(len(raw))
        columns = {key: raw[source.event] for key, source in sources.items()}
        if grouping:
            columns[STRATUM] = stratum_keys(raw, layout.stratum, case, indicator)
    for key in columns.keys() & {TIME, SURFACE_TIME}:
        columns[key] = read_times(columns[key], sources[key].event)
    return Table(columns, table.index, table.rows), sources, indicator


def _complete(
    table: Table, indicator: Floats, keep: NDArray[np.bool_] | None, wide: bool
) -> tuple[Table, Floats, int]:
    """The rows with every value, and how many of the caller's were not."""
    missing = table.incomplete(table.columns)
    dropped = np.isnan(indicator) if missing is None else missing | np.isnan(indicator)
    if wide:
        dropped = np.repeat(dropped[::2] | dropped[1::2], 2)
    if keep is not None:
        dropped |= ~np.repeat(keep, 1 + wide)
    if not dropped.any():
        return table, indicator, 0
    if dropped.all():
        gaps = [key.strip("()") for key, own in table.columns.items() if own.missing() is not None]
        raise LongmixError(
            f"No row has a value in every column that the model uses; {quoted(gaps)} lack some. "
            "Fill or leave out those columns."
        )
    return table.without(dropped), indicator[~dropped], int(dropped.sum()) // (1 + wide)


def _stratify(
    table: Table, indicator: Floats, *, predicting: bool = False
) -> tuple[Table, Strata, dict[str, int]]:
    order, start = group(table[STRATUM])
    strata = Strata(start, (indicator if order is None else indicator[order]).astype(np.int32))
    events, sizes = strata.sums(strata.event), strata.sizes
    if predicting:
        strata.event[start[:-1][events == 0]] = 1
        events = np.maximum(events, 1)
    dropped = {"no_event": int((events == 0).sum()), "no_control": int((events == sizes).sum())}
    if sum(dropped.values()) == len(strata):
        raise LongmixError(
            f"No stratum has both an event and a control: {dropped['no_event']:,} have no event "
            f"and {dropped['no_control']:,} no control. Check stratum=, and for missing values."
        )
    if (choices := sizes * np.minimum(events, sizes - events)).max() > MAX_CHOICES:
        worst = choices.argmax()
        raise LongmixError(
            f"A stratum has {counted(int(events[worst]), 'event')} in {sizes[worst]:,} rows. The "
            f"limit is {MAX_CHOICES:,} for its rows times the fewer of its events and controls. "
            "Use finer strata, or a binomial model with a term for the stratum."
        )
    if any(dropped.values()):
        strata, rows = strata.take(np.flatnonzero((events > 0) & (events < sizes)))
        order = rows if order is None else order[rows]
    if order is not None:
        columns = {key: column.take(order) for key, column in table.columns.items()}
        table = Table(columns, table.index, table.positions[order])
    return table, strata, dropped


def _assemble(
    layout: Layout,
    table: Table,
    strata: Strata,
    matrices: Mapping[str, Matrix],
    dropped: Mapping[str, int],
) -> EventDesign:
    formula = parse(layout.formula)
    if offsets := [_only_column(matrices[terms.text]) for terms in formula.offsets]:
        strata = attrs.evolve(strata, offset=np.sum(offsets, axis=0))
    for term in formula.effects:
        if term.kind != "re" and term.expression is None:
            values = table.numbers(term.label, "The variable of a smooth")
            if not (finite := np.isfinite(values)).all():
                raise LongmixError(
                    f"{term.label} is infinite in {table.describe(~finite)}. Correct those rows."
                )
    return EventDesign(layout, table, strata, matrices, dropped)


def learn(layout: Layout, table: Table, strata: Strata, dropped: Mapping[str, int]) -> EventDesign:
    formula = parse(layout.formula)
    wanted: list[Terms] = [formula.linear, *formula.offsets]
    wanted += [term.expression for term in formula.effects if term.expression]
    matrices = {terms.text: Matrix.learn(terms, table, layout.reference) for terms in wanted}
    linear = matrices[formula.linear.text]
    for name in layout.reference:
        if name not in linear.reference or name in linear.names:
            raise LongmixError(
                f"reference= names '{name}', which is not a factor among the linear terms. "
                f"Check its spelling, or write C({name}) for a numeric column."
            )
    return _assemble(layout, table, strata, matrices, dropped)


def build(layout: Layout, data: Any, keep: NDArray[np.bool_] | None = None) -> EventDesign:
    """`keep` marks the caller's rows that may be used."""
    grouping = [name for name in (layout.case, layout.stratum) if name]
    table, sources, indicator = _read(layout, data, grouping)
    names = {key: source.event for key, source in sources.items()} | {STRATUM: layout.stratum}
    for key, column in table.columns.items():
        column.refuse_lookalikes(str(names[key]))
    table, indicator, missing = _complete(table, indicator, keep, layout.wide)
    table, strata, dropped = _stratify(table, indicator)
    layout = attrs.evolve(layout, bases={key: source.base for key, source in sources.items()})
    return learn(layout, table, strata, {"missing": missing, **dropped})
