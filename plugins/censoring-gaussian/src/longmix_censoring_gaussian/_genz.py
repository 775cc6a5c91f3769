"""The likelihood of subjects whose rows are jointly normal or t, with any covariance.

By Fisher's identity its gradient is that of the Gaussian likelihood at the posterior moments of
the complete residuals, which the solver gives for every structure.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Design, Grouping
from longmix.errors import counted, listing
from longmix.interfaces import Objective, Point
from longmix.joint import JointObjective, JointPoint
from longmix.parameters import Floats, ParameterSet
from longmix.solver import Factor, NotPositiveDefinite, Score, Solver, moment_starts
from longmix_censoring_gaussian._boxes import SIZES, Boxes
from longmix_censoring_gaussian._conditioning import Conditioned, Moments, Rows, enlarge, freeze
from longmix_censoring_gaussian._genz_solution import GenzSolution
from longmix_censoring_gaussian._mixing import STEP
from longmix_censoring_gaussian._start import rough_fit, standardized

MOVED = 0.1  # the distance after which an optimum is frozen again
DESCENT_RUNG = 2  # larger lattices sharpen the log-likelihood, and hardly move the estimates
SMALL = 1e-2  # the coordinate of df under this may belong at zero
SPIKE = 1e-2  # a slope at a correlation's limit, where only an unbounded likelihood has more
FEW_ROWS = 3_000  # up to here, serial and other variances can trade places in a second optimum


def subjects_of(design: Design) -> Grouping:
    """The grouping that holds all others."""
    groupings = design.groupings
    outer = next((g for g in groupings if all(inner.within(g) for inner in groupings)), None)
    if groupings and outer is None:
        raise LongmixError(
            f"This likelihood needs independent subjects, but {listing(g.name for g in groupings)} "
            "cross. Use one grouping for every random and serial term, or nest them."
        )
    if (subjects := outer or design.cluster) is None:
        raise LongmixError(
            "multivariate_t gives each subject a scale, but the model names no subjects. Add a "
            "term such as (1 | id), pass cluster='id', or use family='t'."
        )
    return subjects


@attrs.frozen(eq=False)
class State:
    moments: Moments
    score: Score
    stretch: Floats
    """The root of each row's subject's mean weight."""
    df_curvature: float

    @functools.cached_property
    def factor(self) -> Factor:
        """Of V, with noise on the censored rows for what they leave unknown."""
        plain = self.moments.state.factor
        try:
            return (
                Factor(plain.system, plain.theta, self.moments.noise)
                if self.moments.plan
                else plain
            )
        except NotPositiveDefinite:  # by rounding, where V is all but singular
            return plain

    def information(self, columns: Floats) -> Floats:
        """The Gaussian average information on the columns' coefficients and on theta."""
        products = self.factor.products(self.score.solved) / 2**0.5
        return 2 * self.factor.project(np.hstack([columns * self.stretch[:, None], products])).gram


