"""A sum of ordinary terms, in formulaic's grammar."""

import re
from typing import Any

import attrs
lazy import formulaic
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser.algos.tokenize import tokenize

from longmix._formula import scan
from longmix._formula.calls import Expression
from longmix.errors import LongmixError

MAX_TERMS = 10_000


@attrs.frozen(eq=False)
class Terms:
    text: str
    variables: tuple[str, ...]
    plain: bool
    """Whether it only lists columns, so that numeric ones are its matrix as they stand."""
    intercept: bool = True
    """Meaningful for plain terms only."""
    summaries: tuple[str, ...] = ()
    """Fragments such as I(x - x.mean()), whose values on new rows would be wrong."""
    sums: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Fragments such as I(a + b), each with the columns that would make its sum a logical one."""
    refusals: tuple[str, ...] = ()
    """Why no new model may have these terms."""

    def parsed(self) -> Any:
        return formulaic.Formula(self.text)


def parse_terms(text: str) -> Terms:
    pieces = scan.split(text, r"\+")
    names = [scan.as_name(piece) for piece in pieces if piece not in ("0", "1")]
    if all(names) and not {"0", "1"} <= set(pieces) and "Intercept" not in names:
        variables = tuple(dict.fromkeys(str(name) for name in names))
        return Terms(text, variables, plain=True, intercept="0" not in pieces)
    return _general_terms(scan.quote_dotted(text))


def _general_terms(text: str) -> Terms:
    try:
        tokens = list(tokenize(text))
        for token in tokens:
            if token.kind is token.Kind.PYTHON:
                Expression.vet(token.token)
        _check_operators(text, tokens)
        factors = [
            factor for term in Terms(text, (), plain=False).parsed() for factor in term.factors
        ]
    except (FormulaicError, SyntaxError, IndexError, KeyError, TypeError, StopIteration) as error:
        cause = (str(error).splitlines() or ["it is incomplete"])[0].rstrip(".")
        raise LongmixError(
            f"The terms '{text}' cannot be read: {cause}. Correct the formula."
        ) from error

    # What formulaic will run, after its own rewriting, is vetted too.
    variables, summaries, sums, refusals = [], [], [], []
    for factor in dict.fromkeys(factors):
        if factor.eval_method is factor.EvalMethod.PYTHON:
            expression = Expression.vet(factor.expr)
            variables += expression.variables
            summaries += [factor.expr] * expression.summarizes
            sums += [(factor.expr, columns) for columns in expression.sums]
            refusals += expression.refusals
        elif factor.eval_method is factor.EvalMethod.LOOKUP:
            variables.append(factor.expr)
    names = tuple(dict.fromkeys(variables))
    return Terms(text, names, False, True, tuple(summaries), tuple(sums), tuple(refusals))


def _check_operators(text: str, tokens: list[Any]) -> None:
    """Refuse what formulaic would read differently than its author means, or expand without end."""
    for at, token in enumerate(tokens):
        if token.token == "." and token.kind is not token.Kind.NAME:
            raise LongmixError(
                "'.' does not stand for the other columns here. Name the predictors."
            )
        if token.kind is not token.Kind.OPERATOR:
            continue
        if "|" in token.token or "~" in token.token:
            raise LongmixError(
                f"'{text}' has a '{token.token}' that is not part of a random or serial term. Add "
                "such terms with +, each in its own brackets: y ~ x + (1 | g), y ~ x + (x | g) "
                "or y ~ x + ar1(t | g)."
            )
        if token.token in ("^", "**") and at and tokens[at - 1].token != ")":
            base = tokens[at - 1].token
            power = tokens[at + 1].token if at + 1 < len(tokens) else "2"
            raise LongmixError(
                f"{base}{token.token}{power} crosses {base} with itself, which is just {base}. "
                f"For a power write I({base}**{power})."
            )
    if _term_bound(text) > MAX_TERMS:
        raise LongmixError(
            f"'{text[:200]}' expands to more than {MAX_TERMS:,} terms. Use fewer interactions."
        )


def _term_bound(text: str) -> float:
    """At least the number of products that expanding the text forms."""
    if len(parts := scan.split(text, r"[+-]")) > 1:
        return sum(map(_term_bound, parts))
    if len(parts := scan.split(text, r"(?<!\*)\*(?!\*)")) > 1:
        bound = 1.0
        for part in parts:
            bound *= 1 + _term_bound(part)
        return bound - 1
    if len(parts := scan.split(text, r":|/|%in%")) > 1:
        bound = 1.0
        for part in parts:
            bound *= _term_bound(part)
        return bound + len(parts)
    if len(parts := scan.split(text, r"\*\*|\^")) > 1:
        power = float(parts[1]) if len(parts) == 2 and re.fullmatch(r"\d\d?", parts[1]) else None
        # formulaic merges equal products as it goes, so these count for less.
        return float("inf") if power is None else min(_term_bound(parts[0]), 1e3) ** power / 10 + 1
    call = scan.as_call(text)
    return _term_bound(call[1]) if call and not call[0] else 1
