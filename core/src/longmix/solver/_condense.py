"""Fewer rows that give the same Gaussian likelihood at every theta."""

from collections.abc import Sequence

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix._covariance import Covariance
from longmix._kernels import Columns, Positions, sort_rows
from longmix.design import cross
from longmix.parameters import Floats
from longmix.solver._factor import Factor
from longmix.solver._layout import Layout, spans
from longmix.solver._system import Rows, System

WORTHWHILE = 0.7  # the share of the rows that may remain


@attrs.frozen(eq=False)
class Condensed:
    """Some columns of the design, orthonormalized in order, on rows that stand for the design's."""

    system: System
    columns: Floats
    triangle: Floats
    """The given columns are `columns @ triangle`."""
    logdet: float = 0.0
    """To add to the log determinant of each factor."""

    def factor(self, theta: Floats) -> Factor:
        return Factor(self.system, theta)


def orthonormal(columns: Columns) -> tuple[Floats, Floats]:
    """Q and R. Where a column follows from the earlier ones, R's diagonal is (nearly) zero."""
    triangle = columns.triangle()
    return columns.times(lapack.dtrtri(triangle)[0]), triangle


class CrossProducts:
    """With independent residuals, rotating a cell's rows changes nothing. After rotation only as
    many rows as there are random-effect columns still involve the effects; the others, from all
    cells together, reduce to one triangle.
    """

    def __init__(
        self, covariance: Covariance, layout: Layout, order: Positions, start: Positions
    ) -> None:
        self._covariance, self._local = covariance, layout.local
        self._order, self._start = order, start
        self._lead = {
            name: column
            for effects in covariance.effects
            for name, column in zip(effects.names, effects.columns, strict=True)
        }
        weights = covariance.weights
        self._root_weights = None if weights is None else np.sqrt(weights)
        self._logdet = 0.0 if weights is None else -float(np.log(weights).sum())
        self._systems: dict[int, System] = {}

    @classmethod
    def of(cls, covariance: Covariance, layout: Layout) -> CrossProducts | None:
        """None where the rows would not become fewer."""
        if (
            layout.route != "cross-products"
            or covariance.noise is None
            or covariance.noise.entries > 1
        ):
            return None
        order, start = layout.order, layout.start if covariance.effects else layout.start[:1]
        if covariance.effects and layout.local is None:
            codes, size = np.zeros(len(order), np.int32), 1
            for effects in covariance.effects:
                codes, cells = cross(codes, size, effects.grouping.codes, effects.grouping.size)
                size = len(cells)
            order, start = sort_rows(codes, size)
        reduction = cls(covariance, layout, order, start)
        return (
            reduction if (len(start) - 1) * len(reduction._lead) < WORTHWHILE * len(order) else None
        )

    def condense(self, columns: Sequence[Floats], names: Sequence[str | None]) -> Condensed:
        """A column named like one of the random effects' is read only once."""
        lead, every = list(self._lead), list(self._lead.values())
        spanning = self._covariance.spanning
        every += spanning.columns if spanning else []
        loaded, at = slice(len(lead), len(every)), []
        for name, column in zip(names, columns, strict=True):
            at.append(lead.index(name) if name in lead else len(every))
            every += [] if name in lead else [column]
        between, within = Columns(every, self._order, self._root_weights).split(
            self._start if lead else None, len(lead)
        )
        rows = np.concatenate([between.reshape(-1, len(every)), within[len(lead) :]])
        if len(every) not in self._systems:
            self._systems[len(every)] = self._system(rows, len(every) - len(lead))
        reduced = Columns([rows[:, j] for j in at])
        system = self._systems[len(every)]
        system = system.with_loadings(rows[:, loaded]) if spanning else system
        return Condensed(system, *orthonormal(reduced), self._logdet)

    def _system(self, rows: Floats, pooled: int) -> System:
        lead, size = list(self._lead), len(rows)
        between = size - pooled
        source = np.zeros(size, np.int64)
        source[:between] = np.repeat(self._order[self._start[:-1]], len(lead))
        step = len(lead) if self._local else 1
        start = np.concatenate([np.arange(0, between, step), np.arange(between, size + 1)])
        count = np.ones(len(start) - 1)
        count[-pooled:] = (len(self._order) - between) / pooled
        columns = [
            rows[:, [lead.index(name) for name in effects.names]].dot(effects.transform)
            for effects in self._covariance.effects
        ]
        return System(self._covariance, self._local, Rows(source, start, columns, count=count))


def condense_patterns(whole: Condensed) -> Condensed:
    """Subjects of one pattern enter only through their summed outer products. A root of that sum
    gives at most visits x columns stand-in subjects, however many there were.
    """
    system, rows, given = whole.system, whole.system.rows, whole.columns.shape[1]
    width = given + (0 if rows.loadings is None else rows.loadings.shape[1])
    if rows.pattern is None or system.outer is not None:
        return whole
    edges = np.flatnonzero(np.diff(rows.pattern, prepend=-1, append=-1))
    subjects, tops = np.diff(edges), rows.start[edges]
    lengths = np.diff(tops) // subjects
    crowded = np.flatnonzero(subjects > lengths * width)
    if (subjects - lengths * width)[crowded] @ lengths[crowded] < (1 - WORTHWHILE) * system.size:
        return whole
    kept, pieces, done, every = subjects.copy(), [], 0, whole.columns
    if rows.loadings is not None:  # of length 1 like the others, as pivoting drops what is small
        norms = np.linalg.norm(rows.loadings, axis=0)
        every = np.hstack([every, rows.loadings / np.where(norms > 0, norms, 1.0)])
    for j in crowded:
        stacked = every[tops[j] : tops[j + 1]].reshape(subjects[j], -1)
        upper, pivots, rank, _ = lapack.dpstrf(stacked.T @ stacked)
        kept[j] = max(rank, 1)
        root = np.empty((kept[j], stacked.shape[1]))
        root[:, pivots - 1] = np.triu(upper[: kept[j]])
        pieces += [every[done : tops[j]], root.reshape(-1, width)]
        done = tops[j + 1]
    at, _ = spans(tops[:-1], kept * lengths)
    condensed = Rows(
        rows.source[at],
        np.append(0, np.cumsum(np.repeat(lengths, kept))),
        [z[at] for z in rows.columns],
        None if rows.weights is None else rows.weights[at],
        np.repeat(np.arange(len(kept), dtype=np.int32), kept),
        np.repeat(subjects / kept, kept),
    )
    every = np.concatenate([*pieces, every[done:]])
    system = System(system.covariance, system.local, condensed)
    if rows.loadings is not None:
        system = system.with_loadings(every[:, given:] * norms)
    return Condensed(system, np.ascontiguousarray(every[:, :given]), whole.triangle)
