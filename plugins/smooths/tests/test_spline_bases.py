"""Margins and bases against the textbook formulas."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from longmix import LongmixError
from longmix_smooths import Margin, SplineBasis

X, Z = np.random.default_rng(0).uniform([2, -30], [7, 50], (200, 2)).T


def cardinal(u, degree):
    """The B-spline on the knots 0, 1, ..., by the Cox-de Boor recursion."""
    if not degree:
        return ((u >= 0) & (u < 1)) * 1.0
    return (u * cardinal(u, degree - 1) + (degree + 1 - u) * cardinal(u - 1, degree - 1)) / degree


@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5])
def test_splines_follow_the_recursion(degree):
    margin = Margin.learn(X, k=9, degree=degree, boundary=(2, 7))
    u = (X[:, None] - 2) * (9 - degree) / 5 + degree - np.arange(9)
    assert_allclose(margin.matrix(X), cardinal(u, degree), atol=1e-12)
    cycle = Margin.learn(X, k=9, degree=degree, boundary=(2, 7), cyclic=True)
    u = ((X[:, None] - 2) * 9 / 5 + degree - np.arange(9)) % 9
    assert_allclose(cycle.matrix(X - 15), cardinal(u, degree), atol=1e-12)


def test_a_basis_is_the_same_from_several_blocks_of_rows():
    margins = [Margin.learn(X, k=7), Margin.learn(Z, "z", k=5)]
    once = SplineBasis.learn(margins, [X, Z]).columns([X, Z])
    repeated = [np.repeat(X, 40), np.repeat(Z, 40)]
    often = SplineBasis.learn(margins, repeated).columns(repeated)
    assert_allclose(np.hstack(often)[::40], np.hstack(once), atol=1e-9)
    assert_allclose(np.column_stack([np.ones(8000), often[0]]).T @ often[1], 0, atol=1e-8)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("cyclic", [False, True])
def test_diagonal_penalties_give_the_penalized_least_squares_fit(order, cyclic):
    margins = [Margin.learn(X, k=7, order=order, cyclic=cyclic), Margin.learn(Z, "z", k=5)]
    y = np.sin(X) * Z / 30
    raw = np.einsum("ia,ib->iab", margins[0].matrix(X), margins[1].matrix(Z)).reshape(200, -1)
    step = np.roll(np.eye(7), 1, axis=1) - np.eye(7)
    first = np.linalg.matrix_power(step, order)[: 7 if cyclic else 7 - order]
    second = np.diff(np.eye(5), 2, axis=0)
    penalty = 0.3 * np.kron(first.T @ first, np.eye(5)) + 4 * np.kron(np.eye(7), second.T @ second)
    expected = raw @ np.linalg.solve(raw.T @ raw + penalty, raw.T @ y)

    basis = SplineBasis.learn(margins, [X, Z])
    free, penalized = basis.columns([X, Z])
    free = np.column_stack([np.ones(200), free])
    assert_allclose(free.T @ penalized, 0, atol=1e-9)
    assert_allclose(free[:, 1:].mean(axis=0), 0, atol=1e-9)
    both = np.hstack([free, penalized])
    penalty = block_diag(0 * free.T @ free, np.diag([0.3, 4] @ basis.penalties))
    assert_allclose(
        both @ np.linalg.solve(both.T @ both + penalty, both.T @ y), expected, atol=1e-9
    )


def test_free_columns_are_the_named_polynomials():
    basis = SplineBasis.learn([Margin.learn(X)], [X], centred=False)
    assert basis.names == ("1", "x")
    assert_allclose(
        basis.columns([X])[0], np.column_stack([np.ones(200), X - X.mean()]), atol=1e-12
    )
    margins = [Margin.learn(X, k=5, order=3), Margin.learn(Z, "z", k=5)]
    assert SplineBasis.learn(margins, [X, Z]).names == ("z", "x", "x:z", "x^2", "x^2:z")


def test_rank_tolerance_frees_the_weakest_directions():
    margin = Margin.learn(X, k=20)
    eigenvalues = np.linalg.eigvalsh(margin.differences().T @ margin.differences())
    basis = SplineBasis.learn([margin], [X], rank_tolerance=0.01)
    assert_allclose(basis.penalties[0], eigenvalues[eigenvalues > 0.01 * eigenvalues[-1]])


def test_extrapolation():
    coef, low, high = np.random.default_rng(1).normal(size=10), X.min(), X.max()
    held = Margin.learn(X).matrix([low - 3, low, high, high + 3]) @ coef
    assert_allclose(held[[0, 3]], held[[1, 2]])
    f = Margin.learn(X, extrapolate="linear").matrix([high - 1e-6, high, high + 2]) @ coef
    assert_allclose((f[2] - f[1]) / 2, (f[1] - f[0]) / 1e-6, rtol=1e-4)
    with pytest.raises(LongmixError, match=r"outside the smooth's range.*1 row \(9\)"):
        Margin.learn(X, extrapolate="error").matrix([3, 9])


def test_a_restored_basis_gives_the_same_columns():
    basis = SplineBasis.learn([Margin.learn(X, cyclic=True, period=6)], [X])
    state = basis.state()
    state["margins"] = json.loads(json.dumps(state["margins"]))
    assert_allclose(SplineBasis.restore(state).columns([X[:1]])[1], basis.columns([X])[1][:1])


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (X, {"k": 3}, "from 4 to"),
        (X, {"k": 10**9}, "1,000"),
        (X, {"k": 7.5}, "whole number"),
        (X, {"order": 0}, "order=0"),
        (X, {"period": 12}, "cyclic=True"),
        (X, {"boundary": (3, 1)}, "lower, upper"),
        (X, {"extrapolate": "flat"}, "'linear'"),
        (X, {"cyclic": True, "extrapolate": "linear"}, "repeats"),
        (X > 4, {}, "have 2"),
        (X * 0, {}, "have 1"),
        (X * np.nan, {}, "finite"),
    ],
)
def test_refusals(x, options, cause):
    with pytest.raises(LongmixError, match=cause):
        Margin.learn(x, **options)
