"""The tables of a mixture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_share
from longmix.parameters import Floats
from longmix.results import wald
from longmix_mixture._posterior import chain_diagnostics

if TYPE_CHECKING:
    from longmix_mixture._mixture import Mixture


def class_index(classes: int) -> pd.Index:
    return pd.RangeIndex(1, classes + 1, name="class")


def _quantiles(values: Floats, level: float) -> dict[str, Floats]:
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return {"lower": lower, "upper": upper}


def parameters(mixture: Mixture) -> pd.DataFrame:
    values, draws = mixture.values, mixture.estimate.draws
    columns = {"estimate": values.mean(axis=0), "se": np.sqrt(np.diag(mixture.vcov))}
    if draws is not None:
        columns |= _quantiles(values, 0.95)
        columns |= chain_diagnostics(values.reshape(*draws.shape[:2], -1))
    return pd.DataFrame(columns, mixture.vcov.index)


def by_class(mixture: Mixture, values: Floats) -> pd.DataFrame:
    """Spread a value for each parameter over terms and classes. Aliased terms get NaN."""
    panel = mixture.likelihood.panel
    table = np.full((len(panel.names), len(panel.terms), mixture.classes), np.nan)
    for (g, j), value in zip(mixture.report.cells, values, strict=False):
        classes = g if j < panel.specific else slice(None)
        table[panel.outcome_of[j], panel.term_of[j], classes] = value
    index = pd.MultiIndex.from_product([panel.names, panel.terms], names=["outcome", "term"])
    index = index if len(panel.names) > 1 else index.droplevel("outcome")
    return pd.DataFrame(table.reshape(-1, mixture.classes), index, class_index(mixture.classes))


def tidy(mixture: Mixture, kind: str, level: float) -> pd.DataFrame:
    check_share("level", level)
    own = np.array([label.kind == kind for label in mixture.report.labels])
    labels = [(x.cls, x.owner, x.term) for x in mixture.report.labels if x.kind == kind]
    table = mixture.parameters[own]
    if mixture.estimate.draws is not None:
        table = table.assign(**_quantiles(mixture.values[:, own], level))
    else:
        estimate, se = table["estimate"].to_numpy(), table["se"].to_numpy()
        table = wald(estimate, se, np.full(len(se), np.inf), level).drop(columns="df")
        if mixture.selection:  # tests and intervals would ignore that the data chose the terms
            table[["statistic", "p_value", "lower", "upper"]] = np.nan
    names = pd.DataFrame(labels, columns=["class", "outcome", "term"])
    return pd.concat([names, table.reset_index(drop=True)], axis=1)


def variance_components(mixture: Mixture) -> pd.DataFrame:
    own = np.array([label.kind == "variance" for label in mixture.report.labels])
    labels = [label[2:] for label in mixture.report.labels if label.kind == "variance"]
    names = pd.DataFrame(labels, columns=["class", "term", "group", "parameter"])
    return pd.concat([names, mixture.parameters[own].reset_index(drop=True)], axis=1)


def to_arviz(mixture: Mixture, log_likelihood: bool) -> Any:
    """Each kind of parameter is one variable, with a dimension that names its entries."""
    draws, likelihood = mixture.draws, mixture.likelihood
    try:
        import arviz
    except ImportError as error:
        raise LongmixError(
            "ArviZ is not installed. In the longmix checkout, run: pip install '.[arviz]'"
        ) from error
    shape, kinds = draws.index.levshape, np.array([label.kind for label in mixture.report.labels])
    posterior, coords, dims = {}, {}, {}
    for kind in dict.fromkeys(kinds.tolist()):
        name, own = {"coefficient": "beta"}.get(kind, kind), draws.loc[:, kinds == kind]
        posterior[name] = own.to_numpy().reshape(shape if kind == "nu" else (*shape, -1))
        if kind != "nu":
            dims[name] = [f"{name}_name"]
            coords[f"{name}_name"] = [
                column if kind == "variance" else column[len(name) + 1 : -1] for column in own
            ]
    groups = {"posterior": posterior}
    if log_likelihood:
        rows = [
            likelihood.panel.by_id(likelihood.evaluate(x).person_logliks) for x in mixture.points
        ]
        groups["log_likelihood"] = {"outcomes": np.reshape(rows, (*shape, -1))}
        dims["outcomes"], coords["person"] = ["person"], mixture.sample.persons.labels().tolist()
    return arviz.from_dict(groups, coords=coords, dims=dims)
