"""Model matrices. formulaic encodes them, unless the terms only list numeric columns."""

import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy from formulaic.errors import DataMismatchWarning
lazy from formulaic.transforms import C

from longmix._formula import Expression, Terms
from longmix._labels import refuse_stray_words
from longmix._tables import Table
from longmix.design import _traps
from longmix.errors import LongmixError, filtered, quoted
from longmix.parameters import Floats
lazy from longmix.design._nonlinear import nonlinear

MAX_LEVELS = 5_000
MAX_ENTRIES = 2e9
_ONE = np.ones(1)
_vetted = functools.lru_cache(maxsize=1024)(Expression.vet)


@attrs.frozen(eq=False)
class Matrix:
    """Named columns, kept apart so that the table's own need no copy, and how they were made."""

    terms: Terms
    names: tuple[str, ...]
    columns: tuple[Floats, ...]
    rows: int
    levels: Mapping[str, pd.Index] = attrs.field(factory=dict)
    """The levels of each factor, the reference first."""
    encoding: Any = None
    """formulaic's ModelSpec; None for plain numeric columns."""
    reference: Mapping[str, Any] = attrs.field(factory=dict)
    added: int = 0
    """How many of the last columns come from plugins' terms, and not from `terms`."""
    finite: bool = attrs.field(default=True, kw_only=True)
    """Whether a transform's infinite or undefined results are refused."""

    @classmethod
    def learn(
        cls,
        terms: Terms,
        table: Table,
        reference: Mapping[str, Any] | None = None,
        *,
        finite: bool = True,
    ) -> Matrix:
        """From complete rows."""
        columns = {name: table[name] for name in terms.variables}
        if terms.plain and all(column.levels is None for column in columns.values()):
            names = ("Intercept",) * terms.intercept + terms.variables
            return cls(terms, names, _plain_columns(terms, table), len(table))
        _traps.check_terms(terms, table)
        reference = {name: level for name, level in (reference or {}).items() if name in columns}
        levels = {}
        for name, column in columns.items():
            asked = f"C({name}" in terms.text.replace("`", "")
            if column.levels is not None or name in reference or (asked and column.kind == "time"):
                codes, found = column.labelled()
                levels[name] = reference_first(name, found, reference)
                if column.kind in ("text", "category") and not asked:
                    refuse_stray_words(name, codes, found, declared=column.kind == "category")
        empty = cls(terms, (), (), 0, levels, terms.parsed(), reference, finite=finite)
        _traps.check_matrix(matrix := empty._encode(table), table)
        return matrix

    def replay(self, table: Table) -> Matrix:
        """The same columns on new complete rows; `Design.replay` gives the added ones too."""
        if self.added:
            return self.parametric.replay(table)
        if self.terms.summaries:
            raise LongmixError(
                f"{self.terms.summaries[0]} depends on all the rows it is given, so it cannot be "
                "computed for new ones. Refit with center(x), scale(x) or a column computed "
                "beforehand."
            )
        if self.encoding is None:
            return attrs.evolve(self, columns=_plain_columns(self.terms, table), rows=len(table))
        return self._encode(table)

    def extended(self, added: Mapping[str, Floats]) -> Matrix:
        """With further named columns."""
        if not added:
            return self
        names, columns = (*self.names, *added), (*self.columns, *added.values())
        return attrs.evolve(self, names=names, columns=columns, added=self.added + len(added))

    @property
    def parametric(self) -> Matrix:
        """Without the added columns."""
        if not self.added:
            return self
        own, columns = slice(-self.added), self.columns  # a saved matrix may be without them
        columns = columns[own] if isinstance(columns, tuple) else columns
        return attrs.evolve(self, names=self.names[own], columns=columns, added=0)

    @property
    def index(self) -> pd.Index:
        """The names, as the index of a table."""
        return _index_of(self.names).view()

    def array(self) -> Floats:
        """A (rows, columns) copy."""
        return np.column_stack(self.columns) if self.columns else np.empty((self.rows, 0))

    def times(self, coefficients: Floats) -> Floats:
        """The linear predictor."""
        total = np.zeros(self.rows)
        for column, coefficient in zip(self.columns, coefficients, strict=True):
            total += coefficient * column
        return total

    def categories(self, column: str) -> pd.Index | None:
        """Those that C(column) found; None if no term is that."""
        for text, (_, state) in getattr(self.encoding, "encoder_state", {}).items():
            named = text.replace("`", "").startswith((f"C({column})", f"C({column},"))
            if named and "categories" in state:
                return pd.Index(state["categories"])
        return None

    def _frame(self, table: Table) -> pd.DataFrame:
        """Explicit categoricals on a fresh index, which is what formulaic handles faithfully."""
        frame: dict[str, Any] = {}
        for name in self.terms.variables:
            column = table[name]
            labelled = column.levels is not None or column.kind == "time"
            if name in self.levels and (labelled or name not in self.reference):
                codes, found = column.labelled()
                known = self.levels[name].get_indexer(found)
                if (known < 0).any():
                    raise _unseen(name, found[known < 0], self.levels[name])
                frame[name] = pd.Categorical.from_codes(
                    known[codes], self.levels[name], column.kind == "ordered", validate=False
                )
            else:
                values = _numbers(table, name, f"A predictor in '{self.terms.text}'")
                logical = column.kind == "boolean"
                if (fitted := self.categories(name)) is not None:  # in pandas, 1 is not True
                    logical = fitted.inferred_type == "boolean" and bool(
                        np.isin(values, (0, 1)).all()
                    )
                frame[name] = values == 1 if logical else values
        return pd.DataFrame(frame, index=pd.RangeIndex(len(table)), copy=False)

    def _factor(
        self, table: Table, counts: dict[str, int], data: Any, /, *args: Any, **options: Any
    ) -> Any:
        """C(), with whole numbers named as such, `reference=` applied and unseen levels refused.

        `counts` gathers the numbers of levels, by column.
        """
        name = str(getattr(data, "name", ""))
        if (
            name in table.columns
            and table[name].kind == "integer"
            and data.dtype.kind == "f"
            and (data % 1 == 0).all()
        ):
            data = data.astype(np.int64)
        if (
            name in self.reference
            and "levels" not in options
            and data.isin(self.levels[name]).all()
        ):
            options["levels"] = self.levels[name].tolist()
        found = pd.unique(data if isinstance(data, pd.Series) else np.asarray(data))
        if len(found) > MAX_LEVELS:
            raise _too_many(name, len(found))
        if not self.rows:
            counts[name] = min(len(found), counts.get(name, MAX_LEVELS))
            self._check_size(len(table), counts)
        return C(data, *args, **options)

    def _encode(self, table: Table) -> Matrix:
        context = {
            "nonlinear": nonlinear,
            "C": functools.partial(self._factor, table, {}),
            "sqrt": np.sqrt,
            "abs": np.abs,
        }
        frame = self._frame(table)
        learning = not self.rows
        if learning:
            self._check_size(len(table), {})
        try:
            with np.errstate(all="ignore"), filtered("error", DataMismatchWarning):
                options = {"output": "numpy", "na_action": "ignore"} if learning else {}
                result = self.encoding.get_model_matrix(frame, context=context, **options)
                array = np.asarray(result, dtype=float)
        except DataMismatchWarning as warning:
            found = re.sub(r"np\.\w+\((.*?)\)", r"\1", str(warning).split(" They are")[0])
            raise LongmixError(
                f"In '{self.terms.text}': {found} Use known levels, or drop those rows."
            ) from None
        except Exception as error:
            if isinstance(cause := error.__cause__ or error, LongmixError):
                raise cause from None
            if "extend beyond" in str(error):
                raise LongmixError(
                    f"In '{self.terms.text}', some values lie beyond the range of a spline. Drop "
                    "those rows, or fit x + nonlinear(x), which goes on as a straight line."
                ) from error
            raise LongmixError(
                f"'{self.terms.text}' cannot be computed: {error} Check the types of its columns "
                "and its arguments."
            ) from error
        names = tuple(
            name.replace("`", "") if "(" in name else name
            for name in result.model_spec.column_names
        )
        if len(array) != len(table):
            raise LongmixError(
                f"'{self.terms.text}' does not give one value for each row. Use columns in it."
            )
        columns = tuple(array.T)
        if self.finite and not np.isfinite(array).all():
            for name, column in zip(names, columns, strict=True):
                _require_finite(name, column, table)
        return attrs.evolve(
            self, names=names, columns=columns, rows=len(table), encoding=result.model_spec
        )

    def _width(self, factor: Any, counts: Mapping[str, int]) -> float:
        """About how many columns one of formulaic's factors gives."""
        if factor.eval_method is not factor.EvalMethod.PYTHON:
            return len(self.levels.get(factor.expr, "."))
        expression = _vetted(factor.expr)
        categorical = factor.expr.startswith("C(") and expression.variables
        return counts.get(expression.variables[0], 1) if categorical else expression.columns

    def _check_size(self, rows: int, counts: Mapping[str, int]) -> None:
        for name, levels in self.levels.items():
            if len(levels) > MAX_LEVELS:
                raise _too_many(name, len(levels))
        width = sum(
            np.prod([float(self._width(factor, counts)) for factor in term.factors])
            for term in self.encoding
        )
        if width > 2 * MAX_LEVELS or width * rows > MAX_ENTRIES:
            raise LongmixError(
                f"'{self.terms.text}' would give about {width:,.0f} columns on {rows:,} rows, "
                f"over the limit of {2 * MAX_LEVELS:,} columns or {MAX_ENTRIES:,.0f} entries. "
                "Use fewer interactions, or a random effect for a factor with many levels."
            )


