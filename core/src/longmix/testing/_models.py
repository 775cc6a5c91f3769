"""Simulated models for the plugins that need one, made of the core alone."""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from longmix._api import fit
from longmix.design import Design, build
from longmix.interfaces import Family, Response
from longmix.parameters import Floats
from longmix.results import Fit
from longmix.simulation import simulate_panel
from longmix.spec import Model, Spec

SLOPE, SD = 0.3, 0.5


@attrs.frozen
class Counts(Family):
    """Poisson with the log link."""

    links: ClassVar = ("log",)
    exponential_dispersion: ClassVar = True

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        return {"0 or more": response.values >= 0}

    def log_density(self, response: Response, eta: Floats) -> Floats:
        return response.values * eta - np.exp(eta) - special.gammaln(response.values + 1)

    def derivatives(self, response: Response, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return response.values - np.exp(eta), -np.exp(eta), -np.exp(eta)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def variance(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def sample(self, rng: np.random.Generator, eta: Floats) -> Floats:
        return rng.poisson(np.exp(eta)).astype(float)

    def log_cdf(self, values: Floats, eta: Floats) -> Floats:
        below = special.gammaincc(np.floor(np.maximum(values, 0)) + 1, np.exp(eta))
        with np.errstate(divide="ignore"):
            return np.log(below * (values >= 0))


@attrs.frozen(eq=False)
class Example:
    """A call of `longmix.fit`."""

    formula: str
    data: Any
    options: Mapping[str, Any]

    def __str__(self) -> str:
        counts = isinstance(self.options.get("family"), Counts)
        return f"{'Poisson ' * counts}{self.formula}"

    def design(self) -> Design:
        return build(Model.of(Spec.of(self.formula, self.options)), self.data)

    def fit(self, **more: Any) -> Fit:
        return fit(self.formula, self.data, **{**self.options, **more})


def panel(
    rng: np.random.Generator,
    subjects: int,
    family: str | Family = "gaussian",
    intercept: float = 1.0,
    sd: float = SD,
) -> pd.DataFrame:
    """Six rows a subject from y ~ x + (1 | id)."""
    coef = {"Intercept": intercept, "time": 0.0, "treated": 0.0, "x": SLOPE}
    return simulate_panel(subjects, family=family, coef=coef, intercept_sd=sd, seed=rng)
