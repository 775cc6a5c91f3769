"""Options that several commands take."""

import ast
import contextlib
import csv
import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

import longmix
from longmix.cli._output import killable, stage
from longmix.errors import LongmixError, counted
lazy from longmix.files import Columns
lazy from longmix.spec import Model

LONGEST_RANGE = 1_000_000


def option(about: str, metavar: str | None = None, *names: str) -> Any:
    """An option whose default needs no showing."""
    return typer.Option(*names, help=about, metavar=metavar, show_default=False)


_FORMATS = "CSV, TSV, Excel, Parquet, SAS, SPSS or Stata; - is standard input."
DataFile = Annotated[Path, typer.Argument(help=_FORMATS, metavar="FILE")]
Formula = Annotated[str, typer.Argument(help="The model, in quotes.", metavar="FORMULA")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Output = Annotated[Path | None, option("Write the table: .csv, .tsv, .xlsx, .parquet.", "FILE")]
Save = Annotated[Path | None, option("Save the fit, for `predict` and longmix.load.", "FILE")]
Reference = Annotated[list[str] | None, option("A reference level: arm=placebo.", "NAME=LEVEL")]


def pairs(name: str, items: Iterable[str] | None, example: str) -> dict[str, str]:
    """From a repeated option of the form NAME=VALUE."""
    if not all("=" in item for item in items or ()):
        raise LongmixError(f"{name} takes NAME=VALUE. Write, for example, {name} {example}.")
    parts = (item.partition("=") for item in items or ())
    return {key.strip(): value.strip() for key, _, value in parts}


def listed(items: Iterable[str] | None) -> list[str]:
    """From a repeated option, or one with commas. Double quotes keep a comma in an item."""
    rows = csv.reader((item.replace("\n", " ") for item in items or ()), skipinitialspace=True)
    return [item.strip() for row in rows for item in row]


def ranges(name: str, items: Iterable[str] | None) -> list[int]:
    """Whole numbers, from text such as 2,5-7."""
    numbers: list[int] = []
    for item in listed(items):
        ends = re.fullmatch(r"(\d{1,12})(?: ?- ?(\d{1,12}))?", item)
        if not ends or not 0 <= int(ends[2] or ends[1]) - int(ends[1]) < LONGEST_RANGE:
            raise LongmixError(f"{name} cannot take '{item}'. Write, for example, 3 or 1-5 or 2,4.")
        numbers += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return numbers


def _literal(text: str) -> Any:
    """A number, truth value or list where the text spells one, and otherwise the text."""
    if text.lower() in ("true", "false", "none"):
        text = text.capitalize()
    try:
        return ast.literal_eval(text)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        return listed([text]) if "," in text and not set("(~") & set(text) else text


@dataclasses.dataclass(frozen=True)
class Further:
    """Options that the command does not know, which become keyword arguments of the library."""

    further: Annotated[list[str] | None, typer.Option(hidden=True)] = None

    def arguments(self) -> dict[str, Any]:
        given = pairs("--further", self.further, "name=1")
        if taken := given.keys() & {"formula", "data", "structures"}:
            raise LongmixError(f"There is no option --{taken.pop()}. See --help.")
        return {name: _literal(text) for name, text in given.items()}


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a file, where it leaves something open."""

    sheet: Annotated[str | None, option("The sheet of a workbook.", "NAME")] = None
    encoding: Annotated[str | None, option("Of the file's text: cp1251.", "NAME")] = None
    decimal: Annotated[str | None, option("The decimal mark: . or ,", "MARK")] = None
    date_format: Annotated[str | None, option("Of dates: %d/%m/%Y.", "FORMAT")] = None
    missing: Annotated[list[str] | None, option("A further missing value: -99.", "TEXT")] = None
    not_missing: Annotated[list[str] | None, option("A label after all: NA.", "TEXT")] = None
    levels: Annotated[list[str] | None, option("An order: visit=pre,post.", "NAME=LIST")] = None
    labels: Annotated[list[str] | None, option("A column to take as labels.", "NAME")] = None
    numbers: Annotated[list[str] | None, option("A column to take as numbers.", "NAME")] = None
    skip_rows: Annotated[list[str] | None, option("Rows to leave out: 2,90-95.", "LIST")] = None
    all_rows: Annotated[bool, option("Take every row as data.", None, "--all-rows")] = False
    catalog: Annotated[Path | None, option("SAS value labels (.sas7bcat).", "FILE")] = None

    def read(self, file: Path, columns: Columns) -> pd.DataFrame:
        orders = pairs("--levels", self.levels, "visit=pre,mid,post")
        given: dict[str, Any] = vars(self) | {
            "levels": {name: listed([order]) for name, order in orders.items()},
            "labels": listed(self.labels),
            "numbers": listed(self.numbers),
            "skip_rows": frozenset(ranges("--skip-rows", self.skip_rows)),
        }
        options = longmix.files.Options(**{k: v for k, v in given.items() if v is not None})
        with killable(), stage(f"Reading {file}"):
            return longmix.files.read(file, columns, options)


@dataclasses.dataclass(frozen=True)
class Modelling(Further):
    """The arguments of `longmix.fit`."""

    family: Annotated[str | None, option("By default gaussian.", "NAME")] = None
    link: Annotated[str | None, option("By default the family's first.", "NAME")] = None
    method: Annotated[str | None, option("reml or ml.", "NAME")] = None
    approximation: Annotated[str | None, option("Of the likelihood.", "NAME")] = None
    penalty: Annotated[str | None, option("On the coefficients.", "NAME")] = None
    weights: Annotated[str | None, option("The column of weights.", "NAME")] = None
    dispersion: Annotated[str | None, option("Its predictors: '~ site'.", "FORMULA")] = None
    zero_inflation: Annotated[str | None, option("Its predictors: '~ x'.", "FORMULA")] = None
    reference: Reference = None
    cluster: Annotated[str | None, option("The column of the primary id.", "NAME")] = None
    se: Annotated[bool, option("Compute standard errors (the default).")] = True
    route: Annotated[str | None, option("Force a route of the solver.", "NAME")] = None
    max_iterations: Annotated[int | None, option("By default 200.", "N")] = None
    plugins: Annotated[list[str] | None, option("The only plugins to use.", "LIST")] = None

    def arguments(self) -> dict[str, Any]:
        """Without `plugins`, which `selection` applies."""
        own = vars(self) | {"reference": pairs("--reference", self.reference, "arm=placebo")}
        own |= {"further": None, "plugins": None}
        return {key: value for key, value in own.items() if value is not None} | super().arguments()

    def selection(self) -> contextlib.AbstractContextManager[None]:
        if self.plugins is None:
            return contextlib.nullcontext()
        return longmix.registry.only(*listed(self.plugins))

    def model(self, formula: str) -> Model:
        return longmix.spec.Model.of(longmix.spec.Spec.of(formula, self.arguments()))

    def fit(self, formula: str, data: pd.DataFrame) -> longmix.Fit:
        with self.selection(), stage(f"Fitting {counted(len(data), 'row')}"):
            return longmix.fit(formula, data, **self.arguments())
