"""One penalized model on one table, and its path."""

import functools
import math
from collections.abc import Iterator

import attrs
import numpy as np

from longmix import Fit, LongmixError
from longmix.design import Design
from longmix.errors import quoted
from longmix.joint import JointPoint
from longmix.optimize import NEGLIGIBLE, minimize
from longmix.parameters import Floats, ParameterSet
from longmix.spec import choose_approximation
from longmix_penalties._columns import Columns, basis_for, unpenalized_columns
from longmix_penalties._descent import FEW, Descent, Goal, Step, off_zero
from longmix_penalties._penalties import Ridge
from longmix_penalties._quadratic import Shrinkage
from longmix_penalties._serial import SerialRidge
from longmix_penalties._settings import Settings
from longmix_penalties._solution import PenalizedSolution

TOLERANCE = 1e-8  # of the penalized deviance, along a path
WIDE = 0.9  # parameters for each row, from which on a fit can all but saturate
PILOT = 1e-3  # the pilot ridge's strength, against a column's information
STRIDE = 3.0  # the largest ratio between strengths that a descent is asked to bridge


@attrs.frozen(eq=False)
class Knot:
    """A point of a path. It holds no factorization."""

    goal: Goal
    strength: float
    dispersion: float
    x: Floats
    coef: Floats
    loglik: float
    df: float
    """Of the coefficients."""
    converged: bool
    iterations: int


def _check_smooths(design: Design, columns: Columns) -> None:
    """A smooth leaves its straight line to any ordinary columns that span it, as many do."""
    if design.basis.rank == design.n_obs:
        for block in design.terms:
            if missing := [x for x in block.call.names if x not in columns.null.fixed.names]:
                raise LongmixError(
                    f"With as many columns as rows, {block.call.label} needs its straight line "
                    f"given: add {quoted(missing)} to the formula and to unpenalized=."
                )


