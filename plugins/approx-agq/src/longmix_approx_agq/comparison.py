"""One model under several approximations, side by side."""

import time
from collections.abc import Iterable
from typing import Any

import pandas as pd

import longmix
from longmix.design import build
from longmix.errors import LongmixError
from longmix.spec import Model, Spec, choose_approximation
from longmix.spec import approximations as installed
from longmix_approx_agq.diagnosis import parameters


def compare_approximations(
    formula: str, data: Any, approximations: Iterable[Any] | None = None, **options: Any
) -> pd.DataFrame:
    """A column for each approximation. Rows are the estimates, the coefficients' standard errors,
    `loglik`, `aic`, `converged` (1 or 0) and `seconds`.
    """
    if "approximation" in options:
        raise LongmixError("Give the approximations to compare as a list: approximations=[...].")
    if approximations is not None:  # only a closed form has a restricted likelihood
        options = options | {"method": options.get("method") or "ml"}
    own = {key: value for key, value in options.items() if key != "plugins"}
    kind = build(Model.of(Spec.of(formula, own)), data).kind
    if approximations is None:
        ranked = sorted(installed(), key=lambda item: -kind.priority(*item))
        approximations = [name for name, engine in ranked if kind.refusal(engine) is None] or [None]
    given = [approximations] if isinstance(approximations, str) else list(approximations)
    if not given:
        raise LongmixError("approximations= is empty. Name some, or leave it out for all.")
    for approximation in given:  # any refusal comes before the first fit
        choose_approximation(approximation, kind)
    columns = {}
    for approximation in given:
        began = time.perf_counter()
        fit = longmix.fit(formula, data, approximation=approximation, **options)
        errors = fit.se.rename(lambda name: f"se({name})")
        totals = {"loglik": fit.loglik, "aic": fit.aic, "converged": float(fit.converged)}
        totals["seconds"] = time.perf_counter() - began
        columns[str(approximation)] = pd.concat(
            [parameters(fit)["estimate"], errors, pd.Series(totals)]
        )
    return pd.DataFrame(columns)
