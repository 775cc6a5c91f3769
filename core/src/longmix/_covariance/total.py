"""The sum of a model's random effects, smooths, serial processes and independent noise."""

import copy
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longmix._covariance.effects import Effects, lay_out
from longmix._covariance.process import Process
from longmix._covariance.scale import Dispersion, Scale
from longmix._covariance.spanning import Spanning
from longmix.design import Design
from longmix.errors import LongmixError
from longmix.parameters import EDGE, Floats

MAX_PARAMETERS = 2_500
FEW_ROWS = 3_000
RUGGED_ROWS, RUGGED_LATENT_ROWS = 20, 40  # for each parameter
HANDFUL = 15
SMALL = 1e-2  # an SD's coordinate under this may belong at zero
SHAPES = (-3.0, -1.0, 1.0, 3.0)  # coordinates that span a correlation's range
INSIDE = EDGE + 3  # 3e-8 from the limit
VANISHED = 1e-4  # a visit's SD this far below the residual SD counts as zero


class Component(NamedTuple):
    """One covariance parameter on its natural scale."""

    term: str
    group: str
    parameter: str
    estimate: float


class Covariance:
    """Lays every covariance parameter out along theta.

    With `residual`, this is the covariance of a Gaussian response: serial terms without by= are
    its residual, or else independent noise is. Without, it is that of the latent terms alone.
    """

    def __init__(self, design: Design, *, residual: bool = True) -> None:
        self.size = 0
        self.effects: list[Effects] = []
        for effects in lay_out(design.random):
            self.effects.append(effects)
            self._grow(effects.at, effects.blocks[0].term.label)

        self.spanning = Spanning(design.spanning, self.size) if design.spanning else None
        if self.spanning:
            self._grow(self.spanning.at, self.spanning.parts[-1].label)

        self.dispersion = None
        if residual and "dispersion" in design.predictors:
            self.dispersion = Dispersion(design.predictors["dispersion"], self.size)
            self._grow(self.dispersion.at, "dispersion=")

        self.processes: list[Process] = []
        for serial in design.serial:
            process = Process(
                serial,
                self.size,
                residual=residual and serial.by is None,
                weights=design.weights,
                dispersion=self.dispersion,
            )
            self.processes.append(process)
            self._grow(process.at, process.label)

        self.residual_scales = [process.scale for process in self.processes if process.residual]
        self._nugget = next((p for p in self.processes if p.block.term.nugget), None)
        self.noise = None
        if self._nugget or (residual and not self.residual_scales):
            strata = self._nugget.block.strata if self._nugget else None
            levels, size = (strata.codes, strata.size) if strata else (None, 1)
            self.noise = Scale(self.size, levels, size, self.dispersion)
            self.residual_scales += [self.noise] * residual
            self.size = self.noise.at.stop
        self.weights = design.weights if residual else None

        self.scales = [process.scale for process in self.processes]
        self.scales += [self.noise] if self.noise else []
        self.roots, self.logs = np.zeros(self.size), np.zeros(self.size)
        """1 for the coordinates that are proportional to an SD, and for those that are its log."""
        for effects in self.effects:
            self.roots[effects.at] = 1
        if self.spanning:
            self.roots[self.spanning.at] = 1
        for scale in self.scales:
            (self.logs if scale.logarithmic else self.roots)[scale.at] = 1

    def moved(self, design: Design) -> Covariance:
        """The same coordinates on the rows of a replayed design, for its likelihood alone.

        Smooths and their like are left out: for other rows they belong to the mean.
        """
        other, weights = copy.copy(self), design.weights
        dispersion = self.dispersion and self.dispersion.moved(design.predictors["dispersion"])
        other.effects = [effects.moved(design.random) for effects in self.effects]
        other.spanning, other.dispersion = None, dispersion
        other.processes = [
            process.moved(block, weights, dispersion)
            for process, block in zip(self.processes, design.serial, strict=True)
        ]
        other.scales = [process.scale for process in other.processes]
        if self.noise:
            strata = next((block.strata for block in design.serial if block.term.nugget), None)
            levels = strata.codes if strata else None
            other.noise = Scale(self.noise.at.start, levels, self.noise.size, dispersion)
            other.scales.append(other.noise)
        other.residual_scales = [other.scales[self.scales.index(s)] for s in self.residual_scales]
        other.weights = weights if self.residual_scales else None
        return other

    def _grow(self, at: slice, label: str) -> None:
        self.size = max(self.size, at.stop)
        if self.size > MAX_PARAMETERS:
            raise LongmixError(
                f"With {label} the model has {self.size:,} covariance parameters, over the limit "
                f"of {MAX_PARAMETERS:,}. Group the times into planned visits, or use a structure "
                "with few parameters, such as ou or ar1 without heterogeneous=True."
            )

    def rescale(self, theta: Floats, factor: float) -> Floats:
        """The coordinates at which every SD is `factor` times as large."""
        return np.where(self.roots, theta * factor, theta + self.logs * np.log(factor))

    def residual_variance(self, theta: Floats) -> float:
        """Its mean over visits and strata, at a weight and a dispersion of 1."""
        return sum(float((sd := s.sd(theta)) @ sd) / s.size for s in self.residual_scales)

    def residual_slope(self, theta: Floats) -> Floats:
        """The gradient of `residual_variance`."""
        slope = np.zeros(self.size)
        for scale in self.residual_scales:
            slope[scale.at] = scale.sd(theta) ** (1 + scale.logarithmic) * (2 / scale.size)
        return slope

    def sigma(self, theta: Floats) -> float:
        """The residual SD, or NaN where that is not a single number."""
        single = self.residual_scales and all(s.entries == 1 for s in self.residual_scales)
        return self.residual_variance(theta) ** 0.5 if single else np.nan

    def _multiplier(self, theta: Floats, design: Design) -> Floats | float:
        own = self.dispersion.on(design.predictors["dispersion"], theta) if self.dispersion else 1.0
        return design.residual_multiplier(own)

    def noise_sd(self, theta: Floats, design: Design) -> Floats:
        """The SD of the independent noise on each row of a fitted or replayed design."""
        if self.noise is None:
            return np.zeros(design.n_obs)
        sd = np.abs(self.noise.sd(theta))[design.noise_strata]
        return sd * self._multiplier(theta, design) if self.residual_scales else sd

    def process_sd(self, process: Process, theta: Floats, design: Design) -> Floats:
        """What multiplies a process's correlation on each such row; by= gives it a sign."""
        block = design.serial[self.processes.index(process)]
        levels = process.levels(block)
        sd = np.abs(process.scale.sd(theta))[
            np.zeros(design.n_obs, int) if levels is None else levels
        ]
        if block.by is not None:
            return sd * block.by / process.by_unit
        return sd * self._multiplier(theta, design) if process.residual else sd

    @functools.cached_property
    def variances(self) -> list[int]:
        """The coordinates at whose zero a variance vanishes."""
        roots = [s.at for s in self.scales if not s.logarithmic]
        roots += [self.spanning.at] if self.spanning else []
        own = [j for at in roots for j in range(at.start, at.stop)]
        return [j for effects in self.effects for j in effects.diagonal()] + own

    def vanishing(self, theta: Floats) -> Iterator[Floats]:
        """theta with its small variances at zero and its extreme correlations at their limits:
        first all of them, then fewer.
        """
        if self.processes:
            limited = theta.copy()
            for process in self.processes:
                limited[process.shapes] = process.limited(theta)
            if (limited != theta).any():
                yield from self._without_small(limited)
                yield limited
        yield from self._without_small(theta)

    def revivals(self, theta: Floats, rows: int) -> Iterator[Floats]:
        """A serial term without variance has any shape, and with one of them a little may help."""
        for process in self.processes if rows <= FEW_ROWS else ():
            if process.heterogeneous or not process.shape.size:
                continue
            for stratum in np.flatnonzero(theta[process.scale.at] == 0):
                for shape in SHAPES:
                    process.coordinates(other := theta.copy())[stratum] = shape
                    other[process.scale.at][stratum] = 10 * SMALL
                    yield other

    def just_inside(self, theta: Floats) -> Floats:
        """theta with no correlation so near its limit that rounding swamps a gradient."""
        inside = theta.copy()
        for process in self.processes:
            rows = process.coordinates(theta)
            beyond = [process.shape.at_limit(x) for x in rows]
            inside[process.shapes] = np.where(beyond, rows.clip(-INSIDE, INSIDE), rows).ravel()
        return inside

    def _without_small(self, theta: Floats) -> Iterator[Floats]:
        sizes = np.abs(theta[self.variances])
        if sizes.min(initial=1.0) >= SMALL:
            return
        for limit in np.sort(sizes[(sizes < SMALL) & (sizes > 0)])[::-1][:3]:
            simpler = theta.copy()
            simpler[np.compress(sizes <= limit, self.variances)] = 0
            columns = [j for effects in self.effects for j in effects.idle(simpler)]
            simpler[columns] *= np.abs(simpler[columns]) >= SMALL
            yield simpler
        for effects in self.effects:
            yield from effects.deflated(theta)

    def boundary(self, theta: Floats) -> NDArray[np.bool_]:
        """The coordinates that are on the edge of the parameter space, or idle because of one."""
        idle = np.zeros(self.size, bool)
        if not theta[self.variances].all():
            idle[self.variances] = theta[self.variances] == 0
            for effects in self.effects:
                idle[effects.idle(theta)] = True
        for process in self.processes:
            idle[process.idle(theta)] = True
            if process.heterogeneous:
                unit = self.residual_variance(theta) ** 0.5 or 1.0
                idle[process.scale.at] = process.scale.sd(theta) < VANISHED * unit
        return idle

    def doubtful(self, theta: Floats, rows: int) -> bool:
        """Whether an optimum may be a local one: on a boundary, or where few rows let a serial
        term trade places with another variance or with a family's noise, or a curve be straight.
        """
        curved = bool(self.spanning and self.spanning.free.any())
        contested = (curved or self._has_rival) and rows <= FEW_ROWS
        return contested or self.rugged(rows) or bool(self.boundary(theta).any())

    @property
    def _has_rival(self) -> bool:
        variances = len(self.scales) + len(self.effects) + (not self.residual_scales)
        return bool(self.processes) and variances > 1

    def rugged(self, rows: int) -> bool:
        """Whether so few rows inform a serial term that optima may lie anywhere. One without a
        rival has shown several only where two coordinates can make a cycle or a moving average,
        or where more rest on a handful of rows at each visit.
        """
        each = RUGGED_ROWS if self.residual_scales else RUGGED_LATENT_ROWS
        cycles = any(process.shape.size == 2 for process in self.processes)
        visits = [len(own.block.times.distinct) for own in self.processes if own.shape.size > 2]
        sparse = rows <= HANDFUL * max(visits, default=0)
        return (self._has_rival or cycles or sparse) and rows <= each * self.size

    def singular(self, theta: Floats) -> bool:
        """Whether theta is on a boundary, other than that where a smooth is a straight line."""
        idle = self.boundary(theta)
        if self.spanning:
            idle[self.spanning.at] = False
        return bool(idle.any())

    def report(self, theta: Floats) -> list[Component]:
        """Every parameter on its natural scale."""
        baseline = self.dispersion.baseline(theta) if self.dispersion else 1.0
        rows = [row for effects in self.effects for row in effects.report(theta)]
        rows += self.spanning.report(theta) if self.spanning else ()
        for process in self.processes:
            rows += process.report(theta, baseline if process.residual else 1.0)
        for level, sd in enumerate(np.abs(self.noise.sd(theta)) * baseline if self.noise else ()):
            if self._nugget:
                rows.append((self._nugget.label, self._nugget.group_name(level), "sd(nugget)", sd))
            else:
                rows.append(("residual", "", "sd", sd))
        if self.dispersion:
            coefficients = self.dispersion.coefficients(theta, self.residual_variance(theta) ** 0.5)
            rows += [("dispersion", "", f"log_sd({name})", x) for name, x in coefficients.items()]
        return [Component(*row) for row in rows]
