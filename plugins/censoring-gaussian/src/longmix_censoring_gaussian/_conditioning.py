"""A subject's likelihood: the density of its observed rows, times the probability of the others.

With r0 the residuals, zero on the censored rows, and E the indicators of those rows, one solve
with [r0 E] gives their conditional law: Q = E'V^-1 E,  C = Q^-1,  mean = -C E'V^-1 r0.  Subjects
share the columns of E, since V has a block for each. Everything is in units of the response.
"""

import functools
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.parameters import Floats
from longmix.solver import Factor, Solver
from longmix_censoring import bounds
from longmix_censoring_gaussian._boxes import Boxes, Positions, minimax_tilt, priority_order
from longmix_censoring_gaussian._mixing import gamma_constant
from longmix_censoring_gaussian._rules import worst

MAX_DIMENSION = 300
MAX_ENTRIES = 2e8
NARROW = 1e-6  # the probability of an interval this short is its density times its width
FRESH_SHIFTS = 6
PER_BOX = 2e-4


class Rows:
    """Which rows are censored, in the solver's order."""

    def __init__(self, solver: Solver, unit: float) -> None:
        response = solver.design.response.take(solver.order)
        self.solver, self.values = solver, response.values / unit
        self.lower, self.upper = (end / unit for end in bounds(response))
        width, start = self.upper - self.lower, solver.start
        self.censored, self.lengths = width >= NARROW, np.diff(start)
        self.constant = np.log(width[~self.censored & (width > 0)]).sum()
        self.constant -= np.log(unit) * (width == 0).sum()
        self.counts = self.by_subject(self.censored * 1)
        self.observed = self.lengths - self.counts
        self.width = most = int(self.counts.max())
        if most > MAX_DIMENSION or most * len(width) > MAX_ENTRIES:
            remedy = (
                "Let the series restart, as in ar1(t | id:day) without effects of id, or use "
                "random effects alone"
                if solver.design.serial
                else "Use 'quadrature' on at most two groupings, or 'laplace' if it is Gaussian"
            )
            raise LongmixError(
                f"One level of the outermost grouping has {most:,} censored rows. The exact "
                f"likelihood takes {min(MAX_DIMENSION, int(MAX_ENTRIES / len(width))):,}. {remedy}."
            )
        at, before = np.flatnonzero(self.censored), np.cumsum(self.counts) - self.counts
        self.column = np.zeros(len(width), np.int64)
        """Of a censored row in [r0 E]."""
        self.column[at] = 1 + np.arange(len(at)) - np.repeat(before, self.counts)
        # Shifts go by what a subject holds, so that names and the order of rows do not matter.
        position = np.arange(len(width)) - self.by_row(start[:-1])
        keys = [
            self.by_subject(x) for x in (self.values * (1 + position), self.censored * position)
        ]
        keys += [self.by_subject(solver.arrange(x)) for x in solver.design.fixed.columns]
        keys += [self.by_subject(solver.arrange(b.times.given)) for b in solver.design.serial]
        ranked = np.lexsort(np.array(keys[::-1], np.float32))
        self.groups = [
            (own, at[before[own, None] + np.arange(count)])
            for count in np.unique(self.counts[self.counts > 0])
            for own in [ranked[self.counts[ranked] == count]]
        ]

    def by_subject(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.solver.start[:-1])

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(values, self.lengths, axis=0)


@attrs.frozen(eq=False)
class Given:
    """The censored rows of some subjects, given their observed ones."""

    precision: Floats
    covariance: Floats
    mean: Floats
    lower: Floats
    """Less the mean."""
    upper: Floats

    @functools.cached_property
    def root(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.covariance), float)


class Conditioned:
    """At one predictor and covariance. Raises LinAlgError where that is singular."""

    def __init__(self, rows: Rows, factor: Factor, eta: Floats) -> None:
        self.rows, self.factor, self.eta = rows, factor, eta
        columns = np.zeros((len(eta), 1 + rows.width))
        columns[np.arange(len(eta)), rows.column] = np.where(rows.censored, 1, rows.values - eta)
        self.residual, self._solved = columns[:, 0], factor.solve(columns)

    def given(self, at: Positions) -> Given:
        precision = self._solved[at[:, :, None], self.rows.column[at][:, None]]
        covariance = np.asarray(np.linalg.inv(precision), float)
        mean = -(covariance @ self._solved[at, :1])[:, :, 0]
        centre = self.eta[at] + mean
        lower, upper = self.rows.lower[at] - centre, self.rows.upper[at] - centre
        return Given(precision, covariance, mean, lower, upper)

    def distances(self, parts: list[tuple[Positions, Positions, Given]]) -> Floats:
        """r'V^-1 r over each subject's observed rows."""
        squares = self.rows.by_subject(self.residual * self._solved[:, 0])
        for subjects, at, given in parts:
            squares[subjects] += (given.mean * self._solved[at, 0]).sum(axis=1)
        return np.maximum(squares, 0)


