"""The values at which a model's variables are held or varied."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import Fit, LongmixError
from longmix.archive import has_rows
from longmix.design import Design, Matrix
from longmix.errors import quoted
from longmix.files import factors_in
from longmix.tables import Column
from longmix_inference._checks import check_rows, check_variable, kept
from longmix_inference._scales import is_plain

MAX_VALUES = 200  # of a numeric column that is asked for without at=


@attrs.frozen(eq=False)
class Setting:
    """Some values of one variable."""

    labels: pd.Index
    column: Column
    """The same, as the design holds them."""
    factor: bool
    codes: NDArray[Any] | None = None
    """For a factor: which of the values each fitted row has, or -1."""

    def __len__(self) -> int:
        return len(self.labels)


def as_names(given: Any, argument: str) -> list[str]:
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise LongmixError(f"{argument} must name columns. Give a name or a list of names.")
    return names


def check_at(at: Any, known: Collection[str], where: str) -> Mapping[str, Any]:
    if at is not None and not isinstance(at, Mapping):
        raise LongmixError("at= must be a dict, such as {'age': [40, 60]}.")
    for name in at or ():
        check_variable(name, known, where)
    return at or {}


def position(name: str, wanted: Any, levels: pd.Index) -> int:
    """Where a level is, given as itself or as its text."""
    for at, level in enumerate(levels):
        if str(level) == str(wanted) or (np.isscalar(wanted) and level == wanted):
            return at
    raise LongmixError(f"'{name}' has no level '{wanted}'. Choose from {quoted(levels, 12)}.")


def mean_variables(fit: Fit) -> dict[str, tuple[Column, bool]]:
    """The column of each variable of the mean, and whether it is a factor."""
    design = fit.design
    if not has_rows(design):
        return {
            name: (Column(**own["column"]), own["factor"]) for name, own in _outlines(fit).items()
        }
    further = design.predictors.values() if design.predictors and not is_plain(fit) else ()
    matrices = [design.fixed, *design.offsets, *further]
    names = [name for matrix in matrices for name in matrix.terms.variables]
    names += [name for block in design.terms if not block.grouping for name in block.call.variables]
    return {name: (design.used[name], is_factor(design, name, matrices)) for name in names}


@kept("variables")
def _outlines(fit: Fit) -> dict[str, dict[str, Any]]:
    """Stand-ins for those columns: each level once, or two numbers with the same mean and SD."""
    check_rows(fit, "A marginal mean")
    outlines = {}
    for name, (column, factor) in mean_variables(fit).items():
        if not factor:
            own = Column("number", column.values.mean() + np.array([-1, 1]) * column.values.std())
        elif column.levels is None:
            own = Column(column.kind, np.unique(column.values))
        else:
            levels = column.labelled()[1]
            own = Column(column.kind, np.arange(len(levels), dtype=np.int32), levels)
        outlines[name] = {"column": attrs.asdict(own, recurse=False), "factor": factor}
    return outlines


def is_factor(design: Design, name: str, matrices: Iterable[Matrix]) -> bool:
    column = design.used[name]
    labelled = column.levels is not None or column.kind == "boolean"
    labelled |= any(block.factor and block.factor.name == name for block in design.terms)
    return labelled or name in factors_in(matrix.terms.text for matrix in matrices)


def setting(column: Column, name: str, given: Any, *, factor: bool, varied: bool) -> Setting:
    """The values given; else a factor's levels, a varied covariate's values, or a mean."""
    if given is not None:
        given = list(dict.fromkeys(given if pd.api.types.is_list_like(given) else [given]))
        if not given:
            raise LongmixError(f"No value is given for '{name}'. Give at least one.")
    if factor or (varied and given is None):
        codes, levels = column.labelled()
        if len(levels) > MAX_VALUES and not factor:
            raise LongmixError(
                f"'{name}' has {len(levels):,} different values, over {MAX_VALUES}. Choose some "
                f"with at={{'{name}': [...]}}."
            )
        example = np.empty(len(levels), int)
        example[codes] = np.arange(len(codes))
        chosen = np.arange(len(levels))
        if given is not None:
            chosen = pd.unique(np.array([position(name, value, levels) for value in given]))
        renumbered = np.full(len(levels), -1)
        renumbered[chosen] = np.arange(len(chosen))
        return Setting(levels[chosen], column.take(example[chosen]), factor, renumbered[codes])
    if given is None:
        given = [column.values.mean()]
    try:
        values = np.array(given, column.values.dtype)
    except TypeError, ValueError:
        values = np.array([np.nan])
    if values.ndim != 1 or not np.isfinite(values).all():
        raise LongmixError(f"at= gives '{name}' the values {quoted(given)}. Give finite numbers.")
    return Setting(pd.Index(given), Column(column.kind, values), False)


def held_note(settings: Mapping[str, Setting], at: Collection[str]) -> str:
    """Says at which single values some variables are held."""
    parts = [
        f"{name} = {own.labels[0]}"
        if name in at or own.factor
        else f"{name} = {own.labels[0]:.5g} (its mean)"
        for name, own in settings.items()
    ]
    return f"At {', '.join(parts)}." if parts else ""


def combinations(settings: Mapping[str, Setting]) -> dict[str, NDArray[np.int64]]:
    """Every combination of values, as positions. The last variable changes fastest."""
    sizes = [len(own) for own in settings.values()]
    return dict(
        zip(settings, np.indices(sizes).reshape(len(sizes), int(np.prod(sizes))), strict=True)
    )
