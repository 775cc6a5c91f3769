"""Estimates and tests of linear functions of the coefficients, by the chosen df and covariance."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, special

from longmix import Fit, LongmixError, registry
from longmix.design import Basis
from longmix.parameters import Floats
from longmix_inference._checks import check_testable, public

ESTIMABLE = 1e-7
_NAMES = {
    "kenward-roger": "Kenward-Roger df (linear variant, expected information)",
    "satterthwaite": "Satterthwaite df",
    "bell-mccaffrey": "Bell-McCaffrey df",
    "clusters": "One df fewer than there are clusters",
    "normal": "Large-sample Wald tests",
}


def variances(contrasts: Floats, vcov: Floats) -> Floats:
    """NaN only for the contrasts that involve a coefficient without a variance."""
    variance = ((contrasts @ np.nan_to_num(vcov)) * contrasts).sum(axis=1)
    return np.where(_involves_unknown(contrasts, vcov), np.nan, variance)


def _involves_unknown(contrasts: Floats, vcov: Floats) -> NDArray[np.bool_]:
    sizes = np.abs(contrasts)
    return sizes @ np.isnan(vcov.diagonal()) > 1e-12 * sizes.sum(axis=1)


def normal(fit: Fit, contrasts: Floats, /) -> tuple[Floats, Floats]:
    """Infinite df."""
    return np.full(len(contrasts), np.inf), variances(contrasts, fit.solution.vcov())


@public
def vcov(fit: Fit, kind: str) -> pd.DataFrame:
    """The coefficients' covariance by "kenward-roger", or by "CR0" to "CR3"."""
    index = fit.design.fixed.index
    kept = index[fit.design.basis.kept]
    matrix = pd.DataFrame(registry.get("vcov", kind)(fit), kept, kept)
    return matrix.reindex(index=index, columns=index)


def _unseen(basis: Basis) -> tuple[Floats, Floats]:
    """The columns' lengths, and in those units the directions about which the rows say nothing."""
    lengths = np.linalg.norm(basis.triangle, axis=0)
    lengths[lengths == 0] = 1
    return lengths, np.linalg.qr(basis.null_space() * lengths[:, None])[0]


def estimable(basis: Basis, contrasts: Floats) -> NDArray[np.bool_]:
    """Which functions of all the columns' coefficients the data determine."""
    lengths, unseen = _unseen(basis)
    scaled = contrasts / lengths
    return np.linalg.norm(scaled @ unseen, axis=1) <= ESTIMABLE * np.linalg.norm(scaled, axis=1)


def estimable_part(basis: Basis, contrasts: Floats) -> tuple[Floats, bool]:
    """Independent rows that span the estimable functions among these, and whether all are."""
    lengths, unseen = _unseen(basis)
    scaled = contrasts / lengths
    sizes = np.linalg.norm(scaled, axis=1)
    if not sizes.any():
        return contrasts[:0], True
    _, values, span = np.linalg.svd(scaled[sizes > 0] / sizes[sizes > 0, None], False)
    span = span[values > 1e-11]
    left, values, _ = np.linalg.svd(span @ unseen)
    lost = int((values > ESTIMABLE).sum())
    return left[:, lost:].T @ span * lengths, not lost


