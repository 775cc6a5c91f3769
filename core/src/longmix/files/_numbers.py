"""Numbers as people write them: with either decimal mark, thousands marks and other signs."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longmix.errors import LongmixError
from longmix.files._grid import SAMPLE, flags
from longmix.parameters import Floats

_OTHER = {".": ",", ",": "."}
_GAPS = " '\u2019\u2009\u202f\xa0"


def _pattern(mark: str) -> str:
    """A number whose decimal mark is this one. Groups of two digits are those of India."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{_GAPS}{_OTHER[mark]}]\d{{3}})+"
    grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (mark == ".")
    digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+]?(?:{digits}|(?i:inf|infinity))$"


def _signed(text: pa.Array) -> pa.Array:
    """With an ordinary minus in front, for the typographic one, for (1.5) and for 1.5-."""
    if not flags(pc.string_is_ascii(text)).all():
        wide = pc.match_substring_regex(text, "^[-+.,\uff0b-\uff19]+$")  # full-width digits
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
        text = pc.replace_substring_regex(text, "[\u2212\u2013]", "-")
    return pc.replace_substring_regex(text, r"^(?:\(([\d., ]+)\)|([\d., ]+)-)$", r"-\1\2")


def _fits(text: pa.Array) -> dict[str, Any]:
    return {mark: flags(pc.match_substring_regex(text, _pattern(mark))) for mark in _OTHER}


def _proven(fits: dict[str, Any]) -> set[str]:
    """The marks that some number cannot be read without."""
    return {mark for mark, other in _OTHER.items() if (fits[mark] & ~fits[other]).any()}


def _cast(text: pa.Array) -> Floats:
    return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)


@attrs.frozen(eq=False, slots=False)
class Numbers:
    """Reads the numbers of one file. A column such as 1,234 takes its mark from the others."""

    given: str | None
    delimiter: str = ""
    columns: Sequence[pa.Array] = ()

    @functools.cached_property
    def _elsewhere(self) -> set[str]:
        return {mark for text in self.columns for mark in _proven(_fits(_signed(text[:SAMPLE])))}

    def plain(self, text: pa.Array) -> Floats | None:
        """The values at once, if all are bare numbers whose first rows leave no doubt."""
        head = text[:SAMPLE]
        fits = _fits(head)
        if not (fits["."] | fits[","] | flags(head.is_null())).all():
            return None
        marks = {self.given} if self.given else _proven(fits) or {"." * (self.delimiter == ",")}
        if marks != {"."}:
            if len(marks) > 1 or flags(pc.match_substring(text, ".")).any():
                return None
            if marks == {","}:
                text = pc.replace_substring(text, ",", ".")
        try:
            return _cast(text)
        except pa.ArrowInvalid:
            return None

    def each(self, name: str, labels: pa.Array) -> tuple[Floats, pa.Array]:
        """The value of each label, NaN for a word; and the labels with numbers written plainly.

        Labels such as 1.5 and 2,5 among many words are just words.
        """
        text = _signed(labels)
        fits = _fits(text)
        numeric = fits["."] | fits[","]
        if numeric.sum() <= len(labels) / 2:
            return np.full(len(labels), np.nan), labels
        mark = self._mark(name, text, fits)
        if (wrong := numeric & ~fits[mark]).any():
            raise LongmixError(
                f"'{name}' has numbers with the decimal mark '{mark}', and also "
                f"'{labels.filter(wrong)[0]}'. Write them all alike, or give --labels {name}."
            )
        bare = pc.replace_substring_regex(text, f"[{_GAPS}{_OTHER[mark]}]", "")
        bare = pc.replace_substring(bare, ",", ".")
        return _cast(pc.if_else(numeric, bare, None)), pc.if_else(numeric, bare, labels)

    def limits(self, name: str, labels: pa.Array) -> pa.Array:
        """Text such as <0,5 with its number written plainly, and the rest of it untouched."""
        parts = pc.extract_regex(labels, "(?s)^(?P<sign>[<>≤≥=]* ?)(?P<number>.*)$")
        plain = self.each(name, parts.field("number"))[1]
        return pc.binary_join_element_wise(parts.field("sign"), plain, "")

    def _mark(self, name: str, text: pa.Array, fits: dict[str, Any]) -> str:
        if self.given:
            return self.given
        own = _proven(fits)
        if len(own) > 1:
            return max(own, key=lambda mark: fits[mark].sum())
        doubtful = text.filter(fits["."] & fits[","])
        doubtful = doubtful.filter(pc.match_substring_regex(doubtful, "[.,]"))
        seen = {mark for mark in _OTHER if flags(pc.match_substring(doubtful, mark)).any()}
        if seen <= own:
            return own.pop() if own else "."
        marks = own | self._elsewhere
        # Only files with semicolons are likely to have points between thousands.
        if seen == {"."} and not own and self.delimiter != ";":
            if self.delimiter == "," or "," not in marks:
                return "."
        elif len(marks) == 1:
            return marks.pop()
        raise LongmixError(
            f"The mark in '{doubtful[0]}' of '{name}' may stand before decimals or between "
            "thousands. Say which mark decimals have, with --decimal , or --decimal ."
        )
