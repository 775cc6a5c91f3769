"""What a user asks of a random fit gives a sound result, or a refusal with a cause and a remedy.

`pytest -m slow tests/test_inference_random_fits.py` goes on to seed 400.
"""

import contextlib
import functools
import re
import warnings

import attrs
import numpy as np
import pytest
from matplotlib.figure import Figure

import longmix
from random_models import case

DF = (None, "satterthwaite", "kenward-roger", "between-within", "bell-mccaffrey", "normal")
VCOV = ("kenward-roger", "CR0", "CR1", "CR2", "CR3")
PLOTS = ("residuals", "correlation", "trajectories", "subjects", "random_effects", "influence")
QUICK = (0, 1, 2, 3, 4, 5)


@contextlib.contextmanager
def refusable():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", longmix.LongmixWarning)
        try:
            yield
        except longmix.LongmixError as error:
            if len(re.findall(r"[.?](?: |$)", str(error))) < 2:
                raise AssertionError(f"no remedy: {error}") from error


def sound(table, fit):
    """Of a table of estimates. Only a fit that warns may leave gaps."""
    table = table[(table["se"] != 0) | (table["estimate"] != 0)]  # what the formula fixes at 0
    whole = table.select_dtypes("number").dropna()
    assert len(whole) == len(table) or fit.warnings, table
    assert (whole["se"] > 0).all(), table
    assert (whole["lower"] <= whole["estimate"]).all(), table
    assert (whole["estimate"] <= whole["upper"]).all(), table
    assert "df" not in whole or (whole["df"] > 0).all(), table
    assert "p_value" not in whole or whole["p_value"].between(0, 1).all(), table


def tables(model, fit):
    for options in [{"df": df} for df in DF] + [{"vcov": vcov} for vcov in VCOV]:
        with refusable():
            held = ["Intercept"] * fit.design.model.family.absorbs_intercept
            sound(table := fit.tidy(**options).drop(held), fit)
            ratios = table["se"] / fit.se.drop(held)
            assert fit.warnings or ratios.between(0.1, 10).all(), (options, table)


def means(model, fit):
    for options in ({}, {"scale": "response"}, {"by": "time"}, {"slope": "x", "scale": "response"}):
        with refusable():
            sound(found := fit.means("treated", **options), fit)
            sound(found.contrast(), fit)
    with refusable():  # a difference that the model has as a coefficient
        found, own = fit.means("treated").contrast().iloc[0], fit.tidy().loc["treated"]
        assert found["estimate"] == pytest.approx(own["estimate"], abs=1e-6 * own["se"], rel=1e-6)
        assert found["se"] == pytest.approx(own["se"], rel=1e-4, nan_ok=True)
    with refusable():
        sound(fit.means("time").contrast(control=fit.means("time")["time"][0]), fit)


def terms(model, fit):
    for type_ in (2, 3):
        with refusable():
            found, own = fit.anova(type_).loc["treated"], fit.tidy().loc["treated"]
            assert found["p_value"] == pytest.approx(own["p_value"], rel=1e-3, nan_ok=True)
    with refusable():
        test = fit.contrast(["time", "treated"], joint=True)
        assert test["p_value"].between(0, 1).all() or fit.warnings, test


def shares(model, fit):
    with refusable():
        assert not fit.icc()["estimate"].dropna().between(0, 1).eq(False).any()
    with refusable():
        marginal, conditional = fit.r_squared()
        assert 0 <= marginal <= conditional <= 1
    with refusable():
        limits = fit.intervals().dropna()
        assert limits["estimate"].between(limits["lower"], limits["upper"]).all(), limits
    with refusable():
        assert not (fit.correlation().abs() > 1 + 1e-9).any(axis=None)


def comparisons(model, fit):
    """Against the model without a coefficient, and without its last latent term."""
    fewer = [model.formula.replace(" + treated", "")]
    fewer += re.findall(r"^(.*) \+ \w*\([^()]*\|[^()]*\)$", model.formula)
    for formula in fewer:
        with refusable():
            test = longmix.compare(attrs.evolve(model, formula=formula).fit(), fit)
            assert test.statistic >= 0
            assert 0 <= test.p_value <= 1


def checks(model, fit):
    with refusable():
        found = fit.check_assumptions()
        assert len(found.results) + len(found.unavailable) >= 16
        assert found.results["p_value"].between(0, 1).all(), found
        assert np.isfinite(found.results["statistic"]).all(), found
    with refusable():
        found = fit.influence(refit=False)
        assert (found["cooks_distance"].dropna() >= 0).all()
        assert found["leverage"].between(-1e-6, len(fit.coef)).all()


def pictures(model, fit):
    for kind, *args in [*zip(PLOTS), ("smooths",), ("means", "treated")]:
        with refusable():
            options = {"refit": False} if kind == "influence" else {}
            drawn = np.ravel(fit.plot(kind, *args, **options, ax=Figure()))
            assert all(np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all() for ax in drawn)
    with warnings.catch_warnings(action="error"):
        assert "<img" in fit.report()


@functools.lru_cache(maxsize=1)
def fitted(seed):
    return (model := case(seed)), model.fit()


QUESTIONS = [tables, means, terms, shares, comparisons, checks]


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[] if s in QUICK else pytest.mark.slow) for s in range(400)]
)
def test_every_answer_on_a_random_fit_is_sound(seed):
    model = case(seed)
    fit = model.fit()
    for ask in QUESTIONS + [pictures] * (seed % 10 == 9):
        ask(model, fit)
