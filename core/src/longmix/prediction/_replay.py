"""A design on new rows, reading only the columns that a prediction needs."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix import archive
from longmix._labels import as_seen
from longmix._tables import Table, columns_of, read_table
from longmix.design import Design, Grouping, SerialBlock, Times
from longmix.errors import LongmixError, quoted
from longmix.interfaces import Family
from longmix.prediction._estimates import Estimates
from longmix.spec import Model


@attrs.frozen
class Needs:
    """What a prediction reads, besides the variables of the mean."""

    terms: Collection[str] = ()
    """The labels of the random and serial terms that it includes."""
    groups: bool = False
    """Whether rows belong to groups, and have times. If not, each stands alone."""
    noise: bool = False
    """Whether it includes the variation of a single response."""


@attrs.frozen(eq=False, slots=False)
class _Apart(Grouping):
    """Reads no column: every row is a group of its own."""

    def replay(self, table: Table) -> Grouping:
        return Grouping(self.columns, np.arange(len(table), dtype=np.int32), len(table), ())


@attrs.frozen(eq=False, slots=False)
class _Timeless(Times):
    """Reads no column, for a term whose times do not matter here."""

    def replay(self, table: Table, cells: Grouping) -> Times:
        zeros = np.zeros(len(table))
        return Times(self.clock, self.scale, zeros, zeros.astype(np.int64), None)


def replay(
    design: Design, estimates: Estimates, data: Any, needs: Needs, after: Design | None = None
) -> Design:
    """The design on new rows. Its groups are numbered on from the fit's, or from `after`'s."""
    model, formula = design.model, design.model.formula
    known = {frozenset(g.columns): g for g in (after or design).groupings}
    if not needs.groups:
        known = {key: _Apart(g.columns, g.codes, g.size, ()) for key, g in known.items()}
    names = [name for terms in (formula.fixed, *formula.offsets) for name in terms.variables]
    effects = any(label in estimates.random for label in needs.terms)
    calls = [
        attrs.evolve(block, grouping=block.grouping and known[frozenset(block.call.group)])
        for block in design.terms
        if effects or not block.grouping
    ]
    names += [n for block in calls for n in block.call.variables if n not in block.call.group]
    random = list(design.written) if effects else []
    names += [name for block in random for name in block.term.effects.variables]
    serial: list[SerialBlock] = []
    for block in design.serial:
        term, included = block.term, block.term.label in needs.terms
        if not (included and (needs.groups or estimates.serial[term.label].visits is not None)):
            times = block.times
            block = attrs.evolve(block, times=_Timeless(**attrs.asdict(times, recurse=False)))
        else:
            names.append(term.time)
        if not included:
            block = attrs.evolve(block, term=attrs.evolve(term, by=None))
            if not (term.nugget and needs.noise):
                block = attrs.evolve(block, strata=None)
        names += filter(None, (block.term.by, term.strata if block.strata else None))
        serial.append(attrs.evolve(block, cells=known[frozenset(block.cells.columns)]))
    random = [attrs.evolve(b, grouping=known[frozenset(b.grouping.columns)]) for b in random]
    ids = [name for key in known for name in sorted(key)] if needs.groups else []
    _require(data, ids, "Add it; or use mode='marginal' or 'zero', which need no groups.", model)

    scaled = needs.noise or any(
        own.residual for label, own in estimates.serial.items() if label in needs.terms
    )
    predictors = dict(design.predictors) if scaled or not estimates.linear else {}
    names += ids + [name for key in predictors for name in model.predictors[key].variables]
    reduced = attrs.evolve(
        model,
        formula=attrs.evolve(formula, predictors=tuple(dict.fromkeys(names))),
        predictors={key: model.predictors[key] for key in predictors},
        derived=_derived(model, names),
    )
    table = design.table
    if after is not None and reduced.derived:
        table = _history(design, after)
    new = attrs.evolve(
        design,
        model=reduced,
        table=table,
        random=tuple(random),
        serial=tuple(serial),
        predictors=predictors,
        terms=tuple(calls),
    ).replay(data)
    for grouping in known.values() if needs.groups and (after or archive.has_rows(design)) else ():
        _refuse_retyped(grouping, new.used)
    if scaled and model.spec.weights:
        new = attrs.evolve(new, weights=_weights(new, data, estimates))
    return new


def _require(data: Any, names: list[str], remedy: str, model: Model) -> None:
    available, derived = columns_of(data), {term.name for term in model.derived}
    for name in names if len(available) else ():
        if name not in available and name not in derived:
            raise LongmixError(f"The new rows have no column '{name}'. {remedy}")


def _derived(model: Model, names: list[str]) -> tuple[Any, ...]:
    """The within(), between() and lag() columns behind some names."""
    wanted = set(names)
    for term in reversed(model.derived):
        wanted |= set(term.variables) if term.name in wanted else set()
    return tuple(term for term in model.derived if term.name in wanted)


def _history(design: Design, given: Design) -> Table:
    """The rows from which groups have their means, and into which a lag may reach."""
    if not archive.self_contained(design):
        raise LongmixError(
            "given= cannot be used where within(), between() or lag() holds a transform that "
            "learns from the rows, such as scale(). Compute that transform as a column first."
        )
    if not archive.has_rows(design):
        return given.table
    frames = [own.table.to_pandas() for own in (design, given)]
    both = pd.concat(frames, join="inner", ignore_index=True)
    return read_table(both, both.columns)


def _refuse_retyped(known: Grouping, used: Table) -> None:
    """The id 7 and the id "7" differ, but taking that subject for a new one would be a mistake."""
    for at, name in enumerate(known.columns):
        old, column = known.levels.get_level_values(at), used[name]
        was_text = old.dtype.kind == "O"
        if was_text == (column.levels is not None and column.levels.dtype.kind == "O"):
            if was_text and column.kind == "text":
                _refuse_respelt(name, old, column.labelled()[1])
            continue
        new = column.labelled()[1]
        text, other = (old, new) if was_text else (new, old)
        text = text[[isinstance(label, str) for label in text.tolist()]]  # categories may be mixed
        alike = pd.to_numeric(text, errors="coerce").isin(other) | text.isin(other.astype(str))
        if alike.any():
            raise LongmixError(
                f"'{name}' was {'' if was_text else 'not '}text in the fit, but is "
                f"{'not ' * was_text}text in the new rows, so {quoted(text[alike].unique())} "
                "would count as new. Give the column the type that it had."
            )


def _refuse_respelt(name: str, old: pd.Index, new: pd.Index) -> None:
    """Nor should a stray space make a subject a new one."""
    old = old.unique()
    unseen = new[old.get_indexer(new) < 0].tolist()
    if not unseen or not old.inferred_type == new.inferred_type == "string":
        return
    known = dict(zip(as_seen(old.tolist()), old.tolist(), strict=False))
    for label, seen in zip(unseen, as_seen(unseen), strict=False):
        if seen in known:
            raise LongmixError(
                f"'{name}' has {quoted([label])} in the new rows, which would count as new, but "
                f"looks like the fit's {quoted([known[seen]])}. Spell them alike, or make the "
                "column categorical if they differ."
            )


def _weights(new: Design, data: Any, estimates: Estimates) -> Any:
    """NaN for a row of weight 0, which the model does not describe."""
    model, name = new.model, str(new.model.spec.weights)
    if not estimates.linear and name not in columns_of(data):
        return None
    remedy = "A response's variance depends on its weight: add the column, with 1 for a usual row."
    _require(data, [name], remedy, model)
    table = read_table(data, [name])
    weights = table.numbers(name, "A weight")
    if (faulty := (weights < 0) | np.isinf(weights)).any():
        raise LongmixError(
            f"The weights '{name}' are negative or infinite in {table.describe(faulty, weights)}. "
            "Give positive weights."
        )
    weights = weights if new.used.rows is None else weights[new.used.rows]
    return np.where(weights > 0, weights, np.nan)


def on_rows(family: Family, arguments: Mapping[str, Any], rows: int, taken: Any) -> dict[str, Any]:
    """A family's arguments on some of the rows. Those without a value for each row stay."""
    return {
        key: value[taken] if np.shape(value) == (rows,) and key not in family.vectors else value
        for key, value in arguments.items()
    }
