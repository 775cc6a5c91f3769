"""The sampler: its results, its diagnostics, and simulation-based calibration."""

import warnings

import attrs
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import longmix
from longmix_mixture import Parameters, Task, growth_mixture, simulate_neuro_long
from longmix_mixture_mcmc import Gibbs

DATA = simulate_neuro_long(150, seed=2)
FORMULA = "Memory ~ Year + (1 | ID)"
SHORT = "mcmc(chains=2, iterations=300, warmup=80)"
unmixed_is_fine = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")


@pytest.fixture(scope="module")
def mix():
    return growth_mixture(FORMULA, DATA, 3, starts=4, engine="mcmc(chains=2, iterations=500)")


def agree(posterior, optimum):
    assert ((posterior.coef - optimum.coef) / optimum.se).abs().max().max() < 0.6
    np.testing.assert_allclose(posterior.se, optimum.se, rtol=0.3)


def test_the_posterior_is_close_to_the_likelihood(mix):
    optimum = growth_mixture(FORMULA, DATA, 3, starts=4)
    agree(mix, optimum)
    assert mix.converged
    assert mix.loglik == optimum.loglik
    with pytest.raises(longmix.LongmixError, match="engine='mcmc'"):
        optimum.plot_chains()


@unmixed_is_fine
@pytest.mark.parametrize(
    ("formula", "change", "options"),
    [
        (FORMULA, {}, {"distribution": "huber"}),
        ("Memory ~ Year + (0 | ID)", {}, {"membership": "~ Age", "varying": "residual"}),
        ("Memory ~ Year + (1 + Year | ID)", {"Year": DATA.Year + 2000}, {"classes": 1}),
        (FORMULA, {"Memory": DATA.Memory + 1000 * DATA.Year}, {"classes": 1}),
    ],
)
def test_the_priors_suit_other_models_origins_and_precise_data(formula, change, options):
    data = DATA.assign(**change)
    agree(*(growth_mixture(formula, data, starts=3, engine=e, **options) for e in (SHORT, "em")))


def test_diagnostics_and_waic_agree_with_arviz(mix):
    with warnings.catch_warnings(action="ignore"):
        arviz = pytest.importorskip("arviz")
        exported = mix.to_arviz()
        theirs = arviz.summary(exported, ci_prob=0.9, round_to="none")
        loo = arviz.loo(exported)
    ours = mix.parameters
    assert list(theirs.index[:6]) == list(ours.index[:6])
    np.testing.assert_allclose(theirs["mean"], ours.estimate)
    np.testing.assert_allclose(theirs.r_hat, ours.r_hat, rtol=1e-4)
    np.testing.assert_allclose(theirs.ess_bulk, ours.ess_bulk, rtol=0.05)
    np.testing.assert_allclose(theirs.ess_tail, ours.ess_tail, rtol=0.05)
    logliks = exported["log_likelihood"]["outcomes"].to_numpy().reshape(500, -1)
    density = special.logsumexp(logliks, axis=0) - np.log(500)
    assert mix.waic == pytest.approx(-2 * (density - logliks.var(axis=0, ddof=1)).sum())
    assert mix.waic == pytest.approx(-2 * loo.elpd, abs=2)  # the two agree in large samples


def test_chains_that_disagree_are_flagged(mix):
    draws = mix.estimate.draws.copy()
    draws[0, :, 0] += 1
    apart = attrs.evolve(mix, estimate=attrs.evolve(mix.estimate, draws=draws))
    assert "unmixed" in apart.flags
    assert not apart.converged


def test_draws_are_saved_and_plotted(mix, tmp_path):
    import matplotlib.pyplot as plt

    mix.save(tmp_path / "m")
    pd.testing.assert_frame_equal(longmix.load(tmp_path / "m").draws, mix.draws)
    axes = mix.plot_chains()
    assert [axis.get_title().split()[0] for axis in axes[2:]] == ["beta[3,Memory:Year]", "nu"]
    plt.close(axes[0].figure)


