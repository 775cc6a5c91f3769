"""Intervals around predictions."""

from collections.abc import Collection

import attrs
import numpy as np
lazy from scipy.special import expit, logit, ndtri, stdtrit

from longmix.design import Design
from longmix.parameters import Floats
from longmix.prediction._estimates import Estimates, Uncertainty, noise_variance
from longmix.prediction._latent import latent_terms, total
from longmix.prediction._mixture import Mixture

Columns = dict[str, Floats]


@attrs.frozen(eq=False)
class Spread:
    """The variance that some terms add to each row of a group about which nothing is known."""

    new: Design
    labels: Collection[str]
    noise: bool

    def at(self, estimates: Estimates) -> Floats:
        terms = latent_terms(self.new, estimates, self.labels)
        parts = [terms[label].variance() for label in self.labels]
        parts += [noise_variance(self.new, estimates)] if self.noise else []
        return total(parts, self.new.n_obs)

    def error(self, estimates: Estimates, uncertainty: Uncertainty) -> Floats:
        """The standard error of that variance."""
        squares, centre = np.zeros(self.new.n_obs), self.at(estimates)
        for moved in uncertainty.moves if self.labels or self.noise else ():
            squares += (self.at(moved) - centre) ** 2
        return np.sqrt(squares) / uncertainty.step


def satterthwaite(of_mean: Floats, df: Floats, of_terms: Floats, error: Floats) -> Floats:
    """The df of the sum of two estimated variances, whose errors are taken to go together."""
    with np.errstate(divide="ignore", invalid="ignore"):
        combined = 2 * ((of_mean + of_terms) / (of_mean * np.sqrt(2 / df) + error)) ** 2
    return np.where(combined > 0, np.maximum(combined, 1), np.inf)


def symmetric(estimate: Floats, variance: Floats, df: Floats | None, level: float) -> Columns:
    """t limits, or without df normal ones."""
    se = np.where(np.isnan(estimate), np.nan, np.sqrt(variance))
    half = se * (ndtri((1 + level) / 2) if df is None else _t_quantiles(df, (1 + level) / 2))
    return {"estimate": estimate, "se": se, "lower": estimate - half, "upper": estimate + half}


def _t_quantiles(df: Floats, probability: float) -> Floats:
    """Each takes microseconds, so many are interpolated: they are nearly linear in 1 / df."""
    if len(df) <= 2048:
        return stdtrit(df, probability)
    inverse = 1 / df
    grid = np.linspace(max(inverse.min(), 1e-12), inverse.max() + 2e-12, 2048)
    return np.exp(np.interp(inverse, grid, np.log(stdtrit(1 / grid, probability))))


def through(mixture: Mixture, variance: Floats, level: float) -> Columns:
    """Limits for the predictor, of this variance, mapped to the mean: so they are valid means."""
    limits = symmetric(mixture.eta, variance, None, level)
    ends = [attrs.evolve(mixture, eta=limits[end]).mean() for end in ("lower", "upper")]
    se = np.abs(_slope(mixture, limits["se"])) * limits["se"]
    lower, upper = np.minimum(*ends), np.maximum(*ends)
    return {"estimate": mixture.mean(), "se": se, "lower": lower, "upper": upper}


def of_probability(mixture: Mixture, variance: Floats, level: float) -> Columns:
    """By the delta method on the log odds: a middle category is not monotone in the predictor."""
    estimate, se = mixture.mean(), np.sqrt(variance)
    se = se * np.abs(_slope(mixture, se))
    inner = np.clip(estimate, 1e-300, 1 - 1e-16)
    limits = symmetric(logit(inner), (se / (inner * (1 - inner))) ** 2, None, level)
    lower, upper = (expit(limits[end]) * (estimate != 0) for end in ("lower", "upper"))
    return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}


def _slope(mixture: Mixture, se: Floats) -> Floats:
    """Of the mean in the predictor."""
    step = 1e-4 * np.where(se > 0, np.minimum(se, 1 + np.abs(mixture.eta)), 1.0)
    above, below = (attrs.evolve(mixture, eta=mixture.eta + s).mean() for s in (step, -step))
    return (above - below) / (2 * step)


def with_parameters(
    variance: Floats,
    mixture: Mixture,
    spread: Spread,
    columns: Floats,
    estimates: Estimates,
    uncertainty: Uncertainty,
) -> Floats:
    """A predictor's variance, plus the delta method's for the other parameters of the mean.

    A step in those moves the mean as some shift in the predictor would, through the latent
    variance or the family. It also moves the coefficients, whose own share is counted already.
    """
    centre, slope = mixture.mean(), _slope(mixture, np.sqrt(variance))
    for moved in uncertainty.moves:
        own = {"sd": np.sqrt(spread.at(moved)), "arguments": moved.arguments_on(spread.new)}
        along = columns @ (moved.coef - estimates.coef)
        # Both move at once, since a threshold and a coefficient may all but cancel.
        change = attrs.evolve(mixture, eta=mixture.eta + along, **own).mean() - centre  # type: ignore[arg-type]
        shift = np.divide(change, slope, along.copy(), where=slope != 0)
        variance = variance + (shift - along) * (shift + along) / uncertainty.step**2
    return np.maximum(variance, 0)


def predictive(estimate: Floats, mixture: Mixture, level: float) -> Columns:
    """Quantiles of a new response."""
    lower, upper = mixture.quantiles((1 - level) / 2)
    return {"estimate": estimate, "se": np.sqrt(mixture.moments[1]), "lower": lower, "upper": upper}
