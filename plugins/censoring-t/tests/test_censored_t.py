"""Both t models, against SciPy's densities on plain grids."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import longmix
from longmix import LongmixError, LongmixWarning
from longmix.optimize import differences
from longmix_censoring import posterior_means, probability_below

LEFT = "censored(lower, upper) ~ x + "
SHARED = {"family": "multivariate_t"}


def panel(subjects=25, *, shared, df=3, seed=0):
    rng, (ids, t) = np.random.default_rng(seed), np.divmod(np.arange(subjects * 4), 4)
    x, effects = rng.normal(size=len(t)), rng.normal(size=subjects)[ids]
    scales = rng.gamma(df / 2, 2 / df, len(t))[ids if shared else ...] ** -0.5
    y = 1 + x + effects * (scales if shared else 1) + 0.6 * scales * rng.normal(size=len(t))
    lower = np.select([y < 0.3, y > 3, t == 2], [-np.inf, 3, np.floor(y)], y)
    upper = np.select([y < 0.3, y > 3, t == 2], [0.3, np.inf, np.ceil(y)], y)
    columns = {"id": ids, "t": t, "x": x, "y": y, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"w": rng.integers(1, 3, len(t))})


def on_a_grid(fit, data, law, v, stretch, log_weights, power=1):
    """Over the standardized intercept v, and over scales. Also the intercepts' posterior means."""
    sd, sigma = fit.variance_components.estimate[0], fit.sigma
    mean = (fit.coef["Intercept"] + fit.coef["x"] * data.x).to_numpy()[:, None, None]
    eta, scale = mean + sd * v[:, None] * stretch, sigma * stretch
    a, b = ((data[end].to_numpy()[:, None, None] - eta) / scale for end in ("lower", "upper"))
    mass = np.maximum(law.cdf(b) - law.cdf(a), 1e-300)
    rows = np.where(a == b, law.logpdf(b) - np.log(scale), np.log(mass)) * power
    logs = rows.reshape(-1, 4, len(v), len(stretch)).sum(axis=1) + log_weights
    logs += stats.norm.logpdf(v)[:, None] + np.log(v[1] - v[0])
    means = (special.softmax(logs, axis=(1, 2)) * sd * v[:, None] * stretch).sum(axis=(1, 2))
    return special.logsumexp(logs, axis=(1, 2)).sum(), means


@pytest.mark.parametrize("family", ["t", "t(df=2)"])
def test_t_errors_equal_a_plain_grid(family):
    data = panel(shared=False)
    fit = longmix.fit(LEFT + "(1 | id)", data, family=family, weights="w")
    law, power = stats.t(fit.family_parameters["df"]), data.w.to_numpy()[:, None, None]
    loglik, means = on_a_grid(fit, data, law, np.linspace(-8, 8, 801), np.ones(1), 0.0, power)
    assert (fit.approximation, fit.converged) == ("quadrature", True)
    assert fit.n_parameters == 4 + (family == "t")
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)
    np.testing.assert_allclose(fit.random_effects.estimate, means, atol=1e-4)


def test_a_shared_scale_equals_a_plain_grid_by_both_methods():
    data = panel(shared=True)
    fit = longmix.fit(LEFT + "(1 | id)", data, **SHARED)
    t, shape = np.arange(-14, 3.5, 0.25), fit.family_parameters["df"] / 2
    weights = stats.gamma.logpdf(np.exp(t), shape, scale=1 / shape) + t + np.log(0.25)
    grid = np.linspace(-7, 7, 141), np.exp(-t / 2), weights
    loglik, means = on_a_grid(fit, data, stats.norm, *grid)
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)
    np.testing.assert_allclose(fit.random_effects.estimate, means, atol=0.02)
    other = longmix.fit(LEFT + "(1 | id)", data, approximation="genz", **SHARED)
    assert abs(other.loglik - loglik) < 4 * other.solution.error < 0.005
    np.testing.assert_allclose(other.se, fit.se, rtol=0.01)
    errors = [own.solution.family_errors()["df"] for own in (fit, other)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)
    np.testing.assert_allclose(other.residuals, fit.residuals, atol=0.05)


def test_uncensored_serial_residuals_equal_scipy():
    pytest.importorskip("longmix_serial_ar1")
    data = panel(shared=True)
    fit = longmix.fit("y ~ x + ar1(t | id)", data, **SHARED)
    (sd, rho), t = fit.variance_components.estimate, np.arange(4)
    law = stats.multivariate_t(
        shape=sd**2 * rho ** abs(t[:, None] - t), df=fit.family_parameters["df"]
    )
    residuals = (data.y - fit.coef["Intercept"] - fit.coef["x"] * data.x).to_numpy()
    assert fit.loglik == pytest.approx(law.logpdf(residuals.reshape(-1, 4)).sum(), abs=1e-8)


def test_without_random_effects_it_is_scipys_fit():
    y = stats.t.rvs(4, 2, 0.5, 300, random_state=0)
    fit = longmix.fit("y ~ 1", pd.DataFrame({"y": y}), family="t")
    found = fit.family_parameters["df"], fit.coef["Intercept"], fit.sigma
    np.testing.assert_allclose(found, stats.t.fit(y), rtol=1e-3)
    with pytest.raises(LongmixError, match="names no subjects"):
        longmix.fit("y ~ 1", pd.DataFrame({"y": y}), **SHARED)


