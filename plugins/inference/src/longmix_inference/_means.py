"""Estimated marginal means and slopes, and contrasts among them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from longmix import Fit, LongmixError, registry
from longmix.errors import check_share, counted, listing, quoted
from longmix.links import LINKS
from longmix.parameters import Floats
from longmix.results import wald
from longmix_inference._checks import check_choice, check_rows, check_variable, public
from longmix_inference._grid import Grid, further_predictors, model_rows
from longmix_inference._multiplicity import ADJUSTMENTS, adjust_family, adjustment_note
from longmix_inference._noted import Noted
from longmix_inference._scales import is_plain
from longmix_inference._uncertainty import Uncertainty, estimable
from longmix_inference._variables import (
    as_names,
    check_at,
    held_note,
    mean_variables,
    position,
    setting,
)

STEP = 1e-4  # of a covariate's SD, for slopes
CANCELLED = 1e-9  # of the terms of a sum: what is left of them may be rounding
MAX_CONTRASTS = 5_000


@attrs.frozen(eq=False)
class Estimates:
    """Functions of the coefficients. Gradients are in those of all columns, then of smooths, and
    then, for a mean with further parameters, along the predictor's moves.
    """

    values: Floats
    gradients: Floats
    of_link: bool = True
    """An intercept that is held at 0 is constant in the link. In a mean it stands for others."""

    def weights(self, fit: Fit) -> Floats:
        weights = np.delete(self.gradients, fit.design.basis.aliased, axis=1)
        if fit.design.holds_intercept and self.of_link:
            weights[:, 0] = 0
        return weights

    def combined(self, matrix: Floats, *, offset: bool) -> Estimates:
        """These weighted sums within each by-group. One that the model leaves no room for, as a
        difference of slopes without an interaction, is 0 and not rounding, unless an offset enters.
        """
        width = self.gradients.shape[1]
        grouped = self.gradients.reshape(-1, matrix.shape[1], width)
        values = (self.values.reshape(len(grouped), -1) @ matrix.T).ravel()
        gradients = matrix @ grouped
        fixed = (np.abs(gradients) <= CANCELLED * (np.abs(matrix) @ np.abs(grouped))).all(axis=2)
        gradients[fixed] = 0
        values[fixed.ravel() & (not offset)] = 0
        return Estimates(values, gradients.reshape(-1, width), self.of_link)

    def table(self, uncertainty: Uncertainty, level: float) -> pd.DataFrame:
        basis = uncertainty.fit.design.basis
        se, df = uncertainty.singly(weights := self.weights(uncertainty.fit))
        table = wald(self.values, se, df, level)
        if (fixed := ~weights.any(axis=1)).any():  # no coefficient enters, so there is no test
            table.loc[fixed, ["df", "statistic", "p_value"]] = np.nan
            table.loc[fixed, ["lower", "upper"]] = self.values[fixed, None].repeat(2, axis=1)
        if not (known := estimable(basis, self.gradients[:, : len(basis.transform)])).all():
            table[~known] = np.nan
        return table


@attrs.frozen(eq=False)
class Source:
    """What contrasts need. Cells go by-group after by-group."""

    fit: Fit
    options: tuple[str | None, str | None, float]
    """df, vcov and level."""
    by: list[str]
    factors: list[str]
    cells: pd.DataFrame
    levels: int
    """Cells in a by-group."""
    link: Estimates | None
    """None for slopes on the response scale."""
    shown: Estimates
    scale: str
    notes: list[str]


class Means(Noted):
    """A DataFrame of marginal means, which prints how they were formed and can compare them."""

    _metadata: ClassVar = ["notes", "_source"]

    def __init__(self, table: pd.DataFrame, notes: Sequence[str], source: Source) -> None:
        super().__init__(table, notes)
        self._source = source

    def plot(self, x: str | None = None, *, ax: Any = None) -> Any:
        """The means and their intervals, with the factor `x` across; by default the first."""
        return registry.get("display", "means")(self, x, ax=ax)

    @public
    def contrast(
        self,
        weights: Mapping[str, Any] | None = None,
        *,
        control: Any = None,
        adjust: str | None = None,
        across: bool = False,
        ratio: bool = False,
        level: float | None = None,
    ) -> pd.DataFrame:
        """Compare the means within each by-group: by default every pair, later minus earlier.

        Args:
            weights: your own contrasts: for each label, a weight for each mean or a dict by level.
            control: compare each other level with this one; a tuple for several factors.
            adjust: "tukey" (the default for pairs), "dunnett" (with `control`), "holm" (with
                `weights` or `across`), "bonferroni" or "none".
            across: adjust for the contrasts of all by-groups together.
            ratio: exponentiate differences on a log, logit or cloglog link.
        """
        source = self._source
        df, vcov, default_level = source.options
        check_share("level", level := default_level if level is None else level)
        check_choice("across", across, (False, True))
        check_choice("ratio", ratio, (False, True))
        labels, matrix, default = _comparisons(source, weights, control, "/" if ratio else "-")
        groups = len(source.cells) // source.levels
        across = across and groups > 1
        adjust = (
            ("holm" if across and default == "tukey" else default) if adjust is None else adjust
        )
        check_choice("adjust", adjust, ADJUSTMENTS)
        if adjust == "tukey" and (default != "tukey" or across):
            raise LongmixError(
                "adjust='tukey' is for all pairs within a by-group. Use 'dunnett' or 'holm'."
            )
        family, compared = source.fit.design.model.family, source.shown
        link = family.link
        if ratio:
            if family.ratio is None or source.link is None:
                raise LongmixError("ratio=True needs means on a log or logit link. Leave it out.")
            compared = source.link

        moves = source.scale == "response" and not (ratio or is_plain(source.fit))
        uncertainty = Uncertainty(source.fit, "A contrast", df, vcov, moves=moves)
        differences = compared.combined(matrix, offset=bool(source.fit.design.offsets))
        table = differences.table(uncertainty, level)
        gradients = differences.weights(source.fit)
        families = np.arange(len(table)).reshape(1 if across else groups, -1)
        for rows in families if families.shape[1] > 1 else ():
            adjust_family(table, rows, adjust, level, gradients[rows], uncertainty.extended_vcov)

        notes = [*source.notes, *uncertainty.notes]
        if ratio:
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
            table["se"] *= table["estimate"]
            notes.append(f"Estimates are {family.ratio}s, tested on the {link} scale.")
        elif link != "identity":
            notes.append(f"Differences on the {source.scale} scale.")
        each = f" within each {':'.join(source.by)}" if groups > 1 and not across else ""
        if families.shape[1] > 1:
            notes.append(adjustment_note(adjust, counted(families.shape[1], "contrast") + each))
        elif each:
            notes.append(f"Not adjusted across {':'.join(source.by)}; across=True does that.")
        first = np.arange(groups).repeat(len(labels)) * source.levels
        keys = source.cells[source.by].iloc[first].reset_index(drop=True)
        keys.insert(len(source.by), "contrast", labels * groups, allow_duplicates=True)
        result = Noted(pd.concat([keys, table], axis=1), [*notes, _gaps_note(table)])
        result.attrs.update({"ratio": True} if ratio else {})  # which must not be pooled
        return result


def _comparisons(
    source: Source, weights: Any, control: Any, sign: str
) -> tuple[list[str], Floats, str]:
    """Labels, a row of weights for each, and the adjustment that suits them."""
    size, cells = source.levels, source.cells[source.factors].iloc[: source.levels]
    names = pd.Index([", ".join(map(str, cell)) for cell in cells.itertuples(index=False)])
    what, unit = ":".join(source.factors), np.eye(size)
    if size < 2:
        raise LongmixError(
            "There is one mean in each by-group, so nothing to compare. Name a factor, as in "
            "means('arm', by='visit')."
        )

    def find(level: Any) -> int:
        parts = level if isinstance(level, tuple | list) else [level]
        if len(parts) == len(source.factors):
            own = [(name, pd.Index(cells[name].unique())) for name in source.factors]
            parts = [v[position(n, part, v)] for (n, v), part in zip(own, parts, strict=True)]
        return position(what, ", ".join(map(str, parts)), names)

    if weights is not None:
        if control is not None or not isinstance(weights, Mapping) or not weights:
            raise LongmixError(
                "Give control=, or a dict of weights such as {'linear': [-1, 0, 1]}, or neither "
                "for all pairs."
            )
        matrix = np.zeros((len(weights), size))
        for row, (label, given) in zip(matrix, weights.items(), strict=True):
            given = dict(given) if isinstance(given, Mapping | pd.Series) else given
            at = list(map(find, given)) if isinstance(given, dict) else list(range(size))
            values = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(float)
            if len(values) != len(at) or not np.isfinite(values).all() or not values.any():
                raise LongmixError(
                    f"The contrast '{label}' needs a number for each of {quoted(names, 12)}, not "
                    "all zero. Give a list, or a dict by level."
                )
            row[at] = values
        return [str(label) for label in weights], matrix, "holm"
    if control is None and size * (size - 1) / 2 > MAX_CONTRASTS:
        raise LongmixError(
            f"{size:,} means have over {MAX_CONTRASTS:,} pairs. Use control=, by= or at=."
        )
    pairs = list(itertools.combinations(range(size), 2)) if control is None else []
    if control is not None:
        base = find(control)
        pairs = [(base, other) for other in range(size) if other != base]
    labels = [f"{names[b]} {sign} {names[a]}" for a, b in pairs]
    matrix = np.array([unit[b] - unit[a] for a, b in pairs])
    return labels, matrix, "tukey" if control is None else "dunnett"


def _gaps_note(table: pd.DataFrame) -> str:
    notes = []
    if table["estimate"].isna().any():
        notes.append("NaN marks what the data cannot determine, because of an empty cell.")
    if (table["se"] == 0).any():
        notes.append("Where se is 0, the formula fixes the value: a test needs an interaction.")
    return " ".join(notes)


@public
def means(
    fit: Fit,
    *factors: str,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    weights: str = "equal",
    slope: str | None = None,
    scale: str = "link",
    df: str | None = None,
    vcov: str | None = None,
    level: float = 0.95,
) -> Means:
    """The model's mean for each combination of `factors`, within each combination of `by`.

    Args:
        at: values for covariates, which are otherwise at their means, or a choice of levels.
        weights: how other factors are averaged: "equal", or "proportional" to their frequencies.
        slope: a covariate. Gives the mean's derivative in it, in place of the mean.
        scale: "link" or "response".
        df, vcov: as in `Fit.tidy`.
    """
    check_share("level", level)
    check_choice("weights", weights, ("equal", "proportional"))
    check_choice("scale", scale, ("link", "response"))
    design, moves = fit.design, scale == "response" and not is_plain(fit)
    uncertainty = Uncertainty(fit, "Marginal means", df, vcov, moves=moves)
    names = [name for given in factors for name in as_names(given, "Each factor")]
    groups, variables = as_names(by, "by="), mean_variables(fit)
    at = check_at(at, variables, "the fixed effects")
    for name in [*groups, *names, *[slope] * (slope is not None)]:
        check_variable(name, variables, "the fixed effects")
    if len(set(shown := [*groups, *names])) < len(shown):
        raise LongmixError(f"A variable is repeated in {quoted(shown)}. Name each one once.")
    if weights == "proportional":
        check_rows(fit, "weights='proportional'")
    for name in (name for name in shown if name not in at and not variables[name][1]):
        check_rows(fit, f"Without at=, a mean at each value of '{name}'")
    settings = {
        name: setting(column, name, at.get(name), factor=factor, varied=name in shown)
        for name, (column, factor) in variables.items()
    }
    if slope is not None and settings[slope].factor:
        raise LongmixError(
            f"slope='{slope}' is a factor. Compare its levels with means('{slope}')."
        )
    grid = Grid(settings, shown, weights == "proportional")

    identity = design.model.family.link == "identity" and is_plain(fit)
    linear = identity or scale == "link"
    link: Estimates | None
    if slope is None:
        link = _predictor(fit, grid)
        estimates = link if linear else _on_response_scale(fit, link, grid)
    else:
        step = STEP * float(variables[slope][0].values.std() or 1.0)
        ends = [(_predictor(fit, g), g) for g in (grid.moved(slope, h) for h in (step, -step))]
        above, below = (end[0] if linear else _on_response_scale(fit, *end) for end in ends)
        gradients = (above.gradients - below.gradients) / (2 * step)
        estimates = Estimates((above.values - below.values) / (2 * step), gradients, linear)
        link = estimates if linear else None
    table = estimates.table(uncertainty, level)
    if slope is None:
        if not linear and link is not None:
            # Limits for the predictor that carry all of the error, so that they map to valid means.
            mean = _mean(fit, grid)
            half = (table["upper"] - table["estimate"]).to_numpy() / _slope(fit, mean, link.values)
            limits = [mean(link.values + sign * half) for sign in (-1, 1)]
            table[["lower", "upper"]] = np.sort(np.column_stack(limits))
        table = table.drop(columns=["statistic", "p_value"])

    hidden = {name: own for name, own in settings.items() if name not in shown}
    averaged = [name for name, own in hidden.items() if len(own) > 1]
    notes = [
        f"Slopes in {slope}." if slope else "",
        f"Averaged over {listing(averaged, 20)}, with {weights} weights." if averaged else "",
        held_note({name: own for name, own in hidden.items() if len(own) == 1}, at),
        "For a subject whose latent terms are zero, not for the population's average."
        * (not identity and bool(design.groupings)),
        "The predictor's zero is that of the family's parameters, so only differences have a sense."
        * (design.model.family.absorbs_intercept and linear and not slope),
    ]
    scale = design.model.family.link if linear else "response"
    cells, levels = grid.cells(), int(np.prod([len(settings[name]) for name in names]))
    source = Source(
        fit, (df, vcov, level), groups, names, cells, levels, link, estimates, scale, notes
    )
    own = [f"On the {scale} scale." * (not identity), *notes, *uncertainty.notes, _gaps_note(table)]
    return Means(pd.concat([cells, table], axis=1), own, source)


def _predictor(fit: Fit, grid: Grid) -> Estimates:
    rows, offset = model_rows(fit.design, grid)
    coef = fit.predictor.estimates.coef if fit.design.kind.spanning else fit.solution.coef
    weights = np.delete(rows, fit.design.basis.aliased, axis=1)
    return Estimates(weights @ coef + offset, rows)


def _mean(fit: Fit, grid: Grid) -> Callable[[Floats], Floats]:
    """From each cell's predictor to its mean."""
    family = fit.design.model.family
    if is_plain(fit):
        return LINKS[family.link].inverse
    arguments = fit.predictor.estimates.arguments_on(further_predictors(fit.design, grid))
    return lambda eta: family.mean(eta, **arguments)


def _slope(fit: Fit, mean: Callable[[Floats], Floats], eta: Floats) -> Floats:
    step = STEP * np.clip(np.abs(eta), 1e-12 if fit.design.model.family.bounded else 1, 1)
    slope = (mean(eta + step) - mean(eta - step)) / (2 * step)
    return np.where(slope == 0, np.finfo(float).tiny, slope)


def _on_response_scale(fit: Fit, link: Estimates, grid: Grid) -> Estimates:
    """By the delta method."""
    mean = _mean(fit, grid)
    values, slope = mean(link.values), _slope(fit, mean, link.values)
    gradients = [slope[:, None] * link.gradients]
    if not is_plain(fit) and (found := fit.predictor.uncertainty()) is not None:
        family, cells = fit.design.model.family, further_predictors(fit.design, grid)
        weights = attrs.evolve(link, of_link=False).weights(fit)
        for moved in found.moves:  # with the coefficients, which may all but cancel the change
            along = weights @ (moved.coef - fit.predictor.estimates.coef)
            change = family.mean(link.values + along, **moved.arguments_on(cells)) - values
            gradients.append((change - slope * along) / found.step)
    return Estimates(values, np.column_stack(gradients), of_link=False)
