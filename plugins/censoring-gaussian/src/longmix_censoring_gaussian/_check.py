"""How much a fit depends on its number of nodes."""

import math
from collections.abc import Iterable

import attrs
import pandas as pd

from longmix import Fit, LongmixError, archive, registry
from longmix.results import engine_solution, fit_design
from longmix.solver import single_threaded_blas
from longmix_censoring_gaussian._quadrature import IntegratedSolution

NODES = (15, 20, 30, 50, 80, 120)
SENSITIVE = 1.0


@attrs.frozen(eq=False)
class QuadratureCheck:
    table: pd.DataFrame
    """By number of nodes: `loglik`, its `difference` from the fit's, and any refit's estimates."""
    range: float
    """Of those log-likelihoods."""
    flagged: bool
    """Whether the range is over 1."""


def quadrature_check(
    fit: Fit, nodes: Iterable[int] = NODES, *, refit: bool = False
) -> QuadratureCheck:
    """The log-likelihood under adaptive Gauss-Hermite rules of fixed sizes, at the fit's estimates
    or after a `refit` with each.
    """
    if not (
        isinstance(fit, Fit) and fit.approximation in ("quadrature", "ecme") and fit.design.random
    ):
        raise LongmixError(
            "quadrature_check needs a fit by 'quadrature' or 'ecme' that has random effects. Fit "
            "censored(...) without a serial term or crossed effects."
        )
    if not archive.has_rows(fit.design):
        raise LongmixError("quadrature_check needs the fitted rows. Save the fit with data=True.")
    rows, known = {}, None if refit else engine_solution(fit)
    for count in nodes:
        engine = registry.create(registry.get("approximation", "quadrature"), "nodes", (count,), {})
        if isinstance(known, IntegratedSolution):
            with single_threaded_blas():
                point = engine.objective(known.model.design, known.solver).evaluate(known.point.x)
            rows[count] = {"loglik": math.nan if point is None else -point.value / 2}
        else:
            other = fit_design(fit.design.with_spec(approximation=engine))
            rows[count] = {"loglik": other.loglik, **other.coef, "sigma": other.sigma}
    if not rows:
        raise LongmixError("nodes= is empty. Give numbers of nodes, such as (15, 30, 80).")
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("nodes")
    table.insert(1, "difference", table["loglik"] - fit.loglik)
    spread = float(table["loglik"].max() - table["loglik"].min())
    return QuadratureCheck(table, spread, spread > SENSITIVE)
