"""What in a fit must not be read in the ordinary way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from longmix.errors import counted, quoted
from longmix.results._tables import undetermined

if TYPE_CHECKING:
    from longmix.results._fit import Fit


def warnings_of(fit: Fit) -> list[str]:
    design = fit.design
    messages = [fit.replaced] if fit.replaced else []
    if not fit.converged:
        remedy = "Raise max_iterations=, or simplify the covariance."
        if fit.iterations < design.model.spec.max_iterations:
            remedy = (
                "The likelihood may have no maximum, as when too few subjects have every visit "
                "for their covariance. Simplify the model."
            )
        messages.append(
            f"The fit has not converged after {counted(fit.iterations, 'iteration')}, so its "
            f"estimates are not reliable. {remedy}"
        )
    if design.basis.rank < len(design.fixed.names):
        messages.append(
            f"Aliased, and so NaN: {quoted(fit.aliased, 20)}. Each follows from earlier "
            "columns, which take up its effect. Remove a predictor, or merge empty cells."
        )
    if names := [name for name, own in design.fixed.levels.items() if len(own) == 1]:
        messages.append(
            f"The rows used have only one level of {quoted(names, 12)}, so no effect of it can "
            "be estimated. Remove it, or check which rows were dropped."
        )
    if names := undetermined(fit.solution):
        messages.append(
            f"The data cannot determine {quoted(names, 12)}: other values fit equally well, "
            "so they are NaN. Remove a term that overlaps with another, or use a simpler "
            "structure."
        )
    for block in design.terms:
        messages += block.warnings
    messages += design.model.family.warnings(design.response)
    return messages + fit.solution.warnings()
