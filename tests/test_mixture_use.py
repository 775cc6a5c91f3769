"""Growth mixtures as a user meets them: tables, selection, BCH, plots, pitfalls and refusals."""

import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import longmix
from longmix import LongmixError, LongmixWarning
from longmix_mixture import Lasso, growth_mixture, simulate_neuro_long

DATA = simulate_neuro_long(200, seed=2)
ONE = "Memory ~ Year + (1 + Year | ID)"
THREE = "Memory + Executive + Speed ~ Year + (1 | ID)"


@pytest.fixture(scope="module")
def mix():
    return growth_mixture(ONE, DATA, classes=3, starts=6)


def test_criteria_and_persons_follow_their_definitions(mix):
    p, n = mix.probabilities, mix.n_persons
    assert mix.n_parameters == 2 + 6 + 3 + 1 + 1
    assert mix.bic == pytest.approx(-2 * mix.loglik + 13 * np.log(n))
    assert mix.sabic == pytest.approx(-2 * mix.loglik + 13 * np.log((n + 2) / 24))
    assert mix.entropy == pytest.approx(1 + (p * np.log(p)).sum().sum() / (n * np.log(3)))
    assert (mix.assignments == p.idxmax(axis=1)).all()
    np.testing.assert_allclose(p.mean(), mix.proportions, atol=1e-4)
    np.testing.assert_allclose(mix.average_probabilities.loc[2], p[mix.assignments == 2].mean())
    corrupted = DATA.ID[DATA.Corrupted == "Memory"].unique()
    assert set(mix.weights.nsmallest(len(corrupted)).index) == set(corrupted)


def test_the_table_of_classes():
    table = growth_mixture(ONE, DATA, classes=range(1, 5), starts=6)
    assert table.bic.idxmin() == table.best.classes == 3
    assert table.loglik.is_monotonic_increasing
    assert table.parameters.tolist() == [7, 10, 13, 16]
    assert table.smallest_class[3] == table.fits[3].proportions.min()
    assert pickle.loads(pickle.dumps(table)).fits[2].bic == table.bic[2]


def test_order_labels_scale_and_table_library_do_not_matter(mix):
    other = DATA.sample(frac=1, random_state=1).set_axis([0] * len(DATA))
    other = other.assign(
        ID="p" + (999 - other.ID).astype(str), Year=other.Year + 2000, Memory=other.Memory * 1e-6
    )
    for table in (other, pl.from_pandas(other)):
        found = growth_mixture(ONE, table, classes=3, starts=6)
        assert found.loglik + mix.n_obs * np.log(1e-6) == pytest.approx(mix.loglik, abs=1e-5)
        np.testing.assert_allclose(found.se.loc["Year"] * 1e6, mix.se.loc["Year"], rtol=2e-3)
        np.testing.assert_allclose(found.probabilities[::-1], mix.probabilities, atol=2e-3)
        assert not found.flags


def test_each_person_gives_what_was_observed():
    data = DATA.assign(Age=DATA.Age.where((DATA.Year == 0) & (DATA.ID > 1)))
    data.loc[data.ID == 2, "Memory"] = np.nan
    data.loc[data.ID == 3, ["Memory", "Speed"]] = np.nan
    mix = growth_mixture("Memory + Speed ~ Year + (1 | ID)", data, starts=2, membership="~ Age")
    assert mix.ids.tolist() == [2, *range(4, 201)]
    assert mix.n_obs == data.loc[data.ID > 1, ["Memory", "Speed"]].count().sum()
    assert "dropped for missing values" in mix.summary()
    assert mix.classify(data[data.ID == 2][:1]).probabilities.sum(axis=1).item() == pytest.approx(1)


def test_common_terms_may_be_in_the_formula_or_not():
    data = DATA.assign(Old=np.where(DATA.Age > 65, "yes", "no"))
    fits = [
        growth_mixture(f"Memory ~ {terms} + (1 | ID)", data, starts=2, common="~ Old + Old:Year")
        for terms in ("Year", "Year * Old")
    ]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-6)
    assert fits[0].coef.nunique(axis=1).tolist() == [2, 2, 1, 1]
    shared = growth_mixture("Memory ~ Year + (1 | ID)", data, starts=2, common="~ 1")
    assert shared.coef.nunique(axis=1).tolist() == [1, 2]


