"""A mixture's parameters as named numbers on the outcomes' own scales, and their errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space

from longmix.optimize import differences
from longmix.parameters import Floats
from longmix_mixture._distributions import StudentT
from longmix_mixture._lasso import REMOVED
from longmix_mixture._likelihood import Likelihood
from longmix_mixture._options import NU_RANGE

ALL = "all"  # in place of a class, for what the classes share
STEP = 1e-5
FLAT = 1e-6  # information this small, for a large step, is none


class Label(NamedTuple):
    name: str
    kind: str
    """coefficient, proportion, membership, variance or nu."""
    cls: int | str
    owner: str
    """A coefficient's outcome, or a variance's term."""
    group: str
    term: str


class Report:
    def __init__(self, likelihood: Likelihood, x: Floats) -> None:
        self._likelihood = likelihood
        panel, self._numbers = likelihood.panel, range(1, likelihood.classes + 1)
        self._map = likelihood.coefficient_map
        self.cells = [(g, j) for g in range(likelihood.classes) for j in range(panel.specific)]
        self.cells += [(0, j) for j in range(panel.specific, len(panel.labels))]
        """The class and the column of each coefficient. These come first among the labels."""
        self._cells = tuple(np.transpose(self.cells))
        self.labels = [self._coefficient(g, j) for g, j in self.cells]
        self.labels += [
            Label(f"proportion[{g}]", "proportion", g, "", "", "") for g in self._numbers
        ]
        self._covariates = panel.covariate_names if panel.options.membership else ()
        self.labels += [
            Label(f"membership[{g},{name}]", "membership", g, "", "", name)
            for g in self._numbers[1:]
            for name in self._covariates
        ]
        self._variances: list[tuple[int, int]] = []
        self._label_variances(likelihood.unpack(x).theta[0])
        if isinstance(panel.distribution, StudentT):
            self.labels.append(Label("nu", "nu", ALL, "", "", "nu"))

    def _coefficient(self, g: int, j: int) -> Label:
        panel = self._likelihood.panel
        cls = g + 1 if j < panel.specific else ALL
        outcome, term = panel.names[panel.outcome_of[j]], panel.terms[panel.term_of[j]]
        return Label(f"beta[{cls},{outcome}:{term}]", "coefficient", cls, outcome, "", term)

    def _label_variances(self, theta: Floats) -> None:
        panel, varying = self._likelihood.panel, self._likelihood.panel.options.varying
        effects = panel.variances.effects
        random = {block.term.label for block in effects.blocks} if effects else set()
        rows = list(panel.variances.report(theta, panel.scales))
        for at, (term, group, parameter, _) in enumerate(rows):
            unique = sum(row.parameter == parameter for row in rows) == 1
            name = parameter if unique else f"{term} {group}: {parameter}"
            own = ("random" if term in random else "residual") in varying
            for g in self._numbers if own and self._likelihood.classes > 1 else [0]:
                self._variances.append((max(g - 1, 0), at))
                label = f"{name}[{g}]" if g else name
                self.labels.append(Label(label, "variance", g or ALL, term, group, parameter))

    def values(self, x: Floats, *, snap: bool = False) -> Floats:
        """With `snap`, what a lasso left zero or equal up to rounding becomes exactly so."""
        likelihood, panel = self._likelihood, self._likelihood.panel
        parameters, standard = likelihood.unpack(x), self._map @ x
        if snap:
            rounding = REMOVED * np.linalg.norm(panel.transform, axis=1)
            first_equal = (np.abs(standard[:, None] - standard) < rounding).argmax(axis=0)
            standard = np.where(np.abs(standard) < rounding, 0.0, standard)
            standard = np.take_along_axis(standard, first_equal, axis=0)
        outcome = panel.outcome_of
        coefficients = standard * panel.scales[outcome] + panel.means[outcome] * panel.is_intercept
        thetas = parameters.theta[: 1 if likelihood.shared_covariance else None]
        variances = [list(panel.variances.report(theta, panel.scales)) for theta in thetas]
        parts = [coefficients[self._cells], likelihood.proportions(x)]
        if self._covariates:
            parts.append((parameters.logits[1:] @ panel.covariate_transform.T).ravel())
        parts.append(np.array([variances[g][at].estimate for g, at in self._variances]))
        if isinstance(panel.distribution, StudentT):
            parts.append(np.array([panel.distribution.nu(parameters.shape[0])]))
        return np.concatenate(parts)

    def covariance(self, x: Floats, constraints: Floats) -> Floats:
        """Of `values`, by the delta method on the exact observed information. It is NaN for what
        is fixed, at a limit, or not determined by the data.
        """
        likelihood, units = self._likelihood, self._likelihood.units(x)
        basis = null_space(constraints * units, rcond=1e-10) if len(constraints) else np.eye(len(x))
        basis, zero = units[:, None] * basis, np.zeros(basis.shape[1])

        def gradient(z: Floats) -> Floats | None:
            at = likelihood.at(x + basis @ z)
            return None if at is None else at.differentiate().gradient @ basis

        hessian = differences(gradient, zero, zero + STEP)
        values, vectors = np.linalg.eigh(-(hessian + hessian.T) / 2)
        slopes = differences(lambda z: self.values(x + basis @ z), zero, zero + STEP).T @ vectors
        sizes, flat = np.linalg.norm(slopes, axis=1), values < FLAT * likelihood.panel.persons
        root = slopes[:, ~flat] / np.sqrt(values[~flat])
        root[np.linalg.norm(slopes[:, flat], axis=1) > 1e-3 * sizes] = np.nan
        root[self.at_limit(x) | (sizes == 0)] = np.nan
        return root @ root.T

    def at_limit(self, x: Floats) -> NDArray[np.bool_]:
        """Marks a removed coefficient, a zero SD, a correlation of 1 and an extreme nu."""
        likelihood, values = self._likelihood, self.values(x, snap=True)
        variances, parameters = likelihood.panel.variances, likelihood.unpack(x)
        theta = parameters.theta.copy()  # the same mixture with large SDs, to measure them against
        largest = np.abs(theta * variances.covariance.roots).max()
        theta[:, variances.covariance.variances] = largest
        large = self.values(likelihood.pack(parameters._replace(theta=theta)))
        limits = np.zeros(len(values), bool)
        for at, (label, value) in enumerate(zip(self.labels, values, strict=True)):
            if label.kind == "variance" and label.term.startswith("sd"):
                limits[at] = value < 1e-5 * large[at]
            elif label.kind == "variance" and label.term.startswith("cor("):
                limits[at] = not abs(value) < 1 - 1e-6
            elif label.kind == "nu":
                limits[at] = np.isclose(value, NU_RANGE, rtol=1e-3).any()
            else:
                limits[at] = value == 0
        return limits
