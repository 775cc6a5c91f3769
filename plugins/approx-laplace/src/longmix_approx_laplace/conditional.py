"""The response given the linear predictor, as a function of the family's coordinates, phi.

phi acts through channels: one for each coordinate of the family's parameters, and one for each
further predictor. A row's log density sees one number from each channel, so a few differences
give its derivatives in all of phi, however many columns a predictor has.
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.design import Basis, Design, Matrix
from longmix.errors import LongmixError
from longmix.interfaces import Expansion, Response
from longmix.parameters import Floats, Parameter, ParameterSet, Positive

STEP = 1e-4  # of central differences in a channel


@attrs.frozen(eq=False)
class Regression:
    """A further predictor, on orthogonal columns with a mean square of 1."""

    name: str
    keyword: str
    parameter: Parameter
    matrix: Matrix
    basis: Basis
    at: slice

    @property
    def transform(self) -> Floats:
        return self.basis.transform * self.matrix.rows**0.5

    def entries(self, phi: Floats) -> dict[str, float]:
        label = f"log_{self.keyword}" if isinstance(self.parameter, Positive) else self.keyword
        coef = self.transform @ phi[self.at]
        coef[self.basis.aliased] = np.nan
        return {f"{label}({n})": float(x) for n, x in zip(self.matrix.names, coef, strict=True)}


class Conditional:
    """Rows are in the given order. Weights are applied to everything that it returns."""

    def __init__(
        self, design: Design, order: NDArray[np.int64], parameters: ParameterSet | None = None
    ) -> None:
        """`parameters` are those of a fit to other rows, whose coordinates keep their sense."""
        self.family = family = design.model.family
        self.response = design.response.take(order)
        self.weights = None if design.weights is None else design.weights[order]
        declared = dict(family.parameters(design.response))
        further = {name: family.predictor(name, design.response) for name in design.predictors}
        taken = [keyword for keyword, _ in further.values()]
        own = {key: parameter for key, parameter in declared.items() if key not in taken}
        self.parameters = parameters or ParameterSet(own)
        self.size = self.parameters.size
        self.regressions: list[Regression] = []
        for name, matrix in design.predictors.items():
            basis = Basis.of(matrix.columns)
            if not basis.rank:
                raise LongmixError(f"{name}= has no terms. Give a formula such as '~ group'.")
            at = slice(self.size, self.size + basis.rank)
            self.regressions.append(Regression(name, *further[name], matrix, basis, at))
            self.size = at.stop
        self._columns = [(r.matrix.array() @ r.transform)[order] for r in self.regressions]
        self.channels = [slice(j, j + 1) for j in range(self.parameters.size)]
        self.channels += [regression.at for regression in self.regressions]
        self._repeats = 1
        self._last: tuple[bytes, Expansion] | None = None

    def repeated(self, rows: slice, count: int) -> Self:
        """Some of the rows, each `count` times running: for as many values of eta at once."""
        part, at = copy.copy(self), np.repeat(np.arange(rows.start, rows.stop), count)
        vars(part).update(
            response=self.response.take(at),
            weights=None if self.weights is None else self.weights[at],
            _columns=[columns[rows] for columns in self._columns],
            _repeats=count,
            _last=None,
        )
        return part

    def held(self) -> Self:
        """For use at a single phi, in which the gradient is then 0."""
        other = copy.copy(self)
        other.channels = []
        return other

    def start(self, factor: float = 1.0) -> Floats:
        """With whichever parameter is the family's dispersion `factor` times its declared start."""
        scaled = None
        if factor != 1 and "dispersion" in self.family.predictors:
            scaled = self.family.predictor("dispersion", self.response)[0]

        def start(keyword: str, parameter: Parameter) -> Floats:
            x = parameter.coordinates()
            return parameter.coordinates(parameter.natural(x) * factor) if keyword == scaled else x

        own = [start(keyword, free[0]) for keyword, free in self.parameters.free.items()]
        pairs = zip(self.regressions, self._columns, strict=True)
        constants = (start(r.keyword, r.parameter) * columns.mean(axis=0) for r, columns in pairs)
        return np.concatenate([[], *own, *constants])

    def limited(self) -> NDArray[np.bool_]:
        """The coordinates whose zero is a limit of the family, as the Poisson is of counts."""
        own = self.parameters.at_limit(np.zeros(self.parameters.size))
        return np.pad(own, (0, self.size - len(own)))

    @functools.cached_property
    def peaks(self) -> list[Floats]:
        """The family's further starts; none where a formula takes a parameter's place."""
        named = () if self.regressions else self.family.further_starts(self.response)
        return [self.parameters.coordinates(values) for values in named]

    def columns(self, channel: int) -> Floats:
        """The derivative of a channel's number on each row in its coordinates."""
        own = channel - self.parameters.size
        return self._columns[own] if own >= 0 else np.ones((len(self.response.values), 1))

    def gather(self, by_channel: Sequence[Floats]) -> Floats:
        """A gradient in phi, from each row's derivative in each channel."""
        if not self.channels:
            return np.zeros(self.size)
        scalars = [by_row.sum() for by_row in by_channel[: self.parameters.size]]
        pairs = zip(by_channel[self.parameters.size :], self._columns, strict=True)
        return np.concatenate([scalars, *(by_row @ columns for by_row, columns in pairs)])

    def _arguments(
        self, coordinates: Floats, linear: Sequence[Floats], response: Response, weights: Any
    ) -> tuple[dict[str, Any], Floats | None]:
        """The family's keyword arguments, and the weights that are left to multiply by."""
        arguments = self.parameters.values(coordinates[None])[0]
        for regression, values in zip(self.regressions, linear, strict=True):
            arguments[regression.keyword] = regression.parameter.natural(values[:, None])
        own = [key for key in self.family.row_arguments if key in response.columns]
        arguments |= {key: response.columns[key] for key in own}
        weighted = None if weights is None else self.family.weighted(weights, arguments)
        return (arguments, weights) if weighted is None else (weighted, None)

    def arguments_on(self, phi: Floats, design: Design) -> dict[str, Any]:
        """The family's keyword arguments on a fitted or replayed design, in its order."""
        linear = [
            design.predictors[r.name].times(r.transform @ phi[r.at]) for r in self.regressions
        ]
        own = phi[: self.parameters.size]
        return self._arguments(own, linear, design.response, design.weights)[0]

    def arguments(
        self, phi: Floats, nudges: Mapping[int, float] | None = None
    ) -> tuple[dict[str, Any], Floats | None]:
        """On these rows, with some channels moved; and the weights that are left to multiply by."""
        own = self.parameters.size
        shifts = np.zeros(own + len(self.regressions))
        shifts[list(nudges or ())] = list((nudges or {}).values())
        linear = [
            np.repeat(columns @ phi[regression.at] + shift, self._repeats)
            for regression, columns, shift in zip(
                self.regressions, self._columns, shifts[own:], strict=True
            )
        ]
        return self._arguments(phi[:own] + shifts[:own], linear, self.response, self.weights)

    def density(self, arguments: dict[str, Any]) -> Expansion:
        """Before weights. An approximation that replaces the density overrides this."""
        return self.family.expansion(self.response, **arguments)

    def at(self, phi: Floats, nudges: Mapping[int, float] | None = None) -> Expansion:
        """The rows' log densities and their derivatives, as a function of eta."""
        if not nudges and (last := self._last) and last[0] == phi.tobytes():
            return last[1]
        arguments, weights = self.arguments(phi, nudges)
        plain = self.density(arguments)

        def weighted(eta: Floats, order: int) -> tuple[Floats, ...]:
            return tuple(term * weights for term in plain(eta, order))  # type: ignore[operator]

        expand = plain if weights is None else weighted
        if not nudges:  # a search for the latent terms asks many times
            self._last = phi.tobytes(), expand
        return expand

    def entries(self, phi: Floats) -> dict[str, float]:
        """The parameters on their natural scale, and the predictors' coefficients."""
        values = self.parameters.values(phi[None, : self.parameters.size])[0]
        entries = self.parameters.entries(values)
        for regression in self.regressions:
            entries |= regression.entries(phi)
        return entries


