"""Seeded random penalized, smooth and ECME models. `-m slow` goes on to 400 of them."""

import warnings

import attrs
import numpy as np
import pytest

import longmix
import random_models
from longmix.optimize import minimize
from longmix.results import engine_solution
from longmix.solver import single_threaded_blas
from longmix_approx_ecme import trace
from longmix_censoring import simulate_censored
from longmix_penalties import path
from longmix_smooths import curve, smooth_table

PENALTIES = ["lasso", "ridge", "elastic_net", "adaptive_lasso", "scad", "mcp"]
SMOOTHS = [
    *("s(x)", "s(x, k=25)", "s(x, shrinkage=True)", "s(x, by=C(treated), k=6)"),
    *("x + s(x, order=3, degree=2)", "te(x, z0, k=4)", "x + s(z0, cyclic=True, period=3)"),
    *("s(x, by=z0, k=5)", "s(x, project=True)", "s(x, strength=2.0) + s(z0, k=5)"),
]


def seeds(quick, count):
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(count)]
    return pytest.mark.parametrize("seed", [s if s in quick else slow[s] for s in range(count)])


@pytest.fixture(autouse=True)
def _quiet():
    ignored = warnings.catch_warnings(action="ignore", category=longmix.LongmixWarning)
    with ignored, single_threaded_blas():
        yield


def with_noise(case, rng, width):
    """Further predictors, of any scale and correlation."""
    rows = len(case.data)
    noise = rng.normal(size=(rows, width)) + rng.choice([0, 1, 4]) * rng.normal(size=(rows, 1))
    noise[:, 1:] *= 10.0 ** rng.integers(-3, 4, width - 1)
    columns = {f"z{j}": column for j, column in enumerate(noise.T)}
    return attrs.evolve(case, data=case.data.assign(**columns)), " + ".join(columns)


def penalized_case(seed):
    rng, case = np.random.default_rng([13, seed]), random_models.case(5000 + seed)
    case, noise = with_noise(case, rng, rng.choice([2, 8, 40], p=[0.4, 0.45, 0.15]))
    options = case.options | {"method": None, "penalty": PENALTIES[seed % 6], "strengths": 12}
    options["tune"] = str(rng.choice(["bic", "aic", "ebic"]))
    if options.get("approximation") == "pql":
        options |= {"approximation": None}
    return attrs.evolve(case, formula=f"{case.formula} + {noise}", options=options)


@seeds((0, 1, 2, 3, 4), 240)
def test_a_penalized_fit_meets_its_optimality_conditions(seed):
    """The scores are those of an unpenalized likelihood with the coefficients as its offset."""
    fit = penalized_case(seed).fit()
    record, design, known = path(fit), fit.design, engine_solution(fit)
    assert fit.converged
    at = [design.fixed.names.index(name) for name in record.penalized]
    columns, weights = design.fixed.array()[:, at], design.weights
    columns -= np.average(columns, 0, weights)
    sd = np.sqrt(np.average(columns**2, 0, weights) * fit.n_obs / (fit.n_obs - 1))
    b, score = fit.coef.iloc[at].to_numpy() * sd, known.row_scores() @ columns / sd
    factor, arrange = known.posterior().factor, known.solver.arrange
    slack = 0.01 * np.sqrt(np.abs(factor.project(arrange(columns / sd)).gram.diagonal()))

    strength, pull = record.strength, np.where(b == 0, np.abs(score), np.sign(b) * score)
    least, most = {
        "lasso": (strength, strength),
        "ridge": (strength * np.abs(b),) * 2,
        "elastic_net": (strength * (1 + np.abs(b)) / 2,) * 2,
        "adaptive_lasso": (0, np.inf),
    }.get(record.penalty, (0, strength))
    assert (pull <= most + slack).all()
    assert (pull >= least - slack)[b != 0].all()

    objective = fit.engine.objective(design.restricted((), design.fixed_part(fit.solution.coef)))
    assert objective.solution(minimize(objective).point).loglik < fit.loglik + 5e-3


def smooth_case(seed):
    rng, cases = np.random.default_rng([14, seed]), range(6000 + 50 * seed, 6050 + 50 * seed)
    case = next(
        case
        for case in map(random_models.case, cases)
        if " + x + " in case.formula
        and case.options.get("approximation") != "agq"
        and not ("censored" in case.formula and "(time | id" in case.formula)
    )
    formula = case.formula.replace(" + x + ", f" + {SMOOTHS[seed % len(SMOOTHS)]} + ", 1)
    return attrs.evolve(with_noise(case, rng, 1)[0], formula=formula)


@seeds((0, 1, 2), 100)
def test_a_smooth_fit_is_an_optimum_and_reports(seed):
    fit = (case := smooth_case(seed)).fit()
    assert fit.converged
    table, fitted = smooth_table(fit), fit.fitted.dropna()
    assert table.edf.between(-1e-6, table.penalty_rank + table.null_rank + 1e-6).all()
    assert table.p_value.between(0, 1).all()
    assert np.isfinite(curve(fit, fit.design.terms[0].call.label).se).all()
    predicted = fit.predict(case.data)[fitted.index]
    np.testing.assert_allclose(predicted, fitted, rtol=1e-6, atol=1e-6 * fitted.std())
    if np.isfinite(fit.loglik) and not fit.warnings:
        assert random_models.shortfall(fit, seed) < 5e-3


@seeds((0, 1, 2), 60)
def test_ecme_descends_to_the_optimum_of_quadrature(seed):
    rng = np.random.default_rng([15, seed])
    scale = 10.0 ** rng.integers(-4, 5)
    sim = simulate_censored(
        *(int(rng.integers(*limits)) for limits in ((10, 80), (3, 12), (2, 9))),
        2,
        beta_active=scale * rng.uniform(0.3, 2),
        rho=rng.uniform(0, 0.8),
        sigma=scale,
        sigma_b=scale * rng.choice([0, 0.3, 1, 3]),
        censor_type=str(rng.choice(["left", "right", "interval"])),
        censor_prob=rng.uniform(0.05, 0.7),
        missing_prob=rng.choice([0, 0.2]),
        seed=rng,
    )
    formula = sim.formula.replace("(1 |", "(1 + x1 |" if rng.random() < 0.2 else "(1 |")
    options = {"penalty": PENALTIES[seed // 2 % 6], "strengths": 6} if seed % 2 else {}
    start = rng.choice(["moments", "random"])
    fit = longmix.fit(formula, sim.data, approximation=f"ecme(start='{start}')", **options)
    direct = longmix.fit(formula, sim.data, **options)
    assert fit.converged
    assert fit.loglik == pytest.approx(direct.loglik, abs=5e-3)
    np.testing.assert_allclose(fit.coef, direct.coef, atol=5e-3 * scale)
    assert (trace(fit).decrease > -1e-3).all()
