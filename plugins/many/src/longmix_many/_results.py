"""The tables of many fits."""

import functools
import warnings
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy from scipy.stats import false_discovery_control

from longmix import LongmixError, LongmixWarning
from longmix.errors import check_share, counted, quoted
from longmix.parameters import Floats
from longmix.results import wald
from longmix_many._engine import Gathered, Template
from longmix_resampling import Outcomes, one_of


def _adjusted(p_values: Floats, method: str) -> Floats:
    """Over the responses that have a test."""
    adjusted, tested = p_values.copy(), ~np.isnan(p_values)
    if method == "bonferroni":
        return np.minimum(p_values * tested.sum(), 1)
    if tested.any():
        adjusted[tested] = false_discovery_control(p_values[tested], method=method)
    return adjusted


@attrs.frozen(eq=False, repr=False, slots=False)
class ManyFits:
    """The fits of one model to many responses. A response that failed is NaN in every table."""

    responses: pd.Index
    _template: Template
    _gathered: Gathered

    def __len__(self) -> int:
        return len(self.responses)

    def __repr__(self) -> str:
        formula = self._template.design.model.spec.formula
        counts = f"{counted(len(self), 'response')}, {len(self._gathered.failures):,} failed"
        return f"<ManyFits {formula!r}: {counts}, {self.fits['singular'].sum():,} singular>"

    @functools.cached_property
    def _index(self) -> pd.Index:
        return self.responses.to_flat_index().rename("response")

    @functools.cached_property
    def _labels(self) -> list[str]:
        """A response may have columns of its own, after a screen or with a smooth."""
        found = (key[1] for key in self._gathered.values if key[0] == "estimate")
        return list(dict.fromkeys([*self._template.tests.labels, *found]))

    def _wide(self, kind: str) -> pd.DataFrame:
        columns = pd.Index(self._labels, name="coefficient")
        return pd.DataFrame(self._gathered.columns(kind, self._labels), self._index, columns)

    @property
    def coef(self) -> pd.DataFrame:
        """Responses by coefficients, or by contrasts."""
        return self._wide("estimate")

    @property
    def se(self) -> pd.DataFrame:
        return self._wide("se")

    def tidy(self, level: float = 0.95, adjust: str = "bh") -> pd.DataFrame:
        """A row for each response and coefficient, with the columns of `Fit.tidy` and p_adjusted.

        Each coefficient is adjusted by itself, over the responses: for the false discovery rate by
        "bh" (Benjamini and Hochberg) or "by" (Benjamini and Yekutieli), or by "bonferroni".
        """
        check_share("level", level)
        adjust, labels = one_of("adjust", adjust, ("bh", "by", "bonferroni")), self._labels
        estimate, se, df = (self._gathered.columns(key, labels) for key in ("estimate", "se", "df"))
        nulls = self._template.tests.nulls
        nulls = np.tile(np.pad(nulls, (0, len(labels) - len(nulls))), len(self))
        table = wald(estimate.ravel() - nulls, se.ravel(), df.ravel(), level)
        table[["lower", "upper"]] += nulls[:, None]
        p_values = table["p_value"].to_numpy().reshape(estimate.shape)
        table["estimate"] = estimate.ravel()
        table["p_adjusted"] = np.array([_adjusted(own, adjust) for own in p_values.T]).T.ravel()
        table.insert(0, "response", self._index.repeat(len(labels)))
        table.insert(1, "coefficient", labels * len(self))
        return table

    @property
    def fits(self) -> pd.DataFrame:
        """By response: loglik, aic, bic, sigma, n_obs, singular, converged, family parameters."""
        own = {key[1]: values for key, values in self._gathered.values.items() if key[0] == "fit"}
        loglik, size = own.pop("loglik"), own.pop("n_parameters")
        columns = {"loglik": loglik, "aic": 2 * size - 2 * loglik}
        columns["bic"] = size * np.log(own["n_obs"]) - 2 * loglik
        table = pd.DataFrame(columns | own, self._index).astype({"n_obs": "Int64"})
        return table.assign(singular=own["singular"] == 1, converged=~np.isnan(own["n_obs"]))

    @property
    def variance_components(self) -> pd.DataFrame:
        """response, term, group, parameter and estimate."""
        own = {key[1:]: x for key, x in self._gathered.values.items() if key[0] == "component"}
        labels = pd.DataFrame(list(own), columns=["term", "group", "parameter"])
        table = labels.take(np.tile(np.arange(len(own)), len(self))).reset_index(drop=True)
        table.insert(0, "response", self._index.repeat(len(own)))
        return table.assign(estimate=np.array(list(own.values())).T.ravel())

    def _by_name(self, texts: dict[int, str]) -> dict[Any, str]:
        at = sorted(texts)
        return dict(zip(self._index[at], map(texts.__getitem__, at), strict=True))

    @property
    def failures(self) -> dict[Any, str]:
        """Why each of these responses has no results."""
        return self._by_name(self._gathered.failures)

    @property
    def warnings(self) -> dict[Any, str]:
        """What a single fit of each of these responses warns of."""
        return self._by_name(self._gathered.warnings)

    def warn(self) -> None:
        """Warn once of the failures and once of the warnings; refuse if every response failed."""
        failed = self._gathered.failures
        others = dict.fromkeys(set(range(len(self))) - set(failed)) if failed else {}
        if text := Outcomes(others, failed).describe("responses"):
            if not others:
                raise LongmixError(text)
            text += f" They are {quoted(self.failures)}: see .failures."
            warnings.warn(text, LongmixWarning, stacklevel=3)
        if warned := self.warnings:
            warnings.warn(
                f"The fits of {counted(len(warned), 'response')} ({quoted(warned)}) have warnings: "
                f"see .warnings. The first: {next(iter(warned.values()))}",
                LongmixWarning,
                stacklevel=3,
            )
