"""The event loop of the simulators: waits from the total rate, candidates in proportion."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from longmix import LongmixError
from longmix.errors import check_count, quoted, suggestion
from longmix.parameters import Floats
from longmix.tables import Column, read_table
from longmix_rem._covariates import GlobalCovariates, look_up
from longmix_rem._log import Clock, require_positive
from longmix_rem._strata import Positions
from longmix_resampling import one_of

Effects = Mapping[str, float | Callable[[Floats, float], Any]]
MAX_EVENTS = 50_000_000
BLOCK = 512  # candidates whose rates are summed, so that a draw scans only one block


def check_effects(effects: Effects | None, known: list[str]) -> Effects:
    if not isinstance(effects, Mapping | None):
        raise LongmixError("effects= must map names to numbers, as in {'inertia_binary': 0.5}.")
    for name, effect in (effects or {}).items():
        if name not in known:
            raise LongmixError(
                f"effects= names '{name}', which is no statistic or covariate."
                f"{suggestion(str(name), known)} Actors' attributes are sender_x and receiver_x."
            )
        if not callable(effect) and not (np.isreal(effect) and np.isfinite(effect)):
            raise LongmixError(f"The effect of '{name}' must be a number or a function of (x, t).")
    return effects or {}


def contribution(effects: Effects, values: Mapping[str, Floats], time: Any) -> Any:
    """The sum of the effects of these values on the log rate."""
    total: Any = 0.0
    for name, x in values.items():
        if (effect := effects.get(name)) is not None:
            total = total + (effect(x, time) if callable(effect) else effect * x)
    return total


def attributes(role: str, ids: Column, covariates: Any) -> dict[str, Floats]:
    """The numeric attributes of some actors, as sender_x or receiver_x."""
    if covariates is None:
        return {}
    frame, rows = look_up(ids, covariates, f"{role}_covariates")
    table = read_table(frame, frame.columns)
    return {f"{role}_{name}": table.numbers(name, "A simulated attribute")[rows] for name in frame}


class Process(abc.ABC):
    """Candidates whose log rates may depend on the history and on the time."""

    size: int
    remembers: bool
    timed: bool

    @abc.abstractmethod
    def log_rates(self, time: float, candidates: Positions | slice) -> Floats:
        """At a time after all recorded events."""

    @abc.abstractmethod
    def record(self, fired: Positions, times: Floats) -> Positions | slice:
        """Take in events, and return the candidates whose rates they may have changed."""


@attrs.frozen(eq=False)
class Baseline:
    """A rate that all candidates share, constant from each knot to the next."""

    knots: Floats
    rates: Floats
    integral: Floats

    @classmethod
    def of(
        cls, rate: float, start: float, shared: GlobalCovariates | None, effects: Effects
    ) -> Baseline:
        require_positive("baseline_rate", rate)
        knots, rates = np.array([start], float), np.array([rate], float)
        if shared is not None:
            knots = np.append(start, shared.times[shared.times > start])
            values = {name: own for name, own in shared.at(knots).items() if name in effects}
            numbers = {name: np.asarray(own, float) for name, own in values.items()}
            rates = rate * np.exp(contribution(effects, numbers, knots) + np.zeros(len(knots)))
            if not ((rates > 0) & (rates < np.inf)).all():
                raise LongmixError(f"{quoted(values)} give no finite rate. Check their values.")
        return cls(knots, rates, np.append(0, np.cumsum(np.diff(knots) * rates[:-1])))

    def until(self, time: float) -> float:
        piece = self.knots.searchsorted(time, side="right") - 1
        return self.integral[piece] + self.rates[piece] * (time - self.knots[piece])

    def after(self, time: float, amounts: Any) -> Any:
        """The times by which the rate has added up to these amounts."""
        if len(self.knots) == 1:
            return time + amounts / self.rates[0]
        targets = self.until(time) + amounts
        piece = self.integral.searchsorted(targets, side="right") - 1
        return self.knots[piece] + (targets - self.integral[piece]) / self.rates[piece]


class _Rates:
    """exp(log rate - level). The level follows the largest, since counts may grow without end."""

    def __init__(self, process: Process, time: float) -> None:
        self.process, self.level = process, 0.0
        self.logs, self.rates = np.empty(process.size), np.empty(process.size)
        self.edges = np.arange(0, process.size, BLOCK)
        self.refresh(time, slice(None))

    def refresh(self, time: float, candidates: Positions | slice) -> None:
        self.logs[candidates] = logs = self.process.log_rates(time, candidates)
        self.rates[candidates] = np.exp(np.minimum(logs - self.level, 600))
        self.sums = np.add.reduceat(self.rates, self.edges).cumsum()
        if not 1e-100 < self.sums[-1] < 1e100 and (top := self.logs.max()) != -np.inf:
            if not top < np.inf:
                raise LongmixError("A log rate is undefined or infinite. Check the effects.")
            self.level, self.rates = top, np.exp(self.logs - top)
            self.sums = np.add.reduceat(self.rates, self.edges).cumsum()

    @property
    def mean_wait(self) -> float:
        if not self.sums[-1]:
            return math.inf
        return math.exp(min(-self.level - math.log(self.sums[-1]), 700))

    def draw(self, uniforms: Floats) -> Positions:
        first, last, before = 0, self.process.size, 0.0
        targets = uniforms * self.sums[-1]
        if len(uniforms) == 1:
            block = self.sums.searchsorted(targets[0], side="right")
            first, last = block * BLOCK, (block + 1) * BLOCK
            before = self.sums[block - 1] if block else 0.0
        running = self.rates[first:last].cumsum()
        targets = np.minimum(targets - before, math.nextafter(running[-1], 0))
        return first + running.searchsorted(targets, side="right")


@attrs.frozen(eq=False)
class Schedule:
    """When a simulation starts and stops, and how often it renews the rates."""

    n_events: int
    start: float
    horizon: float
    tau: float | None
    shared: GlobalCovariates | None

    @classmethod
    def of(
        cls,
        n_events: int | None,
        start_time: float,
        horizon: float,
        method: str,
        tau: float | None,
        global_covariates: Any,
    ) -> Schedule:
        if not (np.isreal(start_time) and np.isreal(horizon) and -np.inf < start_time < horizon):
            raise LongmixError("start_time and horizon must be numbers, and horizon the later one.")
        if n_events is not None or horizon == np.inf:
            check_count("n_events", n_events, 1, MAX_EVENTS)
        if one_of("method", method, ("gillespie", "tau_leap")) == "tau_leap":
            require_positive("tau", tau)
        elif tau is not None:
            raise LongmixError("tau= is the step of method='tau_leap'. Ask for that, or remove it.")
        shared = None
        if global_covariates is not None:
            shared = GlobalCovariates.read(global_covariates, Clock(), start_time)
        return cls(n_events or MAX_EVENTS, float(start_time), float(horizon), tau, shared)

    def run(
        self, process: Process, baseline: Baseline, once: bool, rng: np.random.Generator
    ) -> tuple[Positions, Floats]:
        """The candidates that fire, and when. With `once`, none fires twice in a step."""
        now, left, rates = self.start, self.n_events, _Rates(process, self.start)
        fired, times = [], []
        while left and (wait := rates.mean_wait) < math.inf:
            # Distinct times, however fast the events come: simultaneous ones ignore each other.
            first = baseline.after(now, wait * rng.standard_exponential())
            now = max(float(first), math.nextafter(now, math.inf))
            if now > self.horizon:
                break
            when = np.array([now])
            if self.tau or not (process.remembers or process.timed):
                end = self.horizon
                if self.tau:
                    end = min(end, max(now, now + (self.start - now) % self.tau))
                when, now = _arrivals(baseline, now, end, wait, left, rng), end
            elif process.timed:
                rates.refresh(now, slice(None))
            chosen = rates.draw(rng.random(len(when)))
            if once:
                firsts = np.sort(np.unique(chosen, return_index=True)[1])
                chosen, when = chosen[firsts], when[firsts]
            fired.append(chosen)
            times.append(when)
            left -= len(when)
            if now == self.horizon:
                break
            changed = process.record(chosen, when)
            rates.refresh(math.nextafter(now, math.inf), slice(None) if process.timed else changed)
        if not fired:
            raise LongmixError("No event happened. Give a later horizon, or higher rates.")
        return np.concatenate(fired), np.concatenate(times)


def _arrivals(
    baseline: Baseline, first: float, end: float, wait: float, most: int, rng: np.random.Generator
) -> Floats:
    """A Poisson process with fixed rates, from its first event until `end`."""
    expected = (baseline.until(end) - baseline.until(first)) / max(wait, 1e-290)
    count = int(min(most - 1, expected + 10 * math.sqrt(expected) + 20))
    later = baseline.after(first, wait * rng.standard_exponential(count).cumsum())
    return np.append(first, np.maximum(later[later <= end], first))
