"""Simulating hyperevents: undirected or directed, with linear or smooth effects."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count
from longmix.parameters import Floats
from longmix_rem._case_control import stratum_columns
from longmix_rem._covariates import actor_list
from longmix_rem._log import as_column, as_names, code_actors
from longmix_rem._process import (
    Baseline,
    Effects,
    Process,
    Schedule,
    attributes,
    check_effects,
    contribution,
)
from longmix_rem._sets import SIZES, Hyperedges, Sets, order_of, repetition, set_statistics
from longmix_rem._strata import Codes, Positions
from longmix_resampling import Seed, generator

MAX_CANDIDATES = 2_000_000


def simulate_hyperevents(
    n_events: int | None,
    senders: int | Iterable[Any],
    receivers: int | Iterable[Any] | None = None,
    *,
    sender_size: int | tuple[int, int] = (1, 3),
    receiver_size: int | tuple[int, int] | None = None,
    effects: Effects | None = None,
    statistics: str | Iterable[str] = (),
    sender_covariates: Any = None,
    receiver_covariates: Any = None,
    baseline_rate: float = 1.0,
    start_time: float = 0.0,
    horizon: float = np.inf,
    allow_loops: bool = False,
    n_controls: int = 0,
    seed: Seed = None,
) -> pd.DataFrame:
    """Events among all sets of the allowed sizes. Without `receivers` they are undirected.

    The arguments are those of `simulate_relational_events`. A size is a number, or the least and
    the most; receivers have 1 or 2 by default. Effects act on the statistics of
    `hyperedge_features`, and on the mean of each attribute over a set. Controls are uniform among
    the sets of all sizes, so that an effect of size can be estimated.
    """
    schedule = Schedule.of(n_events, start_time, horizon, "gillespie", None, None)
    check_count("n_controls", n_controls, 0)
    if receivers is None and (receiver_size is not None or receiver_covariates is not None):
        raise LongmixError("receiver_size= and receiver_covariates= need receivers=. List them.")
    sending = as_column(actor_list("senders", senders))
    receiving = as_column([] if receivers is None else actor_list("receivers", receivers))
    codes, ids = code_actors([sending, receiving])
    sizes = [_sizes("sender_size", sender_size, len(codes[0])), range(1)]
    if receivers is not None:
        sizes[1] = _sizes("receiver_size", receiver_size or (1, 2), len(codes[1]))
    candidates = _candidates(codes, sizes, len(ids), allow_loops)

    covariates: dict[str, Floats] = {}
    for role, column, own, side, table in (
        ("sender", sending, codes[0], candidates.senders, sender_covariates),
        ("receiver", receiving, codes[1], candidates.receivers, receiver_covariates),
    ):
        for name, values in attributes(role, column, table).items():
            at = pd.Index(own).get_indexer(side.members)
            covariates[name] = np.bincount(side.owners, values[at]) / side.sizes
    endogenous = [name for name in effects or () if name == "activity" or name.startswith("subrep")]
    effects = check_effects(effects, [*endogenous, "activity", *SIZES, *covariates])
    process = _Groups(candidates, covariates | candidates.sizes(), endogenous, effects)
    rng = generator(seed)
    baseline = Baseline.of(baseline_rate, schedule.start, None, effects)
    fired, times = schedule.run(process, baseline, False, rng)

    count = min(n_controls, len(candidates) - 1)
    others = np.array([rng.choice(len(candidates) - 1, count, replace=False) for _ in fired], int)
    rows = np.column_stack([fired, others + (others >= fired[:, None])]).ravel()
    drawn, when = candidates[rows], np.repeat(times, count + 1)
    names = [*(name for name in effects if name not in covariates), *as_names(statistics)]
    return pd.DataFrame(
        stratum_columns(np.full(len(fired), count + 1))
        | {"senders": drawn.senders.tuples(ids), "receivers": drawn.receivers.tuples(ids)}
        | {"time": when}
        | set_statistics(names, candidates[fired], times, drawn, when)
        | {name: values[rows] for name, values in covariates.items()}
    )


def _sizes(argument: str, given: Any, actors: int) -> range:
    least, most = given if isinstance(given, tuple | list) and len(given) == 2 else (given, given)
    check_count(argument, least, 1, actors)
    check_count(argument, most, least)
    return range(least, min(most, actors) + 1)


def _candidates(codes: list[Codes], sizes: list[range], actors: int, loops: bool) -> Hyperedges:
    pools = list(zip(codes, sizes, strict=True))
    counts = [sum(math.comb(len(own), size) for size in allowed) for own, allowed in pools]
    if math.prod(counts) > MAX_CANDIDATES:
        raise LongmixError(
            f"The simulator rates every possible hyperevent, and there are over "
            f"{MAX_CANDIDATES:,}. Use fewer actors or smaller sets."
        )
    sides = []
    for own, allowed in pools:
        subsets = [s for size in allowed for s in itertools.combinations(own.tolist(), size)]
        members = np.fromiter(itertools.chain.from_iterable(subsets), np.int32)
        sides.append(Sets.of(members, np.fromiter(map(len, subsets), np.int64)))
    first, second = np.divmod(np.arange(math.prod(counts)), counts[1])
    edges = Hyperedges(sides[0][first], sides[1][second], actors)
    if loops:
        return edges
    keys = [side.owners * actors + side.members for side in (edges.senders, edges.receivers)]
    overlaps = edges.senders.owners[pd.Index(keys[0]).isin(keys[1])]
    kept = np.flatnonzero(np.bincount(overlaps, minlength=len(edges)) == 0)
    if not len(kept):
        raise LongmixError("Every set of senders overlaps the receivers. Use smaller sets.")
    return edges[kept]


class _Groups(Process):
    def __init__(
        self, candidates: Hyperedges, values: dict[str, Floats], names: list[str], effects: Effects
    ) -> None:
        self.candidates, self.nodes, self.effects = candidates, candidates.nodes(), effects
        self.size, self.names = len(candidates), names
        self.orders = [order_of(name) for name in names]
        self.values = values | {name: np.zeros(self.size) for name in names}
        self.remembers, self.timed = bool(names), any(map(callable, effects.values()))

    def log_rates(self, time: float, candidates: Positions | slice) -> Floats:
        return (np.zeros(self.size) + contribution(self.effects, self.values, time))[candidates]

    def record(self, fired: Positions, times: Floats) -> Positions | slice:
        """Subset repetition is a sum over past events, so the new ones' part is added."""
        if self.names:
            earlier = np.full(self.size, len(fired))
            past = self.candidates[fired]
            gained = repetition(self.orders, past.actors, past.nodes(), self.nodes, earlier)
            for name, values in zip(self.names, gained.T, strict=True):
                self.values[name] += values
        return slice(None)
