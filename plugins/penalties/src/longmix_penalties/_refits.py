"""A penalized fit beside its unpenalized counterparts."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

import longmix
from longmix import Fit, LongmixError, LongmixWarning
from longmix.errors import filtered
from longmix.results import estimate, number
from longmix_penalties._path import Path
from longmix_penalties._solution import PenalizedSolution

WITHHELD = (
    "These columns were selected on the same data, so the usual errors and p-values would be too "
    "small. Fit with relax=True and use longmix_resampling.bootstrap(fit)."
)


def path(fit: Fit) -> Path:
    """The strengths that a penalized fit tried, with their criteria and coefficients."""
    found = fit.details.get("penalty") if isinstance(fit, Fit) else None
    if found is None:
        raise LongmixError("This needs a fit with a penalty. Pass one from longmix.fit(penalty=).")
    if not hasattr(found, "table"):
        raise LongmixError("This fit was saved without its path. Save it with data=True.")
    return Path(**{name: getattr(found, name) for name in attrs.fields_dict(Path)})


def largest_strength(formula: str, data: Any, penalty: Any = "lasso", **options: Any) -> float:
    """Where the data-driven grid starts: for all but the ridge, the least strength that holds
    every penalized coefficient at zero. `options` are those of `longmix.fit`.
    """
    return path(longmix.fit(formula, data, penalty=penalty, strengths=1, **options)).largest


def _unpenalized(fit: Fit, columns: Sequence[int]) -> Fit:
    """On some of the design's columns, without a warning."""
    with filtered("ignore"):
        return estimate(fit.design.restricted(columns), fit.approximation, fit.engine)


def _in_use(fit: Fit, record: Path) -> list[int]:
    adjusted = record.coef.iloc[record.selected]
    dropped = (adjusted == 0) & adjusted.index.isin(record.penalized)
    return np.flatnonzero(adjusted.notna() & ~dropped).tolist()


def relaxed_fit(fit: Fit, record: Path, *, errors: bool = False) -> Fit:
    """Unselected coefficients are 0, with a variance of 0."""
    design, columns = fit.design, _in_use(fit, record)
    if len(columns) + fit.solution.n_parameters >= design.n_obs:
        raise LongmixError(
            f"{len(columns):,} coefficients are in use, too many to refit without a penalty on "
            f"{design.n_obs:,} rows. Use a penalty that selects, or a stronger one."
        )
    refit, rank = _unpenalized(fit, columns), design.basis.rank
    at = np.searchsorted(design.basis.kept, np.array(columns, int)[refit.design.basis.kept])
    coef, covariance = np.zeros(rank), np.zeros((rank, rank)) if errors else None
    coef[at] = refit.solution.coef
    if covariance is not None:
        covariance[np.ix_(at, at)] = refit.solution.vcov()
    solution = PenalizedSolution.of(refit.solution, coef, len(at), covariance)
    return attrs.evolve(refit, design=design, solution=solution)


def relax(fit: Fit, *, naive_errors: bool = False) -> Fit:
    """The selected columns, refitted by maximum likelihood without a penalty.

    `naive_errors=True` gives the standard errors that would hold had these columns been chosen
    in advance, as pooling over imputations needs them. They are too small.
    """
    record = path(fit)
    refit = relaxed_fit(fit, record, errors=naive_errors)
    options = {**fit.design.model.spec.options, "relax": True}
    design = refit.design.with_spec(options=options, se=naive_errors)
    refit = attrs.evolve(refit, design=design, details=fit.details)
    for message in refit.warnings:
        warnings.warn(message, LongmixWarning, stacklevel=2)
    return refit if naive_errors else refit.without_errors(WITHHELD)


def coefficients(fit: Fit) -> pd.DataFrame:
    """The coefficients without the penalty (original), with it (adjusted), and the difference.

    Smooths keep their own penalties in both. With more columns than the rows can determine
    there is no original fit, and those columns are NaN.
    """
    record, design = path(fit), fit.design
    adjusted, original = record.coef.iloc[record.selected].to_numpy(), np.nan
    if len(adjusted) + fit.solution.n_parameters < design.n_obs:
        refit = _unpenalized(fit, range(len(adjusted)))
        for message in refit.warnings:
            warnings.warn(f"Without the penalty: {message}", LongmixWarning, stacklevel=2)
        original = refit.coef.to_numpy()
    columns = {"original": original, "adjusted": adjusted, "difference": adjusted - original}
    return pd.DataFrame(columns, design.fixed.index)


def equations(fit: Fit, digits: int = 4) -> dict[str, str]:
    """The fitted equation with the "original" and with the "adjusted" coefficients, as text."""
    design, table = fit.design, coefficients(fit)
    model, response = design.model, f"E[{design.response.name}]"
    left = response if model.family.link == "identity" else f"{model.family.link}({response})"
    terms = [block.call.label for block in design.terms]
    terms += [f"offset({m.terms.text.removeprefix('0 + ')})" for m in design.offsets]
    terms += [term.label for term in model.formula.random]
    terms += [term.label for term in model.formula.serial]

    def equation(coef: pd.Series[float]) -> str:
        if coef.isna().all():
            return f"{left} has no unpenalized fit: there are too few rows."
        parts = [
            f"{'-' if value < 0 else '+'} {number(abs(value), digits)}"
            + (f" {name}" if name != "Intercept" else "")
            for name, value in coef.iloc[: len(design.fixed.parametric.names)].dropna().items()
            if value
        ]
        right = " ".join([*parts, *(f"+ {term}" for term in terms)]).removeprefix("+ ")
        return f"{left} = {'-' + right[2:] if right.startswith('- ') else right or 0}"

    return {kind: equation(table[kind]) for kind in ("original", "adjusted")}
