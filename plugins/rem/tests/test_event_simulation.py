"""The simulators, hyperevents and fit tests."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix_rem as lr
from longmix import LongmixError

pytest.importorskip("longmix_rem_clogit")


def clogit(terms, data, **options):
    return lr.rem(f"event ~ {' + '.join(terms)}", data, backend="clogit", **options)


def assert_recovers(effects, data):
    fit = clogit(effects, data)
    assert np.abs((fit.coef - pd.Series(effects)) / fit.se).max() < 3.3


@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ({"reciprocity_binary": 0.8, "transitivity_count": 0.1, "sender_outdegree": -0.03}, {}),
        ({"reciprocity_exp_decay": 0.5, "recency": -0.7}, {"half_life": 0.1}),
        (
            {"inertia_binary": -0.5, "cyclic_count_ordered": 0.1},
            {"method": "tau_leap", "tau": 0.002},
        ),
        ({"reciprocity_binary": 1.0, "receiver_u": 0.5}, {"risk": "remove"}),
    ],
)
def test_linear_effects_are_recovered(effects, options):
    attributes = lr.simulate_actor_covariates(40, "u", seed=0)
    data = lr.simulate_relational_events(
        1000, 40, effects=effects, receiver_covariates=attributes, n_controls=10, seed=1, **options
    )
    assert data["event"].sum() == 1000
    assert_recovers(effects, data)
    if "risk" in options:
        assert not data[data["event"] == 1].duplicated(["sender", "receiver"]).any()


def test_simulated_statistics_equal_recomputed_ones_even_in_an_explosion():
    names = ["reciprocity_count", "transitivity_count"]
    data = lr.simulate_relational_events(
        3000, list("abcdef"), effects={names[0]: 0.6}, statistics=names, n_controls=2, seed=0
    )
    assert data[names[0]].max() > 1200
    pd.testing.assert_frame_equal(lr.endogenous_features(data.drop(columns=names), names), data)


def test_renewing_only_touched_dyads_equals_renewing_all():
    effects = {
        "sending_balance_count_interrupted": 0.4,
        "cyclic_binary": 0.5,
        "sender_indegree": -0.2,
    }
    every = {name: (lambda x, t, size=size: size * x) for name, size in effects.items()}
    logs = [lr.simulate_relational_events(300, 25, effects=own, seed=4) for own in (effects, every)]
    pd.testing.assert_frame_equal(*logs)


@pytest.mark.parametrize(
    "options", [{}, {"method": "tau_leap", "tau": 0.5}, {"effects": {"inertia_count": 0.0}}]
)
def test_waits_and_dyads_follow_the_rates(options):
    logits = np.log([[1, 2], [3, 4]]) - np.array([[np.inf, 0], [0, 0]])
    log = lr.simulate_relational_events(
        2000,
        ["a", "b"],
        ["x", "y"],
        dyad_logits=logits,
        baseline_rate=2,
        start_time=5,
        seed=0,
        **options,
    )
    assert stats.kstest(np.diff(log["time"], prepend=5), "expon", (0, 1 / 18)).pvalue > 0.001
    counts = log.groupby(["sender", "receiver"], observed=True).size()
    assert stats.chisquare(counts, np.array([2, 3, 4]) * 2000 / 9).pvalue > 0.001


def test_global_effects_and_the_horizon():
    shared = pd.DataFrame({"time": [0, 10, 20], "busy": [0, 1, 0]})
    log = lr.simulate_relational_events(
        None, 10, effects={"busy": 1.0}, global_covariates=shared, horizon=30, seed=0
    )
    counts, expected = np.histogram(log["time"], [0, 10, 20, 30, 99])[0], 900 * np.exp([0, 1, 0])
    assert np.abs((counts[:3] - expected) / expected**0.5).max() < 3.3
    assert counts[3] == 0


def test_wide_output():
    options = {"effects": {"reciprocity_binary": 0.6}, "n_controls": 1, "seed": 1}
    wide, long = (lr.simulate_relational_events(300, 20, wide=w, **options) for w in (True, False))
    fit = lr.rem("~ reciprocity_binary", wide, backend="clogit", time="time")
    assert fit.loglik == pytest.approx(clogit(options["effects"], long).loglik)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": {"inertia": 1}}, "Did you mean"),
        ({"effects": {"inertia_count": np.nan}}, "must be a number"),
        ({"dyad_logits": np.zeros((2, 2))}, "shape"),
        ({"tau": 1}, "tau_leap"),
        ({"wide": True}, "n_controls=1"),
    ],
)
def test_simulator_refusals(options, message):
    with pytest.raises(LongmixError, match=message):
        lr.simulate_relational_events(10, 4, **options)


# Hyperevents --------------------------------------------------------------------------------------


def test_subset_repetition_equals_a_brute_force_count():
    log = lr.simulate_hyperevents(60, 5, 5, seed=0)[["senders", "receivers", "time"]]
    log["time"] = (log["time"].rank() // 2).astype(int)
    orders = [(1, 0), (2, 0), (1, 1), (2, 1), (0, 2), (3, 2)]
    names = [f"subrep_{a}_{b}" for a, b in orders]
    data = lr.hyperedge_case_control(log, ["activity", *names], n_controls=2, seed=0)

    def activity(senders, receivers, now):
        return sum(
            t < now and {*senders} <= {*s} and {*receivers} <= {*r} for s, r, t in log.to_numpy()
        )

    for row in data.itertuples():
        assert row.activity == activity(row.senders, row.receivers, row.time)
        for name, (a, b) in zip(names, orders, strict=True):
            subsets = itertools.product(
                itertools.combinations(row.senders, a), itertools.combinations(row.receivers, b)
            )
            counts = [activity(*pair, row.time) for pair in subsets] or [0]
            assert getattr(row, name) == pytest.approx(np.mean(counts))
    again = lr.hyperedge_features(data.iloc[::-1, :5], ["activity", *names])
    pd.testing.assert_frame_equal(again, data[::-1])
    controls = lr.hyperedge_sizes(data)
    assert (controls.groupby("stratum")[["size_senders", "size_receivers"]].nunique() == 1).all(
        axis=None
    )
    assert not data.duplicated(["stratum", "senders", "receivers"]).any()
    assert not data[data["event"] == 0].merge(log).size
    assert not any({*s} & {*r} for s, r in data[["senders", "receivers"]].to_numpy())


def test_listing_subsets_equals_counting_overlaps():
    """`activity` is never listed, and takes the other statistics its way."""
    log = lr.simulate_hyperevents(3000, 6, 6, seed=0)[["senders", "receivers", "time"]]
    log = log.assign(time=log["time"].rank() // 3).sample(frac=1, random_state=0)
    names = ["subrep_1", "subrep_3", "subrep_1_1", "subrep_2_1", "subrep_0_2", "subrep_4_1"]
    listed, counted = (lr.hyperedge_features(log, names + more) for more in ([], ["activity"]))
    np.testing.assert_allclose(listed[names], counted[names], rtol=1e-12)


def test_a_labelled_matrix_is_matched_by_its_labels():
    matrix = pd.DataFrame([[0, 1, 2], [3, 0, 5], [6, 7, 0]], list("cab"), list("bca"))
    options = {"n_events": 20, "senders": list("abc"), "n_controls": 2, "seed": 0}
    data = lr.simulate_relational_events(dyad_covariates={"d": matrix}, **options)
    wanted = [matrix.loc[s, r] for s, r in zip(data["sender"], data["receiver"], strict=True)]
    attached = lr.attach_static_covariates(data, dyad_covariates={"e": matrix})
    assert attached["d"].tolist() == attached["e"].tolist() == wanted
    misspelt = {"e": matrix.rename({"a": "A"})}
    with pytest.raises(LongmixError, match="lacks 'a'"):
        lr.simulate_relational_events(dyad_covariates=misspelt, **options)
    with pytest.raises(LongmixError, match="lacks the senders 'a'"):
        lr.attach_static_covariates(data, dyad_covariates=misspelt)
    blank = lr.attach_static_covariates(data, dyad_covariates=misspelt, allow_missing=True)
    assert blank["e"].isna().equals(data["sender"] == "a")


def test_hyperedge_logs_and_converters():
    log = lr.hyperedge_log([["b", "c"], {"a", "b"}, "a"], [["Y"], ["X"], ("X", "Y")], [3, 1, 2])
    assert lr.hyperedge_activity(log, "a", "X", time=3) == 2
    assert lr.hyperedge_activity(log, ["a", "b"], time=1) == 0
    assert lr.hyperedge_subrep(log, list("abc"), time=9, order=2) == pytest.approx(2 / 3)
    with pytest.raises(LongmixError, match="expand=True"):
        lr.as_dyadic_log(log)
    pairs = lr.as_dyadic_log(log, expand=True)
    pd.testing.assert_frame_equal(lr.as_hyperedge_log(pairs, "time"), log)
    pd.testing.assert_frame_equal(lr.as_dyadic_log(lr.as_hyperedge_log(pairs)), pairs)
    ages = pd.DataFrame({"actor": list("abc"), "age": [1, 3, 7]})
    assert lr.attach_static_covariates(log, ages)["sender_age"].tolist() == [2, 1, 5]


def test_sets_as_lists_in_other_tables_and_as_text():
    columns = {"senders": [[1, 2], [3]], "time": [1, 2]}
    for table in (pytest.importorskip("polars").DataFrame, pytest.importorskip("pyarrow").table):
        assert lr.hyperedge_sizes(table(columns))["size_senders"].tolist() == [2, 1]
    for text in ("(1, 2)", "a;b"):
        with pytest.raises(LongmixError, match="several actors in one text"):
            lr.hyperedge_log([text], None, [0])


def test_hyperedge_controls_are_uniform_among_the_active():
    log = lr.hyperedge_log([(0, 1)] * 2000, None, range(2000))
    roster = pd.DataFrame(
        {"actor": range(7), "exit": [None] * 6 + [-1], "entry": [None] * 5 + [9e9, None]}
    )
    counts = lr.hyperedge_case_control(log, n_controls=3, actors=roster, seed=0)[
        "senders"
    ].value_counts()
    assert set(counts.index) == set(itertools.combinations(range(5), 2))
    assert stats.chisquare(counts.iloc[1:]).pvalue > 0.001
    assert len(lr.hyperedge_case_control(log[:5], n_controls=9, actors=range(3), seed=0)) == 15


@pytest.mark.parametrize("receivers", [None, list("uvwxy")])
def test_hyperevent_effects_are_recovered(receivers):
    effects = {"subrep_1": -0.05, "activity": 0.1, "size_senders": -0.4, "sender_u": 0.8}
    attributes = lr.simulate_actor_covariates(9, "u", seed=0)
    data = lr.simulate_hyperevents(
        600, 9, receivers, effects=effects, sender_covariates=attributes, n_controls=8, seed=0
    )
    assert_recovers(effects, data)
    log = data.loc[data["event"] == 1, ["senders", "receivers", "time"]]
    redrawn = lr.hyperedge_case_control(log, ["subrep_1", "activity"], seed=0)
    del effects["size_senders"]
    assert_recovers(effects, lr.attach_static_covariates(redrawn, attributes))


def test_a_time_varying_hyperevent_effect_is_recovered():
    attributes = lr.simulate_actor_covariates(8, "u", seed=0)
    effects = {"sender_u": lambda x, t: x * (1 - t / 8)}
    data = lr.simulate_hyperevents(
        1200, 8, effects=effects, sender_covariates=attributes, n_controls=5, seed=0
    )
    assert_recovers({"sender_u": 1, "sender_u:time": -1 / 8}, data)


# Fit tests ----------------------------------------------------------------------------------------


def network(effects, seed, events=500):
    rng = np.random.default_rng(seed)
    covariates = {name: rng.normal(size=(20, 20)) for name in ("x", "z")}
    return lr.simulate_relational_events(
        events, 20, effects=effects, dyad_covariates=covariates, n_controls=4, seed=rng
    )


def test_the_univariate_test_is_kolmogorovs_for_one_coefficient():
    data = network({"x": 0.5}, 1, 3000)
    fit = clogit(["x"], data)
    test = lr.gof_univariate(fit, "x", n_sim=20_000)
    score = (lr.martingale_residuals(fit) * data["x"]).groupby(data["stratum"]).sum().cumsum()
    np.testing.assert_allclose(test.process, score * fit.se["x"], atol=1e-4)
    assert test.p_value == pytest.approx(stats.kstwobign.sf(test.statistic), abs=0.04)
    assert test.limit == pytest.approx(stats.kstwobign.isf(0.05), abs=0.03)


def test_the_tests_find_what_is_wrong():
    import matplotlib.pyplot as plt

    data = network({"x": lambda x, t: x * (1 - t), "z": 0.5}, 0, 1000).sample(
        frac=1, random_state=0
    )
    fit = clogit(["x", "z"], data, time="time")
    overall = lr.gof_global(fit)
    assert (
        overall.terms.loc["x", "p_value"]
        < overall.p_value
        < 0.01
        < overall.terms.loc["z", "p_value"]
    )
    assert lr.gof_multivariate(fit).p_value < 0.01
    assert lr.gof_auxiliary(clogit(["x"], data), "z", data).p_value < 0.01
    assert lr.gof_auxiliary(clogit(["x", "x:time", "z"], data), "bs(z, df=4)", data).p_value > 0.01
    assert lr.gof_univariate(fit, "x").plot().get_xlabel() == "time"
    plt.close("all")
    with pytest.raises(LongmixError, match="nothing to test"):
        lr.gof_auxiliary(fit, "x", data)
    with pytest.raises(LongmixError, match="reordered"):
        lr.gof_auxiliary(fit, "I(z**2)", data.sort_index())
    with pytest.raises(LongmixError, match="time="):
        lr.gof_global(clogit(["x"], data.astype({"stratum": str})))


@pytest.mark.slow
def test_levels_and_coverage_with_growing_counts():
    effects, rows = {"reciprocity_count": 0.2, "transitivity_count": 0.05, "x": 0.3}, []
    for seed in range(500):
        data = network(effects, seed)
        fit = clogit(effects, data)
        tests = [
            lr.gof_univariate(fit, "reciprocity_count", n_sim=399),
            lr.gof_multivariate(fit, n_sim=399),
            lr.gof_global(fit, n_sim=399),
            lr.gof_auxiliary(fit, "z", data, n_sim=399),
        ]
        missed = np.abs(fit.coef - pd.Series(effects)) / fit.se > 1.96
        rows.append([test.p_value <= 0.05 for test in tests] + missed.tolist())
    print(rates := np.mean(rows, axis=0))
    assert ((rates > 0.02) & (rates < 0.085)).all()
