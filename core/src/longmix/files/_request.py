"""What to take from a file, and what its owner says about it."""

import functools
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from longmix._tables import missing_column
from longmix.design import Design
from longmix.errors import LongmixError, quoted
from longmix.spec import Model

MISSING = ("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!", "<NA>")
logger = logging.getLogger("longmix.files")


@functools.lru_cache(maxsize=4096)
def _name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().strip('\ufeff\u200b "').split())


@attrs.frozen
class Columns:
    """The columns to read, and what they are for, which decides how their text is understood."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    ids: Collection[str] = ()
    """Labels, even where they look like numbers: 1.1 is not 1.10."""
    factors: Collection[str] = ()
    """Numbers, unless that would merge labels such as 007 and 7."""
    dates: Collection[str] = ()
    times: Collection[str] = ()
    """Dates if they look like dates."""
    verbatim: Collection[str] = ()
    """Text such as <50 that a plugin reads."""
    copied: Collection[str] = ()
    """Cells that no model reads, which stay as they are."""
    others: bool = False
    """Whether the file's other columns are copied too, so that a refusal can list them."""
    known: Mapping[str, pd.Index] = attrs.field(factory=dict)
    """The levels that a fit has seen, to which cells are matched."""

    @classmethod
    def of(cls, *models: Model) -> Columns:
        """What any of these models reads."""
        groups, values, dates, times, factors = (set[Any]() for _ in range(5))
        for model in models:
            formula = model.formula
            terms: list[Any] = [*formula.random, *formula.serial, *formula.terms, *model.derived]
            groups |= {name for term in terms for name in term.group} | {model.spec.cluster}
            groups |= {term.strata for term in formula.serial}
            parts = [formula.fixed, formula.response, *formula.offsets, *model.predictors.values()]
            parts += [term.effects for term in formula.random]
            values |= {name for part in parts for name in part.variables} | {model.spec.weights}
            values |= {n for t in (*formula.terms, *model.derived) for n in _variables(t)}
            dates |= {term.time for term in formula.serial if term.unit}
            times |= {term.time for term in formula.serial}
            factors |= factors_in(part.text for part in parts) | set(model.spec.reference)
        return cls(
            list(dict.fromkeys(name for model in models for name in model.columns)),
            ids=groups - values - times,
            factors=factors | groups,
            dates=dates,
            times=times - values,
            verbatim={name for model in models for name in model.response_sources},
        )

    @classmethod
    def after(cls, design: Design) -> Columns:
        """For new rows: whichever of a fit's columns are there, with the fit's own levels."""
        own = cls.of(design.model)
        strata = [block.strata for block in design.serial if block.strata]
        known = {
            name: grouping.levels.get_level_values(at).unique()
            for grouping in (*design.groupings, *strata)
            for at, name in enumerate(grouping.columns)
            if name in own.ids
        }
        matrices = [design.fixed, *design.predictors.values(), *(b.effects for b in design.random)]
        labels = [item for matrix in matrices for item in matrix.levels.items()]
        labels += [(block.term.time, block.times.clock.labels) for block in design.serial]
        labels += [(name, column.levels) for name, column in design.table.columns.items()]
        known |= {
            name: levels
            for name, levels in labels
            if levels is not None and levels.dtype.kind == "O" and name not in own.verbatim
        }
        return attrs.evolve(own, required=(), optional=own.required, known=known, others=True)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.optional]))

    def locate(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Where each name stands. Without an exact match, case and spacing do not count."""
        names, exact, loose = self.names, dict[str, list[int]](), dict[str, list[int]]()
        for at, name in enumerate(header):
            exact.setdefault(name, []).append(at)
            if name not in names:
                loose.setdefault(_name_key(name), []).append(at)
        found = {name: exact.get(name) or loose.get(_name_key(name)) for name in names}
        return {name: places for name, places in found.items() if places}

    def positions(self, header: Sequence[str], path: Path) -> dict[str, int]:
        found = self.locate(header)
        for name in self.required if found else self.names:
            if name not in found:
                raise missing_column(name, [label for label in header if label])
        if twice := [name for name, places in found.items() if len(places) > 1]:
            raise LongmixError(
                f"{path} has several columns named {quoted(twice)}. Rename all but one."
            )
        own = {name: places[0] for name, places in found.items()}
        rest = ((name, at) for at, name in enumerate(header) if name and self.others)
        return own | {name: at for name, at in rest if name not in own and at not in own.values()}

    def is_copied(self, name: str) -> bool:
        return name in self.copied or name not in self.names


def _variables(term: Any) -> set[str]:
    return set(term.variables) - set(term.group)


def factors_in(texts: Iterable[str]) -> set[str]:
    """The columns that formulas put in C()."""
    pattern = r"\bC\(\s*(?:`([^`]+)`|([\w.]+))\s*[,)]"
    return {a or b for text in texts for a, b in re.findall(pattern, text)}


@attrs.frozen(kw_only=True)
class Options:
    """Answers to what a file leaves open. Messages name them as the command line does."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = attrs.field(default=None)
    date_format: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = attrs.field(factory=dict)
    labels: Collection[str] = ()
    numbers: Collection[str] = ()
    skip_rows: Collection[int] = ()
    all_rows: bool = False
    catalog: Path | None = None

    @decimal.validator
    def _check_decimal(self, _: Any, mark: str | None) -> None:
        if mark not in (None, ".", ","):
            raise LongmixError(f"--decimal '{mark}' is not a decimal mark. Give '.' or ','.")

    @property
    def blanks(self) -> list[str]:
        """The texts that stand for a missing value."""
        return [text for text in (*MISSING, *self.missing) if text not in self.not_missing]
