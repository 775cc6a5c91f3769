"""Seeded random models, and a search by restarts for a better optimum than the default fit's.

    python tests/random_models.py 0 1000 build/random-models.jsonl

fits the seeds that the file does not hold yet, and prints what the file then shows.
"""

import collections
import json
import sys
import time
import traceback
import warnings
from pathlib import Path

import attrs
import numpy as np

import longmix
from longmix.optimize import descend
from longmix.solver import single_threaded_blas

RESTARTS = 4
FURTHER_SHARE = 0.15
MARGIN = 1e-3  # of log-likelihood, by which a restart must be better

FAMILIES = {
    **{"gaussian": 45, "binomial": 13, "poisson": 12, "negative_binomial": 8, "gamma": 8},
    **{"exponential": 3, "censored": 8, "t": 3},
}
FURTHER = {
    **{"beta": 2, "beta_binomial": 2, "negative_binomial_linear": 2, "tweedie": 2, "ordinal": 3},
    **{"zero_inflated_poisson": 2, "zero_inflated_negative_binomial": 1},
    **{"hurdle_poisson": 1, "hurdle_negative_binomial": 1},
}
OTHER_LINKS = {
    **{"gaussian": ["log"], "binomial": ["probit", "cloglog"], "poisson": ["sqrt", "identity"]},
    **{"negative_binomial": ["sqrt"], "gamma": ["inverse", "identity"]},
    **{"ordinal": ["probit", "cloglog"], "beta": ["probit"]},
}
# On the link scale: the intercept, and the size of effects that keep the means valid.
BOUNDED = {"identity": (15.0, 1.2), "sqrt": (4.0, 0.3), "inverse": (1.0, 0.06)}
RANDOM = {
    **{"": 20, "(1 | id)": 35, "(1 + time | id)": 17, "(1 + time || id)": 6},
    **{"(1 + time + x | id)": 4, "(1 | site/id)": 9, "(1 | id) + (1 | item)": 9},
}
STRUCTURES = {
    **{"ar1": 6, "ou": 3, "expou": 1, "ar": 2, "arma11": 2, "cs": 1, "toeplitz": 1},
    **{"antedependence": 1, "unstructured": 2},
}
CONTINUOUS = ("ou", "expou", "matern32", "matern52")
SATURATED = ("cs", "toeplitz", "unstructured")  # these hold a random intercept already


@attrs.frozen(eq=False)
class Case:
    formula: str
    data: object
    options: dict

    def fit(self):
        with warnings.catch_warnings(action="ignore", category=longmix.LongmixWarning):
            return longmix.fit(self.formula, self.data, **self.options)


def pick(rng, weights):
    shares = np.array([*weights.values()])
    return [*weights][rng.choice(len(shares), p=shares / shares.sum())]


