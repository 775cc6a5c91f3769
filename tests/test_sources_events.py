"""The ways in which users of amorem hold their data, and its controls at shifted times."""

import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import longmix_rem as lr
from longmix import LongmixError, LongmixWarning


def test_every_layout_gives_the_logistic_regression_on_differences():
    long = lr.simulate_relational_events(
        300, 12, effects={"reciprocity_count": 0.3}, n_controls=1, seed=1
    ).rename(columns={"reciprocity_count": "x"})
    d = long.x.to_numpy()[::2] - long.x.to_numpy()[1::2]
    wanted = optimize.brentq(lambda b: d @ special.expit(-b * d), -3, 3)
    wide = lr.widen_case_control(long)
    eventnet = pd.DataFrame({"IS_OBSERVED": long.event, "SOURCE": long.sender, "x": long.x})
    fits = [
        lr.rem("~ x", wide),
        lr.rem("ignored ~ x", wide[["x_ev", "x_nv"]], gam_method="REML"),
        lr.rem("~ x", wide.assign(x=d, d_x=0.0)),
        lr.rem("~ x", eventnet),
        lr.rem("~ x", eventnet, case="IS_OBSERVED", backend="clogit"),
        lr.rem("event ~ x", long.sample(frac=1, random_state=0), backend="clogit"),
    ]
    assert [fit.coef["x"] for fit in fits] == pytest.approx([wanted] * len(fits), abs=1e-6)


def test_every_layout_gives_the_same_random_effects():
    logits = np.linspace(-1, 1, 8)[:, None] + np.zeros(8)
    long = lr.simulate_relational_events(300, 8, dyad_logits=logits, n_controls=1, seed=1)
    wide = lr.widen_case_control(long)
    mixed = wide.assign(sender_ev=wide.sender_ev.astype(str), sender_nv=wide.sender_nv * 1.0)
    eventnet = pd.DataFrame({"IS_OBSERVED": long.event, "SOURCE": long.sender})
    first, *others = (lr.rem("~ re(sender)", own) for own in (long, wide, mixed, eventnet))
    assert np.corrcoef(first.effect("re(sender)").estimate, logits[:, 0])[0, 1] > 0.8
    assert [fit.loglik for fit in others] == pytest.approx([first.loglik] * 3)
    floats = long.assign(sender=long.sender * 1.0)
    np.testing.assert_allclose(others[1].predict(floats), first.fitted, atol=1e-6)
    with pytest.raises(LongmixError, match="control's own values"):
        lr.rem("~ re(g)", wide.assign(g=wide.sender_ev))
    with pytest.raises(LongmixError, match="cancels"):
        lr.rem("~ re(sender)", wide.assign(sender_nv=wide.sender_ev))


def test_reml_takes_over_where_gcv_has_not_penalized_a_random_term():
    logits = np.array([-50, -50, 0, 0, 1, 2.0])[:, None] + np.zeros(6)
    data = lr.simulate_relational_events(300, 6, dyad_logits=logits, n_controls=5, seed=1)
    with pytest.warns(LongmixWarning, match="hardly penalized"):
        named = lr.rem("event ~ re(sender)", data, gam_method="GCV")
    with pytest.warns(LongmixWarning, match="Fitted with gam_method='REML'"):
        default = lr.rem("event ~ re(sender)", data)
    reml = lr.rem("event ~ re(sender)", data, gam_method="REML")
    assert default.smooths.equals(reml.smooths)
    assert default.smooths["sd"].item() < 5 < named.smooths["sd"].item()
    assert "by REML" in default.summary()


@pytest.mark.parametrize(
    ("name", "head", "line", "columns"),
    [
        ("snap.txt.gz", "", "{} {} {}\n", ["sender", "receiver", "time"]),
        ("a.edges", "% asym\n% 40 6\n", "{} {}  1\t{}\n", ["sender", "receiver", "weight", "time"]),
    ],
)
def test_published_edge_lists_load_as_documented(name, head, line, columns, tmp_path):
    log = lr.simulate_relational_events(40, 6, seed=0)[["sender", "receiver"]]
    log["time"] = 1_082_040_961 + 60 * (log.index // 2)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "wt") as file:
        file.write(head + "".join(line.format(*row) for row in log.to_numpy()))
    read = pd.read_csv(tmp_path / name, sep=r"\s+", comment="%", names=columns)
    wanted, found = (lr.case_control(own, "recency", seed=0) for own in (log, read))
    pd.testing.assert_frame_equal(found[wanted.columns], wanted)


@pytest.mark.slow
@pytest.mark.parametrize("statistic", ["reciprocity_binary", "inertia_binary"])
def test_shifted_controls_give_centred_estimates(statistic):
    weather = pd.DataFrame({"time": np.arange(0, 10, 0.25)})
    weather["warmth"] = np.sin(2 * weather.time)
    truth, errors = pd.Series({"warmth": 0.8, statistic: 1.0}), []
    for seed in range(200):
        shared = {"global_covariates": weather, "seed": seed}
        log = lr.simulate_relational_events(
            None, 25, effects=dict(truth), horizon=10, baseline_rate=0.05, **shared
        )
        data = lr.case_control(log[["sender", "receiver", "time"]], [statistic], **shared)
        fit = lr.rem(f"event ~ warmth + {statistic}", data, backend="clogit")
        errors.append((fit.coef - truth) / fit.se)
    bias, covered = np.mean(errors, axis=0), np.mean(np.abs(errors) < 1.96, axis=0)
    print(statistic, "bias in standard errors", bias, "coverage", covered)
    assert np.abs(bias).max() < 0.25
    assert covered.min() > 0.9
