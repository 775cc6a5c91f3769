"""Text files whose fields are split by commas, semicolons, tabs, bars or spaces."""

import csv
import gzip
import io
import itertools
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from longmix.errors import LongmixError
from longmix.files._grid import HEADER_ROWS, SPACE, Grid, best_header, is_footnote, trimmed
from longmix.files._request import Columns, Options, logger

DELIMITERS = ",;\t|"
LONGEST_FIELD = 2**31 - 1
BLOCK = 2**24  # bytes that Arrow parses before it listens for Ctrl-C; no row may be longer


def _text(path: Path, encoding: str | None) -> str:
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    if not data:
        return ""
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise LongmixError(f"{path} is not {encoding}: {error}. Change --encoding.") from None
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    if not str(decoded.original_encoding).startswith("utf"):
        logger.warning(
            f"{path} is not Unicode, and is read as {decoded.original_encoding}. If its labels "
            "look wrong, name another encoding, as in --encoding cp1251."
        )
    return decoded.unicode_markup or ""


def _split(line: str, delimiter: str) -> list[str]:
    fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [field.strip(SPACE) for field in fields]


def _header(text: str, wanted: Columns, path: Path) -> tuple[int, int, str, list[str]]:
    """Its row, where it ends in the text, its delimiter and its names."""
    lines = list(itertools.islice(io.StringIO(text[:2_000_000], newline=""), HEADER_ROWS))
    ends = [0, *itertools.accumulate(map(len, lines))]

    def rows(delimiters: str) -> Any:
        for delimiter in delimiters:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for number, fields in enumerate(reader, 1):
                names = [field.strip(SPACE) for field in fields]
                yield (number, ends[reader.line_num], delimiter), names

    place, names = best_header(rows(DELIMITERS), wanted)
    if not wanted.locate(names):
        spaced = best_header(rows(" "), wanted)
        if len(wanted.locate(spaced[1])) >= max(len(wanted.required), 2):
            place, names = spaced
    if not any(names):
        raise LongmixError(f"{path} is empty. Check that it was saved whole.")
    if len(wanted.locate(names)) < len(wanted.names) and text[:1000].count("\0") > 20:
        raise LongmixError(
            f"{path} is not plain text. Give it the extension of its format, such as .xlsx, or "
            "name its encoding, as in --encoding utf-16-le."
        )
    return place[0], place[1], place[2], names


def read_delimited(path: Path, wanted: Columns, options: Options) -> Grid:
    csv.field_size_limit(LONGEST_FIELD)
    text = _text(path, options.encoding)
    above, start, delimiter, header = _header(text, wanted, path)
    wanted.positions(header, path)
    body = text[start:].encode()
    del text
    first = re.match(rb"[^\r\n]*", body)[0].decode()  # type: ignore[index]
    if len(fields := _split(first, delimiter)) == len(header) + 1:
        # Either every row ends in a delimiter, or R has written row names without a heading.
        named = first.startswith('"') and fields[-1]
        header = ["", *header] if named else header if fields[-1] else [*header, ""]

    uneven: dict[int, list[str]] = {}

    def set_aside(row: Any) -> str:
        uneven[above + row.number] = _split(row.text, delimiter)
        return "skip"

    names = [str(at) for at in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        _check_quotes(body.decode(), delimiter, above, path)
        raise
    size = len(table) + len(uneven)
    if b'"' in body and max(body.count(b"\n"), body.count(b"\r")) > size:
        _check_quotes(body.decode(), delimiter, above, path)
    cells = [trimmed(column.combine_chunks()) for column in table.columns]
    if b'"' in body and f'{delimiter} "'.encode() in body:  # to Arrow, these quotes are text
        cells = [pc.replace_substring_regex(column, r'^"(.*)"$', r"\1") for column in cells]
    rows = np.arange(above + 1, above + 1 + size)
    if uneven:
        _even_out(uneven, header, int(rows[-1]), delimiter, options, path)
        aside = np.isin(rows, list(uneven))
        order = np.argsort(np.concatenate([rows[~aside], rows[aside]]), kind="stable")
        cells = [
            pa.concat_arrays([column, pa.array(more, pa.string())]).take(order)
            for column, more in zip(cells, zip(*uneven.values(), strict=True), strict=True)
        ]
    return Grid(header, cells, rows, delimiter)


def _check_quotes(body: str, delimiter: str, above: int, path: Path) -> None:
    """A quote that is never closed would swallow the rows after it."""
    lines, done = io.StringIO(body, newline=""), 0
    try:
        for _ in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            done += 1
    except csv.Error:
        raise LongmixError(
            f"A quote in row {above + done + 1} of {path} is not closed at the end of its field. "
            "Close it, or remove it."
        ) from None


def _even_out(
    uneven: dict[int, list[str]],
    header: list[str],
    last: int,
    delimiter: str,
    options: Options,
    path: Path,
) -> None:
    """Pad or cut rows where nothing can have slipped into another column. Refuse the others."""
    width = len(header)
    named = max(at for at, name in enumerate(header) if name) + 1
    for row, fields in uneven.items():
        empty = not any(fields) or row in options.skip_rows
        note = row > last - len(uneven) - 2 and is_footnote(fields, width)
        short = len(fields) < named and not (options.all_rows or note)
        if not empty and (short or any(fields[width:])):
            remedy = (
                "Complete it, or give --all-rows if its last fields are just empty."
                if short
                else f"Put quotes around values that hold {delimiter!r}."
            )
            raise LongmixError(
                f"Row {row} of {path} has {len(fields)} fields, but the header has {named}. "
                f"{remedy} To leave it out, give --skip-rows {row}."
            )
        uneven[row] = (fields + [""] * width)[:width]
