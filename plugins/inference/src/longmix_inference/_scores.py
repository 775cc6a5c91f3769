"""The sandwich covariance of a generalized model, from each cluster's score in all parameters."""

import numpy as np

from longmix import Fit, LongmixError
from longmix.design import Grouping
from longmix.interfaces import Solution
from longmix.optimize import STEP, differences
from longmix.parameters import Floats


def score_sandwich(fit: Fit, clusters: Grouping, kind: str) -> Floats:
    """H^-1 (the sum of the scores' outer products) H^-1, for the coefficients."""
    design = fit.design
    own = np.array([np.nan])
    if design.model.family.inseparable(design.kind) is None:
        own = _cluster_logliks(fit, fit.solution, clusters)
    if not abs(own.sum() - fit.loglik) < 1e-9 * np.abs(own).sum():
        raise LongmixError(
            f"{kind} needs each cluster's share of the likelihood. A generalized model gives it "
            "with approximation='laplace' and one grouping. Otherwise use a cluster bootstrap."
        )
    objective = fit.engine.objective(design, fit.solution.solver)

    def parts(x: Floats) -> Floats | None:
        if (point := objective.evaluate(x)) is None or point.gradient is None:
            return None
        solution = objective.solution(point)
        shares = _cluster_logliks(fit, solution, clusters)
        return np.concatenate([point.gradient / 2, solution.coef, shares])

    x, p = fit.coordinates, len(fit.solution.coef)
    changes = differences(parts, x, np.full(len(x), 10 * STEP))
    hessian, slopes, scores = np.split(changes, [len(x), len(x) + p], axis=1)
    influence = slopes.T @ np.linalg.pinv((hessian + hessian.T) / 2, 1e-9, hermitian=True) @ scores
    influence[np.isnan(fit.solution.vcov().diagonal())] = np.nan
    return influence @ influence.T


def _cluster_logliks(fit: Fit, solution: Solution, clusters: Grouping) -> Floats:
    """By Laplace's formula: with u the latent terms' mode, g the rows' gradients and W their
    curvatures, the log density less (g'u + log det(K + W^-1) + log det W) / 2.
    """
    design, solver, family = fit.design, solution.solver, fit.design.model.family
    eta = design.without_latent(solution.coef)
    shares = np.zeros(design.n_obs)
    if design.groupings:
        posterior = solution.posterior()
        latent = sum(posterior.contributions().values())
        shares = -np.log(np.abs(posterior.factor.noise))
        shares[solver.start[:-1]] += posterior.factor.subject_logdets
        shares = -(solver.restore(shares) + solver.restore(posterior.solved) * latent) / 2
        eta += latent
    arguments = solution.arguments(design)
    density = family.log_density(design.response, eta, **arguments)
    if design.weights is not None and family.weighted(design.weights, arguments) is None:
        density = density * design.weights
    return np.bincount(clusters.codes, density + shares).astype(float)