@pytest.mark.parametrize(
    ("family", "approximation"), [("t", None), ("multivariate_t", None), ("multivariate_t", "genz")]
)
def test_gradients_are_those_of_the_value(family, approximation):
    data = panel(shared=family != "t")
    fit = longmix.fit(LEFT + "(1 + x | id)", data, family=family, approximation=approximation)
    model, x = fit.solution.model, fit.coordinates + 0.05
    gradient = model.evaluate(x).gradient
    numeric = differences(lambda at: model.evaluate(at).value, x, np.full(len(x), 1e-5))
    np.testing.assert_allclose(gradient, numeric, atol=2e-3)


@pytest.mark.parametrize("family", ["t", "multivariate_t"])
def test_normal_data_give_the_normal_limit(family):
    data = panel(shared=False, df=1e9, seed=1).assign(y=lambda d: d.x + d.id % 3 + np.sin(d.index))
    with pytest.warns(LongmixWarning, match="limit of 'df'"):
        fit = longmix.fit("y ~ x + (1 | id)", data, family=family)
    plain = longmix.fit("y ~ x + (1 | id)", data, method="ml")
    assert fit.converged
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-3)
    np.testing.assert_allclose(fit.se, plain.se, rtol=0.02)


def test_a_gross_outlier_moves_nothing():
    data = panel(60, shared=False, df=10)
    fit = longmix.fit("y ~ x + (1 | id)", data, family="t(df=4)")
    other = longmix.fit(
        "y ~ x + (1 | id)", data.assign(y=data.y.mask(data.index == 5, 1e4)), family="t(df=4)"
    )
    assert other.converged
    assert not other.singular
    assert (abs(other.coef - fit.coef) < 0.5 * fit.se).all()
    np.testing.assert_allclose(other.se, fit.se, rtol=0.1)


@pytest.mark.parametrize("family", ["t(df=4)", "multivariate_t(df=4)"])
def test_draws_agree_with_the_probability_under_a_limit(family):
    data = panel(shared=family[0] == "m")
    fit = longmix.fit(LEFT + "(1 | id)", data, family=family)
    drawn = (fit.simulate(4000, seed=0) < -2.5).mean(axis=1)
    expected = probability_below(fit, -2.5, mode="marginal")
    assert drawn.mean() == pytest.approx(expected.mean(), rel=0.05)
    table = posterior_means(fit)
    assert table.estimate.between(table.lower, table.upper).all()
    assert 0.6 < fit.whitened_residuals.std() < 2


def test_methods_that_would_fit_another_model_are_refused():
    data = panel(shared=True)
    with pytest.raises(LongmixError, match="share a scale"):
        longmix.fit(LEFT + "(1 | id)", data, approximation="laplace", **SHARED)
    with pytest.raises(LongmixError, match="its own scale"):
        longmix.fit(LEFT + "(1 | id)", data, **SHARED).predict(interval="prediction")
    with pytest.raises(LongmixError, match="df must be"):
        longmix.fit(LEFT + "(1 | id)", data, family="t(df=0)")


@pytest.mark.parametrize(("rows", "df", "sd"), [(2, 2, 1), (2, 3, 3), (3, 2, 2), (6, 3, 1)])
def test_the_default_beyond_quadrature_is_close_to_it(rows, df, sd):
    """Every centre has the same rows, so its variance is 0 and one grouping gives the answer."""
    pytest.importorskip("longmix_approx_variational")
    rng, ids = np.random.default_rng(rows), np.arange(300) // rows
    x = rng.normal(size=300)
    y = 1 + x + sd * rng.normal(size=300)[ids] + rng.standard_t(df, 300)
    data = pd.concat([pd.DataFrame({"y": y, "x": x, "id": ids, "centre": c}) for c in (0, 1)])
    exact = longmix.fit("y ~ x + (1 | centre:id)", data, family="t")
    fit = longmix.fit("y ~ x + (1 | centre/id)", data, family="t", approximation="variational")
    if df == 3 and rows == 2:
        nested = longmix.fit("y ~ x + (1 | centre/id)", data, family="t")
        assert (nested.approximation, nested.singular) == ("quadrature", True)
        assert nested.loglik == pytest.approx(exact.loglik, abs=2e-4)
    assert fit.converged
    assert (abs(fit.coef - exact.coef) < 0.15 * exact.se).all()
    np.testing.assert_allclose(fit.se, exact.se, rtol=0.05)
    truth = exact.variance_components.iloc[0]
    assert fit.variance_components.estimate.max() == pytest.approx(truth.estimate, abs=truth.se / 2)
    assert -0.01 * len(data) < fit.loglik - exact.loglik < 0


def test_laplace_is_never_the_default():
    data = panel(shared=False)
    with pytest.raises(LongmixError, match=r"by default\. Pass approximation= one of 'laplace'"):
        longmix.fit("y ~ (1 | id) + (1 | t)", data, family="t", plugins=["t", "laplace"])
    table = longmix.capabilities().query("default and family in ('t', 'censored t')")
    assert set(table.approximation) <= {"quadrature", "variational"}
