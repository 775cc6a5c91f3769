"""The B-splines of one variable on equally spaced knots, and their difference penalty."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.interpolate import BSpline

from longmix.errors import LongmixError, counted, listing, quoted
from longmix.parameters import Floats
from longmix_resampling import is_number

MAX_K = 1_000
MAX_DEGREE = 7
EXTRAPOLATIONS = ("constant", "linear", "error")


def is_interval(value: Any) -> bool:
    """Whether an option is two rising numbers."""
    pair = isinstance(value, tuple | list) and len(value) == 2
    return pair and all(map(is_number, value)) and value[0] < value[1]


@attrs.frozen
class Margin:
    """k B-splines that sum to 1 between `lower` and `upper`. All fields are JSON values."""

    name: str
    lower: float
    upper: float
    k: int = 10
    degree: int = 3
    order: int = 2
    """Of the differences between neighbouring coefficients that are penalized."""
    cyclic: bool = False
    """Whether it repeats, with the period upper - lower."""
    extrapolate: str = "constant"

    def __attrs_post_init__(self) -> None:
        self._require_count("degree", 0, MAX_DEGREE)
        self._require_count("order", 1, MAX_DEGREE)
        self._require_count("k", max(self.degree, self.order) + 1, MAX_K)
        if not isinstance(self.cyclic, bool):
            raise LongmixError(f"cyclic={self.cyclic!r} is not valid. Give True or False.")
        if self.extrapolate not in EXTRAPOLATIONS:
            raise LongmixError(
                f"extrapolate={self.extrapolate!r} is not valid. Choose from "
                f"{quoted(EXTRAPOLATIONS)}."
            )
        if self.cyclic and self.extrapolate != "constant":
            raise LongmixError(
                f"A cyclic smooth of '{self.name}' repeats, so it never extrapolates. Remove "
                "extrapolate=."
            )

    def _require_count(self, option: str, least: int, most: int) -> None:
        value = getattr(self, option)
        if type(value) is not int or not least <= value <= most:
            raise LongmixError(
                f"{option}={value!r} is not valid for the smooth of '{self.name}'. Give a whole "
                f"number from {least} to {most:,}."
            )

    @classmethod
    def learn(
        cls,
        x: ArrayLike,
        name: str = "x",
        *,
        boundary: Sequence[float] | None = None,
        period: float | None = None,
        **options: Any,
    ) -> Margin:
        """Span the range of x, a given `boundary`, or one `period` from the least x."""
        values = _finite(x, name)
        lower, upper = float(values.min()), float(values.max())
        if boundary is not None:
            if not is_interval(boundary) or period is not None:
                raise LongmixError(
                    f"boundary={boundary!r} is not valid for '{name}'. Give (lower, upper), and "
                    "no period= with it."
                )
            lower, upper = map(float, boundary)
        elif period is not None:
            if not is_number(period) or period <= 0 or not options.get("cyclic"):
                raise LongmixError(
                    f"period={period!r} is not valid for '{name}'. Give a positive number, "
                    "together with cyclic=True."
                )
            upper = lower + period
        margin = cls(name, lower, upper, **options)
        least = margin.nullity + 1
        if lower == upper or (found := _distinct(margin._inside(values), least)) < least:
            raise LongmixError(
                f"A smooth of '{name}' needs at least {least} distinct values, but the rows used "
                f"have {1 if lower == upper else found}. Enter '{name}' as an ordinary predictor."
            )
        return margin

    @property
    def nullity(self) -> int:
        """The dimension of what the penalty leaves free: polynomials, or on a cycle constants."""
        return 1 if self.cyclic else self.order

    @property
    def spacing(self) -> float:
        return (self.upper - self.lower) / (self.k if self.cyclic else self.k - self.degree)

    def _inside(self, x: Floats) -> Floats:
        if self.cyclic:
            return self.lower + (x - self.lower) % (self.upper - self.lower)
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def checked(self, x: ArrayLike) -> Floats:
        """The values, if the splines can be evaluated at all of them."""
        values = _finite(x, self.name)
        if self.extrapolate == "error" and (beyond := values != self._inside(values)).any():
            raise LongmixError(
                f"'{self.name}' lies outside the smooth's range, {self.lower:g} to "
                f"{self.upper:g}, in {counted(int(beyond.sum()), 'row')} "
                f"({listing(f'{value:g}' for value in values[beyond][:6])}). Drop those rows, "
                "or fit with a wider boundary=, or extrapolate='constant' or 'linear'."
            )
        return values

    def matrix(self, x: ArrayLike) -> Floats:
        """(rows, k): each B-spline at any values."""
        values, degree = self.checked(x), self.degree
        inside, size = self._inside(values), self.k + degree * self.cyclic
        # In units of the knots' spacing, so that neither the origin nor the scale of x matters.
        at = (inside - self.lower) / self.spacing
        first = np.minimum(at.astype(np.intp), size - degree - 1)
        powers, at = np.ones((degree + 1, len(at))), at - first
        for j in range(degree):
            powers[j + 1] = powers[j] * at
        if self.extrapolate == "linear":
            beyond = (values - inside) / self.spacing
            powers[1:] += np.arange(1, degree + 1)[:, None] * powers[:-1] * beyond
        matrix, places = np.zeros((len(at), size)), first + size * np.arange(len(at))
        for j, spline in enumerate(_pieces(degree) @ powers):
            matrix.ravel()[j:][places] = spline
        if self.cyclic:
            matrix[:, :degree] += matrix[:, self.k :]
        return matrix[:, : self.k]

    def differences(self) -> Floats:
        """D, for the penalty |D coefficients|^2."""
        identity = np.eye(self.k)
        wrapped = np.concatenate([identity, identity[: self.order * self.cyclic]])
        return np.diff(wrapped, self.order, axis=0)

    def spectrum(self) -> tuple[Floats, Floats]:
        """The rising eigenvalues of D'D, and its orthonormal eigenvectors as columns.

        The first `nullity` are exactly 0, with the orthogonal polynomials of degree 0, 1, ...
        """
        _, values, vectors = np.linalg.svd(self.differences())
        rank = self.k - self.nullity
        free, triangle = np.linalg.qr(np.vander(np.linspace(-1, 1, self.k), self.nullity, True))
        free *= np.sign(triangle.diagonal())
        eigenvalues = np.append(np.zeros(self.nullity), values[:rank][::-1] ** 2)
        return eigenvalues, np.hstack([free, vectors[:rank][::-1].T])


@functools.cache
def _pieces(degree: int) -> Floats:
    """On equal knots every interval has the same polynomials. For each B-spline that reaches the
    interval, the factors of 1, t, t^2, ...
    """
    splines = BSpline(np.arange(-degree, degree + 2.0), np.eye(degree + 1), degree)
    return np.transpose([splines(0.0, j) / math.factorial(j) for j in range(degree + 1)])


def _finite(x: ArrayLike, name: str) -> Floats:
    values = np.asarray(x, dtype=float)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise LongmixError(
            f"A smooth of '{name}' needs a vector of finite numbers. Drop the other rows."
        )
    return values


def _distinct(values: Floats, enough: int) -> int:
    """How many distinct values there are, or any count of at least `enough`."""
    count = len(np.unique(values[:64]))
    return count if count >= enough else len(np.unique(values))
