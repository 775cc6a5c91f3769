"""The checks of a family."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import pandas as pd

from longmix._api import fit
from longmix.errors import LongmixError
from longmix.interfaces import Family, Response, ResponseTerm
from longmix.links import LINKS
from longmix.parameters import Floats, ParameterSet
from longmix.testing import _density
from longmix.testing._density import Law
from longmix.testing._kit import Problems, close, far, finite, saving_problems, temporary

ROWS, SUBJECTS, VISITS, TRIALS = 50, 250, 8, 12.0
SLOPE, SD = 0.5, 0.5
ORDINALS = "first", "second", "third"


def problems(
    family: Family, rng: np.random.Generator, response: Response | None = None
) -> Problems:
    typical = response or next((r for r in _responses(family) if _supports(family, r)), None)
    if typical is None:
        yield (
            "`support` accepts no counts, positive numbers, shares or labels. Mend it, or pass a "
            "typical response: check(family, response=Response('y', values, columns))"
        )
        return
    for link in family.links:
        linked = attrs.evolve(family, link=link)
        for law in _laws(linked, typical, rng):
            values = {name: np.round(x, 4).tolist() for name, x in law.parameters.items()}
            shown = "".join(f", {name}={x}" for name, x in values.items())
            yield from (f"with the {link} link{shown}, {problem}" for problem in _at(law, rng))
    yield from _recovery(next(_laws(family, typical, rng)), rng)


def _responses(family: Family) -> Iterator[Response]:
    counts = np.array([0.0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 11])
    if "totals" in family.row_arguments:
        yield Response("y", counts / TRIALS, {"totals": np.full(len(counts), TRIALS)})
    if family.takes_labels:
        yield Response("y", counts % 4, levels=tuple("abcd"))
        yield Response("y", counts % 2, levels=tuple("ab"))
    for values in (counts / 4 + 1.1, counts, counts + 1, (counts + 1) / 13, counts % 2):
        yield Response("y", values)


def _supports(family: Family, response: Response) -> bool:
    with contextlib.suppress(LongmixError):
        return all(np.all(rows) for rows in family.support(response).values())
    return False


def _laws(family: Family, typical: Response, rng: np.random.Generator) -> Iterator[Law]:
    """At the start; then elsewhere, with every further predictor."""
    declared = dict(family.parameters(typical))
    further = dict(family.predictor(name, typical) for name in family.predictors)
    for own, spread in ((declared, 0.0), (declared | further, 0.3)):
        parameters = ParameterSet(own)
        if parameters.size or not spread:
            x = parameters.coordinates() + rng.normal(0, spread, parameters.size)
            yield Law(family, typical, parameters.values(x[None])[0])


def _centre_and_unit(law: Law) -> tuple[float, float]:
    """A typical eta, and a change of it that stays within the link's range."""
    centre, link = law.family.start(law.typical), LINKS.get(law.family.link)
    if law.family.bounded:
        return centre, 0.15 * abs(centre)
    return centre, 1.0 if link is None or link.unitless else float(law.typical.values.std())