def case(seed):
    """The model is the one that made the data, except that each latent term may be absent."""
    rng = np.random.default_rng([11, seed])

    def chance(share):
        return rng.random() < share

    family, other = pick(rng, FAMILIES), np.random.default_rng([13, seed])
    family = pick(other, FURTHER) if other.random() < FURTHER_SHARE else family
    censored, family = family == "censored", family.replace("censored", "gaussian")
    link = None
    if family in OTHER_LINKS and not censored and chance(0.04 if family == "gaussian" else 0.2):
        link = str(rng.choice(OTHER_LINKS[family]))
    linear = family == "gaussian" and link is None
    structure = pick(rng, STRUCTURES) if chance(0.6 if linear and not censored else 0.3) else None
    if structure == "ou" and other.random() < 0.4:
        structure = str(other.choice(["matern32", "matern52"]))
    structure, random = None if family == "t" else structure, pick(rng, RANDOM)
    if structure in SATURATED or (structure and censored and "item" in random):
        random = ""
    subjects = int(np.exp(rng.uniform(np.log(12), np.log(60 if censored else 150))))
    visits = int(rng.integers(4, 7 if structure in (*SATURATED, "antedependence") else 11))
    dropout, missing = rng.choice([0, 0.05, 0.15]), rng.choice([0, 0.1, 0.3])
    if structure in ("unstructured", "toeplitz"):  # few complete subjects leave no maximum
        visits = min(visits, 5 if linear else 4) if structure == "unstructured" else visits
        complete = ((1 - dropout) * (1 - missing)) ** (visits - 1)
        subjects = max(subjects, int(6 * visits / complete))

    centre, size = BOUNDED.get(link, (rng.uniform(-1, 1) + (family != "binomial"), 0.6))
    if linear or family == "t":
        size = 10 ** rng.uniform(-0.7, 0.7)
    elif link == "log":
        centre, size = centre + 1, 0.3

    def sd(present):
        return size * rng.uniform(0.2, 1.2) if present and chance(0.85) else 0.0

    nugget = bool(linear and structure in ("ar1", "ou", "expou") and chance(0.3))
    totals = int(rng.integers(2, 30)) if family == "binomial" and chance(0.5) else None
    totals = int(other.integers(3, 30)) if family == "beta_binomial" else totals
    own = {
        "negative_binomial": {"theta": 10 ** rng.uniform(-0.2, 1.5)},
        "gamma": {"shape": 10 ** rng.uniform(0, 1.5)},
        "gaussian": None if linear else {"dispersion": 0.5},
        "t": {"dispersion": 1.0, "df": rng.uniform(3, 10)},
    }.get(family) or _further_parameters(other, family)
    data = longmix.simulate_panel(
        subjects,
        visits,
        structure=structure,
        sd=1.0 if linear else sd(structure),
        nugget_sd=rng.uniform(0.2, 1) * nugget,
        intercept_sd=sd(random),
        slope_sd=sd("time" in random) / visits,
        correlation=rng.uniform(-0.8, 0.8) * ("||" not in random),
        coef={"Intercept": centre, "time": size / visits / 2, "treated": -size / 2, "x": size / 2},
        jitter=0.9 * (structure in CONTINUOUS and chance(0.7)),
        dropout=dropout,
        missing=missing,
        seed=rng,
    )
    data["site"], data["item"] = data["id"] // 4, rng.integers(0, 12, len(data))
    eta = data["y"].to_numpy().copy()
    for name, present in {"site": "site" in random, "item": "item" in random}.items():
        eta += sd(present) * rng.standard_normal(subjects + 12)[data[name]]
    eta += sd("x |" in random) / 2 * rng.standard_normal(subjects)[data["id"]] * data["x"].array
    smooth = not (censored and structure) and chance(0.08)
    if smooth:
        eta += sd(True) * np.sin(2 * data["x"].to_numpy())
    if link in BOUNDED:
        eta = np.maximum(eta, centre / 10)
    data["y"] = eta if linear else _draw(rng, family, link, eta, totals, own)

    options = {"family": family, "link": link}
    if family in ("gaussian", "gamma", "exponential", "t") and chance(0.4):
        data["y"] *= 10.0 ** rng.integers(-6, 7)
        if linear and chance(0.4):
            data["y"] += 1e4 * data["y"].std()
    if chance(0.3):
        data["x"] = (data["x"] + rng.choice([0, 100])) * 10.0 ** rng.integers(-6, 7)
    if chance(0.15) and "||" not in random:
        data["time"] += 2000
    if chance(0.1):
        data["w"], options["weights"] = rng.integers(0, 4, len(data)), "w"
        # Except in a Gaussian model a weight repeats a row, which a latent term may match exactly.
        if family != "gaussian" and (structure or family == "t"):
            data["w"] = data["w"].clip(upper=1)
    if linear and not censored and chance(0.3):
        options["method"] = "ml"
    if family in ("gaussian", "gamma", "negative_binomial") and chance(0.07):
        options["dispersion"] = "~ treated"
    if not linear and family != "t" and chance(0.25):
        able = ["saddlepoint", "pql"] * (family not in FURTHER)
        able += ["variational"] * (link not in BOUNDED)
        single = random.count("|") - ("||" in random) == 1 and "/" not in random
        options["approximation"] = str(
            rng.choice(able + ["agq"] * 3 * bool(single and not structure and not smooth))
        )

    if "zero_odds" in own and other.random() < 0.3:
        options["zero_inflation"] = "~ treated"

    left = "y"
    if totals:
        left, data["n"] = "binomial(y, n)", totals
    if censored:
        limit = data["y"].quantile(rng.uniform(0.05, 0.4))
        left, data["below"] = "censored(y, left=below)", data["y"] < limit
        data["y"] = data["y"].clip(lower=limit)
    serial = ""
    if structure:
        more = ", p=2" * (structure == "ar") + ", nugget=True" * nugget
        if linear and structure in ("ar1", "cs") and not nugget and chance(0.3):
            more += str(rng.choice([", heterogeneous=True", ", group=treated"]))
        serial = f"{structure}(time | id{more})"
    if chance(0.3):
        data.loc[rng.random(len(data)) < 0.05, "x"] = np.nan
    if chance(0.5):
        data = data.sample(frac=1, random_state=rng).assign(id=lambda d: "s" + d["id"].astype(str))
    terms = ["time", "treated", "s(x, k=6)" if smooth else "x", random, serial]
    return Case(f"{left} ~ {' + '.join(filter(None, terms))}", data, options)


