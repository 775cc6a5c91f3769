"""Risk sets: who could have acted when an event happened, and draws from them."""

from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import quoted
from longmix.native import ffi, interruptible, lib, pointer
from longmix.parameters import Floats
from longmix.tables import Column, column_names, read_table
from longmix_rem._log import Clock, as_column, as_frame
from longmix_rem._statistics import Dyads
from longmix_rem._strata import Codes

MAX_ROWS = 200_000_000
SCOPES = ("all", "seen", "span", "citation")


@attrs.frozen(eq=False)
class Roster:
    """Actors as a caller lists them, perhaps with the times at which they enter and exit."""

    argument: str
    ids: Column
    entry: Column | None = None
    exit: Column | None = None

    @classmethod
    def read(cls, argument: str, given: Any) -> Roster:
        if isinstance(given, str) or not hasattr(given, "__len__"):
            raise LongmixError(
                f"{argument}= must list actors, or be a table with a column 'actor'."
            )
        if not hasattr(given, "columns"):
            return cls(argument, as_column(list(given)))
        frame = as_frame(given)
        bounds = [name for name in ("entry", "exit") if name in column_names(frame)]
        table = read_table(frame, ["actor", *bounds])
        return cls(argument, table["actor"], **{name: table[name] for name in bounds})

    @classmethod
    def of_roles(cls, actors: Any, senders: Any, receivers: Any) -> list[Roster | None]:
        """The senders' and the receivers'. `actors` serves a role that has none of its own."""
        shared = None if actors is None else cls.read("actors", actors)
        roles = {"senders": senders, "receivers": receivers}
        return [shared if own is None else cls.read(name, own) for name, own in roles.items()]

    @staticmethod
    def columns(rosters: list[Roster | None]) -> list[Column]:
        return [roster.ids if roster else as_column([]) for roster in rosters]

    def windows(self, codes: Codes, actors: pd.Index, clock: Clock) -> Windows:
        if (codes < 0).any() or len(np.unique(codes)) < len(codes):
            twice = pd.unique(codes[pd.Series(codes).duplicated().to_numpy() & (codes >= 0)])
            cause = f"lists {quoted(actors[twice])} twice" if len(twice) else "has a blank id"
            raise LongmixError(f"{self.argument}= {cause}. Give each actor once.")
        windows = Windows.nobody(len(actors))
        for name, bound, blank in (
            ("entry", windows.entry, -np.inf),
            ("exit", windows.exit, np.inf),
        ):
            column = getattr(self, name)
            times = np.full(len(codes), blank) if column is None else clock.numbers(column, name)
            bound[codes] = np.where(np.isnan(times), blank, times)
        return windows


@attrs.frozen(eq=False)
class Windows:
    """Actor a can take a role from entry[a] to exit[a], both included."""

    entry: Floats
    exit: Floats

    @classmethod
    def nobody(cls, size: int) -> Windows:
        return cls(np.full(size, np.inf), np.full(size, -np.inf))

    @classmethod
    def always(cls, size: int, members: Codes) -> Windows:
        windows = cls.nobody(size)
        windows.entry[members], windows.exit[members] = -np.inf, np.inf
        return windows

    @classmethod
    def spanning(cls, size: int, members: Codes, times: Floats) -> Windows:
        """From each actor's first time to its last."""
        windows = cls.nobody(size)
        np.minimum.at(windows.entry, members, times)
        np.maximum.at(windows.exit, members, times)
        return windows

    def within(self, entry: Floats | float, exit: Floats | float) -> Windows:
        return Windows(np.maximum(self.entry, entry), np.minimum(self.exit, exit))

    def holds(self, actors: Codes, times: Floats) -> NDArray[np.bool_]:
        return (self.entry[actors] <= times) & (times <= self.exit[actors])

    def members(self) -> Codes:
        """Those who are ever active, by entry."""
        members = np.flatnonzero(self.entry <= self.exit).astype(np.int32)
        return members[np.argsort(self.entry[members], kind="stable")]

    def require(self, argument: str, members: Codes, times: Floats, actors: pd.Index) -> None:
        if not (held := self.holds(members, times)).all():
            raise LongmixError(
                f"The log has events of {quoted(actors[pd.unique(members[~held])])}, whom "
                f"{argument}= does not list, or not as active at that time. Add those actors, "
                "widen their entry and exit, or drop those events."
            )


