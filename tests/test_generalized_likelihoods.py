"""Every approximation against plain dense NumPy, and every gradient against differences."""

import warnings

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import longmix
from longmix.design import build
from longmix.optimize import differences, observed_hessian
from longmix.spec import Model, Spec, choose_approximation


def panel(family, link=None, subjects=25, **options):
    settings = {"intercept_sd": 0.6, "coef": {"Intercept": 0.3}, "missing": 0.15, "seed": 3}
    if link in ("identity", "inverse", "sqrt"):
        settings |= {"intercept_sd": 0.5, "coef": {"Intercept": 5.0}}
    if family == "gaussian":
        settings |= {"family_parameters": {"dispersion": 0.02 if link == "inverse" else 0.3}}
    data = longmix.simulate_panel(subjects, 5, family=family, link=link, **settings | options)
    rng = np.random.default_rng(0)
    return data.assign(
        item=rng.integers(0, 6, len(data)),
        site=data["id"] // 5,
        w=rng.uniform(0.5, 2, len(data)),
        exposure=rng.uniform(-0.2, 0.2, len(data)),
    )


def prepared(formula, data, **options):
    design = build(Model.of(Spec.of(formula, options)), data)
    model = choose_approximation(options.get("approximation"), design.kind)[1].objective(design)
    x = next(model.starts())
    return model, x + np.random.default_rng(1).normal(0, 0.05, len(x))


