"""The fitted covariance and correlation between one subject's visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix.design import Design
from longmix.errors import quoted
from longmix.tables import Column, Table
from longmix_inference._checks import check_rows, check_variable, public
from longmix_inference._noted import Noted
from longmix_inference._rows import MAX_BLOCK, RowCovariance, replayed
from longmix_inference._variables import (
    Setting,
    check_at,
    combinations,
    held_note,
    is_factor,
    setting,
)


def visit_column(design: Design, time: str | None) -> str | None:
    """`time`, or else the time of the serial terms, or else the variable of any random slopes."""
    if time is not None:
        check_variable(time, list(design.used.columns), "the model")
        return time
    found = {block.term.time for block in design.serial}
    found = found or {name for block in design.random for name in block.term.effects.variables}
    if len(found) > 1:
        raise LongmixError(
            "The model does not say which column holds the visits. Pass time= with one of "
            f"{quoted(sorted(found), 12)}."
        )
    return found.pop() if found else None


@public
def covariance(
    fit: Fit, *, time: str | None = None, at: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """The covariance of a subject's responses, with every random and serial term, at a weight of 1.

    Args:
        time: the column of the visits, where the model does not say.
        at: the visits, and values for whatever else the covariance depends on. Covariates are
            otherwise at their means, and each level of a factor gets its own block of rows.
    """
    return _by_visit(fit, time, at, scaled=False)


@public
def correlation(
    fit: Fit, *, time: str | None = None, at: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """As `covariance`, scaled to a diagonal of 1."""
    return _by_visit(fit, time, at, scaled=True)


def _by_visit(fit: Fit, time: str | None, at: Any, *, scaled: bool) -> pd.DataFrame:
    check_rows(fit, "The covariance by visit")
    design, solution = fit.design, fit.solution
    time, terms = visit_column(design, time), solution.solver.covariance
    matrices = [block.effects for block in design.random]
    matrices += [terms.dispersion.matrix] if terms.dispersion else []
    strata = [block.term.strata for block in design.serial if block.term.strata]
    names = [*strata, *(name for matrix in matrices for name in matrix.terms.variables)]
    names += [name for block in design.serial for name in (block.term.by, block.term.time) if name]
    names = [*dict.fromkeys(name for name in names if name != time), *filter(None, [time])]
    at = check_at(at, names, "the covariance")
    settings = {
        name: setting(
            design.used[name],
            name,
            at.get(name),
            factor=name in strata or is_factor(design, name, matrices),
            varied=name == time,
        )
        for name in names
    }
    if time is None:  # all rows of a subject are alike, so two stand for any
        time = "(row)"
        settings[time] = Setting(pd.Index([1, 2]), Column("number", np.zeros(2)), factor=True)
    positions, visits = combinations(settings), settings[time].labels.rename(time)
    if len(visits) > MAX_BLOCK:
        raise LongmixError(
            f"{len(visits):,} visits are over the limit of {MAX_BLOCK:,}. Give fewer."
        )
    first = np.zeros(size := len(positions[time]), int)
    columns = {name: column.take(first) for name, column in design.used.columns.items()}
    columns |= {name: own.column.take(positions[name]) for name, own in settings.items()}
    columns.pop(design.model.spec.weights or "", None)
    new = replayed(design, Table(columns, pd.RangeIndex(size)), mean=False)
    blocks = RowCovariance(solution.solver, solution.theta, new).blocks(
        np.arange(size).reshape(-1, len(visits))
    )
    if scaled:
        sd = np.sqrt(np.einsum("bii->bi", blocks))
        with np.errstate(invalid="ignore"):
            blocks /= sd[:, :, None] * sd[:, None, :]

    shown = [name for name in settings if len(settings[name]) > 1 or name == time]
    index = pd.MultiIndex.from_product([settings[name].labels for name in shown], names=shown)
    table = pd.DataFrame(blocks.reshape(size, -1), index if len(shown) > 1 else visits, visits)
    latent = "Of the latent terms alone, on the link scale." * (not solution.solver.residual)
    held = held_note({name: own for name, own in settings.items() if name not in shown}, at)
    return Noted(table, [latent, held, *fit.warnings])
