"""From what laboratories deliver to a lower and an upper bound for each row."""

import re
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix.tables import Column, Table

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?)"
_LIMIT = re.compile(rf"(<=?|>=?|=|) ?({_NUMBER})")
_RANGE = re.compile(rf"({_NUMBER}) ?(?:-|to) ?({_NUMBER})")
_SIGNS = str.maketrans(
    {"≤": "<", "≥": ">", "\u2212": "-", "\u2013": "-", "\uff1c": "<", "\uff1e": ">"}
)
_BLANKS = ("na", "n/a", "nan", "null", ".")
_YES = ("1", "yes", "y", "true", "censored")
_NO = ("0", "no", "n", "false", "=", "none", "observed", "uncensored")
_SIDES = {
    "left": ("<", "<=", "left", "below", "blq", "bql", "nd"),
    "right": (">", ">=", "right", "above", "alq", "aql"),
}
NUDGE = 1e-6


def _tidy(label: object) -> str:
    return " ".join(str(label).translate(_SIGNS).lower().split())


def _parse(text: str) -> tuple[float, float] | None:
    if text in _BLANKS:
        return np.nan, np.nan
    if found := _LIMIT.fullmatch(text):
        sign, value = found[1][:1], float(found[2])
        return -np.inf if sign == "<" else value, np.inf if sign == ">" else value
    found = _RANGE.fullmatch(text)
    return (float(found[1]), float(found[2])) if found else None


