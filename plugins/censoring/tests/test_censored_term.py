"""Reading bounds, flags and text; refusals; the law; covariates; the simulator."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import longmix
from longmix import LongmixError
from longmix.design import build
from longmix.spec import Model, Spec
from longmix_censoring import NORMAL, draw_between, law_of, simulate_censored

pytest.importorskip("longmix_censoring_gaussian")
INF = np.inf


def read(left, **columns):
    """Each row's bounds; four observed rows follow the given ones."""
    data = pd.DataFrame(columns)
    filler = {name: data[name].iloc[[0] * 4].to_numpy() for name in data}
    data = pd.concat([data, pd.DataFrame(filler)], ignore_index=True)
    design = build(Model.of(Spec(f"{left} ~ 1")), data)
    ends = [design.align(design.response.columns[end])[:-4] for end in ("lower", "upper")]
    return np.transpose(ends)


def same(found, expected):
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-12)


def test_two_bounds_hold_every_kind_of_row():
    lower, upper = [1, None, -INF, 3, 4, None, -INF], [1, 2, 2, None, 5, None, INF]
    expected = [[1, 1], [-INF, 2], [-INF, 2], [3, INF], [4, 5], [None] * 2, [None] * 2]
    same(read("censored(a, b)", a=lower, b=upper), expected)


def test_transformed_bounds_may_open_a_side():
    found = read("censored(np.log10(a), np.log10(b))", a=[10, 0, None, 100], b=[10, 100, 10, INF])
    same(found, [[1, 1], [-INF, 2], [-INF, 1], [2, INF]])


@pytest.mark.parametrize(
    ("flags", "below", "above"),
    [
        ("left=below, right=above", [0, 1, 0], [0, 0, 1]),
        ("left=below, right=above", [False, True, False], [False, False, True]),
        ("left=below, right=above", [None, 1, None], [None, None, 1]),
        ("left=below, right=above", ["no", "Yes", "NO"], ["n", "n", "Y"]),
        ("left=below, right=below", ["", "<", ">"], 0),
        ("left=below, right=below", ["none", "left", "right"], 0),
        ("left=I(below == 'lo'), right=I(below == 'hi')", ["ok", "lo", "hi"], 0),
        ("left=I(y <= 10), right=I(y >= 1000)", 0, 0),
    ],
)
def test_a_value_with_flags(flags, below, above):
    found = read(f"censored(np.log10(y), {flags})", y=[100, 10, 1000], below=below, above=above)
    same(found, [[2, 2], [-INF, 1], [3, INF]])


def test_text_as_laboratories_write_it():
    text = ["12.5", "<50", " < 50", "≤50", ">1E3", "50-100", "20 to 30", "", "NA", "<-1"]
    expected = [[12.5] * 2, *[[-INF, 50]] * 3, [1e3, INF], [50, 100], [20, 30]]
    same(read("censored(y)", y=text), [*expected, [None] * 2, [None] * 2, [-INF, -1]])
    same(read("censored(np.log10(y))", y=[100, "<10", ">1000"]), [[2, 2], [-INF, 1], [3, INF]])


def test_a_falling_transform_of_text_turns_the_side():
    same(read("censored(I(1 / y))", y=["4", "<2", "5-10"]), [[0.25] * 2, [0.5, INF], [0.1, 0.2]])


@pytest.mark.parametrize(
    ("left", "columns", "message"),
    [
        ("censored(a, b)", {"a": [1, 5], "b": [1, 2]}, r"not above the upper.*1 row \(1: 5 and 2"),
        ("censored(a, b)", {"a": [1, INF], "b": [1, INF]}, r"finite value.*\(1: "),
        ("censored(np.log(a), b)", {"a": [1, -2], "b": [1, 2]}, r"undefined in 1 row \(1: -2"),
        ("censored(scale(a), scale(b))", {"a": [1, 2], "b": [1, 3]}, "different scales"),
        ("censored(a, left=b)", {"a": [1, None], "b": [0, 1]}, r"no value, in 1 row \(1\)"),
        ("censored(a, left=b)", {"a": [1, 2], "b": [0, 2]}, "neither set nor clear"),
        ("censored(a, left=b)", {"a": [1, 2], "b": ["=", ">"]}, "both left= and right="),
        ("censored(a, left=b)", {"a": [1, 2], "b": [0, None]}, "may or may not be a limit"),
        ("censored(a, left=b, right=b)", {"a": [1, 2], "b": [0, 1]}, "both under and over"),
        ("censored(np.log(a), left=b)", {"a": [1, 0], "b": [0, 1]}, "is infinite"),
        ("censored(a, a, left=b)", {"a": [1, 2], "b": [0, 1]}, "not both"),
        ("censored(a)", {"a": ["1", "ND"]}, r"\(1: ND\).*needs its limit"),
        ("censored(a)", {"a": ["1", "1,200"]}, "decimal point"),
        ("censored(a)", {"a": ["1", "9-3"]}, "reversed range"),
        ("censored(a)", {"a": ["<1", "<2"]}, "left-censored in all 6 rows"),
        ("censored(a, b)", {"a": ["1", "<2"], "b": [1, 2]}, r"write censored\(a\)"),
    ],
)
def test_bad_responses_are_refused(left, columns, message):
    with pytest.raises(LongmixError, match=message):
        read(left, **columns)


