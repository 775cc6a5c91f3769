"""The checks of a covariance structure."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from longmix._api import fit
from longmix.interfaces import CovarianceStructure, Pilot
from longmix.parameters import Floats, Parameter, ParameterSet
from longmix.testing._kit import Problems, close, finite, saving_problems

TIMES = {"continuous": [0.0, 0.4, 1.0, 2.5, 2.7, 6.0], "integer": [1.0, 2, 3, 5, 6, 11]}
# Many kernels are positive definite on a few times, and not on many.
LONG = {"continuous": 0.01 * np.arange(40.0) ** 2, "integer": np.arange(40.0)}
DRAWS, SUBJECTS = 8, 300


def problems(structure: CovarianceStructure, rng: np.random.Generator) -> Problems:
    times = np.array(TIMES.get(structure.time_scale, range(6)))
    yield from _algebra(structure, times, rng)
    if structure.time_scale in LONG:
        yield from _algebra(structure, LONG[structure.time_scale], rng)
    yield from _recovery(structure, times, rng)


def _pairs(times: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return np.repeat(times, len(times)), np.tile(times, len(times))


def _algebra(
    structure: CovarianceStructure, times: NDArray[Any], rng: np.random.Generator
) -> Problems:
    """At the declared start, and at random parameters."""
    parameters = ParameterSet(structure.parameters(times))
    spread = np.vstack([np.zeros(parameters.size), rng.normal(0, 0.7, (DRAWS, parameters.size))])
    points = parameters.coordinates() + spread
    for x, values in zip(points, parameters.values(points), strict=True):
        shown = ", ".join(f"{name}={np.round(value, 4).tolist()}" for name, value in values.items())
        for problem in _at(structure, times, parameters, x, values):
            yield f"at {shown or 'its only form'}, {problem}"
    first, second = parameters.values(points[1:3])
    kernel = structure.kernel(*_pairs(times), **first)
    for name in parameters.free:
        if np.array_equal(structure.kernel(*_pairs(times), **first | {name: second[name]}), kernel):
            yield f"`kernel` does not depend on {name}. Use it, or take it out of `parameters`"


def _at(
    structure: CovarianceStructure,
    times: NDArray[Any],
    parameters: ParameterSet,
    x: Floats,
    values: dict[str, Any],
) -> Problems:
    if not close(parameters.coordinates({name: values[name] for name in parameters.free}), x, 1e-6):
        yield "a parameter's `coordinates` does not invert its `natural`. Mend either"
    s, t = _pairs(times)
    if not finite(kernel := structure.kernel(s, t, **values), s.shape):
        yield "`kernel` must give one finite number for each pair of s and t, equal ones included"
    matrix = kernel.reshape(len(times), -1)
    if not close(matrix.diagonal(), np.ones(len(times))):
        yield "kernel(t, t) is not 1. Leave the variance to the core"
    if not close(matrix, matrix.T):
        yield "kernel(s, t) differs from kernel(t, s). Use np.abs(t - s)"
    if (least := np.linalg.eigvalsh(matrix)[0]) < -1e-9:
        yield (
            f"`kernel` is not positive definite: on {len(times)} times it has the eigenvalue "
            f"{least:.3g}. Narrow the parameters' bounds"
        )
    if not close(structure.kernel(s[7:10], t[7:10], **values), kernel[7:10]):
        yield "`kernel` depends on which other pairs it is given. Make it elementwise"
    yield from _state_space(structure, values, times, matrix)
    if (derivatives := structure.derivatives(s, t, **values)) is not None:
        for name, (parameter, at) in parameters.free.items():
            if name not in derivatives:
                yield f"`derivatives` lacks {name}. Give all of them, or delete the method"
            if not _matches(structure, times, values, name, parameter, x[at], derivatives[name]):
                yield (
                    f"`derivatives` in {name} differs from the kernel's differences. Mend it, or "
                    "delete the method: the core then takes differences"
                )


def _state_space(
    structure: CovarianceStructure, values: dict[str, Any], times: NDArray[Any], matrix: Floats
) -> Problems:
    gaps = np.append(0.0, np.diff(times))
    if (form := structure.state_space(gaps, **values)) is None:
        return
    step, stationary, loading, k = form.transition, form.stationary, form.loading, form.loading.size
    if not (finite(step, (len(gaps), k, k)) and finite(stationary, (k, k)) and loading.ndim == 1):
        yield "with k states, `state_space` needs finite arrays shaped (gaps, k, k), (k, k), (k,)"
    if not close(step[0], np.eye(k)):
        yield "in `state_space`, the transition across a gap of 0 must be the identity"
    implied, states = np.zeros_like(matrix), np.zeros((k, 0))
    for row, transition in enumerate(step):
        states = np.column_stack([transition @ states, stationary @ loading])
        implied[row, : row + 1] = loading @ states
    if (wrong := np.argwhere(np.abs(implied - np.tril(matrix)) > 1e-8)).size:
        later, first = wrong[0]
        yield (
            f"`state_space` gives times {times[first]:g} and {times[later]:g} the correlation "
            f"{implied[later, first]:.6g}, but `kernel` gives {matrix[later, first]:.6g}. Make "
            "h' A(gap) P h the kernel, and A(a + b) = A(a) A(b)"
        )
    added = stationary - step @ stationary @ step.swapaxes(1, 2)
    least = np.linalg.eigvalsh([stationary, *added]).min()
    if not close(stationary, stationary.T) or least < -1e-8 * np.abs(stationary).max():
        yield (
            "in `state_space`, P and P - A P A' must be covariance matrices. Give the state's "
            "stationary covariance as P"
        )


def _matches(
    structure: CovarianceStructure,
    times: NDArray[Any],
    values: dict[str, Any],
    name: str,
    parameter: Parameter,
    x: Floats,
    given: Floats,
) -> bool:
    s, t = _pairs(times)
    if np.shape(given) != (*np.shape(values[name]), len(s)):
        return False
    for step in 1e-5 * np.eye(len(x)):
        above, below = parameter.natural(x + step), parameter.natural(x - step)
        change = structure.kernel(s, t, **values | {name: above})
        change = change - structure.kernel(s, t, **values | {name: below})
        if not close(np.ravel(above - below) @ given.reshape(-1, len(s)), change, 1e-10):
            return False
    return True


def _true_correlation(
    structure: CovarianceStructure, times: NDArray[Any], rng: np.random.Generator
) -> Floats:
    """Near where the structure starts if neighbours correlate at 0.5."""
    parameters, gap = ParameterSet(structure.parameters(times)), float(np.median(np.diff(times)))
    pilot = Pilot(times, gap, 0.5, lambda: 0.5 ** (np.abs(times[:, None] - times) / gap))
    x = parameters.coordinates(structure.start(pilot)) + rng.normal(0, 0.2, parameters.size)
    return structure.kernel(*_pairs(times), **parameters.values(x[None])[0]).reshape(len(times), -1)


def _recovery(
    structure: CovarianceStructure, times: NDArray[Any], rng: np.random.Generator
) -> Problems:
    """Twice the maximum's excess over the true model's log-likelihood is chi-squared.

    That holds on any scale of the parameters. The data and the true value come from NumPy alone.
    """
    correlation = _true_correlation(structure, times, rng)
    nugget = bool(np.linalg.eigvalsh(correlation)[0] < 1e-3)
    root = np.linalg.cholesky(correlation + 0.25 * nugget * np.eye(len(times)))
    white, x = rng.standard_normal((2, SUBJECTS, len(times)))
    seen = np.arange(len(times)) < rng.geometric(0.05, (SUBJECTS, 1))  # dropout keeps `root`
    truth = float((-(white**2 + np.log(2 * np.pi)) / 2 - np.log(root.diagonal()))[seen].sum())
    ids, visits = np.nonzero(seen)
    y = 1 + 0.3 * x + white @ root.T
    data = pd.DataFrame({"id": ids, "time": times[visits], "x": x[seen], "y": y[seen]})

    formula, named = f"y ~ x + checked(time | id, nugget={nugget})", {"checked": structure}
    default, dense = (
        fit(formula, data, method="ml", structures=named, route=route) for route in (None, "dense")
    )
    if default.warnings:
        yield f"on its own simulated data: {' '.join(default.warnings).rstrip('.')}"
    if abs(default.loglik - dense.loglik) > 1e-4:
        yield f"the routes {default.route} and dense reach different likelihoods. Check `start`"
    if (excess := default.loglik - truth) < -1e-4:
        yield (
            f"on its own simulated data the fit stops {-excess:.3g} below the true model's "
            "log-likelihood. Give better starting values in `start`"
        )
    if special.chdtrc(default.n_parameters, 2 * max(excess, 0)) < 1e-6:
        yield "the fit does not recover the simulated model. Keep no state between calls"
    yield from saving_problems(default)
