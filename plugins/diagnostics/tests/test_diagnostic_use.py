"""Choosing checks, their switches, and what they say."""

import attrs
import numpy as np
import pandas as pd
import pytest

import longmix
from longmix import LongmixError, registry
from longmix.interfaces import Finding
from longmix_diagnostics import CATEGORIES, quantile_residuals

FORMULA = "y ~ x + week + (1 | id)"


@pytest.fixture(scope="module")
def data():
    """With serial correlation and a site effect that FORMULA leaves out."""
    rng = np.random.default_rng(0)
    ids, week = np.divmod(np.arange(480), 8)
    noise = rng.normal(size=(60, 8)).cumsum(axis=1).ravel()
    table = pd.DataFrame({"id": ids, "week": week, "x": rng.normal(size=480), "site": ids // 6})
    return table.assign(y=table.x + noise + 3 * rng.normal(size=10)[table.site])


@pytest.fixture(scope="module")
def fit(data):
    return longmix.fit(FORMULA, data)


def test_every_test_has_a_result_or_a_reason_and_every_flag_advice(fit):
    checks = fit.check_assumptions()
    listed = pd.concat([checks.results, checks.unavailable])
    assert sorted(listed.test) == registry.names("diagnostic")
    assert set(listed.category) == set(CATEGORIES)
    assert checks.flagged.advice.str.endswith(".").all()
    assert "ar1(week | id)" in checks.flagged.set_index("test").advice["lag1"]
    assert "ar1(week | id)" in checks.summary()


def test_categories_and_tests_are_selected_and_keep_their_p_values(fit):
    whole = fit.check_assumptions().results.set_index("test").p_value
    part = fit.check_assumptions(["autocorrelation", "link"]).results.set_index("test").p_value
    assert list(part.index) == ["lag1", "ljung_box", "runs", "link"]
    pd.testing.assert_series_equal(part, whole[part.index])


def test_row_order_labels_and_units_change_nothing(data, fit):
    other = data.sample(frac=1, random_state=0)
    other = other.assign(id="s" + (99 - other.id).astype(str), y=other.y * 1e-6, x=other.x * 1e6)
    found = longmix.fit(FORMULA, other.assign(week=other.week + 2000)).check_assumptions()
    expected = fit.check_assumptions().results
    np.testing.assert_allclose(found.results.statistic, expected.statistic, rtol=1e-4)


def test_time_and_groups_may_come_from_outside_the_model(data):
    data = data.assign(y=data.y.mask(data.index == 5))
    fit = longmix.fit("y ~ x + (1 | id)", data)
    assert "Pass time=" in fit.check_assumptions("lag1").unavailable.reason[0]
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.week, unit="W")
    checks = fit.check_assumptions(time=dates[::-1], groups=data[["site"]])
    assert {"lag1", "group_means"} <= set(checks.flagged.test)
    assert "(1 | site)" in checks.summary()
    assert quantile_residuals(fit).isna().tolist() == (data.index == 5).tolist()


@pytest.mark.parametrize("ordered", [False, True])
def test_visits_in_text_are_never_taken_in_alphabetical_order(data, ordered):
    pytest.importorskip("longmix_serial_cs")
    names = [f"V{week + 7}" for week in range(8)]
    visit = pd.Categorical.from_codes(data.week, names, ordered=True)
    data = data.assign(visit=visit if ordered else visit.astype(str))
    checks = longmix.fit("y ~ x + cs(visit | id)", data).check_assumptions("lag1")
    assert (len(checks.flagged), len(checks.unavailable)) == (ordered, not ordered)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checks": "autocorelation"}, "Did you mean 'autocorrelation'"),
        ({"checks": []}, "No check is selected"),
        ({"level": 5}, "level=5"),
        ({"time": "site"}, r"data\['site'\]"),
        ({"time": [1, 2]}, "480 rows"),
        ({"groups": np.full(480, np.nan)}, "is empty in 480 rows"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_arguments_are_refused(fit, options, message):
    with pytest.raises(LongmixError, match=message):
        fit.check_assumptions(**options)


def test_checks_inside_fit_are_off_by_default_and_not_repeated_by_refits(data, fit):
    assert not fit.details
    assert not longmix.fit(FORMULA, data, check_assumptions=False).details
    checked = longmix.fit(FORMULA, data, check_assumptions=True)
    pd.testing.assert_frame_equal(
        checked.details["check_assumptions"].results, fit.check_assumptions().results
    )
    assert "add a serial term" in checked.summary()
    assert not checked.refit(data.y).details
    chosen = longmix.fit(FORMULA, data, check_assumptions={"checks": "lag1", "level": 0.01})
    assert chosen.details["check_assumptions"].results.test.tolist() == ["lag1"]
    with pytest.raises(LongmixError, match="no option 'alpha'"):
        longmix.fit(FORMULA, data, check_assumptions={"alpha": 0.01})


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ({"checks_and_screening": True}, {"check_assumptions", "screen"}),
        ({"checks_and_screening": True, "screen": False}, {"check_assumptions"}),
        ({"checks_and_screening": True, "check_assumptions": False}, {"screen"}),
        ({"checks_and_screening": False, "screen": True, "check_assumptions": True}, set()),
    ],
)
def test_one_switch_serves_both_stages(data, options, stages):
    pytest.importorskip("longmix_selection")
    assert set(longmix.fit(FORMULA, data, **options).details) == stages