class Uncertainty:
    """Contrasts have a weight for each estimable coefficient.

    A df provider may name the covariance that goes with it, as `vcov`, and may have a method
    `joint`, which gives the denominator df and the multiplier of a Wald F.
    """

    def __init__(
        self, fit: Fit, what: str, df: str | None, vcov: str | None, *, moves: bool = False
    ) -> None:
        """With `moves`, contrasts end in a weight for each of the predictor's moves."""
        check_testable(fit, what)
        if moves and vcov:
            raise LongmixError(
                f"vcov='{vcov}' covers the coefficients alone, but this mean has further "
                "parameters. Leave vcov= out, or use scale='link'."
            )
        self.fit, self._moves = fit, moves
        own = None if vcov is None else getattr(registry.get("vcov", vcov), "df", None)
        name = df or fit.solution.default_df or "normal"
        if df is None and own is not None:
            name, self._df = "bell-mccaffrey", own
        else:
            self._df = registry.get("df", name)
        if name == "bell-mccaffrey" and not fit.solution.solver.residual:
            name = "clusters"
        self._vcov: str | None = vcov or getattr(self._df, "vcov", None)
        errors = f", with {self._vcov} standard errors" if self._vcov not in (None, name) else ""
        self.notes = [f"{_NAMES.get(name, f'{name.capitalize()} df')}{errors}.", *fit.warnings]

    @functools.cached_property
    def vcov(self) -> Floats:
        """Of the estimable coefficients."""
        fit = self.fit
        return fit.solution.vcov() if self._vcov is None else registry.get("vcov", self._vcov)(fit)

    @functools.cached_property
    def extended_vcov(self) -> Floats:
        """Of those, then of the latent coefficients of any smooths, then of any moves."""
        if self._vcov is not None:
            return self.fit.posterior.joint_covariance(self.vcov)
        predictor = self.fit.predictor
        found = predictor.uncertainty()
        assert found is not None
        own = found.root @ found.root.T
        own[found.unknown] = own[:, found.unknown] = np.nan
        if not self._moves:
            return own
        along = np.array([moved.coef - predictor.estimates.coef for moved in found.moves])
        along = along.reshape(len(found.moves), len(own)) / found.step
        return np.block([[own, along.T], [along, np.eye(len(along))]])

    def singly(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Standard errors and df. Further weights are for smooths, and leave the df as they are."""
        rank = self.fit.design.basis.rank
        df, variance = self._df(self.fit, contrasts[:, :rank])
        if contrasts.shape[1] > rank:
            variance = variances(contrasts, self.extended_vcov)
            df = np.where(contrasts[:, :rank].any(axis=1), df, np.inf)
        elif self._vcov != getattr(self._df, "vcov", None):
            variance = variances(contrasts, self.vcov)
        return np.sqrt(np.maximum(variance, 0)), df

    def jointly(
        self, contrasts: Floats, values: Floats | None = None, *, as_written: bool = False
    ) -> dict[str, Any]:
        """The F test that independent contrasts equal `values`, or zero.

        Satterthwaite's df depend a little on the rows that state a hypothesis. Unless they are to
        be taken `as_written`, rows are used that no change of coding or units alters.
        """
        q, basis = len(contrasts), self.fit.design.basis
        result = {"num_df": q, "den_df": np.nan, "statistic": np.nan, "p_value": np.nan}
        if not q or _involves_unknown(contrasts, self.vcov).any():
            return result
        given, vcov = contrasts, np.nan_to_num(self.vcov)
        triangle = np.linalg.qr((contrasts @ basis.transform[basis.kept]).T, "r")
        gaps = contrasts @ self.fit.solution.coef - (0 if values is None else values)
        both = linalg.solve_triangular(triangle, np.column_stack([contrasts, gaps]), trans="T")
        contrasts, gaps = both[:, :-1], both[:, -1]
        spread, axes = np.linalg.eigh(contrasts @ vcov @ contrasts.T)
        if spread[0] <= 1e-13 * spread[-1]:  # fewer clusters than contrasts
            return result
        if q > 1 and hasattr(self._df, "joint"):
            df, multiplier = self._df.joint(self.fit, contrasts)
        else:
            rows = (
                np.linalg.eigh(given @ vcov @ given.T)[1].T @ given
                if as_written
                else axes.T @ contrasts
            )
            df, multiplier = _combined(self._df(self.fit, rows)[0]), 1.0
        if not (df > 0 and multiplier > 0):
            return result
        statistic = multiplier * np.mean((gaps @ axes) ** 2 / spread)
        tail = special.chdtrc(q, q * statistic) if df > 1e9 else special.fdtrc(q, df, statistic)
        return result | {"den_df": df, "statistic": statistic, "p_value": tail}


def _combined(df: Floats) -> float:
    """Fai and Cornelius's (1996) df of the mean of independent squared t statistics."""
    if np.isinf(df).all() or not df.min() > 2:
        return df.min()
    return 2 + 1 / np.mean(1 / (df - 2))
