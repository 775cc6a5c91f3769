"""Starting values, from the moments of least-squares residuals."""

from collections.abc import Iterator

import attrs
import numpy as np
from scipy.linalg import lapack
lazy from scipy.sparse import csr_array

from longmix._covariance import Effects, Process
from longmix._kernels import Codes, Columns, Positions, sort_rows
from longmix.errors import LongmixError
from longmix.interfaces import Pilot
from longmix.parameters import Floats
from longmix.solver._system import System

LEAST = 1e-3  # of the residual variance: a start of zero would be a stationary point
EXACT = 1e-24  # a residual variance this small, against the total, is rounding
RIVAL_ROWS = 1_000  # times the variances: up to here they have second optima

# After the moments, these are tried: a multiplier of the random effects' covariance (None for one
# as large as the residual), the serial correlation, and the nugget's share of the residual.
FURTHER = ((None, 0.1, 0.1), (0.05, 0.9, 0.5), (0.5, 0.6, 0.8), (1.0, -0.4, 0.3))
CYCLES = ((0.0, -1.5), (-1.0, -1.5), (1.0, -1.5), (-0.3, 2.5))
QUIET_VISITS = 3
FEW_ROWS = 1_000  # more leave little doubt about a frequency, or whether a curve is straight


def moment_starts(
    system: System, residual: Floats, rows: int, coefficients: int
) -> Iterator[Floats]:
    """Values of theta for a residual of mean square 1, the most promising first."""
    covariance = system.covariance
    moments = {
        effects: _moments(effects, levels, z, residual, rows, coefficients)
        for effects, levels, z in zip(
            covariance.effects, system.levels, system.rows.columns, strict=True
        )
    }
    shares, variance = _share_out(moments)
    series = [_Series.of(system, process, residual) for process in covariance.processes]

    def start(
        multiplier: float | None,
        correlation: float | None,
        nugget: float,
        series: list[_Series] = series,
    ) -> Floats:
        theta = np.zeros(covariance.size)
        for effects, share in shares.items():
            wanted = np.eye(effects.q) * variance if multiplier is None else share * multiplier
            theta[effects.at] = effects.coordinates(wanted)
        own = [process for process in covariance.processes if process.residual]
        nugget = 1.0 if not own else nugget if covariance.noise else 0.0
        if covariance.noise:
            theta[covariance.noise.at] = (variance * nugget) ** 0.5
        for rank, (process, data) in enumerate(zip(covariance.processes, series, strict=True)):
            part = (1 - nugget) / len(own) if process.residual else 0.3
            rho = 1 - data.semivariance / variance if correlation is None else correlation
            # Several processes start apart, or they would stay alike.
            rho = min(max(rho / (1 - nugget or 1), -0.8), 0.95) * 0.5**rank
            theta[process.at] = data.coordinates(process, variance * part, rho)
        if spanning := covariance.spanning:
            residual = covariance.residual_variance(theta)
            theta[spanning.at] = spanning.start(residual, rough=multiplier is None)
        return theta

    yield start(1.0, None, 0.25)
    for choice in FURTHER if covariance.processes else FURTHER[:1]:
        yield start(*choice)
    if covariance.processes and covariance.noise:  # a faint series that alternates
        yield start(1.0, -0.8, 0.95)
    # At irregular times only the closest rows may be alike.
    if rows <= FEW_ROWS and any(2 * data.short_gap < data.gap for data in series):
        yield start(1.0, 0.1, 0.1, [attrs.evolve(data, gap=data.short_gap) for data in series])
    # On few rows one variance can stand in for another, so each gets a turn at explaining most.
    rivals = [j for effects in covariance.effects for j in effects.diagonal()]
    for rival in rivals if len(rivals) * rows <= RIVAL_ROWS else ():
        theta = start(None, 0.1, 0.1)
        theta[rivals] *= np.where(np.equal(rivals, rival), 4.0, 0.05)
        yield theta
    # Two coordinates can make a cycle, which has an optimum at each of several frequencies;
    # or a moving average, which has one at its limit.
    for process in covariance.processes if rows <= FEW_ROWS else ():
        for shape in CYCLES if process.shape.size == 2 else ():
            theta = start(1.0, None, 0.25)
            theta[process.shapes] = np.tile(shape, process.strata)
            yield theta
    # Beside random effects, the variance of a quiet visit may be best at zero.
    for process in covariance.processes if covariance.effects and rows <= FEW_ROWS else ():
        for rank in range(min(process.scale.size, QUIET_VISITS) * process.heterogeneous):
            logs = (theta := start(1.0, None, 0.25))[process.scale.at]
            logs[logs.argsort()[rank]] -= 3
            yield theta
    if (spanning := covariance.spanning) and rows <= FEW_ROWS:  # a straight line may be best
        theta = start(1.0, None, 0.25)
        theta[spanning.at] *= np.where(covariance.roots[spanning.at], 0.01, 1.0)
        yield theta


