"""Timing cases for growth mixtures."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import longmix
from longmix_mixture import growth_mixture, simulate_neuro_long

ONE = "Memory ~ Year + (1 + Year | ID)"
TWO = "Memory + Executive ~ Year + (1 + Year | ID)"
THREE = "Memory + Executive + Speed ~ Year + (1 + Year | ID)"


def study(persons, scale):
    return simulate_neuro_long(max(int(persons * scale), 100))


def fitting(formula, persons, **options):
    def prepare(scale):
        data = study(persons, scale)
        return lambda: growth_mixture(formula, data, 3, **options).se

    return prepare


def irregular(scale):
    rng, persons = np.random.default_rng(0), max(int(2000 * scale), 100)
    ids, visit = np.divmod(np.arange(persons * 5), 5)
    time, member = (
        visit + rng.uniform(-0.3, 0.3, len(ids)),
        rng.choice(3, persons, p=[0.5, 0.3, 0.2]),
    )
    level = (0.5 * rng.normal(size=persons) - member)[ids]
    slope = (0.1 * rng.normal(size=persons) - 0.5 * member)[ids]
    data = pd.DataFrame({"id": ids, "time": time, "y": rng.normal(level + slope * time, 0.4)})
    formula = "y ~ time + (1 + time | id)"
    return lambda: growth_mixture(formula, data, 3, distribution="gaussian", starts=10).se


def afterwards(call, formula=TWO, **options):
    def prepare(scale):
        data = study(400, scale)
        mix = growth_mixture(formula, data, 3, **options)
        return lambda: call(mix, data)

    return prepare


def comparison(scale):
    data = study(400, scale)
    return lambda: growth_mixture(ONE, data, range(1, 5), starts=8)


def drawn(axes):
    import matplotlib.pyplot as plt

    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    plt.close(figure)


def reloaded(mix, _):
    with tempfile.TemporaryDirectory() as folder:
        mix.save(path := Path(folder, "mix"))
        longmix.load(path)


def larger(prepare):
    return lambda scale: prepare(5 * scale)


CHAINS = {"starts": 6, "engine": "mcmc(chains=2, iterations=300)"}
FEATURES = {
    "two_outcomes": fitting(TWO, 400),
    "huber": fitting(ONE, 400, distribution="huber"),
    "no_effects": fitting("Memory ~ Year + I(Year**2) + (0 | ID)", 400),
    "varying": fitting(ONE, 400, varying=("random", "residual"), membership="~ Age", starts=10),
    "serial": fitting("Memory ~ Year + (1 | ID) + ar1(Year | ID)", 400),
    "comparison": comparison,
    "lasso": fitting(THREE, 400, starts=10, penalty="lasso(grouped=True)"),
    "lasso_folds": fitting(ONE, 400, starts=6, penalty="lasso(tune='cv')"),
    "mcmc": fitting(ONE, 400, **CHAINS),
    "bootstrap_test": afterwards(lambda mix, _: mix.bootstrap_test(3, n_jobs=1)),
    "bch": afterwards(lambda mix, data: mix.bch("Age", data)),
    "bch_bootstrap": afterwards(
        lambda mix, data: mix.bch("Age", data, errors="bootstrap", resamples=50)
    ),
    "classify": afterwards(lambda mix, data: mix.classify(data)),
    "predict": afterwards(lambda mix, data: mix.predict(data)),
    "simulate": afterwards(lambda mix, _: mix.simulate(0)),
    "save_and_load": afterwards(reloaded),
    "plot": afterwards(lambda mix, _: drawn(mix.plot())),
    "plot_chains": afterwards(lambda mix, _: drawn(mix.plot_chains()), ONE, **CHAINS),
}
CASES = {
    "mixture_small": fitting(ONE, 100),
    "mixture_irregular": irregular,
    "mixture_large": fitting(ONE, 8000, starts=10),
}
for name, case in FEATURES.items():
    CASES |= {f"mixture_{name}": case, f"mixture_{name}_large": larger(case)}
