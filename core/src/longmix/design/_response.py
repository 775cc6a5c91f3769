"""The left side of a formula: one column of numbers or labels, or a plugin's response term."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix._formula import Terms
from longmix._tables import Column, Table, columns_of, read_table
from longmix.design._matrix import Matrix, reference_first
from longmix.design._panel import learn_single, single_column
from longmix.errors import LongmixError, quoted
from longmix.interfaces import Response
from longmix.parameters import Floats
from longmix.spec import Model


def _argument(given: Terms | float, table: Table, name: str) -> Floats:
    """An argument of a response term on every row; NaN where a column of it is missing."""
    role = f"An argument of {name}"
    if not isinstance(given, Terms):
        return np.full(len(table), given)
    if given.plain:
        return table.numbers(given.variables[0], role)
    dropped, values = table.incomplete(given.variables), np.full(len(table), np.nan)
    if len(complete := table.without(dropped)):
        at = slice(None) if dropped is None else ~dropped
        matrix = Matrix.learn(given, complete, finite=False)
        if given.summaries or any(matrix.encoding.transform_state.values()):
            raise LongmixError(
                f"In {name}, {given.text.removeprefix('0 + ')} depends on all the rows of its "
                "column, so the arguments would be on different scales. Use a fixed transform, "
                "such as np.log(x) or I(x / 100)."
            )
        values[at] = single_column(matrix, role)
    return values


def _holding(table: Table, name: str, response: Response) -> Table:
    """A term's response is kept as columns of the table, so that rows are dropped as any others."""
    columns = {f"{name}.{key}": values for key, values in response.columns.items()}
    columns[name] = response.values
    held = {key: Column("number", np.asarray(values, float)) for key, values in columns.items()}
    return Table({**table.columns, **held}, table.index)


def _held(table: Table, name: str) -> Response:
    own = [key for key in table.columns if key.startswith(f"{name}.")]
    return Response(name, table[name].values, {k[len(name) + 1 :]: table[k].values for k in own})


def add_response(model: Model, table: Table) -> Table:
    """The table with what the formula's response term, if any, makes of its arguments."""
    if (term := model.response_term) is None:
        return table
    name, given = model.formula.response_name, model.response_arguments
    sources = {key: getattr(argument, "variables", ()) for key, argument in given.items()}
    arguments = term.read(table, sources, lambda key, own: _argument(given[key], own, name))
    dropped = table.incomplete(column for column in model.needed() if column != name)
    checked = np.ones(len(table), bool) if dropped is None else ~dropped
    if model.spec.weights:
        checked &= table.numbers(model.spec.weights, "A weight") != 0
    with np.errstate(all="ignore"):
        requirements, response = term.requirements(**arguments), term.response(**arguments)
    for requirement, holds in requirements.items():
        if (faulty := checked & ~holds).any():
            shown = {
                row: " and ".join(f"{values[row]:g}" for values in arguments.values())
                for row in np.flatnonzero(faulty)[:10]
            }
            raise LongmixError(
                f"{name} needs {requirement}, which fails in {table.describe(faulty, shown)}. "
                "Correct those rows, or set them to missing."
            )
    return _holding(table, name, response)


def _labelled(model: Model, used: Table) -> Response | None:
    """For a family that takes labels, their codes in sorted or declared order."""
    terms, name = model.formula.response, model.formula.response_name
    if not (model.family.takes_labels and terms.plain):
        return None
    column, chosen = used[terms.variables[0]], name in model.spec.reference
    numbers = column.numbers()
    if column.kind == "boolean" and not chosen:
        return Response(name, column.values, levels=("False", "True"))
    numeric = column.levels is None or (numbers is not None and np.isin(numbers, (0, 1)).all())
    if numeric and not chosen and column.kind != "ordered":
        return None
    codes, found = column.labelled()
    seen = list(map(str, reference_first(name, found, model.spec.reference)))
    declared = column.levels if column.kind == "ordered" and column.levels is not None else ()
    levels = tuple(model.family.labels(name, seen, list(map(str, declared))))
    if chosen and levels[0] != seen[0]:
        raise LongmixError(
            f"The labels of '{name}' keep their order under the {model.family_name} family. "
            "Remove it from reference=."
        )
    values = pd.Index(levels).get_indexer(list(map(str, found))).astype(float)[codes]
    return Response(name, values, levels=levels)


