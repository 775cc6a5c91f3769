"""Covariance structures."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from longmix.parameters import Declared, Floats

TimeScale = Literal["continuous", "integer", "position", "order", "label", "row"]


def _floats(value: ArrayLike) -> Floats:
    return np.asarray(value, dtype=float)


@attrs.frozen(eq=False)
class StateSpace:
    """A process h'x(t) whose correlation across a gap is h' A(gap) P h."""

    transition: Floats = attrs.field(converter=_floats)
    """A for each gap: (gaps, states, states)."""
    stationary: Floats = attrs.field(converter=_floats)
    """P, the covariance of the state."""
    loading: Floats = attrs.field(converter=_floats)
    """h."""


@attrs.frozen(eq=False)
class Pilot:
    """What the residuals of a rough first fit say about one serial term."""

    times: Floats
    """As given to `parameters`."""
    gap: float
    """The typical time between a subject's neighbouring rows."""
    correlation: float
    """The correlation between such neighbours, within [-0.8, 0.95]."""
    by_visit: Callable[[], Floats]
    """Computes a positive definite correlation matrix over `times`."""

    @property
    def per_step(self) -> float:
        """On whole-number times, the AR(1) correlation that fits. Never 0, where a gap of two or
        more has no gradient; positive across an even gap, which leaves its sign open.
        """
        size = max(abs(self.correlation), 0.05) ** (1 / self.gap)
        return -size if self.correlation < 0 and self.gap % 2 == 1 else size


@attrs.frozen
class CovarianceStructure(abc.ABC):
    """A correlation function of time. The core adds the variance and every term option."""

    time_scale: ClassVar[TimeScale] = "continuous"
    """What `times`, `s` and `t` hold.

    continuous  the user's numbers
    integer     the same, and fractions are refused
    position    0, 1, ... along the data's sorted visits or declared levels, unused ones counted
    order       0, 1, ... along the visits that the fit uses
    label       the same, and unordered text is accepted
    row         0, 1, ... along each subject's rows

    The last four come as integers, ready for indexing.
    """
    always_heterogeneous: ClassVar[bool] = False
    """Whether each visit has its own variance by definition."""

    @abc.abstractmethod
    def parameters(self, times: NDArray[Any]) -> Declared:
        """The parameters to estimate, given the sorted distinct times."""

    @abc.abstractmethod
    def kernel(self, s: NDArray[Any], t: NDArray[Any], *args: Any, **parameters: Any) -> Floats:
        """The correlation between times s and t, elementwise."""

    def state_space(self, gaps: Floats, *args: Any, **parameters: Any) -> StateSpace | None:
        """Optional: the same process in a form that costs time linear in the rows."""
        return None

    def derivatives(
        self, s: NDArray[Any], t: NDArray[Any], *args: Any, **parameters: Any
    ) -> Mapping[str, Floats] | None:
        """Optional: the kernel's derivative in each parameter, shaped (*parameter, len(s))."""
        return None

    def start(self, pilot: Pilot) -> Mapping[str, Any]:
        """Optional: starting values that replace the declared ones."""
        return {}

    def report(
        self, visits: Sequence[str], *args: Any, **parameters: Any
    ) -> Mapping[str, float] | None:
        """Optional: the named numbers to report, where they are not the parameters themselves."""
        return None
