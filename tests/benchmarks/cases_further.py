"""Timing cases for Matern structures and further families. Each fits, and takes standard errors."""

from typing import NamedTuple

import numpy as np

import longmix

MEAN = "time + treated + x"


class Model(NamedTuple):
    options: dict
    truth: dict
    formula: str = f"y ~ {MEAN} + (1 | id)"


def _family(family, parameters, totals=None, **options):
    truth = {"family": family, "family_parameters": parameters, "intercept_sd": 0.6}
    left = "binomial(y, totals)" if totals else "y"
    truth |= {"totals": totals, "link": options.get("link")}
    return Model({"family": family, **options}, truth, f"{left} ~ {MEAN} + (1 | id)")


def _matern(name):
    truth = {"structure": name, "parameters": {"range": 2.5}, "nugget_sd": 0.5}
    return Model({"method": "ml"}, truth, f"y ~ {MEAN} + {name}(time | id, nugget=True)")


ZEROS, SPREAD, BY_X = {"zero_odds": 0.4}, {"theta": 3}, {"zero_inflation": "~ x"}
CUTS = {"thresholds": [-0.5, 0.5, 1.5, 2.5]}
MODELS = {
    "matern32": _matern("matern32"),
    "matern52": _matern("matern52"),
    "beta": _family("beta", {"precision": 10}),
    "beta_binomial": _family("beta_binomial", {"precision": 8}, totals=15),
    "negative_binomial_linear": _family("negative_binomial_linear", {"phi": 1.5}),
    "tweedie": _family("tweedie", {"phi": 1.5, "power": 1.4}),
    "zero_inflated_poisson": _family("zero_inflated_poisson", ZEROS, **BY_X),
    "zero_inflated_negative_binomial": _family(
        "zero_inflated_negative_binomial", ZEROS | SPREAD, **BY_X
    ),
    "hurdle_poisson": _family("hurdle_poisson", ZEROS, **BY_X),
    "hurdle_negative_binomial": _family("hurdle_negative_binomial", ZEROS | SPREAD, **BY_X),
    "ordinal_logit": _family("ordinal", CUTS),
    "ordinal_probit": _family("ordinal", CUTS, link="probit"),
    "ordinal_cloglog": _family("ordinal", CUTS, link="cloglog"),
    "ordinal_quadrature": _family("ordinal", CUTS, approximation="agq(nodes=9)"),
}


def panel(name, subjects):
    times = np.array([0, 0.5, 1.25, 2, 3, 4.5, 6, 8])
    return longmix.simulate_panel(subjects, times, dropout=0.03, seed=1, **MODELS[name].truth)


def prepare(name, subjects):
    def case(scale):
        data, model = panel(name, max(20, round(subjects * scale))), MODELS[name]
        return lambda: longmix.fit(model.formula, data, **model.options).se

    return case


CASES = {name: prepare(name, 5_000) for name in MODELS}
CASES |= {f"{name}_small": prepare(name, 40) for name in MODELS}
