"""Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from longmix import Fit, LongmixError
from longmix.errors import check_share
from longmix.results import wald
from longmix_inference._checks import public
from longmix_inference._noted import Noted

_RESULTS = ("estimate", "se", "df", "statistic", "p_value", "lower", "upper")


@public
def rubin(
    estimates: ArrayLike, se: ArrayLike, df: ArrayLike = np.inf, *, level: float = 0.95
) -> pd.DataFrame:
    """Pool arrays that have a row for each imputation and a column for each quantity.

    `df` are those of the complete data. The result has a row for each quantity: the columns of
    `Fit.tidy`, missing_information, and monte_carlo_se, the error due to the finite number of
    imputations.
    """
    check_share("level", level)
    values, errors = np.asarray(estimates, float), np.asarray(se, float)
    if values.shape != errors.shape or values.ndim not in (1, 2) or len(values) < 2:
        raise LongmixError(
            f"Pooling needs estimates and se of one shape, with a row for each of at least two "
            f"imputations. They have the shapes {values.shape} and {errors.shape}."
        )
    complete = np.asarray(df, float)
    if (
        (errors < 0).any()
        or (complete <= 0).any()
        or complete.shape != values.shape[values.ndim - complete.ndim :]
    ):
        raise LongmixError(
            "se must not be negative, and df must be positive and match it in shape."
        )
    m = len(values)
    complete = np.broadcast_to(complete, values.shape).reshape(m, -1).mean(axis=0)
    values, errors = values.reshape(m, -1), errors.reshape(m, -1)
    between = values.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + (1 + 1 / m) * between
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (1 + 1 / m) * between / total
        observed = (1 - 2 / (complete + 3)) * complete * (1 - share)
        pooled = 1 / (share**2 / (m - 1) + np.where(np.isinf(complete), 0, 1 / observed))
    return wald(values.mean(axis=0), np.sqrt(total), pooled, level).assign(
        missing_information=share + (1 - share) * 2 / (pooled + 3),
        monte_carlo_se=np.sqrt(between / m),
    )


@public
def pool(results: Iterable[Fit | pd.DataFrame], *, level: float = 0.95) -> pd.DataFrame:
    """Pool one analysis of each imputed data set.

    Each is a fit, or a table with the columns estimate, se and perhaps df, as `tidy`, `means` and
    `contrast` give. The index and the label columns are kept.
    """
    results = list(results)
    if any(isinstance(result, Fit) and not result.design.model.spec.se for result in results):
        raise LongmixError(
            "Pooling needs standard errors, and a fit has none. Fit without se=False; of penalized "
            "fits, pool each longmix_penalties.relax(fit, naive_errors=True)."
        )
    tables = [result.tidy() if isinstance(result, Fit) else result for result in results]
    if len(tables) < 2 or not all(
        isinstance(table, pd.DataFrame) and {"estimate", "se"} <= set(table) for table in tables
    ):
        raise LongmixError(
            "Pooling needs at least two analyses, each a fit or a DataFrame with the columns "
            "'estimate' and 'se'. Return fit.tidy(), fit.means(...) or a contrast."
        )
    if any(table.attrs.get("ratio") for table in tables):
        raise LongmixError(
            "Rubin's rules need the scale on which estimates are normal. Pool without ratio=True, "
            "then exponentiate the estimate and its limits."
        )
    labels = tables[0].drop(columns=list(_RESULTS), errors="ignore")
    if not all(table.reindex(columns=labels.columns).equals(labels) for table in tables):
        raise LongmixError(
            "The analyses differ in their rows or labels, so they do not estimate the same "
            "quantities. Return the same rows from each, with no other columns that vary."
        )
    estimates, se, df = (
        np.array([table.get(name, np.full(len(table), np.inf)) for table in tables], float)
        for name in _RESULTS[:3]
    )
    pooled = rubin(estimates, se, df, level=level).set_axis(labels.index)
    note = (
        f"Rubin's rules on {len(tables)} imputations, with Barnard-Rubin df. p-values test a value "
        "of zero, and are not adjusted for multiplicity."
    )
    warned = dict.fromkeys(w for fit in results if isinstance(fit, Fit) for w in fit.warnings)
    return Noted(pd.concat([labels, pooled], axis=1), [note, *warned])
