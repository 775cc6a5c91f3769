"""The columns of the formula terms that plugins bring."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from longmix._formula import PluginTerm, RandomTerm
from longmix._tables import Table
from longmix.design._groups import Grouping
from longmix.design._matrix import MAX_ENTRIES, Matrix
from longmix.design._panel import learn_single, single_column
from longmix.design._rank import Basis
from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats
from longmix.terms import Term, TermInput, TermPart

MAX_LOADINGS = 5_000


@attrs.frozen(eq=False)
class TermBlock:
    """One call in a formula: what it learned, and its columns on the rows of a design."""

    call: PluginTerm
    term: Term
    values: tuple[Matrix, ...]
    """Its arguments; then `by=`, if that is numeric."""
    factor: Grouping | None
    """`by=`, if that is a factor."""
    state: Mapping[str, Any]
    redundant: tuple[str, ...] = ()
    """The fixed columns that are left out because earlier ones span them."""
    parts: tuple[TermPart, ...] = ()
    warnings: tuple[str, ...] = ()
    grouping: Grouping | None = attrs.field(default=None, kw_only=True)
    """That after a bar. With one, its parts are random effects."""

    @classmethod
    def learn(
        cls,
        call: PluginTerm,
        term: Term,
        used: Table,
        parametric: Matrix,
        grouping: Grouping | None,
    ) -> TermBlock:
        values, factor = list(call.arguments), None
        if call.by and (
            call.by_factor or used[call.by].levels is not None or used[call.by].kind == "boolean"
        ):
            factor = Grouping.of(used, (call.by,))
        elif call.by_values:
            values.append(call.by_values)
        matrices = [learn_single(terms, used, f"An argument of {call.label}") for terms in values]
        block = cls(call, term, tuple(matrices), factor, {}, grouping=grouping)
        given = block.input(parametric)
        state = term.learn(given)
        return attrs.evolve(block, state=state, warnings=tuple(term.warnings(given))).on(given)

    def input(self, parametric: Matrix) -> TermInput:
        call, factor = self.call, self.factor
        columns = [single_column(each, f"An argument of {call.label}") for each in self.values]
        by = factor.codes if factor else columns.pop() if call.by else None
        levels = tuple(map(str, factor.levels)) if factor else None
        given = call.label, call.names, tuple(columns), parametric.columns, call.by, by, levels
        return TermInput(*given, group=":".join(call.group) or None)

    def on(self, given: TermInput) -> TermBlock:
        """With its columns computed from its state."""
        parts = tuple(self.term.parts(self.state, given))
        return attrs.evolve(self, parts=parts).without(self.redundant)

    def restored(self, parametric: Matrix) -> TermBlock:
        """With all its columns computed anew, for a design whose other terms change."""
        return attrs.evolve(self, redundant=()).on(self.input(parametric))

    def without(self, redundant: Iterable[str]) -> TermBlock:
        names = set(redundant)
        found = [name for part in self.parts for name in part.fixed if name in names]
        parts = tuple(
            attrs.evolve(part, fixed={k: v for k, v in part.fixed.items() if k not in names})
            for part in self.parts
        )
        return attrs.evolve(self, redundant=tuple(sorted({*self.redundant, *found})), parts=parts)

    def effects(self) -> Iterator[tuple[RandomTerm, Matrix]]:
        """Its parts as random terms of its grouping: the free effects, and the penalized ones."""
        terms = self.call.arguments[0]
        for part in self.parts:
            (penalty,), rows = part.penalties.values(), len(part.loadings)
            scaled = (part.loadings / penalty**0.5).T
            penalized = {f"{part.label}[mode {j}]": column for j, column in enumerate(scaled, 1)}
            for columns, variance in ((part.fixed, None), (penalized, part.label)):
                if columns:
                    label = variance or f"{part.label}[free]"
                    term = RandomTerm(label, terms, self.call.group, True, variance)
                    yield term, Matrix(terms, (), (), rows).extended(columns)

    def beside(self, earlier: Sequence[Floats]) -> TermBlock:
        """Without the unpenalized effects that the grouping's earlier ones span."""
        own = {name: column for part in self.parts for name, column in part.fixed.items()}
        aliased = Basis.of([*earlier, *own.values()]).aliased
        return self.without(name for j, name in enumerate(own, len(earlier)) if j in aliased)

    def replay(self, used: Table, parametric: Matrix, grouping: Grouping | None) -> TermBlock:
        factor = self.factor and self.factor.replay(used)
        if factor and self.factor and factor.size > self.factor.size:
            raise LongmixError(
                f"{self.call.label} has no estimate for {factor.name} = "
                f"{quoted(factor.levels[self.factor.size :])}, which the fit never saw. Use one of "
                f"{quoted(self.factor.levels, 12)}, or drop those rows."
            )
        values = tuple(matrix.replay(used) for matrix in self.values)
        block = attrs.evolve(self, values=values, factor=factor, grouping=grouping)
        return block.on(block.input(parametric))


def fixed_columns(blocks: Iterable[TermBlock]) -> dict[str, Floats]:
    parts = [part for block in blocks if not block.grouping for part in block.parts]
    return {name: column for part in parts for name, column in part.fixed.items()}


def identify(
    parametric: Matrix, blocks: Sequence[TermBlock]
) -> tuple[Matrix, Basis, tuple[TermBlock, ...]]:
    """All fixed columns and their basis. A term gives up those that earlier columns span."""
    width = sum(part.loadings.shape[1] for block in blocks for part in block.parts)
    if width > MAX_LOADINGS or width * parametric.rows > MAX_ENTRIES:
        raise LongmixError(
            f"{quoted(block.call.label for block in blocks)} have {width:,} columns on "
            f"{parametric.rows:,} rows; the limits are {MAX_LOADINGS:,} columns and "
            f"{MAX_ENTRIES:,.0f} entries. Use fewer or smaller terms."
        )
    fixed = parametric.extended(fixed_columns(blocks))
    basis = Basis.of(fixed.columns)
    if fixed.added and (
        redundant := [fixed.names[j] for j in basis.aliased if j >= len(parametric.names)]
    ):
        return identify(parametric, [block.without(redundant) for block in blocks])
    return fixed, basis, tuple(blocks)
