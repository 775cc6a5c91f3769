"""The priors, and the scales above them that one chain carries.

A block of q random effects has the covariance D = diag(a) Psi diag(a), with Psi inverse-Wishart
(q + 1, I) and a normal. So D given a is inverse-Wishart(q + 1, diag(a^2)), and a^2 given D is
gamma. A Laplace prior is a normal one whose precision, given x, is inverse Gaussian.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from longmix.parameters import Floats
from longmix_mixture import Likelihood, Shrinkage, StudentT

NU_RATE = 0.1  # of its gamma prior, whose shape is 2
MEMBERSHIP_SD = 2.5  # of the log odds per SD of a covariate
SERIAL_SD = 1.5  # of a serial correlation's coordinates, about the structure's own start


def _frame(
    columns: Floats,
    outcome: NDArray[np.int64],
    intercept: NDArray[np.bool_],
    blocks: NDArray[np.int64],
) -> tuple[Floats, Floats]:
    """The matrix that moves each block's intercept into the range of its other columns, where
    zero lies outside it, and each column's SD. An intercept in the year 0 fits no prior.
    """
    shift, sd = np.eye(len(blocks)), np.ones(len(blocks))
    owner = outcome[np.abs(columns).argmax(axis=0)]
    for j in np.flatnonzero(~intercept):
        own = columns[outcome == owner[j], j]
        sd[j] = own.std() if np.ptp(own) > 1e-9 * np.abs(own).max() else np.abs(own).max()
        own_intercept = intercept & (owner == owner[j]) & (blocks == blocks[j])
        shift[own_intercept, j] = np.clip(0, own.min(), own.max())
    return shift, sd


def _inverse_diagonal(root: Floats) -> Floats:
    """Of root root'."""
    inverse = lapack.dgesv(root, np.eye(len(root)))[2]
    return (inverse * inverse).sum(axis=0)


