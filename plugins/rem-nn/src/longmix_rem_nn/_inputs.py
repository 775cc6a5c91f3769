"""What a network sees of the covariates: standardized values, or B-splines of each."""

from collections.abc import Sequence

import attrs
import numpy as np
lazy from scipy.interpolate import BSpline
lazy from scipy.linalg import block_diag

from longmix.parameters import Floats


@attrs.frozen(eq=False)
class Inputs:
    centre: Floats
    scale: Floats
    knots: Sequence[Floats | None]
    """With the ends repeated. None for a covariate that enters as it is."""

    @classmethod
    def learn(cls, columns: Sequence[Floats], standardize: bool, spline_df: int | None) -> Inputs:
        centre = np.array([column.mean() * standardize for column in columns])
        scale = np.array([(column.std() if standardize else 0) or 1.0 for column in columns])
        knots = [None if spline_df is None else _knots(column, spline_df) for column in columns]
        return cls(centre, scale, knots)

    def __call__(self, columns: Sequence[Floats], dtype: type = np.float64) -> Floats:
        """(inputs + 1, rows), ending in ones. A spline is flat beyond its knots."""
        blocks = []
        for column, centre, scale, knots in zip(
            columns, self.centre, self.scale, self.knots, strict=True
        ):
            if knots is None:
                blocks.append(((column - centre) / scale).astype(dtype))
                continue
            inside = np.clip(column, knots[0], knots[-1])
            splines = BSpline.design_matrix(inside, knots, 3, extrapolate=True)
            blocks.append(splines.astype(dtype).T.toarray())
        return np.vstack([*blocks, np.ones(len(columns[0]), dtype)])

    def roughness(self) -> Floats:
        """P for the penalty w'Pw: second differences, adjusted so that a line costs nothing."""
        blocks = [np.zeros((1, 1)) if knots is None else _roughness(knots) for knots in self.knots]
        return block_diag(*blocks, 0)


def _knots(column: Floats, df: int) -> Floats | None:
    lower, upper = column.min(), column.max()
    inside = column[(column > lower) & (column < upper)]
    if not len(inside):
        return None
    interior = np.unique(np.quantile(inside, np.linspace(0, 1, df - 2)[1:-1]))
    return np.concatenate([[lower] * 4, interior, [upper] * 4])


def _roughness(knots: Floats) -> Floats:
    """The coefficients of a line are its values at the Greville sites."""
    gaps = np.diff(np.convolve(knots[1:-1], np.ones(3) / 3, "valid"))
    slopes = np.diff(np.eye(len(gaps) + 1), axis=0) / gaps[:, None]
    bends = np.diff(slopes, axis=0) * (2 / (1 / gaps[1:] + 1 / gaps[:-1]))[:, None]
    return bends.T @ bends
