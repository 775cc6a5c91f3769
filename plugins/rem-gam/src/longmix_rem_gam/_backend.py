"""The gam backend."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix.results import Section, number, p_text
from longmix_rem import Backend, Effect, Estimate, EventDesign
from longmix_rem_clogit import ConditionalLogit, LinearEstimate, LinearFit, Maximum, fit_linear
from longmix_rem_gam._likelihood import MixedLikelihood
from longmix_rem_gam._smoothness import choose_smoothness
from longmix_rem_gam._terms import Smooth, require_variation
from longmix_smooths import SplineBasis, curve_test, shrunken_test

MAX_COEFFICIENTS = 10_000
WIDEST = 5.0  # an SD of log rates
METHODS = {"gcv": "GCV", "gcv.cp": "GCV", "reml": "REML"}


@attrs.frozen(eq=False)
class Part:
    """One fitted term: a spline with its covariance, or levels with their variances."""

    coef: Floats
    covariance: Floats
    smooth: Smooth | None = None
    levels: pd.Index | None = None

    def scores(self, effect: Effect) -> Floats:
        if self.smooth:
            return self.coef @ self.smooth.columns(effect)
        return np.append(self.coef, 0)[effect.places(self.levels)]

    def curve(self, effect: Effect, at: Mapping[str, Any]) -> pd.DataFrame:
        if self.smooth:
            points, columns = self.smooth.grid(effect, at)
            variance = np.einsum("ij,ij->i", columns @ self.covariance, columns)
            return points.assign(estimate=columns @ self.coef, se=np.sqrt(np.maximum(variance, 0)))
        labels = pd.Categorical(self.levels)
        table = pd.DataFrame(
            {effect.name: labels, "estimate": self.coef, "se": self.covariance**0.5}
        )
        if effect.name in at:
            table = table[labels.isin(np.ravel(at[effect.name]))].reset_index(drop=True)
        return table


@attrs.frozen(eq=False, kw_only=True)
class AdditiveEstimate(LinearEstimate):
    parts: Mapping[str, Part]
    method: str

    def fault(self) -> str | None:
        """How the choice of the smoothness has failed, if it has."""
        if not self.converged:
            return f"{self.method} did not converge"
        table = pd.DataFrame(self.smooths)
        if self.method == "GCV" and len(wide := table.index[table["sd"] > WIDEST]):
            return (
                f"GCV has hardly penalized {quoted(wide)}, as where some levels are never an event"
            )
        return None

    def scores(self, design: EventDesign) -> Floats:
        total = super().scores(design)
        for effect in design.effects:
            total += self.parts[effect.term.label].scores(effect)
        return total

    def basis(self, design: EventDesign) -> Mapping[str, Sequence[Floats]]:
        smooths = {
            effect.term.label: list(smooth.columns(effect))
            for effect in design.effects
            if (smooth := self.parts[effect.term.label].smooth)
        }
        return {**super().basis(design), **smooths}

    def curves(self, design: EventDesign) -> Sequence[str]:
        return list(self.parts)

    def curve(self, design: EventDesign, term: str, at: Mapping[str, Any]) -> pd.DataFrame:
        effect = next(effect for effect in design.effects if effect.term.label == term)
        return self.parts[term].curve(effect, at)

    def sections(self) -> Sequence[Section]:
        table = pd.DataFrame(self.smooths)
        rows = [
            [
                str(row.Index),
                f"{row.edf:.2f}",
                number(row.statistic),
                p_text(row.p_value),
                number(row.sd),
            ]
            for row in table.itertuples()
        ]
        title = f"Smooth and random terms (by {self.method}; approximate tests)"
        return [Section(title, ["", "edf", "statistic", "p", "sd"], rows)]

    def state(self) -> Mapping[str, Any]:
        parts = {
            label: attrs.asdict(part, recurse=False)
            | {"smooth": part.smooth and part.smooth.basis.state()}
            for label, part in self.parts.items()
        }
        return {"parts": parts, "method": self.method}


@attrs.frozen
class Additive(Backend):
    """Linear, smooth and random terms, by the penalized conditional likelihood.

    Args:
        k: the B-splines of each margin, unless its term says otherwise: 10, or 5 in tvnl.
        gam_method: "GCV" or "REML", which chooses the smoothness and the random effects' SDs.
            By default GCV, unless it fails; REML then takes its place, with a warning.
    """

    title: ClassVar[str] = "Relational event model, additive"
    effects: ClassVar[tuple[str, ...]] = ("tv", "nl", "tvnl", "re")

    k: int | None = attrs.field(default=None)
    gam_method: str | None = attrs.field(default=None)

    @k.validator
    def _check_k(self, _: Any, k: Any) -> None:
        if k is not None and (not isinstance(k, int | np.integer) or k < 4):
            raise LongmixError(f"k={k!r} must be a whole number from 4")

    @gam_method.validator
    def _check_method(self, _: Any, method: Any) -> None:
        if method is not None and str(method).lower() not in METHODS:
            raise LongmixError(f"gam_method={method!r} must be 'GCV' or 'REML'")

    def fit(self, design: EventDesign) -> Estimate:
        if not design.formula.effects:
            return ConditionalLogit().fit(design)
        model = _Model(design, self.k)
        estimate = model.fit(METHODS[(self.gam_method or "GCV").lower()])
        if not (fault := estimate.fault()):
            return estimate
        if self.gam_method is None and not (other := model.fit("REML")).fault():
            estimate, message = other, f"Fitted with gam_method='REML', because {fault}."
        elif estimate.converged:
            message = (
                f"{fault}, so its SD and those levels' values mean little. Use gam_method='REML'."
            )
        else:
            message = f"{fault}. Try a smaller k, or the other gam_method."
        return attrs.evolve(estimate, warnings=(*estimate.warnings, message))

    def restore(self, state: Mapping[str, Any], **common: Any) -> Estimate:
        if not state:
            return ConditionalLogit().restore(state, **common)
        parts = {
            label: Part(
                **own | {"smooth": own["smooth"] and Smooth(SplineBasis.restore(own["smooth"]))}
            )
            for label, own in state["parts"].items()
        }
        return AdditiveEstimate(**common, parts=parts, method=state["method"])


class _Model:
    """The coefficients are the estimable free ones, the penalized splines', then all levels."""

    free: LinearFit

    def __init__(self, design: EventDesign, k: int | None) -> None:
        self.design, effects = design, {effect.term.label: effect for effect in design.effects}
        for effect in effects.values():
            require_variation(effect, design.strata)
        self.levels = {
            label: effect.values.labelled()[1]
            for label, effect in effects.items()
            if effect.term.kind == "re"
        }
        if sum(map(len, self.levels.values())) > MAX_COEFFICIENTS:
            raise LongmixError(
                f"{quoted(self.levels)} have over {MAX_COEFFICIENTS:,} levels in all, which is the "
                "limit. Merge rare levels, or use degree statistics for the actors' activity."
            )
        self.smooths = {
            label: Smooth.learn(effect, k)
            for label, effect in effects.items()
            if label not in self.levels
        }
        splines = {label: own.columns(effects[label]) for label, own in self.smooths.items()}
        self.names, columns = list(design.names), design.columns
        for label, smooth in self.smooths.items():
            self.names += [label] * smooth.free
            columns += list(splines[label][: smooth.free])
        self.free = fit_linear(design.strata, columns, self.names)
        if self.free.separating:
            raise LongmixError(
                f"Separation by {quoted({self.names[j] for j in self.free.separating})}: along it "
                "no control ever outranks its event, so no smoothness can be chosen. Draw more "
                "controls, or remove the term."
            )

        # Each term's places among the coefficients; -1 for a free column that was left out.
        place = np.full(len(columns), -1)
        place[self.free.kept] = np.arange(len(self.free.kept))
        columns = [columns[j] for j in self.free.kept]
        self.places, blocks, codes, size = {}, [], [], len(columns)
        for label in (*self.smooths, *self.levels):
            if label in self.smooths:
                diagonals = self.smooths[label].basis.penalties
                columns += list(splines[label][self.smooths[label].free :])
            else:
                diagonals = np.ones((1, len(self.levels[label])))
                codes.append(effects[label].places(self.levels[label]) + size - len(columns))
            own = size + np.arange(diagonals.shape[1])
            self.places[label] = np.append(place[np.array(self.names, object) == label], own)
            blocks += [(own, diagonal) for diagonal in diagonals]
            size += len(own)
        self.penalties = np.zeros((len(blocks), size))
        for row, (own, diagonal) in zip(self.penalties, blocks, strict=True):
            row[own] = diagonal
        self.likelihood = MixedLikelihood(design.strata, columns, codes, size - len(columns))

    def fit(self, method: str) -> AdditiveEstimate:
        dense, size = len(self.likelihood.columns), self.penalties.shape[1]
        start = np.zeros(size)
        start[: len(self.free.kept)] = self.free.maximum.coef
        rehearse = size**3 < 10 * self.design.strata.rows * (dense + 20) ** 2
        found = choose_smoothness(
            self.likelihood, self.penalties, start, method == "REML", rehearse
        )
        return self._estimate(*found, method)

    def _estimate(
        self, found: Maximum, penalties: Floats, converged: bool, method: str
    ) -> AdditiveEstimate:
        covariance, strength = found.covariance(), penalties.sum(axis=0)
        freedom = 1 - covariance.diagonal() * strength
        parts, rows = {}, {}
        for effect in self.design.effects:
            label = effect.term.label
            places, present = self.places[label], self.places[label] >= 0
            coef, edf = found.coef[places] * present, max(freedom[places] @ present, 0.0)
            block = covariance[np.ix_(places, places)] * np.outer(present, present)
            own = places[present]
            statistic, p_value = _test(found, covariance, strength, own)
            if label in self.smooths:
                parts[label], sd = Part(coef, block, self.smooths[label]), np.nan
            else:
                parts[label] = Part(coef, block.diagonal().copy(), levels=self.levels[label])
                sd = strength[own[0]] ** -0.5
            rows[label] = edf, statistic, p_value, sd
        index = pd.Index(self.design.names)
        coef, vcov = self.free.spread(found.coef, covariance, len(index))
        return AdditiveEstimate(
            loglik=found.likelihood.value,
            n_parameters=float(freedom.sum()),
            converged=converged,
            warnings=tuple(self.free.warnings(self.names, len(index))),
            coef=pd.Series(coef, index),
            vcov=pd.DataFrame(vcov, index, index),
            smooths=pd.DataFrame.from_dict(
                rows, "index", columns=["edf", "statistic", "p_value", "sd"]
            ),
            parts=parts,
            method=method,
        )


def _test(
    found: Maximum, covariance: Floats, strength: Floats, own: NDArray[np.int64]
) -> tuple[float, float]:
    """That the coefficients `own` are zero. A curve is weighted by the information about it."""
    coef, block = found.coef[own], covariance[np.ix_(own, own)]
    if (strength[own] > 0).all():
        root = np.sqrt(strength[own])
        return shrunken_test(coef * root, block * np.outer(root, root), np.inf)
    values, vectors = np.linalg.eigh(found.likelihood.information[np.ix_(own, own)])
    columns = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    # The reference df is the term's part of tr(2F - F^2) = tr(1 - (AS)^2), for F = 1 - AS.
    rank = len(own) - strength[own] @ covariance[own] ** 2 @ strength
    return curve_test(columns, coef, block, float(rank), np.inf)
