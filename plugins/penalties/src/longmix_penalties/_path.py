"""The record of a path."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import pandas as pd

from longmix.errors import counted
from longmix.results import Section, number


@attrs.frozen(eq=False)
class Path:
    """What a penalized fit tried: `fit.details["penalty"]`."""

    penalty: str
    table: pd.DataFrame
    """A row for each strength, the strongest first."""
    coef: pd.DataFrame
    """The coefficients at each of those."""
    selected: int
    """The row that was chosen."""
    tune: str
    """By what; empty where the strength was given."""
    largest: float
    """Where the data-driven grid starts. For all but the ridge, the least strength that holds
    every penalized coefficient at zero.
    """
    penalized: Sequence[str]
    """The names of the coefficients on which the penalty acts."""
    remarks: Sequence[str]
    settled: Mapping[str, Any]
    """The arguments of `fit` that give the chosen strength without tuning."""

    @property
    def strength(self) -> float:
        return float(self.table["strength"].iloc[self.selected])

    @property
    def effective_df(self) -> float:
        """Of the coefficients, plus the number of all other parameters."""
        return float(self.table["df"].iloc[self.selected])

    def sections(self) -> Sequence[Section]:
        row = self.table.iloc[self.selected]
        by = f"{self.tune.upper()} among {counted(len(self.table), 'strength')}"
        cells = {
            "penalty": self.penalty,
            "chosen by": by if self.tune else "the user",
            "strength": number(self.strength),
            "nonzero": f"{int(row['nonzero'])} of {len(self.penalized)}",
            "df": f"{self.effective_df:.2f}",
        }
        return [Section("Penalty", list(cells), [list(cells.values())] * bool(self.penalty), 2)]

    def notes(self) -> Sequence[str]:
        return self.remarks
