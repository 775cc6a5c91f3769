"""Each subject's integral by a Gauss-Hermite rule, centred at its mode and scaled by its curvature.

With h(v) the log of the subject's density times the prior, v^ its mode and L L' = -h''(v^), the
nodes are v_k = v^ + L^-T x_k, and the integral is  sum_k w_k exp(h(v_k) + x_k'x_k / 2) / det L.
"""

import functools
import itertools
from typing import Any, ClassVar

import attrs
import numpy as np
from scipy.sparse import csr_array

from longmix.design import Design
from longmix.errors import LongmixError, counted
from longmix.interfaces import ModelKind, Point
from longmix.parameters import Floats
from longmix.solver import Solver
from longmix_approx_laplace import (
    GeneralizedSolution,
    Integral,
    Laplace,
    Marginal,
    Mode,
    Quadrature,
    Sensitivity,
    Subjects,
    hermite,
)

MAX_NODES = 201
MAX_POINTS = 250_000
MAX_TILE = 5e7  # one subject's rows times points
LADDER = (3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101, 151, MAX_NODES)
LADDER_POINTS = 25_000
TYPICAL_NODES, AFFORDABLE = 21, 2e7  # the latter in rows times points
NOTICEABLE = 0.01  # an error in the log-likelihood


def _valid_nodes(instance: object, attribute: object, nodes: int | None) -> None:
    if nodes is not None and not (type(nodes) is int and 1 <= nodes <= MAX_NODES):
        raise ValueError(f"nodes must be a whole number from 1 to {MAX_NODES}, or None")


@attrs.frozen
class AGQ(Laplace):
    """`nodes` for each random effect; by default as many as it takes the likelihood to settle."""

    priority: ClassVar[int] = 5

    nodes: int | None = attrs.field(default=None, validator=_valid_nodes)

    def refusal(self, model: ModelKind) -> str | None:
        if model.serial or model.random not in ("none", "single"):
            return "quadrature needs random effects of one grouping, and no serial or smooth term"
        return super().refusal(model)

    def stand_in(self, design: Design) -> int:
        """Exact, and so the first choice. But several effects are slow on many rows, and where
        the edge of a link's range keeps every rule from settling.
        """
        effects = sum(design.kind.effects)
        slow = design.n_obs * TYPICAL_NODES**effects > AFFORDABLE or design.model.family.bounded
        return 5 if effects > 1 and slow else 30

    def objective(self, design: Design, solver: Solver | None = None) -> Marginal:
        return Adaptive(design, solver, self.nodes) if design.random else Marginal(design, solver)


@functools.lru_cache(maxsize=16)
def _grid(nodes: int, effects: int) -> tuple[Floats, Floats]:
    """For each point of the product rule: 1, x and x x'; and log w + x'x / 2."""
    points, weights = hermite(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=effects)))
    x = points[index]
    powers = np.hstack([np.ones((len(x), 1)), x, (x[:, :, None] * x[:, None]).reshape(len(x), -1)])
    return powers, (np.log(weights) + points**2 / 2)[index].sum(axis=1)


@attrs.frozen(eq=False)
class _Sums:
    """Means are over the nodes, weighted by their shares of the subject's integral."""

    logs: Floats
    """The log of each subject's sum."""
    subject_moments: Floats
    """The means of 1, x and x x'."""
    row_moments: Floats
    """The means of each row's gradient times 1 and x."""
    channels: Floats
    """The mean derivative of each row's log density in each of the family's channels."""


@attrs.define(eq=False, slots=False, kw_only=True)
class AdaptiveSolution(GeneralizedSolution):
    model: Adaptive

    @functools.cached_property
    def unsettled(self) -> float:
        """How much the log-likelihood differs from that of another rule nearby."""
        model = self.model
        more = [nodes for nodes in model.ladder if nodes > 1.3 * model.nodes]
        others = more or [nodes for nodes in model.ladder[::-1] if nodes < model.nodes] or [1]
        return next(model.change(self.mode, self.phi, (model.nodes, others[0])))

    def warnings(self) -> list[str]:
        exhausted = not self.model.given and self.model.nodes == self.model.ladder[-1]
        return super().warnings() + (self._error() if exhausted else [])

    def accuracy(self) -> list[str]:
        return self._error() if self.model.given else []

    def _error(self) -> list[str]:
        if self.unsettled <= NOTICEABLE:
            return []
        remedy = "Leave nodes= out" if self.model.given else "Use fewer random effects"
        return [
            f"The quadrature has not settled at {counted(self.model.nodes, 'node')}: another rule "
            f"changes the log-likelihood by about {self.unsettled:.2g}. {remedy}."
        ]


