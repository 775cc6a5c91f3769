"""The random effects: their shape, and their independence of the predictors."""

from collections.abc import Iterator
from typing import ClassVar

import attrs
import numpy as np

from longmix import LongmixError
from longmix.interfaces import Finding, Unavailable
from longmix.parameters import Floats
from longmix.solver import Effects, Posterior
from longmix_diagnostics._evidence import Check, Evidence
from longmix_diagnostics._panel import in_formula
from longmix_diagnostics._statistics import normality, standardized, strongest

LEAST_LEVELS = 8
BLUR = 0.05  # of the latent terms' SD: noise that makes their draw a Gaussian response


def _written(evidence: Evidence) -> Iterator[tuple[Effects, int]]:
    """Each effect in brackets, as its grouping's effects and its place among them."""
    if not evidence.design.written:
        raise LongmixError("The model has no random effects.")
    for effects in evidence.fit.solution.solver.covariance.effects:
        for block, span in zip(effects.blocks, effects.spans, strict=True):
            if not block.effects.added:
                yield from ((effects, at) for at in range(span.start, span.stop))


def standard_effects(evidence: Evidence) -> dict[tuple[str, str], Floats]:
    """By grouping and effect, values that are independent and standard normal under the model.

    With one grouping they are the predictions over their own SDs. Predictions in several groupings
    are correlated, so there one draw from the posterior is taken.
    """
    wanted, working = list(_written(evidence)), evidence.working
    solver, theta, rng = working.solver, evidence.fit.solution.theta, evidence.stream("effects")
    factor, residual, curvature = working.factor, working.residual, working.precisions
    if not evidence.whitened:
        blur = BLUR * evidence.latent.std() or 1.0
        curvature = np.full(len(residual), blur**-2)
        factor = solver.factor(theta, curvature).conditional
        residual = solver.arrange(evidence.latent) + rng.normal(0, blur, len(residual))

    def posterior(values: Floats) -> Posterior:
        return Posterior(solver, factor, factor.solve(values), lambda: np.empty(0))

    found = {}
    for effects in dict.fromkeys(effects for effects, _ in wanted):
        root, codes = effects.raw_root(theta), effects.grouping.codes
        prior = (root * root).sum(axis=1)
        if len(evidence.design.groupings) == 1:
            given = posterior(residual)
            values = given.effect_means(effects)
            variances = prior - given.effect_covariances(effects).diagonal(axis1=1, axis2=2)
        else:
            values = rng.standard_normal((effects.grouping.size, len(root))) @ root.T
            others = theta.copy()
            others[effects.at] = 0
            rest = solver.factor(others, curvature).conditional.sample(rng)[:, 0]
            own = solver.arrange((np.transpose(effects.columns) * values[codes]).sum(axis=1))
            values += posterior(residual - own - rest).effect_means(effects)
            variances = np.broadcast_to(prior, values.shape)
        for at in (at for own_effects, at in wanted if own_effects is effects):
            seen = variances[:, at] > 1e-8 * prior[at]
            if prior[at] > 0 and seen.sum() >= LEAST_LEVELS:
                key = effects.grouping.name, effects.names[at]
                found[key] = values[seen, at] / np.sqrt(variances[seen, at])
    return found


@attrs.frozen
class EffectNormality(Check):
    """The shape of each random effect: W, or chi-squared for more than 5,000 levels."""

    category: ClassVar = "effect_normality"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        findings = []
        for (group, name), values in standard_effects(evidence).items():
            if np.ptp(values) > 1e-9:
                statistic, p_value, shape = normality(values)
                advice = (
                    f"The random {name} by {group} is {shape}: look for a missing predictor of "
                    f"{group}, at fit.influence(), or for classes with a growth mixture."
                )
                findings.append(Finding(statistic, p_value, advice))
        if not findings:
            return Unavailable(
                f"No random effect has {LEAST_LEVELS} levels and a variance above 0."
            )
        return strongest(findings)


@attrs.frozen
class EffectAssociation(Check):
    """Mundlak's test: the score of each effect's column times the predictors' group means."""

    category: ClassVar = "effect_independence"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        findings = []
        for effects, at in _written(evidence):
            codes, group = effects.grouping.codes.astype(np.intp), effects.grouping.name
            sizes, effect = np.bincount(codes), effects.names[at]
            if len(sizes) < LEAST_LEVELS:
                continue
            loading = effects.columns[at]
            if effect != "Intercept" and "Intercept" in effects.names:
                loading = loading - loading.mean()
            for name, column in evidence.predictors.items():
                means = np.bincount(codes, standardized(column)) / sizes
                if np.ptp(means) < 1e-8:
                    continue
                constant = sizes @ means**2 > (1 - 1e-10) * len(codes)
                if constant and effect == "Intercept":
                    continue
                statistic, df, p_value = evidence.score_test([loading * means[codes]])
                variable = in_formula(name)
                term = variable if constant else f"between({variable} | {in_formula(group)})"
                term += "" if effect == "Intercept" else f":{in_formula(effect)}"
                advice = f"The random {effect} by {group} goes with {name}: add {term}."
                findings += [Finding(statistic, p_value, advice)] * df
        if not findings:
            return Unavailable(
                f"It needs {LEAST_LEVELS} groups, and a predictor whose group means differ in a "
                "way that the fixed effects do not already hold."
            )
        return strongest(findings)


CHECKS: dict[str, type[Check]] = {
    "effect_normality": EffectNormality,
    "effect_association": EffectAssociation,
}