@pytest.fixture
def sim():
    return simulate_censored(30, 6, 3, 2, censor_type="left", censor_prob=0.3, seed=1)


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_wholly_censored_level_is_named(sim, level):
    data = sim.data.assign(arm=np.resize(list("abc"), 180), sex=np.resize(list("fm"), 180))
    hit = data.arm == level
    whole = data.assign(lower=data.lower.mask(hit), upper=data.upper.mask(hit, 0))
    with pytest.raises(LongmixError, match=rf"every row of arm = {level} \(left-censored\)"):
        longmix.fit("censored(lower, upper) ~ x1 + arm + (1 | group)", whole)
    hit &= data.sex == "m"
    cell = data.assign(lower=data.lower.mask(hit), upper=data.upper.mask(hit, 0))
    with pytest.raises(LongmixError, match=f"sex = m and arm = {level}"):
        longmix.fit("censored(lower, upper) ~ arm * sex + (1 | group)", cell)
    assert longmix.fit("censored(lower, upper) ~ arm + sex + (1 | group)", cell).converged


def test_a_level_censored_on_both_sides_has_an_estimate(sim):
    data = sim.data.assign(arm=np.resize(list("abc"), 180))
    hit, high = data.arm == "c", data.latent > 1
    data.loc[hit, "lower"] = np.where(high, 1, np.nan)[hit]
    data.loc[hit, "upper"] = np.where(high, np.nan, 1)[hit]
    fit = longmix.fit("censored(lower, upper) ~ x1 + x2 + arm + (1 | group)", data)
    assert abs(fit.coef["arm[T.c]"]) < 3 * fit.se["arm[T.c]"] < 1.5


def test_other_families_and_reml_are_refused(sim):
    with pytest.raises(LongmixError, match="identity link"):
        longmix.fit(sim.formula, sim.data, link="log")
    with pytest.raises(LongmixError, match="method='ml'"):
        longmix.fit(sim.formula, sim.data, method="reml", approximation="quadrature")


def test_new_values_meet_the_same_limit(sim):
    fit = longmix.fit(sim.formula, sim.data)
    assert fit.refit(sim.data.latent).loglik == pytest.approx(fit.loglik, abs=1e-8)
    binned = simulate_censored(censor_type="interval", censor_prob=0.3, seed=1)
    fit = longmix.fit(binned.formula, binned.data)
    with pytest.raises(LongmixError, match="pass a table"):
        fit.refit(binned.data.latent)
    assert fit.refit(binned.data).loglik == pytest.approx(fit.loglik, abs=1e-8)


# The law -------------------------------------------------------------------------------------


def test_normal_tails_stay_finite():
    z = np.linspace(-400, 40, 4401)
    np.testing.assert_allclose(NORMAL.log_cdf(z), special.log_ndtr(z), rtol=1e-13, atol=1e-14)
    lower, upper = np.array([40, -41, -INF, -0.5]), np.array([40.5, -40, -40, 2])
    terms, (mean, variance) = NORMAL.rows(lower, upper), stats.truncnorm.stats(lower, upper)
    np.testing.assert_allclose(terms[[1, 4]], [mean, mean], rtol=1e-10)
    np.testing.assert_allclose(1 + terms[2], variance, rtol=1e-5)
    drawn = draw_between(np.random.default_rng(0), np.repeat(lower, 4000), np.repeat(upper, 4000))
    assert (np.abs(drawn.reshape(4, -1).mean(axis=1) - mean) < 4 * (variance / 4000) ** 0.5).all()


@pytest.mark.parametrize("df", [1, 2.5, 30, 1e6, INF])
def test_rows_match_scipy_and_their_own_differences(df):
    rng, law = np.random.default_rng(0), law_of(df)
    lower = rng.uniform(-6, 2, 200)
    upper = lower + np.resize([0, 0.01, 2, INF], 200)
    lower[::7], t = np.where(np.isinf(upper), lower, -INF)[::7], stats.t(df)
    with np.errstate(divide="ignore"):
        expected = np.where(lower == upper, t.logpdf(upper), np.log(t.cdf(upper) - t.cdf(lower)))
    np.testing.assert_allclose(law.rows(lower, upper)[0], expected, atol=1e-8)
    above, below = (law.rows(lower - h, upper - h)[:3] for h in (1e-4, -1e-4))
    np.testing.assert_allclose(law.rows(lower, upper)[1:4], (above - below) / 2e-4, atol=1e-5)


