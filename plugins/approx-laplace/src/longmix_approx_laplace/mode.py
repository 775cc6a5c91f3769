"""The most probable latent terms, by Newton's method."""

import math
from typing import Any

import attrs
import numpy as np

from longmix.interfaces import Expansion
from longmix.parameters import Floats
from longmix.solver import NotPositiveDefinite
from longmix_approx_laplace.latent import Latent, Step

MAX_STEPS = 100
MAX_HALVINGS = 30
NEARLY = 1e-6  # how far a predicted energy may be off
FLOOR = 0.01  # of the mean curvature
ROUNDING = 1e-12  # of the joint log density


@attrs.frozen(eq=False)
class Mode:
    """The last Newton step, and the log density's derivatives carried to where it ends."""

    step: Step
    first: Floats
    third: Floats
    change: Floats
    """That step in eta. The curvatures are those of its beginning."""
    joint: float
    """sum l - u' K^-1 u / 2."""

    @property
    def eta(self) -> Floats:
        return self.step.eta

    @property
    def second(self) -> Floats:
        return self.step.second


class _Trial:
    def __init__(self, expand: Expansion, eta: Floats, coordinates: Any, energy: float) -> None:
        self.eta, self.coordinates = eta, coordinates
        density, self.first, self.second, self.third = expand(eta, 3)
        self.density = float(density.sum())
        self.joint = self.density - energy / 2


def find_mode(
    latent: Latent,
    expand: Expansion,
    theta: Floats,
    fixed: Floats,
    near: Mode | None,
    tolerance: float,
) -> Mode | None:
    """Until the squared length of a step is within the tolerance; None if there is no mode.

    The quadratic approximation at `near`, a mode for other parameters, gives a start whose error
    is of second order in their change.
    """
    if near is not None:
        try:
            step = latent.follow(near.step, near.first, theta, fixed)
            start = _Trial(expand, step.eta, step.coordinates, step.energy)
            start.joint -= NEARLY * abs(step.energy)
            if mode := _climb(latent, expand, theta, fixed, start, tolerance):
                return mode
        except NotPositiveDefinite:
            pass
    try:
        return _climb(latent, expand, theta, fixed, _Trial(expand, fixed, 0.0, 0.0), tolerance)
    except NotPositiveDefinite:
        return None


def _climb(
    latent: Latent, expand: Expansion, theta: Floats, fixed: Floats, at: _Trial, tolerance: float
) -> Mode | None:
    for _ in range(MAX_STEPS if math.isfinite(at.joint) else 0):
        try:
            step = latent.step(theta, fixed, at.eta, at.first, at.second)
        except NotPositiveDefinite:  # convex rows: with any concave stand-in the step still climbs
            size = np.abs(at.second)
            step = latent.step(theta, fixed, at.eta, at.first, -size - FLOOR * size.mean())
        else:
            if step.moved <= tolerance:
                change = step.eta - at.eta
                first = at.first + step.second * change
                density = at.density + float(at.first @ change + first @ change) / 2
                return Mode(step, first, at.third, change, density - step.energy / 2)
        trial = _Trial(expand, step.eta, step.coordinates, step.energy)
        for halvings in range(MAX_HALVINGS + 1):
            if trial.joint >= at.joint - ROUNDING * (abs(at.joint) + len(fixed)):
                break
            if halvings == MAX_HALVINGS or not math.isfinite(step.moved):
                return None
            eta, coordinates = (at.eta + trial.eta) / 2, (at.coordinates + trial.coordinates) / 2
            trial = _Trial(expand, eta, coordinates, latent.energy(coordinates, eta - fixed))
        if halvings > MAX_HALVINGS // 2 and trial.joint - at.joint < 1e-6:
            return None  # pressed against the edge of the link's range
        at = trial
    return None