def _further_parameters(rng, family):
    size, zeros = 10 ** rng.uniform(0, 1.3), {"zero_odds": 10 ** rng.uniform(-1.3, 0)}
    return {
        "beta": {"precision": 3 * size},
        "beta_binomial": {"precision": 3 * size},
        "negative_binomial_linear": {"phi": size / 5},
        "tweedie": {"phi": size / 8, "power": rng.uniform(1.15, 1.85)},
        "ordinal": {"thresholds": np.linspace(-0.5, 2, rng.integers(2, 6))},
        **dict.fromkeys(["zero_inflated_poisson", "hurdle_poisson"], zeros),
        "zero_inflated_negative_binomial": zeros | {"theta": size},
        "hurdle_negative_binomial": zeros | {"theta": size},
    }.get(family, {})


def _draw(rng, family, link, eta, totals, arguments):
    law = longmix.registry.resolve("family", family)[1]
    law = attrs.evolve(law, link=link or law.links[0])
    if totals:
        return np.rint(totals * law.sample(rng, eta, totals=totals, **arguments))
    values = law.sample(rng, eta, **arguments)
    return values.clip(1e-9, 1 - 1e-9) if family == "beta" else values


def shortfall(fit, seed):
    """By how much restarts raise the log-likelihood: from each of the objective's own starts, and
    from random points about them and about the estimates. Points where Laplace's approximation
    has broken down do not count: their values are not the likelihood's.
    """
    rng, objective = np.random.default_rng([12, seed]), fit.engine.objective(fit.design)
    starts = [*objective.starts()]
    while objective.refine(objective.evaluate(fit.coordinates)):
        pass
    for restart in range(RESTARTS):
        centre = (starts[0], fit.coordinates)[restart % 2]
        starts.append(centre + rng.choice([0.3, 1.0]) * rng.standard_normal(len(centre)))
    best = objective.evaluate(fit.coordinates)
    for x in starts:
        if (point := objective.evaluate(x)) is not None:
            found = descend(objective, point, 25).point
            if found.value < best.value - MARGIN:  # it may be on its way to a breakdown
                found = descend(objective, found).point
            if not objective.spurious(found):
                best = min(best, found, key=lambda point: point.value)
    while objective.refine(best):  # a gain may be the error of a rule that is too coarse there
        best = objective.evaluate(best.x)
    return (objective.evaluate(fit.coordinates).value - best.value) / 2


def examine(seed):
    model = case(seed)
    record = {"seed": seed, "formula": model.formula, "rows": len(model.data)}
    record |= {key: value for key, value in model.options.items() if value}
    began = time.process_time()
    try:
        fit = model.fit()
        str(fit.summary())
    except longmix.LongmixError as error:
        return record | {"outcome": "refused", "message": str(error)}
    record |= {"seconds": time.process_time() - began, "warnings": [*fit.warnings]}
    record |= {"stand_in": fit.approximation} if fit.replaced else {}
    if not fit.converged:
        return record | {"outcome": "not converged"}
    if fit.se.drop("Intercept").isna().any() and not fit.warnings:
        return record | {"outcome": "no errors"}
    if np.isfinite(fit.loglik):  # PQL has no likelihood to compare
        with single_threaded_blas():
            record["shortfall"] = shortfall(fit, seed)
    return record | {"outcome": "below" if record.get("shortfall", 0) > MARGIN else "best"}


def main(first, last, path):
    def records():
        return [json.loads(line) for line in path.read_text().splitlines()]

    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    for seed in sorted({*range(first, last)} - {record["seed"] for record in records()}):
        try:
            record = examine(seed)
        except Exception:
            record = {"seed": seed, "outcome": "crashed", "message": traceback.format_exc()}
        with path.open("a") as file:
            print(json.dumps(record), file=file)
    print(dict(collections.Counter(record["outcome"] for record in records())))
    for record in records():
        if record["outcome"] != "best":
            print(record)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
