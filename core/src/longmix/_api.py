"""The functions that most users need."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import attrs
import pandas as pd

from longmix import registry
from longmix.design import build
from longmix.errors import LongmixError
from longmix.interfaces import (
    Approximation,
    CovarianceStructure,
    Family,
    ModelKind,
    Penalty,
    RandomKind,
)
from longmix.results import Fit, fit_or_replace
from longmix.spec import Model, Spec, approximations


def fit(
    formula: str,
    data: Any,
    *,
    family: str | Family = "gaussian",
    link: str | None = None,
    method: str | None = None,
    approximation: str | Approximation | None = None,
    penalty: str | Penalty | None = None,
    weights: str | None = None,
    dispersion: str | None = None,
    reference: Mapping[str, Any] | None = None,
    cluster: str | None = None,
    se: bool = True,
    route: str | None = None,
    max_iterations: int = 200,
    structures: Mapping[str, CovarianceStructure] | None = None,
    plugins: Iterable[str] | None = None,
    **more: Any,
) -> Fit:
    """Fit a model to a pandas, polars or pyarrow table, whose rows may be in any order.

    Args:
        formula: such as "y ~ t + (1 + t | id) + ar1(t | id)".
        data: the table. It is never changed. A row that lacks a value the model needs is dropped.
        family: like any plugin, a name, a call in a string, or an instance.
        link: by default the family's first.
        method: "reml" (the default for a Gaussian model with the identity link) or "ml".
        approximation: how latent terms are integrated out; `capabilities` lists the choices.
            Where the default breaks down another takes its place, and a warning names it.
        penalty: on the coefficients.
        weights: a column. A Gaussian residual's variance is divided by it; 0 leaves a row out.
        dispersion: a formula, such as "~ site", for the log residual SD.
        reference: the reference level of factors, such as {"arm": "placebo"}.
        cluster: the column of the primary id; by default the outermost grouping.
        se: False skips standard errors.
        route: "cross-products", "visit-patterns", "state-space" or "dense" forces that route.
        max_iterations: of the optimizer, from each start and in each round of refinement.
        structures: CovarianceStructure instances, under the names that the formula gives them.
        plugins: the only plugins that this fit may use.
        more: formulas for a family's further predictors, and the arguments that plugins own.

    Raises:
        LongmixError: naming what is wrong with the input, and the way out.
    """
    options = {
        "family": family,
        "link": link,
        "method": method,
        "approximation": approximation,
        "penalty": penalty,
        "weights": weights,
        "dispersion": dispersion,
        "reference": reference,
        "cluster": cluster,
        "se": se,
        "route": route,
        "max_iterations": max_iterations,
        "structures": structures,
    }
    names = [plugins] if isinstance(plugins, str) else plugins
    with contextlib.nullcontext() if names is None else registry.only(*names):
        return fit_or_replace(build(Model.of(Spec.of(formula, options | more)), data))


def compare(first: Fit, second: Fit, **options: Any) -> Any:
    """The likelihood-ratio test of two nested fits."""
    return registry.get("inference", "compare")(first, second, **options)


def diagnose_approximation(fit: Fit, **options: Any) -> Any:
    """Estimate the error of a fit's approximation on its data, and say what to use instead."""
    return registry.get("inference", "diagnose_approximation")(fit, **options)


def compare_approximations(
    formula: str, data: Any, approximations: Iterable[Any] | None = None, **options: Any
) -> pd.DataFrame:
    """Estimates, likelihoods and times of one model, with a column for each approximation.

    By default these are all that can fit it. `options` are those of `fit`.
    """
    provider = registry.get("inference", "compare_approximations")
    return provider(formula, data, approximations, **options)


def _loaded(kind: str) -> dict[str, Any]:
    """Each selected plugin that works with its default options."""
    loaded = {}
    for name in registry.names(kind):
        with contextlib.suppress(LongmixError):
            loaded[name] = registry.resolve(kind, name)[1]
    return loaded


def _families() -> dict[str, Family]:
    """Each family, and those that response terms make of them, as in "censored gaussian"."""
    families = _loaded("family")
    for term, (name, family) in itertools.product(registry.names("response"), [*families.items()]):
        with contextlib.suppress(LongmixError):
            if (wrapped := registry.get("response", term).family(family)) != family:
                families[f"{term} {name}"] = wrapped
    return families


def capabilities() -> pd.DataFrame:
    """The combinations that can be fitted, one to a row, as the installed plugins declare them.

    `default` marks the approximation that a fit uses when none is named. `inference` and
    `prediction` list what its fits support.
    """
    structures = {"none": ()} | {name: (s,) for name, s in _loaded("structure").items()}
    engines = list(approximations())
    providers = {
        "kenward-roger": ("df", "kenward-roger"),
        "likelihood-ratio": ("inference", "compare"),
    }
    lacking = {use for use, (kind, name) in providers.items() if name not in registry.names(kind)}
    rows = []
    for name, family in _families().items():
        choices = family.links, ("reml", "ml"), get_args(RandomKind), structures
        for link, method, random, serial in itertools.product(*choices):
            kind = ModelKind(attrs.evolve(family, link=link), method, random, structures[serial])
            working = [item for item in engines if kind.refusal(item[1]) is None]
            working.sort(key=lambda item: -kind.priority(*item))
            for rank, (engine, approximation) in enumerate(working):
                default = not rank and kind.priority(engine, approximation) >= 0
                inference = [use for use in approximation.inference if use not in lacking]
                uses = map(", ".join, (inference, approximation.prediction))
                rows.append((name, link, random, serial, method, engine, default, *uses))
    columns = ["family", "link", "random", "serial", "method", "approximation", "default"]
    return pd.DataFrame(rows, columns=[*columns, "inference", "prediction"])
