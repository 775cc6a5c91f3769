"""Tables, and model matrices with what their transforms and factors learned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from formulaic import ModelSpec
lazy from formulaic.materializers.base import EncodedTermStructure
lazy from formulaic.parser.types import Factor

from longmix._formula import Terms, parse_terms
from longmix._tables import Column, Table
from longmix.archive._withheld import WITHHELD
from longmix.design import Matrix


def pack_table(table: Table) -> dict[str, Any]:
    columns = {
        name: {"kind": column.kind, "values": column.values, "levels": column.levels}
        for name, column in table.columns.items()
    }
    zoned = {name: own.zoned for name, own in table.columns.items() if own.zoned is not None}
    return {"columns": columns, "index": table.index, "rows": table.rows, "zoned": zoned}


def unpack_table(packed: Mapping[str, Any]) -> Table:
    """Lengths, types and codes are checked here, because the kernels trust them."""
    zoned = packed.get("zoned", {})
    columns = {
        key: Column(**own, zoned=zoned.get(key), origin="saved")
        for key, own in packed["columns"].items()
    }
    table = Table(columns, packed["index"], packed["rows"])
    for name, column in columns.items():
        values, levels = column.values, column.levels
        if levels is None:
            valid = values.dtype.kind in "mM" if column.kind == "time" else values.dtype == float
        else:
            valid = values.dtype == np.int32 and -1 <= values.min() <= values.max() < len(levels)
        if not valid or values.shape != (len(table),):
            raise ValueError(f"the column '{name}' does not fit its table")
    return table


def pack_matrix(matrix: Matrix, *, rows: bool = True) -> dict[str, Any]:
    """Without `rows` it keeps its names and levels, and can still `replay`."""
    return {
        "terms": matrix.terms.text,
        "names": list(matrix.names),
        "levels": dict(matrix.levels),
        "reference": dict(matrix.reference),
        "encoding": None if matrix.encoding is None else _pack_encoding(matrix.encoding),
        "rows": matrix.rows,
        "columns": matrix.array().T if rows else None,
    }


def unpack_matrix(packed: Mapping[str, Any]) -> Matrix:
    terms, names, columns = parse_terms(packed["terms"]), tuple(packed["names"]), packed["columns"]
    if columns is not None and columns.shape != (len(names), packed["rows"]):
        raise ValueError(f"the columns of '{terms.text}' do not fit their names")
    return Matrix(
        terms,
        names,
        WITHHELD if columns is None else tuple(np.ascontiguousarray(columns, float)),
        packed["rows"],
        packed["levels"],
        None if packed["encoding"] is None else _unpack_encoding(packed["encoding"], terms),
        packed["reference"],
    )


def _pack_encoding(spec: Any) -> dict[str, Any]:
    """formulaic's ModelSpec. A factor's text only looks it up among those of the vetted terms."""
    structure = [
        {
            "products": [
                {
                    "factors": [[part.factor.expr, part.reduced] for part in product.factors],
                    "scale": product.scale,
                }
                for product in term.scoped_terms
            ],
            "columns": list(term.columns),
        }
        for term in spec.structure
    ]
    factors = {
        text: {"kind": kind.value, "categories": state.get("categories")}
        for text, (kind, state) in spec.encoder_state.items()
    }
    return {"structure": structure, "factors": factors, "transforms": spec.transform_state}


def _unpack_encoding(packed: Mapping[str, Any], terms: Terms) -> Any:
    from formulaic.materializers.types import EvaluatedFactor, ScopedFactor, ScopedTerm

    formula = terms.parsed()
    factors = {factor.expr: factor for term in formula for factor in term.factors}

    def product(own: Mapping[str, Any]) -> Any:
        parts = [
            ScopedFactor(EvaluatedFactor(factors[text], None), reduced)
            for text, reduced in own["factors"]
        ]
        return ScopedTerm(parts, own["scale"])

    return ModelSpec(
        formula,
        materializer="pandas",
        na_action="ignore",
        output="numpy",
        structure=[
            EncodedTermStructure(term, list(map(product, own["products"])), own["columns"])
            for term, own in zip(formula, packed["structure"], strict=True)
        ],
        transform_state=packed["transforms"],
        encoder_state={
            text: (
                Factor.Kind(own["kind"]),
                {} if own["categories"] is None else {"categories": own["categories"]},
            )
            for text, own in packed["factors"].items()
        },
    )
