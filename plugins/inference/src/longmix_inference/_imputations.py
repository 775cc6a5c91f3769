"""Completed data sets, their analysis, and shifts for a tipping point."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import Fit, LongmixError
from longmix.parameters import Floats
from longmix_inference._checks import check_choice, check_variable, public
from longmix_inference._noted import Noted
from longmix_inference._pool import pool
from longmix_inference._schedule import Schedule
from longmix_inference._variables import position

Analysis = Callable[[pd.DataFrame], Fit | pd.DataFrame]


@attrs.frozen(eq=False, repr=False)
class Imputations:
    """A sequence of completed tables. They have the model's columns and the caller's rows, followed
    by the visits that were added.
    """

    _schedule: Schedule
    response: str
    """The column that is completed. For a transformed response it is named like the transform."""
    values: Floats
    """(imputations, missing rows)"""
    _visits: Sequence[Any] | None
    description: str

    def __repr__(self) -> str:
        return f"<{self.description}>"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, draw: int) -> pd.DataFrame:
        completed = self._schedule.response.copy()
        completed[self.missing] = self.values[draw]
        return self._schedule.table.to_pandas().assign(**{self.response: completed})

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (self[draw] for draw in range(len(self)))

    @property
    def missing(self) -> NDArray[np.bool_]:
        """Which rows of a completed table were imputed."""
        return np.isnan(self._schedule.response)

    @public
    def shift(
        self, delta: float, *, where: Mapping[str, Any] | None = None, dropout_only: bool = False
    ) -> Imputations:
        """The same imputations with `delta` added. Observed values never change.

        Args:
            where: only in these rows, such as {"arm": "drug", "visit": [3, 4]}.
            dropout_only: only after a subject's last response.
        """
        if not isinstance(delta, int | float | np.number) or not np.isfinite(delta):
            raise LongmixError(f"delta={delta!r} is not valid. Give a finite number.")
        if where is not None and not isinstance(where, Mapping):
            raise LongmixError("where= must be a dict, such as {'arm': 'drug'}.")
        check_choice("dropout_only", dropout_only, (False, True))
        table, chosen = self._schedule.table, self.missing
        if dropout_only:
            chosen &= self._schedule.after_dropout(self._visits)[0]
        for name, wanted in (where or {}).items():
            check_variable(name, list(table.columns), "the model")
            codes, levels = table[name].labelled()
            wanted = wanted if pd.api.types.is_list_like(wanted) else [wanted]
            chosen &= np.isin(codes, [position(name, value, levels) for value in wanted])
        if not chosen.any():
            raise LongmixError("No imputed value is among the rows to shift. Choose other rows.")
        return attrs.evolve(
            self,
            values=self.values + delta * chosen[self.missing],
            description=f"{self.description}, {chosen.sum():,} shifted by {delta:g}",
        )

    @public
    def analyze(self, analysis: Analysis, *, level: float = 0.95) -> pd.DataFrame:
        """Apply a function to each completed table, and `pool` its results."""
        if not callable(analysis):
            raise LongmixError(
                "The analysis must be a function of a completed table, such as "
                "lambda data: longmix.fit('y ~ arm', data[data.visit == 4])."
            )
        table = pool(map(analysis, self), level=level)
        return Noted(table, [f"{self.description}.", *table.notes])

    @public
    def tipping_point(
        self,
        analysis: Analysis,
        deltas: Iterable[float],
        *,
        where: Mapping[str, Any] | None = None,
        dropout_only: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """`analyze` after each `shift`, stacked, with the column delta."""
        if not pd.api.types.is_list_like(deltas) or not (deltas := list(deltas)):
            raise LongmixError("deltas must list the shifts, such as [0, 1, 2, 3].")
        shifted = (self.shift(delta, where=where, dropout_only=dropout_only) for delta in deltas)
        tables = [imputations.analyze(analysis, level=level) for imputations in shifted]
        stacked = pd.concat(tables, ignore_index=isinstance(tables[0].index, pd.RangeIndex))
        stacked.insert(0, "delta", np.repeat(deltas, len(tables[0])), allow_duplicates=True)
        return Noted(stacked, [f"{self.description}.", *tables[0].notes[1:]])
