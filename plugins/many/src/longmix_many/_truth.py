"""The model from which a study is simulated: a fit's estimates, or assumed values."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from longmix import Fit, LongmixError, prediction
from longmix.design import Design, RandomBlock, build
from longmix.errors import quoted, suggestion
from longmix.parameters import Floats, ParameterSet, root_of
from longmix.prediction import Estimates, Predictor, Serial
from longmix.solver import Covariance, Process
from longmix.spec import Model, is_linear
from longmix_many._engine import with_column
from longmix_many._many import predictors, stand_in
from longmix_resampling import is_number

STAND_INS = ((0.0, 1.0), (1.0, 2.0), (0.25, 0.75))  # one pair suits each family's support


def planned_design(model: Model, data: Any) -> Design:
    """On every row of a table that needs no response."""
    name, refusals = stand_in(model), []
    table = predictors(model, data, name)
    for values in STAND_INS:
        try:
            return build(model, with_column(table, name, np.resize(values, len(table))))
        except LongmixError as error:
            refusals.append(error)
    raise refusals[0]


class _Assumptions:
    """Hands out each assumed parameter, and notes the ones that are missing or were never used."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        self.given = dict(given)
        self.missing: list[tuple[str, str]] = []
        self.places: dict[str, list[str]] = {}
        self.used: set[Any] = set()

    def get(self, place: tuple[str, ...], name: str, fitted: Any) -> Any:
        """`place` holds the term's label, then any other name for it. `fitted` may be None."""
        self.places.setdefault(name, []).append(place[0])
        for key in (*((own, name) for own in place), name):
            if key in self.given:
                self.used.add(key)
                return self.given[key]
        if fitted is None:
            self.missing.append((place[0], name))
        return fitted

    def number(self, place: tuple[str, ...], name: str, fitted: Any, low: float = 0.0) -> Any:
        """An SD or, from -1 on, a correlation; in the shape of the fitted ones."""
        if (value := self.get(place, name, fitted)) is fitted:
            return 1.0 if value is None else value
        high = 1 if low else np.inf
        if not all(is_number(x) and low <= x <= high for x in np.ravel(value).tolist()):
            wanted = "a correlation from -1 to 1" if low else "a number from 0"
            raise LongmixError(f"parameters gives '{name}' as {value!r}. Give {wanted}.")
        return value

    def check(self) -> None:
        known = list(self.places)
        for key in self.given:
            if key not in self.used:
                raise LongmixError(
                    f"The model has no parameter {key!r}.{suggestion(str(key), known)} It has "
                    f"{quoted(known, 20)}."
                )
            if len(terms := set(self.places.get(key, ()))) > 1:
                raise LongmixError(
                    f"'{key}' is a parameter of each of {quoted(sorted(terms))}. Say which, as in "
                    f"parameters={{{(min(terms), key)!r}: ...}}."
                )
        if self.missing:
            keys = [n if len(self.places[n]) == 1 else (term, n) for term, n in self.missing]
            raise LongmixError(
                f"parameters= lacks a value for {', '.join(map(repr, keys))}. Give each one, or "
                "pass a fit in place of the formula."
            )


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    try:
        return np.broadcast_to(np.asarray(value, float), shape)
    except ValueError as error:
        raise LongmixError(
            f"parameters gives '{name}' the shape {np.shape(value)}. Give one number, or {shape}."
        ) from error


def _root(block: RandomBlock, fitted: Floats | None, assumed: _Assumptions) -> Floats:
    """A correlation that is not given stays as fitted, or is 0."""
    names, place = block.effects.names, (block.term.label, block.grouping.name)
    covariance = np.eye(len(names)) if fitted is None else fitted @ fitted.T
    sd = np.sqrt(covariance.diagonal())
    correlation = covariance / np.where(np.outer(sd, sd) > 0, np.outer(sd, sd), 1)
    np.fill_diagonal(correlation, 1)
    for a, name in enumerate(names):
        key = f"sd({block.term.variance or name})"
        sd[a] = _shaped(assumed.number(place, key, None if fitted is None else sd[a]), (), key)
        for b in range(0 if block.term.diagonal else a):
            key = f"cor({names[b]}, {name})"
            value = assumed.number(place, key, correlation[a, b], low=-1)
            correlation[a, b] = correlation[b, a] = _shaped(value, (), key)
    if np.linalg.eigvalsh(correlation)[0] < -1e-8:
        raise LongmixError(
            f"The correlations of {place[0]} contradict each other. Give smaller ones."
        )
    root = root_of(correlation * np.outer(sd, sd))
    return np.pad(root, ((0, 0), (0, len(names) - root.shape[1])))


