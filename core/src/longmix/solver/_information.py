"""The expected information of a Gaussian model, and sums like it.

The columns X are scaled so that X' V^-1 X = I. With A = V^-1 X, and V_j the derivative of V in
coordinate j:

    slopes       S_j = A' V_j A
    information  tr(P V_j P V_k) / 2, where P = V^-1 - A A' if `restricted`, and otherwise V^-1
    weighted(R)  the sum of W_jk A' V_j V^-1 V_k A, where W = R R'
"""

from __future__ import annotations

import numpy as np

from longmix.parameters import Floats
from longmix.solver._factor import Factor

ENTRIES = 3e7  # of all patterns' derivatives
FEW_PARAMETERS = 8  # up to here, a pass of the solver for each is the faster way


class ByPattern:
    """For independent subjects and many parameters: small matrices, once for each pattern."""

    @staticmethod
    def suits(factor: Factor) -> bool:
        system, size = factor.system, len(factor.theta)
        pattern = system.rows.pattern
        if pattern is None or system.outer or system.rows.loadings is not None:
            return False
        entries = (pattern.max() + 1.0) * np.diff(system.rows.start).max() ** 2 * size
        return size > FEW_PARAMETERS and bool(entries < ENTRIES)

    def __init__(self, factor: Factor, columns: Floats, *, restricted: bool = True) -> None:
        system, size, p = factor.system, len(factor.theta), columns.shape[1]
        rows, solved = system.rows, factor.solve(columns)
        assert rows.pattern is not None
        edges = np.flatnonzero(np.diff(rows.pattern, prepend=-1, append=-1))
        counts = np.diff(edges) if rows.count is None else np.add.reduceat(rows.count, edges[:-1])

        # A product with the indicator of each block's c-th row gives every block's c-th column.
        distinct = Factor(system.take(edges[:-1]), factor.theta)
        start = distinct.system.rows.start
        lengths = np.diff(start)
        indicators = np.eye(lengths.max())[np.arange(start[-1]) - np.repeat(start[:-1], lengths)]
        inverses = distinct.solve(indicators)
        tangents = np.stack([distinct.products(c) for c in indicators.T], axis=2)

        self.slopes, traces = np.zeros((size, p, p)), np.zeros((size, size))
        self._patterns = []
        for at, (m, count) in enumerate(zip(lengths, counts, strict=True)):
            own = slice(start[at], start[at + 1])
            tangent = np.ascontiguousarray(tangents[own, :, :m].transpose(1, 0, 2))
            a = solved[rows.start[edges[at]] : rows.start[edges[at + 1]]].reshape(-1, m, p)
            self.slopes += _quadratics(tangent, a)
            inverse, by_visit = inverses[own, :m], a.transpose(1, 0, 2).reshape(m, -1)
            right = tangent.reshape(-1, m) @ inverse
            left = (count * inverse - 2 * restricted * by_visit @ by_visit.T) @ tangent
            traces += left.reshape(size, -1) @ right.reshape(size, -1).T
            self._patterns.append((tangent, right, a))
        flat = self.slopes.reshape(size, -1)
        self.information = ((traces + traces.T) / 2 + restricted * flat @ flat.T) / 2

    def weighted(self, root: Floats) -> Floats:
        weights, total = root @ root.T, np.zeros(self.slopes.shape[1:])
        for tangent, right, a in self._patterns:
            size, m, _ = tangent.shape
            mixed = (weights @ right.reshape(size, -1)).reshape(size, m, m)
            middle = mixed.transpose(1, 0, 2).reshape(m, -1) @ tangent.reshape(-1, m)
            total += a.reshape(-1, len(total)).T @ (middle @ a).reshape(-1, len(total))
        return total


def _quadratics(matrices: Floats, a: Floats) -> Floats:
    """The sum over blocks of a' M a, for each symmetric M, in the order that costs less."""
    size, (blocks, m, p) = len(matrices), a.shape
    if blocks * size * (m + p) < (blocks + size) * m * p:
        stacked = matrices.reshape(-1, m)
        return np.sum([block.T @ (stacked @ block).reshape(size, m, p) for block in a], axis=0)
    flat = a.reshape(blocks, -1)
    moments = (flat.T @ flat).reshape(m, p, m, p).transpose(0, 2, 1, 3).reshape(m * m, -1)
    return (matrices.reshape(size, -1) @ moments).reshape(size, p, p)