def _at(law: Law, rng: np.random.Generator) -> Problems:
    family, (centre, unit), own = law.family, _centre_and_unit(law), law.on(ROWS)
    eta, seed = centre + unit * rng.uniform(-1, 1, ROWS), rng.integers(2**32)
    values, again = (law.draw(np.random.default_rng(seed), eta) for _ in range(2))
    if not finite(values, eta.shape):
        yield "`sample` must give one finite number for each eta"
    if not close(values, again):
        yield "`sample` differs between equal generators. Draw from `rng` alone"
    response = law.response(values := np.asarray(values, float))
    for requirement, rows in family.support(response).items():
        if not np.all(rows):
            yield f"`sample` gives values that `support` refuses: not {requirement}. Mend either"
    if not finite(density := law.log_density(values, eta), eta.shape):
        yield "`log_density` must give one finite number for each row that `sample` gives"
    if not close(law.log_density(values[:3], eta[:3]), density[:3]):
        yield "`log_density` of a row depends on the other rows. Make it elementwise"
    for name in family.predictors:
        if (keyword := family.predictor(name, law.typical)[0]) in own:
            by_row = own | {keyword: np.full(ROWS, own[keyword])}
            if not close(family.log_density(response, eta, **by_row), density):
                yield f"`log_density` changes if {keyword} has a value for each row. Broadcast it"

    def series(at: Floats) -> list[Floats]:
        return [law.log_density(values, at), *family.derivatives(response, at, **own)]

    step = 1e-4 * unit
    here, above, below = series(eta), series(eta + step), series(eta - step)
    if len(here) != 4 or not all(finite(x, eta.shape) for x in here):
        yield "`derivatives` must give three finite arrays shaped like eta, even where one is 0"
    for order, name in enumerate(ORDINALS):
        scale, differences = unit ** (order + 1), (above[order] - below[order]) / (2 * step)
        if not close(here[order + 1] * scale, differences * scale, 1e-4):
            row = np.abs(here[order + 1] - differences).argmax()
            yield (
                f"the {name} of `derivatives` is {here[order + 1][row]:.6g} at y={values[row]:.4g}"
                f" and eta={eta[row]:.4g}, but differences give {differences[row]:.6g}. "
                "Differentiate in eta, not in the mean"
            )
    expand = family.expansion(response, **own)
    for order in range(4):
        if not close(expand(eta, order), here[: order + 1], 1e-7):
            yield f"`expansion` of order {order} must equal `log_density` and that many derivatives"
    yield from _density.problems(law, float(eta[0]), rng)


class _WithColumns(ResponseTerm):
    """A left side that hands a family its `row_arguments`."""

    def __init__(self, names: list[str]) -> None:
        def response(y: Floats, **columns: Floats) -> Response:
            return Response("", y, columns)

        named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in ("y", *names)]
        vars(response)["__signature__"] = inspect.Signature(named)
        vars(self)["response"] = response

    def response(self, **arguments: Floats) -> Response:
        return vars(self)["response"](**arguments)


def _recovery(law: Law, rng: np.random.Generator) -> Problems:
    family, (centre, unit), typical = law.family, _centre_and_unit(law), law.typical
    ids = np.repeat(np.arange(SUBJECTS), VISITS)
    x, effects = rng.uniform(-1.5, 1.5, len(ids)), rng.normal(0, SD * unit, SUBJECTS)
    fixed = centre * (not family.absorbs_intercept) + SLOPE * unit * x
    y: Any = law.draw(rng, fixed + effects[ids])
    if (scales := family.subject_scales(rng, (SUBJECTS,), law.parameters)) is not None:
        y = fixed + scales[ids] * (y - fixed)
    if typical.levels:
        y = pd.Categorical.from_codes(y.astype(int), typical.levels, ordered=True)
    columns = law.response(x).columns
    data = pd.DataFrame({"id": ids, "x": x, "y": y, **columns})

    with temporary("response", _WithColumns(list(columns))) as call:
        left = f"{call}({', '.join(f'{n}={n}' for n in ('y', *columns))})" if columns else "y"
        found = fit(f"{left} ~ x + (1 | id)", data, family=family, method="ml")
        if not found.converged:
            yield "the fit of its own simulated data does not converge. Check `start`"
        sd, errors = found.variance_components.iloc[0], found.solution.family_errors()
        truths = ParameterSet(family.parameters(typical)).entries(law.parameters)
        estimates = {
            "the slope": (found.coef["x"], SLOPE * unit, found.se["x"]),
            "the random intercept's SD": (sd["estimate"], SD * unit, sd["se"]),
        } | {
            name: (estimate, truths[name], errors[name])
            for name, estimate in found.family_parameters.items()
            if name in truths and np.isfinite(errors.get(name, np.nan))
        }
        for name, (estimate, truth, error) in estimates.items():
            if far(estimate, truth, error, bias=0.05):
                yield (
                    f"on its own simulated data, {name} is {estimate:.4g} (SE {error:.2g}) where "
                    f"{truth:.4g} is true. Check the starts in `parameters`, and that the data "
                    "can tell the parameters apart"
                )
        yield from saving_problems(found)