@functools.lru_cache(maxsize=64)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """Building an index of text takes as long as a small likelihood does."""
    return pd.Index(names, dtype=str)


def _numbers(table: Table, name: str, role: str) -> Floats:
    if table[name].kind == "time":
        raise LongmixError(
            f"{role} must be numeric, but '{name}' holds dates or durations. For a trend, divide "
            f"the time since a start by pandas.Timedelta(days=1); for a factor, write C({name})."
        )
    return table.numbers(name, role)


def _plain_columns(terms: Terms, table: Table) -> tuple[Floats, ...]:
    columns = [_numbers(table, name, "A predictor") for name in terms.variables]
    for name, column in zip(terms.variables, columns, strict=True):
        if table[name].kind == "number":
            _require_finite(name, column, table)
    return (np.ndarray(len(table), float, _ONE, strides=(0,)),) * terms.intercept + tuple(columns)


def _require_finite(name: str, values: Floats, table: Table) -> None:
    if not (finite := np.isfinite(values)).all():
        raise LongmixError(
            f"'{name}' is infinite or undefined in {table.describe(~finite, values)}. "
            "Correct those rows, set them to missing, or use another transform."
        )


def reference_first(name: str, levels: pd.Index, reference: Mapping[str, Any]) -> pd.Index:
    if name not in reference:
        return levels
    wanted = reference[name]
    if isinstance(wanted, str):
        wanted = unicodedata.normalize("NFC", wanted)
    at = [
        i
        for i, level in enumerate(levels)
        if str(level) == str(wanted) or (np.isscalar(wanted) and level == wanted)
    ]
    if not at:
        raise LongmixError(
            f"reference= asks for '{wanted}', but in the rows used '{name}' has only "
            f"{quoted(levels, 12)}. Choose one of them."
        )
    return levels[[at[0], *(i for i in range(len(levels)) if i != at[0])]]


def _unseen(name: str, levels: pd.Index, known: pd.Index) -> LongmixError:
    return LongmixError(
        f"'{name}' has the level {quoted(levels)}, which the fit never saw. Use one of "
        f"{quoted(known, 12)}, or drop those rows."
    )


def _too_many(name: str, count: int) -> LongmixError:
    return LongmixError(
        f"The factor '{name}' has {count:,} levels, over the limit of {MAX_LEVELS:,} for fixed "
        f"effects. Use a random effect, (1 | {name}), or convert the column to numbers."
    )
