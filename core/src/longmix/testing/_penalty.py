"""The checks of a penalty."""

import attrs
import numpy as np

from longmix._api import fit
from longmix.interfaces import Penalty
from longmix.testing._kit import Problems, close, far, finite, saving_problems
from longmix.testing._models import SLOPE, panel

CASES, GRID = 200, np.linspace(-1.5, 1.5, 1201)


def problems(penalty: Penalty, rng: np.random.Generator) -> Problems:
    for strength in (0.05, 1.0, 30.0):
        yield from (f"at strength {strength:g}, {p}" for p in _steps(penalty, strength, rng))
    sizes = rng.uniform(0.01, 2, 5)
    weights = penalty.weights(sizes.copy)
    if weights is not None and not (finite(weights, sizes.shape) and (weights >= 0).all()):
        yield "`weights` must give each coefficient a finite multiplier from 0"
    grid = penalty.grid(rng.normal(0, 20, 5))
    if grid is not None and not (np.size(grid) and (np.diff(np.append(grid, 0)) < 0).all()):
        yield "`grid` must give positive strengths, the largest first"
    yield from _recovery(penalty, rng)


def _steps(penalty: Penalty, strength: float, rng: np.random.Generator) -> Problems:
    """Long steps too, where a concave penalty leaves two local minima."""
    target = rng.choice([-1, 1], CASES) * strength * 10 ** rng.uniform(-2, 1.5, CASES)
    step = 10 ** rng.uniform(-2, 1.5, CASES)
    value = penalty.value(target.copy(), strength)
    if not (finite(value, target.shape) and (value >= 0).all()):
        yield "`value` must give a finite number from 0 for each coefficient. Do not sum them"
    if penalty.value(np.zeros(1), strength)[0] != 0:
        yield "`value` is not 0 for a coefficient of 0. Subtract that constant"
    given = target.copy(), step.copy()
    if not finite(best := penalty.proximal(*given, strength), target.shape):
        yield "`proximal` must give a finite number for each target"
    if not close(given, (target, step)):
        yield "`proximal` changes its arguments. Return a new array"
    if not close(penalty.proximal(target[:3], step[:3], strength), best[:3]):
        yield "`proximal` of one coefficient depends on the others. Make it elementwise"

    # A grid finds the right valley, and the answer's neighbours show whether it is at the bottom.
    nearby = best[:, None] + target[:, None] * [0, -1e-4, 1e-4]
    tried = np.hstack([nearby, target[:, None] * GRID])
    costs = (tried - target[:, None]) ** 2 / (2 * step[:, None])
    costs += penalty.value(tried.ravel(), strength).reshape(tried.shape)
    excess = 1 - costs.min(axis=1) / np.maximum(costs[:, 0], 1e-300)
    if excess[row := excess.argmax()] > 1e-9 and costs[row, 0] > 0:
        yield (
            f"`proximal` gives {best[row]:.5g} for the target {target[row]:.5g} and the step "
            f"{step[row]:.3g}, but direct minimization gives {tried[row, costs[row].argmin()]:.5g}"
            ". It must be the global minimum of (b - target)^2 / (2 step) + value(b)"
        )


def _recovery(penalty: Penalty, rng: np.random.Generator) -> Problems:
    data = panel(rng, 150)
    data[["a", "b"]] = rng.standard_normal((len(data), 2))
    formula = "y ~ x + a + b + (1 | id)"
    free = fit(formula, data, method="ml")
    tuned = fit(formula, data, penalty=attrs.evolve(penalty, strength=None))
    if not tuned.converged:
        yield "its tuned fit of simulated data does not converge. Check `by_information`"
    found, truth = tuned.coef[["x", "a", "b"]].to_numpy(), np.array([SLOPE, 0, 0])
    if far(found, truth, free.se["x"], bias=0.1):
        yield (
            f"tuned on simulated data, it gives the slopes {found.round(3)} where {truth} are "
            "true. Let `grid` reach weaker strengths, and check `weights`"
        )
    yield from saving_problems(tuned)
