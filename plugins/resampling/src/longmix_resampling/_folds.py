"""Folds that keep each dependence component whole."""

from __future__ import annotations

import abc
import heapq
from collections.abc import Callable

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError, archive
from longmix.design import Design, build
from longmix.errors import quoted
from longmix.results import fit_design
from longmix.spec import Model, Spec, stand_ins
from longmix_resampling._arguments import Seed, generator, is_count
from longmix_resampling._dependence import Components, Positions
from longmix_resampling._parallel import Outcomes, seeded_map

BROKEN_DOWN = "The approximation has broken down"
USE_LIKELIHOOD = "Use a likelihood criterion instead: 'aic' or 'bic'."


def require_rows(fit: Fit, purpose: str) -> None:
    if not isinstance(fit, Fit):
        raise LongmixError(f"{purpose} needs a result of longmix.fit, not a {type(fit).__name__}.")
    if not archive.has_rows(fit.design):
        raise LongmixError(f"{purpose} needs the fitted rows. Save the fit with data=True.")


def converged(fit: Fit) -> Fit:
    """The fit, or the failure that an unconverged one is."""
    if fit.converged:
        return fit
    if cause := fit.solution.breakdown():
        others = quoted(stand_ins(fit.design))
        remedy = f"Pass approximation= one of {others}." if others else "Simplify the model."
        raise LongmixError(f"{BROKEN_DOWN}: {cause}. {remedy}")
    raise LongmixError("The fit did not converge. Raise max_iterations=, or simplify it.")


def fit_again(spec: Spec, data: pd.DataFrame) -> Fit:
    """A converged fit of other rows, with everything learned, tuned and selected anew."""
    return converged(fit_design(build(Model.of(spec), data)))


def spec_for_folds(fit: Fit, *, retune: bool = True) -> Spec:
    """What a fold must fit. A detail's `asked` holds arguments of `fit` that the fit has since
    used up, such as a screen; its `settled` holds those that fix what it tuned.
    """
    spec = fit.design.model.spec
    arguments = {"formula": spec.formula, **spec.arguments(), "se": False}
    for detail in fit.details.values():
        arguments |= getattr(detail, "asked", {})
        arguments |= {} if retune else getattr(detail, "settled", {})
    return Spec.of(arguments.pop("formula"), arguments)


class Selector(abc.ABC):
    """Stands among a Spec's options while its choice of formula is being tuned further."""

    @abc.abstractmethod
    def select(self, spec: Spec, data: pd.DataFrame) -> Spec:
        """The Spec with the formula that it chooses on other rows."""


def design_again(design: Design, data: pd.DataFrame) -> Design:
    """The design of a fold within a procedure, with any selection of its formula repeated."""
    spec, model = design.model.spec, design.model
    for option in spec.options.values():
        if isinstance(option, Selector):
            model = Model.of(spec := option.select(spec, data))
    return build(model, data)


@attrs.frozen(eq=False)
class Folds:
    components: Components
    of_component: Positions
    size: int

    @classmethod
    def of(
        cls,
        design: Design | Components,
        folds: int | None = 5,
        seed: Seed = 0,
        *,
        instead: str = USE_LIKELIHOOD,
    ) -> Folds:
        """Deal the components at random into folds of about equally many rows.

        With `folds=None` each component is a fold. `instead` ends the refusal where crossed
        groupings leave one component.
        """
        components = design if isinstance(design, Components) else Components.of(design)
        components.require_several("Cross-validation", instead)
        if folds is None:
            return cls(components, np.arange(components.size), components.size)
        if not (is_count(folds) and 2 <= folds <= components.size):
            raise LongmixError(
                f"folds={folds!r} is not valid. Give a whole number from 2 to "
                f"{components.size:,}, the number of independent groups."
            )
        rows = np.bincount(components.codes).tolist()
        shuffled = generator(seed).permutation(components.size).tolist()
        loads, of_component = [(0, fold) for fold in range(folds)], np.empty(len(rows), np.int64)
        for component in sorted(shuffled, key=lambda component: -rows[component]):
            load, of_component[component] = loads[0]
            heapq.heapreplace(loads, (load + rows[component], loads[0][1]))
        return cls(components, of_component, folds)

    @property
    def codes(self) -> Positions:
        """The fold of each row that the design uses."""
        return self.of_component[self.components.codes]

    @property
    def assignment(self) -> pd.Series[int]:
        """The fold of each of the caller's rows; missing for those not fitted."""
        design, codes = self.components.design, self.codes.astype(float)
        return pd.Series(design.align(codes), design.table.index, "Int64", "fold")

    def split(self, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The training rows and the held-out ones, each with their incomplete rows."""
        held_out = np.append(self.of_component, -1)[self.components.table_codes] == fold
        return self.components.frame[~held_out], self.components.frame[held_out]

    def map[Value](
        self,
        function: Callable[[pd.DataFrame, pd.DataFrame], Value],
        *,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Outcomes[Value]:
        """Call `function(training, held_out)` for each fold."""
        return seeded_map(
            lambda fold, _: function(*self.split(fold)),
            range(self.size),
            n_jobs=n_jobs,
            progress=progress,
            label="Folds",
        )
