"""Reading an event log: its columns, actors and times."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy import narwhals

from longmix import LongmixError
from longmix.errors import counted, quoted
from longmix.parameters import Floats
from longmix.tables import Column, column_names, missing_column, read_table
from longmix_rem._strata import Codes
from longmix_resampling import is_number

logger = logging.getLogger("longmix.rem")


def as_frame(data: Any) -> pd.DataFrame:
    """Any table as a pandas one, which the caller must not change."""
    if isinstance(data, pd.DataFrame):
        return data
    names, frame = column_names(data), narwhals.from_native(data, eager_only=True)
    lists = {name: frame[name].to_list() for name in names if frame[name].dtype.is_nested()}
    plain = read_table(data, [name for name in names if name not in lists]).to_pandas()
    return with_columns(plain, lists)[names]


def with_columns(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Added at the end, in place of any of the same name."""
    added = pd.DataFrame(columns, frame.index, copy=False)
    return pd.concat([frame.drop(columns=list(columns), errors="ignore"), added], axis=1)


def as_names(given: str | Iterable[str]) -> list[str]:
    if not isinstance(given, Iterable):
        raise LongmixError(
            f"{given!r} is not a name or a list of names. Give other options by name."
        )
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def as_column(values: Any) -> Column:
    """Of any sequence, which may be empty."""
    if not len(values):
        return Column("integer", np.empty(0))
    return read_table(pd.DataFrame({"values": pd.Series(values)}), ["values"])["values"]


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in frame.columns:
            raise missing_column(name, column_names(frame))


def require_positive(name: str, value: Any) -> None:
    if not (is_number(value) and value > 0):
        raise LongmixError(f"{name}={value!r} is not valid. Give a positive number.")


def read_times(column: Column, name: str) -> Column:
    """Numbers or dates. Text is read only where it cannot be misread: as ISO 8601."""
    if column.levels is not None:
        levels = column.levels
        if levels.dtype.kind not in "iufMm":
            text = levels.astype(str).str.strip()
            dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
            numbers = pd.to_numeric(text, errors="coerce")
            if dates.isna().any() and numbers.isna().any():
                raise LongmixError(
                    f"'{name}' holds text such as {quoted(text[dates.isna() & numbers.isna()], 3)}"
                    ", which is neither numbers nor dates written as 2024-01-31 09:30. Convert it "
                    "with pandas.to_datetime(..., format=...), or to numbers."
                )
            levels = dates if numbers.isna().any() else numbers
        known = as_column(levels.astype(float) if levels.dtype.kind in "iuf" else levels)
        blank = np.array(["NaT" if known.kind == "time" else "nan"]).astype(known.values.dtype)
        column = Column(known.kind, np.append(known.values, blank)[column.values])
    if column.kind != "time" and np.isinf(column.values).any():
        raise LongmixError(f"'{name}' has infinite times. Correct those rows.")
    return column


def _is_counted(column: Column) -> bool:
    return column.levels is not None and column.levels.dtype.kind in "iu"


def stamps(frame: pd.DataFrame, name: str, column: Column) -> Any:
    """A log's times as they are, unless they are text."""
    as_given = column.levels is None or column.levels.dtype.kind in "iufMm"
    return frame[name].array if as_given else read_times(column, name).values


def time_numbers(column: Column) -> Floats:
    """Numbers as they are, dates as days since 1970, and durations as days."""
    if column.kind != "time":
        return column.values
    origin = np.zeros((), column.values.dtype)
    return (column.values - origin) / np.timedelta64(1, "D")


