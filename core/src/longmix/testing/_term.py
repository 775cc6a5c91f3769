"""The checks of a formula term."""

from typing import Any

import attrs
import numpy as np

from longmix import archive
from longmix._api import fit
from longmix.terms import Term, TermInput
from longmix.testing._kit import Problems, close, finite, saving_problems, temporary
from longmix.testing._models import panel


def problems(term: Term, rng: np.random.Generator, columns: int = 1) -> Problems:
    data, names = panel(rng, 60), tuple(f"z{j}" for j in range(columns))
    values = rng.uniform(0, 1, (columns, len(data)))
    data[list(names)] = values.T

    def given(rows: Any) -> TermInput:
        return TermInput("checked", names, tuple(values[:, rows]), (np.ones(len(data))[rows],))

    state = term.learn(given(slice(None)))
    if not archive.storable(dict(state)):
        yield "what `learn` gives cannot be saved. Keep to numbers, text, lists and arrays"
    parts, few = (term.parts(state, given(rows)) for rows in (slice(None), slice(3)))
    for part, start in zip(parts, few, strict=True):
        width = np.shape(part.loadings)[-1]
        if not finite(part.loadings, (len(data), width)):
            yield "a part's loadings must be finite, and shaped (rows, columns)"
        penalties = np.reshape(list(part.penalties.values()), (len(part.penalties), width))
        if not ((penalties >= 0).all() and (penalties.sum(axis=0) > 0).all()):
            yield "each column of the loadings needs a positive penalty. Make the others fixed"
        whole, own = (np.column_stack([p.loadings, *p.fixed.values()]) for p in (part, start))
        if not close(own, whole[:3]):
            yield "in `parts`, a row depends on the other rows. Take what it needs in `learn`"

    data["y"] += np.cos(2 * np.pi * values[0])
    changed = [
        f"{field.alias}={value!r}"
        for field in attrs.fields(type(term))
        if field.init and (value := getattr(term, field.name)) is not field.default
    ]
    with temporary("term", type(term)) as name:
        found = fit(f"y ~ x + {name}({', '.join([*names, *changed])}) + (1 | id)", data)
        if not found.converged:
            yield "a fit of simulated data does not converge. Scale the loadings to about 1"
        yield from saving_problems(found)