class GenzObjective(Objective):
    """x holds the coefficients of orthogonal columns and theta, in `unit`; then any df."""

    def __init__(
        self,
        design: Design,
        solver: Solver | None = None,
        error: float | None = None,
        unit: float | None = None,
    ) -> None:
        if solver is None or not solver.residual:
            solver = Solver(design, subjects=subjects_of(design))
        self.design, self.solver, self.covariance = design, solver, solver.covariance
        self.wanted, self.tolerance = error, max(1e-9, 1e-11 * design.n_obs)
        basis, rows = design.basis, design.n_obs
        if unit is None and rows <= basis.rank:
            raise LongmixError(
                f"{counted(rows, 'row')} cannot give {counted(basis.rank, 'coefficient')} and a "
                "variance. Use fewer predictors, or more rows."
            )
        self.transform = basis.transform[basis.kept] * rows**0.5
        self.columns = solver.combine([design.fixed.columns[j] for j in basis.kept], self.transform)
        offset = np.zeros(rows) if design.offset is None else solver.arrange(design.offset)
        if unit is None:
            raw = Rows(solver, 1.0)
            ends = (end - offset for end in (raw.values, raw.lower, raw.upper))
            beta, residual, unit = rough_fit(self.columns, *ends)
            self._rough = beta / unit, standardized(residual, unit)
        self.unit, self.offset, self.rows = unit, offset / unit, Rows(solver, unit)
        declared = design.model.family.parameters(design.response)
        self.parameters = ParameterSet({k: p for k, p in declared.items() if k == "df"})
        self.plan: list[Boxes] | None = None
        self.frozen_at: tuple[Floats, Floats] | None = None
        self.error = math.nan
        """The standard error of the log-likelihood, once the plan has been enlarged."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.design, self.solver, self.wanted, self.unit)

    def df(self, others: Floats) -> float | None:
        found = self.parameters.values(others[None, self.covariance.size :])[0].get("df")
        return None if found is None else float(found)

    def split(self, x: Floats) -> tuple[Floats, Floats]:
        """The predictor, and the other coordinates."""
        p = self.columns.shape[1]
        return self.offset + self.columns @ x[:p], x[p:]

    def starts(self) -> Iterator[Floats]:
        """Later starts keep the rule of the last optimum. One frozen at a poor start would err by
        enough to make the same optimum look better.
        """
        beta, residual = self._rough
        for theta in moment_starts(self.solver.system, residual, len(residual), len(beta)):
            yield np.concatenate([beta, theta, self.parameters.coordinates()])

    # The likelihood ----------------------------------------------------------------------------

    def _conditioned(self, eta: Floats, others: Floats) -> Conditioned:
        theta = self.covariance.just_inside(others[: self.covariance.size])
        return Conditioned(self.rows, self.solver.factor(theta), eta)

    def settle(self, eta: Floats, others: Floats, top: int = len(SIZES) - 1) -> None:
        """Freeze the rule here, with enough points. It depends on the parameters alone."""
        self.plan, problems = freeze(self._conditioned(eta, others), self.df(others))
        self.error, self.frozen_at = enlarge(self.plan, problems, self.wanted, top), (eta, others)

    def at(
        self, eta: Floats, others: Floats, columns: Floats, plan: list[Boxes] | None = None
    ) -> Point | None:
        """Its gradient and Hessian are in the columns' coefficients, and then in `others`."""
        df, size = self.df(others), self.covariance.size
        try:
            with np.errstate(all="ignore"):
                state = self._conditioned(eta, others)
                if self.plan is None:
                    self.plan = freeze(state, df)[0]
                moments = Moments(state, plan or self.plan, df)
                in_df, curvature = self._in_df(moments, others)
                stretch = self.rows.by_row(np.sqrt(moments.weights))
        except NotPositiveDefinite, np.linalg.LinAlgError:
            return None
        roots = np.column_stack([stretch * moments.mean, moments.spread])
        score = state.factor.project(roots).score(np.eye(roots.shape[1]))
        held = (state.factor.theta != others[:size]) & (np.abs(score.gradient) < SPIKE)
        in_theta = np.where(held, 0.0, score.gradient)
        gradient = np.concatenate([-2 * (stretch * score.solved) @ columns, in_theta, in_df])
        if not math.isfinite(moments.loglik + gradient.sum()):
            return None
        found, units = State(moments, score, stretch, curvature), np.ones(len(gradient))
        units[columns.shape[1] :][:size] = np.maximum(
            np.abs(others[:size]) * self.covariance.roots, 1
        )
        hessian = functools.partial(self._hessian, found, columns)
        return Point(others, -2 * moments.loglik, gradient, hessian, units, found)

    def _in_df(self, moments: Moments, others: Floats) -> tuple[list[float], float]:
        if not self.parameters.size:
            return [], 0.0
        step = 10 * STEP * (np.arange(len(others)) == len(others) - 1)
        above, below = (moments.at_df(self.df(others + h) or 0) for h in (step, -step))
        second = (above + below - 2 * moments.by_subject.sum()) / step[-1] ** 2
        return [(below - above) / step[-1]], 2 * abs(second)

    def _hessian(self, state: State, columns: Floats) -> Floats:
        """With the curvature of variances as squares of their roots, which is all there is at 0."""
        hessian, score, p = state.information(columns), state.score, columns.shape[1]
        own, theta = hessian[p:, p:], state.factor.theta
        for effects, adjoint in score.adjoints.items():
            own[effects.at, effects.at] += effects.curvature(adjoint)
        for scale in self.covariance.scales:
            for j in () if scale.logarithmic else range(scale.at.start, scale.at.stop):
                own[j, j] += score.gradient[j] / theta[j] if theta[j] else 1.0
        return np.pad(hessian, (0, self.parameters.size)) + np.diag(
            np.append(np.zeros(len(hessian)), [state.df_curvature] * self.parameters.size)
        )

    def evaluate(self, x: Floats, plan: list[Boxes] | None = None) -> Point | None:
        point = self.at(*self.split(x), self.columns, plan)
        return point and attrs.evolve(point, x=x)

    # At an optimum -----------------------------------------------------------------------------

    def distance(self, eta: Floats, others: Floats) -> float:
        """From where the rule was settled."""
        if self.frozen_at is None:
            return math.inf
        shift = float(np.mean((eta - self.frozen_at[0]) ** 2)) ** 0.5
        return max(shift, float(np.abs(others - self.frozen_at[1]).max()))

    def refine_at(self, eta: Floats, others: Floats) -> bool:
        if not self.plan or self.distance(eta, others) < MOVED:
            return False
        self.settle(eta, others, len(SIZES) - 1 if self.wanted else DESCENT_RUNG)
        return True

    def refine(self, point: Point) -> bool:
        return self.refine_at(*self.split(point.x))

    def simpler(self, others: Floats) -> Iterator[Floats]:
        theta, own = np.split(others, [self.covariance.size])
        limited = own * (np.abs(own) >= SMALL)
        for base in (own,) if (limited == own).all() else (limited, own):
            yield from (np.append(less, base) for less in self.covariance.vanishing(theta))
            if base is limited:
                yield np.append(theta, limited)

    def simplifications(self, point: Point) -> Iterator[Floats]:
        beta, others = np.split(point.x, [self.columns.shape[1]])
        return (np.append(beta, less) for less in self.simpler(others))

    def doubtful(self, point: Point) -> bool:
        rows, theta = self.design.n_obs, point.state.moments.state.factor.theta
        return rows <= FEW_ROWS and self.covariance.doubtful(theta, rows)

    def neighbours(self, point: Point) -> Iterator[Floats]:
        width = self.columns.shape[1]
        beta, theta, own = np.split(point.x, [width, width + self.covariance.size])
        return (np.r_[beta, x, own] for x in self.covariance.revivals(theta, self.design.n_obs))

    @property
    def rugged(self) -> bool:
        return self.covariance.rugged(self.design.n_obs)

    def solution(self, point: Point) -> GenzSolution:
        return GenzSolution.of(self, point.x)

    def joint(self, optimum: Point, columns: Sequence[Floats]) -> JointObjective:
        return FreeCoefficients(self, optimum, columns)


