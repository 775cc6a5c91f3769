"""Degrees of freedom by the stratum in which a contrast is estimated."""

import itertools

import numpy as np

from longmix import Fit, LongmixError
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix_inference._checks import check_no_smooths, check_rows, check_testable, kept
from longmix_inference._uncertainty import variances


@kept("between-within")
def _strata(fit: Fit) -> list[tuple[int, Floats]]:
    """From the rows outwards: each stratum's df, and the fixed effects constant in its cells."""
    check_testable(fit, "The between-within method")
    check_no_smooths(fit, "The between-within method")
    check_rows(fit, "The between-within method")
    design = fit.design
    groupings = sorted(design.groupings, key=lambda grouping: grouping.size)
    if not all(inner.within(outer) for outer, inner in itertools.pairwise(groupings)):
        raise LongmixError(
            f"df='between-within' needs nested groupings, but {quoted(g.name for g in groupings)} "
            "are crossed. Leave df= out."
        )
    orthonormal, rank = design.fixed.array() @ design.basis.transform, design.basis.rank
    strata, spent = [], 0
    for grouping in {g.size: g for g in groupings if g.size < design.n_obs}.values():
        totals = np.array([np.bincount(grouping.codes, column) for column in orthonormal.T])
        totals = totals.reshape(rank, grouping.size)
        values, vectors = np.linalg.eigh((totals / np.bincount(grouping.codes)) @ totals.T)
        constant = vectors[:, values > 1 - 1e-10]
        df = grouping.size - constant.shape[1] - spent
        strata.append((df, constant))
        spent += df
    return [(design.n_obs - rank - spent, np.eye(rank)), *reversed(strata)]


class BetweenWithin:
    """A contrast that fixed effects for the cells of a grouping would absorb has that one's df."""

    def __call__(self, fit: Fit, contrasts: Floats, /) -> tuple[Floats, Floats]:
        basis, df = fit.design.basis, np.full(len(contrasts), np.nan)
        rotated = contrasts @ basis.transform[basis.kept]
        size = np.linalg.norm(rotated, axis=1)
        for own, constant in _strata(fit) if basis.rank else ():
            df[np.linalg.norm(rotated @ constant, axis=1) > 1e-7 * size] = max(own, 0) or np.nan
        return df, variances(contrasts, fit.solution.vcov())

    def joint(self, fit: Fit, contrasts: Floats, /) -> tuple[float, float]:
        return self(fit, contrasts)[0].min(), 1.0
