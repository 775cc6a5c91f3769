"""What defines a growth mixture, apart from its data and its number of classes."""

from collections.abc import Mapping
from typing import Any

import attrs

from longmix import CovarianceStructure, LongmixError
from longmix.errors import quoted
from longmix.formula import Terms, split, tidy
from longmix.spec import Model, Spec
from longmix_resampling import is_number, one_of

OBSERVED = "(any outcome)"  # the column that stands for all outcomes while the design is learned
NU_RANGE = (1.0, 200.0)


def _distribution(given: Any) -> str:
    return one_of("distribution", given, ("t", "gaussian", "huber"))


def _covariance(given: Any) -> str | None:
    return None if given is None else one_of("covariance", given, ("full", "block", "diagonal"))


def _varying(given: Any) -> tuple[str, ...]:
    parts = given if isinstance(given, list | tuple | set) else [given] * (given is not None)
    return tuple(sorted({one_of("varying", part, ("random", "residual")) for part in parts}))


@attrs.frozen(eq=False)
class Options:
    """The arguments of `growth_mixture` that define the model."""

    formula: str
    distribution: str = attrs.field(default="t", converter=_distribution)
    nu: float | None = None
    covariance: str | None = attrs.field(default=None, converter=_covariance)
    varying: tuple[str, ...] = attrs.field(default=(), converter=_varying)
    common: str | None = None
    membership: str | None = None
    reference: Mapping[str, Any] | None = None
    structures: Mapping[str, CovarianceStructure] | None = None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise LongmixError(
                "The formula must be text such as 'y ~ t + (1 + t | id)'. Give it first, and the "
                "table second."
            )
        if self.nu is not None and self.distribution != "t":
            raise LongmixError("nu= is the t distribution's. Remove it, or use distribution='t'.")
        if self.nu is not None and not (is_number(self.nu) and 0 < self.nu <= 1e6):
            raise LongmixError(f"nu={self.nu!r} is not valid. Give a number above 0, up to 1e6.")


@attrs.frozen(eq=False)
class Parsed:
    """The formulas, read and checked."""

    outcomes: Mapping[str, Terms]
    model: Model
    """Of the right side. Its predictor `membership` gives the covariates of class."""
    person: tuple[str, ...]
    common: frozenset[frozenset[str]]
    """The factors of each term that all classes share; the intercept's is {"1"}."""


def _right_side(argument: str, text: Any) -> tuple[str, Model]:
    sides = split(tidy(text), "~") if isinstance(text, str) else []
    if len(sides) != 2 or sides[0] or not sides[1]:
        raise LongmixError(f"{argument}={text!r} must be a one-sided formula, such as '~ sex'.")
    model = Model.of(Spec(f"`{OBSERVED}` ~ {sides[1]}"))
    formula = model.formula
    if formula.random or formula.serial or formula.offsets or formula.terms:
        raise LongmixError(f"{argument}='{text}' takes fixed effects only. Remove its other terms.")
    return sides[1], model


def factors_of(term: Any) -> frozenset[str]:
    """What identifies one of formulaic's terms, in whatever order it was written."""
    return frozenset(factor.expr for factor in term.factors)


def _refuse_unsupported(model: Model) -> None:
    for call in model.formula.terms:
        raise LongmixError(
            f"A mixture cannot take the term {call.label}. For a curved trajectory use fixed "
            "terms, such as bs(t, df=4) or poly(t, 2)."
        )
    for term in model.formula.random:
        if term.variance:
            raise LongmixError(
                f"A mixture cannot share the variance of {term.label}. Remove variance=."
            )


def _person(model: Model) -> tuple[str, ...]:
    random = [term.group for term in model.formula.random]
    groups = [*random, *(term.group for term in model.formula.serial)]
    if not groups:
        raise LongmixError(
            "The formula does not say which rows are one person's. Add (1 + t | id) for random "
            "effects, or (0 | id) for none."
        )
    person = random[0] if random else min(groups, key=len)
    if any(set(group) != set(person) for group in random) or any(
        not set(person) <= set(group) for group in groups
    ):
        raise LongmixError(
            "A mixture classifies the levels of one grouping, but the formula has "
            f"{quoted(dict.fromkeys(':'.join(group) for group in groups))}. Give every random "
            "term the same one, and every serial term that one or its cells, such as id:day."
        )
    return person


def parse(options: Options) -> Parsed:
    sides = split(tidy(options.formula), "~")
    if len(sides) != 2 or not all(sides) or not all(split(sides[0], r"\+")):
        raise LongmixError(
            f"The formula '{options.formula}' needs one '~' with terms on both sides, as in "
            "y1 + y2 ~ t + (1 + t | id)."
        )
    left = [Model.of(Spec(f"{text} ~ 1")).formula for text in split(sides[0], r"\+")]
    outcomes = {formula.response_name: formula.response for formula in left}
    if len(outcomes) < len(left):
        raise LongmixError(f"'{sides[0]}' names an outcome twice. Keep one of them.")
    if any(formula.derived or formula.response_call for formula in left):
        raise LongmixError(
            f"'{sides[0]}' cannot be a mixture's outcome. Use numeric columns, or transforms such "
            "as np.log(y)."
        )

    right, common = sides[1], set()
    if options.common is not None:
        text, shared = _right_side("common", options.common)
        common = {factors_of(term) for term in shared.formula.fixed.parsed()}
        pieces = split(text, r"\+")
        if "1" not in pieces:  # the intercept is common only where it is written
            common.discard(frozenset("1"))
        right = " + ".join([right, *(piece for piece in pieces if piece not in ("0", "1"))])
    given = {"reference": options.reference, "structures": options.structures, "method": "ml"}
    model = Model.of(Spec.of(f"`{OBSERVED}` ~ {right}", given))
    _refuse_unsupported(model)
    person = _person(model)

    random = tuple(
        term
        for term in model.formula.random
        if (term.effects.variables or term.effects.intercept)
        and (term.effects.plain or len(term.effects.parsed()))
    )
    if not random and (options.covariance or "random" in options.varying):
        argument = "covariance=" if options.covariance else "varying='random'"
        raise LongmixError(f"{argument} needs random effects. Remove it, or add some.")
    if options.covariance in ("full", "block") and any(term.diagonal for term in random):
        raise LongmixError(
            f"'||' asks for no correlations, but covariance='{options.covariance}' for some. "
            "Use a single bar, or leave covariance= out."
        )
    model = attrs.evolve(model, formula=attrs.evolve(model.formula, random=random))
    if options.membership is not None:
        own = _right_side("membership", options.membership)[1]
        predictors = {"membership": own.formula.fixed}
        model = attrs.evolve(model, predictors=predictors, derived=(*model.derived, *own.derived))
    for name, terms in outcomes.items():
        if terms.plain and terms.variables[0] in model.needed(fitting=False):
            raise LongmixError(
                f"The outcome '{name}' is also a predictor. Remove it from one of the two."
            )
    return Parsed(outcomes, model, person, frozenset(common))
