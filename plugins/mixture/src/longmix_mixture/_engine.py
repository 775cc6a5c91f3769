"""The hook through which an engine estimates a mixture.

An engine is a frozen attrs class whose fields are its options. A plugin offers it with

    @longmix.hookimpl
    def longmix_register(registry):
        registry.add("name", TheEngine, kind=ENGINE_KIND)

and the entry point "mixture_engine.name". Users then write engine="name(option=1)".
"""

import abc

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.native import thread_count
from longmix.parameters import Floats
from longmix_mixture._likelihood import Likelihood

ENGINE_KIND = "mixture_engine"
SAME_OPTIMUM = 1e-3  # log-likelihoods this close count as one
MAX_REFITS = 1_000_000
WORTH_WORKERS = 4.0  # seconds of work, beside the one that processes take to start


def workers(n_jobs: int | None, likelihood: Likelihood, evaluations: float) -> int | None:
    """The user's `n_jobs`; by default every core, where the work repays starting processes."""
    width = likelihood.index.size
    seconds = evaluations * (3e-4 + 3e-9 * len(likelihood.y) * width)
    return thread_count() if n_jobs is None and seconds > WORTH_WORKERS else n_jobs


@attrs.frozen(eq=False)
class Shrinkage:
    """The penalty  sum_k rates[k] |A_k x|,  where A_k holds the rows of `matrix` in group k."""

    matrix: Floats
    group: NDArray[np.int64]
    rates: Floats

    def norms(self, values: Floats) -> Floats:
        """Of each group of `matrix @ x`."""
        return np.sqrt(np.bincount(self.group, values * values, len(self.rates)))

    def value(self, x: Floats) -> float:
        return float(self.rates @ self.norms(self.matrix @ x))


@attrs.frozen(eq=False)
class Task:
    """Maximize, or sample from, `likelihood` less `penalty`."""

    likelihood: Likelihood
    seed: int = 0
    """The only source of randomness: equal tasks give equal estimates, whatever `n_jobs` is."""
    starts: int = 1
    """How many starts to try, unless `start` is given."""
    start: Floats | None = None
    """Go from here to the nearest optimum, and keep its numbering of the classes."""
    penalty: Shrinkage | None = None
    """Comes with a `start`."""
    constraints: Floats | None = None
    """Keep `constraints @ x` at zero. Comes with a `start` that does, and without a penalty."""
    n_jobs: int | None = None
    """As the user gave it: see `workers`."""


@attrs.frozen(eq=False)
class Estimate:
    """An engine's answer. The classes may be in any order, but all draws in the same."""

    x: Floats
    """The optimum. Under a penalty, what it removes is zero up to rounding."""
    converged: bool
    iterations: int = 0
    start_logliks: Floats = attrs.field(factory=lambda: np.empty(0))
    """Where each start ended, the kept one first; NaN for those given up after a short run."""
    draws: Floats | None = None
    """A sampler's (chains, draws, size) after its warm-up."""


@attrs.frozen
class Engine(abc.ABC):
    """A way to estimate a mixture. An optimizer needs `fit` only; a sampler also `maximizer`.

    Starts, tuning, folds and bootstraps go to `maximizer`. A sampler then gets one task, whose
    `start` is that optimum, and returns it with its draws.
    """

    @property
    def maximizer(self) -> Engine:
        """The engine that finds optima for this one."""
        return self

    def refusal(self, task: Task) -> str | None:
        """Why it cannot do this task, or None if it can. `fit` gets no task that it refuses."""
        return None

    @abc.abstractmethod
    def fit(self, task: Task) -> Estimate:
        """Do the task. `task.likelihood.at(x)` gives the E step and the derivatives."""


def run(engine: Engine, task: Task) -> Estimate:
    """Give a task to an engine, which may refuse it."""
    if (reason := engine.refusal(task)) is not None:
        raise LongmixError(
            f"The engine {type(engine).__name__} cannot fit this mixture: {reason}. Change the "
            "model, or use engine='em'."
        )
    return engine.fit(task)
