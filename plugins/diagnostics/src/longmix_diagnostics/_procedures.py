"""The switches of `fit`. Each leaves the Spec, so that refits and resamples do not repeat it."""

import inspect
from collections.abc import Callable, Mapping
from typing import ClassVar

import attrs

from longmix import Fit, LongmixError, registry
from longmix.design import Design
from longmix.errors import quoted
from longmix.results import fit_quietly
from longmix_diagnostics._checks import check_assumptions, select

STAGES = ("check_assumptions", "screen")


class Checking:
    """`fit(check_assumptions=)`: True, the checks to run, or a dict of their arguments."""

    order: ClassVar[int] = 0

    def __call__(self, design: Design, proceed: Callable[[Design], Fit], /) -> Fit:
        options = dict(design.model.spec.options)
        given = options.pop("check_assumptions")
        if given is False:
            return proceed(design.with_spec(options=options))
        arguments = dict(given) if isinstance(given, Mapping) else {"checks": given}
        known = list(inspect.signature(check_assumptions).parameters)[1:]
        if unknown := [name for name in arguments if name not in known]:
            raise LongmixError(
                f"check_assumptions= has no option {quoted(unknown)}. Use {quoted(known)}."
            )
        select(arguments.get("checks"))  # a misspelt name is refused before the fitting
        fit = proceed(design.with_spec(options=options))
        checks = check_assumptions(fit, **arguments)
        return attrs.evolve(fit, details={**fit.details, "check_assumptions": checks})


class Both:
    """`fit(checks_and_screening=)`: True turns on each stage not given, False turns both off."""

    order: ClassVar[int] = -10

    def __call__(self, design: Design, proceed: Callable[[Design], Fit], /) -> Fit:
        options = dict(design.model.spec.options)
        given = options.pop("checks_and_screening")
        if not isinstance(given, bool):
            raise LongmixError(
                f"checks_and_screening={given!r:.60} is not valid. Give True or False, and the "
                "options of each stage as check_assumptions= and screen=."
            )
        if given:
            registry.get("option", "screen")
            options = dict.fromkeys(STAGES, True) | options
        else:
            options = {name: value for name, value in options.items() if name not in STAGES}
        return fit_quietly(design.with_spec(options=options))
