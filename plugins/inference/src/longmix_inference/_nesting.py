"""Whether one model is a special case of another. Nothing here goes by a structure's name."""

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.optimize import least_squares

from longmix import Fit
from longmix.design import Basis, Design, Matrix
from longmix.parameters import Floats
from longmix.tables import Table
from longmix_inference._rows import RowCovariance, Rows, replayed

ANCHORS = 300  # rows, each with partners in every grouping
MATCHED = 2e-4  # the relative error of a covariance that counts as reproduced
VANISHED = 0.05  # of the typical SD


def spans(larger: Floats, smaller: Floats) -> bool:
    """Whether orthonormal columns span some others."""
    centred = smaller - larger @ (larger.T @ smaller)
    size = 1e-6 * smaller.std(axis=0) + 1e-10 * np.abs(smaller).mean(axis=0)
    return bool((np.sqrt((centred**2).mean(axis=0)) <= size).all())


def orthonormal(matrix: Matrix) -> Floats:
    return matrix.array() @ Basis.of(matrix.columns).transform


def mean_within(small: Design, large: Design, match: Rows) -> bool:
    """`match` gives, for each row of `small`, the same row of `large`."""
    offsets = [np.zeros(d.n_obs) if d.offset is None else d.offset for d in (small, large)]
    columns = np.column_stack([small.fixed.array(), offsets[0] - offsets[1][match]])
    return spans((large.fixed.array() @ large.basis.transform)[match], columns)


@attrs.frozen
class Embedding:
    on_boundary: bool
    """Whether the larger model has to go to the edge of its parameter space."""


def covariance_within(small: Fit, large: Fit, match: Rows) -> Embedding | None:
    """Look for parameters at which the larger model has the covariance of the smaller one.

    That is taken at general parameters near its estimates, on a sample of the pairs of rows.
    """
    inner, outer = (fit.solution.solver.covariance for fit in (small, large))
    if not inner.size or not outer.size:
        return None if inner.size else Embedding(bool(outer.variances))
    rng = np.random.default_rng(0)
    groupings = [g.codes for g in small.design.groupings]
    groupings += [g.codes[match] for g in large.design.groupings]
    rows, pairs = np.unique(_pairs(rng, small.n_obs, groupings), return_inverse=True)
    first, second = pairs.reshape(2, -1)
    designs = _on_rows(small.design, rows), _on_rows(large.design, match[rows])

    def general(fit: Fit, theta: Floats) -> Floats:
        roots = fit.solution.solver.covariance.roots > 0
        jitter = rng.uniform(0.1, 0.3, len(theta))
        away = np.copysign(np.abs(theta) + unit * (0.2 + jitter), theta)
        return np.where(roots, away, theta + jitter / 4)

    unit = inner.residual_variance(small.solution.theta) ** 0.5 or 1.0
    target = RowCovariance(small.solution.solver, general(small, small.solution.theta), designs[0])
    variances = [target.between(side, side) for side in (first, second)]
    wanted, scale = target.between(first, second), np.sqrt(variances[0] * variances[1])
    scale = np.maximum(scale, 1e-3 * scale.mean() or unit**2)  # smooths alone give no covariance
    units = np.where(outer.roots, unit, 1.0)

    def errors(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            covariance = RowCovariance(large.solution.solver, x * units, designs[1])
            found = covariance.between(first, second)
        return np.nan_to_num((found - wanted) / scale, nan=1e6, posinf=1e6, neginf=-1e6)

    start = general(large, large.solution.theta) / units
    weak = np.where(outer.roots + outer.logs, start, 0.1)
    for x in (start, weak, *(start * rng.uniform(0.2, 1.5, (2, len(start))))):
        result = least_squares(errors, x, max_nfev=60, gtol=1e-11)
        if np.abs(result.fun).max() < MATCHED:
            vanished = (np.abs(result.x[outer.variances]) < VANISHED).any()
            # A lone further parameter that has lost its effect has run to a limit.
            idle = (np.abs(result.jac).max(axis=0) < 1e-2).sum()
            idle -= outer.spanning.free.sum() if outer.spanning else 0
            faded = outer.size == inner.size + 1 and idle
            return Embedding(bool(vanished or faded))
    return None


def _pairs(rng: np.random.Generator, size: int, groupings: list[NDArray[np.int32]]) -> Rows:
    """Some rows with themselves, with their neighbours in each grouping, and with others there."""
    anchors = rng.choice(size, min(size, ANCHORS), replace=False)
    pairs = [(anchors, anchors)]
    for codes in groupings:
        order, lengths = np.argsort(codes, kind="stable"), np.bincount(codes)
        place, ends = np.argsort(order)[anchors], np.cumsum(lengths)[codes[anchors]]
        own = lengths[codes[anchors]]
        for step in (1, *rng.integers(own, size=(2, len(own)))):
            pairs.append((anchors, order[ends - own + (place + step) % own]))
    return np.hstack(pairs)


def _on_rows(design: Design, rows: Rows) -> Design:
    columns = {name: column.take(rows) for name, column in design.used.columns.items()}
    return replayed(design, Table(columns, pd.RangeIndex(len(rows))), mean=False)
