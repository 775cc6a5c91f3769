"""Gaussian predictions, against best linear prediction in dense NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dense
import longmix
from longmix import LongmixError

DATA = dense.panel(1, subjects=30)
X = ["Intercept", "x", "t"]
MODELS = {
    "(1 + t | id)": {"weights": "w"},
    "(1 | site/id)": {"dispersion": "~ z"},
    "(1 | id) + (1 | rater)": {},
    "(1 | id) + ar1(visit | id)": {"weights": "w"},
    "(1 | rater) + ou(t | id, nugget=True, group=arm)": {},
    "ou(t | id) + ou(t | id, by=z)": {"dispersion": "~ x"},
    "(1 | id) + ou(t | id:day)": {},
    "unstructured(visit | id)": {},
    "cs(visit | id, heterogeneous=True)": {},
}


@pytest.fixture(scope="module", params=MODELS)
def split(request):
    """A fit; a new subject's first rows; later rows of that, of known and of unknown subjects."""
    late = DATA.visit.eq(5) & (DATA.id % 3 == 0) | DATA.visit.eq(1) & (DATA.id == 4)
    fitted = DATA[~late & (DATA.id < 27)]
    given = DATA[~late & DATA.id.isin([27, 28]) & (DATA.visit < 4)]
    new = DATA.drop([*fitted.index, *given.index])
    fit = longmix.fit(f"y ~ x + t + {request.param}", fitted, **MODELS[request.param])
    return fit, fitted, given, new


def kriging(fit, observed, new, predicted, target):
    """The estimate, and the SD of its error about the target terms, with V taken as known."""
    both, n = pd.concat([observed, new]), len(observed)
    terms = dense.terms(fit.design.model, both, fit.variance_components.fillna(0))
    x, v = dense.columns(both, X), sum(terms.values())[:n, :n]
    known, wanted = (
        sum((terms[k] for k in own), 0 * terms["noise"]) for own in (predicted, target)
    )
    first = np.arange(n) < fit.n_obs
    fixed = np.zeros((len(X), n))
    fixed[:, first] = fit.vcov.to_numpy() @ np.linalg.solve(v[first][:, first], x[:n][first]).T
    gain = np.linalg.solve(v, known[:n, n:]).T
    weights = gain + (x[n:] - gain @ x[:n]) @ fixed
    variance = wanted[n:, n:] - 2 * weights @ wanted[:n, n:] + weights @ v @ weights.T
    return weights @ observed.y.to_numpy(), np.sqrt(variance.diagonal())


def labels(fit):
    formula = fit.design.model.formula
    every = [term.label for term in (*formula.random, *formula.serial)]
    residual = [term.label for term in formula.serial if term.by is None]
    return every, [label for label in every if label not in residual]


@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize("interval", ["confidence", "prediction"])
@pytest.mark.parametrize("mode", ["conditional", "forecast"])
def test_a_subject_is_kriged(split, mode, interval, conditioned):
    fit, fitted, given, new = split
    every, latent = labels(fit)
    predicted = every if mode == "forecast" else latent
    target = [*every, "noise"] if interval == "prediction" else predicted
    observed = pd.concat([fitted, given]) if conditioned else fitted
    estimate, se = kriging(fit, observed, new, predicted, target)
    table = fit.predict(new, mode, interval, given=given if conditioned else None)
    assert table.index.equals(new.index)
    np.testing.assert_allclose(table.estimate, estimate, atol=1e-7)
    np.testing.assert_allclose(table.se, se, rtol=1e-6)
    plain = fit.predict(new, mode, given=given if conditioned else None)
    np.testing.assert_allclose(plain, estimate, atol=1e-7)


