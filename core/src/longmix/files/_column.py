"""One column's cells as numbers, dates or labels."""

from __future__ import annotations

import re
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from longmix._labels import canonical, folded, lookalikes
from longmix._tables import EXACT
from longmix.errors import LongmixError, quoted
from longmix.files._dates import looks_like_dates, read_dates
from longmix.files._grid import flags, trimmed
from longmix.files._numbers import Numbers
from longmix.files._request import Columns, Options
from longmix.parameters import Floats

# Missing among numbers, but labels among labels. SAS and Stata have .a to .z.
_NO_NUMBER = "(?i:none|na|n[.]a[.]|nan|null|n/a|-{1,3}|[\u2013\u2014]|[.][a-z_])"
_WHOLE = r"-?(?:0|[1-9]\d{0,14})(?:[.,]0+)?|\d(?:\.\d+)?[eE]\+\d\d?"
_ROUNDED = r"\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|[2-9]\d)"
_PADDED = r"^0\d"


def _narrowest(values: Floats) -> Any:
    """Whole numbers as integers, so that levels are named 1 and not 1.0."""
    blank = np.isnan(values)
    filled = np.where(blank, 0, values) if blank.any() else values
    if np.abs(filled).max(initial=0) >= EXACT or (filled != np.rint(filled)).any():
        return values
    whole = filled.astype(np.int64)
    return pd.arrays.IntegerArray(whole, blank) if blank.any() else whole


def _spread(values: Any, codes: NDArray[Any]) -> Any:
    return pd.array(values).take(codes, allow_fill=True)


def _distinct(text: pa.Array) -> tuple[NDArray[Any], pd.Index]:
    """Codes, with -1 for missing, and labels. Canonically equal ones are one."""
    encoded = text.dictionary_encode()
    codes, labels = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary
    if not flags(pc.string_is_ascii(labels)).all() and (composed := canonical(labels.to_pylist())):
        merged, unique = pd.factorize(pd.Index(composed))
        return np.append(merged, -1)[codes], unique
    return codes, pd.Index(labels.to_pandas())


