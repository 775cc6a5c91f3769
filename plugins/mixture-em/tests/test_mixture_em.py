"""The search over starts, and optimality under a penalty."""

import attrs
import numpy as np
import pandas as pd
import pytest

import longmix
from longmix_mixture import (
    ENGINE_KIND,
    Engine,
    Estimate,
    Lasso,
    Task,
    growth_mixture,
    simulate_neuro_long,
)
from longmix_mixture_em import EM

FORMULA = "Memory ~ Year + (1 + Year | ID)"


@pytest.fixture(scope="module")
def data():
    return simulate_neuro_long(200, seed=2)


@pytest.fixture(scope="module")
def mix(data):
    return growth_mixture(FORMULA, data, classes=3)


def test_other_seeds_give_the_same_classes_in_the_same_order(data, mix):
    assert mix.proportions.is_monotonic_decreasing
    for seed in (1, 2):
        other = growth_mixture(FORMULA, data, classes=3, seed=seed)
        np.testing.assert_allclose(other.coef, mix.coef, atol=2e-3)
        assert other.assignments.equals(mix.assignments)


def test_starts_are_counted(data, mix):
    assert len(mix.start_logliks) == 24
    assert mix.starts_at_best == np.isclose(mix.start_logliks, mix.loglik, 0, 1e-3).sum() > 1
    every = growth_mixture(FORMULA, data, classes=3, starts=5, engine="em(finish=5)")
    assert np.isfinite(every.start_logliks).all()


def test_workers_do_not_change_the_result(data):
    one, two = (growth_mixture(FORMULA, data, classes=3, starts=4, n_jobs=n) for n in (1, 2))
    np.testing.assert_allclose(two.start_logliks, one.start_logliks, rtol=1e-12)
    np.testing.assert_allclose(two.coef, one.coef, atol=1e-3)


def test_an_iteration_limit_is_reported(data):
    with pytest.warns(longmix.LongmixWarning, match="did not converge"):
        stopped = growth_mixture(FORMULA, data, starts=2, engine="em(short=1, max_iterations=1)")
    assert not stopped.converged


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("adaptive", [False, True])
def test_no_direction_improves_a_penalized_fit(mix, grouped, adaptive):
    likelihood = mix.likelihood
    lasso = Lasso(3, grouped=grouped, adaptive=adaptive, relax=False)
    shrunk = lasso.shrink(EM(), likelihood, mix.estimate.x, 3)
    x, rng = shrunk.estimate.x, np.random.default_rng(0)

    def objective(x):
        return likelihood.evaluate(x).loglik - shrunk.penalty.value(x)

    steps = 1e-3 * np.vstack([np.eye(len(x)), -np.eye(len(x)), rng.normal(size=(30, len(x)))])
    assert shrunk.estimate.converged
    assert max(objective(x + step) for step in steps) < objective(x) + 1e-7


def test_a_penalty_that_empties_a_class_converges():
    formula = "Memory + Executive + Speed ~ Year + (1 + Year | ID)"
    penalty = Lasso(3, grouped=True, relax=False)
    with pytest.warns(longmix.LongmixWarning, match="empty"):
        mix = growth_mixture(formula, simulate_neuro_long(120), 3, starts=4, penalty=penalty)
    assert mix.converged


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_moves_find_the_classes_that_a_lone_start_misses():
    """Six distant clusters, whose best fit has their own means."""
    rng = np.random.default_rng(0)
    member = np.repeat(range(6), [60, 60, 60, 8, 8, 8]).repeat(3)
    y = np.array([0, 8, 16, 40, 48, 56])[member] + rng.normal(size=len(member))
    data = pd.DataFrame({"id": np.arange(len(y)) // 3, "y": y})
    options = {"classes": 6, "distribution": "gaussian", "starts": 1}

    def error(moves, seed):
        engine = EM(moves=moves)
        mix = growth_mixture("y ~ 1 + (0 | id)", data, engine=engine, seed=seed, **options)
        return np.abs(np.sort(mix.coef.iloc[0]) - data.y.groupby(member).mean()).max()

    missed = next(seed for seed in range(20) if error(0, seed) > 1)
    assert error(8, missed) < 1e-3


def test_a_third_partys_engine_is_used_like_ours(data, mix, tmp_path):
    @attrs.frozen
    class Polish(Engine):
        """SciPy's BFGS, from a rough fit."""

        tolerance: float = 1e-3

        def refusal(self, task):
            return "it takes no penalty" if task.penalty else None

        def fit(self, task):
            from scipy.optimize import minimize

            def deviance(x):
                at = task.likelihood.evaluate(x)
                return -at.loglik, -at.differentiate().gradient

            rough = EM(max_iterations=2).fit(Task(task.likelihood, task.seed, 6)).x
            found = minimize(deviance, rough, jac=True, tol=self.tolerance)
            return Estimate(found.x, found.success, found.nit)

    longmix.registry.add("polish", Polish, kind=ENGINE_KIND)
    try:
        other = growth_mixture(FORMULA, data, classes=3, engine="polish(tolerance=1e-4)")
        with pytest.raises(longmix.LongmixError, match="takes no penalty"):
            growth_mixture(FORMULA, data, engine="polish", penalty="lasso(z=2)")
    finally:
        longmix.registry.remove(ENGINE_KIND, "polish")
    assert other.loglik == pytest.approx(mix.loglik, abs=1e-5)
    other.save(tmp_path / "m")
    assert "by POLISH" in longmix.load(tmp_path / "m").summary()  # without its engine
