"""A family's density, moments and tails against its own sampler."""

from typing import Any

import attrs
import numpy as np

from longmix.interfaces import Family, Response
from longmix.parameters import Floats
from longmix.testing._kit import Problems, close, far, finite

DRAWS, PER_CELL = 20_000, 20
NODES, WEIGHTS = np.polynomial.legendre.leggauss(4)
KOLMOGOROV = 2.7 / DRAWS**0.5  # 2 exp(-2 * 2.7^2) is one in a million
LOST = 3e-3  # of the probability, in tails that the draws do not reach


@attrs.frozen(eq=False)
class Law:
    """A family at some parameters, on rows like the first of `typical`."""

    family: Family
    typical: Response
    parameters: dict[str, Any]

    def response(self, values: Floats) -> Response:
        return attrs.evolve(self.typical.take(np.zeros(len(values), int)), values=values)

    def on(self, rows: int) -> dict[str, Any]:
        """The keyword arguments of the family's methods."""
        return dict(self.response(np.zeros(rows)).columns) | self.parameters

    def draw(self, rng: np.random.Generator, eta: Floats) -> Floats:
        return self.family.sample(rng, eta, **self.on(len(eta)))

    def log_density(self, values: Floats, eta: Floats | float) -> Floats:
        eta = np.broadcast_to(eta, values.shape).copy()
        return self.family.log_density(self.response(values), eta, **self.on(len(values)))


def _cells(law: Law, draws: Floats, eta: float) -> tuple[Floats, Floats]:
    """Rising values, and the probability that the density puts between each and the one before.

    Values that repeat are atoms. If many do not, there is a continuous part too, which is
    integrated between order statistics; its two tails get their share of the draws.
    """
    values, counts = np.unique(draws, return_counts=True)
    if (counts == 1).sum() < DRAWS / 20:
        return values, np.exp(law.log_density(values, eta))
    atoms, single = values[counts >= PER_CELL], draws[np.isin(draws, values[counts < PER_CELL])]
    edges = np.sort(single)[PER_CELL - 1 : -PER_CELL : PER_CELL // 2]
    half = np.diff(edges)[:, None] / 2
    nodes = edges[:-1, None] + half * (1 + NODES)
    density = np.exp(law.log_density(np.append(nodes, atoms), eta))
    between = (density[: nodes.size].reshape(nodes.shape) * half) @ WEIGHTS
    tails = (single <= edges[0]).sum() / DRAWS, (single > edges[-1]).sum() / DRAWS
    points = np.concatenate([edges, [single.max()], atoms])
    masses = np.concatenate([tails[:1], between, tails[1:], density[nodes.size :]])
    return np.sort(points), masses[np.argsort(points)]


def problems(law: Law, eta: float, rng: np.random.Generator) -> Problems:
    family, etas, own = law.family, np.full(DRAWS, eta), law.on(DRAWS)
    draws = np.sort(law.draw(rng, etas))
    points, masses = _cells(law, draws, eta)
    cumulative = np.cumsum(masses)
    if not abs(cumulative[-1] - 1) < LOST:
        yield (
            f"exp(`log_density`) adds up to {cumulative[-1]:.4g} over the values that `sample` "
            "gives. Include every constant, and give both the same parameterization"
        )
    shares = np.searchsorted(draws, points, side="right") / DRAWS
    if np.abs(cumulative - shares)[worst := np.abs(cumulative - shares).argmax()] > KOLMOGOROV:
        yield (
            f"`log_density` puts {cumulative[worst]:.3f} up to {points[worst]:.4g}, but `sample` "
            f"puts {shares[worst]:.3f}. Give both the same parameterization"
        )

    mean, variance = family.mean(etas, **own), family.variance(etas, **own)
    if not finite(mean, etas.shape) or np.shape(variance) != etas.shape:
        yield "`mean` and `variance` must give a number for each eta"
    squares = (draws - draws.mean()) ** 2
    if np.isfinite(variance[0]) and far(draws.mean(), mean[0], draws.std() / DRAWS**0.5):
        yield f"`mean` is {mean[0]:.4g}, but the draws have {draws.mean():.4g}. Mend `mean`"
    # Where a few draws hold much of the variance, it has no reliable standard error.
    settled = np.isfinite(variance[0]) and squares.std() < 6 * squares.mean()
    if settled and far(squares.mean(), variance[0], squares.std() / DRAWS**0.5, bias=0.02):
        yield f"`variance` is {variance[0]:.4g}, but the draws have {squares.mean():.4g}. Mend it"

    given = points, np.full(len(points), eta)
    tails = {
        "log_cdf": (family.log_cdf(*given, **law.on(len(points))), cumulative, "<="),
        "log_survival": (family.log_survival(*given, **law.on(len(points))), 1 - cumulative, ">"),
    }
    for name, (logs, wanted, sign) in tails.items():
        if logs is not None and not close(np.exp(logs), wanted, LOST):
            yield f"`{name}` disagrees with `log_density`. It must be log P(Y {sign} values)"
