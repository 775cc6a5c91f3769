"""The parametric bootstrap of the likelihood ratio between G - 1 and G classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs
import numpy as np

from longmix import LongmixError
from longmix.errors import check_count
from longmix.parameters import Floats
from longmix.solver import single_threaded_blas
from longmix_mixture._engine import MAX_REFITS, Task, run, workers
from longmix_resampling import Seed, generator, seeded_map

if TYPE_CHECKING:
    from longmix_mixture._mixture import Mixture

NULL_STARTS = 2  # beside the true parameters
BRIEF_STARTS = 4
WITHIN_REACH = 20.0  # far more than a full search adds to a brief one's statistic


@attrs.frozen(eq=False, repr=False)
class BootstrapTest:
    classes: int
    statistic: float
    """Twice the gain in log-likelihood over one class fewer."""
    null_loglik: float
    simulated: Floats
    """The statistic in each sample that could be fitted. One that is above the observed, or far
    below it, comes from a brief search.
    """
    failures: Mapping[int, str]
    """Why each of the others failed."""

    @property
    def p_value(self) -> float:
        return (1 + int((self.simulated >= self.statistic).sum())) / (1 + len(self.simulated))

    def __repr__(self) -> str:
        failed = f", {len(self.failures):,} more failed" if self.failures else ""
        return (
            f"Bootstrap likelihood-ratio test of {self.classes - 1} against {self.classes} "
            f"classes: statistic {self.statistic:.2f}, p = {self.p_value:.4f} "
            f"({len(self.simulated):,} samples{failed})"
        )


def bootstrap_test(mixture: Mixture, samples: int, seed: Seed, n_jobs: int | None) -> BootstrapTest:
    """Wherever that could decide a sample, the larger model is searched as hard as in the data: a
    weaker search would miss chance optima, and make the test liberal.
    """
    samples, rng = check_count("samples", samples, 1, MAX_REFITS), generator(seed)
    if mixture.classes == 1 or mixture.selection:
        raise LongmixError(
            "The bootstrap test compares an unpenalized mixture of two or more classes with one "
            "class fewer. Fit such a mixture first."
        )
    if "collapsed" in mixture.flags:
        raise LongmixError(f"The likelihood cannot be tested. {mixture.flags['collapsed']}")
    engine, starts, larger = mixture.engine.maximizer, mixture.starts, mixture.likelihood
    smaller = larger.evolve(classes=larger.classes - 1)
    with single_threaded_blas():
        null = run(engine, Task(smaller, int(rng.integers(2**63)), starts, n_jobs=n_jobs)).x
    null_loglik = smaller.evaluate(null).loglik
    observed = max(2 * (mixture.loglik - null_loglik), 0.0)

    def deviance(task: Task) -> float:
        x = run(engine, attrs.evolve(task, n_jobs=1)).x
        return np.inf if task.likelihood.collapsed(x) else -2 * task.likelihood.evaluate(x).loglik

    def statistic(_: int, rng: np.random.Generator) -> float:
        y, seed = smaller.simulate(null, rng), int(rng.integers(2**63))
        fewer, more = smaller.evolve(y=y), larger.evolve(y=y)
        base = min(deviance(Task(fewer, start=null)), deviance(Task(fewer, seed, NULL_STARTS)))
        gain = base - deviance(Task(more, seed, min(starts, BRIEF_STARTS)))
        if starts > BRIEF_STARTS and (gain == -np.inf or 0 < observed - gain < WITHIN_REACH):
            gain = max(gain, base - deviance(Task(more, seed, starts)))
        if not np.isfinite(gain):
            raise LongmixError("A residual variance collapsed. Share it between the classes.")
        return max(gain, 0.0)

    jobs = workers(n_jobs, larger, 10 * starts * samples)
    outcomes = seeded_map(statistic, range(samples), seed=rng, n_jobs=jobs, label="Bootstrap test")
    outcomes.warn("samples")
    simulated = np.array(outcomes.successes)
    return BootstrapTest(mixture.classes, observed, null_loglik, simulated, outcomes.failures)
