import attrs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import longmix
from longmix_penalties import (
    ElasticNet,
    Lasso,
    Mcp,
    Ridge,
    Scad,
    coefficients,
    equations,
    largest_strength,
    path,
    relax,
)

SIX = ["lasso", "ridge", "elastic_net", "adaptive_lasso", "scad", "mcp"]


def table(subjects=40, width=8, sigma=1.0, correlation=0.3, seed=0):
    rng, ids = np.random.default_rng(seed), np.arange(subjects * 5) // 5
    x = np.sqrt(1 - correlation) * rng.normal(size=(len(ids), width))
    x += np.sqrt(correlation) * rng.normal(size=(len(ids), 1))
    data = pd.DataFrame(x).add_prefix("x")
    noise = sigma * (0.7 * rng.normal(size=subjects)[ids] + rng.normal(size=len(ids)))
    other = {
        "id": ids,
        "y": 1 + x[:, :3] @ [2, -1.5, 1.5] + noise,
        "arm": list("abcd") * (len(ids) // 4),
    }
    return pd.concat([data, pd.DataFrame(other)], axis=1), f"y ~ {' + '.join(data)}"


@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), ElasticNet(l1_ratio=0.3), Scad(), Mcp()])
def test_a_proximal_step_is_the_minimum(penalty):
    rng, grid = np.random.default_rng(0), np.linspace(-9, 9, 3601)[:, None]
    target, step = rng.uniform(-8, 8, 200), np.exp(rng.uniform(-3, 2.5, 200))

    def cost(b):
        return (b - target) ** 2 / (2 * step) + penalty.value(b, 1.3)

    assert (cost(penalty.proximal(target, step, 1.3)) <= cost(grid).min(axis=0) + 1e-12).all()


@pytest.mark.parametrize("penalty", SIX)
def test_units_origins_and_row_order_change_nothing(penalty):
    data, formula = table()
    fit = longmix.fit(f"{formula} + (1 | id)", data, penalty=penalty, strengths=15)
    other = data.assign(x0=1e6 * data.x0, x1=data.x1 + 2000, y=data.y + 1e6)
    again = longmix.fit(f"{formula} + (1 | id)", other[::-1], penalty=penalty, strengths=15)
    assert path(again).selected == path(fit).selected
    assert_allclose(again.fitted[::-1] - 1e6, fit.fitted, atol=1e-4)
    assert fit.tidy().drop(columns="estimate").isna().all().all()


@pytest.mark.parametrize("penalty", [name for name in SIX if name != "ridge"])
def test_the_largest_strength_is_where_the_first_column_enters(penalty):
    data, formula = table()
    formula += " + (1 | id)"
    top = largest_strength(formula, data, penalty)
    above, below = (
        longmix.fit(formula, data, penalty=f"{penalty}({top * share})") for share in (1.001, 0.999)
    )
    assert not above.coef[1:].any()
    assert below.coef[1:].any()
    assert above.loglik == pytest.approx(longmix.fit("y ~ (1 | id)", data, method="ml").loglik)


@pytest.mark.parametrize("penalty", ["lasso", "adaptive_lasso", "scad", "mcp"])
def test_a_strong_signal_does_not_let_noise_in(penalty):
    """On a grid of plain strengths, sigma collapses and the lasso jumps to the full model."""
    data, formula = table(width=20, sigma=0.05, correlation=0)
    coef = longmix.fit(f"{formula} + (1 | id)", data, penalty=penalty).coef
    assert_allclose(coef[1:4], [2, -1.5, 1.5], atol=0.03)
    assert np.count_nonzero(coef[4:]) <= 2


@pytest.mark.filterwarnings("ignore:BIC chose the last")
@pytest.mark.parametrize("penalty", SIX)
def test_more_columns_than_rows(penalty, tmp_path):
    data, formula = table(subjects=20, width=300, correlation=0.1)
    fit = longmix.fit(f"{formula} + (1 | id)", data, penalty=penalty)
    assert path(fit).table["df"].max() < 55
    assert fit.coef.notna().all()
    assert set(fit.coef[1:].abs().nlargest(3).index) == {"x0", "x1", "x2"}
    assert fit.sigma > 0.4
    fit.save(tmp_path / "fit")
    assert_allclose(longmix.load(tmp_path / "fit").predict(data), fit.fitted, atol=1e-8)
    assert coefficients(fit)["original"].isna().all()


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_concave_path_ends_before_it_fits_noise(penalty, seed):
    data, formula = table(subjects=20, width=300, correlation=0, seed=seed)
    fit = longmix.fit(f"{formula} + (1 | id)", data, penalty=penalty)
    assert fit.coef[1:4].all()
    assert np.count_nonzero(fit.coef[4:]) <= 1
    assert fit.bic == pytest.approx(path(fit).table["bic"].min())
    assert "by chance" in fit.summary()


def test_a_strength_at_which_a_wide_fit_saturates_is_refused():
    data, formula = table(subjects=8, width=60)
    with pytest.raises(longmix.LongmixError, match="saturates"):
        longmix.fit(formula, data, penalty="lasso(0.01)")


