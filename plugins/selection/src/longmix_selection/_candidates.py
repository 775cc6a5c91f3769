"""Which predictors a screen can test."""

from collections.abc import Sequence

import numpy as np

from longmix import LongmixError
from longmix.design import Design
from longmix.errors import quoted, suggestion
from longmix.parameters import Floats

LEAST_VALUES = 5


def _main_effects(design: Design) -> dict[str, tuple[Floats, set[str]]]:
    """Each numeric main effect of one column: that column, and the variables that it reads."""
    matrix = design.fixed.parametric
    if matrix.encoding is None:
        columns = dict(zip(matrix.names, matrix.columns, strict=True))
        return {name: (columns[name], {name}) for name in matrix.terms.variables}
    found, known = {}, set(matrix.terms.variables)
    for term, at in matrix.encoding.term_indices.items():
        variables = {str(name) for name in matrix.encoding.term_variables[term]} & known
        if len(term.factors) == 1 and variables:
            name = term.factors[0].expr
            found[name] = (matrix.columns[at[0]] if len(at) == 1 else np.zeros(1), variables)
    return found


def candidates(design: Design, wanted: Sequence[str] | None) -> dict[str, str]:
    """By name, how a formula writes each. Unless asked for, one that is already bent is skipped."""
    effects = _main_effects(design)
    eligible = [name for name, (x, _) in effects.items() if len(np.unique(x)) >= LEAST_VALUES]
    if wanted is None:
        smoothed = {name for b in design.terms if not b.grouping for name in b.call.variables}
        wanted = [
            name
            for name in eligible
            if not (own := effects[name][1]) & smoothed
            and sum(own == variables for _, variables in effects.values()) == 1
        ]
    for name in wanted:
        if name not in eligible:
            raise LongmixError(
                f"'{name}' cannot be screened: it must be a numeric main effect of the formula "
                f"with at least {LEAST_VALUES} distinct values.{suggestion(str(name), eligible)} "
                f"Choose from {quoted(eligible, 20) or 'none'}."
            )
    derived = {term.name for term in design.model.derived}
    odd = {name for name in design.used.columns if not name.isidentifier()} - derived
    return {name: f"`{name}`" if name in odd else name for name in wanted}
