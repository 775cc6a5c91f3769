"""Splitting a formula into its response, fixed, random, serial and offset terms."""

import ast
import functools
import re
from collections.abc import Mapping
from typing import Any

import attrs

from longmix import registry
from longmix._formula import scan
from longmix._formula.calls import FUNCTIONS, IN_R
from longmix._formula.fixed import Terms, parse_terms
from longmix.errors import LongmixError

Group = tuple[str, ...]
_BAR = r"\|\|?"
_OPTION = r"(\w+) ?=(?!=) ?(.+)"
_DERIVED_FORMS = {"within": "within(x | id)", "between": "between(x | id)", "lag": "lag(x, t | id)"}


@attrs.frozen(eq=False)
class RandomTerm:
    label: str
    effects: Terms
    group: Group
    diagonal: bool
    variance: str | None = None
    """The name of the one variance that these effects, and any others that name it, have."""


@attrs.frozen(eq=False)
class SerialTerm:
    label: str
    structure: str
    time: str
    group: Group
    options: Mapping[str, Any]
    """The structure's own."""
    by: str | None = None
    strata: str | None = None
    """The column of `group=`."""
    nugget: bool = False
    heterogeneous: bool = False
    unit: str | None = None
    fixed: Mapping[str, Any] | None = None

    @property
    def variables(self) -> list[str]:
        return [name for name in (self.time, *self.group, self.by, self.strata) if name]


@attrs.frozen(eq=False)
class PluginTerm:
    """A call of a registered term, such as s(x, by=arm, k=20)."""

    label: str
    function: str
    names: tuple[str, ...]
    arguments: tuple[Terms, ...]
    group: Group
    options: Mapping[str, Any]
    by: str | None
    by_factor: bool
    """Whether it was given as by=C(column)."""

    @property
    def by_values(self) -> Terms | None:
        return None if self.by is None else _single(f"`{self.by}`")

    @property
    def variables(self) -> list[str]:
        names = [name for argument in self.arguments for name in argument.variables]
        return [name for name in (*names, *self.group, self.by) if name]


@attrs.frozen(eq=False)
class Derived:
    """within(), between() or lag(): a column computed by group, before any row is dropped."""

    name: str
    function: str
    value: Terms
    group: Group
    time: str | None

    @property
    def variables(self) -> list[str]:
        return [name for name in (*self.value.variables, *self.group, self.time) if name]


@attrs.frozen(eq=False)
class ResponseCall:
    """A plugin's term on the left side. An argument is a column, an expression or a number."""

    function: str
    arguments: tuple[Terms | float, ...]
    keywords: Mapping[str, Terms | float]


@attrs.frozen(eq=False)
class Formula:
    response: Terms
    response_name: str
    fixed: Terms
    random: tuple[RandomTerm, ...]
    serial: tuple[SerialTerm, ...]
    offsets: tuple[Terms, ...]
    derived: tuple[Derived, ...]
    predictors: tuple[str, ...]
    """The columns, derived ones included, that the right side needs in each row."""
    terms: tuple[PluginTerm, ...] = ()
    response_call: ResponseCall | None = None
    """With one, `response` names the column that holds its values."""


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Formula:
    sides = scan.split(scan.tidy(text), "~")
    if len(sides) != 2 or not all(sides):
        raise LongmixError(
            f"The formula '{text}' needs one '~' with terms on both sides, as in y ~ x + (1 | id)."
        )
    derived: dict[str, Derived] = {}
    left, right = (_replace_derived(side, derived) for side in sides)

    fixed: list[str] = []
    random: list[RandomTerm] = []
    serial: list[SerialTerm] = []
    offsets: list[Terms] = []
    calls: list[PluginTerm] = []
    for piece in scan.split(right, r"\+|(?<=[^+])(?=-)"):
        name, inside = scan.as_call(piece) or (None, "")
        barred = re.search(_BAR, scan.outline(inside))
        if name == "" and barred:
            random += _random_terms(inside, diagonal=barred[0] == "||")
        elif name == "offset":
            offsets.append(_single(inside))
        elif name and name not in FUNCTIONS and "." not in name and registry.known("term", name):
            calls.append(_plugin_term(piece, name, inside))
        elif name and barred and name not in FUNCTIONS and "." not in name:
            serial.append(_serial_term(piece, name, inside))
        elif piece:
            fixed.append(piece)
    if right.endswith("+"):
        raise LongmixError(f"The formula '{text}' ends in '+'. Add the missing term or remove it.")
    _check_together(random, serial, calls)

    if not scan.as_name(left) and not (scan.as_call(left) or ("",))[0] and not left.startswith("{"):
        raise LongmixError(
            f"The response '{left}' must be one column or one call. For arithmetic write I({left})."
        )
    term_call = _response_call(left)
    response = Terms(left, (left.replace("`", ""),), True, False) if term_call else _single(left)
    terms = parse_terms(" + ".join(fixed) or "1")
    inputs = [name for call in calls for name in call.variables]
    if response.plain and response.variables[0] in (*terms.variables, *inputs):
        raise LongmixError(
            f"The response '{left}' is also a predictor. Remove it from the right side."
        )
    predictors = [*terms.variables, *(name for offset in offsets for name in offset.variables)]
    predictors += [name for term in random for name in (*term.effects.variables, *term.group)]
    predictors += [name for term in serial for name in term.variables] + inputs
    return Formula(
        response,
        left.replace("`", ""),
        terms,
        tuple(random),
        tuple(serial),
        tuple(offsets),
        tuple(derived.values()),
        tuple(dict.fromkeys(predictors)),
        tuple(calls),
        response_call=term_call,
    )


