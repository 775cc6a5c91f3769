"""The connected components of rows that a model makes dependent."""

import functools

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from longmix import LongmixError
from longmix.design import Design, Grouping, distinct
from longmix.errors import quoted
from longmix.tables import Table, read_table

Positions = NDArray[np.int64]
ORIGIN = "resampled group"


def _links(design: Design) -> list[Grouping]:
    """The groupings whose levels tie rows together."""
    links = list(design.groupings)
    if design.model.spec.cluster and design.cluster:
        links.append(design.cluster)
    derived = [term for term in design.model.derived if term.function == "lag" or not links]
    return links + [Grouping.of(design.used, term.group) for term in derived]


@attrs.frozen(eq=False, slots=False)
class Components:
    """Rows of different components share no level of any grouping, so they are independent.

    Only the rows that the fit uses can join two components: one of weight zero cannot.
    """

    design: Design
    links: tuple[Grouping, ...]
    codes: Positions
    """For each row that the design uses."""
    size: int
    others: tuple[Design, ...] = ()

    @classmethod
    def of(cls, design: Design, *others: Design) -> Components:
        """`others`, on the same rows of one table, add their groupings and their columns."""
        links = sorted(
            (x for each in (design, *others) for x in _links(each)), key=lambda x: x.size
        )
        if not links:
            return cls(design, (), np.arange(design.n_obs), design.n_obs, others)
        codes, size = links[0].codes, links[0].size
        for link in links[1:]:
            if not link.within(links[0]):
                shape = (size + link.size,) * 2
                graph = coo_array((np.ones(len(codes), bool), (codes, size + link.codes)), shape)
                count, labels = connected_components(graph, directed=False)
                codes, found = distinct(labels[codes], count)
                size = len(found)
        return cls(design, tuple(links), codes.astype(np.int64), size, others)

    def require_several(self, purpose: str, instead: str) -> None:
        if self.size < 2:
            names = dict.fromkeys(link.name for link in self.links)
            raise LongmixError(
                f"{purpose} needs independent groups of rows, but the levels of {quoted(names)} "
                f"connect all rows into one. {instead}"
            )

    @functools.cached_property
    def _table(self) -> Table:
        designs = self.design, *self.others
        columns = {name: own for each in designs for name, own in each.table.columns.items()}
        return Table(columns, self.design.table.index)

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        """The columns that the models read, on all the caller's rows."""
        names = (name for each in (self.design, *self.others) for name in each.model.columns)
        return read_table(self._table, dict.fromkeys(names)).to_pandas()

    @functools.cached_property
    def table_codes(self) -> Positions:
        """For each of the caller's rows; -1 where it belongs to none.

        A row that is not fitted stays with its subject, since lags, group means and visits are
        taken before rows are dropped.
        """
        design, table = self.design, self._table
        if design.used.rows is None:
            return self.codes
        codes = np.full(len(table), -1)
        for link in self.links:
            placed = table.without(table.incomplete(link.columns))
            rows, levels = placed.positions, link.replay(placed)
            by_level = np.full(levels.size, -1)
            by_level[link.codes] = self.codes
            codes[rows] = np.where(codes[rows] < 0, by_level[levels.codes], codes[rows])
        codes[design.used.rows] = self.codes
        return codes

    def resample(self, rng: np.random.Generator) -> pd.DataFrame:
        """Draw components with replacement. Each copy gets levels of its own, and the column
        ORIGIN says which component it is a copy of.
        """
        order, start = self._rows
        drawn = np.sort(rng.integers(self.size, size=self.size))
        lengths = np.diff(start)[drawn]
        copy = np.repeat(np.arange(self.size), lengths)
        rows = order[np.arange(len(copy)) + (start[drawn] - lengths.cumsum() + lengths)[copy]]
        data = self.frame.iloc[rows].reset_index(drop=True)
        for name, (codes, size) in self.identifiers.items():
            data[name] = np.where(codes[rows] < 0, np.nan, copy * size + codes[rows])
        return data.assign(**{ORIGIN: drawn[copy]})

    @functools.cached_property
    def _rows(self) -> tuple[Positions, Positions]:
        order = np.argsort(self.table_codes, kind="stable")
        return order, np.searchsorted(self.table_codes[order], np.arange(self.size + 1))

    @functools.cached_property
    def identifiers(self) -> dict[str, tuple[NDArray[np.int32], int]]:
        """The codes and number of levels of each column that serves only to name groups."""
        design, model = self.design, self.design.model
        matrices = [design.fixed, *design.offsets, *design.predictors.values()]
        matrices += [block.effects for block in design.random]
        read: set[str | None] = {name for matrix in matrices for name in matrix.terms.variables}
        read |= {name for b in design.serial for name in (b.term.time, b.term.by, b.term.strata)}
        read |= {name for b in design.terms for m in b.values for name in m.terms.variables}
        read |= {block.call.by for block in design.terms}
        read |= {name for term in model.derived for name in (*term.value.variables, term.time)}
        identifiers = {}
        for link in self.links:
            if not (free := [name for name in link.columns if name not in read]):
                if link is design.cluster and link not in design.groupings:  # only for folds
                    continue
                raise LongmixError(
                    f"'{link.name}' is both a grouping and a predictor, so two copies of a level "
                    "cannot be told apart. Group by a copy of that column."
                )
            for name in free:
                codes, levels = design.table[name].labelled()
                identifiers[name] = codes, len(levels)
        return identifiers
