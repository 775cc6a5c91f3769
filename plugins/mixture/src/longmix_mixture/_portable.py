"""Parameters as values that depend neither on the rows nor on the solver's coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from longmix.parameters import Floats
from longmix_mixture._distributions import StudentT
from longmix_mixture._likelihood import Likelihood, Parameters


def export(likelihood: Likelihood, points: Floats) -> dict[str, Any]:
    """Arrays over points and classes, for standardized outcomes."""
    panel, each = likelihood.panel, [likelihood.unpack(x) for x in points]
    distinct = slice(1 if likelihood.shared_covariance else None)
    variances = [[panel.variances.export(theta) for theta in own.theta[distinct]] for own in each]
    values = {
        "coefficients": np.array([own.coefficients for own in each]) @ panel.transform.T,
        "logits": np.array([own.logits for own in each]) @ panel.covariate_transform.T,
        "variances": {
            key: np.array([[own[key] for own in point] for point in variances])
            for key in variances[0][0]
        },
    }
    if isinstance(panel.distribution, StudentT):
        values["nu"] = np.array([panel.distribution.nu(own.shape[0]) for own in each])
    return values


def restore(likelihood: Likelihood, values: Mapping[str, Any]) -> Floats:
    """Undo `export`, for this likelihood's rows."""
    panel, points = likelihood.panel, []
    coefficients = values["coefficients"] @ np.linalg.inv(panel.transform).T
    logits = values["logits"] @ np.linalg.inv(panel.covariate_transform).T
    for at in range(len(coefficients)):
        theta = [
            panel.variances.restore({key: own[at, g] for key, own in values["variances"].items()})
            for g in range(1 if likelihood.shared_covariance else likelihood.classes)
        ]
        shape = np.empty(0)
        if isinstance(panel.distribution, StudentT):
            shape = panel.distribution.coordinates(values["nu"][at])
        points.append(
            likelihood.pack(Parameters(coefficients[at], np.array(theta), shape, logits[at]))
        )
    return np.array(points)
