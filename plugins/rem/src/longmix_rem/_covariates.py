"""Covariates from outside the log: of actors, and of everyone at once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count, quoted
from longmix.parameters import Floats
from longmix.tables import Column, read_table
from longmix_rem._log import (
    Clock,
    as_column,
    as_frame,
    as_names,
    code_actors,
    require_columns,
    require_positive,
    with_columns,
)
from longmix_rem._sets import flatten
from longmix_rem._strata import Positions
from longmix_resampling import Seed, generator, is_count, is_number


@attrs.frozen(eq=False)
class GlobalCovariates:
    """Values that all dyads share, each from its time until the next."""

    times: Floats
    values: pd.DataFrame

    @classmethod
    def read(cls, table: Any, clock: Clock, start: float) -> GlobalCovariates:
        frame = as_frame(table)
        times = clock.numbers(read_table(frame, ["time"])["time"], "time of global_covariates")
        if np.isnan(times).any() or len(np.unique(times)) < len(times) or times.min() > start:
            raise LongmixError(
                "global_covariates needs distinct times without blanks, the first of them no later "
                "than the start of the events. Add or correct those rows."
            )
        order = np.argsort(times)
        return cls(times[order], frame.drop(columns="time").iloc[order])

    def at(self, times: Floats) -> dict[str, Any]:
        rows = np.searchsorted(self.times, times, side="right") - 1
        return {str(name): column.array.take(rows) for name, column in self.values.items()}


def actor_list(argument: str, given: int | Iterable[Any]) -> list[Any]:
    """A count stands for the ids 0, 1, ..."""
    if is_count(given):
        check_count(argument, given, 1, 10_000_000)
    elif isinstance(given, str) or not isinstance(given, Iterable):
        raise LongmixError(f"{argument}={given!r} is not valid. List the actors, or count them.")
    actors = list(given) if isinstance(given, Iterable) else list(range(given))
    if not actors or len(set(actors)) < len(actors) or pd.isna(actors).any():
        raise LongmixError(f"{argument}= must list each actor once, with no blanks. Correct it.")
    return actors


def look_up(
    ids: Column, covariates: Any, argument: str, actor: str = "actor", missing: bool = False
) -> tuple[pd.DataFrame, Positions]:
    """The attributes in a table of actors, and each id's row there; -1 where it has none."""
    frame = as_frame(covariates)
    if actor not in frame.columns and frame.index.name == actor:
        frame = frame.reset_index()
    (wanted, listed), actors = code_actors([ids, read_table(frame, [actor])[actor]])
    counts = np.bincount(listed[listed >= 0], minlength=len(actors))
    if counts.max(initial=0) > 1:
        raise LongmixError(
            f"{argument}= has several rows for {quoted(actors[counts > 1])}. Keep one for each "
            "actor; join values that change over time with pandas.merge_asof."
        )
    row = np.full(len(actors) + 1, -1)
    row[listed[listed >= 0]] = np.flatnonzero(listed >= 0)
    if not missing and (absent := (row[wanted] < 0) & (wanted >= 0)).any():
        raise LongmixError(
            f"{argument}= has no row for {quoted(actors[pd.unique(wanted[absent])])}. Add those "
            "actors; attach_static_covariates also takes allow_missing=True."
        )
    return frame.drop(columns=actor), row[wanted]


def labelled_places(name: str, ids: Column, labels: pd.Index) -> Positions:
    """Where each id stands among the labels on one side of a matrix; -1 where it does not."""
    if labels.has_duplicates:
        twice = labels[labels.duplicated()].unique()
        raise LongmixError(f"The matrix {name} has {quoted(twice)} twice. Keep one of each.")
    return look_up(ids, pd.DataFrame({"actor": labels}), name, missing=True)[1]


def dyad_numbers(name: str, matrix: Any) -> Floats:
    try:
        return np.array(matrix, float)
    except (TypeError, ValueError) as error:
        raise LongmixError(f"The matrix {name} must hold numbers only: {error}.") from error


def _of_dyads(frame: pd.DataFrame, name: str, matrix: Any, allow_missing: bool) -> Floats:
    if not isinstance(matrix, pd.DataFrame):
        raise LongmixError(
            f"The matrix {name} must be a DataFrame, with senders as its index and receivers as "
            "its columns. Use pandas.DataFrame(values, ids, ids)."
        )
    require_columns(frame, ["sender", "receiver"])
    places = []
    for role, labels in (("sender", matrix.index), ("receiver", matrix.columns)):
        places.append(labelled_places(name, as_column(frame[role]), labels))
        if not allow_missing and len(absent := frame[role][places[-1] < 0].dropna().unique()):
            raise LongmixError(
                f"The matrix {name} lacks the {role}s {quoted(absent)}. Add them, or pass "
                "allow_missing=True."
            )
    values = np.pad(dyad_numbers(name, matrix), (0, 1), constant_values=np.nan)
    return values[places[0], places[1]]


