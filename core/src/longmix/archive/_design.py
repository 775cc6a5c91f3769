"""A Design: what it learned, and with or without them its rows."""

from collections.abc import Mapping, Sized
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix._tables import Column, Table
from longmix.archive._matrix import pack_matrix, pack_table, unpack_matrix, unpack_table
from longmix.archive._spec import pack_plugin, pack_spec, unpack_plugin, unpack_spec
from longmix.archive._withheld import WITHHELD
from longmix.design import (
    Basis,
    Clock,
    Design,
    Grouping,
    Matrix,
    RandomBlock,
    SerialBlock,
    TermBlock,
    Times,
    build,
)
from longmix.design._panel import learn_single
from longmix.errors import LongmixError
from longmix.interfaces import ModelKind, Response
from longmix.spec import Model


@attrs.frozen(eq=False, slots=False)
class _Anonymous(Grouping):
    """A grouping of which only the size is known, so every level of a new table is new."""

    def replay(self, table: Table) -> Grouping:
        return Grouping.of(table, self.columns)


class _Outline(Table):
    """The number of rows and the kind of each column, without labels or values."""

    @classmethod
    def of(cls, kinds: Mapping[str, Any], rows: int) -> _Outline:
        columns = {name: Column(kind, WITHHELD, WITHHELD) for name, kind in kinds.items()}
        return cls(columns, pd.RangeIndex(rows))


@attrs.frozen(eq=False, slots=False, kw_only=True)
class _Rowless(Design):
    """A design that replays, and refuses whatever would read its own rows."""

    random_kind: Any
    spanning_labels: tuple[str, ...]
    self_contained: bool

    @property
    def kind(self) -> ModelKind:
        model = self.model
        own = model.structures, self.spanning_labels
        return ModelKind(model.family, model.method, self.random_kind, *own)

    def replay(self, data: Any) -> Design:
        alone = self.self_contained and isinstance(self.table, _Outline)
        table: Any = None if alone else self.table
        return Design.replay(attrs.evolve(self, table=table), data)


def pack_design(design: Design, *, rows: bool = True) -> dict[str, Any]:
    """Without `rows`, nothing is kept for any row or for any level of a grouping."""
    model = design.model
    spec = model.spec
    if not rows and has_rows(design):
        _refuse_ids(design)
        sizes = {len(design.table), design.n_obs, *(group.size for group in design.groupings)}
        by_row = [k for k, v in spec.options.items() if isinstance(v, Sized) and len(v) in sizes]
        kept = {k: v for k, v in spec.options.items() if k not in by_row or isinstance(v, str)}
        spec = attrs.evolve(spec, options=kept)
    return {
        "spec": pack_spec(spec),
        "table": pack_table(_sources(design)) if rows else None,
        "kinds": {name: column.kind for name, column in design.table.columns.items()},
        "counts": {"given": len(design.table), "used": design.n_obs, "zero": design.zero_weights},
        "response": {"name": design.response.name, "levels": design.response.levels},
        "offsets": [_learned(matrix) for matrix in design.offsets],
        "fixed": _learned(design.fixed.parametric),
        "added": list(design.fixed.names[len(design.fixed.parametric.names) :]),
        "terms": [_pack_term(block) for block in design.terms],
        "basis": attrs.asdict(design.basis, recurse=False),
        "random": [
            {"effects": _learned(block.effects), "levels": block.grouping.size}
            for block in design.written
        ],
        "serial": [_pack_serial(block) for block in design.serial],
        "predictors": {name: _learned(matrix) for name, matrix in design.predictors.items()},
        "random_kind": design.kind.random,
        "spanning": list(design.kind.spanning),
        "self_contained": self_contained(design),
    }


def _learned(matrix: Matrix) -> dict[str, Any]:
    return pack_matrix(matrix, rows=False)


def _sources(design: Design) -> Table:
    """The caller's columns that the model read, and the response that `refit` put in.

    Where that can replace a lag, a mean or their source, those columns are kept too.
    """
    table, derived = design.table, {term.name for term in design.model.derived}
    if any(design.response.name in (term.name, *term.variables) for term in design.model.derived):
        return table
    columns = {name: column for name, column in table.columns.items() if name not in derived}
    return Table(columns, table.index)


def has_rows(design: Design) -> bool:
    """False for a design that was saved without them."""
    return not isinstance(design, _Rowless)


def self_contained(design: Design) -> bool:
    """Whether within(), between() and lag() hold no transform that learns from the rows."""
    if isinstance(design, _Rowless):
        return design.self_contained
    table = design.table
    for value in (term.value for term in design.model.derived if not term.value.plain):
        matrix = learn_single(value, table.without(table.incomplete(value.variables)), value.text)
        if value.summaries or matrix.encoding.transform_state:
            return False
    return True


def _refuse_ids(design: Design) -> None:
    """A coefficient for each subject, or parameters for each, would name them all."""
    ids = {g.columns[0] for g in design.groupings if len(g.columns) == 1}
    for group in design.groupings:
        if not ids & set(group.columns):  # of an interaction, the column with the most values
            ids.add(max(group.columns, key=lambda name: len(design.used[name].labelled()[1])))
    ids |= {design.model.spec.cluster or ""}
    named = {block.term.strata for block in design.serial}
    named |= {block.factor.name for block in design.terms if block.factor}
    for matrix in (design.fixed, *design.predictors.values(), *(b.effects for b in design.random)):
        named |= {*matrix.levels, *(name for name in ids if matrix.categories(name) is not None)}
    for name in sorted(ids & named):
        raise LongmixError(
            f"The model has estimates for each level of the grouping '{name}', so it cannot be "
            f"saved without their ids. Use data=True, or keep '{name}' in random terms only."
        )


