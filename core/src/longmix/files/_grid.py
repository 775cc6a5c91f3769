"""Cells as a spreadsheet shows them: finding the header, and the rows that are not data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from longmix.errors import LongmixError
from longmix.files._request import Columns, Options, logger

HEADER_ROWS = 200  # how far down the header may stand
EDGE = 20  # how many of the last rows may be totals and footnotes
SAMPLE = 2_000
SPACE = " \t\r\n\0\xa0\u2007\u200b\u202f\u3000\ufeff"
_NUMBER = re.compile(r"\W{0,2}\d[\d.,:/'\s-]*(?:[eE][-+]?\d+)?\W?")
_TOTAL = re.compile(
    r"(?:(?:grand|sub|overall)[ -]?)?(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt|"
    r"gesamtergebnis|mean|average|mittelwert|moyenne|median|итого|合計|合计):?",
    re.IGNORECASE,
)


@attrs.frozen(eq=False)
class Grid:
    """The cells below a header, as trimmed text."""

    header: Sequence[str]
    cells: Sequence[pa.Array]
    rows: NDArray[np.int64]
    """Each row's number in a spreadsheet."""
    delimiter: str = ""
    stored: Mapping[int, NDArray[np.float64]] = attrs.field(factory=dict)
    """By column: the cells that a workbook stores as numbers, with NaN for the others."""

    def keep(self, kept: NDArray[np.bool_]) -> Grid:
        if kept.all():
            return self
        mask = pa.array(kept)
        return attrs.evolve(
            self,
            cells=[column.filter(mask) for column in self.cells],
            rows=self.rows[kept],
            stored={at: numbers[kept] for at, numbers in self.stored.items()},
        )

    def row(self, at: int) -> list[str]:
        return [column[at].as_py() for column in self.cells]

    def is_unique(self, column: int, text: str) -> bool:
        return pc.sum(pc.equal(self.cells[column], text)).as_py() == 1


def flags(mask: Any) -> NDArray[np.bool_]:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def trimmed(cells: pa.Array) -> pa.Array:
    """Without spaces around the text. A column of printable ASCII without any is not copied."""
    characters = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    return cells if characters.min(initial=127) > ord(" ") else pc.utf8_trim(cells, SPACE)


def best_header(rows: Iterable[tuple[Any, list[str]]], wanted: Columns) -> tuple[Any, list[str]]:
    """The first row that names the most wanted columns; of those, the one with most cells."""
    best: tuple[Any, list[str]] = None, []
    most, possible = (0, 0), len(wanted.names)
    for row in rows:
        if (merit := (len(wanted.locate(row[1])), sum(map(bool, row[1])))) > most:
            best, most = row, merit
        if merit[0] == possible and merit[1] > 1:
            break
    return best


def data_rows(grid: Grid, used: Mapping[str, int], options: Options, path: Path) -> Grid:
    """Without empty rows and footnotes. A row that may or may not be data is refused."""
    filled = np.zeros(len(grid.rows), bool)
    for column in grid.cells:
        filled |= flags(pc.not_equal(column, ""))
        if filled.all():
            break
    if options.skip_rows:
        filled &= ~np.isin(grid.rows, list(options.skip_rows))
    grid = grid.keep(filled)
    if not options.all_rows:
        grid = _without_repeated_header(_without_footnotes(grid), used)
    if not len(grid.rows):
        raise LongmixError(f"{path} has a header but no rows. Check that it was saved whole.")
    if not options.all_rows and (found := _units(grid) or _total(grid)):
        row, kind, text = found
        raise LongmixError(
            f"Row {row} of {path} looks like {kind} ('{text}') and not like data. Leave it out "
            f"with --skip-rows {row}, or keep it with --all-rows."
        )
    return grid


def is_footnote(cells: Sequence[str], width: int) -> bool:
    """Whether a row at the table's end holds only a remark, or the end of a Markdown block."""
    filled = [cell for cell in cells if cell]
    if len(filled) != 1:
        return False
    return filled[0] in ("```", "~~~", "\x1a") or (width > 1 and " " in filled[0])


def _without_footnotes(grid: Grid) -> Grid:
    end = size = len(grid.rows)
    while end > max(size - EDGE, 0) and is_footnote(cells := grid.row(end - 1), len(grid.header)):
        at, text = next((at, text) for at, text in enumerate(cells) if text)
        if not grid.is_unique(at, text):
            break
        end -= 1
        logger.warning(f"Row {grid.rows[end]} ('{text[:40]}') is left out as a footnote.")
    return grid.keep(np.arange(size) < end)


def _without_repeated_header(grid: Grid, used: Mapping[str, int]) -> Grid:
    """As where files were joined. One with other columns is left for the refusal of its words."""
    first = next(iter(used.values()))
    kept = ~flags(pc.equal(grid.cells[first], grid.header[first]))
    for at in np.flatnonzero(~kept).tolist():
        kept[at] = grid.row(at) != list(grid.header)
    return grid.keep(kept)


def _units(grid: Grid) -> tuple[int, str, str] | None:
    """A first row with no number, and a word of its own above a column of numbers."""
    first = grid.row(0)
    if len(grid.rows) < 3 or any(_NUMBER.fullmatch(text) for text in first):
        return None
    for at, text in enumerate(first):
        if text and text not in Options().blanks and grid.is_unique(at, text):
            below = [cell for cell in grid.cells[at][1:50].to_pylist() if cell]
            if sum(bool(_NUMBER.fullmatch(cell)) for cell in below) > len(below) / 2:
                return int(grid.rows[0]), "a row of units or descriptions", text
    return None


def _total(grid: Grid) -> tuple[int, str, str] | None:
    """One of the last rows, which alone starts with such a word."""
    for row in range(max(len(grid.rows) - EDGE, 1), len(grid.rows)):
        cells = enumerate(grid.row(row))
        at, text = next(((a, t) for a, t in cells if t and not _NUMBER.fullmatch(t)), (0, ""))
        if _TOTAL.fullmatch(text) and grid.is_unique(at, text):
            return int(grid.rows[row]), "a summary", text
    return None
