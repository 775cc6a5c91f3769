"""The fitted model."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas as pd

from longmix import archive, prediction, registry
from longmix.design import Design
from longmix.errors import LongmixError, check_share, counted, quoted
from longmix.interfaces import Approximation, Detail, Solution
from longmix.parameters import Floats
from longmix.results import _tables
from longmix.results._warnings import warnings_of
from longmix.solver import Posterior, single_threaded_blas
lazy from longmix.results._estimate import estimate, fit_design, procedures
lazy from longmix.results._saving import save
lazy from longmix.results._summary import summarize

if TYPE_CHECKING:
    from longmix.results._summary import Summary


@attrs.frozen(eq=False, slots=False, repr=False)
class Fit:
    """Estimates. Tables and row outputs are computed when first asked for."""

    design: Design
    solution: Solution
    approximation: str
    engine: Approximation
    converged: bool
    iterations: int
    coordinates: Floats
    """Where the engine's objective has its optimum."""
    details: Mapping[str, Detail] = attrs.field(factory=dict, kw_only=True)
    """What tuning, screening and the like found, under the name of the argument that asked."""
    withheld: str = attrs.field(default="", kw_only=True)
    """Why there are no standard errors, where the user did not skip them; and the way out."""
    replaced: str = attrs.field(default="", kw_only=True)
    """Why the approximation is not the default, where the user did not choose it."""
    made_with: Mapping[str, str] | None = attrs.field(default=None, kw_only=True)
    """For a loaded fit, the `versions` in its file."""
    kept: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    """For a loaded fit, the history of its search; and if it was saved without its rows, what each
    provider of the kind `keep` took from them.
    """

    def __repr__(self) -> str:
        rows = counted(self.n_obs, "row")
        return f"<longmix.Fit {self.formula!r}: {rows}, loglik {self.loglik:.3f}>"

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    # The model ---------------------------------------------------------------------------------

    @property
    def formula(self) -> str:
        return self.design.model.spec.formula

    @property
    def method(self) -> str:
        return self.design.model.method

    @property
    def route(self) -> str:
        """How the solver eliminated each subject."""
        return self.solution.solver.route

    @property
    def versions(self) -> dict[str, str]:
        """Of longmix, and of each plugin that made this fit."""
        keys = [*archive.plugins_of(self.design.model), f"approximation.{self.approximation}"]
        return dict(self.made_with or archive.versions(keys))

    @property
    def n_obs(self) -> int:
        return self.design.n_obs

    @property
    def n_parameters(self) -> float:
        """Estimable coefficients (their effective number if penalized), and all others."""
        return self.solution.coef_df + self.solution.n_parameters

    # Likelihood --------------------------------------------------------------------------------

    @property
    def loglik(self) -> float:
        """With every constant; the restricted one under REML."""
        return self.solution.loglik

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """With the number of rows as the sample size."""
        return -2 * self.loglik + math.log(self.n_obs) * self.n_parameters

    # Coefficients ------------------------------------------------------------------------------

    def _by_name(self, values: Floats, name: str) -> pd.Series[float]:
        index, basis = self.design.fixed.index, self.design.basis
        if basis.rank < len(index):
            values, estimable = np.full(len(index), np.nan), values
            values[basis.kept] = estimable
        return pd.Series(values, index, name=name, copy=True)

    def _vcov(self) -> Floats:
        if self.design.model.spec.se:
            return self.solution.vcov()
        return np.full((self.design.basis.rank,) * 2, np.nan)

    @property
    def aliased(self) -> list[str]:
        """The columns that follow from earlier ones. Their coefficients are NaN."""
        return [self.design.fixed.names[j] for j in self.design.basis.aliased]

    @property
    def coef(self) -> pd.Series[float]:
        return self._by_name(self.solution.coef, "estimate")

    @property
    def se(self) -> pd.Series[float]:
        return self._by_name(np.sqrt(self._vcov().diagonal()), "se")

    @property
    def vcov(self) -> pd.DataFrame:
        index = self.design.fixed.index
        kept = index[self.design.basis.kept]
        return pd.DataFrame(self._vcov(), kept, kept).reindex(index=index, columns=index)

    def tidy(
        self, df: str | None = None, vcov: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each coefficient's estimate, se, df, statistic, p_value and interval (lower, upper).

        `df` names a method for degrees of freedom; Gaussian models default to "satterthwaite",
        and others use z. `vcov` names a covariance estimator in place of the model's; a
        robust one brings its own df.
        """
        check_share("level", level)
        size = self.design.basis.rank
        freedom, variance = np.full(size, np.inf), self._vcov().diagonal()
        if not self.design.model.spec.se:
            if df or vcov:
                raise LongmixError(
                    "df= and vcov= need standard errors. "
                    + (self.withheld or "Fit again without se=False.")
                )
            freedom = variance
        with single_threaded_blas():
            estimator = None if vcov is None else registry.get("vcov", vcov)
            if estimator is not None:
                variance = estimator(self).diagonal()
            if df is None and (own := getattr(estimator, "df", None)):
                freedom = own(self, np.eye(size))[0]
            elif self.design.model.spec.se and (method := df or self.solution.default_df):
                freedom, adjusted = registry.get("df", method)(self, np.eye(size))
                variance = adjusted if vcov is None else variance
        table = _tables.wald(self.solution.coef, np.sqrt(variance), freedom, level)
        index = self.design.fixed.index
        return table.set_axis(index[self.design.basis.kept]).reindex(index)

    def ratios(self, level: float = 0.95, vcov: str | None = None) -> pd.DataFrame:
        """Odds, rate or other ratios: exp(coef) as `ratio`, with `lower`, `upper` and `p_value`.

        They compare rows with the same latent terms. The columns' name says which kind they are.
        """
        family = self.design.model.family
        if family.ratio is None:
            raise LongmixError(
                f"With the {family.link} link, exp(coef) is no ratio. Use tidy(), or fit with the "
                "logit or log link."
            )
        own = len(self.design.fixed.parametric.names)  # a smooth's columns mean nothing singly
        table = self.tidy(vcov=vcov, level=level).iloc[:own].drop("Intercept", errors="ignore")
        return _tables.ratios(table).rename_axis(columns=family.ratio)

    # Covariance --------------------------------------------------------------------------------

    @property
    def sigma(self) -> float:
        """The residual SD of a Gaussian model; NaN where it is not a single number."""
        return self.solution.sigma

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or a correlation at its limit."""
        return self.solution.solver.covariance.singular(self.solution.theta)

    @functools.cached_property
    def _components(self) -> pd.DataFrame:
        with single_threaded_blas():
            return _tables.variance_components(self.solution, se=self.design.model.spec.se)

    @property
    def variance_components(self) -> pd.DataFrame:
        """Every covariance parameter on its natural scale: term, group, parameter, estimate, se."""
        return self._components.copy()

    @property
    def family_parameters(self) -> dict[str, float]:
        return dict(self.solution.family_parameters)

    @functools.cached_property
    def _solve(self) -> Callable[[], Posterior]:
        """Shared with `predictor`, which must not refer back to the fit and so keep it alive."""
        return functools.cache(self.solution.posterior)

    @property
    def posterior(self) -> Posterior:
        """The latent terms given the data, as the solver holds them."""
        with single_threaded_blas():
            return self._solve()

    @property
    def random_effects(self) -> pd.DataFrame:
        """group, level, term, estimate, and se: the SD of the prediction error."""
        with single_threaded_blas():
            return _tables.random_effects(self.posterior, se=self.design.model.spec.se)

    # Rows --------------------------------------------------------------------------------------

    def _by_row(self, values: Floats, name: str) -> pd.Series[float]:
        return pd.Series(self.design.align(values), self.design.table.index, name=name, copy=True)

    @functools.cached_property
    def _parts(self) -> dict[str, Floats]:
        parts = prediction.coefficient_parts(self.design, self.predictor.estimates.coef)
        with single_threaded_blas():
            latent = self.posterior.contributions()
        return parts | {label: part for label, part in latent.items() if label not in parts}

    @property
    def contributions(self) -> pd.DataFrame:
        """Each term's part of the linear predictor, row by row, serial residuals included."""
        parts = {name: self.design.align(part) for name, part in self._parts.items()}
        return pd.DataFrame(parts, self.design.table.index)

    @functools.cached_property
    def _fitted(self) -> Floats:
        residual = [p.label for p in self.solution.solver.covariance.processes if p.residual]
        eta = np.sum([part for name, part in self._parts.items() if name not in residual], axis=0)
        return self.design.model.family.mean(eta, **self.solution.arguments(self.design))

    @property
    def fitted(self) -> pd.Series[float]:
        """The mean given every latent term, except a serial term that is the residual."""
        return self._by_row(self._fitted, "fitted")

    @property
    def residuals(self) -> pd.Series[float]:
        """The response less `fitted`; their expected difference where the data only bound it."""
        term = self.design.model.response_term
        values = self.design.response.values if term is None else term.completed(self)
        return self._by_row(values - self._fitted, "residual")

    @property
    def whitened_residuals(self) -> pd.Series[float]:
        """Residuals that are uncorrelated, with a variance of 1, where the model holds."""
        term = self.design.model.response_term
        with single_threaded_blas():
            values = term.whitened_residuals(self) if term else self.solution.whitened_residuals()
        return self._by_row(values, "whitened_residual")

    # New rows ----------------------------------------------------------------------------------

    @functools.cached_property
    def predictor(self) -> prediction.Predictor:
        """The estimates on their natural scale, ready to predict from."""
        with single_threaded_blas():
            return prediction.Predictor.of(self.design, self.solution, self._solve)

    def predict(
        self,
        newdata: Any = None,
        mode: str = "conditional",
        interval: str | bool | None = None,
        level: float = 0.95,
        given: Any = None,
        *,
        scale: str = "response",
        terms: bool = False,
    ) -> Any:
        """A Series; with `interval`, a DataFrame of estimate, se, lower and upper.

        Args:
            newdata: a table; by default the fitted rows. An incomplete row gives NaN.
            mode: "conditional" uses what is known of each row's groups, as `fitted` does.
                "forecast" adds a serial term that is the residual. "zero" sets the random and
                serial terms to 0, "marginal" averages the mean over them, and "new_cluster" is
                that mean with an interval for a response in a new group.
            interval: "confidence" (or True) for the mean, "prediction" for a new response.
            level: of the interval.
            given: observed rows of new subjects, on which to condition.
            scale: "response" or "link"; or "probability", for a DataFrame with a column for each
                category of the response. With `interval`, each category has the four columns.
            terms: True gives each term's part of the linear predictor, as a DataFrame.
        """
        if mode in prediction.MODES and mode not in self.engine.prediction:
            raise LongmixError(
                f"A fit by '{self.approximation}' cannot predict with mode='{mode}'. Choose from "
                f"{quoted(self.engine.prediction)}, or fit with another approximation."
            )
        of_mean = mode in ("zero", "marginal") and interval != "prediction"
        if interval and not of_mean and self.design.model.family.shares_scale:
            raise LongmixError(
                f"Under {self.design.model.family_name} each subject has its own scale, which this "
                "interval would leave out. Use mode='marginal' with interval='confidence', or "
                "quantiles of simulate(draws, newdata=)."
            )
        options = {"mode": mode, "interval": interval, "level": level, "scale": scale}
        with single_threaded_blas():
            return prediction.predict(self.predictor, newdata, given, terms=terms, **options)

    def simulate(
        self,
        draws: int | None = None,
        *,
        seed: int | np.random.Generator | None = None,
        newdata: Any = None,
        conditional: bool = False,
    ) -> Any:
        """New responses at the estimates: a Series, or a DataFrame with a column for each draw.

        Random effects, serial terms and noise are drawn afresh, and smooths stay as fitted. With
        `conditional`, only what `fitted` leaves out is drawn.
        """
        with single_threaded_blas():
            options = draws, seed, newdata, conditional, self.family_parameters
            return prediction.simulate(self.predictor, *options)

    def save(self, path: str | os.PathLike[str], *, data: bool = True) -> None:
        """Write a file for `longmix.load`. With `data=False` it has nothing by row or subject."""
        with single_threaded_blas():
            save(self, path, data)

    # Further work ------------------------------------------------------------------------------

    def means(self, *factors: str, **options: Any) -> Any:
        """Marginal means, as in `means("arm", by="visit").contrast(control="placebo")`."""
        return registry.get("inference", "means")(self, *factors, **options)

    def contrast(self, contrasts: Any, **options: Any) -> pd.DataFrame:
        """Estimate and test linear combinations of the coefficients, singly or jointly."""
        return registry.get("inference", "contrast")(self, contrasts, **options)

    def anova(self, type: int = 3, **options: Any) -> pd.DataFrame:
        """A type II or III test of each fixed term."""
        return registry.get("inference", "anova")(self, type, **options)

    def intervals(self, method: str = "wald", **options: Any) -> pd.DataFrame:
        """`variance_components` with "wald" or "profile" confidence limits."""
        return registry.get("inference", "intervals")(self, method, **options)

    def covariance(self, **options: Any) -> pd.DataFrame:
        """The fitted covariance between a subject's visits."""
        return registry.get("inference", "covariance")(self, **options)

    def correlation(self, **options: Any) -> pd.DataFrame:
        """The fitted correlation between a subject's visits."""
        return registry.get("inference", "correlation")(self, **options)

    def icc(self, **options: Any) -> pd.DataFrame:
        """Each grouping's share of the variance that the fixed effects leave."""
        return registry.get("inference", "icc")(self, **options)

    def r_squared(self) -> pd.Series[float]:
        """The share explained by the fixed effects (marginal), and by all terms (conditional)."""
        return registry.get("inference", "r_squared")(self)

    def impute(self, draws: int = 100, **options: Any) -> Any:
        """Multiple imputations of the missing responses."""
        return registry.get("inference", "impute")(self, draws, **options)

    def check_assumptions(self, checks: Any = None, **options: Any) -> Any:
        """Tests of the model's assumptions, as `results`, `flagged` and `unavailable`."""
        return registry.get("inference", "check_assumptions")(self, checks, **options)

    def influence(self, **options: Any) -> pd.DataFrame:
        """How far the coefficients move when each subject is left out."""
        return registry.get("inference", "influence")(self, **options)

    def plot(self, kind: str = "residuals", *args: Any, **options: Any) -> Any:
        """Draw "residuals", "correlation", "trajectories", "subjects", "random_effects", "smooths",
        "means", "path" or "influence". Returns the matplotlib Axes, which `ax=` may give.
        """
        return registry.get("display", "plot")(self, kind, *args, **options)

    def report(self, path: str | os.PathLike[str] | None = None, **options: Any) -> Any:
        """Write one self-contained HTML page on the fit. Without a path, return its text."""
        return registry.get("display", "report")(self, path, **options)

    def without_errors(self, reason: str) -> Fit:
        """The same estimates, where tuning or selection makes the usual errors and tests wrong."""
        return attrs.evolve(self, design=self.design.with_spec(se=False), withheld=reason)

    def refit(self, response: Any) -> Fit:
        """The same model on new values of the formula's left side, with nothing else rebuilt."""
        design = self.design.with_response(response)
        if procedures(design.model):
            return fit_design(design)
        solver = self.solution.solver if design.fixed is self.design.fixed else None
        return estimate(design, self.approximation, self.engine, solver)

    def summary(self, df: str | None = None, level: float = 0.95) -> Summary:
        """The fit as a report: print it, or let a notebook show it."""
        return summarize(self, df, level)

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What must not be read in the ordinary way. The same sentences were raised as warnings."""
        return warnings_of(self)
