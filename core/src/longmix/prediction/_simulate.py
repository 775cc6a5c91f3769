"""New responses from a fit."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from longmix.design import Design
from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix.prediction._estimates import mean_parts, noise_variance
from longmix.prediction._latent import Terms, latent_terms, total
from longmix.prediction._predictor import Predictor
from longmix.prediction._replay import Needs, replay
from longmix.prediction._system import System
from longmix.solver import NotPositiveDefinite

MAX_VALUES = 10**9


def simulate(
    predictor: Predictor,
    draws: int | None,
    seed: Any,
    newdata: Any,
    conditional: bool,
    family_parameters: Mapping[str, float],
) -> pd.Series[float] | pd.DataFrame:
    """See `Fit.simulate`."""
    count = 1 if draws is None else draws
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise LongmixError(
            f"draws={draws!r:.60} is not valid. Give a whole number from 1, and new rows as "
            "newdata=."
        )
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise LongmixError(
            f"seed={seed!r:.60} is not valid. Give a whole number from 0, or a NumPy Generator."
        ) from error
    new, estimates, labels = predictor.design, predictor.estimates, predictor.estimates.labels
    if newdata is not None:
        new = replay(new, estimates, newdata, Needs(labels, True, True))
    if count * len(new.table) > MAX_VALUES:
        raise LongmixError(
            f"{count:,} draws of {len(new.table):,} rows are over the limit of {MAX_VALUES:,} "
            "values. Draw them in batches, passing one NumPy Generator as seed=."
        )
    values = _draw(predictor, new, rng, int(count), conditional)
    if (family := new.model.family).shares_scale:
        named = new.cluster if newdata is None else None
        subjects = min(new.groupings, key=lambda grouping: grouping.size, default=named)
        if conditional or subjects is None:
            raise LongmixError(
                f"The {new.model.family_name} family draws a scale for each whole subject. Leave "
                "conditional= out, and newdata= too if only cluster= names the subjects."
            )
        mean = total(list(mean_parts(new, estimates).values()), new.n_obs)
        scales = family.subject_scales(rng, (len(values), subjects.size), family_parameters)
        values = mean + (values - mean) * scales[:, subjects.codes]
    if draws is None:
        return pd.Series(new.align(values[0]), new.table.index, name=new.response.name)
    return pd.DataFrame(new.align(values.T), new.table.index, copy=False).rename_axis(
        columns="draw"
    )


def _draw(
    predictor: Predictor, new: Design, rng: np.random.Generator, draws: int, conditional: bool
) -> Floats:
    """(draws, rows)."""
    estimates, family = predictor.estimates, new.model.family
    terms, parts = latent_terms(new, estimates, estimates.labels), mean_parts(new, estimates)
    held = [label for label in terms if conditional and label not in estimates.residual]
    noise = noise_variance(new, estimates)
    if held:
        parts |= predictor.evidence.means(terms, held)
        if not estimates.linear and estimates.noise is not None:
            parts["nugget"], share = predictor.evidence.nuggets(terms, noise)
            noise *= share == 1
    mean = total(list(parts.values()), new.n_obs)
    if new.weights is not None and estimates.linear:
        mean += 0 * new.weights
    drawn = {label: term for label, term in terms.items() if label not in held}
    eta = _latent(predictor, drawn, rng, (draws, new.n_obs))
    eta += mean
    if estimates.noise is not None:
        eta += np.sqrt(noise) * rng.standard_normal(eta.shape)
    if estimates.linear:
        return eta
    if family.bounded and (eta <= 0).any():
        raise LongmixError(
            f"Under the {family.link} link a drawn predictor is not positive, and gives no valid "
            "mean. Pass conditional=True, or fit with the family's default link."
        )
    arguments, undefined = estimates.arguments_on(new), np.isnan(mean)
    eta[:, undefined] = 1.0
    for row in eta:
        row[:] = family.sample(rng, row, **arguments)
    eta[:, undefined] = np.nan
    return eta


def _latent(
    predictor: Predictor, terms: Terms, rng: np.random.Generator, shape: tuple[int, int]
) -> Floats:
    values, processes = np.zeros(shape), {}
    for label, term in terms.items():
        if term.times is None:
            for loading in term.loadings:
                effects = rng.standard_normal((shape[0], term.codes.max() + 1))
                values += effects.take(term.codes, axis=1) * loading
        elif np.nan_to_num(term.loadings, copy=False).any():
            processes[label] = term
    for label, term in processes.items():
        system = System(predictor.design, predictor.estimates, {label: term}, shape[1])
        try:
            values += system.sample(rng, shape[0]).T
        except NotPositiveDefinite as error:
            raise LongmixError(
                f"At its estimates {label} is no covariance for these rows, as happens to a "
                "negative correlation in a larger group than any fitted. Use smaller groups."
            ) from error
    return values
