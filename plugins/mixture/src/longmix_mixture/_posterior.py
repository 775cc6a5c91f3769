"""What one optimum, or a sampler's draws, say about the persons; and whether chains agree."""

import attrs
import numpy as np
from scipy import special

from longmix.parameters import Floats
from longmix.solver import single_threaded_blas
from longmix_mixture._likelihood import Likelihood


@attrs.frozen(eq=False)
class Persons:
    """Averages over some points x, with the persons in the order of their ids."""

    probabilities: Floats
    weights: Floats
    logliks: Floats
    """The log of each person's mean likelihood."""
    spread: Floats
    """The variance of each person's log-likelihood."""

    @classmethod
    def over(cls, likelihood: Likelihood, points: Floats) -> Persons:
        persons, count = likelihood.panel.persons, len(points)
        probabilities, total = np.zeros((likelihood.classes, persons)), np.full(persons, -np.inf)
        weights, mean, squares = np.zeros((3, persons))
        with single_threaded_blas():
            for seen, x in enumerate(points, 1):
                at = likelihood.evaluate(x)
                probabilities += at.probabilities
                weights += (at.probabilities * at.weights).sum(axis=0)
                total = np.logaddexp(total, at.person_logliks)
                change = at.person_logliks - mean  # Welford's update
                mean += change / seen
                squares += change * (at.person_logliks - mean)
        means = probabilities.T / count, weights / count, total - np.log(count)
        return cls(*map(likelihood.panel.by_id, (*means, squares / max(count - 1, 1))))


def _halves(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Floats) -> Floats:
    flat = draws.reshape(-1, draws.shape[2])
    ordered = np.sort(flat, axis=0)
    ranks = [  # ties share their mean rank
        (np.searchsorted(line, own) + np.searchsorted(line, own, "right") + 1) / 2
        for line, own in zip(ordered.T, flat.T, strict=True)
    ]
    return special.ndtri((np.transpose(ranks) - 3 / 8) / (len(flat) + 1 / 4)).reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """Within chains, and in all."""
    within, length = draws.var(axis=1, ddof=1).mean(axis=0), draws.shape[1]
    return within, within * (length - 1) / length + draws.mean(axis=1).var(axis=0, ddof=1)


def _effective_size(draws: Floats) -> Floats:
    """By Geyer's initial monotone sequence."""
    chains, length, _ = draws.shape
    spectrum = np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * length, axis=1)
    autocovariances = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :length].mean(axis=0) / length
    within, total = _variances(draws)
    rho = 1 - (within - autocovariances) / total
    rho[0] = 1
    pairs = rho[: length // 2 * 2].reshape(length // 2, 2, -1).sum(axis=1)
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(axis=0) - 1
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def chain_diagnostics(draws: Floats) -> dict[str, Floats]:
    """For (chains, draws, values): the rank-normalized split R-hat, and the effective sample sizes
    of the bulk and the 5% tails (Vehtari and others, 2021). NaN for a value that is constant.
    """
    halves = _halves(draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        bulk = _normal_scores(halves)
        folded = _normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
        ratios = [total / within for within, total in map(_variances, (bulk, folded))]
        tails = [(halves <= q).astype(float) for q in np.quantile(draws, [0.05, 0.95], axis=(0, 1))]
        columns = {
            "r_hat": np.sqrt(np.fmax(*ratios)),
            "ess_bulk": _effective_size(bulk),
            "ess_tail": np.fmin(*map(_effective_size, tails)),
        }
    varies = np.ptp(draws, axis=(0, 1)) > 0
    return {name: np.where(varies, values, np.nan) for name, values in columns.items()}
