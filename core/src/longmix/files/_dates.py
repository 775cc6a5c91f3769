"""Dates in the one spelling that fits a whole column."""

import itertools
import re

import pandas as pd

from longmix.errors import LongmixError

_NUMERIC = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_NAMED = ("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%d-%b-%y", "%d%b%y")
_DAYS = (
    *(own.replace("/", mark) for mark in "/.-" for own in _NUMERIC),
    *_NAMED,
    *(own.replace("%b", "%B") for own in _NAMED[:5]),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", ":%H:%M:%S")
_ISO = r"\d{4}-\d\d-\d\d(?:[T ].*)?|(?:19|20)\d{6}"
_ZONED = r".*:\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_DURATION = r"(?:-?\d+ days? )?\d+:\d\d(?::\d\d(?:\.\d+)?)?|PT\d+H\d+M[\d.]+S"
_DATE = (
    r"\d{1,4}[-/. ]?(?:\d\d?[-/.]|[A-Za-z]{3,9}[-/. ]?)\d{1,4}\b.*|[A-Za-z]{3,9} \d\d?,? \d{4}.*"
)


def looks_like_dates(labels: pd.Index) -> bool:
    return bool(labels.str.fullmatch(f"{_DATE}|{_DURATION}").mean() > 0.5)


def _parse(labels: pd.Index, spelling: str) -> pd.Index:
    return pd.to_datetime(labels, format=spelling, errors="coerce", utc=True).tz_localize(None)


def _spellings(label: str) -> list[str]:
    if re.fullmatch(_ISO, label):
        return ["ISO8601"]
    hours = _HOURS if ":" in label else _HOURS[:1]
    every = (day + hour for day, hour in itertools.product(_DAYS, hours))
    return [own for own in every if _parse(pd.Index([label]), own).notna().all()]


def read_dates(name: str, labels: pd.Index, given: str | None) -> pd.Index:
    """Timestamps or durations. Zoned times become UTC."""
    if not given and labels.str.fullmatch(_DURATION).all():
        # OpenDocument writes a duration of over a day as in PT26H30M00S.
        labels = labels.str.replace(r"PT(\d+)H(\d+)M(.*)S", r"\1:\2:\3", regex=True)
        return pd.to_timedelta(labels.where(labels.str.count(":") == 2, labels + ":00"))
    zoned = labels.str.fullmatch(_ZONED)
    if zoned.any() and not zoned.all():
        raise LongmixError(
            f"'{name}' has times with a zone ('{labels[zoned][0]}') and without "
            f"('{labels[~zoned][0]}'). Give all of them one, or none."
        )
    try:
        readings = {
            own: _parse(labels, own) for own in ([given] if given else _spellings(labels[0]))
        }
    except (ValueError, re.error) as error:
        raise LongmixError(
            f"--date-format is not valid: {error}. Write, for example, %d/%m/%Y."
        ) from None
    whole = {own: dates for own, dates in readings.items() if dates.notna().all()}
    if not whole:
        best = min(readings.values(), key=lambda dates: dates.isna().sum(), default=None)
        odd = labels[0] if best is None else labels[best.isna()][0]
        if odd.replace(".", "").isdigit() and not given and best is None:
            raise LongmixError(
                f"'{name}' holds numbers such as {odd}, not dates. If they count days, as a "
                "spreadsheet's serial numbers do, remove unit= from the formula."
            )
        raise LongmixError(
            f"'{odd}' in '{name}' is not a date {f'as {given}' if given else 'like the others'}. "
            "Correct it, or name the dates' spelling, as in --date-format %d/%m/%Y."
        )
    (first, dates), *others = whole.items()
    for other, different in others:
        if (differ := dates != different).any():
            raise LongmixError(
                f"'{labels[differ][0]}' in '{name}' may be {dates[differ][0]:%d %B %Y} or "
                f"{different[differ][0]:%d %B %Y}. Give --date-format '{first}' or "
                f"--date-format '{other}'."
            )
    return dates
