"""Long case-control data as one row for each event and one of its controls."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from longmix import LongmixError, LongmixWarning
from longmix.errors import check_count, quoted
from longmix.tables import column_names, read_table
from longmix_rem._layout import (
    EVENTNET_ROLES,
    INDICATORS,
    find_indicator,
    group,
    read_indicator,
    stratum_keys,
)
from longmix_rem._log import as_frame, as_names

BOOKKEEPING = ("EVENT", "INTEGER_TIME", "TIME_POINT", "TIME_UNIT", "EVENT_INTERVAL")


def widen_case_control(
    data: Any,
    case: str | None = None,
    stratum: str | None = None,
    covariates: str | Sequence[str] | None = None,
    control_index: int = 1,
    keep_ids: bool = True,
) -> pd.DataFrame:
    """`stratum`, and for each covariate `x_ev`, `x_nv` and, if it is numeric, `d_x`.

    `rem` does not need this, and makes better use of long data with several controls.

    Args:
        data: long case-control data.
        case: the indicator; by default `event`, `IS_OBSERVED` or `case`.
        stratum: as in `rem`.
        covariates: by default the numeric and date columns, but for eventnet's bookkeeping.
        control_index: which control of each stratum to keep, counted from 1. Strata without it,
            or without exactly one event, are dropped with a warning.
        keep_ids: whether to add `sender_ev`, `sender_nv`, `receiver_ev` and `receiver_nv`.
    """
    check_count("control_index", control_index, 1)
    frame, names = as_frame(data), column_names(data)
    case = case or find_indicator(frame)
    if case is None:
        raise LongmixError(
            f"No column marks events with 1 and controls with 0. Tried {quoted(INDICATORS)}; "
            "name it with case=."
        )
    stratum = stratum or ("stratum" if "stratum" in names else None)
    ids = {
        role: name for role, own in EVENTNET_ROLES.items() for name in (own, role) if name in names
    }
    if covariates is None:
        skipped = {case, stratum, *BOOKKEEPING, *ids.values()}
        covariates = [n for n in names if n not in skipped and frame[n].dtype.kind in "fiubM"]
    covariates = as_names(covariates)
    table = read_table(frame, [case, *([stratum] if stratum else []), *covariates])
    indicator = read_indicator(table, case)
    keys = stratum_keys(table, stratum, case, indicator)
    blank = keys.missing()
    rows = np.flatnonzero(~np.isnan(indicator) & (True if blank is None else ~blank))
    order, start = group(keys.take(rows))
    rows = rows if order is None else rows[order]

    events, controls = rows[indicator[rows] == 1], rows[indicator[rows] == 0]
    events_before = np.concatenate([[0], np.cumsum(indicator[rows] == 1)])[start]
    controls_before = start - events_before
    usable = (np.diff(events_before) == 1) & (np.diff(controls_before) >= control_index)
    if not usable.all():
        message = (
            f"{(~usable).sum():,} of {len(usable):,} strata lack exactly one event, or control "
            f"number {control_index}, and were dropped. rem() takes long data as it is."
        )
        if not usable.any():
            raise LongmixError(message)
        warnings.warn(message, LongmixWarning, stacklevel=2)
    event = events[events_before[:-1][usable]]
    control = controls[controls_before[:-1][usable] + control_index - 1]

    wide = {"stratum": keys.take(event).to_pandas()}
    for name, column in ((ids if keep_ids else {}) | {name: name for name in covariates}).items():
        values = frame[column].array
        wide[f"{name}_ev"], wide[f"{name}_nv"] = values.take(event), values.take(control)
        if name in covariates and values.dtype.kind in "fiub":
            numbers = table.numbers(name, "A covariate")
            wide[f"d_{name}"] = numbers[event] - numbers[control]
    return pd.DataFrame(wide)