class FreeCoefficients(JointObjective):
    def __init__(self, model: GenzObjective, optimum: Point, columns: Sequence[Floats]) -> None:
        self._model, (self._base, self.start) = model, model.split(optimum.x)
        self._columns = model.solver.combine(columns, np.eye(len(columns)) / model.unit)

    def _eta(self, coef: Floats) -> Floats:
        return self._base + self._columns @ coef

    def evaluate(self, x: Floats, coef: Floats) -> JointPoint | None:
        model = self._model
        if (point := model.at(self._eta(coef), x, self._columns[:, :0])) is None:
            return None
        state: State = point.state

        def curvature(at: NDArray[np.int64]) -> Floats:
            columns = self._columns[:, at] * state.stretch[:, None]
            return 2 * state.factor.project(columns).gram if len(at) else np.empty((0, 0))

        return JointPoint(
            **attrs.asdict(point, recurse=False),
            coef=coef,
            slope=-2 * (state.stretch * state.score.solved) @ self._columns,
            curvature=curvature,
            dispersion=model.unit**2 * model.covariance.residual_variance(state.factor.theta),
        )

    def refine(self, point: JointPoint) -> bool:
        return self._model.refine_at(self._eta(point.coef), point.x)

    def simplifications(self, point: JointPoint) -> Iterator[Floats]:
        return self._model.simpler(point.x)

    def solution(self, point: JointPoint) -> GenzSolution:
        model = self._model
        shift = model.solver.restore((self._eta(point.coef) - model.offset) * model.unit)
        known = GenzObjective(
            model.design.restricted((), shift), model.solver, model.wanted, model.unit
        )
        return GenzSolution.of(known, point.x)