def _combined(weights: Sequence[Floats], terms: Sequence[Floats]) -> Floats:
    return sum(map(np.multiply, weights, terms[1:], strict=False), terms[0])


class Sensitivity:
    """How the rows' log densities, and `order` of their derivatives, change with each channel."""

    def __init__(self, conditional: Conditional, phi: Floats, eta: Floats, order: int) -> None:
        self._conditional, self._phi, self._eta = conditional, phi, eta
        self._sides = [
            [conditional.at(phi, {channel: h})(eta, order) for h in (STEP, -STEP)]
            for channel in range(len(conditional.channels))
        ]
        self.slopes = [
            [(a - b) * (0.5 / STEP) for a, b in zip(*sides, strict=True)] for sides in self._sides
        ]
        """For each channel, the derivative of each term."""

    def totals(self, *weights: Floats) -> list[Floats]:
        """For each channel, the derivative of each row's log density, to which its derivatives in
        eta are added with any `weights`.
        """
        return [_combined(weights, slopes) for slopes in self.slopes]

    def stretch(self, channel: int) -> Floats:
        """The derivative of each row's log precision."""
        conditional = self._conditional
        arguments = (conditional.arguments(self._phi, {channel: h})[0] for h in (STEP, -STEP))
        above, below = (conditional.family.variance(self._eta, **own) for own in arguments)
        return np.nan_to_num(np.log(below / above), posinf=0, neginf=0) * (0.5 / STEP)

    def information(self, *weights: Floats) -> Floats:
        """Minus the Hessian in phi of the sum over the rows of that same combination."""
        conditional = self._conditional

        def at(nudges: Mapping[int, float] | None) -> Floats:
            return _combined(weights, conditional.at(self._phi, nudges)(self._eta, len(weights)))

        centre = at(None)
        sides = [[_combined(weights, terms) for terms in both] for both in self._sides]
        information = np.empty((conditional.size,) * 2)
        for a, rows in enumerate(conditional.channels):
            for b, columns in enumerate(conditional.channels[: a + 1]):
                if a == b:
                    second = sides[a][0] + sides[a][1] - 2 * centre
                else:
                    second = at({a: STEP, b: STEP}) - sides[a][0] - sides[b][0] + centre
                block = (conditional.columns(a).T * second) @ conditional.columns(b) / -(STEP**2)
                information[rows, columns], information[columns, rows] = block, block.T
        return information
