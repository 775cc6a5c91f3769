"""missing_x=: what becomes of the rows that lack a predictor."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import Fit, LongmixError
from longmix.design import Design
from longmix.errors import counted, listing, quoted
from longmix.parameters import Floats
from longmix.results import Section
from longmix.solver import single_threaded_blas
from longmix.spec import Model
from longmix.tables import Column, Table

CHOICES = ("cca", "error", "mean", "reg")
SWEEPS = 10
RIDGE = 1e-10  # of a variance, for collinear predictors


@attrs.frozen
class Filled:
    """How many values of each predictor were filled in."""

    method: str
    counts: dict[str, int]

    def sections(self) -> Sequence[Section]:
        return []

    def notes(self) -> Sequence[str]:
        what = listing(f"{counted(count, 'value')} of {n}" for n, count in self.counts.items())
        return [
            f"missing_x='{self.method}' filled in {what}. They are taken as known, so standard "
            "errors are too small; pool fits of multiply imputed tables to allow for that."
        ]


@attrs.frozen
class MissingCovariates:
    order: ClassVar[int] = 0

    def fill(self, model: Model, table: Table) -> dict[str, Column]:
        method, names = model.spec.options["missing_x"], _covariates(model, table)
        if not isinstance(method, str) or method not in CHOICES:
            raise LongmixError(f"missing_x={method!r} is not known. Choose from {quoted(CHOICES)}.")
        gaps = {name: mask for name in names if (mask := table[name].missing()) is not None}
        if method == "cca" or not gaps:
            return {}
        if method == "error":
            where = listing(f"'{name}' in {table.describe(mask)}" for name, mask in gaps.items())
            raise LongmixError(
                f"Predictors are missing: {where}. Fill them in, or use missing_x='cca' to drop "
                "those rows, or 'mean' or 'reg' to impute."
            )
        if empty := [name for name, mask in gaps.items() if mask.all()]:
            raise LongmixError(f"There is no value in {quoted(empty)}. Leave it out of the model.")
        for name in names:
            if (infinite := np.isinf(table[name].values)).any():
                where = table.describe(infinite)
                raise LongmixError(f"'{name}' is infinite in {where}. Correct or empty those rows.")
        return _fill(table, names, gaps, SWEEPS if method == "reg" else 0)

    def __call__(self, design: Design, proceed: Callable[[Design], Fit], /) -> Fit:
        fit = proceed(design)
        found = Filled(design.model.spec.options["missing_x"], dict(design.filled))
        details = {**fit.details, "missing_x": found}
        return attrs.evolve(fit, details=details) if found.counts else fit


def _covariates(model: Model, table: Table) -> list[str]:
    """The caller's columns among the predictors, but for ids and the times of serial terms."""
    formula = model.formula
    grouped: list[Any] = [*formula.random, *formula.serial, *formula.terms]
    placed = {name for term in grouped for name in term.group or ()}
    placed |= {term.time for term in formula.serial} | {term.name for term in model.derived}
    names = model.needed(fitting=False)
    return [name for name in names if name not in placed and table[name].kind != "time"]


def _fill(
    table: Table, names: list[str], gaps: dict[str, NDArray[np.bool_]], sweeps: int
) -> dict[str, Column]:
    """From means, by regressing each incomplete predictor in turn on the others.

    A factor is its indicators, and ends at the level whose indicator is largest.
    """
    blocks = [_indicators(table[name]) for name in names]
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    spans = dict(zip(names, map(slice, edges, edges[1:], strict=False), strict=True))
    values = np.hstack(blocks)
    for name, mask in gaps.items():
        values[mask, spans[name]] = values[~mask, spans[name]].mean(axis=0)
    if sweeps:
        centre, sd = values.mean(axis=0), np.where(np.ptp(values, axis=0), values.std(axis=0), 1)
        scaled = np.column_stack([(values - centre) / sd, np.ones(len(values))])
        with single_threaded_blas():
            _regress(scaled, [(spans[name], mask) for name, mask in gaps.items()], sweeps)
        for name, mask in gaps.items():
            at = spans[name]
            values[mask, at] = scaled[mask, at] * sd[at] + centre[at]
    return {name: _column(table[name], values[:, spans[name]], mask) for name, mask in gaps.items()}


def _regress(values: Floats, gaps: list[tuple[slice, NDArray[np.bool_]]], sweeps: int) -> None:
    """In place, on standardized columns. Their cross-products follow the rows that change.

    As in EM, a filled value brings its residual variance into the other columns' regressions.
    Without that, the sweeps would make the columns collinear where few rows are complete.
    """
    gram, unknown = values.T @ values, np.zeros(values.shape)
    for at, mask in gaps:
        unknown[mask, at] = values[~mask, at].var(axis=0)
    totals = np.asarray(unknown.sum(axis=0)) + RIDGE * len(values)
    for _ in range(sweeps):
        moved = 0.0
        for at, mask in gaps:
            rows, others = values[mask], np.r_[: at.start, at.stop : len(gram)]
            known = gram - rows.T @ rows + np.diag(totals - unknown[mask].sum(axis=0))
            slopes = np.linalg.solve(known[np.ix_(others, others)], known[others, at])
            left = (known[at, at] - known[at, others] @ slopes).diagonal().clip(0) / (~mask).sum()
            filled, before = rows[:, others] @ slopes, rows[:, at].T @ rows
            moved = max(moved, np.abs(filled - rows[:, at]).max())
            values[mask, at] = rows[:, at] = filled
            gram[at] += filled.T @ rows - before
            gram[:, at] = gram[at].T
            totals[at] += (left - unknown[mask, at]).sum(axis=0)
            unknown[mask, at] = left
        if moved <= 1e-6:
            break


def _indicators(column: Column) -> Floats:
    if column.levels is None:
        return column.values[:, None].copy()
    return (column.values[:, None] == np.arange(len(column.levels))).astype(float)


def _column(old: Column, block: Floats, mask: NDArray[np.bool_]) -> Column:
    if old.levels is not None:
        return attrs.evolve(
            old, values=np.where(mask, block.argmax(axis=1), old.values).astype(np.int32)
        )
    if old.kind == "boolean":
        return attrs.evolve(old, values=(block[:, 0] > 0.5) * 1.0)
    return Column("number", block[:, 0])
