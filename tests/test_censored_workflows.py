"""Penalties, resampling, inference, smooths, prediction and saving, on censored responses."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix import LongmixError
from longmix.native import ffi, lib
from longmix_censoring import posterior_means, simulate_censored
from longmix_censoring_gaussian import quadrature_check
from longmix_inference import pool
from longmix_penalties import largest_strength, path, relax
from longmix_resampling import HeldOut, bootstrap
from longmix_selection import metrics

SIM = simulate_censored(
    24, 6, 5, 2, beta_active=1.8, censor_type="left", censor_prob=0.3, missing_prob=0.05, seed=1
)
DATA = SIM.data.assign(t=np.tile(np.arange(6), 24), item=np.arange(144) % 7)
DATA["site"] = DATA.group % 6
DATA["text"] = np.where(DATA.status == "left", "<", "") + DATA.upper.map(repr).replace("nan", "")
SHORT = "censored(lower, upper) ~ x1 + x2 + x3"
MODELS = {
    "quadrature": (f"{SHORT} + (1 | group)", {}),
    "text": ("censored(text) ~ x1 + x2 + x3 + (1 | group)", {}),
    "ecme": (f"{SHORT} + (1 | group)", {"approximation": "ecme"}),
    "serial": (f"{SHORT} + ar1(t | group)", {}),
    "t": (f"{SHORT} + (1 | group)", {"family": "t(df=4)"}),
    "shared": (f"{SHORT} + (1 | group)", {"family": "multivariate_t(df=5)"}),
    "nested": (f"{SHORT} + (1 | site/group)", {}),
    "crossed": (f"{SHORT} + (1 | group) + (1 | item)", {}),
}
QUIET = {"progress": False, "n_jobs": 1}


def fitted(name, data=DATA, **more):
    formula, options = MODELS[name]
    return longmix.fit(formula, data, **options, **more)


@pytest.mark.parametrize("name", ["lasso", "adaptive_lasso", "scad", "mcp", "elastic_net", "ridge"])
def test_each_penalty_is_tuned_along_a_path(name):
    fit = longmix.fit(SIM.formula, DATA, penalty=name, strengths=12)
    table = path(fit).table
    assert table.converged.all()
    assert fit.bic == pytest.approx(table.bic.min(), abs=1e-3)
    np.testing.assert_allclose(table.aic, -2 * table.loglik + 2 * table.df)
    np.testing.assert_allclose(fit.coef, SIM.coef, atol=0.4)
    if name in ("adaptive_lasso", "scad", "mcp"):
        assert ((fit.coef != 0) == (SIM.coef != 0)).all()


@pytest.mark.parametrize("name", ["quadrature", "serial", "t"])
def test_the_lasso_meets_its_optimality_conditions(name):
    """The slopes come from unpenalized fits in which the coefficients are an offset."""
    fit, (formula, options) = fitted(name, penalty="lasso(10)"), MODELS[name]
    columns, used = DATA[["x1", "x2", "x3"]], DATA.status != "missing"

    def profile(coef):
        known = formula.replace("x1 + x2 + x3", "offset(known)")
        return longmix.fit(known, DATA.assign(known=columns @ coef), se=False, **options).loglik

    coef = fit.coef[1:].to_numpy()
    assert profile(coef) == pytest.approx(fit.loglik, abs=5e-3)
    steps = 0.02 * np.eye(3) / columns[used].std().to_numpy()
    slopes = np.array([profile(coef + step) - profile(coef - step) for step in steps]) / 0.04
    np.testing.assert_allclose(slopes[coef != 0], 10 * np.sign(coef[coef != 0]), atol=0.2)
    assert (np.abs(slopes) < 10.2).all()


def test_the_largest_strength_is_where_the_first_column_enters():
    top = largest_strength(SIM.formula, DATA)
    fits = [longmix.fit(SIM.formula, DATA, penalty=f"lasso({top * c})") for c in (1.01, 0.99)]
    assert [bool(fit.coef[1:].any()) for fit in fits] == [False, True]


def test_cross_validation_is_the_same_in_parallel():
    tables = [
        path(
            fitted(
                "quadrature",
                penalty="lasso",
                strengths=5,
                tune=f"cv(folds=3, n_jobs={n}, progress=False)",
            )
        ).table
        for n in (1, 2)
    ]
    np.testing.assert_allclose(tables[0].cv, tables[1].cv, rtol=1e-9)
    assert tables[0].cv.iloc[0] > tables[0].cv.min() + 0.3


@pytest.mark.parametrize("name", ["quadrature", "text", "serial", "t", "shared", "nested"])
def test_held_out_likelihoods_add_up_to_the_fits(name):
    fit = fitted(name)
    halves = [DATA[DATA.group % 2 == k] for k in (0, 1)]
    total = sum(HeldOut(fit.design, half).log_likelihood(fit) for half in halves)
    assert total == pytest.approx(fit.loglik, abs=4e-3 if name == "serial" else 1e-4)


def test_errors_of_wholly_censored_rows_are_refused():
    binned = DATA.assign(lower=np.floor(DATA.latent), upper=np.ceil(DATA.latent))
    with pytest.raises(LongmixError, match="All held-out rows are censored"):
        fitted("quadrature", binned, penalty="lasso", strengths=2, tune="cv(2, metric='mse')")


@pytest.mark.parametrize("name", ["quadrature", "nested", "serial"])
def test_ctrl_c_reaches_the_kernels_and_threads_can_share_a_fit(name, monkeypatch):
    fit = fitted(name)
    model, x, flag = fit.solution.model, fit.coordinates, ffi.new("int *", 1)
    steps = [x + 1e-3 * np.sin(k * np.arange(len(x))) for k in range(12)]
    alone = [model.evaluate(at).gradient for at in steps]
    with ThreadPoolExecutor(3) as threads:
        together = [point.gradient for point in threads.map(model.evaluate, steps)]
    np.testing.assert_allclose(together, alone, atol=1e-5)

    def stopped(work, kernel, *arguments):
        """As `interruptible` runs a kernel once Ctrl-C has been pressed."""
        with ThreadPoolExecutor(1, initializer=lib.lmx_watch, initargs=[flag]) as thread:
            assert not thread.submit(kernel, *arguments).result()
        assert arguments[1][0] == 0  # it has left its first result alone
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("longmix_censoring_gaussian._boxes.interruptible", stopped)
        fitted(name)
    assert fitted(name).loglik == fit.loglik


def test_the_relaxed_refit_and_its_pooling():
    fit = longmix.fit(SIM.formula, DATA, penalty="scad(15)")
    plain = longmix.fit("censored(lower, upper) ~ x1 + x2 + (1 | group)", DATA)
    relaxed = relax(fit, naive_errors=True)
    np.testing.assert_allclose(relaxed.coef[:3], plain.coef, atol=1e-5)
    np.testing.assert_allclose(relaxed.se, [*plain.se, 0, 0, 0], rtol=1e-3)
    noisy = DATA.assign(x1=DATA.x1 + 0.1 * np.sin(DATA.index))
    other = longmix.fit(SIM.formula, noisy, penalty="scad(15)")
    with pytest.raises(LongmixError, match="relax"):
        pool([fit, other])
    both = [relaxed, relax(other, naive_errors=True)]
    within, between = np.mean([f.se**2 for f in both], 0), np.var([f.coef for f in both], 0, ddof=1)
    np.testing.assert_allclose(pool(both).se, (within + 1.5 * between) ** 0.5)


def test_metrics_and_leave_one_group_out():
    fit = fitted("quadrature")
    table, seen = metrics(fit, loo=4, **QUIET), DATA.status == "observed"
    assert table.fitted.mse == pytest.approx(((DATA.upper - fit.fitted)[seen] ** 2).mean())
    between, fixed = fit.variance_components.estimate[0] ** 2, fit.contributions.fixed.var()
    whole = fixed + between + fit.sigma**2
    assert table.fitted.r2_conditional == pytest.approx((fixed + between) / whole, abs=2e-3)
    assert 0 < table.fitted.loglik - table.loo.loglik < 20
    assert table.fitted.effective_df == 6
    assert np.isnan(table.fitted.waic)
    assert "posterior draws" in repr(table)


def test_the_effective_df_is_given_where_it_has_a_closed_form():
    assert 3 < metrics(fitted("quadrature", penalty="ridge(20)")).fitted.effective_df < 6
    table = metrics(fitted("quadrature", penalty="scad(15)"))
    assert np.isnan(table.fitted.effective_df)
    assert "no closed form" in repr(table)


@pytest.mark.parametrize("kind", ["cluster", "parametric"])
def test_bootstrap_errors_are_near_the_models(kind):
    fit = fitted("quadrature")
    table = bootstrap(fit, kind=kind, resamples=40, seed=0, **QUIET).table()
    np.testing.assert_allclose(table.se, fit.se, rtol=0.4)


def test_profiles_and_likelihood_ratios():
    fit, smaller = fitted("quadrature"), longmix.fit(SHORT[:-5] + " + (1 | group)", DATA)
    limits = fit.intervals("profile").iloc[0]
    assert limits.lower < limits.estimate < limits.upper < 2 * limits.estimate
    statistic = np.ravel(longmix.compare(smaller, fit).statistic)[-1]
    assert statistic == pytest.approx(fit.tidy().statistic["x3"] ** 2, rel=0.05)


def test_a_smooth_follows_its_curve_under_the_limit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(600) // 6, "x": rng.uniform(0, 6, 600)})
    y = np.sin(data.x) + rng.normal(0, 0.4, 100)[data.id] + rng.normal(0, 0.4, 600)
    data = data.assign(y=y.clip(lower=-0.4), below=y < -0.4)
    fit = longmix.fit("censored(y, left=below) ~ s(x) + (1 | id)", data)
    grid = pd.DataFrame({"x": np.linspace(0.3, 5.7, 20)})
    np.testing.assert_allclose(fit.predict(grid, mode="marginal"), np.sin(grid.x), atol=0.15)
    assert abs((posterior_means(fit).estimate - y)[data.below].mean()) < 0.05
    assert fit.whitened_residuals.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("penalty", [None, "lasso(10)"])
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_fit_predicts_as_before(name, penalty, tmp_path):
    fit = fitted(name, penalty=penalty)
    used = DATA.status != "missing"
    np.testing.assert_allclose(fit.predict(DATA)[used], fit.fitted[used], atol=1e-9)
    fit.save(tmp_path / "fit")
    for other in (longmix.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert other.loglik == pytest.approx(fit.loglik, abs=1e-8)
        np.testing.assert_allclose(
            other.predict(DATA, "forecast"), fit.predict(DATA, "forecast"), atol=1e-7
        )
        np.testing.assert_allclose(other.whitened_residuals, fit.whitened_residuals, atol=0.02)
        np.testing.assert_allclose(
            posterior_means(other).estimate, posterior_means(fit).estimate, atol=1e-7
        )
    if penalty and name != "crossed":
        loaded = longmix.load(tmp_path / "fit")
        assert HeldOut(fit.design, DATA).log_likelihood(loaded) == pytest.approx(fit.loglik, 1e-4)
        if name != "serial":
            assert abs(quadrature_check(loaded, [60]).table.difference[60]) < 1e-3
    fit.save(tmp_path / "bare", data=False)
    marginal = longmix.load(tmp_path / "bare").predict(DATA, mode="marginal")
    np.testing.assert_allclose(marginal, fit.predict(DATA, mode="marginal"), atol=1e-9)


def test_a_refit_on_new_values_survives_saving(tmp_path):
    fit = fitted("text")
    refit = fit.refit(fit.simulate(seed=0))
    refit.save(tmp_path / "fit")
    loaded = longmix.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(posterior_means(loaded), posterior_means(refit))


def test_new_censored_rows_inform_a_prediction_or_are_refused():
    new = DATA[DATA.group == 1].assign(group=0, lower=np.nan, upper=-3.0)
    fit = fitted("quadrature")
    assert (fit.predict(new, given=new) < fit.predict(new) - 1).all()
    with pytest.raises(LongmixError, match="cannot hold censored values"):
        fitted("serial").predict(new, "forecast", given=new)


def test_a_censored_visit_stays_uncertain_in_a_forecast():
    errors = fitted("serial").predict(DATA, "forecast", interval="prediction").se
    assert errors[DATA.status == "observed"].max() < 1e-6
    assert errors[DATA.status == "left"].min() > 0.1


def test_only_approximations_of_the_same_model_are_compared():
    assert list(longmix.compare_approximations(MODELS["serial"][0], DATA)) == ["genz"]
    with pytest.raises(LongmixError, match="density of each row"):
        longmix.diagnose_approximation(fitted("shared"))


def test_capabilities_list_censored_models():
    table = longmix.capabilities().query("family == 'censored gaussian' and default")
    defaults = table.set_index(["random", "serial"]).approximation
    found = [defaults[key] for key in [("single", "none"), ("crossed", "none"), ("single", "ar1")]]
    assert found == ["quadrature", "laplace", "genz"]


def test_nested_effects_default_to_the_exact_likelihood():
    """A compound-symmetric residual within groups is the same model, in other coordinates."""
    data = DATA.assign(centre=DATA.group // 3)
    data[["lower", "upper"]] = data[["lower", "upper"]].add(np.sin(3 * data.centre), axis=0)
    fit = longmix.fit(f"{SHORT} + (1 | centre/group)", data)
    same = longmix.fit(f"{SHORT} + (1 | centre) + cs(t | centre:group)", data)
    assert (fit.approximation, same.approximation) == ("quadrature", "genz")
    assert fit.loglik == pytest.approx(same.loglik, abs=0.01)


@pytest.mark.parametrize("name", ["serial", "shared", "quadrature", "t"])
def test_a_sandwich_is_refused_without_a_warning(name):
    with pytest.raises(LongmixError, match="cluster bootstrap"):
        fitted(name).tidy(vcov="CR0")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "t", "multivariate_t"])
def test_every_listed_combination_fits(family):
    data = longmix.simulate_panel(40, 4, structure="ar1", intercept_sd=0.7, seed=2)
    y = data.y + np.random.default_rng(0).standard_t(4, len(data)) / 2
    limit, groups = y.quantile(0.25), {"site": data.id // 5, "item": np.arange(len(data)) % 7}
    data = data.assign(y=y, seen=y.clip(lower=limit), below=y < limit, **groups)
    random = {"none": "1", "single": "(1 | id)", "nested": "(1 | site/id)"}
    random["crossed"] = "(1 | id) + (1 | item)"
    sides = {f"censored {family}": "censored(seen, left=below)"}
    sides |= {} if family == "gaussian" else {family: "y"}
    rows, faults = longmix.capabilities().query("family in @sides"), []
    for row in rows.itertuples():
        formula = f"{sides[row.family]} ~ x + {random[row.random]}"
        formula += f" + {row.serial}(time | id)" * (row.serial != "none")
        with warnings.catch_warnings(action="ignore", category=longmix.LongmixWarning):
            fit = longmix.fit(
                formula, data, family=family, approximation=row.approximation, cluster="site"
            )
        sound = fit.converged and np.isfinite(fit.se).all()
        unidentified = row.serial == "unstructured" and row.random != "none"
        if not (np.isfinite([fit.aic, *fit.coef]).all() and (sound or unidentified)):
            faults.append((formula, row.approximation))
    assert len(rows) > 20
    assert not faults


def test_exact_likelihoods_of_two_engines_are_compared():
    plain, serial = f"{SHORT} + (1 | group)", f"{SHORT} + (1 | group) + ar1(t | group)"
    small, large = longmix.fit(plain, DATA), longmix.fit(serial, DATA)
    assert (small.approximation, large.approximation) == ("quadrature", "genz")
    alike = longmix.compare(longmix.fit(plain, DATA, approximation="genz"), large)
    assert longmix.compare(small, large).statistic == pytest.approx(alike.statistic, abs=0.01)
    with pytest.raises(LongmixError, match="different approximations"):
        longmix.compare(longmix.fit(plain, DATA, approximation="quadrature(nodes=5)"), large)
