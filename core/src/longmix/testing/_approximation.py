"""The checks of an approximation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from longmix.design import Design
from longmix.errors import LongmixError
from longmix.interfaces import Approximation, Objective
from longmix.prediction import MODES
from longmix.results import Fit
from longmix.testing._kit import Problems, close, far, finite, registered, saving_problems
from longmix.testing._models import SD, SLOPE, Counts, Example, panel

SUBJECTS = 100
PER_ROW = 0.03  # an approximation's error; a lost 2 pi in each subject of six rows is 0.15
GRID = np.linspace(-7, 7, 281)


def problems(
    approximation: Approximation,
    rng: np.random.Generator,
    formula: str | None = None,
    data: Any = None,
    **options: Any,
) -> Problems:
    if unknown := set(approximation.prediction) - set(MODES):
        yield f"`prediction` names {sorted(unknown)}. Choose from {list(MODES)}"
    examples = _examples(rng) if formula is None else [Example(formula, data, options)]
    reasons, accepted = [], False
    with registered("family", Counts()):
        for example in examples:
            reason = _refusal(approximation, design := example.design())
            if reason is None:
                accepted = True
                found = _on(approximation, example, design, rng, known=formula is None)
                yield from (f"on {example}, {problem}" for problem in found)
            elif not (isinstance(reason, str) and reason):
                yield f"`refusal` gives {reason!r}. Give the reason as text, or None to accept"
            reasons.append(reason)
    if not accepted:
        yield (
            f"it refuses every model tried ({reasons[0]}). Pass one that it fits: "
            "check(approximation, formula=..., data=..., family=...)"
        )


def _refusal(approximation: Approximation, design: Design) -> str | None:
    """What the kind of model does not tell, such as the number of effects, `objective` refuses."""
    if (reason := approximation.refusal(design.kind)) is not None:
        return reason
    if (reason := design.kind.refusal(approximation)) is None:
        try:
            approximation.objective(design)
        except LongmixError as error:
            return str(error)
    return reason


def _examples(rng: np.random.Generator) -> Iterator[Example]:
    """What it does not refuse, it must fit: one effect, none, two, and crossed ones."""
    counts, normal = {"family": Counts()}, {"method": "ml"}
    data = panel(rng, SUBJECTS, Counts(), intercept=2.5)
    yield Example("y ~ x + (1 | id)", data, counts)
    yield Example("y ~ x + (1 | id)", panel(rng, SUBJECTS), normal)
    yield Example("y ~ x", panel(rng, SUBJECTS, Counts(), intercept=2.5, sd=0), counts)
    for terms, group, column in (
        ("(1 + x | id)", "id", "x"),
        ("(1 | id) + (1 | time)", "time", ""),
    ):
        effects = rng.normal(0, 0.2, SUBJECTS)
        eta = 2.5 + SLOPE * data["x"] + rng.normal(0, SD, SUBJECTS)[data["id"]]
        eta += effects[data[group]] * data.get(column, 1)
        yield Example(f"y ~ x + {terms}", data.assign(y=rng.poisson(np.exp(eta))), counts)


def _on(
    approximation: Approximation,
    example: Example,
    design: Design,
    rng: np.random.Generator,
    known: bool,
) -> Problems:
    yield from _objective(approximation.objective(design), rng)
    fit = example.fit(approximation=approximation)
    if not fit.converged:
        yield "the fit does not converge. Check `starts`, `tolerance` and the points' Hessians"
    vcov, size = fit.solution.vcov(), design.basis.rank
    if not (finite(vcov, (size, size)) and close(vcov, vcov.T) and np.linalg.eigvalsh(vcov)[0] > 0):
        yield "the solution's `vcov` must be positive definite, with a row for each coefficient"
    if known and far(fit.coef["x"], SLOPE, fit.se["x"], bias=0.05):
        yield (
            f"the slope is {fit.coef['x']:.4g} (SE {fit.se['x']:.2g}) where {SLOPE} is true. Mend "
            "the objective or the solution, or refuse this model"
        )
    if known and design.random:
        sd = fit.variance_components.iloc[0]
        if far(sd["estimate"], SD, sd["se"], bias=0.05):
            yield (
                f"the random intercept's SD is {sd['estimate']:.4g} where {SD} is true. Mend the "
                "objective, or refuse this model"
            )
    if {"aic", "likelihood-ratio"} & set(approximation.inference):
        exact = _integral(fit)
        if not abs(fit.loglik - (fit.loglik if exact is None else exact)) < PER_ROW * fit.n_obs:
            yield (
                f"`loglik` is {fit.loglik:.3f}, but direct integration gives {exact or np.nan:.3f}."
                " Include every constant, or take 'aic' and 'likelihood-ratio' out of `inference`"
            )
    for mode in approximation.prediction:
        if not np.isfinite(fit.predict(example.data[:12], mode=mode)).any():
            yield f"it predicts NaN with mode='{mode}'. Mend `posterior`, or shorten `prediction`"
    yield from saving_problems(fit)


def _objective(objective: Objective, rng: np.random.Generator) -> Problems:
    start = next(objective.starts(), None)
    if start is None or objective.evaluate(start) is None:
        yield "its objective has no valid start. `starts` must begin where `evaluate` gives a Point"
        return
    x = start + rng.normal(0, 0.02, len(start))
    if (point := objective.evaluate(x)) is None:
        return
    differences = np.full(len(x), np.nan)
    for j, step in enumerate(1e-4 * np.eye(len(x))):
        if (above := objective.evaluate(x + step)) and (below := objective.evaluate(x - step)):
            differences[j] = (above.value - below.value) / 2e-4
    if (again := objective.evaluate(x)) is None or not close(again.value, point.value, 1e-7):
        yield "`evaluate` gives two values at one x. Freeze any random points in the objective"
    if point.gradient is not None:
        size, seen = 1 + np.nanmax(np.abs(differences)), np.isfinite(differences)
        if not close(point.gradient[seen] / size, differences[seen] / size, 1e-3):
            yield (
                f"the gradient is {point.gradient.round(3)}, but differences of the value give "
                f"{differences.round(3)}. Both are of -2 log-likelihood; or leave the gradient out"
            )


def _integral(fit: Fit) -> float | None:
    """The log-likelihood at the estimates by the trapezoid rule, for up to one random effect."""
    design, family = fit.design, fit.design.model.family
    effects = [name for block in design.random for name in block.effects.names]
    if effects not in ([], ["Intercept"]) or design.serial or design.spanning:
        return None
    if fit.method != "ml" or design.weights is not None or family.inseparable(design.kind):
        return None
    columns = [design.fixed.columns[j] for j in design.basis.kept]
    eta = fit.solution.coef @ np.array(columns) + (0 if design.offset is None else design.offset)
    expand = family.expansion(design.response, **fit.solution.arguments(design))
    if not effects:
        return float(expand(eta, 0)[0].sum())
    sd, codes = fit.variance_components["estimate"].iloc[0], design.random[0].grouping.codes
    with np.errstate(all="ignore"):
        given = np.array([np.bincount(codes, expand(eta + sd * z, 0)[0]) for z in GRID])
    prior = special.log_softmax(-(GRID**2) / 2)[:, None]
    return float(special.logsumexp(np.nan_to_num(given, nan=-np.inf) + prior, axis=0).sum())