def _pack_term(block: TermBlock) -> dict[str, Any]:
    return {
        "values": [_learned(matrix) for matrix in block.values],
        "levels": block.factor and block.factor.levels,
        "cells": block.grouping and block.grouping.size,
        "state": dict(block.state),
        "redundant": list(block.redundant),
    }


def _pack_serial(block: SerialBlock) -> dict[str, Any]:
    clock = block.times.clock
    return {
        "structure": pack_plugin(block.structure, name=block.term.structure)["options"],
        "cells": block.cells.size,
        "strata": block.strata and block.strata.levels,
        "clock": {key: getattr(clock, key) for key in ("seconds", "origin", "labels")},
        "zoned": clock.zoned,
        "grid": block.times.grid,
    }


def unpack_design(packed: Mapping[str, Any], *, rows: bool = True) -> Design:
    """The design, with its rows if the file has them and they are wanted.

    One without rows can `replay`, and has its names, levels, counts and basis.
    """
    spec = unpack_spec(packed["spec"])
    model = Model.of(spec)
    structures = tuple(
        attrs.evolve(structure, **own["structure"])
        if term.structure in spec.structures
        else unpack_plugin({"plugin": f"structure.{term.structure}", "options": own["structure"]})
        for term, structure, own in zip(
            model.formula.serial, model.structures, packed["serial"], strict=True
        )
    )
    model = attrs.evolve(model, structures=structures)
    if packed["table"] is None or not rows:
        return _without_rows(model, packed)
    table, name = unpack_table(packed["table"]), packed["response"]["name"]
    derived = {term.name: table[term.name] for term in model.derived if term.name in table.columns}
    design = build(model, table, derived)
    blocks = [
        attrs.evolve(block, state=own["state"], redundant=tuple(own["redundant"]))
        for block, own in zip(design.terms, packed["terms"], strict=True)
    ]
    design = design.with_terms([b.on(b.input(design.fixed.parametric)) for b in blocks])
    if name in table.columns and not (
        name in design.table.columns
        and np.array_equal(table[name].values, design.table[name].values, equal_nan=True)
    ):
        design = design.with_response(table[name].values)
    if len((basis := packed["basis"])["kept"]) > design.basis.rank:  # a penalty determined more
        basis = Basis(np.asarray(basis["kept"]), basis["triangle"], basis["transform"])
        design = attrs.evolve(design, basis=basis)
    return design


def _without_rows(model: Model, packed: Mapping[str, Any]) -> Design:
    groupings: dict[frozenset[str], Grouping] = {}

    def grouping(columns: tuple[str, ...], size: int) -> Grouping:
        own = _Anonymous(columns, WITHHELD, size, WITHHELD)
        return groupings.setdefault(frozenset(columns), own)

    def serial(term: Any, structure: Any, own: Mapping[str, Any]) -> SerialBlock:
        clock = Clock(term.label, term.time, **own["clock"], zoned=own.get("zoned"))
        levels = own["strata"]
        return SerialBlock(
            term,
            structure,
            grouping(term.group, own["cells"]),
            Times(clock, structure.time_scale, WITHHELD, WITHHELD, own["grid"]),
            term.by and WITHHELD,
            term.strata and Grouping((term.strata,), WITHHELD, len(levels), ((levels, None),)),
        )

    def block(call: Any, term: Any, own: Mapping[str, Any]) -> TermBlock:
        levels, factor = own["levels"], None
        if levels is not None:
            factor = Grouping((call.by,), WITHHELD, len(levels), ((levels, None),))
        values = tuple(map(unpack_matrix, own["values"]))
        return TermBlock(
            call,
            term,
            values,
            factor,
            own["state"],
            tuple(own["redundant"]),
            WITHHELD,
            grouping=grouping(call.group, own["cells"]) if call.group else None,
        )

    fixed, added = unpack_matrix(packed["fixed"]), packed["added"]
    formula, counts, basis = model.formula, packed["counts"], packed["basis"]
    return _Rowless(
        model=model,
        table=_Outline.of(packed["kinds"], counts["given"]),
        used=_Outline.of(packed["kinds"], counts["used"]),
        response=Response(values=WITHHELD, columns=WITHHELD, **packed["response"]),
        weights=None if model.spec.weights is None else WITHHELD,
        offsets=tuple(map(unpack_matrix, packed["offsets"])),
        fixed=attrs.evolve(fixed, names=(*fixed.names, *added), added=len(added)),
        basis=Basis(np.asarray(basis["kept"]), basis["triangle"], basis["transform"]),
        random=tuple(
            RandomBlock(term, unpack_matrix(own["effects"]), grouping(term.group, own["levels"]))
            for term, own in zip(formula.random, packed["random"], strict=True)
        ),
        serial=tuple(map(serial, formula.serial, model.structures, packed["serial"], strict=True)),
        predictors={name: unpack_matrix(own) for name, own in packed["predictors"].items()},
        zero_weights=counts["zero"],
        terms=tuple(map(block, formula.terms, model.terms, packed["terms"], strict=True)),
        random_kind=packed["random_kind"],
        spanning_labels=tuple(packed["spanning"]),
        self_contained=packed["self_contained"],
    )