# Missing covariates --------------------------------------------------------------------------


def test_missing_covariates():
    sim = simulate_censored(30, 6, 3, 2, rho=0.7, censor_type="left", censor_prob=0.3, seed=2)
    gap = sim.data.index % 9 == 0
    data = sim.data.assign(x1=sim.data.x1.mask(gap))
    with pytest.raises(LongmixError, match=r"'x1' in 20 rows \(0, 9"):
        longmix.fit(sim.formula, data, missing_x="error")
    with pytest.raises(LongmixError, match="Choose from"):
        longmix.fit(sim.formula, data, missing_x="median")
    others = np.column_stack([np.ones(180), data.x2, data.x3])
    regressed = others @ np.linalg.lstsq(others[~gap], data.x1[~gap])[0]
    for method, filled in {"cca": np.nan, "mean": data.x1.mean(), "reg": regressed}.items():
        fit = longmix.fit(sim.formula, data, missing_x=method)
        by_hand = longmix.fit(sim.formula, data.assign(x1=data.x1.mask(gap, filled)))
        assert fit.loglik == pytest.approx(by_hand.loglik, abs=1e-7)
        assert fit.n_obs == (160 if method == "cca" else 180)
    assert "filled in 20 values of x1" in fit.summary()


def test_predictors_are_filled_in_where_no_row_is_complete():
    sim = simulate_censored(30, 6, 4, 2, rho=0.7, censor_type="left", censor_prob=0.3, seed=2)
    names, gaps = ["x1", "x2", "x3", "x4"], np.arange(180)[:, None] % 4 == np.arange(4)
    data = sim.data.assign(**sim.data[names].mask(gaps))
    x = data[names].fillna(data[names].mean()).to_numpy(copy=True)
    unknown = np.zeros(4)
    for _ in range(200):  # EM for a multivariate normal; each row lacks one value
        mean = x.mean(axis=0)
        precision = np.linalg.inv(np.cov(x.T, ddof=0) + np.diag(unknown) / 4)
        x -= gaps * ((x - mean) @ precision / precision.diagonal())
        unknown = 1 / precision.diagonal()
    fit = longmix.fit(sim.formula, data, missing_x="reg")
    np.testing.assert_allclose(fit.design.fixed.array()[:, 1:], x, atol=1e-3)
    with pytest.raises(LongmixError, match="no value in 'x2'"):
        longmix.fit(sim.formula, data.assign(x2=np.nan), missing_x="mean")


def test_a_missing_factor_gets_its_likeliest_level(sim):
    arm = pd.Series(np.where(sim.data.x1 > 0, "high", "low"))
    data = sim.data.assign(arm=arm.mask(sim.data.x1.abs() > 1.5))
    formula = "censored(lower, upper) ~ x1 + x2 + arm + (1 | group)"
    expected = longmix.fit(formula, data.assign(arm=arm)).loglik
    assert longmix.fit(formula, data, missing_x="reg").loglik == pytest.approx(expected)


# The simulator -------------------------------------------------------------------------------


@pytest.mark.parametrize("kind", ["left", "right", "interval"])
def test_the_simulator_hits_its_shares(kind):
    options = {"censor_type": kind, "censor_prob": 0.37, "missing_prob": 0.1, "seed": 3}
    data = simulate_censored(**options).data
    assert data.status.value_counts().to_dict() == {"observed": 170, kind: 111, "missing": 19}
    assert not ((data.latent < data.lower) | (data.latent > data.upper)).any()
    assert ((data.lower == data.upper) == (data.status == "observed")).all()
    pd.testing.assert_frame_equal(data, simulate_censored(**options).data)


def test_the_simulator_has_the_stated_model():
    sim = simulate_censored(2000, 5, 4, 3, rho=-0.2, sigma=0.5, sigma_b=2.0, seed=4)
    assert sim.coef.tolist() == [1, 1.5, -1.5, 1.5, 0]
    np.testing.assert_allclose(sim.data.filter(like="x").cov(), 1.2 * np.eye(4) - 0.2, atol=0.04)
    fit = longmix.fit("latent ~ x1 + x2 + x3 + x4 + (1 | group)", sim.data)
    assert (abs(fit.coef - sim.coef) < 3.5 * fit.se).all()
    np.testing.assert_allclose(fit.variance_components.estimate, [2, 0.5], rtol=0.05)
    for bad in ({"n_active": 11}, {"censor_prob": 0.2}, {"rho": -0.5}, {"censor_type": "both"}):
        with pytest.raises(LongmixError, match=next(iter(bad))):
            simulate_censored(**bad)
