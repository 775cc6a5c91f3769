"""Adam on the exact partial likelihood, with early stopping."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.parameters import Floats
from longmix_rem import Strata
from longmix_rem_nn._layers import Layers

if TYPE_CHECKING:
    from longmix_rem_nn._backend import Network

CHUNK = 8_192  # rows, whose hidden layers stay in the cache
SETTLED = 1e-3  # a gain in mean loss over `patience` epochs


@attrs.frozen(eq=False)
class Sample:
    """Strata with their inputs, in single precision."""

    strata: Strata
    x: Floats

    def take(self, strata: NDArray[np.int64]) -> Sample:
        own, rows = self.strata.take(strata)
        return Sample(own, self.x.T.take(rows, axis=0).T)

    def cut(self, edges: Sequence[int]) -> list[Sample]:
        """Between consecutive edges, which number strata."""
        pieces, whole = [], self.strata
        for first, last in itertools.pairwise(edges):
            start = whole.start[first : last + 1]
            rows = slice(start[0], start[-1])
            offset = None if whole.offset is None else whole.offset[rows]
            pieces.append(
                Sample(Strata(start - start[0], whole.event[rows], offset), self.x[:, rows])
            )
        return pieces

    def chunks(self) -> list[Sample]:
        if self.strata.rows <= CHUNK:
            return [self]
        edges = np.searchsorted(self.strata.start, np.arange(0, self.strata.rows, CHUNK))
        return self.cut(np.unique([*edges, len(self.strata)]).tolist())


def mean_loss(network: Layers, chunks: list[Sample], gradient: Floats | None = None) -> float:
    """Minus the log-likelihood, for each stratum. Its gradient is written to `gradient`."""
    layers = network.split(network.weights.astype(chunks[0].x.dtype))
    strata, loss = sum(len(chunk.strata) for chunk in chunks), 0.0
    if gradient is not None:
        gradient[:] = 0
    for chunk in chunks:
        values = network.forward(layers, chunk.x)
        loglik, probability = chunk.strata.probabilities(values[-1])
        loss -= loglik
        if gradient is not None:
            # Subnormal numbers are slow, and far below what single precision adds up.
            slope = (probability - chunk.strata.event + 1e-20).astype(chunk.x.dtype)
            network.backward(layers, values, slope, network.split(gradient))
    if gradient is not None:
        gradient /= strata
    return loss / strata


def train(
    network: Layers,
    training: Sample,
    validation: Sample | None,
    roughness: Floats | None,
    options: Network,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, int, bool]:
    """Leaves the best epoch's weights. Returns the losses, that epoch, and whether it settled."""
    weights, size = network.weights, len(training.strata)
    decay = np.full(len(weights), options.l2)
    for layer in network.split(decay):
        layer[:, -1] = 0
    gradient, mean, square = np.zeros((3, len(weights)))
    batch = min(options.batch_strata or size, size)
    batches, held_out = [training.chunks()], validation and validation.chunks()
    if batch < size:  # each row's inputs together, for the shuffles
        training = Sample(training.strata, np.asfortranarray(training.x))
    losses: list[tuple[float, float]] = []
    steps, best, best_loss, best_weights = 0, 0, np.inf, weights
    for epoch in range(1, options.epochs + 1):
        if batch < size:
            shuffled = training.take(rng.permutation(size))
            batches = [own.chunks() for own in shuffled.cut([*range(0, size, batch), size])]
        loss = 0.0
        for chunks in batches:
            share = sum(len(chunk.strata) for chunk in chunks) / size
            loss += share * mean_loss(network, chunks, gradient)
            gradient += decay * weights
            if roughness is not None:
                gradient += roughness @ weights / size
            steps += 1
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            spread = np.sqrt(square / (1 - 0.999**steps)) + 1e-8
            weights -= options.lr / (1 - 0.9**steps) * mean / spread
        losses.append((loss, mean_loss(network, held_out) if held_out else np.nan))
        if not np.isfinite(loss):
            raise LongmixError("Training diverged. Use a smaller lr, and standardize=True.")
        if not held_out or losses[-1][1] < best_loss:
            best, best_loss, best_weights = epoch, losses[-1][1], weights.copy()
        elif epoch - best >= options.patience:
            break
    weights[:] = best_weights
    history = pd.DataFrame(losses, pd.RangeIndex(1, len(losses) + 1, name="epoch"))
    history.columns = ["training", "validation"]
    watched = history["validation" if held_out else "training"].to_numpy()
    earlier = watched[: max(1, len(watched) - options.patience)]
    return history, best, len(watched) > 1 and bool(earlier.min() - watched.min() < SETTLED)
