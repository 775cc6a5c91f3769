"""From a model and a table to a Design."""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix._formula import RandomTerm, SerialTerm
from longmix._tables import Column, Table, read_table
from longmix.design import _traps
from longmix.design._groups import Grouping
from longmix.design._matrix import Matrix
from longmix.design._new_response import aligned_response, with_plain_response
from longmix.design._panel import add_derived, learn_single, single_column
from longmix.design._rank import Basis
from longmix.design._response import (
    add_response,
    learn_response,
    replay_response,
    replayed_sources,
    with_arguments,
    with_values,
)
from longmix.design._rows import complete_rows, fill, usable_rows
from longmix.design._terms import TermBlock, fixed_columns, identify
from longmix.design._times import Clock, Times
from longmix.errors import LongmixError, listing, quoted
from longmix.interfaces import CovarianceStructure, ModelKind, RandomKind, Response
from longmix.parameters import Floats
from longmix.spec import Model
from longmix.terms import TermPart


@attrs.frozen(eq=False)
class RandomBlock:
    term: RandomTerm
    effects: Matrix
    grouping: Grouping


@attrs.frozen(eq=False)
class SerialBlock:
    term: SerialTerm
    structure: CovarianceStructure
    cells: Grouping
    times: Times
    by: Floats | None
    strata: Grouping | None
    """The levels of `group=`."""


