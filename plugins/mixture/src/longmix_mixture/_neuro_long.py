"""A simulated study of cognitive decline, after the design of RobustLPA's `neuro_long`."""

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count
from longmix_resampling import Seed, generator, is_number

TESTS = ("Memory", "Executive", "Speed")
CLASSES = ("Stable", "Slow", "Fast")
SHARES = (0.55, 0.30, 0.15)
LEVELS = np.array([[53, 52, 50], [49, 48, 50], [45, 44, 50]])
SLOPES = np.array([[0, 0, -0.5], [-2, -1.5, -0.5], [-5, -4, -0.5]])
AGES, BIOMARKERS = np.array([64, 65.5, 68]), np.array([900, 840, 720])
VISITS = 6


def _effects(rng: np.random.Generator, persons: int) -> np.ndarray:
    """Each person's three intercepts and three slopes."""
    own, others = np.eye(3), 1 - np.eye(3)
    correlation = np.block([[own + 0.5 * others, 0.2 * own], [0.2 * own, own + 0.4 * others]])
    root = np.linalg.cholesky(correlation)
    return rng.standard_normal((persons, 6)) @ root.T * np.repeat([5.0, 0.4], 3)


def simulate_neuro_long(
    persons: int = 400, *, corrupted: float = 0.04, seed: Seed = 0
) -> pd.DataFrame:
    """Up to six annual visits with three tests, in a stable, a slow and a fast-declining class.

    Persons drop out more often after a low Memory score, miss visits and miss single tests. In a
    share `corrupted` of them one score is off by 25 to 40 points.

    Returns:
        A row for each visit: ID, Year, Memory, Executive, Speed, and each person's Age, Biomarker,
        true Class and Corrupted, the name of the test with the gross error or "none".
    """
    persons, rng = check_count("persons", persons, most=10_000_000), generator(seed)
    if not (is_number(corrupted) and 0 <= corrupted <= 1):
        raise LongmixError(f"corrupted={corrupted!r} is not valid. Give a share from 0 to 1.")
    member, effects = rng.choice(3, persons, p=SHARES), _effects(rng, persons)
    years = np.arange(VISITS)[:, None]
    levels, slopes = LEVELS[member] + effects[:, :3], SLOPES[member] + effects[:, 3:]
    scores = levels[:, None] + years * slopes[:, None]
    scores += rng.normal(0, 2.5, scores.shape)
    person, year = np.nonzero(rng.random((persons, VISITS)) < 0.05)
    scores[person, year, rng.integers(3, size=len(person))] = np.nan

    attended, enrolled = np.ones((persons, VISITS), bool), np.ones(persons, bool)
    last = np.nan_to_num(scores[:, 0, 0], nan=50.0)
    for visit in range(1, VISITS):
        enrolled &= rng.logistic(size=persons) > -3.2 + 0.12 * (50 - last)
        attended[:, visit] = enrolled & (rng.random(persons) >= 0.08)
        memory = scores[:, visit, 0]
        last = np.where(attended[:, visit] & ~np.isnan(memory), memory, last)

    hit = rng.choice(persons, round(corrupted * persons), replace=False)
    available = (attended[hit, :, None] & ~np.isnan(scores[hit])).reshape(len(hit), 3 * VISITS)
    year, test = np.divmod((rng.random(available.shape) * available).argmax(axis=1), 3)
    scores[hit, year, test] += rng.choice([-1, 1], len(hit)) * rng.uniform(25, 40, len(hit))
    error = np.full(persons, 3)
    error[hit] = test

    person, year = np.nonzero(attended)
    columns = {"ID": person + 1, "Year": year, **dict(zip(TESTS, scores[attended].T, strict=True))}
    return pd.DataFrame(columns).assign(
        Age=rng.normal(AGES[member], 7)[person],
        Biomarker=rng.normal(BIOMARKERS[member], 150)[person],
        Class=pd.Categorical.from_codes(member[person], CLASSES),
        Corrupted=pd.Categorical.from_codes(error[person], [*TESTS, "none"]),
    )
