"""Writing a table so that no text in it can become a spreadsheet's formula."""

import io
import os
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.csv

from longmix.archive import replacing
from longmix.errors import LongmixError

WRITTEN = (".csv", ".tsv", ".xlsx", ".parquet")
SHEET_ROWS = 2**20 - 1
_FORMULA = "^(?:\\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r])"
_NUMBER = r"[-+]?\d+(?:\.\d+)?"


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """With labels of any type as text, or as the numbers that they all are."""
    columns = {}
    for name, column in table.items():
        if column.dtype.kind == "O":
            column = column.astype(object).infer_objects()
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            column = column.dt.tz_convert(None)  # UTC, as a workbook has no zones
        textual = column.dtype.kind in "Om"
        columns[str(name)] = column.astype("string") if textual else column
    return pd.DataFrame(columns)


def _defused(text: Any) -> Any:
    """An apostrophe in front makes a cell text."""
    risky = text.str.contains(_FORMULA)
    return text.mask(risky.fillna(False) & ~text.str.fullmatch(_NUMBER).fillna(False), "'" + text)


def as_csv(table: pd.DataFrame, delimiter: str = ",") -> bytes:
    """UTF-8, with all text in quotes."""
    table = _plain(table)
    for name in table.select_dtypes("string"):
        table[name] = _defused(table[name])
    for name in table.select_dtypes("datetime"):
        table[name] = table[name].astype("string")
    names = _defused(pd.Series(table.columns, dtype="string")).tolist()
    written = pa.Table.from_pandas(table, preserve_index=False).rename_columns(names)
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(written, buffer, pyarrow.csv.WriteOptions(delimiter=delimiter))
    return buffer.getvalue()


def _as_workbook(table: pd.DataFrame) -> bytes:
    if len(table) > SHEET_ROWS:
        raise LongmixError(f"A sheet holds {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="xlsxwriter") as writer:
        sheet = writer.book.add_worksheet("longmix")
        # XlsxWriter would otherwise make formulas of =1 and {=1}, and links of addresses.
        sheet.add_write_handler(
            str, lambda own, *cell: own.write_string(*cell) if cell[2] else own.write_blank(*cell)
        )
        _plain(table).to_excel(writer, sheet_name="longmix", index=False)
    return buffer.getvalue()


def write(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """In the format of the extension, without the index. A failure leaves an old file whole."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in WRITTEN:
        raise LongmixError(f"{path} cannot be written. End its name in {', '.join(WRITTEN)}.")
    if suffix == ".parquet":
        content = _plain(table).to_parquet(index=False)
    elif suffix == ".xlsx":
        content = _as_workbook(table)
    else:
        content = as_csv(table, "," if suffix == ".csv" else "\t")
        if not content.isascii():
            content = "\ufeff".encode() + content  # or Excel takes it for the local encoding
    with replacing(path) as file:
        file.write(content)