def observed_density(counts: Floats, distances: Floats, df: float | None) -> Floats:
    """Each subject's, without the determinant."""
    constant = -counts * (np.log(2 * np.pi) / 2)
    if df is None:
        return constant - distances / 2
    shape = (df + counts) / 2
    constant += gamma_constant(np.float64(df / 2)) - gamma_constant(shape) - counts / 2
    return constant + shape * np.log1p((counts - distances) / (df + distances))


@attrs.frozen(eq=False)
class Scaled:
    """Given the observed rows, a subject's weight is stretch^2 times a gamma variable of mean 1."""

    given: Given
    stretch: Floats
    shape: Floats | None

    @classmethod
    def of(cls, given: Given, counts: Floats, distances: Floats, df: float | None) -> Scaled:
        if df is None:
            return cls(given, np.ones((len(counts), 1)), None)
        return cls(given, np.sqrt((df + counts) / (df + distances))[:, None], (df + counts) / 2)

    @property
    def arguments(self) -> tuple[Floats, Floats, Floats, Floats | None]:
        given = self.given
        return given.root, given.lower * self.stretch, given.upper * self.stretch, self.shape

    def in_stretch(self, slopes: Floats) -> Floats:
        """The derivative of the log probability in log(stretch)."""
        ends = np.stack(self.arguments[1:3], axis=1)
        return (np.where(np.isinf(ends), 0, ends) * slopes[:, -2:]).sum(axis=(1, 2))

    def pull(self, slopes: Floats) -> Floats:
        """C times the derivative in the mean: the posterior mean of w (r - mean)."""
        in_mean = slopes[:, -2:].sum(axis=1) * -self.stretch
        return (self.given.covariance @ in_mean[:, :, None])[:, :, 0]


def freeze(state: Conditioned, df: float | None) -> tuple[list[Boxes], list[Scaled]]:
    """Orders, tilts and shifts for these parameters, on the smallest lattice."""
    rows, rng, parts = state.rows, np.random.default_rng(0), []
    for subjects, at in rows.groups:
        given = state.given(at)
        at = np.take_along_axis(at, priority_order(given.covariance, given.lower, given.upper), 1)
        parts.append((subjects, at, state.given(at)))
    distances, plan, problems = state.distances(parts), [], []
    for subjects, at, given in parts:
        scaled = Scaled.of(given, rows.observed[subjects], distances[subjects], df)
        (root, lower, upper, shape), count = scaled.arguments, len(at)
        tilt, shift = minimax_tilt(root, lower, upper), rng.random(at.shape)
        boxes = Boxes(subjects, at, tilt, np.zeros(count), shift, np.zeros(count, np.int64))
        for _ in range(0 if shape is None else 3):  # the box moves the weight, and so the tilt
            moved = scaled.in_stretch(boxes.estimate(*scaled.arguments, slopes=True)[1])
            weight = np.maximum(1 + moved / (2 * shape), 1e-4)[:, None]  # type: ignore[operator]
            tilt = minimax_tilt(root, lower * weight**0.5, upper * weight**0.5)
            boxes = attrs.evolve(boxes, tilt=tilt, pull=np.log(weight[:, 0]) * shape)  # type: ignore[operator]
        plan.append(boxes)
        problems.append(scaled)
    return plan, problems


def _variances(
    plan: list[Boxes], problems: list[Scaled], active: list[NDArray[np.bool_]]
) -> Iterator[Floats]:
    rng = np.random.default_rng(1)
    for boxes, scaled, own in zip(plan, problems, active, strict=True):
        shifts = rng.random((FRESH_SHIFTS, *boxes.shift.shape)) if own.any() else ()
        fresh = (attrs.evolve(boxes, shift=shift) for shift in shifts)
        logs = [other.estimate(*scaled.arguments, active=own)[0] for other in fresh]
        yield np.var(logs, axis=0, ddof=1) if logs else np.zeros(len(own))


def enlarge(plan: list[Boxes], problems: list[Scaled], error: float | None, top: int) -> float:
    """Raise the rungs, up to `top`, until fresh shifts show this error. Returns what they show."""
    if not plan:
        return 0.0
    edges = np.cumsum([len(boxes.rungs) for boxes in plan])
    budget = error**2 if error else PER_BOX**2 * edges[-1]
    variances, rising = np.zeros(edges[-1]), np.ones(edges[-1], bool)
    while rising.any():
        found = np.concatenate(list(_variances(plan, problems, np.split(rising, edges[:-1]))))
        variances[rising] = found[rising]
        rungs = np.concatenate([boxes.rungs for boxes in plan])
        rising = worst(np.nan_to_num(variances) * (rungs < top), budget)
        for boxes, own in zip(plan, np.split(rising, edges[:-1]), strict=True):
            boxes.rungs[own] += 1
    return float(variances.sum() ** 0.5)


