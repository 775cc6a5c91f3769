"""How far the coefficients move when a subject is left out."""

import attrs
import numpy as np
import pandas as pd
from scipy import sparse

from longmix import Fit, LongmixError
from longmix.design import Basis, Design, Grouping
from longmix.errors import quoted
from longmix.native import sort_rows
from longmix.parameters import Floats
from longmix.solver import single_threaded_blas
from longmix_diagnostics._draws import is_incomplete
from longmix_diagnostics._panel import Panel, column_of
from longmix_diagnostics._working import Working
from longmix_resampling import fit_again, require_rows, seeded_map, spec_for_folds

ENTRIES = 2**20  # of the subjects' rows and information matrices at once
ALONE = 1e-8  # the share of the information that the other subjects must hold


def influence(
    fit: Fit,
    *,
    by: str | None = None,
    refit: bool | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A row for each subject, the most influential first.

    The columns are `rows`, `leverage` (its share of the coefficients' number), `cooks_distance`,
    and `dfbetas(name)`: each estimate less that without the subject, in standard errors. They
    are NaN where a coefficient rests on that subject alone.

    Args:
        fit: with its rows and standard errors.
        by: a grouping of the model, or one of its columns; by default the primary id.
        refit: True fits again without each subject. False takes one Newton step at the fitted
            covariance, which needs independent subjects. By default, the step where it can be had.
        n_jobs: workers for the refits.
        progress: whether long runs of refits show a bar.
    """
    require_rows(fit, "Influence")
    design, subjects = fit.design, _subjects(fit, by)
    if not design.model.spec.se:
        raise LongmixError(
            "Influence is measured in standard errors. "
            + (fit.withheld or "Fit again without se=False.")
        )
    obstacle = ""
    if is_incomplete(fit):
        obstacle = "it has no formula for censored serial residuals or shared scales"
    if linking := [own.name for own in design.groupings if not own.within(subjects)]:
        obstacle = f"{quoted(linking)} links the levels of '{subjects.name}'"
    if refit is False and obstacle:
        raise LongmixError(f"One step gives no influence here: {obstacle}. Pass refit=True.")
    vcov, leverage = fit.solution.vcov(), np.full(subjects.size, np.nan)
    known = vcov.diagonal() > 0
    known[design.basis.kept >= len(design.fixed.parametric.names)] = False
    if not known.any():
        remedy = " ".join(fit.warnings) or "Add a fixed effect."
        raise LongmixError(f"No coefficient has a standard error. {remedy}")
    if not obstacle:
        with single_threaded_blas():
            changes, leverage = _one_step(fit, subjects)
    if refit or obstacle:
        changes = _refits(fit, subjects, n_jobs, progress)
    se = np.sqrt(vcov.diagonal()[known])
    dfbetas, correlation = changes[:, known] / se, vcov[np.ix_(known, known)] / se / se[:, None]
    distance = (dfbetas @ np.linalg.pinv(correlation, 1e-14, hermitian=True) * dfbetas).mean(axis=1)
    names = design.fixed.index[design.basis.kept][known]
    columns = {"rows": np.bincount(subjects.codes), "leverage": leverage}
    columns |= {"cooks_distance": distance}
    columns |= {f"dfbetas({name})": x for name, x in zip(names, dfbetas.T, strict=True)}
    table = pd.DataFrame(columns, subjects.labels().rename(subjects.name))
    return table.sort_values("cooks_distance", ascending=False, na_position="first")


def _subjects(fit: Fit, by: str | None) -> Grouping:
    design = fit.design
    if by is None:
        subjects = design.cluster or Panel.of(design).subjects
    else:
        subjects = next((own for own in design.groupings if own.name == by), None)
        if subjects is None:
            name, table = column_of(design, by, "by")
            subjects = Grouping.of(table, (name,))
    if subjects is None or subjects.size < 2:
        raise LongmixError("Influence needs two or more subjects. Fit with cluster=, or pass by=.")
    return subjects


def _one_step(fit: Fit, subjects: Grouping) -> tuple[Floats, Floats]:
    """(H - H_i)^-1 U_i, from each subject's score U_i and information H_i; and tr(H^-1 H_i)."""
    working, design = Working.of(fit, np.random.default_rng(0)), fit.design
    solver, factor = working.solver, working.factor.conditional
    order, start = sort_rows(solver.arrange(subjects.codes), subjects.size)
    columns = solver.combine(design.fixed.columns, design.basis.transform)
    solved = factor.solve(columns)
    values, vectors = np.linalg.eigh(columns.T @ solved)
    root = vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1]))  # it makes H the identity
    lengths, p = np.diff(start), len(root)
    scores = sparse.csr_array((working.solved[order], order, start)) @ columns @ root
    scores -= scores.mean(axis=0)  # they are Laplace's, whose sum other engines leave off 0
    steps, leverage = np.empty_like(scores), np.empty(subjects.size)
    for length in np.unique(lengths):
        alike, at_once = np.flatnonzero(lengths == length), ENTRIES // (p * (p + length)) + 1
        for at in np.split(alike, np.arange(at_once, len(alike), at_once)):
            rows = order[start[at, None] + np.arange(length)]
            own = (columns[rows] @ root).mT @ (solved[rows] @ root)
            leverage[at] = np.trace(own, axis1=1, axis2=2)
            others, alone = np.eye(p) - own, leverage[at] > 1 - ALONE
            alone[alone] = np.linalg.eigvalsh(others[alone])[:, 0] < ALONE
            others[alone] = np.eye(p)
            step = np.linalg.solve(others, scores[at, :, None])[..., 0]
            steps[at] = np.where(alone[:, None], np.nan, step)
    return steps @ (design.basis.transform[design.basis.kept] @ root).T, leverage


def _refits(fit: Fit, subjects: Grouping, n_jobs: int | None, progress: bool) -> Floats:
    """Each estimate less that of a new fit without the subject."""
    design = fit.design
    spec = attrs.evolve(spec_for_folds(fit, retune=False), formula=fit.formula)
    table = {name: design.table[name].to_pandas() for name in design.model.columns}
    frame, codes = pd.DataFrame(table), design.align(subjects.codes.astype(float))

    def without(subject: int, _: np.random.Generator) -> Floats:
        return _in_terms_of(design, fit_again(spec, frame[codes != subject]))

    outcomes = seeded_map(without, range(subjects.size), n_jobs=n_jobs, progress=progress)
    outcomes.warn()
    changes = np.full((subjects.size, design.basis.rank), np.nan)
    changes[list(outcomes.values)] = fit.solution.coef - np.array(outcomes.successes)
    return changes


def _in_terms_of(design: Design, refit: Fit) -> Floats:
    """The coefficients of the design's columns that give the refit's mean. The refit's own differ
    in meaning, since it has learned scale(x), poly(x) and reference levels from fewer rows.
    """
    own = refit.design.fixed.parametric
    mean = own.times(np.nan_to_num(refit.coef.to_numpy()[: len(own.names)]))
    every, kept = design.fixed.parametric.replay(refit.design.used).columns, design.basis.kept
    columns = [every[j] for j in kept if j < len(every)]
    basis, coef = Basis.of(columns), np.full(len(kept), np.nan)
    if not basis.aliased:
        coef[: len(columns)] = basis.transform @ (mean @ (np.transpose(columns) @ basis.transform))
    return coef
