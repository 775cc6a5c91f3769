"""The coefficients of a fit's smooths, with their joint covariance."""

import functools

import attrs
import numpy as np

from longmix import Fit, LongmixError
from longmix.design import TermBlock
from longmix.errors import quoted, suggestion
from longmix.parameters import Floats
from longmix.solver import single_threaded_blas
from longmix.terms import TermPart
from longmix_smooths._term import Smooth


def smooth_blocks(fit: Fit) -> list[TermBlock]:
    if not isinstance(fit, Fit):
        raise LongmixError(f"A {type(fit).__name__} is not a fit. Pass what longmix.fit returns.")
    blocks = [block for block in fit.design.terms if isinstance(block.term, Smooth)]
    if not blocks:
        raise LongmixError(f"'{fit.formula}' has no smooth. Add one such as s(x) to the formula.")
    return blocks


def find(fit: Fit, term: str | None) -> TermBlock:
    """The smooth of that label, whatever its spaces; or the only one."""
    blocks = smooth_blocks(fit)
    labels = [block.call.label for block in blocks]
    if term is None and len(blocks) == 1:
        return blocks[0]
    for block in blocks:
        if block.call.label.replace(" ", "") == str(term).replace(" ", ""):
            return block
    raise LongmixError(
        f"term={term!r} names none of the fit's smooths.{suggestion(str(term), labels)} Choose "
        f"from {quoted(labels, 20)}."
    )


@attrs.frozen(eq=False, slots=False)
class Estimates:
    """The estimable fixed coefficients, and then the penalized ones."""

    fit: Fit

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """Of the fixed coefficients, by name."""
        design = self.fit.design
        return {design.fixed.names[j]: at for at, j in enumerate(design.basis.kept)}

    @functools.cached_property
    def values(self) -> Floats:
        return np.concatenate([self.fit.solution.coef, self.fit.posterior.spanning_means()])

    @functools.cached_property
    def covariance(self) -> Floats:
        """The posterior one, given the strengths; NaN where the fit has no standard errors."""
        if not self.fit.design.model.spec.se:
            return np.full((len(self.values),) * 2, np.nan)
        with single_threaded_blas():
            return self.fit.posterior.joint_covariance(self.fit.solution.predictor_vcov())

    @functools.cached_property
    def prior_sds(self) -> Floats:
        covariance, theta = self.fit.solution.solver.covariance, self.fit.solution.theta
        assert covariance.spanning is not None
        variances = covariance.spanning.variances(theta, covariance.residual_variance(theta))[0]
        return np.append(np.full(len(self.positions), np.inf), variances**0.5)

    def columns(self, part: TermPart) -> tuple[list[int], Floats]:
        """Where a part's coefficients are, and the columns that they multiply."""
        spanning, p = self.fit.solution.solver.covariance.spanning, len(self.positions)
        assert spanning is not None
        span, fixed = spanning.spans[part.label], [n for n in part.fixed if n in self.positions]
        at = [*(self.positions[name] for name in fixed), *range(p + span.start, p + span.stop)]
        return at, np.column_stack([*(part.fixed[name] for name in fixed), part.loadings])

    @functools.cached_property
    def freedom(self) -> tuple[Floats, Floats]:
        """Each coefficient's effective and reference df: the diagonals of F and 2 F - F^2, where
        F = I - covariance times prior precision.
        """
        solver, posterior, p = self.fit.solution.solver, self.fit.posterior, len(self.positions)
        basis, vcov = self.fit.design.basis, np.empty((0, 0))
        with single_threaded_blas():
            if p:
                orthonormal = solver.combine(self.fit.design.fixed.columns, basis.transform)
                gram, transform = posterior.factor.project(orthonormal).gram, basis.transform
                vcov = transform[basis.kept] @ np.linalg.solve(gram, transform[basis.kept].T)
            joint = posterior.joint_covariance(vcov)[p:, p:]
        sd = self.prior_sds[p:]
        left = joint / sd / sd[:, None]
        effective, reference = 1 - left.diagonal(), 1 - (left * left).sum(axis=1)
        return np.append(np.ones(p), effective.clip(0)), np.append(np.ones(p), reference.clip(0))