class Moments:
    """The log-likelihood, and the moments of the complete residuals r that give its derivatives.

    With w a subject's weight, E[w r r'] = `weights` `mean` `mean`' + `spread` `spread`'. They come
    from the exact derivatives of the estimated probabilities, so they match the estimate.
    """

    def __init__(self, state: Conditioned, plan: list[Boxes], df: float | None) -> None:
        self.state, self.plan, self.df, rows = state, plan, df, state.rows
        self.given = [state.given(boxes.rows) for boxes in plan]
        parts = [(b.subjects, b.rows, given) for b, given in zip(plan, self.given, strict=True)]
        self.distances = distances = state.distances(parts)
        self.by_subject = observed_density(rows.observed, distances, df)
        """All of the log-likelihood that depends on df."""
        self.weights = np.ones(len(distances))
        if df is not None:
            self.weights = (df + rows.observed) / (df + distances)
        self.mean, self.spread = state.residual.copy(), np.zeros((len(state.eta), rows.width))
        self.logs, self.variances, logdet = [], [], state.factor.logdet
        for boxes, scaled in self.scaled(df):
            own, root, dimension = boxes.subjects, scaled.given.root, boxes.rows.shape[1]
            logs, slopes = boxes.estimate(*scaled.arguments, slopes=True)
            self.by_subject[own] += logs
            logdet -= 2 * np.log(root.diagonal(0, 1, 2)).sum()
            if df is not None:
                self.weights[own] += scaled.in_stretch(slopes) / (df + distances[own])
            pull = scaled.pull(slopes)
            shift = pull / self.weights[own, None]
            # Through the Cholesky factor: dL = L tril(L^-1 dC L^-T), with half the diagonal.
            inner = np.tril(root.mT @ slopes[:, :dimension])
            inner += np.tril(inner, -1).mT + np.eye(dimension)
            variance = root @ inner @ root.mT - pull[:, :, None] * shift[:, None]
            values, vectors = np.linalg.eigh(variance)
            self.mean[boxes.rows] = scaled.given.mean + shift
            self.spread[boxes.rows, :dimension] = vectors * np.sqrt(np.maximum(values, 0))[:, None]
            self.logs.append(logs)
            self.variances.append(variance.diagonal(0, 1, 2))
        self.loglik = float(self.by_subject.sum() - logdet / 2 + rows.constant)

    def scaled(self, df: float | None, further: float = 0.0) -> Iterator[tuple[Boxes, Scaled]]:
        counts, distances = self.state.rows.observed, self.distances + further
        for boxes, given in zip(self.plan, self.given, strict=True):
            yield boxes, Scaled.of(given, counts[boxes.subjects], distances[boxes.subjects], df)

    def at_df(self, df: float) -> float:
        """The sum of `by_subject` at another df."""
        total = observed_density(self.state.rows.observed, self.distances, df).sum()
        boxes = (own.estimate(*scaled.arguments)[0].sum() for own, scaled in self.scaled(df))
        return float(total + sum(boxes))

    def unweighted_mean(self) -> Floats:
        """E[r]. Dividing by w takes 2 from the df and leaves df + distance as it is."""
        mean, df, counts = self.mean.copy(), self.df, self.state.rows.observed
        if df is None or df + counts.min() <= 2.5:
            return mean
        for (boxes, scaled), logs in zip(self.scaled(df - 2, 2.0), self.logs, strict=True):
            other, slopes = boxes.estimate(*scaled.arguments, slopes=True)
            factor = np.exp(other - logs)[:, None] / scaled.stretch**2
            mean[boxes.rows] = scaled.given.mean + scaled.pull(slopes) * factor
        return mean

    @functools.cached_property
    def noise(self) -> Floats:
        """For each censored row, the noise of a measurement that would say as much about it.

        Damped steps of expectation propagation match the rows' posterior variances.
        """
        noise = np.zeros(len(self.mean))
        for boxes, given, variances in zip(self.plan, self.given, self.variances, strict=True):
            prior, identity = given.covariance.diagonal(0, 1, 2), np.eye(boxes.rows.shape[1])
            wanted, sites = 1 / np.maximum(variances, 1e-8 * prior), np.zeros(prior.shape)
            damping = 1.0 if len(identity) == 1 else 0.5
            for _ in range(1 if len(identity) == 1 else 8):
                found = np.linalg.inv(given.precision + sites[:, :, None] * identity)
                sites += damping * (wanted - 1 / found.diagonal(0, 1, 2))
                sites = np.maximum(sites, 1e-6 / prior)
            noise[boxes.rows] = 1 / sites
        return noise
