"""The rows of the model matrix that marginal means stand for.

A term is averaged only over the variables that it holds, so the cost is that of the largest
interaction and not that of every combination of every factor.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.design import Design, Matrix, TermBlock
from longmix.errors import quoted
from longmix.interfaces import Response
from longmix.parameters import Floats
from longmix.tables import Column, Table
from longmix.terms import TermPart
from longmix_inference._variables import Setting, combinations

MAX_ENTRIES = 2e8


@attrs.frozen(eq=False)
class Grid:
    settings: Mapping[str, Setting]
    shown: Sequence[str]
    """The variables whose combinations are the cells."""
    proportional: bool

    @property
    def size(self) -> int:
        return math.prod(len(self.settings[name]) for name in self.shown)

    def cells(self) -> pd.DataFrame:
        positions = combinations({name: self.settings[name] for name in self.shown})
        labels = {name: self.settings[name].labels[at] for name, at in positions.items()}
        return pd.DataFrame(labels, pd.RangeIndex(self.size))

    def moved(self, name: str, step: float) -> Grid:
        own = self.settings[name]
        own = attrs.evolve(own, column=Column("number", own.column.values + step))
        return attrs.evolve(self, settings={**self.settings, name: own})

    def rows(self, evaluate: Callable[[Table], Floats], terms: Sequence[str]) -> Floats:
        """(cells, columns): some columns in each cell, averaged over the other variables.

        `terms` has for each column a text that names every variable on which it depends.
        """
        averaged = [n for n, own in self.settings.items() if n not in self.shown and len(own) > 1]
        held = [frozenset(n for n in averaged if _holds(text, n)) for text in terms]
        distinct = set(held)
        groups = sorted(
            (g for g in distinct if not any(g < other for other in distinct)), key=sorted
        )
        sizes = [self.size * math.prod(len(self.settings[n]) for n in group) for group in groups]
        if sum(sizes) * len(terms) > MAX_ENTRIES:
            raise LongmixError(
                f"The means by {quoted(self.shown)} need {sum(sizes):,} rows of the model matrix, "
                "which is over the limit. Choose fewer values with at=."
            )
        result = np.zeros((self.size, len(terms)))
        parts = [
            combinations({n: self.settings[n] for n in (*self.shown, *sorted(g))}) for g in groups
        ]
        columns = {
            name: own.column.take(
                np.concatenate(
                    [p.get(name, np.zeros(n, int)) for p, n in zip(parts, sizes, strict=True)]
                )
            )
            for name, own in self.settings.items()
        }
        stacked = evaluate(Table(columns, pd.RangeIndex(sum(sizes))))
        for group, block in zip(groups, np.split(stacked, np.cumsum(sizes)[:-1]), strict=True):
            own = [variables <= group for variables in held]
            block = block.reshape(self.size, -1, len(held))
            result[:, own] = (self._weights(sorted(group)) @ block)[:, own]
        return result

    def _weights(self, names: list[str]) -> Floats:
        """Of each combination: equal, or as often as its levels occur together in the data."""
        counts = np.ones([len(self.settings[name]) for name in names])
        observed = {n: s.codes for n, s in self.settings.items() if s.codes is not None}
        if self.proportional and (factors := [name for name in names if name in observed]):
            # Rows at a level that at= leaves out count for no term.
            kept = np.all([c >= 0 for n, c in observed.items() if n not in self.shown], axis=0)
            if not kept.any():
                raise LongmixError("No row has the levels in at=. Use weights='equal'.")
            sizes = {name: len(self.settings[name]) for name in factors}
            cells = np.ravel_multi_index([observed[n][kept] for n in factors], [*sizes.values()])
            found = np.bincount(cells, minlength=math.prod(sizes.values()))
            counts *= found.reshape([sizes.get(name, 1) for name in names])
        return counts.ravel() / counts.sum()


def model_rows(design: Design, grid: Grid) -> tuple[Floats, Floats]:
    """For each cell: all the fixed columns, then the loadings of any smooths; and the offset."""
    blocks = [block for block in design.terms if not block.grouping]

    def replayed(table: Table) -> tuple[Matrix, list[tuple[TermBlock, TermPart]]]:
        parametric = design.fixed.replay(table)
        parts = [(b, part) for b in blocks for part in b.replay(table, parametric, None).parts]
        return parametric, parts

    def evaluate(table: Table) -> Floats:
        parametric, parts = replayed(table)
        fixed = [*parametric.columns, *(x for _, part in parts for x in part.fixed.values())]
        offsets = (matrix.replay(table).columns[-1] for matrix in design.offsets)
        offset = sum(offsets, np.zeros(len(table)))
        return np.column_stack([*fixed, *(part.loadings for _, part in parts), offset])

    # One row shows how wide each smooth is; a saved fit may have none of its own.
    first = {name: own.column.take(np.zeros(1, int)) for name, own in grid.settings.items()}
    parts = replayed(Table(first, pd.RangeIndex(1)))[1] if blocks else []
    terms = [
        *_terms(design.fixed.parametric),
        *(" ".join(block.call.variables) for block, part in parts for _ in part.fixed),
        *(" ".join(block.call.variables) for block, part in parts for _ in part.loadings.T),
        " ".join(matrix.terms.text for matrix in design.offsets),
    ]
    rows = grid.rows(evaluate, terms)
    return rows[:, :-1], rows[:, -1]


def further_predictors(design: Design, grid: Grid) -> Design:
    """For `Estimates.arguments_on`: the design with a row for each cell, of one trial."""

    def averaged(matrix: Matrix) -> Matrix:
        rows = grid.rows(lambda table: matrix.replay(table).array(), _terms(matrix))
        return attrs.evolve(matrix, columns=tuple(rows.T.copy()), rows=grid.size)

    predictors = {name: averaged(matrix) for name, matrix in design.predictors.items()}
    response = Response(design.response.name, np.full(grid.size, np.nan))
    return attrs.evolve(design, predictors=predictors, response=response, weights=None)


def _terms(matrix: Matrix) -> list[str]:
    if matrix.encoding is None:
        return list(matrix.names)
    return [
        " ".join(factor.expr for factor in term.term.factors)
        for term in matrix.encoding.structure
        for _ in term.columns
    ]


def _holds(text: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None