def attach_static_covariates(
    rows: Any,
    sender_covariates: Any = None,
    receiver_covariates: Any = None,
    *,
    dyad_covariates: Mapping[str, pd.DataFrame] | None = None,
    actor: str = "actor",
    allow_missing: bool = False,
) -> pd.DataFrame:
    """The rows with each attribute x of the actors, as `sender_x` and `receiver_x`.

    Hyperevents get the mean over their `senders` and over their `receivers`.

    Args:
        rows: a log or long case-control data.
        sender_covariates: a table with a row for each actor; `receiver_covariates` alike.
        dyad_covariates: matrices by name, labelled by sender down and by receiver across.
        actor: the column of ids in the tables of actors.
        allow_missing: whether an actor that is not listed gets blanks instead of a refusal.
    """
    frame, columns = as_frame(rows), {}
    for role, given in (("sender", sender_covariates), ("receiver", receiver_covariates)):
        if given is None:
            continue
        in_sets = role not in frame.columns and f"{role}s" in frame.columns
        require_columns(frame, [role + "s" * in_sets])
        ids, sizes = flatten(frame[f"{role}s"]) if in_sets else (as_column(frame[role]), None)
        attributes, at = look_up(ids, given, f"{role}_covariates", actor, allow_missing)
        for name, values in attributes.items():
            own = pd.api.extensions.take(values.array, at, allow_fill=True)
            if sizes is not None:
                numbers = read_table(attributes, [name]).numbers(name, "An attribute of a set")
                owner = np.repeat(np.arange(len(sizes)), sizes)
                sums = np.bincount(owner, np.append(numbers, np.nan)[at], len(sizes))
                own = sums / np.where(sizes, sizes, np.nan)
            columns[f"{role}_{name}"] = own
    if not isinstance(dyad_covariates, Mapping | None):
        raise LongmixError("dyad_covariates= must map names to matrices, as in {'distance': d}.")
    for name, matrix in (dyad_covariates or {}).items():
        columns[name] = _of_dyads(frame, name, matrix, allow_missing)
    if not columns:
        raise LongmixError("Give sender_covariates, receiver_covariates or dyad_covariates.")
    if taken := [name for name in columns if name in frame.columns]:
        raise LongmixError(f"The rows already have {quoted(taken)}. Rename or drop those columns.")
    return with_columns(frame, columns)


def simulate_actor_covariates(
    actors: int | Iterable[Any],
    names: str | Sequence[str],
    *,
    time_points: Sequence[Any] | None = None,
    sd: float = 1.0,
    rho: float = 0.0,
    seed: Seed = None,
) -> pd.DataFrame:
    """A table of `actor` and normal attributes.

    With `time_points` it has a row for each actor and `time`, and each attribute is a stationary
    first-order autoregression with the correlation `rho` from one point to the next.
    """
    ids, names = pd.Index(actor_list("actors", actors)), as_names(names)
    require_positive("sd", sd)
    steps = 1 if time_points is None else len(time_points)
    if not is_number(rho) or not -1 < rho < 1 or (rho and time_points is None):
        raise LongmixError(f"rho={rho!r} must lie between -1 and 1, and needs time_points=.")
    values = sd * generator(seed).standard_normal((len(names), len(ids), steps))
    for step in range(1, steps):
        values[..., step] = rho * values[..., step - 1] + (1 - rho**2) ** 0.5 * values[..., step]
    keys = {"actor": ids.repeat(steps)}
    if time_points is not None:
        keys["time"] = np.tile(pd.Index(time_points), len(ids))
    return pd.DataFrame(keys | dict(zip(names, values.reshape(len(names), -1), strict=True)))


def transform_recency(gap: Any, scale: float | None = None, never: float = np.nan) -> Any:
    """exp(-gap / (2 scale)): near 1 for what has just happened, and falling to 0.

    Args:
        gap: ages such as `recency`. A Series keeps its index.
        scale: by default the median gap. Pass the fitted rows' when transforming new ones.
        never: the value for a missing age. 0 treats what has never happened as infinitely old.
    """
    values = as_column(gap).numbers()
    if values is None or (values < 0).any():
        raise LongmixError("The gaps must be numbers from 0. Divide durations by a unit of time.")
    known = ~np.isnan(values)
    if scale is None:
        scale = float(np.median(values[known])) if known.any() else 1.0
        if not 0 < scale < np.inf:
            raise LongmixError(f"The median gap is {scale:g}, which is no scale. Give scale=.")
    require_positive("scale", scale)
    result = np.where(known, np.exp(-values / (2 * scale)), never)
    return pd.Series(result, gap.index, name=gap.name) if isinstance(gap, pd.Series) else result
