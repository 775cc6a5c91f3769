"""What `fit` runs when it is given a penalty."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError, LongmixWarning, registry
from longmix.design import Design
from longmix.errors import counted, quoted
from longmix.parameters import Floats
from longmix.results import number
from longmix.solver import single_threaded_blas
from longmix_penalties._descent import Goal
from longmix_penalties._path import Path
from longmix_penalties._penalties import ElasticNet
from longmix_penalties._problem import Knot, Problem
from longmix_penalties._refits import relaxed_fit
from longmix_penalties._settings import Settings
from longmix_resampling import Folds, HeldOut, criteria, design_again, pooled

WITHHELD = (
    "A penalty biases the estimates and may select among them, so the usual errors and p-values "
    "would be wrong. longmix_resampling.bootstrap(fit) repeats the whole procedure."
)
INSTEAD = "Use tune='bic', 'aic', 'ebic' or 'gcv' instead."


@attrs.frozen
class Penalized:
    order: ClassVar[int] = 90

    def __call__(self, design: Design, proceed: Callable[[Design], Fit], /) -> Fit:
        settings = Settings.of(design.model)
        design = attrs.evolve(design, model=attrs.evolve(design.model, method="ml"))
        with single_threaded_blas():
            folds = _folds(design, settings)
            found = (_estimate(design, own, folds) for own in settings.variants())
            fit, path, cautions = min(found, key=lambda own: _least(own[1]))
            fit = relaxed_fit(fit, path) if settings.relax else fit
        fit = attrs.evolve(fit.without_errors(WITHHELD), details={"penalty": path})
        for message in cautions:
            warnings.warn(message, LongmixWarning, stacklevel=5)
        return fit


def _least(path: Path) -> float:
    return float(path.table[path.tune].where(path.table["converged"]).min()) if path.tune else 0.0


def _folds(design: Design, settings: Settings) -> Folds | None:
    tuning, validated = settings.tuning, settings.tune == "cv"
    if validated and any(term.procedure for term in design.model.terms):
        raise LongmixError(
            "Smooths that are chosen by cross-validation would nest tune='cv' in their folds. "
            f"Leave them to the marginal likelihood, or else: {INSTEAD}"
        )
    return Folds.of(design, tuning.folds, tuning.seed, instead=INSTEAD) if validated else None


def _estimate(
    design: Design, settings: Settings, folds: Folds | None
) -> tuple[Fit, Path, list[str]]:
    problem, tuning = Problem(design, settings), settings.tuning
    if not problem.has_likelihood and settings.tune and (not folds or tuning.metric == "loglik"):
        raise LongmixError(
            f"The approximation '{problem.name}' has no likelihood to choose a strength by. Use "
            "tune=\"cv(metric='mse')\", give the strength, or choose another approximation."
        )
    goals = problem.goals()
    knots = list(problem.walk(goals, cautious=isinstance(settings.strengths, int)))
    if not knots:
        raise LongmixError(
            f"At a strength of {number(goals[0].strength)} the fit saturates: it would reproduce "
            "the rows, and its likelihood has no maximum. Leave the strength out to have it "
            "tuned, raise it, or use the ridge with relative=True."
        )
    table = pd.DataFrame([_row(problem, knot) for knot in knots])
    stopped, end = len(knots) < len(goals), _before_noise(problem, table)
    cut, knots, table = end < len(knots), knots[:end], table.iloc[:end].copy()
    if folds:
        table["cv"], table["cv_se"] = _cross_validate(problem, goals[: len(knots)], folds)
    best = _best(table, settings)
    knots[best] = problem.polished(knots[best])
    for name, value in _row(problem, knots[best]).items():
        table.at[best, name] = value

    cautions, remarks = _remarks(problem, table, best, stopped=stopped, cut=cut)
    settled = _settled(knots[best]) if settings.tune else {}
    if isinstance(net := settings.penalty, ElasticNet) and len(ratios := settings.l1_ratios) > 1:
        table["l1_ratio"], settled["l1_ratios"] = net.l1_ratio, [net.l1_ratio]
        remarks.append(f"An l1_ratio of {net.l1_ratio:g} was chosen among {len(ratios)}.")
    names, penalty = design.fixed.index, design.model.spec.penalty
    path = Path(
        "" if penalty is None else registry.resolve("penalty", penalty)[0],
        table,
        pd.DataFrame(np.array([problem.coefficients(knot) for knot in knots]), columns=names),
        best,
        settings.tune,
        0.0 if penalty is None else problem.largest,
        names.delete(problem.columns.free).tolist(),
        [*cautions, *remarks],
        settled,
    )
    return problem.fit(knots[best]), path, cautions


def _settled(knot: Knot) -> dict[str, Any]:
    return {"tune": None, "strengths": [knot.goal.strength], "relative": knot.goal.relative}


def _row(problem: Problem, knot: Knot) -> dict[str, float]:
    nonzero = int(np.count_nonzero(problem.columns.scaled(knot.coef)))
    df = knot.df + problem.other_parameters
    counts = {"selected": nonzero, "candidates": len(problem.columns.penalized)}
    gamma = getattr(problem.settings.tuning, "gamma", 0.5)
    return {
        "strength": knot.strength,
        "relative": knot.strength * knot.dispersion,
        "nonzero": nonzero,
        "df": float(df),
        "loglik": knot.loglik,
        **criteria(knot.loglik, df, problem.design.n_obs, **counts, gamma=gamma),
        "converged": knot.converged,
    }


def _before_noise(problem: Problem, table: pd.DataFrame) -> int:
    """How many points of the path a criterion may choose among.

    A concave penalty leaves a column unshrunk, and the best of p columns of noise then lowers
    -2 loglik by about 2 log p: in a wide model, more than AIC, BIC or GCV charge for it. So the
    path ends where no later point gains that much for each further column.
    """
    settings = problem.settings
    concave = settings.penalty is not None and settings.penalty.by_information
    blind = settings.tune in ("aic", "bic", "gcv") and isinstance(settings.strengths, int)
    if not (problem.wide and concave and blind and table["converged"].any()):
        return len(table)
    risk = np.log(len(problem.columns.penalized)) * table["nonzero"] - table["loglik"]
    return int(np.nanargmin(risk.where(table["converged"]))) + 1


def _cross_validate(problem: Problem, goals: list[Goal], folds: Folds) -> tuple[Floats, Floats]:
    """Each strength's loss and its standard error. The log-likelihood is a sum, so in a fold the
    strengths shrink with its share of the rows.
    """
    settings, design = problem.settings, problem.design
    rows, metric = design.n_obs, settings.tuning.metric
    plain = [(goal.strength, goal.relative) for goal in goals]

    def losses(training: pd.DataFrame, rest: pd.DataFrame) -> tuple[int, Floats]:
        own = Problem(design_again(design, training), settings)
        held_out, share = HeldOut(own.design, rest), own.design.n_obs / rows
        scaled = [own.goal(strength * share, relative) for strength, relative in plain]
        found = np.full(len(plain), np.nan)
        for at, knot in enumerate(own.walk(scaled, cautious=False)):
            found[at] = held_out.loss(own.fit(knot), metric) if knot.converged else np.nan
        return held_out.n_obs, found

    tuning = settings.tuning
    found = folds.map(losses, n_jobs=tuning.n_jobs, progress=tuning.progress).complete("folds")
    mean, se = pooled(found)
    if tuning.rule == "mean":
        return mean, se
    with np.errstate(invalid="ignore"):
        low, median, high = np.quantile([own for _, own in found], [0.25, 0.5, 0.75], axis=0)
    return median + high - low, se


def _best(table: pd.DataFrame, settings: Settings) -> int:
    if not settings.tune:
        return 0
    scores = table[settings.tune].where(table["converged"]).to_numpy()
    if not np.isfinite(scores).any():
        raise LongmixError(
            f"No strength has a finite {settings.tune.upper()} and a converged fit. Raise "
            "max_iterations=, or tune by another criterion or metric."
        )
    best = int(np.nanargmin(scores))
    # Of equal scores, as where a concave penalty has stopped acting, the strongest penalty wins.
    margin = 1e-6 if settings.tune.endswith("ic") else 1e-9 * abs(scores[best])
    if settings.tune == "cv" and settings.tuning.one_se:
        margin = table["cv_se"].iloc[best]
    return int(np.argmax(scores <= scores[best] + margin))


def _remarks(
    problem: Problem, table: pd.DataFrame, best: int, *, stopped: bool, cut: bool
) -> tuple[list[str], list[str]]:
    """What deserves a warning, and what only a note."""
    settings, design, cautions, notes = problem.settings, problem.design, [], []
    failed = ~table["converged"] | (table["cv"].isna() if "cv" in table else False)
    if settings.tune and failed.any():
        notes.append(
            f"{failed.sum()} of {len(table)} strengths were passed over, since a fit did not "
            "converge or a fold saturated."
        )
        cautions += [notes.pop()] if not table["converged"].all() else []
    if cut:
        notes.append(
            f"The path ends after {counted(len(table), 'strength')}: further columns gain no more "
            "than the best of so many would by chance."
        )
    elif stopped:
        why = "before the fit saturates" if table["converged"].iloc[-1] else "as five had failed"
        notes.append(f"The path stopped after {len(table)} strengths, {why}.")
    if problem.wide and settings.tune and not cut and 0 < best == len(table) - 1:
        cautions.append(
            f"{settings.tune.upper()} chose the last strength before saturation, which usually "
            "overfits. With this many columns, prefer tune='ebic' or 'cv'."
        )
    if not problem.wide and (aliased := set(design.basis.aliased) - set(problem.columns.free)):
        notes.append(
            f"{quoted((design.fixed.names[j] for j in sorted(aliased)), 20)} follow from earlier "
            "columns, so the penalty alone decides how they share their effect."
        )
    if settings.serial_ridge:
        notes.append(f"A ridge of {settings.serial_ridge:g} shrinks the serial correlation.")
    if settings.relax:
        notes.append("The coefficients are relaxed: the selected ones, refitted without a penalty.")
    return cautions, notes
