"""What it means for a term to have no effect, whatever the coding and the order of the terms.

The mean is a sum of products of covariates, each times a table over the factors. Averaging with
equal weights splits such a table into a grand mean, main effects and interactions. A term's
hypothesis is that the parts which it alone brings to the model are zero.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy import formulaic

from longmix import LongmixError
from longmix.design import Matrix
from longmix.formula import as_call, split
from longmix.parameters import Floats


@attrs.frozen(eq=False)
class Term:
    name: str
    parts: frozenset[str]
    """The expressions that it multiplies."""
    hypothesis: Floats
    """Rows of weights for all the columns."""


@attrs.frozen(eq=False)
class Product:
    """Columns that are the products of those of some expressions."""

    columns: Any
    """Their positions, with an axis for each expression."""
    expressions: list[str]
    codings: dict[str, Floats]
    """Levels by columns, for the expressions that are factors."""
    scale: float


def terms(fixed: Matrix, flags: Iterable[str]) -> list[Term]:
    """Every term but the intercept. `flags` are the boolean columns, which count as factors."""
    if fixed.encoding is None:
        units = zip(fixed.names, np.eye(len(fixed.names)), strict=True)
        return [Term(n, frozenset([n]), row[None]) for n, row in units][fixed.terms.intercept :]
    spec = fixed.encoding
    levels = {
        expression: state["categories"]
        for expression, (kind, state) in spec.encoder_state.items()
        if kind is kind.CATEGORICAL
    }
    products, found = list(_products(spec, levels)), []
    for flag in flags:
        levels[flag] = [False, True]
        for product in products:
            if flag in product.expressions:
                product.codings[flag] = np.array([[0.0], [1.0]])
    every = [
        [factor.expr for factor in term.factors if factor.expr in spec.encoder_state]
        for term in spec.formula
    ]
    for own in filter(None, every):
        parts, factors = frozenset(own), [e for e in own if e in levels]
        covariates = parts.difference(levels)
        rivals = [
            set(t) for t in every if set(t) - set(levels) == covariates and not parts <= set(t)
        ]
        rows = [
            _component(products, sorted(covariates), subset, levels, len(fixed.names))
            for size in range(len(factors) + 1)
            for subset in itertools.combinations(factors, size)
            if not any(rival.issuperset(subset) for rival in rivals)
        ]
        name = ":".join(own).replace("`", "")
        found.append(Term(name, parts, np.vstack([np.empty((0, len(fixed.names))), *rows])))
    return found


def _products(spec: Any, levels: dict[str, list[Any]]) -> Iterator[Product]:
    first = 0
    for term in spec.structure:
        end = first + len(term.columns)
        for product in term.scoped_terms:
            expressions, codings, widths = [], {}, []
            for part in product.factors:
                expressions.append(expression := part.factor.expr)
                if expression in levels:
                    codings[expression] = _coding(expression, levels[expression], part.reduced)
                    widths.append(codings[expression].shape[1])
                else:
                    pattern = rf"(?:^|:){re.escape(expression)}(\[[^\]]*\])"
                    labels = {label for name in term.columns for label in re.findall(pattern, name)}
                    widths.append(len(labels) or 1)
            size = int(np.prod(widths))
            columns = np.arange(first, first := first + size).reshape(widths, order="F")
            yield Product(columns, expressions, codings, product.scale)
        if first != end:
            raise LongmixError(
                f"The columns of '{term.term}' cannot be traced to its factors. Give its basis no "
                "intercept of its own, or test its coefficients with fit.contrast(joint=True)."
            )


def _coding(expression: str, levels: list[Any], reduced: bool) -> Floats:
    """A saved fit keeps only a factor's levels, so its contrasts are applied to them again."""
    name, inside = as_call(expression) or ("", "")
    options = split(inside, ",")[1:] if name == "C" else []
    if not reduced or not options:
        return np.eye(len(levels))[:, int(reduced) :]
    table = pd.DataFrame({"level": pd.Categorical(levels, levels)})
    call = f"C(level, {', '.join(options)})"
    return np.asarray(formulaic.model_matrix(call, table, context={}), float)[:, 1:]


def _component(
    products: list[Product],
    covariates: list[str],
    factors: tuple[str, ...],
    levels: dict[str, list[Any]],
    width: int,
) -> Floats:
    """The interaction of `factors` in the table that multiplies `covariates`."""
    pieces = []
    for product in products:
        own = product.expressions
        if sorted(set(own) - set(levels)) != covariates or not set(factors) <= set(own):
            continue
        averaged = [e for e in product.codings if e not in factors]
        columns = product.columns.transpose(
            [own.index(e) for e in (*covariates, *factors, *averaged)]
        )
        operators = [np.eye(size) for size in columns.shape[: len(covariates)]]
        operators += [np.diff(product.codings[e], axis=0) for e in factors]
        operators += [product.codings[e].mean(axis=0, keepdims=True) for e in averaged]
        weights = functools.reduce(np.kron, operators, np.full((1, 1), float(product.scale)))
        pieces.append(np.zeros((len(weights), width)))
        pieces[-1][:, columns.ravel()] = weights
    return np.sum(pieces, axis=0) if pieces else np.empty((0, width))
