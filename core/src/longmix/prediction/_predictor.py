"""All that a fit predicts from."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from longmix import archive
from longmix.design import Design
from longmix.errors import LongmixError
from longmix.interfaces import Solution
from longmix.parameters import Floats
from longmix.prediction._estimates import Estimates, Uncertainty, mean_columns, rows_of
from longmix.prediction._evidence import Evidence
from longmix.prediction._given import condition
from longmix.prediction._latent import latent_terms
from longmix.solver import Posterior

ENTRIES = 2**20


@attrs.frozen(eq=False, slots=False)
class Predictor:
    """The costly parts are functions, called on demand."""

    design: Design
    estimates: Estimates
    uncertainty: Callable[[], Uncertainty | None]
    """None for a fit without standard errors."""
    satterthwaite: Callable[[Floats], tuple[Floats, Floats]] | None = None
    posterior: Callable[[], Posterior] | None = None
    """The engine's. Without it the latent terms are found again from the estimates."""
    rows: Mapping[str, Floats] | None = None
    """Or else the engine's `solved` and `noise` for the fitted rows, as a file kept them."""

    @classmethod
    def of(
        cls, design: Design, solution: Solution, posterior: Callable[[], Posterior]
    ) -> Predictor:
        spanning = posterior() if design.spanning else None
        estimates = Estimates.of(solution, spanning.spanning_means() if spanning else np.empty(0))

        @functools.cache
        def uncertainty() -> Uncertainty | None:
            known = design, solution, spanning, estimates
            return Uncertainty.of(*known) if design.model.spec.se else None

        df: Any = getattr(solution, "satterthwaite", None)
        return cls(design, estimates, uncertainty, df, posterior)

    @functools.cached_property
    def evidence(self) -> Evidence:
        """The fitted rows."""
        design, estimates = self.design, self.estimates
        if not archive.has_rows(design):
            raise LongmixError(
                "This fit was saved without its subjects (data=False), so it cannot predict for "
                "them. Use mode='marginal', 'zero' or 'new_cluster', or pass a subject's observed "
                "rows as given=."
            )
        if self.posterior is None and self.rows is None:
            return condition(estimates, design)
        terms = latent_terms(design, estimates, estimates.labels)
        columns = functools.partial(rows_of, mean_columns(design))
        if self.posterior is None:
            rows: Any = self.rows
            return Evidence(
                design, estimates, terms, rows["solved"], lambda: rows["noise"], columns
            )
        posterior = self.posterior()
        solved = posterior.solver.restore(posterior.solved)
        noise = functools.cache(lambda: posterior.solver.restore(posterior.factor.noise))
        return Evidence(design, estimates, terms, solved, noise, columns)

    def mean_df(self, columns: Floats) -> Floats:
        """The degrees of freedom of each row's mean, for a Gaussian response."""
        method, rank, uncertainty = self.satterthwaite, self.design.basis.rank, self.uncertainty()
        if method is None or uncertainty is None or not 0 < columns.shape[1] == rank:
            return np.full(len(columns), float(self.design.n_obs - rank))
        pieces = min(1 + columns.size * len(uncertainty.moves) // ENTRIES, len(columns))
        return np.concatenate([method(piece)[0] for piece in np.array_split(columns, pieces)])
