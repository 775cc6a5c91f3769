"""What a caller's table would make a model misread. Saved fits are not judged again."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from longmix._formula import Terms
from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats

if TYPE_CHECKING:
    from longmix.design._build import Design


def refuse_namesakes(design: Design) -> None:
    """The solver knows a column by its name, and formulaic calls 2:x just x."""
    effects = (block.effects for block in design.written)
    matrices = design.fixed, *design.predictors.values(), *effects
    if all(matrix.encoding is None for matrix in matrices):
        return
    known: dict[str, Floats | float] = {"Intercept": 1.0}
    for matrix in matrices:
        for name, column in zip(matrix.names, matrix.columns, strict=True):
            if (other := known.setdefault(name, column)) is not column and (other != column).any():
                raise LongmixError(
                    f"Two different columns of the model would be called '{name}'. Rename the "
                    "table's column of that name, or write a multiple of it as I(2 * x)."
                )


def refuse_logical_sums(design: Design) -> None:
    """In NumPy, True + True is True; in pandas, -True is False."""
    model, formula = design.model, design.model.formula
    for terms in (
        *(formula.response, formula.fixed, *formula.offsets, *model.predictors.values()),
        *(term.effects for term in formula.random),
        *(term.value for term in model.derived),
        *(argument for call in formula.terms for argument in call.arguments),
        *(given for given in model.response_arguments.values() if isinstance(given, Terms)),
    ):
        for text, columns in terms.sums:
            if all(design.table[name].kind == "boolean" for name in columns):
                raise LongmixError(
                    f"{text} does arithmetic on values that are all True or False, which Python "
                    "takes for logic: True + True is True. To count them, multiply each by 1, as "
                    "in I(1*a + 1*b); for 'or', write I(a | b)."
                )


def refuse_collected_order(design: Design) -> None:
    """Arrow lists a dictionary's labels as it meets them, which may not be the visits' order."""
    for block in design.serial:
        times, column = block.times, design.table[block.term.time]
        labels = times.clock.labels
        if labels is None or column.kind != "category" or times.scale in ("label", "row"):
            continue
        met = pd.unique(column.values[column.values >= 0])
        backward = pd.Series(times.given).groupby(block.cells.codes).diff().lt(0).any()
        if backward and len(labels) > 2 and np.array_equal(met, np.arange(len(labels))):
            raise LongmixError(
                f"{block.term.label} needs to know the order of the visits, but the dictionary of "
                f"'{block.term.time}' only lists them as they first occur ({quoted(labels)}). Use "
                "numbers, or a dictionary with ordered=True."
            )