def _response_call(left: str) -> ResponseCall | None:
    function, inside = scan.as_call(left) or ("", "")
    if not function or function in FUNCTIONS or "." in function:
        return None
    ordinary = function in IN_R or len(scan.split(inside, ",")) < 2
    if ordinary and not registry.exists("response", function):
        return None  # an ordinary call that is not allowed
    arguments: list[Terms | float] = []
    keywords: dict[str, Terms | float] = {}
    for item in scan.split(inside, ","):
        named = re.fullmatch(_OPTION, item)
        if not item or (keywords and not named) or (named and named[1] in keywords):
            raise LongmixError(f"The arguments of {left} cannot be read. Give each one once.")
        text = named[2] if named else item
        value = float(text) if re.fullmatch(r"-?\d+\.?\d*(e-?\d+)?", text) else _single(text)
        if named:
            keywords[named[1]] = value
        else:
            arguments.append(value)
    return ResponseCall(function, tuple(arguments), keywords)


@functools.lru_cache(maxsize=256)
def parse_predictor(name: str, text: str) -> tuple[Terms, tuple[Derived, ...]]:
    """A one-sided formula of fixed effects, such as that of `dispersion=`."""
    sides = scan.split(scan.tidy(text), "~")
    if len(sides) != 2 or sides[0] or not sides[1]:
        raise LongmixError(f"{name}='{text}' must be a one-sided formula, such as '~ group'.")
    derived: dict[str, Derived] = {}
    right = _replace_derived(sides[1], derived)
    if any(
        (call := scan.as_call(piece)) and "|" in scan.outline(call[1]) and call[0] not in FUNCTIONS
        for piece in scan.split(right, r"\+")
    ):
        raise LongmixError(
            f"{name}='{text}' takes fixed effects only. Remove its random or serial term."
        )
    return parse_terms(right), tuple(derived.values())


def _single(expression: str) -> Terms:
    """Terms that give one column: the value of a name or of a Python expression."""
    whole = (
        scan.as_name(expression)
        or expression.startswith("{")
        or (scan.as_call(expression) or ("",))[0]
    )
    return parse_terms(f"0 + {expression if whole else f'I({expression})'}")


def _replace_derived(text: str, found: dict[str, Derived]) -> str:
    """Turn each within(), between() and lag() into the backticked name of its column."""
    scan.outline(text)
    while matches := list(re.finditer(r"(?<![\w.])(within|between|lag) ?\(", scan.unquoted(text))):
        match = matches[-1]  # the last holds no other
        depth, end = 0, match.end() - 1
        for end, character in enumerate(scan.unquoted(text)[match.end() - 1 :], match.end()):  # noqa: B007
            depth += (character == "(") - (character == ")")
            if not depth:
                break
        function, parts = match[1], scan.split(text[match.end() : end - 1], _BAR)
        arguments = scan.split(parts[0], ",")
        time = scan.as_name(arguments[-1]) if function == "lag" else None
        if (
            len(parts) != 2
            or not all(arguments)
            or len(arguments) != 1 + (function == "lag")
            or (function == "lag" and not time)
        ):
            raise LongmixError(
                f"{text[match.start() : end]} must say which rows belong together. Write "
                f"{_DERIVED_FORMS[function]}."
            )
        name = f"{function}({', '.join(arguments)} | {parts[1]})".replace("`", "")
        found[name] = Derived(name, function, _single(arguments[0]), _groups(parts[1])[-1], time)
        text = f"{text[: match.start()]}`{name}`{text[end:]}"
    return text


def _groups(text: str) -> list[Group]:
    """a/b stands for the groupings a and a:b."""
    groups: list[Group] = []
    for level in scan.split(text, "/"):
        names = [scan.as_name(part) for part in scan.split(level, ":")]
        if not all(names):
            raise LongmixError(
                f"The grouping '{text}' must name columns, as in id, site:id or site/id."
            )
        groups.append(tuple(dict.fromkeys([*(groups[-1] if groups else ()), *map(str, names)])))
    return groups


