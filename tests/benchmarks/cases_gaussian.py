"""Gaussian fits with their summaries: every structure, and tables of many shapes."""

import numpy as np
import pandas as pd

import longmix

MEAN = "y ~ time + treated + x"
STRUCTURES = ["ar1", "ou", "ar", "arma11", "cs", "toeplitz", "unstructured", "antedependence"]


def panel(terms, subjects, visits, change=lambda data: data, **options):
    def prepare(scale):
        longer = visits > subjects
        shape = (subjects, round(visits * scale)) if longer else (round(subjects * scale), visits)
        data = longmix.simulate_panel(*shape, intercept_sd=1, missing=0.1, seed=7, **options)
        data = change(data)
        return lambda: longmix.fit(f"{MEAN} + {terms}", data).tidy()

    return prepare


def with_columns(count, sd=0.0):
    def change(data):
        rng = np.random.default_rng(7)
        more = rng.normal(size=(len(data), count))
        slopes = rng.normal(0, sd, (data.id.max() + 1, count))[data.id]
        data = data.assign(y=data.y + (more * slopes).sum(axis=1))
        return data.join(pd.DataFrame(more).add_prefix("z"))

    return change


def shuffled_text(data):
    return data.assign(id="patient-" + data.id.astype(str)).sample(frac=1, random_state=7)


def unbalanced(data):
    return data.assign(id=(data.id**0.5).astype(int))


def names(count):
    return " + ".join(f"z{j}" for j in range(count))


CASES = {
    **{
        structure: panel(f"{structure}(time | id)", 10_000, 8, structure=structure)
        for structure in STRUCTURES
    },
    **{
        f"{structure} small": panel(f"{structure}(time | id)", 40, 5, structure=structure)
        for structure in STRUCTURES
    },
    "small": panel("(1 + time | id)", 20, 8, slope_sd=0.3),
    "few long subjects": panel("(1 | id) + ar1(time | id)", 10, 10_000, structure="ar1"),
    "many short subjects": panel("(1 | id)", 100_000, 2),
    "irregular, with a nugget": panel(
        "(1 | id) + ou(time | id, nugget=True)", 5000, 20, structure="ou", jitter=0.9, nugget_sd=0.5
    ),
    "200 columns": panel(f"{names(200)} + (1 | id)", 2500, 8, with_columns(200)),
    "ten random effects": panel(f"({names(9)} | id)", 1000, 30, with_columns(9, 0.5)),
    "unbalanced groups": panel("(1 + x | id)", 20_000, 5, unbalanced),
    "text ids in shuffled rows": panel("(1 + time | id)", 20_000, 8, shuffled_text, slope_sd=0.3),
    "expou": panel("expou(time | id)", 10_000, 8, structure="ou", jitter=0.9),
    "unequal variances": panel("ar1(time | id, heterogeneous=True)", 10_000, 8, structure="ar1"),
}
