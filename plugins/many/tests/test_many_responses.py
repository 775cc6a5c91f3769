import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix import LongmixError, LongmixWarning
from longmix_many import fit_many

SLOPE = "y ~ time + treated + (1 + time | id)"
INTERCEPT = "y ~ time + treated + (1 | id)"


def panel(subjects=14, **options):
    data = longmix.simulate_panel(subjects, 6, dropout=0.1, missing=0.1, seed=3, **options)
    rng = np.random.default_rng(0)
    arm = np.array(["a", "b", "c"])[data["id"] % 3]
    data = data.assign(
        w=rng.uniform(0.3, 3, len(data)), arm=arm, item=rng.integers(5, size=len(arm))
    )
    return data.sample(frac=1, random_state=0)


def responses(data, count=12, seed=1):
    """Each has variances of its own, often zero."""
    rng, ids = np.random.default_rng(seed), data["id"].to_numpy()
    effects = rng.normal(size=(2, ids.max() + 1, count)) * rng.choice([0, 0.4, 2], (2, 1, count))
    values = effects[0, ids] + effects[1, ids] * data[["time"]].to_numpy() / 2
    values += rng.normal(size=values.shape)
    return pd.DataFrame(values, data.index, [f"gene{j}" for j in range(count)])


def assert_equals_single_fits(formula, data, values, **options):
    many = fit_many(formula, data, values, **options)
    tidy, components, fits = many.tidy(), many.variance_components, many.fits
    for name in values:
        fit = longmix.fit(formula, data.assign(y=values[name]), **options)
        own, wanted = tidy[tidy["response"] == name].set_index("coefficient"), fit.tidy()
        own = own.loc[wanted.index]
        gap = (own["estimate"] - wanted["estimate"]) / wanted["se"]
        np.testing.assert_allclose(gap.dropna(), 0, atol=1e-4)
        np.testing.assert_allclose(own["se"], wanted["se"], rtol=1e-4)
        np.testing.assert_allclose(own["df"], wanted["df"], rtol=1e-3)
        np.testing.assert_allclose(own["p_value"], wanted["p_value"], atol=1e-4)
        for key in ("loglik", "aic", "bic", "n_obs"):
            assert fits.loc[name, key] == pytest.approx(getattr(fit, key), abs=1e-6)
        assert fits.loc[name, "singular"] == fit.singular
        own, wanted = components[components["response"] == name], fit.variance_components
        assert own["parameter"].tolist() == wanted["parameter"].tolist()
        np.testing.assert_allclose(own["estimate"], wanted["estimate"], rtol=1e-3, atol=1e-4)
        assert np.array_equal(own["estimate"] == 0, wanted["estimate"] == 0)
    return many


@pytest.fixture
def no_refits(monkeypatch):
    monkeypatch.setattr("longmix_many._engine._one_by_one", None)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (INTERCEPT, {}),
        (SLOPE, {}),
        (SLOPE, {"method": "ml", "weights": "w"}),
        ("y ~ arm * time + offset(x) + (1 + time || id)", {"weights": "w"}),
        ("y ~ time + (1 + time | id) + (0 + x | id)", {}),
        ("y ~ time + (1 + time + x | id)", {}),
        ("y ~ time + arm", {"reference": {"arm": "b"}}),
    ],
)
@pytest.mark.usefixtures("no_refits")
def test_responses_fitted_in_step_equal_single_fits(formula, options):
    data = panel()
    many = assert_equals_single_fits(formula, data, responses(data, 9), **options)
    assert many.fits["singular"].any() == ("|" in formula)


@pytest.mark.usefixtures("no_refits")
def test_the_likelihood_is_the_dense_one_and_at_its_maximum():
    data = panel()
    values = responses(data)
    many, x = fit_many(SLOPE, data, values), np.c_[np.ones(len(data)), data[["time", "treated"]]]
    same, z = np.equal.outer(*[data["id"].to_numpy()] * 2), x[:, :2]

    def dense(y, first, second, correlation, sigma):
        both = first * second * correlation
        v = same * (z @ [[first**2, both], [both, second**2]] @ z.T) + sigma**2 * np.eye(len(y))
        information = x.T @ np.linalg.solve(v, x)
        coef = np.linalg.solve(information, x.T @ np.linalg.solve(v, y))
        loglik = stats.multivariate_normal.logpdf(y, x @ coef, v) + 1.5 * np.log(2 * np.pi)
        return loglik - np.linalg.slogdet(information)[1] / 2, coef, np.linalg.inv(information)

    rng = np.random.default_rng(0)
    for name, own in many.variance_components.fillna(0).groupby("response"):
        y, at = values[name].to_numpy(), own["estimate"].to_numpy()
        loglik, coef, vcov = dense(y, *at)
        assert many.fits.loc[name, "loglik"] == pytest.approx(loglik, abs=1e-8)
        np.testing.assert_allclose(many.coef.loc[name], coef, atol=1e-9)
        np.testing.assert_allclose(many.se.loc[name], np.sqrt(vcov.diagonal()), rtol=1e-9)
        for near in np.clip(at + 0.01 * rng.normal(size=(4, 4)), -1, [99, 99, 1, 99]):
            assert dense(y, *near)[0] < loglik + 1e-9


