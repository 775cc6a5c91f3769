"""Class means of an outside variable, by the correction of Bolck, Croon and Hagenaars."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import LongmixError
from longmix.errors import check_count, check_share, counted, listing
from longmix.parameters import Floats
from longmix.results import Section, Summary, number, wald
from longmix.tables import read_table
from longmix_mixture._engine import MAX_REFITS, Task, run, workers
from longmix_mixture._sample import by_person
from longmix_mixture._tables import class_index
from longmix_resampling import Seed, one_of, seeded_map

if TYPE_CHECKING:
    from longmix_mixture._mixture import Mixture

MAX_LEVELS = 50
LEAST_SEPARATION = 1e-3  # the smallest singular value of the classification matrix


@attrs.frozen(eq=False, repr=False)
class BCH:
    """For a variable of labels, the means are each level's share in each class."""

    variable: str
    errors: str
    n_persons: int
    """Those of the fit who have a value."""
    means: pd.Series[float]
    vcov: pd.DataFrame
    statistic: float
    """Wald's chi-squared for equal means in all classes."""
    df: int
    anova: pd.Series[float] | None
    """The weighted F test. It ignores the weights' variance."""
    classification: pd.DataFrame
    """For each true class, the probability of being assigned to each class."""

    @property
    def se(self) -> pd.Series[float]:
        return pd.Series(np.sqrt(np.diag(self.vcov)), self.means.index, name="se")

    @property
    def p_value(self) -> float:
        return float(special.chdtrc(self.df, self.statistic))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """estimate, se, lower and upper for each mean."""
        check_share("level", level)
        table = wald(
            self.means.to_numpy(), self.se.to_numpy(), np.full(len(self.se), np.inf), level
        )
        return table[["estimate", "se", "lower", "upper"]].set_axis(self.means.index)

    def summary(self, level: float = 0.95) -> Summary:
        table, labels = self.tidy(level).reset_index(), self.means.index.nlevels
        rows = [
            [*map(str, row[:labels]), *map(number, row[labels:])]
            for row in table.itertuples(index=False)
        ]
        test = f"chi-squared {self.statistic:.2f} on {self.df} df, p = {self.p_value:.3g}"
        facts = [("Persons", f"{self.n_persons:,}"), ("Errors", self.errors), ("Equal means", test)]
        section = Section(f"Class means ({100 * level:g}% intervals)", list(table), rows, labels)
        return Summary(f"BCH analysis of {self.variable}", facts, [section], [])

    def __repr__(self) -> str:
        return repr(self.summary())


def _matched(mixture: Mixture, variable: Any, data: Any) -> tuple[str, Floats, pd.Index | None]:
    """(persons, columns) in the order of the fit's ids, NaN where a person has no value."""
    person = mixture.sample.parsed.person
    if isinstance(variable, pd.Series) and data is None:
        if list(variable.index.names) != list(person):
            raise LongmixError(
                f"The Series must be indexed by {listing(person)}, and its index named so, or its "
                "values cannot be matched to persons. Use set_index, or pass a column name and "
                "a table."
            )
        name = "value" if variable.name is None else str(variable.name)
        variable, data = name, variable.rename(name).reset_index()
    if not isinstance(variable, str) or data is None:
        raise LongmixError(
            f"Give a column name and a table that has it and {listing(person)}, as in "
            "bch('age', data), or a Series indexed by person."
        )
    table = read_table(data, [variable, *person])
    persons, column = by_person(table, variable, person)
    at = persons.levels.get_indexer(mixture.ids)
    if (at >= 0).sum() <= mixture.classes:
        raise LongmixError(
            f"Only {counted(int((at >= 0).sum()), 'person')} of the fit "
            f"({listing(mixture.ids, 3)}) can be found among those with a value of '{variable}' "
            f"({listing(persons.levels, 3)}). Give the ids the same values and type."
        )
    column, levels = column.take(at[at >= 0]), None
    if column.levels is None:
        table.numbers(variable, "A variable for BCH")
        found = column.values[:, None]
    else:
        codes, levels = column.labelled()
        if len(levels) > MAX_LEVELS:
            raise LongmixError(
                f"'{variable}' has {len(levels):,} different labels, over the limit of "
                f"{MAX_LEVELS}. Convert it to numbers, or merge levels."
            )
        found = np.eye(len(levels))[codes]
    if not np.isfinite(found).all() or not np.ptp(found, axis=0).any():
        raise LongmixError(f"'{variable}' is constant or has infinite values. Check the column.")
    values = np.full((len(at), found.shape[1]), np.nan)
    values[at >= 0] = found
    return variable, values, levels


