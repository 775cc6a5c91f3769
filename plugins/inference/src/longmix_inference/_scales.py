"""From the linear predictor to the response."""

from typing import Any

import numpy as np

from longmix import Fit
from longmix.links import LINKS
from longmix_inference._checks import kept


def unit_arguments(fit: Fit) -> dict[str, Any]:
    """The family's arguments on the fitted rows, for one trial where it counts successes."""
    ones = dict.fromkeys(fit.design.model.family.row_arguments, np.ones(fit.n_obs))
    return fit.solution.arguments(fit.design) | ones


@kept("plain-link")
def is_plain(fit: Fit) -> bool:
    """Whether the inverse link alone gives the mean."""
    family, eta = fit.design.model.family, np.full(fit.n_obs, 0.7)
    if family.link not in LINKS or family.absorbs_intercept:
        return False
    mean = family.mean(eta, **unit_arguments(fit))
    return bool(np.allclose(mean, LINKS[family.link].inverse(eta), 1e-9, 0))
