"""Rao's (1972) minimum variance quadratic unbiased estimator, at zero prior variances.

With M = I - Q Q' the least-squares residual projector, V_i = Z_i Z_i' for each component and the
identity for the residual, it solves  sum_j tr(M V_i M V_j) s_j = y' M V_i M y.
"""

import itertools

import numpy as np
from scipy import sparse

from longmix.parameters import Floats
from longmix_nag._arguments import Problem


def mivque0(problem: Problem) -> Floats:
    """The variances, the residual's last. Any may be negative."""
    table, size = problem.table, problem.components
    root = np.sqrt(table["weight"].to_numpy())
    q = np.linalg.qr(table[list(problem.fixed)].to_numpy(float) * root[:, None])[0]
    y = table["y"].to_numpy() * root
    residual, rows = y - q @ (q.T @ y), np.arange(len(y))
    z = [sparse.csr_array((problem.nrf, len(y))) for _ in range(size)]
    for own in problem.random:
        z[own.component] += sparse.csr_array((own.loadings * root, (own.places, rows)), z[0].shape)
    z = [own[np.flatnonzero(np.diff(own.indptr))] for own in z]
    projected = [own @ q for own in z]

    traces = np.full((size + 1, size + 1), float(len(y) - q.shape[1]))
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        cross, first, second = z[i] @ z[j].T, projected[i], projected[j]  # |Z_i' M Z_j|^2
        traces[i, j] = traces[j, i] = (
            cross.data @ cross.data
            - 2 * np.vdot(first, cross @ second)
            + np.vdot(first.T @ first, second.T @ second)
        )
    traces[-1, :-1] = traces[:-1, -1] = [
        own.data @ own.data - np.vdot(part, part) for own, part in zip(z, projected, strict=True)
    ]
    squares = [*(np.sum((own @ residual) ** 2) for own in z), residual @ residual]
    scale = np.where(traces.diagonal() > 0, traces.diagonal(), 1) ** -0.5
    return scale * np.linalg.lstsq(traces * np.outer(scale, scale), squares * scale, 1e-12)[0]
