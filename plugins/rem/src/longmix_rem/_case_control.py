"""From a log of events to case-control data."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError, LongmixWarning
from longmix.errors import check_count, counted, quoted
from longmix.tables import Table, column_names, read_table
from longmix_rem._covariates import GlobalCovariates
from longmix_rem._layout import find_indicator
from longmix_rem._log import (
    Clock,
    actor_column,
    as_column,
    as_frame,
    code_actors,
    logger,
    require_positive,
    stamps,
)
from longmix_rem._risk import MAX_ROWS, SCOPES, RiskSet, Roster, Windows, scoped
from longmix_rem._statistics import Dyads, check_statistics, compute
from longmix_rem._strata import Codes, Positions
from longmix_resampling import Seed, generator, one_of


def case_control(
    log: Any,
    statistics: str | Iterable[str] = (),
    *,
    n_controls: int | Literal["all"] = 5,
    among: str = "all",
    scope: str = "all",
    actors: Any = None,
    senders: Any = None,
    receivers: Any = None,
    exclude: Any = None,
    risk: str = "standard",
    mode: str | None = None,
    directed: bool = True,
    allow_loops: bool = False,
    message: str | None = None,
    half_life: float | None = None,
    unit: str | None = None,
    global_covariates: Any = None,
    shift: float | None = None,
    sender: str = "sender",
    receiver: str = "receiver",
    time: str = "time",
    seed: Seed = None,
) -> pd.DataFrame:
    """Each event of a log followed by sampled non-events, all with their statistics.

    The columns are `stratum`, `event`, `sender`, `receiver`, `time`, the statistics, and the
    log's others, whose values an event shares with its controls. A control is never an inactive
    actor or a dyad that fires at that time. An event outside the risk set gets no controls, but
    counts in later statistics.

    Args:
        log: a table with a row for each sender, receiver and time, in any order.
        statistics: names from `supported_statistics()`.
        n_controls: for each event, drawn without replacement; "all" takes the whole risk set.
        among: "all" dyads, or those of the same "sender".
        scope: which actors are active. "all": throughout. "seen": after their first event.
            "span": from their first event to their last. "citation": as senders when they first
            send, and as receivers after they first appear.
        actors: who there is, silent ones included: a list, or a table with the column `actor`
            and perhaps `entry` and `exit`, the times between which each is active.
        senders: the same for that role alone; `receivers` alike.
        exclude: dyads that cannot fire: pairs, or a table with the log's two columns of actors.
        risk: "remove" takes a dyad out of the risk set once it has fired.
        mode: "one" if any actor can take either role, "two" if senders and receivers are
            different kinds of thing. By default "two" where no id has both roles in the log.
        directed: if False, a dyad is an unordered pair, given with its lower id first.
        allow_loops: whether an actor can be its own receiver.
        message: a column whose equal values mark one sender's rows as a single message, dated by
            the first. Rows with the same time are always simultaneous.
        half_life: of the `exp_decay` statistics.
        unit: of ages and the half-life where times are dates: "s", "min", "h" or "D".
        global_covariates: a table of `time` and values that hold from then on for all dyads.
        shift: draws each control at a time of its own, so that what is common to all dyads can be
            estimated. It is the dyads' mean shift, in multiples of the mean event time; 1 by
            default with `global_covariates`.
        sender: the column of senders; `receiver` and `time` alike.
        seed: the same seed and events give the same controls, in whatever order the rows are.
    """
    among, scope = one_of("among", among, ("all", "sender")), one_of("scope", scope, SCOPES)
    once = one_of("risk", risk, ("standard", "remove")) == "remove"
    mode = mode and one_of("mode", mode, ("one", "two"))
    wanted = MAX_ROWS if n_controls == "all" else n_controls
    check_count("n_controls", wanted, 1)
    shift = 1.0 if shift is None and global_covariates is not None else shift
    if shift is not None:
        require_positive("shift", shift)
        if scope == "citation":
            raise LongmixError(
                "Under scope='citation' a sender is active at one instant, which no shifted "
                "control can meet. Leave out shift= and global_covariates=, or use scope='seen'."
            )
    roles = senders is not None or receivers is not None
    if not directed and (among == "sender" or scope == "citation" or mode == "two" or roles):
        raise LongmixError(
            "With directed=False the two actors have no roles. Leave out among='sender', "
            "scope='citation', mode='two', senders= and receivers=."
        )

    if receiver is None:
        raise LongmixError(
            "A log without receivers has no dyads. Pass as_hyperedge_log(log, receiver=None) to "
            "hyperedge_case_control."
        )
    frame = as_frame(log)
    if case := find_indicator(frame):
        raise LongmixError(
            f"The log already has controls, where '{case}' is 0. Pass its events alone, or add "
            "statistics to all its rows with endogenous_features."
        )
    table = read_table(frame, [sender, receiver, time, *([message] if message else [])])
    rosters = Roster.of_roles(actors, senders, receivers)
    pairs = _read_pairs(exclude, sender, receiver)
    codes, ids = code_actors([table[sender], table[receiver], *pairs, *Roster.columns(rosters)])
    clock = Clock.learn(table[time], time, unit)
    names = check_statistics(statistics, half_life, clock.has_unit)
    events = Dyads(codes[0], codes[1], clock.numbers(table[time], time))
    events, rows, dated = _usable(events, table, message, directed)

    if mode is None and directed and actors is None and not roles:
        disjoint = not np.isin(events.sender, events.receiver, kind="table").any()
        mode = "two" if disjoint and scope != "citation" else "one"
    windows = _windows(events, rosters, codes[4:], ids, clock, mode == "two")
    apart = len(ids) * (mode == "two")
    events = Dyads(events.sender, events.receiver + apart, events.time)
    size = len(ids) + apart
    sent = Windows.spanning(size, events.sender, events.time)
    both = np.concatenate([events.sender, events.receiver])
    windows = scoped(scope, *windows, sent, Windows.spanning(size, both, np.tile(events.time, 2)))
    excluded = (codes[2], codes[3] + apart) if directed else _unordered(codes[2], codes[3])
    risk_set = RiskSet(*windows, excluded, allow_loops, directed, among == "sender", once)
    if shift is not None:
        risk_set = _shifted(risk_set, events, shift)

    drawn, sizes = risk_set.sample(events, int(wanted), generator(seed))
    report_lone_events(sizes)
    columns = stratum_columns(sizes) | {
        "sender": actor_column(ids, drawn.sender),
        "receiver": actor_column(ids, drawn.receiver - apart),
    }
    if shift is None:
        columns["time"] = stamps(frame, time, table[time]).take(np.repeat(dated, sizes))
    else:
        columns["time"] = clock.times(drawn.time, frame[time])
    columns |= compute(names, size, events, drawn, half_life, directed)
    if global_covariates is not None:
        shared = GlobalCovariates.read(global_covariates, clock, events.time[0]).at(drawn.time)
        add_columns(columns, shared, "global_covariates")
    others = frame.drop(columns=[sender, receiver, time])
    return with_log_columns(columns, others, rows, sizes)


def sample_non_events(
    log: Any, n_controls: int | Literal["all"] = 5, **options: Any
) -> pd.DataFrame:
    """`case_control` without statistics."""
    return case_control(log, n_controls=n_controls, **options)


def _unordered(first: Codes, second: Codes) -> tuple[Codes, Codes]:
    return np.minimum(first, second), np.maximum(first, second)


def _read_pairs(exclude: Any, sender: str, receiver: str) -> list[Any]:
    if hasattr(exclude, "columns"):
        frame = as_frame(exclude)
        names = [sender, receiver] if sender in column_names(frame) else ["sender", "receiver"]
        pairs = [*read_table(frame, names).columns.values()] if len(frame) else [as_column([])] * 2
    else:
        given = [] if exclude is None else list(exclude)
        if any(np.shape(pair) != (2,) for pair in given):
            raise LongmixError("exclude= must hold pairs, as in [('a', 'b')], or be a table.")
        pairs = [as_column([pair[side] for pair in given]) for side in (0, 1)]
    if any(column.missing() is not None for column in pairs):
        raise LongmixError("exclude= has a blank actor. Give both actors of each pair.")
    return pairs


def _usable(
    events: Dyads, table: Table, message: str | None, directed: bool
) -> tuple[Dyads, Positions, Positions]:
    """The complete events by time, sender and receiver; their rows; the rows that date them."""
    blank = (events.sender < 0) | (events.receiver < 0) | np.isnan(events.time)
    if blank.any():
        cause = f"A sender, receiver or time is blank in {table.describe(blank)}"
        if blank.all():
            raise LongmixError(f"{cause}. Name other columns with sender=, receiver= and time=.")
        warnings.warn(f"{cause}. Those events were left out.", LongmixWarning, stacklevel=3)
    rows = dated = np.flatnonzero(~blank)
    if message is not None:
        label = table[message].labelled()[0][rows]
        keys = [events.sender[rows], np.where(label < 0, -1 - rows, label)]
        dated = pd.Series(events.time[rows], rows).groupby(keys).transform("idxmin").to_numpy()
    pair = events.sender[rows], events.receiver[rows]
    events = Dyads(*(pair if directed else _unordered(*pair)), events.time[dated])
    if (events.time[1:] > events.time[:-1]).all():
        return events, rows, dated
    order = np.lexsort((events.receiver, events.sender, events.time))
    return events[order], rows[order], dated[order]


def _windows(
    events: Dyads,
    rosters: list[Roster | None],
    listed: list[Codes],
    ids: pd.Index,
    clock: Clock,
    two_mode: bool,
) -> tuple[Windows, Windows]:
    """Of senders and of receivers. In two modes the receivers are numbered after all ids."""
    acted, windows = (events.sender, events.receiver), []
    for roster, codes, own in zip(rosters, listed, acted, strict=True):
        found = Windows.always(len(ids), own if two_mode else np.concatenate([*acted, *listed]))
        if roster is not None:
            declared = roster.windows(codes, ids, clock)
            declared.require(roster.argument, own, events.time, ids)
            shared = two_mode and roster.argument == "actors"
            found = declared.within(found.entry, found.exit) if shared else declared
        windows.append(found)
    if two_mode:
        nobody = Windows.nobody(len(ids))
        windows = [
            Windows(np.append(first.entry, second.entry), np.append(first.exit, second.exit))
            for first, second in ((windows[0], nobody), (nobody, windows[1]))
        ]
    return windows[0], windows[1]


def _shifted(risk_set: RiskSet, events: Dyads, shift: float) -> RiskSet:
    first, last = events.time[0], events.time[-1]
    if first == last:
        raise LongmixError("All events are at one time, so none can be shifted. Check time=.")
    return attrs.evolve(
        risk_set,
        senders=risk_set.senders.within(first, last),
        receivers=risk_set.receivers.within(first, last),
        shift=shift * float((events.time - first).mean()),
    )


def report_lone_events(sizes: Positions) -> None:
    if not (lone := int((sizes == 1).sum())):
        return
    cause = "outside the risk set, as a loop or a newcomer's first event may be, or alone in it"
    if lone == len(sizes):
        raise LongmixError(f"No event has a control: each is {cause}. Check scope= and the actors.")
    logger.warning("No control for %s of %s: %s.", f"{lone:,}", counted(len(sizes), "event"), cause)


def stratum_columns(sizes: Positions) -> dict[str, Any]:
    """For strata that each begin with their event."""
    event = np.zeros(sizes.sum(), np.int64)
    event[np.cumsum(sizes) - sizes] = 1
    return {"stratum": np.cumsum(event), "event": event}


def add_columns(columns: dict[str, Any], more: Mapping[str, Any], source: str) -> None:
    if taken := [name for name in more if name in columns]:
        raise LongmixError(
            f"{source} has {quoted(taken)}, a name that the result needs. Rename that column."
        )
    columns |= more


def with_log_columns(
    columns: dict[str, Any], others: pd.DataFrame, rows: Positions, sizes: Positions
) -> pd.DataFrame:
    """A column of the log whose name is taken gets the prefix `log_`."""
    origin = np.repeat(rows, sizes) if others.shape[1] else rows
    for name, values in others.items():
        while name in columns:
            name = f"log_{name}"
        columns[name] = values.array.take(origin)
    return pd.DataFrame(columns, copy=False)
