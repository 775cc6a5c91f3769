"""The global step: random effects that span blocks.

With W the blocks' covariance and U the effects' columns times a root of their covariance,
V = W + U U'. Everything follows from the sparse factor of I + A, where A = U' W^-1 U.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from longmix._covariance import Effects
from longmix._kernels import Codes, Positions, check, lib, pointer
from longmix.parameters import Floats
from longmix.solver._cholesky import Analysis, Cholesky

FLOOR = 1e-40  # under a root's singular values, so that a zero variance keeps its gradient


class GlobalColumns:
    """The pattern of U and of A. A factor's columns go effect by effect, then level by level."""

    def __init__(self, parts: Sequence[tuple[Effects, Codes, Floats]], start: Positions) -> None:
        parts = sorted(parts, key=lambda part: -part[0].grouping.size)
        self.effects, self.values = [part[0] for part in parts], [part[2] for part in parts]
        edges = np.cumsum([0, *(e.q * e.grouping.size for e in self.effects)]).tolist()
        self.spans = dict(
            zip(self.effects, map(slice, edges[:-1], edges[1:], strict=True), strict=True)
        )
        self.size = size = edges[-1]
        self.column = np.stack(
            [
                levels + np.int32(self.spans[effects].start + a * effects.grouping.size)
                for effects, levels, _ in parts
                for a in range(effects.q)
            ],
            axis=1,
        )
        per_row = self.column.shape[1]
        touched = csr_array(
            (np.ones(self.column.size, bool), self.column.flatten(), start * per_row),
            shape=(len(start) - 1, size),
        )
        touched.sum_duplicates()
        pattern = (touched.T @ touched).T.tocsc().T
        self.analysis = Analysis(pattern, edges[1])

        self.row_start = pattern.indptr
        rows = np.repeat(np.arange(size), np.diff(pattern.indptr))
        is_upper = pattern.indices >= rows
        self.upper = rows[is_upper], pattern.indices[is_upper].astype(np.int32)
        self.where = self.analysis.locate(*self.upper)
        upper_start = np.searchsorted(self.upper[0], np.arange(size + 1)).astype(np.int32)
        # For each entry of the whole pattern, its place in the upper triangle.
        places = csr_array(
            (np.cumsum(is_upper) - 1, pattern.indices, pattern.indptr), pattern.shape
        )
        self.mirror = np.where(is_upper, places.data, places.tocsc().data)
        self.fields: dict[str, Any] = {
            "globals": size,
            "per_row": per_row,
            "widest": int(np.diff(touched.indptr).max()),
            "global_column": self.column,
            "member_start": touched.indptr.astype(np.int32),
            "member": touched.indices.astype(np.int32),
            "upper_start": upper_start,
            "upper": self.upper[1],
        }
        if len(start) > len(self.column):  # blocks are rows
            pairs = np.transpose(np.triu_indices(per_row))
            self.fields["place"] = place = np.empty((len(self.column), len(pairs)), np.int32)
            for j, (a, b) in enumerate(pairs):
                own = self.column[:, a]
                place[:, j] = upper_start[own] if a == b else self.place(own, self.column[:, b])

    def place(self, rows: Any, columns: Any) -> Positions:
        """Where entries of A, or their mirror images, lie in its upper triangle."""
        size = np.int64(self.size)
        wanted = np.minimum(rows, columns) * size + np.maximum(rows, columns)
        return np.searchsorted(self.upper[0] * size + self.upper[1], wanted)


class GlobalFactor:
    """Each root is taken as its singular value decomposition, left times values times right."""

    def __init__(self, columns: GlobalColumns, roots: dict[Effects, Floats], struct: Any) -> None:
        self._columns, self._svd = columns, {}
        self._value, first = np.empty(columns.column.shape), 0
        for effects, z in zip(columns.effects, columns.values, strict=True):
            left, values, right = np.linalg.svd(roots[effects], full_matrices=False)
            values = np.maximum(values, FLOOR)
            self._svd[effects] = left, values, right
            own = self._value[:, first : (first := first + effects.q)]
            (np.matmul if effects.q > 1 else np.multiply)(z, left * values, out=own)
        struct.global_value = pointer(self._value)
        self._coupling = np.empty(len(columns.where))
        check(lib.lmx_couple(struct, pointer(self._coupling)))
        self.cholesky = Cholesky(columns.analysis, columns.where, self._coupling)

    @functools.cached_property
    def inverse(self) -> Floats:
        """(I + A)^-1 on the upper triangle of A."""
        return self.cholesky.inverse().take(self._columns.where)

    @functools.cached_property
    def matrix(self) -> Any:
        """U."""
        column, value = self._columns.column, self._value
        start = np.arange(0, value.size + 1, column.shape[1], dtype=np.int32)
        return csr_array((value.ravel(), column.ravel(), start), (len(value), self._columns.size))

    @functools.cached_property
    def transposed(self) -> Any:
        """U'."""
        return self.matrix.T

    def adjoints(self, modes: Floats) -> dict[Effects, Floats]:
        """Z' P Z summed over levels, from U' P U = A (I + A)^-1 - modes modes'.

        All of a level's rows of A have one pattern, so the product is one of contiguous slabs.
        """
        columns, adjoints = self._columns, {}
        for effects, at in columns.spans.items():
            entries = columns.mirror[columns.row_start[at.start] : columns.row_start[at.stop]]
            entries, own = entries.reshape(effects.q, -1), modes[at].reshape(effects.q, -1)
            scaled = self._coupling.take(entries) @ self.inverse.take(entries).T - own @ own.T
            left, values, _ = self._svd[effects]
            adjoints[effects] = (left / values) @ ((scaled + scaled.T) / 2) @ (left / values).T
        return adjoints

    def explained(self, effects: Effects, modes: Floats) -> Floats:
        """root' Z' P Z root for each level."""
        columns, q, at = self._columns, effects.q, self._columns.spans[effects]
        own = np.arange(at.start, at.stop).reshape(q, -1).T
        scaled = np.eye(q) - self.inverse[columns.place(own[:, :, None], own[:, None])]
        scaled -= modes[own] @ modes[own].transpose(0, 2, 1)
        right = self._svd[effects][2]
        return right.T @ scaled @ right
