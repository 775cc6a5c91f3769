"""The core's own commands."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any
lazy import inspect

import typer
lazy import attrs
lazy import pandas as pd

import longmix
from longmix import cli
from longmix.errors import LongmixError, counted, printable

EXAMPLE = "np.log(invest) ~ np.log(value) + decades + (1 + decades | firm) + ar1(year | firm)"
MODES = "conditional (the default), forecast, zero, marginal or new_cluster."


def fit(
    file: cli.DataFile,
    formula: cli.Formula,
    modelling: cli.Modelling,
    reading: cli.Reading,
    as_json: cli.AsJson = False,
    report: Annotated[Path | None, cli.option("Write an HTML report.", "FILE")] = None,
    save: cli.Save = None,
    output: cli.Output = None,
    df: Annotated[str | None, cli.option("The method for degrees of freedom.", "NAME")] = None,
    level: Annotated[float, cli.option("Of the intervals; by default 0.95.", "SHARE")] = 0.95,
) -> None:
    """Fit a model to a file, and print its summary.

    --output writes the coefficients.

    Examples:
      longmix fit trial.csv "score ~ arm * week + (1 | id) + ar1(week | id)"
      longmix fit trial.xlsx "seizures ~ arm + (1 | id)" --family poisson --json
      longmix fit trial.sav "score ~ arm + (1 | id)" --report trial.html --save trial.longmix
    """
    cli.protect([file, reading.catalog], report=report, save=save, output=output)
    if report:
        longmix.registry.get("display", "report")  # if it is missing, say so before the work
    data = reading.read(file, longmix.files.Columns.of(modelling.model(formula)))
    result = modelling.fit(formula, data)
    if save:
        result.save(save)

    def table() -> pd.DataFrame:
        return result.tidy(df, level=level).rename_axis("term")

    if output:
        longmix.files.write(table().reset_index(), output)
    if report:
        with cli.stage(f"Writing {report}"):
            result.report(report)
    cli.show(
        as_json,
        lambda: cli.fit_record(result) | {"coefficients": cli.records(table())},
        lambda: result.summary(df, level),
    )


def predict(
    saved: Annotated[Path, typer.Argument(help="A fit, as --save wrote it.", metavar="FIT")],
    file: cli.DataFile,
    reading: cli.Reading,
    further: cli.Further,
    mode: Annotated[str | None, cli.option(MODES, "NAME")] = None,
    interval: Annotated[str | None, cli.option("confidence or prediction.", "KIND")] = None,
    level: Annotated[float | None, cli.option("Of the interval; by default 0.95.", "SHARE")] = None,
    given: Annotated[Path | None, cli.option("Observed rows of new subjects.", "FILE")] = None,
    scale: Annotated[str | None, cli.option("response (the default) or link.", "NAME")] = None,
    terms: Annotated[bool, cli.option("Give each term's part.", None, "--terms")] = False,
    keep: Annotated[list[str] | None, cli.option("Further columns to copy.", "LIST")] = None,
    as_json: cli.AsJson = False,
    output: cli.Output = None,
) -> None:
    """Predict a file's rows from a saved fit, as CSV.

    Examples:
      longmix predict trial.longmix visits.csv --interval prediction
      longmix predict trial.longmix visits.csv --mode marginal --output means.xlsx
    """
    cli.protect([saved, file, given, reading.catalog], output=output)
    result = longmix.load(saved)
    if isinstance(result, longmix.Fit):
        columns = longmix.files.Columns.after(result.design)
    else:
        columns = longmix.registry.get("columns", longmix.archive.read(saved).kind)(result)
    asked: dict[str, Any] = {"mode": mode, "interval": interval, "level": level, "scale": scale}
    asked |= {"terms": terms or None, "given": given and reading.read(given, columns)}
    arguments = {key: value for key, value in asked.items() if value is not None}
    arguments |= further.arguments()
    for name in arguments.keys() - list(inspect.signature(result.predict).parameters)[1:]:
        raise LongmixError(f"The predictions of {saved} have no option --{name}. Remove it.")
    copied = [name for name in cli.listed(keep) if name not in columns.names]
    columns = attrs.evolve(columns, required=copied, copied=copied)
    data = reading.read(file, columns)
    with cli.stage(f"Predicting {counted(len(data), 'row')}"):
        predicted = result.predict(data, **arguments)
    predicted = predicted.to_frame("estimate") if isinstance(predicted, pd.Series) else predicted
    predicted = predicted.set_axis(_headings(predicted.columns), axis=1)
    table = pd.concat([data.index.to_series(), data.filter(columns.names), predicted], axis=1)
    taken = table.columns.duplicated(keep="last")  # the prediction's own names stay as they are
    table.columns = [f"{n} (file)" if t else n for n, t in zip(table.columns, taken, strict=True)]
    table = table.reset_index(drop=True)
    if output:
        longmix.files.write(table, output)
    if as_json:
        cli.show(True, lambda: {"predictions": cli.records(table)}, str)
    elif not output and sys.stdout.isatty():
        cli.show(False, dict, longmix.files.as_csv(table).decode().rstrip)
    elif not output:
        sys.stdout.buffer.write(longmix.files.as_csv(table))
        sys.stdout.flush()


def _headings(columns: pd.Index) -> list[str]:
    """Numbered columns say what they number, as in "class 1"."""

    def part(name: Any, value: Any) -> str:
        return value if isinstance(value, str) else f"{name} {value}"

    keys = (key if isinstance(key, tuple) else (key,) for key in columns)
    return [", ".join(map(part, columns.names, key, strict=True)) for key in keys]


def example(as_json: cli.AsJson = False) -> None:
    """Fit a model to Grunfeld's investment data.

    Example:
      longmix example
    """
    data = longmix.datasets.grunfeld()
    result = longmix.fit(EXAMPLE, data.assign(decades=(data["year"] - 1935) / 10))
    title = "Investment of 11 US firms, 1935 to 1954 (Grunfeld; public domain)"
    cli.show(as_json, lambda: cli.fit_record(result), lambda: f"{title}\n\n{result.summary()}")


def plugins(as_json: cli.AsJson = False) -> None:
    """List the installed plugins, and say which do not load.

    Example:
      longmix plugins --json
    """
    found: list[dict[str, Any]] = []
    for entry in longmix.registry.installed():
        about, error = "", None
        try:
            about = (longmix.registry.get(entry.kind, entry.name).__doc__ or "").partition("\n")[0]
        except LongmixError as broken:
            error = printable(" ".join(str(broken).split()))
        found.append(attrs.asdict(entry) | {"about": about, "error": error})
    rows = [
        [
            own["kind"],
            own["name"],
            f"{own['distribution']} {own['version']}",
            f"BROKEN: {own['error']}" if own["error"] else own["about"],
        ]
        for own in found
    ]
    section = longmix.results.Section("Installed plugins", ["kind", "name", "from", ""], rows, 4)
    cli.show(as_json, lambda: {"plugins": found}, section.text)
