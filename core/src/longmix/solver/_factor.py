"""The covariance V at one theta, factored. Arrays follow the solver's order of rows."""

import functools
from typing import Any

import attrs
import numpy as np

from longmix._covariance import Effects, Spanning
from longmix._kernels import LANES, NotPositiveDefinite, check, ffi, interruptible, lib, pointer
from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix.solver._global import GlobalFactor
from longmix.solver._system import System
lazy from longmix.solver._spanning import SpanningFactor

CANCELLED = 1e-4  # a cross-product that lost this much to the global step is summed again
_NO_NOISE = np.zeros((1, 1))


@attrs.frozen(eq=False)
class Score:
    """Derivatives of  log det V + tr(B' V^-1 B),  whose derivative in V is P."""

    gradient: Floats
    """In theta."""
    solved: Floats
    """The first column of V^-1 B."""
    adjoints: dict[Effects | Spanning, Floats]
    """The derivative in each factor's covariance: Z' P Z, summed over its levels."""
    leverage: Floats
    """1 - noise_i P_ii for each row; empty unless asked for."""


class Factor:
    """Made by `Solver.factor`.

    With `plus` it is the factor of V(theta) + V(plus), and derivatives are in theta alone. Their
    change with `plus` is free of V's second derivatives, as the expected information is.
    """

    def __new__(cls, system: System, *args: Any, **options: Any) -> Factor:
        if system.rows.loadings is None:
            return super().__new__(cls)
        return super().__new__(SpanningFactor)

    def __init__(
        self,
        system: System,
        theta: Floats,
        noise: Floats | None = None,
        subject_weights: Floats | None = None,
        *,
        plus: Floats | None = None,
    ) -> None:
        covariance = system.covariance
        self.system, self.theta = system, theta
        self.roots = {effects: effects.root(theta) for effects in covariance.effects}
        self._struct = struct = ffi.new("lmx_local *", system.template[0])
        self._alive: list[Any] = []
        self._own_roots, summands = self.roots, 1 + (plus is not None)
        if plus is not None:
            self.roots = {e: np.hstack([root, e.root(plus)]) for e, root in self.roots.items()}

        table = _NO_NOISE
        if covariance.noise is not None:
            table = covariance.noise.table(theta)
            table[1:] *= 2
            table *= table[0].copy()
            if plus is not None:
                table[0] += covariance.noise.table(plus)[0] ** 2
        self._noise_table = table
        if noise is not None:
            table = self._add_noise(table, noise)
        struct.noise.row.value = self._point(table)
        if system.local is not None:
            root = self.roots[system.local]
            struct.G = self._point(root @ root.T)
        if covariance.processes:
            struct.term = terms = ffi.new("lmx_term[]", system.terms * summands)
            struct.terms = len(terms)
            self._alive.append(terms)
            tables = system.tables(theta) + ([] if plus is None else system.constant_tables(plus))
            for term, (row, pair) in zip(terms, tables, strict=True):
                term.row.value, term.pair.value = self._point(row), self._point(pair)

        count, self._row_weights = system.rows.count, None
        if subject_weights is not None:
            self._require_subjects("Subject weights")
            count = _checked(subject_weights, system.blocks, "subject_weights")
            struct.count = self._point(count)
            self._row_weights = np.repeat(np.sqrt(count), np.diff(system.rows.start))[:, None]
        struct.factor = self._point(np.empty(system.storage * summands**2))
        self.subject_logdets = logdets = np.empty(system.blocks)
        """log |det V| of each block, before the global step and without subject weights."""
        interruptible(system.work(1), lib.lmx_factor, struct, pointer(logdets))
        self.logdet = float(logdets.sum() if count is None else logdets @ count)
        """log |det V|."""
        self.outer = None
        if system.outer is not None:
            self.outer = GlobalFactor(system.outer, self.roots, struct)
            self.logdet += self.outer.cholesky.logdet
        if not abs(self.logdet) < np.inf:
            raise NotPositiveDefinite("The covariance is not finite here. Use other parameters.")

    @property
    def conditional(self) -> Factor:
        """The factor of V given the spanning coefficients, that is with the smooths held fixed."""
        return self

    def _point(self, array: Floats) -> Any:
        self._alive.append(array)
        return pointer(array)

    def _by_row(self, table: Floats) -> Floats:
        """A table of the noise, with an entry for each row."""
        scale, rows = self.system.covariance.noise, self.system.rows
        uniform = scale is None or scale.index is None
        index = np.zeros(len(rows.source), int) if uniform else scale.index[rows.source]  # type: ignore[union-attr, index]
        return table.take(index, axis=1) / (1 if rows.weights is None else rows.weights)

    def _add_noise(self, table: Floats, noise: Floats) -> Floats:
        """Add the variance for which each row's curvature stands."""
        own, size = self._struct.noise, self.system.size
        if table is _NO_NOISE:
            own.loading, self.noise = self._point(noise), noise
            return np.ones((1, 1))
        table = self._by_row(table)
        table[0] += noise
        self._alive.append(entries := np.arange(size, dtype=np.int32))
        own.row.entries, own.row.index, own.loading = size, pointer(entries), ffi.NULL
        self.noise = table[0]
        return table

    @functools.cached_property
    def noise(self) -> Floats:
        """Each row's independent variance."""
        return self._by_row(self._noise_table[:1])[0]

    def _require_subjects(self, what: str) -> None:
        if self.system.outer is not None:
            names = " and ".join(e.grouping.name for e in self.system.outer.effects)
            raise LongmixError(
                f"{what} need independent subjects, but the effects of {names} link them. "
                "Use one grouping for every random and serial term."
            )

    def _matrix(self, columns: Floats) -> Floats:
        matrix = _checked(columns, self.system.size, "columns")
        return matrix if matrix.ndim == 2 else matrix.reshape(len(matrix), -1)

    def _weighted(self, columns: Floats) -> Floats:
        matrix = self._matrix(columns)
        return matrix if self._row_weights is None else matrix * self._row_weights

    def _local(self, operation: int, matrix: Floats) -> Floats:
        out = np.empty(matrix.shape)
        check(
            lib.lmx_apply(self._struct, operation, matrix.shape[1], pointer(matrix), pointer(out))
        )
        return out

    def _apply(self, operation: int, columns: Floats, shift: float) -> Floats:
        matrix = self._matrix(columns)
        if self.outer is not None:
            cholesky, spread = self.outer.cholesky, self.outer.matrix
            half = cholesky.forward(self.outer.transposed @ self._local(lib.LMX_SOLVE, matrix))
            matrix = matrix - spread @ cholesky.backward(half, shift)
        return self._local(operation, matrix).reshape(np.shape(columns))

    def solve(self, columns: Floats) -> Floats:
        """V^-1 columns."""
        return self._apply(lib.LMX_SOLVE, columns, 0.0)

    def whiten(self, columns: Floats) -> Floats:
        """S columns, for an S with S V S' = I.

        Within a block, S is the inverse Cholesky factor in time order. With L L' = I + A, the
        global effects are first taken out by I - U (L + I)^-T L^-1 U' W^-1.
        """
        return self._apply(lib.LMX_WHITEN, columns, 1.0)

    def sample(self, rng: np.random.Generator, draws: int = 1) -> Floats:
        """(rows, draws) from N(0, V)."""
        sample = self._local(lib.LMX_COLOUR, rng.standard_normal((self.system.size, draws)))
        if self.outer is not None:
            sample += self.outer.matrix @ rng.standard_normal((self.outer.matrix.shape[1], draws))
        return sample

    def products(self, vector: Floats) -> Floats:
        """(rows, parameters): the derivative of V in each coordinate, times a vector."""
        system, width = self.system, len(self.theta)
        out = np.empty((system.size, width))
        given, target = pointer(self._matrix(vector)), pointer(out)
        check(lib.lmx_products(self._struct, given, target))
        for effects, levels, z in zip(self.roots, system.levels, system.rows.columns, strict=True):
            tangents = self.tangents[effects]
            shape = system.size, effects.grouping.size, effects.q, len(tangents)
            arrays = pointer(levels), pointer(z), pointer(tangents), given
            check(lib.lmx_random_products(*shape, *arrays, effects.at.start, width, target))
        return out

    @functools.cached_property
    def tangents(self) -> dict[Effects, Floats]:
        """The derivatives of each factor's covariance in its coordinates."""
        return {effects: effects.tangents(root) for effects, root in self._own_roots.items()}

    def project(self, columns: Floats) -> Projection:
        """Cross-products through V^-1, from which the likelihood and its derivatives follow."""
        return Projection(self, self._weighted(columns))

    def subject_quadratics(self, columns: Floats) -> Floats:
        """c' V^-1 c for each subject and column."""
        self._require_subjects("Quadratic forms by subject")
        return np.add.reduceat(columns * self.solve(columns), self.system.rows.start[:-1])

    def subject_scores(self, residual: Floats) -> Floats:
        """(subjects, parameters): the gradient of log det V + r' V^-1 r for each subject."""
        self._require_subjects("Scores by subject")
        by_block = self.adjoint(self._weighted(residual), np.ones((1, 1)), None, by_block=True)[0]
        scores, local = by_block[:, : len(self.theta)], self.system.local
        if local is not None:
            tangents = self.tangents[local]
            scores[:, local.at] = (
                by_block[:, len(self.theta) :] @ tangents.reshape(len(tangents), -1).T
            )
        return scores

    def local_gram(self, left: Floats, right: Floats | None = None) -> Floats:
        """[left right U]' W^-1 left, where W is V without the global effects."""
        b, c = left.shape[1], 0 if right is None else right.shape[1]
        out = np.empty((b + c + self._struct.globals, -(-b // LANES) * LANES))
        arguments = b, pointer(left), c, pointer(right), pointer(out)
        interruptible(self.system.work(out.size), lib.lmx_gram, self._struct, *arguments)
        return out[:, :b]

    def adjoint(
        self,
        columns: Floats,
        mix: Floats,
        modes: Floats | None,
        *,
        by_block: bool = False,
        leverage: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """The kernel behind `Projection.score`: its rows of scores, and V^-1 B's first column."""
        struct = self._struct
        score = np.empty((struct.blocks if by_block else 1, struct.parameters + struct.q**2))
        solved, inverse = np.empty(len(columns)), self.outer.inverse if self.outer else None
        inputs = map(pointer, (columns, mix, modes, inverse))
        outputs = pointer(score), pointer(solved), pointer(leverage)
        work = self.system.work(mix.size)
        interruptible(work, lib.lmx_adjoint, struct, *mix.shape, *inputs, by_block, *outputs)
        return score, solved


def _checked(array: Floats, rows: int, name: str) -> Floats:
    array = np.ascontiguousarray(array, dtype=float)
    if len(array) != rows:
        raise LongmixError(f"{name} has {len(array):,} rows, but the solver needs {rows:,}.")
    return array


class Projection:
    """Columns C seen through V^-1."""

    def __init__(self, factor: Factor, columns: Floats) -> None:
        self.factor, self.columns = factor, columns
        width = columns.shape[1]
        if width == 1 and factor.outer is not None and not columns.any():  # for log det V alone
            self.gram = np.zeros((1, 1))
            self._half = self._modes = np.zeros((factor.outer.matrix.shape[1], 1))
            return
        products = factor.local_gram(columns)
        self.gram = products[:width]
        """C' V^-1 C."""
        if (outer := factor.outer) is not None:
            self._half = outer.cholesky.forward(products[width:])
            self._modes = modes = outer.cholesky.backward(self._half)
            self.gram = self.gram - self._half.T @ self._half
            if (self.gram.diagonal() < CANCELLED * products.diagonal()).any():
                rest = columns - outer.matrix @ modes
                self.gram = factor.local_gram(rest)[:width] + modes.T @ modes

    def _mixed(self, mix: Floats) -> tuple[Floats, Floats | None]:
        mix = _checked(mix, len(self.gram), "mix")
        return mix, self._modes @ mix if self.factor.outer else None

    def score(self, mix: Floats, *, leverage: bool = False) -> Score:
        """The derivatives for B = C mix. With V^-1 B B' V^-1 taken from V^-1, one pass serves the
        residual (a column of B), and the fixed effects' determinant (a root of their covariance).
        """
        factor, size = self.factor, len(self.factor.theta)
        mix, modes = self._mixed(mix)
        leverages = np.empty(len(self.columns) * leverage)
        score, solved = factor.adjoint(
            self.columns, mix, modes, leverage=leverages if leverage else None
        )
        gradient = score[0, :size]
        adjoints = {} if factor.outer is None or modes is None else factor.outer.adjoints(modes)
        if (local := factor.system.local) is not None:
            adjoints[local] = score[0, size:].reshape(local.q, local.q)
        for effects, adjoint in adjoints.items():
            gradient[effects.at] += (
                factor.tangents[effects].reshape(-1, adjoint.size) @ adjoint.ravel()
            )
        return Score(gradient, solved, dict(adjoints.items()), leverages)

    def cross(self, other: Floats) -> tuple[Floats, Floats]:
        """D' V^-1 D and C' V^-1 D, for further columns D."""
        other = _checked(other, len(self.columns), "columns")
        own, both = other.shape[1], other.shape[1] + len(self.gram)
        products = self.factor.local_gram(other, self.columns)
        if self.factor.outer is None:
            return products[:own], products[own:]
        half = self.factor.outer.cholesky.forward(products[both:])
        return products[:own] - half.T @ half, products[own:both] - self._half.T @ half

    def explained(self, effects: Effects, mix: Floats) -> Floats:
        """root' Z' P Z root for each level: what the data remove from its standardized effects'
        variance, where C mix is a root of the uncertainty in the mean.
        """
        factor, system = self.factor, self.factor.system
        mix, modes = self._mixed(mix)
        if effects is not system.local and factor.outer and modes is not None:
            return factor.outer.explained(effects, modes)
        by_block = factor.adjoint(self.columns, mix, modes, by_block=True)[0]
        by_level = np.empty((system.blocks, effects.q**2))
        levels = effects.grouping.codes[system.rows.source[system.rows.start[:-1]]]
        by_level[levels] = by_block[:, len(factor.theta) :]
        root = factor.roots[effects]
        return root.T @ by_level.reshape(-1, effects.q, effects.q) @ root
