"""The ordering, counts and pattern of the sparse factor, against dense NumPy."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from longmix.solver import _cholesky


def graph(seed):
    """A shuffled grid, a random graph, or several of them around hubs."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 300))
    i, j = np.indices((n, n))
    joined = rng.random((n, n)) < rng.choice([0, 0.5, 2, 6]) / n
    if seed % 2:
        joined |= (i - j == 1) | (i - j == int(n**0.5))
    if seed % 3 == 0:
        joined &= i % 3 == j % 3
    joined[: seed % 4 // 2] = True
    order = rng.permutation(n)
    return (joined | joined.T | (i == j))[np.ix_(order, order)]


def filled(joined):
    joined = joined.copy()
    for k in range(len(joined)):
        joined[k:, k:] |= np.outer(joined[k:, k], joined[k:, k])
    return np.tril(joined)


@pytest.mark.parametrize("seed", range(40))
def test_the_factor_of_any_pattern_equals_numpy(seed, monkeypatch):
    monkeypatch.setattr(_cholesky, "ORDERING_COST", 0)
    joined, rng = graph(seed), np.random.default_rng(seed)
    entries = np.tril(rng.standard_normal(joined.shape) * joined, -1)
    entries += entries.T
    entries += np.diag(np.abs(entries).sum(axis=0))
    analysis = _cholesky.Analysis(csr_array(joined), 0)
    assert sorted(analysis.order) == [*range(len(joined))]
    pattern = filled(joined[np.ix_(analysis.order, analysis.order)])[:, : analysis.head]
    assert analysis.work == (pattern.sum(axis=0) ** 2).sum()

    at = np.nonzero(np.triu(joined))
    factor = _cholesky.Cholesky(analysis, where := analysis.locate(*at), entries[at])
    matrix = entries + np.eye(len(joined))
    assert factor.logdet == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factor.inverse()[where], np.linalg.inv(matrix)[at], atol=1e-12)


def test_a_shuffled_tree_does_not_fill_in():
    rng, n = np.random.default_rng(0), 3_000
    labels, child = rng.permutation(n), np.arange(1, n)
    edges = csr_array((np.ones(n - 1), (labels[child], labels[rng.integers(child)])), (n, n))
    assert _cholesky.Analysis(edges + edges.T, 0).entries < 2 * n