def quiet_fit(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", longmix.LongmixWarning)
        return longmix.fit(*args, **options)


def same(a):
    return np.equal.outer(a.to_numpy(), a.to_numpy())


def dense_laplace(density, fixed, covariance):
    """With u = root v, by a general optimizer and differences: nothing of longmix."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors[:, values > 1e-12] * np.sqrt(values[values > 1e-12])
    start, h = np.zeros(root.shape[1]), 1e-3
    v = optimize.minimize(
        lambda v: v @ v / 2 - density(fixed + root @ v).sum(),
        start,
        jac=lambda v: (
            v - root.T @ (density(fixed + root @ v + h) - density(fixed + root @ v - h)) / (2 * h)
        ),
        method="L-BFGS-B",
    ).x
    for _ in range(4):
        f = [density(fixed + root @ v + k * h) for k in (-2, -1, 0, 1, 2)]
        slope = (f[0] - 8 * f[1] + 8 * f[3] - f[4]) / (12 * h)
        curve = (f[0] - 16 * f[1] + 30 * f[2] - 16 * f[3] + f[4]) / (12 * h * h)
        precision = np.eye(len(v)) + (root.T * curve) @ root
        v = v + np.linalg.solve(precision, root.T @ slope - v)
    return f[2].sum() - v @ v / 2 - np.linalg.slogdet(precision)[1] / 2, fixed + root @ v


def estimates(fit):
    table = fit.variance_components
    return dict(zip(table["parameter"] + " " + table["term"], table["estimate"], strict=True))


def test_crossed_weighted_probit_with_an_offset():
    data = panel("binomial", "probit", totals=6)
    formula = "binomial(y, totals) ~ x + offset(exposure) + (1 | id) + (1 | item)"
    fit = longmix.fit(formula, data, family="binomial", link="probit", weights="w")
    sd = fit.variance_components["estimate"]
    y, w = data["y"].to_numpy(), data["w"].to_numpy()
    wanted, eta = dense_laplace(
        lambda eta: w * stats.binom.logpmf(y, 6, special.ndtr(eta)),
        (fit.coef["Intercept"] + fit.coef["x"] * data["x"] + data["exposure"]).to_numpy(),
        sd[0] ** 2 * same(data["id"]) + sd[1] ** 2 * same(data["item"]),
    )
    assert fit.loglik == pytest.approx(wanted, abs=1e-6)
    assert fit.fitted.to_numpy() == pytest.approx(special.ndtr(eta), abs=1e-6)


@pytest.mark.parametrize("route", ["state-space", "dense"])
def test_two_processes_a_nugget_and_a_nested_effect(route):
    data = panel("poisson", structure="ar1", sd=0.5, nugget_sd=0.4, subjects=40)
    formula = "y ~ x + (1 | site) + ar1(time | id, nugget=True, name='a') + ou(time | id, by=x)"
    fit = quiet_fit(formula, data, family="poisson", route=route)
    got = {key: np.nan_to_num(value) for key, value in estimates(fit).items()}
    lag, x = np.abs(np.subtract.outer(*[data["time"].to_numpy()] * 2)), data["x"].to_numpy()
    loaded = got["sd ou(time | id, by=x)"] ** 2 * np.exp(-got["rate ou(time | id, by=x)"] * lag)
    covariance = (
        got["sd(Intercept) (1 | site)"] ** 2 * same(data["site"])
        + (got["sd a"] ** 2 * got["rho a"] ** lag + np.outer(x, x) * loaded) * same(data["id"])
        + got["sd(nugget) a"] ** 2 * np.eye(len(x))
    )
    wanted, eta = dense_laplace(
        lambda eta: stats.poisson.logpmf(data["y"], np.exp(eta)),
        fit.coef["Intercept"] + fit.coef["x"] * x,
        covariance,
    )
    assert fit.converged
    assert fit.loglik == pytest.approx(wanted, abs=1e-6)
    assert fit.fitted.to_numpy() == pytest.approx(np.exp(eta), rel=1e-6)


def test_gaussian_weights_divide_the_variance_under_a_log_link():
    data = panel("gaussian", "log")
    fit = longmix.fit("y ~ x + (1 | id)", data, link="log", weights="w")
    wanted, _ = dense_laplace(
        lambda eta: stats.norm.logpdf(data["y"], np.exp(eta), fit.sigma / np.sqrt(data["w"])),
        (fit.coef["Intercept"] + fit.coef["x"] * data["x"]).to_numpy(),
        fit.variance_components["estimate"][0] ** 2 * same(data["id"]),
    )
    assert fit.loglik == pytest.approx(wanted, abs=1e-6)


def test_saddlepoint_replaces_the_gamma_density():
    data = panel("gamma")
    fit = longmix.fit("y ~ x + (1 | id)", data, family="gamma", approximation="saddlepoint")
    y, shape = data["y"].to_numpy(), fit.family_parameters["shape"]

    def density(eta):
        ratio = y / np.exp(eta)
        return -np.log(2 * np.pi * y**2 / shape) / 2 - shape * (ratio - 1 - np.log(ratio))

    fixed = (fit.coef["Intercept"] + fit.coef["x"] * data["x"]).to_numpy()
    covariance = fit.variance_components["estimate"][0] ** 2 * same(data["id"])
    assert fit.loglik == pytest.approx(dense_laplace(density, fixed, covariance)[0], abs=1e-6)


def test_saddlepoint_keeps_the_exact_mass_at_the_ends():
    data = panel("binomial", totals=4)
    plain, saddle = (
        longmix.fit("binomial(y, totals) ~ x + (1 | id)", data, family="binomial", approximation=a)
        for a in ("laplace", "saddlepoint")
    )
    y = data["y"][data["y"].between(1, 3)]
    shift = -np.log(2 * np.pi * y * (1 - y / 4)) / 2 - stats.binom.logpmf(y, 4, y / 4)
    assert saddle.loglik - plain.loglik == pytest.approx(shift.sum(), abs=1e-7)
    assert saddle.coef.to_numpy() == pytest.approx(plain.coef.to_numpy(), abs=1e-5)


def test_quadrature_reaches_the_integral():
    data = panel("binomial", intercept_sd=2.5)
    fit = longmix.fit("y ~ x + (1 | id)", data, family="binomial", approximation="agq")
    sd, eta = fit.variance_components["estimate"][0], fit.coef["Intercept"] + fit.coef["x"] * data.x
    v = np.linspace(-9, 9, 2001)
    rows = stats.bernoulli.logpmf(data[["y"]], special.expit(eta.to_numpy()[:, None] + sd * v))
    by_subject = np.exp(np.eye(25)[data["id"]].T @ rows) * stats.norm.pdf(v)
    assert fit.loglik == pytest.approx(np.log(integrate.trapezoid(by_subject, v)).sum(), abs=3e-4)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
def test_one_node_equals_laplace(family):
    data = panel(family, slope_sd=0.3, subjects=60)
    plain, one = (
        longmix.fit("y ~ x + (1 + time | id)", data, family=family, approximation=approximation)
        for approximation in ("laplace", "agq(nodes=1)")
    )
    assert one.loglik == pytest.approx(plain.loglik, abs=1e-7)
    assert one.se.to_numpy() == pytest.approx(plain.se.to_numpy(), rel=1e-3)


@pytest.mark.parametrize("approximation", ["laplace", "agq(nodes=3)", "variational", "pql", "mql"])
def test_on_a_gaussian_response_all_are_exact(approximation):
    data = longmix.simulate_panel(30, intercept_sd=30, slope_sd=8, sd=20, seed=1)
    exact, other = (
        longmix.fit("y ~ x + (1 + time | id)", data, method="ml", approximation=name)
        for name in (None, approximation)
    )
    assert other.sigma == pytest.approx(exact.sigma, rel=1e-4)
    assert other.fitted.to_numpy() == pytest.approx(exact.fitted.to_numpy(), abs=5e-3)
    whitened = other.whitened_residuals.to_numpy()
    assert whitened == pytest.approx(exact.whitened_residuals.to_numpy(), abs=1e-3)
    assert approximation.endswith("ql") or other.loglik == pytest.approx(exact.loglik, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
def test_the_variational_bound_lies_under_the_likelihood(family, seed):
    data = panel(family, intercept_sd=1.2, seed=seed)
    formula = "y ~ x + (1 + x | id)" if seed == 2 else "y ~ x + (1 | id)"
    bound = quiet_fit(formula, data, family=family, approximation="variational")
    exact, _ = prepared(formula, data, family=family, approximation="agq(nodes=31)")
    assert bound.converged
    assert 0 < -exact.evaluate(bound.coordinates).value / 2 - bound.loglik < 2
    assert "lower bound" in bound.summary()


def test_the_bound_is_the_best_of_all_full_covariance_gaussians():
    data = panel("poisson", structure="ar1", sd=0.8, subjects=8, missing=0.0)
    fit = longmix.fit("y ~ 1 + ar1(time | id)", data, family="poisson", approximation="variational")
    sd, rho = fit.variance_components["estimate"]
    prior = sd**2 * rho ** np.abs(np.subtract.outer(range(5), range(5)))
    precision, lower = np.linalg.inv(prior), np.tril_indices(5)

    def loss(z, y):
        m, root = z[:5], np.zeros((5, 5))
        root[lower] = z[5:]
        eta, s = fit.coef["Intercept"] + m, root @ root.T
        expected = y * eta - np.exp(eta + s.diagonal() / 2) - special.gammaln(y + 1)
        twice = np.vdot(precision, s) + m @ precision @ m - 5 - np.linalg.slogdet(precision @ s)[1]
        return twice / 2 - expected.sum()

    start = np.append(np.zeros(5), 0.4 * np.eye(5)[lower])
    best = [optimize.minimize(loss, start, y).fun for y in data["y"].to_numpy().reshape(8, 5)]
    assert fit.loglik == pytest.approx(-sum(best), abs=1e-5)


def test_pql_is_the_fixed_point_of_weighted_linear_mixed_models():
    data = panel("gamma", slope_sd=0.2, subjects=40)
    fit = longmix.fit("y ~ x + (1 + time | id)", data, family="gamma", approximation="pql")
    data["z"] = np.log(fit.fitted) + (data["y"] - fit.fitted) / fit.fitted
    linear = longmix.fit("z ~ x + (1 + time | id)", data, method="ml")
    assert fit.coef.to_numpy() == pytest.approx(linear.coef.to_numpy(), abs=1e-5)
    assert fit.se.to_numpy() == pytest.approx(linear.se.to_numpy(), rel=1e-3)
    assert fit.family_parameters["shape"] == pytest.approx(linear.sigma**-2, rel=1e-4)
    assert np.isnan([fit.loglik, fit.aic, fit.bic]).all()
    assert "no likelihood" in fit.summary()


def test_mql_is_the_fixed_point_of_linear_mixed_models_weighted_by_the_fixed_part():
    data = panel("gamma", "identity", subjects=40)
    options = {"family": "gamma", "link": "identity", "approximation": "mql"}
    fit = longmix.fit("y ~ x + (1 | id)", data, **options)
    data["w"] = fit.predict(mode="zero") ** -2
    linear = longmix.fit("y ~ x + (1 | id)", data, weights="w", method="ml")
    assert fit.coef.to_numpy() == pytest.approx(linear.coef.to_numpy(), rel=1e-4)
    assert fit.se.to_numpy() == pytest.approx(linear.se.to_numpy(), rel=1e-3)
    assert fit.family_parameters["shape"] == pytest.approx(linear.sigma**-2, rel=1e-4)
    assert np.isnan(fit.loglik)
    assert "Marginal quasi-likelihood has no likelihood" in fit.summary()


def test_pql_solves_the_working_equations_of_a_binary_model():
    data = panel("binomial", intercept_sd=1.5, subjects=40)
    fit = longmix.fit("y ~ x + (1 | id)", data, family="binomial", approximation="pql")
    p, sd = fit.fitted.to_numpy(), fit.variance_components["estimate"][0]
    columns, groups = np.column_stack([np.ones(len(p)), data["x"]]), same(data["id"])
    inverse = np.linalg.inv(sd**2 * groups + np.diag(1 / (p * (1 - p))))
    z = special.logit(p) + (data["y"].to_numpy() - p) / (p * (1 - p))
    solved = inverse @ (z - columns @ fit.coef.to_numpy())
    assert columns.T @ solved == pytest.approx(0, abs=1e-3)
    assert solved @ groups @ solved == pytest.approx(np.vdot(inverse, groups), rel=1e-4)


MODELS = [
    ("negative_binomial", None, "(1 + time | id)", {"dispersion": "~ x", "weights": "w"}),
    ("gamma", "inverse", "(1 + time + x || id)", {}),
    ("gaussian", "sqrt", "(1 | id)", {"weights": "w"}),
    ("binomial", "cloglog", "(1 | id) + (1 + x | id)", {}),
    ("binomial", None, "(1 + time + x + exposure | id)", {}),
    ("poisson", "identity", "(1 | id) + (1 | item)", {}),
    ("gamma", "identity", "(1 + x | site) + (1 | id)", {}),
    ("negative_binomial", None, "(1 | id) + ar1(time | id, nugget=True, group=treated)", {}),
    ("poisson", None, "unstructured(time | id) + (1 | item)", {}),
    ("poisson", None, "s(exposure) + (1 | id)", {}),
    ("gamma", None, "time", {"dispersion": "~ treated"}),
]


GRADIENTS = [
    *((*model, name) for model in MODELS for name in ("laplace", "saddlepoint")),
    *((*model, "agq(nodes=2)") for model in MODELS[:5]),
    *((*model, "variational") for model in MODELS if model[1] in (None, "cloglog")),
]


@pytest.mark.parametrize(("family", "link", "terms", "options", "approximation"), GRADIENTS)
def test_gradients_equal_differences(family, link, terms, options, approximation):
    options = {"family": family, "link": link, "approximation": approximation, **options}
    model, x = prepared(f"y ~ x + {terms}", panel(family, link, subjects=20), **options)
    model.tolerance = 1e-13
    gradient = model.evaluate(x).gradient
    wanted = differences(lambda z: model.evaluate(z).value, x, np.full(len(x), 1e-5))
    assert gradient == pytest.approx(wanted, rel=2e-5, abs=2e-5)


@pytest.mark.parametrize("terms", ["(1 | id)", "(1 | id) + (1 | item)", "ar1(time | id)"])
def test_errors_come_from_the_whole_observed_hessian(terms):
    data = panel("negative_binomial", subjects=80, structure="ar1", sd=0.5)
    data["y"] += data["item"] % 3
    fit = quiet_fit(f"y ~ x + treated + {terms}", data, family="negative_binomial")
    model = fit.solution.model
    model.tolerance = 1e-14
    inverse = 2 * np.linalg.inv(observed_hessian(model, model.evaluate(fit.coordinates)))
    wanted = model.transform @ inverse[model.beta, model.beta] @ model.transform.T
    assert fit.se.to_numpy() == pytest.approx(np.sqrt(wanted.diagonal()), rel=2e-4)


def test_free_coefficients_give_the_same_likelihood_and_its_slope():
    data = panel("negative_binomial")
    null = longmix.fit("y ~ 1 + (1 | id)", data, family="negative_binomial")
    full = longmix.fit("y ~ x + (1 | id)", data, family="negative_binomial")
    joint = null.solution.model.joint(null.solution.point, [np.ones(len(data)), data["x"].values])
    coef = full.coef.to_numpy() - [null.coef["Intercept"], 0]
    assert joint.evaluate(full.coordinates[2:], coef).value == pytest.approx(-2 * full.loglik)
    wanted = differences(lambda c: joint.evaluate(joint.start, c).value, coef / 2, [1e-4] * 2)
    point = joint.evaluate(joint.start, coef / 2)
    assert point.slope == pytest.approx(wanted, rel=1e-4)
    assert point.curvature(np.arange(2)) == pytest.approx(2 * np.linalg.inv(full.vcov), 0.3, 8)


def test_nearby_solutions_span_the_covariance_of_the_familys_parameters():
    fit = longmix.fit("y ~ x + (1 | id)", panel("gamma"), family="gamma")
    moves = [
        (moved.arguments(fit.design)["shape"] - fit.family_parameters["shape"]) / 1e-5
        for moved in fit.solution.nearby(1e-5)
    ]
    assert np.linalg.norm(moves) == pytest.approx(fit.solution.family_errors()["shape"], rel=1e-3)
