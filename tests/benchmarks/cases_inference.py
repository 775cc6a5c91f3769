"""Timing cases of the inference plugin. A fit keeps what it computes, so each call fits anew."""

import functools

import numpy as np
import pandas as pd

import longmix

MMRM = "y ~ arm * C(visit) + baseline + unstructured(visit | id)"
SLOPES = "y ~ arm * visit + baseline + (1 + visit | id)"


def trial(subjects, visits, seed=0):
    """Three arms, with dropout."""
    rng = np.random.default_rng(seed)
    subjects = max(int(subjects), 30)
    ids, visit = np.divmod(np.arange(subjects * visits), visits)
    walk = rng.normal(size=(subjects, visits)).cumsum(axis=1).ravel()
    baseline, last = rng.normal(size=subjects)[ids], rng.geometric(0.3 / visits, subjects)[ids]
    data = pd.DataFrame({"id": ids, "visit": visit, "baseline": baseline})
    data["arm"] = pd.Categorical.from_codes(ids % 3, ["placebo", "low", "high"])
    data["y"] = baseline + 0.1 * visit * (ids % 3) + walk + rng.normal(size=len(ids))
    return data[visit < last]


def case(formula, subjects, visits, work):
    def prepare(scale):
        data = trial(subjects * scale, visits)
        return lambda: work(longmix.fit(formula, data))

    return prepare


def with_gaps(work, scale):
    """A tenth of the visits are missed, so that nearly every subject has a pattern of its own."""
    data = trial(1_000 * scale, 30).sample(frac=0.9, random_state=0)
    return lambda: work(longmix.fit(MMRM, data))


def visit_contrasts(fit):
    return fit.means("arm", by="visit", df="kenward-roger").contrast(control="placebo")


def jump_to_reference(fit):
    return fit.impute(100, strategy="jump-to-reference", reference={"arm": "placebo"}, seed=0)


def kenward_roger(fit):
    return fit.anova(df="kenward-roger")


def likelihood_ratio(subjects, scale):
    data = trial(subjects * scale, 8)
    formulas = SLOPES, SLOPES.replace("1 + visit |", "1 |")
    return lambda: longmix.compare(*(longmix.fit(formula, data) for formula in formulas))


# The formula, the subjects of the large case, the visits and the work.
TESTS = {
    "type_3_satterthwaite": (MMRM, 1_000, 8, lambda fit: fit.anova()),
    "type_2": (SLOPES, 20_000, 10, lambda fit: fit.anova(2)),
    "tukey_by_visit": (SLOPES, 20_000, 8, lambda fit: fit.means("arm", by="visit").contrast()),
    "kenward_roger_slopes": (SLOPES, 50_000, 10, kenward_roger),
    "cr1": (SLOPES, 20_000, 10, lambda fit: fit.tidy(vcov="CR1")),
    "cr3": (SLOPES, 20_000, 10, lambda fit: fit.tidy(vcov="CR3")),
    "wald_intervals": (SLOPES, 20_000, 10, lambda fit: fit.intervals()),
    "profile_intervals": (SLOPES, 500, 8, lambda fit: fit.intervals("profile")),
    "jump_to_reference": (MMRM, 600, 6, jump_to_reference),
    "between_within": (SLOPES, 20_000, 10, lambda fit: fit.anova(df="between-within")),
    "joint_contrast": (SLOPES, 20_000, 10, lambda fit: fit.contrast(np.eye(7)[1:], joint=True)),
    "explained_shares": (SLOPES, 20_000, 10, lambda fit: (fit.icc(), fit.r_squared())),
}
CASES = {
    "visit_contrasts_small": case(MMRM, 90, 4, visit_contrasts),
    "visit_contrasts_large": case(MMRM, 3_000, 12, visit_contrasts),
    "satterthwaite_20_visits": case(MMRM, 1_000, 20, lambda fit: fit.tidy()),
    "satterthwaite_30_visits_with_gaps": functools.partial(with_gaps, lambda fit: fit.tidy()),
    "kenward_roger_30_visits_with_gaps": functools.partial(with_gaps, visit_contrasts),
    "kenward_roger_long_series": case("y ~ arm + arma11(visit | id)", 60, 2_000, kenward_roger),
    "cr2_small": case(SLOPES, 40, 6, lambda fit: fit.tidy(vcov="CR2")),
    "cr2_large": case(SLOPES, 20_000, 10, lambda fit: fit.tidy(vcov="CR2")),
    "likelihood_ratio_small": functools.partial(likelihood_ratio, 60),
    "likelihood_ratio": functools.partial(likelihood_ratio, 20_000),
    **{f"{name}_small": case(model, 60, 4, work) for name, (model, *_, work) in TESTS.items()},
    **{name: case(*large) for name, large in TESTS.items()},
}
