"""The response's distribution, and the link."""

from typing import ClassVar

import attrs
import numpy as np
from scipy import special

from longmix import LongmixError
from longmix.interfaces import Finding, Unavailable
from longmix.parameters import Floats
from longmix_diagnostics._evidence import Check, Evidence
from longmix_diagnostics._statistics import normality, standardized

GROUPS = 10
LEAST_IN_GROUP = 20
SATURATED = "The mean already has a coefficient for each of its values, so any link fits."


def _is_binary(evidence: Evidence) -> bool:
    family, response = evidence.design.model.family, evidence.design.response
    return "totals" in family.row_arguments and bool(np.all(response.columns.get("totals", 1) == 1))


@attrs.frozen
class Normality(Check):
    """The shape of the residuals: Shapiro and Wilk's W, or Jarque and Bera's chi-squared."""

    category: ClassVar = "distribution"

    def examine(self, evidence: Evidence) -> Finding:
        statistic, p_value, shape = normality(evidence.residuals)
        remedy = "try another family or link, and look for outliers"
        if evidence.design.model.family_name == "gaussian":
            remedy = "transform the response or try family='t', and look for outliers"
        return Finding(statistic, p_value, f"The residuals are {shape}: {remedy}.")


@attrs.frozen
class Dispersion(Check):
    """The variance of the quantile residuals, which should be 1."""

    category: ClassVar = "distribution"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        if evidence.whitened:
            return Unavailable("A Gaussian model estimates its variance freely.")
        if _is_binary(evidence):
            return Unavailable("The mean of a binary response fixes its variance.")
        residuals = evidence.residuals
        total, rows = float(np.var(residuals)) * len(residuals), len(residuals)
        # Fitting takes between none and all of the coefficients' df: each tail gets its safe end.
        fewest = max(rows - evidence.fit.solution.coef_df, 1)
        over, under = special.chdtrc(rows - 1, total), special.chdtr(fewest, total)
        advice = (
            "The response varies less than the family allows: look for a mean that is overfitted, "
            "or try a family with a free dispersion."
        )
        if over < under:
            advice = (
                "The response varies more than the family allows: try family='negative_binomial' "
                "for counts, 'gamma' for times, or a random effect for each row."
            )
        return Finding(total / fewest, float(min(1.0, 2 * min(over, under))), advice)


@attrs.frozen
class ExcessZeros(Check):
    """Observed zeros over expected ones."""

    category: ClassVar = "distribution"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        response = evidence.design.response
        none = Unavailable("It applies to counts, and others for which zero has a probability.")
        if evidence.whitened or response.levels or _is_binary(evidence):
            return none
        if response.bounded.any():
            return Unavailable("Censoring hides which rows are zero.")
        zero = np.zeros(len(response.values))
        chances = np.nan_to_num(evidence.probability(zero) - evidence.below(zero))
        observed, expected = int((response.values == 0).sum()), float(chances.sum())
        if not chances.max() > 1e-200:
            return none
        # The binomial with the count's mean and variance.
        chance = float(chances / expected @ chances)
        trials = max(expected / chance, observed)
        p_value = special.betainc(observed, trials - observed + 1, chance) if observed else 1.0
        advice = (
            f"There are {observed:,} zeros where {expected:,.1f} are expected: try "
            "zero_inflation='~ 1', or family='negative_binomial'."
        )
        return Finding(observed / expected, float(p_value), advice)


def _predictor(evidence: Evidence) -> Floats:
    mean = evidence.working.mean
    if not np.ptp(mean) > 1e-9 * np.abs(mean).max():
        raise LongmixError("The mean is the same in every row, so any link fits.")
    return standardized(mean)


@attrs.frozen
class Link(Check):
    """The score test of the squared linear predictor, as chi-squared."""

    category: ClassVar = "distribution"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        statistic, df, p_value = evidence.score_test([_predictor(evidence) ** 2])
        advice = (
            "The mean bends away from the linear predictor: try another link, an interaction, or "
            "a curve such as s(x), which screen=True looks for."
        )
        return Finding(statistic, p_value, advice) if df else Unavailable(SATURATED)


@attrs.frozen
class Calibration(Check):
    """The score test of a shift in each of up to ten ranges of the predictor, as chi-squared."""

    category: ClassVar = "distribution"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        predictor = _predictor(evidence).round(8)
        groups = min(GROUPS, len(predictor) // LEAST_IN_GROUP)
        if groups < 3:
            return Unavailable(f"It needs at least {3 * LEAST_IN_GROUP} rows.")
        edges = np.unique(np.quantile(predictor, np.arange(1, groups) / groups, method="lower"))
        statistic, df, p_value = evidence.score_test([1.0 * (predictor > x) for x in edges])
        advice = (
            "The response is off its fitted mean in some ranges of that mean: try curves such as "
            "s(x), interactions, or another link."
        )
        return Finding(statistic, p_value, advice) if df else Unavailable(SATURATED)


CHECKS: dict[str, type[Check]] = {
    "normality": Normality,
    "dispersion": Dispersion,
    "excess_zeros": ExcessZeros,
    "link": Link,
    "calibration": Calibration,
}
