"""The likelihood of a mixture of some number of classes, as a function of one vector x."""

import copy
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longmix import LongmixError
from longmix.errors import counted
from longmix.parameters import Floats
from longmix.solver import NotPositiveDefinite
from longmix_mixture._evaluation import Evaluation
from longmix_mixture._panel import Panel

MAX_PARAMETERS = 1_000
COLLAPSED = 1e-5  # a residual SD this small, against the outcome's, is gone
OUTLYING = 0.03  # and so is one this small against another class's


class Parameters(NamedTuple):
    """A row for each class. What the classes share is repeated in every row."""

    coefficients: Floats
    """Of the columns `panel.x`."""
    theta: Floats
    """The solver's coordinates of the covariance."""
    shape: Floats
    """The distribution's coordinates."""
    logits: Floats
    """Coefficients of `panel.covariates` in the log odds against the first class."""


class Likelihood:
    """Every x of the right size is valid, unless a covariance matrix is singular there.

    Attributes:
        panel: the prepared data.
        y: the standardized response.
        counts: how many times each person counts; folds and bootstraps change them.
        index: (classes, local) the entry of x that each class's parameter is. `size` stands for
            the first class's logits, which are zero.
        parts: where each field of `Parameters` lies in a row of `index`.
    """

    def __init__(self, panel: Panel, classes: int) -> None:
        self.panel, self.classes = panel, classes
        self.y, self.counts = panel.y, np.ones(panel.persons)
        variances, varying = panel.variances, panel.options.varying
        widths = (
            panel.x.shape[1],
            variances.size,
            panel.distribution.size,
            panel.covariates.shape[1],
        )
        edges = np.cumsum([0, *widths]).tolist()
        self.parts = [slice(*pair) for pair in itertools.pairwise(edges)]
        own = np.zeros(edges[-1], bool)
        own[: panel.specific] = own[self.parts[3]] = True
        own[self.parts[1]][variances.random] = "random" in varying
        own[self.parts[1]][variances.residual] = "residual" in varying
        self.shared_covariance = classes == 1 or not varying

        new = np.tile(own, (classes, 1))
        new[0], new[0, self.parts[3]] = True, False
        self.size = int(new.sum())
        self._check(bool(own[: edges[2]].any()))
        self.index = np.full(new.shape, self.size)
        self.index[new] = np.arange(self.size)
        self.index[1:, ~own] = self.index[0, ~own]

    def _check(self, distinct: bool) -> None:
        persons, rows = self.panel.persons, len(self.y)
        if self.classes > 1 and not distinct:
            raise LongmixError(
                "Every effect is common and no variance varies, so the classes cannot differ. "
                "Take a term out of common=, or add varying=."
            )
        if self.size > MAX_PARAMETERS:
            raise LongmixError(
                f"The mixture has {self.size:,} parameters, over the limit of {MAX_PARAMETERS:,}. "
                "Use fewer classes or terms, common=, or covariance='block'."
            )
        if persons < 2 * self.classes or rows <= self.size:
            raise LongmixError(
                f"{counted(persons, 'person')} with {counted(rows, 'value')} cannot give "
                f"{counted(self.size, 'parameter')} for classes={self.classes}. Use fewer classes "
                "or terms."
            )

    def evolve(
        self, *, y: Floats | None = None, counts: Floats | None = None, classes: int | None = None
    ) -> Likelihood:
        """The same model with another response, other counts or another number of classes."""
        other = copy.copy(self) if classes is None else Likelihood(self.panel, classes)
        other.y = self.y if y is None else y
        other.counts = self.counts if counts is None else counts
        return other

    def unpack(self, x: Floats) -> Parameters:
        local = np.concatenate([x, [0.0]])[self.index]
        return Parameters(*[local[:, part] for part in self.parts])

    def pack(self, parameters: Parameters) -> Floats:
        """Fields may lack the classes' axis. Logits may be against any class."""
        local, x = np.empty(self.index.shape), np.empty(self.size + 1)
        for part, values in zip(self.parts, parameters, strict=True):
            local[:, part] = values
        local[:, self.parts[3]] -= local[0, self.parts[3]].copy()
        x[self.index] = local
        return x[:-1]

    def reorder(self, x: Floats, order: Sequence[int]) -> Floats:
        """The same mixture, whose class g is x's class order[g]. This is linear in x."""
        return self.pack(Parameters(*(values[list(order)] for values in self.unpack(x))))

    @property
    def coefficient_map(self) -> Floats:
        """(classes, p, size): from x to the formula's coefficients, for standardized outcomes."""
        return self.panel.transform @ np.eye(self.size)[self.index[:, self.parts[0]]]

    def at(self, x: Floats) -> Evaluation | None:
        """None where x gives no valid model."""
        try:
            with np.errstate(all="ignore"):
                evaluation = Evaluation(self, x) if np.isfinite(x).all() else None
        except NotPositiveDefinite:
            return None
        return evaluation if evaluation and np.isfinite(evaluation.loglik) else None

    def evaluate(self, x: Floats) -> Evaluation:
        """The same, where x must be valid."""
        if (evaluation := self.at(x)) is None:
            raise LongmixError("The covariance is singular at these parameters. Simplify it.")
        return evaluation

    def log_priors(self, logits: Floats) -> Floats:
        """(classes, persons), or a single column if no covariate predicts class."""
        covariates = self.panel.covariates
        if covariates.shape[1] == 1:
            return logits - np.logaddexp.reduce(logits)
        scores = logits @ covariates.T
        scores -= scores.max(axis=0)
        return scores - np.log(np.exp(scores).sum(axis=0))

    def proportions(self, x: Floats) -> Floats:
        priors = np.exp(self.log_priors(self.unpack(x).logits))
        return priors @ self.counts / self.counts.sum() if priors.shape[1] > 1 else priors[:, 0]

    def units(self, x: Floats) -> Floats:
        """How long a large step is in each coordinate."""
        variances, theta = self.panel.variances, self.unpack(x).theta
        roots = variances.covariance.roots > 0
        sizes = np.abs(theta) * roots
        residual = np.array([[variances.covariance.residual_variance(t) ** 0.5] for t in theta])
        largest = np.maximum(sizes.max(axis=1, keepdims=True), residual)
        sizes[:, variances.random], sizes[:, variances.residual] = largest, residual
        units = np.full(self.size + 1, 1.5)
        units[self.index[:, self.parts[0]]] = max(largest.max(), 0.3)
        units[self.index[:, self.parts[1]]] = np.where(roots, sizes / 2, 0.7)
        units[self.index[:, self.parts[2]]] = 0.3
        return units[:-1]

    def collapsed(self, x: Floats) -> list[int]:
        """The classes whose residual variance runs to zero, where the likelihood has no bound."""
        panel, thetas = self.panel, self.unpack(x).theta
        sd = np.array([panel.variances.residual_sd(theta) for theta in thetas])
        if not panel.variances.independent and "residual" in panel.options.varying:
            # As a serial correlation runs to its limit, only the innovations' SD falls.
            logdets = np.array([panel.solver.factor(theta).logdet for theta in thetas])
            sd = np.column_stack([sd, np.exp(logdets / (2 * len(self.y)))])
        gone = (sd < COLLAPSED) | (sd < OUTLYING * sd.max(axis=0))
        return np.flatnonzero(gone.any(axis=1)).tolist()

    def simulate(self, x: Floats, rng: np.random.Generator) -> Floats:
        """A standardized response on the observed visits."""
        panel, parameters = self.panel, self.unpack(x)
        limits = np.exp(self.log_priors(parameters.logits)).cumsum(axis=0)
        member = (rng.random(panel.persons) > limits[:-1]).sum(axis=0)[panel.person]
        distances = panel.distribution.draw_distances(rng, parameters.shape[0])
        y = np.einsum("ij,ij->i", panel.x, parameters.coefficients[member])
        for g, theta in enumerate(parameters.theta[: 1 if self.shared_covariance else None]):
            factor = panel.solver.factor(theta)
            normal = factor.sample(rng)[:, 0]  # gives the direction; the distance is replaced
            normal *= np.sqrt(distances / factor.subject_quadratics(normal))[panel.person]
            y += normal if self.shared_covariance else normal * (member == g)
        return y
