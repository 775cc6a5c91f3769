"""A serial term: a plugin's correlation, with the variance, strata and loadings put around it."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix._covariance.scale import Dispersion, Scale
from longmix._kernels import Codes, sort_rows
from longmix.design import SerialBlock
from longmix.errors import LongmixError
from longmix.interfaces import StateSpace
from longmix.parameters import EDGE, Floats, ParameterSet, Positive

STEP = 1e-4  # of central differences: truncation near 1e-9, rounding near 1e-12
SATURATED = 1e-5  # a change in correlation too small to matter
PROBED_CELLS = 500


@attrs.frozen(eq=False)
class TimePairs:
    """The pairs of times, or the gaps, that one stratum needs, and their entries in a table."""

    entries: slice
    arguments: tuple[NDArray[Any], ...]


class Process:
    """Coordinates are each stratum's correlation parameters, then the SDs."""

    def __init__(
        self,
        block: SerialBlock,
        first: int,
        *,
        residual: bool,
        weights: Floats | None,
        dispersion: Dispersion | None,
    ) -> None:
        self.block, self.label, self.residual = block, block.term.label, residual
        self.structure = structure = block.structure
        try:
            self.shape = ParameterSet(structure.parameters(block.times.distinct), block.term.fixed)
        except LongmixError as error:
            raise LongmixError(f"{self.label}: {error}") from error
        self.strata = block.strata.size if block.strata else 1
        self.shapes = slice(first, first + self.strata * self.shape.size)

        self.heterogeneous = block.term.heterogeneous or structure.always_heterogeneous
        self.visits = len(block.times.visits) if self.heterogeneous else 1
        self.scale = self._scale(block, dispersion)
        self.at = slice(first, self.scale.at.stop)

        # by= is brought to a mean square of 1, so that theta is free of its units.
        self.by_unit = 1.0 if block.by is None else float(np.sqrt(np.mean(block.by**2)))
        if not self.by_unit:
            raise LongmixError(f"In {self.label}, '{block.term.by}' is always 0. Remove the term.")
        self.loading = self._loading(block, weights)

    def _scale(self, block: SerialBlock, dispersion: Dispersion | None) -> Scale:
        own, size = dispersion if self.residual else None, self.strata * self.visits
        return Scale(
            self.shapes.stop, self.levels(block), size, own, logarithmic=self.heterogeneous
        )

    def _loading(self, block: SerialBlock, weights: Floats | None) -> Floats | None:
        if self.residual and weights is not None:
            return weights**-0.5
        return None if block.by is None else block.by / self.by_unit

    def moved(
        self, block: SerialBlock, weights: Floats | None, dispersion: Dispersion | None
    ) -> Process:
        """The same coordinates on other rows."""
        other = copy.copy(self)
        other.block, other.scale = block, self._scale(block, dispersion)
        other.loading = self._loading(block, weights)
        return other

    def levels(self, block: SerialBlock) -> Codes | None:
        """Which of the SDs each row has, for the fitted rows or new ones."""
        strata = block.strata.codes if block.strata else None
        if not self.heterogeneous:
            return strata
        visits, given = self.block.times.visits, block.times.given
        codes = np.minimum(np.searchsorted(visits, given), len(visits) - 1).astype(np.int32)
        if (unseen := visits[codes] != given).any():
            raise LongmixError(
                f"{self.label} has a variance for each fitted visit, and none for "
                f"{block.times.clock.name_of(given[unseen][0])}. Use the fitted visits."
            )
        return codes if strata is None else strata * np.int32(self.visits) + codes

    @functools.cached_property
    def parameters(self) -> Codes:
        """The coordinates that the term depends on, those of the correlation first."""
        own = np.arange(self.shapes.start, self.shapes.stop, dtype=np.int32)
        return np.concatenate([own, self.scale.parameters])

    @functools.cached_property
    def states(self) -> int:
        """The size of the state; 0 without a state-space form."""
        values = self.shape.values(self.shape.coordinates()[None])[0]
        form = self.structure.state_space(np.ones(1), **values)
        return 0 if form is None else form.loading.size

    @functools.cached_property
    def _steps(self) -> Floats:
        steps = STEP * np.eye(self.shape.size)
        return np.vstack([np.zeros(self.shape.size), steps, -steps])

    def coordinates(self, theta: Floats) -> Floats:
        """One row for each stratum."""
        return theta[self.shapes].reshape(self.strata, self.shape.size)

    def values(self, theta: Floats) -> list[dict[str, Any]]:
        """The plugin's keyword arguments for each stratum."""
        return self.shape.values(self.coordinates(theta))

    def kernel(self, s: NDArray[Any], t: NDArray[Any], values: dict[str, Any]) -> Floats:
        return self._shaped("kernel", self.structure.kernel(s, t, **values), s.shape)

    def _shaped(self, method: str, result: Any, shape: tuple[int, ...]) -> Floats:
        if np.shape(result) != shape:
            raise LongmixError(
                f"{type(self.structure).__name__}.{method} of {self.label} gave an array of shape "
                f"{np.shape(result)} where {shape} is needed. Run longmix.testing.check on it."
            )
        return result

    def _differences(self, stratum: int, function: Callable[[int], Floats], table: Floats) -> None:
        """Write a function of the rows of `_steps`, and its derivatives, into a table.

        In Fortran's order the inner loop runs over the gaps, whatever a plugin's layout is.
        """
        size = self.shape.size
        np.positive(function(0), out=table[0], order="F")
        for j in range(1, size + 1):
            tangent = table[stratum * size + j]
            np.subtract(function(j), function(size + j), out=tangent, order="F")
            tangent *= 0.5 / STEP

    def dense_tables(self, theta: Floats, pairs: list[TimePairs]) -> tuple[Floats, Floats]:
        """The row table of SDs and the pair table of correlations, whose last entry is 0."""
        size = self.shape.size
        table = np.zeros((pairs[-1].entries.stop + 1, 1 + self.strata * size)).T
        for stratum, (x, own) in enumerate(zip(self.coordinates(theta), pairs, strict=True)):
            values, (s, t) = self.shape.values(x + self._steps), own.arguments
            given, out = self.structure.derivatives(s, t, **values[0]), table[:, own.entries]
            if given is None:
                self._differences(stratum, lambda j: self.kernel(s, t, values[j]), out)  # noqa: B023
                continue
            out[0] = self.kernel(s, t, values[0])
            for name, (parameter, at) in self.shape.free.items():
                natural = parameter.natural((x + self._steps)[:, at]).reshape(1 + 2 * size, -1)
                jacobian = (natural[1 : 1 + size] - natural[1 + size :]) * (0.5 / STEP)
                derivative = self._shaped(
                    "derivatives", given[name], (*np.shape(values[0][name]), len(s))
                )
                out[1 + stratum * size :][:size] += jacobian @ derivative.reshape(-1, len(s))
        return self.scale.table(theta), table.T

    def state_tables(self, theta: Floats, gaps: list[TimePairs]) -> tuple[Floats, Floats]:
        """The row table of SD times (h, P h) and the pair table of A, whose last entry is 0."""
        k, tangents = self.states, self.strata * self.shape.size
        moves = np.zeros((1 + tangents, gaps[-1].entries.stop + 1, k, k))
        ends = np.zeros((1 + tangents, self.strata, 2 * k))
        for stratum, (x, own) in enumerate(zip(self.coordinates(theta), gaps, strict=True)):
            forms = [self._form(own.arguments[0], v) for v in self.shape.values(x + self._steps)]
            both = [np.concatenate([f.loading, f.stationary @ f.loading]) for f in forms]
            transitions = [form.transition for form in forms]
            self._differences(stratum, transitions.__getitem__, moves[:, own.entries])
            self._differences(stratum, both.__getitem__, ends[:, stratum])
        sd, strata = self.scale.table(theta), self.scale.level // self.visits
        rows = np.empty((tangents + len(sd), len(strata), 2 * k))
        for c, end in enumerate(ends.transpose(2, 0, 1).take(strata, axis=2)):  # long inner loops
            np.multiply(sd[0], end, out=rows[: 1 + tangents, :, c])
            np.multiply(sd[1:], end[0], out=rows[1 + tangents :, :, c])
        return rows, moves

    def _form(self, gaps: Floats, values: dict[str, Any]) -> StateSpace:
        form, k = self.structure.state_space(gaps, **values), self.states
        if form is None:
            raise LongmixError(
                f"The state_space of {self.label} returns None for some parameters only. "
                "It must give a form for all or for none."
            )
        self._shaped("state_space", form.transition, (len(gaps), k, k))
        self._shaped("state_space", form.stationary, (k, k))
        self._shaped("state_space", form.loading, (k,))
        return form

    def idle(self, theta: Floats) -> list[int]:
        """The coordinates that are at a limit, or without effect because a variance is zero."""
        idle: list[int] = []
        sd = np.abs(self.scale.sd(theta)).reshape(self.strata, self.visits)
        for stratum, x in enumerate(self.coordinates(theta)):
            at_limit = self.shape.at_limit(x) | self._saturated(x) | (not sd[stratum].any())
            idle += (self.shapes.start + stratum * len(x) + np.flatnonzero(at_limit)).tolist()
        return idle

    def limited(self, theta: Floats) -> Floats:
        """The correlation's coordinates, with those over halfway to a limit moved there."""
        rows = self.coordinates(theta)
        near = [self.shape.at_limit(2 * x) & ~self.shape.at_limit(x) for x in rows]
        return np.where(near, np.copysign(EDGE + 1, rows), rows).ravel()

    def _saturated(self, x: Floats) -> NDArray[np.bool_]:
        """Whether a rate or range has run to 0 or infinity shows in the correlations alone."""
        saturated = np.zeros(len(x), bool)
        for parameter, at in self.shape.free.values():
            for j in range(at.start, at.stop) if isinstance(parameter, Positive) else ():
                moved = self.shape.values(x + np.outer([1, -1], np.arange(len(x)) == j))
                above, below = (self.kernel(*self._probe, values) for values in moved)
                saturated[j] = len(above) and np.abs(above - below).max() < SATURATED
        return saturated

    @functools.cached_property
    def _probe(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """In some cells: the times of neighbouring rows, and of the first and the last."""
        cells = self.block.cells
        rows = np.flatnonzero(cells.codes % (1 + cells.size // PROBED_CELLS) == 0)
        rows = rows[sort_rows(cells.codes[rows], cells.size, self.block.times.given[rows])[0]]
        times, new = self.block.times.values[rows], np.diff(cells.codes[rows]) != 0
        s = np.append(times[:-1][~new], times[np.append(True, new)])
        t = np.append(times[1:][~new], times[np.append(new, True)])
        return s[s != t], t[s != t]

    def report(self, theta: Floats, multiplier: float) -> Iterator[tuple[str, str, str, float]]:
        """SDs and correlation parameters: term, group, parameter, value."""
        sd = np.abs(self.scale.sd(theta)).reshape(self.strata, -1) * multiplier / self.by_unit
        visits = self._visit_names
        for stratum, values in enumerate(self.values(theta)):
            place = self.label, self.group_name(stratum)
            names = [f"sd({visit})" for visit in visits] if self.heterogeneous else ["sd"]
            yield from ((*place, *item) for item in zip(names, sd[stratum], strict=True))
            entries = self.structure.report(visits, **values)
            if entries is None:
                entries = self.shape.entries(values, visits)
            for name, value in entries.items():
                yield *place, name, value if sd[stratum].any() else np.nan

    @functools.cached_property
    def _visit_names(self) -> list[str]:
        continuous = self.structure.time_scale in ("continuous", "integer", "row")
        return [] if continuous and not self.heterogeneous else self.block.times.visit_names()

    def group_name(self, stratum: int) -> str:
        cells, strata = self.block.cells, self.block.strata
        return f"{cells.name} ({strata.name}={strata.levels[stratum]})" if strata else cells.name
