"""How a table holds case-control data: long or wide, its indicator and its strata."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import counted
from longmix.native import sort_rows
from longmix.parameters import Floats
from longmix.tables import Column, Table, column_names, read_table
from longmix_rem._log import code_actors
from longmix_rem._strata import Positions

INDICATORS = ("event", "IS_OBSERVED", "case")
EVENTNET_ROLES = {"sender": "SOURCE", "receiver": "TARGET"}
_WORDS = {"0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0}


def _as_indicator(column: Column) -> Floats:
    """0, 1, or NaN for a blank. Whatever else it holds stays some other number."""
    if (numbers := column.numbers()) is not None:
        return numbers
    if column.levels is None:
        return np.full(len(column.values), -1.0)
    known = [_WORDS.get(str(level).strip().lower(), -1.0) for level in column.levels]
    return np.array([*known, np.nan])[column.values]


def _is_other(values: Floats) -> NDArray[np.bool_]:
    return (values != 0) & (values != 1) & ~np.isnan(values)


def read_indicator(table: Table, name: str) -> Floats:
    values = _as_indicator(table[name])
    if (other := _is_other(values)).any():
        raise LongmixError(
            f"'{name}' must be 1 for an event and 0 for a control, but is neither in "
            f"{table.describe(other, table[name].to_pandas())}. Recode it, or name another "
            "column with case=."
        )
    return values


def find_indicator(data: Any, candidates: tuple[str, ...] = INDICATORS) -> str | None:
    """The first of these columns that marks both events and controls."""
    names = column_names(data)
    for name in filter(names.__contains__, candidates):
        values = _as_indicator(read_table(data, [name])[name])
        if (values == 0).any() and (values == 1).any() and not _is_other(values).any():
            return name
    return None


def stratum_keys(table: Table, stratum: str | None, case: str, indicator: Floats) -> Column:
    """Each row's stratum. A blank cell inherits the one above it."""
    if stratum is None:
        return Column("integer", _blocks(table, case, indicator))
    column = table[stratum]
    if (blank := column.missing()) is None:
        return column
    return column.take(np.maximum.accumulate(np.where(blank, 0, np.arange(len(blank)))))


def _blocks(table: Table, case: str, indicator: Floats) -> Floats:
    """Each event opens a stratum. Rows in another order would give a wrong fit without a sign."""
    remedy = "Name the column that groups each event with its controls, with stratum=."
    blank = np.isnan(indicator)
    if blank.any():
        empty = [column.missing() for column in table.columns.values()]
        filled = blank & ~np.all([blank & False if own is None else own for own in empty], axis=0)
        if filled.any():
            raise LongmixError(
                f"'{case}' is blank in {table.describe(filled)}, so the strata cannot be told "
                f"from the order of the rows. {remedy}"
            )
    known = indicator[~blank]
    sizes = np.diff(np.flatnonzero(known == 1), append=len(known))
    if len(known) and known[0] == 0:
        raise LongmixError(
            f"Without stratum=, each event must be followed by its controls, but the first row "
            f"has {case} = 0. {remedy}"
        )
    counts = np.bincount(sizes, minlength=3)
    if counts[1] > 1 and 2 * counts[2:].max() < len(sizes):
        raise LongmixError(
            f"Without stratum=, each event must be followed by its controls, but {counts[1]:,} of "
            f"the {counted(len(sizes), 'event')} are followed by none, and the others by up to "
            f"{sizes.max() - 1:,}. {remedy}"
        )
    return np.cumsum(indicator == 1, dtype=float)


def group(keys: Column) -> tuple[Positions | None, Positions]:
    """The order that sorts complete keys (None if they are sorted), and where each key starts."""
    values = keys.values
    if (values[1:] >= values[:-1]).all():
        changes = np.flatnonzero(values[1:] != values[:-1]) + 1
        return None, np.concatenate([[0], changes, [len(values)]])
    codes, levels = keys.labelled()
    return sort_rows(codes, len(levels))


def stacked(first: Column, second: Column) -> Column:
    """One column after the other, with their labels merged."""
    if first.levels is None and second.levels is None:
        if (first.kind == "time") == (second.kind == "time"):
            kind = first.kind if first.kind == second.kind else "number"
            return Column(kind, np.concatenate([first.values, second.values]))
    elif first.levels is not None and first.levels.equals(second.levels):
        return Column(first.kind, np.concatenate([first.values, second.values]), first.levels)
    if (first.levels is None) != (second.levels is None) and "time" not in (
        first.kind,
        second.kind,
    ):
        codes, ids = code_actors([first, second])
        return Column("text", np.concatenate(codes), ids)
    both = pd.concat([pd.Series(column.to_pandas()) for column in (first, second)])
    return read_table(pd.DataFrame({"both": both}), ["both"])["both"]
