"""The thresholds, and the categories that they separate."""

import itertools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from longmix.parameters import Floats, Parameter


@attrs.frozen
class Thresholds(Parameter):
    """Rising numbers. Coordinates are the first, and for each gap the x of log(1 + exp(x)), so
    that thresholds which run off with a coefficient do so along a straight line.
    """

    start: tuple[float, ...]
    labels: tuple[str, ...]
    """Of the categories on either side."""

    def __str__(self) -> str:
        return "a rising list of thresholds"

    @property
    def size(self) -> int:
        return len(self.start)

    def natural(self, coordinates: Floats) -> Floats:
        steps = np.logaddexp(0, coordinates)
        steps[..., :1] = coordinates[..., :1]
        return steps.cumsum(axis=-1)

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        rising = np.array(self.start if value is None else value, float).ravel()
        gaps = np.diff(rising)
        return np.append(rising[:1], gaps + np.log(-np.expm1(-gaps)))

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        return np.zeros(self.size, bool)  # each gap holds a row, so it cannot close

    def entries(self, name: str, value: Any, visits: Sequence[str]) -> dict[str, float]:
        pairs = zip(itertools.pairwise(self.labels), value, strict=True)
        return {f"threshold({below}|{above})": float(x) for (below, above), x in pairs}


@attrs.frozen
class Observed(Parameter):
    """Values that the data fix: they have no coordinates, and are not reported."""

    values: tuple[float, ...]

    @property
    def size(self) -> int:
        return 0

    def natural(self, coordinates: Floats) -> Floats:
        return np.zeros((*coordinates.shape[:-1], 1)) + self.values

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        return np.zeros(0)

    def entries(self, name: str, value: Any, visits: Sequence[str]) -> dict[str, float]:
        return {}
