"""Fitted curves, and differences between them, with bands."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy from scipy.special import ndtri

from longmix import Fit, LongmixError
from longmix.design import Basis, TermBlock
from longmix.errors import check_share, quoted
from longmix.parameters import Floats, root_of
from longmix.terms import TermInput
from longmix_resampling import Seed, bootstrap, generator
from longmix_smooths._basis import SplineBasis
from longmix_smooths._estimates import Estimates, find
from longmix_smooths._term import lenient

POINTS = (100, 30, 10)  # along each margin, by their number
MAX_POINTS = 1_000_000
DRAWS = 10_000
Grid = tuple[Floats, ...]
Contrasts = Callable[[Estimates, TermBlock], Floats]


def curve(
    fit: Fit,
    term: str | None = None,
    at: Any = None,
    *,
    level: float = 0.95,
    simultaneous: bool = False,
    resamples: int | None = None,
    seed: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A smooth on the scale of the link: its variables, estimate, se, lower and upper.

    A factor's curves are stacked, with a column for the level. Ordinary terms that belong to the
    curve, such as x beside s(x) or z beside s(x, by=z), are included.

    Args:
        fit: with a smooth.
        term: its label, such as "s(x, by=arm)"; optional where there is just one.
        at: the variable's values, or a table or dict with each variable's; by default a grid.
        level: the coverage of the band.
        simultaneous: whether that holds for the whole curve, and not for each point.
        resamples: a count takes the errors from that many cluster bootstrap refits.
        seed: of those, and of the draws behind a simultaneous band.
        n_jobs, progress: of the refits, as for `longmix_resampling.seeded_map`.
    """
    block = _shared(fit, term)
    grid, levels = _grid(block, at), block.factor.levels if block.factor else [None]
    fitted = block.input(fit.design.fixed.parametric).values
    centred = block.call.by is None or block.factor is not None

    def contrasts(estimates: Estimates, own: TermBlock) -> Floats:
        """Centred over the rows of the first fit, so that all resamples have one scale."""
        evaluate = _Evaluator(estimates, own)
        return np.vstack(
            [evaluate(grid, x) - (evaluate(fitted, x).mean(0) if centred else 0) for x in levels]
        )

    running = {"n_jobs": n_jobs, "progress": progress}
    bands = _bands(fit, block, contrasts, level, simultaneous, resamples, seed, **running)
    frame = pd.concat([_frame(block, grid)] * len(levels), ignore_index=True)
    if block.factor:
        frame.insert(0, block.factor.name, block.factor.levels.repeat(len(grid[0])))
    return pd.concat([frame, bands], axis=1)


def difference(
    fit: Fit,
    first: Any,
    second: Any,
    term: str | None = None,
    at: Any = None,
    *,
    level: float = 0.95,
    simultaneous: bool = False,
    resamples: int | None = None,
    seed: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """The curve of one level of `by=` less that of another, the factor's main effect included.

    The other arguments, and the columns, are those of `curve`.
    """
    block = _shared(fit, term)
    if block.factor is None:
        raise LongmixError(f"{block.call.label} is a single curve. Fit it with by= a factor.")
    grid = _grid(block, at)

    def contrasts(estimates: Estimates, own: TermBlock) -> Floats:
        evaluate = _Evaluator(estimates, own)
        return evaluate(grid, first) - evaluate(grid, second)

    running = {"n_jobs": n_jobs, "progress": progress}
    bands = _bands(fit, block, contrasts, level, simultaneous, resamples, seed, **running)
    return pd.concat([_frame(block, grid), bands], axis=1)


def _shared(fit: Fit, term: str | None) -> TermBlock:
    block = find(fit, term)
    if block.call.group:
        raise LongmixError(
            f"{block.call.label} is a curve for each {':'.join(block.call.group)}. Get those from "
            "fit.contributions or fit.predict."
        )
    return block


def _frame(block: TermBlock, grid: Grid) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(block.call.names, grid, strict=True)))


