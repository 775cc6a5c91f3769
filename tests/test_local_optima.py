"""Optima at a limit, second optima, and optima that only an approximation has."""

import pickle
import warnings

import numpy as np
import pytest

import longmix
from longmix import LongmixWarning
from longmix.optimize import differences, observed_hessian
from random_models import case

SERIAL = "y ~ x + treated + ar1(time | id)"


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=LongmixWarning):
        return longmix.fit(*arguments, **options)


def test_a_gamma_model_whose_series_holds_all_the_spread_is_the_lognormal_one():
    data = longmix.simulate_panel(30, 5, structure="ar1", sd=0.4, seed=3)
    normal = longmix.fit(SERIAL, data, method="ml")
    with pytest.warns(LongmixWarning, match="limit of 'shape'"):
        gamma = longmix.fit(SERIAL, data.assign(y=np.exp(data.y)), family="gamma")
    assert gamma.converged
    assert gamma.loglik == pytest.approx(normal.loglik - data.y.sum(), abs=1e-5)
    assert gamma.coef.to_numpy() == pytest.approx(normal.coef.to_numpy(), abs=1e-4)
    assert gamma.se.to_numpy() == pytest.approx(normal.se.to_numpy(), rel=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_a_negative_binomial_series_is_never_less_likely_than_the_poisson_within_it(seed):
    truth = {"family_parameters": {"theta": 1}, "structure": "ar1", "sd": 0.3, "seed": seed}
    data = longmix.simulate_panel(25, 5, family="negative_binomial", **truth)
    general, poisson = (quietly(SERIAL, data, family=f) for f in ("negative_binomial", "poisson"))
    assert general.converged
    assert general.loglik > poisson.loglik - 1e-6


def test_a_moving_average_at_its_limit_is_singular():
    data = longmix.simulate_panel(40, 7, seed=0)
    data["y"] += data.groupby("id")["y"].shift()
    fit = longmix.fit("y ~ x + arma11(time | id)", data)
    assert fit.singular
    theta = fit.variance_components.set_index("parameter").loc["theta"]
    assert theta["estimate"] == pytest.approx(1, abs=1e-5)
    assert np.isnan(theta["se"])


@pytest.mark.parametrize("family", ["gamma", "negative_binomial"])
def test_the_quick_hessian_knows_that_a_series_and_a_dispersion_overlap(family):
    data = longmix.simulate_panel(300, 6, family=family, structure="ar1", sd=0.7, seed=1)
    fit = quietly(SERIAL, data, family=family)
    objective = fit.engine.objective(fit.design)
    point = objective.evaluate(fit.coordinates)
    ratios = np.linalg.eigvals(np.linalg.solve(observed_hessian(objective, point), point.hessian()))
    assert 1 / 2 < ratios.real.min() < ratios.real.max() < 2


def test_a_fit_without_noise_is_found_again_from_its_estimates():
    data = longmix.simulate_panel(30, 5, structure="ar1", sd=0.4, seed=3)
    fit = quietly(SERIAL, data.assign(y=np.exp(data.y)), link="log")
    assert fit.sigma < 1e-3
    assert pickle.loads(pickle.dumps(fit)).loglik == pytest.approx(fit.loglik, abs=1e-5)


@pytest.mark.parametrize("approximation", ["laplace", "variational"])
def test_errors_and_gradients_hold_where_rows_are_sharp(approximation):
    data = longmix.simulate_panel(30, 5, structure="ar1", sd=0.3, seed=2)
    data["y"] = np.exp(data["y"] + 8)
    fit = quietly(SERIAL, data, link="log", approximation=approximation, max_iterations=0)
    model = fit.engine.objective(fit.design)
    x = np.append(fit.coordinates[:-1], np.log(0.1))
    model.tolerance = 1e-13
    slopes = differences(lambda z: model.evaluate(z).value, x, np.full(len(x), 1e-4))
    assert model.evaluate(x).gradient == pytest.approx(slopes, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("seed", [6530, 8064])
def test_the_curvature_in_a_dispersion_follows_the_mode(seed):
    fit = case(seed).fit()
    model, free = fit.solution.model, np.ones(len(fit.coordinates), bool)
    found = fit.solution.hessian(free)[-1, -1]
    model.tolerance = 1e-16
    step = 0.02 * np.eye(len(free))[-1]
    values = [model.evaluate(fit.coordinates + h * step).value for h in (-1, 0, 1)]
    assert found == pytest.approx(np.diff(values, 2)[0] / 0.02**2, rel=0.02)


def test_quadrature_leaves_a_cusp_that_its_coarsest_rule_made():
    """A zero-inflated subject's mode can be flat, which misplaces the nodes."""
    model = case(5159)
    options = model.options | {"method": None}
    fit = quietly("y ~ 1 + (1 + time | id)", model.data, **options)
    assert fit.approximation == "agq"
    assert fit.converged
    fine = quietly(
        "y ~ 1 + (1 + time | id)", model.data, **options | {"approximation": "agq(nodes=41)"}
    )
    assert fit.loglik == pytest.approx(fine.loglik, abs=1e-3)


@pytest.mark.parametrize("seed", [7255, 81589])
def test_a_censored_series_at_its_limit_has_the_errors_of_the_random_intercept_that_it_is(seed):
    model = case(seed)
    series = model.fit()
    intercept = quietly(model.formula.replace("arma11(time | id)", "(1 | id)"), model.data)
    assert series.loglik == pytest.approx(intercept.loglik, abs=1e-3)
    assert series.se.to_numpy() == pytest.approx(intercept.se.to_numpy(), rel=1e-2)
