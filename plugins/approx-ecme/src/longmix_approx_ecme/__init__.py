"""ECME estimation of censored normal models (Liu and Rubin, 1994; Vaida and Liu, 2009)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs
import pandas as pd

import longmix
from longmix.design import Design
from longmix.interfaces import ModelKind, Objective
from longmix.solver import Solver
from longmix.spec import is_linear
from longmix_approx_ecme._objective import EcmeObjective
from longmix_censoring import Censored

__all__ = ["ECME", "trace"]


def _valid_start(instance: object, attribute: object, start: Any) -> None:
    numbers = isinstance(start, Mapping) and all(
        isinstance(name, str) and isinstance(x, int | float) and math.isfinite(x)
        for name, x in start.items()
    )
    if not numbers and start not in ("moments", "random"):
        raise ValueError("start must be 'moments', 'random' or a dict of numbers by name")


@attrs.frozen
class ECME(longmix.Approximation):
    """Cycles of an E-step, coordinate descent on the coefficients, and an update of the variances.

    Args:
        variances: "likelihood" maximizes the observed likelihood in them; "em" takes an EM step.
        start: "moments", "random", or values by name for any of the coefficients, "sigma" and
            "sigma_b", the SD of the random effects.
        seed: of a random start.
        accelerate: whether to extrapolate a cycle's step where that lowers the objective.
    """

    priority: ClassVar[int] = -1

    variances: str = attrs.field(
        default="likelihood", validator=attrs.validators.in_(("likelihood", "em"))
    )
    start: Any = attrs.field(default="moments", validator=_valid_start, hash=False)
    seed: int = attrs.field(
        default=0, validator=[attrs.validators.instance_of(int), attrs.validators.ge(0)]
    )
    accelerate: bool = attrs.field(default=True, validator=attrs.validators.instance_of(bool))

    def refusal(self, model: ModelKind) -> str | None:
        if not (isinstance(model.family, Censored) and is_linear(model.family.base)):
            return "it is for a Gaussian response written as censored(y), even if no value is"
        if model.serial or model.random != "single":
            return "it needs random effects of one grouping, and no serial or smooth term"
        return None if model.method == "ml" else "it needs method='ml'"

    def objective(self, design: Design, solver: Solver | None = None) -> Objective:
        return EcmeObjective(design, solver, self)


def trace(fit: longmix.Fit) -> pd.DataFrame:
    """One row for each cycle of a fit by ECME.

    `objective` is minus the log-likelihood plus the penalty, and `decrease` what the cycle took
    from it. `sweeps` counts those of coordinate descent; `inner_iterations` and `inner_converged`
    describe the update of the variances. `run` changes with the start or the penalty's strength.
    """
    history = {**fit.solution.history(), **fit.kept} if isinstance(fit, longmix.Fit) else {}
    if "ecme" not in history:
        raise longmix.LongmixError("A trace needs a fit by ECME. Fit with approximation='ecme'.")
    return history["ecme"].rename_axis("cycle")


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("ecme", ECME)
