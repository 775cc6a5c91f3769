"""Martingale residuals, and tests on their weighted cumulative sums."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.errors import check_count, quoted, suggestion
from longmix.parameters import Floats
from longmix.solver import single_threaded_blas
from longmix_rem import _plots
from longmix_rem._design import STRATUM, build
from longmix_rem._log import as_names
from longmix_rem._result import EventFit
from longmix_rem._sources import TIME
from longmix_rem._strata import Positions
from longmix_resampling import Seed, generator

STEPS = 128  # of a simulated path
OVERSHOOT = 0.5826  # -zeta(1/2) / sqrt(2 pi): the steps' SDs by which a walk misses a path's peak
EMPTY = 1e-9  # a share of information that is rounding


@attrs.frozen(eq=False, repr=False)
class ScoreTest:
    """The largest excursion of a standardized cumulative score."""

    term: str
    statistic: float
    """The largest absolute value for one column; the largest squared length for several."""
    p_value: float
    df: int
    process: pd.Series[float]
    """That value or squared length after each stratum, by time or by stratum."""
    limit: float
    """The statistic at which p is 0.05."""

    def __repr__(self) -> str:
        return (
            f"<ScoreTest {self.term!r}: statistic {self.statistic:.3f} on {self.df} df, "
            f"p = {self.p_value:.4f}>"
        )

    def plot(self, ax: Any = None) -> Any:
        title = f"{self.term} (p = {self.p_value:.3g})"
        return _plots.plot_process(self.process, self.limit, title, self.df == 1, ax)


@attrs.frozen(eq=False)
class GlobalTest:
    """The Cauchy combination of every term's test."""

    statistic: float
    p_value: float
    terms: pd.DataFrame
    """Each term's statistic, df and p_value."""


def martingale_residuals(fit: EventFit) -> pd.Series[float]:
    """Each row's indicator minus its fitted probability. They sum to zero in a stratum."""
    return fit.residuals


def gof_univariate(fit: EventFit, term: str, *, n_sim: int = 2_000, seed: Seed = 0) -> ScoreTest:
    """Whether one coefficient holds over the whole sequence of events."""
    columns = _columns(fit, [term])
    if len(columns) > 1:
        raise LongmixError(f"{term} has {len(columns)} coefficients. Use gof_multivariate.")
    return _Scores(fit, {}).test(term, columns, n_sim, seed)


def gof_multivariate(
    fit: EventFit, terms: str | Sequence[str] | None = None, *, n_sim: int = 2_000, seed: Seed = 0
) -> ScoreTest:
    """The same for a smooth, a factor or several terms at once; by default for all."""
    names = list(_basis(fit)) if terms is None else as_names(terms)
    return _Scores(fit, {}).test(" + ".join(names), _columns(fit, names), n_sim, seed)


def gof_global(fit: EventFit, *, n_sim: int = 2_000, seed: Seed = 0) -> GlobalTest:
    """One p-value for the model, from a test of each coefficient and each smooth."""
    scores, rng = _Scores(fit, {}), generator(seed)
    tests = [scores.test(name, _columns(fit, [name]), n_sim, rng) for name in _basis(fit)]
    table = pd.DataFrame(
        [(test.statistic, test.df, test.p_value) for test in tests],
        pd.Index([test.term for test in tests], name="term"),
        ["statistic", "df", "p_value"],
    )
    # A simulated p of exactly 1 would outweigh any evidence.
    middle = table["p_value"].to_numpy() - 0.5 / (n_sim + 1)
    statistic = float(np.tan(np.pi * (0.5 - middle)).mean())
    return GlobalTest(statistic, float(0.5 - np.arctan(statistic) / np.pi), table)