@pytest.mark.parametrize("width", [8, 300])
def test_the_ridge_has_its_closed_form_and_effective_df(width):
    data, formula = table(subjects=20, width=width)
    fit = longmix.fit(formula, data, penalty="ridge(200)", relative=True, standardize=False)
    x = np.column_stack([np.ones(100), data.filter(like="x")])
    gram = x.T @ x + np.diag([0] + [200] * width)
    assert_allclose(fit.coef, np.linalg.solve(gram, x.T @ data.y), atol=1e-6)
    df = np.linalg.solve(gram, x.T @ x).trace() + 1
    row, square = path(fit).table.iloc[0], (fit.residuals**2).mean()
    assert (fit.n_parameters, row["strength"]) == pytest.approx((df, 200 / square))
    assert (row["gcv"], row["bic"]) == pytest.approx((square / (1 - df / 100) ** 2, fit.bic))


def test_the_adaptive_weights_come_from_a_light_ridge():
    data, formula = table()
    fit = longmix.fit(formula, data, penalty="adaptive_lasso(9, power=2)")
    x = data.filter(like="x")
    scaled = ((x - x.mean()) / x.std()).to_numpy()
    pilot = np.linalg.solve(scaled.T @ scaled + 0.199 * np.eye(8), scaled.T @ data.y)
    score = scaled.T @ fit.residuals / fit.sigma**2
    slope = 9 / (np.abs(pilot) + 1e-4 * data.y.std()) ** 2
    assert_allclose(np.abs(score[:3]), slope[:3], rtol=1e-3)
    assert not fit.coef[4:].any()


@pytest.mark.parametrize("tune", ["aic", "bic", "ebic(gamma=1)", "gcv", "cv"])
def test_each_tuning_takes_its_best_strength(tune):
    data, formula = table()
    record = path(
        longmix.fit(f"{formula} + (1 | id)", data, penalty="lasso", tune=tune, strengths=12)
    )
    assert record.selected == record.table[tune.partition("(")[0]].argmin()
    assert record.coef.iloc[record.selected][1:4].all()


def test_unpenalized_terms_stay_and_aliased_ones_are_named():
    data, formula = table()
    formula, data["twice"] = f"{formula} + arm + x7:arm + twice + (1 | id)", 2 * data.x0
    with pytest.warns(longmix.LongmixWarning, match="Aliased.*twice"):
        fit = longmix.fit(formula, data, penalty="lasso(1e5)", unpenalized=["arm", "x0", "twice"])
    plain = longmix.fit("y ~ x0 + arm + (1 | id)", data, method="ml")
    assert_allclose(fit.coef[plain.coef.index], plain.coef, atol=1e-5)
    assert np.count_nonzero(fit.coef.dropna()) == 5
    assert_allclose(fit.predict(data), plain.fitted, atol=1e-5)


def test_copies_and_constants_leave_the_lasso_fit_as_it_is():
    data, formula = table()
    fit = longmix.fit(f"{formula} + (1 | id)", data, penalty="lasso(10)")
    more = data.assign(copy=data.x0, flat=3.0)
    again = longmix.fit(f"{formula} + copy + flat + (1 | id)", more, penalty="lasso(10)")
    assert_allclose(again.fitted, fit.fitted, atol=1e-5)
    assert again.coef["flat"] == 0
    assert "'copy', 'flat' follow from earlier columns" in again.summary()


def test_without_an_intercept_nothing_is_centred():
    data, _ = table()
    fit = longmix.fit("y ~ 0 + x0", data.assign(x0=data.x0 + 3), penalty="lasso(50)", relative=True)
    x = data.x0 + 3
    assert fit.coef["x0"] == pytest.approx((x @ data.y - 50 * x.std()) / (x @ x))


def test_original_adjusted_and_relaxed_coefficients():
    data, formula = table()
    fit = longmix.fit(f"{formula} + (1 | id)", data, penalty="lasso(30)")
    full = longmix.fit(f"{formula} + (1 | id)", data, method="ml")
    assert_allclose(coefficients(fit), np.transpose([full.coef, fit.coef, fit.coef - full.coef]))
    terms = [f"{abs(fit.coef[name]):#.4g} {name}" for name in ("x0", "x1", "x2")]
    expected = f"E[y] = {fit.coef.iloc[0]:.4g} + {terms[0]} - {terms[1]} + {terms[2]} + (1 | id)"
    assert equations(fit)["adjusted"] == expected
    assert "x7" in equations(fit)["original"]

    small = longmix.fit("y ~ x0 + x1 + x2 + (1 | id)", data, method="ml")
    asked = longmix.fit(f"{formula} + (1 | id)", data, penalty="lasso(30)", relax=True)
    for relaxed in (relax(fit), asked):
        assert_allclose(relaxed.coef, [*small.coef, *[0] * 5])
        assert_allclose(relaxed.predict(data), small.fitted)
        assert relaxed.bic == pytest.approx(small.bic)
        assert relaxed.se.isna().all()
    assert_allclose(relax(fit, naive_errors=True).se, [*small.se, *[0] * 5])


