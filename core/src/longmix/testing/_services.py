"""The checks of the providers that are no plugin classes: df, vcov, option and the like."""

from typing import Any

import numpy as np

from longmix._api import fit
from longmix.interfaces import ResponseTerm
from longmix.testing._kit import Kit, Problems, close, finite
from longmix.testing._models import panel


def problems(kind: str, provider: Any) -> Problems:
    """Of a kind that states no contract, a provider need only load."""
    if kind in ("df", "vcov"):
        yield from _inference(kind, provider)
    elif kind == "option":
        if not (callable(provider) and isinstance(getattr(provider, "order", None), int)):
            yield "it is no Procedure. Register an instance that is callable and has an `order`"
    elif kind in ("inference", "display", "keep", "result") and not callable(provider):
        yield "it is not callable. Register a function"
    elif kind == "response" and not isinstance(provider, ResponseTerm):
        yield "it is no ResponseTerm. Register an instance of one"
    elif kind == "conformance" and not isinstance(provider, Kit):
        yield "it is no Kit. Register longmix.testing.Kit(interface, problems)"


def _inference(kind: str, provider: Any) -> Problems:
    """With many subjects and a correct model, every estimator is near the model's own."""
    found = fit("y ~ x + (1 | id)", panel(np.random.default_rng(0), 400))
    if kind == "vcov":
        matrix = provider(found)
        if not (finite(matrix, (2, 2)) and close(matrix, matrix.T)):
            yield "it must give a symmetric matrix with a row for each coefficient"
        variances = matrix.diagonal()
    else:
        freedom, variances = provider(found, np.eye(2))
        if np.shape(freedom) != (2,) or not (np.asarray(freedom) > 100).all():
            yield f"it gives {np.ravel(freedom)} df for 400 subjects. Return df, then variance"
    if not close(variances / found.se.to_numpy() ** 2, np.ones(2), 0.15):
        yield (
            f"on a correct model of 400 subjects its variances are {variances}, but the model's "
            f"are {found.se.to_numpy() ** 2}. Check its scale"
        )
