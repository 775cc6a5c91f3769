"""A fit that answers from the numbers in its file."""

import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import archive, prediction
from longmix._gaussian.solution import degrees_of_freedom
from longmix.design import Design
from longmix.errors import LongmixError
from longmix.interfaces import Solution
from longmix.parameters import Floats, root_of
from longmix.results._fit import Fit
from longmix.results._summary import Section, Summary, tests
from longmix.solver import Posterior, Solver


class SavedDetail(types.SimpleNamespace):
    """What a procedure found: its part of the summary, and those of its fields that are data."""

    def sections(self) -> Sequence[Section]:
        return [Section(**section) for section in self.summary_sections]

    def notes(self) -> Sequence[str]:
        return list(self.summary_notes)


@attrs.define(eq=False, slots=False, kw_only=True)
class SavedSolution(Solution):
    """Its `solver` and `theta` are withheld where the file has no rows."""

    design: Design
    saved: Mapping[str, Any]

    @classmethod
    def of(cls, design: Design, saved: Mapping[str, Any]) -> SavedSolution:
        own, solver, theta = saved["solution"], archive.WITHHELD, archive.WITHHELD
        if archive.has_rows(design):
            solver, theta = (
                Solver(design, residual=saved["estimates"]["family"] is None),
                own["theta"],
            )
        return (cls if own["satterthwaite"] is None else _Linear)(
            solver=solver,
            theta=theta,
            coef=saved["estimates"]["coef"][: design.basis.rank],
            loglik=own["loglik"],
            likelihood=own["likelihood"],
            family_parameters=own["family_parameters"],
            default_df=own["default_df"],
            design=design,
            saved=saved,
        )

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    @functools.cached_property
    def predictor(self) -> prediction.Predictor:
        estimates = prediction.unpack_estimates(self.saved["estimates"])
        packed = self.saved["uncertainty"]
        uncertainty = packed and prediction.unpack_uncertainty(packed, estimates)
        df = getattr(self, "satterthwaite", None)
        rows = self.saved.get("rows")
        return prediction.Predictor(self.design, estimates, lambda: uncertainty, df, rows=rows)

    def vcov(self) -> Floats:
        return self.saved["solution"]["vcov"].copy()

    def theta_vcov(self) -> Floats:
        return self.saved["solution"]["theta_vcov"] if archive.has_rows(self.design) else self.theta

    def posterior(self) -> Posterior:
        solver, estimates = self.solver, self.predictor.estimates
        arrange, evidence = solver.arrange, self.predictor.evidence
        found = prediction.Estimates.of(self, estimates.coef[len(self.coef) :])
        if not estimates.matches(found, 1e-8):
            raise LongmixError(
                "This longmix lays out the model's parameters differently from the one that saved "
                "it. Use predict(), with terms=True for each term's part, or fit the model again."
            )
        curvature = None if estimates.linear else arrange(1 / evidence.spread())
        root = root_of(np.nan_to_num(self.vcov()))
        columns = [self.design.fixed.columns[j] for j in self.design.basis.kept]
        uncertainty = functools.partial(solver.combine, columns, root)
        factor = solver.factor(self.theta, curvature)
        return Posterior(solver, factor, arrange(evidence.solved), uncertainty)

    def whitened_residuals(self) -> Floats:
        if self.predictor.estimates.linear and self.saved["whitened_residuals"] is None:
            posterior, solver = self.posterior(), self.solver
            residuals = self.design.response.values - self.design.without_latent(self.coef)
            return solver.whiten(posterior.factor.theta, residuals)
        residuals = self.saved["whitened_residuals"]
        return np.asarray(archive.WITHHELD if residuals is None else residuals)

    @property
    def sigma(self) -> float:
        return self.saved["solution"]["sigma"]

    @property
    def n_parameters(self) -> int:
        return self.saved["solution"]["n_parameters"]

    @property
    def coef_df(self) -> float:
        return self.saved["solution"]["coef_df"]

    def family_errors(self) -> Mapping[str, float]:
        return self.saved["solution"]["family_errors"]

    def arguments(self, design: Design) -> dict[str, Any]:
        return self.predictor.estimates.arguments_on(design)


class _Linear(SavedSolution):
    def satterthwaite(self, contrasts: Floats) -> tuple[Floats, Floats]:
        return degrees_of_freedom(contrasts, **self.saved["solution"]["satterthwaite"])


class SavedFit(Fit):
    """One saved without rows, or whose estimates its engine alone does not give."""

    solution: SavedSolution

    @functools.cached_property
    def predictor(self) -> prediction.Predictor:
        return self.solution.predictor

    @property
    def route(self) -> str:
        return self.solution.saved["route"]

    @property
    def singular(self) -> bool:
        return self.solution.saved["singular"]

    @functools.cached_property
    def _components(self) -> pd.DataFrame:
        return self.solution.saved["variance_components"]

    @functools.cached_property
    def warnings(self) -> list[str]:
        return list(self.solution.saved["warnings"])

    def summary(self, df: str | None = None, level: float = 0.95) -> Summary:
        own = self.solution.saved["summary"]
        sections = [*tests(self, df, level), *(Section(**section) for section in own["sections"])]
        return Summary(own["title"], own["facts"], sections, own["notes"])
