"""`Fit.plot`: the kinds of plot by name."""

import inspect
from collections.abc import Callable
from typing import Any

from longmix import Fit, LongmixError
from longmix_report import _choices, _correlation, _curves, _levels, _residuals, _trajectories
from longmix_resampling import one_of

KINDS: dict[str, Callable[..., Any]] = {
    "residuals": _residuals.residuals,
    "correlation": _correlation.correlation,
    "trajectories": _trajectories.trajectories,
    "subjects": _trajectories.subject_panels,
    "random_effects": _levels.random_effects,
    "influence": _levels.influence,
    "smooths": _curves.smooths,
    "means": _curves.means,
    "path": _choices.path,
}


def plot(fit: Fit, kind: str = "residuals", *args: Any, **options: Any) -> Any:
    """Draw one kind of plot, and return its Axes, or an array of them where it has panels.

    `ax=` takes the same, or an empty Figure to fill. Without it pyplot makes a figure.
    """
    if not isinstance(fit, Fit):
        raise LongmixError(f"A plot needs a result of longmix.fit, not a {type(fit).__name__}.")
    draw = KINDS[one_of("kind", kind, tuple(KINDS))]
    signature = inspect.signature(draw)
    try:
        signature.bind(fit, *args, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:])
        raise LongmixError(
            f"The plot '{kind}' cannot be drawn: {error}. It takes {known}."
        ) from None
    return draw(fit, *args, **options)