def _weights(probabilities: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Each person's weight for each class, and the classification matrix that they invert."""
    assigned, mass = probabilities.argmax(axis=1), probabilities * counts[:, None]
    matrix = mass.T @ np.eye(mass.shape[1])[assigned] / mass.sum(axis=0)[:, None]
    if not np.linalg.svd(matrix, compute_uv=False)[-1] > LEAST_SEPARATION:
        raise LongmixError(
            "A class is empty or cannot be told from another, so errors of classification cannot "
            "be undone. Use fewer classes."
        )
    return np.linalg.inv(matrix)[assigned] * counts[:, None], matrix


def _means(weights: Floats, values: Floats) -> Floats:
    return weights.T @ values / weights.sum(axis=0)[:, None]


def _bootstrap(
    mixture: Mixture, values: Floats, resamples: int, seed: Seed, n_jobs: int | None
) -> Floats:
    """A resample is a count for each person. Its fit starts from the full one."""
    from scipy.optimize import linear_sum_assignment

    likelihood, engine, persons = mixture.likelihood, mixture.engine.maximizer, mixture.n_persons
    task = Task(likelihood, start=mixture.estimate.x, constraints=mixture.constraints)
    original, known = mixture.probabilities.to_numpy(), ~np.isnan(values[:, 0])

    def replicate(_: int, rng: np.random.Generator) -> Floats:
        counts = np.bincount(rng.integers(persons, size=persons), minlength=persons).astype(float)
        resample = likelihood.evolve(counts=counts[likelihood.panel.order])
        estimate = run(engine, attrs.evolve(task, likelihood=resample))
        if not estimate.converged:
            raise LongmixError("The mixture did not converge. Use fewer classes.")
        probabilities = likelihood.panel.by_id(resample.evaluate(estimate.x).probabilities.T)
        order = linear_sum_assignment(original.T @ probabilities, maximize=True)[1]
        return _means(_weights(probabilities[:, order], counts)[0][known], values[known]).ravel()

    jobs = workers(n_jobs, likelihood, 10 * resamples)
    outcomes = seeded_map(replicate, range(resamples), seed=seed, n_jobs=jobs, label="Bootstrap")
    outcomes.warn("resamples")
    return np.cov(np.array(outcomes.successes).T)


def _anova(weights: Floats, values: Floats, means: Floats) -> pd.Series[float]:
    between, within = weights.shape[1] - 1, len(values) - weights.shape[1]
    explained = weights.sum(axis=0) @ (means - values.mean()) ** 2 / between
    f = explained / ((weights * (values[:, None] - means) ** 2).sum() / within)
    return pd.Series(
        {"F": f, "df1": between, "df2": within, "p_value": special.fdtrc(between, within, f)}
    )


def bch(
    mixture: Mixture,
    variable: Any,
    data: Any,
    errors: str,
    resamples: int,
    seed: Seed,
    n_jobs: int | None,
) -> BCH:
    errors = one_of("errors", errors, ("sandwich", "bootstrap"))
    if (classes := mixture.classes) == 1:
        raise LongmixError("BCH compares classes, and this mixture has one. Fit two or more.")
    name, every, levels = _matched(mixture, variable, data)
    weights, matrix = _weights(mixture.probabilities.to_numpy(), np.ones(len(every)))
    known = ~np.isnan(every[:, 0])
    weights, values = weights[known], every[known]
    if (lacking := weights.sum(axis=0) <= 0).any():
        raise LongmixError(
            f"Too few persons of class {listing(np.flatnonzero(lacking) + 1)} have a value of "
            f"'{name}'. Fill it, or use fewer classes."
        )
    means = _means(weights, values)
    contrasts = np.kron(
        np.diff(np.eye(classes), axis=0), np.eye(means.shape[1])[levels is not None :]
    )
    if errors == "bootstrap":
        resamples = check_count("resamples", resamples, len(contrasts) + 2, MAX_REFITS)
        vcov = _bootstrap(mixture, every, resamples, seed, n_jobs)
    else:
        influence = (weights / weights.sum(axis=0))[:, :, None] * (values[:, None] - means)
        influence = influence.reshape(len(values), -1)
        vcov = influence.T @ influence * (len(values) / (len(values) - classes))
    gaps = contrasts @ means.ravel()
    statistic = float(gaps @ np.linalg.pinv(contrasts @ vcov @ contrasts.T) @ gaps)

    numbers = class_index(classes)
    index = (
        numbers
        if levels is None
        else pd.MultiIndex.from_product([numbers, levels], names=["class", name])
    )
    return BCH(
        name,
        errors,
        len(values),
        pd.Series(means.ravel(), index, name="mean"),
        pd.DataFrame(vcov, index, index),
        statistic,
        len(contrasts),
        _anova(weights, values[:, 0], means[:, 0]) if levels is None else None,
        pd.DataFrame(matrix, numbers, numbers.rename("assigned")),
    )
