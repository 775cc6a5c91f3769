"""Columns as people bring them, against the same model on columns prepared by hand."""

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix import LongmixError


@pytest.fixture
def data():
    panel = longmix.simulate_panel(20, 4, structure="ar1", intercept_sd=1, seed=0)
    day = pd.Timestamp("2024-05-01") + pd.to_timedelta(panel["time"], unit="D")
    return panel.assign(day=day, high=panel["x"] > 0, late=panel["time"] > 1, n=panel["x"] + 5)


def reloaded(fit, tmp_path, **options):
    fit.save(tmp_path / "fit.longmix", **options)
    return longmix.load(tmp_path / "fit.longmix")


def test_names_with_dots_work_inside_calls(data, tmp_path):
    formula = "np.log(n) ~ scale(y) + scale(x) + C(time) + I(np.pi * y.abs() / 1.5) + (1 | id)"
    names = {"n": "Solar.R", "y": "a.b.1", "x": "a.b_2", "time": "visit.no"}
    dotted = (
        "np.log(Solar.R) ~ scale(a.b.1) + scale(a.b_2) + C(visit.no)"
        " + I(np.pi * a.b.1.abs() / 1.5) + (1 | id)"
    )
    plain, table = longmix.fit(formula, data), data.rename(columns=names)
    fit = longmix.fit(dotted, table)
    assert fit.coef["scale(a.b.1)"] == pytest.approx(plain.coef["scale(y)"])
    assert reloaded(fit, tmp_path).predict(table[:3]).to_numpy() == pytest.approx(plain.fitted[:3])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(high + late)",
        "y ~ I((x > 0) + (time > 1) + high)",
        "y ~ I(-high)",
        "I(high + time.isin([1, 2])) ~ x",
        "y ~ within(high + (late & high) | id)",
    ],
)
def test_a_sum_that_python_takes_for_logic_is_refused(data, formula):
    with pytest.raises(LongmixError, match=r"I\(1\*a \+ 1\*b\)"):
        longmix.fit(formula, data)


@pytest.mark.parametrize("terms", ["scale(`CD4+`) + scale(`CD4-`)", "center(`CD4+`) + CD4_"])
def test_transforms_do_not_confuse_names_that_differ_in_symbols(data, terms):
    cells = data.assign(**{"CD4+": data["x"], "CD4-": data["time"], "CD4_": data["time"]})
    with pytest.raises(LongmixError, match="differ only in symbols"):
        longmix.fit(f"y ~ {terms}", cells)
    logs = longmix.fit("y ~ np.exp(`CD4+`) + np.exp(`CD4-`)", cells)
    assert logs.loglik == pytest.approx(longmix.fit("y ~ np.exp(x) + np.exp(time)", cells).loglik)


def test_true_and_false_can_be_counted(data):
    count = data["high"].astype(int) + data["late"].astype(int)
    slope = np.polyfit(count, data["y"], 1)[0]
    assert longmix.fit("y ~ I(1*high + 1*late)", data).coef.iloc[1] == pytest.approx(slope)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("y ~ np.log(n, x) + x", "too many arguments"),
        ("y ~ log(n, 2)", "np.log2"),
        ("y ~ np.maximum(x, 0, n)", "too many arguments"),
        ("y ~ factor(time)", r"C\(x\)"),
        ("y ~ as.factor(time)", r"C\(x\)"),
        ("y ~ ifelse(x > 0, 1, 0)", "np.where"),
        ("cbind(time, id) ~ x", r"binomial\(successes, totals\)"),
        ("y ~ day", r"C\(day\)"),
        ("y ~ Intercept + (1 | id)", "Rename"),
        ("y ~ 2:x + (x | id)", "would be called 'x'"),
        ("y ~ x + (1 | person)", "reset_index"),
    ],
)
def test_refusals_name_the_remedy(data, formula, remedy):
    with pytest.raises(LongmixError, match=remedy):
        longmix.fit(formula, data.assign(Intercept=data["n"]).rename_axis("person"))


def test_dates_can_be_a_factor(data, tmp_path):
    fit, numbered = (longmix.fit(f"y ~ C({t}) + (1 | id)", data) for t in ("day", "time"))
    assert fit.coef.to_numpy() == pytest.approx(numbered.coef)
    last = longmix.fit(fit.formula, data, reference={"day": data["day"].max()})
    assert last.coef.iloc[1] == pytest.approx(-numbered.coef.iloc[-1])
    public = reloaded(fit, tmp_path, data=False)
    assert public.predict(data[2:3], "zero")[2] == pytest.approx(numbered.predict(mode="zero")[2])


