"""The marginal likelihood by importance sampling, from the Gaussian that Laplace's method fits."""

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix_approx_laplace import Marginal, Mode, positive_curvature

BATCH = 1_000_000  # rows times draws
SHARP = 1e10  # a curvature whose noise is lost beside the latent terms
DEGENERATE = 0.05  # the share of effective draws under which a block's weights are not averaged


@attrs.frozen
class Estimate:
    loglik: float
    se: float
    degenerate: NDArray[np.bool_]
    """The blocks whose mean weight was taken from the mean and variance of the log weights."""


class Sampler:
    """Every call uses the same draws, so differences between calls are smooth."""

    def __init__(self, model: Marginal, draws: int, seed: int) -> None:
        self._model, self._pairs, self._seed = model, draws // 2, seed
        solver, cluster = model.solver, model.design.cluster
        self._blocks = np.repeat(np.arange(len(solver.start) - 1), np.diff(solver.start))
        if solver.system.outer is not None or model.covariance.spanning:
            whole = cluster is None or model.covariance.spanning is not None
            whole = whole or not all(g.within(cluster) for g in model.design.groupings)  # type: ignore[arg-type]
            self._blocks = self._blocks * 0 if whole else solver.arrange(cluster.codes)  # type: ignore[union-attr]

    def _log_weights(self, mode: Mode, phi: Floats) -> tuple[float, Floats]:
        """The proposal's log integral, and mirrored draws' log weights: (2, pairs, blocks)."""
        model, rng, rows = self._model, np.random.default_rng(self._seed), len(mode.eta)
        curvature, theta = positive_curvature(mode.second), mode.step.theta
        factor = model.solver.factor(theta, curvature)
        prior = model.solver.factor(theta, np.full(rows, SHARP / model.unit**2))
        expand = model.conditional.at(phi)
        centre = expand(mode.eta, 0)[0]
        logs = np.empty((2, self._pairs, self._blocks.max() + 1))
        for first in range(0, self._pairs, width := max(BATCH // rows, 1)):
            count = min(width, self._pairs - first)
            # With u from the prior and e ~ N(0, W^-1), u - K V^-1 (u + e) has the covariance C.
            noise = rng.standard_normal((rows, count)) / np.sqrt(curvature)[:, None]
            draws = factor.solve(prior.sample(rng, count) + noise) / curvature[:, None] - noise
            for k, draw in enumerate(np.ascontiguousarray(draws.T), first):
                even, odd = curvature * draw * draw / 2 - centre, mode.first * draw
                for side, sign in enumerate((1, -1)):
                    excess = expand(mode.eta + sign * draw, 0)[0] + even - sign * odd
                    logs[side, k] = np.bincount(self._blocks, excess)
        logdet = factor.logdet + np.log(curvature).sum()
        return float(mode.joint - logdet / 2), np.where(np.isnan(logs), -np.inf, logs)

    def at(self, x: Floats, like: Estimate | None = None) -> Estimate:
        """`like` is an estimate nearby, whose degenerate blocks are treated alike."""
        model = self._model
        with np.errstate(all="ignore"):
            if (mode := model.mode(*model.split(x), None)) is None:
                raise LongmixError("The latent terms have no mode at these estimates. Fit again.")
            base, logs = self._log_weights(mode, x[model.phi])
            peak = logs.max(axis=(0, 1))
            weights = np.exp(logs - peak).mean(axis=0)
            mean = weights.mean(axis=0)
            degenerate = mean**2 < DEGENERATE * (weights**2).mean(axis=0)
            degenerate = like.degenerate if like else degenerate & np.isfinite(logs).all((0, 1))
            # A sum of many small terms is nearly normal: log E exp(D) = E D + var(D) / 2.
            cumulants = (logs + (logs - logs.mean(axis=(0, 1))) ** 2 / 2).mean(axis=0)
            variance = np.where(degenerate, cumulants, weights / mean).var(axis=0) / self._pairs
            averaged = peak + np.log(mean) + variance / 2  # the log of a mean is biased down
            total = np.where(degenerate, cumulants.mean(axis=0), averaged).sum()
        return Estimate(base + float(total), float(variance.sum()) ** 0.5, degenerate)