def test_a_variance_that_starts_at_zero_can_grow():
    data, formula = table(seed=3)
    data["x0"] -= data.groupby("id").x0.transform("mean")
    data["y"] += 20 * data.x0
    assert longmix.fit("y ~ (1 | id)", data, method="ml").singular
    record = path(longmix.fit(f"{formula} + (1 | id)", data, penalty="lasso"))
    full = longmix.fit(f"{formula} + (1 | id)", data, method="ml")
    assert record.table["loglik"].iloc[-1] == pytest.approx(full.loglik, abs=0.02)


def test_refit_tunes_again():
    data, formula = table()
    fit = longmix.fit(formula, data, penalty="mcp", strengths=10)
    other = data.assign(y=data.y + 3 * data.x6)
    assert_allclose(
        fit.refit(other.y).coef, longmix.fit(formula, other, penalty="mcp", strengths=10).coef
    )


def test_a_third_party_penalty_needs_only_a_value_and_a_proximal_step():
    @attrs.frozen
    class NonNegative(longmix.Penalty):
        def value(self, coef, strength):
            return np.where(coef < 0, np.inf, strength * coef)

        def proximal(self, target, step, strength):
            return np.maximum(target - step * strength, 0)

    data, formula = table()
    fit, x = longmix.fit(formula, data, penalty=NonNegative(1e-9)), data.filter(like="x")
    assert_allclose(fit.coef[1:], nnls(x - x.mean(), data.y - data.y.mean())[0], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": "aic"}, "without a penalty"),
        ({"standardize": False}, "without a penalty"),
        ({"penalty": "lasso(1)", "tune": "aic"}, "has a strength"),
        ({"penalty": "lasso", "tune": "bci"}, "Choose from"),
        ({"penalty": "lasso", "tune": "bic(folds=3)"}, "no option 'folds'"),
        ({"penalty": "lasso", "tune": "cv(folds=500)"}, "independent groups"),
        ({"penalty": "lasso", "standardise": False}, "Did you mean 'standardize'"),
        ({"penalty": "lasso(-1)"}, "from 0"),
        ({"penalty": "scad(gamma=2)"}, "above 2"),
        ({"penalty": "elastic_net(l1_ratio=2)"}, "between 0 and 1"),
        ({"penalty": "lasso", "strengths": [1, np.nan]}, "list of numbers"),
        ({"penalty": "lasso", "relative": True}, "given strengths"),
        ({"penalty": "lasso", "unpenalized": "x9"}, "no fixed term"),
        ({"penalty": "lasso", "unpenalized": ["x0", "x1"]}, "no coefficient to act on"),
        ({"penalty": "lasso", "method": "reml"}, "reml"),
        ({"serial_ridge": 1}, "needs a serial term"),
    ],
)
def test_bad_and_unused_options_are_refused(options, message):
    with pytest.raises(longmix.LongmixError, match=message):
        longmix.fit("y ~ x0 + x1 + (1 | id)", table()[0], **options)


@pytest.mark.parametrize("tune", ["bic", "cv(folds=3)"])
@pytest.mark.parametrize("dense", [False, True])
def test_an_elastic_net_keeps_the_best_of_its_ratios(tune, dense):
    data, formula = table(width=12, sigma=3.0)
    if dense:
        data["y"] += data.filter(like="x").iloc[:, 3:].sum(axis=1) - data["x0"] + 2 * data["x1"]
    formula, options, key = formula + " + (1 | id)", {"tune": tune, "strengths": 12}, tune[:3]
    fits = {
        ratio: longmix.fit(formula, data, penalty=ElasticNet(l1_ratio=ratio), **options)
        for ratio in (0.0, 0.4, 1.0)
    }
    best = min(fits, key=lambda ratio: path(fits[ratio]).table[key.strip("(")].min())
    fit = longmix.fit(formula, data, penalty="elastic_net", l1_ratios=[*fits], **options)
    assert_allclose(fit.coef, fits[best].coef, atol=1e-10)
    assert (path(fit).table["l1_ratio"] == best).all()
    assert f"l1_ratio of {best:g} was chosen among 3" in str(fit.summary())


def test_the_chosen_ratio_is_saved_and_can_be_held(tmp_path):
    data, formula = table()
    fit = longmix.fit(formula, data, penalty="elastic_net", l1_ratios=[0.1, 0.9], strengths=8)
    fit.save(tmp_path / "fit")
    settled = {k: v for k, v in path(longmix.load(tmp_path / "fit")).settled.items() if v}
    again = longmix.fit(formula, data, penalty="elastic_net", **settled)
    assert_allclose(again.coef, fit.coef, atol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "ratios"),
    [("lasso", [0.5]), ("elastic_net(3)", [0.5]), ("elastic_net", [2]), ("elastic_net", 0.5)],
)
def test_ratios_that_cannot_be_tuned_are_refused(penalty, ratios):
    data, formula = table()
    with pytest.raises(longmix.LongmixError, match="l1_ratios="):
        longmix.fit(formula, data, penalty=penalty, l1_ratios=ratios)
