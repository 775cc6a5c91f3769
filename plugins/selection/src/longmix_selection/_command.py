"""longmix rank"""

import re
from typing import Annotated, Any

import longmix
from longmix import cli
from longmix.errors import LongmixError
lazy from longmix_selection import rank_structures

CANDIDATE = "Terms to add, as TERMS or NAME=TERMS; none adds nothing. Repeat it."


def _candidates(given: list[str]) -> dict[str, str | None]:
    candidates: dict[str, str | None] = {}
    for text in given:
        named = re.fullmatch(r"\s*([^=(|`]+?)\s*=(.*)", text, re.DOTALL)
        terms = (named[2] if named else text).strip()
        empty = terms.lower() in ("", "none", "independent")
        name = named[1] if named else "independent" if empty else terms
        if name in candidates:
            raise LongmixError(f"Two candidates are named '{name}'. Give each its own name.")
        candidates[name] = None if empty else terms
    return candidates


def rank(
    file: cli.DataFile,
    formula: cli.Formula,
    candidate: Annotated[list[str], cli.option(CANDIDATE, "TERMS", "--candidate", "-c")],
    modelling: cli.Modelling,
    reading: cli.Reading,
    criterion: Annotated[str, cli.option("bic (the default), aic, loglik or cv.", "NAME")] = "bic",
    folds: Annotated[int | None, cli.option("Of cv; by default 5.", "N")] = None,
    metric: Annotated[str | None, cli.option("Of cv; by default loglik.", "NAME")] = None,
    seed: Annotated[int | None, cli.option("Of cv; by default 0.", "N")] = None,
    n_jobs: Annotated[int | None, cli.option("Workers; -1 is all cores.", "N")] = None,
    as_json: cli.AsJson = False,
    save: cli.Save = None,
    output: cli.Output = None,
) -> None:
    """Rank covariance structures on the same rows, best first.

    Examples:
      longmix rank trial.csv "y ~ arm + (1 | id)" -c none -c "ar1(t | id)" -c "ou(t | id)"
      longmix rank trial.csv "y ~ arm" -c "cs=cs(t | id)" -c "ar=ar1(t | id)" --criterion cv
    """
    cli.protect([file, reading.catalog], save=save, output=output)
    candidates = _candidates(candidate)
    formulas = [formula, *(f"{formula} + {terms}" for terms in candidates.values() if terms)]
    data = reading.read(file, longmix.files.Columns.of(*map(modelling.model, formulas)))
    arguments: dict[str, Any] = {"folds": folds, "metric": metric, "seed": seed, "n_jobs": n_jobs}
    arguments |= {"criterion": criterion, **modelling.arguments(), "refit": save is not None}
    with modelling.selection():
        ranked = rank_structures(formula, data, candidates, **arguments)
    if save and ranked.fit:
        ranked.fit.save(save)
    if output:
        longmix.files.write(ranked.ranking, output)
    record = {name: getattr(ranked, name) for name in ("selected", "formula", "criterion", "n_obs")}
    cli.show(as_json, lambda: record | {"ranking": cli.records(ranked.ranking)}, lambda: ranked)


@cli.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("rank", rank, kind="command")
