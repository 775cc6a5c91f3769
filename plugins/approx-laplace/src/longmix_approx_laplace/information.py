"""Second derivatives of -2 log-likelihood: a quick approximation, and the observed ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from longmix.interfaces import Point
from longmix.parameters import Floats
from longmix.solver import Factor
from longmix_approx_laplace.conditional import Sensitivity
from longmix_approx_laplace.latent import Nothing

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from longmix_approx_laplace.marginal import Integral, Marginal
    from longmix_approx_laplace.mode import Mode

FLOOR = 1e-6  # of the mean curvature
STEP = 1e-3  # of a coordinate's standard error, were it the only one
LONGEST = 1e-4  # in its units
LAG = 1e-2


def positive_curvature(second: Floats) -> Floats:
    """The rows' curvatures, raised where they are negative or next to nothing."""
    curvature = np.maximum(-second, 0)
    curvature += FLOOR * (curvature.mean() or 1.0)
    return curvature


def positive_factor(model: Marginal, mode: Mode) -> Factor:
    """The solver's factor at about those curvatures."""
    if isinstance(mode.step.factor, Factor) and mode.second.max() < FLOOR * mode.second.mean() < 0:
        return mode.step.factor
    return model.solver.factor(mode.step.theta, positive_curvature(mode.second))


def _family_columns(
    model: Marginal, phi: Floats, integral: Integral, curvature: Floats
) -> tuple[Floats, Floats]:
    """For each of a family's coordinates, the change in eta that moves the gradients alike; and
    the curvature in phi that such columns leave out.

    A shift, such as a threshold, counts like a column of X. A dispersion changes W^-1 instead, so
    it counts like a variance: half as much, and with its effect on the determinant.
    """
    mode, conditional = integral.mode, model.conditional
    family = conditional.family
    dispersion = family.exponential_dispersion or (
        family.predictors == ("dispersion",) and bool(model.covariance.processes)
    )
    sensitivity = integral.sensitivity or Sensitivity(conditional, phi, mode.eta, 1 + dispersion)

    def spread_out(by_channel: Iterable[Floats]) -> Floats:
        return np.hstack([x[:, None] * conditional.columns(j) for j, x in enumerate(by_channel)])

    columns = spread_out(own[1] / -curvature for own in sensitivity.slopes)
    if not dispersion:
        return columns, sensitivity.information() - (columns.T * curvature) @ columns
    columns *= 0.5**0.5
    shift, spread = integral.adjoint.shift, integral.adjoint.spread
    stretch = spread_out(map(sensitivity.stretch, range(len(conditional.channels))))
    explained = (columns.T * curvature) @ columns + (stretch.T * (curvature * spread)) @ stretch
    return columns, sensitivity.information(shift, spread) - explained


def average_information(model: Marginal, x: Floats, integral: Integral) -> Floats:
    """That of the linear mixed model which the curvatures at the mode define.

    With V = K + W^-1 and a the rows' gradients, it is the matrix of cross-products through V^-1
    of X, the (dK) a and the family's columns.
    """
    mode = integral.mode
    curvature = positive_curvature(mode.second)
    further, rest = [], np.zeros((0, 0))
    if model.conditional.size:
        own, rest = _family_columns(model, x[model.phi], integral, curvature)
        further = [own]

    if isinstance(model.latent, Nothing):
        columns = np.hstack([model.columns, *further])
        gram = (columns.T * curvature) @ columns
    else:
        factor = positive_factor(model, mode)
        products = factor.products(mode.first)
        others = np.hstack([products, *further]) if further else products
        if model.columns.size:
            projection = factor.project(model.columns)
            own, mixed = projection.cross(others)
            gram = np.block([[projection.gram, mixed], [mixed.T, own]])
        else:
            gram = factor.project(others).gram.copy()
    gram[model.phi, model.phi] += rest
    scale = np.full(len(x), 2**0.5)
    scale[model.theta] = model.per_theta
    return gram * np.outer(scale, scale)


def approximate_hessian(model: Marginal, x: Floats, integral: Integral) -> Floats:
    """The average information, with the curvature of variances as squares of their roots.

    That part is zero at an inner optimum and is all there is at a zero variance.
    """
    hessian, theta = average_information(model, x, integral), x[model.theta]
    own, gradient = hessian[model.theta, model.theta], -2 * integral.adjoint.in_theta * model.unit
    for effects, adjoint in integral.adjoint.in_covariance.items():
        own[effects.at, effects.at] += effects.curvature(-2 * model.unit**2 * adjoint)
    single = model.covariance.roots.copy()
    for effects in model.covariance.effects:
        single[effects.at] = 0
    for j in np.flatnonzero(single):
        own[j, j] += gradient[j] / theta[j] if theta[j] else 1.0
    return hessian


def _lags(mode: Mode, before: Mode) -> bool:
    """Whether its curvatures miss a part of its move, as one within the tolerance lets them."""
    return bool(np.linalg.norm(mode.change) > LAG * np.linalg.norm(mode.eta - before.eta))


def observed_hessian(model: Marginal, point: Point, free: NDArray[np.bool_]) -> Floats:
    """In the free coordinates, by differences of the exact gradient.

    Each step is a small share of a standard error, and starts from the point's own modes, whose
    change is then known to second order. So no tolerance of the solver enters the result.
    """
    assert point.hessian is not None
    assert point.gradient is not None
    assert point.units is not None
    with np.errstate(divide="ignore"):
        steps = np.minimum(
            STEP / np.sqrt(np.abs(point.hessian().diagonal())), LONGEST * point.units
        )
    rows = np.full((len(steps), len(steps)), np.nan)
    held = model.held() if model.conditional.size else model
    for j in np.flatnonzero(free):
        own = held if j < model.phi.start else model
        for step in (steps[j], -steps[j]):
            x = point.x + step * (np.arange(len(steps)) == j)
            other = own.evaluate_near(x, point.state.mode)
            if other is not None and _lags(other.state.mode, point.state.mode):
                other = own.evaluate_near(x, other.state.mode)
            if other is not None:
                rows[j] = (other.gradient - point.gradient) / step  # type: ignore[operator]
                break
    rows[: model.phi.start, model.phi] = rows[model.phi, : model.phi.start].T
    return ((rows + rows.T) / 2)[np.ix_(free, free)]
