"""longmix mixture"""

from typing import Annotated, Any

lazy import attrs
lazy import pandas as pd

import longmix
from longmix import cli
from longmix.errors import counted
lazy from longmix.files import Columns
lazy from longmix_mixture import Mixture, growth_mixture
lazy from longmix_mixture._options import OBSERVED, Options, parse

FACTS = "formula distribution classes n_obs n_persons converged loglik aic bic sabic entropy nu"


def _columns(formula: str, arguments: dict[str, Any]) -> Columns:
    known = attrs.fields_dict(Options)
    parsed = parse(Options(formula, **{k: v for k, v in arguments.items() if k in known}))
    own = longmix.files.Columns.of(parsed.model)
    outcomes = [name for terms in parsed.outcomes.values() for name in terms.variables]
    person = set(parsed.person) - set(own.names)  # (0 | id) is no term of the model
    names = [name for name in (*outcomes, *own.names, *parsed.person) if name != OBSERVED]
    return attrs.evolve(own, required=names, ids={*own.ids, *person})


def _new_columns(mixture: Mixture) -> Columns:
    """What `longmix predict` reads for a saved mixture."""
    return longmix.files.Columns.after(mixture.sample.design)


def _persons(mixture: Mixture) -> pd.DataFrame:
    table = mixture.probabilities.add_prefix("probability ")
    table.insert(0, "class", mixture.assignments)
    return table.reset_index(allow_duplicates=True)


def _record(mixture: Mixture) -> dict[str, Any]:
    return {name: getattr(mixture, name) for name in FACTS.split()} | {
        "proportions": mixture.proportions,
        "coefficients": cli.records(mixture.tidy()),
        "variance_components": cli.records(mixture.variance_components),
        "assignments": mixture.assignments,
        "warnings": mixture.warnings,
    }


def mixture(
    file: cli.DataFile,
    formula: cli.Formula,
    reading: cli.Reading,
    classes: Annotated[str, cli.option("How many (2), or a range to compare: 1-5.", "N")] = "2",
    distribution: Annotated[str | None, cli.option("t (default), gaussian, huber.", "NAME")] = None,
    nu: Annotated[float | None, cli.option("The t's df; by default estimated.", "NUMBER")] = None,
    covariance: Annotated[str | None, cli.option("full, block or diagonal.", "NAME")] = None,
    varying: Annotated[list[str] | None, cli.option("By class: random, residual.", "LIST")] = None,
    common: Annotated[str | None, cli.option("Shared terms: '~ sex'.", "FORMULA")] = None,
    membership: Annotated[str | None, cli.option("Predictors of class.", "FORMULA")] = None,
    penalty: Annotated[str | None, cli.option("On the coefficients: lasso.", "NAME")] = None,
    engine: Annotated[str | None, cli.option("em (the default) or mcmc.", "NAME")] = None,
    starts: Annotated[int | None, cli.option("How many starting points.", "N")] = None,
    seed: Annotated[int | None, cli.option("By default 0.", "N")] = None,
    n_jobs: Annotated[int | None, cli.option("Workers; -1 is all cores.", "N")] = None,
    reference: cli.Reference = None,
    as_json: cli.AsJson = False,
    save: cli.Save = None,
    output: cli.Output = None,
) -> None:
    """Find latent classes of trajectories.

    --output writes each person's class. Of a range of classes, the best by BIC is reported.

    Examples:
      longmix mixture visits.csv "memory + speed ~ year + (1 + year | id)" --classes 3
      longmix mixture visits.csv "memory ~ year + (1 | id)" --classes 1-4 --output classes.xlsx
    """
    cli.protect([file, reading.catalog], save=save, output=output)
    numbers = cli.ranges("--classes", [classes])
    asked = {
        "distribution": distribution,
        "nu": nu,
        "covariance": covariance,
        "varying": cli.listed(varying),
        "common": common,
        "membership": membership,
        "penalty": penalty,
        "engine": engine,
        "starts": starts,
        "seed": seed,
        "n_jobs": n_jobs,
        "reference": cli.pairs("--reference", reference, "arm=placebo"),
    }
    arguments: dict[str, Any] = {key: value for key, value in asked.items() if value is not None}
    data = reading.read(file, _columns(formula, arguments))
    with cli.stage(f"Fitting {counted(len(data), 'row')}"):
        if len(numbers) == 1:
            compared, best = None, growth_mixture(formula, data, numbers[0], **arguments)
        else:
            best = (compared := growth_mixture(formula, data, numbers, **arguments)).best
    if save:
        best.save(save)
    if output:
        longmix.files.write(_persons(best), output)
    cli.show(
        as_json,
        lambda: _record(best) | ({} if compared is None else {"comparison": cli.records(compared)}),
        lambda: ("" if compared is None else f"{compared.to_string()}\n\n") + str(best.summary()),
    )


@cli.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("mixture", mixture, kind="command")
    registry.add("mixture", _new_columns, kind="columns")
