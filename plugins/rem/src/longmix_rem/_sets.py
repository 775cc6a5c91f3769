"""Sets of senders and receivers as arrays, and their subset repetition."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import LongmixError
from longmix.native import ffi, interruptible, lib, pointer, sort_rows, thread_count
from longmix.parameters import Floats
from longmix.tables import Column
from longmix_rem._log import as_column, as_names
from longmix_rem._strata import Codes, Positions, ranges

SIZES = ("size_senders", "size_receivers")
LISTING_COST = 15  # of a subset that is listed, in past events that could be visited instead
MAX_LISTED, DEEPEST = 8_000_000, 10  # distinct subsets of all events; members of one


def as_set(members: Any) -> tuple[Any, ...]:
    """Each member once. A lone id is a set of one, and a blank is the empty set."""
    if type(members) in (tuple, list):  # the quickest test for the usual case
        return tuple(dict.fromkeys(members))
    if isinstance(members, set | frozenset):
        return tuple(sorted(members, key=str))
    if isinstance(members, Iterable) and not isinstance(members, str):
        return tuple(dict.fromkeys(members))
    if isinstance(members, str) and re.search(r"[,;|]|^[(\[{]", members):
        raise LongmixError(
            f"'{members}' looks like several actors in one text. Split it into a list, as with "
            "column.str.split(';'); if it is one id, put it in a list of its own."
        )
    return () if pd.isna(members) or members == "" else (members,)


def flatten(sets: Iterable[Any]) -> tuple[Column, Positions]:
    """All members, and the size of each set."""
    listed = [as_set(members) for members in sets]
    members = as_column([*own for own in listed])
    if members.missing() is not None:
        raise LongmixError("A set of actors has a blank member. Remove it, or give its id.")
    return members, np.fromiter(map(len, listed), np.int64, len(listed))


@attrs.frozen(eq=False)
class Sets:
    """Set i has the members start[i] to start[i + 1]."""

    start: Positions
    members: Codes

    @classmethod
    def of(cls, members: Codes, sizes: Positions) -> Sets:
        return cls(np.concatenate([[0], np.cumsum(sizes)]), members.astype(np.int32))

    def __len__(self) -> int:
        return len(self.start) - 1

    @property
    def sizes(self) -> Positions:
        return np.diff(self.start)

    @property
    def owners(self) -> Positions:
        return np.repeat(np.arange(len(self)), self.sizes)

    def __getitem__(self, sets: Positions) -> Sets:
        first = self.start[sets]
        at, start = ranges(first, self.start[sets + 1] - first)
        return Sets(start, self.members[at])

    def tuples(self, actors: pd.Index) -> Any:
        """An array of each set's ids, in ascending order."""
        ids, sizes, found = actors.to_numpy(object), self.sizes, np.empty(len(self), object)
        found.fill(())
        for size in np.unique(sizes[sizes > 0]):
            own = np.flatnonzero(sizes == size)
            members = np.sort(self.members[self.start[own, None] + np.arange(size)])
            found[own] = np.fromiter(zip(*ids[members.T], strict=True), object, len(own))
        return found

    def struct(self) -> Any:
        """Valid while this object lives."""
        return ffi.new("lmx_rem_sets *", (len(self), pointer(self.start), pointer(self.members)))


@attrs.frozen(eq=False)
class Hyperedges:
    senders: Sets
    receivers: Sets
    actors: int

    def __len__(self) -> int:
        return len(self.senders)

    def __getitem__(self, edges: Positions) -> Hyperedges:
        return Hyperedges(self.senders[edges], self.receivers[edges], self.actors)

    def nodes(self) -> Sets:
        """Both sides in one set, with the receivers numbered after all senders."""
        owners = np.concatenate([self.senders.owners, self.receivers.owners]).astype(np.int32)
        order, start = sort_rows(owners, len(self))
        members = np.concatenate([self.senders.members, self.receivers.members + self.actors])
        return Sets(start, members[order])

    def sizes(self) -> dict[str, Any]:
        return dict(zip(SIZES, (self.senders.sizes, self.receivers.sizes), strict=True))


