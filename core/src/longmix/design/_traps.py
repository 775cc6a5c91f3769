"""What a caller's table would make a model misread."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from longmix._formula import Terms
from longmix._tables import Table
from longmix.design._matrix import Matrix
from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats

if TYPE_CHECKING:
    from longmix.design._build import Design
    from longmix.spec import Model


def refuse_calls(model: Model, data: Any) -> None:
    """Those that must not even run. A saved fit's have run already."""
    for terms in () if isinstance(data, Table) else _every_terms(model):
        if terms.refusals:
            raise LongmixError(terms.refusals[0])


def refuse(design: Design, data: Any) -> None:
    if isinstance(data, Table):  # longmix's own, as of a saved fit
        return
    _refuse_logical_sums(design)
    _refuse_shared_state(design)
    if any(matrix.encoding for matrix in _matrices(design)):
        _refuse_namesakes(design)
        _refuse_reordered_comparisons(design)
    if not isinstance(data, pd.DataFrame):
        _refuse_collected_order(design)


def _matrices(design: Design) -> tuple[Matrix, ...]:
    return design.fixed, *design.predictors.values(), *(b.effects for b in design.written)


def _every_terms(model: Model) -> tuple[Terms, ...]:
    formula = model.formula
    return (
        *(formula.response, formula.fixed, *formula.offsets, *model.predictors.values()),
        *(term.effects for term in formula.random),
        *(term.value for term in model.derived),
        *(argument for call in formula.terms for argument in call.arguments),
        *(given for given in model.response_arguments.values() if isinstance(given, Terms)),
    )


def _refuse_namesakes(design: Design) -> None:
    """The solver knows a column by its name, and formulaic calls 2:x just x."""
    known: dict[str, Floats | float] = {"Intercept": 1.0}
    for matrix in _matrices(design):
        for name, column in zip(matrix.names, matrix.columns, strict=True):
            if (other := known.setdefault(name, column)) is not column and np.any(other != column):
                raise LongmixError(
                    f"Two different columns of the model would be called '{name}'. Rename the "
                    "table's column of that name, or write a multiple of it as I(2 * x)."
                )


def _refuse_reordered_comparisons(design: Design) -> None:
    """reference= moves a level to the front, where it would count as the lowest."""
    for matrix in _matrices(design):
        for name in matrix.reference:
            column, own = design.used[name], f"`?{re.escape(name)}`?"
            compared = rf"(?<!\w){own} ?([<>]|\.between)|[<>]=? ?{own}(?!\w)"
            moved = column.kind == "ordered" and not matrix.levels[name].equals(
                column.labelled()[1]
            )
            if moved and re.search(compared, matrix.terms.text):
                raise LongmixError(
                    f"reference= changes the order of '{name}', which '{matrix.terms.text}' "
                    "compares. Compute the comparison as a column of the table."
                )


def _refuse_shared_state(design: Design) -> None:
    """formulaic keeps what scale(`CD4+`) learns under scale(CD4_), as it does for `CD4-`."""
    arguments = (matrix for block in design.terms for matrix in block.values)
    for matrix in (*_matrices(design), *design.offsets, *arguments):
        calls = " ".join(matrix.encoding.transform_state) if matrix.encoding else ""
        known: dict[str, str] = {}
        for name in matrix.terms.variables if calls else ():
            key = re.sub(r"\W", "_", name)
            if (other := known.setdefault(key, name)) != name and key in calls:
                raise LongmixError(
                    f"{quoted([other, name])} differ only in symbols, so a transform such as "
                    "scale() would take one for the other. Rename one of them."
                )


def _refuse_logical_sums(design: Design) -> None:
    """In NumPy, True + True is True; in pandas, -True is False."""
    logical = {name for name, column in design.table.columns.items() if column.kind == "boolean"}
    for terms in _every_terms(design.model):
        for text, columns in terms.sums:
            if logical.issuperset(columns):
                raise LongmixError(
                    f"{text} does arithmetic on values that are all True or False, which Python "
                    "takes for logic: True + True is True. To count them, multiply each by 1, as "
                    "in I(1*a + 1*b); for 'or', write I(a | b)."
                )


def _refuse_collected_order(design: Design) -> None:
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
