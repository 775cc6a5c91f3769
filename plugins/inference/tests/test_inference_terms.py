"""Contrasts, term tests and means do not depend on how a model is written."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import longmix
from longmix import LongmixError


def unbalanced(seed=0):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(36), 5)
    data = pd.DataFrame(
        {
            "id": ids,
            "a": rng.choice(list("pqr"), 36, p=[0.5, 0.3, 0.2])[ids],
            "b": rng.choice(list("uvw"), 180, p=[0.25, 0.25, 0.5]),
            "flag": rng.random(180) < 0.3,
            "x": rng.uniform(1, 3, 180),
        }
    )
    data["y"] = data.x + (data.a == "q") + rng.normal(size=36)[ids] + rng.normal(size=180)
    return data.sample(frac=0.85, random_state=seed)


DATA = unbalanced()
EMPTY = DATA[(DATA.a != "r") | (DATA.b != "u")]


def fit(fixed, data=DATA, **options):
    return longmix.fit(f"y ~ {fixed} + (1 | id)", data, **options)


def sorted_rows(table):
    return table.sort_values(["num_df", "statistic"]).to_numpy(float)


@pytest.mark.parametrize("options", [{}, {"type": 2}, {"df": "kenward-roger"}, {"vcov": "CR2"}])
@pytest.mark.parametrize("seed", [0, 1])
def test_term_tests_ignore_coding_order_and_units(options, seed):
    data = unbalanced(seed)
    expected = sorted_rows(fit("a * b + a * x + a * flag", data).anova(**options))
    renamed = data.assign(a=data.a.replace("p", "z"), x=data.x * 1e6, flag=~data.flag)[::-1]
    for other in (
        fit("flag * a + x * a + b * a", renamed),
        fit("a * (b + x + flag)", data, reference={"a": "r", "b": "w"}),
        fit("C(a, contr.sum) * (C(b, contr.helmert) + x + C(flag))", data),
    ):
        assert_allclose(sorted_rows(other.anova(**options)), expected, 1e-4)


def f_test(data, smaller, larger):
    small, large = (longmix.fit(f"y ~ {terms}", data) for terms in (smaller, larger))
    return (small.residuals**2).sum() - (large.residuals**2).sum()


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("data", [DATA, EMPTY])
def test_type_2_is_the_drop_in_the_sum_of_squares(data):
    full = longmix.fit("y ~ a * b + poly(x, 2) * a", data)
    tests = full.anova(2)
    drops = [
        f_test(data, "b + poly(x, 2)", "a + b + poly(x, 2)"),
        f_test(data, "a * poly(x, 2)", "b + a * poly(x, 2)"),
        f_test(data, "a * b", "a * b + poly(x, 2)"),
        f_test(data, "b + a * poly(x, 2)", "a * b + poly(x, 2) * a"),
        f_test(data, "a * b + poly(x, 2)", "a * b + poly(x, 2) * a"),
    ]
    assert_allclose(tests.statistic * tests.num_df * full.sigma**2, drops, 1e-6)
    assert list(tests.num_df) == [2, 2, 2, 4 if data is DATA else 3, 4]


def test_terms_without_their_margins():
    assert list(fit("a + a:b").anova().num_df) == [2, 6]
    assert list(fit("a:x").anova().num_df) == [3]
    assert list(fit("x").anova().index) == ["x"]
    assert fit("1").anova().empty
    assert_allclose(fit("a / b").anova().loc["a"], fit("a * b").anova().loc["a"], 1e-5)


def test_what_an_empty_cell_hides_is_nan():
    with pytest.warns(longmix.LongmixWarning, match="Aliased"):
        model = fit("a * b", EMPTY)
    assert list(model.anova().p_value.isna()) == [True, True, False]
    assert list(model.means("a").estimate.isna()) == [False, False, True]
    cells = model.means("a", by="b")
    assert list(np.flatnonzero(cells.se.isna())) == [2]
    assert list(cells.contrast().p_value.isna()) == [False, True, True, *[False] * 6]
    assert model.contrast("a[T.r]").estimate.isna().all()
    with pytest.raises(LongmixError, match="cannot determine"):
        model.contrast(["a[T.q]", "a[T.r]"], joint=True)


@pytest.mark.parametrize("weights", ["equal", "proportional"])
def test_means_average_the_whole_grid(weights):
    data = DATA.rename(columns={"b": "b b"})
    model = fit("a * `b b` + `b b` * flag + np.log(x) + offset(x)", data, reference={"a": "q"})
    grid = pd.DataFrame(
        itertools.product("pqr", "uvw", [False, True]), columns=["a", "b b", "flag"]
    )
    new = model.design.replay(grid.assign(x=data.x.mean(), id=0))
    values = (new.fixed.array() @ model.coef.to_numpy() + new.offset).reshape(3, 6)
    counts = data.groupby(["b b", "flag"]).size() if weights == "proportional" else None
    means = model.means("a", weights=weights)
    assert list(means.a) == list("pqr")
    assert_allclose(means.estimate, np.average(values, axis=1, weights=counts))
    assert f"with {weights} weights" in repr(means)


def test_means_of_many_factors_need_no_full_grid():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({f"f{j}": rng.choice(list("abc"), 300) for j in range(25)})
    model = longmix.fit("y ~ " + " + ".join(data), data.assign(y=rng.normal(size=300)))
    assert_allclose(model.means().estimate, model.coef.iloc[0] + model.coef.iloc[1:].sum() / 3)


def test_slopes_and_chosen_values():
    model = fit("a * x + I(x**2)")
    coef, slopes = (
        model.coef,
        model.means("a", by="x", slope="x", at={"x": [1, 2.5], "a": ["p", "r"]}),
    )
    expected = coef["x"] + 2 * slopes.x * coef["I(x ** 2)"] + (slopes.a == "r") * coef["a[T.r]:x"]
    assert_allclose(slopes.estimate, expected, 1e-8)
    assert_allclose(slopes.contrast().iloc[0, 2:].astype(float), model.tidy().loc["a[T.r]:x"], 1e-7)
    own = model.means("a").contrast(
        {"linear": [-1, 0, 1], "same": {"r": 1, "p": -1}}, adjust="none"
    )
    assert_allclose(own.p_value, model.means("a").contrast(adjust="none").p_value[1])


@pytest.mark.parametrize(("groups", "size"), [(3, 2), (6, 4), (4, 400)])
def test_tukey_and_dunnett_agree_with_scipy(groups, size):
    samples = np.random.default_rng(groups).normal(size=(groups, size))
    samples += np.arange(groups)[:, None] / size**0.5
    data = pd.DataFrame({"y": samples.ravel(), "g": np.repeat(np.arange(groups), size)})
    means = longmix.fit("y ~ C(g)", data).means("g")
    pairs, df = means.contrast(), groups * (size - 1)
    expected = stats.studentized_range.sf(np.abs(pairs.statistic[:3]) * 2**0.5, groups, df)
    assert_allclose(pairs.p_value[:3], expected, 1e-5)
    critical = (pairs.upper - pairs.estimate)[0] / pairs.se[0] * 2**0.5
    assert stats.studentized_range.sf(critical, groups, df) == pytest.approx(0.05, 1e-5)
    assert_allclose(means.contrast(adjust="dunnett").p_value, pairs.p_value, atol=1e-3)
    dunnett = stats.dunnett(*samples[1:], control=samples[0], rng=0)
    assert_allclose(means.contrast(control=0).p_value, dunnett.pvalue, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"df": "kenward-roger"}, {"vcov": "CR2"}])
def test_means_ignore_the_origin_of_a_covariate(options):
    for fixed, origin in ("a + x", 1e8), ("a + x + I(x**2)", 2000):
        near, far = (
            fit(fixed, d).means("a", **options) for d in (DATA, DATA.assign(x=DATA.x + origin))
        )
        assert_allclose(far.iloc[:, 1:], near.iloc[:, 1:], 1e-5)


def test_adjusting_across_groups():
    means = fit("flag * b").means("flag", by="b")
    raw, holm = (means.contrast(across=across).p_value.to_numpy() for across in (False, True))
    assert holm.min() == pytest.approx(min(3 * raw.min(), 1))
    assert "Not adjusted across b" in repr(means.contrast())


def test_every_way_to_write_a_contrast():
    model, names = fit("a * x"), ["a[T.q]", "a[T.q]:x"]
    weights = dict(zip(names, [1, 2], strict=True))
    vector = pd.Series(weights).reindex(model.coef.index, fill_value=0).to_numpy()
    forms = ["a[T.q] + 2 * a[T.q]:x", "(`a[T.q]` * 2 + 4*a[T.q]:x) / 2 = 0", weights, vector]
    forms += [pd.Series(weights), [weights], {"mine": weights}, pd.DataFrame([weights]), [*vector]]
    for form in forms:
        expected = [vector @ model.coef, (vector @ model.vcov @ vector) ** 0.5]
        assert_allclose(model.contrast(form)[["estimate", "se"]], [expected])
    shifted = model.contrast("x = 1").iloc[0]
    assert shifted.statistic == pytest.approx((model.coef["x"] - 1) / model.se["x"])
    assert shifted.lower == pytest.approx(model.tidy().lower["x"])
    twice = model.contrast(["x = 1", "2 * x = 2"], joint=True).iloc[0]
    assert_allclose(twice, [1, shifted.df, shifted.statistic**2, shifted.p_value])


def test_tables_pickle_and_keep_labels_as_text():
    means = fit("a", DATA.assign(a=DATA.a.replace("q", "<b>q"))).means("a")
    assert_allclose(pickle.loads(pickle.dumps(means)).contrast().se, means.contrast().se)
    assert "<b>q" not in means._repr_html_()
    assert type(means[["a", "se"]]) is pd.DataFrame


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.means("A"), "Did you mean 'a'"),
        (lambda m: m.means("a", weight="equal"), "no argument 'weight'"),
        (lambda m: m.means("a", by="a"), "repeated"),
        (lambda m: m.means("a", at={"b": "z"}), "no level 'z'"),
        (lambda m: m.means("a", at={"x": "high"}), "finite numbers"),
        (lambda m: m.means("a", slope="b"), "is a factor"),
        (lambda m: m.means("a").contrast(control="placebo"), "no level 'placebo'"),
        (lambda m: m.means("a").contrast(control="p", adjust="tukey"), "all pairs"),
        (lambda m: m.means("a").contrast({"short": [1, -1]}), "a number for each"),
        (lambda m: m.means("a").contrast(ratio=True), "log or logit"),
        (lambda m: m.means(by="a").contrast(), "nothing to compare"),
        (lambda m: m.contrast("x * x"), "cannot be read"),
        (lambda m: m.contrast("__import__('os')"), "cannot be read"),
        (lambda m: m.contrast({"z": 1}), "not a coefficient"),
        (lambda m: m.contrast([1, 0]), "a number for each"),
        (lambda m: m.contrast(["x = 1", "x = 2"], joint=True), "contradict"),
        (lambda m: m.anova(1), "Choose from 2, 3"),
        (lambda m: m.intervals("boot"), "'wald', 'profile'"),
        (lambda m: m.covariance(time="t"), "not a variable"),
        (lambda m: fit("a", method="ml").tidy("kenward-roger"), "method='reml'"),
        (lambda m: fit("a", se=False).anova(), "se=False"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(LongmixError, match=message):
        call(fit("a + b + x"))


def test_a_difference_that_the_formula_rules_out_is_zero_and_untested():
    table = fit("a + np.log(x)").means("a", slope="x").contrast()
    assert (table[["estimate", "se", "lower", "upper"]] == 0).all(axis=None)
    assert table["p_value"].isna().all()
    assert "interaction" in table.notes[-1]
    tiny = longmix.fit("y ~ a * x + (1 | id)", DATA.assign(x=DATA.x * 1e-9 + 1e-6))
    found = tiny.means("a", slope="x").contrast(control="p", adjust="none")
    assert_allclose(found["p_value"], tiny.tidy()["p_value"].iloc[-2:], rtol=1e-4)


def test_dunnetts_method_has_a_limit():
    with pytest.raises(LongmixError, match=r"up to 500 .*'holm'"):
        fit("x").contrast([[1, at] for at in range(501)], adjust="dunnett")
