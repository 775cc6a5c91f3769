"""A sample, prepared once for any number of classes and any response."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.design import Basis
from longmix.errors import counted, quoted
from longmix.parameters import Floats
from longmix.solver import Solver
from longmix_mixture._distributions import distribution_of
from longmix_mixture._sample import Sample
from longmix_mixture._stack import Stack
from longmix_mixture._variances import Variances

MAX_OUTCOMES = 50
SHORT = 30  # the most values of a person for which a dense factor can beat the filter


def _solver(stack: Stack) -> Solver:
    """Rows cannot be condensed in a mixture, so shared visit patterns pay even without a serial
    term: where their factors together are smaller than the filter's.
    """
    design, persons = stack.design(), stack.persons
    effects = sum(len(block.effects.names) for block in design.random)
    if effects > 1 and not design.serial and np.bincount(persons.codes).max() <= SHORT:
        model = attrs.evolve(design.model, route="visit-patterns")
        solver = Solver(attrs.evolve(design, model=model), subjects=persons)
        if solver.system.storage <= design.n_obs * effects / 2:
            return solver
    return Solver(design, subjects=persons)


class Panel:
    """Rows and persons are in the solver's order, and outcomes are standardized.

    Attributes:
        y: the observed values.
        x: (rows, p) orthogonal columns with a mean square of 1, the class-specific ones first.
        transform: (p, p), from coefficients of `x` to those of the formula's columns.
        specific: how many columns are class-specific.
        outcome_of, term_of: each coefficient's outcome, and its column in the formula's matrix.
        covariates: (persons, c) orthogonal columns that predict class; c is 1 without any.
        start, sizes: each person's first row, and number of rows.
        person, outcome: of each row.
    """

    def __init__(self, sample: Sample, others: Sequence[Sample] = ()) -> None:
        """`others` add persons, on the scales and columns that `sample` alone gives."""
        self.options, self.names = sample.options, sample.outcome_names
        self.terms = sample.design.fixed.names
        if len(self.names) > MAX_OUTCOMES:
            raise LongmixError(f"A mixture takes at most {MAX_OUTCOMES} outcomes. Use fewer.")
        stack, own = Stack([sample, *others]), slice(int(sample.observed.sum()))
        self._standardize(stack.values[own], stack.outcome[own])
        self.solver = solver = _solver(stack)
        self.start, self.sizes = solver.start, np.diff(solver.start)
        self.persons = len(self.sizes)
        self.person = np.repeat(np.arange(self.persons), self.sizes)
        self.outcome = solver.arrange(stack.outcome)
        self.order = stack.persons.codes[solver.order[self.start[:-1]]]
        """Each person's position among the sample's ids."""
        self.y = solver.arrange(stack.values) - self.means[self.outcome]
        self.y /= self.scales[self.outcome]
        self.log_scale = np.add.reduceat(np.log(self.scales)[self.outcome], self.start[:-1])
        """What standardizing adds to each person's log density."""
        self.distribution = distribution_of(self.options, self.sizes)
        self._fixed(stack, sample.common, own)
        self._membership(stack, sample)

    @functools.cached_property
    def variances(self) -> Variances:
        return Variances(self.solver.covariance, self.names, self.solver.restore(self.outcome))

    def __getstate__(self) -> dict[str, Any]:
        """A worker prepares its own solver, and `variances` must belong to that one."""
        return {name: value for name, value in vars(self).items() if name != "variances"}

    def _standardize(self, values: Floats, outcome: NDArray[np.int64]) -> None:
        self.means, self.scales = np.zeros(len(self.names)), np.empty(len(self.names))
        for k, name in enumerate(self.names):
            own = values[outcome == k]
            if len(own) < 2 or not 1e-14 * np.abs(own).max() < own.std() < np.inf:
                raise LongmixError(
                    f"The outcome '{name}' does not vary in its {counted(len(own), 'usable row')}. "
                    "Remove it from the formula, or check the column."
                )
            self.means[k] = own.mean() if "Intercept" in self.terms else 0
            self.scales[k] = own.std(ddof=1)

    def _fixed(self, stack: Stack, common: NDArray[np.bool_], own: slice) -> None:
        matrix, count = stack.rows(lambda design: design.fixed.array()), len(self.names)
        columns = [column for k in range(count) for column in stack.by_outcome(matrix, k)]
        kept = Basis.of([column[own] for column in columns]).kept
        shared = np.tile(common, count)[kept]
        kept = kept[np.argsort(shared, kind="stable")]
        if not len(kept):
            raise LongmixError("The formula has no fixed effects. Add an intercept or a term.")
        self.specific = int((~shared).sum())
        self.outcome_of, self.term_of = np.divmod(kept, len(self.terms))
        self.aliased = [
            stack.label(int(j) // len(self.terms), self.terms[j % len(self.terms)])
            for j in np.setdiff1d(np.arange(len(columns)), kept)
        ]
        columns = [columns[j] for j in kept]
        self.transform = Basis.of([c[own] for c in columns]).transform * own.stop**0.5
        self.x = self.solver.combine(columns, self.transform)
        self.labels = [
            stack.label(k, self.terms[j])
            for k, j in zip(self.outcome_of, self.term_of, strict=True)
        ]
        self.is_intercept = np.array([self.terms[j] == "Intercept" for j in self.term_of])

    def _membership(self, stack: Stack, sample: Sample) -> None:
        self.covariate_names: tuple[str, ...] = ("Intercept",)
        self.covariates, self.covariate_transform = np.ones((self.persons, 1)), np.ones((1, 1))
        if "membership" not in sample.design.predictors:
            return
        self.covariate_names = names = sample.design.predictors["membership"].names
        rows = stack.rows(lambda design: design.predictors["membership"].array())
        matrix = np.empty((self.persons, len(names)))
        matrix[stack.persons.codes] = rows
        text = f"membership='{self.options.membership}'"
        if not np.allclose(matrix[stack.persons.codes], rows, rtol=1e-12, atol=0):
            raise LongmixError(f"{text} changes within persons. Use values at baseline, or means.")
        if names[:1] != ("Intercept",):
            raise LongmixError(f"{text} needs an intercept. Remove the 0 or -1.")
        basis = Basis.of(list(matrix[: sample.persons.size].T))
        if basis.aliased:
            raise LongmixError(
                f"In {text}, {quoted(names[j] for j in basis.aliased)} follows from the other "
                "covariates. Remove it."
            )
        self.covariate_transform = basis.transform * sample.persons.size**0.5
        self.covariates = matrix[self.order] @ self.covariate_transform

    def by_id(self, values: NDArray[Any]) -> NDArray[Any]:
        """From the solver's order of persons to that of their ids."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored
