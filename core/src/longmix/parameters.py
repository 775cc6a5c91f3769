"""Parameters on their natural scale, and their unconstrained coordinates.

A plugin declares what each parameter may be; the optimizer sees only coordinates, in which a step
of 1 is large and every value is valid.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from longmix.errors import LongmixError, quoted

Floats = NDArray[np.float64]

EDGE = 6.0  # tanh(6) = 1 - 1e-5: past this coordinate a bounded parameter is at its limit


def _squash(coordinates: Floats) -> Floats:
    """tanh, stopped short of 1 so that a correlation matrix stays invertible."""
    return np.tanh(np.minimum(np.maximum(coordinates, -14.0), 14.0))


class Parameter(abc.ABC):
    """A set of valid values. Methods take any number of leading batch dimensions."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of coordinates."""

    @abc.abstractmethod
    def natural(self, coordinates: Floats) -> Floats:
        """The value at coordinates of shape (..., size)."""

    @abc.abstractmethod
    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        """The coordinates of a value, or of the start; not finite where it is invalid."""

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        """Which coordinates have taken the value to the edge of the valid set."""
        return np.abs(coordinates) > EDGE

    def entries(self, name: str, value: Any, visits: Sequence[str]) -> dict[str, float]:
        """The value as named numbers, for tables."""
        if np.ndim(value) == 0:
            return {name: float(value)}
        return {f"{name}({number})": float(x) for number, x in enumerate(np.ravel(value), 1)}


@attrs.frozen
class _Elementwise(Parameter):
    """A number, or a vector as long as its start."""

    start: Any

    @property
    def size(self) -> int:
        return int(np.size(self.start))

    def natural(self, coordinates: Floats) -> Floats:
        value = self._forward(coordinates)
        return value if np.ndim(self.start) else value[..., 0]

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        value = np.asarray(self.start if value is None else value, dtype=float)
        return self._inverse(np.broadcast_to(value, self.size))

    @abc.abstractmethod
    def _forward(self, coordinates: Floats) -> Floats: ...

    @abc.abstractmethod
    def _inverse(self, value: Floats) -> Floats: ...


@attrs.frozen
class Real(_Elementwise):
    """Any number."""

    start: Any = 0.0

    def _forward(self, coordinates: Floats) -> Floats:
        return coordinates

    def _inverse(self, value: Floats) -> Floats:
        return value.copy()

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        return np.zeros(self.size, bool)


@attrs.frozen
class Positive(_Elementwise):
    """A number above zero."""

    start: Any = 1.0

    def _forward(self, coordinates: Floats) -> Floats:
        return np.exp(np.minimum(np.maximum(coordinates, -200.0), 200.0))

    def _inverse(self, value: Floats) -> Floats:
        return np.log(value)

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        return np.zeros(self.size, bool)  # its size depends on the user's units


@attrs.frozen
class Interval(_Elementwise):
    """A number strictly between two bounds; by default a correlation."""

    start: Any = 0.0
    lower: float = -1.0
    upper: float = 1.0

    def _forward(self, coordinates: Floats) -> Floats:
        middle, half = (self.upper + self.lower) / 2, (self.upper - self.lower) / 2
        return middle + half * _squash(coordinates)

    def _inverse(self, value: Floats) -> Floats:
        return np.arctanh((2 * value - self.upper - self.lower) / (self.upper - self.lower))


@attrs.frozen
class Autocorrelations(Parameter):
    """The correlations at lags 1 to `order` of a stationary series.

    Coordinates are partial autocorrelations, through tanh and the Durbin-Levinson recursion.
    """

    order: int

    @property
    def size(self) -> int:
        return self.order

    def natural(self, coordinates: Floats) -> Floats:
        return _durbin_levinson(_squash(coordinates), partial=True)[0]

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        value = np.zeros(self.order) if value is None else np.asarray(value, dtype=float)
        return np.arctanh(_durbin_levinson(np.broadcast_to(value, self.order), partial=False)[1])

    @staticmethod
    def coefficients(correlations: Floats) -> Floats:
        """The coefficients of the autoregression that has these correlations."""
        return _durbin_levinson(correlations, partial=False)[2]

    @classmethod
    def extend(cls, correlations: Floats, lags: ArrayLike) -> Floats:
        """The correlations at any whole lags, continued as that autoregression."""
        lags = np.asarray(lags).astype(np.intp)
        known = np.concatenate([[1.0], correlations])
        if lags.max(initial=0) < len(known):
            return known[lags]
        distinct, index = np.unique(lags, return_inverse=True)
        step = companion(cls.coefficients(correlations))
        return (matrix_powers(step, distinct)[:, 0] @ known[:-1])[index]


def _durbin_levinson(given: Floats, *, partial: bool) -> tuple[Floats, Floats, Floats]:
    """Correlations, partial correlations and coefficients, from either of the first two."""
    rho, kappa, phi = given.copy(), given.copy(), np.zeros_like(given)
    variance = np.ones(given.shape[:-1])
    for k in range(given.shape[-1]):
        backwards = phi[..., :k][..., ::-1]
        predicted = (backwards * rho[..., :k]).sum(axis=-1)
        if partial:
            rho[..., k] = predicted + kappa[..., k] * variance
        else:
            kappa[..., k] = (rho[..., k] - predicted) / variance
        phi[..., :k] -= kappa[..., k, None] * backwards
        phi[..., k] = kappa[..., k]
        variance = variance * (1 - kappa[..., k] ** 2)
    return rho, kappa, phi


def root_of(covariance: Floats) -> Floats:
    """Columns R with R R' equal to a semidefinite matrix, whatever the scales of its rows."""
    sd = np.sqrt(np.abs(covariance.diagonal()))
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    return unit[:, None] * vectors[:, values > 0] * np.sqrt(values[values > 0])


