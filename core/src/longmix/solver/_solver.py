"""The prepared solver."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longmix._covariance import Covariance
from longmix._kernels import Columns, Positions
from longmix.design import Design, Grouping
from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix.solver._condense import Condensed, CrossProducts, condense_patterns, orthonormal
from longmix.solver._factor import Factor
from longmix.solver._layout import Layout, choose_layout, single_rows
from longmix.solver._system import Rows, System
from longmix.spec import Route

FLAT = 1e-30  # the least size of a curvature


class Solver:
    """What can be prepared before the parameters and the response are known.

    With `residual`, V is the covariance of a Gaussian response. Without, it is K + W^-1, where K
    is the covariance of the latent terms and W holds the rows' curvatures.

    A factor takes and returns rows in block order: see `arrange` and `restore`.
    With `subjects`, which must hold every serial term's cells whole, each subject is one block.
    """

    def __init__(
        self,
        design: Design,
        *,
        residual: bool = True,
        subjects: Grouping | None = None,
        covariance: Covariance | None = None,
    ) -> None:
        self.design, self.residual, self._subjects = design, residual, subjects
        self.covariance = covariance or Covariance(design, residual=residual)
        self._layout = choose_layout(design, self.covariance, design.model.route, subjects)

    def __reduce__(self) -> tuple[Any, ...]:
        prepare = functools.partial(Solver, residual=self.residual, subjects=self._subjects)
        return prepare, (self.design,)

    def moved(self, design: Design) -> Solver:
        """For the likelihood of a replayed design's subjects, at this solver's theta."""
        return Solver(design, residual=self.residual, covariance=self.covariance.moved(design))

    @property
    def route(self) -> Route:
        return self._layout.route

    @property
    def order(self) -> Positions:
        """The design's rows in block order."""
        return self._layout.order

    @property
    def start(self) -> Positions:
        """Where each block, usually a subject, starts in that order; then the number of rows."""
        return self._layout.start

    def arrange(self, values: NDArray[Any]) -> NDArray[Any]:
        """From the design's order of rows to the solver's."""
        return np.asarray(values).take(self.order, axis=0)

    def restore(self, values: NDArray[Any]) -> NDArray[Any]:
        """From the solver's order of rows to the design's."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def combine(self, columns: Sequence[Floats], transform: Floats) -> Floats:
        """columns @ transform in the solver's order, without a copy of the columns."""
        if not transform.size:
            return np.zeros((len(self.order), transform.shape[1]))
        return Columns(columns, self.order).times(transform)

    def _system_of(self, layout: Layout) -> System:
        covariance, order = self.covariance, layout.order
        columns = [Columns(e.columns, order).times(e.transform) for e in covariance.effects]
        weights = None if covariance.weights is None else covariance.weights[order]
        rows = Rows(order, layout.start, columns, weights, layout.pattern)
        system = System(covariance, layout.local, rows)
        if covariance.spanning is None:
            return system
        return system.with_loadings(
            np.hstack([p.loadings for p in covariance.spanning.parts])[order]
        )

    @functools.cached_property
    def system(self) -> System:
        return self._system_of(self._layout)

    def factor(
        self, theta: Floats, curvature: Floats | None = None, subject_weights: Floats | None = None
    ) -> Factor:
        """Factor V, or raise NotPositiveDefinite.

        `curvature` is minus the second derivative of each row's log density, and may be zero or
        negative. `subject_weights` multiply each block's share of determinants and cross-products.
        """
        theta, noise = np.asarray(theta, dtype=float), None
        if theta.shape != (self.covariance.size,) or not np.isfinite(theta).all():
            raise LongmixError(f"theta must be {self.covariance.size} finite numbers.")
        if curvature is not None:
            if self.residual or np.shape(curvature) != self.order.shape:
                raise LongmixError(
                    f"Curvatures need Solver(design, residual=False), and a value for each of the "
                    f"{len(self.order):,} rows."
                )
            noise = 1 / np.where(np.abs(curvature) < FLAT, FLAT, curvature)
        return Factor(self.system, theta, noise, subject_weights)

    def whiten(self, theta: Floats, values: Floats, curvature: Floats | None = None) -> Floats:
        """Decorrelate values in the design's order, which any positive curvatures follow too.

        Without a serial term rows have no order, so none is used: all effects go the global way.
        """
        if self.covariance.processes:
            arranged = None if curvature is None else self.arrange(curvature)
            return self.restore(self.factor(theta, arranged).whiten(self.arrange(values)))
        unordered = Layout("cross-products", *single_rows(len(self.order)), None)
        noise = None if curvature is None else 1 / curvature
        return Factor(self._system_of(unordered), theta, noise).whiten(values)

    @functools.cached_property
    def _cross_products(self) -> CrossProducts | None:
        return CrossProducts.of(self.covariance, self._layout)

    def condense(
        self, columns: Sequence[Floats], names: Sequence[str | None]
    ) -> tuple[Condensed, Condensed]:
        """Prepare named columns for many Gaussian likelihoods. Both results give the same one:
        the first has the fewest rows, and in the second each level keeps its own rows.
        """
        if self._cross_products is not None:
            condensed = self._cross_products.condense(columns, names)
            return condensed, condensed
        whole = Condensed(self.system, *orthonormal(Columns(columns, self.order)))
        return condense_patterns(whole), whole
