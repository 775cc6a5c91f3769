"""The solver on any set of rows, at known parameters.

Observed and new rows are stacked, and a new row is one of infinite noise. The solver's routes
then krige, and give error variances, in the time that they take for a likelihood.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix._tables import Table
from longmix.design import Design, Grouping, Matrix, RandomBlock, SerialBlock, Times, distinct
from longmix.interfaces import CovarianceStructure, StateSpace
from longmix.parameters import Declared, Floats, Real
from longmix.prediction._estimates import Estimates
from longmix.prediction._latent import Latent, Terms, total
from longmix.solver import Factor, Posterior, Solver

JITTER = 1e-12  # of a row's variance, so that rows in one state can be drawn


@attrs.frozen(eq=False)
class _Known(CovarianceStructure):
    """A structure at given parameters. Its one parameter only says which stratum's they are."""

    structure: CovarianceStructure
    values: Sequence[Mapping[str, Any]]

    def parameters(self, times: NDArray[Any]) -> Declared:
        return {"stratum": Real()} if len(self.values) > 1 else {}

    def kernel(self, s: NDArray[Any], t: NDArray[Any], stratum: float = 0) -> Floats:
        return self.structure.kernel(s, t, **self.values[round(stratum)])

    def state_space(self, gaps: Floats, stratum: float = 0) -> StateSpace | None:
        return self.structure.state_space(gaps, **self.values[round(stratum)])


class System:
    """Arrays follow the order of the terms' rows. Terms without loadings are left out."""

    def __init__(self, design: Design, estimates: Estimates, terms: Terms, rows: int) -> None:
        self.rows, self.prior = rows, total([term.variance() for term in terms.values()], rows)
        self.unit = float(self.prior.max()) ** 0.5 or 1.0
        self._groupings: dict[frozenset[str], Grouping] = {}
        live = {label: term for label, term in terms.items() if term.loadings.any()}
        random = [
            self._random(b, live[b.term.label]) for b in design.random if b.term.label in live
        ]
        serial = [
            self._serial(block, live[block.term.label], estimates)
            for block in design.serial
            if block.term.label in live
        ]
        table = Table({}, pd.RangeIndex(rows))
        own = Design(
            attrs.evolve(design.model, route=None),
            table,
            table,
            design.response,
            None,
            (),
            design.fixed,
            design.basis,
            tuple(random),
            tuple(serial),
            {},
        )
        self.solver = Solver(own, residual=False)
        self.theta = theta = np.ones(self.solver.covariance.size)
        for effects in self.solver.covariance.effects:
            theta[effects.at] = 1 / effects.raw_root(theta).diagonal()
        for process in self.solver.covariance.processes:
            theta[process.shapes] = np.arange(process.strata * process.shape.size)
            theta[process.scale.at] = process.by_unit

    def _grouping(self, columns: tuple[str, ...], term: Latent) -> Grouping:
        if (key := frozenset(columns)) not in self._groupings:
            codes, levels = distinct(term.codes, int(term.codes.max()) + 1)
            self._groupings[key] = Grouping(columns, codes, len(levels), ())
        return self._groupings[key]

    def _random(self, block: RandomBlock, term: Latent) -> RandomBlock:
        columns = tuple(column / self.unit for column in term.loadings if column.any())
        names = tuple(map(str, range(len(columns))))
        return RandomBlock(
            attrs.evolve(block.term, diagonal=True, variance=None),
            Matrix(block.term.effects, names, columns, self.rows),
            self._grouping(block.grouping.columns, term),
        )

    def _serial(self, block: SerialBlock, term: Latent, estimates: Estimates) -> SerialBlock:
        assert term.times is not None
        assert term.strata is not None
        values = estimates.serial[block.term.label].parameters
        codes, present = distinct(term.strata, len(values))
        times = Times(block.times.clock, block.times.scale, term.times * 1.0, term.times, None)
        return SerialBlock(
            attrs.evolve(block.term, nugget=False, heterogeneous=False, fixed=None),
            _Known(block.structure, [values[stratum] for stratum in present]),
            self._grouping(block.cells.columns, term),
            times,
            term.loadings[0] / self.unit,
            Grouping((), codes, len(present), ()) if len(present) > 1 else None,
        )

    def _factor(self, noise: Floats) -> Factor:
        with np.errstate(divide="ignore"):
            return self.solver.factor(self.theta, self.solver.arrange(self.unit**2 / noise))

    def _posterior(self, factor: Factor, solved: Floats) -> Posterior:
        arranged = self.solver.arrange(solved)
        return Posterior(self.solver, factor, arranged, lambda: np.empty(0))

    def solve(self, noise: Floats, columns: Floats) -> Floats:
        """(K + noise)^-1 columns."""
        solved = self._factor(noise).solve(self.solver.arrange(columns))
        return self.solver.restore(solved) / self.unit**2

    def products(self, vector: Floats) -> dict[str, Floats]:
        """Each term's covariance matrix times a vector."""
        factor = self._factor(np.full(self.rows, self.unit**2 * self.rows))
        return self._posterior(factor, vector * self.unit**2).contributions()

    def explain(self, noise: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """For the rows of infinite noise, which come after those that `noise` and `columns` cover:
        the variance of their terms given the others, and what kriging the columns gives there.
        """
        observed, solver = len(noise), self.solver
        factor = self._factor(np.append(noise, np.full(self.rows - observed, np.inf)))
        variances = self._posterior(factor, np.zeros(self.rows)).latent_variances()
        padded = np.zeros((self.rows, max(columns.shape[1], 1)))
        padded[:observed, : columns.shape[1]] = columns
        kriged = solver.restore(factor.solve(solver.arrange(padded)) * -factor.noise[:, None])
        return variances[observed:] * self.unit**2, kriged[observed:, : columns.shape[1]]

    def sample(self, rng: np.random.Generator, draws: int) -> Floats:
        """(rows, draws) of the terms' sum."""
        factor = self._factor(JITTER * (self.prior + JITTER * self.unit**2))
        return self.solver.restore(factor.sample(rng, draws)) * self.unit
