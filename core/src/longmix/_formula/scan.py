"""Finding the structure of formula text without being misled by quotes, backticks or brackets."""

import re

from longmix.errors import LongmixError

MAX_LENGTH = 100_000
MAX_DEPTH = 30
NAME = r"`[^`]+`|[^\W\d][\w.]*"
_QUOTED = re.compile(r"""`[^`]*`|"[^"\\]*"|'[^'\\]*'""")
_DOTTED = re.compile(r"(?<![\w.])(?!np\.|contr\.)[^\W\d]\w*(?:\.[^\W_]\w*)+(?!\w|\s*\()")
_CLOSER = {"(": ")", "[": "]", "{": "}"}


def unquoted(text: str) -> str:
    """The text with each quoted stretch blanked to the same length."""
    return _QUOTED.sub(lambda match: "\0" * len(match[0]), text)


def outline(text: str) -> str:
    """The text with quoted stretches and everything inside brackets blanked to the same length."""
    if len(text) > MAX_LENGTH:
        raise LongmixError(
            f"The formula is over the limit of {MAX_LENGTH:,} characters. Shorten it."
        )
    shown: list[str] = []
    expected: list[str] = []
    for character in unquoted(text):
        if character in "`'\"\\#":
            raise LongmixError(
                f"The formula has a stray {character} in: {text}. Close or remove it."
            )
        if character in ")]}" and (not expected or expected.pop() != character):
            raise LongmixError(
                f"The formula has an unmatched '{character}' in: {text}. Balance the brackets."
            )
        shown.append("\0" if expected else character)
        if character in _CLOSER:
            expected.append(_CLOSER[character])
            if len(expected) > MAX_DEPTH:
                raise LongmixError(
                    f"The formula nests brackets more than {MAX_DEPTH} deep. Simplify it."
                )
    if expected:
        raise LongmixError(
            f"The formula lacks a closing '{expected[-1]}' in: {text}. Balance the brackets."
        )
    return "".join(shown)


def split(text: str, separator: str) -> list[str]:
    """Split at the matches of a pattern that lie outside brackets and quotes."""
    cuts = [at for match in re.finditer(separator, outline(text)) for at in match.span()]
    edges = [0, *cuts, len(text)]
    return [text[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True)]


def as_call(text: str) -> tuple[str, str] | None:
    """The name and the inside of `name(inside)`; the name is empty for plain brackets."""
    match = re.fullmatch(r"([\w.]*)\s*\((\0*)\)", outline(text))
    return (match[1], text[match.start(2) : match.end(2)].strip()) if match else None


def as_name(text: str) -> str | None:
    """The column that the text names, if that is all it does."""
    return text.strip("`") if re.fullmatch(NAME, text) else None


def quote_dotted(text: str) -> str:
    """With backticks around each name such as Solar.R, which Python takes for an attribute."""
    for match in reversed(list(_DOTTED.finditer(unquoted(text)))):
        text = f"{text[: match.start()]}`{match[0]}`{text[match.end() :]}"
    return text


def tidy(text: str) -> str:
    """The text with runs of white space outside quotes made single spaces."""
    pieces = re.split(f"({_QUOTED.pattern})", text)
    pieces[::2] = [re.sub(r"\s+", " ", piece) for piece in pieces[::2]]
    return "".join(pieces).strip()