def scoped(
    scope: str, senders: Windows, receivers: Windows, sent: Windows, appeared: Windows
) -> tuple[Windows, Windows]:
    """Narrow both roles by when each actor sent, and when it appeared in the log at all."""
    after_debut = np.nextafter(appeared.entry, np.inf)
    if scope == "seen":
        return senders.within(after_debut, np.inf), receivers.within(after_debut, np.inf)
    if scope == "span":
        span = appeared.entry, appeared.exit
        return senders.within(*span), receivers.within(*span)
    if scope == "citation":
        return senders.within(sent.entry, sent.entry), receivers.within(after_debut, np.inf)
    return senders, receivers


@attrs.frozen(eq=False)
class RiskSet:
    """The dyads that could fire at each time."""

    senders: Windows
    receivers: Windows
    excluded: tuple[Codes, Codes]
    """Dyads that never can."""
    loops: bool = False
    directed: bool = True
    same_sender: bool = False
    once: bool = False
    """Whether a dyad leaves when it has fired."""
    shift: float = 0.0

    @property
    def size(self) -> int:
        return len(self.senders.entry)

    def _keys(self, sender: Codes, receiver: Codes) -> NDArray[np.int64]:
        return sender.astype(np.int64) * self.size + receiver

    def holds(self, events: Dyads) -> NDArray[np.bool_]:
        """Which events, sorted by time, were themselves at risk."""
        keys = self._keys(events.sender, events.receiver)
        held = self.senders.holds(events.sender, events.time)
        held &= self.receivers.holds(events.receiver, events.time)
        held &= ~np.isin(keys, self._keys(*self.excluded))
        if self.once:
            held &= ~pd.Series(keys).duplicated().to_numpy()
        return held if self.loops else held & (events.sender != events.receiver)

    def _barred(self, events: Dyads) -> list[NDArray[Any]]:
        """A dyad is no control while it fires, afterwards if it fires once, or ever if excluded."""
        never = np.unique(self._keys(*self.excluded))
        keys = self._keys(events.sender, events.receiver)
        kept = ~np.isin(keys, never)
        keys, times = np.concatenate([never, keys[kept]]), events.time[kept]
        order = np.argsort(keys, kind="stable")
        since = np.concatenate([np.full(len(never), -np.inf), times])[order]
        until = np.where(self.once | (since == -np.inf), np.inf, since)
        sender, receiver = np.divmod(keys[order], self.size)
        start = np.searchsorted(sender, np.arange(self.size + 1))
        return [start, receiver.astype(np.int32), since, until]

    def sample(
        self, events: Dyads, controls: int, rng: np.random.Generator
    ) -> tuple[Dyads, NDArray[np.int64]]:
        """Each event followed by its controls, and the number of rows that each event has.

        An event that was not at risk gets none: no comparison with them would be fair.
        """
        pools = [windows.members() for windows in (self.senders, self.receivers)]
        dyads = len(pools[1]) * (1 if self.same_sender else len(pools[0]))
        controls = min(controls, dyads)
        shape = (len(events), controls + 1)
        if shape[0] * shape[1] > MAX_ROWS:
            raise LongmixError(
                f"{shape[0]:,} events with {controls:,} controls each would be over the limit of "
                f"{MAX_ROWS:,} rows. Draw fewer controls: 5 to 20 lose little."
            )
        sender, receiver = np.full(shape, -1, np.int32), np.full(shape, -1, np.int32)
        time = np.repeat(events.time, shape[1]).reshape(shape)
        sender[:, 0], receiver[:, 0] = events.sender, events.receiver
        roles: list[list[Any]] = [
            [pool, pool[np.argsort(own.exit[pool], kind="stable")], own.entry, own.exit]
            for pool, own in zip(pools, (self.senders, self.receivers), strict=True)
        ]
        barred = self._barred(events)
        risk = ffi.new(
            "lmx_rem_risk *",
            [
                self.size,
                *([len(arrays[0]), *map(pointer, arrays)] for arrays in roles),
                *map(pointer, barred),
                *(self.loops, self.directed, self.same_sender, self.shift),
            ],
        )
        interruptible(
            100 * len(events) * dyads,  # at worst, every risk set is listed
            lib.lmx_rem_sample,
            risk,
            events.struct,
            pointer(self.holds(events) * np.int32(controls)),
            int(rng.integers(2**63)),
            shape[1],
            pointer(sender) + 1,
            pointer(receiver) + 1,
            pointer(time) + 1 if self.shift else ffi.NULL,
        )
        rows, filled = Dyads(sender.ravel(), receiver.ravel(), time.ravel()), sender >= 0
        return rows if filled.all() else rows[filled.ravel()], filled.sum(axis=1)
