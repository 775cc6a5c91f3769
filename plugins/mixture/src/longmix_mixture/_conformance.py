"""What `longmix.testing.check` asks of an engine."""

import attrs
import numpy as np
import pandas as pd

import longmix
from longmix.parameters import Floats
from longmix.testing import Kit, Problems, close, far, reloaded
from longmix_mixture._api import growth_mixture
from longmix_mixture._engine import ENGINE_KIND, Engine, Estimate, Shrinkage, Task

PERSONS, VISITS, SHARE = 150, 5, 0.7
SLOPES = np.array([0.5, -1.0])
GAIN = 0.01  # of log-likelihood, that a Newton step may still expect at an optimum


def _panel(rng: np.random.Generator) -> pd.DataFrame:
    ids, time = np.divmod(np.arange(PERSONS * VISITS), VISITS)
    member, level = 1 * (ids >= SHARE * PERSONS), rng.normal(3, 1, PERSONS)[ids]
    y = level + SLOPES[member] * time + rng.normal(0, 0.7, len(ids))
    return pd.DataFrame({"id": ids, "time": time, "y": y})


def problems(engine: Engine, rng: np.random.Generator) -> Problems:
    options = {"distribution": "gaussian", "starts": 6, "n_jobs": 1}
    mixture = growth_mixture("y ~ time + (1 | id)", _panel(rng), 2, engine=engine, **options)
    task, best = Task(mixture.likelihood, seed=1, starts=6, n_jobs=1), mixture.estimate
    yield from _of_maximizer(engine.maximizer, task, best)
    if engine.maximizer is not engine:
        yield from _of_sampler(engine, attrs.evolve(task, start=best.x))
    slopes, errors = (table.filter(like="time", axis=0) for table in (mixture.coef, mixture.se))
    if far(found := slopes.to_numpy().ravel(), SLOPES, errors.to_numpy().ravel()):
        yield f"the classes' slopes are {found.round(3)} where {SLOPES} are true. Use all `starts`"
    if not close(reloaded(mixture).coef, mixture.coef, 1e-6):
        yield "a saved mixture loads with other estimates. Return x as the likelihood lays it out"


def _first_coefficient(task: Task) -> Floats:
    """A row that picks the first class's first coordinate from x."""
    return np.eye(task.likelihood.size)[task.likelihood.index[0, :1]]


def _of_maximizer(engine: Engine, task: Task, best: Estimate) -> Problems:
    likelihood = task.likelihood
    at = likelihood.evaluate(best.x).differentiate()
    gain = abs(at.gradient @ np.linalg.pinv(at.information()) @ at.gradient) / 2
    if gain > GAIN or not best.converged:
        yield (
            f"a Newton step from its estimate would gain {gain:.3g} in log-likelihood, and "
            f"converged is {best.converged}. Iterate until the gradient vanishes"
        )
    if not np.array_equal(engine.fit(task).x, engine.fit(task).x):
        yield "two fits of one task differ. Draw from `task.seed` alone"
    for order in ([0, 1], [1, 0]):
        x = likelihood.reorder(best.x, order)
        near = attrs.evolve(task, start=x + 0.01)
        if engine.refusal(near) is None:
            found = likelihood.evaluate(engine.fit(near).x).probabilities
            if not close(found, likelihood.evaluate(x).probabilities, 0.05):
                yield "it renumbers the classes of `task.start`. Climb from there, or refuse"

    row = _first_coefficient(task)
    held = attrs.evolve(task, start=best.x * (1 - row[0]), constraints=row)
    if engine.refusal(held) is None and abs(row[0] @ engine.fit(held).x) > 1e-9:
        yield "it ignores `task.constraints`. Keep them at zero, or say so in `refusal`"
    strong = Shrinkage(row, np.zeros(1, np.int64), np.array([1e5]))
    shrunk = attrs.evolve(task, start=best.x, penalty=strong)
    if engine.refusal(shrunk) is None and abs(row[0] @ engine.fit(shrunk).x) > 1e-9:
        yield "a strong `task.penalty` does not bring its term to zero. Mend that, or refuse it"


def _of_sampler(engine: Engine, task: Task) -> Problems:
    """With this many persons, the posterior is near the normal law about the optimum."""
    likelihood, draws, best = task.likelihood, engine.fit(task).draws, np.asarray(task.start)
    if draws is None or draws.shape[2:] != (likelihood.size,) or not np.isfinite(draws).all():
        yield "a sampler must return finite `draws`, shaped (chains, draws, size)"
        return
    if not np.array_equal(draws, np.asarray(engine.fit(task).draws)):
        yield "two runs of one task differ. Draw from `task.seed` alone"
    own = likelihood.index[:, likelihood.parts[0]].ravel()
    information = likelihood.evaluate(best).differentiate().information()
    errors = np.linalg.pinv(information).diagonal()[own] ** 0.5
    points = np.concatenate(draws)[:, own]
    shift, ratio = (points.mean(axis=0) - best[own]) / errors, points.std(axis=0) / errors
    if np.abs(shift).max() > 1 or np.abs(np.log(ratio)).max() > 0.4:
        yield (
            f"in standard errors, its coefficients' draws are {shift.round(2)} from the optimum, "
            f"with SDs of {ratio.round(2)}. Check the updates, and keep the classes' numbers"
        )


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add(ENGINE_KIND, Kit(Engine, problems), kind="conformance")