@attrs.frozen(eq=False)
class Reader:
    """The arguments of one call. See `ResponseTerm.read`."""

    table: Table
    sources: Mapping[str, Sequence[str]]
    evaluate: Callable[[str, Table], Floats]

    def bounds(self) -> tuple[Floats, Floats]:
        """NaN where a bound is empty."""
        flags = [side for side in _SIDES if side in self.sources]
        if "upper" in self.sources:
            if flags:
                raise LongmixError(
                    "censored() takes two bounds, or one value with left= and right= flags, but "
                    "not both. Write censored(lower, upper) or censored(y, left=below)."
                )
            return self._bound("lower"), self._bound("upper")
        lower, upper = self._value("lower")
        raised = {side: self._flag(side, ~np.isnan(lower)) for side in flags}
        for side, flag in raised.items():
            self._refuse(
                flag & np.isnan(lower),
                f"The flag {side}= is set, but there is no value,",
                "Put the limit in the value's column.",
            )
        lower = np.where(raised.get("left", False), -np.inf, lower)
        upper = np.where(raised.get("right", False), np.inf, upper)
        self._refuse(
            np.isinf(lower) & np.isinf(upper),
            "The value is infinite, or is marked as both under and over its limit,",
            "Give one finite value, which is the limit where a flag is set.",
        )
        return lower, upper

    def _refuse(self, faulty: NDArray[np.bool_], fault: str, remedy: str, name: str = "") -> None:
        if faulty.any():
            shown = self.table[name].to_pandas() if name else None
            raise LongmixError(f"{fault} in {self.table.describe(faulty, shown)}. {remedy}")

    def _with(self, name: str, values: Floats) -> Table:
        columns = {**self.table.columns, name: Column("number", values)}
        return attrs.evolve(self.table, columns=columns)

    def _numbers(self, key: str, table: Table) -> Floats:
        """An empty cell gives NaN. One that a transform makes would pass for an open bound."""
        values, empty = self.evaluate(key, table), table.incomplete(self.sources[key])
        self._refuse(
            np.isnan(values) & (True if empty is None else ~empty),
            f"A transform of {quoted(self.sources[key])} in censored() is undefined",
            "Correct those rows, or leave them empty.",
            *self.sources[key][:1],
        )
        return values

    def _text(self, key: str) -> str | None:
        """The first of an argument's columns that holds text."""
        columns = ((name, self.table[name]) for name in self.sources[key])
        return next((n for n, c in columns if c.levels is not None and c.numbers() is None), None)

    def _ends(self, name: str) -> Floats:
        """(2, rows), from text such as 12, <50, >1e6 or 50-100."""
        codes, labels = self.table[name].labelled()
        parsed = [_parse(_tidy(label)) for label in labels.tolist()]
        self._refuse(
            np.array([ends is None for ends in parsed] + [False])[codes],
            f"'{name}' cannot be read as a number or a limit",
            "Write 12.5, <50, >1e6 or 50-100, with a decimal point and without units or "
            "separators. A label such as ND needs its limit, as in <50.",
            name,
        )
        ends = np.array([*parsed, (np.nan, np.nan)], float)[codes].T
        self._refuse(ends[0] > ends[1], f"'{name}' is a reversed range", "Correct it.", name)
        return ends

    def _bound(self, key: str) -> Floats:
        if (name := self._text(key)) is None:
            return self._numbers(key, self.table)
        low, high = self._ends(name)
        self._refuse(
            low < high,
            f"A bound must be one number, but '{name}' is not",
            f"For such text write censored({name}).",
            name,
        )
        return self._numbers(key, self._with(name, low))

    def _value(self, key: str) -> tuple[Floats, Floats]:
        """The transform of each end. A step towards an open end shows which side it becomes."""
        if (name := self._text(key)) is None:
            return (values := self._numbers(key, self.table)), values
        low, high = self._ends(name)
        below, above = np.isinf(low) & np.isfinite(high), np.isinf(high) & np.isfinite(low)
        limit = np.where(below, high, low)
        step = NUDGE * np.where(np.isfinite(limit) & (limit != 0), np.abs(limit), 1.0)
        other = np.select([below, above], [limit - step, limit + step], high)
        first, second = (self._numbers(key, self._with(name, end)) for end in (limit, other))
        self._refuse(
            (below | above) & (first == second),
            f"The transform of '{name}' neither rises nor falls at the limit",
            "Use one that keeps the order of the values, or reverses it.",
            name,
        )
        second = np.where(below | above, np.where(second < first, -np.inf, np.inf), second)
        return np.minimum(first, second), np.maximum(first, second)

    def _flag(self, side: str, valued: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A blank is no flag, unless the column has another way to say so."""
        name, other = self._text(side), "right" if side == "left" else "left"
        if name is None or not self._is_bare(side, name):
            flags, name = self.evaluate(side, self.table), next(iter(self.sources[side]), "")
            explicit = flags == 0
        else:
            codes, labels = self.table[name].labelled()
            meanings = dict.fromkeys(_YES + _SIDES[side], 1.0) | dict.fromkeys(_NO, 0.0)
            meanings |= dict.fromkeys(_SIDES[other] * (name in self.sources.get(other, ())), -0.0)
            meanings |= dict.fromkeys((*_BLANKS, "missing"), np.nan)
            flags = np.array([*(meanings.get(_tidy(x), 2.0) for x in labels), np.nan])[codes]
            explicit = np.array([*(_tidy(x) in _NO for x in labels), False])[codes]
        blank = np.isnan(flags)
        self._refuse(
            ~blank & (flags != 0) & (flags != 1),
            f"The flag {side}= is neither set nor clear",
            f"Use 1 and 0, True and False, yes and no, or '{_SIDES[side][0]}' and a blank. A "
            "column that marks both sides is given to both left= and right=.",
            name,
        )
        if explicit.any():
            self._refuse(
                blank & valued,
                f"The flag {side}= is empty, so the value may or may not be a limit,",
                "Fill in the flag, or empty the value too.",
            )
        return flags == 1

    def _is_bare(self, key: str, name: str) -> bool:
        """Whether the argument is the text column itself, and not a comparison with it."""
        marks = np.arange(2.0, len(self.table) + 2)
        try:
            return np.array_equal(self.evaluate(key, self._with(name, marks)), marks)
        except LongmixError:
            return False