def test_population_modes_need_no_groups(split):
    fit, fitted, _, new = split
    strangers = new.assign(id=-1 - new.arm, site=-1, rater=-1)
    anonymous = new.drop(columns=["id", "site", "rater", "day", "y"])
    for mode, target in (("zero", []), ("marginal", []), ("new_cluster", labels(fit)[0])):
        estimate, se = kriging(fit, fitted, strangers, [], target + ["noise"] * bool(target))
        table = fit.predict(anonymous, mode, True)
        np.testing.assert_allclose(table[["estimate", "se"]].T, [estimate, se], rtol=1e-6)
    np.testing.assert_allclose(fit.predict(new[["x", "t"]], "zero"), estimate)


def test_the_fitted_rows(split):
    fit, fitted, _, _ = split
    for rows in (None, fitted):
        np.testing.assert_allclose(fit.predict(rows), fit.fitted, atol=1e-9)
    np.testing.assert_allclose(fit.predict(fitted.iloc[[5]]), fit.fitted.iloc[[5]], atol=1e-9)
    if "cs(" not in fit.formula:  # there a new row is never one of the fitted ones
        parts = fit.predict(fitted, "forecast", terms=True)
        pd.testing.assert_frame_equal(parts, fit.contributions, check_like=True, atol=1e-8)


def test_simulation_has_the_fitted_covariance(split):
    fit, fitted, _, new = split
    for rows, own in ((None, fitted), (new, new)):
        v = dense.covariance(fit.design.model, own, fit.variance_components.fillna(0))
        draws = fit.simulate(4000, seed=1, newdata=rows)
        white = np.linalg.solve(
            np.linalg.cholesky(v), draws.sub(fit.predict(own, "zero"), axis=0).to_numpy()
        )
        assert np.abs(white @ white.T / 4000 - np.eye(len(v))).max() < 0.1
    pd.testing.assert_series_equal(fit.simulate(seed=2), fit.simulate(seed=2))
    assert not fit.simulate(seed=2).equals(fit.simulate(seed=3))


def test_conditional_simulation_varies_about_the_fitted_values():
    fit = longmix.fit("y ~ x + (1 | id)", DATA)
    gaps = fit.simulate(500, seed=0, conditional=True).sub(fit.fitted, axis=0) / fit.sigma
    assert stats.kstest(gaps.to_numpy().ravel(), "norm").pvalue > 0.01
    assert fit.refit(fit.simulate(seed=0)).converged


def test_least_squares_gives_the_textbook_intervals():
    fit, new = longmix.fit("y ~ x + t", DATA), DATA.iloc[:4]
    x, own = dense.columns(DATA, X), dense.columns(new, X)
    leverage = (own @ np.linalg.inv(x.T @ x) * own).sum(axis=1)
    for interval, extra in (("confidence", 0), ("prediction", 1)):
        half = stats.t.ppf(0.95, len(x) - 3) * fit.sigma * np.sqrt(leverage + extra)
        table = fit.predict(new, interval=interval, level=0.9)
        np.testing.assert_allclose(table.upper - table.estimate, half, rtol=1e-6)


def test_a_forecast_decays_and_widens():
    fit = longmix.fit("y ~ 1 + ar1(visit | id)", DATA)
    sd, rho = fit.variance_components.estimate
    last = DATA[DATA.id == 3].sort_values("visit").iloc[-1]
    ahead = np.array([1, 2, 5, 10**9])
    table = fit.predict(pd.DataFrame({"id": 3, "visit": last.visit + ahead}), "forecast", True)
    mean = fit.coef.iloc[0]
    np.testing.assert_allclose(table.estimate, mean + rho**ahead * (last.y - mean))
    assert table.se.is_monotonic_increasing
    assert table.se.iloc[-1] == pytest.approx(np.hypot(sd, fit.se.iloc[0]))


def test_many_rows_of_one_subject_equal_single_ones():
    fit = longmix.fit("y ~ x + toeplitz(visit | id)", DATA[DATA.visit < 5])
    new = pd.DataFrame({"id": 3, "visit": np.tile([0, 1, 2, 4], 1500), "x": 0.0})
    table = fit.predict(new, "forecast", True)
    np.testing.assert_allclose(table[-4:], fit.predict(new[:4], "forecast", True), atol=1e-6)


