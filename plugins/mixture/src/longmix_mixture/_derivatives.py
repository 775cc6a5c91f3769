"""The gradient and the information of the log-likelihood, after an E step.

In a class, with s = V^-1 r and the directions M = [X, (dV/dtheta) s], person i has the sums
c = M's. The squared distance has the derivatives -2 c in the coefficients and -c in theta.
The observed information is Louis's: that of the complete data less the variance of their score.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from longmix.native import lib, pointer
from longmix.parameters import Floats
from longmix_mixture._distributions import StudentT

if TYPE_CHECKING:
    from longmix_mixture._evaluation import Evaluation


def _summed(index: NDArray[np.int64], values: Floats, size: int) -> Floats:
    return np.asarray(np.bincount(index.ravel(), values.ravel(), size), float)


class Derivatives:
    """Made by `Evaluation.differentiate`. `gradient` is in x; the informations cost more."""

    def __init__(self, at: Evaluation) -> None:
        self._at, self._likelihood = at, at.likelihood
        likelihood, panel, parts = at.likelihood, at.likelihood.panel, at.likelihood.parts
        self._mass = mass = at.probabilities * likelihood.counts
        self._roots = np.sqrt(mass * at.weights)
        self._priors = np.exp(at.log_priors)
        self._shape = at.parameters.shape[0]

        local = np.zeros(likelihood.index.shape)
        scaled, weighted = np.empty((2, *at.residuals.shape))
        arrays = map(pointer, (self._roots, at.residuals, at.solved, scaled, weighted))
        lib.lmx_mixture_weigh(panel.persons, pointer(panel.start), likelihood.classes, *arrays)
        local[:, parts[0]] = weighted.T @ panel.x
        self._adjoints = self._adjoint(scaled)
        for g, adjoint in enumerate(self._adjoints):
            local[g, parts[1]] = self._in_theta(g, adjoint) / -2
        if isinstance(panel.distribution, StudentT) and panel.distribution.size:
            self._t = panel.distribution
            self._in_shape = self._t.slope(at.distances, at.weights, self._shape)
            local[:, parts[2]] = np.einsum("gi,gi->g", mass, self._in_shape)[:, None]
        local[:, parts[3]] = (mass - self._priors * likelihood.counts) @ panel.covariates
        self.gradient = _summed(likelihood.index, local, likelihood.size + 1)[:-1]

    def _adjoint(self, scaled: Floats) -> list[Floats]:
        """For each factor, the solver's derivatives of  sum mass (log det V + weight r'V^-1 r)."""
        at, likelihood = self._at, self._likelihood
        if likelihood.shared_covariance:
            return [at.factors[0].adjoint(scaled, np.eye(likelihood.classes), None)[0][0]]
        columns = at.residuals.T * np.sqrt(at.weights).repeat(likelihood.panel.sizes, axis=1)
        self._by_person = [
            factor.adjoint(np.ascontiguousarray(column), np.ones((1, 1)), None, by_block=True)[0]
            for factor, column in zip(at.factors, columns, strict=True)
        ]
        return [mass @ rows for mass, rows in zip(self._mass, self._by_person, strict=True)]

    def _in_theta(self, g: int, adjoint: Floats) -> Floats:
        """An adjoint holds the residual's coordinates, followed by Z'PZ."""
        variances = self._likelihood.panel.variances
        result = adjoint[..., : variances.size].copy()
        if effects := variances.effects:
            tangents = self._at.factors[g].tangents[effects].reshape(-1, effects.q**2)
            result[..., effects.at] = adjoint[..., variances.size :] @ tangents.T
        return result

    @functools.cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """For each class, the persons' sums c, and the weighted M'V^-1 M."""
        at, panel, classes = self._at, self._likelihood.panel, self._likelihood.classes
        p, k = panel.x.shape[1], panel.variances.size
        sums, grams = np.empty((classes, panel.persons, p + k)), np.empty((classes, p + k, p + k))
        solved, directions = np.ascontiguousarray(at.solved.T), np.empty((len(panel.x), p + k))
        for g, factor in enumerate(at.factors * (classes // len(at.factors))):
            columns = p, pointer(panel.x), k, pointer(factor.products(solved[g]))
            arrays = map(pointer, (solved[g], self._roots[g], sums[g], directions))
            lib.lmx_mixture_directions(panel.persons, pointer(panel.start), *columns, *arrays)
            grams[g] = factor.local_gram(directions)
        return sums, grams

    @property
    def coefficient_scores(self) -> Floats:
        """(classes, persons, p): the derivative of each log density in its coefficients."""
        return self._moments[0][:, :, self._likelihood.parts[0]] * self._at.weights[:, :, None]

    @functools.cached_property
    def _shape_curvatures(self) -> tuple[Floats, Floats]:
        return self._t.curvatures(self._at.distances, self._at.weights, self._shape)

    def _complete(self) -> Floats:
        """(classes, local, local), given the classes and the weights. In theta it is the average
        of the observed and the expected information, with the curvature of squared roots.
        """
        likelihood, variances = self._likelihood, self._likelihood.panel.variances
        theta, width = likelihood.parts[1], len(likelihood.index[0])
        information = np.zeros((likelihood.classes, width, width))
        information[:, : theta.stop, : theta.stop] = self._moments[1]
        for g, (factor, adjoint) in enumerate(zip(self._at.factors, self._adjoints, strict=True)):
            block = information[g, theta, theta]
            if effects := variances.effects:
                square = adjoint[variances.size :].reshape(effects.q, effects.q)
                block[effects.at, effects.at] += effects.curvature(square)
            for scale in variances.covariance.scales:
                for j in () if scale.logarithmic else range(scale.at.start, scale.at.stop):
                    block[j, j] += adjoint[j] / factor.theta[j] if factor.theta[j] else 1.0
        information[:, theta, theta] /= 2
        if likelihood.panel.distribution.size:
            in_shape = self._mass * self._shape_curvatures[0]
            information[:, theta.stop, theta.stop] = -in_shape.sum(axis=1)
        return information

    def _assemble(self, local: Floats) -> Floats:
        """From each class's parameters to x, with the multinomial model of class added."""
        likelihood, covariates = self._likelihood, self._likelihood.panel.covariates
        index, size = likelihood.index, likelihood.size + 1
        cells = (index[:, :, None] * size + index[:, None]).ravel()
        information = _summed(cells, local, size * size).reshape(size, size)[:-1, :-1]
        logits = index[1:, likelihood.parts[3]]
        spread = (self._priors[1:, None] * covariates.T).reshape(-1, len(covariates))
        counted = spread * likelihood.counts
        information[logits.reshape(-1, 1), logits.ravel()] -= counted @ spread.T
        own = (counted @ covariates).reshape(*logits.shape, logits.shape[1])
        information[logits[:, :, None], logits[:, None]] += own
        return information

    def complete_information(self) -> Floats:
        """Minus the Hessian of EM's expected log-likelihood, coefficients and theta apart."""
        local, (coefficients, theta) = self._complete(), self._likelihood.parts[:2]
        local[:, coefficients, theta] = local[:, theta, coefficients] = 0
        return self._assemble(local)

    def _scores(self, halves: Floats) -> Floats:
        """(classes, local, persons) of the complete data, less what all classes share."""
        likelihood, panel, parts = self._likelihood, self._likelihood.panel, self._likelihood.parts
        scores = np.empty((*likelihood.index.shape, panel.persons))
        own = scores[:, : len(halves)]
        np.multiply(self._moments[0].transpose(0, 2, 1), self._at.weights[:, None], out=own)
        own *= halves[:, None]
        for g, rows in enumerate(() if likelihood.shared_covariance else self._by_person):
            scores[g, parts[1]] = self._in_theta(g, rows).T / -2
        if panel.distribution.size:
            scores[:, parts[2].start] = self._in_shape
        scores[:, parts[3]] = panel.covariates.T
        return scores

    def information(self) -> Floats:
        """Close to minus the Hessian of the log-likelihood."""
        at, likelihood, panel = self._at, self._likelihood, self._likelihood.panel
        local, sums = self._complete(), self._moments[0]
        halves = np.repeat([1.0, 0.5], [panel.x.shape[1], panel.variances.size])
        width = len(halves)
        if (bend := panel.distribution.bend(at.distances, at.weights, self._shape)) is not None:
            bent = sums.transpose(0, 2, 1) @ (sums * (self._mass * bend)[:, :, None])
            local[:, :width, :width] -= bent * (4 * halves[:, None] * halves)
        if panel.distribution.size:
            mixed = ((self._mass * self._shape_curvatures[1])[:, None] @ sums)[:, 0] * (2 * halves)
            local[:, width, :width] = local[:, :width, width] = mixed
        if likelihood.classes == 1:
            return self._assemble(local)

        scores, roots = self._scores(halves), np.sqrt(at.probabilities)[:, None]
        scores *= roots * np.sqrt(likelihood.counts)
        local -= scores @ scores.transpose(0, 2, 1)
        scores *= roots
        means = np.zeros((likelihood.size + 1, panel.persons))
        for index, own in zip(likelihood.index, scores, strict=True):
            means[index] += own
        return self._assemble(local) + means[:-1] @ means[:-1].T