def _random_terms(inside: str, diagonal: bool) -> list[RandomTerm]:
    first, *options = scan.split(inside, ",")
    parts = scan.split(first, _BAR)
    if len(parts) != 2 or not parts[0]:
        raise LongmixError(
            f"The random term ({inside}) needs effects, one bar and a grouping, as in (1 + t | id)."
        )
    named = re.fullmatch(r"""variance ?= ?(["'])([^"']+)\1""", ",".join(options))
    if options and not named:
        raise LongmixError(
            f"The random term ({inside}) takes one option, the name of a variance for its effects "
            'to share. Write it as in (0 + a + b | id, variance="slopes").'
        )
    effects, bar = parse_terms(parts[0]), "||" if diagonal else "|"
    head, variance = f"{parts[0].replace('`', '')} {bar}", named[2] if named else None
    return [
        RandomTerm(f"({head} {':'.join(group)})", effects, group, diagonal or bool(named), variance)
        for group in _groups(parts[1])
    ]


_TERM_OPTIONS = {"nugget": bool, "heterogeneous": bool, "unit": str, "name": str, "fixed": dict}


def _serial_term(text: str, structure: str, inside: str) -> SerialTerm:
    first, *rest = scan.split(inside, ",")
    parts = scan.split(first, r"\|")
    time = scan.as_name(parts[0])
    if len(parts) != 2 or not time:
        raise LongmixError(
            f"{text} must begin with a time column, one bar and a grouping, as in {structure}(t | "
            "id)."
        )
    options = _options(text, rest)
    common = {key: options.pop(key) for key in (*_TERM_OPTIONS, "by") if key in options}
    strata = options.pop("group", None)
    loaded = f", by={common['by']}" if "by" in common else ""
    head = f"{structure}({time} | {parts[1].replace('`', '')}{loaded})"
    return SerialTerm(
        common.pop("name", head),
        structure,
        time,
        _groups(parts[1])[-1],
        options,
        strata=strata,
        **common,
    )


def _plugin_term(text: str, function: str, inside: str) -> PluginTerm:
    items = scan.split(inside, ",")
    count = next((at for at, item in enumerate(items) if re.match(_OPTION, item)), len(items))
    arguments, *bars = scan.split(", ".join(items[:count]), r"\|")
    names = scan.split(arguments, ",")
    if len(bars) > 1 or not all(names):
        raise LongmixError(f"{text} must begin with its columns, as in {function}(x).")
    rest = [re.sub(r"^by ?= ?C\((.+)\)$", r"by=\1", item) for item in items[count:]]
    options = _options(text, rest)
    by, group = options.pop("by", None), _groups(bars[0])[-1] if bars else ()
    head = ", ".join(names).replace("`", "") + f" | {':'.join(group)}" * bool(group)
    return PluginTerm(
        options.pop("name", f"{function}({head}{f', by={by}' if by else ''})"),
        function,
        tuple(name.replace("`", "") for name in names),
        tuple(map(_single, names)),
        group,
        options,
        by,
        by_factor=rest != items[count:],
    )


def _options(term: str, items: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for item in items:
        match = re.fullmatch(_OPTION, item)
        if not match or match[1] in options:
            raise LongmixError(
                f"{term} has the option '{item}'. Give each option once, as name=value."
            )
        options[match[1]] = _option(term, match[1], match[2])
    return options


def _option(term: str, key: str, text: str) -> Any:
    names_column = key in ("by", "group")
    if names_column and scan.as_name(text):
        return scan.as_name(text)
    expected = str if names_column else _TERM_OPTIONS.get(key, object)
    try:
        value = ast.literal_eval(text)
        if isinstance(value, expected):
            return value
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        pass
    wanted = {
        bool: "True or False",
        str: "text in quotes",
        dict: "a dict such as {'rho': 0.5}",
        object: "a literal value",
    }
    raise LongmixError(
        f"In {term}, {key}={text} is not valid. Give "
        f"{'a column name' if names_column else wanted[expected]}."
    )


def _check_together(
    random: list[RandomTerm], serial: list[SerialTerm], calls: list[PluginTerm]
) -> None:
    labels = [term.label for term in random] + [term.label for term in serial]
    labels += [call.label for call in calls]
    for label in labels:
        if labels.count(label) > 1 or label in ("fixed", "offset", "residual"):
            raise LongmixError(
                f"Two terms are called '{label}'. Remove one, or give one its own name=."
            )
    if sum(term.nugget for term in serial) > 1:
        raise LongmixError(
            "A model has at most one nugget. Keep nugget=True on one serial term only."
        )
