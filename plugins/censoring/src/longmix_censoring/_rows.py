"""What a fit says about rows under a limit."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import Fit, LongmixError, prediction
from longmix.design import Design
from longmix.parameters import Floats
from longmix.tables import by_label
from longmix_censoring._completion import expected_values
from longmix_censoring._family import KINDS, Censored, kinds_of, law_for
from longmix_censoring._law import bounds, law_of

POINTS = 200  # of the trapezoidal rule that adds a t error to a normal predictor


def _require_censored(fit: Fit, what: str) -> Design:
    if not (isinstance(fit, Fit) and isinstance(fit.design.model.family, Censored)):
        raise LongmixError(f"{what} needs a fit of censored(...) ~ .... Pass one from longmix.fit.")
    return fit.design


def posterior_means(fit: Fit) -> pd.DataFrame:
    """For each of the caller's rows: its `status`, its bounds, and the `estimate` of its response.

    That is the value where it is observed, and otherwise its mean given all the data, at the
    fitted parameters. A row that lacks a predictor, or has a weight of 0, is "unused".
    """
    design = _require_censored(fit, "posterior_means")
    table, name = design.table, design.response.name
    estimate = design.align(expected_values(fit)).copy()
    kinds = np.nan_to_num(design.align(kinds_of(design.response).astype(float)), nan=5).astype(int)
    if (missing := np.isnan(table[name].values)).any():
        kinds[missing] = 4
        wanted = missing.copy()
        if (lacking := table.incomplete(design.model.needed(fitting=False))) is not None:
            wanted &= ~lacking
        if wanted.any():
            # With all rows at hand, a lag or a group's mean is that of the fit.
            rows = table.to_pandas() if design.model.derived else table.to_pandas()[wanted]
            means = fit.predict(rows, mode="forecast").to_numpy()
            estimate[wanted] = means[wanted] if design.model.derived else means
    status = pd.Categorical.from_codes(kinds, [*KINDS, "missing", "unused"])
    ends = {end: table[f"{name}.{end}"].values for end in ("lower", "upper")}
    return pd.DataFrame({"status": status, **ends, "estimate": estimate}, table.index)


def probability_below(
    fit: Fit, limit: Any = None, newdata: Any = None, mode: str = "conditional"
) -> pd.Series[float]:
    """The probability that a new measurement lies under a limit, at the fitted parameters.

    Args:
        fit: of a censored response.
        limit: on the scale of the fit's response: a number, or one for each row. By default it
            is the limit of the left-censored rows, if they have just one.
        newdata: by default the fitted rows.
        mode: "conditional" or "forecast" for a known subject, and "marginal" for a new one.
    """
    design = _require_censored(fit, "probability_below")
    if mode not in ("conditional", "forecast", "marginal"):
        raise LongmixError(
            f"mode={mode!r} is not known. Use 'conditional', 'forecast' or 'marginal'."
        )
    family, known = design.model.family, fit.predictor
    if (shared := family.shares_scale) and mode != "marginal":
        raise LongmixError(
            "Under multivariate_t a known subject has a scale of its own, which this leaves out. "
            "Use mode='marginal'."
        )
    size = len(known.estimates.coef)
    certain = prediction.Uncertainty(np.zeros((size, 1)), np.zeros(size, bool), [])
    options = {"interval": "prediction", "level": 0.5, "scale": "link", "terms": False}
    predictor = attrs.evolve(known, uncertainty=lambda: certain)
    table: Any = prediction.predict(predictor, newdata, None, mode=mode, **options)
    gap = _limits(design, limit, table.index) - table["estimate"].to_numpy()
    spread, provider, scale = table["se"].to_numpy(), law_for(family), 0.0
    assert provider is not None
    law = law_of(fit.family_parameters["df"] if shared else np.inf)
    if not known.estimates.linear:
        new = design
        if newdata is not None:
            new = prediction.replay(design, known.estimates, newdata, prediction.Needs(noise=True))
        arguments = known.estimates.arguments_on(new)
        scale = new.align(np.broadcast_to(arguments["dispersion"], new.n_obs))  # type: ignore[assignment]
        if provider(**arguments).kappa:
            return pd.Series(_mixed(gap, spread, scale, arguments["df"]), table.index, name="below")
    return pd.Series(np.exp(law.log_cdf(gap / np.hypot(spread, scale))), table.index, name="below")


def _mixed(gap: Floats, spread: Floats, scale: Any, df: float) -> Floats:
    """P(normal + t error < gap), as a mean of normal probabilities over the error's weight."""
    shape = df / 2
    logs = np.linspace(-25 / shape - 8 / shape**0.5, np.log1p(25 / shape + 8 / shape**0.5), POINTS)
    shares = special.softmax(shape * (logs - np.expm1(logs)))
    terms = zip(shares, np.exp(-logs), strict=True)
    each = (share * special.ndtr(gap / np.sqrt(spread**2 + scale**2 * v)) for share, v in terms)
    return sum(each, np.zeros(len(gap)))


def _limits(design: Design, limit: Any, index: pd.Index) -> Floats:
    if limit is None:
        lower, upper = bounds(design.response)
        if len(limit := np.unique(upper[lower == -np.inf])) != 1:
            raise LongmixError(
                f"The left-censored rows have {len(limit)} different limits. Give limit=, as a "
                "number or one for each row."
            )
    if isinstance(limit, pd.Series):
        limit = by_label(limit, index, "limit=", of_any_rows=True)
    try:
        return np.broadcast_to(np.asarray(limit, float), len(index))
    except (TypeError, ValueError) as error:
        raise LongmixError(
            f"limit= must be a number, or one for each of the {len(index):,} rows."
        ) from error
