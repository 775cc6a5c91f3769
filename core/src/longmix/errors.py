"""How longmix refuses and warns, and the phrases its messages share."""

import contextlib
import contextvars
import difflib
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

SHOWN = 5


class LongmixError(ValueError):
    """A refusal that names the column, rows or argument at fault, and the way out."""


class LongmixWarning(UserWarning):
    """A fit was returned, but part of it must not be read in the ordinary way."""


_chosen = contextvars.ContextVar[tuple[tuple[type, type], ...]]("longmix_warnings", default=())


class _InThisThread(type):
    """A category of warnings that holds those chosen for it in the current thread."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(own is cls and issubclass(other, chosen) for own, chosen in _chosen.get())


class _Ignored(Warning, metaclass=_InThisThread):
    pass


class _Raised(Warning, metaclass=_InThisThread):
    pass


@contextlib.contextmanager
def filtered(
    action: Literal["ignore", "error"], category: type[Warning] = LongmixWarning
) -> Iterator[None]:
    """Ignore or raise a category of warnings within a block, in this thread only.

    `warnings.catch_warnings` acts on every thread, and two that overlap leave a filter behind.
    """
    own = _Ignored if action == "ignore" else _Raised
    in_front = {entry[2] for entry in warnings.filters[:2]} == {_Ignored, _Raised}
    warnings.simplefilter("ignore", _Ignored, append=in_front)  # moving one would leave a gap
    warnings.simplefilter("error", _Raised, append=in_front)
    token = _chosen.set((*_chosen.get(), (own, category)))
    try:
        yield
    finally:
        _chosen.reset(token)


def check_count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """The value as an int, if it is a whole number within these limits; otherwise a refusal."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= most):
        raise LongmixError(
            f"{name}={value!r} is not valid. Give a whole number from {least:,} to {most:,}."
        )
    return int(value)


def check_share(name: str, value: Any, example: float = 0.95) -> None:
    """Refuse a level or a probability that is not strictly between 0 and 1."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise LongmixError(f"{name}={value!r} is not valid. Give a share such as {example}.")


def listing(items: Iterable[Any], shown: int = SHOWN) -> str:
    """`a, b, c`, cut short after `shown` items."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def quoted(items: Iterable[Any], shown: int = SHOWN) -> str:
    """`'a', 'b', 'c'`, cut short after `shown` items."""
    return listing((f"'{item}'" for item in items), shown)


def counted(count: float, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suggestion(name: str, choices: Sequence[str]) -> str:
    """` Did you mean 'x'?`, or nothing where no choice is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f" Did you mean '{by_lowercase[close[0]]}'?" if close else ""


def printable(text: str) -> str:
    """Labels come from the data: keep their control characters from the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