def order_of(statistic: str) -> tuple[int, int]:
    """The sizes of the subsets of senders and of receivers; -1 is the whole set."""
    if statistic == "activity":
        return -1, -1
    match = re.fullmatch(r"subrep_(\d{1,6})(?:_(\d{1,6}))?", str(statistic))
    if not match or not int(match[1]) + int(match[2] or 0):
        raise LongmixError(
            f"There is no hyperevent statistic '{statistic}'. Use 'activity', 'size_senders', "
            "'size_receivers', or 'subrep_2_1' for subsets of 2 senders and 1 receiver."
        )
    return int(match[1]), int(match[2] or 0)


def repetition(
    orders: Sequence[tuple[int, int]], actors: int, past: Sets, queries: Sets, earlier: Positions
) -> Floats:
    """(queries, orders), for sets given as nodes. Query i sees the first earlier[i] events."""
    out = np.empty((len(queries), len(orders)))
    order, start = sort_rows(past.members, 2 * actors)
    by_node = Sets(start, past.owners[order].astype(np.int32))
    interruptible(
        (10 + 5 * int(by_node.sizes.max())) * len(queries.members),
        lib.lmx_rem_subsets,
        len(past),
        actors,
        by_node.struct(),
        queries.struct(),
        pointer(earlier),
        len(orders),
        pointer(np.array(orders, np.int32)),
        pointer(out),
        thread_count(),
    )
    return out


def _subsets(edges: Hyperedges, order: tuple[int, int]) -> float:
    sides = zip((edges.senders, edges.receivers), order, strict=True)
    ways = [special.comb(np.arange(own.sizes.max(initial=0) + 1), k)[own.sizes] for own, k in sides]
    return float(ways[0] @ ways[1])


def _quickest_repetition(
    orders: Sequence[tuple[int, int]], past: Hyperedges, queries: Hyperedges, earlier: Positions
) -> Floats:
    """Listing subsets is linear in the events, and so quicker for small sets of busy actors."""
    nodes, asked = past.nodes(), queries.nodes()
    if any(min(order) < 0 or sum(order) > DEEPEST for order in orders):
        return repetition(orders, past.actors, nodes, asked, earlier)
    stored = [_subsets(past, order) for order in orders]
    work = LISTING_COST * (sum(stored) + sum(_subsets(queries, order) for order in orders))
    possible = special.comb(past.actors, np.array(orders)).prod(axis=1)
    distinct = np.minimum(stored, possible).round()
    visits = np.bincount(nodes.members, minlength=2 * past.actors)[asked.members].sum() / 2
    if distinct.max() > MAX_LISTED or work > visits:
        return repetition(orders, past.actors, nodes, asked, earlier)
    by_time = np.argsort(earlier, kind="stable")
    asked, earlier, out = asked[by_time], earlier[by_time], np.empty((len(orders), len(earlier)))
    for order, count, values in zip(orders, distinct, out, strict=True):
        events = past.actors, nodes.struct(), int(count)
        arguments = asked.struct(), pointer(earlier), order, pointer(values)
        interruptible(10 * work, lib.lmx_rem_listed_subsets, *events, *arguments)
        values[by_time] = values.copy()
    return out.T


def set_statistics(
    statistics: str | Iterable[str],
    events: Hyperedges,
    event_times: Floats,
    queries: Hyperedges,
    query_times: Floats,
) -> dict[str, Floats]:
    """From the events strictly before each query. Both may be in any order."""
    names = as_names(statistics)
    repeated = [name for name in names if name not in SIZES]
    orders = [order_of(name) for name in repeated]
    found = queries.sizes()
    if orders:
        by_time = np.argsort(event_times, kind="stable")
        earlier = np.searchsorted(event_times[by_time], query_times)
        values = _quickest_repetition(orders, events[by_time], queries, earlier)
        found |= dict(zip(repeated, values.T, strict=True))
    return {name: found[name] for name in names}