def companion(coefficients: Floats) -> Floats:
    """The transition of the state (x_t, ..., x_(t-p+1)) of an autoregression."""
    step = np.eye(len(coefficients), k=-1)
    step[0] = coefficients
    return step


def matrix_powers(matrix: Floats, exponents: ArrayLike) -> Floats:
    """One power of a square matrix for each whole exponent, by repeated squaring."""
    left = np.asarray(exponents).astype(np.int64)
    powers = np.tile(np.eye(len(matrix)), (len(left), 1, 1))
    while left.any():
        odd = left % 2 == 1
        powers[odd] = powers[odd] @ matrix
        matrix, left = matrix @ matrix, left // 2
    return powers


@attrs.frozen
class CorrelationMatrix(Parameter):
    """Any correlation matrix. Coordinates are the partial correlations of its Cholesky factor."""

    dimension: int

    @property
    def size(self) -> int:
        return self.dimension * (self.dimension - 1) // 2

    def natural(self, coordinates: Floats) -> Floats:
        m = self.dimension
        root = np.tile(np.eye(m), (*coordinates.shape[:-1], 1, 1))
        root[..., np.tri(m, k=-1, dtype=bool)] = _squash(coordinates)
        root[..., 1:] *= np.sqrt(np.cumprod(1 - root[..., :-1] ** 2, axis=-1))
        return root @ np.swapaxes(root, -1, -2)

    def coordinates(self, value: ArrayLike | None = None) -> Floats:
        if value is None:
            return np.zeros(self.size)
        value = np.asarray(value, dtype=float).reshape(self.dimension, self.dimension)
        if not np.allclose(np.diag(value), 1):
            return np.full(self.size, np.nan)
        root = np.linalg.cholesky(value)
        left = np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1]
        below = np.tri(self.dimension, k=-1, dtype=bool)
        return np.arctanh(root[below] / np.sqrt(left[below]))

    def entries(self, name: str, value: Any, visits: Sequence[str]) -> dict[str, float]:
        m = self.dimension
        labels = visits if len(visits) == m else [str(i + 1) for i in range(m)]
        return {
            f"{name}({labels[i]}, {labels[j]})": float(value[i, j])
            for i in range(m)
            for j in range(i + 1, m)
        }


@attrs.frozen
class Fixed:
    """A value that is given, not estimated."""

    value: Any


@attrs.frozen
class Tied:
    """The same value as another parameter."""

    to: str


Declared = Mapping[str, Parameter | Fixed | Tied]


class ParameterSet:
    """A plugin's declared parameters, laid out along one vector of coordinates."""

    def __init__(self, declared: Declared, fixed: Mapping[str, Any] | None = None) -> None:
        self._kinds, self.declared = dict(declared), dict(declared)
        for name, value in (fixed or {}).items():
            self._coordinates_of(name, value)
            self.declared[name] = Fixed(np.asarray(value, dtype=float)[()])
        self.free: dict[str, tuple[Parameter, slice]] = {}
        self.size = 0
        for name, parameter in self.declared.items():
            if isinstance(parameter, Parameter):
                self.free[name] = parameter, slice(self.size, self.size + parameter.size)
                self.size += parameter.size

    def _coordinates_of(self, name: str, value: Any) -> Floats:
        parameter = self.declared.get(name)
        if not isinstance(parameter, Parameter):
            free = [key for key, other in self.declared.items() if isinstance(other, Parameter)]
            raise LongmixError(
                f"There is no parameter '{name}' to set. Choose from {quoted(free)}."
            )
        try:
            with np.errstate(all="ignore"):
                coordinates = parameter.coordinates(value)
        except ValueError, TypeError:
            coordinates = np.array([np.nan])
        if not np.isfinite(coordinates).all():
            raise LongmixError(
                f"{name}={value!r} is not valid. Give a value that suits {parameter}."
            )
        return coordinates

    def coordinates(self, values: Mapping[str, Any] | None = None) -> Floats:
        """The coordinates of the given values, with the declared start for the others."""
        values = dict.fromkeys(self.free) | dict(values or {})
        return np.concatenate([[], *(self._coordinates_of(*item) for item in values.items())])

    def values(self, coordinates: Floats) -> list[dict[str, Any]]:
        """Keyword arguments for the plugin, one set for each row of coordinates."""
        natural = {name: p.natural(coordinates[:, at]) for name, (p, at) in self.free.items()}
        sets = [{name: natural[name][i] for name in natural} for i in range(len(coordinates))]
        for name, parameter in self.declared.items():
            for values in sets if isinstance(parameter, Fixed) else ():
                values[name] = parameter.value  # type: ignore[union-attr]
        for name, parameter in self.declared.items():
            for values in sets if isinstance(parameter, Tied) else ():
                values[name] = values[parameter.to]  # type: ignore[union-attr]
        return sets

    def at_limit(self, coordinates: Floats) -> NDArray[np.bool_]:
        """Which coordinates have run to the edge of their parameter's valid set."""
        limits = [parameter.at_limit(coordinates[at]) for parameter, at in self.free.values()]
        return np.concatenate([np.zeros(0, bool), *limits])

    def translation(self) -> Floats:
        """The change of coordinates that adds 1 to all of the first parameter."""
        name, start = next(iter(self.free)), self.coordinates()
        return self.coordinates({name: self.values(start[None])[0][name] + 1}) - start

    def entries(self, values: Mapping[str, Any], visits: Sequence[str] = ()) -> dict[str, float]:
        """Values as named numbers, for tables."""
        entries: dict[str, float] = {}
        for name, parameter in self._kinds.items():
            kind = parameter if isinstance(parameter, Parameter) else Real()
            entries |= kind.entries(name, values[name], visits)
        return entries
