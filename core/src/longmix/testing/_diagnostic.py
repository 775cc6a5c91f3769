"""The checks of a diagnostic."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

from longmix.interfaces import Diagnostic, Finding, Unavailable
from longmix.results import Fit
from longmix.spec import approximations
from longmix.testing._kit import Problems, close, registered, reloaded
from longmix.testing._models import Counts, Example, panel

SUBJECTS, REPLICATES, LEVEL = 50, 40, 0.05


def problems(
    diagnostic: Diagnostic,
    rng: np.random.Generator,
    formula: str | None = None,
    data: Any = None,
    **options: Any,
) -> Problems:
    if not isinstance(getattr(diagnostic, "category", None), str):
        yield "it has no category. Add one such as: category: ClassVar = 'distribution'"
    examples = _examples(rng) if formula is None else [Example(formula, data, options)]
    reasons, calibrated = [], False
    with registered("family", Counts()):
        for example in examples:
            ask = functools.partial(_ask, diagnostic, seed=int(rng.integers(2**32)))
            found = ask(fit := example.fit())
            yield from (f"on {example}, {problem}" for problem in _form(found))
            if isinstance(found, Unavailable):
                reasons.append(found.reason)
            elif not calibrated:
                calibrated = True
                if not _same(found, ask(fit)):
                    yield "it differs between equal generators. Draw from `rng` alone"
                if not _same(found, ask(reloaded(fit))):
                    yield "it differs on a loaded fit. Use the fit's public attributes alone"
                yield from _calibration(diagnostic, fit, rng)
    if not calibrated:
        yield (
            f"it is unavailable on every model tried ({reasons[0].rstrip('.')}). Pass one that it "
            "applies to: check(diagnostic, formula=..., data=..., family=...)"
        )


def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example("y ~ time + x + (1 | id)", panel(rng, SUBJECTS, sd=1.0), {})
    yield Example("y ~ time + x", panel(rng, SUBJECTS, sd=0), {"cluster": "id"})
    counts = Example("y ~ x + (1 | id)", panel(rng, SUBJECTS, Counts(), 0.5), {"family": Counts()})
    kind = counts.design().kind
    if any(own.priority >= 0 and kind.refusal(own) is None for _, own in approximations()):
        yield counts


def _ask(diagnostic: Diagnostic, fit: Fit, seed: int) -> Any:
    return diagnostic.check(fit, np.random.default_rng(seed))


def _same(first: Finding, second: Any) -> bool:
    return isinstance(second, Finding) and close(first.p_value, second.p_value, 1e-4)


def _form(found: Any) -> Problems:
    if isinstance(found, Unavailable):
        if not found.reason:
            yield "`check` is Unavailable without a reason. Give one"
    elif not isinstance(found, Finding):
        yield f"`check` gives {found!r:.60}. Return a Finding, or Unavailable with the reason"
    elif not (0 <= found.p_value <= 1 and np.isfinite(found.statistic)):
        yield (
            f"`check` gives the statistic {found.statistic} and the p-value {found.p_value}. "
            "Where there is no valid one, return Unavailable"
        )
    elif not found.advice:
        yield "its Finding has no advice. Say what to try if it is flagged"


def _calibration(diagnostic: Diagnostic, fit: Fit, rng: np.random.Generator) -> Problems:
    """On responses simulated from the fit, every assumption holds."""
    responses = fit.simulate(REPLICATES, seed=rng)
    found: Sequence[Any] = [diagnostic.check(fit.refit(responses[j]), rng) for j in responses]
    for own in found:
        yield from _form(own)
    p_values = np.array([own.p_value for own in found if isinstance(own, Finding)])
    flagged = int((p_values <= LEVEL).sum())
    if flagged and special.bdtrc(flagged - 1, len(p_values), LEVEL) < 1e-5:
        yield (
            f"it flags {flagged} of {len(p_values)} correct models at the {LEVEL:.0%} level. Allow "
            "for the estimation and for dependence within subjects, or simulate its null law"
        )
    if len(set(p_values)) < 2:
        yield "its p-value is the same on all data, so it can detect nothing. Use the residuals"
