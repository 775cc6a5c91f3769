"""Timing cases for generalized models. Each call fits, and takes standard errors."""

import numpy as np

import longmix


def case(subjects, family, terms, approximation="laplace", *, scale, diagnose=False, **truth):
    data = longmix.simulate_panel(
        max(20, round(subjects * scale)), 8, family=family, dropout=0.05, seed=1, **truth
    )
    rng = np.random.default_rng(2)
    data["item"] = rng.integers(0, 100, len(data))

    def run():
        formula = f"y ~ time + treated + x + {terms}"
        fit = longmix.fit(formula, data, family=family, approximation=approximation)
        return longmix.diagnose_approximation(fit) if diagnose else fit.se

    return run


def prepare(*args, **options):
    return lambda scale: case(*args, scale=scale, **options)


INTERCEPT = {"intercept_sd": 1.0}
SLOPE = {"intercept_sd": 1.0, "slope_sd": 0.2}
SERIAL = {"structure": "ar1", "sd": 0.6}


def comparison(subjects):
    def prepare(scale):
        size = max(20, round(subjects * scale))
        data = longmix.simulate_panel(size, 8, family="poisson", seed=1, **INTERCEPT)
        return lambda: longmix.compare_approximations("y ~ x + (1 | id)", data, family="poisson")

    return prepare


CASES = {
    "binary_small": prepare(30, "binomial", "(1 | id)", **INTERCEPT),
    "binary_slope": prepare(25_000, "binomial", "(1 + time | id)", **SLOPE),
    "binary_crossed": prepare(4_000, "binomial", "(1 | id) + (1 | item)", **INTERCEPT),
    "negative_binomial": prepare(10_000, "negative_binomial", "(1 | id)", **INTERCEPT),
    "gamma_slope": prepare(10_000, "gamma", "(1 + time | id)", **SLOPE),
    "poisson_latent_ar1": prepare(10_000, "poisson", "ar1(time | id)", **SERIAL),
    "agq_intercept": prepare(8_000, "binomial", "(1 | id)", "agq(nodes=15)", **INTERCEPT),
    "agq_slope": prepare(1_500, "poisson", "(1 + time | id)", "agq", **SLOPE),
    "saddlepoint": prepare(5_000, "gamma", "(1 | id)", "saddlepoint", **INTERCEPT),
    "variational_ar1": prepare(2_000, "poisson", "ar1(time | id)", "variational", **SERIAL),
    "pql": prepare(5_000, "binomial", "(1 | id)", "pql", **INTERCEPT),
    "diagnose_by_sampling": prepare(300, "poisson", "ar1(time | id)", diagnose=True, **SERIAL),
    "exponential": prepare(10_000, "exponential", "(1 | id)", **INTERCEPT),
    "negative_binomial_ar1": prepare(5_000, "negative_binomial", "ar1(time | id)", **SERIAL),
    "gamma_ar1": prepare(5_000, "gamma", "(1 | id) + ar1(time | id)", **SERIAL, **INTERCEPT),
    "gamma_ar1_small": prepare(40, "gamma", "(1 | id) + ar1(time | id)", **SERIAL, **INTERCEPT),
    "compare_approximations": comparison(2_000),
    "compare_approximations_small": comparison(30),
    **{
        f"{name}_small": prepare(30, "poisson", "(1 | id)", name, **INTERCEPT)
        for name in ("agq", "saddlepoint", "variational", "pql")
    },
}
