"""Sharing responses out among tasks, and gathering what they give."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from longmix import Fit, LongmixError
from longmix.design import Design, build
from longmix.parameters import Floats
from longmix.results import fit_design, procedures, with_stand_in
from longmix.tables import Column, Table
from longmix_many._likelihood import Positions
from longmix_many._quantities import Quantities, Tests, quantities_of
from longmix_many._together import Together, suits
from longmix_resampling import Outcomes, converged, seeded_map

# Tasks have fixed sizes, so that no result depends on the number of workers.
BATCH = 2_048  # responses fitted in step
BATCH_VALUES = 2**21
REFITS = 16  # responses refitted in a row
FEW = 4  # fewer responses than this do not repay a preparation
FAILURES = (LongmixError, np.linalg.LinAlgError, FloatingPointError)


def with_column(table: Table, name: str, values: Floats) -> Table:
    return Table({**table.columns, name: Column("number", np.array(values, float))}, table.index)


@attrs.frozen(eq=False, slots=False)
class Template:
    """A design whose response stands for any other."""

    design: Design
    tests: Tests
    column: str | None = None
    """The table's column that each response replaces, if the formula derives something from it.
    Otherwise a response is the value of the left side.
    """

    def __getstate__(self) -> dict[str, object]:
        return attrs.asdict(self, recurse=False)

    def design_for(self, response: Floats) -> Design:
        if self.column is None:
            return self.design.with_response(response)
        return build(self.design.model, with_column(self.design.table, self.column, response))

    def fit(self, response: Floats, previous: Fit | None = None) -> Fit:
        """A `previous` fit lends its preparation, unless tuning has changed its model."""
        if previous is None or self.column is not None or procedures(self.design.model):
            return fit_design(self.design_for(response))
        return previous.refit(response)

    @functools.cached_property
    def together(self) -> Together:
        return Together(self.design, self.tests)

    def used(self, responses: Floats) -> Floats:
        rows = self.design.used.rows
        return responses if rows is None else responses[rows]


@attrs.define(eq=False)
class Gathered:
    """Results by the responses' positions; NaN where one has none."""

    size: int
    values: Quantities = attrs.field(factory=dict)
    failures: dict[int, str] = attrs.field(factory=dict)
    warnings: dict[int, str] = attrs.field(factory=dict)

    def add(self, at: int | Positions, values: Quantities) -> None:
        for key, own in values.items():
            if key not in self.values:
                self.values[key] = np.full(self.size, np.nan)
            self.values[key][at] = own

    def merge(self, at: Positions, part: Gathered) -> None:
        self.add(at, part.values)
        self.failures |= {int(at[j]): text for j, text in part.failures.items()}
        self.warnings |= {int(at[j]): text for j, text in part.warnings.items()}

    def columns(self, kind: str, labels: list[str]) -> Floats:
        """(responses, labels)."""
        absent = np.full(self.size, np.nan)
        columns = [self.values.get((kind, label), absent) for label in labels]
        return np.array(columns).reshape(len(labels), self.size).T


def _in_step(template: Template, responses: Floats) -> tuple[Positions, Gathered]:
    """For responses that are missing in the same rows: those left for a refit, and the others'
    results. Aliased columns take one refit, for the words of its warning.
    """
    part, design = Gathered(responses.shape[1]), template.design
    try:
        if np.isnan(template.used(responses[:, 0])).any():
            stand_in = np.where(
                np.isnan(responses[:, 0]), np.nan, design.align(design.response.values)
            )
            template = Template(design := design.with_response(stand_in), template.tests)
        if not suits(design, template.tests):
            return np.arange(part.size), part
        settled, values = template.together.fit(template.used(responses))
    except FAILURES:  # each refit will say why
        return np.arange(part.size), part
    part.add(np.flatnonzero(settled), values)
    if design.basis.aliased and settled.any():
        warning = " ".join(template.fit(responses[:, settled.argmax()]).warnings)
        part.warnings = dict.fromkeys(np.flatnonzero(settled).tolist(), warning)
    return np.flatnonzero(~settled), part


def _one_by_one(template: Template, responses: Floats) -> Gathered:
    part, fit = Gathered(responses.shape[1]), None
    for at, response in enumerate(responses.T):
        try:
            final = fit = template.fit(response, fit)
            if not fit.converged and fit.solution.breakdown():
                final = with_stand_in(fit, template.design_for(response))
            part.add(at, quantities_of(converged(final), template.tests))
            if final.warnings:
                part.warnings[at] = " ".join(final.warnings)
        except FAILURES as error:
            part.failures[at] = str(error)
    return part


def _alike(responses: Floats) -> list[Positions]:
    """The responses, grouped by the rows in which they are missing."""
    missing = np.isnan(responses)
    if not missing.any():
        return [np.arange(responses.shape[1])]
    groups: dict[bytes, list[int]] = {}
    for at, pattern in enumerate(np.packbits(missing, axis=0).T):
        groups.setdefault(pattern.tobytes(), []).append(at)
    return [np.array(group) for group in groups.values()]


def _pieces(positions: Positions, size: int) -> Iterator[Positions]:
    return (positions[first : first + size] for first in range(0, len(positions), size))


@attrs.frozen(eq=False)
class _Piece:
    """Some of the responses. It copies them only when it is used, or sent to a worker."""

    every: Floats
    at: Positions

    def __reduce__(self) -> tuple[object, ...]:
        return _Piece, (self.values, np.arange(len(self.at)))

    @property
    def values(self) -> Floats:
        return self.every.take(self.at, axis=1)


def fit_all(template: Template, responses: Floats, n_jobs: int | None, progress: bool) -> Gathered:
    """Fit each column of a (table rows, responses) array."""
    gathered, groups = Gathered(responses.shape[1]), _alike(responses)
    running: Callable[..., Outcomes[Any]]
    running = functools.partial(seeded_map, n_jobs=n_jobs, progress=progress, label="Responses")
    if template.column is None and suits(template.design, template.tests):
        size = min(max(BATCH_VALUES // len(responses), 16), BATCH)
        batches = [at for group in groups if len(group) >= FEW for at in _pieces(group, size)]
        groups = [group for group in groups if len(group) < FEW]
        outcomes = running(
            lambda piece, _: _in_step(template, piece.values),
            [_Piece(responses, at) for at in batches],
        )
        for at, (left, part) in zip(batches, outcomes.complete(), strict=True):
            gathered.merge(at, part)
            groups.append(at[left])
    if rows := list(_pieces(np.concatenate(groups), REFITS)):
        refitted = running(
            lambda piece, _: _one_by_one(template, piece.values),
            [_Piece(responses, at) for at in rows],
        )
        for at, part in zip(rows, refitted.complete(), strict=True):
            gathered.merge(at, part)
    return gathered
