"""Fitting many Gaussian responses in step. Any that this leaves in doubt is for a refit."""

import functools
from typing import Any

import numpy as np

from longmix.design import Design
from longmix.parameters import Floats
from longmix.results import procedures
from longmix.solver import Covariance, Effects
from longmix.spec import choose_approximation
from longmix_many._likelihood import Likelihood, Point, Positions, Rotated
from longmix_many._newton import Flags, cholesky, forward, minimize, units_of
from longmix_many._quantities import Quantities, Tests

MAX_EFFECTS = 6
MAX_WIDTH = 160  # effects times columns: the Hessian costs its square for each subject
MAX_ITERATIONS = 100
PATIENCE = 8  # iterations, before a singular covariance is tried
LEAST = 1e-3  # of the residual variance, for a start: zero would be a stationary point
SMALL = 1e-2  # an SD's coordinate under this may belong at zero
FLAT = 1e-7  # a pivot of the Hessian under this, or this share of its entry, may be rounding
EXACT = 1e-10  # a residual sum of squares under this share of the response's may be rounding too


def suits(design: Design, tests: Tests) -> bool:
    """Whether the model is Gaussian, with independent residuals and one grouping at most."""
    model, effects = design.model, sum(len(block.effects.names) for block in design.random)
    return (
        not (design.serial or design.terms or design.predictors or model.response_term)
        and len(design.groupings) <= 1
        and model.route in (None, "cross-products")
        and model.spec.approximation is None
        and not procedures(model)
        and choose_approximation(None, design.kind)[0] == "exact"
        and (tests.df or "satterthwaite", tests.vcov) == ("satterthwaite", None)
        and design.basis.rank > 0
        and effects <= MAX_EFFECTS
        and max(effects, 1) * (design.basis.rank + 1) <= MAX_WIDTH
    )