@unmixed_is_fine
def test_the_bayesian_lasso_equals_a_one_dimensional_integral():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": range(200), "x": rng.normal(size=200)})
    data = data.assign(y=0.15 * data.x + rng.normal(size=200))
    mix = growth_mixture(
        "y ~ 0 + x + (0 | id)",
        data,
        1,
        distribution="gaussian",
        penalty="lasso(z=4, adaptive=False)",
        engine="mcmc(chains=1, iterations=1500, warmup=50)",
    )
    y, b = data.y.to_numpy() / data.y.std(), np.linspace(-0.5, 0.5, 2001)
    squares = ((y - b[:, None] * data.x.to_numpy()) ** 2).sum(axis=1)
    prior = -16 * np.abs(b) - (b * data.x.std() / 10) ** 2 / 2
    mass = special.softmax(prior - 101 * np.log(0.1 + squares / 2))  # the variance integrated out
    mean = mass @ b
    assert mix.coef.loc["x", 1] / data.y.std() == pytest.approx(mean, abs=0.006)
    assert mix.se.loc["x", 1] / data.y.std() == pytest.approx(
        (mass @ (b - mean) ** 2) ** 0.5, rel=0.08
    )


CALIBRATED = {
    "t": ("y ~ t + (1 + t | id)", {}),
    "outcomes": (
        "y + w ~ t + (1 | id)",
        {"distribution": "gaussian", "varying": ("random", "residual")},
    ),
    "huber": ("y ~ t + (1 + t | id)", {"distribution": "huber"}),
    "serial": ("y ~ t + (1 | id) + ar1(t | id)", {"membership": "~ x"}),
}


def draw_from_prior(likelihood, times, rng):
    """The documented priors with SDs of 1, written out with SciPy."""
    panel, variances = likelihood.panel, likelihood.panel.variances
    sd = np.where(panel.is_intercept, 1, 1 / times.std())
    coefficients = rng.normal(0, sd, (2, len(sd))) @ np.linalg.inv(panel.transform).T
    q, theta = len(variances.unit), np.zeros((2, variances.size))
    for own in theta:
        a = rng.normal(
            0, [1 if "Intercept" in name else 1 / times.std() for name in variances.effects.names]
        )
        psi = np.atleast_2d(stats.invwishart.rvs(q + 1, np.eye(q), random_state=rng))
        own[variances.random] = variances.random_coordinates(a[:, None] * np.linalg.cholesky(psi))
        residual = stats.invgamma.rvs(1, scale=0.3, size=len(panel.names), random_state=rng) ** 0.5
        if variances.independent:
            variances.set_noise_sd(own, residual)
        else:
            own[variances.residual] = rng.normal(np.arctanh(0.3), 1.5), residual[0]
    shape = np.empty(0)
    if panel.distribution.size:
        nus = rng.gamma(2, 10, 100)
        shape = panel.distribution.coordinates(nus[(nus > 1) & (nus < 200)][0])
    logits = rng.normal(0, 2.5, (2, panel.covariates.shape[1]))
    logits[:, 0] = np.log(rng.dirichlet([1, 1]))
    return likelihood.pack(Parameters(coefficients, theta, shape, logits))


@pytest.mark.slow
@unmixed_is_fine
@pytest.mark.parametrize("name", CALIBRATED)
def test_simulation_based_calibration(name):
    """Where parameters come from the prior, their ranks among the draws are uniform."""
    formula, options = CALIBRATED[name]
    rng, replicates, kept = np.random.default_rng(0), 120, 19
    data = pd.DataFrame({"id": np.repeat(range(25), 4), "t": np.tile(range(4), 25)})
    data = data.assign(
        y=rng.normal(size=100), w=rng.normal(size=100), x=np.repeat(rng.normal(size=25), 4)
    )
    template = growth_mixture(formula, data, 2, starts=1, **options)
    engine = Gibbs(1, 100 + 20 * kept, 100, coefficient_sd=1, effect_sd=1, residual_scale=0.3)
    ranks = []
    for seed in range(replicates):
        truth = draw_from_prior(template.likelihood, data.t.to_numpy(), rng)
        likelihood = template.likelihood.evolve(y=template.likelihood.simulate(truth, rng))

        def quantities(x, likelihood=likelihood):
            """Free of the labels: classes in the order of their first coefficient."""
            x = likelihood.reorder(x, np.argsort(likelihood.unpack(x).coefficients[:, 0]))
            return np.append(template.report.values(x), likelihood.evaluate(x).loglik)

        draws = engine.fit(Task(likelihood, seed, starts=3)).draws[0, 19::20]
        ranks.append((np.array([quantities(x) for x in draws]) < quantities(truth)).sum(axis=0))
    p_values = [
        stats.chisquare(np.bincount(own // 4, minlength=5)).pvalue for own in np.transpose(ranks)
    ]
    print(f"{name}: {len(p_values)} quantities, smallest p {min(p_values):.4f}")
    assert min(p_values) > 0.01 / len(p_values)
