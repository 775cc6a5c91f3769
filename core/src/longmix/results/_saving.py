"""Writing a fit to a file, and reading it back.

The file holds what the estimates mean. The engine's coordinates are in it only as a shortcut: they
are used if they still give those estimates.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from longmix import archive, prediction, registry
from longmix._gaussian.solution import GaussianSolution
from longmix.design import Design
from longmix.errors import LongmixError, LongmixWarning, listing
from longmix.interfaces import Approximation, Detail, Solution
from longmix.optimize import minimize
from longmix.results._estimate import procedures
from longmix.results._fit import Fit
from longmix.results._saved import SavedDetail, SavedFit, SavedSolution
from longmix.results._summary import tests
from longmix.solver import single_threaded_blas
from longmix.spec import is_linear

VERSION = 1
SAME, REFITTED = 1e-7, 1e-5  # relative differences from the saved estimates


def save(fit: Fit, path: Any, data: bool) -> None:
    if not isinstance(data, bool):
        raise LongmixError("data= says whether to save the fitted rows. Give True or False.")
    if data and not archive.has_rows(fit.design):
        raise LongmixError("This fit was loaded without its rows. Save it with data=False.")
    content = {
        "design": archive.pack_design(fit.design, rows=data),
        "approximation": archive.pack_plugin(fit.engine, "approximation", fit.approximation),
        "converged": fit.converged,
        "iterations": fit.iterations,
        "coordinates": fit.coordinates,
        "withheld": fit.withheld,
        "replaced": fit.replaced,
        "details": {name: _pack_detail(detail, data) for name, detail in fit.details.items()},
        "kept": {**fit.solution.history(), **(fit.kept if data else _kept(fit))},
        **_numbers(fit),
    }
    if not data:
        content["whitened_residuals"] = content["rows"] = None
    archive.write(path, "fit", content, plugins=fit.versions, version=VERSION)


def _kept(fit: Fit) -> dict[str, Any]:
    """What plugins need in order to answer without the rows."""
    if not archive.has_rows(fit.design):
        return dict(fit.kept)
    kept = {}
    for name in registry.names("keep"):
        with contextlib.suppress(LongmixError):  # it does not apply to this fit
            kept[name] = registry.get("keep", name)(fit)
    return kept


def _numbers(fit: Fit) -> dict[str, Any]:
    solution, predictor, design = fit.solution, fit.predictor, fit.design
    if isinstance(solution, SavedSolution):
        return {key: solution.saved.get(key) for key in _NUMBERS}
    se, summary, uncertainty = design.model.spec.se, fit.summary(), predictor.uncertainty()
    recomputed = [section.title for section in tests(fit, None, 0.95)]
    sections = [attrs.asdict(s) for s in summary.sections if s.title not in recomputed]
    satterthwaite = None
    if se and isinstance(solution, GaussianSolution):
        satterthwaite = {"root": solution.root, "sensitivity": solution.sensitivity}
    # Unlike a mode, the mean of the latent terms does not follow from the estimates alone.
    own_rows = not is_linear(design.model.family) and (
        procedures(design.model) or design.response.bounded.any()
    )
    evidence = predictor.evidence if own_rows else None
    own_residuals = own_rows and (procedures(design.model) or predictor.estimates.linear)
    return {
        "estimates": prediction.pack_estimates(predictor.estimates, design),
        "uncertainty": uncertainty and prediction.pack_uncertainty(uncertainty, design),
        "solution": {
            "loglik": solution.loglik,
            "likelihood": solution.likelihood,
            "vcov": solution.vcov() if se else np.full((len(solution.coef),) * 2, np.nan),
            "default_df": solution.default_df,
            "satterthwaite": satterthwaite,
            "sigma": fit.sigma,
            "family_parameters": fit.family_parameters,
            "family_errors": dict(solution.family_errors()) if se else {},
            "n_parameters": solution.n_parameters,
            "coef_df": solution.coef_df,
            "theta": solution.theta,
            "theta_vcov": solution.theta_vcov() if se else None,
        },
        "variance_components": fit.variance_components,
        "route": fit.route,
        "singular": fit.singular,
        "warnings": fit.warnings,
        "summary": attrs.asdict(summary, recurse=False) | {"sections": sections},
        "whitened_residuals": solution.whitened_residuals() if own_residuals else None,
        "rows": evidence and {"solved": evidence.solved, "noise": evidence.noise()},
    }


_NUMBERS = (
    *("estimates", "uncertainty", "solution", "variance_components", "route", "singular"),
    *("warnings", "summary", "whitened_residuals", "rows"),
)


def _pack_detail(detail: Detail, data: bool) -> dict[str, Any]:
    """Its fields may be by row or by subject, so they go with the data."""
    names = attrs.fields_dict(kind) if attrs.has(kind := type(detail)) else vars(detail)
    fields = {name: getattr(detail, name) for name in names if data and not name.startswith("_")}
    return {name: value for name, value in fields.items() if archive.storable(value)} | {
        "summary_sections": [attrs.asdict(section) for section in detail.sections()],
        "summary_notes": list(detail.notes()),
    }


def restore(file: archive.Archive) -> Fit:
    fit = _restore(file)
    str(fit.summary())  # so that parts which do not agree show now, as damage
    return fit


def _restore(file: archive.Archive) -> Fit:
    file.require(VERSION)
    saved = file.content
    design = archive.unpack_design(saved["design"])
    details: Any = {key: SavedDetail(**own) for key, own in saved["details"].items()}
    shared: dict[str, Any] = {
        "approximation": saved["approximation"]["plugin"].partition(".")[2],
        "engine": archive.unpack_plugin(saved["approximation"]),
        **{key: saved[key] for key in ("converged", "iterations", "withheld", "kept")},
        **{"details": details, "made_with": file.plugins, "replaced": saved.get("replaced", "")},
    }
    estimates = prediction.unpack_estimates(saved["estimates"])
    if archive.has_rows(design) and design.model.penalty is None:
        with single_threaded_blas():
            for solution, x, tolerance in _candidates(design, shared["engine"], saved):
                fit, loglik = (
                    Fit(design, solution, coordinates=x, **shared),
                    saved["solution"]["loglik"],
                )
                if np.isclose(fit.loglik, loglik, 1e-10, 100 * tolerance, equal_nan=True) and (
                    estimates.matches(fit.predictor.estimates, tolerance)
                ):
                    _keep_errors(fit, saved, estimates)
                    return fit
        if not procedures(design.model):
            made_with = listing((f"{key} {own}" for key, own in file.plugins.items()), 10)
            warnings.warn(
                "This installation fits the model differently from the one that saved it "
                f"({made_with}). The saved estimates are kept, and summarize and predict as "
                "before. For profiles and other work on the likelihood, fit the model again.",
                LongmixWarning,
                stacklevel=4,
            )
    return SavedFit(
        design, SavedSolution.of(design, saved), coordinates=saved["coordinates"], **shared
    )


def _keep_errors(fit: Fit, saved: Mapping[str, Any], estimates: prediction.Estimates) -> None:
    """A Hessian by differences varies in its last digits with the path to the optimum. Where the
    coordinates are the saved ones, so are the standard errors.
    """
    own = saved["solution"]
    if fit.design.model.spec.se and np.array_equal(fit.solution.theta, own["theta"]):
        vars(fit.solution).update(
            vcov=functools.partial(np.array, own["vcov"]),
            theta_vcov=functools.partial(np.array, own["theta_vcov"]),
            family_errors=functools.partial(dict, own["family_errors"]),
        )
        uncertainty = prediction.unpack_uncertainty(saved["uncertainty"], estimates)
        vars(fit)["predictor"] = attrs.evolve(
            fit.predictor, estimates=estimates, uncertainty=lambda: uncertainty
        )


def _candidates(
    design: Design, engine: Approximation, saved: Mapping[str, Any]
) -> Iterator[tuple[Solution, Any, float]]:
    """The solution at the saved coordinates, then a new fit; with how close each must come."""
    objective, x = engine.objective(design), np.asarray(saved["coordinates"], float)
    if x.shape == next(objective.starts()).shape and (point := objective.evaluate(x)):
        yield objective.solution(point), x, SAME
    objective = engine.objective(design)
    point = minimize(objective, design.model.spec.max_iterations).point
    yield objective.solution(point), point.x, REFITTED


@registry.hookimpl
def longmix_register(registry: registry.Registrar) -> None:
    registry.add("fit", restore, kind="result")
