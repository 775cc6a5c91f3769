"""censored(lower, upper), censored(y, left=below, right=above) and censored(text)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longmix import Family, Fit, LongmixError, registry
from longmix.design import Design
from longmix.errors import quoted
from longmix.interfaces import Response, ResponseTerm
from longmix.parameters import Floats
from longmix.spec import is_linear
from longmix.tables import Table
from longmix_censoring._completion import expected_values, whitened_draw
from longmix_censoring._family import Censored, law_for
from longmix_censoring._law import bounds
from longmix_censoring._reading import Reader
from longmix_censoring._separation import refuse_separation


class CensoredTerm(ResponseTerm):
    def read(
        self,
        table: Table,
        sources: Mapping[str, Sequence[str]],
        evaluate: Callable[[str, Table], Floats],
    ) -> dict[str, Floats]:
        lower, upper = Reader(table, sources, evaluate).bounds()
        return {
            "lower": np.where(np.isnan(lower), -np.inf, lower),
            "upper": np.where(np.isnan(upper), np.inf, upper),
        }

    def response(
        self, lower: Floats, upper: Any = None, left: Any = None, right: Any = None
    ) -> Response:
        """`read` has turned the flags into bounds. A censored row's value is its limit, or the
        middle of its interval.
        """
        values = np.where(lower == -np.inf, upper, lower)
        between = np.isfinite(lower) & np.isfinite(upper) & (lower < upper)
        values[between] = (lower[between] + upper[between]) / 2
        values[np.isinf(values)] = np.nan
        return Response("", values, {"lower": lower, "upper": upper})

    def requirements(self, lower: Floats, upper: Floats) -> Mapping[str, NDArray[np.bool_]]:
        return {
            "a lower bound that is not above the upper one": lower <= upper,
            "a finite value between its bounds": (lower < np.inf) & (upper > -np.inf),
        }

    def family(self, family: Family) -> Family:
        if is_linear(family):
            registry.get("censoring", "gaussian")  # a missing plugin names its install command
        if law_for(family) is None:
            raise LongmixError(
                f"censored() needs the identity link and one of the families "
                f"{quoted(registry.names('censoring'))}. For a positive, skewed response transform "
                "the bounds, as in censored(np.log(lower), np.log(upper))."
            )
        return Censored(family)

    def check(self, design: Design) -> None:
        refuse_separation(design)

    def replace(self, response: Response, values: Floats) -> Response:
        """New values meet the same limits, where the old rows show what those are."""
        lower, upper = (end[~np.isnan(response.values)] for end in bounds(response))
        exact = lower[lower == upper]
        floors, ceilings = np.unique(upper[lower == -np.inf]), np.unique(lower[upper == np.inf])
        floor, ceiling = floors.max(initial=-np.inf), ceilings.min(initial=np.inf)
        intervals = (lower < upper) & np.isfinite(upper - lower)
        beyond = (exact < floor) | (exact > ceiling)
        if intervals.any() or beyond.any() or max(len(floors), len(ceilings)) > 1:
            raise LongmixError(
                f"The limits of {response.name} differ between rows, so plain values do not say "
                "how to censor. To refit it, pass a table that has its columns."
            )
        if np.isinf(values).any():
            raise LongmixError("The new response has infinite values. Make them finite, or NaN.")
        values, missing = np.clip(values, floor, ceiling), np.isnan(values)
        return self.response(
            np.where(missing | (values == floor), -np.inf, values),
            np.where(missing | (values == ceiling), np.inf, values),
        )

    def completed(self, fit: Fit) -> Floats:
        return expected_values(fit)

    def whitened_residuals(self, fit: Fit) -> Floats:
        own = fit.solution.solver.residual  # with serial residuals the engine has the means to draw
        return fit.solution.whitened_residuals() if own else whitened_draw(fit)
