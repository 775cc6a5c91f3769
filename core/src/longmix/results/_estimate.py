"""From a design to a Fit."""

import contextlib
import functools
import warnings
from collections.abc import Sequence

import attrs

from longmix import registry
from longmix.design import Design
from longmix.errors import LongmixError, LongmixWarning
from longmix.interfaces import Approximation, Procedure, Solution
from longmix.optimize import descend, minimize
from longmix.results._fit import Fit
from longmix.solver import Solver, single_threaded_blas
from longmix.spec import Model, choose_approximation, is_linear, stand_ins

THREADED_ROWS = 1_000  # on fewer, BLAS starts no threads
REPRODUCED = 1e-3  # of a log-likelihood


def procedures(model: Model) -> list[Procedure]:
    """The plugins that own the arguments given, or that terms ask for; the outermost first."""
    spec = model.spec
    names = [*spec.options, *["penalty"] * (spec.penalty is not None)]
    owners = dict.fromkeys(registry.get("option", name) for name in names)
    owners |= dict.fromkeys(term.procedure for term in model.terms if term.procedure)
    return sorted(owners, key=lambda procedure: procedure.order)


def fit_design(design: Design) -> Fit:
    """Fit a design by one approximation, with all the tuning and selection in its Spec."""
    return _announced(fit_quietly(design))


def fit_or_replace(design: Design) -> Fit:
    """As `fit_design`; but a default approximation that breaks down gives way to another."""
    return _announced(with_stand_in(fit_quietly(design), design))


def with_stand_in(fit: Fit, design: Design) -> Fit:
    """The fit of a design, or another if its default approximation has broken down.

    That one is named in a warning and in the Spec, so that refits and resamples keep to it.
    """
    if fit.converged or design.model.spec.approximation is not None:
        return fit
    cause = fit.solution.breakdown()
    for name in stand_ins(fit.design) if cause else ():
        with contextlib.suppress(LongmixError):
            if (other := fit_quietly(design.with_spec(approximation=name))).converged:
                message = (
                    f"Fitted with approximation='{name}', because the default, "
                    f"'{fit.approximation}', breaks down here: {cause}. Give the same "
                    "approximation= to any model that you compare with this one."
                )
                return attrs.evolve(other, replaced=message)
    return fit


def fit_quietly(design: Design) -> Fit:
    """As `fit_design`, for a procedure: the fit's warnings are left to its caller."""
    fit = _run(procedures(design.model), design)
    model = fit.design.model
    named = model.spec.approximation is not None or is_linear(model.family)
    if named or registry.Selection().selected is None:
        return fit
    # A selection decides the default. Refits from the Spec must not get another outside it.
    return attrs.evolve(fit, design=fit.design.with_spec(approximation=fit.approximation))


def _run(remaining: Sequence[Procedure], design: Design) -> Fit:
    if remaining:
        return remaining[0](design, functools.partial(_run, remaining[1:]))
    return _optimized(design, *choose_approximation(design.model.spec.approximation, design.kind))


def _announced(fit: Fit) -> Fit:
    for message in fit.warnings:
        warnings.warn(message, LongmixWarning, stacklevel=4)
    return fit


def estimate(
    design: Design, name: str, approximation: Approximation, solver: Solver | None = None
) -> Fit:
    """Fit a design, and warn of whatever must not be read in the ordinary way."""
    return _announced(_optimized(design, name, approximation, solver))


def _optimized(
    design: Design, name: str, approximation: Approximation, solver: Solver | None = None
) -> Fit:
    small = design.n_obs < THREADED_ROWS and not design.serial
    with contextlib.nullcontext() if small else single_threaded_blas():
        objective = approximation.objective(design, solver)
        optimum = minimize(objective, design.model.spec.max_iterations)
        solution = objective.solution(optimum.point)
    return Fit(
        design,
        solution,
        name,
        approximation,
        optimum.converged,
        optimum.iterations,
        optimum.point.x,
    )


def engine_solution(fit: Fit) -> Solution:
    """The engine's own solution with the fit's coefficients taken as known, which a penalized or a
    loaded fit does not hold.
    """
    design = fit.design.restricted((), fit.design.fixed_part(fit.solution.coef))
    with single_threaded_blas():
        objective = fit.engine.objective(design)
        width = len(next(objective.starts()))
        point = objective.evaluate(fit.coordinates[len(fit.coordinates) - width :])
        for _ in range(2):  # coordinates whose unit depends on the columns are only a start
            if point is None:
                break
            if abs((found := objective.solution(point)).loglik - fit.loglik) < REPRODUCED:
                return found
            point = descend(objective, point).point
    raise LongmixError("This loaded fit's estimates do not give its likelihood. Fit it again.")
