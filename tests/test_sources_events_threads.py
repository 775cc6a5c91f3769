"""Event kernels hear Ctrl-C, and events and mixtures can be fitted in threads and forks."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import longmix_rem as lr
from longmix.native import ffi, lib
from longmix_mixture import growth_mixture, simulate_neuro_long

LOG = lr.simulate_relational_events(300, 8, seed=0)[["sender", "receiver", "time"]]
TEAMS = lr.simulate_hyperevents(200, 5, seed=0)[["senders", "receivers", "time"]]
DATA = lr.case_control(LOG, "transitivity_count", seed=0)
STRATA = lr.Strata(np.array([0, 4]), np.array([1, 1, 0, 0], np.int32))


def random_effects():
    return lr.rem("event ~ transitivity_count + re(sender)", DATA).scores


def mixture():
    data, engine = simulate_neuro_long(60), "mcmc(chains=1, iterations=20)"
    return growth_mixture("Memory ~ Year + (1 | ID)", data, starts=2, engine=engine).draws


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    ("module", "kernel", "output", "call"),
    [
        ("rem._statistics", "replay", -1, lambda: lr.endogenous_features(LOG, "cyclic_count")),
        ("rem._risk", "sample", -2, lambda: lr.case_control(LOG)),
        ("rem._strata", "likelihood", -4, lambda: STRATA.probabilities(np.ones(4))),
        ("rem._sets", "subsets", -2, lambda: lr.hyperedge_features(TEAMS, "activity")),
        ("rem._sets", "listed_subsets", -1, lambda: lr.hyperedge_features(TEAMS, "subrep_1")),
        ("rem_gam._likelihood", "levels", -3, random_effects),
    ],
)
def test_a_stopped_kernel_leaves_its_work_undone(module, kernel, output, call, monkeypatch):
    def stopped(_, function, *arguments):
        assert function is getattr(lib, f"lmx_rem_{kernel}")
        flag, values = ffi.new("int *"), []
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lib.lmx_watch, flag)
            for _ in range(2):
                arguments[output][0] = -7
                pool.submit(function, *arguments).result()
                values.append(arguments[output][0])
                lib.lmx_stop(flag)
        assert values[0] != values[1] == -7
        raise Stop

    monkeypatch.setattr(f"longmix_{module}.interruptible", stopped)
    with pytest.raises(Stop):
        call()


JOBS = [
    random_effects,
    mixture,
    lambda: lr.case_control(LOG, "cyclic_count", seed=0).to_numpy(),
    lambda: lr.rem("event ~ transitivity_count", DATA, backend="nn", epochs=9).scores,
]


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning", "ignore:.*fork:DeprecationWarning")
def test_threads_and_a_forked_child_give_the_same_results():
    def compare(found):
        for own, expected in zip(found, alone * 2, strict=False):
            np.testing.assert_allclose(own, expected, rtol=1e-9)

    alone = [job() for job in JOBS]
    with ThreadPoolExecutor(4) as pool:
        compare(list(pool.map(lambda job: job(), JOBS * 2)))
    if sys.platform == "linux":
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=lambda: compare([job() for job in JOBS]), daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0
