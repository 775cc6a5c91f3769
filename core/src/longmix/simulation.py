"""Simulated panels with a known model."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from longmix import registry
from longmix.design import build
from longmix.errors import LongmixError, quoted
from longmix.interfaces import CovarianceStructure, Family, Pilot, Response
from longmix.parameters import Floats, ParameterSet
from longmix.solver import Solver
from longmix.spec import Model, Spec, is_linear

COEFFICIENTS = {"Intercept": 1.0, "time": 0.1, "treated": -0.5, "x": 0.3}


def simulate_panel(
    subjects: int = 100,
    times: int | ArrayLike = 6,
    *,
    family: str | Family = "gaussian",
    link: str | None = None,
    family_parameters: Mapping[str, Any] | None = None,
    totals: int | None = None,
    structure: str | CovarianceStructure | None = None,
    parameters: Mapping[str, Any] | None = None,
    sd: ArrayLike | None = None,
    nugget_sd: float = 0.0,
    intercept_sd: float = 0.0,
    slope_sd: float = 0.0,
    correlation: float = 0.0,
    coef: Mapping[str, float] | None = None,
    jitter: float = 0.0,
    dropout: float = 0.0,
    missing: float = 0.0,
    seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Rows `id, time, treated, x, y` from y ~ time + treated + x + (1 + time | id) + structure.

    Args:
        subjects: how many; every second one is treated.
        times: the planned times, or how many there are from 0 on.
        family, link: as in `fit`. Unless they are Gaussian and the identity, all the terms below
            add up on the link scale, and y is drawn given that sum.
        family_parameters: such as {"theta": 5}. A number not given is 2, where that is valid.
        totals: trials in each row of a binomial response. y counts the successes among `totals`.
        structure: a serial structure, as for any plugin; None for independent residuals.
        parameters: the structure's, by name. Others make neighbours correlate at about 0.5.
        sd: of the residual or the serial term, 1 by default; one number, or one for each time.
        nugget_sd: of further independent noise.
        intercept_sd, slope_sd, correlation: of the random effects.
        coef: replaces any of Intercept 1, time 0.1, treated -0.5 and x 0.3.
        jitter: each time is delayed by a uniform amount up to this.
        dropout: the chance of leaving for good before each visit after the first.
        missing: the chance of skipping each visit after the first.
        seed: the same seed gives the same table.
    """
    model = Model.of(Spec("y ~ 1", family, link))
    linear = is_linear(model.family)
    planned = np.arange(times) if isinstance(times, Integral) else np.asarray(times)
    coef = COEFFICIENTS | dict(coef or {})
    sds = np.asarray(1.0 if sd is None else sd, dtype=float)
    requirements = {
        "subjects must be a whole number from 1": isinstance(subjects, Integral) and subjects > 0,
        "times must be a count, or rising numbers": planned.ndim == 1
        and planned.size > 0
        and planned.dtype.kind in "iuf"
        and (np.diff(planned) > 0).all(),
        "sd must be one number, or one for each time": sds.shape in ((), planned.shape),
        "no SD and no jitter may be negative": all(
            np.all(np.greater_equal(x, 0)) for x in (sds, nugget_sd, intercept_sd, slope_sd, jitter)
        ),
        "correlation must be between -1 and 1": abs(correlation) <= 1,
        "dropout and missing must be shares below 1": 0 <= dropout < 1 and 0 <= missing < 1,
        f"coef takes only {quoted(COEFFICIENTS)}": len(coef) == len(COEFFICIENTS),
        "parameters= needs a structure": structure is not None or not parameters,
        "sd= needs a structure, or the Gaussian family with the identity link": linear
        or structure is not None
        or sd is None,
        "the Gaussian family with the identity link takes sd=, not family_parameters=": not (
            linear and family_parameters
        ),
        "totals must be a whole number from 1, for a family that counts trials": totals is None
        or (isinstance(totals, Integral) and totals > 0 and "totals" in model.family.row_arguments),
    }
    for requirement, holds in requirements.items():
        if not holds:
            raise LongmixError(f"In simulate_panel, {requirement}. Change that argument.")

    rng = np.random.default_rng(seed)
    ids, visit = np.divmod(np.arange(subjects * len(planned)), len(planned))
    time = planned[visit] + rng.uniform(0, jitter, len(ids)) if jitter else planned[visit]
    x, noise, nugget = rng.standard_normal((3, len(ids)))
    data = pd.DataFrame({"id": ids, "time": time, "treated": ids % 2, "x": x, "y": noise})
    if structure is not None:
        noise = _process(data, registry.resolve("structure", structure), parameters or {}, rng)
    elif not linear:
        noise = np.zeros(len(ids))
    first, second = rng.standard_normal((2, subjects))[:, ids]
    slope = slope_sd * (correlation * first + np.sqrt(1 - correlation**2) * second)
    data["y"] = (
        (coef["Intercept"] + intercept_sd * first)
        + (coef["time"] + slope) * time
        + coef["treated"] * data["treated"]
        + coef["x"] * x
        + np.broadcast_to(sds, planned.shape)[visit] * noise
        + nugget_sd * nugget
    )
    if not linear:
        arguments = _arguments(model.family, family_parameters or {})
        if totals is not None:
            data["totals"] = arguments["totals"] = totals
        drawn = model.family.sample(rng, data["y"].to_numpy(), **arguments)
        data["y"] = drawn if totals is None else np.rint(drawn * totals)
    attended = rng.geometric(dropout, subjects)[ids] > visit if dropout else True
    return data[attended & ((visit == 0) | (rng.random(len(ids)) >= missing))].reset_index(
        drop=True
    )


def _arguments(family: Family, given: Mapping[str, Any]) -> dict[str, Any]:
    """The family's parameters, checked against what it declares."""
    declared = family.parameters(Response("y", np.array([1.0, 2.0, 3.0])))
    with np.errstate(all="ignore"):
        twos = [k for k, p in declared.items() if p.size == 1 and np.isfinite(p.coordinates(2.0))]
    parameters = ParameterSet(declared, dict.fromkeys(twos, 2.0) | dict(given))
    return parameters.values(parameters.coordinates()[None])[0]


def _process(
    data: pd.DataFrame,
    named: tuple[str, CovarianceStructure],
    parameters: Mapping[str, Any],
    rng: np.random.Generator,
) -> Floats:
    """One draw of a serial term with a variance of 1."""
    name, structure = named
    solver = Solver(
        build(Model.of(Spec(f"y ~ {name}(time | id)", structures={name: structure})), data)
    )
    process = solver.covariance.processes[0]
    times = process.block.times.distinct
    gaps = np.diff(solver.arrange(process.block.times.values))
    gap = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
    pilot = Pilot(times, gap, 0.5, lambda: 0.5 ** (np.abs(times[:, None] - times) / gap))
    theta = solver.covariance.roots.copy()
    theta[process.shapes] = process.shape.coordinates({**structure.start(pilot), **parameters})
    return solver.restore(solver.factor(theta).sample(rng)[:, 0])
