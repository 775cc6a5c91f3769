"""The catalogue of endogenous statistics, and the history that computes them."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import suggestion
from longmix.native import check, ffi, interruptible, lib, pointer
from longmix.parameters import Floats
from longmix.tables import read_table
from longmix_rem._layout import find_indicator, read_indicator
from longmix_rem._log import Clock, as_frame, as_names, code_actors, require_positive, with_columns
from longmix_rem._strata import Codes, Positions
from longmix_resampling import one_of

DEGREES = ("sender_outdegree", "sender_indegree", "receiver_outdegree", "receiver_indegree")
TWO_PATHS = ("transitivity", "cyclic", "sending_balance", "receiving_balance")
VARIANTS = ("count", "binary", "exp_decay", "time_recent", "time_first")
_SUFFIXES = ("", "_ordered", "_interrupted", "_ordered_interrupted")  # by their code


def _catalogue() -> dict[str, tuple[int, int, int]]:
    def code(name: str) -> int:
        return getattr(lib, f"LMX_REM_{name.upper()}")

    found = {name: (code(name), code("count"), 0) for name in DEGREES}
    found["recency"] = (code("inertia"), code("time_recent"), 0)
    suffixes = {"inertia": [0], "reciprocity": [0, 2]} | dict.fromkeys(TWO_PATHS, range(4))
    for family, allowed in suffixes.items():
        for suffix, variant in itertools.product(allowed, VARIANTS):
            found[f"{family}_{variant}{_SUFFIXES[suffix]}"] = (code(family), code(variant), suffix)
    return found


CATALOGUE = _catalogue()


def supported_statistics() -> list[str]:
    """The name of every endogenous statistic of dyads."""
    return list(CATALOGUE)


def ages(statistic: str) -> bool:
    """Whether it changes between events."""
    return CATALOGUE[statistic][1] > lib.LMX_REM_BINARY


def check_statistics(
    statistics: str | Iterable[str], half_life: float | None, has_unit: bool = True
) -> list[str]:
    names = as_names(statistics)
    for name in names:
        if name not in CATALOGUE:
            counted = f"{name}_count"
            raise LongmixError(
                f"There is no statistic '{name}'."
                f"{suggestion(counted if counted in CATALOGUE else str(name), list(CATALOGUE))} "
                "supported_statistics() lists them all."
            )
        if ages(name) and not has_unit:
            raise LongmixError(
                f"{name} measures time, and the log has dates. Give unit='s', 'min', 'h' or 'D'."
            )
        if "exp_decay" in name and half_life is None:
            raise LongmixError(f"{name} needs half_life=, in the units of the times.")
    if half_life is not None:
        require_positive("half_life", half_life)
        if not any("exp_decay" in name for name in names):
            raise LongmixError("half_life= is for exp_decay statistics. Name one, or remove it.")
    return names


@attrs.frozen(eq=False, slots=False)
class Dyads:
    """Senders and receivers as codes, each with a time."""

    sender: Codes
    receiver: Codes
    time: Floats

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> Dyads:
        return Dyads(self.sender[rows], self.receiver[rows], self.time[rows])

    @functools.cached_property
    def struct(self) -> Any:
        """Valid while this object lives."""
        arrays = pointer(self.sender), pointer(self.receiver), pointer(self.time)
        return ffi.new("lmx_rem_dyads *", (len(self), *arrays))

    def order(self) -> Positions | None:
        """By time; None if they are in order."""
        ascending = (self.time[1:] >= self.time[:-1]).all()
        return None if ascending else np.argsort(self.time, kind="stable")


NO_DYADS = Dyads(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))


class History:
    """The events so far. Times must never go back."""

    def __init__(
        self, actors: int, statistics: Sequence[str], half_life: float | None, directed: bool = True
    ) -> None:
        self._codes = np.array([CATALOGUE[name] for name in statistics], np.int32).reshape(-1, 3)
        handle = lib.lmx_rem_history_new(actors, directed, half_life or np.inf)
        check(lib.LMX_NO_MEMORY if handle == ffi.NULL else 0)
        self._handle = ffi.gc(handle, lib.lmx_rem_history_free)
        self._most_work = 500 + sum(5 * actors for s in statistics if s.startswith(TWO_PATHS))

    def replay(self, events: Dyads, queries: Dyads) -> Floats:
        """Take in the events, and give (statistics, queries) from those strictly before each."""
        out = np.empty((len(self._codes), len(queries)))
        work = (len(events) + len(queries)) * self._most_work
        arguments = events.struct, queries.struct, len(out), pointer(self._codes), pointer(out)
        interruptible(work, lib.lmx_rem_replay, self._handle, *arguments)
        return out


def compute(
    names: Sequence[str],
    actors: int,
    events: Dyads,
    queries: Dyads,
    half_life: float | None,
    directed: bool,
) -> dict[str, Floats]:
    """For events and queries in any order."""
    if not names:
        return {}
    by_time, order = events.order(), queries.order()
    values = History(actors, names, half_life, directed).replay(
        events if by_time is None else events[by_time], queries if order is None else queries[order]
    )
    if order is not None:
        for row in values:
            row[order] = row.copy()
    return dict(zip(names, values, strict=True))


def endogenous_features(
    rows: Any,
    statistics: str | Iterable[str],
    history: Any = None,
    *,
    half_life: float | None = None,
    unit: str | None = None,
    directed: bool = True,
    mode: str = "one",
    sender: str = "sender",
    receiver: str = "receiver",
    time: str = "time",
) -> pd.DataFrame:
    """The rows with a column for each statistic, from the events strictly before each one's time.

    Args:
        rows: dyads with times, in any order: a log, or long case-control data.
        statistics: names from `supported_statistics()`.
        history: the log of events. By default the rows, without those marked as controls.
        half_life: of the `exp_decay` statistics.
        unit: of ages and the half-life where times are dates: "s", "min", "h" or "D".
        directed: if False, each event counts in both directions.
        mode: "two" if a sender and a receiver with the same id are different actors.
        sender: the column of senders, in both tables; `receiver` and `time` alike.
    """
    frame = as_frame(rows)
    source = frame if history is None else as_frame(history)
    tables = [read_table(own, [sender, receiver, time]) for own in (source, frame)]
    codes, actors = code_actors([table[name] for table in tables for name in (sender, receiver)])
    apart = len(actors) * (one_of("mode", mode, ("one", "two")) == "two")
    clock = Clock.learn(tables[0][time], time, unit)
    names = check_statistics(statistics, half_life, clock.has_unit)
    dyads, complete = [], []
    for table, senders, receivers in zip(tables, codes[::2], codes[1::2], strict=True):
        times = clock.numbers(table[time], time)
        dyads.append(Dyads(senders, receivers + apart, times))
        complete.append((senders >= 0) & (receivers >= 0) & ~np.isnan(times))
    if case := find_indicator(source):
        complete[0] &= read_indicator(read_table(source, [case]), case) == 1
    events, queries = (own[kept] for own, kept in zip(dyads, complete, strict=True))
    columns = {name: np.full(len(frame), np.nan) for name in names}
    found = compute(names, len(actors) + apart, events, queries, half_life, directed)
    for name, values in found.items():
        columns[name][complete[1]] = values
    return with_columns(frame, columns)
