"""Bootstrap bands for a network's partial dependence."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count, check_share, quoted
from longmix.parameters import Floats
from longmix_rem import EventFit, plot_effects
from longmix_rem_nn._backend import Dependence, Network
from longmix_resampling import Seed, seeded_map


@attrs.frozen(eq=False, repr=False)
class Bands:
    curves: Mapping[str, pd.DataFrame]
    """By covariate: its values, the fit's `estimate`, and the refits' `se`, `lower` and `upper`."""
    n_boot: int
    """The refits that succeeded."""
    level: float

    def __repr__(self) -> str:
        return f"<Bands of {quoted(self.curves)}: {100 * self.level:g}%, {self.n_boot:,} refits>"

    def plot(self, term: str | None = None, *, ax: Any = None) -> Any:
        if term is not None and term not in self.curves:
            raise LongmixError(f"There is no band for '{term}'. Use one of {quoted(self.curves)}.")
        return plot_effects(self.curves if term is None else {term: self.curves[term]}, ax)


def nn_uncertainty(
    fit: EventFit,
    n_boot: int = 200,
    *,
    level: float = 0.95,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Bands:
    """Pointwise percentile bands, from networks trained afresh on strata drawn with replacement.

    They hold the noise of the sample and of training, but not the bias of stopping early.
    """
    backend = getattr(fit, "backend", None)
    if not isinstance(backend, Network):
        raise LongmixError("nn_uncertainty takes a fit by backend='nn'. Others have fit.effect().")
    check_count("n_boot", n_boot, 2, 1_000_000)
    check_share("level", level)
    strata, columns = fit.design.strata, fit.design.columns
    grids = {name: Dependence(fit.design, name, {}) for name in fit.curves}

    def refit(_: int, rng: np.random.Generator) -> list[Floats]:
        drawn = np.sort(rng.integers(len(strata), size=len(strata)))
        scorer = backend.learn(strata, columns, drawn, rng)[0]
        return [grid.of(scorer) for grid in grids.values()]

    outcomes = seeded_map(refit, range(n_boot), seed=seed, n_jobs=n_jobs, progress=progress)
    outcomes.warn()
    curves = {}
    for name, draws in zip(grids, zip(*outcomes.successes, strict=True), strict=True):
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        se = np.std(draws, axis=0, ddof=1)
        curves[name] = fit.effect(name).assign(se=se, lower=lower, upper=upper)
    return Bands(curves, len(outcomes.successes), level)