def gof_auxiliary(
    fit: EventFit, auxiliary: str, data: Any, *, n_sim: int = 2_000, seed: Seed = 0
) -> ScoreTest:
    """Whether the fit accounts for terms that it leaves out, such as "z" or "bs(x, df=4)".

    `data` is the fitted table, with its rows in the same order and the columns of those terms.
    """
    design = fit.design
    if len(data) != len(design.table.index):
        raise LongmixError(
            f"The fit was given {len(design.table.index):,} rows, and this table has "
            f"{len(data):,}. Pass the fitted table, with the further columns."
        )
    layout = attrs.evolve(design.layout, formula=f"~ {auxiliary}", bases={}, reference={})
    extra = build(layout, data, design.used())
    if extra.formula.effects or extra.formula.offsets:
        raise LongmixError(f"'{auxiliary}' must hold linear terms. For a curve try bs(x, df=4).")
    if not np.array_equal(extra.positions, design.positions) or not np.array_equal(
        extra.strata.event, design.strata.event
    ):
        raise LongmixError(
            f"'{auxiliary}' is missing in rows that the fit used, or the table has been reordered. "
            "Fill those values and keep the order, or fit again without those rows."
        )
    scores = _Scores(fit, dict(zip(extra.names, extra.columns, strict=True)))
    return scores.test(auxiliary, np.arange(scores.fitted, scores.width), n_sim, seed)


def _basis(fit: EventFit) -> Mapping[str, Sequence[Floats]]:
    if not isinstance(fit, EventFit):
        raise LongmixError("The fit tests take a fit. Pass what rem() returned.")
    if not (basis := fit.estimate.basis(fit.design)):
        raise LongmixError(
            f"This {fit.backend_name} fit has no linear or smooth term whose scores could be "
            "tested. Use backend='clogit' or 'gam' with such a term."
        )
    return basis


def _columns(fit: EventFit, terms: Sequence[str]) -> Positions:
    """Where the terms stand among the basis' columns. A factor stands for all its contrasts."""
    basis = _basis(fit)
    owners = np.repeat(np.array(list(basis), object), [len(own) for own in basis.values()])
    chosen = np.zeros(len(owners), bool)
    for term in terms:
        found = [
            name == term or (name.startswith(f"{term}[") and "]:" not in name) for name in owners
        ]
        if not any(found):
            raise LongmixError(
                f"The fit has no term '{term}' to test.{suggestion(term, list(basis))} It has "
                f"{quoted(basis, 20)}; gof_auxiliary tests one that was left out."
            )
        chosen |= found
    return np.flatnonzero(chosen)


def _inverse_root(information: Floats, scale: Floats) -> Floats:
    """R with R'IR = 1, on the directions that carry information."""
    unit = np.where(scale > 0, scale, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(information * np.outer(unit, unit))
    kept = values > EMPTY
    return unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])


