"""From a formula and a table to a mixture."""

import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import attrs
import numpy as np

from longmix import CovarianceStructure, LongmixError, LongmixWarning, registry
from longmix.errors import check_count, suggestion
from longmix.solver import single_threaded_blas
from longmix_mixture._comparison import Comparison, compare_classes
from longmix_mixture._engine import ENGINE_KIND, Engine, Task, run
from longmix_mixture._lasso import PENALTY_KIND, Lasso, select
from longmix_mixture._likelihood import Likelihood
from longmix_mixture._mixture import Mixture
from longmix_mixture._options import Options
from longmix_mixture._panel import Panel
from longmix_mixture._sample import Sample
from longmix_resampling import Seed, generator, is_count

MAX_CLASSES = 50
MAX_STARTS = 10_000


@overload
def growth_mixture(formula: str, data: Any, classes: int = ..., **options: Any) -> Mixture: ...
@overload
def growth_mixture(
    formula: str, data: Any, classes: Iterable[int], **options: Any
) -> Comparison: ...
def growth_mixture(
    formula: str,
    data: Any,
    classes: int | Iterable[int] = 2,
    *,
    distribution: str = "t",
    nu: float | None = None,
    covariance: str | None = None,
    varying: str | Sequence[str] = (),
    common: str | None = None,
    membership: str | None = None,
    penalty: str | Lasso | None = None,
    engine: str | Engine = "em",
    starts: int = 24,
    seed: Seed = 0,
    n_jobs: int | None = None,
    reference: Mapping[str, Any] | None = None,
    structures: Mapping[str, CovarianceStructure] | None = None,
    **unknown: Any,
) -> Mixture | Comparison:
    """Fit a growth mixture to a pandas, polars or pyarrow table with a row for each visit.

    Args:
        formula: such as "Memory + Executive ~ Year + (1 + Year | ID)". Without random effects,
            name the person by (0 | ID). Serial terms are as in `longmix.fit`.
        data: the table. Each person contributes the values that were observed.
        classes: how many. Several numbers, such as range(1, 6), give a table of all their fits.
        distribution: of a person's values within a class: "t", "gaussian" or "huber".
        nu: the t distribution's degrees of freedom; by default estimated between 1 and 200.
        covariance: of the random effects: "full", "block" (within each outcome) or "diagonal".
            By default as the formula says: full for `|`, diagonal for `||`.
        varying: which variances differ between classes: "random", "residual" or both.
        common: terms, such as "~ sex", with one coefficient for all classes.
        membership: covariates of a person's class, such as "~ age".
        penalty: "lasso", a call such as "lasso(z=3, grouped=True)", or a `Lasso`.
        engine: "em", "mcmc", a call such as "mcmc(chains=2)", or an `Engine`.
        starts: how many starting points to try.
        seed: the same seed gives the same result on any number of workers.
        n_jobs: how many workers; by default every core, where the work repays starting them.
        reference: the reference level of factors, such as {"arm": "placebo"}.
        structures: CovarianceStructure instances, under the names that the formula gives them.

    Raises:
        LongmixError: naming what is wrong with the input, and the way out.
    """
    for name in unknown:
        known = list(inspect.signature(growth_mixture).parameters)[:-1]
        raise LongmixError(
            f"growth_mixture has no argument '{name}'.{suggestion(name, known)} "
            f"Its arguments are {', '.join(known)}."
        )
    several = isinstance(classes, Iterable) and not isinstance(classes, str)
    given: Any = classes if several else [classes]
    numbers = sorted({check_count("classes", n, 1, MAX_CLASSES) for n in given})
    if not numbers:
        raise LongmixError("classes= is empty. Give a number, or several such as range(1, 6).")
    if n_jobs is not None and not (is_count(n_jobs) and n_jobs):
        raise LongmixError(f"n_jobs={n_jobs!r} is not valid. Give a count, or -1 for all cores.")
    starts = check_count("starts", starts, 1, MAX_STARTS)
    seed = int(generator(seed).integers(2**63))
    name, chosen = registry.resolve(ENGINE_KIND, engine, Engine)
    lasso = None if penalty is None else registry.resolve(PENALTY_KIND, penalty, Lasso)[1]
    options = Options(
        formula, distribution, nu, covariance, varying, common, membership, reference, structures
    )
    with single_threaded_blas():
        sample = Sample.learn(options, data)
        panel = Panel(sample)
        tasks = [Task(Likelihood(panel, n), seed, starts, n_jobs=n_jobs) for n in numbers]
        fits = [_estimate(sample, task, name, chosen, lasso) for task in tasks]
        if several:
            return compare_classes(fits)
        for message in fits[0].warnings:
            warnings.warn(message, LongmixWarning, stacklevel=2)
    return fits[0]


def _estimate(
    sample: Sample, task: Task, name: str, engine: Engine, lasso: Lasso | None
) -> Mixture:
    likelihood, samples = task.likelihood, engine.maximizer is not engine
    estimate = searched = run(engine.maximizer, task)
    selection = shrinkage = None
    if lasso is not None:
        # For a sampler the penalty is a prior, so the optimum that it starts from is not relaxed.
        lasso = attrs.evolve(lasso, relax=lasso.relax and not samples)
        shrunk, selection = select(lasso, engine.maximizer, task, estimate.x)
        estimate, shrinkage = shrunk.estimate, shrunk.penalty
    if samples:
        drawn = run(engine, attrs.evolve(task, start=estimate.x, penalty=shrinkage))
        estimate = attrs.evolve(estimate, draws=drawn.draws)

    points = estimate.x[None] if estimate.draws is None else np.concatenate(estimate.draws)
    shares = np.mean([likelihood.proportions(x) for x in points], axis=0)
    order = np.argsort(-shares.round(9), kind="stable").tolist()
    renumber = np.array([likelihood.reorder(x, order) for x in np.eye(likelihood.size)])
    estimate = attrs.evolve(
        estimate,
        x=estimate.x @ renumber,
        start_logliks=searched.start_logliks,
        draws=None if estimate.draws is None else estimate.draws @ renumber,
    )
    if selection is not None:
        removed = selection.removed
        by_class = removed.reshape(len(removed), likelihood.classes, len(likelihood.panel.labels))
        selection = attrs.evolve(selection, removed=by_class[:, order].reshape(removed.shape))
    return Mixture(sample, likelihood, estimate, name, engine, task.starts, selection)
