"""Starting values: partitions of the persons by how they depart from a single class."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.parameters import Floats
from longmix.solver import Factor, moment_starts
from longmix_mixture import Evaluation, Likelihood, Parameters

LLOYD_STEPS = 4


def one_class_starts(single: Likelihood) -> Iterator[Floats]:
    """Least squares, and the solver's moment estimates of the covariance."""
    panel = single.panel
    coefficients = single.y @ panel.x / len(single.y)
    residual = single.y - panel.x @ coefficients
    spread = float(np.sqrt(np.mean(residual**2)))
    if spread < 1e-12:
        raise LongmixError(
            "The outcome is an exact function of the predictors, so there is no variance to model. "
            "Check the formula and the column."
        )
    shape, logits = panel.distribution.start(), np.zeros(1)
    for theta in moment_starts(panel.solver.system, residual / spread, *panel.x.shape):
        theta = panel.solver.covariance.rescale(theta, spread)
        yield single.pack(Parameters(coefficients, theta, shape, logits))


def _k_means(points: Floats, classes: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """A few steps from k-means++ seeds: run to the end, most starts would be the same."""
    centres, nearest = points[rng.integers(len(points))][None], np.full(len(points), np.inf)
    for _ in range(classes - 1):
        nearest = np.minimum(nearest, ((points - centres[-1]) ** 2).sum(axis=1) + 1e-300)
        centres = np.vstack([centres, points[rng.choice(len(points), p=nearest / nearest.sum())]])
    for _ in range(1 + rng.integers(LLOYD_STEPS)):
        member = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        indicators = member == np.arange(classes)[:, None]
        centres = indicators @ points / np.maximum(indicators.sum(axis=1), 1)[:, None]
    return member


def _losses(at: Evaluation) -> Floats:
    """Of log-likelihood, if each class gave up its share to the others. A duplicate's is none."""
    others = np.maximum(1 - at.probabilities, 1e-10)
    return (np.log(others.mean(axis=1)) - np.log(others).mean(axis=1)) * others.shape[1]


class Starts:
    """Persons are points: how far one scoring step would move their own coefficients.

    Views of them alternate. With each coefficient standardized, classes that differ in several
    show as a wide direction; whitened by the information, one that differs in few does not hide.
    The growth terms are also seen alone, since levels can correlate without any classes.
    Far points are left where they are, since they may be a class, or drawn in, as outliers.
    """

    def __init__(self, likelihood: Likelihood, single_x: Floats) -> None:
        self._likelihood, panel = likelihood, likelihood.panel
        single = likelihood.evolve(classes=1).evaluate(single_x)
        own = slice(panel.specific)
        self._parameters = single.parameters
        derivatives = single.differentiate()
        scores = derivatives.coefficient_scores[0, :, own]
        self._scores = scores * likelihood.counts[:, None]
        self._weights = single.weights[0] * likelihood.counts
        self._columns = np.ascontiguousarray(panel.x[:, own])
        self._information = derivatives.complete_information()[own, own]
        values, vectors = np.linalg.eigh(self._information)
        root, self._views = vectors * values**-0.5, []
        growth = ~panel.is_intercept[own]
        growth |= growth.sum() < 2  # on a line, all partitions would be alike
        for power in (0.5, 1.0):
            whitened = (scores / single.weights.T**power) @ root
            departures = whitened @ root.T
            standardized = departures / np.maximum(departures.std(axis=0), 1e-300)
            self._views += [standardized[:, growth], standardized, whitened]

    @functools.cached_property
    def _factor(self) -> Factor:
        """Made where it is used, since it cannot be sent to a worker."""
        return self._likelihood.panel.solver.factor(self._parameters.theta[0])

    def _partition(self, number: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """In turn: k-means, slices along a random direction, and a small class at its far end."""
        classes, kind = self._likelihood.classes, (number + number // 6) % 3
        points = self._views[number % 6]
        if kind == 0:
            return _k_means(points, classes, rng)
        along = points @ (rng.normal(size=len(points)) @ points)  # favours the widest directions
        if kind == 1:
            shares = rng.dirichlet(np.full(classes, 2.0)).cumsum()[:-1]
            return np.searchsorted(np.quantile(along, shares), along)
        member = _k_means(self._views[number % 6 // 3 * 3 + 1], classes - 1, rng)
        size = 1 + int((len(points) / 10) ** rng.random())
        member[np.argpartition(along, size - 1)[:size]] = classes - 1
        return member

    def _coefficients(self, chosen: NDArray[np.bool_]) -> Floats:
        """Of a class of these persons, by generalized least squares."""
        panel = self._likelihood.panel
        roots = np.sqrt(self._weights * chosen)[panel.person, None]
        gram = self._factor.local_gram(self._columns * roots)
        gram = gram + self._information * (0.01 / panel.persons)
        departure = np.linalg.solve(gram, chosen @ self._scores)
        return self._parameters.coefficients[0, : panel.specific] + departure

    def _rescale(self, theta: Floats, spread: float, rng: np.random.Generator) -> None:
        """Scatter the variances that a class has to itself."""
        panel = self._likelihood.panel
        for name in panel.options.varying:
            part, scale = getattr(panel.variances, name), np.exp(rng.normal(0, spread))
            theta[part] = panel.solver.covariance.rescale(theta, scale)[part]

    def draw(self, number: int, rng: np.random.Generator) -> Floats:
        likelihood, panel = self._likelihood, self._likelihood.panel
        coefficients, theta, shape, logits = (
            np.repeat(values, likelihood.classes, axis=0) for values in self._parameters
        )
        shape = np.minimum(shape, 2 * panel.distribution.start())  # tails that classes now explain
        if panel.specific:
            member = self._partition(number, rng)
            logits[:, 0] = np.log(np.bincount(member, likelihood.counts, likelihood.classes) + 1)
            for g, own in enumerate(coefficients):
                own[: panel.specific] = self._coefficients(member == g)
            theta[:, panel.variances.random] *= rng.uniform(0.4, 0.9)  # the classes take the rest
        if rng.random() < 0.5 or not panel.specific:
            for own in theta:
                self._rescale(own, 0.4, rng)
        return likelihood.pack(Parameters(coefficients, theta, shape, logits))

    def move(self, x: Floats, number: int, rng: np.random.Generator) -> Floats:
        """From an optimum: a class that adds little is dissolved, and founded again in another. In
        turn it takes a slice of that one, or the neighbours of a person far from their class.
        """
        likelihood, panel = self._likelihood, self._likelihood.panel
        at = likelihood.evaluate(x)
        coefficients, theta, shape, logits = at.parameters
        chances = 1 / (5 + _losses(at))
        moved = rng.choice(likelihood.classes, p=chances / chances.sum())
        joint = at.log_densities + at.log_priors
        joint[moved] = -np.inf
        member = joint.argmax(axis=0)
        distances = at.distances[member, np.arange(panel.persons)] / panel.sizes
        chances = np.ones(panel.persons) if number % 2 else distances**3
        founder = rng.choice(panel.persons, p=chances / chances.sum())
        host = member[founder]
        if panel.specific:
            own, view = np.flatnonzero(member == host), self._views[rng.integers(len(self._views))]
            if number % 2:
                centred = view[own] - view[own].mean(axis=0)
                order = (centred @ (rng.normal(size=len(own)) @ centred)).argsort()
                size = 1 + int(len(own) * rng.uniform(0.1, 0.5))
            else:
                order = ((view[own] - view[founder]) ** 2).sum(axis=1).argsort()
                size = int((1 + len(own) / 5) ** rng.random())
            member[own[order[:size]]] = moved
            coefficients[moved, : panel.specific] = self._coefficients(member == moved)
        else:
            member[(member == host) & (rng.random(panel.persons) < rng.random() / 2)] = moved
        theta[moved], logits[moved] = theta[host], logits[host]
        self._rescale(theta[moved], 0.4, rng)
        theta[:, panel.variances.random] *= rng.uniform(0.7, 1)
        logits[:, 0] = np.log(np.bincount(member, likelihood.counts, likelihood.classes) + 0.5)
        return likelihood.pack(Parameters(coefficients, theta, shape, logits))
