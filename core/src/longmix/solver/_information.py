"""The expected information of a Gaussian model, and sums like it.

The columns X are scaled so that X' V^-1 X = I. With A = V^-1 X, and V_j the derivative of V in
coordinate j:

    slopes       S_j = A' V_j A
    information  tr(P V_j P V_k) / 2, where P = V^-1 - A A' if `restricted`, and otherwise V^-1
    weighted(R)  the sum of W_jk A' V_j V^-1 V_k A, where W = R R'
"""

from collections.abc import Iterator

import numpy as np

from longmix._kernels import Codes, Positions
from longmix.design import cross
from longmix.parameters import Floats
from longmix.solver._factor import Factor
from longmix.solver._layout import row_keys
from longmix.solver._system import System

QUICK, ENTRIES = 3e5, 3e7  # of all patterns' derivatives
PART = 4e6  # entries at a time
FEW_PARAMETERS = 8  # up to here, a pass of the solver for each is the faster way


def closed_sums(
    factor: Factor, columns: Floats, *, restricted: bool = True
) -> ByPattern | ByVisit | None:
    """The quicker of the two ways that suit independent subjects and many parameters."""
    system, size = factor.system, len(factor.theta)
    rows = system.rows
    if rows.pattern is None or system.outer or rows.loadings is not None or size <= FEW_PARAMETERS:
        return None
    entries = (rows.pattern.max() + 1.0) * np.diff(rows.start).max() ** 2 * size
    if entries > QUICK and (visits := shared_visits(system)) is not None:
        work = (system.blocks + size) * (visits.max() + 1.0) ** 4
        if entries >= ENTRIES or work < entries * size:
            return ByVisit(factor, columns, visits, restricted=restricted)
    return ByPattern(factor, columns, restricted=restricted) if entries < ENTRIES else None


def shared_visits(system: System) -> Codes | None:
    """Each row's place in one matrix of which every subject's covariance is a part, if it is."""
    rows, covariance = system.rows, system.covariance
    visits, size = np.zeros(system.size, np.int32), 1
    for key in row_keys(covariance, system.local, rows.source):
        values, codes = np.unique(key, return_inverse=True)
        visits, cells = cross(visits, size, codes.astype(np.int32), len(values))
        if (size := len(cells)) ** 4 > ENTRIES:
            return None
    lengths = np.diff(rows.start)
    for process in covariance.processes:
        cell = process.block.cells.codes[rows.source]
        if (cell != np.repeat(cell[rows.start[:-1]], lengths)).any():
            return None
    seen = np.repeat(np.arange(system.blocks) * size, lengths) + visits
    return visits if np.bincount(seen).max() == 1 else None


def _information(traces: Floats, slopes: Floats, restricted: bool) -> Floats:
    flat = slopes.reshape(len(slopes), -1)
    return ((traces + traces.T) / 2 + restricted * flat @ flat.T) / 2


def _tangents(factor: Factor, blocks: Positions) -> tuple[Factor, Floats, Floats]:
    """The factor of some blocks; the indicators of each one's c-th row; and by row, j and c, the
    entries of V_j, which are its products with those.
    """
    some = Factor(factor.system.take(blocks), factor.theta)
    lengths = np.diff(start := some.system.rows.start)
    indicators = np.eye(lengths.max())[np.arange(start[-1]) - np.repeat(start[:-1], lengths)]
    return some, indicators, np.stack([some.products(c) for c in indicators.T], axis=2)


class ByPattern:
    """Small matrices, once for each pattern of visits."""

    def __init__(self, factor: Factor, columns: Floats, *, restricted: bool = True) -> None:
        system, size, p = factor.system, len(factor.theta), columns.shape[1]
        rows, solved = system.rows, factor.solve(columns)
        assert rows.pattern is not None
        edges = np.flatnonzero(np.diff(rows.pattern, prepend=-1, append=-1))
        counts = np.diff(edges) if rows.count is None else np.add.reduceat(rows.count, edges[:-1])
        distinct, indicators, tangents = _tangents(factor, edges[:-1])
        lengths, inverses = np.diff(start := distinct.system.rows.start), distinct.solve(indicators)

        self.slopes, traces = np.zeros((size, p, p)), np.zeros((size, size))
        self._patterns = []
        for at, (m, count) in enumerate(zip(lengths, counts, strict=True)):
            own = slice(start[at], start[at + 1])
            tangent = np.ascontiguousarray(tangents[own, :, :m].transpose(1, 0, 2))
            first, last = int(rows.start[edges[at]]), int(rows.start[edges[at + 1]])
            a = solved[first:last].reshape(-1, m, p)
            self.slopes += _quadratics(tangent, a)
            inverse, by_visit = inverses[own, :m], a.transpose(1, 0, 2).reshape(m, -1)
            right = tangent.reshape(-1, m) @ inverse
            left = (count * inverse - 2 * restricted * by_visit @ by_visit.T) @ tangent
            traces += left.reshape(size, -1) @ right.reshape(size, -1).T
            self._patterns.append((tangent, right, a))
        self.information = _information(traces, self.slopes, restricted)

    def weighted(self, root: Floats) -> Floats:
        weights, total = root @ root.T, np.zeros(self.slopes.shape[1:])
        for tangent, right, a in self._patterns:
            size, m, _ = tangent.shape
            mixed = (weights @ right.reshape(size, -1)).reshape(size, m, m)
            middle = mixed.transpose(1, 0, 2).reshape(m, -1) @ tangent.reshape(-1, m)
            total += a.reshape(-1, len(total)).T @ (middle @ a).reshape(-1, len(total))
        return total


