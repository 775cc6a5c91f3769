"""Screening numeric predictors for nonlinearity, alone or inside `fit`."""

import abc
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError, LongmixWarning, registry
from longmix.design import Design, build
from longmix.errors import filtered, quoted
from longmix.parameters import Floats
from longmix.results import Section, estimate, number, with_stand_in
from longmix.solver import single_threaded_blas
from longmix.spec import Model, Spec, choose_approximation
from longmix_resampling import (
    Seed,
    Selector,
    chosen,
    converged,
    generator,
    is_count,
    number_in,
    one_of,
    require_rows,
    seeded_map,
)
from longmix_selection._candidates import candidates
from longmix_selection._scores import Statistic, clusters_of, efficient_scores, max_t

COLUMNS = ["df", "statistic", "z", "p_value", "adjusted_p"]
WITHHELD = (
    "The screen chose terms on these data, so the usual errors and p-values would be too small. "
    "Given that choice, longmix_resampling.bootstrap(fit) gives errors."
)


def _spline(given: object) -> str:
    return one_of("spline", given, ("restricted", "pspline"))


def _names(given: Any) -> tuple[str, ...] | None:
    return None if given is None else (given,) if isinstance(given, str) else tuple(given)


def _count(_: Any, field: Any, value: Any) -> None:
    if value is not None and not (is_count(value) and 0 < value <= 1_000_000):
        raise LongmixError(f"{field.name} must be a whole number up to a million, not {value!r}")


@attrs.frozen
class Method(abc.ABC):
    predictors: tuple[str, ...] | None = attrs.field(default=None, converter=_names)
    spline: str = attrs.field(default="restricted", converter=_spline)
    knots: int | None = attrs.field(default=None, validator=_count)
    level: float = attrs.field(default=0.05, validator=number_in(0, 1, strict=True))

    def term(self, predictor: str) -> str:
        if self.spline == "pspline":
            return f"s({predictor}{f', k={self.knots}' if self.knots else ''})"
        return f"nonlinear({predictor}{f', knots={self.knots}' if self.knots else ''})"

    @abc.abstractmethod
    def test(self, null: Fit, terms: Sequence[str]) -> list[dict[str, Any]]:
        """A row of the table for each term that might be added."""


def _extended(design: Design, terms: Sequence[str]) -> Design:
    spec = design.model.spec
    spec = attrs.evolve(spec, formula=" + ".join([spec.formula, *terms]))
    return build(Model.of(spec), design.table)


def _plain_fit(design: Design) -> Fit:
    engine = choose_approximation(design.model.spec.approximation, design.kind)
    with filtered("ignore"):
        return estimate(design, *engine)


def _null_fit(design: Design) -> Fit:
    fit = with_stand_in(_plain_fit(design), design)
    if fit.replaced and "likelihood-ratio" not in fit.engine.inference:
        raise LongmixError(
            "The screen needs a likelihood, but the default approximation breaks down here, and "
            f"'{fit.approximation}' has none. Screen a simpler covariance, or add s(x) yourself."
        )
    return converged(fit)


@attrs.frozen
class Score(Method):
    resamples: int = attrs.field(default=499, validator=_count)
    seed: Seed = 0

    def _blocks(self, base: Design, terms: Sequence[str]) -> list[Floats]:
        """Each term's columns; a smooth's are scaled so that its penalty is the identity."""
        design, blocks = _extended(base, terms), []
        if self.spline == "pspline":
            for block in design.terms[len(base.terms) :]:
                (part,) = block.parts
                blocks.append(part.loadings / np.sqrt(sum(part.penalties.values())))
            return blocks
        matrix = design.fixed.parametric
        for term in terms:
            label = term.replace("`", "")
            own = [
                j for j, name in enumerate(matrix.names) if _same(name.rpartition("[")[0], label)
            ]
            blocks.append(np.column_stack([matrix.columns[j] for j in own]))
        return blocks

    def test(self, null: Fit, terms: Sequence[str]) -> list[dict[str, Any]]:
        if (self.resamples + 1) * self.level < 1:
            raise LongmixError(
                f"{self.resamples} resamples cannot reach level={self.level}. Use at least "
                f"{int(np.ceil(1 / self.level)) - 1}."
            )
        clusters, rng = clusters_of(null.design), generator(self.seed)
        scores = efficient_scores(null, self._blocks(null.design, terms), clusters)
        tests = [Statistic(own, self.spline == "pspline") for own in scores if own.size]
        rows = iter(max_t(tests, int(clusters.max()) + 1, self.resamples, rng) if tests else ())
        spanned = {"failure": "The model already holds this curve."}
        return [next(rows) if own.size else spanned for own in scores]


def _same(first: str, second: str) -> bool:
    return "".join(first.split()) == "".join(second.split())


@attrs.frozen
class LikelihoodRatio(Method):
    n_jobs: int | None = None
    progress: bool = True

    def test(self, null: Fit, terms: Sequence[str]) -> list[dict[str, Any]]:
        from scipy.special import chdtrc

        base = null.design
        loglik, rank, smooth = null.loglik, base.basis.rank, self.spline == "pspline"

        def ratio(term: str, _: np.random.Generator) -> dict[str, Any]:
            fit = converged(_plain_fit(_extended(base, [term])))
            statistic, df = max(2 * (fit.loglik - loglik), 0.0), fit.design.basis.rank - rank
            if smooth:  # one variance, on its boundary under the null
                from longmix_smooths import smooth_table

                edf = smooth_table(fit).at[fit.design.terms[-1].call.label, "edf"]
                p = chdtrc(1, statistic) / 2 if statistic > 1e-6 else 1.0
                return {"df": round(edf, 8), "statistic": statistic, "p_value": p}
            if not df:
                raise LongmixError("The model already holds this curve.")
            return {"df": df, "statistic": statistic, "p_value": chdtrc(df, statistic)}

        outcomes = seeded_map(
            ratio, terms, n_jobs=self.n_jobs, progress=self.progress, label="Predictors"
        )
        largest = 0.0
        for place, row in enumerate(sorted(outcomes.successes, key=lambda row: row["p_value"])):
            largest = max(largest, (len(terms) - place) * row["p_value"])  # Holm's adjustment
            row["adjusted_p"] = min(largest, 1.0)
        failed = {at: {"failure": reason} for at, reason in outcomes.failures.items()}
        return [{**outcomes.values, **failed}[at] for at in range(len(terms))]