def _moments(
    effects: Effects, levels: Codes, z: Floats, residual: Floats, rows: int, coefficients: int
) -> tuple[Floats, float]:
    """G and the variance within levels, as if this factor were alone; REML for balanced data.

    With s = Z'r and A = Z'Z in a level, E s s' = A G A + variance A. These equations are summed
    with weights that let large and small levels count about alike.
    """
    q, size = effects.q, effects.grouping.size
    order, start = sort_rows(levels, size)
    between, within = Columns([*z.T, residual], order).split(start, q)
    between = np.ascontiguousarray(between.transpose(1, 2, 0))
    freedom = rows - np.count_nonzero(between.diagonal()) - max(coefficients - q, 0)
    variance = within[q, q] ** 2 / freedom if freedom > 0 else 0.5
    if variance < EXACT:
        raise LongmixError(
            f"The response does not vary within any {effects.grouping.name} beyond what "
            f"{effects.blocks[0].term.label} explains, so no residual variance is left. "
            f"Keep one row for each {effects.grouping.name}, or remove the term."
        )
    products = np.einsum("kal,kbl->abl", between[:, :q], between)
    grams, sums = products[:, :q].reshape(q * q, size), products[:, q]
    weights = (grams[:: q + 1].sum(axis=0) + q) ** -2
    weighted = grams * weights
    target = ((sums * weights) @ sums.T).ravel() * (size / max(size - 1, 1) if coefficients else 1)
    target -= variance * weighted.sum(axis=1)
    equations = (weighted @ grams.T).reshape(q, q, q, q).transpose(0, 2, 1, 3).reshape(q * q, -1)
    solution, failed = lapack.dposv(equations, target)[1:]
    if failed or freedom <= 0:
        return np.eye(q) * (0.5 / q), variance
    values, vectors, _ = lapack.dsyev(solution.reshape(q, q))
    values = np.minimum(np.maximum(values, LEAST * variance), 10.0)
    return (vectors * values) @ vectors.T, variance


def _share_out(moments: dict[Effects, tuple[Floats, float]]) -> tuple[dict[Effects, Floats], float]:
    """Alone, a factor also claims the variance of those that hold it, and leaves in its residual
    that of the factors that cross it.
    """
    shares: dict[Effects, Floats] = {}
    variance = 1.0
    for effects in sorted(moments, key=lambda effects: effects.grouping.size):
        claimed, variance = moments[effects]
        outer = crossing = 0.0
        for other, share in shares.items():
            if effects.grouping.within(other.grouping):
                outer += float(share.trace())
            else:
                crossing += float(share.trace())
        shares[effects] = claimed * max(1 - outer / claimed.trace(), 0.1) if outer else claimed
        variance = max(variance - crossing, 0.1 * variance)
    return shares, variance


@attrs.frozen(eq=False)
class _Series:
    """The residuals of one process's cells."""

    residual: Floats
    source: Positions
    gap: float
    short_gap: float
    semivariance: float
    """Half the mean squared difference between neighbours in time."""

    @classmethod
    def of(cls, system: System, process: Process, residual: Floats) -> _Series:
        source, block = system.rows.source, process.block
        cells, times, ordered = block.cells.codes[source], block.times.values[source], residual
        if len(system.covariance.processes) > 1:
            order, _ = sort_rows(cells, block.cells.size, times.astype(float))
            cells, times, ordered = cells[order], times[order], residual[order]
        gaps = times[1:] - times[:-1]
        linked = (cells[1:] == cells[:-1]) & (gaps > 0)
        if not linked.any():
            return cls(residual, source, 1.0, 1.0, 1.0)
        steps, gaps = (ordered[1:] - ordered[:-1])[linked], gaps[linked]
        gaps = np.sort(gaps[:: 1 + len(gaps) // 5000])
        gap, short = float(np.median(gaps)), float(gaps[len(gaps) // 50])
        return cls(residual, source, gap, short, float(steps @ steps) / len(steps) / 2)

    def coordinates(self, process: Process, variance: float, correlation: float) -> Floats:
        times = process.block.times.distinct
        pilot = Pilot(times, self.gap, correlation, lambda: self._by_visit(process))
        wanted = process.structure.start(pilot)
        shape = process.shape.coordinates({k: wanted[k] for k in wanted if k in process.shape.free})
        scale = np.full(process.scale.size, variance**0.5)
        if process.heterogeneous and process.scale.levels is not None:
            levels = process.scale.levels[self.source]
            squares = np.bincount(levels, self.residual**2, len(scale))
            scale = (
                np.log(variance * (squares + 0.1) / (np.bincount(levels, None, len(scale)) + 0.1))
                / 2
            )
        return np.concatenate([np.tile(shape, process.strata), scale])

    def _by_visit(self, process: Process) -> Floats:
        """Each pair's correlation among the cells that have both, made positive definite."""
        times = process.block.times
        at = (
            process.block.cells.codes[self.source],
            np.searchsorted(times.distinct, times.values[self.source]),
        )
        residuals, seen = (
            csr_array((self.residual, at)),
            csr_array((np.ones(len(self.residual)), at)),
        )
        squares = (residuals.power(2).T @ seen).toarray() + 1e-12
        values, vectors = np.linalg.eigh(
            (residuals.T @ residuals).toarray() / np.sqrt(squares * squares.T)
        )
        matrix = (vectors * np.maximum(values, max(1e-3, -values[0]))) @ vectors.T
        return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
