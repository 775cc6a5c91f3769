"""Finding the coefficients and the covariance together, at one strength after another.

Each iteration takes a proximal Newton step in the coefficients and a trust-region step in the
other coordinates. The two are nearly independent; Anderson mixing makes up for the rest.
"""

import functools
from collections.abc import Callable, Iterator

import attrs
import numpy as np
from scipy.linalg import lapack

from longmix import Penalty
from longmix.joint import JointObjective, JointPoint, Penalization
from longmix.optimize import NEGLIGIBLE, STEP, TrustRegion, differences
from longmix.parameters import Floats
from longmix_penalties._columns import Columns, Positions
from longmix_penalties._quadratic import Quadratic, Shrinkage
from longmix_penalties._serial import SerialRidge

FEW = 250  # up to this many columns, all are in the working set
STALE = 0.1  # a move in the other coordinates after which the curvatures are computed again
SLOW = 0.1  # so they are when an iteration leaves this share of the expected gain
NEAR_ZERO = 1e-2
LEAST = 1e-8  # a variance's coordinate is kept off 0, where it could not tell that it should grow
MEMORY = 6  # iterations that are mixed
COLLAPSED = 1e-12  # of the null model's residual variance
SEPARATED = 1e-3  # of the null model's information


@attrs.frozen(eq=False)
class Goal:
    """Without a penalty, the penalized coefficients stay at zero."""

    penalty: Penalty | None
    strength: float = 0.0
    relative: bool = False
    """Whether the strength is divided by the current residual variance."""
    weights: Floats | None = None

    def strength_at(self, point: JointPoint) -> float:
        return self.strength / point.dispersion if self.relative else self.strength


@attrs.frozen(eq=False)
class Step:
    point: JointPoint
    converged: bool
    iterations: int
    saturated: bool = False


class _Nothing(Penalty):
    def value(self, coef: Floats, strength: float) -> Floats:
        return coef

    def proximal(self, target: Floats, step: Floats, strength: float) -> Floats:
        return target


@attrs.frozen(eq=False, slots=False)
class _Model:
    """The curvatures at one point, for a working set of columns. They serve nearby points too."""

    joint: JointObjective
    point: JointPoint
    chosen: Positions

    @functools.cached_property
    def quadratic(self) -> Quadratic:
        """Of minus the log-likelihood, times the dispersion."""
        return Quadratic.of(self.point.curvature(self.chosen) * (self.point.dispersion / 2))

    @functools.cached_property
    def hessian(self) -> Floats:
        """In the other coordinates. An approximation that is not positive definite is not
        trusted, and differences of the gradient replace it.
        """
        point = self.point
        assert point.hessian is not None
        if not lapack.dpotrf(hessian := point.hessian())[1]:
            return hessian

        def gradient(x: Floats) -> Floats | None:
            other = self.joint.evaluate(x, point.coef)
            return None if other is None else other.gradient

        observed = differences(gradient, point.x, STEP * _units(point))
        return (observed + observed.T) / 2


