"""The latent terms given the data."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
lazy from scipy.sparse import csr_array

from longmix._covariance import Effects, Process
from longmix.design import Design
from longmix.parameters import Floats
from longmix.solver._factor import Factor, Projection
from longmix.solver._layout import spans
from longmix.solver._solver import Solver
from longmix.solver._spanning import SpanningFactor


@attrs.frozen(eq=False, slots=False)
class Posterior:
    """A term with covariance K has the mean K `solved`. Results are in the design's order."""

    solver: Solver
    factor: Factor
    solved: Floats
    """In the solver's order: V^-1 (y - X b), or for any family the rows' gradients at the mode."""
    uncertainty: Callable[[], Floats]
    """Computes, in the solver's order, X times a root of the covariance of b."""

    @functools.cached_property
    def _projection(self) -> tuple[Projection, Floats]:
        columns = self.uncertainty()
        columns = columns if columns.size else np.zeros((len(self.solved), 1))
        return self.factor.project(columns), np.eye(columns.shape[1])

    def effect_means(self, effects: Effects) -> Floats:
        """(levels, effects)."""
        system, at = self.factor.system, self.solver.covariance.effects.index(effects)
        totals = [
            np.bincount(system.levels[at], z * self.solved, effects.grouping.size)
            for z in system.rows.columns[at].T
        ]
        return (
            np.transpose(totals)
            @ self.factor.roots[effects]
            @ effects.raw_root(self.factor.theta).T
        )

    def effect_covariances(self, effects: Effects) -> Floats:
        """(levels, effects, effects): of the prediction errors, with the coefficients' share."""
        projection, mix = self._projection
        root = effects.raw_root(self.factor.theta)
        return root @ (np.eye(len(root)) - projection.explained(effects, mix)) @ root.T

    def spanning_means(self) -> Floats:
        """The coefficients of `covariance.spanning.columns`; empty where there are none."""
        if not isinstance(factor := self.factor, SpanningFactor):
            return np.empty(0)
        return factor.variances * (self.solved @ factor.loadings)

    def joint_covariance(self, vcov: Floats) -> Floats:
        """Of the estimable coefficients, whose own is `vcov`, and then the spanning ones.

        A few without a variance, as after separation, leave the others theirs.
        """
        if not isinstance(factor := self.factor, SpanningFactor):
            return vcov
        design, p = self.solver.design, len(vcov)
        columns = [design.fixed.columns[j] for j in design.basis.kept]
        solved = factor.conditional.solve(factor.loadings)
        cross = solved.T @ self.solver.combine(columns, np.eye(p))
        slopes = np.vstack([np.eye(p), -factor.root @ (factor.root.T @ cross)])
        joint = slopes @ np.nan_to_num(vcov) @ slopes.T
        joint[p:, p:] += factor.root @ factor.root.T
        unknown = np.flatnonzero(np.isnan(vcov.diagonal()))
        unknown = np.arange(len(joint)) if 0 < len(unknown) == p else unknown
        joint[unknown] = joint[:, unknown] = np.nan
        return joint

    def contributions(self) -> dict[str, Floats]:
        """Each latent term's mean on each row, by its label."""
        covariance, theta = self.solver.covariance, self.factor.theta
        means: dict[str, Any] = {}
        for effects in covariance.effects:
            by_effect = self.effect_means(effects).T
            for block, span in zip(effects.blocks, effects.spans, strict=True):
                pairs = zip(effects.columns[span], by_effect[span], strict=True)
                means[block.term.label] = sum(z * b[effects.grouping.codes] for z, b in pairs)
        if spanning := covariance.spanning:
            coefficients = self.spanning_means()
            for part in spanning.parts:
                means[part.label] = part.loadings @ coefficients[spanning.spans[part.label]]
        if covariance.noise is not None and not self.solver.residual:
            nugget = covariance.noise_sd(theta, self.solver.design) ** 2
            means["nugget"] = nugget * self.solver.restore(self.solved)
        if covariance.processes:
            # K is quadratic in its SDs, so K u is half its derivative along them.
            along = (theta * covariance.roots + covariance.logs) / 2
            products = self.factor.conditional.products(self.solved)
            for process in covariance.processes:
                at = process.scale.at
                means[process.label] = self.solver.restore(products[:, at] @ along[at])
        return means

    def latent_variances(self) -> Floats:
        """The variance, given the data and the coefficients, of all but each row's own noise."""
        zero = np.zeros((len(self.solved), 1))
        leverage = self.factor.project(zero).score(np.zeros((1, 1)), leverage=True).leverage
        return self.solver.restore(self.factor.noise * leverage)

    def covariance_with(self, process: Process, replayed: Design) -> Any:
        """A process's sparse covariance between the rows of a replayed design and the fitted ones.

        Times `solver.restore(solved)`, this is the process's forecast.
        """
        covariance, theta = self.solver.covariance, self.factor.theta
        old, new = process.block, replayed.serial[covariance.processes.index(process)]
        order = np.argsort(old.cells.codes, kind="stable")
        edges = np.searchsorted(old.cells.codes[order], np.arange(new.cells.size + 1))
        lengths = np.diff(edges)[new.cells.codes]
        at, start = spans(edges[new.cells.codes], lengths)
        rows, columns = np.repeat(np.arange(len(lengths)), lengths), order[at]
        times = new.times.values[rows]
        if old.times.scale == "row":  # a new row is none of the fitted ones
            times = np.repeat(lengths, lengths)
        values = covariance.process_sd(process, theta, self.solver.design)[columns]
        values *= covariance.process_sd(process, theta, replayed)[rows]
        for stratum, parameters in enumerate(process.values(theta)):
            own = slice(None) if old.strata is None else old.strata.codes[columns] == stratum
            values[own] *= process.kernel(old.times.values[columns[own]], times[own], parameters)
        return csr_array((values, columns, start), shape=(len(lengths), len(order)))
