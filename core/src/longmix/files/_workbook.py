"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from longmix.errors import LongmixError, quoted
from longmix.files._grid import HEADER_ROWS, SPACE, Grid, best_header, trimmed
from longmix.files._request import Columns, Options

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def _as_text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        return f"{cell.days} days {datetime.timedelta(0, cell.seconds, cell.microseconds)}"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _table_in(sheet: Any, wanted: Columns) -> tuple[int, list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=HEADER_ROWS)
    texts = ([_as_text(cell).strip(SPACE) for cell in row] for row in rows)
    return best_header(enumerate(texts, 1), wanted)


def _ods_merges(path: Path, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and last cell of each merged range, as calamine gives them for other formats."""
    with zipfile.ZipFile(path) as bundle:
        content = bundle.read("content.xml")
    if not re.search(rb'number-rows-spanned="(?!1")', content):
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    table, top = next(own for own in tables if own.get(f"{_TABLE}name") == sheet), 0
    for row in table.iter(f"{_TABLE}table-row"):
        left = 0
        for cell in row:
            if (height := count(cell, "rows-spanned")) > 1:
                yield (top, left), (top + height - 1, left)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def read_workbook(path: Path, wanted: Columns, options: Options) -> Grid:
    """From the one sheet that has the columns."""
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    about = [own for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
    names = [own.name for own in about if own.visible == SheetVisibleEnum.Visible]
    if options.sheet is not None:
        if options.sheet not in (every := [own.name for own in about]):
            raise LongmixError(
                f"{path} has no sheet '{options.sheet}'. Give --sheet one of {quoted(every, 20)}."
            )
        names = [options.sheet]
    is_ods = path.suffix.lower() == ".ods"
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names}
    tables = {name: _table_in(sheet, wanted) for name, sheet in sheets.items() if sheet.height}
    if not any(header for _, header in tables.values()):
        raise LongmixError(f"{path} is empty. Check that it was saved whole.")
    found = {name: len(wanted.locate(header)) for name, (_, header) in tables.items()}
    best = [name for name, count in found.items() if count == max(found.values())]
    above, header = tables[best[0]]
    wanted.positions(header, path)
    if len(best) > 1:
        raise LongmixError(
            f"The sheets {quoted(best)} of {path} all have these columns. Choose one with --sheet."
        )
    sheet = sheets[best[0]]
    body = sheet.to_python(skip_empty_area=False)[above:]
    # A cell merged downwards, as an id beside its visits, holds its value in each row.
    merges = _ods_merges(path, best[0]) if is_ods else sheet.merged_cell_ranges
    for (top, left), (bottom, _) in merges:
        if top >= above and left < len(header):
            for row in body[top - above + 1 : bottom - above + 1]:
                row[left] = body[top - above][left]
    cells, stored = [], {}
    for at, column in enumerate(zip(*body, strict=True) if body else [()] * len(header)):
        stored[at] = np.array([c if type(c) in (float, int) else np.nan for c in column], float)
        text = [cell if type(cell) is str else _as_text(cell) for cell in column]
        cells.append(trimmed(pa.array(text, pa.string())))
    return Grid(header, cells, np.arange(above + 1, above + 1 + len(body)), stored=stored)