@attrs.frozen(eq=False, slots=False)
class Design:
    """Every array has one entry for each row of `used`, in the caller's order."""

    model: Model
    table: Table
    """The columns that the model reads, on all the caller's rows."""
    used: Table
    response: Response
    """Its values are NaN in a replayed design."""
    weights: Floats | None
    offsets: tuple[Matrix, ...]
    fixed: Matrix
    basis: Basis
    random: tuple[RandomBlock, ...]
    serial: tuple[SerialBlock, ...]
    predictors: Mapping[str, Matrix]
    zero_weights: int = 0
    """How many complete rows were left out for their weight."""
    terms: tuple[TermBlock, ...] = attrs.field(default=(), kw_only=True)
    """Those of plugins. Their fixed columns come last in `fixed`."""
    filled: Mapping[str, int] = attrs.field(factory=dict, kw_only=True)
    """For each column of `table` in which a procedure filled in values, how many."""

    @property
    def n_obs(self) -> int:
        return len(self.used)

    @functools.cached_property
    def offset(self) -> Floats | None:
        columns = [single_column(matrix, "An offset") for matrix in self.offsets]
        return np.sum(columns, axis=0) if columns else None

    @property
    def groupings(self) -> list[Grouping]:
        """Each distinct grouping of the random and serial terms."""
        every = [block.grouping for block in self.random] + [block.cells for block in self.serial]
        every += [block.grouping for block in self.terms if block.grouping]
        return list({id(grouping): grouping for grouping in every}.values())

    @property
    def spanning(self) -> list[TermPart]:
        """The parts of plugins' terms whose latent coefficients all rows share."""
        return [part for block in self.terms if not block.grouping for part in block.parts]

    @property
    def noise_strata(self) -> NDArray[np.integer[Any]]:
        """Which SD of independent noise each row has: a nugget follows its term's `group=`."""
        strata = next((block.strata for block in self.serial if block.term.nugget), None)
        return strata.codes if strata else np.zeros(self.n_obs, np.int32)

    def residual_multiplier(self, dispersion: Floats | float = 1.0) -> Floats | float:
        """What weights, and the rows' factors from `dispersion=`, make of a residual SD of 1."""
        return dispersion if self.weights is None else dispersion / np.sqrt(self.weights)

    def with_spec(self, **changes: Any) -> Design:
        """The design with other values for fields of its Spec on which nothing learned depends."""
        spec = attrs.evolve(self.model.spec, **changes)
        return attrs.evolve(self, model=attrs.evolve(self.model, spec=spec))

    def with_terms(self, terms: Sequence[TermBlock]) -> Design:
        """The design with other blocks for its plugins' terms."""
        fixed, basis, blocks = identify(self.fixed.parametric, terms)
        random = _with_effects(self.written, blocks)
        return attrs.evolve(self, fixed=fixed, basis=basis, random=random, terms=blocks)

    @property
    def written(self) -> tuple[RandomBlock, ...]:
        """The random terms in brackets. Those of plugins' terms follow them in `random`."""
        return tuple(block for block in self.random if not block.effects.added)

    def restricted(self, kept: Sequence[int], shift: Floats | None = None) -> Design:
        """With only some fixed columns, and a further offset. It can be fitted, not replayed."""
        fixed, rows = self.fixed, self.n_obs
        columns = tuple(fixed.columns[j] for j in kept)
        more = () if shift is None else (Matrix(fixed.terms, ("shift",), (shift,), rows),)
        return attrs.evolve(
            self,
            fixed=Matrix(fixed.terms, tuple(fixed.names[j] for j in kept), columns, rows),
            basis=Basis.of(columns),
            offsets=(*self.offsets, *more),
        )

    @functools.cached_property
    def nesting(self) -> RandomKind:
        """How the groupings of the random effects relate."""
        factors = sorted(
            {id(b.grouping): b.grouping for b in self.random}.values(), key=lambda g: -g.size
        )
        random: RandomKind = "single" if factors else "none"
        if len(factors) > 1:
            nested = all(inner.within(outer) for inner, outer in itertools.pairwise(factors))
            random = "nested" if nested else "crossed"
        return random

    @functools.cached_property
    def kind(self) -> ModelKind:
        model, spanning = self.model, tuple(part.label for part in self.spanning)
        random = "crossed" if spanning else self.nesting
        effects = collections.Counter(id(b.grouping) for b in self.random for _ in b.effects.names)
        own = model.structures, spanning, tuple(effects.values())
        return ModelKind(model.family, model.method, random, *own)

    @property
    def holds_intercept(self) -> bool:
        """Whether the first coefficient stays at 0, because the family has its own intercepts."""
        return self.model.family.absorbs_intercept and "Intercept" in self.fixed.names

    @functools.cached_property
    def cluster(self) -> Grouping | None:
        """The primary id: `cluster=`, or the grouping that holds all the others."""
        if self.model.spec.cluster:
            return Grouping.of(self.used, (self.model.spec.cluster,))
        groupings = self.groupings
        return next(
            (outer for outer in groupings if all(inner.within(outer) for inner in groupings)), None
        )

    def fixed_part(self, coef: Floats) -> Floats:
        """X beta on each row, from the coefficients of the columns that are not aliased."""
        every = np.zeros(len(self.fixed.names))
        every[self.basis.kept] = coef
        return self.fixed.times(every)

    def without_latent(self, coef: Floats) -> Floats:
        """That with the offset: the linear predictor where the latent terms are zero."""
        return self.fixed_part(coef) + (0.0 if self.offset is None else self.offset)

    def align(self, values: Floats) -> Floats:
        """Spread values for the used rows over the caller's, with NaN for the others."""
        if self.used.rows is None:
            return values
        spread = np.full((len(self.table), *values.shape[1:]), np.nan)
        spread[self.used.rows] = values
        return spread

    def replay(self, data: Any) -> Design:
        """The same transforms, levels and times on a new table. Nothing is learned from it."""
        model, derived = self.model, {term.name for term in self.model.derived}
        needed = model.needed(fitting=False)
        terms = [
            term for term in model.derived if term.name not in model.formula.response.variables
        ]
        sources = [name for term in terms for name in term.variables]
        sources += replayed_sources(model, data)
        table = read_table(data, [name for name in (*needed, *sources) if name not in derived])
        table = add_derived(terms, table, self.table)
        used = complete_rows(table, needed)
        return self._on(table, used, {id(old): old.replay(used) for old in self.groupings})

    def held_out(self, data: Any) -> Design:
        """As `replay`, on the rows that a fit would use: with their response and weights, and with
        their groups taken as new ones.
        """
        model, weights = self.model, self.model.spec.weights
        table = add_derived(model.derived, read_table(data, model.columns), self.table)
        table = add_response(model, table)
        used = usable_rows(model, table)[0]
        groupings = {id(old): Grouping.of(used, old.columns) for old in self.groupings}
        return attrs.evolve(
            self._on(table, used, groupings),
            response=learn_response(model, used, (self.response, self.used)),
            weights=None if weights is None else used.numbers(weights, "A weight"),
        )

    def _on(self, table: Table, used: Table, groupings: Mapping[int, Grouping]) -> Design:
        model = self.model

        def serial(block: SerialBlock) -> SerialBlock:
            cells, strata = groupings[id(block.cells)], block.strata and block.strata.replay(used)
            if strata and block.strata and strata.size > block.strata.size:
                raise LongmixError(
                    f"{block.term.label} has no parameters for {strata.name} = "
                    f"{quoted(strata.levels[block.strata.size :])}. Use one of "
                    f"{quoted(block.strata.levels)}."
                )
            return SerialBlock(
                block.term,
                block.structure,
                cells,
                block.times.replay(used, cells),
                _by(block.term, used),
                strata,
            )

        parametric = self.fixed.replay(used)
        blocks = tuple(
            b.replay(used, parametric, groupings.get(id(b.grouping))) for b in self.terms
        )
        random = [
            RandomBlock(b.term, b.effects.replay(used), groupings[id(b.grouping)])
            for b in self.written
        ]
        return Design(
            model,
            table,
            used,
            replay_response(model, self.response, used),
            None,
            tuple(matrix.replay(used) for matrix in self.offsets),
            parametric.extended(fixed_columns(blocks)),
            self.basis,
            _with_effects(random, blocks),
            tuple(map(serial, self.serial)),
            {name: matrix.replay(used) for name, matrix in self.predictors.items()},
            terms=blocks,
        )

    def with_response(self, response: Any) -> Design:
        """The design with other values for the left side of its formula.

        Only if they are missing in other rows than before is anything else learned again.
        """
        if self.model.response_term and hasattr(response, "columns"):
            table = with_arguments(self.model, self.table, response)
        else:
            values = aligned_response(self, response)
            table = with_values(self.model, self.table, self.response, values)
        column = table[self.response.name]
        model = self.model if self.model.formula.response.plain else with_plain_response(self.model)
        rows = self.used.rows
        if rows is not None or column.missing() is not None:
            used, zero_weights = usable_rows(model, table)
            if used.rows is None or rows is None or not np.array_equal(used.rows, rows):
                return _learn(model, table, used, zero_weights)
        changed = {
            name: new if rows is None else new.take(rows)
            for name, new in table.columns.items()
            if new is not self.table.columns.get(name)
        }
        used = Table({**self.used.columns, **changed}, table.index, rows)
        design = attrs.evolve(
            self, model=model, table=table, used=used, response=learn_response(model, used)
        )
        design.__dict__.update(
            {key: self.__dict__[key] for key in ("kind", "offset") if key in self.__dict__}
        )
        return _checked(design)