class Adaptive(Quadrature):
    """Its gradient is exact for any number of nodes: it follows the modes and curvatures too."""

    solution_type: ClassVar = AdaptiveSolution
    settled = 2e-4
    latent: Subjects

    def __init__(
        self, design: Design, solver: Solver | None = None, nodes: int | None = None
    ) -> None:
        super().__init__(design, solver, nodes)
        if not isinstance(self.latent, Subjects):
            raise LongmixError(
                "Quadrature needs each subject's random effects in one block. Remove route= or "
                "variance=, or use approximation='laplace'."
            )
        self._lengths, effects = np.diff(self.solver.start), self.latent.shape[1]
        limit = min(MAX_POINTS, MAX_TILE / self._lengths.max())
        if (nodes or LADDER[0]) ** effects > limit:
            raise LongmixError(
                f"{counted(nodes or LADDER[0], 'node')} for each of {effects} random effects make "
                f"{(nodes or LADDER[0]) ** effects:,} points, over this model's limit of "
                f"{limit:,.0f}. Use fewer nodes, or approximation='laplace'."
            )
        self._adders: dict[tuple[int, int], Any] = {}
        everyone = slice(0, len(self._lengths))
        self._loaded_adders = [self._adder(everyone, z.copy()) for z in self.latent.columns.T]
        self.ladder = [n for n in LADDER if n**effects <= min(limit, LADDER_POINTS)] or [LADDER[0]]

    @property
    def likelihood(self) -> str:
        return f"log-likelihood (quadrature, {counted(self.nodes, 'node')})"

    def spurious(self, point: Point) -> bool:
        """The ladder's first rule is near enough to Laplace's to share its faults."""
        coarsest = not self.given and self.nodes < max(self.ladder[:2])
        return bool(Marginal.breakdown(self, point) if coarsest else self.breakdown(point))

    def _adder(self, subjects: slice, values: Floats | None = None) -> Any:
        """The sparse matrix that sums some subjects' rows, each times a value."""
        if values is None and (subjects.start, subjects.stop) in self._adders:
            return self._adders[subjects.start, subjects.stop]
        start = self.solver.start[subjects.start : subjects.stop + 1]
        rows = np.arange(start[-1] - start[0])
        adder = csr_array(
            (np.ones(len(rows)) if values is None else values, rows, start - start[0])
        )
        if values is None:
            self._adders[subjects.start, subjects.stop] = adder
        return adder

    def _sums(self, mode: Mode, phi: Floats, nodes: int, *, slopes: bool) -> _Sums:
        (subjects, r), start = self.latent.shape, self.solver.start
        (powers, log_weights), v, inverse = _grid(nodes, r), mode.step.coordinates, mode.step.factor
        # Along the nodes, eta is linear in x, and the log prior quadratic.
        loadings = self.latent.columns @ self.latent.effects.root(mode.step.theta)
        scaled = np.einsum("iab,ib->ia", np.repeat(inverse, self._lengths, axis=0), loadings)
        line, first_powers = np.column_stack([mode.eta, scaled]), powers[:, : 1 + r].copy()
        prior = np.column_stack(
            [
                np.einsum("ia,ia->i", v, v) / -2,
                -np.einsum("iab,ib->ia", inverse, v),
                np.einsum("iab,icb->iac", inverse, inverse).reshape(subjects, -1) / -2,
            ]
        )
        centre = int(np.abs(first_powers).sum(axis=1).argmin())
        channels = np.empty((len(self.conditional.channels), len(line)))
        sums = _Sums(np.empty(subjects), np.empty(prior.shape), np.empty(line.shape), channels)
        for own, rows, conditional in self.tiles(start, len(powers)):
            eta = line[rows] @ first_powers.T
            terms = [t.reshape(eta.shape) for t in conditional.at(phi)(eta.ravel(), int(slopes))]
            logs = self._adder(own) @ terms[0]
            if outside := not np.isfinite(logs.sum()):  # nodes beyond the link's range have no mass
                logs[np.isnan(logs)] = -np.inf
            logs += prior[own] @ powers.T + log_weights
            peak = logs.max(axis=1, keepdims=True) if outside else logs[:, [centre]]
            shares = np.exp(logs - peak, out=logs)
            totals = shares @ powers[:, :1]
            sums.logs[own] = (peak + np.log(totals))[:, 0]
            if not slopes:
                continue
            shares /= totals
            sums.subject_moments[own] = shares @ powers
            by_row = np.repeat(shares, self._lengths[own], axis=0)
            changes = Sensitivity(conditional, phi, eta.ravel(), 0).slopes
            weighted = [by_row * t.reshape(eta.shape) for t in (terms[1], *(c[0] for c in changes))]
            if outside:
                weighted = [np.nan_to_num(term) for term in weighted]
            sums.row_moments[rows] = weighted[0] @ first_powers
            for channel, term in zip(channels, weighted[1:], strict=True):
                channel[rows] = term @ powers[:, 0]
        return sums

    def terms(self, mode: Mode, phi: Floats, nodes: int) -> Floats:
        return self._sums(mode, phi, nodes, slopes=False).logs

    def _seeds(self, mode: Mode, sums: _Sums) -> tuple[Floats, Floats, Floats, Floats]:
        """The derivatives of the sums' logs, less log det L, as `Subjects.adjoint` takes them."""
        v, inverse, r = mode.step.coordinates, mode.step.factor, self.latent.shape[1]
        totals = np.stack([adder @ sums.row_moments for adder in self._loaded_adders], axis=1)
        # The means of h'(v_k) = R' Z' g - v_k, times 1 and x.
        moments = sums.subject_moments
        square = np.concatenate(
            [moments[:, 1 : 1 + r, None], moments[:, 1 + r :].reshape(-1, r, r)], 2
        )
        slopes = np.einsum("qa,iqk->iak", self.latent.effects.root(mode.step.theta), totals)
        slopes -= v[:, :, None] * moments[:, None, : 1 + r]
        slopes -= np.einsum("iba,ibk->iak", inverse, square)
        # Through the Cholesky factor: dL = L tril(L^-1 dH L^-T), with half the diagonal.
        upper = np.triu(np.einsum("iab,ibk->iak", inverse, slopes[:, :, 1:]) + np.eye(r))
        middle = (upper + np.triu(upper, 1).transpose(0, 2, 1)) / -2
        half = np.einsum("iba,ibc->iac", inverse, middle)
        in_precision = np.einsum("iab,ibc->iac", half, inverse)
        further = np.einsum("iqa,iab->qb", totals[:, :, 1:], inverse)
        return sums.row_moments[:, 0], slopes[:, :, 0], in_precision, further

    def integrate(
        self, fixed: Floats, theta: Floats, phi: Floats, near: Mode | None
    ) -> Integral | None:
        if (mode := self.mode(fixed, theta, phi, near)) is None:
            return None
        sums = self._sums(mode, phi, self.nodes, slopes=True)
        if not np.isfinite(total := float(sums.logs.sum())):
            return None
        adjoint = self.latent.adjoint(mode.step, mode.first, mode.third, self._seeds(mode, sums))
        carried = float((adjoint.spread * mode.third) @ mode.change)
        sensitivity = Sensitivity(self.conditional, phi, mode.eta, 2)
        pairs = zip(sums.channels, sensitivity.slopes, strict=True)
        in_phi = self.conditional.gather(
            [mean + adjoint.shift * g + adjoint.spread * h for mean, (_, g, h) in pairs]
        )
        return Integral(total - mode.step.logdet / 2 + carried, mode, adjoint, in_phi, sensitivity)
