"""Responses and their distributions."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.errors import LongmixError
from longmix.links import LINKS
from longmix.parameters import Floats, Parameter, Real

if TYPE_CHECKING:
    from longmix.design import Design
    from longmix.interfaces._approximation import ModelKind
    from longmix.results import Fit
    from longmix.tables import Table


@attrs.frozen(eq=False)
class Response:
    """The left side of a formula, on the rows that a fit uses."""

    name: str
    values: Floats
    columns: Mapping[str, Floats] = attrs.field(factory=dict)
    """What else a response term gives for each row, such as totals or censoring bounds."""
    levels: tuple[str, ...] | None = None
    """For a response of labels: what the values 0, 1, ... stand for."""

    @property
    def bounded(self) -> NDArray[np.bool_]:
        """The rows known only to lie between the columns `lower` and `upper`. Their `values` are
        rough stand-ins.
        """
        if "lower" in self.columns and "upper" in self.columns:
            return self.columns["lower"] < self.columns["upper"]
        return np.zeros(len(self.values), bool)

    def take(self, rows: NDArray[Any]) -> Response:
        """The same response on other rows."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Response(self.name, self.values[rows], columns, self.levels)


class ResponseTerm(abc.ABC):
    """A call on the left of a formula. An instance is registered under the kind `response`.

    The parameters of `response` are those of the call. Each arrives by keyword as numbers for
    all the table's rows, with NaN where a column is empty. A transform's result may be infinite.
    """

    @abc.abstractmethod
    def response(self, *args: Any, **arguments: Any) -> Response:
        """A NaN among its values marks the row as missing. The core replaces the name."""

    def read(
        self,
        table: Table,
        sources: Mapping[str, Sequence[str]],
        evaluate: Callable[[str, Table], Floats],
    ) -> dict[str, Floats]:
        """The keywords for `response` and `requirements`, given the columns that each argument
        names. A term that takes text evaluates them on a table of its own making.
        """
        return {key: evaluate(key, table) for key in sources}

    def requirements(self, *args: Any, **arguments: Any) -> Mapping[str, NDArray[np.bool_]]:
        """For each thing that the call needs, which rows have it."""
        return {}

    def family(self, family: Family) -> Family:
        """The family to fit, given the user's. It may wrap it, or refuse."""
        return family

    def replace(self, response: Response, values: Floats) -> Response:
        """For `Fit.refit`: the response with other values, such as simulated ones."""
        raise LongmixError(f"To refit {response.name}, pass a table that has its columns.")

    def check(self, design: Design) -> None:  # noqa: B027
        """Refuse a response that leaves the design without a finite estimate."""

    def completed(self, fit: Fit) -> Floats:
        """For `Fit.residuals`: the values, or their expectation where the data only bound them."""
        return fit.design.response.values

    def whitened_residuals(self, fit: Fit) -> Floats:
        return fit.solution.whitened_residuals()


Expansion = Callable[[Floats, int], tuple[Floats, ...]]
"""From eta and an order up to 3, each row's log density and its derivatives up to that order."""


