"""Standard deviations that vary by row: by level of a factor, and by a dispersion formula."""

import copy

import numpy as np

from longmix._kernels import Codes, Columns, match_blocks
from longmix.design import Basis, Matrix, cross
from longmix.errors import LongmixError
from longmix.parameters import Floats


class Dispersion:
    """The log residual SD less its mean, on orthogonal columns: the SDs hold the constant."""

    def __init__(self, matrix: Matrix, first: int) -> None:
        self.matrix = matrix
        columns = [np.ones(matrix.rows), *matrix.columns]
        basis, own = Basis.of(columns), Basis.of(matrix.columns)
        if basis.rank > own.rank:
            raise LongmixError(
                f"dispersion='~ {matrix.terms.text}' has no intercept, so the fit would depend "
                "on the units of the response. Remove the 0 or -1."
            )
        self._transform = basis.transform[:, 1:] * matrix.rows**0.5
        self.at = slice(first, first + basis.rank - 1)
        distinct = self._place(matrix)
        # The formula's coefficients for the constant and for each coordinate.
        spanned = np.column_stack([np.ones(len(distinct)), self.values])
        self._coefficients = own.transform @ np.linalg.lstsq(distinct @ own.transform, spanned)[0]
        self._coefficients[own.aliased] = np.nan

    def _place(self, matrix: Matrix) -> Floats:
        """Set each row's code and each code's values; give the distinct rows."""
        raw = matrix.array()
        self.codes = match_blocks(np.arange(matrix.rows + 1), raw)
        distinct = np.empty((self.codes.max() + 1, raw.shape[1]))
        distinct[self.codes] = raw
        self.values = self._transform[0] + distinct @ self._transform[1:]
        return distinct

    def moved(self, matrix: Matrix) -> Dispersion:
        """The same coordinates on other rows."""
        other = copy.copy(self)
        Dispersion._place(other, matrix)
        return other

    def on(self, matrix: Matrix, theta: Floats) -> Floats:
        """The multiplier of the SD on any rows."""
        columns = Columns([np.ones(matrix.rows), *matrix.columns])
        return np.exp(columns.times(self._transform @ theta[self.at, None])[:, 0])

    def baseline(self, theta: Floats) -> float:
        """The multiplier at which SDs are reported: the intercept's, else the geometric mean."""
        intercept = self.matrix.names[0] == "Intercept"
        return float(np.exp(self._coefficients[0, 1:] @ theta[self.at])) if intercept else 1.0

    def coefficients(self, theta: Floats, sd: float) -> dict[str, float]:
        """Those of the formula, given the geometric mean of the residual SD."""
        values = self._coefficients @ np.append(np.log(sd), theta[self.at])
        return dict(zip(self.matrix.names, values, strict=True))


class Scale:
    """Each row's SD: its level's, times the dispersion. Rows of equal SD share a table entry.

    A level's coordinate is a signed root of its variance, which can reach zero. Where the levels
    are visits, a sign would change the correlations, so it is the log SD.
    """

    def __init__(
        self,
        first: int,
        levels: Codes | None,
        size: int,
        dispersion: Dispersion | None,
        *,
        logarithmic: bool = False,
    ) -> None:
        self.at, self.size, self.logarithmic = slice(first, first + size), size, logarithmic
        self.levels, self.dispersion = levels, dispersion
        self.index, self.level = levels, np.arange(size)
        parameters = list(range(first, first + size))
        if dispersion is not None:
            kinds = len(dispersion.values)
            self.index, pairs = cross(
                np.zeros_like(dispersion.codes) if levels is None else levels,
                size,
                dispersion.codes,
                kinds,
            )
            self.level, self._slopes = pairs // kinds, dispersion.values[pairs % kinds].T
            parameters += range(dispersion.at.start, dispersion.at.stop)
        self.parameters, self.entries = np.array(parameters, np.int32), len(self.level)
        self._own = 1 + self.level, np.arange(self.entries)

    def sd(self, theta: Floats) -> Floats:
        """Each level's SD, with its sign."""
        return np.exp(theta[self.at]) if self.logarithmic else theta[self.at]

    def table(self, theta: Floats) -> Floats:
        """Each entry's SD, then its derivative in each of `parameters`."""
        table = np.zeros((1 + len(self.parameters), self.entries))
        table[0], multiplier = self.sd(theta)[self.level], 1.0
        if self.dispersion is not None:
            multiplier = np.exp(theta[self.dispersion.at] @ self._slopes)
            table[0] *= multiplier
            table[1 + self.size :] = self._slopes * table[0]
        table[self._own] = table[0] if self.logarithmic else multiplier
        return table
