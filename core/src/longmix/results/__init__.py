"""A fitted model and its summary."""

from longmix._gaussian.solution import GaussianSolution
from longmix.results._estimate import (
    engine_solution,
    estimate,
    fit_design,
    fit_or_replace,
    fit_quietly,
    procedures,
    with_stand_in,
)
from longmix.results._fit import Fit
from longmix.results._summary import Section, Summary, number, p_text
from longmix.results._tables import wald

__all__ = [
    "Fit",
    "GaussianSolution",
    "Section",
    "Summary",
    "engine_solution",
    "estimate",
    "fit_design",
    "fit_or_replace",
    "fit_quietly",
    "number",
    "p_text",
    "procedures",
    "wald",
    "with_stand_in",
]
