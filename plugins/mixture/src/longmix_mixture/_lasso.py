"""The lasso on growth terms and on the differences between classes."""

import math
import numbers
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import LongmixError
from longmix.errors import check_count
from longmix.parameters import Floats
from longmix_mixture._engine import Engine, Estimate, Shrinkage, Task, run, workers
from longmix_mixture._likelihood import Likelihood
from longmix_resampling import criteria, generator, one_of, seeded_map

PENALTY_KIND = "mixture_penalty"
REMOVED = 1e-9  # a standardized coefficient or difference this small is zero


def _require_threshold(argument: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1e4):
        raise LongmixError(f"{argument}={value!r} is not a z value from 0 to 10,000")


def _criterion(given: Any) -> str:
    return one_of("tune", given, ("bic", "cv"))


def _numbers(grid: Any) -> tuple[float, ...]:
    return tuple(np.ravel(grid).tolist())


@attrs.frozen
class Lasso:
    """Sets to zero, roughly, the terms whose Wald statistic is under z: lambda = z^2 / persons.

    Args:
        z: the threshold; None tunes it.
        growth: whether each class's terms other than the intercept are shrunk to zero. A number
            is a threshold of their own.
        differences: the same for each coefficient's difference from its mean over the classes.
        grouped: whether all the differences of an outcome go together.
        adaptive: whether each term is weighted by its unpenalized estimate. If not, z^2 is just
            the rate of the penalty on standardized outcomes.
        size_adjusted: whether an adaptive group's threshold grows with its size, so that a group
            of true zeros is kept as rarely as a single one.
        relax: whether the selected model is refitted without the penalty.
        tune: "bic", or "cv" for cross-validation over persons.
        grid: the values of z to try.
        folds: of the cross-validation.
    """

    z: float | None = None
    growth: bool | float = True
    differences: bool | float = True
    grouped: bool = attrs.field(default=False, validator=attrs.validators.instance_of(bool))
    adaptive: bool = attrs.field(default=True, validator=attrs.validators.instance_of(bool))
    size_adjusted: bool = attrs.field(default=True, validator=attrs.validators.instance_of(bool))
    relax: bool = attrs.field(default=True, validator=attrs.validators.instance_of(bool))
    tune: str = attrs.field(default="bic", converter=_criterion)
    grid: tuple[float, ...] = attrs.field(default=(0, 1.5, 2, 2.5, 3, 4), converter=_numbers)
    folds: int = 5

    def __attrs_post_init__(self) -> None:
        check_count("folds", self.folds, least=2)
        for name in ("growth", "differences", "z")[: 2 + (self.z is not None)]:
            _require_threshold(name, getattr(self, name))
        for z in self.grid or [self.grid]:
            _require_threshold("grid", z)

    @property
    def tuned(self) -> bool:
        return self.z is None and (self.growth is True or self.differences is True)

    def _groups(
        self, likelihood: Likelihood, x: Floats, z: float
    ) -> Iterator[tuple[Floats, float]]:
        """Each group's rows, over all classes' coefficients end to end, and its rate."""
        panel, classes = likelihood.panel, likelihood.classes
        growth, differences = (z if own is True else own for own in (self.growth, self.differences))
        unit = np.eye(classes * len(panel.labels)).reshape(classes, len(panel.labels), -1)
        to_coefficients = likelihood.coefficient_map.reshape(-1, likelihood.size)
        pilot, specific = to_coefficients @ x, np.arange(panel.specific)

        def rated(rows: Floats, threshold: float) -> tuple[Floats, float]:
            """Rows get length 1 on x, so that `REMOVED` is free of the predictors' units."""
            length = float(np.linalg.norm(rows @ to_coefficients))
            size = max(float(np.linalg.norm(rows @ pilot)) / length, REMOVED)
            weight = 1 / size if self.adaptive else len(rows) ** 0.5 * length
            return rows / length, threshold * weight

        for j in specific[~panel.is_intercept[specific]] if growth else ():
            yield from (rated(row[None], growth**2) for row in unit[:, j])
        if not differences or classes == 1:
            return
        centred = unit - unit.mean(axis=0)
        if not self.grouped:
            yield from (rated(row[None], differences**2) for j in specific for row in centred[:, j])
            return
        precisions = _root_information(likelihood, x)
        for outcome in np.unique(panel.outcome_of[specific]):
            own = specific[panel.outcome_of[specific] == outcome]
            weights = precisions[:, own] / np.exp(np.log(precisions[:, own]).mean())
            threshold = float(differences) ** 2
            if self.adaptive and self.size_adjusted:
                tail = max(special.chdtrc(1, threshold), 1e-300)
                threshold = max(threshold, special.chdtri((classes - 1) * len(own), tail))
            yield rated((centred[:, own] * weights[:, :, None]).reshape(-1, len(pilot)), threshold)

    def shrink(self, engine: Engine, likelihood: Likelihood, x: Floats, z: float) -> Shrunk:
        """From the unpenalized optimum x to the penalized one, and on to the relaxed one."""
        groups = list(self._groups(likelihood, x, z))
        to_coefficients = likelihood.coefficient_map.reshape(-1, likelihood.size)
        if not groups:
            same = run(engine, Task(likelihood, start=x))
            return Shrunk(same, None, np.empty((0, len(to_coefficients))))
        rows = np.vstack([own for own, _ in groups])
        group = np.repeat(np.arange(len(groups)), [len(own) for own, _ in groups])
        penalty = Shrinkage(rows @ to_coefficients, group, np.array([rate for _, rate in groups]))
        estimate = run(engine, Task(likelihood, start=x, penalty=penalty))
        removed = rows[(penalty.norms(penalty.matrix @ estimate.x) < REMOVED)[group]]
        if self.relax:
            constraints = constraints_of(likelihood, removed)
            relaxed = run(engine, Task(likelihood, start=estimate.x, constraints=constraints))
            estimate = attrs.evolve(relaxed, converged=relaxed.converged and estimate.converged)
        return Shrunk(estimate, penalty, removed)


