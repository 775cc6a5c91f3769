"""What a caller's table would make a model misread. Saved fits are not judged again."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from longmix._formula import Terms
from longmix.errors import LongmixError, quoted

if TYPE_CHECKING:
    from longmix.design._build import Design


def refuse_false_intercept(design: Design) -> None:
    """The solver, penalties and tables know the constant by its name."""
    effects = (block.effects for block in design.written)
    for matrix in (design.fixed, *design.predictors.values(), *effects):
        if "Intercept" in matrix.terms.variables:
            named = zip(matrix.names, matrix.columns, strict=True)
            if any(name == "Intercept" and (column != 1).any() for name, column in named):
                raise LongmixError(
                    "'Intercept' is the name of a model's constant, but the column of that name "
                    "is not all 1. Rename it."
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
