"""Seeded random models converge with the defaults, to the best optimum that restarts find."""

import numpy as np
import pytest

import longmix
from random_models import case, examine

HARD = {
    143: "no noise is left",
    198: "a covariance lacks two dimensions",
    640: "a correlation is at its limit under Genz's method",
    3256: "a series and a dispersion trade places along a ridge",
    3363: "a moving average has a second optimum at its limit",
    4704: "the Poisson limit is a second optimum",
    5661: "Laplace's approximation breaks down under the gamma's identity link",
    5746: "the densities are too sharp for a distant start to find their mode",
    6419: "a latent series alternates",
    7189: "one visit's variance is best at zero",
    7255: "a censored series has a second optimum",
    7962: "PQL needs many rounds",
    13196: "a precision grows until rounding would seem a gain",
    21342: "a weak latent series is best as an intercept",
    31921: "each pattern of the correlations' signs has an optimum",
    50772: "a faint series alternates beside a nugget",
    70442: "correlations beyond one at its limit leave the likelihood flat",
    70485: "a Tweedie's power near 1 has an optimum at each of many dispersions",
    80622: "rounding fakes a saddle where a precision has no limit",
    81589: "a censored series lies on a bent ridge",
    82160: "heavy tails and a small scale are a second optimum",
    84593: "PQL converges only from a later start",
    86416: "a series has vanished, but a faint one that alternates is better",
    100089: "a descent passes near a known optimum on its way to a better one",
    201075: "at irregular times only the closest rows are alike",
}


@pytest.mark.parametrize("seed", [*range(20), *HARD])
def test_a_random_model_reaches_its_best_optimum(seed):
    record = examine(seed)
    assert record["outcome"] == "best", record


@pytest.mark.parametrize("seed", [81522, 86555, 100718])
def test_a_search_that_cannot_end_is_reported_with_a_summary(seed):
    assert examine(seed)["outcome"] == "not converged"


def test_a_parameter_far_out_in_its_tail_is_reported_as_unbounded():
    fit = case(70485).fit()
    assert "limit of 'power'" in " ".join(fit.warnings)
    assert np.isnan(fit.solution.family_errors()["power"])


@pytest.mark.parametrize("approximation", ["laplace", "pql"])
def test_repeated_rows_that_a_serial_term_matches_are_refused(approximation):
    options = {"structure": "ar1", "sd": 0.5, "family_parameters": {"shape": 20}, "seed": 1}
    data = longmix.simulate_panel(30, 5, family="gamma", **options).assign(w=3)
    with pytest.raises(longmix.LongmixError, match="no maximum: weights='w'"):
        longmix.fit(
            "y ~ ar1(time | id)", data, family="gamma", weights="w", approximation=approximation
        )
