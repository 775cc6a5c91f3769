"""Cluster-robust covariances CR0 to CR3, with the df of Bell and McCaffrey (2002) and the joint
test of Pustejovsky and Tipton (2018).

The columns X are scaled so that X' V^-1 X = I. Cluster i adds the outer product of G_i' e_i, where
e is the residual, G_i = A_i' V_i^-1 X_i, and A_i makes up for what the fit took out of e_i.
"""

import functools

import attrs
import numpy as np
from scipy import linalg

from longmix import Fit, LongmixError
from longmix.design import Grouping
from longmix.errors import listing, quoted
from longmix.parameters import Floats
from longmix.results import GaussianSolution
from longmix_inference._checks import (
    check_no_smooths,
    check_rows,
    check_testable,
    gaussian_solution,
    per_fit,
)
from longmix_inference._rows import RowCovariance, Rows, abandonable, batches, check_size
from longmix_inference._scores import score_sandwich
from longmix_inference._uncertainty import variances

KINDS = ("CR0", "CR1", "CR2", "CR3")
ABSORBED = 1 - 1e-8  # a leverage from which a cluster alone determines a coefficient


@attrs.frozen(eq=False)
class Sandwich:
    """Rows go cluster after cluster."""

    root: Floats
    start: Rows
    x: Floats
    g: Floats
    vg: Floats
    """V G."""
    influence: Floats
    """(clusters, coefficients): its cross-product is the covariance."""

    @property
    def vcov(self) -> Floats:
        return self.influence.T @ self.influence

    def variances(self, contrasts: Floats) -> Floats:
        return ((contrasts @ linalg.qr(self.influence, mode="economic")[1].T) ** 2).sum(axis=1)

    def moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """For each cluster, c' G' V G c and c' G' X: the moments of the estimator under V."""
        scaled = (contrasts @ self.root).T
        g, vg = self.g @ scaled, self.vg @ scaled
        own = np.stack([np.add.reduceat(vg * column[:, None], self.start) for column in g.T], 1)
        mixed = [np.add.reduceat(self.x * column[:, None], self.start) for column in g.T]
        return own, np.stack(mixed, 1)

    def wishart_df(self, contrasts: Floats) -> float:
        """Of the Wishart matrix that has the same mean and total variance as their covariance."""
        own, mixed = self.moments(contrasts)
        values, vectors = np.linalg.eigh((own - mixed @ mixed.mT).sum(axis=0))
        if values[0] <= 1e-10 * own.sum(axis=0).trace():  # the residuals say nothing about it
            return np.nan
        standard = vectors / np.sqrt(values)
        own, mixed = standard.T @ own @ standard, standard.T @ mixed
        square, (clusters, q, p) = mixed @ mixed.mT, mixed.shape
        flat = mixed.reshape(clusters, -1)
        pairs = (flat.T @ flat).reshape(q, p, q, p)
        trace = np.einsum("iss->i", own)
        variance = (
            (own * (own - 2 * square)).sum()
            + trace @ (trace - 2 * np.einsum("iss->i", square))
            + np.einsum("satb,sbta->", pairs, pairs)
            + (pairs**2).sum()
        )
        return q * (q + 1) / variance


def _clusters(fit: Fit, kind: str) -> Grouping:
    check_testable(fit, kind)
    check_no_smooths(fit, kind)
    check_rows(fit, kind)
    design = fit.design
    if (clusters := design.cluster) is None and not design.groupings:
        raise LongmixError(f"{kind} needs clusters. Fit again with cluster= naming their column.")
    spanning = [g.name for g in design.groupings if clusters is None or not g.within(clusters)]
    if clusters is None or spanning:
        raise LongmixError(
            f"{kind} needs clusters that the model takes as independent, but the levels of "
            f"{quoted(spanning)} link them. Fit again with a cluster= that holds every grouping."
        )
    if clusters.size < 2:
        raise LongmixError(f"{kind} needs at least two levels of '{clusters.name}'. Drop vcov=.")
    return clusters


def _sandwich(fit: Fit, kind: str) -> Sandwich:
    solution = gaussian_solution(fit, kind, "Use vcov='CR1'.")
    design, solver, root = fit.design, solution.solver, solution.root
    clusters = _clusters(fit, kind)
    columns = design.fixed.array()[:, design.basis.kept]
    x, residual = columns @ root, design.response.values - columns @ solution.coef
    residual -= 0 if design.offset is None else design.offset
    g, vg = solver.restore(solver.factor(solution.theta).solve(solver.arrange(x))), x.copy()

    order, lengths = np.argsort(clusters.codes, kind="stable"), np.bincount(clusters.codes)
    if kind == "CR2":
        _reduce_bias(fit, clusters, order, lengths, x, g, vg)
    for cells, rows in batches(order, lengths) if kind == "CR3" else ():
        values, vectors = np.linalg.eigh(x[rows].mT @ g[rows])
        if (alone := (values > ABSORBED).any(axis=1)).any():
            raise LongmixError(
                f"CR3 leaves out each {clusters.name} in turn, but without "
                f"{listing(clusters.labels()[cells[alone]])} a coefficient has no estimate. "
                "Use vcov='CR2'."
            )
        inverse = (vectors / (1 - values[:, None, :])) @ vectors.mT
        g[rows], vg[rows] = g[rows] @ inverse, x[rows] @ inverse

    start, g = np.cumsum(lengths) - lengths, g[order]
    influence = np.add.reduceat(g * residual[order, None], start) @ root.T
    multiplier = clusters.size / (clusters.size - 1) if kind == "CR1" else 1.0
    return Sandwich(root, start, x[order], g, vg[order], multiplier**0.5 * influence)


