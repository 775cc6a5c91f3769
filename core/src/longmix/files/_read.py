"""From a file of any format to the columns that a model needs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from longmix.errors import LongmixError, quoted
from longmix.files._request import Columns, Options
from longmix.files._typed import STATISTICAL, read_parquet, read_statistical
lazy from longmix.files._column import ColumnReader
lazy from longmix.files._delimited import read_delimited
lazy from longmix.files._grid import data_rows
lazy from longmix.files._numbers import Numbers
lazy from longmix.files._workbook import read_workbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")


def read(
    path: str | os.PathLike[str], wanted: Columns, options: Options | None = None
) -> pd.DataFrame:
    """The wanted columns of a file, whose extension names its format; "-" is standard input.

    Rows are labelled with their number in the file, so that messages point there.
    """
    path, options = Path(path), options or Options()
    suffix = path.suffix.lower()
    _check_options(wanted, options, suffix)
    if suffix in (*PARQUET, *STATISTICAL):
        with _opening(path):
            typed = (read_parquet if suffix in PARQUET else read_statistical)(path, wanted, options)
        numbers = Numbers(options.decimal)
        frame = pd.DataFrame(
            {n: ColumnReader(n, wanted, options, numbers).typed(own) for n, own in typed.items()}
        )
        frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
        return frame[~frame.index.isin(options.skip_rows)] if options.skip_rows else frame

    read_grid = read_workbook if suffix in WORKBOOKS else read_delimited
    with _opening(path):
        grid = read_grid(path, wanted, options)
    used = wanted.positions(grid.header, path)
    grid = data_rows(grid, used, options, path)
    written = [
        text.filter(np.isnan(grid.stored[at])) if grid.stored else text
        for at, text in enumerate(grid.cells)
    ]
    numbers = Numbers(options.decimal, grid.delimiter, written)
    columns = {
        name: ColumnReader(name, wanted, options, numbers).text(grid.cells[at], grid.stored.get(at))
        for name, at in used.items()
    }
    return pd.DataFrame(columns, pd.Index(grid.rows, name="row"), copy=False)


@contextlib.contextmanager
def _opening(path: Path) -> Iterator[None]:
    """Each library has its own errors for a damaged file."""
    try:
        yield
    except LongmixError, MemoryError, ImportError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise LongmixError(
                f"{path} cannot be opened: {error.strerror}. Check the path."
            ) from None
        if path.is_file() and not path.stat().st_size:
            raise LongmixError(f"{path} is empty. Check that it was saved whole.") from None
        raise LongmixError(
            f"{path} cannot be read as a {path.suffix or 'text'} file: {error}. Check that it is "
            "whole, has no password, and has the extension of its format."
        ) from error


def _check_options(wanted: Columns, options: Options, suffix: str) -> None:
    named = {"--levels": options.levels, "--labels": options.labels, "--numbers": options.numbers}
    for option, names in named.items():
        if unused := [name for name in names if name not in wanted.names]:
            raise LongmixError(
                f"{option} names {quoted(unused)}, which the model does not use. It uses "
                f"{quoted(wanted.names, 20)}."
            )
    if both := [name for name in options.numbers if name in (*options.levels, *options.labels)]:
        raise LongmixError(f"{quoted(both)} cannot be both numbers and labels. Choose one.")
    if options.sheet is not None and suffix not in WORKBOOKS:
        raise LongmixError("--sheet is for workbooks, and this file is none. Remove it.")
    if options.catalog is not None and suffix != ".sas7bdat":
        raise LongmixError("--catalog is for .sas7bdat files, and this file is none. Remove it.")
