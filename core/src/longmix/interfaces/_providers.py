"""The protocols of providers that are none of the five interfaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from longmix.parameters import Floats

if TYPE_CHECKING:
    from longmix.design import Design
    from longmix.results import Fit, Section


class DegreesOfFreedom(Protocol):
    """Registered under the kind `df`, for `Fit.tidy`."""

    def __call__(self, fit: Fit, contrasts: Floats, /) -> tuple[Floats, Floats]:
        """The df and the variance of each row of `contrasts` times the estimable coefficients."""


class CoefficientCovariance(Protocol):
    """Registered under the kind `vcov`, for `Fit.tidy`.

    It may have an attribute `df`, the DegreesOfFreedom to use with it by default.
    """

    def __call__(self, fit: Fit, /) -> Floats:
        """A covariance matrix of the estimable coefficients."""


class Procedure(Protocol):
    """Registered under the kind `option`, once for each keyword argument of `fit` that it owns.

    Where one of them is given it runs in place of the estimation, and finds the values in
    `design.model.spec.options`. It refuses those that it would not use. `option.penalty` owns
    `penalty=`.

    It may have a method `fill(model, table)`, which gives columns with their missing values filled
    in, by name. That runs before any row is dropped.
    """

    @property
    def order(self) -> int:
        """Of several, the lowest runs outermost."""

    def __call__(self, design: Design, proceed: Callable[[Design], Fit], /) -> Fit:
        """`proceed` fits any design by the procedures further in, and last by the approximation.
        The warnings of the fit that is returned are raised afterwards.
        """


class Detail(Protocol):
    """What a procedure found. It is kept in `Fit.details`, and adds to the summary."""

    def sections(self) -> Sequence[Section]: ...

    def notes(self) -> Sequence[str]: ...
