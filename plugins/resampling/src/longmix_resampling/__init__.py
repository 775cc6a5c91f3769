"""Grouped folds, bootstraps, criteria and seeded parallel refits."""

from longmix_resampling._arguments import (
    Seed,
    chosen,
    generator,
    is_count,
    is_number,
    number_in,
    one_of,
)
from longmix_resampling._bootstrap import Bootstrap, bootstrap
from longmix_resampling._criteria import CRITERIA, ERRORS, criteria, prediction_error
from longmix_resampling._dependence import Components
from longmix_resampling._folds import (
    BROKEN_DOWN,
    Folds,
    Selector,
    converged,
    design_again,
    fit_again,
    require_rows,
    spec_for_folds,
)
from longmix_resampling._held_out import METRICS, CrossValidation, HeldOut, pooled
from longmix_resampling._parallel import Outcomes, seeded_map

__all__ = [
    "BROKEN_DOWN",
    "CRITERIA",
    "ERRORS",
    "METRICS",
    "Bootstrap",
    "Components",
    "CrossValidation",
    "Folds",
    "HeldOut",
    "Outcomes",
    "Seed",
    "Selector",
    "bootstrap",
    "chosen",
    "converged",
    "criteria",
    "design_again",
    "fit_again",
    "generator",
    "is_count",
    "is_number",
    "number_in",
    "one_of",
    "pooled",
    "prediction_error",
    "require_rows",
    "seeded_map",
    "spec_for_folds",
]
