"""From a log of hyperevents to case-control data."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import check_count
from longmix.parameters import Floats
from longmix_rem._case_control import report_lone_events, stratum_columns, with_log_columns
from longmix_rem._hyperedges import read_hyperedges
from longmix_rem._layout import find_indicator
from longmix_rem._log import as_frame
from longmix_rem._risk import MAX_ROWS, SCOPES, Roster, Windows, scoped
from longmix_rem._sets import Hyperedges, Sets, set_statistics
from longmix_rem._strata import Codes, Positions
from longmix_resampling import Seed, generator, one_of

ROUNDS = 100  # of redrawing a control that repeats a set; a risk set may have too few


def hyperedge_case_control(
    log: Any,
    statistics: str | Iterable[str] = (),
    *,
    n_controls: int = 5,
    among: str = "all",
    scope: str = "all",
    actors: Any = None,
    senders: Any = None,
    receivers: Any = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """Each hyperevent followed by random sets of the same sizes, all with their statistics.

    The arguments are those of `case_control`, with the statistics of `hyperedge_features`. A
    control is never a set that fires at that time. Where some actors have both roles, anyone can
    take either, and no control has an actor on both sides unless an event does.
    """
    same_sender = one_of("among", among, ("all", "sender")) == "sender"
    scope = one_of("scope", scope, SCOPES)
    check_count("n_controls", n_controls, 1)
    frame = as_frame(log)
    if case := find_indicator(frame):
        raise LongmixError(f"The log already has controls, where '{case}' is 0. Pass its events.")
    rosters = Roster.of_roles(actors, senders, receivers)
    (events,), (times,), listed, ids, clock = read_hyperedges([frame], Roster.columns(rosters))
    rows = np.argsort(times, kind="stable")
    events, times = events[rows], times[rows]
    nodes, sides = events.nodes(), (events.senders, events.receivers)
    if (n_controls + 1) * len(nodes.members) > MAX_ROWS:
        raise LongmixError(f"The sets would have over {MAX_ROWS:,} members. Draw fewer controls.")

    size, everyone = len(ids), nodes.members % len(ids)
    one_mode = scope == "citation" or np.isin(sides[0].members, sides[1].members).any()
    windows = []
    for roster, codes, side in zip(rosters, listed, sides, strict=True):
        found = Windows.always(size, everyone if one_mode else side.members)
        if roster is not None:
            found = roster.windows(codes, ids, clock)
            found.require(roster.argument, side.members, times[side.owners], ids)
        windows.append(found)
    sent = Windows.spanning(size, sides[0].members, times[sides[0].owners])
    appeared = Windows.spanning(size, everyone, times[nodes.owners])
    roles = scoped(scope, windows[0], windows[1], sent, appeared)

    at_risk = np.ones(len(events), bool)
    for role, side in zip(roles, sides, strict=True):
        at_risk[side.owners[~role.holds(side.members, times[side.owners])]] = False
    source = np.repeat(np.arange(len(events)), 1 + n_controls * at_risk)
    is_control = np.append(False, source[1:] == source[:-1])
    drawn = events[source]
    apart = not _repeats(nodes.owners, everyone, size).any()
    sampler = _Sampler(drawn, times[source], source, roles, same_sender, apart, generator(seed))
    kept = sampler.fill(is_control)

    drawn, source = drawn[kept], source[kept]
    sizes = np.bincount(source)
    report_lone_events(sizes)
    columns = stratum_columns(sizes) | {
        "senders": drawn.senders.tuples(ids),
        "receivers": drawn.receivers.tuples(ids),
        "time": frame["time"].array.take(rows[source]),
    }
    columns |= set_statistics(statistics, events, times, drawn, times[source])
    others = frame.drop(columns=["senders", "receivers", "time"], errors="ignore")
    return with_log_columns(columns, others, rows, sizes)


def _repeats(owners: Positions, members: Codes, size: int) -> NDArray[np.bool_]:
    """The members that their set has had before."""
    return pd.Series(owners * size + members).duplicated().to_numpy()


class _Sampler:
    """Overwrites the controls among some copies of events with uniform sets."""

    def __init__(
        self,
        edges: Hyperedges,
        times: Floats,
        stratum: Positions,
        roles: tuple[Windows, Windows],
        same_sender: bool,
        apart: bool,
        rng: np.random.Generator,
    ) -> None:
        self.edges, self.times, self.stratum, self.roles = edges, times, stratum, roles
        self.same_sender, self.apart, self.rng = same_sender, apart, rng
        self.tags = rng.integers(2**64, size=2 * edges.actors, dtype=np.uint64)

    def fill(self, is_control: NDArray[np.bool_]) -> Positions:
        """Returns the rows to keep."""
        tags = np.zeros(len(is_control), np.uint64)
        events = np.flatnonzero(~is_control)
        tags[events] = self._tags(self.edges[events])
        moments = self.times.view(np.uint64)
        fired = pd.Index(np.unique(tags[events] + moments[events]))
        open_rows = np.flatnonzero(is_control)
        for _ in range(ROUNDS):
            if not len(open_rows):
                break
            fresh, failed = self._draw(open_rows)
            tags[open_rows] = self._tags(fresh)
            failed |= fired.get_indexer(tags[open_rows] + moments[open_rows]) >= 0
            accepted = np.ones(len(tags), bool)
            accepted[open_rows] = False
            fellows = np.flatnonzero(accepted & np.isin(self.stratum, self.stratum[open_rows]))
            compared = np.concatenate([fellows, open_rows])
            keys = pd.Series(tags[compared] + self.stratum[compared].astype(np.uint64))
            open_rows = open_rows[failed | keys.duplicated().to_numpy()[len(fellows) :]]
        return np.delete(np.arange(len(tags)), open_rows)

    def _tags(self, edges: Hyperedges) -> NDArray[np.uint64]:
        """Sums of random numbers, which are equal for equal sets and practically no others."""
        nodes = edges.nodes()
        return np.add.reduceat(self.tags[nodes.members], nodes.start[:-1])

    def _draw(self, rows: Positions) -> tuple[Hyperedges, NDArray[np.bool_]]:
        """New sets for these rows, and where too few actors were left to complete one."""
        fresh, times = self.edges[rows], self.times[rows]
        failed = np.zeros(len(rows), bool)
        if not self.same_sender:
            failed |= self._members(fresh.senders, times, self.roles[0], None)
        taken = fresh.senders if self.apart else None
        failed |= self._members(fresh.receivers, times, self.roles[1], taken)
        for whole, part in (
            (self.edges.senders, fresh.senders),
            (self.edges.receivers, fresh.receivers),
        ):
            shift = np.repeat(whole.start[rows] - part.start[:-1], part.sizes)
            whole.members[np.arange(len(shift)) + shift] = part.members
        return fresh, failed

    def _members(
        self, sets: Sets, times: Floats, role: Windows, taken: Sets | None
    ) -> NDArray[np.bool_]:
        """Members are drawn among those who have entered, until all are active and distinct."""
        pool, size, owners = role.members(), self.edges.actors, sets.owners
        entered = np.searchsorted(role.entry[pool], times, side="right")
        active = entered - np.searchsorted(np.sort(role.exit[pool]), times)
        barred = np.empty(0, np.int64)
        if taken is not None:
            barred = np.sort(taken.owners * size + taken.members)
            busy = role.holds(taken.members, times[taken.owners])
            active -= np.bincount(taken.owners[busy], minlength=len(sets))
        failed = active < sets.sizes
        unsettled = redrawn = np.flatnonzero(~failed[owners])
        while len(redrawn):
            sets.members[redrawn] = pool[self.rng.integers(entered[owners[redrawn]])]
            own, members = owners[unsettled], sets.members[unsettled]
            wrong = _repeats(own, members, size) | ~role.holds(members, times[own])
            if len(barred):
                keys = own * size + members
                wrong |= barred[np.searchsorted(barred, keys) % len(barred)] == keys
            redrawn = unsettled[wrong]
            unsettled = unsettled[np.isin(own, own[wrong])]
        return failed
