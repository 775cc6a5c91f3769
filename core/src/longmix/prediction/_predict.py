"""The modes of prediction."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import archive
from longmix.design import Design
from longmix.errors import LongmixError, check_share, listing, suggestion
from longmix.parameters import Floats
from longmix.prediction import _intervals
from longmix.prediction._estimates import (
    Uncertainty,
    mean_columns,
    mean_parts,
    noise_variance,
    rows_of,
)
from longmix.prediction._evidence import Evidence
from longmix.prediction._given import condition, read_given
from longmix.prediction._intervals import Columns, Spread
from longmix.prediction._latent import Terms, latent_terms, only, total
from longmix.prediction._mixture import Category, Mixture, mean_at
from longmix.prediction._predictor import Predictor
from longmix.prediction._replay import Needs, replay

MODES = ("conditional", "forecast", "zero", "marginal", "new_cluster")

LEAST_DF = 3.0  # for a known group, unless its mean has fewer


def _check(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        close = suggestion(str(value), [choice for choice in choices if isinstance(choice, str)])
        raise LongmixError(
            f"{name}={value!r:.60} is not known.{close} Choose from "
            f"{listing(map(repr, choices), 10)}."
        )


@attrs.frozen
class Request:
    mode: str
    interval: str | bool | None
    level: float
    scale: str
    terms: bool

    def __attrs_post_init__(self) -> None:
        _check("mode", self.mode, MODES)
        _check("interval", self.interval, ("confidence", "prediction", True, False, None))
        _check("scale", self.scale, ("response", "link", "probability"))
        _check("terms", self.terms, (True, False))
        check_share("level", self.level)
        if self.terms and self.interval:
            raise LongmixError("terms=True gives no intervals. Ask for them in a separate call.")
        if self.scale == "probability" and (self.terms or self.single):
            raise LongmixError(
                "scale='probability' has no terms, and no interval for a new response. Use "
                "interval='confidence', with mode='marginal' for a new group."
            )

    @property
    def grouped(self) -> bool:
        """Whether a row's group matters."""
        return self.mode in ("conditional", "forecast")

    @property
    def averaged(self) -> bool:
        return self.mode in ("marginal", "new_cluster")

    @property
    def single(self) -> bool:
        """Whether the interval is for one new response, and not for a mean."""
        return bool(self.interval) and (self.interval == "prediction" or self.mode == "new_cluster")


def predict(
    predictor: Predictor, newdata: Any, given: Any, **options: Any
) -> pd.Series[float] | pd.DataFrame:
    """See `Fit.predict`."""
    request, design, linear = Request(**options), predictor.design, predictor.estimates.linear
    labels, residual = predictor.estimates.labels, predictor.estimates.residual
    if given is not None and not (request.grouped and labels):
        raise LongmixError(
            "given= informs the random and serial terms of a subject, and this prediction has "
            "none. Use mode='conditional' or 'forecast' on a model with such terms."
        )
    if request.interval and predictor.uncertainty() is None:
        raise LongmixError(
            "Intervals need the standard errors of the coefficients, and this fit has none. Fit "
            "without se=False or penalty=, or use a bootstrap."
        )

    predicted = [label for label in labels if request.mode == "forecast" or label not in residual]
    predicted *= request.grouped
    varying = predicted + residual * (request.single and request.mode != "forecast")
    averaging = not (linear or request.terms) and request.scale != "link"
    if request.averaged and (request.single or averaging):
        varying = labels
    noise = request.single if linear else request.single or (request.averaged and averaging)
    needs = Needs(varying, request.grouped and bool(varying), noise)

    if given is not None and newdata is None:
        raise LongmixError("given= needs rows to predict. Pass them as the first argument.")
    observed = None if given is None else read_given(design, predictor.estimates, given)
    new = design
    if newdata is None and not archive.has_rows(design):
        raise LongmixError("This fit was saved without its rows (data=False). Pass the new rows.")
    if newdata is not None:
        new = replay(design, predictor.estimates, newdata, needs, observed)
    table = _Prediction(predictor, request, new, observed, predicted, needs).table()
    aligned = {name: new.align(values) for name, values in table.items()}
    if request.interval or request.terms or request.scale == "probability":
        return pd.DataFrame(aligned, new.table.index)
    return pd.Series(aligned["estimate"], new.table.index, name="prediction", copy=False)


