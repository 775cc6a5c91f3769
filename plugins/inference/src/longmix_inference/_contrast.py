"""Linear contrasts of the coefficients."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from longmix import Fit, LongmixError
from longmix.errors import check_share, quoted, suggestion
from longmix.parameters import Floats
from longmix.results import wald
from longmix_inference._checks import check_choice, public
from longmix_inference._multiplicity import ADJUSTMENTS, adjust_family, adjustment_note
from longmix_inference._noted import Noted
from longmix_inference._uncertainty import Uncertainty, estimable, estimable_part


@public
def contrast(
    fit: Fit,
    contrasts: Any,
    *,
    joint: bool = False,
    df: str | None = None,
    vcov: str | None = None,
    adjust: str = "none",
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimate and test linear functions of the coefficients.

    Args:
        contrasts: text such as "a + 2 * b = 1", a mapping from coefficient names to weights, or a
            weight for each coefficient; or several of those, in a list, a mapping from labels, or
            the rows of a matrix or DataFrame.
        joint: one F test of them all, in place of a t test of each.
        df, vcov: as in `Fit.tidy`.
        adjust: "none", "holm", "bonferroni" or "dunnett" (the multivariate t).
    """
    check_share("level", level)
    check_choice("joint", joint, (False, True))
    check_choice("adjust", adjust, ("none",) if joint else ADJUSTMENTS[1:])
    uncertainty, basis = Uncertainty(fit, "A contrast", df, vcov), fit.design.basis
    labels, rows = read_contrasts(contrasts, fit.design.fixed.names)
    weights, values = rows[:, :-1], -rows[:, -1]
    known = estimable(basis, weights)
    if joint:
        test = _joint(uncertainty, weights, values, np.array(labels)[~known])
        return Noted(pd.DataFrame([test], index=["joint"]), uncertainty.notes)

    weights = weights[:, basis.kept]
    se, freedom = uncertainty.singly(weights)
    table = wald(weights @ fit.solution.coef - values, se, freedom, level)
    table[~known] = np.nan
    adjust_family(table, np.arange(len(table)), adjust, level, weights, uncertainty.vcov)
    table[["estimate", "lower", "upper"]] += values[:, None]
    notes = [adjustment_note(adjust, f"{len(table)} contrasts")] * (len(table) > 1)
    notes += ["NaN marks a contrast that the data cannot determine."] * (not known.all())
    return Noted(table.set_axis(labels), [*uncertainty.notes, *notes])


def _joint(uncertainty: Uncertainty, weights: Floats, values: Floats, unknown: Any) -> Any:
    basis = uncertainty.fit.design.basis
    if len(unknown):
        raise LongmixError(
            f"The data cannot determine {quoted(unknown)}, because of aliased columns or empty "
            "cells. Leave it out of the joint test, or merge the empty cells."
        )
    independent = estimable_part(basis, weights)[0][:, basis.kept]
    weights = weights[:, basis.kept]
    point = np.linalg.lstsq(weights, values)[0]  # coefficients at which the hypothesis holds
    if np.abs(weights @ point - values).max() > 1e-8 * np.abs(values).max():
        raise LongmixError("The contrasts contradict each other. Remove one of those that overlap.")
    if len(independent) == len(weights):
        return uncertainty.jointly(weights, values, as_written=True)
    return uncertainty.jointly(independent, independent @ point)


def read_contrasts(given: Any, names: Sequence[str]) -> tuple[list[str], Floats]:
    """Labels, and rows of weights that end in a constant. Each row's hypothesis is a sum of 0."""
    if isinstance(given, pd.DataFrame):
        items = list(given.fillna(0).iterrows())
    elif isinstance(given, Mapping) and not all(map(_is_number, given.values())):
        items = list(given.items())
    else:
        several = isinstance(given, list | tuple) or np.ndim(given) == 2
        each = given if several and not all(map(_is_number, given)) else [given]
        items = [(c if isinstance(c, str) else f"contrast {i}", c) for i, c in enumerate(each, 1)]
    if not items:
        raise LongmixError("There is no contrast to test. Give at least one.")
    rows = np.array([_row(one, names) for _, one in items])
    if not (valid := np.isfinite(rows).all(axis=1) & rows[:, :-1].any(axis=1)).all():
        raise LongmixError(
            f"The weights of '{items[valid.argmin()][0]}' are all zero, or not finite. Fix them."
        )
    return [str(label) for label, _ in items], rows


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)


def _row(given: Any, names: Sequence[str]) -> Floats:
    if isinstance(given, str):
        return _parse(given, names)
    if isinstance(given, Mapping | pd.Series):
        for name in dict(given):
            if name not in names:
                raise _unknown(str(name), names)
        given = [given.get(name, 0) for name in names]
    if np.ndim(given) != 1 or len(given) != len(names) or not all(map(_is_number, given)):
        raise LongmixError(
            f"A contrast needs a number for each of the {len(names)} coefficients. Or name them, "
            f"as in {{{names[-1] if names else 'x'!r}: 1}}."
        )
    return np.append(np.asarray(given, float), 0)


def _unknown(name: str, names: Sequence[str]) -> LongmixError:
    return LongmixError(
        f"'{name}' is not a coefficient.{suggestion(name, names)} They are {quoted(names, 20)}."
    )


def _parse(text: str, names: Sequence[str]) -> Floats:
    """Coefficient names hold brackets and colons, so they are found first, the longest first."""
    unit = np.eye(len(names) + 1)
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    source = re.sub(
        rf"`?(?<![\w.])({known})(?![\w.])`?", lambda found: f" _{names.index(found[1])}_ ", text
    )
    unreadable = LongmixError(
        f"The contrast '{text[:200]}' cannot be read. Write a sum of coefficients times numbers, "
        f"such as 'a - 2 * b = 0'. The coefficients are {quoted(names, 20)}."
    )

    def value(node: ast.expr) -> Floats:
        match node:
            case ast.Constant(int() | float() as number):
                return number * unit[-1]
            case ast.Name(name):
                if name not in [f"_{at}_" for at in range(len(names))]:
                    raise _unknown(name, names)
                return unit[int(name.strip("_"))]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return value(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(first, operator, second):
                left, right = value(first), value(second)
                match operator, left[:-1].any().item(), right[:-1].any().item():
                    case ast.Add(), _, _:
                        return left + right
                    case ast.Sub(), _, _:
                        return left - right
                    case ast.Mult(), False, _:
                        return left[-1] * right
                    case ast.Mult(), _, False:
                        return left * right[-1]
                    case ast.Div(), _, False if right[-1]:
                        return left / right[-1]
        raise unreadable

    try:
        sides = [
            value(ast.parse(s.strip(), mode="eval").body)
            for s in re.split("==?", source, maxsplit=1)
        ]
    except SyntaxError, RecursionError, MemoryError, OverflowError:
        raise unreadable from None
    return sides[0] - sum(sides[1:])
