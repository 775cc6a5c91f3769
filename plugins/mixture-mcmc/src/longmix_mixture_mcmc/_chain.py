"""One chain: sweeps of the full conditionals, and Langevin steps for what has none."""

import math

import numpy as np
from scipy.linalg import lapack

from longmix import LongmixError
from longmix.parameters import Floats
from longmix_mixture import Evaluation, Huber, Likelihood
from longmix_mixture_mcmc._conjugate import Sweep
from longmix_mixture_mcmc._priors import Priors

DISPERSION = 2.0  # a chain starts this many standard errors wide of its optimum
ACCEPTANCE = 0.57  # the rate at which Langevin steps are most efficient


def _canonical(likelihood: Likelihood, x: Floats) -> Floats:
    """The same mixture in the coordinates that have a prior: positive roots, one branch of nu."""
    parameters = likelihood.unpack(x)
    theta = np.array([likelihood.panel.variances.canonical(own) for own in parameters.theta])
    shape = np.arcsin(np.abs(np.sin(parameters.shape)))
    return likelihood.pack(parameters._replace(theta=theta, shape=shape))


def _information(likelihood: Likelihood, x: Floats) -> Floats:
    """The observed information, made positive and at least that of a large step."""
    units = likelihood.units(x)
    information = likelihood.evaluate(x).differentiate().information()
    values, vectors = np.linalg.eigh(information * np.outer(units, units))
    vectors = vectors / units[:, None]
    return (vectors * (np.abs(values) + 1)) @ vectors.T


class Langevin:
    """Metropolis-adjusted steps in all of x, with classes, scales and effects integrated out.

    The drift leaves out the variances' priors, which the acceptance ratio makes up for.
    """

    def __init__(self, priors: Priors, centre: Floats, rng: np.random.Generator) -> None:
        self._priors, self._rng = priors, rng
        self.length = len(centre) ** (-1 / 6)
        self.aim(centre)

    def aim(self, x: Floats) -> None:
        """Shape the steps by the curvature at x."""
        self.information = _information(self._priors.likelihood, x)
        self._root = self._inverse_root()

    def _inverse_root(self) -> Floats:
        return lapack.dtrtri(np.linalg.cholesky(self.information + self._priors.precision).T)[0]

    def run(self, at: Evaluation, steps: int, adaptation: float) -> Evaluation:
        priors, rng = self._priors, self._rng
        root = self._root if priors.penalty is None else self._inverse_root()

        def slope(at: Evaluation) -> Floats:
            return (at.differentiate().gradient - priors.precision @ at.x) @ root

        density, drift = at.loglik + priors.log_density(at.x), slope(at)
        for _ in range(steps):
            length, log_ratio = self.length * rng.uniform(0.5, 1.3), -math.inf
            forward = rng.standard_normal(len(drift))
            x = at.x + root @ (length * (forward + length / 2 * drift))
            prior = priors.log_density(x)
            if prior > -math.inf and (other := priors.likelihood.at(x)) is not None:
                other_drift = slope(other)
                back = forward + length / 2 * (drift + other_drift)
                log_ratio = other.loglik + prior - density + (forward @ forward - back @ back) / 2
                if rng.standard_exponential() > -log_ratio:
                    at, density, drift = other, other.loglik + prior, other_drift
            rate = math.exp(min(log_ratio, 0)) if log_ratio > -math.inf else 0.0
            self.length *= math.exp(adaptation * (rate - ACCEPTANCE))
        return at


def _dispersed(
    priors: Priors, centre: Floats, information: Floats, rng: np.random.Generator
) -> Evaluation:
    likelihood = priors.likelihood
    away = np.linalg.solve(np.linalg.cholesky(information).T, rng.standard_normal(len(centre)))
    for width in DISPERSION * 0.5 ** np.arange(20):
        if (at := likelihood.at(_canonical(likelihood, centre + width * away))) is not None:
            return at
    raise LongmixError("The covariance is singular all around the optimum. Simplify it.")


def sample_chain(
    priors: Priors, centre: Floats, warmup: int, iterations: int, rng: np.random.Generator
) -> Floats:
    """(draws, size) after the warm-up, during which alone the Langevin steps adapt."""
    likelihood, panel = priors.likelihood, priors.likelihood.panel
    centre = _canonical(likelihood, centre)
    langevin = Langevin(priors, centre, rng)
    at = _dispersed(priors, centre, langevin.information, rng)
    draws = np.empty((iterations, len(centre)))
    # Huber's density is no scale mixture of normals, so nothing is conjugate under it.
    sweep = None if isinstance(panel.distribution, Huber) else Sweep(priors, rng)
    conjugate = panel.variances.independent and panel.covariates.shape[1] == 1
    steps = 3 if sweep is None else 1 if conjugate else 2
    for iteration in range(iterations):
        priors.draw_scales(at.x, rng)
        if sweep is not None:
            at = likelihood.evaluate(sweep(at))
        at = langevin.run(at, steps, (iteration < warmup) * (10 + iteration) ** -0.5)
        draws[iteration] = at.x
        if iteration == warmup // 2 >= 20:  # an optimum on a boundary is no typical point
            langevin.aim(draws[iteration // 2 : iteration].mean(axis=0))
    return draws[warmup:]
