"""A fitted relational event model."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError, archive
from longmix.errors import check_share, quoted, suggestion
from longmix.parameters import Floats
from longmix.results import Summary, wald
from longmix.solver import single_threaded_blas
from longmix_rem import _plots, _saving, _summary
from longmix_rem._backend import BACKEND_KIND, Backend, Estimate
from longmix_rem._design import EventDesign
from longmix_resampling import criteria, one_of


@attrs.frozen(eq=False, slots=False, repr=False)
class EventFit:
    """What `rem` returns. Row outputs follow the caller's rows, with NaN for those not used."""

    backend_name: str
    backend: Backend
    design: EventDesign
    estimate: Estimate
    made_with: Mapping[str, str] | None = None
    """For a loaded fit, the `versions` in its file."""

    def __repr__(self) -> str:
        return f"<EventFit {self.formula!r} by {self.backend_name}, loglik {self.loglik:.3f}>"

    @property
    def formula(self) -> str:
        return self.design.layout.formula

    @property
    def versions(self) -> dict[str, str]:
        """Of longmix, and of each plugin that made this fit."""
        keys = "result.rem", f"{BACKEND_KIND}.{self.backend_name}"
        return dict(self.made_with or archive.versions(keys))

    @property
    def n_obs(self) -> int:
        """The rows of the table that were used."""
        return self.design.strata.rows // (1 + self.design.layout.wide)

    @property
    def n_strata(self) -> int:
        return len(self.design.strata)

    @property
    def n_events(self) -> int:
        return int(self.design.strata.event.sum())

    @property
    def dropped(self) -> dict[str, int]:
        """Rows that were `missing` a value; strata with `no_event` or `no_control`."""
        return dict(self.design.dropped)

    @property
    def converged(self) -> bool:
        return self.estimate.converged

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.estimate.warnings

    # Likelihood --------------------------------------------------------------------------------

    @property
    def loglik(self) -> float:
        """The conditional log-likelihood, without any penalty."""
        return self.estimate.loglik

    @property
    def n_parameters(self) -> float:
        """Estimable coefficients; effective degrees of freedom for penalized terms."""
        return self.estimate.n_parameters

    @property
    def aic(self) -> float:
        return criteria(self.loglik, self.n_parameters, self.n_events)["aic"]

    @property
    def bic(self) -> float:
        """With the number of events as the sample size."""
        return criteria(self.loglik, self.n_parameters, self.n_events)["bic"]

    @property
    def concordance(self) -> float:
        """The share of strata whose event scores highest, with ties counted as halves.

        It is in sample: strata that the backend held out do not count.
        """
        if "training" in self.estimate.concordance:
            return self.estimate.concordance["training"]
        return self.design.strata.concordance(self.scores)

    @property
    def held_out_concordance(self) -> float:
        """The same on the strata that the backend held out; NaN if there are none."""
        return self.estimate.concordance.get("held out", np.nan)

    # Coefficients ------------------------------------------------------------------------------

    def _table(self, table: Any) -> Any:
        if table is None:
            raise LongmixError(
                f"The {self.backend_name} backend has no coefficient table. Read its effects "
                "with effect() or plot(), or use backend='clogit'."
            )
        return table.copy()

    @property
    def coef(self) -> pd.Series[float]:
        """The log rate ratios of the linear terms."""
        return self._table(self.estimate.coef).rename("estimate")

    @property
    def vcov(self) -> pd.DataFrame:
        return self._table(self.estimate.vcov)

    @property
    def se(self) -> pd.Series[float]:
        vcov = self.vcov
        return pd.Series(np.sqrt(vcov.to_numpy().diagonal()), vcov.index, name="se")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's estimate, se, df, z statistic, p_value and interval (lower, upper)."""
        check_share("level", level)
        coef = self.coef
        table = wald(coef.to_numpy(), self.se.to_numpy(), np.full(len(coef), np.inf), level)
        return table.set_axis(coef.index)

    @property
    def smooths(self) -> pd.DataFrame:
        """For each smooth or random term: its edf, a test that it is zero, a random term's sd."""
        return pd.DataFrame() if self.estimate.smooths is None else self.estimate.smooths.copy()

    @property
    def curves(self) -> list[str]:
        """The terms that `effect` knows."""
        return list(self.estimate.curves(self.design))

    def effect(
        self, term: str, at: Mapping[str, Any] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A smooth's values, a random effect's levels, or a network's partial dependence.

        The columns are the term's arguments, `estimate`, and where the backend has them `se`,
        `lower` and `upper`. `at={"x": [0, 1, 2]}` replaces an argument's grid.
        """
        check_share("level", level)
        if term not in (known := self.curves):
            raise LongmixError(
                f"The fit has no curve for '{term}'.{suggestion(str(term), known)} It has "
                f"{quoted(known, 20) or 'none: its terms are in tidy()'}."
            )
        if not isinstance(at, Mapping | None):
            raise LongmixError("at= must map an argument to its values, as in {'x': [0, 1, 2]}.")
        try:
            with single_threaded_blas():
                curve = self.estimate.curve(self.design, term, at or {})
        except (TypeError, ValueError) as error:
            if not at or isinstance(error, LongmixError):
                raise
            raise LongmixError(
                f"at= does not suit {term}: {error}. Give values of the fitted columns' kind."
            ) from error
        arguments = list(curve.columns.drop(["estimate", "se"], errors="ignore"))
        if unknown := [name for name in at or () if name not in arguments]:
            raise LongmixError(f"at= names {quoted(unknown)}, but {term} has {quoted(arguments)}.")
        if "se" in curve:
            bounds = wald(
                curve["estimate"].to_numpy(), curve["se"].to_numpy(), np.array(np.inf), level
            )
            curve = curve.assign(lower=bounds["lower"], upper=bounds["upper"])
        return curve

    # Rows --------------------------------------------------------------------------------------

    @functools.cached_property
    def scores(self) -> Floats:
        """The log rates in the design's order, without the offset."""
        with single_threaded_blas():
            return self.estimate.scores(self.design)

    @property
    def fitted(self) -> pd.Series[float]:
        """Each row's probability of being its stratum's event."""
        return self.predict().rename("fitted")

    @property
    def residuals(self) -> pd.Series[float]:
        """The martingale residuals: the indicator minus `fitted`."""
        strata = self.design.strata
        return self.design.align(strata.event - strata.probabilities(self.scores)[1], "residual")

    def predict(self, newdata: Any = None, kind: str = "probability") -> pd.Series[float]:
        """For each row, of the fitted table by default.

        Args:
            newdata: a long or wide table. A stratum without a marked event is taken to have one.
            kind: "probability" of being the event of its stratum, or "score": the log rate up to
                a constant, which needs no strata. A wide row's score is event minus control.
        """
        kind = one_of("kind", kind, ("probability", "score"))
        if newdata is None:
            design, scores = self.design, self.scores
        else:
            design = self.design.replay(newdata, strata=kind == "probability")
            with single_threaded_blas():
                scores = self.estimate.scores(design)
        if kind == "probability":
            return design.align(design.strata.probabilities(scores)[1], kind)
        scores = scores if design.strata.offset is None else scores + design.strata.offset
        return design.align(scores - np.roll(scores, -1) if design.layout.wide else scores, kind)

    # Output ------------------------------------------------------------------------------------

    def summary(self, level: float = 0.95) -> Summary:
        return _summary.summarize(self, level)

    def plot(
        self, terms: str | Sequence[str] | None = None, *, ax: Any = None, level: float = 0.95
    ) -> Any:
        """A panel for each of `curves`, or the coefficients if there are none.

        `terms` picks among those and "coefficients". `ax` holds an Axes for each panel. Returns
        the Axes of a single panel, or an array of them.
        """
        names = [terms] if isinstance(terms, str) else list(terms or self.curves)
        panels = {
            name: self.tidy(level) if name == "coefficients" else self.effect(name, level=level)
            for name in names or ["coefficients"]
        }
        return _plots.plot_effects(panels, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `longmix.load`. It holds the rows and columns that the model used."""
        _saving.save(self, path)