def _with_effects(
    written: Sequence[RandomBlock], terms: Sequence[TermBlock]
) -> tuple[RandomBlock, ...]:
    grouped = [(block, block.grouping) for block in terms if block.grouping]
    return (*written, *(RandomBlock(*own, g) for block, g in grouped for own in block.effects()))


def build(model: Model, data: Any, derived: Mapping[str, Column] | None = None) -> Design:
    """Learn a design from a pandas, polars or pyarrow table, which is left as it is.

    `derived` stands for columns of within(), between() and lag().
    """
    table = read_table(data, model.columns)
    for name, column in table.columns.items():
        if name not in model.response_sources:
            column.refuse_lookalikes(name)
    table, filled = fill(model, table)
    if derived:
        table = Table({**table.columns, **derived}, table.index)
    else:
        table = add_derived(model.derived, table)
    table = add_response(model, table)
    design = _learn(model, table, *usable_rows(model, table))
    _traps.check_design(design)
    return attrs.evolve(design, filled=filled) if filled else design


def _by(term: SerialTerm, used: Table) -> Floats | None:
    if term.by is None:
        return None
    values = used.numbers(
        term.by, f"by= in {term.label} (group= gives each level of a factor its own parameters)"
    )
    if not (finite := np.isfinite(values)).all():
        raise LongmixError(
            f"'{term.by}' is infinite in {used.describe(~finite, values)}. Correct those rows."
        )
    return values


