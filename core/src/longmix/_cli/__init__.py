"""The command line. Commands import the scientific stack only when they run."""

import atexit
import gc
import io
import logging
import sys
import warnings
from collections.abc import Sequence

import typer

from longmix._cli.app import run
from longmix.errors import LongmixError, LongmixWarning, printable

INTERRUPTED = 130
_ORDER = "pandas.Categorical(..., categories=[...], ordered=True)"


def _say(kind: str, message: object) -> None:
    text = " ".join(str(message).split()).replace(_ORDER, "--levels NAME=first,second,...")
    print(f"{kind}: {printable(text)}", file=sys.stderr)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Bad input is one line and the status 1, or 2 for a wrong command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = "utf-8" if stream.encoding in ("ascii", "ANSI_X3.4-1968") else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    atexit.register(gc.freeze)  # the last collection would only delay the exit
    logging.getLogger("longmix").addHandler(notes := _Notes())
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", LongmixWarning)
            status = run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except typer.TyperException as error:
        _say("Error", f"{getattr(error, 'format_message', error.__str__)()} See --help.")
        return 2
    except (LongmixError, OSError, MemoryError) as error:
        _say("Error", " ".join([str(error) or "The memory has run out.", *notes.lines]))
        return 1
    finally:
        logging.getLogger("longmix").removeHandler(notes)
    for line in dict.fromkeys(notes.lines):
        _say("Note", line)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _say("Warning", message)
    return status or 0
