"""What the checks of every kind share."""

import contextlib
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from longmix import archive, registry
from longmix.results import Fit

Problems = Iterator[str]
"""Each says what is wrong and what to mend. Only the first is read, so later code may rely on the
earlier checks having passed.
"""

FAR = 5.0  # standard errors: a sound plugin is this far off once in a million comparisons


@attrs.frozen
class Kit:
    """The checks of one kind of plugin."""

    interface: type
    """The base class of its plugins."""
    problems: Callable[..., Problems]
    """Takes an instance, a random generator, and any further keywords that `check` was given."""


def close(got: Any, wanted: Any, tolerance: float = 1e-9) -> bool:
    """Whether the shapes agree, and the numbers within `tolerance` times 1 + their size."""
    return np.shape(got) == np.shape(wanted) and np.allclose(
        got, wanted, tolerance, tolerance, equal_nan=True
    )


def finite(values: Any, shape: tuple[int, ...]) -> bool:
    return values is not None and np.shape(values) == shape and bool(np.isfinite(values).all())


def far(estimate: Any, truth: Any, error: Any, bias: float = 0.0) -> bool:
    """Whether chance, and a bias of this share of the truth, cannot explain an estimate."""
    return not np.all(np.abs(estimate - truth) <= FAR * error + bias * np.abs(truth))


@contextlib.contextmanager
def temporary(kind: str, provider: Any) -> Iterator[str]:
    """Register a provider within a block, under a name that no other thread has."""
    name = f"checked_{uuid.uuid4().hex[:8]}"
    registry.add(name, provider, kind=kind)
    try:
        yield name
    finally:
        registry.remove(kind, name)


@contextlib.contextmanager
def registered(kind: str, plugin: Any) -> Iterator[str]:
    """A plugin's name. If its class is not installed, it has one within the block."""
    name = registry.resolve(kind, plugin, type(plugin))[0]
    if registry.exists(kind, name) and registry.get(kind, name) is type(plugin):
        yield name
    else:
        with temporary(kind, type(plugin)) as name:
            yield name


def reloaded(result: Any) -> Any:
    """A result after `save` and `longmix.load`."""
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder, "checked.longmix"))
        return archive.load(path)


def saving_problems(fit: Fit) -> Problems:
    back = reloaded(fit)
    same = type(back) is type(fit) or fit.design.model.penalty is not None
    for name in ("loglik", "coef", "fitted"):
        if not (same and close(getattr(back, name), getattr(fit, name), 1e-5)):
            yield (
                "a saved fit loads as another model. Keep every setting in a field that "
                "__init__ takes, and no state between calls"
            )