def learn_response(
    model: Model, used: Table, like: tuple[Response, Table] | None = None
) -> Response:
    """On complete rows, checked against the family's support.

    `like` is a fit's response and rows, whose labels and transform then apply.
    """
    name, role = model.formula.response_name, "The response"
    terms = model.formula.response
    if model.response_term:
        response: Response | None = _held(used, name)
    elif like and (levels := like[0].levels):
        codes, found = used[terms.variables[0]].labelled()
        words = pd.to_numeric(pd.Index(levels), errors="coerce").isna().all()
        positions = words and found.isin(range(len(levels))).all()  # as `simulate` gives them
        values = np.asarray(label_codes(found if positions else found.astype(str), levels), float)
        values = values[codes]
        response = Response(name, values, levels=levels)
    else:
        response = _labelled(model, used)
    if response is None:
        if like and not terms.plain:
            matrix = learn_single(terms, like[1], role).replay(used)
        else:
            matrix = learn_single(terms, used, role)
        response = Response(name, single_column(matrix, role))
    for requirement, holds in model.family.support(response).items():
        if not holds.all():
            shown: Any = response.values
            if response.levels:
                shown = np.array(response.levels)[response.values.astype(int)]
            raise LongmixError(
                f"The {model.family_name} family needs a response that is {requirement}, but "
                f"'{name}' is not in {used.describe(~holds, shown)}. Correct those rows, or "
                "choose another family."
            )
    return response


def replayed_sources(model: Model, data: Any) -> list[str]:
    """The columns of the response term's replayed arguments, such as totals, that new rows have."""
    arguments = [model.response_arguments.get(key) for key in model.family.row_arguments]
    names = (name for given in arguments for name in getattr(given, "variables", ()))
    return [name for name in names if name in columns_of(data)]


def replay_response(model: Model, fitted: Response, used: Table) -> Response:
    """No values, and NaN for a row argument that the new rows lack."""
    columns, missing = {}, np.full(len(used), np.nan)
    for key in model.family.row_arguments:
        if (given := model.response_arguments.get(key)) is not None:
            known = all(name in used.columns for name in getattr(given, "variables", ()))
            columns[key] = _argument(given, used, fitted.name) if known else missing
    return Response(fitted.name, missing, columns, fitted.levels)


def with_values(model: Model, table: Table, fitted: Response, values: Floats) -> Table:
    """The table with other values, on the scale of `Response.values`, for its response."""
    name = fitted.name
    if model.response_term is not None:
        return _holding(table, name, model.response_term.replace(_held(table, name), values))
    column = Column("number", values)
    if fitted.levels:
        if (stray := ~np.isin(values, range(len(fitted.levels))) & ~np.isnan(values)).any():
            raise _stray(values[stray], fitted.levels)
        codes = np.nan_to_num(values, nan=-1).astype(np.int32)
        column = Column("ordered", codes, pd.Index(fitted.levels))
    return Table({**table.columns, name: column}, table.index)


def with_arguments(model: Model, table: Table, data: Any) -> Table:
    """The table with the response term's columns taken from another, row by row."""
    given = read_table(data, model.response_sources)
    if len(given) != len(table) or (
        isinstance(data, pd.DataFrame) and not given.index.equals(table.index)
    ):
        raise LongmixError(
            f"The new response's table must have the fitted table's {len(table):,} rows, in their "
            "order and with their labels. Give it the same index."
        )
    return add_response(model, attrs.evolve(table, columns={**table.columns, **given.columns}))


def label_codes(response: Any, levels: tuple[str, ...]) -> Any:
    """A new response of labels as their codes; numbers are codes already."""
    series = response if isinstance(response, pd.Series) else pd.Series(np.asarray(response))
    if series.dtype.kind in "fiub":
        return response
    codes = series.astype(str).map({label: float(code) for code, label in enumerate(levels)})
    if (stray := codes.isna() & series.notna()).any():
        raise _stray(series[stray], levels)
    return codes if series is response else codes.to_numpy()


def _stray(values: Iterable[Any], levels: tuple[str, ...]) -> LongmixError:
    return LongmixError(
        f"The new response holds {quoted(dict.fromkeys(values))}. Give the labels "
        f"{quoted(levels, 12)}, or their positions from 0."
    )
