"""Running the checks, and their result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import pandas as pd

from longmix import Diagnostic, Fit, LongmixError, archive, registry
from longmix.design import Design, Grouping
from longmix.errors import check_share, counted, quoted, suggestion
from longmix.interfaces import Finding, Unavailable
from longmix.results import Section, Summary, number, p_text
from longmix.solver import single_threaded_blas
from longmix_diagnostics._evidence import Check, Evidence
from longmix_diagnostics._panel import Panel, column_of
from longmix_diagnostics._statistics import holm
from longmix_resampling import Seed

CATEGORIES = {
    "autocorrelation": "Autocorrelation",
    "distribution": "Distribution and link",
    "independence": "Conditional independence",
    "effect_normality": "Normality of random effects",
    "effect_independence": "Random effects and predictors",
    "equal_variance": "Equal variance",
}
RESULTS = {"category": str, "test": str, "statistic": float, "p_value": float}
RESULTS |= {"adjusted_p": float, "flagged": bool, "advice": str}


@attrs.frozen(eq=False, repr=False)
class Checks:
    results: pd.DataFrame
    """category, test, statistic, p_value, adjusted_p (Holm's, over all), flagged and advice."""
    unavailable: pd.DataFrame
    """category, test and reason. No result is no evidence that an assumption holds."""
    level: float
    time: str | None
    """What ordered each subject's rows."""

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows of `results` whose adjusted p-value is within the level."""
        return self.results[self.results["flagged"]]

    def sections(self) -> Sequence[Section]:
        rows = [
            [category, test, number(statistic, 3), p_text(p), p_text(adjusted), "flagged" * flag]
            for category, test, statistic, p, adjusted, flag, _ in self.results.to_numpy()
        ]
        header = ["category", "test", "statistic", "p", "adjusted p", ""]
        return [Section(f"Checks (Holm's adjustment, level {self.level:g})", header, rows, 2)]

    def notes(self) -> Sequence[str]:
        missing = self.unavailable.groupby("reason", sort=False)["test"].agg(", ".join)
        return [
            *dict.fromkeys(self.flagged["advice"]),
            *(f"Unavailable ({tests}): {reason}" for reason, tests in missing.items()),
        ]

    def summary(self) -> Summary:
        counts = f"{len(self.results)} run, {len(self.flagged)} flagged"
        facts = [("Tests", f"{counts}, {len(self.unavailable)} unavailable")]
        facts += [("Time", self.time)] if self.time else []
        sections = [section for section in self.sections() if section.rows]
        return Summary("Checks of assumptions", facts, sections, self.notes())

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _installed() -> dict[str, Diagnostic | Unavailable]:
    found: dict[str, Diagnostic | Unavailable] = {}
    for name in registry.names("diagnostic"):
        try:
            found[name] = registry.resolve("diagnostic", name)[1]
        except LongmixError as error:
            found[name] = Unavailable(str(error))
    return found


def _category(check: Diagnostic | Unavailable) -> str:
    return getattr(check, "category", "other")


def select(checks: Any) -> dict[str, Diagnostic | Unavailable]:
    """By name, in the order of the categories."""
    installed, chosen = _installed(), dict[str, Diagnostic | Unavailable]()
    categories = list(dict.fromkeys([*CATEGORIES, *map(_category, installed.values())]))
    several = isinstance(checks, Iterable) and not isinstance(checks, str)
    for given in checks if several else [checks]:
        if given is None or given is True or given == "all":
            chosen |= installed
        elif given in categories:
            chosen |= {name: own for name, own in installed.items() if _category(own) == given}
        elif isinstance(given, Diagnostic) or str(given).partition("(")[0] in installed:
            name, chosen[name] = registry.resolve("diagnostic", given)
        else:
            hint = suggestion(str(given), [*categories, *installed])
            raise LongmixError(
                f"There is no check {given!r:.60}.{hint} Name categories, "
                f"{quoted(categories, 20)}, or tests, {quoted(installed, 40)}."
            )
    if not chosen:
        raise LongmixError("No check is selected. Name a category, or leave the choice out.")
    rank = {category: at for at, category in enumerate(categories)}
    return dict(sorted(chosen.items(), key=lambda item: rank.get(_category(item[1]), len(rank))))


def _groups(design: Design, groups: Any) -> dict[str, Grouping]:
    if isinstance(groups, Mapping | pd.DataFrame):
        columns = [pd.Series(values).rename(name) for name, values in groups.items()]
    else:
        columns = [] if groups is None else groups if isinstance(groups, list) else [groups]
    found = (column_of(design, given, "groups") for given in columns)
    return {name: Grouping.of(table, (name,)) for name, table in found}


def _run(name: str, check: Diagnostic | Unavailable, evidence: Evidence) -> Finding | Unavailable:
    if isinstance(check, Unavailable):
        return check
    try:
        if isinstance(check, Check):
            found = check.run(evidence)
        else:
            found = check.check(evidence.fit, evidence.stream(name))
    except LongmixError as error:
        return Unavailable(str(error))
    if isinstance(found, Finding) and math.isnan(found.p_value):
        return Unavailable("The statistic is undefined on these data.")
    return found


def check_assumptions(
    fit: Fit,
    checks: Any = None,
    *,
    level: float = 0.05,
    time: Any = None,
    groups: Any = None,
    seed: Seed = 0,
) -> Checks:
    """Test a fit's assumptions. At most `level` of correct models get any flag.

    Args:
        fit: of `longmix.fit`.
        checks: categories, names of tests or Diagnostic instances; by default all installed.
        level: for the p-values after Holm's adjustment over all that were run.
        time: what orders a subject's rows: a column of the model, or a value for each row.
        groups: further groupings whose rows may be alike, given like `time` or as a table.
        seed: of the randomized residuals.
    """
    if not isinstance(fit, Fit):
        raise LongmixError(f"Checks need a result of longmix.fit, not a {type(fit).__name__}.")
    check_share("level", level, 0.05)
    chosen, design, panel = select(checks), fit.design, None
    found: dict[str, Finding | Unavailable]
    if archive.has_rows(design):
        panel = Panel.of(design, time)
        evidence = Evidence(fit, seed, panel, _groups(design, groups))
        with single_threaded_blas():
            found = {name: _run(name, check, evidence) for name, check in chosen.items()}
    else:
        reason = f"The fit was saved without its {counted(fit.n_obs, 'row')}. Check the original."
        found = dict.fromkeys(chosen, Unavailable(reason))
    adjusted = holm({name: own.p_value for name, own in found.items() if isinstance(own, Finding)})
    results, unavailable = [], []
    for name, own in found.items():
        labels = _category(chosen[name]), name
        if isinstance(own, Unavailable):
            unavailable.append((*labels, own.reason))
        else:
            flag = adjusted[name] <= level
            numbers = own.statistic, own.p_value, adjusted[name]
            results.append((*labels, *numbers, flag, own.advice if flag else ""))
    return Checks(
        pd.DataFrame(results, columns=list(RESULTS)).astype(RESULTS),
        pd.DataFrame(unavailable, columns=["category", "test", "reason"], dtype=str),
        level,
        panel.name if panel else None,
    )
