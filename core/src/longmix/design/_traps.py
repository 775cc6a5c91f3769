"""What a caller's table would make a model misread."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from longmix._formula import Terms
from longmix._tables import Table
from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats

if TYPE_CHECKING:
    from longmix.design._build import Design
    from longmix.design._matrix import Matrix


def _saved(table: Table) -> bool:
    """A saved fit must open as it was made, whatever its formula."""
    return any(column.origin == "saved" for column in table.columns.values())


def check_terms(terms: Terms, table: Table) -> None:
    """Before they are evaluated, since some must not even run."""
    if not _saved(table):
        if terms.refusals:
            raise LongmixError(terms.refusals[0])
        _refuse_logical_sums(terms, table)


def check_matrix(matrix: Matrix, table: Table) -> None:
    if not _saved(table):
        _refuse_shared_state(matrix)
        _refuse_reordered_comparisons(matrix, table)


def check_design(design: Design) -> None:
    if not _saved(design.table):
        _refuse_namesakes(design)
        _refuse_collected_order(design)
        _require_held_intercept(design)


def _require_held_intercept(design: Design) -> None:
    """Through it the latent terms answer to the uncertainty of the family's own intercepts."""
    model, latent = design.model, design.random or design.serial or design.spanning
    if model.family.absorbs_intercept and latent and not design.holds_intercept:
        raise LongmixError(
            f"The {model.family_name} family has its own intercepts, and holds the formula's at 0. "
            "Remove the 0 or -1."
        )


def _refuse_namesakes(design: Design) -> None:
    """The solver knows a column by its name, and formulaic calls 2:x just x."""
    matrices = design.fixed, *design.predictors.values(), *(b.effects for b in design.written)
    known: dict[str, Floats | float] = {"Intercept": 1.0}
    for matrix in matrices if any(matrix.encoding for matrix in matrices) else ():
        for name, column in zip(matrix.names, matrix.columns, strict=True):
            if (other := known.setdefault(name, column)) is not column and np.any(other != column):
                raise LongmixError(
                    f"Two different columns of the model would be called '{name}'. Rename the "
                    "table's column of that name, or write a multiple of it as I(2 * x)."
                )


def _refuse_reordered_comparisons(matrix: Matrix, table: Table) -> None:
    """reference= moves a level to the front, where it would count as the lowest."""
    for name in matrix.reference:
        column, own = table[name], f"`?{re.escape(name)}`?"
        compared = rf"(?<!\w){own} ?([<>]|\.between)|[<>]=? ?{own}(?!\w)"
        moved = column.kind == "ordered" and not matrix.levels[name].equals(column.labelled()[1])
        if moved and re.search(compared, matrix.terms.text):
            raise LongmixError(
                f"reference= changes the order of '{name}', which '{matrix.terms.text}' "
                "compares. Compute the comparison as a column of the table."
            )


def _refuse_shared_state(matrix: Matrix) -> None:
    """formulaic keeps what scale(`CD4+`) learns under scale(CD4_), as it does for `CD4-`."""
    calls = " ".join(matrix.encoding.transform_state)
    known: dict[str, str] = {}
    for name in matrix.terms.variables if calls else ():
        key = re.sub(r"\W", "_", name)
        if (other := known.setdefault(key, name)) != name and key in calls:
            raise LongmixError(
                f"{quoted([other, name])} differ only in symbols, so a transform such as "
                "scale() would take one for the other. Rename one of them."
            )


def _refuse_logical_sums(terms: Terms, table: Table) -> None:
    """In NumPy, True + True is True; in pandas, -True is False."""
    for text, columns in terms.sums:
        if all(table[name].kind == "boolean" for name in columns):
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
        dictionary = column.kind == "category" and column.origin == "foreign"
        if labels is None or not dictionary or times.scale in ("label", "row"):
            continue
        met = pd.unique(column.values[column.values >= 0])
        backward = pd.Series(times.given).groupby(block.cells.codes).diff().lt(0).any()
        if backward and len(labels) > 2 and np.array_equal(met, np.arange(len(labels))):
            raise LongmixError(
                f"{block.term.label} needs to know the order of the visits, but the dictionary of "
                f"'{block.term.time}' only lists them as they first occur ({quoted(labels)}). Use "
                "numbers, or a dictionary with ordered=True."
            )
