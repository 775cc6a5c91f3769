"""Relational events: from a log to case-control data, the three backends, and the simulator."""

import cases_mixture
import numpy as np
import pandas as pd

import longmix_rem as lr
from longmix_rem_nn import nn_uncertainty

STATISTICS = [
    "reciprocity_count",
    "sender_outdegree",
    "receiver_indegree",
    "transitivity_count",
]


def event_log(events, actors):
    """Activity is log-normal, and a third of the events answer an earlier one."""
    rng = np.random.default_rng(0)
    activity = rng.lognormal(size=actors)
    sender, receiver = rng.choice(actors, (2, events), p=activity / activity.sum())
    receiver = np.where(sender == receiver, (receiver + 1) % actors, receiver)
    answers = np.flatnonzero(rng.random(events) < 1 / 3)
    earlier = (answers * rng.random(len(answers))).astype(int)
    sender[answers], receiver[answers] = receiver[earlier], sender[earlier]
    time = rng.exponential(size=events).cumsum()
    return pd.DataFrame({"sender": sender, "receiver": receiver, "time": time})


def choices(strata, size, events=1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, strata, size))
    time = np.linspace(0, 1, strata)[:, None] + np.zeros(size)
    group = rng.integers(50, size=time.shape)
    utility = 0.5 * x[0] + np.sin(6 * time) * x[1] + np.cos(2 * x[2]) + 0.3 * np.sin(group)
    ranks = (-utility - rng.gumbel(size=time.shape)).argsort().argsort()
    columns = {
        "event": ranks < events,
        "time": time,
        "g": group,
        **dict(zip("abcd", x, strict=True)),
    }
    data = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return data.assign(stratum=np.arange(strata).repeat(size))


def fitting(formula, strata, size, events=1, **options):
    def prepare(scale):
        data = choices(max(20, int(strata * scale)), size, events)
        return lambda: lr.rem(formula, data, **options)

    return prepare


def log_to_fit(scale):
    """At scale 10, a million events among 10,000 actors."""
    log = event_log(int(100_000 * scale), max(50, int(1_000 * scale)))
    formula = "event ~ " + " + ".join(STATISTICS)
    return lambda: lr.rem(formula, lr.case_control(log, STATISTICS, seed=0), backend="clogit")


def controls(events, statistics=(), **options):
    def prepare(scale):
        log = event_log(int(events * scale), max(100, int(events * scale) // 100))
        return lambda: lr.case_control(log, statistics, seed=0, **options)

    return prepare


def simulation(events, **options):
    effects = {"reciprocity_binary": 0.8, "transitivity_binary": 0.3}
    return lambda scale: (
        lambda: lr.simulate_relational_events(
            int(events * scale), 100, effects=effects, seed=0, **options
        )
    )


def set_simulation(scale):
    return lambda: lr.simulate_hyperevents(
        int(2_000 * scale), 20, effects={"subrep_2": -0.1}, seed=0
    )


def hyperevents(scale):
    rng, events = np.random.default_rng(0), int(20_000 * scale)
    teams = [rng.integers(2_000, size=size).tolist() for size in rng.integers(1, 6, events)]
    log = lr.hyperedge_log(teams, None, range(events))
    return lambda: lr.hyperedge_case_control(log, ["subrep_1", "subrep_2"], seed=0)


def afterwards(call, formula, strata, **options):
    def prepare(scale):
        data = choices(max(100, int(strata * scale)), 6)
        fit = lr.rem(formula, data, time="time", **options)
        return lambda: call(fit, data)

    return prepare


def wide(scale):
    data = choices(int(100_000 * scale), 2)
    return lambda: lr.rem(LINEAR, lr.widen_case_control(data))


def smaller(prepare):
    return lambda scale: prepare(scale / 20)


LINEAR, SMOOTH = "event ~ a + b + c + d", "event ~ a + tv(b) + nl(c) + re(g)"
NETWORK = {"backend": "nn", "epochs": 100, "patience": 100}  # the same epochs at every size
TIMED = ["recency", "reciprocity_exp_decay", "cyclic_time_recent_ordered_interrupted"]
FEATURES = {
    "clogit_many_events": fitting(LINEAR, 50, 500, 100, backend="clogit"),
    "wide": wide,
    "gam_surface": fitting("event ~ a + tvnl(b)", 20_000, 6, time="time", gam_method="REML"),
    "nn": fitting(LINEAR, 10_000, 6, **NETWORK),
    "nn_splines": fitting(
        LINEAR, 10_000, 6, architecture="additive_spline", batch_strata=500, **NETWORK
    ),
    "nn_bands": afterwards(lambda fit, _: nn_uncertainty(fit, 5, seed=0), LINEAR, 2_000, **NETWORK),
    "log_to_fit": log_to_fit,
    "timed_statistics": controls(50_000, TIMED, half_life=100),
    "many_controls": controls(2_000, n_controls=1_000),
    "shifted_controls": controls(100_000, "reciprocity_count", shift=1),
    "simulation": simulation(5_000),
    "tau_leap": simulation(50_000, method="tau_leap", tau=0.01),
    "hyperevents": hyperevents,
    "hyperevent_simulation": set_simulation,
    "fit_test": afterwards(lambda fit, _: lr.gof_global(fit), LINEAR, 50_000),
    "auxiliary_test": afterwards(
        lambda fit, data: lr.gof_auxiliary(fit, "bs(c, df=4)", data), LINEAR, 50_000
    ),
    "comparison": afterwards(
        lambda _, data: lr.compare_models([LINEAR, "event ~ a * b"], data), LINEAR, 50_000
    ),
    "predict": afterwards(lambda fit, data: fit.predict(data), SMOOTH, 10_000),
    "save_and_load": afterwards(cases_mixture.reloaded, SMOOTH, 10_000),
    "plot": afterwards(lambda fit, _: cases_mixture.drawn(fit.plot()), SMOOTH, 10_000),
}
CASES = {
    "rem_clogit_small": fitting(LINEAR, 200, 4, backend="clogit"),
    "rem_clogit_large": fitting(LINEAR, 200_000, 6, backend="clogit"),
    "rem_gam_small": fitting(SMOOTH, 1_000, 2, time="time"),
    "rem_gam_large": fitting(SMOOTH, 20_000, 6, time="time"),
}
for name, case in FEATURES.items():
    CASES |= {f"rem_{name}_small": smaller(case), f"rem_{name}": case}
