"""Event models side by side, on the same rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix_rem._api import find_backend, fit_design, read_layout
from longmix_rem._backend import Backend
from longmix_rem._design import EventDesign, Layout, build
from longmix_rem._result import EventFit


def compare_models(
    models: Mapping[str, str | EventFit] | Iterable[str | EventFit],
    data: Any = None,
    *,
    backend: str | Backend = "gam",
    case: str | None = None,
    stratum: str | None = None,
    time: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """An AIC table, best first: df, loglik, aic, delta_aic, weight, bic, n_events, converged.

    `models` are fits of the same rows, or formulas to fit to `data` with the other arguments of
    `rem`. Formulas are all fitted to the rows that every one of them can use.
    """
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise LongmixError("Give the models as a list, or as a dict from names to models.")
    listed = list(models.values() if isinstance(models, Mapping) else models)
    fits = [model for model in listed if isinstance(model, EventFit)]
    if fits and len(fits) == len(listed):
        unused = (data, case, stratum, time)
        if options or backend != "gam" or any(own is not None for own in unused):
            raise LongmixError("Fits are compared as they are. Leave out the data and the options.")
    elif fits or not listed or data is None:
        raise LongmixError("Give either fits, or formulas together with the data.")
    else:
        name, engine = find_backend(backend, options)
        layouts = [
            read_layout(str(formula), data, name, engine, case, stratum, time, None)
            for formula in listed
        ]
        fits = [fit_design(name, engine, design) for design in _on_common_rows(layouts, data)]
    labels = list(models) if isinstance(models, Mapping) else [fit.formula for fit in fits]
    for label, fit in zip(labels, fits, strict=True):
        if not _same_rows(fits[0].design, fit.design):
            raise LongmixError(
                f"'{labels[0]}' and '{label}' were fitted to different rows or strata, so their "
                "likelihoods cannot be compared. Pass their formulas and one table instead."
            )
    fields = ("n_parameters", "loglik", "aic", "bic", "n_events", "converged")
    table = pd.DataFrame(
        [[getattr(fit, field) for field in fields] for fit in fits],
        pd.Index(labels, name="model"),
        ["df", *fields[1:]],
    )
    table.insert(3, "delta_aic", table["aic"] - table["aic"].min())
    support = np.exp(-table["delta_aic"] / 2)
    table.insert(4, "weight", support / support.sum())
    return table.sort_values("aic", kind="stable")


def _on_common_rows(layouts: list[Layout], data: Any) -> Iterable[EventDesign]:
    keep = np.logical_and.reduce([build(layout, data).used() for layout in layouts])
    if not keep.any():
        raise LongmixError("No row is usable by all the models. Fill their missing values.")
    return (build(layout, data, keep) for layout in layouts)


def _same_rows(first: EventDesign, second: EventDesign) -> bool:
    """Samples of one shape differ only in their values, so shared variables are compared too."""
    if len({first.layout.sample, second.layout.sample} - {None}) > 1:
        return False
    pairs: list[tuple[Any, Any]] = [
        (first.positions, second.positions),
        (first.strata.start, second.strata.start),
        (first.strata.event, second.strata.event),
    ]
    for key in first.table.columns.keys() & second.table.columns.keys():
        columns = [design.table[key] for design in (first, second)]
        values = [own.values if own.kind == "text" else own.numbers() for own in columns]
        if values[0] is not None and values[1] is not None:
            if first.layout.wide:  # one may hold differences, and the other both values
                values = [np.asarray(own)[::2] - np.asarray(own)[1::2] for own in values]
            pairs.append((values[0], values[1]))
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-9) for a, b in pairs)
