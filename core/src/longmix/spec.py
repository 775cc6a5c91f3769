"""A model's options, and which combinations of them work."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args

import attrs

from longmix import _formula, registry
from longmix.errors import LongmixError, listing, quoted, suggestion
from longmix.interfaces import (
    Approximation,
    CovarianceStructure,
    Family,
    ModelKind,
    Penalty,
    ResponseTerm,
)
from longmix.terms import Term

if TYPE_CHECKING:
    from longmix.design import Design

Route = Literal["cross-products", "visit-patterns", "state-space", "dense"]
ROUTES: tuple[Route, ...] = get_args(Route)
_ROUTE_SPELLINGS = {"patterns": "visit-patterns", "dense-blocks": "dense"}


@attrs.frozen(eq=False)
class Spec:
    """Everything that defines a model except its data. Folds and bootstraps rebuild from it."""

    formula: str
    family: str | Family = "gaussian"
    link: str | None = None
    method: str | None = None
    approximation: str | Approximation | None = None
    penalty: str | Penalty | None = None
    weights: str | None = None
    reference: Mapping[str, Any] = attrs.field(factory=dict)
    cluster: str | None = None
    se: bool = True
    route: str | None = None
    max_iterations: int = 200
    structures: Mapping[str, CovarianceStructure] = attrs.field(factory=dict)
    predictors: Mapping[str, str] = attrs.field(factory=dict)
    """The formulas of a family's further predictors, such as `dispersion`."""
    options: Mapping[str, Any] = attrs.field(factory=dict)
    """The arguments that plugins own, such as `tune`."""

    def __attrs_post_init__(self) -> None:
        for name, (valid, wanted) in _EXPECTED.items():
            if not isinstance(value := getattr(self, name), valid):
                raise LongmixError(f"{name}={_brief(value)} is not valid. Give {wanted}.")
        if self.max_iterations < 0:
            raise LongmixError(f"max_iterations={self.max_iterations} is negative. Give 0 or more.")

    @classmethod
    def of(cls, formula: str, options: Mapping[str, Any]) -> Spec:
        """From the arguments of `fit`. Those that no plugin owns may be a family's predictors."""
        given = {key: value for key, value in options.items() if value is not None}
        known = {key: given.pop(key) for key in OPTIONS if key in given}
        owned = {key for key in options if key not in OPTIONS and registry.exists("option", key)}
        known["options"] = {key: given.pop(key) for key in sorted(owned) if key in given}
        copies: dict[str, Any] = {
            key: dict(value) for key, value in known.items() if isinstance(value, Mapping)
        }
        unknown: dict[str, Any] = {
            key: None
            for key in options
            if key not in (*OPTIONS, *owned, "dispersion") and not registry.known("predictor", key)
        }
        return cls(formula, **(known | copies), predictors=unknown | given)

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments with which `fit` gives this Spec."""
        return {key: getattr(self, key) for key in OPTIONS} | {**self.predictors, **self.options}


OPTIONS = tuple(
    name for name in attrs.fields_dict(Spec) if name not in ("formula", "predictors", "options")
)
_TEXT = (str, type(None))
_EXPECTED: dict[str, tuple[Any, str]] = {
    "formula": (str, "text such as 'y ~ x + (1 | id)' first, and the table second"),
    "link": (_TEXT, "the name of a link"),
    "method": (_TEXT, "'reml' or 'ml'"),
    "weights": (_TEXT, "the name of a column"),
    "reference": (dict, "a dict such as {'arm': 'placebo'}"),
    "cluster": (_TEXT, "the name of a column"),
    "se": (bool, "True or False"),
    "route": (_TEXT, f"one of {quoted(ROUTES)}"),
    "max_iterations": (numbers.Integral, "a whole number"),
    "structures": (dict, "a dict from names in the formula to CovarianceStructure instances"),
}


def _brief(value: Any) -> str:
    return (
        repr(value) if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
    )


@attrs.frozen(eq=False)
class Model:
    """A Spec with its formula read and its plugins found."""

    spec: Spec
    formula: _formula.Formula
    family_name: str
    family: Family
    method: Literal["reml", "ml"]
    structures: tuple[CovarianceStructure, ...]
    penalty: Penalty | None
    predictors: Mapping[str, _formula.Terms]
    derived: tuple[_formula.Derived, ...]
    route: Route | None
    terms: tuple[Term, ...] = ()
    response_term: ResponseTerm | None = attrs.field(default=None, kw_only=True)
    response_arguments: Mapping[str, _formula.Terms | float] = attrs.field(
        factory=dict, kw_only=True
    )

    @classmethod
    def of(cls, spec: Spec) -> Model:
        name, family = _family(spec)
        predictors: dict[str, _formula.Terms] = {}
        derived: list[_formula.Derived] = []
        for key, text in spec.predictors.items():
            if key not in family.predictors and registry.known("predictor", key):
                family = registry.get("predictor", key)(family)  # one that has this predictor
            if key not in family.predictors:
                choices = [*OPTIONS, *family.predictors, "plugins"]
                choices += [other for other in registry.names("predictor") if other not in choices]
                choices += [owned for owned in registry.names("option") if owned not in OPTIONS]
                raise LongmixError(
                    f"There is no argument '{key}' for the {name} "
                    f"family.{suggestion(key, choices)} The arguments are {listing(choices, 30)}."
                )
            if not isinstance(text, str):
                raise LongmixError(
                    f"{key}={_brief(text)} is not valid. Give a formula such as '~ group'."
                )
            predictors[key], more = _formula.parse_predictor(key, text)
            derived += more
        formula = _formula.parse(spec.formula)
        term, arguments = _response_term(formula)
        family = family if term is None else term.family(family)
        penalty = None if spec.penalty is None else registry.resolve("penalty", spec.penalty)[1]
        method = (spec.method or ("reml" if is_linear(family) and not penalty else "ml")).lower()
        if method not in ("reml", "ml"):
            raise LongmixError(f"method='{spec.method}' is not known. Use 'reml' or 'ml'.")
        return cls(
            spec,
            formula,
            name,
            family,
            "reml" if method == "reml" else "ml",
            _structures(spec, formula),
            penalty,
            predictors,
            (*formula.derived, *derived),
            _route(spec.route),
            tuple(
                registry.create(registry.get("term", call.function), call.label, (), call.options)
                for call in formula.terms
            ),
            response_term=term,
            response_arguments=arguments,
        )

    @property
    def response_sources(self) -> list[str]:
        """The columns that a response term reads."""
        given = self.response_arguments.values()
        return [name for argument in given for name in getattr(argument, "variables", ())]

    @property
    def columns(self) -> list[str]:
        """The columns of the user's table that the model reads."""
        derived = {column.name for column in self.derived}
        sources = [name for column in self.derived for name in column.variables]
        if self.response_term is not None:
            derived.add(self.formula.response_name)
            sources += self.response_sources
        return [name for name in dict.fromkeys([*self.needed(), *sources]) if name not in derived]

    def needed(self, *, fitting: bool = True) -> list[str]:
        """The columns, derived ones included, without which a row cannot be fitted or predicted."""
        names = [
            *self.formula.predictors,
            *(n for terms in self.predictors.values() for n in terms.variables),
        ]
        if fitting:
            names = [
                *self.formula.response.variables,
                *names,
                *filter(None, (self.spec.weights, self.spec.cluster)),
            ]
        return list(dict.fromkeys(names))


