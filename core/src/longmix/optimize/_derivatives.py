"""Derivatives by differences, and covariances from Hessians that may be singular."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from longmix.interfaces import Objective, Point
from longmix.parameters import Floats

STEP = 1e-4  # of central differences, in a coordinate's units
LEVEL, FAINT = 1e-3, 0.1  # a curvature against those along the coordinates; the least those count


def differences(
    function: Callable[[Floats], Floats | float | None],
    x: Floats,
    steps: Floats,
    centre: Floats | float | None = None,
) -> Floats:
    """Central differences along each coordinate; one-sided where the function gives None.

    `centre` is its value at x, which a function that starts from its last call may not find again.
    """
    rows = []
    for j, step in enumerate(steps):
        offset = step * (np.arange(len(x)) == j)
        above, below = function(x + offset), function(x - offset)
        width = step * ((above is not None) + (below is not None))
        if above is None or below is None:
            centre = function(x) if centre is None else centre
            above, below = centre if above is None else above, centre if below is None else below
        rows.append(np.subtract(above, below) / (width or np.inf))  # type: ignore[arg-type]
    return np.array(rows)


def _steps(point: Point) -> Floats:
    return STEP * (np.ones(len(point.x)) if point.units is None else point.units)


def gradient_of(objective: Objective, point: Point) -> Floats:
    def value(x: Floats) -> float | None:
        return None if (other := objective.evaluate(x)) is None else other.value

    if point.gradient is None:
        point.gradient = differences(value, point.x, _steps(point), point.value)
    return point.gradient


def observed_hessian(objective: Objective, point: Point) -> Floats:
    """By differences of the gradient."""

    def gradient(x: Floats) -> Floats | None:
        return None if (other := objective.evaluate(x)) is None else gradient_of(objective, other)

    hessian = differences(gradient, point.x, _steps(point), point.gradient)
    return (hessian + hessian.T) / 2


def null_space(information: Floats, threshold: float = 1e-10) -> Floats:
    """Orthonormal rows that span the directions in which a semidefinite matrix is zero."""
    diagonal = information.diagonal()
    informed = diagonal > 1e-16 * diagonal.max(initial=1.0)
    if informed.all():
        root, failed = lapack.dpotrf(information)
        if not len(root) or (not failed and (root.diagonal() ** 2 > threshold * diagonal).all()):
            return np.empty((0, len(information)))
    scale = np.where(informed, diagonal, 1.0) ** -0.5
    values, vectors = np.linalg.eigh(information * np.outer(scale * informed, scale * informed))
    return np.linalg.qr(vectors[:, values < threshold] * scale[:, None])[0].T


def inverse_on(hessian: Floats, null: Floats) -> Floats:
    """The inverse of a Hessian at right angles to the rows of `null`; NaN if that is no minimum."""
    basis = (
        np.linalg.qr(null.T, mode="complete")[0][:, len(null) :]
        if len(null)
        else np.eye(len(hessian))
    )
    if not basis.size:
        return np.zeros(hessian.shape)
    solved, failed = lapack.dposv(basis.T @ hessian @ basis, basis.T)[1:]
    return np.full(hessian.shape, np.nan) if failed else basis @ solved


def estimates_vcov(hessian: Floats, null: Floats, coefficients: int) -> Floats:
    """From the Hessian of -2 log-likelihood, in which the coefficients come first. Where other
    parameters lie on a ridge or in a flat tail, they get NaN, and the coefficients keep theirs.
    """
    vcov, own = 2 * inverse_on(hessian, null), slice(coefficients)
    if np.isnan(vcov).any() and np.isfinite(hessian).all():
        scale = np.maximum(np.abs(hessian.diagonal()), FAINT) ** -0.5
        values, vectors = np.linalg.eigh(hessian * np.outer(scale, scale))
        # A bent ridge is convex beside its crest.
        level = (values < LEVEL) & (np.linalg.norm(vectors[own], axis=0) < LEVEL**0.5)
        ridges = np.linalg.qr(vectors[:, level] / scale[:, None])[0].T
        vcov[own, own] = 2 * inverse_on(hessian, np.vstack([null, ridges]))[own, own]
    return vcov