@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_units_do_not_matter(factor):
    formula, new = "y ~ x + (1 | id) + ou(t | id)", DATA.iloc[:9].assign(t=7.0)
    expected = longmix.fit(formula, DATA).predict(new, "forecast", True)
    scaled = longmix.fit(formula, DATA.assign(y=DATA.y * factor)).predict(new, "forecast", True)
    np.testing.assert_allclose(scaled / factor, expected, rtol=1e-4)


def test_transforms_replay_on_one_row_and_missing_rows_stay_missing():
    data = DATA.set_axis([7] * len(DATA)).assign(x=lambda d: d.x.mask(np.arange(len(d)) == 3))
    fit = longmix.fit("y ~ scale(x) + poly(z, 2) + bs(w, df=4) + (scale(t) | id)", data)
    assert fit.predict(data.iloc[[8]]).item() == pytest.approx(fit.fitted.iloc[8])
    pd.testing.assert_series_equal(fit.predict(data), fit.fitted, check_names=False)
    assert fit.predict(data, interval=True).isna().sum().tolist() == [1] * 4
    assert np.flatnonzero(fit.simulate(seed=0).isna()).tolist() == [3]


def test_given_rows_supply_lags_and_group_means():
    fit = longmix.fit("y ~ lag(x, visit | id) + within(z | id) + (1 | id)", DATA)
    first = pd.DataFrame({"id": -1, "visit": [0, 1, 2], "x": [1, 2, 3], "z": [0, 1, 5], "y": 0.5})
    new = pd.DataFrame({"id": [-1], "visit": 3, "x": 9, "z": 4})
    parts = fit.predict(new, given=first, terms=True)
    assert parts["fixed"].item() == pytest.approx(fit.coef @ [1, 3, 4 - 2])


def test_a_given_response_is_transformed_as_the_fitted_one():
    data = DATA.assign(s=(DATA.y - DATA.y.mean()) / DATA.y.std())
    rows = data[data.id == 2].assign(id=-1)
    fits = [longmix.fit(f"{left} ~ x + (1 | id)", data) for left in ("scale(y)", "s")]
    np.testing.assert_allclose(*(fit.predict(rows, given=rows[:2]) for fit in fits))


def test_an_empty_cell_has_no_prediction():
    data = DATA.assign(a=DATA.arm.map(str), b=DATA.day.map(str))
    with pytest.warns(longmix.LongmixWarning, match="Aliased"):
        fit = longmix.fit("y ~ a * b + (1 | id)", data[(data.a == "0") | (data.b == "0")])
    empty = (data.a == "1") & (data.b == "1")
    assert fit.predict(data).isna().equals(empty)
    assert fit.predict(data, "zero", True).lower.isna().equals(empty)


def test_a_zero_weight_has_no_response():
    fit = longmix.fit("y ~ x + (1 | id) + ar1(visit | id)", DATA, weights="w")
    new = DATA.iloc[:3].assign(w=[1, 0, 4], visit=[7, 8, 9])
    for values in (fit.predict(new, "forecast", True).se, fit.simulate(seed=0, newdata=new)):
        assert values.isna().tolist() == [False, True, False]


def test_other_tables_give_the_same():
    polars = pytest.importorskip("polars")
    fit = longmix.fit("y ~ x + (1 | id)", DATA)
    np.testing.assert_array_equal(fit.predict(polars.from_pandas(DATA)), fit.predict(DATA))


