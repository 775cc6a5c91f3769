"""Mixtures of different numbers of classes, side by side."""

from collections.abc import Sequence
from typing import ClassVar

import pandas as pd

from longmix_mixture._mixture import Mixture


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """A table with a row for each number of classes. `fits[3]` is the mixture of three."""

    _metadata: ClassVar = ["fits"]
    fits: dict[int, Mixture]

    @property
    def best(self) -> Mixture:
        """The fit with the lowest BIC, among those that converged without a collapsed variance."""
        return min(
            self.fits.values(),
            key=lambda fit: ("collapsed" in fit.flags, not fit.estimate.converged, fit.bic),
        )


def compare_classes(fits: Sequence[Mixture]) -> Comparison:
    rows = [
        {
            "loglik": fit.loglik,
            "parameters": fit.n_parameters,
            "aic": fit.aic,
            "bic": fit.bic,
            "sabic": fit.sabic,
            **({} if fit.waic is None else {"waic": fit.waic}),
            "entropy": fit.entropy,
            "smallest_class": fit.proportions.min(),
            "starts_at_best": fit.starts_at_best,
            "flags": ", ".join(fit.flags),
        }
        for fit in fits
    ]
    table = Comparison(rows, pd.Index([fit.classes for fit in fits], name="classes"))
    table.fits = {fit.classes: fit for fit in fits}
    return table
