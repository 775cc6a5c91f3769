"""Confidence limits for the covariance parameters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from longmix import Fit, LongmixError
from longmix.errors import check_share, quoted
from longmix.parameters import Autocorrelations, CorrelationMatrix, Floats, Interval, Positive
from longmix.solver import Covariance
from longmix_inference._checks import check_choice, check_testable, kept, public
from longmix_inference._noted import Noted
from longmix_inference._profile import Profile, Range
from longmix_inference._variables import as_names

_NOTES = {
    "wald": "Wald limits, on the log scale for SDs and on Fisher's z scale for correlations.",
    "profile": "Limits from the profile of the {}.",
}


@public
def intervals(
    fit: Fit,
    method: str = "wald",
    *,
    parameters: str | Sequence[str] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """`Fit.variance_components`, with the columns lower and upper.

    Args:
        method: "wald", or "profile", which is slower, more accurate, and works at a zero variance.
        parameters: only those with these names, or of these terms or groups.
    """
    check_choice("method", method, _NOTES)
    check_share("level", level)
    check_testable(fit, "An interval")
    table, ranges = fit.variance_components, _ranges(fit)
    keys = table[["term", "group", "parameter"]]
    if wanted := as_names(parameters, "parameters="):
        if unknown := set(wanted) - set(keys.to_numpy().ravel()):
            raise LongmixError(
                f"No parameter, term or group is named {quoted(unknown)}. The parameters are "
                f"{quoted(keys['parameter'].unique(), 20)}."
            )
        table = table[keys.isin(wanted).any(axis=1)]
    z, limits = special.ndtri((1 + level) / 2), []
    profile = Profile(fit) if method == "profile" and len(table) else None
    for at, estimate, se in table[["estimate", "se"]].itertuples():
        valid = Range(*ranges[at])
        if profile is None:
            centre, spread = valid.free(estimate), z * valid.free_se(estimate, se)
            limits.append([valid.natural(centre + side * spread) for side in (-1, 1)])
        else:
            limits.append(profile.limits(at, valid, estimate, se, z))
    lower, upper = np.reshape(limits, (-1, 2)).T
    notes = [_NOTES[method].format(fit.solution.likelihood), *fit.warnings]
    if profile is None and fit.singular:
        notes.append("A value on a boundary has no Wald limits; method='profile' gives them.")
    elif profile is not None and (np.isnan(lower + upper) & table["estimate"].notna()).any():
        notes.append("NaN marks a limit to which the profile could not be followed.")
    return Noted(table.assign(lower=lower, upper=upper), notes)


@kept("ranges")
def _ranges(fit: Fit) -> Floats:
    covariance, rows = fit.solution.solver.covariance, fit.variance_components.itertuples()
    return np.array([_range(covariance, row.term, row.parameter) for row in rows], float)


def _range(covariance: Covariance, term: str, name: str) -> tuple[float, float]:
    """The values that a reported parameter can take, as far as its declaration tells."""
    stem = name.partition("(")[0]
    declared = next(
        (p.shape.declared.get(stem) for p in covariance.processes if p.label == term), None
    )
    if stem == "sd" or isinstance(declared, Positive):
        return 0.0, np.inf
    if isinstance(declared, Interval):
        return declared.lower, declared.upper
    if stem == "cor" or isinstance(declared, Autocorrelations | CorrelationMatrix):
        return -1.0, 1.0
    return -np.inf, np.inf