def test_transforms_replay_on_new_persons_and_after_loading(tmp_path):
    formula = "scale(Memory) + np.log(Speed) ~ poly(Year, 2) + (1 | ID)"
    mix = growth_mixture(formula, DATA, starts=2, membership="~ scale(Age)")
    mix.save(tmp_path / "m")
    new = DATA[DATA.ID == 7].assign(ID="new")
    for own in (mix, longmix.load(tmp_path / "m")):
        np.testing.assert_allclose(
            own.classify(new).probabilities, mix.probabilities.loc[[7]], atol=1e-9
        )
        np.testing.assert_allclose(
            own.predict(new[["Year"]][:1]), mix.predict(DATA).loc[new.index[:1]]
        )


def test_an_aliased_column_is_named_and_changes_nothing(mix):
    with pytest.warns(LongmixWarning, match="'Twice' follows"):
        found = growth_mixture(f"{ONE} + Twice", DATA.assign(Twice=2 * DATA.Year), 3, starts=6)
    assert found.loglik == pytest.approx(mix.loglik, abs=1e-6)
    assert found.coef.loc["Twice"].isna().all()
    assert found.predict(pd.DataFrame({"Year": 1, "Twice": [2, 3]}))[1].isna().tolist() == [
        False,
        True,
    ]


def test_simulate_keeps_the_observed_pattern(mix):
    simulated = mix.simulate(seed=1)
    assert simulated.Memory.isna().equals(DATA.Memory.isna())
    again = growth_mixture(ONE, simulated, classes=3, starts=6)
    assert (
        3 * mix.se.max(axis=1).to_numpy() > np.abs(np.sort(again.coef) - np.sort(mix.coef)).T
    ).all()


@pytest.mark.parametrize("terms", ["(0 | id)", "(1 | id)"])
@pytest.mark.parametrize("distribution", ["t", "huber"])
def test_distant_classes_are_not_taken_for_outliers(terms, distribution):
    rng = np.random.default_rng(0)
    member = rng.choice(3, 150, p=[0.7, 0.2, 0.1])
    levels = np.array([0, 40, -200])[member] + rng.normal(size=150)
    data = pd.DataFrame({"id": np.repeat(range(150), 3), "y": rng.normal(levels.repeat(3))})
    mix = growth_mixture(f"y ~ 1 + {terms}", data, 3, distribution=distribution)
    assert (mix.assignments == member + 1).all()


def test_doubtful_classes_are_flagged():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(range(60), 4), "y": rng.normal(size=240)})
    centred = data.assign(y=data.y - data.groupby("id").y.transform("mean"))

    def flags(data, **options):
        with pytest.warns(LongmixWarning):
            mix = growth_mixture(
                "y ~ 1 + (0 | id)", data, distribution="gaussian", starts=4, **options
            )
        assert all(message in mix.summary() for message in mix.warnings)
        return set(mix.flags)

    assert {"duplicate", "empty"} <= flags(centred)
    assert flags(centred.assign(y=centred.y + 9 * (data.id < 2))) == {"tiny"}
    assert "collapsed" in flags(data.assign(y=data.y.where(data.id > 20, 5.0)), varying="residual")


def test_the_lasso_removes_what_the_design_lacks(tmp_path):
    full = growth_mixture(THREE, DATA, 3, starts=6)
    relaxed, shrunken = (
        growth_mixture(THREE, DATA, 3, starts=6, penalty=Lasso(3, grouped=True, relax=relax))
        for relax in (True, False)
    )
    for mix in (relaxed, shrunken):
        assert (mix.coef.loc["Speed"].nunique(axis=1) == 1).all()
        assert mix.coef.xs("Year", level="term")[1].tolist()[:2] == [0, 0]
        assert mix.n_parameters == full.n_parameters - 6
        assert mix.tidy().p_value.isna().all()
    assert shrunken.loglik < relaxed.loglik < full.loglik
    assert relaxed.bic < full.bic
    assert shrunken.se.isna().all().all()
    assert "share one trajectory of Speed" in relaxed.summary()
    relaxed.save(tmp_path / "m")
    assert repr(longmix.load(tmp_path / "m").summary()) == repr(relaxed.summary())