class Problem:
    def __init__(self, design: Design, settings: Settings) -> None:
        self.design, self.settings, spec = design, settings, design.model.spec
        width, penalty = len(design.fixed.names), settings.penalty
        free = unpenalized_columns(design, settings.unpenalized) if penalty else range(width)
        self.columns = columns = Columns.of(
            design, free, standardize=settings.standardize, rotate=type(penalty) is Ridge
        )
        if penalty and not len(columns.penalized):
            raise LongmixError(
                "The penalty has no coefficient to act on: the intercept, smooths and the terms in "
                "unpenalized= are exempt. Add predictors, or leave penalty= out."
            )
        _check_smooths(design, columns)
        self._absorbed = design.holds_intercept
        self.name, self.engine = choose_approximation(spec.approximation, design.kind)
        objective = self.engine.objective(columns.null)
        optimum = minimize(objective, spec.max_iterations).point
        self._anchor = anchor = objective.solution(optimum)
        joint = objective.joint(optimum, list(columns.values))
        start = (
            joint.evaluate(off_zero(joint.start), np.zeros(len(columns.values))) if joint else None
        )
        if joint is None or start is None:
            raise LongmixError(
                f"The approximation '{self.name}' takes no penalty. Choose another, or leave "
                "approximation= out."
            )
        self._tolerance = objective.tolerance
        self.has_likelihood = not math.isnan(anchor.loglik)
        self.other_parameters = anchor.n_parameters
        self.wide = width + self.other_parameters >= WIDE * design.n_obs
        serial = settings.serial_ridge and SerialRidge(
            anchor.solver.covariance, settings.serial_ridge
        )
        self._room = max(design.n_obs - self.other_parameters - 1.0, columns.rank)
        self._descent = Descent(joint, columns, serial or None, spec.max_iterations, self._room)
        self._null = self._descent.solve(Goal(None), start, self._tolerance)

    @functools.cached_property
    def _information(self) -> Floats:
        """On each penalized coefficient, in the null model."""
        every = np.arange(self.columns.rank, len(self.columns.values))
        parts = np.array_split(every, 1 + len(every) // FEW)
        return np.concatenate([self._null.point.curvature(at).diagonal() for at in parts]) / 2

    def _pilot(self) -> Floats:
        """The size of each coefficient under a light ridge, or the lightest short of saturation."""
        spread, point = self.columns.spread, self._null.point
        typical = float(np.mean(self._information / spread**2))
        settings = attrs.evolve(self.settings, penalty=Ridge(), standardize=True)
        problem = (
            self if not self.wide and self.settings.standardize else Problem(self.design, settings)
        )
        ladder = np.geomspace(1e2 * len(spread), PILOT, 30) if self.wide else np.array([1, PILOT])
        goals = [Goal(Ridge(), share * typical * point.dispersion, True) for share in ladder]
        *_, last = problem.walk(goals, cautious=True)
        noise = (self.design.n_obs / typical) ** 0.5  # the SD of a Gaussian response
        return (np.abs(problem.columns.scaled(last.coef)) + 1e-4 * noise) / spread

    @functools.cached_property
    def weights(self) -> Floats | None:
        return self.settings.penalty.weights(self._pilot) if self.settings.penalty else None

    @functools.cached_property
    def _top(self) -> tuple[float, bool]:
        """The least strength that holds every coefficient at zero, and True. For a penalty that
        never does, the one that leaves a hundredth of the score's own step, and False.
        """
        penalty, weights = self.settings.penalty, self.weights
        assert penalty is not None
        score, information = -self._null.point.slope[self.columns.rank :] / 2, self._information
        weight, scale = 1.0 if weights is None else weights, 1.0
        if penalty.by_information:
            weight, scale = weight / information, information  # type: ignore[assignment]
        step = (
            np.full(len(score), 1 / information.max())
            if type(penalty) is Ridge
            else 1 / information
        )
        target = step * score

        def left(strength: float) -> Floats:
            return np.abs(Shrinkage(penalty, strength, 0, weight, scale).proximal(target, step))

        low, high = -200.0, 200.0
        sparse = not left(math.exp(high)).any()
        for _ in range(50):
            middle = (low + high) / 2
            enough = (left(math.exp(middle)) <= (not sparse) * 1e-2 * np.abs(target)).all()
            low, high = (low, middle) if enough else (middle, high)
        return math.exp(high), sparse

    @property
    def largest(self) -> float:
        return self._top[0]

    def goal(self, strength: float, relative: bool) -> Goal:
        return Goal(self.settings.penalty, float(strength), relative, self.weights)

    def goals(self) -> list[Goal]:
        """The given strengths, or a grid from the data."""
        settings, point = self.settings, self._null.point
        if not isinstance(settings.strengths, int):
            return [self.goal(strength, settings.relative) for strength in settings.strengths]
        assert settings.penalty is not None
        own = settings.penalty.grid(-point.slope[self.columns.rank :] / 2)
        if own is not None:
            return [self.goal(strength, False) for strength in own]
        depth = (1e-2 if self.wide else 1e-4) * (1 if self._top[1] else 1e-2)
        depth *= 1e-2 if self.weights is not None and not self.wide else 1
        grid = self.largest * point.dispersion * np.geomspace(1, depth, settings.strengths)
        return [self.goal(strength, True) for strength in grid]

    def _approach(self, goals: list[Goal]) -> Iterator[tuple[Goal, bool]]:
        """The goals, each with True, and between distant ones others that keep the starts warm."""
        first = goals[0]
        bridged = first.penalty is not None and first.penalty is self.settings.penalty
        above = (
            self.largest * (self._null.point.dispersion if first.relative else 1) if bridged else 0
        )
        for goal in goals:
            for _ in range(6 if bridged and self._top[1] else 0):
                if (above := above / STRIDE) > goal.strength:
                    yield attrs.evolve(goal, strength=above), False
            yield goal, True
            above = min(goal.strength, above * STRIDE**6)

    def walk(self, goals: list[Goal], *, cautious: bool) -> Iterator[Knot]:
        """Solve each goal from the last one's solution, until the fit would saturate, or five
        in a row have failed.

        If `cautious`, a wide model stops already at n / 2 coefficients; and at n / log n where a
        criterion selects, since beyond that noise raises the likelihood as much as signal does.
        """
        n, point, iterations = self.design.n_obs, self._null.point, self._null.iterations
        limit, rank = self._room, self.columns.rank
        if cautious and self.wide:
            selects = type(goals[0].penalty) is not Ridge and self.settings.tune != "cv"
            limit = min(limit, rank + (n - rank) / (max(math.log(n), 2) if selects else 2))
        failures = 0
        for goal, wanted in self._approach(goals):
            step = self._descent.solve(
                goal, point, max(self._tolerance, TOLERANCE) if wanted else 1e-2
            )
            point, iterations = step.point, iterations + step.iterations
            knot = self._knot(goal, attrs.evolve(step, iterations=iterations))
            if step.saturated or knot.df > limit:
                return
            if wanted:
                yield knot
                if (failures := 0 if knot.converged else failures + 1) > 4:
                    return

    def _knot(self, goal: Goal, step: Step) -> Knot:
        point, df = step.point, self._descent.effective_df(goal, step.point)
        loglik = -point.value / 2 if self.has_likelihood else math.nan
        x, coef, rank = point.x, point.coef, self.columns.rank
        if self._absorbed:  # the family's parameters take over what the intercept gained
            level, x = self.columns.coefficients(self._anchor.coef, coef)[0], x.copy()
            own = ParameterSet(self.design.model.family.parameters(self.design.response))
            x[len(self._anchor.theta) :][: own.size] -= level * own.translation()
            constant = self.columns.values[:rank].mean(axis=1)
            coef = np.append(coef[:rank] - level * constant, coef[rank:])
        state = x, coef, loglik, df, step.converged, step.iterations
        return Knot(goal, goal.strength_at(point), point.dispersion, *state)

    def _point(self, knot: Knot) -> JointPoint:
        point = self._descent.joint.evaluate(knot.x, knot.coef)
        assert point is not None
        return point

    def polished(self, knot: Knot) -> Knot:
        """To the approximation's full precision, with vanishing variances at zero."""
        if not knot.converged:
            return knot
        descent = self._descent
        step = descent.solve(knot.goal, self._point(knot), self._tolerance / 100)
        point, iterations = step.point, knot.iterations + step.iterations
        here = self._knot(knot.goal, step)
        other = descent.joint.evaluate(self._afresh(here), here.coef) if len(here.x) > 1 else None
        if other is not None and descent.better(knot.goal, point, other, NEGLIGIBLE):
            step = descent.solve(knot.goal, other, self._tolerance)
            point = step.point if step.converged else point
        return self._knot(
            knot.goal, Step(descent.simplest(point, self._tolerance), True, iterations)
        )

    def _afresh(self, knot: Knot) -> Floats:
        """The other coordinates from an ordinary fit's starts: the optimum that the path has
        followed need not have remained the best.
        """
        shift = self.design.fixed.times(np.nan_to_num(self.coefficients(knot)))
        objective = self.engine.objective(self.design.restricted((), shift), self._anchor.solver)
        return off_zero(minimize(objective, self.design.model.spec.max_iterations).point.x)

    def coefficients(self, knot: Knot) -> Floats:
        every = self.columns.coefficients(self._anchor.coef, knot.coef)
        every[: int(self._absorbed)] = 0
        return every

    @functools.cached_property
    def _fitted_design(self) -> Design:
        basis = basis_for(self.design, self.columns.free, self.columns.null.basis)
        return attrs.evolve(self.design, basis=basis)

    def fit(self, knot: Knot) -> Fit:
        design, inner = self._fitted_design, self._descent.joint.solution(self._point(knot))
        coef = self.coefficients(knot)[design.basis.kept]
        solution = PenalizedSolution.of(inner, coef, knot.df - self._absorbed)
        converged = knot.converged and not solution.breakdown()
        return Fit(design, solution, self.name, self.engine, converged, knot.iterations, knot.x)
