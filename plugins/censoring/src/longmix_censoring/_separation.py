"""Rows that are all censored on one side, and that some coefficients move alone.

The likelihood then rises without end as those coefficients push the rows past their limits.
"""

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse
lazy from scipy.optimize import linprog

from longmix import LongmixError
from longmix.design import Basis, Design
from longmix.errors import listing
from longmix.parameters import Floats
from longmix_censoring._law import bounds

ROUNDING = 1e-7


def refuse_separation(design: Design) -> None:
    (lower, upper), name = bounds(design.response), design.response.name
    side = np.isinf(upper) * 1.0 - np.isinf(lower)
    if side[0] and (side == side[0]).all():
        raise LongmixError(
            f"{name} is {_word(side[0])} in all {design.n_obs:,} rows, so nothing shows where its "
            "values lie. Check the bounds or the flags: some rows must be observed."
        )
    if design.model.penalty is not None or not side.any() or not design.basis.rank:
        return
    moves = _free_moves(design, side != 0) * side[side != 0, None]
    if not moves.size or not (pushed := _pushed(moves)).any():
        return
    rows = np.zeros(design.n_obs, bool)
    rows[side != 0] = pushed
    levels = _levels(design, rows, side)
    where = f"every row of {listing(levels)}" if levels else design.used.describe(rows)
    raise LongmixError(
        f"{name} is censored on one side in {where}, and the fixed effects can move those rows "
        "alone, so they have no finite estimate. Drop the rows, merge their level with another, "
        "or use penalty='ridge'."
    )


def _word(side: float) -> str:
    return "right-censored" if side > 0 else "left-censored"


def _free_moves(design: Design, one_sided: NDArray[np.bool_]) -> Floats:
    """On the one-sided rows, the changes in the predictor that leave all others alone."""
    kept, closed = design.basis.kept, ~one_sided
    columns = [design.fixed.columns[j] for j in kept]
    if closed.any() and Basis.of([column[closed] for column in columns]).rank == len(kept):
        return np.empty((one_sided.sum(), 0))
    orthonormal = np.column_stack(columns) @ design.basis.transform[kept]
    values, vectors = np.linalg.eigh(orthonormal[closed].T @ orthonormal[closed])
    return orthonormal[one_sided] @ vectors[:, values < ROUNDING**2 * 100]


def _pushed(moves: Floats) -> NDArray[np.bool_]:
    """The rows that some combination of the columns raises, while it lowers none."""
    distinct, index = np.unique((moves / np.abs(moves).max()).round(9), axis=0, return_inverse=True)
    distinct[np.abs(distinct) < ROUNDING] = 0
    rows, width = distinct.shape
    # Each row counts up to 1, so the optimum raises all that can be raised.
    found = linprog(
        np.append(np.zeros(width), -np.ones(rows)),
        sparse.hstack([-distinct, sparse.eye_array(rows)]),
        np.zeros(rows),
        bounds=[(-1e4, 1e4)] * width + [(0, 1)] * rows,
    )
    return (found.x[width:] > 0.01)[index.ravel()]


def _levels(design: Design, rows: NDArray[np.bool_], side: Floats) -> list[str]:
    """The levels of one factor, or else the cells of two, that make up these rows."""
    table = design.used.to_pandas()
    factors = [name for name in design.fixed.terms.variables if table[name].nunique() <= 1000]
    pairs = [[a, b] for i, a in enumerate(factors[:12]) for b in factors[:i]]
    for names in [[name] for name in factors] + pairs:
        cells = table.groupby(names, observed=True).ngroup().to_numpy()
        own, first = np.unique(cells[rows], return_index=True)
        if np.isin(cells, own).sum() == rows.sum() >= 2 * len(own):
            return [
                " and ".join(f"{name} = {table[name].iloc[at]}" for name in names)
                + f" ({_word(side[at])})"
                for at in np.flatnonzero(rows)[first]
            ]
    return []
