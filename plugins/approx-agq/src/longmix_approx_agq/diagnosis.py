"""How far an approximation is from the exact likelihood, on the data at hand."""

import textwrap

import attrs
import numpy as np
import pandas as pd

from longmix.errors import LongmixError, counted, printable
from longmix.optimize import descend
from longmix.parameters import Floats
from longmix.results import Fit, Section, estimate, number
from longmix.solver import single_threaded_blas
from longmix_approx_agq.quadrature import AGQ, Adaptive
from longmix_approx_agq.sampling import Sampler
from longmix_approx_laplace import GeneralizedSolution, Marginal, Nothing, alternative

MATTERS = 0.25  # a shift of an estimate, in its standard errors
STEP = 1e-4
WORK = 2_000_000  # rows times draws, by default


@attrs.frozen(eq=False, repr=False)
class Diagnosis:
    """Print it, or read its parts."""

    method: str
    """How the exact likelihood was found."""
    loglik: float
    """The exact log-likelihood at the fit's estimates."""
    error: float
    """The fit's log-likelihood less that; NaN where the fit has none."""
    error_se: float
    """The Monte Carlo standard error of both; 0 for quadrature."""
    estimates: pd.DataFrame
    """For each parameter: `estimate`; `corrected`, by the exact likelihood; `shift`, in SEs."""
    adequate: bool
    """Whether every shift is under a quarter of a standard error."""
    advice: str

    def __repr__(self) -> str:
        noise = f" (Monte Carlo SE {self.error_se:.2g})" if self.error_se else ""
        error = "" if np.isnan(self.error) else f"; the fit's is off by {self.error:+.3f}"
        head = f"By {self.method}, the log-likelihood here is {self.loglik:.3f}{noise}{error}."
        rows = [
            [str(name), number(value), number(corrected), number(shift, 2)]
            for name, value, corrected, shift in self.estimates.itertuples()
        ]
        table = Section("Estimates", ["", "estimate", "corrected", "shift in SEs"], rows).text()
        top, bottom = (textwrap.fill(printable(text), 100) for text in (head, self.advice))
        return f"{top}\n\n{table}\n\n{bottom}"


def parameters(fit: Fit) -> pd.DataFrame:
    """Every parameter's estimate and standard error, by name."""
    components, errors = fit.variance_components, fit.solution.family_errors()
    names = components["parameter"] + " of " + components["term"]
    repeated = names.duplicated(keep=False)
    names = names.mask(repeated, names + " in " + components["group"])
    family = fit.family_parameters
    parts = [
        pd.DataFrame({"estimate": fit.coef, "se": fit.se}),
        components[["estimate", "se"]].set_axis(names),
        pd.DataFrame({"estimate": family, "se": {name: errors.get(name) for name in family}}),
    ]
    return pd.concat([part.astype(float) for part in parts if len(part)])


def _values(fit: Fit, model: Marginal, x: Floats) -> Floats:
    """The rows of `parameters` at other coordinates."""
    coef = np.full(len(fit.design.fixed.names), np.nan)
    coef[fit.design.basis.kept] = model.transform @ x[model.beta]
    components = [row.estimate for row in model.covariance.report(model.split(x)[1])]
    return np.concatenate([coef, components, [*model.conditional.entries(x[model.phi]).values()]])


def _by_quadrature(model: Marginal, x: Floats) -> tuple[str, float, float, Floats]:
    """The method, the log-likelihood at x, its Monte Carlo error, and the exact optimum."""
    if (start := model.evaluate(x)) is None:
        raise LongmixError("The latent terms have no mode at these estimates. Fit again.")
    best = descend(model, start).point
    while model.refine(best):
        best = descend(model, model.evaluate(best.x) or best).point
    method = "the closed form"
    if isinstance(model, Adaptive):
        method = f"quadrature with {counted(model.nodes, 'node')}"
    return method, -start.value / 2, 0.0, best.x


def _by_sampling(
    solution: GeneralizedSolution, draws: int, seed: int
) -> tuple[str, float, float, Floats]:
    """The same, where the optimum is one Newton step away."""
    sampler = Sampler(Marginal(solution.model.design, solution.solver), draws, seed)
    x, vcov = solution.point.x, solution.coordinate_vcov
    here = sampler.at(x)
    moved = (sampler.at(x + STEP * step, here).loglik for step in np.eye(len(x)))
    gradient = (np.fromiter(moved, float) - here.loglik) / STEP
    # A forward difference errs by half its step times the curvature.
    gradient += STEP / 2 * np.linalg.pinv(np.nan_to_num(vcov)).diagonal()
    method = f"importance sampling with {counted(draws, 'draw')}"
    return method, here.loglik, here.se, x + np.nan_to_num(vcov) @ gradient


