"""The likelihood-ratio test, and everything that must hold for it to be valid."""

import textwrap
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import special

from longmix import Fit, LongmixError
from longmix.errors import printable, quoted
from longmix.results import estimate
from longmix_inference._checks import check_likelihood, public
from longmix_inference._nesting import covariance_within, mean_within, orthonormal, spans
from longmix_inference._rows import Rows

SLACK = 2e-3  # by which rounding may leave the larger model's deviance above the smaller one's


@attrs.frozen(eq=False, repr=False)
class Comparison:
    statistic: float
    df: int
    p_value: float
    boundary: bool
    """Whether `p_value` is from the even mixture of chi-squares on df - 1 and df."""
    method: str
    """Of the likelihoods that were compared: "reml" or "ml"."""
    models: pd.DataFrame
    """The smaller model, then the larger."""
    notes: list[str]

    def __repr__(self) -> str:
        test = f"Likelihood ratio {self.statistic:.4g} on {self.df} df, p = {self.p_value:.4g}"
        notes = [textwrap.fill(printable(note), 100) for note in self.notes]
        table = self.models.to_string(
            float_format="{:.3f}".format, formatters={"formula": printable}
        )
        return "\n".join([table, "", test, *notes])


@public
def compare(first: Fit, second: Fit) -> Comparison:
    """Test the smaller of two nested fits, given in either order, against the larger."""
    for fit in (first, second):
        _check_likelihood(fit)
    small, large = sorted((first, second), key=_count)
    match = _same_rows(small, large)
    boundary = _family_within(small, large, match)
    _check_same_smooths(small, large, match)
    if (df := _count(large) - _count(small)) == 0:
        raise _not_nested(f"both have {_count(small)} parameters")
    if not mean_within(small.design, large.design, match):
        raise _not_nested(f"the fixed effects of '{small.formula}' are not among the other's")
    if (embedding := covariance_within(small, large, match)) is None:
        raise _not_nested(f"'{large.formula}' cannot give every covariance of '{small.formula}'")

    notes, same_mean = [], small.design.basis.rank == large.design.basis.rank
    if small.method != large.method or (small.method == "reml" and not same_mean):
        reason = "one fit was by ML" if same_mean else "the fixed effects differ"
        notes.append(f"Refitted by ML, because {reason}: REML likelihoods would not be comparable.")
        small, large = _by_ml(small), _by_ml(large)
    statistic = 2 * (_invariant_loglik(large) - _invariant_loglik(small))
    if statistic < -SLACK:
        raise LongmixError(
            f"The larger model, '{large.formula}', has the lower likelihood, so it stopped at a "
            "local optimum or its approximation is too coarse. Simplify it, or use more nodes."
        )
    statistic = max(statistic, 0.0)

    boundary, p_value = boundary or embedding.on_boundary, special.chdtrc(df, statistic)
    if boundary and _processes(large) > max(_processes(small), _residual_slot(large)):
        boundary = False
        notes.append(
            "The smaller model leaves a serial term's parameters undefined, so the chi-square is "
            "approximate, and usually conservative."
        )
    if boundary:
        fewer = special.chdtrc(df - 1, statistic) if df > 1 else 0.0
        p_value = (p_value + fewer) / 2 if statistic >= 1e-6 else 1.0
        notes.append(
            f"The smaller model is on the boundary of the larger, so p is from an even mixture of "
            f"chi-squares on {df - 1} and {df} df. With several variances there it is conservative."
        )
    names = ["formula", "n_parameters", "loglik", "aic", "bic"]
    rows = [[getattr(fit, name) for name in names] for fit in (small, large)]
    models = pd.DataFrame(rows, ["smaller", "larger"], names)
    return Comparison(statistic, df, float(p_value), boundary, large.method, models, notes)


def _count(fit: Fit) -> int:
    return len(fit.solution.coef) + fit.solution.n_parameters


def _check_same_smooths(small: Fit, large: Fit, match: Rows) -> None:
    own, other = (sorted(fit.design.spanning, key=lambda p: p.label) for fit in (small, large))
    if len(own) != len(other) or not all(
        a.loadings.shape == b.loadings.shape
        and a.strengths == b.strengths
        and np.allclose(a.loadings, b.loadings[match], atol=1e-8 * np.abs(a.loadings).max())
        for a, b in zip(own, other, strict=True)
    ):
        raise LongmixError(
            "The fits differ in their smooths, for which the likelihood ratio is far from "
            "chi-square. Read the test of each smooth in the summary."
        )


def _processes(fit: Fit) -> int:
    """How many serial terms have parameters besides their variance."""
    return sum(process.shape.size > 0 for process in fit.solution.solver.covariance.processes)


