"""A response given for a refit, matched to the fitted rows and formula."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas as pd

from longmix._tables import by_label
from longmix.design._response import label_codes
from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix.spec import Model

if TYPE_CHECKING:
    from longmix.design._build import Design


def with_plain_response(model: Model) -> Model:
    """The model, reading its response from a column named like the left side of its formula."""
    name = model.formula.response_name
    response = attrs.evolve(
        model.formula.response, variables=(name,), plain=True, intercept=False, summaries=()
    )
    return attrs.evolve(model, formula=attrs.evolve(model.formula, response=response))


def aligned_response(design: Design, response: Any) -> Floats:
    index = design.table.index
    if design.response.levels:
        response = label_codes(response, design.response.levels)
    if isinstance(response, pd.Series):
        response = by_label(response, index, "The new response")
    try:
        values = (
            response.to_numpy(float, True, np.nan)
            if isinstance(response, pd.Series)
            else np.array(response, float)
        )
    except (TypeError, ValueError) as error:
        raise LongmixError(
            "The new response must be numbers. Pass an array or a Series, one value a row."
        ) from error
    if values.shape == (len(index),):
        return values
    if values.shape == (design.n_obs,):
        return design.align(values)
    raise LongmixError(
        f"The new response has shape {values.shape}. Give one value for each of the table's "
        f"{len(index):,} rows, or for each of the {design.n_obs:,} that were used."
    )