@pytest.mark.usefixtures("no_refits")
def test_pairs_give_the_paired_t_test_and_the_rates_of_benjamini_and_hochberg():
    data = pd.DataFrame({"id": np.arange(40) // 2, "after": np.arange(40) % 2})
    rng = np.random.default_rng(0)
    y = 3 * rng.normal(size=(20, 3000)).repeat(2, axis=0) + rng.normal(size=(40, 3000))
    y[1::2, :300] += 1.5
    many = fit_many("y ~ after + (1 | id)", data, y, contrasts="after")
    table, paired = many.tidy(), stats.ttest_rel(y[1::2], y[::2])
    np.testing.assert_allclose(table["df"], 19, rtol=1e-5)
    np.testing.assert_allclose(table["statistic"], paired.statistic, rtol=1e-5)
    ranked = table.sort_values("p_value", ascending=False)
    steps = (ranked["p_value"] * 3000 / np.arange(3000, 0, -1)).cummin()
    np.testing.assert_allclose(ranked["p_adjusted"], steps)
    found = table["response"][table["p_adjusted"] < 0.1]
    assert len(found) > 290
    assert (found >= 300).mean() < 0.14
    assert (many.tidy(adjust="by")["p_adjusted"] >= table["p_adjusted"]).all()
    bonferroni = many.tidy(adjust="bonferroni")["p_adjusted"]
    np.testing.assert_allclose(bonferroni, np.minimum(3000 * table["p_value"], 1))


@pytest.mark.usefixtures("no_refits")
def test_scale_origin_and_neighbours_change_nothing():
    data = panel()
    values = responses(data)
    plain = fit_many(SLOPE, data, values)
    far = fit_many(SLOPE, data.assign(time=data["time"] + 2020), (values + 1e6) * 1e-6)
    for column in ("time", "treated"):
        np.testing.assert_allclose(far.se[column] * 1e6, plain.se[column], rtol=1e-5)
        np.testing.assert_allclose(far.coef[column] * 1e6, plain.coef[column], atol=1e-5)
    assert far.fits["singular"].equals(plain.fits["singular"])
    few = fit_many(SLOPE, data, values.iloc[::-1, 7:2:-1])
    pd.testing.assert_frame_equal(few.se, plain.se.iloc[7:2:-1], rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "needs"),
    [
        ("y ~ time + (1 | id) + (1 | item)", "longmix"),
        ("y ~ time + ar1(time | id)", "longmix_serial_ar1"),
        ("np.exp(y / 9) ~ time + (1 | id)", "longmix"),
        ("y ~ lag(y, time | id) + (1 | id)", "longmix"),
    ],
)
def test_other_gaussian_models_equal_single_fits(formula, needs):
    pytest.importorskip(needs)
    data = panel()
    assert_equals_single_fits(formula, data, responses(data, 3))


@pytest.mark.parametrize(
    ("left", "family"), [("y", "negative_binomial"), ("binomial(y, total)", "binomial")]
)
def test_other_families_equal_single_fits(left, family):
    pytest.importorskip("longmix_families")
    pytest.importorskip("longmix_approx_laplace")
    data = panel(25).assign(total=60)
    counts = np.minimum(np.floor(np.exp(1 + responses(data, 3))), 60)
    many = assert_equals_single_fits(f"{left} ~ time + (1 | id)", data, counts, family=family)
    assert ("theta" in many.fits) == (family == "negative_binomial")
    options = {"family": family, "plugins": [family, "approximation.laplace"]}
    assert fit_many(f"{left} ~ time + (1 | id)", data, counts, **options).se.equals(many.se)


def test_each_response_has_its_own_missing_values():
    data = panel()
    values = responses(data, 14)
    values.iloc[:9, :5] = np.nan
    values.iloc[3, 5] = values.iloc[20:30, 6] = values.iloc[-1] = np.nan
    values.loc[data["arm"] == "c", "gene7"] = np.nan
    data.iloc[12, data.columns.get_loc("x")] = np.nan
    data.iloc[13, data.columns.get_loc("w")] = 0
    many = assert_equals_single_fits("y ~ x + arm + (1 | id)", data, values, weights="w")
    assert many.coef.isna().sum().to_dict() == {
        "Intercept": 0,
        "x": 0,
        "arm[T.b]": 0,
        "arm[T.c]": 1,
    }


def test_failures_are_counted_and_named_and_left_out_of_the_adjustment():
    data = panel()
    good = responses(data, 6)
    bad = {
        "infinite": good["gene0"].mask(data["time"] == 2, np.inf),
        "constant": 3.0,
        "empty": np.nan,
        "between": data["id"] ** 2.0,
        "no reference": good["gene0"].mask(data["arm"] == "a"),
    }
    values, formula = pd.concat([pd.DataFrame(bad), good], axis=1), "y ~ arm + (1 | id)"
    with pytest.warns(LongmixWarning, match="5 of 11 responses failed.*'infinite', 'constant'"):
        many = fit_many(formula, data, values)
    reasons = "infinite", "is constant", "No row", "does not vary within", "reference level"
    assert list(many.failures) == list(bad)
    assert all(map(str.__contains__, many.failures.values(), reasons, strict=True))
    assert many.fits["converged"].tolist() == [False] * 5 + [True] * 6
    assert many.tidy().iloc[:15, 2:].isna().all(axis=None)
    alone = fit_many(formula, data, good).tidy()
    np.testing.assert_allclose(many.tidy()["p_adjusted"][15:], alone["p_adjusted"])
    with pytest.raises(LongmixError, match=r"6 of 6 responses failed.*did not converge"):
        fit_many(SLOPE, data, good, max_iterations=0)


def test_aliased_columns_and_undetermined_variances_are_warned_of():
    data = panel().assign(copy=lambda data: 2 * data["time"])
    with pytest.warns(LongmixWarning, match="5 responses.*Aliased"):
        many = fit_many("y ~ time + copy + (1 | id)", data, responses(data, 5))
    assert many.coef.isna().all().tolist() == [False, False, True]
    with pytest.warns(LongmixWarning, match="cannot determine"):
        many = fit_many("y ~ C(id) + (1 | id)", data, responses(data, 5))
    assert many.variance_components["estimate"].isna().tolist() == [True, False] * 5


@pytest.mark.parametrize("options", [{}, {"df": "kenward-roger"}, {"vcov": "CR2"}])
def test_contrasts_equal_those_of_a_fit(options):
    data, contrasts = panel(), {"later": "treated + 3 * time = 0.5", "slope": {"time": 1}}
    values = responses(data, 5)
    table = fit_many(SLOPE, data, values, contrasts=contrasts, **options).tidy(0.9)
    fit = longmix.fit(SLOPE, data.assign(y=values["gene4"]))
    wanted = fit.contrast(contrasts, level=0.9, **options)
    assert table["coefficient"].tolist()[-2:] == ["later", "slope"]
    np.testing.assert_allclose(table[wanted.columns][-2:], wanted, rtol=1e-4)


def test_every_form_of_responses_gives_the_same_and_none_is_changed():
    polars, pyarrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    data = panel()
    values = (responses(data, 5) * 10).round().mask(lambda own: own > 25)
    before, both = values.copy(), data.join(values)
    wanted = fit_many(INTERCEPT, data, values).se.to_numpy()
    for table, given in [
        (both, values.columns),
        (data, values.astype("Int64").sort_index()),
        (data, values.astype(object)),
        (data.drop(columns="y"), values.to_numpy()),
        (data, np.ma.array(values.fillna(7), mask=values.isna())),
        (polars.from_pandas(both), list(values)),
        (polars.from_pandas(data), polars.from_pandas(values)),
        (pyarrow.table(data), pyarrow.Table.from_pandas(values, preserve_index=False)),
    ]:
        np.testing.assert_allclose(fit_many(INTERCEPT, table, given).se, wanted, rtol=1e-9)
    pd.testing.assert_frame_equal(values, before)
    assert fit_many(INTERCEPT, data, values, se=False).se.isna().all(axis=None)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda own: own.T, {}, "Transpose"),
        (lambda own: own.set_axis(own.index + 1000), {}, "other row labels"),
        (lambda own: own.assign(note="high"), {}, "'note' holds text"),
        (lambda own: own.set_axis(["a", "a", "b", "c"], axis=1), {}, "'a' occur more than once"),
        (lambda _: ["x", "nothing"], {}, "no column 'nothing'"),
        (lambda _: [], {}, "no responses"),
        (lambda own: own.to_numpy()[:, 0], {}, "two-dimensional"),
        (lambda own: own, {"contrasts": "tim"}, "Did you mean 'time'"),
        (lambda own: own, {"metod": "ml"}, "Did you mean 'method'"),
        (lambda own: own, {"df": "exact"}, "exact"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    data = panel()
    with pytest.raises(LongmixError, match=message):
        fit_many(INTERCEPT, data, change(responses(data, 4)), **options)
