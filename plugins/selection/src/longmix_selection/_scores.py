"""Score tests of further columns at one fit, with a maxT multiplier bootstrap over clusters."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import brentq
lazy from scipy.sparse import csr_array

from longmix import Fit, LongmixError
from longmix.design import Basis, Design
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix.spec import is_linear

LEAST_CLUSTERS = 10
SPANNED = 1e-10  # of a block's information, what the fitted columns leave of it
SMOOTHNESS = (1.5, 3.0, 6.0)  # the effective df at which a penalized block is tested
CHUNK = 4_000_000  # signs drawn at once


def clusters_of(design: Design) -> NDArray[np.int32]:
    """The independent units; without any grouping, the rows."""
    cluster, groupings = design.cluster, design.groupings
    outside = [own.name for own in groupings if cluster is None or not own.within(cluster)]
    if outside:
        holder = f"the cluster '{cluster.name}'" if cluster else "one cluster"
        raise LongmixError(
            f"The score screen needs every grouping nested in {holder}, but {quoted(outside)} "
            "is not. Use the method 'likelihood_ratio'."
        )
    codes = cluster.codes if cluster else np.arange(design.n_obs, dtype=np.int32)
    if codes.max() + 1 < LEAST_CLUSTERS:
        raise LongmixError(
            f"The score screen needs at least {LEAST_CLUSTERS} clusters, but there are "
            f"{codes.max() + 1}. Use the method 'likelihood_ratio'."
        )
    return codes


def _sums(codes: NDArray[np.int32], weights: Floats, columns: Floats) -> Floats:
    """Of the weighted rows, for each cluster."""
    return csr_array((weights, (codes, np.arange(len(codes))))) @ columns


def efficient_scores(
    null: Fit, blocks: Sequence[Floats], clusters: NDArray[np.int32]
) -> list[Floats]:
    """For each block (clusters, columns): each cluster's score, less what the fitted mean explains.

    Taking I_jb I_bb^-1 s_ib from s_ij is the same as scoring the columns' generalized
    least-squares residuals. A block that the fitted columns span has no columns left.
    """
    design, solver, factor = null.design, null.solution.solver, null.posterior.factor
    fitted = [*design.fixed.columns, *(x for part in design.spanning for x in part.loadings.T)]
    nuisance = solver.combine(fitted, Basis.of(fitted).transform)
    added, inverse = solver.arrange(np.hstack(blocks)), np.empty((0, 0))
    added -= nuisance @ (nuisance.T @ added)
    if nuisance.size:
        projection = factor.project(nuisance)
        inverse = np.linalg.pinv(projection.gram, hermitian=True).astype(float)
        added -= nuisance @ (inverse @ projection.cross(added)[1])
    codes, scores = solver.arrange(clusters), solver.arrange(null.solution.row_scores())
    efficient = _sums(codes, scores, added)
    if not is_linear(design.model.family):
        # Half of what each cluster's scores would gain, were the mean fitted without it.
        moves = (nuisance * (_sums(codes, scores, nuisance) @ inverse)[codes]).sum(axis=1)
        changes = _sums(codes, moves / 2, factor.conditional.solve(added))
        efficient += changes - changes.mean(axis=0)
    edges, found = np.cumsum([0, *(block.shape[1] for block in blocks)]), []
    for block, at in zip(blocks, map(slice, edges, edges[1:], strict=False), strict=True):
        values, vectors = np.linalg.eigh(added[:, at].T @ added[:, at])
        least = SPANNED * block.var(0).sum() * len(added)
        found.append(efficient[:, at] @ vectors[:, values > least])
    return found


def _shrinkages(values: Floats, penalized: bool) -> Floats:
    """For each version of a test, the share of each of the scores' principal axes that it keeps."""

    def shares(log_strength: float) -> Floats:
        return values / (values + values.max() * np.exp(log_strength))

    wanted = [df for df in SMOOTHNESS if df < len(values) - 0.1] if penalized else []
    found = [brentq(lambda x, df=df: shares(x).sum() - df, -60, 60) for df in wanted]
    return np.array([shares(x) for x in found]) if found else np.ones((1, len(values)))


class Statistic:
    """T = U' (S + strength I)^-1 U, with U the sum of the scores and S that of their squares.

    Its mean is the effective df, and it is standardized by its chi-squared variance. Neither
    S nor the strength changes with the scores' signs.
    """

    def __init__(self, scores: Floats, penalized: bool) -> None:
        axes, sizes, _ = np.linalg.svd(scores, full_matrices=False)
        kept = sizes > 1e-8 * sizes.max(initial=0)
        self._axes, self._shares = axes[:, kept], _shrinkages(sizes[kept] ** 2, penalized)
        self.df = self._shares.sum(axis=1)

    def of(self, signs: Floats) -> tuple[Floats, Floats]:
        """T and z: a row for each row of signs, a column for each version."""
        statistic = (signs @ self._axes) ** 2 @ self._shares.T
        return statistic, (statistic - self.df) / np.sqrt(2 * (self._shares**2).sum(axis=1))


def max_t(
    statistics: Sequence[Statistic], clusters: int, resamples: int, rng: np.random.Generator
) -> list[dict[str, float]]:
    """Each test's df, statistic, z and p-values: its own, and that adjusted for all the tests."""
    observed = [own.of(np.ones((1, clusters))) for own in statistics]
    sizes = np.diff(np.linspace(0, resamples, 2 + resamples * clusters // CHUNK).astype(int))
    draws = []
    for size in sizes:
        signs = 2.0 * rng.integers(2, size=(size, clusters), dtype=np.int8) - 1
        draws.append(np.transpose([own.of(signs)[1].max(axis=1) for own in statistics]))
    drawn, rows = np.vstack(draws), []
    for own, (statistic, z), alone in zip(statistics, observed, drawn.T, strict=True):
        best, least = int(z.argmax()), z.max() - 1e-9
        rows.append(
            {
                "df": own.df[best],
                "statistic": statistic[0, best],
                "z": z[0, best],
                "p_value": (1 + (alone >= least).sum()) / (resamples + 1),
                "adjusted_p": (1 + (drawn.max(axis=1) >= least).sum()) / (resamples + 1),
            }
        )
    return rows