class _Scores:
    """The scores of each stratum in the order of time, for the fit's columns and further ones."""

    def __init__(self, fit: EventFit, extra: Mapping[str, Floats]) -> None:
        columns = [column for own in _basis(fit).values() for column in own]
        if not fit.converged:
            raise LongmixError("The fit has not converged, so it cannot be tested. See its notes.")
        self.fitted = len(columns)
        columns += extra.values()
        self.width = len(columns)
        self.axis, order = _in_time(fit)
        self.strata, rows = fit.design.strata.take(order)
        first = np.repeat(rows[self.strata.start[:-1]], self.strata.sizes)
        self.x = np.array([column[rows] - column[first] for column in columns])
        at_fit, probability, self.wx = self.strata.moments(
            list(self.x), np.zeros(self.width), fit.scores[rows]
        )
        residuals = self.strata.event - probability
        self.score = np.array([self.strata.sums(row * residuals) for row in self.x]).T
        information = at_fit.information
        self.scale = information.diagonal()
        own = slice(self.fitted)
        root = _inverse_root(information[own, own], self.scale[own])
        self.whiten = np.vstack([root, np.zeros((len(extra), root.shape[1]))])

    def test(self, label: str, tested: Positions, n_sim: int, seed: Seed) -> ScoreTest:
        """With U and I the score and information up to a stratum, G = U - I I(end)^-1 U(end).

        Where information accrues evenly, G of fitted columns is a Brownian bridge. It rarely does
        for statistics that grow with the history, so G's Gaussian limit is simulated as it is.
        """
        check_count("n_sim", n_sim, 19, 1_000_000)
        with single_threaded_blas():
            own = self.x[tested] @ self.wx
            cross = own @ self.whiten
            left = own[:, tested] - (cross @ cross.T if tested[-1] >= self.fitted else 0)
            if not (rank := _inverse_root(left, self.scale[tested])).size:
                raise LongmixError(
                    f"'{label}' is constant within strata or follows from the fitted terms, so "
                    "it has nothing to test. Choose another term."
                )
            direction = np.zeros((self.width, rank.shape[1]))
            direction[tested] = rank * (np.sign(rank[0, 0]) if len(tested) == 1 else 1)
            x = direction.T @ self.x
            correction = self.whiten @ (self.score.sum(axis=0) @ self.whiten)
            increments = self.score @ direction - self.strata.sums((x * (self.wx @ correction)).T)
            path = np.cumsum(increments, axis=0)
            peaks = self._null_peaks(direction, x, n_sim, generator(seed))
        df, length = path.shape[1], np.linalg.norm(path, axis=1)
        p_value = (1 + int((peaks >= length.max()).sum())) / (n_sim + 1)
        power = 1 + (df > 1)
        process = pd.Series(path[:, 0] if df == 1 else length**2, self.axis, name=label)
        limit = float(np.quantile(peaks, 0.95)) ** power
        return ScoreTest(label, float(length.max()) ** power, p_value, df, process, limit)

    def _null_peaks(
        self, direction: Floats, x: Floats, n_sim: int, rng: np.random.Generator
    ) -> Floats:
        """Steps hold equal shares of the tested information."""
        df, start = len(x), self.strata.start
        gained = np.maximum(self.strata.sums(np.einsum("ji,ij->i", x, self.wx @ direction)), 0) / df
        total = np.cumsum(gained)
        cuts = np.searchsorted(total, total[-1] * np.arange(1, STEPS) / STEPS) + 1
        edges = np.unique([0, *np.minimum(cuts, len(gained)), len(gained)])
        runs = itertools.pairwise(start[edges])
        blocks = np.array([x[:, first:last] @ self.wx[first:last] for first, last in runs])
        cross = blocks @ self.whiten
        values, vectors = np.linalg.eigh(blocks @ direction)
        sd = np.sqrt(np.where(values > EMPTY, values, 0))[:, None]
        roots = (vectors * sd).mT
        # The whole fitted score is its regression on the tested steps, plus an independent rest.
        slopes = np.concatenate((vectors / np.where(sd > 0, sd, np.inf)).mT @ cross)
        values, vectors = np.linalg.eigh(np.eye(slopes.shape[1]) - slopes.T @ slopes)
        rest = (vectors * np.sqrt(np.maximum(values, 0))).T
        drift, peaks = np.cumsum(cross, axis=0).mT, []
        for done in range(0, n_sim, 500):
            normals = rng.standard_normal((min(500, n_sim - done), len(blocks), df))
            whole = normals.reshape(len(normals), -1) @ slopes
            whole += rng.standard_normal(whole.shape) @ rest
            paths = np.cumsum(normals.swapaxes(0, 1) @ roots, axis=0) - whole @ drift
            peaks.append(np.sqrt(np.einsum("bsj,bsj->bs", paths, paths).max(axis=0)))
        # The observed path has a step for each stratum, so it comes closer to its peak.
        coarse, fine = np.add.reduceat(gained, edges[:-1]), gained
        missed = OVERSHOOT * ((coarse**1.5).sum() - (fine**1.5).sum()) / total[-1]
        return np.concatenate(peaks) + missed


def _in_time(fit: EventFit) -> tuple[pd.Index, Positions]:
    """The strata's times or numbers in ascending order, and that order."""
    design, layout = fit.design, fit.design.layout
    first_events = np.flatnonzero(design.strata.event)
    first_events = first_events[np.searchsorted(first_events, design.strata.start[:-1])]
    column = design.table[TIME if layout.time else STRATUM].take(first_events)
    values = column.values if column.kind in ("time", "ordered") else column.numbers()
    if values is None:
        raise LongmixError(
            f"The test follows the order of the events, which the labels in '{layout.stratum}' do "
            "not give. Fit again with time=, or number the strata in the order of time."
        )
    order = np.argsort(values, kind="stable")
    return pd.Index(values[order], name=layout.time or "stratum"), order
