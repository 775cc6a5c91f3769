"""A fitted growth mixture."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import LongmixError, archive
from longmix.parameters import Floats
from longmix.results import Summary
from longmix.solver import single_threaded_blas
from longmix_mixture import _new_rows, _plots, _tables
from longmix_mixture._bch import BCH, bch
from longmix_mixture._bootstrap_test import BootstrapTest, bootstrap_test
from longmix_mixture._engine import ENGINE_KIND, SAME_OPTIMUM, Engine, Estimate
from longmix_mixture._flags import flags_of
from longmix_mixture._lasso import Selection, constraints_of, rank_of
from longmix_mixture._likelihood import Likelihood
from longmix_mixture._posterior import Persons
from longmix_mixture._report import Report
from longmix_mixture._sample import Sample
from longmix_mixture._summary import summarize
from longmix_resampling import Seed, criteria
lazy from longmix_mixture._saving import save_mixture


@attrs.frozen(eq=False)
class Classification:
    """Persons' classes, labelled by id."""

    probabilities: pd.DataFrame
    assignments: pd.Series[int]
    """The most probable class."""
    weights: pd.Series[float]
    """Robustness weights: near 1, and small for a person who is far from every class."""
    logliks: pd.Series[float]

    @classmethod
    def of(cls, persons: Persons, ids: pd.Index) -> Classification:
        """Of the last persons, as many as there are ids."""
        own = slice(-len(ids), None)
        probabilities = persons.probabilities[own]
        return cls(
            pd.DataFrame(probabilities, ids, _tables.class_index(probabilities.shape[1])),
            pd.Series(probabilities.argmax(axis=1) + 1, ids, name="class"),
            pd.Series(persons.weights[own], ids, name="weight"),
            pd.Series(persons.logliks[own], ids, name="loglik"),
        )


