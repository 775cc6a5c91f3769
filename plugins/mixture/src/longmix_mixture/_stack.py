"""Several outcomes as the rows of one design, which the core's solver takes like any other."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix.design import Design, Grouping, Matrix, RandomBlock, SerialBlock, distinct
from longmix.formula import parse_terms
from longmix.interfaces import Response
from longmix.parameters import Floats
from longmix.tables import Column, Table
from longmix_mixture._sample import Sample


def _grouping(columns: tuple[str, ...], codes: NDArray[Any], labels: pd.Index) -> Grouping:
    return Grouping(columns, codes.astype(np.int32), len(labels), ((labels, None),))


class Stack:
    """A row for each observed value. Further samples add further persons after the first's."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples, self._first = samples, samples[0]
        self._places = [np.nonzero(sample.observed) for sample in samples]
        self.names = self._first.outcome_names
        self.outcome = np.concatenate([outcome for _, outcome in self._places])
        """Which outcome each row holds."""
        codes, size = self._codes([sample.persons for sample in samples])
        self.persons = _grouping(self._first.parsed.person, codes, pd.RangeIndex(size))
        self.values = np.concatenate([s.outcomes[s.observed] for s in samples])
        if self._first.design.offsets:
            self.values = self.values - self.rows(lambda design: design.offset)

    def rows(self, pick: Callable[[Design], Any]) -> NDArray[Any]:
        """An array over each design's visits, on the stacked rows."""
        pairs = zip(self._samples, self._places, strict=True)
        return np.concatenate([pick(sample.design)[visit] for sample, (visit, _) in pairs])

    def _codes(self, groupings: Sequence[Grouping]) -> tuple[NDArray[np.int64], int]:
        codes, size = [], 0
        for sample, grouping in zip(self._samples, groupings, strict=True):
            counts = sample.observed.sum(axis=1)
            codes.append(size + np.repeat(grouping.codes.astype(np.int64), counts[counts > 0]))
            size += grouping.size
        return np.concatenate(codes), size

    def by_outcome(self, matrix: Floats, outcome: int) -> list[Floats]:
        """The columns, zero on the rows of other outcomes."""
        return list(matrix.T * (self.outcome == outcome) if len(self.names) > 1 else matrix.T)

    def label(self, outcome: int, term: str) -> str:
        return f"{self.names[outcome]}:{term}" if len(self.names) > 1 else term

    def _random(self, at: int) -> list[RandomBlock]:
        block, covariance = self._first.design.random[at], self._first.options.covariance
        term = attrs.evolve(block.term, diagonal=block.term.diagonal or covariance == "diagonal")
        matrix, every = self.rows(lambda d: d.random[at].effects.array()), range(len(self.names))
        blocks = []
        for outcomes in [[k] for k in every] if covariance == "block" else [list(every)]:
            names = tuple(self.label(k, name) for k in outcomes for name in block.effects.names)
            columns = tuple(column for k in outcomes for column in self.by_outcome(matrix, k))
            effects = Matrix(term.effects, names, columns, len(matrix))
            blocks.append(RandomBlock(term, effects, self.persons))
        return blocks

    def _serial(self, at: int) -> SerialBlock:
        """Each outcome has a process of its own, with its own parameters."""
        block, count = self._first.design.serial[at], len(self.names)
        whole, size = self._codes([s.grouping(block.cells.columns) for s in self._samples])
        cells, kept = distinct(whole * count + self.outcome, size * count)
        given = self.rows(lambda design: design.serial[at].times.given)
        values = self.rows(lambda design: design.serial[at].times.values)
        strata = None
        if block.strata:
            codes = self.rows(lambda design: design.serial[at].strata.codes)  # type: ignore[union-attr]
            labels = [self.label(k, level) for k in range(count) for level in block.strata.levels]
            codes = self.outcome * block.strata.size + codes
            strata = _grouping(block.strata.columns, codes, pd.Index(labels))
        elif count > 1:
            strata = _grouping(("outcome",), self.outcome, pd.Index(self.names))
        return SerialBlock(
            block.term,
            block.structure,
            _grouping(block.cells.columns, cells, pd.RangeIndex(len(kept))),
            attrs.evolve(block.times, given=given, values=values),
            None if block.by is None else self.rows(lambda design: design.serial[at].by),
            strata,
        )

    def design(self) -> Design:
        """Its covariance terms are the mixture's. The fixed effects are kept elsewhere."""
        first, size = self._first.design, len(self.outcome)
        random = tuple(b for at in range(len(first.random)) for b in self._random(at))
        serial = tuple(map(self._serial, range(len(first.serial))))
        predictors = {}
        if len(self.names) > 1 and not any(b.by is None or b.term.nugget for b in serial):
            columns = tuple((self.outcome == k).astype(float) for k in range(len(self.names)))
            predictors["dispersion"] = Matrix(parse_terms("1"), tuple(self.names), columns, size)

        # Refusals name rows by the caller's labels.
        labels = [s.design.used.index[s.design.used.positions] for s in self._samples]
        labels = [own[visit] for own, (visit, _) in zip(labels, self._places, strict=True)]
        times = {block.term.time: Column("number", block.times.given) for block in serial}
        used = Table(times, labels[0].append(labels[1:]) if labels[1:] else labels[0])
        empty = Matrix(parse_terms("0"), (), (), size)
        response = Response(", ".join(self.names), self.values)
        return Design(
            first.model, used, used, response, None, (), empty, first.basis, random, serial,
            predictors,
        )  # fmt: skip
