"""Choosing the strengths of diagonal penalties by REML or GCV.

S = sum_j exp(rho_j) S_j, H is the information at the penalized maximum b, and A = (H + S)^-1.
"""

from collections.abc import Callable, Iterator
from typing import NoReturn

import numpy as np

from longmix.interfaces import Objective, Point
from longmix.optimize import descend
from longmix.parameters import Floats
from longmix_rem import Likelihood
from longmix_rem_clogit import Maximum, maximize

LEAST, MOST = -12.0, 25.0  # of rho, where 0 penalizes about as strongly as the data inform
ROUNDS = 4
BLOCK_WORK = 5e9  # multiplications in one matrix product
NUDGE = 1e-4  # of rho, for the change of H


class Smoothness(Objective):
    """REML: -2 loglik + b'Sb + log|H + S| - log|S|. GCV: -2 loglik + 2 tr(AH).

    The second is Mallows' Cp, the form that GCV takes where the scale is known.
    """

    tolerance = 1e-4

    def __init__(
        self,
        likelihood: Callable[[Floats], Likelihood],
        penalties: Floats,
        reml: bool,
        start: Maximum,
        quadratic: bool = False,
    ) -> None:
        """`penalties` holds the diagonal of each S_j."""
        self.likelihood, self.penalties, self.reml = likelihood, penalties, reml
        self.last, self.quadratic = start, quadratic
        self.penalized = penalties.any(axis=0)

    def starts(self) -> Iterator[Floats]:
        yield np.zeros(len(self.penalties))

    def solution(self, point: Point) -> NoReturn:
        raise NotImplementedError("the maximum is the point's state")

    def evaluate(self, x: Floats) -> Point:
        parts = np.exp(np.minimum(x, 4 * MOST))[:, None] * self.penalties
        total = parts.sum(axis=0)
        found = maximize(self.likelihood, self.last.coef, total, at_start=self.last.likelihood)
        self.last, coef, inverse = found, found.coef, found.covariance()
        pulls = parts * coef
        moves = -pulls @ inverse  # db / drho
        spread = parts @ inverse.diagonal()
        squares = parts @ (inverse * inverse) @ parts.T
        if self.reml:
            shares = parts[:, self.penalized] / total[self.penalized]
            value = total @ coef**2 + 2 * np.log(found.root.diagonal()).sum()
            value -= np.log(total[self.penalized]).sum()
            gradient = pulls @ coef + spread - shares.sum(axis=1)
            hessian = 2 * pulls @ moves.T - squares + shares @ shares.T
            in_information = inverse
        else:
            outer = _square(inverse * np.sqrt(total))  # A S A
            value = 2 * (len(coef) - spread.sum())
            gradient = 2 * (parts @ outer.diagonal() - spread - moves @ (total * coef))
            cross = (parts * moves.sum(axis=0)) @ moves.T
            hessian = 2 * (moves @ found.likelihood.information @ moves.T - cross - cross.T)
            hessian += 4 * (squares - parts @ (inverse * outer) @ parts.T)
            in_information = 2 * outer
        beyond = x - np.clip(x, LEAST, MOST)
        hessian += np.diag(gradient + 2 * (beyond != 0))
        gradient += 2 * beyond
        if not self.quadratic:  # H moves with b; the Hessian above leaves that out
            before = np.vdot(in_information, found.likelihood.information)
            for j, move in enumerate(moves):
                if move @ found.likelihood.information @ move > 1e-10:
                    after = self.likelihood(coef + NUDGE * move).information
                    gradient[j] += (np.vdot(in_information, after) - before) / NUDGE
        value += beyond @ beyond - 2 * found.likelihood.value
        return Point(x, float(value), gradient, lambda: hessian, np.full(len(x), 2.0), found)


def _square(half: Floats) -> Floats:
    """half half', by blocks of rows, so that Ctrl-C is heard between them."""
    size = len(half)
    square, rows = np.empty((size, size)), max(int(BLOCK_WORK / size**2), 64)
    for first in range(0, size, rows):
        own, upto = slice(first, first + rows), slice(first + rows)
        square[own, upto] = half[own] @ half[upto].T
        square[:first, own] = square[own, :first].T
    return square


def _quadratic(around: Maximum) -> Callable[[Floats], Likelihood]:
    value, gradient, information = around.likelihood

    def likelihood(coef: Floats) -> Likelihood:
        step = coef - around.coef
        bend = information @ step
        return Likelihood(value + float(step @ (gradient - bend / 2)), gradient - bend, information)

    return likelihood


def _rehearsed(
    likelihood: Callable[[Floats], Likelihood], penalties: Floats, reml: bool, found: Maximum
) -> tuple[Floats, Maximum]:
    """From rho = 0 by rounds of descent on a quadratic model, which is exact where it is made.

    A round that misleads, as one can where a curve has few events, is undone.
    """
    model = Smoothness(_quadratic(found), penalties, reml, found, quadratic=True)
    point = model.evaluate(np.zeros(len(penalties)))
    for _ in range(ROUNDS):
        rho, known = descend(model, point, 50).point.x, found.likelihood
        strength = np.exp(rho) @ penalties
        moved = maximize(likelihood, found.coef, strength, at_start=known, tolerance=0.1)
        if np.abs(rho - point.x).max() < 0.2:
            return rho, moved
        model = Smoothness(_quadratic(moved), penalties, reml, moved, quadratic=True)
        if (reached := model.evaluate(rho)).value > point.value:
            break
        point, found = reached, moved
    return point.x, found


def choose_smoothness(
    likelihood: Callable[[Floats], Likelihood],
    penalties: Floats,
    coef: Floats,
    reml: bool,
    rehearse: bool,
) -> tuple[Maximum, Floats, bool]:
    """The fit, the penalties times their strengths, and whether the search converged.

    With `rehearse`, most steps are taken on quadratic models, which need no pass over the rows.
    """
    first = likelihood(coef)
    informed = first.information.diagonal()
    usable = (penalties > 0) & (informed > 0)
    units = [np.median(informed[own] / s[own]) for s, own in zip(penalties, usable, strict=True)]
    penalties, rho = penalties * np.array(units)[:, None], np.zeros(len(penalties))
    found = maximize(likelihood, coef, penalties.sum(axis=0), at_start=first, tolerance=1.0)
    if rehearse:
        rho, found = _rehearsed(likelihood, penalties, reml, found)
    exact = Smoothness(likelihood, penalties, reml, found)
    optimum = descend(exact, exact.evaluate(rho), 100)
    found, strengths = optimum.point.state, np.exp(optimum.point.x)[:, None]
    return found, strengths * penalties, optimum.converged and found.converged
