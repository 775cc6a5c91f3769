"""Mixed models for longitudinal and clustered data.

Names are imported on first use, because the scientific stack takes half a second to load.
"""

from typing import Any
lazy import importlib.metadata
lazy import importlib.util

lazy from longmix._api import (
    capabilities,
    compare,
    compare_approximations,
    diagnose_approximation,
    fit,
)
lazy from longmix.archive import load
lazy from longmix.errors import LongmixError, LongmixWarning
lazy from longmix.interfaces import (
    Approximation,
    CovarianceStructure,
    Diagnostic,
    Family,
    Penalty,
    Pilot,
    StateSpace,
)
lazy from longmix.parameters import Autocorrelations, CorrelationMatrix, Interval, Positive, Real
lazy from longmix.registry import Registrar, hookimpl
lazy from longmix.results import Fit
lazy from longmix.simulation import simulate_panel

__all__ = [
    "Approximation",
    "Autocorrelations",
    "CorrelationMatrix",
    "CovarianceStructure",
    "Diagnostic",
    "Family",
    "Fit",
    "Interval",
    "LongmixError",
    "LongmixWarning",
    "Penalty",
    "Pilot",
    "Positive",
    "Real",
    "Registrar",
    "StateSpace",
    "capabilities",
    "compare",
    "compare_approximations",
    "diagnose_approximation",
    "fit",
    "hookimpl",
    "load",
    "simulate_panel",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.metadata.version("longmix")
    if (
        name.isidentifier()
        and not name.startswith("_")
        and importlib.util.find_spec(module := f"longmix.{name}")
    ):
        return importlib.import_module(module)
    raise AttributeError(f"module 'longmix' has no attribute '{name}'")
