"""nonlinear(x): what a restricted cubic spline adds to the straight line in x."""

from typing import Any

import numpy as np
from formulaic.utils.stateful_transforms import stateful_transform

from longmix.errors import LongmixError
from longmix.parameters import Floats


@stateful_transform  # type: ignore[untyped-decorator, misc, unused-ignore]
def nonlinear(data: Any, knots: int = 4, _state: Any = None) -> dict[int, Floats]:
    """knots - 2 columns, straight beyond the outer knots, which are Harrell's quantiles.

    Where ties make two of them equal, they are quantiles of the distinct values.
    """
    x = np.asarray(data, dtype=float)
    if "knots" not in _state:
        distinct = np.unique(x)
        if not (isinstance(knots, int) and 3 <= knots <= min(len(distinct), 20)):
            raise LongmixError(
                f"nonlinear() cannot have knots={knots!r} on {len(distinct):,} distinct values. "
                "Give a whole number from 3 to 20, and no more than there are values."
            )
        outer = 0.1 if knots == 3 else 0.05 if knots < 7 else 0.025
        shares = np.linspace(outer, 1 - outer, knots)
        at = np.quantile(x, shares)
        _state["knots"] = (at if np.diff(at).all() else np.quantile(distinct, shares)).tolist()
    at = np.array(_state["knots"])
    cubes = np.maximum(x - at[:, None], 0) ** 3 / (at[-1] - at[0]) ** 2
    slopes = (at[-1] - at[:-2, None]) / (at[-1] - at[-2])
    return dict(enumerate(cubes[:-2] - slopes * cubes[-2] + (slopes - 1) * cubes[-1], 1))
