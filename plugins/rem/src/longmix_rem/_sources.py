"""Which columns of a long or wide table hold each variable of a model."""

from collections.abc import Iterator, Mapping
from typing import Literal

import attrs
import numpy as np

from longmix import LongmixError
from longmix.errors import listing, quoted, suggestion
from longmix.tables import Column, Table
from longmix_rem._formula import EventFormula
from longmix_rem._layout import EVENTNET_ROLES, stacked

TIME = "(time)"
SURFACE_TIME = "(time of tvnl)"


@attrs.frozen
class Source:
    """Where a variable is. In a wide table, no `control` makes `event` a difference."""

    base: str
    event: str
    control: str | None = None

    @property
    def columns(self) -> list[str]:
        return [self.event, *([self.control] if self.control else [])]


@attrs.frozen
class Need:
    """A variable, by the names that it may go by, the preferred first."""

    bases: tuple[str, ...]
    role: Literal["difference", "value", "time"]
    term: str

    def sources(self, wide: bool) -> Iterator[Source]:
        for base in self.bases:
            if not wide or self.role == "difference":
                yield Source(base, base)
            if not wide and base in EVENTNET_ROLES:
                yield Source(base, EVENTNET_ROLES[base])
            if wide and self.role == "difference":
                yield Source(base, f"d_{base}")
            if wide and self.role == "time":
                yield Source(base, base, base)
            if wide:
                yield Source(base, f"{base}_ev", f"{base}_nv")

    def resolve(self, names: list[str], wide: bool) -> Source:
        sources = list(self.sources(wide))
        for source in sources:
            if all(name in names for name in source.columns):
                return source
        tried = [" with ".join(f"'{name}'" for name in dict.fromkeys(s.columns)) for s in sources]
        base, remedy = self.bases[-1], ""
        if wide and self.role == "value" and {base, f"d_{base}"} & set(names):
            remedy = (
                " It needs the event's and the control's own values: one column holds only their "
                "difference, or a value that cancels. Add that pair, or pass long data."
            )
        raise LongmixError(
            f"The {'wide' if wide else 'long'} table has no column for {self.term}. Tried "
            f"{listing(tried, 9)}.{remedy or suggestion(base, names)} Its columns are "
            f"{quoted(names, 20)}."
        )


def needs_of(formula: EventFormula, time: str | None, differences: bool) -> dict[str, Need]:
    """By key in the design's table. `differences`: whether the scores are linear in a column."""
    needs = {}
    plain = [name for terms in (formula.linear, *formula.offsets) for name in terms.variables]
    for name in (*plain, *formula.transformed):
        enough = differences and name not in formula.transformed
        needs[name] = Need((name,), "difference" if enough else "value", f"'{name}'")
    if time is not None:
        needs[TIME] = Need((time,), "time", f"time='{time}'")
    for effect in formula.effects:
        name, label = effect.variable, effect.label
        if effect.timed and time is None:
            raise LongmixError(f"{label} changes with time. Name the column of times with time=.")
        if effect.kind == "tvnl":
            needs[SURFACE_TIME] = Need(("transformed_time", str(time)), "time", label)
        if effect.expression is None:
            bases = (f"transform_{name}", name) if effect.kind in ("nl", "tvnl") else (name,)
            needs[label] = Need(bases, "difference" if effect.kind == "tv" else "value", label)
    return needs


def resolve(needs: Mapping[str, Need], names: list[str], wide: bool) -> dict[str, Source]:
    sources = {key: need.resolve(names, wide) for key, need in needs.items()}
    if wide and TIME in sources and sources[TIME].event != sources[TIME].control:
        # b(t) x does not follow from a difference where event and control have their own times.
        for key in filter(lambda key: key.startswith("tv("), needs):
            sources[key] = attrs.evolve(needs[key], role="value").resolve(names, wide)
    return sources


def lengthen(table: Table, sources: Mapping[str, Source]) -> Table:
    """Two rows for each of a wide table: its event, then its control."""
    n, columns = len(table), {}
    alternate = np.arange(2 * n).reshape(2, n).T.ravel()
    for key, source in sources.items():
        if source.control is None:
            difference = table.numbers(source.event, "A difference of event and control")
            both = Column("number", np.concatenate([difference, np.zeros(n)]))
        else:
            both = stacked(table[source.event], table[source.control])
        columns[key] = both.take(alternate)
    return Table(columns, table.index, np.repeat(np.arange(n), 2))
