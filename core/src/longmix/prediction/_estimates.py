"""A fit's estimates in a form that depends on no parametrization and on none of its rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix._kernels import Columns
from longmix.design import Design
from longmix.interfaces import Solution
from longmix.parameters import Floats, root_of
from longmix.solver import Posterior

STEP = 1e-4  # of a standard error
ESTIMABLE = 1e-7


@attrs.frozen(eq=False)
class Serial:
    """One serial term."""

    sd: Floats
    """(strata, visits); per unit of `by=`, or at a weight and a dispersion of 1."""
    visits: Floats | None
    """The times that have an SD each; None where one serves all."""
    parameters: Sequence[Mapping[str, Any]]
    """The structure's keyword arguments in each stratum."""
    residual: bool


@attrs.frozen(eq=False)
class Estimates:
    coef: Floats
    """For the columns that are not aliased, then for the loadings of smooths and their like."""
    random: Mapping[str, Floats]
    """For each random term, a root R of its effects' covariance R R'."""
    serial: Mapping[str, Serial]
    noise: Floats | None
    """The SD of independent noise in each stratum."""
    dispersion: Floats | None
    """The coefficients of the log multiplier of the residual SD."""
    arguments: Callable[[Design], dict[str, Any]] | None
    """Those of the family, if the terms are latent; None where the response is their sum."""

    @property
    def linear(self) -> bool:
        return self.arguments is None

    @property
    def labels(self) -> list[str]:
        """Of the random and serial terms."""
        return [*self.random, *self.serial]

    @property
    def residual(self) -> list[str]:
        """The serial terms that are the residual of a Gaussian response."""
        return [label for label, own in self.serial.items() if own.residual]

    def arguments_on(self, design: Design) -> dict[str, Any]:
        if self.arguments is None:
            return {"dispersion": np.sqrt(noise_variance(design, self))}
        return self.arguments(design)

    def matches(self, other: Estimates, tolerance: float) -> bool:
        """Whether each kind of estimate agrees, relative to the largest of its kind."""
        pairs = list(
            itertools.zip_longest(self._numbers(), other._numbers(), fillvalue=np.empty(0))
        )
        return all(
            a.shape == b.shape
            and np.abs(a - b).max(initial=0) <= tolerance * np.abs(a).max(initial=0)
            for a, b in pairs
        )

    def _numbers(self) -> Iterator[Floats]:
        yield self.coef
        variances = [root @ root.T for root in self.random.values()]
        variances += [own.sd**2 for own in self.serial.values()]
        variances += [] if self.noise is None else [self.noise**2]
        yield np.concatenate([[], *map(np.ravel, variances)])
        shapes = [v for s in self.serial.values() for own in s.parameters for v in own.values()]
        for values in (*shapes, *([] if self.dispersion is None else [self.dispersion])):
            yield np.append(values, 1.0)

    @classmethod
    def of(cls, solution: Solution, spanning: Floats) -> Estimates:
        covariance, theta, random = solution.solver.covariance, solution.theta, {}
        for effects in covariance.effects:
            root = effects.raw_root(theta)
            for block, span in zip(effects.blocks, effects.spans, strict=True):
                random[block.term.label] = root[span, span]
        serial = {
            process.label: Serial(
                np.abs(process.scale.sd(theta)).reshape(process.strata, -1) / process.by_unit,
                process.block.times.visits if process.heterogeneous else None,
                process.values(theta),
                process.residual,
            )
            for process in covariance.processes
        }
        dispersion = None
        if covariance.dispersion:
            dispersion = np.nan_to_num([*covariance.dispersion.coefficients(theta, 1.0).values()])
        noise = np.abs(covariance.noise.sd(theta)) if covariance.noise else None
        arguments = None if covariance.residual_scales else solution.arguments
        return cls(np.append(solution.coef, spanning), random, serial, noise, dispersion, arguments)


