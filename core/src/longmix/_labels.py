"""Text that is probably not the factor it seems to be: misspelt labels, and numbers."""

import collections
import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix.errors import LongmixError, counted, printable, quoted

MANY = 12  # more distinct numbers than this are no factor; more labels than this may be ids
SEVERAL = 5  # so many distinct numbers are no factor either, if the words among them are rare
RARE = 0.02

_APART = "\U0010ffff"  # joins labels, so that one call treats them all
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?(?:[biup]|em|strong|span|br ?/?)>|&nbsp;|\*\*\b|\b\*\*")
_GENOTYPE = re.compile(r"(?:([a-z]\w{0,3}?)[/|]?\1[ ;,]?)+")  # Aa, AaBb, Rht/rht, in lower case
_QUANTITY = re.compile(r"\W{0,2}\d[\d.,'\s]*(?:[eE][-+]?\d+)?\W{0,2}|[-+]?\d+[.,]\d+ ?\D{1,6}")
_OPEN_ENDED = re.compile(r"[<>≤≥]=? ?\d.*|\d+ ?(?:\+|[-\u2013] ?\d+|(?:or|and) \w+)")


def canonical(labels: list[str]) -> list[str] | None:
    """Unicode's composed form of each label; None if all are in it."""
    if unicodedata.is_normalized("NFC", _APART.join(labels)):
        return None
    return [unicodedata.normalize("NFC", label) for label in labels]


def as_seen(labels: list[str]) -> list[str]:
    """Without what a reader overlooks: width, spacing, markup, a full stop and the like."""
    return _as_seen(labels).split(_APART)


def _as_seen(labels: list[str]) -> str:
    text = _APART.join(labels) + _APART
    if not text.replace(_APART, "").isascii():
        text = unicodedata.normalize("NFKC", text)
    if any(sign in text for sign in "\x1b<&*"):
        text = _MARKUP.sub("", text)
    text = " ".join(_INVISIBLE.sub("", text).split())
    for edge in (f" {_APART}", f"{_APART} ", f".{_APART}"):
        text = text.replace(edge, _APART)
    return text[:-1]


def folded(labels: list[str]) -> list[str]:
    """Keys that are equal for labels that look alike."""
    return _as_seen(labels).casefold().split(_APART)


def _style(label: str) -> tuple[bool, bool, bool]:
    return label.islower(), label.isupper(), label[1:].islower()


def lookalikes(codes: NDArray[np.int32], levels: pd.Index) -> str | None:
    """Describes two labels that are probably one, if there are any.

    Case alone tells genotypes and some ids apart. It is taken for a slip only between plain
    words among few levels, or where one spelling has too few rows to be a level like the others.
    """
    labels = levels.tolist()
    if not labels or not isinstance(labels[0], str):
        return None
    joined = _as_seen(labels)
    keys = joined.casefold().split(_APART)
    if len(set(keys)) == len(keys) or len(keys) != len(labels):
        return None
    seen, many = joined.split(_APART), len(labels) > MANY
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    styles = collections.Counter(map(_style, seen))
    case_is_used = many and max(styles.values()) < 0.8 * len(labels)
    typical = np.median(counts) if many else 0
    commonest: dict[str, int] = {}
    for at in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        twin = commonest.setdefault(seen[at] + _APART, at)
        if twin == at:
            twin = commonest.setdefault(keys[at], at)
            if twin == at or case_is_used or _GENOTYPE.fullmatch(keys[at]):
                continue
            word = not many and re.search(r"[^\W\d]{3}", keys[at]) and any(_style(seen[at]))
            if not (word or 4 * counts[at] <= counts[twin] or counts[[at, twin]].sum() <= typical):
                continue
        return " and ".join(
            f"'{printable(labels[i])}' ({counted(int(counts[i]), 'row')})" for i in (twin, at)
        )
    return None


def refuse_stray_words(
    name: str, codes: NDArray[np.int32], levels: pd.Index, *, declared: bool = False
) -> None:
    """Refuse numbers that a few words, or their symbols, have turned into text.

    Categories that the caller `declared` are refused only for words among many fractions.
    """
    text = levels.astype(str)
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    plain = np.asarray(pd.notna(values))
    numeric = plain | np.array([bool(_QUANTITY.fullmatch(label)) for label in text.tolist()], bool)
    many = numeric.sum() > max(MANY, 2 * (~numeric).sum())
    if declared:
        refused = many and not plain.all() and (values % 1 > 0).sum() > MANY
    else:
        words = np.array([not _OPEN_ENDED.fullmatch(label) for label in text[~plain]], bool)
        several = plain.sum() >= max(SEVERAL, 2 * len(words)) and words.any()
        refused = many or (several and (~plain)[codes].sum() <= max(1, RARE * len(codes)))
    if refused:
        found = (
            f"and also {quoted(text[~plain])}"
            if plain.any() and not plain.all()
            else f"stored as text, such as {quoted(text, 2)}"
        )
        count = plain.sum() if plain.any() else numeric.sum()
        raise LongmixError(
            f"'{name}' holds {count:,} different numbers {found}. Convert it to numbers, "
            f"with blanks for missing values, or write C({name}) if it really is a factor."
        )
