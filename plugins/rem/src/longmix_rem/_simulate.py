"""Simulating events between dyads, with the statistics code that reads real logs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count, quoted
from longmix.parameters import Floats
from longmix.tables import Column
from longmix_rem._case_control import add_columns, stratum_columns
from longmix_rem._covariates import actor_list, dyad_numbers, labelled_places
from longmix_rem._log import actor_column, as_column, as_names, code_actors
from longmix_rem._process import (
    Baseline,
    Effects,
    Process,
    Schedule,
    attributes,
    check_effects,
    contribution,
)
from longmix_rem._risk import RiskSet, Windows
from longmix_rem._statistics import (
    CATALOGUE,
    NO_DYADS,
    Dyads,
    History,
    ages,
    check_statistics,
    compute,
)
from longmix_rem._strata import Codes, Positions
from longmix_rem._widen import widen_case_control
from longmix_resampling import Seed, generator, one_of

MAX_DYADS = 25_000_000


def simulate_relational_events(
    n_events: int | None,
    senders: int | Iterable[Any],
    receivers: int | Iterable[Any] | None = None,
    *,
    effects: Effects | None = None,
    statistics: str | Iterable[str] = (),
    dyad_logits: Any = None,
    dyad_covariates: Mapping[str, Any] | None = None,
    sender_covariates: Any = None,
    receiver_covariates: Any = None,
    global_covariates: Any = None,
    baseline_rate: float = 1.0,
    start_time: float = 0.0,
    horizon: float = np.inf,
    allow_loops: bool = False,
    risk: str = "standard",
    half_life: float | None = None,
    method: str = "gillespie",
    tau: float | None = None,
    n_controls: int = 0,
    wide: bool = False,
    seed: Seed = None,
) -> pd.DataFrame:
    """Events whose dyads have the rate baseline_rate * exp(dyad_logits + the sum of the effects).

    The columns are `stratum`, `event`, `sender`, `receiver`, `time`, the statistics and the
    covariates. An age that does not exist is 0, and `recency` the time since the start.

    Args:
        n_events: at most this many; None to stop only at the horizon.
        senders: a list of ids, or a count; `receivers` alike, by default the same actors.
        effects: by the name of a statistic or covariate, a coefficient or a function of its
            values and the time: `{"inertia_binary": 0.5, "distance": lambda x, t: -x * t}`.
        statistics: further ones to report, without an effect.
        dyad_logits: a (senders, receivers) matrix. -inf rules a dyad out.
        dyad_covariates: such matrices by name.
        sender_covariates: a table of `actor` and attributes x, whose effects are named `sender_x`;
            `receiver_covariates` alike.
        global_covariates: a table of `time` and values that hold from then on for all dyads.
        baseline_rate: of each dyad.
        start_time: when the history begins.
        horizon: the time at which to stop.
        allow_loops: whether an actor can be its own receiver.
        risk: "remove" retires a dyad once it has fired.
        half_life: of the `exp_decay` statistics.
        method: "gillespie" renews the rates at each event, "tau_leap" only every `tau`.
        tau: the length of those steps.
        n_controls: uniform non-events for each event.
        wide: a row for each event and its control, which needs `n_controls=1`.
        seed: for the same events and controls.
    """
    schedule = Schedule.of(n_events, start_time, horizon, method, tau, global_covariates)
    once = one_of("risk", risk, ("standard", "remove")) == "remove"
    check_count("n_controls", n_controls, 0)
    if wide and n_controls != 1:
        raise LongmixError("A wide row has one control. Give n_controls=1, or leave out wide=.")
    sides = [actor_list("senders", senders)]
    sides.append(sides[0] if receivers is None else actor_list("receivers", receivers))
    if (shape := (len(sides[0]), len(sides[1])))[0] * shape[1] > MAX_DYADS:
        raise LongmixError(f"The simulator takes up to {MAX_DYADS:,} dyads. Use fewer actors.")
    columns = [as_column(side) for side in sides]
    (rows, across), ids = code_actors(columns)

    covariates: dict[str, Any] = {}
    sending = attributes("sender", columns[0], sender_covariates)
    covariates |= {name: values[:, None] for name, values in sending.items()}
    covariates |= attributes("receiver", columns[1], receiver_covariates)
    matrices = {key: _matrix(key, own, columns) for key, own in (dyad_covariates or {}).items()}
    add_columns(covariates, matrices, "dyad_covariates")
    shared = [] if schedule.shared is None else list(schedule.shared.values.columns)
    effects = check_effects(effects, [*CATALOGUE, *covariates, *shared])
    driving = [name for name in effects if name in CATALOGUE]
    names = check_statistics([*driving, *as_names(statistics)], half_life)

    logits = np.zeros(shape)
    if dyad_logits is not None:
        logits = _matrix("dyad_logits", dyad_logits, columns)
    ruled_out = np.nonzero(logits == -np.inf)
    if not allow_loops:
        logits[rows[:, None] == across] = -np.inf
    history = History(len(ids), driving, half_life)
    process = _Network(rows, across, logits, covariates, effects, history, schedule.start, once)
    baseline = Baseline.of(baseline_rate, schedule.start, schedule.shared, effects)
    rng = generator(seed)
    events = process.dyads(*schedule.run(process, baseline, once, rng))

    drawn, sizes = events, np.ones(len(events), np.int64)
    if n_controls:
        roles = (Windows.always(len(ids), codes) for codes in (rows, across))
        excluded = rows[ruled_out[0]], across[ruled_out[1]]
        risk_set = RiskSet(next(roles), next(roles), excluded, allow_loops, once=once)
        drawn, sizes = risk_set.sample(events, n_controls, rng)
    result = stratum_columns(sizes) | {
        "sender": actor_column(ids, drawn.sender),
        "receiver": actor_column(ids, drawn.receiver),
        "time": drawn.time,
    }
    values = compute(names, len(ids), events, drawn, half_life, True)
    result |= _defined(values, drawn.time - schedule.start)
    cells = pd.Index(rows).get_indexer(drawn.sender), pd.Index(across).get_indexer(drawn.receiver)
    at_cells = {name: np.broadcast_to(own, shape)[cells] for name, own in covariates.items()}
    add_columns(result, at_cells, "A table of covariates")
    if schedule.shared is not None:
        add_columns(result, schedule.shared.at(drawn.time), "global_covariates")
    frame = pd.DataFrame(result)
    if not wide:
        return frame
    paired = widen_case_control(frame, covariates=list(frame.columns[5:]))
    paired.insert(1, "time", events.time[paired["stratum"].to_numpy() - 1])
    return paired


def _matrix(name: str, given: Any, sides: list[Column]) -> Floats:
    """A side of a DataFrame that is labelled by the actors is matched by them."""
    matrix, shape = dyad_numbers(name, given), (len(sides[0].values), len(sides[1].values))
    for axis, labels in enumerate(given.axes if isinstance(given, pd.DataFrame) else ()):
        places = labelled_places(name, sides[axis], labels)
        if (places >= 0).all():
            matrix = matrix.take(places, axis)
        elif (places >= 0).any() and not labels.equals(pd.RangeIndex(len(labels))):
            absent = pd.Series(sides[axis].to_pandas())[places < 0]
            raise LongmixError(f"The matrix {name} lacks {quoted(absent)}. Correct its labels.")
    if matrix.shape != shape:
        raise LongmixError(
            f"{name} has the shape {matrix.shape}. Give {shape}: senders by receivers."
        )
    return matrix


def _defined(values: Mapping[str, Floats], elapsed: Floats | float) -> dict[str, Floats]:
    return {
        name: np.where(np.isnan(own), elapsed if name == "recency" else 0, own)
        if ages(name)
        else own
        for name, own in values.items()
    }


class _Network(Process):
    """The candidates are the cells of a (senders, receivers) grid, row by row."""

    def __init__(
        self,
        rows: Codes,
        across: Codes,
        logits: Floats,
        covariates: Mapping[str, Floats],
        effects: Effects,
        history: History,
        start: float,
        once: bool,
    ) -> None:
        self.rows, self.across, self.effects, self.history = rows, across, effects, history
        self.start, self.once, self.size = start, once, logits.size
        self.names = [name for name in effects if name in CATALOGUE]
        self.varying = {
            name: np.broadcast_to(own, logits.shape).ravel()
            for name, own in covariates.items()
            if callable(effects.get(name))
        }
        constant = {name: own for name, own in covariates.items() if name not in self.varying}
        self.fixed = np.where(
            logits == -np.inf, logits, logits + contribution(effects, constant, start)
        ).ravel()
        self.remembers = once or bool(self.names)
        self.timed = bool(self.varying) or any(
            ages(name) or callable(effects[name]) for name in self.names
        )
        self.cells = np.arange(self.size).reshape(logits.shape)

    def dyads(self, cells: Positions, times: Floats) -> Dyads:
        row, column = np.divmod(cells, len(self.across))
        return Dyads(self.rows[row], self.across[column], times)

    def log_rates(self, time: float, candidates: Positions | slice) -> Floats:
        values = {name: own[candidates] for name, own in self.varying.items()}
        if self.names:
            cells = self.cells.ravel()[candidates]
            found = self.history.replay(NO_DYADS, self.dyads(cells, np.full(len(cells), time)))
            values |= _defined(dict(zip(self.names, found, strict=True)), time - self.start)
        fixed = self.fixed[candidates]
        return np.where(fixed == -np.inf, fixed, fixed + contribution(self.effects, values, time))

    def record(self, fired: Positions, times: Floats) -> Positions | slice:
        if self.once:
            self.fixed[fired] = -np.inf
        if not self.names:
            return fired
        events = self.dyads(fired, times)
        self.history.replay(events, NO_DYADS)
        if len(fired) > 1 or self.size < 500:
            return slice(None)
        # An event changes only the counts of dyads that share an actor with it.
        s, r = events.sender[0], events.receiver[0]
        down = self.cells[(self.rows == s) | (self.rows == r)]
        along = self.cells[:, (self.across == s) | (self.across == r)]
        return np.concatenate([down.ravel(), along.ravel()])