def _require_levels(label: str, grouping: Grouping, part: str) -> None:
    if grouping.size < 2:
        raise LongmixError(
            f"{label} needs at least two levels of '{grouping.name}', but the rows used have one. "
            f"Remove the {part}."
        )


def _learn(model: Model, table: Table, used: Table, zero_weights: int) -> Design:
    formula, reference = model.formula, model.spec.reference
    groupings: dict[frozenset[str], Grouping] = {}

    def grouping(columns: tuple[str, ...]) -> Grouping:
        if (key := frozenset(columns)) not in groupings:
            groupings[key] = Grouping.of(used, columns)
        return groupings[key]

    def random(term: RandomTerm) -> RandomBlock:
        block = RandomBlock(term, Matrix.learn(term.effects, used, reference), grouping(term.group))
        if not block.effects.columns:
            raise LongmixError(
                f"{term.label} has no effects. Remove it, or write (1 | {block.grouping.name})."
            )
        if term.variance is None:
            _require_levels(term.label, block.grouping, "term")
        return block

    def serial(term: SerialTerm, structure: CovarianceStructure) -> SerialBlock:
        cells, strata = (
            grouping(term.group),
            Grouping.of(used, (term.strata,)) if term.strata else None,
        )
        if strata and not cells.within(strata):
            per_cell = pd.Series(strata.codes).groupby(cells.codes).nunique()
            raise LongmixError(
                f"group={strata.name} in {term.label} must be constant within each {cells.name}, "
                f"but it changes in {listing(cells.labels()[per_cell.to_numpy() > 1])}. Use a "
                f"subject-level factor, or dispersion='~ {strata.name}'."
            )
        clock = Clock.learn(term.label, term.time, table, structure.time_scale, term.unit)
        times = Times.learn(clock, structure.time_scale, used, table, cells)
        return SerialBlock(term, structure, cells, times, _by(term, used), strata)

    response = learn_response(model, used)
    parametric = Matrix.learn(formula.fixed, used, reference)
    written, learned = tuple(map(random, formula.random)), list[TermBlock]()
    for call, term in zip(formula.terms, model.terms, strict=True):
        cells = grouping(call.group) if call.group else None
        block = TermBlock.learn(call, term, used, parametric, cells)
        if cells:
            _require_levels(call.label, cells, "bar")
            same = [b for b in _with_effects(written, learned) if b.grouping is cells]
            block = block.beside(
                [x for b in same if not b.term.variance for x in b.effects.columns]
            )
        learned.append(block)
    fixed, basis, blocks = identify(parametric, learned)
    design = Design(
        model,
        table,
        used,
        response,
        None if model.spec.weights is None else used.numbers(model.spec.weights, "A weight"),
        tuple(learn_single(terms, used, "An offset") for terms in formula.offsets),
        fixed,
        basis,
        _with_effects(written, blocks),
        tuple(map(serial, formula.serial, model.structures, strict=True)),
        {name: Matrix.learn(terms, used, reference) for name, terms in model.predictors.items()},
        zero_weights,
        terms=blocks,
    )
    _check_reference(design)
    return _checked(design)


def _checked(design: Design) -> Design:
    if design.model.response_term is not None:
        design.model.response_term.check(design)
    return design


def _check_reference(design: Design) -> None:
    matrices = [
        design.fixed,
        *(block.effects for block in design.random),
        *design.predictors.values(),
    ]
    for name in design.model.spec.reference:
        if design.response.levels and name == design.response.name:
            continue
        if not any(name in matrix.reference and name not in matrix.names for matrix in matrices):
            raise LongmixError(
                f"reference= names '{name}', which is not a factor among the predictors. "
                f"Check its spelling, or write C({name}) for a numeric column."
            )
