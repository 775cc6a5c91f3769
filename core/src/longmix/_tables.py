"""Private copies of a caller's columns, in one form whatever library held them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy import narwhals as nw

from longmix._labels import canonical, lookalikes
from longmix.errors import SHOWN, LongmixError, counted, listing, quoted, suggestion
from longmix.parameters import Floats

Kind = Literal["number", "integer", "boolean", "time", "text", "category", "ordered"]
EXACT = 2**53  # floats hold every whole number up to here
MAX_ROWS = 2**31 - 1


def distinct(keys: NDArray[Any], size: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Codes into the sorted distinct values of whole numbers in [0, size), and those values."""
    if size > 8 * len(keys) + 1024:
        codes, values = pd.factorize(keys, sort=True)
        return codes.astype(np.int32), values
    used = np.zeros(size, bool)
    used[keys] = True
    return (np.cumsum(used, dtype=np.int32) - 1)[keys], np.flatnonzero(used)


@attrs.frozen(eq=False)
class Column:
    """Numbers as floats with NaN, times with NaT, or labels as codes with -1."""

    kind: Kind
    values: NDArray[Any]
    levels: pd.Index | None = None
    zoned: bool | None = None
    """Whether timestamps had a zone, and so are held in UTC; None if that is not known."""
    origin: Literal["pandas", "foreign", "saved"] = "pandas"
    """What it was read from: a pandas table, one of another library, or a saved fit."""

    def missing(self) -> NDArray[np.bool_] | None:
        """None where nothing is missing."""
        if self.levels is not None:
            return self.values < 0 if self.values.min(initial=0) < 0 else None
        missing = np.isnan(self.values)
        return missing if missing.any() else None

    def take(self, rows: NDArray[np.int64]) -> Column:
        return Column(self.kind, self.values[rows], self.levels, self.zoned, self.origin)

    def numbers(self) -> Floats | None:
        """The values as floats, or None where they are text or times."""
        if self.levels is None:
            return None if self.kind == "time" else self.values
        if self.levels.dtype.kind not in "iuf":
            return None
        return np.append(self.levels.to_numpy(float), np.nan)[self.values]

    def labelled(self) -> tuple[NDArray[np.int32], pd.Index]:
        """Codes, with -1 for missing, into the values that occur, in sorted or declared order."""
        if self.kind == "integer" and len(self.values) and not np.isnan(low := self.values.min()):
            keys = self.values.astype(np.int64)
            keys -= int(low)
            codes, values = distinct(keys, int(keys.max()) + 1)
            return codes, pd.Index(values + int(low))
        if self.levels is None:
            codes, values = pd.factorize(self.values, sort=True)
            whole = {"integer": np.int64, "boolean": np.bool_}.get(self.kind)
            return codes.astype(np.int32), pd.Index(values.astype(whole) if whole else values)
        used = np.zeros(len(self.levels) + 1, bool)
        used[self.values] = True
        if used[:-1].all():
            return self.values, self.levels
        used[-1] = False
        renumbered = np.where(used, np.cumsum(used) - 1, -1).astype(np.int32)
        return renumbered[self.values], self.levels[used[:-1]]

    def refuse_lookalikes(self, name: str) -> None:
        """Refuse text whose labels probably spell one level in two ways."""
        if self.kind == "text" and (twins := lookalikes(*self.labelled())):
            raise LongmixError(
                f"'{name}' has the labels {twins}, which look like one. Spell them alike, or make "
                "the column categorical if they differ."
            )

    def to_pandas(self) -> Any:
        """An array that `read_column` reads back as this column."""
        if self.levels is not None:
            labels = pd.Categorical.from_codes(self.values, self.levels, self.kind == "ordered")
            return np.asarray(labels) if self.kind == "text" else labels
        if self.zoned:
            return pd.DatetimeIndex(self.values, tz="UTC").array
        nullable = {"integer": "Int64", "boolean": "boolean"}.get(self.kind)
        return pd.array(self.values, dtype=nullable) if nullable else self.values.copy()


