"""longmix rem"""

from typing import Annotated, Any

lazy import attrs

import longmix
from longmix import cli
from longmix.errors import counted
lazy import longmix_rem
lazy from longmix.files import Columns
lazy from longmix_rem import EventFit
lazy from longmix_rem._formula import parse
lazy from longmix_rem._layout import INDICATORS
lazy from longmix_rem._sources import needs_of

FACTS = "formula n_obs n_strata n_events dropped converged loglik aic bic concordance warnings"


def _columns(formula: str, case: str | None, stratum: str | None, time: str | None) -> Columns:
    """Every column that a long or a wide table might have for this model."""
    parsed = parse(formula)
    spellings: dict[str, list[str]] = {}
    for need in needs_of(parsed, time, True).values():
        sources = (*need.sources(False), *need.sources(True))
        spellings.setdefault(need.bases[-1], []).extend(n for own in sources for n in own.columns)
        spellings[need.bases[-1]] += [f"d_{base}" for base in need.bases]

    def spelt(names: Any) -> set[str]:
        return {own for name in names for own in spellings.get(name, ())}

    values = [own for names in spellings.values() for own in names]
    marks = [parsed.indicator, *INDICATORS, stratum or "stratum"]
    grouping = spelt(effect.variable for effect in parsed.effects if effect.kind == "re")
    return longmix.files.Columns(
        [name for name in (case, stratum) if name],
        [name for name in (*marks, *values) if name],
        ids={stratum or "stratum", *grouping},
        factors=spelt(longmix.files.factors_in([formula])),
        times=spelt([time]),
        others=True,
    )


def _new_columns(fit: EventFit) -> Columns:
    """What `longmix predict` reads for a saved event model."""
    layout = fit.design.layout
    own = _columns(layout.formula, layout.case, layout.stratum, layout.time)
    known: dict[str, Any] = {}
    for key, need in layout.needs().items():
        column = fit.design.table[key]
        names = [n for source in need.sources(False) for n in source.columns]
        names += [n for source in need.sources(True) for n in source.columns]
        if column.levels is not None or names[0] in own.ids:
            known |= dict.fromkeys(names, column.labelled()[1])
    return attrs.evolve(own, required=(), optional=own.names, known=known)


def _record(fit: EventFit) -> dict[str, Any]:
    record = {name: getattr(fit, name) for name in FACTS.split()} | {"backend": fit.backend_name}
    if fit.estimate.coef is not None:
        record |= {"coef": fit.coef, "se": fit.se, "coefficients": cli.records(_table(fit))}
    if fit.estimate.smooths is not None:
        record["smooths"] = cli.records(fit.smooths.rename_axis("term"))
    return record


def _table(fit: EventFit) -> Any:
    return fit.tidy().rename_axis("term")


def rem(
    file: cli.DataFile,
    formula: cli.Formula,
    reading: cli.Reading,
    further: cli.Further,
    backend: Annotated[str, cli.option("gam (the default), clogit or nn.", "NAME")] = "gam",
    case: Annotated[str | None, cli.option("The column that marks events.", "NAME")] = None,
    stratum: Annotated[str | None, cli.option("Groups an event with controls.", "NAME")] = None,
    time: Annotated[str | None, cli.option("The times, for tv() and tvnl().", "NAME")] = None,
    reference: cli.Reference = None,
    as_json: cli.AsJson = False,
    save: cli.Save = None,
    output: cli.Output = None,
) -> None:
    """Fit a relational event model to long or wide case-control data.

    Any other --name VALUE is passed to the backend.

    Examples:
      longmix rem calls.csv "event ~ reciprocity + distance" --backend clogit --stratum event_id
      longmix rem calls.parquet "event ~ nl(distance) + re(sender)" --k 8 --json
    """
    cli.protect([file, reading.catalog], save=save, output=output)
    arguments: dict[str, Any] = {"backend": backend, "case": case, "stratum": stratum, "time": time}
    arguments["reference"] = cli.pairs("--reference", reference, "kind=call")
    data = reading.read(file, _columns(formula, case, stratum, time))
    with cli.stage(f"Fitting {counted(len(data), 'row')}"):
        fit = longmix_rem.rem(formula, data, **arguments, **further.arguments())
    if save:
        fit.save(save)
    if output:
        longmix.files.write(_table(fit).reset_index(), output)
    cli.show(as_json, lambda: _record(fit), fit.summary)


@cli.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("rem", rem, kind="command")
    registry.add("rem", _new_columns, kind="columns")
