"""Logs of hyperevents, which go from a set of senders to a set of receivers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count, listing
from longmix.parameters import Floats
from longmix.tables import Column, read_table
from longmix_rem._layout import find_indicator, read_indicator
from longmix_rem._log import (
    Clock,
    as_column,
    as_frame,
    as_names,
    code_actors,
    read_times,
    renamed,
    require_columns,
)
from longmix_rem._sets import Hyperedges, Sets, as_set, flatten, set_statistics
from longmix_rem._strata import Codes


def read_hyperedges(
    frames: Sequence[pd.DataFrame], listed: Sequence[Column] = ()
) -> tuple[list[Hyperedges], list[Floats], list[Codes], pd.Index, Clock]:
    """Each table's sets and times, the codes of further actors, all ids, and the first's clock."""
    sides = []
    for frame in frames:
        require_columns(frame, ["senders", "time"])
        sides += [flatten(frame["senders"]), flatten(frame.get("receivers", [()] * len(frame)))]
    codes, actors = code_actors([*(members for members, _ in sides), *listed])
    sets = [Sets.of(own, sizes) for own, (_, sizes) in zip(codes, sides, strict=False)]
    edges = [Hyperedges(sets[at], sets[at + 1], len(actors)) for at in range(0, len(sets), 2)]
    stamps = [read_table(frame, ["time"])["time"] for frame in frames]
    clock = Clock.learn(stamps[0], "time")
    times = [clock.numbers(column, "time") for column in stamps]
    for frame, own, time in zip(frames, edges, times, strict=True):
        if (faulty := np.isnan(time) | (own.senders.sizes == 0)).any():
            raise LongmixError(
                "A hyperevent needs a time and a sender, but the rows "
                f"{listing(frame.index[faulty])} lack one. Fill or drop them."
            )
    return edges, times, codes[len(sets) :], actors, clock


def hyperedge_log(
    senders: Iterable[Any], receivers: Iterable[Any] | None, time: Iterable[Any]
) -> pd.DataFrame:
    """A log of `senders` and `receivers` as tuples, and `time`, sorted by time.

    Meetings and other undirected events have participants as `senders`, and `receivers=None`.
    """
    columns = {"senders": list(map(as_set, senders)), "time": list(time)}
    size = len(columns["time"])
    columns["receivers"] = [()] * size if receivers is None else list(map(as_set, receivers))
    if len({len(column) for column in columns.values()}) > 1:
        raise LongmixError("senders, receivers and time differ in length. Give one each an event.")
    frame = pd.DataFrame(columns)[["senders", "receivers", "time"]]
    times = read_hyperedges([frame])[1][0]
    return frame.iloc[np.argsort(times, kind="stable")].reset_index(drop=True)


def as_hyperedge_log(
    log: Any,
    by: str | Sequence[str] | None = None,
    *,
    sender: str = "sender",
    receiver: str | None = "receiver",
    time: str = "time",
) -> pd.DataFrame:
    """A log with one actor a side as hyperevents.

    Rows that agree in the columns `by` become one event, dated by the first. `by=["sender",
    "time"]` gathers the recipients of a message; `receiver=None` reads a log of participants.
    """
    given = as_frame(log).reset_index(drop=True)
    roles = {"sender": sender, "time": time} | ({"receiver": receiver} if receiver else {})
    frame = renamed(given, roles)
    require_columns(given, as_names(by or ()))
    keys = [given[name] for name in as_names(by or ())] or [given.index.to_series()]
    if any(key.isna().any() for key in keys) or frame[list(roles)].isna().any(axis=None):
        raise LongmixError("The log has blank actors, times or values of by=. Fill or drop them.")
    codes = frame.groupby(keys, observed=True).ngroup().to_numpy()
    times = read_times(as_column(frame["time"]), time).values
    order = np.lexsort((times, codes))
    cuts = np.flatnonzero(np.diff(codes[order])) + 1
    senders, receivers = (
        [own.tolist() for own in np.split(frame[role].to_numpy()[order], cuts)]
        if role in roles
        else None
        for role in ("sender", "receiver")
    )
    return hyperedge_log(senders or (), receivers, frame["time"].iloc[order[np.append(0, cuts)]])


def as_dyadic_log(log: Any, *, expand: bool = False) -> pd.DataFrame:
    """Hyperevents of one sender and one receiver as a plain log; with `expand`, a row a pair."""
    frame = as_frame(log)
    require_columns(frame, ["senders", "receivers", "time"])
    sizes = hyperedge_sizes(frame)[["size_senders", "size_receivers"]]
    if (faulty := ((sizes == 0) if expand else (sizes != 1)).any(axis=1)).any():
        raise LongmixError(
            f"The rows {listing(frame.index[faulty])} do not have one sender and one receiver. "
            "Pass expand=True for a row for each pair, and drop events without receivers."
        )
    frame = frame.assign(**{side: frame[side].map(as_set) for side in ("senders", "receivers")})
    pairs = frame.explode("senders").explode("receivers").reset_index(drop=True).infer_objects()
    return pairs.rename(columns={"senders": "sender", "receivers": "receiver"})


def hyperedge_sizes(log: Any) -> pd.DataFrame:
    """The log with `size_senders` and `size_receivers`."""
    frame = as_frame(log)
    return frame.assign(**read_hyperedges([frame])[0][0].sizes())


def hyperedge_features(
    rows: Any, statistics: str | Iterable[str], history: Any = None
) -> pd.DataFrame:
    """The rows with a column for each statistic, from the events strictly before each one's time.

    Args:
        rows: a log of hyperevents, or long case-control data of them.
        statistics: "activity", the events that held both whole sets; "subrep_2_1" and the like,
            its mean over all subsets of 2 senders and 1 receiver ("subrep_2" ignores receivers),
            which is 0 for smaller sets; "size_senders" and "size_receivers".
        history: the log of events. By default the rows, without those marked as controls.
    """
    frame = as_frame(rows)
    source = frame if history is None else as_frame(history)
    edges, times, *_ = read_hyperedges([source] if history is None else [source, frame])
    happened = np.arange(len(source))
    if case := find_indicator(source):
        happened = np.flatnonzero(read_indicator(read_table(source, [case]), case) == 1)
    return frame.assign(
        **set_statistics(statistics, edges[0][happened], times[0][happened], edges[-1], times[-1])
    )


def hyperedge_activity(log: Any, senders: Any, receivers: Any = None, *, time: Any) -> int:
    """How many events before `time` held all these senders and all these receivers."""
    query = hyperedge_log([senders], [receivers], [time])
    return round(hyperedge_features(query, "activity", log)["activity"].item())


def hyperedge_subrep(
    log: Any, senders: Any, receivers: Any = None, *, time: Any, order: int | tuple[int, int]
) -> float:
    """The mean activity of the subsets with `order` senders, or (senders, receivers)."""
    sizes = tuple(order) if isinstance(order, tuple | list) else (order, 0)
    if len(sizes) != 2:
        raise LongmixError(f"order={order!r} is not valid. Give 2, or (2, 1).")
    for size, members in zip(sizes, (senders, receivers), strict=True):
        check_count("order", size, 0, len(as_set(members)))
    name, query = f"subrep_{sizes[0]}_{sizes[1]}", hyperedge_log([senders], [receivers], [time])
    return float(hyperedge_features(query, name, log)[name].item())
