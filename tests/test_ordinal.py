"""Ordered categories: their labels, their probabilities, and empty ones."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import longmix
from longmix import LongmixError, LongmixWarning
from longmix_smooths import curve, smooth_table

FORMULA, LABELS = "y ~ treated + x + (1 | id)", ["none", "mild", "moderate", "severe"]


@functools.cache
def panel():
    truth = {"family_parameters": {"thresholds": [0, 1, 2.5]}, "intercept_sd": 1.0}
    return longmix.simulate_panel(60, family="ordinal", seed=1, **truth)


def labelled(levels=LABELS):
    return panel().assign(
        y=pd.Categorical(np.take(LABELS, panel()["y"].astype(int) - 1), levels, True)
    )


@functools.cache
def fitted():
    return longmix.fit(FORMULA, labelled(), family="ordinal")


def test_numbers_declared_orders_and_listed_levels_give_one_fit():
    text = labelled().astype({"y": str}).sample(frac=1, random_state=0)
    listed = longmix.fit(FORMULA, text, family=f"ordinal(levels={LABELS})")
    numbers = longmix.fit(FORMULA, panel(), family="ordinal")
    assert [listed.loglik, numbers.loglik] == pytest.approx([fitted().loglik] * 2)
    assert listed.family_parameters == pytest.approx(fitted().family_parameters, abs=1e-5)
    assert next(iter(listed.family_parameters)) == "threshold(none|mild)"
    assert numbers.fitted.to_numpy() == pytest.approx(fitted().fitted + 1)
    assert listed.refit(text["y"]).loglik == pytest.approx(listed.loglik)
    with pytest.raises(LongmixError, match="keep their order"):
        longmix.fit(FORMULA, labelled(), family="ordinal", reference={"y": "mild"})


@pytest.mark.parametrize("rows", [1, 3, 4])  # as many as there are thresholds, or categories
def test_probabilities_in_each_mode(rows, tmp_path):
    fit, new = fitted(), labelled().head(rows)
    cuts = np.array([-np.inf, *fit.family_parameters.values(), np.inf])
    z, weights = special.roots_hermitenorm(40)
    for mode, sd in (
        ("conditional", 0),
        ("zero", 0),
        ("marginal", fit.variance_components["estimate"][0]),
    ):
        eta = fit.predict(new, mode, scale="link").to_numpy()[:, None, None] + sd * z[:, None]
        wanted = weights @ np.diff(special.expit(cuts - eta)) / weights.sum()
        table = fit.predict(new, mode, scale="probability")
        assert list(table) == LABELS
        assert table.to_numpy() == pytest.approx(wanted, abs=1e-8)
    fit.save(tmp_path / "fit", data=False)
    loaded = longmix.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.predict(new, "marginal", scale="probability"), table)
    limits = fit.predict(new, "new_cluster", interval=True)
    assert (limits["lower"] == 0).all()
    assert (limits["upper"] == 3).all()


def test_an_empty_category_is_named_and_has_no_probability():
    with pytest.warns(LongmixWarning, match="Empty category.*'slight', 'fatal'"):
        fit = longmix.fit(
            FORMULA, labelled(["none", "slight", *LABELS[1:], "fatal"]), family="ordinal"
        )
    assert fit.family_parameters == pytest.approx(fitted().family_parameters)
    assert fit.aic == pytest.approx(fitted().aic)
    table = fit.predict(scale="probability")
    assert not table[["slight", "fatal"]].any(axis=None)
    assert table[LABELS].to_numpy() == pytest.approx(fitted().predict(scale="probability"))
    assert not fit.simulate(seed=0).isin([1, 5]).any()
    given = panel().head(2).assign(id=-1, y="fatal")
    with pytest.raises(LongmixError, match="saw no row in the category"):
        fit.predict(given, given=given)


def test_two_categories_are_the_binomial_model():
    data = panel().assign(y=(panel()["y"] > 2).astype(int))
    ordinal, binary = (longmix.fit(FORMULA, data, family=name) for name in ("ordinal", "binomial"))
    assert ordinal.aic == pytest.approx(binary.aic)
    assert ordinal.icc().to_numpy() == pytest.approx(binary.icc().to_numpy(), rel=1e-3)
    for mode in ("zero", "marginal", "conditional"):
        table = ordinal.predict(data.head(), mode, interval=True, scale="probability")["1"]
        wanted = binary.predict(data.head(), mode, interval=True)
        assert table.to_numpy()[:, :2] == pytest.approx(wanted.to_numpy()[:, :2], rel=1e-3)


@pytest.mark.parametrize("term", ["x", "s(x)"])
@pytest.mark.parametrize("origin", [0, 2020])
def test_with_two_categories_every_error_is_the_binomial_one(term, origin, tmp_path):
    data = panel().assign(time=panel()["time"] + origin)
    data["y"] = (data["y"] + np.sin(3 * data["x"]) > 2.5).astype(int)
    formula = f"y ~ time + treated + {term} + (1 | id)"
    ordinal, binary = (longmix.fit(formula, data, family=name) for name in ("ordinal", "binomial"))
    ordinal.save(tmp_path / "fit.longmix", data=False)
    answers = [
        lambda fit: fit.means("treated", at={"treated": [0, 1]}, scale="response")["se"],
        lambda fit: fit.predict(data.head(), "zero", interval=True)["se"],
        lambda fit: fit.predict(data.head(), interval=True)["se"],
        lambda fit: fit.random_effects["se"],
    ]
    if term != "x":
        answers += [lambda fit: curve(fit)["se"], lambda fit: smooth_table(fit)["statistic"]]
    pairs = [(ordinal, answers), (longmix.load(tmp_path / "fit.longmix"), answers[:2])]
    for fit, questions in pairs:
        for answer in questions:
            assert answer(fit).to_numpy() == pytest.approx(answer(binary).to_numpy(), rel=2e-3)


@pytest.mark.parametrize("options", [{}, {"approximation": "agq"}, {"penalty": "lasso(1e-6)"}])
def test_calendar_years_give_the_same_fit(options):
    years = labelled().assign(x=panel()["x"] + 2020)
    fit, base = (
        longmix.fit(FORMULA, data, family="ordinal", **options) for data in (years, labelled())
    )
    assert fit.converged
    assert (fit.aic, fit.coef["Intercept"]) == (pytest.approx(base.aic), 0)
    assert fit.aic == pytest.approx(fitted().aic, abs=0.5)
    assert fit.se.to_numpy() == pytest.approx(base.se, rel=1e-4, nan_ok=True)
    assert fit.whitened_residuals.to_numpy() == pytest.approx(base.whitened_residuals, abs=1e-4)
    asked = {"mode": "marginal", "scale": "probability", "interval": "penalty" not in options}
    assert fit.predict(**asked).to_numpy() == pytest.approx(base.predict(**asked), abs=1e-4)
    if asked["interval"]:
        asked["mode"] = "conditional"
        assert fit.predict(**asked).to_numpy() == pytest.approx(base.predict(**asked), abs=1e-4)
        means = [own.means("treated", scale="response")["se"].to_numpy() for own in (fit, base)]
        assert means[0] == pytest.approx(means[1], rel=1e-2)


def test_a_level_that_is_always_highest_is_named():
    data = panel().assign(y=np.where(panel()["treated"], 4, panel()["y"]))
    with pytest.warns(LongmixWarning, match="Separation.*'treated'"):
        assert np.isnan(longmix.fit(FORMULA, data, family="ordinal").se["treated"])


def test_a_predictor_that_orders_the_categories_perfectly_is_named():
    with pytest.warns(LongmixWarning) as caught:
        fit = longmix.fit("y ~ x", panel().assign(x=panel()["y"]), family="ordinal")
    assert any("Separation" in str(own.message) for own in caught)
    assert np.isnan(fit.se["x"])


def test_a_predictor_that_splits_the_categories_in_two_is_named():
    data = panel().assign(treated=(panel()["y"] > 2).astype(int))
    with pytest.warns(LongmixWarning) as caught:
        fit = longmix.fit("y ~ treated + x", data, family="ordinal")
    assert any("Separation" in str(own.message) for own in caught)
    assert np.isnan(fit.se["treated"])
    assert np.isfinite(fit.se["x"])


def test_probabilities_need_categories():
    with pytest.raises(LongmixError, match="for ordered categories"):
        longmix.fit(FORMULA, panel()).predict(scale="probability")
