"""Between the solver's coordinates theta, which depend on the rows, and values that do not."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from longmix.parameters import Floats
from longmix.solver import Component, Covariance


class Variances:
    """The covariance of one class, on standardized outcomes.

    Random effects have the covariance root root', with root = unit T and T lower triangular.
    """

    def __init__(
        self, covariance: Covariance, outcomes: Sequence[str], outcome: NDArray[np.int64]
    ) -> None:
        self.covariance, self.size, self._outcomes = covariance, covariance.size, outcomes
        self.effects = covariance.effects[0] if covariance.effects else None
        self.random = slice(0, self.effects.at.stop if self.effects else 0)
        self.residual = slice(self.random.stop, self.size)
        self.independent = not covariance.processes
        """Whether the residuals are independent, with one variance for each outcome."""

        self.unit, self.entries = np.empty((0, 0)), (np.arange(0), np.arange(0))
        """`entries` gives the row and the column in T of each random coordinate."""
        if self.effects:
            identity = np.zeros(self.size)
            identity[self.effects.diagonal()] = 1
            self.unit = self.effects.raw_root(identity)
            self._inverse_unit = np.linalg.inv(self.unit)
            numbered = self._inverse_unit @ self.effects.raw_root(np.arange(1.0, self.size + 1))
            rows, columns = np.nonzero(np.rint(numbered))
            order = np.argsort(numbered[rows, columns])
            self.entries = rows[order], columns[order]

        # Each outcome's log SD is this matrix times (log noise, the dispersion's coordinates).
        self._log_sd = np.ones((1, 1))
        if dispersion := covariance.dispersion:
            example = np.unique(outcome, return_index=True)[1]
            slopes = dispersion.values[dispersion.codes[example]]
            self._log_sd = np.column_stack([np.ones(len(slopes)), slopes])
        self._inverse_log_sd = np.linalg.inv(self._log_sd)
        self._dispersion = dispersion.at if dispersion else slice(0, 0)

    def root(self, theta: Floats) -> Floats:
        """A square root of the random effects' covariance."""
        return self.effects.raw_root(theta) if self.effects else np.empty((0, 0))

    def random_coordinates(self, root: Floats) -> Floats:
        """From any square root, singular or not. T gets no negative number on its diagonal."""
        if not self.effects:
            return np.empty(0)
        standard, lower = self._inverse_unit @ root, np.zeros(self.unit.shape)
        for block, span in zip(self.effects.blocks, self.effects.spans, strict=True):
            if block.term.diagonal:
                lower[span, span] = np.diag(np.linalg.norm(standard[span], axis=1))
            else:  # R' of a QR factorization. What stands above the diagonal is not read
                lower[span, span] = lapack.dgeqrf(standard[span].T)[0][: span.stop - span.start].T
        return np.where(lower.diagonal() < 0, -lower, lower)[self.entries]

    def canonical(self, theta: Floats) -> Floats:
        """The same covariance with no negative root of a variance."""
        theta = theta.copy()
        theta[self.random] = self.random_coordinates(self.root(theta))
        theta[self.covariance.variances] = np.abs(theta[self.covariance.variances])
        return theta

    def noise_sd(self, theta: Floats) -> Floats:
        """Each outcome's residual SD, where no serial term is the residual or has a nugget."""
        return abs(theta[-1]) * np.exp(self._log_sd[:, 1:] @ theta[self._dispersion])

    def set_noise_sd(self, theta: Floats, sd: Floats) -> None:
        logs = self._inverse_log_sd @ np.log(sd)
        theta[-1], theta[self._dispersion] = np.exp(logs[0]), logs[1:]

    def export(self, theta: Floats) -> dict[str, Floats]:
        """Values that mean the same on other rows."""
        values = {"root": self.root(theta)}
        for process in self.covariance.processes:
            values[f"shape {process.label}"] = theta[process.shapes]
            values[f"sd {process.label}"] = process.scale.sd(theta) / process.by_unit
        if noise := self.covariance.noise:
            several = self.covariance.dispersion is not None
            values["noise"] = self.noise_sd(theta) if several else noise.sd(theta)
        return values

    def restore(self, values: dict[str, Floats]) -> Floats:
        """Undo `export`."""
        theta = np.empty(self.size)
        theta[self.random] = self.random_coordinates(values["root"])
        for process in self.covariance.processes:
            sd = values[f"sd {process.label}"] * process.by_unit
            theta[process.shapes] = values[f"shape {process.label}"]
            theta[process.scale.at] = np.log(sd) if process.scale.logarithmic else sd
        if self.covariance.dispersion:
            self.set_noise_sd(theta, values["noise"])
        elif noise := self.covariance.noise:
            theta[noise.at] = values["noise"]
        return theta

    def residual_sd(self, theta: Floats) -> Floats:
        """Each outcome's residual SD: the root of its mean variance over visits and strata."""
        if self.covariance.dispersion:
            return self.noise_sd(theta)
        count = len(self._outcomes)
        squares = [
            scale.sd(theta).reshape(count, -1) ** 2 for scale in self.covariance.residual_scales
        ]
        return np.sqrt(np.sum([square.mean(axis=1) for square in squares], axis=0))

    def report(self, theta: Floats, scales: Floats) -> Iterator[Component]:
        """Every parameter on its natural scale, for outcomes whose units are `scales`."""
        covariance, count = self.covariance, len(self._outcomes)
        unit = {}
        for name in self.effects.names if self.effects else ():
            owners = [k for k, y in enumerate(self._outcomes) if name.startswith(f"{y}:")]
            owner = max(owners, key=lambda k: len(self._outcomes[k]), default=0)
            unit[f"sd({name})"] = scales[owner]
        by_group = {
            (process.label, process.group_name(level)): scales[level * count // process.strata]
            for process in covariance.processes
            for level in range(process.strata)
        }
        for row in covariance.report(theta):
            if covariance.dispersion and row.term in ("residual", "dispersion"):
                continue
            if row.parameter == "sd" or row.parameter.startswith("sd("):
                scale = by_group.get((row.term, row.group)) or unit.get(row.parameter, scales[0])
                row = row._replace(estimate=row.estimate * scale)
            yield row
        if covariance.dispersion:
            for name, sd in zip(self._outcomes, self.noise_sd(theta) * scales, strict=True):
                yield Component("residual", "", f"sd({name})", sd)