def _values(
    declared: ParameterSet, place: tuple[str, ...], fitted: Any, assumed: _Assumptions
) -> dict[str, Any]:
    """A plugin's keyword arguments, with the assumed ones checked against what it declares."""
    own = {name: assumed.get(place, name, fitted and fitted[name]) for name in declared.free}
    changed = {k: v for k, v in own.items() if v is not None and not (fitted and v is fitted[k])}
    values = declared.values(declared.coordinates(changed)[None])[0]
    return values | {name: own[name] for name in own if fitted and name not in changed}


def _serial(process: Process, fitted: Serial | None, assumed: _Assumptions) -> Serial:
    place, shape = (process.label,), (process.strata, process.scale.size // process.strata)
    sd = _shaped(assumed.number(place, "sd", fitted and fitted.sd), shape, "sd")
    strata = fitted.parameters if fitted else [None] * process.strata
    return Serial(
        sd,
        process.block.times.visits if process.heterogeneous else None,
        [_values(process.shape, place, own, assumed) for own in strata],
        process.residual,
    )


def _coefficients(design: Design, fitted: Estimates | None, given: Mapping[str, Any]) -> Floats:
    names = [design.fixed.names[j] for j in design.basis.kept]
    coef = np.zeros(len(names)) if fitted is None else fitted.coef.copy()
    for name, value in given.items():
        if name not in names:
            raise LongmixError(
                f"coef= names '{name}', which is not an estimable coefficient."
                f"{suggestion(str(name), names)} They are {quoted(names, 20)}."
            )
        if not is_number(value):
            raise LongmixError(f"coef= gives '{name}' as {value!r}. Give a finite number.")
        coef[names.index(name)] = value
    if fitted is None and (missing := [name for name in names if name not in given]):
        raise LongmixError(f"coef= lacks a value for {quoted(missing, 20)}. Give each, if only 0.")
    return coef


def _arguments(fitted: Any, assumed: Mapping[str, Any], design: Design) -> dict[str, Any]:
    """The family's keyword arguments on some rows."""
    family, columns = design.model.family, design.response.columns
    own = {key: columns[key] for key in family.row_arguments if key in columns}
    if design.weights is not None:
        own = family.weighted(design.weights, own | dict(assumed)) or own
    if fitted is None:
        return dict(assumed) | own
    return fitted(design) | {key: own.get(key, value) for key, value in assumed.items()}


@attrs.frozen(eq=False)
class Truth:
    predictor: Predictor
    family_parameters: Mapping[str, Any]

    @classmethod
    def of(cls, design: Design, fit: Fit | None, coef: Any, parameters: Any) -> Truth:
        """What `coef` and `parameters` do not give comes from the fit."""
        for name, given in (("coef", coef), ("parameters", parameters)):
            if not (given is None or hasattr(given, "items")):
                raise LongmixError(f"{name}={given!r} is not valid. Give a dict of values by name.")
        bounded = design.model.response_term and not design.model.family.row_arguments
        special = design.spanning or design.predictors or design.model.family.shares_scale
        if fit is None and (special or bounded):
            raise LongmixError(
                "Smooths, censoring, a subject's scale and formulas such as dispersion= cannot be "
                "assumed. Fit the model to pilot or simulated data, and pass that fit."
            )
        fitted, family = fit.predictor.estimates if fit else None, design.model.family
        assumed = _Assumptions({} if parameters is None else parameters)
        linear = fitted.linear if fitted else is_linear(family)
        covariance = Covariance(design, residual=linear)
        random = {
            b.term.label: _root(b, fitted.random[b.term.label] if fitted else None, assumed)
            for b in design.random
        }
        serial = {
            process.label: _serial(
                process, fitted.serial[process.label] if fitted else None, assumed
            )
            for process in covariance.processes
        }
        noise, arguments = None, None
        if covariance.noise:
            name = "sd(nugget)" if any(b.term.nugget for b in design.serial) else "sigma"
            value = assumed.number(("residual",), name, fitted.noise if fitted else None)
            noise = _shaped(value, (covariance.noise.size,), name)
        known, changed = fit.family_parameters if fit else {}, {}
        if not linear and not design.predictors:
            declared = ParameterSet(family.parameters(design.response))
            old = fitted.arguments_on(design) if fitted else None
            values = _values(declared, ("family",), old, assumed)
            changed = {k: v for k, v in values.items() if not fit or k in assumed.given}
        if not linear:
            arguments = functools.partial(_arguments, fitted and fitted.arguments, changed)
        assumed.check()
        estimates = Estimates(
            _coefficients(design, fitted, {} if coef is None else dict(coef.items())),
            random,
            serial,
            noise,
            fitted.dispersion if fitted else None,
            arguments,
        )
        return cls(Predictor(design, estimates, lambda: None), known | changed)

    def simulate(self, rows: Any, draws: int, rng: np.random.Generator) -> Floats:
        """(rows, draws), with new random effects, serial terms and noise in each draw."""
        options = draws, rng, rows, False, self.family_parameters
        return prediction.simulate(self.predictor, *options).to_numpy()