class Priors:
    """Of one chain.

    Attributes:
        coefficients: the entries of x that are coefficients.
        precision: (size, size) of their normal prior, given the Laplace priors' scales.
        blocks: the random effects that correlate with one another.
        shift: from the formula's random effects to those that have the prior.
        z: (q, rows) the columns of those.
        a: (classes or 1, q) their scales.
        freedom: for each effect, the degrees of freedom of its block's inverse-Wishart.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        coefficient_sd: float,
        effect_sd: float,
        residual_scale: float,
        penalty: Shrinkage | None,
    ) -> None:
        self.likelihood, self.residual_scale, self.penalty = likelihood, residual_scale, penalty
        panel, classes = likelihood.panel, likelihood.classes
        self.variances = variances = panel.variances
        self.random_sets, self.residual_sets = (
            classes if part in panel.options.varying else 1 for part in ("random", "residual")
        )
        self.coefficients = np.unique(likelihood.index[:, likelihood.parts[0]])
        columns, together = panel.x @ np.linalg.inv(panel.transform), np.zeros_like(panel.term_of)
        shift, sd = _frame(columns, panel.outcome, panel.is_intercept, together)
        rows = (sd[:, None] / coefficient_sd * shift) @ likelihood.coefficient_map
        rows = np.vstack([*rows[:, : panel.specific], rows[:, panel.specific :].mean(axis=0)])
        self.precision = self._normal = rows.T @ rows
        self.blocks: list[slice] = []
        if effects := variances.effects:
            for block, span in zip(effects.blocks, effects.spans, strict=True):
                singles = [slice(j, j + 1) for j in range(span.start, span.stop)]
                self.blocks += singles if block.term.diagonal else [span]
            self._diagonal = np.array(effects.diagonal())
            self._prepare_effects(effects.columns, effects.names, effect_sd)

    def _prepare_effects(self, columns: list[Floats], names: list[str], effect_sd: float) -> None:
        panel, sizes = self.likelihood.panel, np.array([b.stop - b.start for b in self.blocks])
        block_of, z = np.repeat(np.arange(len(sizes)), sizes), np.column_stack(columns)
        intercept = np.array([name.rpartition(":")[2] == "Intercept" for name in names])
        z = panel.solver.arrange(z)
        self.shift, sd = _frame(z, panel.outcome, intercept, block_of)
        self.unshift = np.linalg.inv(self.shift)
        self.z = np.ascontiguousarray((z @ self.unshift).T)
        self.a, self.a_precision = np.empty((self.random_sets, len(names))), (sd / effect_sd) ** 2
        self.freedom = sizes[block_of] + 1.0
        later = sizes.cumsum()[block_of] - np.arange(len(names))
        self._powers = later - 2 * self.freedom  # of T's diagonal: the Jacobian less |D|^(q + 1)

    def draw_a(self, g: int, root: Floats, rng: np.random.Generator) -> None:
        """Given a root of D."""
        rate = (self.a_precision + _inverse_diagonal(root)) / 2
        self.a[g] = np.sqrt(rng.standard_gamma((self.freedom + 1) / 2) / rate)

    def root(self, theta: Floats) -> Floats:
        """Of the covariance D that has the prior."""
        return self.shift @ self.variances.root(theta)

    def draw_scales(self, x: Floats, rng: np.random.Generator) -> None:
        """All that stands above x, given x."""
        if self.blocks:
            for g, theta in enumerate(self.likelihood.unpack(x).theta[: self.random_sets]):
                self.draw_a(g, self.root(theta), rng)
        if penalty := self.penalty:
            norms = np.maximum(penalty.norms(penalty.matrix @ x), 1e-6 / penalty.rates)
            weights = rng.wald(1 / (penalty.rates * norms), 1.0) * penalty.rates**2
            laplace = (penalty.matrix.T * weights[penalty.group]) @ penalty.matrix
            self.precision = self._normal + laplace

    @staticmethod
    def log_nu(nu: float) -> float:
        """The density of log nu."""
        return 2 * math.log(nu) - NU_RATE * nu

    def _log_residual(self, theta: Floats) -> float:
        covariance, total = self.variances.covariance, 0.0
        for scale in covariance.scales:
            several = scale is covariance.noise and covariance.dispersion is not None
            sd = self.variances.noise_sd(theta) if several else scale.sd(theta)
            total -= float((2 * np.log(sd) + self.residual_scale / sd**2).sum())  # that of log sd
            total -= 0.0 if scale.logarithmic else float(np.log(theta[scale.at]).sum())
        for process in covariance.processes:
            away = process.coordinates(theta) - process.shape.coordinates()
            total -= float((away**2).sum()) / (2 * SERIAL_SD**2)
        return total

    def log_density(self, x: Floats) -> float:
        """Given the scales, up to a constant. Roots of variances are positive."""
        likelihood, variances = self.likelihood, self.variances
        parameters, distribution = likelihood.unpack(x), likelihood.panel.distribution
        if (parameters.theta[:, variances.covariance.variances] <= 0).any():
            return -math.inf
        total = -float(x @ self.precision @ x) / 2
        total += sum(map(self._log_residual, parameters.theta[: self.residual_sets]))
        if variances.effects:
            for a, theta in zip(self.a, parameters.theta, strict=False):
                total += self._powers @ np.log(theta[self._diagonal])
                total -= a**2 @ _inverse_diagonal(self.root(theta)) / 2
        if isinstance(distribution, StudentT) and distribution.size:
            if not 0 < parameters.shape[0, 0] < math.pi / 2:
                return -math.inf
            nu = distribution.nu(parameters.shape[0])
            total += self.log_nu(nu) + math.log(nu * math.sin(2 * parameters.shape[0, 0]))
        # Dirichlet(1) for the shares at the mean covariates; normal slopes about their own mean.
        level = parameters.logits[:, 0]
        total += float(level.sum() - len(level) * np.logaddexp.reduce(level))
        if (slopes := parameters.logits[:, 1:]).size:
            total -= ((slopes - slopes.mean(axis=0)) ** 2).sum() / (2 * MEMBERSHIP_SD**2)
        return float(total)
