"""Splitting an event formula into its indicator, linear terms, offsets and wrapped effects."""

import ast
import functools
import re
from collections.abc import Mapping
from typing import Any

import attrs

from longmix import LongmixError
from longmix.formula import Terms, as_call, as_name, parse_terms, split, tidy

EFFECTS = ("tv", "nl", "tvnl", "re")
_FOREIGN = {
    "s": "Write nl(x) for a nonlinear effect, or tv(x) for one that changes with time",
    "te": "Write tvnl(x) for a nonlinear effect that changes with time",
    "strata": "Name that column with stratum= instead",
    "": "Write re(g) for a random effect",
}


@attrs.frozen(eq=False)
class EffectTerm:
    """tv(x), nl(x), tvnl(x) or re(x)."""

    kind: str
    variable: str
    """The column or expression inside the brackets."""
    expression: Terms | None
    """None where that is a column."""
    options: Mapping[str, Any]

    @property
    def label(self) -> str:
        return f"{self.kind}({self.variable})"

    @property
    def timed(self) -> bool:
        return self.kind in ("tv", "tvnl")


@attrs.frozen(eq=False)
class EventFormula:
    text: str
    indicator: str | None
    linear: Terms
    """With an intercept, so that factors get contrasts. The design drops its column."""
    offsets: tuple[Terms, ...]
    effects: tuple[EffectTerm, ...]
    transformed: tuple[str, ...]
    """The columns inside an interaction or a call, for which a difference is not enough."""


@functools.lru_cache(maxsize=256)
def parse(text: str) -> EventFormula:
    sides = split(tidy(text), "~")
    if len(sides) != 2 or not sides[1] or sides[1].endswith("+"):
        raise LongmixError(
            f"The formula '{text}' needs one '~' and terms after it, as in event ~ x + nl(z)."
        )
    indicator = as_name(sides[0])
    if indicator is None and sides[0] not in ("", "1"):
        raise LongmixError(
            f"The left side '{sides[0]}' must name the 0/1 column that marks the events, or be "
            "empty. Compute the indicator as a column of the table."
        )
    linear, offsets, effects = ["1"], [], []
    for piece in split(sides[1], r"\+|(?<=[^+])(?=-)"):
        name, inside = as_call(piece) or (None, "")
        if name in EFFECTS:
            effects.append(_effect(piece, str(name), inside))
        elif name == "offset":
            offsets.append(_single(inside))
        elif name in _FOREIGN and (name or len(split(inside, r"\|")) > 1):
            raise LongmixError(f"An event model has no term {piece}. {_FOREIGN[str(name)]}.")
        elif any((as_call(part) or ("",))[0] in EFFECTS for part in split(piece, "[:*/-]")):
            raise LongmixError(
                f"In {piece}, tv(), nl(), tvnl() and re() must stand alone, joined by +. For a "
                "product write tv(I(x * z))."
            )
        elif piece.replace(" ", "") not in ("", "0", "1", "-1"):
            linear.append(piece)

    labels = [effect.label for effect in effects]
    if repeated := {label for label in labels if labels.count(label) > 1}:
        raise LongmixError(f"The formula has {min(repeated)} twice. Remove one.")
    if len(linear) == 1 and not effects:
        raise LongmixError(
            f"'{text}' has no covariate, and an intercept cancels within a stratum. Add a term."
        )
    calls = [parse_terms(piece) for piece in linear if not as_name(piece) and piece[0] != "-"]
    calls += [effect.expression for effect in effects if effect.expression]
    calls += [offset for offset in offsets if not offset.plain]
    transformed = tuple(dict.fromkeys(name for terms in calls for name in terms.variables))
    terms = parse_terms(" + ".join(linear))
    return EventFormula(text, indicator, terms, tuple(offsets), tuple(effects), transformed)


def _single(expression: str) -> Terms:
    whole = as_name(expression) or (as_call(expression) or ("",))[0]
    return parse_terms(f"0 + {expression if whole else f'I({expression})'}")


def _effect(text: str, kind: str, inside: str) -> EffectTerm:
    first, *rest = split(inside, ",")
    column = as_name(first)
    if not first or (kind == "re" and (rest or not column)):
        raise LongmixError(f"{text} must hold one column, as in {kind}(x).")
    options: dict[str, Any] = {}
    for item in rest:
        match = re.fullmatch(r"(\w+) ?= ?(.+)", item)
        try:
            if not match or match[1] in options:
                raise ValueError(item)
            options[match[1]] = ast.literal_eval(match[2])
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
            raise LongmixError(
                f"{text} has the option '{item}'. Give each option once, as name=literal, as in "
                f"{kind}({first}, k=6)."
            ) from error
    expression = None if column else _single(first)
    return EffectTerm(kind, column or first.replace("`", ""), expression, options)
