"""Seeded random event models, from the log to the fit, over sizes, scales and options."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import longmix_rem as lr
from longmix import LongmixError

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")

REFUSALS = "Separation by|cancels from|distinct values|constant within|No stratum has|No row has"


def random_events(seed):
    """A formula, its data, and the options."""
    rng = np.random.default_rng([8, seed])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    actors, events = int(5 * 10 ** rng.random()), int(40 * 25 ** rng.random())
    log = lr.simulate_relational_events(
        events,
        actors,
        effects={"reciprocity_binary": rng.normal(0.5), "distance": lambda x, t: -(x**2)},
        dyad_logits=rng.normal(0, pick(0, 0.7), (actors, 1)) + np.zeros(actors),
        dyad_covariates={"distance": (distance := rng.uniform(0, 1.5, (actors, actors)))},
        seed=rng,
    )[["sender", "receiver", "time"]]
    log["time"] = pick(log.time, log.time.rank() // 3) * 10.0 ** rng.integers(-4, 7)
    names = [str(name) for name in rng.choice(lr.supported_statistics(), 2, replace=False)]
    data = lr.case_control(
        log,
        names,
        n_controls=pick(1, 1, 4, 15),
        among=(among := pick("all", "all", "sender")),
        scope=pick("all", "all", "seen", "span"),
        shift=pick(None, None, None, 1),
        half_life=np.ptp(log.time) / 5 if "exp_decay" in " ".join(names) else None,
        seed=rng,
    )
    matrix = pd.DataFrame(distance * 10.0 ** rng.integers(-6, 7) + pick(0, 0, 1))
    data = lr.attach_static_covariates(data, dyad_covariates={"distance": matrix})
    data[names] = data[names].fillna(pick(0, 0, np.nan))
    data.loc[rng.random(len(data)) < pick(0, 0.1), "distance"] = np.nan
    data["stratum"] //= pick(1, 1, 1, 3)

    backend = pick("clogit", "clogit", "gam", "gam", "gam", "nn")
    terms, options = [*names, "distance"], {"backend": backend}
    if backend == "gam":
        terms[2] = f"{pick('nl', 'nl', 'tv', 'tvnl')}(distance)"
        terms[1] = pick(names[1], f"tv({names[1]})", f"nl({names[1]})")
        terms += pick([], ["re(receiver)"], ["re(receiver)", "re(sender)"][: 1 + (among == "all")])
        options |= {"time": "time", "gam_method": pick("GCV", "REML")}
    if backend == "nn":
        options |= {"architecture": pick("mlp", "additive_spline"), "batch_strata": pick(None, 64)}
    return "event ~ " + " + ".join(terms), data.sample(frac=1, random_state=0), options


def best_loglik(fit):
    """By SciPy from zero, on a plain softmax. Each stratum has one event."""
    strata, x = fit.design.strata, np.column_stack(fit.design.columns)
    x = x - np.repeat(x[strata.event == 1], strata.sizes, axis=0)
    x /= np.where(x.any(axis=0), np.abs(x).max(axis=0), 1)
    cells = np.arange(strata.sizes.max()) < strata.sizes[:, None]

    def loss(coef):
        scores = np.full(cells.shape, -np.inf)
        scores[cells] = x @ coef
        return special.logsumexp(scores, axis=1).sum(), special.softmax(scores, axis=1)[cells] @ x

    return -optimize.minimize(loss, np.zeros(x.shape[1]), jac=True).fun


def outcome(seed):
    """Whether it converged, or None where the data allow no finite estimate."""
    formula, data, options = random_events(seed)
    try:
        fit = lr.rem(formula, data, **options)
    except LongmixError as error:
        if not pd.Series(str(error)).str.contains(REFUSALS).item():
            raise
        return None
    assert np.isfinite(fit.aic)
    assert fit.converged or fit.warnings
    assert "Concordance" in str(fit.summary())
    assert fit.fitted.sum() == pytest.approx(fit.n_events)
    np.testing.assert_allclose(fit.predict(data[fit.fitted.notna()]), fit.fitted.dropna(), 0, 1e-6)
    if options["backend"] != "nn" and fit.converged and fit.n_events == fit.n_strata:
        assert fit.loglik > best_loglik(fit) - 1e-5
    return None if "Separation" in str(fit.warnings) else fit.converged


@pytest.mark.parametrize("seed", range(2, 10))
def test_a_random_event_model(seed):
    assert outcome(seed) in (True, None)


@pytest.mark.slow
def test_many_random_event_models():
    found = pd.Series([outcome(seed) for seed in range(300)]).value_counts(dropna=False)
    print(f"converged, not converged, without an estimate: {found.to_dict()}")
    assert found[True] > 20 * found.get(False, 0)
