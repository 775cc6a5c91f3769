"""Every route of the solver equals the dense likelihood, and so do its other outputs."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dense
import longmix
from longmix.design import build
from longmix.solver import NotPositiveDefinite, Solver
from longmix.spec import Model, Spec

ALL = ("cross-products", "state-space", "visit-patterns", "dense")
MARKOV, DENSE = ALL[1:], ALL[2:]
MODELS = [
    ("1", {}, ALL),
    ("(1 | id)", {}, ALL),
    ("(1 + t | id)", {"weights": "w"}, ALL),
    ("(1 + t + z | id)", {}, ALL),
    ("(1 + t || id)", {"dispersion": "~ arm + z"}, ALL),
    ("(1 | id) + (0 + t + z | id)", {}, ALL),
    ("(1 + t | id) + (1 + z | site)", {}, ALL),
    ("(1 | site/id/day)", {"weights": "w"}, ALL),
    ("(1 | id) + (1 | rater)", {}, ALL),
    ("(1 | site) + (1 | rater)", {}, ALL),
    ("(1 + t | id) + (1 + z || rater) + (1 | site)", {"weights": "w"}, ALL),
    ("ar1(visit | id)", {}, MARKOV),
    ("(1 | id) + ar1(visit | id, nugget=True)", {"weights": "w"}, MARKOV),
    ("(1 + visit | id) + ar1(visit | id, heterogeneous=True, group=arm)", {}, MARKOV),
    ("(1 + t | id) + ou(t | id)", {"dispersion": "~ z"}, MARKOV),
    ("(1 | id) + expou(t | id:day, nugget=True, group=arm)", {"dispersion": "~ arm"}, MARKOV),
    ("(1 | id) + ou(t | id, by=z)", {}, MARKOV),
    ("(1 | id) + ar1(visit | id) + ou(t | id, by=z) + ou(t | id:day, name='daily')", {}, MARKOV),
    ("(1 + t | site) + (1 | rater) + (1 | id) + ar(visit | id, p=3)", {}, MARKOV),
    ("(1 | id:day) + ar(visit | id)", {}, MARKOV),
    ("(1 + t | id) + arma11(visit | id, group=arm)", {}, MARKOV),
    ("cs(visit | id, heterogeneous=True)", {}, MARKOV),
    ("ar1(visit | id) + ar1(visit | site)", {}, DENSE),
    ("ou(t | id) + ou(t | rater)", {}, DENSE),
    ("(0 + t | id) + toeplitz(visit | id, heterogeneous=True)", {}, DENSE),
    ("antedependence(visit | id, by=z) + cs(visit | id)", {}, DENSE),
    ("(1 | site) + unstructured(visit | id, group=arm)", {"weights": "w"}, DENSE),
]
CASES = [
    pytest.param(terms, options, route, id=f"{terms} {route}")
    for terms, options, routes in MODELS
    for route in routes
]


def prepare(terms, options, route, data=None, residual=True):
    data = dense.panel() if data is None else data
    design = build(Model.of(Spec.of(f"y ~ t + x + {terms}", options | {"route": route})), data)
    solver = Solver(design, residual=residual)
    theta = np.random.default_rng(1).uniform(0.3, 0.9, solver.covariance.size)

    def covariance(x):
        return dense.covariance(design.model, data, solver.covariance.report(x))

    return design, solver, theta, covariance


def slopes(function, x, step=1e-5):
    return np.array(
        [(function(x + e) - function(x - e)) / (2 * step) for e in step * np.eye(len(x))]
    )


def check_objective(design, solver, theta, covariance):
    objective = longmix.registry.resolve("approximation", "exact")[1].objective(design, solver)
    point = objective.evaluate(theta)
    solution = objective.solution(point)
    x, y = design.fixed.array(), design.response.values
    loglik, coef, vcov = dense.likelihood(
        covariance(solution.theta), x, y, design.model.method == "reml"
    )
    assert_allclose(solution.loglik, loglik, rtol=1e-10)
    assert_allclose(solution.coef, coef, rtol=1e-8)
    assert_allclose(solution.vcov(), vcov, rtol=1e-8, atol=1e-12)
    expected = slopes(lambda x: objective.evaluate(x).value, theta)
    assert_allclose(point.gradient, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize(("terms", "options", "route"), CASES)
def test_likelihood_and_gradient(terms, options, route, method):
    check_objective(*prepare(terms, options | {"method": method}, route))


@pytest.mark.parametrize(("terms", "options", "route"), CASES)
def test_factor(terms, options, route):
    design, solver, theta, covariance = prepare(terms, options, route)
    order, factor = np.ix_(solver.order, solver.order), solver.factor(theta)
    v, n = covariance(theta)[order], design.n_obs
    columns = np.random.default_rng(2).normal(size=(n, 11))
    assert solver.route == route or (route, solver.route) == ("visit-patterns", "dense")
    assert_allclose(factor.logdet, np.linalg.slogdet(v)[1], rtol=1e-10)
    assert_allclose(v @ factor.solve(columns), columns, atol=1e-9)
    assert_allclose(factor.whiten(factor.whiten(v).T), np.eye(n), atol=1e-9)
    assert_allclose(
        factor.project(columns).gram, columns.T @ np.linalg.solve(v, columns), atol=1e-8
    )
    products = slopes(lambda x: covariance(x)[order] @ columns[:, 0], theta).T
    assert_allclose(factor.products(columns[:, 0]), products, atol=2e-6)


@pytest.mark.parametrize(("terms", "options", "route"), CASES)
def test_posterior(terms, options, route):
    data = dense.panel()
    design, solver, theta, _ = prepare(terms, options, route)
    objective = longmix.registry.resolve("approximation", "exact")[1].objective(design, solver)
    solution = objective.solution(objective.evaluate(theta))
    parts = dense.terms(design.model, data, solver.covariance.report(solution.theta))
    v, x = sum(parts.values()), design.fixed.array()
    inverse, posterior = np.linalg.inv(v), solution.posterior()
    u = inverse @ (design.response.values - x @ solution.coef)
    for label, mean in posterior.contributions().items():
        assert_allclose(mean, parts[label] @ u, atol=1e-8)
    latent = v - parts["noise"]
    assert_allclose(
        posterior.latent_variances(), np.diag(latent - latent @ inverse @ latent), atol=1e-8
    )

    projector = inverse - inverse @ x @ solution.vcov() @ x.T @ inverse
    for effects in solver.covariance.effects:
        root, raw = effects.raw_root(solution.theta), dense.columns(data, effects.names)
        means, errors = posterior.effect_means(effects), posterior.effect_covariances(effects)
        for level in (0, effects.grouping.size - 1):
            loaded = raw * (effects.grouping.codes == level)[:, None] @ root @ root.T
            assert_allclose(means[level], loaded.T @ u, atol=1e-8)
            assert_allclose(errors[level], root @ root.T - loaded.T @ projector @ loaded, atol=1e-8)

    new = attrs.evolve(
        design.replay(data.iloc[:9]), weights=None if design.weights is None else design.weights[:9]
    )
    noise = solution.arguments(new)["dispersion"] ** 2
    assert_allclose(noise, parts["noise"].diagonal()[:9])
    for process in solver.covariance.processes:
        if process.block.times.scale != "row":
            across = posterior.covariance_with(process, new).toarray()
            assert_allclose(across, parts[process.label][:9], atol=1e-10)


@pytest.mark.parametrize(
    "terms", ["(1 + visit | id) + ar1(visit | id, group=arm)", "unstructured(visit | id)"]
)
def test_subjects_of_one_pattern_are_pooled(terms):
    data = dense.panel(subjects=300, visits=2)
    design, solver, theta, covariance = prepare(terms, {}, "visit-patterns", data)
    condensed, _ = solver.condense(design.fixed.columns, design.fixed.names)
    assert condensed.system.size < len(data) / 4
    check_objective(design, solver, theta, covariance)


@pytest.mark.parametrize("pockets", [1, 3])
def test_crossed_factors_with_dense_remainders(pockets):
    data, rng = dense.panel(subjects=260), np.random.default_rng(3)
    data["rater"] = rng.integers(0, 240 // pockets, len(data)) * pockets + data.id % pockets
    design, solver, theta, covariance = prepare("(1 | id) + (1 + z | rater)", {}, None, data)
    assert len(solver.system.outer.analysis.tails) == pockets
    check_objective(design, solver, theta, covariance)
    whitened = solver.whiten(theta, solver.whiten(theta, covariance(theta)).T)
    assert_allclose(whitened, np.eye(len(data)), atol=1e-9)


def test_a_chain_of_crossed_levels_stays_sparse():
    rng = np.random.default_rng(4)
    data = dense.panel(subjects=20_000, visits=3)
    data["rater"] = rng.permutation(10_003)[data.id // 2 + rng.integers(0, 3, len(data))]
    _, solver, _, _ = prepare("(1 | id) + (1 | rater)", {}, None, data)
    assert solver.system.outer.analysis.entries < 3 * len(data)


@pytest.mark.parametrize("route", [None, "state-space", "dense"])
@pytest.mark.parametrize(
    "terms", ["(1 + t | id) + ou(t | id)", "(1 | rater) + ar1(visit | id, nugget=True)"]
)
def test_curvatures_may_be_zero_or_negative(terms, route):
    design, solver, theta, _ = prepare(terms, {}, route, residual=False)
    parts = dense.terms(design.model, dense.panel(), solver.covariance.report(theta))
    nugget = parts.pop("noise").diagonal()
    k = sum(parts.values())[np.ix_(solver.order, solver.order)]
    rng, n = np.random.default_rng(5), design.n_obs
    curvature, gradient = rng.uniform(0.5, 2, n), rng.normal(size=n)
    curvature[::17], curvature[5::23] = 0, -0.05
    factor = solver.factor(theta, curvature)
    curvature = curvature / (1 + nugget * curvature)  # with the nugget integrated out
    posterior = np.linalg.solve(np.eye(n) + k * curvature, k)
    assert_allclose(k @ factor.solve(gradient * factor.noise), posterior @ gradient, atol=1e-8)
    logdet = factor.logdet - np.log(np.abs(factor.noise)).sum()
    assert_allclose(logdet, np.linalg.slogdet(np.eye(n) + k * curvature)[1], rtol=1e-9)
    leverage = factor.project(np.zeros(n)).score(np.ones((1, 1)), leverage=True).leverage
    assert_allclose(leverage * factor.noise, posterior.diagonal(), atol=1e-8)
    with pytest.raises(NotPositiveDefinite):
        solver.factor(theta, -np.ones(n))


@pytest.mark.parametrize("route", MARKOV)
def test_by_subject_outputs_and_weights(route):
    design, solver, theta, covariance = prepare("(1 + t | id) + ar1(visit | id)", {}, route)
    r = solver.arrange(design.response.values)
    blocks = list(map(slice, solver.start[:-1], solver.start[1:], strict=True))

    def deviances(x):
        v = covariance(x)[np.ix_(solver.order, solver.order)]
        return np.array(
            [np.linalg.slogdet(v[b, b])[1] + r[b] @ np.linalg.solve(v[b, b], r[b]) for b in blocks]
        )

    factor, scores = solver.factor(theta), slopes(deviances, theta).T
    assert_allclose(factor.subject_logdets + factor.subject_quadratics(r), deviances(theta))
    assert_allclose(factor.subject_scores(r), scores, rtol=1e-6, atol=1e-6)
    weights = np.random.default_rng(6).uniform(0, 1, len(blocks))
    factor = solver.factor(theta, subject_weights=weights)
    projection = factor.project(r)
    assert_allclose(factor.logdet + projection.gram[0, 0], weights @ deviances(theta))
    assert_allclose(projection.score(np.ones((1, 1))).gradient, weights @ scores, rtol=1e-6)


@pytest.mark.parametrize("route", MARKOV)
def test_samples_have_the_covariance(route):
    data = dense.panel(subjects=10)
    _, solver, theta, covariance = prepare("(1 | rater) + (1 | id) + ou(t | id)", {}, route, data)
    draws = solver.restore(solver.factor(theta).sample(np.random.default_rng(7), 40_000))
    assert_allclose(np.cov(draws), covariance(theta), atol=0.05)


def test_threads_do_not_change_a_bit(monkeypatch):
    data = longmix.simulate_panel(4000, 8, structure="ou", jitter=0.5, intercept_sd=1, seed=1)
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("LONGMIX_THREADS", threads)
        fits.append(longmix.fit("y ~ time + x + (1 | id) + ou(time | id)", data))
    assert fits[0].loglik == fits[1].loglik
    assert fits[0].coef.equals(fits[1].coef)


@pytest.mark.parametrize(
    ("terms", "route", "cause"),
    [
        ("ar1(visit | id)", "cross-products", "independent residuals"),
        ("toeplitz(visit | id)", "state-space", "no state-space form"),
        ("ar1(visit | id) + ar1(visit | site)", "state-space", "no order of the rows"),
        ("(1 | id)", "fastest", "Choose from"),
    ],
)
def test_a_route_that_cannot_work_is_refused(terms, route, cause):
    with pytest.raises(longmix.LongmixError, match=cause):
        prepare(terms, {}, route)
