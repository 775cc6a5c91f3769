"""A Gaussian design with one grouping and independent residuals, for many right-hand sides."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from longmix.design import Design
from longmix.native import ffi, interruptible, lib, pointer, sort_rows, thread_count
from longmix.parameters import Floats
from longmix.solver import Effects

Positions = NDArray[np.int64]


class Point(NamedTuple):
    """Each array has a response in each place of its last axis. See csrc/many/many.h."""

    theta: Floats
    deviance: Floats
    squares: Floats
    gradient: Floats
    hessian: Floats
    estimate: Floats
    variance: Floats
    slopes: Floats

    def take(self, at: Any) -> Point:
        return Point(*(array[..., at] for array in self))

    def put(self, at: Any, other: Point) -> None:
        for own, new in zip(self, other, strict=True):
            own[..., at] = new


def _rotation(effects: Effects, z: Floats) -> sparse.csr_array:
    """(subjects * q, rows): orthonormal rows that span each subject's part of z, then zero ones."""
    size, q = effects.grouping.size, effects.q
    order, start = sort_rows(effects.grouping.codes, size)
    lengths, entries = np.diff(start), []
    for length in np.unique(lengths):
        subjects = np.flatnonzero(lengths == length)
        rows = order[start[subjects, None] + np.arange(length)]
        basis = np.linalg.qr(z[rows])[0]
        places = subjects[:, None, None] * q + np.arange(basis.shape[2])
        entries.append([x.ravel() for x in np.broadcast_arrays(basis, places, rows[..., None])])
    values, places, rows = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (places, rows)), (size * q, len(z)))


class Rotated:
    """All that the responses share. X is weighted and orthonormal: the design's is X @ triangle."""

    def __init__(self, design: Design, effects: Effects | None) -> None:
        n, self.p, self.reml = design.n_obs, design.basis.rank, design.model.method == "reml"
        self.rows, self.m, self.offset = n, n - self.p * self.reml, design.offset
        self.root_weights = None if design.weights is None else np.sqrt(design.weights)[:, None]
        self.x, self.triangle = np.linalg.qr(
            self.weighted(np.column_stack([design.fixed.columns[j] for j in design.basis.kept]))
        )
        self.constant = self.m * (1 + np.log(2 * np.pi / self.m))
        self.constant += 2 * self.reml * np.log(np.abs(self.triangle.diagonal())).sum()
        self.constant -= 0.0 if design.weights is None else np.log(design.weights).sum()

        self.subjects, self.q = (effects.grouping.size, effects.q) if effects else (0, 0)
        z, self.directions = np.empty((n, 0)), np.empty((0, 0, 0))
        self.rotation = sparse.csr_array((0, n))
        if effects:
            z = self.weighted(np.column_stack(effects.columns) @ effects.transform)
            self.directions = np.array([effects.root(unit) for unit in np.eye(effects.at.stop)])
            self.rotation = _rotation(effects, z)
        self.r = (self.rotation @ z).reshape(self.subjects, self.q, self.q)
        self.between_x, self.within_x = self.split(self.x)
        self.within_xx = self.within_x.T @ self.within_x
        self.within_rows = n - int(np.count_nonzero(np.diff(self.rotation.indptr)))

    def weighted(self, columns: Floats) -> Floats:
        return columns if self.root_weights is None else columns * self.root_weights

    def split(self, columns: Floats) -> tuple[Floats, Floats]:
        """The rotated rows that involve the effects, and what they leave of the columns."""
        between = self.rotation @ columns
        within = self.rotation.T @ between
        return between, np.subtract(columns, within, out=within)

    def on_basis(self, weights: Floats) -> Floats:
        """Contrasts of the design's coefficients, as contrasts of those of X."""
        return np.ascontiguousarray(linalg.solve_triangular(self.triangle, weights.T, trans="T").T)


class Likelihood:
    """Of the responses' least-squares residuals, so that a large mean cancels nothing."""

    def __init__(self, shared: Rotated, responses: Floats) -> None:
        """`responses` is (rows, responses)."""
        self.shared = shared
        y = shared.weighted(responses if shared.offset is None else (responses.T - shared.offset).T)
        self.least_squares = shared.x.T @ y
        residuals = shared.x @ self.least_squares
        between, within = shared.split(np.subtract(y, residuals, out=residuals))
        self.between = np.ascontiguousarray(between.T)
        self.within_squares = np.einsum("rk,rk->k", within, within)
        self.total_squares = self.within_squares + np.einsum("rk,rk->k", between, between)
        crossed = np.column_stack([within.T @ shared.within_x, self.within_squares])
        arrays = shared.directions, shared.r, shared.between_x, shared.within_xx
        self._pointers = [
            pointer(np.ascontiguousarray(a)) for a in (*arrays, self.between, crossed)
        ]
        sizes = shared.subjects, shared.q, shared.p, len(shared.directions), shared.m, shared.reml
        self._model = ffi.new("lmx_many *", (*sizes, *self._pointers))

    def at(self, which: Positions, theta: Floats, weights: Floats | None = None) -> Point:
        """For some of the responses; `weights` are contrasts from `Rotated.on_basis`."""
        (k, n), c = theta.shape, 0 if weights is None else len(weights)
        shapes = (), (), (k,), (k, k), (c,), (c,), (k, c)
        point = Point(np.array(theta, order="C"), *(np.empty((*shape, n)) for shape in shapes))
        arguments = n, *map(pointer, (which, *point[:5])), c, *map(pointer, (weights, *point[5:]))
        shared = self.shared
        work = n * shared.subjects * (shared.q * (shared.q + shared.p + 1)) ** 2
        interruptible(work, lib.lmx_many_evaluate, self._model, *arguments, thread_count())
        return point
