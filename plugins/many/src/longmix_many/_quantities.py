"""What is kept of each response's fit."""

from typing import Any

import attrs
import numpy as np

from longmix import Fit, LongmixError, registry
from longmix.design import Design
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix_inference import Uncertainty, estimable, read_contrasts

Quantities = dict[tuple[str, ...], Any]
"""Values, or arrays with one for each response, under ("estimate", "se" or "df", a label),
("fit", a name) and ("component", term, group, parameter).
"""


@attrs.frozen(eq=False)
class Tests:
    """The coefficients or contrasts to estimate, and how."""

    names: tuple[str, ...]
    """Of the columns of the design on all rows."""
    references: dict[str, Any]
    labels: tuple[str, ...]
    weights: Floats | None
    """(labels, names); None for the coefficients themselves."""
    nulls: Floats
    df: str | None
    vcov: str | None

    @classmethod
    def of(cls, design: Design, contrasts: Any, df: str | None, vcov: str | None) -> Tests:
        for kind, name in (("df", df), ("vcov", vcov)):
            if name is not None:
                registry.get(kind, name)
                if not design.model.spec.se:
                    raise LongmixError(f"{kind}= needs standard errors. Leave se=False out.")
        names = design.fixed.names
        references = {name: levels[0] for name, levels in design.fixed.levels.items()}
        if contrasts is None:
            return cls(names, references, names, None, np.zeros(len(names)), df, vcov)
        labels, rows = read_contrasts(contrasts, names)
        if len(set(labels)) < len(labels):
            raise LongmixError(f"The contrasts {quoted(labels)} repeat a label. Give each once.")
        if not (known := estimable(design.basis, rows[:, :-1])).all():
            raise LongmixError(
                f"The design cannot determine {quoted(np.array(labels)[~known])}, because of "
                "aliased columns or empty cells. Remove a predictor, or merge the empty cells."
            )
        return cls(names, references, tuple(labels), rows[:, :-1], 0 - rows[:, -1], df, vcov)

    def on(self, design: Design) -> tuple[list[str], Floats]:
        """Those that a response's own rows determine, as weights for its estimable columns."""
        names, kept = design.fixed.names, design.basis.kept
        for name, levels in design.fixed.levels.items():
            if levels[0] != self.references.get(name, levels[0]):
                raise LongmixError(
                    f"The response is missing wherever '{name}' is '{self.references[name]}', the "
                    "reference level. Choose another with reference=, or fit it alone."
                )
        if self.weights is None:
            return [names[j] for j in kept], np.eye(len(kept))
        at = design.fixed.index.get_indexer(self.names)
        weights = np.zeros((len(self.labels), len(names)))
        weights[:, at[at >= 0]] = self.weights[:, at >= 0]
        known = ~self.weights[:, at < 0].any(axis=1)
        if design.basis.rank < len(names):
            known &= estimable(design.basis, weights)
        return np.array(self.labels)[known].tolist(), weights[known][:, kept]


def quantities_of(fit: Fit, tests: Tests) -> Quantities:
    solution, (labels, weights) = fit.solution, tests.on(fit.design)
    columns = {"estimate": weights @ solution.coef}
    if fit.design.model.spec.se and labels:
        uncertainty = Uncertainty(fit, "A test", tests.df, tests.vcov)
        columns["se"], columns["df"] = uncertainty.singly(weights)
    results: Quantities = {
        (kind, label): value
        for kind, values in columns.items()
        for label, value in zip(labels, values, strict=True)
    }
    for name in ("loglik", "sigma", "n_obs", "n_parameters", "singular"):
        results["fit", name] = getattr(fit, name)
    results |= {("fit", name): value for name, value in fit.family_parameters.items()}
    rows: Any = solution.solver.covariance.report(solution.theta)
    if fit.warnings:  # the table hides what the data leave open
        rows = fit.variance_components.drop(columns="se").itertuples(index=False)
    return results | {("component", *label): value for *label, value in rows}