@attrs.frozen(eq=False)
class Table:
    """Named columns, and the caller's labels for their rows."""

    columns: Mapping[str, Column]
    index: pd.Index
    rows: NDArray[np.int64] | None = None
    """The positions in `index` of the rows held; None for all."""

    def __len__(self) -> int:
        return len(self.index if self.rows is None else self.rows)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    @property
    def positions(self) -> NDArray[np.int64]:
        """Of the rows held, among the caller's."""
        return np.arange(len(self)) if self.rows is None else self.rows

    def incomplete(self, names: Iterable[str]) -> NDArray[np.bool_] | None:
        """The rows that lack a value in any of these columns; None if there are none."""
        masks = [mask for name in names if (mask := self[name].missing()) is not None]
        return np.logical_or.reduce(masks) if masks else None

    def without(self, dropped: NDArray[np.bool_] | None) -> Table:
        if dropped is None:
            return self
        kept = np.flatnonzero(~dropped)
        columns = {name: column.take(kept) for name, column in self.columns.items()}
        return Table(columns, self.index, kept if self.rows is None else self.rows[kept])

    def describe(self, faulty: NDArray[np.bool_], values: Any = None) -> str:
        """`3 rows (17: 2.5, 40: 0.5, 88: 6.25)`, in the caller's labels."""
        at = np.flatnonzero(faulty)
        labels = self.index[at[:SHOWN] if self.rows is None else self.rows[at[:SHOWN]]]
        items = [
            str(label) if values is None else f"{label}: {values[i]}"
            for label, i in zip(labels, at, strict=False)
        ]
        return f"{counted(len(at), 'row')} ({', '.join(items)}{', ...' * (len(at) > SHOWN)})"

    def numbers(self, name: str, role: str) -> Floats:
        """A numeric column, or a refusal that says what it was needed for."""
        column = self[name]
        numbers = column.numbers()
        if numbers is not None:
            return numbers
        found = "dates or durations"
        if column.levels is not None:
            words = column.levels[
                pd.isna(pd.to_numeric(column.levels.astype(str), errors="coerce"))
            ]
            found = f"text such as {quoted(words if len(words) else column.levels, 3)}"
        raise LongmixError(
            f"{role} must be numeric, but '{name}' holds {found}. Convert the column to numbers."
        )

    def to_pandas(self) -> pd.DataFrame:
        index = self.index if self.rows is None else self.index[self.rows]
        return pd.DataFrame(
            {name: column.to_pandas() for name, column in self.columns.items()}, index=index
        )


def _labels(kind: Kind, codes: NDArray[Any], levels: pd.Index) -> Column:
    """Blank text is missing, and canonically equal text is one label."""
    codes = codes.astype(np.int32)
    if levels.dtype.kind == "O":
        blank = np.array(
            [isinstance(level, str) and not level.strip() for level in levels.tolist()], bool
        )
        if blank.any():
            renumbered = np.append(np.where(blank, -1, np.cumsum(~blank) - 1), -1)
            codes, levels = renumbered.astype(np.int32)[codes], levels[~blank]
        if levels.inferred_type == "string" and (composed := canonical(levels.tolist())):
            merged, levels = pd.factorize(pd.Index(composed), sort=kind == "text")
            codes = np.append(merged, -1).astype(np.int32)[codes]
    return Column(kind, codes, levels)


def read_column(name: str, series: pd.Series[Any]) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _labels(
            "ordered" if dtype.ordered else "category", series.array.codes, dtype.categories
        )
    if dtype.kind in "fiub":
        plain = isinstance(dtype, np.dtype)
        values = series.to_numpy().astype(float) if plain else series.to_numpy(float, True, np.nan)
        if (
            dtype.kind in "iu"
            and max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) >= EXACT
        ):
            return _labels("text", *pd.factorize(series, sort=True))  # ids that floats would merge
        return Column(
            "number" if dtype.kind == "f" else "boolean" if dtype.kind == "b" else "integer", values
        )
    if dtype.kind == "m":
        return Column("time", pd.TimedeltaIndex(series).to_numpy(copy=True))
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        return read_column(name, series.array.__arrow_array__().to_pandas())  # a dictionary
    content = pd.api.types.infer_dtype(series, skipna=True)
    if dtype.kind == "M" or content in ("date", "datetime", "datetime64"):
        stamps = pd.DatetimeIndex(pd.to_datetime(series, utc=True)).tz_localize(None)
        first = series.iloc[int(stamps.notna().argmax())] if len(series) else None
        zoned = getattr(first, "tzinfo", None) is not None
        return Column("time", stamps.to_numpy(copy=True), zoned=zoned)
    if content in ("integer", "boolean"):
        return read_column(name, series.astype("Int64" if content == "integer" else "boolean"))
    if content in ("floating", "mixed-integer-float", "integer-na", "decimal", "empty"):
        return Column("number", series.to_numpy(float, True, np.nan))
    if content != "string":
        odd = next(
            (
                x
                for x in series.dropna()
                if not isinstance(x, str | int | float | np.integer | np.floating)
            ),
            None,
        )
        if odd is not None:
            raise LongmixError(
                f"The column '{name}' holds {type(odd).__name__} values such as {odd!r}. "
                "Convert it to numbers, text or dates."
            )
        series = series.map(str, na_action="ignore")
    return _labels("text", *pd.factorize(series, sort=True))


