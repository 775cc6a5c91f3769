"""A study with more or fewer subjects than a given one."""

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.design import Design, Grouping
from longmix.errors import quoted
from longmix.native import sort_rows
from longmix.tables import read_table

MAX_ROWS = 10**7


def _grouping(design: Design, along: str | None) -> Grouping | None:
    """None where each row is a subject."""
    every = [*design.groupings, *filter(None, [design.cluster])]
    choices = {own.name: own for own in every if len(own.columns) == 1}
    if along is None and not every:
        return None
    if along is None and len(sources := {own.columns[0] for own in every}) == 1:
        return Grouping.of(design.used, (sources.pop(),))
    name = design.cluster.name if along is None and design.cluster else along
    if name in choices or name in [column for own in every for column in own.columns]:
        return Grouping.of(design.used, (name,))
    problem = "No grouping holds all the others" if along is None else f"'{along}' is no grouping"
    raise LongmixError(
        f"{problem}. Say whose number is to change with along=, one of "
        f"{quoted(dict.fromkeys(column for own in every for column in own.columns))}."
    )


class Subjects:
    """Copies subjects with their rows, covariates and missing responses."""

    def __init__(self, design: Design, along: str | None) -> None:
        self._frame = read_table(design.table, design.model.columns).to_pandas()
        grouping = _grouping(design, along)
        codes = np.arange(design.n_obs, dtype=np.int32) if grouping is None else grouping.codes
        self.size = int(codes.max()) + 1
        self.name = "rows" if grouping is None else grouping.name

        # Rows that are not fitted stay with their subject: lags and visits read them.
        self._ids: list[str] = []
        owner = np.full(len(self._frame), self.size, np.int32)
        owner[design.used.positions] = codes
        if grouping is not None:
            found = grouping.levels.get_indexer(self._frame[grouping.name])
            owner = np.where(found < 0, self.size, found).astype(np.int32)
            inner = [g for g in design.groupings if grouping.name not in g.columns]
            self._ids = [grouping.name, *{g.columns[0] for g in inner if g.within(grouping)}]
        self._order, self._start = sort_rows(owner, self.size + 1)

        # By their mean predictors, those with the fewest values first: arms before ages.
        counts = np.bincount(codes)
        means = [np.round(np.bincount(codes, x) / counts, 10) for x in design.fixed.columns]
        means.sort(key=lambda own: -len(np.unique(own)))
        self._ranked = np.lexsort([np.arange(self.size), *means])

    def rows(self, size: int) -> pd.DataFrame:
        """Subjects are taken at even steps through that ranking, which keeps the arms' shares."""
        if size * len(self._frame) > MAX_ROWS * self.size:
            raise LongmixError(
                f"{size:,} subjects would have over the limit of {MAX_ROWS:,} rows. Give fewer."
            )
        taken = self._ranked[(2 * np.arange(size) + 1) * self.size // (2 * size)]
        lengths = np.diff(self._start)[taken]
        copy = np.repeat(np.arange(size), lengths)
        at = np.arange(len(copy)) + (self._start[taken] - lengths.cumsum() + lengths)[copy]
        frame = self._frame.iloc[self._order[at]].reset_index(drop=True)
        for name in self._ids:
            codes, levels = pd.factorize(frame[name])
            frame[name] = np.where(codes < 0, np.nan, copy * len(levels) + codes)
        return frame
