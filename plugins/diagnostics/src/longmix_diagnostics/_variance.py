"""Spread that changes in a way the model does not have. The tests use absolute residuals."""

from typing import ClassVar

import attrs
import numpy as np

from longmix.interfaces import Finding, Unavailable
from longmix_diagnostics._evidence import Check, Evidence
from longmix_diagnostics._panel import in_formula
from longmix_diagnostics._statistics import clipped, one_way, regression, strongest

LEAST_IN_LEVEL = 10


def _remedy(evidence: Evidence, variable: str) -> str:
    if "dispersion" in evidence.design.model.family.predictors:
        return f"try dispersion='~ {variable}'"
    return "try a family with a dispersion, or look for a missing term"


@attrs.frozen
class VarianceByMean(Check):
    """F for the linear predictor and its square, after Breusch and Pagan, and White."""

    category: ClassVar = "equal_variance"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        mean = evidence.working.mean + (0 if evidence.whitened else evidence.latent)
        if not np.ptp(mean) > 1e-9 * np.abs(mean).max():
            return Unavailable("The mean is the same in every row.")
        x = clipped(mean)
        advice = (
            "The residuals' spread changes with the mean: try another family, or a transform of "
            "the response such as its logarithm."
        )
        return Finding(*regression(np.abs(evidence.residuals), [x, x * x]), advice)


@attrs.frozen
class VarianceByPredictor(Check):
    """F for each predictor, and for time."""

    category: ClassVar = "equal_variance"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        findings, sizes = [], np.abs(evidence.residuals)
        for name, column in evidence.predictors.items():
            if min((column != x).sum() for x in (column.min(), column.max())) >= LEAST_IN_LEVEL:
                remedy = _remedy(evidence, in_formula(name))
                advice = f"The residuals' spread changes with {name}: {remedy}."
                findings.append(Finding(*regression(sizes, [clipped(column)]), advice))
        if not findings:
            return Unavailable(f"No predictor varies in {LEAST_IN_LEVEL} rows.")
        return strongest(findings)


@attrs.frozen
class VarianceBySubject(Check):
    """Levene's F."""

    category: ClassVar = "equal_variance"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        if (subjects := evidence.panel.subjects) is None:
            return Unavailable("The model has no subjects. Fit it with cluster= or a random term.")
        advice = (
            f"The residuals' spread differs from one {subjects.name} to another: look at "
            "fit.influence(), model it with dispersion=, or use robust errors by tidy(vcov='CR2')."
        )
        # The root of a half-normal size is nearly normal, as the F distribution needs.
        return Finding(*one_way(np.sqrt(np.abs(evidence.residuals)), subjects.codes), advice)


CHECKS: dict[str, type[Check]] = {
    "variance_by_mean": VarianceByMean,
    "variance_by_predictor": VarianceByPredictor,
    "variance_by_subject": VarianceBySubject,
}
