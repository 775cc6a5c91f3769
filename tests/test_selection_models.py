"""Ranking, metrics and the bootstrap, across structures, families and penalties."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import dense
import longmix
import longmix_selection._screen
from longmix_penalties import path
from longmix_resampling import Components, Folds, bootstrap
from longmix_selection import metrics, rank_structures

FORMULA = "y ~ x + (1 | id)"
CANDIDATES = {"independent": None, "ar1": "ar1(time | id)", "slope": "(0 + time | id)"}


@pytest.fixture
def data():
    options = {"structure": "ar1", "parameters": {"rho": 0.6}, "intercept_sd": 0.8, "missing": 0.1}
    return longmix.simulate_panel(40, 8, **options, seed=4)


@pytest.mark.parametrize("criterion", ["aic", "BIC", "logLik"])
def test_criteria_are_those_of_fits_to_the_common_rows(data, criterion):
    data["time"] = data.time.mask(data.index % 11 == 0)
    ranked = rank_structures(FORMULA, data, CANDIDATES, criterion=criterion, refit=True)
    for name, term in CANDIDATES.items():
        fit = longmix.fit(f"{FORMULA} + {term or 1}", data.dropna())
        column = criterion.lower()
        assert ranked.ranking[column][name] == pytest.approx(getattr(fit, column))
    assert ranked.selected == ranked.ranking.index[0] == "ar1"
    assert ranked.fit.fitted.isna().tolist() == data.time.isna().tolist()


def dense_held_out(fit, rest):
    v = dense.covariance(fit.design.model, rest, fit.variance_components)
    return multivariate_normal(fit.predict(rest, mode="zero"), v).logpdf(rest.y)


def test_cross_validation_uses_one_set_of_folds_over_every_candidates_groupings(data):
    data["site"] = data.id // 4
    candidates = {"ar1": "ar1(time | id)", "site": "(1 | site)"}
    ranked = rank_structures(FORMULA, data, candidates, criterion="grouped_cv", folds=3)
    assert (ranked.folds.groupby(data.site).nunique() == 1).all()
    total = 0
    for fold in range(3):
        fit = longmix.fit(f"{FORMULA} + ar1(time | id)", data[ranked.folds != fold])
        total += dense_held_out(fit, data[ranked.folds == fold])
    assert ranked.ranking["cv"]["ar1"] == pytest.approx(-total / len(data))


def test_one_failed_fold_fails_its_candidate(data):
    data = data[(data.time < 4) | ((data.id == 0) & (data.time == 4))]
    candidates = {"free": "ar1(time | id, heterogeneous=True)", "independent": None}
    with pytest.warns(longmix.LongmixWarning, match="free: . of 3 folds failed"):
        ranked = rank_structures("y ~ x", data, candidates, criterion="cv", folds=3)
    assert ranked.ranking.index.tolist() == ["independent", "free"]
    assert np.isnan(ranked.ranking["cv"]["free"])


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([None, "(1 | time)"], {"criterion": "cv"}, "connect all rows.*'bic', 'aic' or 'loglik'"),
        ([None], {"family": "poisson", "approximation": "pql"}, "no likelihood"),
        ([None, "time"], {}, "method='ml'"),
        ([None], {"folds": 3}, "no effect"),
        ([None], {"famly": "poisson"}, "Did you mean 'family'"),
        ("ar1(time | id)", {}, "candidates="),
    ],
)
def test_what_cannot_be_ranked_is_refused(data, candidates, options, message):
    with pytest.raises(longmix.LongmixError, match=message):
        rank_structures(FORMULA, data.assign(y=data.y.abs().round()), candidates, **options)


@pytest.mark.parametrize("options", [{}, {"approximation": "pql", "metric": "mae"}])
def test_latent_structures_of_counts_are_ranked(data, options):
    data["y"] = np.random.default_rng(0).poisson(np.exp(data.y / 2 + 1))
    options = {"family": "poisson", "criterion": "cv", "folds": 2, **options}
    ranked = rank_structures(FORMULA, data, [None, "ar1(time | id)"], **options)
    assert ranked.ranking["cv"].notna().all()
    assert ranked.selected == "ar1(time | id)" or "metric" in options


def test_metrics_equal_their_definitions(data):
    training, new = data[data.id < 12], data[data.id >= 30]
    fit = longmix.fit(FORMULA, training, method="ml")
    found, error = metrics(fit, new, loo=True), fit.residuals
    fixed = fit.predict(mode="zero").var()
    between, within = fit.variance_components["estimate"] ** 2
    expected = {
        "rmse": (error**2).mean() ** 0.5,
        "mape": 100 * (error / training.y).abs().mean(),
        "smape": 200 * (error.abs() / (training.y.abs() + fit.fitted.abs())).mean(),
        "r2_predictive": 1 - (error**2).mean() / training.y.var(ddof=0),
        "r2_marginal": fixed / (fixed + between + within),
        "r2_conditional": (fixed + between) / (fixed + between + within),
        "aic": fit.aic,
        "ebic": fit.bic,
    }
    assert found["fitted"][list(expected)].to_dict() == pytest.approx(expected)
    assert found["new"]["mae"] == pytest.approx((new.y - fit.predict(new)).abs().mean())
    assert found["new"]["loglik"] == pytest.approx(dense_held_out(fit, new))
    each = [
        dense_held_out(longmix.fit(FORMULA, training[training.id != id_], method="ml"), rest)
        for id_, rest in training.groupby("id")
    ]
    expected = [sum(each), np.std(each, ddof=1) * 12**0.5, -2 * sum(each)]
    assert_allclose(found["loo"][["loglik", "loglik_se", "looic"]], expected)


def test_leaving_groups_out_keeps_the_tuned_strength(data, tmp_path):
    formula = "y ~ x + time + treated + (1 | id)"
    fit = longmix.fit(formula, data, penalty="lasso", strengths=8)
    row = path(fit).table.iloc[path(fit).selected]
    given = longmix.fit(formula, data, penalty=f"lasso({row['relative']})", relative=True)
    fit.save(tmp_path / "fit")
    expected = metrics(given, data, loo=3)
    for own in (fit, longmix.load(tmp_path / "fit")):
        pd.testing.assert_frame_equal(metrics(own, data, loo=3), expected, rtol=1e-4)
    assert expected["fitted"]["ebic"] == pytest.approx(row["ebic"])
    for kind in ("cluster", "parametric"):
        options = {"kind": kind, "resamples": 2, "seed": 0}
        kept = bootstrap(longmix.load(tmp_path / "fit"), retune=False, **options).replicates
        assert_allclose(kept, bootstrap(given, **options).replicates, atol=1e-3)


def test_folds_repeat_the_screen_and_the_bootstrap_does_not(data, monkeypatch):
    data["y"] += data.x**2
    rows, screen = [], vars(longmix_selection._screen)["_screen"]  # noqa: SLF001

    def counting(design, *rest):
        rows.append(design.n_obs)
        return screen(design, *rest)

    monkeypatch.setattr("longmix_selection._screen._screen", counting)
    fit = longmix.fit(FORMULA, data, screen=True, penalty="ridge", tune="cv(2)", strengths=3)
    assert rows[0] == sum(rows[1:]) == len(data)
    metrics(fit, loo=2)
    assert sum(rows[3:]) == len(data)
    bootstrap(fit, at=data[:2], resamples=2)
    assert len(rows) == 5


def test_the_bootstrap_tunes_again_and_keeps_copies_in_one_fold(data):
    fit = longmix.fit(
        "y ~ x + treated + (1 | id)", data, penalty="lasso", tune="cv(2)", strengths=4
    )

    def statistic(own):
        folds, y = Folds.of(own.design, 2).assignment, own.design.response.values
        assert (folds.groupby(y).nunique() == 1).all()
        return [path(own).strength, Components.of(own.design).size]

    found = bootstrap(fit, statistic, resamples=3, seed=0).replicates
    assert found[0].nunique() == 3
    assert (found[1] < 40).all()


def test_the_bootstrap_leaves_out_what_smooths_make_incomparable(data):
    fit = longmix.fit("y ~ treated + s(x, k=6) + (1 | id)", data)
    assert bootstrap(fit, resamples=2).estimate.index.tolist() == ["treated"]
    projected = longmix.fit("y ~ treated + s(x, k=6, project=True) + (1 | id)", data)
    with pytest.raises(longmix.LongmixError, match="Use at="):
        bootstrap(projected)
