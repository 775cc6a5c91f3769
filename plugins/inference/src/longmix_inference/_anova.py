"""Type II and III tests of the fixed terms."""

import attrs
import numpy as np
import pandas as pd

from longmix import Fit
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix_inference._checks import check_choice, public
from longmix_inference._hypotheses import terms
from longmix_inference._noted import Noted
from longmix_inference._uncertainty import Uncertainty, estimable_part

_NOTES = {
    2: "Type II: each term is tested in the model without the interactions that hold it.",
    3: "Type III: each term is averaged with equal weights over the factors that it interacts "
    "with, and taken where the covariates that it interacts with are zero.",
}


@public
def anova(
    fit: Fit, type: int = 3, *, df: str | None = None, vcov: str | None = None
) -> pd.DataFrame:
    """An F test of each fixed term: num_df, den_df, statistic, p_value.

    `df` and `vcov` are as in `Fit.tidy`. Where den_df is infinite, num_df times the statistic is
    Wald's chi-square.
    """
    check_choice("type", type, _NOTES)
    uncertainty, basis = Uncertainty(fit, "A test of the terms", df, vcov), fit.design.basis
    fixed, tests = fit.design.fixed.parametric, {}
    flags = [name for name in fixed.terms.variables if fit.design.used[name].kind == "boolean"]
    padding = (0, 0), (0, fit.design.fixed.added)
    every = [attrs.evolve(t, hypothesis=np.pad(t.hypothesis, padding)) for t in terms(fixed, flags)]
    for term in every:
        above = [other.hypothesis for other in every if term.parts < other.parts]
        rows, whole = estimable_part(basis, term.hypothesis)
        if above and type == 2:
            both = estimable_part(basis, np.vstack([term.hypothesis, *above]))[0]
            rows = _adjusted(fit, both, estimable_part(basis, np.vstack(above))[0])
        else:
            rows = rows[: len(rows) if whole or not above else 0, basis.kept]
        tests[term.name] = uncertainty.jointly(rows)
    columns = ["num_df", "den_df", "statistic", "p_value"]
    table = pd.DataFrame(list(tests.values()), pd.Index(list(tests), name="term"), columns)
    notes = [_NOTES[type], *uncertainty.notes]
    if len(untested := table.index[table["num_df"] == 0]):
        remedy = " With empty cells, type=2 may still give one." * (type == 3)
        notes.append(f"The data allow no test of {quoted(untested, 12)}.{remedy}")
    if len(starved := table.index[(table["num_df"] > 0) & table["p_value"].isna()]):
        notes.append(
            f"No valid standard errors, or too few subjects, to test {quoted(starved, 12)}."
        )
    notes += ["The summary tests the smooths."] * bool(fit.design.kind.spanning)
    return Noted(table, notes)


def _adjusted(fit: Fit, both: Floats, above: Floats) -> Floats:
    """The functions among `both` whose estimates are uncorrelated with those of `above`."""
    basis = fit.design.basis
    transform, triangle = basis.transform[basis.kept], basis.triangle[:, basis.kept]
    both, above = (np.linalg.qr((rows[:, basis.kept] @ transform).T)[0].T for rows in (both, above))
    covariance = both @ triangle @ np.nan_to_num(fit.solution.vcov()) @ triangle.T @ above.T
    return np.linalg.qr(covariance, "complete")[0][:, len(above) :].T @ both @ triangle
