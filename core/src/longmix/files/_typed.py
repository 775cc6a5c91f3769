"""Files that declare their columns' types: Parquet, SAS, SPSS and Stata."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow.parquet
lazy import pyreadstat

from longmix._labels import MANY
from longmix.errors import LongmixError, listing
from longmix.files._request import Columns, Options, logger

STATISTICAL = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
}


def _own_names(header: list[str], wanted: Columns, path: Path) -> dict[str, str]:
    found = wanted.positions([name.strip() for name in header], path)
    return {name: header[at] for name, at in found.items()}


def read_parquet(path: Path, wanted: Columns, options: Options) -> dict[str, pd.Series[Any]]:
    with path.open("rb") as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        names = _own_names(file.schema_arrow.names, wanted, path)
        table = file.read(list(names.values()))
    return {name: table[own].to_pandas(integer_object_nulls=True) for name, own in names.items()}


def read_statistical(path: Path, wanted: Columns, options: Options) -> dict[str, pd.Series[Any]]:
    path.open("rb").close()  # for the system's own reason, if it cannot be opened
    suffix = path.suffix.lower()
    reader = getattr(pyreadstat, STATISTICAL[suffix])
    given = {"encoding": options.encoding} if options.encoding and suffix != ".por" else {}
    names = _own_names(reader(path, metadataonly=True, **given)[1].column_names, wanted, path)
    frame, about = reader(path, usecols=list(names.values()), **given)
    labels = dict(about.variable_value_labels)
    if catalog := options.catalog or (suffix == ".sas7bdat" and _catalog_beside(path)):
        formats = pyreadstat.read_sas7bcat(catalog, **given)[1].value_labels
        labels |= {n: formats[f] for n, f in about.variable_to_label.items() if f in formats}
    columns = {}
    for name, own in names.items():
        column = frame[own].infer_objects()
        if column.dtype.kind == "f":
            column = column.mask(column.isin(pd.to_numeric(options.blanks, errors="coerce")))
        elif suffix == ".por" and column.astype("string").str.contains("\ufffd").any():
            raise LongmixError(
                f"'{name}' has letters that a portable file cannot hold, so different labels may "
                "have become one. Save the data as .sav."
            )
        as_codes = name in (*options.numbers, *wanted.ids, *wanted.verbatim)
        if own in labels and not wanted.is_copied(name):
            column = _labelled(name, column, labels[own], options, as_codes=as_codes)
        columns[name] = column
    return columns


def _catalog_beside(path: Path) -> Path | None:
    places = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    return next((place for place in places if place.is_file()), None)


def _labelled(
    name: str,
    column: pd.Series[Any],
    labels: Mapping[Any, str],
    options: Options,
    *,
    as_codes: bool,
) -> pd.Series[Any]:
    """A factor in the order of its codes. Unused codes between used ones keep visits apart."""
    column = column.mask(column.isin([c for c, text in labels.items() if text in options.missing]))
    found = sorted(column.dropna().unique().tolist())
    if as_codes or not (labelled := [code for code in found if code in labels]):
        return column
    if len(found) - len(labelled) > max(MANY, 2 * len(labelled)):
        raise LongmixError(
            f"'{name}' holds {len(found):,} different numbers, of which only "
            f"{listing(f'{_code(c)} ({labels[c]!r})' for c in labelled)} have value labels. Give "
            f"--missing {_code(labelled[-1])} for a code that means missing, or --numbers {name}."
        )
    alike = [code for code in labels if isinstance(code, str) == isinstance(found[0], str)]
    codes = sorted({*found, *(code for code in alike if found[0] < code < found[-1])})
    texts = [labels.get(code, "").strip() or _code(code) for code in codes]
    times = collections.Counter(texts)
    texts = [f"{t} ({_code(c)})" if times[t] > 1 else t for t, c in zip(texts, codes, strict=True)]
    logger.warning(f"'{name}' is a factor of its value labels; --numbers {name} uses its codes.")
    positions = pd.Index(codes).get_indexer(column).astype(np.int32)
    return pd.Series(pd.Categorical.from_codes(positions, texts, ordered=True))


def _code(code: Any) -> str:
    return str(code).removesuffix(".0")