@attrs.frozen(eq=False, slots=False, repr=False)
class Mixture:
    """Classes are numbered from 1 by decreasing share, and estimates are on the outcomes' scales.

    After MCMC, estimates and probabilities are posterior means and errors are posterior SDs, while
    `loglik` and the criteria that follow from it are those of the optimum.
    """

    sample: Sample
    likelihood: Likelihood
    estimate: Estimate
    engine_name: str
    engine: Engine
    starts: int
    selection: Selection | None = None
    made_with: Mapping[str, str] | None = None
    """For a loaded mixture, the `versions` in its file."""

    def __repr__(self) -> str:
        return (
            f"<Mixture of {self.classes} {self.distribution} classes: {self.formula}, "
            f"loglik {self.loglik:.3f}, BIC {self.bic:.2f}>"
        )

    def summary(self, level: float = 0.95) -> Summary:
        """A short report, for a terminal or a notebook."""
        return summarize(self, level)

    # The model and its fit -----------------------------------------------------------------------

    @property
    def formula(self) -> str:
        return self.sample.options.formula

    @property
    def versions(self) -> dict[str, str]:
        """Of longmix, and of each plugin that made this mixture."""
        keys = ["result.mixture", f"{ENGINE_KIND}.{self.engine_name}"]
        keys += archive.plugins_of(self.sample.design.model)
        return dict(self.made_with or archive.versions(keys))

    @property
    def distribution(self) -> str:
        return self.sample.options.distribution

    @property
    def classes(self) -> int:
        return self.likelihood.classes

    @property
    def ids(self) -> pd.Index:
        return self.sample.ids

    @property
    def n_persons(self) -> int:
        return self.likelihood.panel.persons

    @property
    def n_obs(self) -> int:
        """Observed values, over all outcomes."""
        return len(self.likelihood.y)

    @property
    def n_parameters(self) -> int:
        """Less those that a lasso removed."""
        return self.likelihood.size - (rank_of(self.selection.removed) if self.selection else 0)

    @functools.cached_property
    def loglik(self) -> float:
        return self.likelihood.evaluate(self.estimate.x).loglik

    @property
    def aic(self) -> float:
        return criteria(self.loglik, self.n_parameters, self.n_persons)["aic"]

    @property
    def bic(self) -> float:
        """Its sample size is the number of persons."""
        return criteria(self.loglik, self.n_parameters, self.n_persons)["bic"]

    @property
    def sabic(self) -> float:
        return -2 * self.loglik + self.n_parameters * math.log((self.n_persons + 2) / 24)

    @property
    def waic(self) -> float | None:
        """After MCMC: from each person's likelihood, with class and effects integrated out."""
        if self.estimate.draws is None:
            return None
        return -2 * float((self._persons.logliks - self._persons.spread).sum())

    @property
    def entropy(self) -> float:
        """From 0 to 1, where every person's class is certain. NaN for one class."""
        most = self.n_persons * math.log(self.classes)
        return (
            1 - float(special.entr(self._persons.probabilities).sum()) / most if most else math.nan
        )

    @property
    def converged(self) -> bool:
        return not self.flags.keys() & {"unconverged", "unmixed"}

    @property
    def start_logliks(self) -> Floats:
        """Where each start ended, before any penalty; NaN for those dropped after a short run."""
        return self.estimate.start_logliks.copy()

    @property
    def starts_at_best(self) -> int:
        """How many of the finished starts reached the optimum that was kept."""
        logliks = self.estimate.start_logliks
        return int((np.abs(logliks - logliks[:1]) < SAME_OPTIMUM).sum())

    @functools.cached_property
    def flags(self) -> dict[str, str]:
        """Those that apply of unconverged, empty, tiny, duplicate, collapsed, aliased, unmixed."""
        return flags_of(self)

    @property
    def warnings(self) -> list[str]:
        return list(self.flags.values())

    @property
    def tuning(self) -> pd.DataFrame | None:
        """A row for each z that a lasso tried."""
        return self.selection and self.selection.tuning

    # Persons -------------------------------------------------------------------------------------

    @property
    def points(self) -> Floats:
        """The optimum's x, or every draw's."""
        draws = self.estimate.draws
        return self.estimate.x[None] if draws is None else draws.reshape(-1, draws.shape[2])

    @functools.cached_property
    def _persons(self) -> Persons:
        return Persons.over(self.likelihood, self.points)

    @property
    def probabilities(self) -> pd.DataFrame:
        """Of each class, for each person."""
        return Classification.of(self._persons, self.ids).probabilities

    @property
    def assignments(self) -> pd.Series[int]:
        return Classification.of(self._persons, self.ids).assignments

    @property
    def weights(self) -> pd.Series[float]:
        """Robustness weights: near 1, and small for a person who is far from every class."""
        return Classification.of(self._persons, self.ids).weights

    @property
    def average_probabilities(self) -> pd.DataFrame:
        """Among the persons assigned to each class, their mean probability of each class."""
        means = self.probabilities.groupby(self.assignments).mean()
        return means.reindex(_tables.class_index(self.classes).rename("assigned"))

    def classify(self, data: Any) -> Classification:
        """The classes of the persons in a table, from their rows in that table alone."""
        return Classification.of(*_new_rows.classify(self, data))

    def predict(self, data: Any) -> pd.DataFrame:
        """Each class's mean trajectory on the rows of a table of predictors."""
        return _new_rows.class_means(self, data)

    def simulate(self, seed: Seed = None) -> pd.DataFrame:
        """The model's columns of the fitted table, with new outcomes wherever one was observed."""
        return _new_rows.simulate(self, seed)

    # Parameters ----------------------------------------------------------------------------------

    @functools.cached_property
    def report(self) -> Report:
        return Report(self.likelihood, self.estimate.x)

    @functools.cached_property
    def values(self) -> Floats:
        """(points, parameters), in the order of `parameters`."""
        snap = self.selection is not None and self.estimate.draws is None
        return np.array([self.report.values(x, snap=snap) for x in self.points])

    @property
    def constraints(self) -> Floats:
        """Rows that a lasso made zero on x."""
        if self.selection is None:
            return np.empty((0, self.likelihood.size))
        return constraints_of(self.likelihood, self.selection.removed)

    @functools.cached_property
    def vcov(self) -> pd.DataFrame:
        """Of all `parameters`. Shrunken estimates have none; relaxed ones, given the selection."""
        names = pd.Index([label.name for label in self.report.labels], name="parameter")
        if self.estimate.draws is not None:
            return pd.DataFrame(np.cov(self.values.T), names, names)
        if self.selection and not self.selection.lasso.relax:
            return pd.DataFrame(np.nan, names, names)
        with single_threaded_blas():
            return pd.DataFrame(
                self.report.covariance(self.estimate.x, self.constraints), names, names
            )

    @functools.cached_property
    def parameters(self) -> pd.DataFrame:
        """Every parameter by name: estimate and se; after MCMC, intervals, R-hat and ESS too."""
        return _tables.parameters(self)

    @property
    def proportions(self) -> pd.Series[float]:
        own = [label.kind == "proportion" for label in self.report.labels]
        shares = self.values[:, own].mean(axis=0)
        return pd.Series(shares, _tables.class_index(self.classes), name="proportion")

    @property
    def coef(self) -> pd.DataFrame:
        """A column for each class, and a row for each term; for several, each outcome and term."""
        return _tables.by_class(self, self.values.mean(axis=0))

    @property
    def se(self) -> pd.DataFrame:
        return _tables.by_class(self, self.parameters["se"].to_numpy())

    @property
    def nu(self) -> float:
        """The t distribution's degrees of freedom; NaN for the others."""
        return float(self.values[:, -1].mean()) if self.distribution == "t" else math.nan

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient: class, outcome, term, estimate, se, tests and intervals."""
        return _tables.tidy(self, "coefficient", level)

    def membership(self, level: float = 0.95) -> pd.DataFrame:
        """The same for the covariates of class: log odds against class 1."""
        return _tables.tidy(self, "membership", level).drop(columns="outcome")

    @property
    def variance_components(self) -> pd.DataFrame:
        """class, term, group, parameter, estimate, se. For t and Huber classes these are scales."""
        return _tables.variance_components(self)

    # Further analyses ----------------------------------------------------------------------------

    def bootstrap_test(
        self, samples: int = 200, *, seed: Seed = 0, n_jobs: int | None = None
    ) -> BootstrapTest:
        """The likelihood-ratio test against one class fewer, simulated on the observed visits."""
        return bootstrap_test(self, samples, seed, n_jobs)

    def bch(
        self,
        variable: str | pd.Series[Any],
        data: Any = None,
        *,
        errors: str = "sandwich",
        resamples: int = 200,
        seed: Seed = 0,
        n_jobs: int | None = None,
    ) -> BCH:
        """Class means of a variable outside the model, corrected for errors of classification.

        Args:
            variable: a column of `data`, or a Series whose index is the person's id, so named.
            data: any table with the id and that column, with one or more rows for a person.
            errors: "sandwich", or "bootstrap", which refits the mixture to resampled persons.
            resamples: of that bootstrap.
            seed: of that bootstrap.
            n_jobs: how many workers it may use.
        """
        return bch(self, variable, data, errors, resamples, seed, n_jobs)

    def plot(
        self,
        outcomes: str | Sequence[str] | None = None,
        *,
        time: str | None = None,
        persons: int = 300,
        ax: Any = None,
    ) -> Any:
        """Class trajectories over those of at most `persons` persons, a panel for each outcome.

        Returns the matplotlib Axes, or an array of them; `ax` takes the same.
        """
        return _plots.trajectories(self, outcomes, time, persons, ax)

    # Draws ---------------------------------------------------------------------------------------

    @property
    def draws(self) -> pd.DataFrame:
        """After MCMC: a column for each parameter, and a row for each chain and draw."""
        if self.estimate.draws is None:
            raise LongmixError("This mixture has no chains. Fit it with engine='mcmc'.")
        chains, length, _ = self.estimate.draws.shape
        index = pd.MultiIndex.from_product([range(chains), range(length)], names=["chain", "draw"])
        return pd.DataFrame(self.values, index, self.vcov.index)

    def plot_chains(self, parameters: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Traces of some parameters, by default the first class-specific slopes and nu."""
        return _plots.chains(self, parameters, ax)

    def to_arviz(self, *, log_likelihood: bool = True) -> Any:
        """The draws, and each person's log-likelihood in each, as a DataTree for ArviZ."""
        return _tables.to_arviz(self, log_likelihood)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `longmix.load`. It holds the model's columns of the table, ids too."""
        save_mixture(self, path)