def test_a_loaded_fit_gives_the_same_checks_or_says_that_it_has_no_rows(fit, tmp_path):
    fit.save(tmp_path / "whole")
    found = longmix.load(tmp_path / "whole").check_assumptions()
    pd.testing.assert_frame_equal(found.results, fit.check_assumptions().results)
    fit.save(tmp_path / "bare", data=False)
    bare = longmix.load(tmp_path / "bare").check_assumptions()
    assert bare.results.empty
    assert bare.flagged.empty
    assert bare.unavailable.reason.str.contains("saved without").all()


def test_a_third_partys_diagnostic_joins_the_adjustment(fit):
    @attrs.frozen
    class Suspicious(longmix.Diagnostic):
        category = "own"
        p: float = 0.02

        def check(self, fit, rng):
            return Finding(1.0, self.p, "Look again.")

    registry.add("suspicious", Suspicious)
    try:
        assert fit.check_assumptions("own").flagged.advice.tolist() == ["Look again."]
        assert fit.check_assumptions("suspicious(p=0.5)").flagged.empty
        assert fit.check_assumptions().results.set_index("test").adjusted_p["suspicious"] > 0.05
    finally:
        registry.remove("diagnostic", "suspicious")


def test_a_family_without_a_distribution_function_is_checked_by_simulation(data):
    pytest.importorskip("longmix_approx_laplace")
    pytest.importorskip("longmix_families")

    @attrs.frozen
    class Sampled(registry.get("family", "poisson")):
        def log_cdf(self, values, eta):
            return None

    rng = np.random.default_rng(3)
    mean = np.exp(1 + 0.5 * data.x + 0.5 * rng.normal(size=60)[data.id])
    right = longmix.fit(FORMULA, data.assign(y=rng.poisson(mean)), family=Sampled())
    assert right.check_assumptions().flagged.empty
    exact = longmix.fit(FORMULA, data.assign(y=right.design.response.values), family="poisson")
    assert quantile_residuals(right).corr(quantile_residuals(exact)) > 0.98
    wrong = right.refit(rng.poisson(mean * rng.gamma(2, 0.5, len(mean))))
    assert "dispersion" in set(wrong.check_assumptions().flagged.test)


def test_weights_on_the_log_density_make_checks_unavailable(data):
    pytest.importorskip("longmix_approx_laplace")
    pytest.importorskip("longmix_families")
    data = data.assign(y=data.x > data.y / 5, w=1 + data.week % 2)
    checks = longmix.fit(FORMULA, data, family="binomial", weights="w").check_assumptions()
    assert checks.results.empty
    assert "Weights" in checks.unavailable.set_index("test").reason["normality"]


def test_influence_by_refits_keeps_the_meaning_of_learned_columns(data):
    """Without latent terms, one step is the exact deletion formula of least squares."""
    fit = longmix.fit("y ~ scale(x) + poly(week, 2)", data[:100], cluster="id")
    step, refits = (fit.influence(refit=refit, progress=False) for refit in (False, True))
    pd.testing.assert_frame_equal(refits, step, atol=1e-9)


def test_advice_can_be_pasted_into_the_formula(data):
    pytest.importorskip("longmix_serial_ar1")
    data = data.rename(columns={"id": "patient no"})
    data["seen on"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(data["week"], "D")
    fit = longmix.fit("y ~ x + (1 | `patient no`)", data)
    (advice,) = fit.check_assumptions("lag1", time=data["seen on"]).flagged["advice"]
    term = advice.partition("such as ")[2].removesuffix(".")
    assert longmix.fit(f"{fit.formula} + {term}", data).loglik > fit.loglik + 50