@pytest.mark.parametrize("saved", [None, True, False])
def test_times_with_and_without_a_zone_are_not_mixed(data, saved, tmp_path):
    pl = pytest.importorskip("polars")
    zoned = data.assign(day=data["day"].dt.tz_localize("Asia/Tokyo"))
    fit = longmix.fit("y ~ x + ou(day | id, unit='h')", zoned)
    fit = fit if saved is None else reloaded(fit, tmp_path, data=saved)
    seen = zoned[:4].assign(id=-1)
    elsewhere = pl.from_pandas(seen.assign(day=seen["day"].dt.tz_convert("Europe/Paris")))
    assert fit.predict(elsewhere, "forecast", given=seen).to_numpy() == pytest.approx(seen["y"])
    with pytest.raises(LongmixError, match="tz_localize"):
        fit.predict(data[:4].assign(id=-1), "forecast", given=seen)


def test_an_arrow_dictionary_in_order_of_occurrence_is_no_order_of_visits(data):
    pa = pytest.importorskip("pyarrow")

    def fit(rows):
        months = np.array(["Jan", "Feb", "Mar", "Apr"])[rows["time"]]
        columns = {"y": rows["y"], "id": rows["id"], "month": pa.array(months).dictionary_encode()}
        return longmix.fit("y ~ ar1(month | id)", pa.table(columns))

    assert fit(data).loglik == pytest.approx(longmix.fit("y ~ ar1(time | id)", data).loglik)
    for rows in data.drop(index=1), data.sample(frac=1, random_state=0):
        with pytest.raises(LongmixError, match="first occur"):
            fit(rows)


def test_a_stray_space_does_not_make_a_new_subject(data):
    data["id"] = "p" + data["id"].astype(str)
    fit = longmix.fit("y ~ x + (1 | id)", data)
    with pytest.raises(LongmixError, match="looks like the fit's 'p0'"):
        fit.predict(data[:1].assign(id="p0 "))
    assert fit.predict(data[:1].assign(id="P0"))[0] == fit.predict(data[:1], "zero")[0]


@pytest.mark.parametrize("formula", ["y ~ lag(y, time | id) + (1 | id)", "within(y | id) ~ x"])
def test_a_refit_is_saved_with_the_lags_and_means_that_it_used(data, formula, tmp_path):
    first = longmix.fit(formula, data)
    fit = first.refit(first.simulate(seed=1))
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_series_equal(loaded.fitted, fit.fitted)
    pd.testing.assert_series_equal(loaded.residuals, fit.residuals)


def test_numpy_integers_are_whole_numbers(tmp_path):
    panel = longmix.simulate_panel(np.int64(5), np.int64(3), seed=0)
    assert reloaded(longmix.fit("y ~ x", panel, max_iterations=np.int64(9)), tmp_path).n_obs == 15


def test_one_given_row_is_scaled_as_the_fitted_ones_were(data):
    standard = data.assign(y=(data["y"] - data["y"].mean()) / data["y"].std())

    def predicted(left, table):
        row = table[:1].assign(id=-1)
        return longmix.fit(f"{left} ~ x + (1 | id)", table).predict(row, given=row)[0]

    assert predicted("scale(y)", data) == pytest.approx(predicted("y", standard))


def test_held_out_numbers_keep_the_fits_reference(data):
    data["event"] = (data["y"] > 1).astype(int)
    fit = longmix.fit("event ~ x", data, family="binomial", reference={"event": 1})
    for rows in data, data[data["event"] == 0]:
        assert (fit.design.held_out(rows).response.values == 1 - rows["event"]).all()


@pytest.mark.parametrize(("fitted", "new"), [(bool, int), (bool, float), (int, bool)])
def test_one_and_true_are_the_same_level(data, fitted, new, tmp_path):
    fit = longmix.fit("y ~ C(high)", data.astype({"high": fitted}))
    means = data.groupby("high")["y"].transform("mean")
    for own in fit, reloaded(fit, tmp_path, data=False):
        assert own.predict(data.astype({"high": new}), "zero").to_numpy() == pytest.approx(means)


def test_a_reference_does_not_change_what_is_greater(data):
    data["stage"] = pd.Categorical.from_codes(data["time"], list("abcd"), ordered=True)
    with pytest.raises(LongmixError, match="compare"):
        longmix.fit("y ~ stage + I(stage > 'b'):x", data, reference={"stage": "d"})


def test_given_labels_may_be_their_positions(data):
    fit = longmix.fit("high ~ y + (1 | id)", data, family="binomial")
    rows = data[:4].assign(id=-1)
    as_numbers = fit.predict(rows, given=rows.astype({"high": float}))
    pd.testing.assert_series_equal(as_numbers, fit.predict(rows, given=rows))


def test_a_spline_refuses_to_reach_beyond_its_range(data):
    with pytest.raises(LongmixError, match="beyond the range"):
        longmix.fit("y ~ bs(x, df=4)", data).predict(data.assign(x=99))
