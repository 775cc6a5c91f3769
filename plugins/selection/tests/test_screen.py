import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binom, chi2

import longmix
from longmix_selection import screen_nonlinearity

FORMULA = "y ~ time + x + z + level + (1 | id)"


def panel(seed=1, subjects=60, bend=0.0):
    """`level` is constant within subjects, z is skewed, and the two correlate with x, unless it
    bends: then they would rightly be flagged too.
    """
    rng = np.random.default_rng(seed)
    ids, time = np.divmod(np.arange(subjects * 6), 6)
    level = rng.normal(size=subjects)[ids]
    x = (0 if bend else 0.5) * level + rng.normal(size=len(ids))
    z = np.exp((0 if bend else 0.3) * x + 0.4 * rng.normal(size=len(ids)))
    eta = (
        0.1 * time + 0.6 * x - 0.4 * z + 0.3 * level + bend * x**2 + rng.normal(size=subjects)[ids]
    )
    data = pd.DataFrame({"id": ids, "time": time, "x": x, "z": z, "level": level, "eta": eta})
    return data.assign(y=eta + rng.normal(size=len(ids)), rater=rng.integers(9, size=len(ids)))


def test_the_score_statistic_equals_the_dense_formula():
    data = panel()
    null = longmix.fit(FORMULA, data, method="ml")
    wider = longmix.fit(f"{FORMULA} + nonlinear(z)", data).design.fixed.array()
    x, added, sds = wider[:, :5], wider[:, 5:], null.variance_components["estimate"]
    members = np.equal.outer(np.arange(60), data.id.to_numpy())
    inverse = np.linalg.inv(sds[0] ** 2 * (members.T @ members) + sds[1] ** 2 * np.eye(360))
    scores = members * (inverse @ (data.y - x @ null.coef))
    u = scores @ added - scores @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse @ added)
    expected = u.sum(axis=0) @ np.linalg.solve(u.T @ u, u.sum(axis=0))
    row = screen_nonlinearity(longmix.fit(FORMULA, data), resamples=9999).table.loc["z"]
    assert (row["statistic"], row["z"]) == pytest.approx((expected, (expected - 2) / 2))
    assert row["p_value"] == pytest.approx(chi2.sf(expected, 2), abs=0.05)


def test_the_scores_of_counts_allow_for_each_clusters_leverage():
    pytest.importorskip("longmix_families")
    pytest.importorskip("longmix_approx_laplace")
    data = panel().assign(y=lambda d: np.random.default_rng(0).poisson(np.exp(d.eta)))
    null = longmix.fit("y ~ x + level", data, family="poisson", cluster="id")
    wider = longmix.fit("y ~ x + level + nonlinear(level)", data).design.fixed.array()
    x, mean = wider[:, :3], null.fitted.to_numpy()[:, None]
    inverse = np.linalg.inv(x.T @ (mean * x))
    added = wider[:, 3:] - x @ inverse @ x.T @ (mean * wider[:, 3:])
    residuals = null.residuals.to_numpy()
    u, gains = np.empty((2, 60, 2))
    for i, at in enumerate(np.arange(360).reshape(60, 6)):
        leverage = mean[at] * x[at] @ inverse @ x[at].T
        u[i], gains[i] = residuals[at] @ added[at], (leverage @ residuals[at]) @ added[at] / 2
    total, u = u.sum(axis=0), u + gains - gains.mean(axis=0)
    found = screen_nonlinearity(null).table.at["level", "statistic"]
    assert found == pytest.approx(total @ np.linalg.solve(u.T @ u, total), rel=1e-5)


def test_likelihood_ratios_equal_refits_and_take_crossed_groupings():
    data, formula = panel(bend=0.3), f"{FORMULA} + (1 | rater)"
    fit = longmix.fit(formula, data)
    with pytest.raises(longmix.LongmixError, match=r"nested.*'likelihood_ratio'"):
        screen_nonlinearity(fit)
    found = screen_nonlinearity(fit, "likelihood_ratio")
    null, wider = (longmix.fit(own, data, method="ml") for own in (formula, found.formula))
    ratio = 2 * (wider.loglik - null.loglik)
    assert found.selected == ["x"]
    assert_allclose(found.table.loc["x", "adjusted_p"], 4 * chi2.sf(ratio, 2), rtol=1e-4)