def _reduce_bias(
    fit: Fit, clusters: Grouping, order: Rows, lengths: Rows, x: Floats, g: Floats, vg: Floats
) -> None:
    """Multiply G by the symmetric A for which A (V - X X') A = V, and update V G."""
    covariance = RowCovariance(fit.solution.solver, fit.solution.theta, fit.design)
    # Then V is a multiple of I outside the span of X and Z, so A is needed only within it.
    low_rank = (
        not covariance.processes
        and not np.ptp(covariance.noise)
        and all(effects.grouping.size == clusters.size for effects in covariance.loadings)
    )
    if low_rank:
        spanning, p = np.hstack([x, *(z for _, z in covariance.loadings.values())]), x.shape[1]
    else:
        check_size(lengths, "CR2", clusters.name, "Use vcov='CR3' or 'CR1'.")

    def reduced(rows: Rows) -> tuple[Floats, Floats]:
        if low_rank:
            basis, triangle = np.linalg.qr(spanning[rows])
            own, z = triangle[:, :, :p], triangle[:, :, p:]
            v, solved = z @ z.mT + covariance.noise[0] * np.eye(z.shape[1]), basis.mT @ g[rows]
        else:
            own, v, solved = x[rows], covariance.blocks(rows), g[rows]
        lower = np.linalg.cholesky(v)
        values, vectors = np.linalg.eigh(lower.mT @ (v - own @ own.mT) @ lower)
        absorbed = np.zeros(len(rows), int)
        if (heavy := (own * solved).sum(axis=(1, 2)) > ABSORBED).any():
            leverages = np.linalg.eigvalsh(own[heavy].mT @ solved[heavy])
            absorbed[heavy] = (leverages > ABSORBED).sum(axis=1)
        values[(np.arange(values.shape[1]) < absorbed[:, None]) | (values <= 0)] = np.inf
        half = lower @ (vectors * values[:, None, :] ** -0.25)
        adjusted = half @ (half.mT @ solved)
        times_v = v @ adjusted
        return (basis @ adjusted, basis @ times_v) if low_rank else (adjusted, times_v)

    for _, rows in batches(order, lengths):
        g[rows], vg[rows] = abandonable(reduced, rows)


@attrs.frozen(eq=False)
class ScoreSandwich:
    vcov: Floats
    df: int

    def variances(self, contrasts: Floats) -> Floats:
        return variances(contrasts, self.vcov)

    def wishart_df(self, contrasts: Floats) -> float:
        return self.df


def _estimator(fit: Fit, kind: str) -> Sandwich | ScoreSandwich:
    if kind in KINDS[2:] or isinstance(fit.solution, GaussianSolution):
        return _sandwich(fit, kind)
    clusters = _clusters(fit, kind)
    multiplier = clusters.size / (clusters.size - 1) if kind == "CR1" else 1.0
    return ScoreSandwich(multiplier * score_sandwich(fit, clusters, kind), clusters.size - 1)


_SANDWICHES = {kind: per_fit(functools.partial(_estimator, kind=kind)) for kind in KINDS}


@attrs.frozen
class Robust:
    kind: str

    def __call__(self, fit: Fit, /) -> Floats:
        return _SANDWICHES[self.kind](fit).vcov.copy()

    @property
    def df(self) -> BellMcCaffrey:
        return BellMcCaffrey(self.kind)


@attrs.frozen
class BellMcCaffrey:
    vcov: str

    def __call__(self, fit: Fit, contrasts: Floats, /) -> tuple[Floats, Floats]:
        sandwich = _SANDWICHES[self.vcov](fit)
        df = np.array([sandwich.wishart_df(contrast[None]) for contrast in contrasts])
        return df, sandwich.variances(contrasts)

    def joint(self, fit: Fit, contrasts: Floats, /) -> tuple[float, float]:
        """Hotelling's T^2 on those df."""
        wishart = _SANDWICHES[self.vcov](fit).wishart_df(contrasts)
        df = wishart - len(contrasts) + 1
        return df, df / wishart
