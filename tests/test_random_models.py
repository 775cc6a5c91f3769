"""Seeded random models converge with the defaults, to the best optimum that restarts find."""

import pytest

import longmix
from random_models import examine

# No noise is left; a covariance lacks two dimensions; a curve has a second optimum.
HARD = [143, 198, 221]


@pytest.mark.parametrize("seed", [*range(20), *HARD])
def test_a_random_model_reaches_its_best_optimum(seed):
    record = examine(seed)
    assert record["outcome"] == "best", record


@pytest.mark.parametrize("approximation", ["laplace", "pql"])
def test_repeated_rows_that_a_serial_term_matches_are_refused(approximation):
    options = {"structure": "ar1", "sd": 0.5, "family_parameters": {"shape": 20}, "seed": 1}
    data = longmix.simulate_panel(30, 5, family="gamma", **options).assign(w=3)
    with pytest.raises(longmix.LongmixError, match="no maximum: weights='w'"):
        longmix.fit(
            "y ~ ar1(time | id)", data, family="gamma", weights="w", approximation=approximation
        )