def is_linear(family: Family) -> bool:
    """Whether this is the Gaussian with the identity link, whose likelihood has a closed form."""
    return type(family) is registry.get("family", "gaussian") and family.link == "identity"


def _family(spec: Spec) -> tuple[str, Family]:
    name, family = registry.resolve("family", spec.family)
    link = spec.link or family.link
    if link not in family.links:
        raise LongmixError(
            f"The {name} family has no link '{link}'. Choose from {quoted(family.links, 30)}."
        )
    return name, family if link == family.link else attrs.evolve(family, link=link)


def _response_term(
    formula: _formula.Formula,
) -> tuple[ResponseTerm | None, dict[str, _formula.Terms | float]]:
    """The plugin of the call on the left side, and the call's arguments by name."""
    if (call := formula.response_call) is None:
        return None, {}
    term = registry.get("response", call.function)
    signature = inspect.signature(term.response)
    try:
        return term, dict(signature.bind(*call.arguments, **call.keywords).arguments)
    except TypeError as error:
        raise LongmixError(
            f"{formula.response_name} cannot be read: {error}. Write "
            f"{call.function}({', '.join(signature.parameters)})."
        ) from error


def _structures(spec: Spec, formula: _formula.Formula) -> tuple[CovarianceStructure, ...]:
    used = [term.structure for term in formula.serial]
    for name, structure in spec.structures.items():
        if name not in used or not isinstance(structure, CovarianceStructure):
            raise LongmixError(
                f"structures['{name}'] must be a CovarianceStructure instance that the formula "
                f"uses, as in y ~ x + {name}(t | id)."
            )
    return tuple(
        registry.create(
            spec.structures.get(name) or registry.get("structure", name), name, (), term.options
        )
        for name, term in zip(used, formula.serial, strict=True)
    )


def _route(given: str | None) -> Route | None:
    if given is None:
        return None
    name = given.lower().replace("_", "-").replace(" ", "-")
    for route in ROUTES:
        if route == _ROUTE_SPELLINGS.get(name, name):
            return route
    raise LongmixError(
        f"route='{given}' is not known. Choose from {quoted(ROUTES)}, or leave it out."
    )


def approximations() -> Iterator[tuple[str, Approximation]]:
    """Every selected approximation that loads, with its default options."""
    for name in registry.names("approximation"):
        try:
            yield registry.resolve("approximation", name)
        except LongmixError:
            continue  # a broken plugin fails where it is asked for by name


def stand_ins(design: Design) -> list[str]:
    """The approximations that may replace a default that has broken down, the best first."""
    working = [item for item in approximations() if design.kind.refusal(item[1]) is None]
    ranks = {name: approximation.stand_in(design) for name, approximation in working}
    return sorted(filter(ranks.get, ranks), key=ranks.__getitem__, reverse=True)


def choose_approximation(
    given: str | Approximation | None, kind: ModelKind
) -> tuple[str, Approximation]:
    """The requested approximation, or the default; a refusal lists those that would work."""
    if given is None and is_linear(kind.family):
        given = "exact"
    if given is not None:
        name, approximation = registry.resolve("approximation", given)
        reason = kind.refusal(approximation)
        if reason is None:
            return name, approximation
        problem = f"The approximation '{name}' cannot fit this model: {reason}."
        if kind.spanning:
            problem += f" All subjects share {listing(kind.spanning)}, as they do a crossed effect."
    else:
        for name in registry.names("approximation"):
            registry.get("approximation", name)  # a broken one might have been the default
        problem = "No installed approximation fits this model by default."
    working = {name: other for name, other in approximations() if kind.refusal(other) is None}
    defaults = [item for item in working.items() if kind.priority(*item) >= 0]
    if given is None and defaults:
        return max(defaults, key=lambda item: kind.priority(*item))
    remedy = (
        f"Pass approximation= one of {quoted(working, 30)}."
        if working
        else "None that is installed can."
    )
    raise LongmixError(
        f"{problem} {remedy} longmix.capabilities() lists the combinations that work."
    )