def _foreign_series(column: Any) -> pd.Series[Any]:
    """A narwhals column as a pandas one. polars does not need pyarrow for this."""
    if column.implementation.is_pyarrow():
        native = column.to_native()
        whole = column.dtype.is_integer()
        return native.to_pandas(integer_object_nulls=whole)
    if column.dtype == nw.Enum:
        return pd.Series(
            pd.Categorical(column.to_numpy(), list(column.dtype.categories), ordered=True)
        )
    if column.dtype.is_integer() and column.null_count():
        return pd.Series(
            pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
        )
    series = pd.Series(column.to_numpy(), copy=False)
    return series.dt.tz_localize("UTC") if getattr(column.dtype, "time_zone", None) else series


def missing_column(name: str, known: list[str]) -> LongmixError:
    return LongmixError(
        f"The table has no column '{name}'.{suggestion(name, known)} Its columns are "
        f"{listing(known, 20)}; put `backticks` around a name with spaces or symbols."
    )


def _open(data: Any) -> tuple[Any, pd.Index, list[Any]]:
    """Something to take columns from, the row labels and the column labels."""
    if isinstance(data, pd.DataFrame):
        return data, data.index, data.columns.tolist()
    try:
        frame = nw.from_native(data, eager_only=True)
    except (TypeError, ValueError) as error:
        raise LongmixError(
            "data must be a pandas, polars or pyarrow table with distinct column names, not "
            f"this {type(data).__name__}. Wrap it in pandas.DataFrame(...), or collect a lazy "
            "table first."
        ) from error
    return frame, pd.RangeIndex(len(frame)), frame.columns


def column_names(data: Any) -> list[str]:
    """Of a pandas, polars or pyarrow table: those that a formula can name."""
    return [name for name in _open(data)[2] if isinstance(name, str)]


def columns_of(data: Any) -> Collection[str]:
    """The column labels of any kind of table; none for what is no table."""
    if isinstance(data, Table | pd.DataFrame):
        return data.columns
    return getattr(data, "column_names", None) or getattr(data, "columns", ())


def read_table(data: Any, names: Iterable[str]) -> Table:
    """Copy the named columns of a pandas, polars or pyarrow table."""
    if isinstance(data, Table):  # private already
        for name in (names := list(names)):
            if name not in data.columns:
                raise missing_column(name, list(data.columns))
        index = data.index if data.rows is None else data.index[data.rows]
        return Table({name: data[name] for name in names}, index)
    frame, index, available = _open(data)
    if not 0 < len(index) <= MAX_ROWS:
        raise LongmixError(
            f"The table has {counted(len(index), 'row')}. Give it between 1 and {MAX_ROWS:,}."
        )
    columns = {}
    for name in dict.fromkeys(names):
        if name not in available:
            if name in index.names:
                raise LongmixError(
                    f"'{name}' is in the table's index, and not a column. Pass data.reset_index()."
                )
            raise missing_column(name, [str(label) for label in available])
        if available.count(name) > 1:
            raise LongmixError(
                f"The table has {available.count(name)} columns named '{name}'. Rename all but one."
            )
        if frame is data:
            columns[name] = read_column(name, frame[name])
        else:
            column = read_column(name, _foreign_series(frame[name]))
            columns[name] = attrs.evolve(column, origin="foreign")
    return Table(columns, index)


def by_label[Labelled: ("pd.Series[Any]", pd.DataFrame)](
    given: Labelled, index: pd.Index, name: str, *, of_any_rows: bool = False
) -> Labelled:
    """Values for the rows of a table, matched by label; NaN for a row that they lack.

    With `of_any_rows` they may have other rows too, and must have all of these.
    """
    if given.index.equals(index):
        return given
    inner, outer = (index, given.index) if of_any_rows else (given.index, index)
    if not (given.index.is_unique and outer.is_unique and inner.isin(outer).all()):
        raise LongmixError(
            f"{name} has other row labels than the table. Give it the table's index, or pass "
            ".to_numpy() to match by position."
        )
    return given.reindex(index)