def _residual_slot(fit: Fit) -> int:
    """1 where a serial term is all the residual, whose variance cannot vanish."""
    return int(fit.solution.solver.residual and fit.solution.solver.covariance.noise is None)


def _not_nested(reason: str) -> LongmixError:
    return LongmixError(
        f"The models are not nested: {reason}. A likelihood-ratio test needs one to be a special "
        "case of the other. Compare their aic or bic, from ML fits if the fixed effects differ."
    )


def _check_likelihood(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise LongmixError(
            f"compare() needs two results of longmix.fit, not a {type(fit).__name__}."
        )
    check_likelihood(fit, "A likelihood-ratio test")
    if len(fit.solution.undetermined()):
        raise LongmixError(
            f"The data cannot determine every parameter of '{fit.formula}', so a test would have "
            "the wrong df. Remove the term that its warning names."
        )


def _same_rows(small: Fit, large: Fit) -> Rows:
    """For each row of the smaller fit, its position in the larger."""
    a, b = small.design, large.design
    labels = [d.used.index[d.used.positions] for d in (a, b)]
    matches = [np.arange(a.n_obs)]
    if not labels[0].equals(labels[1]) and labels[0].is_unique and labels[1].is_unique:
        matches.insert(0, labels[1].get_indexer(labels[0]))
    for match in matches if a.n_obs == b.n_obs else ():
        own, other = (
            [
                d.response.values,
                *d.response.columns.values(),
                np.ones(d.n_obs) if d.weights is None else d.weights,
            ]
            for d in (a, b)
        )
        if match.min() >= 0 and np.array_equal(own, np.array(other)[:, match], equal_nan=True):
            return match
    found = (
        f"{a.n_obs:,} and {b.n_obs:,} rows"
        if a.n_obs != b.n_obs
        else "different rows, responses or weights"
    )
    raise LongmixError(
        f"The fits use {found}, so their likelihoods cannot be compared. Fit both to one table, "
        "after dropping the rows that lack a value in any column of either."
    )


def _family_within(small: Fit, large: Fit, match: Rows) -> bool:
    """Refuses unless the distribution is a special case; then whether it is on the boundary."""
    a, b = small.design.model, large.design.model
    names = a.family_name, b.family_name
    if (place := b.family.contains(a.family)) is None:
        raise _not_nested(
            f"one is {names[0]} ({a.family.link}), the other {names[1]} ({b.family.link})"
        )
    alike = small.engine == large.engine or (small.engine.exact and large.engine.exact)
    if not alike and small.design.groupings and large.design.groupings:
        raise LongmixError(
            f"The fits use different approximations ({small.engine} and {large.engine}), whose "
            "errors would enter the test. Fit both with the same one."
        )
    own, other = small.design.predictors, large.design.predictors
    # Without a formula, a predictor is a constant if the family has a parameter in its place.
    constant = _constants(large)
    for name, matrix in own.items() if not small.solution.solver.residual else ():
        within = np.full((small.n_obs, 1), small.n_obs**-0.5) if name in constant else None
        within = orthonormal(other[name])[match] if name in other else within
        if within is None or not spans(within, matrix.array()):
            raise _not_nested(f"the larger one's {name}= lacks a term of the smaller one's")
    added = other.keys() - own.keys() - _constants(small)
    undefined = [name for name in added if len(other[name].names) > 1]
    if a.family != b.family and place == "inside":
        added, undefined = set(), []
    if undefined:
        raise LongmixError(
            f"The smaller model leaves the coefficients of {quoted(undefined)} undefined, so the "
            "test has no known distribution. Test it with the formula '~ 1' first."
        )
    return bool(added) or place == "boundary"


def _constants(fit: Fit) -> set[str]:
    family, response = fit.design.model.family, fit.design.response
    declared = family.parameters(response)
    return {name for name in family.predictors if family.predictor(name, response)[0] in declared}


def _by_ml(fit: Fit) -> Fit:
    if fit.method == "ml":
        return fit
    model = fit.design.model
    model = attrs.evolve(model, method="ml", spec=attrs.evolve(model.spec, method="ml"))
    refitted = estimate(attrs.evolve(fit.design, model=model), fit.approximation, fit.engine)
    _check_likelihood(refitted)
    return refitted


def _invariant_loglik(fit: Fit) -> float:
    """The restricted likelihood depends on the coding of the fixed effects through det X'X."""
    basis = fit.design.basis
    pivots = np.abs(basis.triangle[:, basis.kept].diagonal())
    return fit.loglik + float(np.log(pivots).sum()) * (fit.method == "reml")
