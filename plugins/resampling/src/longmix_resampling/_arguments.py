"""Checks of the arguments that tuning and resampling share."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from longmix import LongmixError, registry
from longmix.errors import quoted, suggestion

Seed = int | np.random.Generator | None


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    """Whether it is a finite one."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def number_in(low: float, high: float = math.inf, *, strict: bool = False) -> Callable[..., None]:
    """An attrs validator."""

    def validate(_: Any, field: Any, value: Any) -> None:
        if not (is_number(value) and (low < value < high if strict else low <= value <= high)):
            bounds = f"between {low:g} and {high:g}" if high < math.inf else f"above {low:g}"
            raise LongmixError(f"{field.name} must be a number {bounds}, not {value!r}")

    return validate


def generator(seed: Seed) -> np.random.Generator:
    """None draws fresh entropy."""
    if isinstance(seed, np.random.Generator | None) or (is_count(seed) and seed >= 0):
        return np.random.default_rng(seed)
    raise LongmixError(f"seed={seed!r} is not valid. Give a whole number from 0, or a Generator.")


def one_of(argument: str, given: object, choices: tuple[str, ...]) -> str:
    """The choice that was given, in any case of letters; otherwise a refusal."""
    if isinstance(given, str) and given.lower() in choices:
        return given.lower()
    raise LongmixError(
        f"{argument}={given!r} is not known.{suggestion(str(given), choices)} Choose from "
        f"{quoted(choices, 20)}."
    )


def chosen(argument: str, given: object, choices: Mapping[str, type]) -> tuple[str, Any]:
    """A name, and an instance of its class, from text such as "cv" or "cv(folds=10)"."""
    name, args, options = (
        registry.read_call(argument, given) if isinstance(given, str) else (given, [], {})
    )
    name = one_of(argument, name, tuple(choices))
    return name, registry.create(choices[name], name, args, options)