class ByVisit:
    """Where each subject has some of the same visits. With zeros at those that it lacks, all share
    the V_j, so sums over subjects come first, and their time is free of the parameters.
    """

    def __init__(
        self, factor: Factor, columns: Floats, visits: Codes, *, restricted: bool = True
    ) -> None:
        self._rows, self._visits, self._m = factor.system.rows, visits, int(visits.max()) + 1
        self._solved = factor.solve(np.hstack([np.eye(self._m)[visits], columns]))
        self._tangents, m = self._shared_tangents(factor), self._m
        self.slopes = np.zeros((len(factor.theta), *(columns.shape[1],) * 2))
        sums = np.zeros((m * m, m * m))
        for count, inverse, a in self._parts():
            self.slopes += _quadratics(self._tangents.reshape(-1, m, m), a)
            left = count[:, None, None] * inverse - 2 * restricted * a @ a.mT
            sums += left.reshape(len(a), -1).T @ inverse.reshape(len(a), -1)
        traces = self._tangents @ self._swapped(sums) @ self._tangents.T
        self.information = _information(traces, self.slopes, restricted)

    def _swapped(self, matrix: Floats) -> Floats:
        """From the rows ab and columns cd, to the rows bc and columns ad."""
        return matrix.reshape((self._m,) * 4).transpose(1, 2, 0, 3).reshape(matrix.shape)

    def _padded(self, first: int, last: int, values: Floats) -> Floats:
        """The rows of some subjects, by subject and visit."""
        start = self._rows.start[first : last + 1]
        padded, rows = np.zeros((len(start) - 1, self._m, values.shape[1])), slice(*start[[0, -1]])
        padded[np.repeat(np.arange(len(padded)), np.diff(start)), self._visits[rows]] = values[rows]
        return padded

    def _parts(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For some subjects at a time: how often each counts, its V^-1 and its A."""
        at_once, counts = 1 + int(PART / (self._m * self._solved.shape[1])), self._rows.count
        for first in range(0, len(self._rows.start) - 1, at_once):
            both = self._padded(first, first + at_once, self._solved)
            count = np.ones(len(both)) if counts is None else counts[first : first + at_once]
            inverse, a = map(np.ascontiguousarray, np.split(both, [self._m], axis=2))
            yield count, inverse, a

    def _shared_tangents(self, factor: Factor) -> Floats:
        """Each V_j as a row, from a few subjects who between them have every pair of visits."""
        start, size = self._rows.start, len(factor.theta)
        present = self._padded(0, len(start), np.ones((start[-1], 1)))[:, :, 0]
        wanted, chosen = (present.T @ present > 0).astype(float), []
        while wanted.any():
            chosen.append(int(((present @ wanted) * present).sum(axis=1).argmax()))
            wanted *= 1 - np.outer(present[chosen[-1]], present[chosen[-1]])
        some, _, by_row = _tangents(factor, np.sort(chosen))
        tangents = np.zeros((size, self._m, self._m))
        parts = np.split(by_row, some.system.rows.start[1:-1])
        for block, own in zip(sorted(chosen), parts, strict=True):
            at = self._visits[start[block] : start[block + 1]]
            tangents[:, at[:, None], at] = own[:, :, : len(at)].transpose(1, 0, 2)
        return tangents.reshape(size, -1)

    def weighted(self, root: Floats) -> Floats:
        directions, total = root.T @ self._tangents, np.zeros(self.slopes.shape[1:])
        weights = self._swapped(directions.T @ directions)
        for _, inverse, a in self._parts():
            middle = (inverse.reshape(len(a), -1) @ weights).reshape(inverse.shape)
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
