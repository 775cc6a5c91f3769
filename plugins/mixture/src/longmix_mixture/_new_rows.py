"""A fitted mixture applied to other rows, or to other outcomes on its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from longmix.design import Basis
from longmix.tables import read_table
from longmix_mixture import _portable
from longmix_mixture._likelihood import Likelihood
from longmix_mixture._panel import Panel
from longmix_mixture._posterior import Persons
from longmix_mixture._stack import Stack
from longmix_mixture._tables import class_index
from longmix_resampling import Seed, generator

if TYPE_CHECKING:
    from longmix_mixture._mixture import Mixture


def classify(mixture: Mixture, data: Any) -> tuple[Persons, pd.Index]:
    """The new persons follow the fitted ones, since a few rows alone could not prepare a solver."""
    new = mixture.sample.replay(data)
    processes = mixture.likelihood.panel.solver.covariance.processes
    for process, block in zip(processes, new.design.serial, strict=True):
        process.levels(block)  # refuses a visit that has no variance
    joint = Likelihood(Panel(mixture.sample, [new]), mixture.classes)
    points = _portable.restore(joint, _portable.export(mixture.likelihood, mixture.points))
    return Persons.over(joint, points), new.ids


def class_means(mixture: Mixture, data: Any) -> pd.DataFrame:
    design, names = mixture.sample.design, mixture.sample.outcome_names
    matrices = [design.fixed, *design.offsets]
    if design.model.derived:
        new = design.replay(data)
        used, matrices = new.used, [new.fixed, *new.offsets]
    else:
        table = read_table(data, [name for matrix in matrices for name in matrix.terms.variables])
        used = table.without(table.incomplete(table.columns))
        matrices = [matrix.replay(used) for matrix in matrices]
    coefficients = np.nan_to_num(mixture.coef.to_numpy()).reshape(len(names), -1, mixture.classes)
    offset = sum(matrix.array() for matrix in matrices[1:])
    means = np.full((len(used.index), len(names) * mixture.classes), np.nan)
    fixed = matrices[0].array()
    marks = _inestimable(mixture, fixed).repeat(mixture.classes, axis=1)
    means[used.positions] = fixed @ np.hstack(list(coefficients)) + offset + marks
    columns = pd.MultiIndex.from_product(
        [names, class_index(mixture.classes)], names=["outcome", "class"]
    )
    return pd.DataFrame(means, used.index, columns if len(names) > 1 else columns.droplevel(0))


def _inestimable(mixture: Mixture, matrix: np.ndarray) -> np.ndarray:
    """(rows, outcomes): NaN where a row needs an aliased coefficient, else 0."""
    sample, marks = mixture.sample, np.zeros((len(matrix), len(mixture.sample.outcome_names)))
    for k, seen in enumerate(sample.observed.T if mixture.likelihood.panel.aliased else ()):
        null = Basis.of([column[seen] for column in sample.design.fixed.columns]).null_space()
        rounding = 1e-7 * (np.abs(matrix) @ np.abs(null)) + 1e-10
        marks[(np.abs(matrix @ null) > rounding).any(axis=1), k] = np.nan
    return marks


def simulate(mixture: Mixture, seed: Seed) -> pd.DataFrame:
    sample, panel, rng = mixture.sample, mixture.likelihood.panel, generator(seed)
    y = mixture.likelihood.simulate(mixture.points[rng.integers(len(mixture.points))], rng)
    y = panel.solver.restore(y * panel.scales[panel.outcome] + panel.means[panel.outcome])
    values = sample.outcomes.copy()
    values[sample.observed] += y - Stack([sample]).values  # which keeps any offset
    columns = dict(zip(sample.outcome_names, sample.design.align(values).T, strict=True))
    # The y behind an outcome np.log(y) has no new values, and its old ones must not pass for them.
    sources = {name for own in sample.transforms.values() for name in own.terms.variables}
    stale = sorted(sources - set(sample.parsed.model.columns))
    return sample.table.to_pandas().drop(columns=stale).assign(**columns)
