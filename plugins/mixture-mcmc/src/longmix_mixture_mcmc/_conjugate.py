"""One sweep through the full conditionals of a Gaussian or t mixture.

Classes, nu, the persons' scales and the coefficients are drawn with the random effects integrated
out. The effects are then drawn only to update the variances, and dropped.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from longmix.parameters import Floats
from longmix_mixture import NU_RANGE, Evaluation, Parameters, StudentT
from longmix_mixture_mcmc._priors import Priors

Members = NDArray[np.int64]


def draw_normal(precision: Floats, linear: Floats, rng: np.random.Generator) -> Floats:
    """From the normal whose log density is  linear'x - x' precision x / 2."""
    upper, mean, failed = lapack.dposv(precision, linear)
    if failed:
        raise np.linalg.LinAlgError("A conditional precision is singular. Use fewer classes.")
    return mean + lapack.dtrtrs(upper, rng.standard_normal(len(linear)))[0]


class Sweep:
    def __init__(self, priors: Priors, rng: np.random.Generator) -> None:
        self._priors, self._rng, self._likelihood = priors, rng, priors.likelihood
        self._panel = panel = priors.likelihood.panel
        self._columns = np.column_stack([panel.x, priors.likelihood.y])
        self._persons = np.arange(panel.persons)
        self._firsts = np.arange(len(panel.x)) * priors.likelihood.classes  # in (rows, classes)

    def __call__(self, at: Evaluation) -> Floats:
        likelihood, panel, rng = self._likelihood, self._panel, self._rng
        _, theta, shapes, logits = at.parameters
        member = (rng.random(panel.persons) > at.probabilities[:-1].cumsum(axis=0)).sum(axis=0)
        if logits.shape[1] == 1:
            sizes = np.bincount(member, minlength=likelihood.classes)
            logits = np.log(rng.standard_gamma(sizes + 1.0))[:, None]
        shape, roots = shapes[0], np.ones(panel.persons)
        if isinstance(t := panel.distribution, StudentT):
            distances = at.distances[member, self._persons]
            shape = self._shape(t, distances, shape) if t.size else shape
            nu = t.nu(shape)
            roots = np.sqrt(2 * rng.standard_gamma((nu + t.n) / 2) / (nu + distances))
        coefficients = self._coefficients(at, member, roots)
        if panel.variances.independent:
            means = (panel.x @ coefficients.T).take(self._firsts + member.repeat(panel.sizes))
            residual = (likelihood.y - means) * roots.repeat(panel.sizes)
            theta = self._variances(at, member, residual)
        return likelihood.pack(Parameters(coefficients, theta, shape, logits))

    def _shape(self, t: StudentT, distances: Floats, shape: Floats) -> Floats:
        """Metropolis steps in log nu, with the persons' scales integrated out."""

        def log_density(nu: float) -> float:
            return float(t.radial(distances, t.coordinates(nu)).sum()) + self._priors.log_nu(nu)

        nu, rng = t.nu(shape), self._rng
        current = log_density(nu)
        for spread in (min(6 / len(distances) ** 0.5, 1.0), 1.0):
            other = nu * math.exp(spread * rng.standard_normal())
            proposed = log_density(other) if NU_RANGE[0] < other < NU_RANGE[1] else -math.inf
            if rng.standard_exponential() > current - proposed:
                nu, current = other, proposed
        return t.coordinates(nu)

    def _coefficients(self, at: Evaluation, member: Members, roots: Floats) -> Floats:
        likelihood, own = self._likelihood, self._priors.coefficients
        precision, linear = self._priors.precision.copy(), np.zeros(likelihood.size)
        index = likelihood.index[:, likelihood.parts[0]]
        solved = [factor.solve(self._columns) for factor in at.factors]
        columns = self._columns.T * (roots * roots).repeat(self._panel.sizes)
        member = member.repeat(self._panel.sizes)
        for g, entries in enumerate(index):
            gram = (columns * (member == g)) @ solved[g % len(solved)]
            precision[entries[:, None], entries] += gram[:-1, :-1]
            linear[entries] += gram[:-1, -1]
        linear[own] = draw_normal(precision[own[:, None], own], linear[own], self._rng)
        return linear[index]

    def _variances(self, at: Evaluation, member: Members, residual: Floats) -> Floats:
        """`residual` is Gaussian: each person's was multiplied by the root of their scale."""
        priors, panel, rng = self._priors, self._panel, self._rng
        variances, theta = panel.variances, at.parameters.theta.copy()
        sd = np.array([variances.noise_sd(own) for own in theta[: priors.residual_sets]])
        cell = panel.outcome + sd.shape[1] * (member % len(sd)).repeat(panel.sizes)
        if priors.blocks:
            residual = residual - self._random(at, member, residual, sd.ravel()[cell], theta)
        squares, counts = np.bincount(cell, residual**2, sd.size), np.bincount(cell, None, sd.size)
        drawn = (priors.residual_scale + squares / 2) / rng.standard_gamma(1 + counts / 2)
        for own, new in zip(theta, np.sqrt(drawn).reshape(sd.shape), strict=False):
            variances.set_noise_sd(own, new)
        theta[priors.residual_sets :, variances.residual] = theta[0, variances.residual]
        return theta

    def _effects(
        self, at: Evaluation, member: Members, residual: Floats, noise: Floats, roots: list[Floats]
    ) -> Floats:
        """(q, persons) by Matheron's rule: a prior draw, moved by what its simulated data miss."""
        panel, z, rng = self._panel, self._priors.z, self._rng
        normal = rng.standard_normal((len(z), panel.persons))
        effects = _own([root @ normal for root in roots], member)
        miss = residual - noise * rng.standard_normal(len(noise))
        miss -= (z * effects.repeat(panel.sizes, axis=1)).sum(axis=0)
        solved = _own([factor.solve(miss) for factor in at.factors], member.repeat(panel.sizes))
        sums = np.add.reduceat(z * solved, panel.start[:-1], axis=1)
        return effects + _own([root @ root.T @ sums for root in roots], member)

    def _random(
        self, at: Evaluation, member: Members, residual: Floats, noise: Floats, theta: Floats
    ) -> Floats:
        """Write a new covariance of the random effects into theta, and return Z b.

        D is drawn given b, which mixes well where effects are large. Then a is drawn again given
        b / a, as the slopes of a regression, which mixes well where they are small.
        """
        priors, panel, rng = self._priors, self._panel, self._rng
        variances, sets = panel.variances, priors.random_sets
        roots = [priors.root(own) for own in theta[:sets]]
        effects = self._effects(at, member, residual, noise, roots)
        fitted = np.zeros(len(residual))
        for g, root in enumerate(roots):
            chosen = member % sets == g
            own, count = effects * chosen, np.count_nonzero(chosen)
            scatter = own @ own.T + np.diag(priors.a[g] ** 2)
            for block in priors.blocks:
                freedom = priors.freedom[block.start] + count
                root[block, block] = _inverse_wishart_root(freedom, scatter[block, block], rng)
            priors.draw_a(g, root, rng)

            columns = priors.z * (own / priors.a[g, :, None]).repeat(panel.sizes, axis=1)
            weighted = columns / noise**2
            precision = weighted @ columns.T + np.diag(priors.a_precision)
            a = draw_normal(precision, weighted @ residual, rng)
            fitted += a @ columns
            new = variances.random_coordinates(priors.unshift @ (root.T * (a / priors.a[g])).T)
            theta[g if sets > 1 else slice(None), variances.random] = new
            priors.a[g] = np.abs(a)
        return fitted


def _own(by_class: list[Floats], member: Members) -> Floats:
    """Along the last axis, each entry from its own class's array; a lone array serves all."""
    chosen = by_class[0]
    for g, values in enumerate(by_class[1:], 1):
        chosen = np.where(member == g, values, chosen)
    return chosen


def _inverse_wishart_root(freedom: float, scale: Floats, rng: np.random.Generator) -> Floats:
    """By Bartlett's decomposition of the inverse."""
    size = len(scale)
    lower = rng.standard_normal((size, size))  # above the diagonal it is not read
    lower.flat[:: size + 1] = np.sqrt(rng.chisquare(freedom - np.arange(size)))
    return lapack.dtrtrs(lower, np.linalg.cholesky(scale).T, lower=True)[0].T
