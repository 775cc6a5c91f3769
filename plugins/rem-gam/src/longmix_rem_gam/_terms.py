"""tv, nl and tvnl as P-spline columns."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import quoted, suggestion
from longmix.parameters import Floats
from longmix_rem import Effect, Strata, time_numbers
from longmix_smooths import Margin, SplineBasis

OPTIONS = ("k", "degree", "order", "cyclic", "period", "boundary", "extrapolate")
DEFAULT_K = {"tv": 10, "nl": 10, "tvnl": 5}
GRID = {1: 100, 2: 30}  # points a side, by the number of arguments


def _numbers(effect: Effect) -> Floats:
    return np.asarray(effect.values.numbers())


def _arguments(effect: Effect) -> dict[str, Floats]:
    """Of the spline. tv(x) is x times a spline of time."""
    time = {} if effect.time is None else {"time": time_numbers(effect.time)}
    if effect.term.kind == "tv":
        return time
    return time | {effect.name + " " * (effect.name in time): _numbers(effect)}


def require_variation(effect: Effect, strata: Strata) -> None:
    """What is the same in all rows of a stratum cancels from its likelihood."""
    varying = [effect.values.values, *([] if effect.time is None else [effect.time.values])]
    first = np.repeat(strata.start[:-1], strata.sizes)
    if not any((values != values[first]).any() for values in varying):
        raise LongmixError(
            f"{effect.term.label} cancels from the likelihood: '{effect.name}' is the same for "
            "each event and its controls. Remove the term, or draw controls that differ on it; "
            "for what all dyads share, use case_control(shift=1)."
        )


@attrs.frozen(eq=False)
class Smooth:
    basis: SplineBasis

    @classmethod
    def learn(cls, effect: Effect, k: int | None) -> Smooth:
        term, arguments = effect.term, _arguments(effect)
        for option in term.options:
            if option not in OPTIONS:
                raise LongmixError(
                    f"{term.label} has no option '{option}'.{suggestion(option, OPTIONS)} It "
                    f"takes {quoted(OPTIONS, 9)}."
                )
        options = {"k": DEFAULT_K[term.kind] if k is None else int(k), **term.options}
        sizes = options.pop("k")
        sizes = sizes if isinstance(sizes, tuple | list) else [sizes] * len(arguments)
        if len(sizes) != len(arguments):
            raise LongmixError(f"k={sizes} does not suit {term.label}. Give one number.")
        margins = [
            Margin.learn(values, name, k=size, **(options if name == [*arguments][-1] else {}))
            for (name, values), size in zip(arguments.items(), sizes, strict=True)
        ]
        return cls(SplineBasis.learn(margins, [*arguments.values()], centred=term.kind != "tv"))

    @property
    def free(self) -> int:
        """How many of the columns, which come first, are not penalized."""
        return len(self.basis.names)

    def _at(self, arguments: list[Floats]) -> Floats:
        return np.vstack([part.T for part in self.basis.columns(arguments)])

    def columns(self, effect: Effect) -> Floats:
        """(columns, rows)"""
        columns = np.ascontiguousarray(self._at([*_arguments(effect).values()]))
        if effect.term.kind == "tv":
            columns *= _numbers(effect)
        return columns

    def grid(self, effect: Effect, at: Mapping[str, Any]) -> tuple[pd.DataFrame, Floats]:
        """Points, and the (points, columns) whose product with the coefficients is the curve."""
        arguments, axes = _arguments(effect), {}
        dated = effect.time is not None and effect.time.values.dtype.kind == "M"
        for name, values in arguments.items():
            axes[name] = np.linspace(values.min(), values.max(), GRID[len(arguments)])
            if name in at and name == "time" and dated:
                dates = pd.to_datetime(np.ravel(at[name]), utc=True, format="ISO8601")
                axes[name] = np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))
            elif name in at:
                axes[name] = np.ravel(at[name]).astype(float)
        points = pd.MultiIndex.from_product([*axes.values()], names=[*axes]).to_frame(index=False)
        columns = self._at([points[name].to_numpy() for name in axes]).T
        if len(axes) == 2:  # a function of time alone cancels, so each time is centred over x
            typical = np.quantile(_numbers(effect), (np.arange(100) + 0.5) / 100)
            for time in np.unique(axes["time"]):
                level = self._at([np.full(len(typical), time), typical]).mean(axis=1)
                columns[points["time"].to_numpy() == time] -= level
        if dated:
            points["time"] = pd.to_datetime(points["time"], unit="D").dt.round("ms")
        return points, columns
