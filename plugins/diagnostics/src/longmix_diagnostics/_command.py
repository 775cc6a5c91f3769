"""longmix check"""

from pathlib import Path
from typing import Annotated, Any

import typer
lazy import attrs

import longmix
from longmix import cli
from longmix.errors import LongmixError

FLAGGED = 3  # the status under --strict


def _saved(file: Path, modelling: cli.Modelling, reading: cli.Reading) -> longmix.Fit:
    try:
        fit = longmix.load(file)
    except LongmixError as error:
        raise LongmixError(f"{error} To check a data file, give a formula after it.") from None
    if not isinstance(fit, longmix.Fit):
        raise LongmixError(
            f"{file} was not saved by `fit`. Give such a file, or data and a formula."
        )
    if (modelling, reading) != (cli.Modelling(), cli.Reading()):
        raise LongmixError(f"{file} is fitted already. Remove the options of models and files.")
    return fit


def check(
    file: Annotated[Path, typer.Argument(help="A data file, or a saved fit.", metavar="FILE")],
    modelling: cli.Modelling,
    reading: cli.Reading,
    formula: Annotated[
        str | None, typer.Argument(help="The model, for a data file.", metavar="[FORMULA]")
    ] = None,
    checks: Annotated[
        list[str] | None, cli.option("Only these categories or tests.", "LIST")
    ] = None,
    time: Annotated[str | None, cli.option("The column that orders rows.", "NAME")] = None,
    groups: Annotated[list[str] | None, cli.option("Further groupings to test.", "LIST")] = None,
    level: Annotated[float | None, cli.option("Of the flags; by default 0.05.", "SHARE")] = None,
    seed: Annotated[int | None, cli.option("Of the simulations.", "N")] = None,
    strict: Annotated[bool, cli.option("End with status 3 on a flag.", None, "--strict")] = False,
    as_json: cli.AsJson = False,
    output: cli.Output = None,
) -> None:
    """Test a model's assumptions.

    Examples:
      longmix check trial.csv "score ~ arm * week + (1 | id)"
      longmix check trial.longmix --checks autocorrelation,equal_variance --json
    """
    cli.protect([file, reading.catalog], output=output)
    asked: dict[str, Any] = {"time": time, "groups": cli.listed(groups) or None}
    asked |= {"level": level, "seed": seed}
    if formula is None:
        fit = _saved(file, modelling, reading)
    else:
        own = longmix.files.Columns.of(modelling.model(formula))
        more = [name for name in (time, *cli.listed(groups)) if name and name not in own.names]
        columns = attrs.evolve(
            own,
            required=[*own.required, *more],
            ids={*own.ids, *(name for name in more if name != time)},
            times={*own.times, *(name for name in more if name == time)},
        )
        fit = modelling.fit(formula, data := reading.read(file, columns))
        asked["time"] = data[time] if time in more else time
        asked["groups"] = [data[n] if n in more else n for n in cli.listed(groups)] or None
    with cli.stage("Checking"):
        given = {name: value for name, value in asked.items() if value is not None}
        found = fit.check_assumptions(cli.listed(checks) or None, **given)
    if output:
        longmix.files.write(found.results, output)
    tables = {name: getattr(found, name) for name in ("results", "flagged", "unavailable")}
    record = {"formula": fit.formula, "n_obs": fit.n_obs, "level": found.level}
    cli.show(
        as_json, lambda: record | {k: cli.records(v) for k, v in tables.items()}, found.summary
    )
    if strict and len(found.flagged):
        raise typer.Exit(FLAGGED)


@cli.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("check", check, kind="command")