def test_refusals():
    data = DATA.assign(f=DATA.day.map({0: "a", 1: "b"}))
    fit = longmix.fit("y ~ f + (1 | site) + ar1(visit | id, group=arm)", data, weights="w")
    stranger = data.iloc[[0, 0]].assign(id=-1)
    for message, rows, options in [
        ("never saw", data.assign(f="c"), {}),
        ("no column 'id'.*mode='marginal'", data.drop(columns="id"), {}),
        ("no column 'w'", data.drop(columns="w"), {"mode": "new_cluster", "interval": True}),
        ("would count as new", data.astype({"id": str}), {}),
        ("keeps its level", data.assign(arm=1 - data.arm), {"mode": "forecast"}),
        ("Did you mean 'marginal'", data, {"mode": "marginl"}),
        ("interval='yes'", data, {"interval": "yes"}),
        ("level=95", data, {"level": 95}),
        ("counted twice", data, {"given": data}),
        ("repeats a time", stranger, {"given": stranger}),
        ("has a value of 'y'", stranger, {"given": stranger.assign(y=np.nan)}),
        ("given= informs", stranger, {"given": stranger, "mode": "zero"}),
    ]:
        with pytest.raises(LongmixError, match=message):
            fit.predict(rows, **options)
    with pytest.raises(LongmixError, match="draws=0"):
        fit.simulate(0)
    with pytest.raises(LongmixError, match="standard errors"):
        longmix.fit("y ~ x", data, se=False).predict(data, interval=True)
    with pytest.raises(LongmixError, match="depends on all the rows"):
        longmix.fit("y ~ I(x - x.mean())", data).predict(data)
    with pytest.raises(LongmixError, match="only at the visits"):
        longmix.fit("y ~ 1 + unstructured(visit | id)", data).predict(
            data.assign(visit=9), "forecast"
        )


def test_a_negative_correlation_cannot_be_drawn_for_a_larger_group():
    data = DATA.assign(y=DATA.z - 0.8 * DATA.groupby("id").z.transform("mean"))
    fit = longmix.fit("y ~ 1 + cs(visit | id)", data)
    assert fit.simulate(seed=0).notna().all()
    with pytest.raises(LongmixError, match="smaller groups"):
        fit.simulate(seed=0, newdata=data.assign(id=0))


def test_a_small_variance_does_not_blow_up_a_known_groups_interval():
    """On the variance's own df, near 1, the limits were 12 standard errors out."""
    rng, ids = np.random.default_rng(0), np.arange(400) // 10
    fit = longmix.fit("y ~ (1 | id)", pd.DataFrame({"id": ids, "y": rng.normal(size=400)}))
    covered = []
    for effects in rng.normal(0, 0.25, (60, 40)):
        refit = fit.refit(effects[ids] + rng.normal(size=400))
        table = refit.predict(pd.DataFrame({"id": range(40)}), interval="confidence")
        assert (table.upper - table.estimate < 3.2 * table.se).all()
        covered.append(((table.lower < effects) & (effects < table.upper)).mean())
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("term", "family"),
    [
        ("cs(time | id)", "poisson"),
        ("cs(time | id, by=x)", "gaussian"),
        ("cs(time | id, by=x, nugget=True)", "poisson"),
    ],
)
@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_a_latent_cs_predicts_its_fitted_rows(term, family):
    data = longmix.simulate_panel(30, 5, family="poisson", structure="ar1", seed=0)
    data = data.sample(frac=1, random_state=0).assign(time=lambda d: d["time"].clip(upper=3))
    fit = longmix.fit(f"y ~ x + {term}", data, family=family)
    for rows in data, data.query("time == 2"):
        assert fit.predict(rows).to_numpy() == pytest.approx(fit.fitted[rows.index], rel=1e-6)


def test_a_forecast_under_cs_is_a_further_row_where_a_given_one_is_missing():
    data = longmix.simulate_panel(30, 4, structure="cs", seed=0)
    fit = longmix.fit("y ~ 1 + cs(time | id)", data)
    given = pd.DataFrame({"id": -1, "time": range(4), "y": [2.0, np.nan, 3, 7]})
    mean, rho = fit.coef["Intercept"], fit.variance_components["estimate"].iloc[1]
    wanted = mean + 3 * rho / (1 + 2 * rho) * (4 - mean)
    assert fit.predict(given[1:2], "forecast", given=given)[1] == pytest.approx(wanted)