@attrs.frozen(eq=False)
class ColumnReader:
    name: str
    wanted: Columns
    options: Options
    numbers: Numbers

    def typed(self, column: pd.Series[Any]) -> Any:
        """From a file that declares types, where text stays text unless told otherwise."""
        name, options = self.name, self.options
        if self.wanted.is_copied(name):
            return column.array
        content = pd.api.types.infer_dtype(column, skipna=True)
        if content in ("floating", "integer") and not (column.dropna().abs() >= EXACT).any():
            values = column.to_numpy(float, True, np.nan)
            column = pd.Series(_narrowest(self._blanked(values)))
        elif content == "date":
            column = pd.to_datetime(column)
        elif content == "time":
            column, content = column.map(str, na_action="ignore"), "string"
        if content != "string" and not self._is_declared():
            return column.array
        text = pa.array(column.astype("string").array, pa.string(), from_pandas=True)
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        parsed = name in (*options.numbers, *self.wanted.verbatim)
        return self.text(trimmed(text), parse=parsed)

    def text(self, text: pa.Array, stored: Floats | None = None, *, parse: bool = True) -> Any:
        """From trimmed cells. `stored` has the values of those that a workbook holds as numbers."""
        name, wanted, options = self.name, self.wanted, self.options
        if wanted.is_copied(name):
            return text.to_pandas().array
        if (blank := pc.is_in(text, pa.array(options.blanks, pa.string()))).true_count:
            text = pc.if_else(blank, None, text)
        if text.null_count == len(text):
            return np.full(len(text), np.nan)
        if self._is_declared():
            return self._declared(*_distinct(text))
        if name in wanted.dates:
            codes, labels = _distinct(text)
            return _spread(read_dates(name, labels, options.date_format), codes)
        if name in wanted.ids and name not in options.numbers:
            return self._ids(*_distinct(text), parse=parse)
        if parse and (values := self._numbers(text, stored)) is not None:
            return values
        return self._words(*_distinct(text))

    def _is_declared(self) -> bool:
        return self.name in (*self.options.levels, *self.options.labels, *self.wanted.known)

    def _blanked(self, values: Floats) -> Floats:
        """--missing -99 also means -99.0."""
        if not self.options.missing:
            return values
        codes = pd.to_numeric(list(self.options.missing), errors="coerce")
        return np.where(np.isin(values, codes), np.nan, values)

    def _numbers(self, text: pa.Array, stored: Floats | None) -> Any:
        """None if some cell is no number."""
        name, written = self.name, text
        if stored is not None:
            stored = np.where(flags(text.is_null()), np.nan, stored)
            written = pc.if_else(np.isnan(stored), text, None)
        if (values := self.numbers.plain(written)) is None:
            codes, labels = _distinct(written)
            absent = np.asarray(labels.str.fullmatch(_NO_NUMBER))
            each = self.numbers.each(name, pa.array(labels[~absent]))[0]
            if np.isnan(each).any() or (stored is None and absent.all()):
                return self._stray(text, labels[~absent][np.isnan(each)])
            values = np.full(len(labels) + 1, np.nan)
            values[:-1][~absent] = each
            values = values[codes]
        if stored is not None:
            values = np.where(np.isnan(stored), values, stored)
        if np.isnan(values).all():
            return None
        narrow = _narrowest(self._blanked(values))
        return None if self._would_merge(text, values, whole=narrow.dtype.kind == "i") else narrow

    def _stray(self, text: pa.Array, words: pd.Index) -> Any:
        """Numbers among words are written plainly, for the library to read or refuse."""
        name = self.name
        if name in self.options.numbers:
            raise LongmixError(
                f"--numbers names '{name}', which holds {quoted(words)}. Correct those cells, or "
                "declare them missing with --missing."
            )
        if name not in self.wanted.verbatim:
            return None
        codes, labels = _distinct(text)
        plain = self.numbers.limits(name, pa.array(labels, pa.string())).to_pandas()
        return _spread(plain, codes)

    def _would_merge(self, text: pa.Array, values: Floats, *, whole: bool) -> bool:
        """Whether labels such as 007 and 7, or of twenty digits, would become one number."""
        is_factor = self.name in self.wanted.factors
        if self.name in self.options.numbers or not (whole or is_factor):
            return False
        if is_factor and (np.abs(values) >= EXACT).any():
            return True
        spellings = text.unique().drop_null()
        padded = flags(pc.match_substring_regex(spellings, _PADDED)).any()
        if not padded or len(spellings) == len(np.unique(values[~np.isnan(values)])):
            return False
        if not is_factor:
            pairs = pd.Series(text.to_pandas().array, values).dropna().drop_duplicates()
            twins = pairs[pairs.index.duplicated(keep=False)].sort_index()
            raise LongmixError(
                f"'{self.name}' has {quoted(twins[:2])}, which may be one number or two labels. "
                f"Give --numbers {self.name} or --labels {self.name}."
            )
        return True

    def _ids(self, codes: NDArray[Any], labels: pd.Index, *, parse: bool) -> Any:
        """Numbers only where that loses nothing, so that they sort as numbers."""
        if (rounded := labels.str.fullmatch(_ROUNDED)).any():
            raise LongmixError(
                f"'{self.name}' has ids such as {labels[rounded][0]}, which a spreadsheet has "
                f"rounded. Export them as text, or give --labels {self.name} if they are whole."
            )
        if parse and labels.str.fullmatch(_WHOLE).all():
            values = labels.str.replace(",", ".").astype(float).to_numpy()
            if len(np.unique(values)) == labels.str.replace(r"[.,]0$", "", regex=True).nunique():
                return _narrowest(np.append(values, np.nan)[codes])
        return self._words(codes, labels)

    def _words(self, codes: NDArray[Any], labels: pd.Index) -> Any:
        name, wanted = self.name, self.wanted
        if name not in wanted.ids and (lower := labels.str.lower()).isin(["true", "false"]).all():
            truth = _spread(lower == "true", codes)
            return truth if (codes < 0).any() else truth.to_numpy(bool)
        if name in wanted.times and looks_like_dates(labels):
            return _spread(read_dates(name, labels, self.options.date_format), codes)
        if name not in wanted.verbatim and (twins := lookalikes(codes, labels)):
            raise LongmixError(
                f"'{name}' has the labels {twins}, which look like one. Spell them alike, or give "
                f"--labels {name} if they differ."
            )
        return _spread(labels, codes)

    def _declared(self, codes: NDArray[Any], labels: pd.Index) -> Any:
        name = self.name
        if name in self.wanted.known:
            return self._matched(codes, labels, self.wanted.known[name])
        factor = pd.Categorical.from_codes(codes, labels)
        if name not in self.options.levels:
            return factor.reorder_categories(labels.sort_values())
        order = list(self.options.levels[name])
        order = list(dict.fromkeys(canonical(order) or order))
        if others := [label for label in labels if label not in order]:
            raise LongmixError(
                f"--levels leaves out {quoted(others)} of '{name}'. List every level."
            )
        return factor.set_categories(order, ordered=True)

    def _matched(self, codes: NDArray[Any], labels: pd.Index, known: pd.Index) -> Any:
        """A label that spells one of a fit's levels is that level, whatever else the file holds."""
        levels = {str(level): level for level in known.tolist()}
        new = [label for label in labels.tolist() if label not in levels]
        if known.dtype.kind in "iuf":
            numbers = pd.to_numeric([label.replace(",", ".") for label in new], errors="coerce")
            spelt = zip(new, known.get_indexer(numbers).tolist(), strict=True)
            levels |= {text: known[at] for text, at in spelt if at >= 0 and _is_plain(text)}
        elif new and self.name not in self.options.labels:
            twins = dict(zip(folded(list(levels)), levels, strict=False))
            for label, key in zip(new, folded(new), strict=False):
                if key in twins and len(twins) == len(levels):
                    raise LongmixError(
                        f"'{label}' in '{self.name}' is new, but looks like '{twins[key]}' of the "
                        f"fit. Spell them alike, or give --labels {self.name} if they differ."
                    )
        merged, unique = pd.factorize(pd.Index([levels.get(own, own) for own in labels.tolist()]))
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], unique)


def _is_plain(text: str) -> bool:
    """Whether it is a number and nothing more, unlike 007 or 1E5."""
    return re.fullmatch(_WHOLE, text) is not None