METHODS: Mapping[str, type] = {"score": Score, "likelihood_ratio": LikelihoodRatio}


@attrs.frozen(eq=False, repr=False)
class Screen:
    """What a screen found; inside a fit, `fit.details["screen"]`."""

    table: pd.DataFrame
    """By predictor: df, statistic, z, p_value, adjusted_p, selected, and any failure."""
    formula: str
    """With a curve for each selected predictor."""
    selected: Sequence[str]
    method: str
    asked: Mapping[str, Any] = attrs.field(factory=dict)
    """The arguments of `fit` with which a fold repeats the screen."""

    def sections(self) -> Sequence[Section]:
        rows = [
            [str(name), "yes" if row["selected"] else "no"]
            + [number(row[key], 3) for key in ("df", "statistic", "adjusted_p")]
            for name, row in self.table.iterrows()
        ]
        title = f"Screen for nonlinearity ({self.method.replace('_', ' ')})"
        return [Section(title, ["", "selected", "df", "statistic", "adjusted p"], rows, 2)]

    def notes(self) -> Sequence[str]:
        if self.table.empty:
            return ["No predictor could be screened: none is a straight numeric main effect."]
        failed = self.table["failure"][self.table["failure"] != ""]
        return [f"'{name}' could not be screened. {why}" for name, why in failed.items()]

    def __repr__(self) -> str:
        return "\n".join([self.sections()[0].text(), f"Formula: {self.formula}", *self.notes()])


def _screen(design: Design, name: str, method: Method) -> Screen:
    """The null model is fitted by maximum likelihood, without penalty or tuning."""
    spec = design.model.spec
    engine = choose_approximation(spec.approximation, design.kind)[1]
    approximation = spec.approximation if "likelihood-ratio" in engine.inference else None
    spec = attrs.evolve(
        spec, method="ml", approximation=approximation, penalty=None, options={}, se=True
    )
    base = attrs.evolve(design, model=Model.of(spec))
    if any(term.procedure for term in design.model.terms) or design.model.penalty:
        base = _extended(base, [])
    terms = {key: method.term(text) for key, text in candidates(base, method.predictors).items()}
    with single_threaded_blas():
        rows = method.test(_null_fit(base), list(terms.values())) if terms else []
    index = pd.Index(list(terms), name="predictor")
    table = pd.DataFrame(rows, index, COLUMNS, dtype=float)
    table["selected"] = table["adjusted_p"] <= method.level
    table["failure"] = [row.get("failure", "") for row in rows]
    if failed := index[table["failure"] != ""].tolist():
        message = f"{quoted(failed)} could not be screened. {table.at[failed[0], 'failure']}"
        warnings.warn(message, LongmixWarning, stacklevel=3)
    selected = index[table["selected"]].tolist()
    return Screen(table, " + ".join([spec.formula, *map(terms.get, selected)]), selected, name)  # type: ignore[list-item]


def screen_nonlinearity(fit: Fit, method: str = "score", **options: Any) -> Screen:
    """Test each numeric main effect for a bend, at a family-wise level.

    Args:
        fit: the model with straight lines.
        method: "score" needs one fit; "likelihood_ratio" one for each predictor, but it also takes
            crossed groupings.
        options: `predictors` (by default all with five or more values), `spline` ("restricted" or
            "pspline"), `knots` and `level`; for scores `resamples` and `seed`; for likelihood
            ratios `n_jobs` and `progress`.
    """
    require_rows(fit, "The screen")
    name, settings = chosen("method", method, METHODS)
    return _screen(fit.design, name, registry.create(settings, name, (), options))


@attrs.frozen
class _Repeated(Selector):
    formula: str
    name: str
    method: Method

    def select(self, spec: Spec, data: pd.DataFrame) -> Spec:
        design = build(Model.of(attrs.evolve(spec, formula=self.formula)), data)
        return attrs.evolve(spec, formula=_screen(design, self.name, self.method).formula)


@attrs.frozen
class Screening:
    """The procedure behind `fit(screen=)`. The fit's own formula is the selected one."""

    order: ClassVar[int] = 10

    def __call__(self, design: Design, proceed: Callable[[Design], Fit], /) -> Fit:
        spec = design.model.spec
        given, options = spec.options["screen"], dict(spec.options)
        del options["screen"]
        if given is False:
            return proceed(design.with_spec(options=options))
        name, method = chosen("screen", "score" if given is True else given, METHODS)
        found = _screen(design, name, method)
        if found.selected:
            design = build(Model.of(attrs.evolve(spec, formula=found.formula)), design.table)
        repeated = {**options, "screen": _Repeated(spec.formula, name, method)}
        fit = proceed(design.with_spec(options=repeated))
        found = attrs.evolve(found, asked={"formula": spec.formula, "screen": given})
        details = {"screen": found, **fit.details}
        fit = attrs.evolve(fit, design=fit.design.with_spec(options=options), details=details)
        return fit.without_errors(fit.withheld or WITHHELD) if found.selected else fit