def residual_multiplier(design: Design, estimates: Estimates) -> Floats | float:
    """What weights and dispersion make of a residual SD of 1."""
    if (coef := estimates.dispersion) is None:
        return design.residual_multiplier()
    return design.residual_multiplier(np.exp(design.predictors["dispersion"].times(coef)))


def noise_variance(design: Design, estimates: Estimates) -> Floats:
    """Of what is each row's own: a Gaussian response's independent noise, or a latent nugget."""
    if estimates.noise is None:
        return np.zeros(design.n_obs)
    sd = estimates.noise[design.noise_strata]
    return (sd * residual_multiplier(design, estimates) if estimates.linear else sd) ** 2


def mean_parts(design: Design, estimates: Estimates) -> dict[str, Floats]:
    """As `coefficient_parts`, with NaN on the new rows where no data determine them."""
    parts = coefficient_parts(design, estimates.coef)
    if design.basis.rank < len(design.fixed.names):
        parts["fixed"][~_estimable(design)] = np.nan
    return parts


def coefficient_parts(design: Design, estimated: Floats) -> dict[str, Floats]:
    """The fixed effects, the offset and each smooth, from `Estimates.coef`."""
    coef, rank = np.zeros(len(design.fixed.names)), design.basis.rank
    coef[design.basis.kept] = estimated[:rank]
    own, latent = design.fixed.parametric, estimated[rank:]
    parts = {"fixed": _combined(own.columns, coef[: len(own.names)], design.n_obs)}
    if design.offset is not None:
        parts["offset"] = design.offset
    added = iter(coef[len(own.names) :])
    for part in design.spanning:
        width = part.loadings.shape[1]
        smooth, latent = part.loadings @ latent[:width], latent[width:]
        parts[part.label] = sum((next(added) * x for x in part.fixed.values()), smooth)
    return parts


def _combined(columns: Sequence[Floats], coef: Floats, rows: int) -> Floats:
    return Columns(columns).times(coef[:, None])[:, 0] if len(coef) else np.zeros(rows)


def _estimable(design: Design) -> NDArray[np.bool_]:
    """Whether each row's columns obey the linear relations that the fitted ones did."""
    lengths = np.linalg.norm(design.basis.triangle, axis=0)
    lengths[lengths == 0] = 1
    scaled = design.fixed.array() / lengths
    unseen = np.linalg.qr(design.basis.null_space() * lengths[:, None])[0]
    return np.linalg.norm(scaled @ unseen, axis=1) <= ESTIMABLE * np.linalg.norm(scaled, axis=1)


def mean_columns(design: Design) -> list[Floats]:
    """The columns that `Estimates.coef` multiplies."""
    fixed = [design.fixed.columns[j] for j in design.basis.kept]
    return fixed + [column for part in design.spanning for column in part.loadings.T]


def rows_of(columns: Sequence[Floats], rows: NDArray[np.intp]) -> Floats:
    """(rows, columns)."""
    if not (len(columns) and len(rows)):
        return np.empty((len(rows), len(columns)))
    return Columns(columns, rows).times(np.eye(len(columns)))


@attrs.frozen(eq=False)
class Uncertainty:
    root: Floats
    """Of the covariance of `Estimates.coef`."""
    unknown: NDArray[np.bool_]
    """The coefficients that have no standard error."""
    moves: Sequence[Estimates]
    """The estimates after a small step along each uncorrelated direction of the other parameters.
    The coefficients follow as far as they correlate with it.
    """
    step: float = STEP

    @classmethod
    def of(
        cls, design: Design, solution: Solution, posterior: Posterior | None, estimates: Estimates
    ) -> Uncertainty:
        """`posterior` is needed for smooths."""
        vcov, rank = solution.predictor_vcov(), len(solution.coef)
        unknown = np.zeros(len(estimates.coef), bool)
        unknown[:rank] = np.isnan(vcov.diagonal())
        vcov = np.nan_to_num(vcov)
        joint = posterior.joint_covariance(vcov) if posterior else vcov
        moves = [Estimates.of(moved, estimates.coef[rank:]) for moved in solution.nearby(STEP)]
        return cls(root_of(joint), unknown, moves)