def _root_information(likelihood: Likelihood, x: Floats) -> Floats:
    """(classes, specific): the root of the diagonal of the GLS information."""
    information = likelihood.evaluate(x).differentiate().complete_information()
    own = slice(likelihood.panel.specific)
    back = np.linalg.inv(likelihood.panel.transform)[own, own]
    diagonals = [
        (back.T @ information[np.ix_(at, at)] @ back).diagonal() for at in likelihood.index[:, own]
    ]
    return np.sqrt(np.maximum(diagonals, 1e-300))


def _unit_rows(matrix: Floats) -> Floats:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def constraints_of(likelihood: Likelihood, removed: Floats) -> Floats:
    """The same rows, on x."""
    return _unit_rows(removed @ likelihood.coefficient_map.reshape(-1, likelihood.size))


def rank_of(removed: Floats) -> int:
    """How many parameters some constraints take away."""
    return int(np.linalg.matrix_rank(_unit_rows(removed), rtol=1e-10)) if len(removed) else 0


@attrs.frozen(eq=False)
class Shrunk:
    estimate: Estimate
    penalty: Shrinkage | None
    removed: Floats
    """Rows that are zero on all classes' coefficients end to end."""


@attrs.frozen(eq=False)
class Selection:
    """What a lasso did."""

    lasso: Lasso
    z: float | None
    """The threshold, given or tuned; None if each part had its own."""
    removed: Floats
    tuning: pd.DataFrame | None


def _held_out(lasso: Lasso, engine: Engine, task: Task, x: Floats) -> Floats:
    """For each z, the log-likelihood of every person under the fit that left their fold out."""
    likelihood = task.likelihood
    check_count("folds", lasso.folds, 2, likelihood.panel.persons)
    dealt = generator(task.seed).permutation(likelihood.panel.persons) % lasso.folds
    fold_of = dealt[likelihood.panel.order]

    def score(fold: int, _: np.random.Generator) -> list[float]:
        training = likelihood.evolve(counts=(fold_of != fold).astype(float))
        pilot = run(engine, Task(training, start=x)).x
        fits = [lasso.shrink(engine, training, pilot, z).estimate.x for z in lasso.grid]
        return [float(training.evaluate(own).person_logliks @ (fold_of == fold)) for own in fits]

    jobs = workers(task.n_jobs, likelihood, 20 * lasso.folds * len(lasso.grid))
    scores = seeded_map(score, range(lasso.folds), n_jobs=jobs, label="Folds").complete("folds")
    return np.sum(scores, axis=0)


def select(lasso: Lasso, engine: Engine, task: Task, x: Floats) -> tuple[Shrunk, Selection]:
    """Apply the lasso to the unpenalized optimum x, tuning it if need be."""
    likelihood = task.likelihood
    if not lasso.tuned:
        shrunk = lasso.shrink(engine, likelihood, x, lasso.z or 0.0)
        return shrunk, Selection(lasso, lasso.z, shrunk.removed, None)
    fits = [lasso.shrink(engine, likelihood, x, z) for z in lasso.grid]
    persons, rows = likelihood.panel.persons, []
    for z, fit in zip(lasso.grid, fits, strict=True):
        loglik = likelihood.evaluate(fit.estimate.x).loglik
        size = likelihood.size - rank_of(fit.removed)
        bic = criteria(loglik, size, persons)["bic"]
        rows.append((z * z / persons, loglik, size, bic, fit.estimate.converged))
    columns = ["lambda", "loglik", "parameters", "bic", "converged"]
    table = pd.DataFrame(rows, pd.Index(lasso.grid, float, name="z"), columns)
    losses = table["bic"].to_numpy()
    if lasso.tune == "cv":
        table["cv_loglik"] = _held_out(lasso, engine, task, x)
        losses = -table["cv_loglik"].to_numpy()
    if table["converged"].any():
        losses = np.where(table["converged"], losses, math.inf)
    best = int(np.argmax(losses < losses.min() + 0.01))  # equal models differ by rounding
    table["selected"] = np.arange(len(table)) == best
    return fits[best], Selection(lasso, lasso.grid[best], fits[best].removed, table)
