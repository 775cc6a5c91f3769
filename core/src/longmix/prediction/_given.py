"""Observed rows as evidence, at known coefficients and covariance parameters."""

from typing import Any

import attrs
import numpy as np

from longmix import archive
from longmix._tables import read_table
from longmix.design import Design, Matrix
from longmix.design._response import add_response, learn_response
from longmix.errors import LongmixError, quoted
from longmix.interfaces import Response
from longmix.prediction._estimates import (
    Estimates,
    mean_columns,
    mean_parts,
    noise_variance,
    rows_of,
)
from longmix.prediction._evidence import Evidence
from longmix.prediction._latent import Latent, Terms, latent_terms, take, total
from longmix.prediction._replay import Needs, on_rows, replay


def read_given(design: Design, estimates: Estimates, data: Any) -> Design:
    """The design on the rows of new subjects, with NaN where a response is missing."""
    given = replay(design, estimates, data, Needs(estimates.labels, True, True))
    if archive.has_rows(design):
        sizes = {frozenset(grouping.columns): grouping.size for grouping in design.groupings}
        known = [own.codes < sizes[frozenset(own.columns)] for own in given.groupings]
        if (repeated := np.logical_and.reduce(known)).any():
            raise LongmixError(
                f"given= is for new subjects, but the fit knows those of "
                f"{given.used.describe(repeated)}, which might be counted twice. Leave them out: "
                "they are conditioned on already. To add visits to a known subject, pass all its "
                "rows under a new id."
            )
    response = _response(design, data)
    rows = given.used.rows
    return attrs.evolve(given, response=response if rows is None else response.take(rows))


def _response(design: Design, data: Any) -> Response:
    """On every row, with the fit's labels and transforms."""
    model, fitted, terms = design.model, design.response, design.model.formula.response
    alone = attrs.evolve(
        model,
        spec=attrs.evolve(model.spec, weights=None, cluster=None),
        formula=attrs.evolve(model.formula, predictors=()),
        predictors={},
        derived=(),
    )
    table = add_response(alone, read_table(data, alone.columns))
    used = table.without(table.incomplete(terms.variables))
    if not len(used):
        raise _nothing_observed(fitted.name)
    source = design.used
    if not (terms.plain or archive.has_rows(design)):
        learned = Matrix.learn(terms, used, finite=False).encoding.transform_state
        source = source if learned else used  # np.log(y) needs no fitted row, as scale(y) does
    response = learn_response(alone, used, (fitted, source))
    at = np.full(len(table), -1)
    at[used.positions] = np.arange(len(used))
    spread = response.take(at)
    return attrs.evolve(spread, values=np.where(at < 0, np.nan, spread.values))


def _nothing_observed(name: str) -> LongmixError:
    return LongmixError(
        f"No row of given= has a value of '{name}' and a positive weight. Pass the rows that were "
        "observed, or leave given= out."
    )


def condition(
    estimates: Estimates, given: Design, fitted: Evidence | None = None, new: Terms | None = None
) -> Evidence:
    """The given rows, and those of the fitted ones that are linked to them or to the new ones."""
    mean = total(list(mean_parts(given, estimates).values()), given.n_obs)
    weights = np.ones(given.n_obs) if given.weights is None else given.weights
    rows = np.flatnonzero(~np.isnan(given.response.values + weights))
    if not len(rows):
        raise _nothing_observed(given.response.name)
    if np.isnan(mean[rows]).any():
        raise LongmixError(
            f"The fit cannot estimate the mean of given='s {given.used.describe(np.isnan(mean))}: "
            "it saw no such combination of predictors. Leave those rows out."
        )
    noise = noise_variance(given, estimates)[rows]
    columns = rows_of(mean_columns(given), rows)
    terms = take(latent_terms(given, estimates, estimates.labels), rows)
    if estimates.noise is None and estimates.linear:
        _refuse_repeats(given, rows, [terms[label] for label in estimates.residual])
    solved = np.zeros(len(rows))
    evidence = Evidence(given, estimates, terms, solved, lambda: noise, columns.__getitem__)
    if fitted is not None and new is not None:
        evidence = fitted.joined(evidence, new)
    response, family = given.response.take(rows), given.model.family
    if estimates.arguments is None:
        if response.bounded.any():
            raise LongmixError(
                "With serial residuals or nested effects, given= cannot hold censored values, "
                f"as in {given.used.describe(given.response.bounded)}. Add that subject to the "
                "data, and fit again."
            )
        return evidence.observing(response.values - mean[rows])
    arguments = estimates.arguments(attrs.evolve(given, weights=None))
    arguments = on_rows(family, arguments, given.n_obs, rows)
    weighted = family.weighted(weights[rows], arguments)
    expand = family.expansion(response, **(weighted or arguments))
    if (outcomes := family.outcomes(response, **arguments)) is not None:
        possible = np.isfinite(expand(mean[rows], 0)[0])
        if not possible.all():
            faulty = np.isin(np.arange(given.n_obs), rows[~possible])
            raise LongmixError(
                f"The fit saw no row in the category of given='s {given.used.describe(faulty)}. "
                f"Move them to one of {quoted(outcomes, 12)} that it saw, or leave them out."
            )
    return evidence.at_mode(expand, mean[rows], np.ones(len(rows)) if weighted else weights[rows])


def _refuse_repeats(given: Design, rows: Any, residual: list[Latent]) -> None:
    keys: list[Any] = [key for term in residual for key in (term.codes, term.times)]
    order = np.lexsort(keys)
    repeated = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
    if repeated.any():
        faulty = np.isin(np.arange(given.n_obs), rows[order[1:][repeated]])
        raise LongmixError(
            f"A subject has one residual at each time, but given= repeats a time in "
            f"{given.used.describe(faulty)}. Keep one row for each, or fit with nugget=True."
        )
