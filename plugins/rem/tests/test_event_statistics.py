"""Statistics against a brute-force count, and the sampling of non-events."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import longmix_rem as lr
from longmix import LongmixError, LongmixWarning

ALL = lr.supported_statistics()
LEGS = {
    "transitivity": lambda s, r, k: ((s, k), (k, r)),
    "cyclic": lambda s, r, k: ((r, k), (k, s)),
    "sending_balance": lambda s, r, k: ((s, k), (r, k)),
    "receiving_balance": lambda s, r, k: ((k, s), (k, r)),
}


def brute_force(events, s, r, now, half_life):
    past = [event for event in events if event[2] < now]
    fired = {}
    for a, b, t in past:
        fired.setdefault((a, b), []).append(t)
    values = {}
    for name in ALL:
        if match := re.fullmatch(r"(sender|receiver)_(out|in)degree", name):
            actor = s if match[1] == "sender" else r
            values[name] = sum(event[match[2] == "in"] == actor for event in past)
            continue
        full = "inertia_time_recent" if name == "recency" else name
        family, variant = re.match(
            r"(\w+?)_(count|binary|exp_decay|time_recent|time_first)", full
        ).groups()
        dates = fired.get((s, r) if family == "inertia" else (r, s), [])
        if family in LEGS:
            dates = []
            for k in {actor for pair in fired for actor in pair} - {s, r}:
                first, second = (fired.get(leg, []) for leg in LEGS[family](s, r, k))
                if first and "ordered" in name:
                    second = [t for t in second if t > min(first)]
                if first and second:
                    dates.append(max(min(first), min(second)))
        if "interrupted" in name:
            dates = [t for t in dates if t > max(fired.get((s, r), [-np.inf]))]
        ages = [now - t for t in dates]
        values[name] = {
            "count": len(ages),
            "binary": bool(ages),
            "exp_decay": sum(2 ** (-age / half_life) for age in ages),
            "time_recent": min(ages, default=np.nan),
            "time_first": max(ages, default=np.nan),
        }[variant]
    return list(values.values())


def random_log(events=200, actors=8, seed=0, ticks=None):
    rng = np.random.default_rng(seed)
    sender = rng.integers(actors, size=events)
    receiver = (sender + rng.integers(1, actors, events)) % actors
    time = rng.integers(ticks, size=events) if ticks else rng.random(events)
    return pd.DataFrame({"sender": sender, "receiver": receiver, "time": time})


def triples(frame):
    return list(frame[["sender", "receiver", "time"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(("seed", "directed"), [(0, True), (1, True), (2, False)])
def test_every_statistic_equals_a_brute_force_count(seed, directed):
    log = random_log(70, 6, seed, ticks=30)
    log.loc[::9, "receiver"] = log["sender"]
    if seed == 1:  # a hub, whose long lists are bisected
        hub = pd.DataFrame({"sender": 0, "receiver": np.arange(1, 70), "time": 2})
        log = pd.concat([log, hub.sample(frac=1, random_state=0)], ignore_index=True)
    data = lr.case_control(
        log, ALL, n_controls=1, half_life=4, allow_loops=True, directed=directed, seed=0
    )
    events = triples(log)
    events += [] if directed else [(r, s, t) for s, r, t in events if s != r]
    checked = data[data["time"] != 2]
    expected = [brute_force(events, *row, 4) for row in triples(checked)]
    np.testing.assert_allclose(checked[ALL], np.array(expected, float), atol=1e-12)
    shuffled = data.sample(frac=1, random_state=0)
    again = lr.endogenous_features(shuffled.iloc[:, :5], ALL, half_life=4, directed=directed)
    pd.testing.assert_frame_equal(again, shuffled)
    for name in ALL[::7]:
        half_life = 4 if "decay" in name else None
        alone = lr.endogenous_features(data, name, log, half_life=half_life, directed=directed)
        np.testing.assert_array_equal(alone[name], data[name])


def test_two_path_counts_among_many_actors_equal_matrix_products():
    """Hubs keep their partners as bits too, and the others as lists only."""
    rng, actors = np.random.default_rng(0), 1500
    pairs = (actors * rng.random((2, 6000)) ** 3).astype(int)
    log = pd.DataFrame({"sender": pairs[0], "receiver": pairs[1], "time": 0})
    ties = np.zeros((actors, actors))
    ties[*pairs] = 1
    s, r = np.hstack([pairs[:, :300], rng.permuted(pairs[:, :300], axis=1), [[0], [0]]])
    third = (np.arange(actors) != s[:, None]) & (np.arange(actors) != r[:, None])
    rows = pd.DataFrame({"sender": s, "receiver": r, "time": 1})
    found = lr.endogenous_features(rows, ["transitivity_count", "sending_balance_count"], log)
    assert found["transitivity_count"].tolist() == (ties[s] * ties.T[r] * third).sum(1).tolist()
    assert found["sending_balance_count"].tolist() == (ties[s] * ties[r] * third).sum(1).tolist()


def test_controls_are_distinct_and_never_fire_at_that_time():
    log = random_log(ticks=20)
    data = lr.case_control(log, n_controls=6, seed=0)
    controls = data[data["event"] == 0]
    assert sorted(triples(data[data["event"] == 1])) == sorted(triples(log))
    assert not set(triples(controls)) & set(triples(log))
    assert not data.duplicated(["stratum", "sender", "receiver"]).any()
    assert (controls["sender"] != controls["receiver"]).all()
    assert (data.groupby("stratum").size() == 7).all()
    pd.testing.assert_frame_equal(lr.sample_non_events(log[::-1], 6, seed=0), data)


@pytest.mark.parametrize(("controls", "directed"), [(2, True), (15, True), (3, False)])
def test_controls_are_uniform(controls, directed):
    log = pd.DataFrame({"sender": 0, "receiver": 1, "time": np.arange(3000)})
    data = lr.case_control(log, n_controls=controls, actors=range(5), directed=directed, seed=0)
    for rows in (data[data["event"] == 0], data[1 :: controls + 1]):
        counts = rows.groupby(["sender", "receiver"]).size()
        assert len(counts) == (19 if directed else 9)
        assert chisquare(counts).pvalue > 0.001


def test_the_whole_risk_set_respects_activity_exclusions_and_removal():
    roster = pd.DataFrame(
        {"actor": range(8), "entry": [None] * 6 + [5, 9], "exit": [12] + [None] * 7}
    )

    def active(actor, time):
        return {0: time <= 12, 6: time >= 5, 7: time >= 9}.get(actor, True)

    log = random_log(60, ticks=20).drop_duplicates(["sender", "receiver"])
    log = log[[active(s, t) and active(r, t) and (s, r) != (1, 2) for s, r, t in triples(log)]]
    data = lr.case_control(log, n_controls="all", actors=roster, exclude=[(1, 2)], risk="remove")
    for _, rows in data.groupby("stratum"):
        now = rows["time"].iloc[0]
        gone = {(s, r) for s, r, t in triples(log) if t <= now} | {(1, 2)}
        present = [actor for actor in range(8) if active(actor, now)]
        expected = set(itertools.permutations(present, 2)) - gone
        assert sorted(row[:2] for row in triples(rows[1:])) == sorted(expected)
    with pytest.raises(LongmixError, match=r"'7'.*active at that time"):
        lr.case_control(
            random_log(ticks=20), actors=roster.assign(entry=[None] * 7 + [9], exit=None)
        )


def test_co_recipients_are_no_controls_and_do_not_count():
    log = pd.DataFrame(
        {"from": "a", "to": list("bcdb"), "sent": [1.0, 1.1, 1.2, 5], "mail": [7, 7, 7, 8]}
    )
    names = {"sender": "from", "receiver": "to", "time": "sent"}
    data = lr.case_control(
        log, "sender_outdegree", among="sender", actors=list("abcde"), message="mail", **names
    )
    first = data[data["mail"] == 7]
    assert first["receiver"].tolist() == list("becede")
    assert set(data["sender"]) == {"a"}
    assert data.groupby("mail")["sender_outdegree"].max().tolist() == [0, 3]


def test_scopes(caplog):
    log = pd.DataFrame({"sender": list("abcad"), "receiver": list("baacb"), "time": range(5)})

    def controls(scope, time):
        data = lr.case_control(log, n_controls="all", scope=scope).query("event == 0")
        return {s + r for s, r, t in triples(data) if t == time}

    assert controls("seen", 1) == {"ab"}
    assert controls("seen", 2) == set()  # c is new
    assert "No control for 3 of 5 events" in caplog.text
    assert controls("seen", 3) == {"ab", "ba", "bc", "ca", "cb"}
    assert controls("span", 4) == {"bd"}
    assert controls("citation", 4) == {"da", "dc"}


def test_two_modes():
    log = random_log().assign(receiver=lambda d: "item" + d["receiver"].astype(str))
    data = lr.case_control(log, seed=0)
    assert data["receiver"].str.startswith("item").all()
    assert not data["sender"].str.startswith("item").any()
    numbered = lr.case_control(
        random_log(), ["reciprocity_count", "sender_indegree"], mode="two", seed=0
    )
    assert not numbered[["reciprocity_count", "sender_indegree"]].any(axis=None)
    assert (numbered["sender"] == numbered["receiver"]).any()


@pytest.mark.parametrize("form", ["zoned", "text", "polars", "arrow", "mixed ids"])
def test_tables_as_people_have_them(form):
    log = random_log(ticks=100)
    expected = lr.case_control(log, ["recency", "cyclic_count"], seed=0)
    dates = pd.Timestamp("2024-03-30", tz="UTC") + pd.to_timedelta(log["time"], "h")
    given = log.assign(time=dates.dt.tz_convert("Europe/Rome"))
    if form == "text":
        given = log.assign(time=dates.dt.strftime("%Y-%m-%d %H:%M"))
    if form == "mixed ids":
        given = given.assign(
            sender=log["sender"].astype(float), receiver=log["receiver"].astype(str)
        )
    if form == "polars":
        given = pytest.importorskip("polars").from_pandas(given)
    if form == "arrow":
        given = pytest.importorskip("pyarrow").table(given)
    data = lr.case_control(given, ["recency", "cyclic_count"], unit="h", seed=0)
    pd.testing.assert_frame_equal(data.iloc[:, 5:], expected.iloc[:, 5:])


def test_nanosecond_counts_stay_apart():
    log = random_log(ticks=100)
    expected = lr.case_control(log, ["recency", "cyclic_count"], seed=0)
    late = log.assign(time=log["time"] + 1_700_000_000_000_000_000)
    data = lr.case_control(late, ["recency", "cyclic_count"], seed=0)
    pd.testing.assert_frame_equal(data.iloc[:, 5:], expected.iloc[:, 5:])
    assert set(data["time"]) == set(late["time"])
    again = lr.endogenous_features(data.iloc[:, :5], "recency")
    pd.testing.assert_series_equal(again["recency"], data["recency"])
    assert lr.standardize_event_log(late)["time"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"statistics": "reciprocity"}, "Did you mean 'reciprocity_count'"),
        ({}, {"statistics": "cyclic_exp_decay"}, "half_life="),
        ({}, {"half_life": 2}, "remove it"),
        ({}, {"statistics": 5}, "not a name"),
        ({}, {"receiver": None}, "as_hyperedge_log"),
        ({}, {"n_controls": 0}, "n_controls"),
        ({}, {"sender": "from"}, "no column 'from'"),
        ({}, {"actors": [0, 1]}, "does not list"),
        ({}, {"among": "sender", "directed": False}, "no roles"),
        ({"time": "01/02/2024"}, {}, "to_datetime"),
        ({"time": pd.Timestamp("2024-01-01")}, {"statistics": "recency"}, "unit="),
        ({"event": [0, 1] * 100}, {}, "already has controls"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(LongmixError, match=message):
        lr.case_control(random_log().assign(**change), **options)


def test_blank_events_are_counted():
    log = random_log().astype({"sender": float})
    log.loc[3, "sender"] = np.nan
    with pytest.warns(LongmixWarning, match=r"1 row \(3\)"):
        assert lr.case_control(log)["event"].sum() == 199


def test_standardize_event_log(caplog):
    raw = pd.DataFrame({"a": ["x", "y", "x", None, "z"], "b": list("yxyxz"), "t": [3, 1, 3, 0, 2]})
    log = lr.standardize_event_log(raw, "a", "b", "t", drop_loops=True)
    assert triples(log) == [("y", "x", 1), ("x", "y", 3)]
    assert len(caplog.records) == 3
    assert len(lr.standardize_event_log(raw, "a", "b", "t", deduplicate=False)) == 4


def test_actor_covariates():
    log = random_log(actors=4).set_axis([0] * 200)
    actors = pd.DataFrame({"actor": [3, 2, 1, 0], "age": [30, 20, 10, 0], "team": list("dcba")})
    joined = lr.attach_static_covariates(log, actors, actors)
    assert (joined["sender_age"] == 10 * log["sender"]).all()
    assert joined["receiver_team"].tolist() == ["abcd"[r] for r in log["receiver"]]
    with pytest.raises(LongmixError, match="no row for '3'"):
        lr.attach_static_covariates(log, actors[1:])
    loose = lr.attach_static_covariates(log, actors[1:], allow_missing=True)
    assert (loose["sender_age"].isna() == (log["sender"] == 3)).all()
    paths = lr.simulate_actor_covariates(3000, "u", time_points=[0, 1], sd=2, rho=0.6, seed=0)
    wide = paths.pivot(index="actor", columns="time", values="u")
    np.testing.assert_allclose(wide.cov(), [[4, 2.4], [2.4, 4]], atol=0.3)


def test_transform_recency():
    gaps = pd.Series([0, 2, 8, np.nan], list("abcd"))
    np.testing.assert_allclose(lr.transform_recency(gaps), np.exp([0, -0.5, -2, np.nan]))
    assert lr.transform_recency(gaps, 1, never=0).to_dict()["d"] == 0
