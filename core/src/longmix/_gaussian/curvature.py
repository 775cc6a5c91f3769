"""Second derivatives in closed form: of the subjects' random effects, and of a linear V.

With V_j = Z G_j Z', u = V^-1 r and P the projected V^-1, the deviance has the Hessian

    tr(adjoint G_jk) + 2 u' V_j P V_k u - tr(P V_j P V_k),

where under ML the last term has V^-1 for P. Let Q be X times a root of the coefficients'
covariance, and for each subject M = Z' V^-1 Z and B = Z' V^-1 Q. On that root's scale, the
coefficients' covariance has the derivatives D_j = sum B' G_j B, and

    tr(P V_j P V_k) = sum tr(M G_j (M - 2 B B') G_k) + tr(D_j D_k).
"""

import numpy as np
lazy from scipy.sparse import csc_array

from longmix._gaussian.likelihood import Evaluation
from longmix.optimize import differences
from longmix.parameters import Floats
from longmix.solver import closed_sums

AGREEMENT = 1e-4  # of a Hessian with differences, in its own norm
FEW = 8  # serial parameters, up to which differences are as quick
WIDEST = 2_000  # entries of a subject's M and B: the sums take the square of this in memory


def effects_curvature(at: Evaluation) -> tuple[slice, Floats, Floats] | None:
    """The coordinates, their block of the Hessian, and D. None unless subjects are independent."""
    system, p, reml = at.factor.system, at.likelihood.p, at.likelihood.reml
    effects, rows = system.local, system.rows
    if effects is None or system.outer or rows.loadings is not None:
        return None
    if (q := effects.q) * (q + p) > WIDEST:
        return None
    z, tangents = rows.columns[0], at.factor.tangents[effects]
    slots = np.repeat(np.arange(system.blocks * q).reshape(-1, q), np.diff(rows.start), axis=0)
    by_subject = csc_array((z.ravel(), slots.ravel(), np.arange(0, z.size + 1, q)))
    own = (by_subject @ at.factor.solve(z)).reshape(system.blocks, q * q)
    mean = by_subject @ at.factor.solve(at.projection.columns @ at.inverse[:, : max(p, 1)])[:, :p]
    flat, mean = mean.reshape(system.blocks, q * p), mean.reshape(system.blocks, q, p)

    slopes = np.tensordot(tangents, (flat.T @ flat).reshape(q, p, q, p), ((1, 2), (0, 2)))
    inner = own if rows.count is None else own * rows.count[:, None]
    if reml:
        inner = inner - 2 * np.einsum("iap,ibp->iab", mean, mean).reshape(own.shape)
    sums = np.tensordot(tangents, (own.T @ inner).reshape(q, q, q, q), ((1, 2), (1, 2)))
    expected = np.tensordot(sums, tangents, ((1, 2), (1, 2)))
    if reml:
        expected += np.tensordot(slopes, slopes, ((1, 2), (1, 2)))
    hessian = 2 * at.information[effects.at, effects.at] - expected
    return effects.at, hessian + effects.curvature(at.score.adjoints[effects]), slopes


def linear_curvature(at: Evaluation, steps: Floats) -> tuple[Floats, Floats] | None:
    """The whole Hessian and D at an inner optimum, if V is linear in some other parameters.

    Then V_jk is a combination of the V_j, along which the deviance is level, so its term vanishes.
    That holds for an unstructured or a Toeplitz V. Differences in one direction tell if it does.
    """
    likelihood, p = at.likelihood, at.likelihood.p
    serial = sum(len(process.parameters) for process in likelihood.covariance.processes)
    if not (p and serial > FEW):
        return None
    columns = likelihood.data.columns[:, :p] @ at.inverse[:p, :p]
    if (sums := closed_sums(at.factor, columns, restricted=likelihood.reml)) is None:
        return None
    hessian = 2 * (at.information - sums.information)
    try:
        whitening = np.linalg.inv(np.linalg.cholesky(hessian))
    except np.linalg.LinAlgError:
        return None
    standard = np.random.default_rng(0).standard_normal(len(steps))
    direction = standard @ whitening

    def gradient(length: Floats) -> Floats | None:
        moved = likelihood.at(at.theta + length * direction, profiled=False)
        return None if moved is None else moved.score.gradient

    change = differences(gradient, np.zeros(1), np.abs(steps / direction).min(keepdims=True))[0]
    linear = np.abs(whitening @ change - standard).max() < AGREEMENT
    return (hessian, sums.slopes) if linear else None
