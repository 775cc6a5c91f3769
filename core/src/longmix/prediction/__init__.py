"""Prediction and simulation, from a fit's estimates on their natural scale."""

from longmix.prediction._estimates import Estimates, Serial, Uncertainty, coefficient_parts
from longmix.prediction._packing import (
    pack_estimates,
    pack_uncertainty,
    unpack_estimates,
    unpack_uncertainty,
)
from longmix.prediction._predict import MODES, predict
from longmix.prediction._predictor import Predictor
from longmix.prediction._replay import Needs, replay
from longmix.prediction._simulate import simulate

__all__ = [
    "MODES",
    "Estimates",
    "Needs",
    "Predictor",
    "Serial",
    "Uncertainty",
    "coefficient_parts",
    "pack_estimates",
    "pack_uncertainty",
    "predict",
    "replay",
    "simulate",
    "unpack_estimates",
    "unpack_uncertainty",
]
