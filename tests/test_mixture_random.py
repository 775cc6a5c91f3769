"""Seeded random mixtures, over sizes, scales, missingness and options."""

import numpy as np
import pandas as pd
import pytest

from longmix_mixture import growth_mixture

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")

MISSED = 0.05  # of log-likelihood, below the best that a longer search finds
EFFECTS = ["(0 | id)", "(1 | id)", "(1 + t | id)", "(1 + t | id)", "(1 + t || id)"]


def random_mixture(seed):
    """A formula, its data, the options, and the true number of classes.

    One model in three has a class too many or too few.
    """
    rng = np.random.default_rng([7, seed])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    persons, visits = int(40 * 15 ** rng.random()), int(rng.integers(4, 9))
    true, outcomes, effects = pick(2, 2, 3, 3, 4), pick(1, 1, 1, 2), pick(*EFFECTS)
    serial = pick("", "", "", "", "", " + ar1(visit | id)", " + ou(t | id)")
    curved, tails = rng.random() < 0.2, pick(np.inf, np.inf, 5)
    age, member = rng.normal(size=persons), np.log(rng.dirichlet(np.full(true, 4.0)))
    odds = member + np.outer(age, rng.normal(0, 0.5, true)) + rng.gumbel(size=(persons, true))
    member, sex = odds.argmax(axis=1), rng.integers(2, size=persons)
    time = np.arange(visits) + pick(0, 0.3) * rng.uniform(-1, 1, (persons, visits))
    basis = np.stack([np.ones(time.shape), time / visits * 2, curved * (time / visits) ** 2])
    spread = 1 if tails == np.inf else np.sqrt(tails / rng.chisquare(tails, (persons, 1)))
    data = {"id": np.arange(persons).repeat(visits), "visit": np.tile(range(visits), persons)}
    data |= {"age": age.repeat(visits), "sex": np.array(["f", "m"])[sex].repeat(visits)}
    data["t"] = time.ravel() * (unit := pick(1, 1, 365.0, 0.01)) + pick(0, 0, 2000 * unit)
    names = ["y", "w"][:outcomes]
    for name in names:
        own = rng.normal(0, [0.8 * ("1" in effects), 0.4 * ("t" in effects), 0], (persons, 3))
        noise = rng.normal(0, rng.uniform(0.3, 1), time.shape)
        for visit in range(1, visits * bool(serial)):
            noise[:, visit] = 0.5 * noise[:, visit - 1] + 0.85 * noise[:, visit]
        means = rng.normal(0, rng.uniform(0.7, 2.5), (true, 3))[member]
        y = np.einsum("ik,kiv->iv", means, basis) + 0.5 * sex[:, None]
        y += spread * (np.einsum("ik,kiv->iv", own, basis) + noise)
        y[rng.random(y.shape) < pick(0, 0.1, 0.25)] = np.nan
        data[name] = (y.ravel() + pick(0, 1e3)) * 10.0 ** rng.integers(-5, 6)
    stays = (rng.random(time.shape) > pick(0, 0.1)).cumprod(axis=1).ravel() > 0
    data = pd.DataFrame(data)[stays].sample(frac=1, random_state=0)

    varying = pick((), (), (), ("residual",), ("random",), ("random", "residual"))
    options = {
        "classes": true + pick(0, 0, 0, 0, 1, -1 if true > 2 else 1),
        "distribution": pick("t", "t", "gaussian", "huber"),
        "varying": [part for part in varying if part != "random" or "1" in effects],
        "common": pick("~ sex", "~ sex", None),
        "membership": pick("~ age", None, None),
        "covariance": pick(None, "block") if outcomes > 1 and "1 | " in effects else None,
    }
    formula = f"{' + '.join(names)} ~ {'poly(t, 2)' if curved else 't'} + {effects}{serial}"
    return formula, data, options, true


def against_a_longer_search(seed, starts):
    """The default fit, and one from other starts that are all finished."""
    formula, data, options, _ = random_mixture(seed)
    engine = f"em(finish={starts})"
    mix = growth_mixture(formula, data, n_jobs=1, **options)
    assert "Criteria" in str(mix.summary())
    return mix, growth_mixture(formula, data, starts=starts, seed=5, engine=engine, **options)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_random_mixture(seed):
    mix, other = against_a_longer_search(seed, 4)
    assert mix.converged
    assert mix.loglik > other.loglik - MISSED


@pytest.mark.slow
def test_how_often_the_default_search_misses():
    rows = []
    for seed in range(120, 220):
        mix, other = against_a_longer_search(seed, 72)
        gap = other.loglik - mix.loglik if other.converged and "collapsed" not in other.flags else 0
        rows.append((mix.converged, gap, other.proportions.min() * other.n_persons))
    converged, gaps, smallest = np.transpose(rows)
    missed, real = gaps > MISSED, smallest >= 5
    print(
        f"of {len(rows)}, {converged.sum():.0f} converged and {missed.sum()} missed an optimum, by "
        f"{gaps[missed].round(2)}; {(missed & real).sum()} missed one with no class under 5 persons"
    )
    assert converged.mean() > 0.97
    assert (missed & real).mean() < 0.05