def test_the_relaxed_fit_is_that_of_the_smaller_model():
    data = DATA.assign(Noise=np.random.default_rng(0).normal(size=len(DATA)) * 1e4)
    relaxed = growth_mixture("Memory ~ Year + Noise + (1 | ID)", data, 1, penalty="lasso(z=3)")
    smaller = growth_mixture("Memory ~ Year + (1 | ID)", data, 1)
    assert relaxed.bic == pytest.approx(smaller.bic, abs=1e-5)
    np.testing.assert_allclose(relaxed.se[:2], smaller.se, rtol=1e-3)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_selection_is_free_of_the_predictors_units(grouped):
    fits = [
        growth_mixture(
            "Memory + Speed ~ Year + (1 | ID)",
            DATA.assign(Year=DATA.Year * unit),
            3,
            starts=3,
            penalty=Lasso(3, grouped=grouped),
        )
        for unit in (1, 1e12, 1e-9)
    ]
    for other in fits[1:]:
        assert other.bic == pytest.approx(fits[0].bic, abs=1e-4)
        np.testing.assert_allclose(other.coef / other.se, fits[0].coef / fits[0].se, rtol=1e-3)


def test_a_file_of_the_first_version_opens():
    mix = longmix.load(Path(__file__).parent / "test_mixture_files" / "version-1.longmix")
    assert mix.loglik == pytest.approx(mix.start_logliks[0], abs=1e-6)
    assert mix.bootstrap_test(1).statistic > 0


def test_the_adaptive_threshold_is_about_the_wald_statistic():
    data = DATA.assign(x=DATA.Age + 0.3 * DATA.Biomarker / 150)
    formula, options = "Memory ~ x + (1 | ID)", {"classes": 1, "distribution": "gaussian"}
    z = abs(growth_mixture(formula, data, **options).tidy().statistic[1])
    kept = [
        growth_mixture(formula, data, penalty=Lasso(z * factor), **options).coef.loc["x", 1] != 0
        for factor in (0.9, 1.1)
    ]
    assert kept == [True, False]


@pytest.mark.parametrize(
    ("tune", "column", "best"), [("bic", "bic", min), ("cv", "cv_loglik", max)]
)
def test_tuning_picks_the_best_of_its_grid(tune, column, best):
    penalty = Lasso(tune=tune, grid=(0, 3, 60), folds=3)
    mix = growth_mixture("Memory ~ Year + (1 | ID)", DATA, 3, starts=4, penalty=penalty)
    assert mix.tuning[column][mix.tuning.selected].item() == best(mix.tuning[column])
    assert mix.selection.z < 60
    assert mix.tuning.parameters.is_monotonic_decreasing


def test_the_bootstrap_test():
    mix = growth_mixture("Memory ~ Year + (1 | ID)", DATA, 2, starts=3)
    test = mix.bootstrap_test(9, seed=1)
    single = growth_mixture("Memory ~ Year + (1 | ID)", DATA, 1)
    assert test.statistic == pytest.approx(2 * (mix.loglik - single.loglik), abs=1e-5)
    assert test.p_value == 0.1
    assert 0 <= test.simulated.min() < test.simulated.max() < 20
    with pytest.raises(LongmixError, match="two or more classes"):
        single.bootstrap_test()


def test_bch_equals_its_definition_and_matches_by_id(mix):
    values = DATA.groupby("ID").Biomarker.first().loc[mix.ids]
    p = mix.probabilities
    matrix = (p.groupby(mix.assignments).sum() / p.sum()).T.to_numpy()
    weights = np.linalg.inv(matrix)[mix.assignments - 1]
    result = mix.bch("Biomarker", DATA.sample(frac=1, random_state=0))
    np.testing.assert_allclose(result.means, values.to_numpy() @ weights / weights.sum(axis=0))
    np.testing.assert_allclose(mix.bch(values[::-1]).means, result.means)
    assert mix.bch(values[20:]).n_persons == mix.n_persons - 20
    resampled = mix.bch(values, errors="bootstrap", resamples=60)
    np.testing.assert_allclose(resampled.se, result.se, rtol=0.35)
    shares = mix.bch("Class", DATA).means.unstack()[["Stable", "Slow", "Fast"]]
    np.testing.assert_allclose(shares, np.eye(3), atol=0.25)
    with pytest.raises(LongmixError, match="indexed by ID"):
        mix.bch(DATA.Biomarker)
    with pytest.raises(LongmixError, match="one value for each ID"):
        mix.bch("Speed", DATA)
    with pytest.raises(LongmixError, match="same values and type"):
        mix.bch("Age", DATA.assign(ID=DATA.ID.astype(str)))


