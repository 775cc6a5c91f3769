"""What the functions of this package require of a fit and of their arguments."""

import functools
import inspect
import weakref
from annotationlib import Format
from collections.abc import Callable, Collection
from typing import Any

from longmix import Fit, LongmixError
from longmix.archive import has_rows
from longmix.errors import listing, quoted, suggestion
from longmix.results import GaussianSolution
from longmix.solver import single_threaded_blas


def public[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Refuse unknown options by name, and keep BLAS at one thread as a fit does."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    known = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL and p.name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> T:
        for name in options:
            if name not in known:
                raise LongmixError(
                    f"{function.__name__}() has no argument '{name}'.{suggestion(name, known)} "
                    f"Its arguments are {listing(known, 20)}."
                )
        with single_threaded_blas():
            return function(*args, **options)

    return checked


def per_fit[T](function: Callable[[Fit], T]) -> Callable[[Fit], T]:
    """Compute once for as long as the fit lives. The result must not refer to the fit."""
    results: weakref.WeakKeyDictionary[Fit, T] = weakref.WeakKeyDictionary()

    def cached(fit: Fit) -> T:
        if fit not in results:
            results[fit] = function(fit)
        return results[fit]

    return cached


KEPT: dict[str, Callable[[Fit], Any]] = {}
"""What goes into a file that is saved without its rows. Names and layouts must never change."""


def kept[T](name: str) -> Callable[[Callable[[Fit], T]], Callable[[Fit], T]]:
    """As `per_fit`, for plain data that say nothing of any one row or subject."""

    def decorate(function: Callable[[Fit], T]) -> Callable[[Fit], T]:
        KEPT[name] = per_fit(lambda fit: fit.kept[name] if name in fit.kept else function(fit))
        return KEPT[name]

    return decorate


def check_rows(fit: Fit, what: str) -> None:
    if not has_rows(fit.design):
        raise LongmixError(
            f"{what} needs the rows of the fit, and it was saved without them (data=False). Use "
            "the original fit, or one saved with data=True."
        )


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise LongmixError(
            f"{name}={value!r} is not known. Choose from {listing(map(repr, choices), 20)}."
        )


def check_variable(name: Any, known: Collection[str], where: str) -> None:
    if not isinstance(name, str) or name not in known:
        raise LongmixError(
            f"{name!r} is not a variable of {where}.{suggestion(str(name), list(known))} "
            f"Choose from: {quoted(known, 20) or 'none'}."
        )


def check_unselected(fit: Fit, what: str) -> None:
    if fit.withheld or fit.design.model.penalty is not None:
        reason = "Its coefficients are penalized. Fit a model chosen beforehand without penalty=."
        raise LongmixError(f"{what} would not be valid for this fit. {fit.withheld or reason}")


def check_testable(fit: Fit, what: str) -> None:
    check_unselected(fit, what)
    if not fit.design.model.spec.se:
        raise LongmixError(f"{what} cannot do without standard errors. Fit again without se=False.")


def check_likelihood(fit: Fit, what: str) -> None:
    check_unselected(fit, what)
    check_rows(fit, what)
    if "likelihood-ratio" not in fit.engine.inference:
        raise LongmixError(
            f"{what} needs a likelihood, which approximation='{fit.approximation}' does not give. "
            "Fit again with 'laplace' or 'agq'."
        )
    if any(term.procedure for term in fit.design.model.terms):
        raise LongmixError(
            f"{what} needs the maximum of a likelihood, but a term of '{fit.formula}' was tuned in "
            "another way. Fit again with its default options."
        )
    if not fit.converged:
        raise LongmixError(
            f"{what} needs a fit that has converged, and '{fit.formula}' has not. Raise "
            "max_iterations=, or simplify it."
        )


def check_no_smooths(fit: Fit, what: str) -> None:
    if labels := fit.design.kind.spanning:
        raise LongmixError(
            f"{what} needs independent subjects, but all share the coefficients of "
            f"{listing(labels)}. Use the default errors, or a spline of fixed size, bs(x, df=5)."
        )


def gaussian_solution(fit: Fit, what: str, remedy: str) -> GaussianSolution:
    check_testable(fit, what)
    check_rows(fit, what)
    if not isinstance(fit.solution, GaussianSolution):
        if fit.approximation == "exact":
            remedy = "This one answers from saved numbers alone: fit the model again."
        raise LongmixError(
            f"{what} needs an exact fit of an uncensored Gaussian model with the identity link. "
            f"{remedy}"
        )
    return fit.solution
