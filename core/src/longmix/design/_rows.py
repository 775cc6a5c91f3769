"""Which rows of a table a model can use."""

import numpy as np

from longmix import registry
from longmix._tables import Table
from longmix.errors import LongmixError, counted, listing
from longmix.spec import Model


def complete_rows(table: Table, names: list[str]) -> Table:
    used = table.without(table.incomplete(names))
    if not len(used):
        gaps = {
            name: int(mask.sum()) for name in names if (mask := table[name].missing()) is not None
        }
        raise LongmixError(
            "No row has a value in every column that the model uses: of "
            f"{counted(len(table), 'row')}, "
            f"{listing(f'{name!r} lacks {count:,}' for name, count in gaps.items())}. Fill or "
            "leave out those columns."
        )
    return used


def fill(model: Model, table: Table) -> tuple[Table, dict[str, int]]:
    """The table after any procedure's `fill`, and how many values each changed column lacked."""
    counts: dict[str, int] = {}
    for option in model.spec.options:
        if own := getattr(registry.get("option", option), "fill", None):
            columns = own(model, table)
            counts |= {name: int(table.incomplete([name]).sum()) for name in columns}  # type: ignore[union-attr]
            table = Table({**table.columns, **columns}, table.index)
    return table, counts


def usable_rows(model: Model, table: Table) -> tuple[Table, int]:
    used, name = complete_rows(table, model.needed()), model.spec.weights
    if name is None:
        return used, 0
    weights = used.numbers(name, "A weight")
    if not (valid := (weights >= 0) & (weights < np.inf)).all():
        raise LongmixError(
            f"The weights '{name}' are negative or infinite in {used.describe(~valid, weights)}. "
            "Give a positive weight, or 0 to leave a row out."
        )
    zero = weights == 0
    if zero.all():
        raise LongmixError(
            f"The weights '{name}' are all 0, which leaves no row to fit. Give positive weights."
        )
    return used.without(zero if zero.any() else None), int(zero.sum())
