"""The fit, and its results in NAG's layout."""

from typing import Any, NamedTuple

import attrs
import numpy as np

from longmix.design import Design, build
from longmix.errors import listing
from longmix.interfaces import Objective, Point
from longmix.optimize import Optimum, descend, minimize
from longmix.parameters import Floats
from longmix.solver import Covariance, Solver, single_threaded_blas
from longmix.spec import Model, Spec, choose_approximation
from longmix_nag._arguments import NagValueError, Problem, numbers, read, require, whole
from longmix_nag._mivque import mivque0

LEAST_START = 1e-2  # of the residual SD: a start of zero would be a stationary point


class MixeffReml(NamedTuple):
    gamma: Floats
    """The variance components, then the residual variance; at least as long as the argument."""
    nff: int
    nrf: int
    df: int
    reml: float
    """-2 times the restricted log-likelihood."""
    b: Floats
    """The fixed effects, then each subject's random effects."""
    se: Floats
    warn: int
    """1 if a variance was set to zero where its estimate would have been negative."""


def mixeff_reml(
    dat: Any,
    levels: Any,
    yvid: int,
    cwid: int,
    fvid: Any,
    fint: int,
    rvid: Any,
    nvpr: int,
    vpr: Any,
    rint: int,
    svid: int,
    gamma: Any,
    lb: int,
    maxit: int = -1,
    tol: float = 0.0,
    io_manager: Any = None,
) -> MixeffReml:
    """Fit a variance components model by REML. Columns of `dat` are numbered from 1.

    Args:
        dat: one row for each observation.
        levels: for each column, 1 if it is numeric, else the L of its codes 1, ..., L.
        yvid: the column of the response.
        cwid: the column of case weights, or 0.
        fvid: the columns of fixed variables. A factor's first level is left out.
        fint: 1 for a fixed intercept, else 0.
        rvid: the columns of random variables.
        nvpr: how many variances those have.
        vpr: which of them, from 1, each random variable has.
        rint: 1 for a random intercept, else 0. It needs `svid`, and has the first variance.
        svid: the column of subjects, each with its own random effects; or 0.
        gamma: starting ratios of each variance to the residual one; or -1 first, for MIVQUE0.
        lb: the length of `b` and `se`.
        maxit: the most iterations; 100 if negative. With 0 the results are those at `gamma`.
        tol: the relative change in `reml` that counts as none; eps^0.7 if not positive.
        io_manager: accepted so that calls need no change. Nothing is ever printed.

    Raises:
        NagValueError: with NAG's `errno`.
    """
    flags = {"yvid": yvid, "cwid": cwid, "svid": svid, "fint": fint, "rint": rint, "nvpr": nvpr}
    problem = read(dat, levels, fvid, rvid, vpr, **flags)
    lb, maxit, tol = whole("lb", lb), whole("maxit", maxit), float(numbers("tol", tol, 0))
    nff, nrf, size = len(problem.fixed), problem.nrf, problem.components
    require(lb >= nff + nrf, 1, f"lb = {lb} is too small. Give at least {nff + nrf}.")
    require(lb <= 10**9, 1, f"lb = {lb} is over the limit of 10^9. Give {nff + nrf}.")
    given = numbers("gamma", gamma, 1)
    ratios, automatic = given[:size], given[:1].tolist() == [-1]
    require(automatic or len(given) >= size, 1, f"gamma is too short. Give {size} ratios, or -1.")
    valid = automatic or ((ratios >= 0) & (ratios < np.inf)).all()
    require(valid, 2, f"gamma = {ratios.tolist()}. Give ratios of 0 or more, or -1 first.")
    df = len(problem.table) - nff - size
    require(df >= 1, 3, f"There are {df} degrees of freedom. Use more rows or fewer effects.")

    weights = "weight" if whole("cwid", cwid) else None
    design = build(Model.of(Spec(problem.formula, weights=weights)), problem.table)
    aliased = listing(problem.fixed[design.fixed.names[j]] for j in design.basis.aliased)
    require(not aliased, 2, f"The data do not determine the effect of {aliased}. Remove it.")
    with single_threaded_blas():
        clipped = False
        if automatic:
            variances = mivque0(problem)
            residual = variances[-1] if variances[-1] > 0 else 1e-3 * np.abs(variances).max()
            ratios, clipped = np.maximum(variances[:-1], 0) / residual, bool(variances.min() < 0)
        solver = Solver(design)
        objective = choose_approximation("exact", design.kind)[1].objective(design, solver)
        at, units = _coordinates(solver.covariance, size)
        start = np.ones(solver.covariance.size)
        start[at] = np.sqrt(ratios) / units
        solution = objective.solution(_search(objective, start, maxit, tol))
        b, se = np.zeros((2, lb))
        b[:nff], se[:nff] = solution.coef, np.sqrt(solution.vcov().diagonal())
        sds = np.abs(solution.theta[at]) * units
        random = slice(nff, nff + nrf)
        _random_effects(problem, design, solution.posterior(), sds, b[random], se[random])
    variances = np.zeros(max(size + 1, len(given)))
    variances[: size + 1] = np.append(sds, solution.sigma) ** 2
    warn = int(clipped or (maxit != 0 and not sds.all()))
    return MixeffReml(variances, nff, nrf, df, -2 * solution.loglik, b, se, warn)


