"""A map with workers, in a child that was forked after its parent had used some."""

import multiprocessing
import sys

import pytest

from longmix_resampling import seeded_map


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux only")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_the_same_draws():
    def draws():
        return seeded_map(lambda _, rng: rng.random(), range(4), seed=1, n_jobs=2).successes

    expected = draws()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(draws() != expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
