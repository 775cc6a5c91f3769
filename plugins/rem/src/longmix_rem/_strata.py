"""Rows grouped into strata, and their exact conditional likelihood."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.native import ffi, interruptible, lib, pointer, thread_count
from longmix.parameters import Floats

Positions = NDArray[np.int64]
Codes = NDArray[np.int32]
TIE = 1e-10  # of the scores' size: equal rows may round differently in a matrix product


class Likelihood(NamedTuple):
    """A log-likelihood, its gradient in the coefficients, and minus its Hessian."""

    value: float
    gradient: Floats
    information: Floats


def ranges(first: Positions, sizes: Positions) -> tuple[Positions, Positions]:
    """The runs first[i], first[i] + 1, ... joined, and where each begins among them."""
    start = np.concatenate([[0], np.cumsum(sizes)])
    return np.arange(start[-1]) + np.repeat(first - start[:-1], sizes), start


@attrs.frozen(eq=False, slots=False)
class Strata:
    """Stratum s is the rows start[s] to start[s + 1]. Each has an event and a control.

    A row's score is its log rate, up to a constant of its stratum. The methods add the offset.
    """

    start: Positions
    event: Codes
    """1 for an event and 0 for a control."""
    offset: Floats | None = None

    def __len__(self) -> int:
        return len(self.start) - 1

    @property
    def rows(self) -> int:
        return len(self.event)

    @property
    def sizes(self) -> Positions:
        return np.diff(self.start)

    @functools.cached_property
    def _choices(self) -> int:
        """The sum over strata of rows times events."""
        single = np.count_nonzero(self.event) == len(self)
        return self.rows if single else int(self.sizes @ self.sums(self.event))

    def sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Over the rows of each stratum."""
        return np.add.reduceat(values, self.start[:-1], axis=0)

    def take(self, strata: Positions) -> tuple[Strata, Positions]:
        """Some strata, which may repeat, and the rows that they hold."""
        first = self.start[strata]
        rows, start = ranges(first, self.start[strata + 1] - first)
        offset = None if self.offset is None else self.offset[rows]
        return Strata(start, self.event[rows], offset), rows

    def likelihood(
        self,
        columns: Sequence[Floats],
        coef: Floats,
        scores: Floats | None = None,
        *,
        step: int = 1,
    ) -> Likelihood:
        """At the scores `columns @ coef + scores`, over every `step`-th stratum."""
        return self._evaluate(columns, coef, scores, step)

    def probabilities(self, scores: Floats) -> tuple[float, Floats]:
        """The log-likelihood, and each row's chance of being an event given its stratum's count."""
        probability = np.empty(self.rows)
        return self._evaluate((), np.empty(0), scores, 1, probability).value, probability

    def moments(
        self, columns: Sequence[Floats], coef: Floats, scores: Floats | None = None
    ) -> tuple[Likelihood, Floats, Floats]:
        """`likelihood`, the probabilities, and W X, where W is the indicators' covariance."""
        probability, product = np.empty(self.rows), np.empty((self.rows, len(columns)))
        return self._evaluate(columns, coef, scores, 1, probability, product), probability, product

    def concordance(self, scores: Floats) -> float:
        """The share of strata whose event outscores every control. A tie counts as half.

        A stratum with several events counts by the mean over them.
        """
        scores = scores if self.offset is None else scores + self.offset
        is_event = self.event == 1
        best = np.maximum.reduceat(np.where(is_event, -np.inf, scores), self.start[:-1])
        events = self.sums(self.event)
        best, own = np.repeat(best, events), scores[is_event]
        tied = np.abs(own - best) <= TIE * np.abs(best)
        credit = np.where(tied, 0.5, own > best)
        return float(np.average(credit, weights=np.repeat(1 / events, events)))

    def _evaluate(
        self,
        columns: Sequence[Floats],
        coef: Floats,
        scores: Floats | None,
        step: int,
        probability: Floats | None = None,
        curved: Floats | None = None,
    ) -> Likelihood:
        if self.offset is not None:
            scores = self.offset if scores is None else scores + self.offset
        width = len(columns)
        arrays = [np.ascontiguousarray(column, float) for column in columns]
        scores = None if scores is None else np.ascontiguousarray(scores, float)
        shapes = {array.shape for array in (self.event, *arrays, scores) if array is not None}
        if len(shapes) > 1 or len(coef) != width or step < 1:
            raise ValueError("give a coefficient for each column, and a value for each row")
        sums = np.empty(1 + width + width * width)
        interruptible(
            (self.rows * width + 8 * self._choices) * (width + 8) / step / 4,
            lib.lmx_rem_likelihood,
            len(self),
            step,
            pointer(self.start),
            pointer(self.event),
            width,
            ffi.new("double *[]", [pointer(array) for array in arrays]),
            pointer(np.ascontiguousarray(coef, float)),
            *map(pointer, (scores, probability, curved, sums)),
            thread_count(),
        )
        information = sums[1 + width :].reshape(width, width)
        return Likelihood(float(sums[0]), sums[1 : 1 + width], information)