def test_bch_with_certain_classes_is_the_plain_mean():
    rng = np.random.default_rng(0)
    member, x = np.arange(90) % 3 == 0, rng.normal(size=90)
    data = pd.DataFrame({"id": range(90), "x": x, "y": 30.0 * member}).loc[np.repeat(range(90), 3)]
    mix = growth_mixture("y ~ 1 + (0 | id)", data.assign(y=data.y + rng.normal(size=270)))
    result, groups = mix.bch("x", data), (x[~member], x[member])
    np.testing.assert_allclose(result.means, [own.mean() for own in groups])
    np.testing.assert_allclose(
        result.se, [own.std() / (len(own) * 88 / 90) ** 0.5 for own in groups]
    )
    assert pytest.approx(stats.f_oneway(*groups)[0]) == result.anova.F


def test_the_plot_draws_each_class_over_the_persons(mix):
    figure, axis = plt.subplots()
    assert mix.plot(persons=50, ax=axis) is axis
    lines = [line for line in axis.lines if line.get_label().startswith("Class")]
    assert len({line.get_linestyle() for line in lines}) == 3
    np.testing.assert_allclose(
        [line.get_ydata()[-1] for line in lines], np.array([1, 5]) @ mix.coef
    )
    assert len(axis.collections[0].get_paths()) == 50
    plt.close(figure)


@pytest.mark.parametrize("time", ["C(Year)", "Visit", "within(Year | ID)", "`$odd^$` + Age"])
def test_the_plot_takes_any_kind_of_time(time):
    data = DATA.assign(Visit="V" + DATA.Year.astype(str), **{"$odd^$": DATA.Year})
    axes = growth_mixture(f"Memory + Speed ~ {time} + (1 | ID)", data, starts=2).plot()
    axes[0].figure.canvas.draw()
    assert np.ptp(axes[0].lines[-1].get_ydata()) > 5
    plt.close(axes[0].figure)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Memory ~ Year", {}, r"\(0 \| id\)"),
        ("Memory ~ Year + (1 | Class/ID)", {}, "one grouping"),
        ("Memory - Speed ~ Year + (1 | ID)", {}, r"I\(Memory - Speed\)"),
        ("Memory + Memory ~ Year + (1 | ID)", {}, "twice"),
        ("Memory + Speed ~ Speed + (1 | ID)", {}, "also a predictor"),
        ("Memry ~ Year + (1 | ID)", {}, "Did you mean 'Memory'"),
        ("Corrupted ~ Year + (1 | ID)", {}, "must be numeric"),
        ("I(Memory * 0) ~ Year + (1 | ID)", {}, "does not vary"),
        ("Age ~ Year + (1 | ID)", {}, "does not vary within"),
        ("Memory ~ Year + ar1(Age | ID)", {}, "whole-number"),
        ("Memory ~ Year + ou(Age | ID)", {}, "times repeat"),
        ("Memory ~ s(Year, k=4) + (1 | ID)", {}, r"bs\("),
        ("Memory ~ Year + (0 | ID)", {"varying": "random"}, "needs random effects"),
        ("Memory ~ Year + (1 + Year || ID)", {"covariance": "full"}, "single bar"),
        (ONE, {"classes": 0}, "from 1 to 50"),
        (ONE, {"classes": 2.5}, "whole number"),
        (ONE, {"classes": range(1, 10**12)}, "from 1 to 50"),
        (ONE, {"classes": []}, "empty"),
        (ONE, {"distribution": "normal"}, "Choose from"),
        (ONE, {"distribution": "huber", "nu": 3}, "t distribution's"),
        (ONE, {"n_starts": 3}, "Did you mean 'starts'"),
        (ONE, {"engine": "emm"}, "Did you mean 'em'"),
        (ONE, {"engine": "mcmc(chain=2)"}, "Did you mean 'chains'"),
        (ONE, {"penalty": "lasso(z=-1)"}, "not a z value"),
        (ONE, {"membership": "~ Speed"}, "one value for each ID"),
        (ONE, {"membership": "Age"}, "one-sided"),
        (ONE, {"common": "~ 1 + Year"}, "cannot differ"),
        (ONE, {"common": "~ (1 | ID)"}, "fixed effects only"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(LongmixError, match=message):
        growth_mixture(formula, DATA, **options)


def test_simulating_a_transformed_outcome_leaves_out_its_old_values():
    data = simulate_neuro_long(80, corrupted=0)
    mix = growth_mixture("np.exp(Speed / 50) ~ Year + (1 | ID)", data, 1)
    assert set(mix.simulate(0)) == {"ID", "Year", *mix.sample.outcome_names}