@attrs.frozen(eq=False, slots=False)
class _Prediction:
    predictor: Predictor
    request: Request
    new: Design
    given: Design | None
    predicted: Collection[str]
    """The latent terms whose means are in the estimate. `needs.terms` are in its interval."""
    needs: Needs

    @functools.cached_property
    def _loaded(self) -> tuple[Terms, Floats | float]:
        """The terms, and what makes NaN of the rows whose weight leaves them undefined."""
        terms = latent_terms(self.new, self.predictor.estimates, self.needs.terms)
        if self.new.weights is None:
            return terms, 0.0
        undefined = 0 * total([term.variance() for term in terms.values()], self.new.n_obs)
        finite = {k: attrs.evolve(t, loadings=np.nan_to_num(t.loadings)) for k, t in terms.items()}
        return finite, undefined

    @functools.cached_property
    def _evidence(self) -> Evidence:
        predictor = self.predictor
        if self.given is None:
            return predictor.evidence
        fitted = predictor.evidence if archive.has_rows(predictor.design) else None
        return condition(predictor.estimates, self.given, fitted, self._loaded[0])

    @functools.cached_property
    def _columns(self) -> Floats:
        """NaN in the rows that involve a coefficient without a standard error."""
        columns = rows_of(mean_columns(self.new), np.arange(self.new.n_obs))
        columns[columns[:, self._uncertainty.unknown].any(axis=1)] = np.nan
        return columns

    @property
    def _uncertainty(self) -> Uncertainty:
        uncertainty = self.predictor.uncertainty()
        assert uncertainty is not None
        return uncertainty

    @functools.cached_property
    def _mean_variance(self) -> Floats:
        slopes = self._columns @ self._uncertainty.root
        return _dot(slopes, slopes)

    @functools.cached_property
    def _nuggets(self) -> tuple[Floats, Floats] | None:
        """A new response has a nugget of its own, even where a fitted row is."""
        estimates = self.predictor.estimates
        if estimates.linear or estimates.noise is None or not self.predicted or self.needs.noise:
            return None
        return self._evidence.nuggets(self._loaded[0], noise_variance(self.new, estimates))

    def table(self) -> Columns:
        request, parts = self.request, mean_parts(self.new, self.predictor.estimates)
        if self.predicted:
            terms, undefined = self._loaded
            for label, mean in self._evidence.means(terms, self.predicted).items():
                parts[label] = (
                    mean + undefined if label in self.predictor.estimates.residual else mean
                )
        if self._nuggets:
            parts["nugget"] = self._nuggets[0]
        if request.terms:
            return parts
        eta = total(list(parts.values()), self.new.n_obs)
        if request.scale == "probability":
            return self._probabilities(eta)
        if not self.predictor.estimates.linear and request.scale == "response":
            return self._under_family(eta)
        if not request.interval:
            return {"estimate": eta}
        return _intervals.symmetric(eta, self._variance(), self._df(), request.level)

    @property
    def _spread(self) -> Spread:
        return Spread(self.new, self.needs.terms, self.needs.noise)

    def _variance(self) -> Floats:
        """Of the error on the link scale."""
        estimates = self.predictor.estimates
        if not self.needs.groups:
            return self._mean_variance + self._spread.at(estimates)
        (terms, undefined), evidence, root = self._loaded, self._evidence, self._uncertainty.root
        variance, kriged = evidence.errors(terms, root, self.new.n_obs)
        slopes = self._columns @ root - kriged
        variance += _dot(slopes, slopes) + undefined
        if left_out := [label for label in self.needs.terms if label not in self.predicted]:
            # The residual's forecast is missing from the estimate, so its variance adds.
            rest, kriged = evidence.errors(only(terms, left_out), root, self.new.n_obs)
            variance += (
                Spread(self.new, left_out, False).at(estimates) - rest - _dot(kriged, kriged)
            )
            if self.given is not None:  # the coefficients owe nothing to those rows
                apart = evidence.unfitted().errors(only(terms, left_out), root, self.new.n_obs)[1]
                variance += 2 * _dot(slopes + kriged, apart)
        if self._nuggets:
            share = self._nuggets[1]
            return share * (share * variance + noise_variance(self.new, estimates) * (share != 1))
        return variance + (noise_variance(self.new, estimates) if self.needs.noise else 0)

    def _df(self) -> Floats | None:
        """Those of the row's variance in a new group. They stand in for a known group's too.

        A small variance has hardly any, though it is then a small part of a known group's error.
        """
        predictor, spread = self.predictor, self._spread
        if not predictor.estimates.linear:
            return None
        of_mean = predictor.mean_df(self._columns)
        df = _intervals.satterthwaite(
            self._mean_variance,
            of_mean,
            spread.at(predictor.estimates),
            spread.error(predictor.estimates, self._uncertainty),
        )
        return np.fmax(df, np.minimum(of_mean, LEAST_DF)) if self.needs.groups else df

    def _under_family(self, eta: Floats) -> Columns:
        request, estimates, family = self.request, self.predictor.estimates, self.new.model.family
        arguments = estimates.arguments_on(self.new)
        spread = self._spread.at(estimates) if request.averaged else np.zeros(len(eta))
        mixture = Mixture(family, arguments, eta, np.sqrt(spread))
        estimate = mixture.mean() if request.averaged else mean_at(family, eta, arguments)
        if not request.interval:
            return {"estimate": estimate}
        if request.single:
            wider = attrs.evolve(mixture, sd=np.sqrt(self._variance()))
            return _intervals.predictive(estimate, wider, request.level)
        return _intervals.through(mixture, self._variance_through(mixture), request.level)

    def _probabilities(self, eta: Floats) -> dict[Any, Floats]:
        request, estimates, model = self.request, self.predictor.estimates, self.new.model
        arguments = {} if estimates.linear else estimates.arguments_on(self.new)
        if (outcomes := model.family.outcomes(self.new.response, **arguments)) is None:
            raise LongmixError(
                f"scale='probability' is for ordered categories, which the {model.family_name} "
                "family does not have. Use scale='response'."
            )
        sd = np.sqrt(self._spread.at(estimates)) if request.averaged else np.zeros(len(eta))
        table: dict[Any, Floats] = {}
        for label, value in outcomes.items():
            own = Category(model.family, arguments, eta, sd, value)
            if request.interval:
                columns = _intervals.of_probability(own, self._variance_through(own), request.level)
                table |= {(label, name): column for name, column in columns.items()}
            else:
                table[label] = own.mean()
        return table

    def _variance_through(self, mixture: Mixture) -> Floats:
        """The predictor's, with the other parameters of the mixture's mean counted in."""
        request, estimates = self.request, self.predictor.estimates
        variance = self._mean_variance if request.averaged else self._variance()
        averaged = self._spread if request.averaged else Spread(self.new, (), False)
        known = averaged, self._columns, estimates, self._uncertainty
        return _intervals.with_parameters(variance, mixture, *known)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ra,ra->r", first, second)
