"""Dependence among rows that the model's groupings and effects leave."""

from typing import ClassVar

import attrs
import numpy as np

from longmix.design import Design, Grouping
from longmix.interfaces import Finding, Unavailable
from longmix_diagnostics._evidence import Check, Evidence
from longmix_diagnostics._panel import in_formula
from longmix_diagnostics._statistics import f_test, one_way, standardized, strongest

LEAST_GROUPS = 3
LEAST_PER_TIME = 3


def _effects_of(design: Design, grouping: Grouping) -> set[str]:
    same = [b for b in design.random if b.grouping.size == grouping.size]
    return {name for b in same if b.grouping.within(grouping) for name in b.effects.names}


def _groupings(evidence: Evidence) -> list[Grouping]:
    design = evidence.design
    every = [*design.groupings, *filter(None, [design.cluster]), *evidence.groups.values()]
    return list({own.name: own for own in every if 1 < own.size < design.n_obs - 1}.values())


@attrs.frozen
class GroupMeans(Check):
    """F for the residuals' means, in each grouping that has no random intercept."""

    category: ClassVar = "independence"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        findings = [
            Finding(
                *one_way(evidence.residuals, own.codes),
                f"Residuals of one {own.name} are alike: add (1 | {in_formula(own.name)}).",
            )
            for own in _groupings(evidence)
            if "Intercept" not in _effects_of(evidence.design, own)
        ]
        if not findings:
            return Unavailable(
                "No grouping lacks a random intercept. Pass others, such as sites, as groups=."
            )
        return strongest(findings)


@attrs.frozen
class RandomSlopes(Check):
    """F for the residuals' slopes by group, on each predictor that has no random slope."""

    category: ClassVar = "independence"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        findings = []
        for grouping in _groupings(evidence):
            codes, modelled = grouping.codes.astype(np.intp), _effects_of(evidence.design, grouping)
            sizes, residuals = np.bincount(codes), evidence.residuals
            within = residuals - (np.bincount(codes, residuals) / sizes)[codes]
            for name, column in evidence.predictors.items():
                if name in modelled:
                    continue
                x = standardized(column)
                x -= (np.bincount(codes, x) / sizes)[codes]
                spread = np.bincount(codes, x * x)
                varies = spread > 1e-12
                slopes, left = int(varies.sum()), len(x) - len(sizes) - int(varies.sum())
                if slopes < LEAST_GROUPS or left < LEAST_GROUPS:
                    continue
                explained = float(
                    np.bincount(codes, x * within)[varies] ** 2 @ (1 / spread[varies])
                )
                test = f_test(explained, slopes, float(within @ within) - explained, left)
                advice = (
                    f"The effect of {name} differs from one {grouping.name} to another: give it "
                    f"a random slope, as in (1 + {in_formula(name)} | {in_formula(grouping.name)})."
                )
                findings.append(Finding(*test, advice))
        if not findings:
            return Unavailable("No predictor varies within groups and lacks a random slope.")
        return strongest(findings)


@attrs.frozen
class SharedTimes(Check):
    """F for the residuals' means at each time, across subjects."""

    category: ClassVar = "independence"

    def examine(self, evidence: Evidence) -> Finding | Unavailable:
        name, times = evidence.panel.name, evidence.panel.times
        if times is None:
            return Unavailable("The model shows no time. Pass time=.")
        distinct, codes = np.unique(times, return_inverse=True)
        if not 1 < len(distinct) <= len(times) / LEAST_PER_TIME:
            return Unavailable(f"Too few subjects share their values of {name}.")
        time = in_formula(str(name))
        advice = (
            f"Different subjects are alike at the same {name}: add C({time}) or s({time}) for a "
            f"trend that bends, or (1 | {time}) for shocks that they share."
        )
        return Finding(*one_way(evidence.residuals, codes), advice)


CHECKS: dict[str, type[Check]] = {
    "group_means": GroupMeans,
    "random_slopes": RandomSlopes,
    "shared_times": SharedTimes,
}