@pytest.mark.parametrize("spline", ["restricted", "pspline"])
@pytest.mark.parametrize("method", ["score", "likelihood_ratio"])
def test_a_bend_is_found_whatever_the_units_and_row_order(method, spline):
    data = panel(bend=0.3)
    found = screen_nonlinearity(longmix.fit(FORMULA, data), method, spline=spline)
    other = data.assign(x=1e4 * data.x + 2000, y=data.y / 1e3)[::-1]
    again = screen_nonlinearity(longmix.fit(FORMULA, other), method, spline=spline)
    assert found.formula == f"{FORMULA} + {'s' if spline == 'pspline' else 'nonlinear'}(x)"
    assert_allclose(again.table["adjusted_p"], found.table["adjusted_p"], atol=1e-3)


def test_only_straight_numeric_main_effects_are_candidates():
    data = panel().rename(columns={"level": "odd level"}).assign(arm=lambda d: d.id % 3)
    formula = "y ~ arm + C(time) + x + I(x**2) + np.log(z) + `odd level` + (1 | id)"
    fit = longmix.fit(formula, data)
    assert screen_nonlinearity(fit).table.index.tolist() == ["np.log(z)", "odd level"]
    with pytest.raises(longmix.LongmixError, match="'arm' cannot be screened"):
        screen_nonlinearity(fit, predictors=["arm"])
    with pytest.raises(longmix.LongmixError, match="no option 'resamples'"):
        screen_nonlinearity(fit, "likelihood_ratio", resamples=99)


def test_inside_fit_it_gives_the_selected_model_without_p_values(tmp_path):
    data = panel(bend=0.3)
    fit = longmix.fit(FORMULA, data, screen="score(knots=5)")
    assert fit.formula == f"{FORMULA} + nonlinear(x, knots=5)"
    assert_allclose(fit.coef, longmix.fit(fit.formula, data).coef)
    assert fit.tidy()["p_value"].isna().all()
    assert fit.refit(panel().y).formula == fit.formula
    fit.save(tmp_path / "fit")
    loaded = longmix.load(tmp_path / "fit")
    assert_allclose(loaded.predict(data), fit.fitted)
    assert "Screen for nonlinearity" in loaded.summary()
    assert longmix.fit(FORMULA, panel(), screen=True).se.notna().all()


def null_fit(setting, seed):
    data, rng = panel(seed), np.random.default_rng([seed, 1])
    if setting == "gaussian":
        return longmix.fit(FORMULA, data)
    if setting == "ar1":
        noise = (
            rng.normal(size=(60, 6))
            @ np.linalg.cholesky(0.6 ** np.abs(np.subtract.outer(*[np.arange(6)] * 2))).T
        )
        return longmix.fit(f"{FORMULA} + ar1(time | id)", data.assign(y=data.eta + noise.ravel()))
    if setting == "censored":
        y = data.eta + rng.normal(size=len(data))
        formula = FORMULA.replace("y", "censored(y, left=below)")
        return longmix.fit(formula, data.assign(y=y.clip(lower=0), below=y < 0))
    if setting == "negative_binomial":
        y = rng.poisson(np.exp(data.eta) * rng.gamma(2, 1 / 2, len(data)))
        return longmix.fit(FORMULA, data.assign(y=y), family=setting)
    y = rng.binomial(1, expit(data.eta)) if setting == "binomial" else rng.poisson(np.exp(data.eta))
    return longmix.fit(FORMULA, data.assign(y=y), family=setting)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
@pytest.mark.parametrize(
    ("setting", "method", "spline"),
    [
        ("gaussian", "score", "restricted"),
        ("gaussian", "score", "pspline"),
        ("gaussian", "likelihood_ratio", "restricted"),
        ("ar1", "score", "restricted"),
        ("binomial", "score", "restricted"),
        ("poisson", "score", "restricted"),
        ("negative_binomial", "score", "restricted"),
        ("censored", "score", "restricted"),
    ],
)
def test_the_family_wise_false_alarm_rate(setting, method, spline):
    runs = 600
    screens = (
        screen_nonlinearity(null_fit(setting, s), method, spline=spline) for s in range(runs)
    )
    alarms = sum(bool(screen.selected) for screen in screens)
    print(f"{setting}, {method}, {spline}: {alarms / runs:.1%}")
    assert binom.ppf(0.002, runs, 0.05) <= alarms <= binom.ppf(0.998, runs, 0.05)
