"""One model for each of many responses."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from longmix import LongmixError, registry
from longmix.design import Design, build
from longmix.errors import counted, quoted
from longmix.parameters import Floats
from longmix.spec import Model, Spec, choose_approximation
from longmix.tables import Table, by_label, column_names, read_table
from longmix_many._engine import Template, fit_all, with_column
from longmix_many._quantities import Tests
from longmix_many._results import ManyFits

TRIES = 20  # responses that may be refused before the model itself is


def fit_many(
    formula: str,
    data: Any,
    responses: Any,
    *,
    contrasts: Any = None,
    df: str | None = None,
    vcov: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    plugins: Iterable[str] | None = None,
    **options: Any,
) -> ManyFits:
    """Fit a formula to each response, as `longmix.fit` would, sharing all that they have in common.

    Args:
        formula: the first name on its left side stands for each response in turn, as y does in
            "y ~ time + (1 | id)" or "binomial(y, total) ~ time".
        data: a pandas, polars or pyarrow table.
        responses: names of its columns; or a table or array with a column for each response and a
            row for each row of `data`. A response may have missing values of its own.
        contrasts: as in `Fit.contrast`, to estimate in place of the coefficients.
        df, vcov: as in `Fit.tidy`.
        n_jobs, progress: as for `longmix_resampling.seeded_map`.
        plugins, options: as in `longmix.fit`.
    """
    with selected(plugins):
        model = Model.of(Spec.of(formula, options))
        name = stand_in(model)
        table = predictors(model, data, name)
        labels, values = _read(responses, data, table)
        design = _design(model, table, name, values)
        direct = model.formula.response.plain and not (model.response_term or reads(model, name))
        template = Template(design, Tests.of(design, contrasts, df, vcov), None if direct else name)
        fits = ManyFits(labels, template, fit_all(template, values, n_jobs, progress))
    fits.warn()
    return fits


def selected(plugins: Iterable[str] | None) -> contextlib.AbstractContextManager[Any]:
    """With the z tests that a single fit has built in."""
    names = [plugins] if isinstance(plugins, str) else plugins
    return contextlib.nullcontext() if names is None else registry.only(*names, "df.normal")


def stand_in(model: Model) -> str:
    """The first column that the left side reads."""
    names = model.response_sources if model.response_term else model.formula.response.variables
    derived = {term.name: term.variables[0] for term in model.derived}
    if not names:
        raise LongmixError("The left side of the formula names no column. Write it as 'y ~ ...'.")
    return derived.get(names[0], names[0])


def reads(model: Model, name: str) -> bool:
    """Whether the model reads a column for more than its response, as lag(y, t | id) does."""
    derived = [source for term in model.derived for source in term.variables]
    return name in (*model.needed(fitting=False), *derived, model.spec.weights)


def predictors(model: Model, data: Any, name: str) -> Table:
    """The columns that the model reads, besides the one named."""
    return read_table(data, [column for column in model.columns if column != name])


def _read(responses: Any, data: Any, table: Table) -> tuple[pd.Index, Floats]:
    """Their labels, and their values on the table's rows."""
    if isinstance(responses, pd.Series) and responses.dtype.kind in "fiub":
        responses = responses.to_frame()
    if isinstance(responses, str):
        responses = [responses]
    source = responses
    if isinstance(responses, pd.DataFrame):
        labels = responses.columns
    elif hasattr(responses, "columns"):
        labels = pd.Index(column_names(responses))
    elif isinstance(responses, np.ndarray) and responses.ndim == 2:
        labels = pd.RangeIndex(responses.shape[1])
    else:
        given = list(responses) if isinstance(responses, Iterable) else [responses]
        if not all(isinstance(name, str) for name in given):
            raise LongmixError(
                "responses must be names of columns, or a table or two-dimensional array with a "
                "column for each response."
            )
        labels, source = pd.Index(given), data
        if isinstance(data, pd.DataFrame) and labels.isin(data.columns).all():
            source = data[given]
    if labels.empty:
        raise LongmixError("There are no responses. Give at least one.")
    if labels.has_duplicates:
        raise LongmixError(
            f"The responses {quoted(labels[labels.duplicated()].unique())} occur more than once. "
            "Give each a name of its own."
        )
    if len(source) != len(table):
        flipped = " Transpose them." if len(labels) == len(table) else ""
        raise LongmixError(
            f"The responses have {counted(len(source), 'row')}, and the data {len(table):,}. Give "
            f"a column for each response, and a row for each row of the data.{flipped}"
        )
    if isinstance(source, pd.DataFrame) and isinstance(data, pd.DataFrame):
        source = by_label(source, table.index, "responses=")
    return labels, _numbers(source, labels)


def _numbers(source: Any, labels: pd.Index) -> Floats:
    if isinstance(source, np.ndarray):
        if source.dtype.kind in "fiub":
            return np.asarray(np.ma.filled(source.astype(float, copy=False), np.nan))
        source = pd.DataFrame(source)
    if isinstance(source, pd.DataFrame) and source.shape[1] == len(labels):
        if all(dtype.kind in "fiub" for dtype in set(source.dtypes)):
            return source.to_numpy(float, na_value=np.nan)
        source, labels = source.set_axis(labels.map(str), axis=1), labels.map(str)
    table = read_table(source, labels)
    return np.array([table.numbers(name, "A response") for name in labels]).T


def _design(model: Model, table: Table, name: str, values: Floats) -> Design:
    """On every row that any response has. One of them stands in, with its gaps filled."""
    seen, refusals = ~np.isnan(values), []
    counts, somewhere = seen.sum(axis=0), seen.any(axis=1)
    spread = np.unique(np.linspace(0, len(counts) - 1, TRIES).astype(int))
    for at in dict.fromkeys([counts.argmax(), *spread[counts[spread] > 0]]):
        own = values[:, at]
        filled = np.where(somewhere & ~seen[:, at], np.fmin.reduce(own), own)
        try:
            design = build(model, with_column(table, name, filled))
        except LongmixError as error:
            refusals.append(error)
        else:
            if model.penalty is None:
                choose_approximation(model.spec.approximation, design.kind)
            return design
    raise refusals[0]
