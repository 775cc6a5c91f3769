"""What commands print and write."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import longmix
from longmix.errors import LongmixError, printable

if TYPE_CHECKING:
    import pandas as pd

QUIET_SECONDS = 2.0


@contextlib.contextmanager
def stage(doing: str) -> Iterator[None]:
    """Say on standard error what is being done, if it takes long enough to wonder."""
    timer = threading.Timer(QUIET_SECONDS, sys.stderr.write, [f"{printable(doing)} ...\n"])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextlib.contextmanager
def killable() -> Iterator[None]:
    """For work that writes nothing: Ctrl-C ends the process even within a library's own code."""
    ours = threading.current_thread() is threading.main_thread()
    if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def protect(inputs: Iterable[Path | None], **outputs: Path | None) -> None:
    """Before any work, refuse outputs that cannot be written or would replace another file of
    the command. Each is given under the name of its option.
    """
    sources = [Path("/dev/stdin") if str(path) == "-" else path for path in inputs if path]
    targets = {f"--{name} {path}": path for name, path in outputs.items() if path is not None}
    for named, path in targets.items():
        if any(_same(path, source) for source in sources):
            raise LongmixError(f"{named} would overwrite an input. Choose another name.")
        if path.is_dir() or not path.parent.is_dir():
            raise LongmixError(f"{named} is not a file in an existing folder. Check the path.")
    for first, second in itertools.combinations(targets, 2):
        if _same(targets[first], targets[second]):
            raise LongmixError(f"{first} and {second} are one file. Give each its own.")
    if (table := outputs.get("output")) and table.suffix.lower() not in longmix.files.WRITTEN:
        raise LongmixError(
            f"--output {table} has no known format. End it in {', '.join(longmix.files.WRITTEN)}."
        )


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows, each with its label if the index has a name."""
    named = any(table.index.names) and not set(table.index.names) & set(table.columns)
    return (table.reset_index() if named else table).to_dict("records")


def _plain(value: Any) -> Any:
    """JSON has no NaN, no infinity and only text for keys."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "to_dict"):
        return _plain(value.to_dict())
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if str(value) in ("<NA>", "NaT") else str(value)


def show(as_json: bool, record: Callable[[], Mapping[str, Any]], text: Callable[[], Any]) -> None:
    """Print a result in the one form that was asked for."""
    if as_json:
        print(json.dumps(_plain(record()), indent=2))
    else:
        print("\n".join(map(printable, str(text()).split("\n"))))


def fit_record(fit: longmix.Fit) -> dict[str, Any]:
    """What --json says of a fit."""
    names = "formula method approximation n_obs converged singular loglik aic bic sigma coef se"
    details = {
        name: {
            "tables": {own.title: [own.header, *own.rows] for own in detail.sections()},
            "notes": detail.notes(),
        }
        for name, detail in fit.details.items()
    }
    return {name: getattr(fit, name) for name in names.split()} | {
        "family": fit.design.model.family_name,
        "link": fit.design.model.family.link,
        "n_dropped": len(fit.design.table) - fit.n_obs,
        "variance_components": records(fit.variance_components),
        "family_parameters": fit.family_parameters,
        "details": details,
        "warnings": fit.warnings,
    }
