"""Relational event models, from a log of sender, receiver and time to a tested fit."""

import longmix
from longmix_rem import _saving
from longmix_rem._api import rem
from longmix_rem._backend import BACKEND_KIND, Backend, Estimate
from longmix_rem._case_control import case_control, sample_non_events
from longmix_rem._comparison import compare_models
from longmix_rem._covariates import (
    attach_static_covariates,
    simulate_actor_covariates,
    transform_recency,
)
from longmix_rem._design import Effect, EventDesign
from longmix_rem._fit_tests import (
    GlobalTest,
    ScoreTest,
    gof_auxiliary,
    gof_global,
    gof_multivariate,
    gof_univariate,
    martingale_residuals,
)
from longmix_rem._hyper_controls import hyperedge_case_control
from longmix_rem._hyperedges import (
    as_dyadic_log,
    as_hyperedge_log,
    hyperedge_activity,
    hyperedge_features,
    hyperedge_log,
    hyperedge_sizes,
    hyperedge_subrep,
)
from longmix_rem._log import standardize_event_log, time_numbers
from longmix_rem._plots import plot_effects
from longmix_rem._result import EventFit
from longmix_rem._simulate import simulate_relational_events
from longmix_rem._simulate_sets import simulate_hyperevents
from longmix_rem._statistics import endogenous_features, supported_statistics
from longmix_rem._strata import Likelihood, Strata
from longmix_rem._widen import widen_case_control

__all__ = [
    "BACKEND_KIND",
    "Backend",
    "Effect",
    "Estimate",
    "EventDesign",
    "EventFit",
    "GlobalTest",
    "Likelihood",
    "ScoreTest",
    "Strata",
    "as_dyadic_log",
    "as_hyperedge_log",
    "attach_static_covariates",
    "case_control",
    "compare_models",
    "endogenous_features",
    "gof_auxiliary",
    "gof_global",
    "gof_multivariate",
    "gof_univariate",
    "hyperedge_activity",
    "hyperedge_case_control",
    "hyperedge_features",
    "hyperedge_log",
    "hyperedge_sizes",
    "hyperedge_subrep",
    "martingale_residuals",
    "plot_effects",
    "rem",
    "sample_non_events",
    "simulate_actor_covariates",
    "simulate_hyperevents",
    "simulate_relational_events",
    "standardize_event_log",
    "supported_statistics",
    "time_numbers",
    "transform_recency",
    "widen_case_control",
]


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("rem", lambda saved: EventFit(*_saving.restore(saved)), kind="result")
