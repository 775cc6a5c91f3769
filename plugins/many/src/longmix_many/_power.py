"""Power by simulation."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import Fit, LongmixError, LongmixWarning
from longmix.design import Design, build
from longmix.errors import check_count, check_share, quoted
from longmix.results import procedures
from longmix.spec import Model, Spec, choose_approximation
from longmix_many._engine import Gathered, Template, fit_all
from longmix_many._many import reads, selected, stand_in
from longmix_many._quantities import Tests
from longmix_many._subjects import Subjects
from longmix_many._truth import Truth, planned_design
from longmix_resampling import Outcomes, Seed, generator, is_count, one_of, require_rows

HELD = 2**24  # simulated values in memory at once
MAX_SIMULATIONS = 10**7


@attrs.frozen(eq=False, repr=False)
class Power:
    table: pd.DataFrame
    """For each number of subjects and contrast: the true effect; the power, its Monte Carlo se
    and exact 95% limits; and how many of the fits failed, or were singular.
    """
    failures: Mapping[int, Mapping[int, str]]
    """By number of subjects, why each of those simulations gave no test."""
    note: str

    def __repr__(self) -> str:
        return f"{self.table.to_string(index=False, float_format='{:.4g}'.format)}\n{self.note}"


def power(
    model: Fit | str,
    contrasts: Any,
    *,
    data: Any = None,
    coef: Mapping[str, float] | None = None,
    parameters: Mapping[Any, Any] | None = None,
    subjects: int | Iterable[int] | None = None,
    along: str | None = None,
    simulations: int = 1000,
    alpha: float = 0.05,
    alternative: str = "two-sided",
    df: str | None = None,
    vcov: str | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
    plugins: Iterable[str] | None = None,
    **options: Any,
) -> Power:
    """The share of simulated studies in which a test rejects. A fit that fails does not reject.

    Args:
        model: a fit, whose estimates are the truth; or a formula, with `data`, `coef` and
            `parameters`.
        contrasts: a coefficient's name, or anything that `Fit.contrast` takes.
        data: the planned rows for a formula. They need no response.
        coef: true coefficients by name.
        parameters: true values, such as {"sd(Intercept)": 2, "sigma": 1, "rho": 0.5}. Where two
            terms have such a name, the key is (term or grouping, name).
        subjects: one or more numbers of subjects; by default the rows stay as they are.
        along: the grouping that `subjects` counts; by default the outermost.
        simulations: for each number of subjects.
        alpha: the level of each test.
        alternative: "two-sided", "greater" or "less".
        df, vcov: as in `Fit.tidy`.
        seed, n_jobs, progress: as for `longmix_resampling.seeded_map`.
        plugins, options: as in `longmix.fit`; the options only with a formula.
    """
    check_share("alpha", alpha, 0.05)
    alternative = one_of("alternative", alternative, ("two-sided", "greater", "less"))
    check_count("simulations", simulations, most=MAX_SIMULATIONS)
    if contrasts is None:
        raise LongmixError("contrasts=None names nothing to test. Give a coefficient's name.")
    sizes, tables, failures = _sizes(subjects), [], {}
    with selected(plugins):
        design = _design(model, data, options)
        truth = Truth.of(design, model if isinstance(model, Fit) else None, coef, parameters)
        tests = Tests.of(design, contrasts, df, vcov)
        if subjects is None and along is None and design.cluster is None and design.groupings:
            along = design.groupings[0].columns[0]  # only to be counted
        copies = Subjects(design, along)
        effects = tests.on(design)[1] @ truth.predictor.estimates.coef[: design.basis.rank]
        for size, rng in zip(sizes, generator(seed).spawn(len(sizes)), strict=True):
            rows = None if size is None else copies.rows(size)
            template = Template(design if rows is None else _study(design, rows, size), tests)
            found = _simulate(truth, template, rows, simulations, rng, n_jobs, progress)
            table, failed = _rejections(found, tests, alpha, alternative)
            table.insert(0, "effect", effects)
            table.insert(0, "contrast", tests.labels)
            table.insert(0, "subjects", size := size or copies.size)
            tables.append(table)
            failures[size] = failed
    _warn(failures, simulations)
    note = (
        f"{simulations:,} simulations each, counting {copies.name}; {alternative} tests at "
        f"alpha = {alpha:g}."
    )
    return Power(pd.concat(tables, ignore_index=True), failures, note)


def _sizes(subjects: Any) -> list[Any]:
    if subjects is None:
        return [None]
    sizes = list(subjects) if isinstance(subjects, Iterable) else [subjects]
    if not (sizes and all(is_count(size) and size > 1 for size in sizes)):
        raise LongmixError(f"subjects={subjects!r} is not valid. Give whole numbers from 2.")
    return list(dict.fromkeys(map(int, sizes)))


def _design(model: Fit | str, data: Any, options: Mapping[str, Any]) -> Design:
    if isinstance(model, str):
        design = planned_design(Model.of(Spec.of(model, options)), data)
    else:
        require_rows(model, "Power")
        if extra := [*["data"] * (data is not None), *options]:
            raise LongmixError(
                f"A fit brings its own rows and options, so {quoted(extra)} cannot be given. "
                "Leave it out, or pass a formula with coef= and parameters=."
            )
        design = model.design
    own = design.model
    if own.penalty is not None or not own.spec.se:
        raise LongmixError(
            "Power needs standard errors, which a fit with a penalty, selection or se=False lacks. "
            "Use the model without them."
        )
    if reads(own, name := stand_in(own)):
        raise LongmixError(
            f"The model's right side reads the response '{name}', so it cannot be simulated. Use "
            "a serial term such as ar1(t | id) in place of the lagged response."
        )
    if not procedures(own):
        choose_approximation(own.spec.approximation, design.kind)
    return design


def _study(design: Design, rows: pd.DataFrame, size: int) -> Design:
    study = build(design.model, rows)
    if study.fixed.names != design.fixed.names or study.basis.rank < design.basis.rank:
        raise LongmixError(
            f"{size:,} subjects are too few for all the model's coefficients. Give more."
        )
    return study


def _simulate(
    truth: Truth,
    template: Template,
    rows: pd.DataFrame | None,
    simulations: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool,
) -> Gathered:
    design, found = template.design, Gathered(simulations)
    unused = np.isnan(design.align(np.zeros(design.n_obs)))[:, None]
    step = max(HELD // len(unused), 1)
    for first in range(0, simulations, step):
        at = np.arange(first, min(first + step, simulations))
        responses = np.where(unused, np.nan, truth.simulate(rows, len(at), rng))
        found.merge(at, fit_all(template, responses, n_jobs, progress))
    return found


def _rejections(
    found: Gathered, tests: Tests, alpha: float, alternative: str
) -> tuple[pd.DataFrame, dict[int, str]]:
    estimate, se, df = (found.columns(key, list(tests.labels)) for key in ("estimate", "se", "df"))
    with np.errstate(divide="ignore", invalid="ignore"):
        t = (estimate - tests.nulls) / se
    tails = special.stdtr(df, {"less": t, "greater": -t, "two-sided": -np.abs(t)}[alternative])
    hits, n = (tails < alpha / (1 + (alternative == "two-sided"))).sum(axis=0), found.size
    share = hits / n
    columns = {
        "power": share,
        "se": np.sqrt(share * (1 - share) / n),
        "lower": np.where(hits > 0, special.betaincinv(hits, n - hits + 1, 0.025), 0),
        "upper": np.where(hits < n, special.betaincinv(hits + 1, n - hits, 0.975), 1),
        "failed": np.isnan(tails).sum(axis=0),
        "singular": (found.columns("fit", ["singular"]) == 1).sum(),
    }
    reasons = found.warnings | found.failures
    untested = np.flatnonzero(np.isnan(tails).any(axis=1)).tolist()
    failures = {at: reasons.get(at, "The contrast has no standard error.") for at in untested}
    return pd.DataFrame(columns), failures


def _warn(failures: Mapping[int, Mapping[int, str]], simulations: int) -> None:
    reasons = dict(enumerate(text for own in failures.values() for text in own.values()))
    others = dict.fromkeys(range(len(reasons), simulations * len(failures)))
    if text := Outcomes(others, reasons).describe("simulations"):
        if not others:
            raise LongmixError(text)
        warnings.warn(f"{text} They count as not rejecting.", LongmixWarning, stacklevel=3)