class Together:
    """The preparation for a design that `suits`."""

    def __init__(self, design: Design, tests: Tests) -> None:
        self.effects: Effects | None = next(iter(Covariance(design).effects), None)
        effects, self.shared = self.effects, Rotated(design, self.effects)
        self.tolerance = max(1e-10, 1e-12 * design.n_obs)
        self.iterations = min(design.model.spec.max_iterations, MAX_ITERATIONS)
        self.freedom = self.shared.within_rows - max(self.shared.p - self.shared.q, 0)
        self.usable = self.freedom > 0 and (not effects or effects.q == len(effects.names))
        self.se = design.model.spec.se
        self.labels, weights = tests.on(design)
        self.weights = self.shared.on_basis(weights)

        # For each coordinate on the diagonal of the root, those in its column.
        self.diagonal = effects.diagonal() if effects else []
        k = len(self.shared.directions)
        self.unstructured = len(self.diagonal) < k == self.shared.q * (self.shared.q + 1) // 2
        self.columns = np.zeros((k, len(self.diagonal)), bool)
        for place, j in enumerate(self.diagonal):
            assert effects is not None
            self.columns[effects.idle(1 - np.eye(k)[j]), place] = True

    def fit(self, responses: Floats) -> tuple[Flags, Quantities]:
        """Which of the (rows, responses) are settled, and their results."""
        shared, settled = self.shared, np.zeros(responses.shape[1], bool)
        with np.errstate(all="ignore"):
            likelihood = Likelihood(shared, responses)
            total = likelihood.total_squares
            size = total + (likelihood.least_squares**2).sum(axis=0)
            ordinary = (likelihood.within_squares > EXACT * total) & (total > EXACT**2 * size)
            which = np.flatnonzero(ordinary & (size > 1e-100) & (size < 1e100))
            if not (self.usable and len(which)):
                return settled, {}
            theta, converged = self._optimum(likelihood, which)
            point = likelihood.at(which, theta, self.weights)
            idle = self.columns @ (theta[self.diagonal] == 0)
            df, determined = self._satterthwaite(point, idle)
            sure = converged & determined & ~(idle & (theta != 0)).any(axis=0)
            sigma = np.sqrt(point.squares / shared.m)
            results: Quantities = {
                ("fit", "loglik"): -(point.deviance + shared.constant) / 2,
                ("fit", "sigma"): sigma,
                ("fit", "n_obs"): np.full(len(which), shared.rows),
                ("fit", "n_parameters"): np.full(len(which), shared.p + len(theta) + 1),
                ("fit", "singular"): idle.any(axis=0),
                **self._components(theta * sigma),
                ("component", "residual", "", "sd"): sigma,
            }
            estimate = point.estimate + self.weights @ likelihood.least_squares[:, which]
            for at, label in enumerate(self.labels):
                results["estimate", label] = estimate[at]
                if self.se:
                    results["se", label], results["df", label] = np.sqrt(point.variance[at]), df[at]
        settled[which[sure]] = True
        return settled, {key: values[sure] for key, values in results.items()}

    def _optimum(self, likelihood: Likelihood, which: Positions) -> tuple[Floats, Flags]:
        """As `longmix.fit`: from moments, and on a boundary once more from large variances."""
        if self.effects is None:
            return np.empty((0, len(which))), np.ones(len(which), bool)
        point, converged = self._descend(likelihood, which, self._moments(likelihood, which))
        again = np.flatnonzero((point.theta[self.diagonal] == 0).any(axis=0) & converged)
        if len(again):
            large = np.eye(self.shared.q)[..., None].repeat(len(again), axis=2)
            other, reached = self._descend(likelihood, which[again], large)
            better = other.deviance < point.deviance[again] - 1e-6
            point.put(again[better], other.take(better))
            converged[again] = reached
        return point.theta, converged

    def _coordinates(self, covariances: Floats) -> Floats:
        """Of (q, q, responses) covariances, or of what the terms can take of their diagonal."""
        directions = self.shared.directions
        if self.unstructured:
            return np.einsum("kab,abn->kn", directions, cholesky(covariances))
        own, theta = directions[self.diagonal], np.zeros((len(directions), covariances.shape[2]))
        theta[self.diagonal] = np.sqrt(np.einsum("kac,kbc,abn->kn", own, own, covariances))
        theta[self.diagonal] /= (own * own).sum(axis=(1, 2))[:, None]
        return theta

    def _descend(
        self, likelihood: Likelihood, which: Positions, covariances: Floats
    ) -> tuple[Point, Flags]:
        """From (q, q, responses) covariances of the effects; small variances then try zero."""
        descend = functools.partial(minimize, likelihood.at, tolerance=self.tolerance)
        first = min(self.iterations, PATIENCE) if self.unstructured else self.iterations
        point, converged = descend(which, self._coordinates(covariances), max_iterations=first)
        if first < self.iterations and len(slow := np.flatnonzero(~converged)):
            # Where an early variance is nearly zero, the way to a singular G is a long curved
            # valley in theta. Dropping G's least eigenvalue leaps to its end.
            roots = np.einsum("kab,kn->nab", self.shared.directions, point.theta[:, slow])
            values, vectors = np.linalg.eigh(np.nan_to_num(roots @ roots.mT))
            values[:, 0] = 0
            values = np.maximum(values, 1e-13 * values[:, -1:])
            leap = self._coordinates(((vectors * values[:, None]) @ vectors.mT).T)
            lower = likelihood.at(which[slow], leap).deviance < point.deviance[slow] + 1e-3
            start = np.where(lower, leap, point.theta[:, slow])
            further, converged[slow] = descend(
                which[slow], start, max_iterations=self.iterations - first
            )
            point.put(slow, further)

        sizes, open_ = np.abs(point.theta[self.diagonal]), converged.copy()
        for limit in np.sort(sizes, axis=0)[::-1]:
            if len(at := np.flatnonzero(open_ & (limit < SMALL))):
                theta = point.theta[:, at]
                theta[(self.columns @ (sizes[:, at] <= limit[at])) & (np.abs(theta) < SMALL)] = 0
                trial = likelihood.at(which[at], theta)
                simpler = trial.deviance <= point.deviance[at] + 10 * self.tolerance
                point.put(at[simpler], trial.take(simpler))
                open_[at[simpler]] = False
        return point, converged

    def _moments(self, likelihood: Likelihood, which: Positions) -> Floats:
        """G, in units of the residual variance, from E s s' = A G A + A for each subject's s = Z'r
        and A = Z'Z. The equations are the same for all responses, and REML's for balanced data.
        """
        shared, q = self.shared, self.shared.q
        grams = shared.r.transpose(0, 2, 1) @ shared.r
        weights = (grams.trace(axis1=1, axis2=2) + q) ** -2
        between = likelihood.between[which].T.reshape(shared.subjects, q, -1)
        sums = (shared.r.transpose(0, 2, 1) * np.sqrt(weights)[:, None, None]) @ between
        variance = likelihood.within_squares[which] / self.freedom
        targets = np.einsum("san,sbn->abn", sums, sums) / variance
        targets *= shared.subjects / max(shared.subjects - 1, 1)
        targets -= np.tensordot(weights, grams, 1)[..., None]
        equations = np.einsum("s,sac,sbd->abcd", weights, grams, grams).reshape(q * q, -1)
        found = (np.linalg.pinv(equations) @ targets.reshape(q * q, -1)).reshape(q, q, -1)
        low = np.isnan(cholesky(found - LEAST * np.eye(q)[..., None])[-1, -1])
        values, vectors = np.linalg.eigh(found[..., low].T)
        found[..., low] = ((vectors * np.maximum(values, LEAST)[:, None]) @ vectors.mT).T
        return found

    def _satterthwaite(self, point: Point, idle: Flags) -> tuple[Floats, Flags]:
        """The df of each contrast, and whether the data determine all free coordinates.

        Given theta, the log scale has a variance of 2 / m; theta's covariance is 2 H^-1. So
        1 / df = 1 / m + g'H^-1 g, for the slope g of the log variance with the scale profiled.
        """
        units = np.where(idle, 0.0, units_of(point.theta))
        hessian = point.hessian * units * units[:, None] + np.eye(len(idle))[..., None] * idle
        lower = cholesky(hessian)
        determined = lower.diagonal() ** 2 > FLAT * np.maximum(hessian.diagonal(), 1)
        standard = forward(lower, point.slopes * units[:, None])
        df = 1 / (1 / self.shared.m + (standard**2).sum(axis=0))
        return df, np.asarray(determined.all(axis=1))

    def _components(self, theta: Floats) -> dict[Any, Floats]:
        """Each of the SDs and correlations that a single fit reports."""
        if (effects := self.effects) is None:
            return {}
        roots = np.einsum("kab,kn->abn", [*map(effects.raw_root, np.eye(len(theta)))], theta)
        return {("component", *label): values for *label, values in effects.components(roots)}