@attrs.frozen
class Family(abc.ABC):
    """The distribution of a response given its linear predictor eta.

    Further predictors, named in `predictors`, take fixed-effect formulas. Where the user gives
    one, it arrives as a keyword argument with a value for each row. The mean need not be the
    inverse link.
    """

    links: ClassVar[tuple[str, ...]]
    """The valid links, the default first."""
    predictors: ClassVar[tuple[str, ...]] = ()
    row_arguments: ClassVar[tuple[str, ...]] = ()
    """Columns of the response, such as totals, that every method gets as keyword arguments. On
    new rows they are the response term's arguments of the same names.
    """
    vectors: ClassVar[tuple[str, ...]] = ()
    """The parameters that are vectors, and so never have a value for each row."""
    takes_labels: ClassVar[bool] = False
    """Whether the response may be labels, which arrive as 0, 1, ... with `Response.levels`."""
    absorbs_intercept: ClassVar[bool] = False
    """Whether its parameters, such as thresholds, stand for the intercept, which is held at 0.
    Adding one number to eta and to all of the first parameter must then change nothing, and
    move that parameter's coordinates along a straight line.
    """
    exponential_dispersion: ClassVar[bool] = False
    """Whether it is an exponential dispersion family whose mean is the inverse link."""

    link: str = attrs.field(kw_only=True)

    @link.default
    def _default_link(self) -> str:
        return self.links[0]

    @property
    def bounded(self) -> bool:
        """Whether the link leaves some eta without a valid mean. There the log density is NaN."""
        return False

    @property
    def ratio(self) -> str | None:
        """What the exponential of a coefficient is, such as "odds ratio"."""
        return LINKS[self.link].ratio if self.link in LINKS else None

    def inseparable(self, model: ModelKind) -> str | None:
        """Why, in this model, the rows have no separate densities given the latent terms."""
        return None

    @property
    def priorities(self) -> Mapping[str, int]:
        """By name, the approximations that suit it better or worse than their own priority says."""
        return {}

    @property
    def shares_scale(self) -> bool:
        """Whether one random factor multiplies all of a subject's departures from the mean. The
        methods for rows then hold given a factor of 1.
        """
        return False

    def subject_scales(
        self, rng: np.random.Generator, size: tuple[int, ...], parameters: Mapping[str, float]
    ) -> Floats:
        """Draws of that factor."""
        return np.ones(size)

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        """Scalar or vector parameters to estimate."""
        return {}

    def further_starts(self, response: Response) -> Sequence[Mapping[str, Any]]:
        """Values of those near which the likelihood may have other optima."""
        return ()

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        """The keyword as which a further predictor arrives, in place of any parameter of that
        name, and the scalar Parameter whose coordinate the formula gives.
        """
        return name, self.parameters(response).get(name, Real())

    def weighted(self, weights: Floats, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """The arguments for weighted rows; None if a weight multiplies the row's log density."""
        return None

    def start(self, response: Response) -> float:
        """A typical eta."""
        return float(LINKS[self.link].link(np.asarray(response.values.mean())))

    def describe(self, response: Response) -> list[tuple[str, str]]:
        """Facts for the summary, such as which label is the event."""
        return []

    def warnings(self, response: Response) -> list[str]:
        """Sentences on what in the response, such as an empty category, limits the fit."""
        return []

    def limit(self, keyword: str) -> str | None:
        """A sentence on what the model is where this parameter is at its limit."""
        return None

    def contains(self, other: Family) -> Literal["inside", "boundary"] | None:
        """Where among its parameters another family is a special case, for likelihood ratios."""
        return "inside" if other == self else None

    def labels(self, name: str, found: Sequence[str], declared: Sequence[str]) -> Sequence[str]:
        """The `Response.levels` of a column, from the labels found and any declared order."""
        return found

    def outcomes(self, response: Response, **parameters: Any) -> Mapping[str, float] | None:
        """Optional, for a response in categories: each one's label and value."""
        return None

    @abc.abstractmethod
    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        """For each thing that the response must be, which rows are so."""

    @abc.abstractmethod
    def log_density(self, response: Response, eta: Floats, *args: Any, **parameters: Any) -> Floats:
        """Each row's log density, with every constant."""

    @abc.abstractmethod
    def derivatives(
        self, response: Response, eta: Floats, *args: Any, **parameters: Any
    ) -> tuple[Floats, Floats, Floats]:
        """The first three derivatives of the log density in eta."""

    def expansion(self, response: Response, **parameters: Any) -> Expansion:
        """Optional, for speed: the two methods above in one, prepared for many eta."""

        def expand(eta: Floats, order: int) -> tuple[Floats, ...]:
            slopes = self.derivatives(response, eta, **parameters)[:order] if order else ()
            return self.log_density(response, eta, **parameters), *slopes

        return expand

    @abc.abstractmethod
    def mean(self, eta: Floats, *args: Any, **parameters: Any) -> Floats:
        """The mean of the response."""

    @abc.abstractmethod
    def variance(self, eta: Floats, *args: Any, **parameters: Any) -> Floats:
        """The variance of the response."""

    @abc.abstractmethod
    def sample(
        self, rng: np.random.Generator, eta: Floats, *args: Any, **parameters: Any
    ) -> Floats:
        """One draw for each row."""

    def log_cdf(self, values: Floats, eta: Floats, *args: Any, **parameters: Any) -> Floats | None:
        """Optional: log P(Y <= values)."""
        return None

    def log_survival(
        self, values: Floats, eta: Floats, *args: Any, **parameters: Any
    ) -> Floats | None:
        """Optional: log P(Y > values)."""
        return None