def _coordinates(covariance: Covariance, size: int) -> tuple[Any, Floats]:
    """Where each component is in theta, and its SD for each unit there."""
    at, units = np.zeros(size, int), np.zeros(size)
    for effects in covariance.effects:
        places = effects.raw_root(np.arange(1.0, covariance.size + 1)).diagonal()
        own = effects.raw_root(np.ones(covariance.size)).diagonal()
        for block, span in zip(effects.blocks, effects.spans, strict=True):
            component, j = int(str(block.term.variance)), span.start
            at[component], units[component] = round(places[j] / own[j]) - 1, own[j]
    return at, units


def _search(objective: Objective, start: Floats, maxit: int, tol: float) -> Point:
    limit, tol = 100 if maxit < 0 else maxit, tol if tol > 0 else np.finfo(float).eps ** 0.7
    point = objective.evaluate(np.maximum(start, LEAST_START) if limit else start)
    if point is None:
        raise NagValueError(2, "gamma gives no valid covariance. Give smaller ratios, or -1 first.")
    if not limit:
        return point
    objective.tolerance = max(tol * max(abs(point.value), 1), objective.tolerance / 100)
    optimum = minimize(_From(objective, point.x), limit)
    require(
        optimum.converged,
        4,
        f"The fit has not converged in {optimum.iterations} iterations to tol = {tol:.3g}. Raise "
        "maxit or tol, or give other starting ratios in gamma.",
    )
    return _polished(objective, optimum)


def _polished(objective: Objective, optimum: Optimum) -> Point:
    """A change of tol in the likelihood is one of sqrt(tol) in the variances: take more steps."""
    objective.tolerance = 1e-14
    further = descend(objective, optimum.point, 3).point
    return further if (further.x == 0).sum() == (optimum.point.x == 0).sum() else optimum.point


@attrs.define(eq=False, slots=False)
class _From(Objective):
    """An objective with one start."""

    inner: Objective
    start: Floats

    def __attrs_post_init__(self) -> None:
        self.tolerance = self.inner.tolerance

    def starts(self) -> Any:
        yield self.start

    def evaluate(self, x: Floats) -> Point | None:
        return self.inner.evaluate(x)

    def solution(self, point: Point) -> Any:
        return self.inner.solution(point)

    def simplifications(self, point: Point) -> Any:
        return self.inner.simplifications(point)


def _random_effects(
    problem: Problem, design: Design, posterior: Any, sds: Floats, b: Floats, se: Floats
) -> None:
    """Fill them in. An effect that no row has keeps its prior: 0, with its component's SD."""
    se[:] = np.tile(
        [sds[v.component] for v in problem.random for _ in range(v.width)], problem.subjects
    )
    variables = dict(zip((b.term.label for b in design.random), problem.random, strict=True))
    for effects in posterior.solver.covariance.effects:
        means, covariances = posterior.effect_means(effects), posterior.effect_covariances(effects)
        for block, span in zip(effects.blocks, effects.spans, strict=True):
            places, j = np.empty(effects.grouping.size, np.int64), span.start
            places[effects.grouping.codes] = variables[block.term.label].places
            b[places], se[places] = means[:, j], np.sqrt(np.maximum(covariances[:, j, j], 0))