def _grid(block: TermBlock, at: Any) -> Grid:
    names = block.call.names
    if at is None:
        margins = SplineBasis.restore(block.state["basis"]).margins
        points = POINTS[min(len(names), len(POINTS)) - 1]
        axes = [np.linspace(margin.lower, margin.upper, points) for margin in margins]
        return tuple(axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
    try:
        labelled = isinstance(at, Mapping) or hasattr(at, "columns")
        columns = [at[name] for name in names] if labelled else [at]
        grid = np.broadcast_arrays(*(np.atleast_1d(np.asarray(x, float)) for x in columns))
        if len(grid) != len(names) or grid[0].ndim > 1 or not 0 < grid[0].size <= MAX_POINTS:
            raise ValueError(at)
    except Exception as error:  # each table library has its own error for a missing column
        raise LongmixError(
            f"at= must give up to {MAX_POINTS:,} numbers for each of {quoted(names)}, equally "
            "many. Pass a dict or a table with those names."
        ) from error
    return tuple(grid)


class _Evaluator:
    """The contrasts that give a term's curve, with the ordinary columns in its free space."""

    def __init__(self, estimates: Estimates, block: TermBlock) -> None:
        self._estimates, self._block = estimates, block
        self._basis = SplineBasis.restore(block.state["basis"])
        parametric = estimates.fit.design.fixed.parametric
        self._given = given = block.input(parametric)
        free = self._free(given)
        transform = Basis.of(list(free.T)).transform
        orthonormal = free @ transform
        self._ordinary = np.zeros((free.shape[1], len(estimates.values)))
        for name, column in zip(parametric.names, parametric.columns, strict=True):
            along = orthonormal.T @ column
            error = np.abs(column - orthonormal @ along).max()
            if name in estimates.positions and error <= 1e-8 * (np.ptp(column) or abs(column[0])):
                self._ordinary[:, estimates.positions[name]] = transform @ along
        if "projection" in block.state:
            # What the projection took from the term, it left to the ordinary coefficients.
            self._ordinary = self._unprojected(self._ordinary)

    def _unprojected(self, ordinary: Floats) -> Floats:
        names = self._estimates.fit.design.fixed.parametric.names
        identity = attrs.evolve(
            self._given,
            values=tuple(np.full(len(names), x[0]) for x in self._given.values),
            parametric=tuple(np.eye(len(names))),
        )
        taken = self._own(identity) - self._own(attrs.evolve(identity, parametric=()))
        positions = self._estimates.positions
        rows = [j for j, name in enumerate(names) if name in positions]
        return ordinary + ordinary[:, [positions[names[j]] for j in rows]] @ taken[rows]

    def _free(self, given: TermInput) -> Floats:
        free = self._basis.columns(given.values)[0]
        if given.by is not None and given.levels is None:
            return free * given.by[:, None]
        free = np.column_stack([np.ones(len(free)), free])
        if given.by is None:
            return free
        return np.hstack([free * (given.by == j)[:, None] for j in range(len(given.levels or ()))])

    def _own(self, given: TermInput) -> Floats:
        contrasts = np.zeros((len(given.values[0]), len(self._estimates.values)))
        for part in self._block.on(given).parts:
            at, columns = self._estimates.columns(part)
            contrasts[:, at] = columns
        return contrasts

    def __call__(self, grid: Grid, level: Any) -> Floats:
        given, by = self._given, None
        if given.levels is not None:
            if str(level) not in given.levels:
                raise LongmixError(
                    f"'{given.by_name}' has no level {level!r}. Choose from "
                    f"{quoted(given.levels, 12)}."
                )
            by = np.full(len(grid[0]), given.levels.index(str(level)))
        elif given.by is not None:
            by = np.ones(len(grid[0]))
        given = attrs.evolve(given, values=grid, by=by, parametric=())
        return self._own(given) + self._free(given) @ self._ordinary


def _bands(
    fit: Fit,
    block: TermBlock,
    contrasts: Contrasts,
    level: float,
    simultaneous: bool,
    resamples: int | None,
    seed: Seed,
    **running: Any,
) -> pd.DataFrame:
    check_share("level", level)

    def values(other: Fit) -> Floats:
        estimates, own = Estimates(other), find(other, block.call.label)
        return contrasts(estimates, own if other is fit else lenient(own)) @ estimates.values

    if resamples is not None:
        refits = bootstrap(fit, values, resamples=resamples, seed=seed, **running)
        table = refits.table(level)
        if not simultaneous:
            return table
        estimate, se = table["estimate"].to_numpy(), table["se"].to_numpy()
        multiple = _largest((refits.replicates.to_numpy() - estimate).T, se, level)
    else:
        estimates = Estimates(fit)
        matrix = contrasts(estimates, block)
        used = matrix.any(axis=0)  # another coefficient may have no variance
        estimate, matrix = matrix @ estimates.values, matrix[:, used]
        covariance, multiple = estimates.covariance[np.ix_(used, used)], ndtri((1 + level) / 2)
        se = np.sqrt(np.abs((matrix @ covariance * matrix).sum(axis=1)))
        if simultaneous and np.isfinite(se).all():
            root = root_of(covariance)
            draws = root @ generator(seed).normal(size=(root.shape[1], DRAWS))
            multiple = _largest(matrix, se, level, draws)
    half = multiple * se
    columns = {"estimate": estimate, "se": se, "lower": estimate - half, "upper": estimate + half}
    return pd.DataFrame(columns)


def _largest(errors: Floats, se: Floats, level: float, draws: Floats | None = None) -> float:
    """A quantile of the largest standardized error, of `errors` or of `errors @ draws`."""
    largest = np.zeros(1)
    for chunk in np.array_split(errors[se > 0] / se[se > 0, None], 1 + len(se) // 500):
        sizes = np.abs(chunk if draws is None else chunk @ draws)
        largest = np.maximum(largest, sizes.max(axis=0, initial=0.0))
    return float(np.quantile(largest, level))
