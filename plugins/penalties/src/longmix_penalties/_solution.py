"""Penalized coefficients, with all else as the approximation gives it at those coefficients."""

from collections.abc import Mapping
from typing import Any, Self

import attrs
import numpy as np

from longmix.design import Design
from longmix.interfaces import Solution
from longmix.parameters import Floats
from longmix.solver import Posterior, Solver


@attrs.define(eq=False, slots=False, kw_only=True)
class PenalizedSolution(Solution):
    inner: Solution
    df: float
    covariance: Floats | None = None
    """Of the coefficients of a relaxed refit; None where they are shrunk."""

    @classmethod
    def of(cls, inner: Solution, coef: Floats, df: float, covariance: Floats | None = None) -> Self:
        shared = {name: getattr(inner, name) for name in attrs.fields_dict(Solution)}  # type: ignore[type-abstract]
        own: dict[str, Any] = {"coef": coef, "default_df": None}
        return cls(**(shared | own), inner=inner, df=df, covariance=covariance)

    @property
    def coef_df(self) -> float:
        return self.df

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters

    @property
    def sigma(self) -> float:
        return self.inner.sigma

    def vcov(self) -> Floats:
        unknown = self.covariance is None
        return np.full((len(self.coef),) * 2, np.nan) if unknown else self.covariance  # type: ignore[return-value]

    def theta_vcov(self) -> Floats:
        return np.full((len(self.theta),) * 2, np.nan)

    def posterior(self) -> Posterior:
        return self.inner.posterior()

    def whitened_residuals(self) -> Floats:
        return self.inner.whitened_residuals()

    def arguments(self, design: Design) -> dict[str, Any]:
        return self.inner.arguments(design)

    def log_likelihood(self, solver: Solver, eta: Floats) -> float:
        return self.inner.log_likelihood(solver, eta)

    def undetermined(self) -> Floats:
        return self.inner.undetermined()

    def breakdown(self) -> str | None:
        return self.inner.breakdown()

    def warnings(self) -> list[str]:
        return self.inner.warnings()

    def history(self) -> Mapping[str, Any]:
        return self.inner.history()
