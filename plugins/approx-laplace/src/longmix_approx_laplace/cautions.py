"""What must not be read in the ordinary way: runaway estimates, and the approximation's bias."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from longmix.errors import quoted
from longmix.interfaces import Point
from longmix.parameters import Floats
from longmix.solver import Effects
from longmix_approx_laplace.conditional import Sensitivity
from longmix_approx_laplace.latent import Subjects

if TYPE_CHECKING:
    from longmix_approx_laplace.marginal import Marginal
    from longmix_approx_laplace.solution import GeneralizedSolution

SPENT = 1e-5  # a row whose log density changes less than this, per large step, has no more to give
ABSORBED = 1e-3  # nor has one where the latent terms undo all but this share of the change
WIDE = 3.0  # an SD on the scale of the link, below which Laplace's approximation is at most biased
WALL, BROKEN = 20.0, 0.4  # the most that one row's fall counts, and the mean that is too much
CONVEX = 2.0  # a row's upward curvature, times the variance of its latent terms
BIASED = 0.25  # of `nonlinearity`


def _unconstrained(columns: Floats, spent: NDArray[np.bool_]) -> Floats:
    """Directions that move only spent rows, for columns with a mean square of 1."""
    if not spent.any():
        return np.empty((0, columns.shape[1]))
    return _flat(columns[~spent].T @ columns[~spent], len(columns))


def _flat(gram: Floats, rows: int) -> Floats:
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values < 1e-7 + 1e-13 * rows].T


def _with_intercepts(model: Marginal, point: Point) -> Floats:
    """Coefficients and thresholds run off together, and a row may stay near one threshold while
    the next recedes. So these are the directions that change no row's log density or its slope.
    """
    mode, conditional = point.state.mode, model.conditional
    sensitivity = point.state.sensitivity
    slopes = (sensitivity or Sensitivity(conditional, point.x[model.phi], mode.eta, 1)).slopes
    own = np.r_[model.beta, model.phi]
    gram = np.zeros((len(own), len(own)))
    for order, in_eta in enumerate((mode.first, mode.second)):
        in_phi = [s[order][:, None] * conditional.columns(j) for j, s in enumerate(slopes)]
        changes = np.hstack([in_eta[:, None] * model.columns, *in_phi])
        gram += changes.T @ changes
    heaviest = 1.0 if conditional.weights is None else conditional.weights.max()
    return _flat(gram / heaviest**2, len(mode.eta)) @ np.eye(len(point.x))[own]


def runaway(model: Marginal, point: Point) -> Floats:
    """Orthonormal rows that span the directions in which the likelihood rises to a limit.

    The optimizer follows such a direction until the rows that it moves have nothing left to give.
    """
    mode, conditional = point.state.mode, model.conditional
    if conditional.family.absorbs_intercept:
        return _with_intercepts(model, point)
    least = max(SPENT, 30 * model.tolerance)
    weights = (
        1.0 if conditional.weights is None else conditional.weights / conditional.weights.max()
    )
    scale = least * weights
    spent = np.abs(mode.first) * model.unit + np.abs(mode.second) * model.unit**2 < scale
    found = [(model.beta, _unconstrained(model.columns / model.unit, spent))] if spent.any() else []
    if conditional.size:
        sensitivity, adjoint = point.state.sensitivity, point.state.adjoint
        sensitivity = sensitivity or Sensitivity(conditional, point.x[model.phi], mode.eta, 2)
        totals = sensitivity.totals(adjoint.shift, adjoint.spread)
        for j, (at, total) in enumerate(zip(conditional.channels, totals, strict=True)):
            own = slice(model.phi.start + at.start, model.phi.start + at.stop)
            absorbed = ABSORBED * np.abs(sensitivity.slopes[j][0]).mean()
            spent = np.abs(total) < scale + absorbed
            found.append((own, _unconstrained(conditional.columns(j), spent)))
    rows = [np.pad(own, ((0, 0), (at.start, len(point.x) - at.stop))) for at, own in found]
    return np.vstack([np.empty((0, len(point.x))), *rows])


def breakdown(model: Marginal, point: Point) -> str | None:
    """Why Laplace's approximation overstates the likelihood here, so much that it made the optimum.

    Convex rows can cancel the prior's curvature, which sends the determinant to 0. And where
    discrete rows are all but certain at the mode, the curvature there misses the wall beside it.
    """
    mode, variances = point.state.mode, 2 * point.state.adjoint.spread
    if (mode.second * variances).max() > CONVEX:
        return "rows whose log density is convex leave the latent terms' mode almost flat"
    if not model.unitless or variances.max() < WIDE**2:
        return None
    expand, sd = model.conditional.at(point.x[model.phi]), np.sqrt(np.maximum(variances, 0))
    with np.errstate(all="ignore"):
        centre, above, below = (expand(mode.eta + h * sd, 0)[0] for h in (0, 1, -1))
        excess = np.nan_to_num(2 * centre - above - below + mode.second * variances)
    weights = model.conditional.weights
    if np.minimum(excess / (1 if weights is None else weights), WALL).mean() > BROKEN:
        return "the latent terms have grown until they predict most rows perfectly"
    return None


def unchanging(model: Marginal) -> Iterator[Effects]:
    """The random effects within whose every level a binary response is constant."""
    values, family = model.conditional.response.values, model.conditional.family
    binary = family.takes_labels and np.isin(values, (0, 1)).all() and 0 < values.mean() < 1
    for effects, levels in zip(model.covariance.effects, model.solver.system.levels, strict=True):
        if binary and not model.design.response.columns and 1 < effects.grouping.size < len(values):
            shares = np.bincount(levels, values) / np.maximum(np.bincount(levels), 1)
            if np.isin(shares, (0, 1)).all():
                yield effects


def warnings(solution: GeneralizedSolution) -> list[str]:
    model, messages = solution.model, []
    design, family = model.design, model.conditional.family
    if solution.separated.any():
        names = [design.fixed.names[j] for j in design.basis.kept[solution.separated]]
        messages.append(
            f"Separation: there is no finite estimate of {quoted(names, 12)}. The likelihood keeps "
            f"rising, because some rows' '{design.response.name}' is predicted "
            "perfectly, as when a level has only zeros. The value shown is where the search "
            "stopped, and has no standard error. Merge or drop that level, or use "
            "penalty='ridge'."
        )
    if names := solution.unbounded:
        keywords = dict.fromkeys(name.partition("(")[0].removeprefix("log_") for name in names)
        limit = "".join(f" {text}" for text in map(family.limit, keywords) if text)
        messages.append(
            f"Unbounded: the likelihood is highest at the limit of {quoted(names, 12)}, so there "
            f"is no ordinary estimate or standard error.{limit} A simpler family or formula fits "
            "as well."
        )
    if not solution.separated.any() or 2 * solution.point.state.adjoint.spread.max() > WIDE**2:
        messages += [
            f"Separation: '{design.response.name}' never changes within any "
            f"{effects.grouping.name}, so the variance of {effects.blocks[0].term.label} "
            "is unbounded and no estimate is reliable. Keep one row for each "
            f"{effects.grouping.name}, and remove the term."
            for effects in unchanging(model)
        ]
    if cause := solution.breakdown():
        other = "approximation='agq'" if isinstance(model.latent, Subjects) else alternative(model)
        messages.append(
            f"Laplace's approximation has broken down: {cause}, where it overstates the "
            f"likelihood. Use {other}, or a simpler covariance."
        )
    if family.bounded:
        with np.errstate(all="ignore"):
            expand, eta = model.conditional.at(solution.phi), solution.mode.eta
            margin = sum(expand(eta + h * model.unit, 0)[0].sum() for h in (-1e-4, 1e-4))
        if not np.isfinite(margin):
            messages.append(
                f"With the {family.link} link, some fitted means are at the edge of the family's "
                f"range, where no standard error holds. Use the {family.links[0]} link."
            )
    return messages


def notes(solution: GeneralizedSolution) -> list[str]:
    messages = []
    if solution.model.absorbed.any():
        messages.append("The intercept is held at 0: the family's parameters stand for it.")
    if solution.model.design.model.spec.se and np.isnan(solution.coordinate_vcov).any():
        messages.append(
            "The likelihood is not curved in every direction, so standard errors are missing. "
            "Remove a term that overlaps with another or with the family's own dispersion."
        )
    return messages


def nonlinearity(solution: GeneralizedSolution) -> float:
    """The mean squared change of the log curvature across one SD of a row's latent terms.

    Laplace's approximation is exact where this is 0. Rows count by their leverage.
    """
    model, mode = solution.model, solution.mode
    variances = np.maximum(model.latent.variances(mode.step), 0)
    if not (leverage := np.abs(mode.second) * variances).any():
        return 0.0
    expand = model.conditional.at(solution.phi)
    with np.errstate(all="ignore"):
        ratios = [expand(mode.eta + h * np.sqrt(variances), 2)[2] / mode.second for h in (-1, 1)]
        changes = np.nan_to_num(np.log(np.clip(ratios, 0.05, 20)), nan=3.0) ** 2
    return float(changes.mean(axis=0) @ leverage / leverage.sum())


def alternative(model: Marginal) -> str:
    """What to try where quadrature cannot fit the model."""
    family = model.conditional.family
    return f"the {family.links[0]} link" if family.bounded else "approximation='variational'"


def remedy(model: Marginal) -> str:
    """How to learn the size of an approximation's error, and to remove it."""
    exact = " approximation='agq' removes it." if isinstance(model.latent, Subjects) else ""
    return f"longmix.diagnose_approximation(fit) estimates the error.{exact}"