class Descent:
    def __init__(
        self,
        joint: JointObjective,
        columns: Columns,
        serial: SerialRidge | None,
        max_iterations: int,
        saturated: float,
    ) -> None:
        """A descent is given up beyond `saturated` effective coefficients."""
        self._saturated = saturated
        self.joint, self._serial, self._max_iterations = joint, serial, max_iterations
        self._free, self._size = columns.rank, len(columns.values)
        self._short = np.append(np.ones(self._free), columns.spread) ** -2 * 1e-9
        self._model: _Model | None = None
        self._latest: _Model | None = None
        self._corrections: list[Floats] = []
        self._null: tuple[float, float] | None = None

    def _shrinkage(self, goal: Goal, point: JointPoint, model: _Model) -> Shrinkage:
        """The penalty times the dispersion, as the quadratic is."""
        own = model.chosen[self._free :] - self._free
        weight = point.dispersion * (1.0 if goal.weights is None else goal.weights[own])
        if goal.penalty is None or not goal.penalty.by_information:
            return Shrinkage(
                goal.penalty or _Nothing(), goal.strength_at(point), self._free, weight
            )
        information = model.quadratic.hessian.diagonal()[self._free :] / point.dispersion
        strength = goal.strength_at(point)
        return Shrinkage(goal.penalty, strength, self._free, weight / information, information)

    def _working_set(self, goal: Goal, point: JointPoint) -> Positions:
        """The columns in use, and those that most want to enter."""
        if goal.penalty is None or self._size <= FEW:
            return np.arange(self._size if goal.penalty else self._free)
        weight, step = 1.0 if goal.weights is None else goal.weights, self._short * point.dispersion
        shrinkage = Shrinkage(goal.penalty, goal.strength_at(point), self._free, weight)
        wanted = shrinkage.proximal(-step * point.slope / 2, step) != 0
        wanted[: self._free] = True
        wanted |= point.coef != 0
        if self._model and wanted[self._model.chosen].sum() == wanted.sum():
            return self._model.chosen
        urge = np.abs(point.slope)
        urge[self._free :] /= weight
        urge[: self._free] = urge[point.coef != 0] = np.inf
        count = 2 * np.isinf(urge).sum() + 30
        return np.sort(np.argsort(-urge, kind="stable")[:count])

    def _refresh(self, goal: Goal, point: JointPoint, slow: bool) -> _Model:
        model, chosen = self._model, self._working_set(goal, point)
        if (
            model is None
            or not np.array_equal(model.chosen, chosen)
            or (
                model.point is not point
                and (
                    slow
                    or bool(goal.penalty and goal.penalty.by_information)
                    or (np.abs(point.x - model.point.x) > STALE * _units(point)).any()
                )
            )
        ):
            self._model = model = _Model(self.joint, point, chosen)
        return model

    def _merit(
        self, point: JointPoint, shrinkage: Shrinkage, chosen: Positions, unit: float
    ) -> float:
        value = point.value + 2 * shrinkage.value(point.coef[chosen]) / unit
        return value + self._serial.value(point.x) if self._serial else value

    def _propose(
        self,
        point: JointPoint,
        model: _Model,
        shrinkage: Shrinkage,
        tolerance: float,
        share: float = 1.0,
    ) -> tuple[Floats, float]:
        """The step in (x, coef), and what it should gain, with the curvatures over `share`.

        That shortens it. Merely halving it need not descend, where the penalty is concave.
        """
        assert point.gradient is not None
        assert point.hessian is not None
        half, chosen, units = share * point.dispersion / 2, model.chosen, _units(point)
        if share < 1:
            shrinkage = attrs.evolve(shrinkage, weight=shrinkage.weight * share)
        coef, gain = model.quadratic.minimize(
            point.slope[chosen] * half, point.coef[chosen], shrinkage, tolerance * half / 10
        )
        step, gain = np.zeros(len(units) + self._size), gain / half
        step[len(units) + chosen] = coef - point.coef[chosen]
        if len(units):
            # Only its curvature here tells whether a variance should stay at zero.
            hessian = (self._here(point) if np.abs(point.x).min() < NEAR_ZERO else model).hessian
            gradient = point.gradient
            if self._serial:
                more = self._serial.derivatives(point.x)
                gradient, hessian = gradient + more[0], hessian + more[1]
            region = TrustRegion(gradient * units, hessian * (units[:, None] * units))
            move, hoped = region(1.0)
            if share < 1 and hoped > 0:
                move, hoped = region(share * float(np.linalg.norm(move)))
            step[: len(units)], gain = move * units, gain + hoped
        return step, gain

    def _here(self, point: JointPoint) -> _Model:
        if self._latest is None or self._latest.point is not point:
            self._latest = _Model(self.joint, point, np.arange(0))
        return self._latest

    def _foreseen(self) -> Floats | None:
        """What the iterations after the first will add, judging by the last two strengths."""
        if len(self._corrections) < 2:
            return None
        older, last = self._corrections[-2:]
        return last * np.clip((last @ older) / (older @ older or 1.0), 0.0, 1.5)

    def solve(self, goal: Goal, point: JointPoint, tolerance: float) -> Step:
        """From a point to the nearest one that meets the optimality conditions."""
        found = self._descend(goal, point, tolerance, self._max_iterations)
        while found.converged and self.joint.refine(found.point):
            if (start := self.joint.evaluate(found.point.x, found.point.coef)) is None:
                return attrs.evolve(found, converged=False)
            self._corrections = []
            further = self._descend(goal, start, tolerance, self._max_iterations - found.iterations)
            found = attrs.evolve(further, iterations=found.iterations + further.iterations)
            if not further.iterations:
                break
        return found

    def _descend(self, goal: Goal, point: JointPoint, tolerance: float, most: int) -> Step:
        history: list[tuple[Floats, Floats]] = []
        first, gain, slow, converged, width = None, np.inf, False, False, len(point.x)
        rises, rising = 0, False
        moving = goal.relative or bool(goal.penalty and goal.penalty.by_information)
        for iteration in range(most + 1):
            model = self._refresh(goal, point, slow)
            shrinkage, last = self._shrinkage(goal, point, model), gain
            propose = functools.partial(self._propose, point, model, shrinkage, tolerance)
            step, gain = propose()
            here = np.append(point.x, point.coef)
            if (converged := gain <= tolerance) or iteration == most:
                break
            penalization = _penalization(model, shrinkage, point.dispersion)
            if not self._serial and (own := self.joint.advance(point, penalization)):
                point = own
                continue
            # The penalty follows the dispersion and the information, so iterations can circle:
            # the gain then rises just after it fell. In a cascade of selections it rises steadily.
            rises, rising, hoped = rises + (gain > last and not rising), gain > last, gain
            if (share := 0.5 ** min(rises // 3 * moving, 4)) < 1:
                step, hoped = propose(share)
            slow, plain, guess = gain > SLOW * last, here + step, None
            if gain > last or (history and not _same_zeros(history[-1][0], plain, width)):
                history.clear()
            history = [*history[-MEMORY:], (plain, step)]
            if first is None and (foreseen := self._foreseen()) is not None:
                guess = plain + foreseen
            elif len(history) > 1:
                guess = _mixed(history, self._metric(point, model))
            if guess is not None:
                guess[width:] *= guess[width:] * plain[width:] > 0
            first = plain if first is None else first

            terms = shrinkage, model.chosen, point.dispersion
            allowed = self._merit(point, *terms) + tolerance / 4 + 1e-14 * abs(point.value)
            for attempt, (z, least) in enumerate(_trials(guess, here, step, hoped, propose, share)):
                trial = self.joint.evaluate(off_zero(z[:width]), z[width:])
                if trial is not None and self._merit(trial, *terms) <= allowed - least:
                    slow |= attempt > 0
                    break
            else:  # rounding hides whatever is left, unless the curvatures were to blame
                converged, slow = gain < NEGLIGIBLE, True
                if model.point is point:
                    break
                continue
            point = trial
            if self._saturates(goal, point, model):
                return Step(point, False, iteration, saturated=True)
            if least <= share * tolerance / 1000 and attempt == 1 + (guess is not None):
                # The longer step led to another basin, which only seemed better.
                converged = True
                break
        self._corrections = [] if first is None else [*self._corrections[-1:], here - first]
        return Step(point, converged, iteration)

    def _saturates(self, goal: Goal, point: JointPoint, model: _Model) -> bool:
        """Whether the fit is on its way to reproducing the rows. The residual variance then
        vanishes; or, where outcomes separate, the information does.
        """
        if goal.penalty is None:
            return False
        information = model.quadratic.hessian.diagonal().max(initial=0) / model.point.dispersion
        self._null = self._null or (point.dispersion, information)
        if point.dispersion < COLLAPSED * self._null[0] or information < SEPARATED * self._null[1]:
            return True
        crowded = np.count_nonzero(point.coef) > self._saturated and not goal.relative
        return bool(crowded and self.effective_df(goal, point) > self._saturated)

    def _metric(self, point: JointPoint, model: _Model) -> Floats:
        """About the reciprocal of each coordinate's standard error."""
        squares, width = np.zeros(len(point.x) + self._size), len(point.x)
        squares[:width] = np.abs(model.hessian.diagonal()) if width else 0
        squares[width + model.chosen] = model.quadratic.hessian.diagonal() * (2 / point.dispersion)
        return np.sqrt(squares)

    def better(self, goal: Goal, point: JointPoint, other: JointPoint, margin: float) -> bool:
        """Whether the other point has the lower objective, at the first one's strength."""
        model = self._refresh(goal, other, slow=False)
        shrinkage, unit = self._shrinkage(goal, point, model), point.dispersion
        merits = [self._merit(each, shrinkage, model.chosen, unit) for each in (point, other)]
        return merits[1] < merits[0] - margin

    def simplest(self, point: JointPoint, tolerance: float) -> JointPoint:
        """With variances that are as good at zero put there."""
        for x in self.joint.simplifications(point):
            other = self.joint.evaluate(x, point.coef)
            if other is not None and other.value <= point.value + 10 * tolerance:
                return other
        return point

    def effective_df(self, goal: Goal, point: JointPoint) -> float:
        """tr (H + B)^-1 H over the columns in use, with B the penalty's curvature where that is
        positive. Without any, this is their number.
        """
        model = self._model
        assert model is not None
        coef, step = point.coef[model.chosen], model.quadratic.step
        used = (coef != 0) | (np.arange(len(coef)) < self._free)
        target = coef - step * point.slope[model.chosen] * (point.dispersion / 2)
        shrinkage = self._shrinkage(goal, point, model)
        bend = shrinkage.bend(target, step, shrinkage.proximal(target, step))[used]
        if (bend * step[used]).max(initial=0) < 1e-8:
            return int(used.sum())
        hessian = self._refresh(goal, point, slow=True).quadratic.hessian[np.ix_(used, used)]
        bend = np.maximum(bend, 0)
        inverse = lapack.dtrtri(np.linalg.cholesky(hessian + np.diag(bend)).T)[0]
        return float(len(bend) - bend @ np.einsum("ij,ij->i", inverse, inverse))


def _penalization(model: _Model, shrinkage: Shrinkage, dispersion: float) -> Penalization:
    return Penalization(
        model.chosen,
        lambda coef: 2 * shrinkage.value(coef) / dispersion,
        lambda target, step: shrinkage.proximal(target, 2 * step / dispersion),
    )


def off_zero(x: Floats) -> Floats:
    return np.where(np.abs(x) < LEAST, LEAST, x)


def _units(point: JointPoint) -> Floats:
    return np.ones(len(point.x)) if point.units is None else point.units


def _same_zeros(first: Floats, second: Floats, skip: int) -> bool:
    return np.array_equal(first[skip:] == 0, second[skip:] == 0)


def _mixed(history: list[tuple[Floats, Floats]], metric: Floats) -> Floats:
    """Anderson's combination of the last targets: the one whose steps cancel best."""
    targets, steps = map(np.array, zip(*history, strict=True))
    changes = (steps[:-1] - steps[-1]) * metric
    gram = changes @ changes.T
    gram.flat[:: len(gram) + 1] += 1e-8 * gram.diagonal() + 1e-300
    shares = np.linalg.solve(gram, changes @ (steps[-1] * metric))
    return targets[-1] - shares @ (targets[:-1] - targets[-1])


def _trials(
    guess: Floats | None,
    here: Floats,
    step: Floats,
    gain: float,
    propose: Callable[[float], tuple[Floats, float]],
    share: float,
) -> Iterator[tuple[Floats, float]]:
    """Points to try, each with the least that it must gain."""
    if guess is not None:
        yield guess, -gain  # a relative strength moves with the point, so the merit may rise
    for power in range(1, 14):
        yield here + step, gain / 100
        step, gain = propose(share * 0.4**power)