@attrs.frozen
class Clock:
    """Turns a log's times into numbers: dates become multiples of `unit` since `origin`."""

    origin: Any = None
    unit: Any = None
    has_unit: bool = True
    offset: int = 0
    """Taken from whole numbers that floats would merge, such as nanoseconds since 1970."""

    @classmethod
    def learn(cls, column: Column, name: str, unit: str | None = None) -> Clock:
        times = read_times(column, name)
        if times.kind != "time":
            if unit is not None:
                raise LongmixError("unit= is for dates, and these times are numbers. Remove it.")
            return cls(offset=int(pd.Index(column.levels).min()) if _is_counted(column) else 0)
        try:
            length = pd.Timedelta(1, {"d": "D", "w": "W"}.get(unit or "", unit or "s"))
        except (ValueError, TypeError) as error:
            raise LongmixError(
                f"unit={unit!r} is not valid. Use 's', 'min', 'h' or 'D'."
            ) from error
        return cls(np.nanmin(times.values), length.to_timedelta64(), unit is not None)

    def numbers(self, column: Column, name: str) -> Floats:
        """NaN for a blank."""
        if _is_counted(column) and self.origin is None:
            elapsed = np.asarray(column.levels, np.int64) - self.offset
            return np.append(elapsed, np.nan)[column.values]
        if column.kind == "number" and self.origin is None:  # an exit may be infinite
            return column.values - self.offset
        column = read_times(column, name)
        if np.isnan(column.values).all():
            return np.full(len(column.values), np.nan)
        if column.values.dtype.kind != ("f" if self.origin is None else self.origin.dtype.kind):
            raise LongmixError(
                f"'{name}' and the log's times must be of one kind: numbers, dates or durations. "
                "Convert one of them."
            )
        if self.origin is None:
            return column.values - self.offset
        return (column.values - self.origin) / self.unit

    def times(self, numbers: Floats, like: pd.Series[Any]) -> Any:
        if self.origin is None:
            return numbers + self.offset
        times = pd.Index(self.origin + numbers * self.unit.astype("m8[us]"))
        zone = getattr(like.dtype, "tz", None)
        return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def comparable(labels: Sequence[pd.Index]) -> list[pd.Index]:
    """Sets of ids in one form, in which 7, 7.0 and "7" are one."""
    ids = [
        own.astype(np.int64)
        if own.dtype.kind == "f" and (own % 1 == 0).all() and (abs(own) < 2**53).all()
        else own
        for own in labels
    ]
    numeric = all(own.dtype.kind in "iuf" for own in ids if len(own))
    return ids if numeric else [own.astype(str) for own in ids]


def code_actors(columns: Sequence[Column]) -> tuple[list[Codes], pd.Index]:
    """Codes into the sorted ids of several columns, with -1 for a blank."""
    found = [column.labelled() for column in columns]
    ids = comparable([own for _, own in found])
    filled = [own for own in ids if len(own)] or ids
    actors = filled[0].append(filled[1:]).unique().sort_values()
    codes = [
        np.append(actors.get_indexer(own), -1).astype(np.int32)[local]
        for (local, _), own in zip(found, ids, strict=True)
    ]
    kinds = {column.kind for column in columns}
    if "text" in kinds and not kinds & {"category", "ordered"}:
        Column("text", np.concatenate(codes), actors).refuse_lookalikes("actor")
    return codes, actors


def actor_column(actors: pd.Index, codes: Codes) -> Any:
    """Numeric ids as they are, and text as a categorical."""
    if actors.dtype.kind in "iuf":
        return actors.to_numpy()[codes]
    return pd.Categorical.from_codes(codes, actors)


def renamed(frame: pd.DataFrame, roles: Mapping[str, str]) -> pd.DataFrame:
    """With each role's column under the role's name, and first."""
    require_columns(frame, roles.values())
    if len(set(roles.values())) < len(roles):
        raise LongmixError(f"{quoted(roles)} must be different columns. Name one for each.")
    others = [name for name in frame.columns if name not in roles.values()]
    if clash := [name for name in others if name in roles]:
        raise LongmixError(
            f"The log has a column '{clash[0]}' besides '{roles[clash[0]]}', which takes that "
            "name. Rename or drop it."
        )
    return frame[[*roles.values(), *others]].set_axis([*roles, *others], axis=1)


def standardize_event_log(
    log: Any,
    sender: str = "sender",
    receiver: str = "receiver",
    time: str = "time",
    *,
    deduplicate: bool = True,
    drop_loops: bool = False,
) -> pd.DataFrame:
    """The log sorted by time, with the columns `sender`, `receiver`, `time` and then its others.

    Rows that lack one of the three are dropped; so are rows equal to an earlier one in every
    column, and on request those from an actor to itself. A message counts each kind.
    """
    frame = renamed(as_frame(log), {"sender": sender, "receiver": receiver, "time": time})
    table = read_table(frame, ["sender", "receiver", "time"])
    (senders, receivers), _ = code_actors([table["sender"], table["receiver"]])
    times = Clock.learn(table["time"], time).numbers(table["time"], time)
    frame = frame.assign(time=stamps(frame, "time", table["time"]))
    faults = {"lack a sender, receiver or time": (senders < 0) | (receivers < 0) | np.isnan(times)}
    if deduplicate:
        faults["repeat an earlier one"] = frame.duplicated().to_numpy()
    if drop_loops:
        faults["go from an actor to itself"] = senders == receivers
    dropped = np.zeros(len(frame), bool)
    for reason, faulty in faults.items():
        if count := int((faulty & ~dropped).sum()):
            logger.warning("Dropped %s that %s.", counted(count, "row"), reason)
        dropped |= faulty
    kept = np.flatnonzero(~dropped)
    return frame.iloc[kept[np.argsort(times[kept], kind="stable")]].reset_index(drop=True)
