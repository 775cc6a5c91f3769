"""A parallel map whose result depends on its seed alone."""

import collections
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np
lazy import joblib
lazy from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

from longmix import LongmixError, LongmixWarning, registry
from longmix.errors import filtered
from longmix.solver import single_threaded_blas, single_threaded_kernels
from longmix_resampling._arguments import Seed, generator, is_count

FAILURES = (LongmixError, np.linalg.LinAlgError, FloatingPointError)
QUIET_SECONDS = 2.0  # before the progress bar shows

_forks: list[None] = []
"""One for each fork that led to this process."""
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


@attrs.frozen(eq=False)
class Outcomes[Value]:
    """What each task gave, by its position among the items."""

    values: Mapping[int, Value]
    failures: Mapping[int, str]
    """Why each of the others failed."""

    def __len__(self) -> int:
        return len(self.values) + len(self.failures)

    @property
    def successes(self) -> list[Value]:
        return list(self.values.values())

    def describe(self, noun: str = "refits") -> str:
        """A sentence on the failures, or nothing where there are none."""
        if not self.failures:
            return ""
        reason, count = collections.Counter(self.failures.values()).most_common(1)[0]
        share = "The reason" if count == len(self.failures) else f"The reason in {count:,}"
        return f"{len(self.failures):,} of {len(self):,} {noun} failed. {share}: {reason}"

    def warn(self, noun: str = "refits") -> None:
        """Warn of any failures, and refuse if nothing succeeded."""
        if self.failures and not self.values:
            raise LongmixError(self.describe(noun))
        if self.failures:
            warnings.warn(self.describe(noun), LongmixWarning, stacklevel=3)

    def complete(self, noun: str = "refits") -> list[Value]:
        """Every value, or a refusal if any task failed."""
        if self.failures:
            raise LongmixError(self.describe(noun))
        return self.successes


def _attempt[Item, Value](
    function: Callable[[Item, np.random.Generator], Value],
    item: Item,
    rng: np.random.Generator,
    plugins: registry.Selection,
    shared: bool,
) -> tuple[bool, Any]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(plugins.applied())
        stack.enter_context(single_threaded_blas())
        stack.enter_context(filtered("ignore"))
        stack.enter_context(joblib.parallel_config("sequential"))  # maps within a task
        if shared:
            stack.enter_context(single_threaded_kernels())
        try:
            return True, function(item, rng)
        except FAILURES as error:
            return False, str(error)


def seeded_map[Item, Value](
    function: Callable[[Item, np.random.Generator], Value],
    items: Iterable[Item],
    *,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
    label: str = "Refits",
) -> Outcomes[Value]:
    """Call `function(item, rng)` for each item, with a random stream of its own.

    A task fails by raising a LongmixError or a numerical error; any other error stops the map.
    A task's LongmixWarnings are not shown: it reads `fit.converged` and `fit.warnings` itself.

    Args:
        function: must not change what it shares with other tasks.
        items: one for each task.
        seed: the same seed gives the same result on any workers.
        n_jobs: how many workers, -1 for all cores. By default `joblib.parallel_config` decides,
            which also chooses the backend; without that there is one.
        progress: whether a bar appears on standard error once the work has taken two seconds.
        label: of that bar.
    """
    if n_jobs is not None and not (is_count(n_jobs) and n_jobs):
        raise LongmixError(f"n_jobs={n_jobs!r} is not valid. Give a count, or -1 for all cores.")
    tasks = list(items)
    streams = generator(seed).spawn(len(tasks))
    backend = joblib.parallel.get_active_backend()[0]
    form = "generator" if backend.supports_return_generator else "list"
    # A forked child inherits its parent's pool without the workers, and would wait for ever.
    orphaned = _forks and isinstance(backend, joblib.parallel.LokyBackend)
    with joblib.parallel_config("threading") if orphaned else contextlib.nullcontext():
        parallel = joblib.Parallel(n_jobs=n_jobs, return_as=form)
        plugins, shared = registry.Selection(), joblib.effective_n_jobs(n_jobs) > 1
    with single_threaded_blas():  # once, where each task would set and lift it
        # A task carries its item. Given as an argument, a large one would be stored on a single
        # Dask worker, and be lost with it.
        running = parallel(
            joblib.delayed(functools.partial(_attempt, function, item, rng, plugins, shared))()
            for item, rng in zip(tasks, streams, strict=True)
        )
        results = list(
            tqdm(running, label, len(tasks), leave=False, disable=not progress, delay=QUIET_SECONDS)
        )
    return Outcomes(
        {at: value for at, (succeeded, value) in enumerate(results) if succeeded},
        {at: reason for at, (succeeded, reason) in enumerate(results) if not succeeded},
    )
