"""The arguments of `fit` that belong to penalties."""

from typing import Any

import attrs
import numpy as np

from longmix import LongmixError, Penalty
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix.spec import Model
from longmix_penalties._penalties import ElasticNet
from longmix_resampling import CrossValidation, chosen, is_count, is_number, number_in

MAX_STRENGTHS = 10_000
MAX_RATIOS = 100


@attrs.frozen
class Criterion:
    """An information criterion without options."""


@attrs.frozen
class ExtendedBic:
    gamma: float = attrs.field(default=0.5, validator=number_in(0, 1))


@attrs.frozen
class GroupedCv(CrossValidation):
    one_se: bool = attrs.field(default=False, validator=attrs.validators.instance_of(bool))
    """Whether to take the strongest penalty within a standard error of the best."""
    rule: str = attrs.field(default="mean", validator=attrs.validators.in_(("mean", "median_iqr")))
    """What of the folds' losses is minimized: "median_iqr" is their median plus their IQR."""


TUNINGS = dict.fromkeys(("aic", "bic", "gcv"), Criterion) | {"ebic": ExtendedBic, "cv": GroupedCv}
OPTIONS = (
    *("l1_ratios", "relative", "relax", "serial_ridge", "standardize", "strengths", "tune"),
    "unpenalized",
)


@attrs.frozen(eq=False)
class Settings:
    penalty: Penalty | None
    tune: str
    """Empty where nothing is tuned."""
    tuning: Any
    """The options of `tune`."""
    strengths: int | Floats
    """How many to lay out from the data, or the given ones in falling order."""
    relative: bool
    standardize: bool
    unpenalized: tuple[str, ...]
    relax: bool
    serial_ridge: float
    l1_ratios: tuple[float, ...]
    """Those among which an elastic net chooses, in falling order."""

    @classmethod
    def of(cls, model: Model) -> Settings:
        given = {key: value for key, value in model.spec.options.items() if key in OPTIONS}
        penalty = model.penalty
        _refuse_unused(model, given)
        for key in ("relative", "relax", "standardize"):
            _require(isinstance(given.get(key, True), bool), key, given, "True or False")
        ridge, names = given.get("serial_ridge", 0.0), given.get("unpenalized", ())
        _require(is_number(ridge) and ridge >= 0, "serial_ridge", given, "a number from 0")
        names = [names] if isinstance(names, str) else names
        listed = np.iterable(names) and all(isinstance(name, str) for name in names)
        _require(listed, "unpenalized", given, "a list of terms, such as ['time', 'arm']")

        ratios = _l1_ratios(given)
        strengths = given.get("strengths", 50)
        tune, tuning = chosen("tune", given.get("tune", "bic"), TUNINGS)
        if penalty is None or penalty.strength is not None:
            strength, tune = 0.0 if penalty is None else penalty.strength, ""
            valid = is_number(strength) and strength >= 0  # type: ignore[operator]
            _require(valid, "strength", {"strength": strength}, "the penalty a number from 0")
            strengths = [strength]
        if is_count(strengths):
            _require(0 < strengths <= MAX_STRENGTHS, "strengths", given, "a count up to 10,000")
            _require("relative" not in given, "relative", given, "it only with given strengths")
            strengths = int(strengths)
        else:
            valid = np.ndim(strengths) == 1 and 0 < len(strengths) <= MAX_STRENGTHS
            valid = valid and all(is_number(value) and value >= 0 for value in strengths)
            _require(valid, "strengths", given, "a count, or a list of numbers from 0")
            strengths = np.unique(np.asarray(strengths, float))[::-1]
            tune = tune if max(len(strengths), len(ratios)) > 1 or "tune" in given else ""
        return cls(
            penalty,
            tune,
            tuning,
            strengths,
            given.get("relative", is_count(strengths)),
            given.get("standardize", True),
            tuple(names),
            given.get("relax", False),
            float(ridge),
            ratios,
        )

    def variants(self) -> list[Settings]:
        """One for each path."""
        return [
            attrs.evolve(self, penalty=ElasticNet(l1_ratio=ratio)) for ratio in self.l1_ratios
        ] or [self]


def _l1_ratios(given: dict[str, Any]) -> tuple[float, ...]:
    if (ratios := given.get("l1_ratios")) is None:
        return ()
    valid = np.ndim(ratios) == 1 and 0 < len(ratios) <= MAX_RATIOS
    valid = valid and all(is_number(ratio) and 0 <= ratio <= 1 for ratio in ratios)
    _require(valid, "l1_ratios", given, f"a list of up to {MAX_RATIOS} numbers from 0 to 1")
    return tuple(sorted(set(map(float, ratios)), reverse=True))


def _require(holds: object, key: str, given: dict[str, Any], wanted: str) -> None:
    if not holds:
        raise LongmixError(f"{key}={given[key]!r} is not valid. Give {wanted}.")


def _refuse_unused(model: Model, given: dict[str, Any]) -> None:
    if model.penalty is None and (idle := [key for key in given if key != "serial_ridge"]):
        raise LongmixError(
            f"{quoted(idle, 9)} would have no effect without a penalty. Add one, such as "
            "penalty='lasso', or leave that out."
        )
    fixed = model.penalty is not None and model.penalty.strength is not None
    if fixed and (idle := [key for key in ("tune", "strengths") if key in given]):
        raise LongmixError(
            f"{quoted(idle)} would have no effect, since the penalty has a strength. Leave out "
            "one or the other."
        )
    if "l1_ratios" in given and model.penalty != ElasticNet():
        raise LongmixError(
            "l1_ratios= tunes an elastic net. Give penalty='elastic_net', without arguments."
        )
    if "serial_ridge" in given and not model.structures:
        raise LongmixError("serial_ridge= needs a serial term such as ar1(t | id). Add one.")
    if model.spec.method and model.method == "reml":
        raise LongmixError(
            "A penalty acts on the likelihood itself, so method='reml' cannot take one. Leave "
            "method= out."
        )