def diagnose_approximation(fit: Fit, *, draws: int | None = None, seed: int = 0) -> Diagnosis:
    """By more nodes where quadrature applies, and otherwise by importance sampling.

    Args:
        fit: if it has a penalty, its nonzero coefficients are refitted without one.
        draws: for importance sampling; by default from 400 to 4,000, fewer on more rows.
        seed: of those draws.
    """
    if not isinstance(fit, Fit):
        raise LongmixError("diagnose_approximation takes a fit. Pass the result of longmix.fit.")
    if draws is not None and not (isinstance(draws, int) and 20 <= draws <= 1_000_000):
        raise LongmixError(f"draws={draws!r} is not valid. Give a count from 20 to 1,000,000.")
    solution, design = fit.solution, fit.design
    if fit.approximation == "exact":
        table = (
            parameters(fit).assign(corrected=lambda t: t["estimate"], shift=0.0).drop(columns="se")
        )
        advice = "Nothing is approximated."
        return Diagnosis("the closed form", fit.loglik, 0.0, 0.0, table, True, advice)
    if design.model.penalty is not None or not design.model.spec.se:
        return _of_selected(fit, draws, seed)
    by_row = design.model.family.inseparable(design.kind) is None
    if not (isinstance(solution, GeneralizedSolution) and by_row):
        raise LongmixError(
            f"diagnose_approximation cannot judge this fit by '{fit.approximation}': it works on "
            "the density of each row given the latent terms. Read the summary's account of the "
            "likelihood instead."
        )
    quadrature = design.kind.refusal(AGQ()) is None
    with single_threaded_blas():
        try:
            model = AGQ().objective(design, solution.solver) if quadrature else None
        except LongmixError:  # too many random effects
            model, quadrature = None, False
        if model is not None:
            method, loglik, noise, x = _by_quadrature(model, solution.point.x)
        else:
            draws = draws or int(np.clip(WORK // design.n_obs, 400, 4_000))
            method, loglik, noise, x = _by_sampling(solution, draws, seed)
    table = parameters(fit).assign(corrected=_values(fit, solution.model, x))
    table["shift"] = (table["corrected"] - table["estimate"]) / table.pop("se")
    sizes = table["shift"].abs().fillna(0)
    adequate = bool(sizes.max() < MATTERS)
    advice = (
        f"'{fit.approximation}' is adequate: no estimate moves by {MATTERS} standard errors."
        if adequate
        else f"'{sizes.idxmax()}' moves by {sizes.max():.2f} standard errors. "
        + _remedy(fit, solution, quadrature)
    )
    return Diagnosis(method, loglik, fit.loglik - loglik, noise, table, adequate, advice)


def _of_selected(fit: Fit, draws: int | None, seed: int) -> Diagnosis:
    """A shift is measured in standard errors, so the model is fitted again with them."""
    design, columns = fit.design, np.flatnonzero(fit.coef.fillna(0)).tolist()
    if len(columns) + fit.solution.n_parameters >= design.n_obs:
        raise LongmixError(
            f"{counted(len(columns), 'coefficient')} are too many to refit without the penalty, as "
            "diagnose_approximation must. Use compare_approximations with the same penalty."
        )
    spec = attrs.evolve(design.model.spec, penalty=None, se=True)
    plain = attrs.evolve(design, model=attrs.evolve(design.model, spec=spec, penalty=None))
    refit = estimate(plain.restricted(columns), fit.approximation, fit.engine)
    found = diagnose_approximation(refit, draws=draws, seed=seed)
    scope = " This is for the nonzero coefficients, refitted without the penalty."
    return attrs.evolve(found, advice=found.advice + scope * (design.model.penalty is not None))


def _remedy(fit: Fit, solution: GeneralizedSolution, quadrature: bool) -> str:
    if isinstance(solution.model.latent, Nothing):
        return "Use approximation='laplace', which is exact without latent terms."
    if quadrature:
        return "Use approximation='agq', which takes as many nodes as it needs."
    tried, other = fit.replaced or type(solution.model) is Marginal, alternative(solution.model)
    first = "" if tried else "Try approximation='laplace'. "
    second = "" if fit.approximation == "variational" else f"compare with {other}, "
    return (
        f"{first}Quadrature cannot fit this model: report the corrected values beside the "
        f"estimates, {second}or keep the random effects of one grouping and use "
        "approximation='agq'."
    )
