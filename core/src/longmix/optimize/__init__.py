"""Minimizing an objective, and the curvature at its minimum."""

from longmix.optimize._derivatives import (
    STEP,
    differences,
    estimates_vcov,
    inverse_on,
    null_space,
    observed_hessian,
)
from longmix.optimize._descent import NEGLIGIBLE, PATIENCE, Optimum, TrustRegion, descend
from longmix.optimize._search import minimize

__all__ = [
    "NEGLIGIBLE",
    "PATIENCE",
    "STEP",
    "Optimum",
    "TrustRegion",
    "descend",
    "differences",
    "estimates_vcov",
    "inverse_on",
    "minimize",
    "null_space",
    "observed_hessian",
]
