"""The quadrature's likelihood, descended by cycles of ECME."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import attrs
import numpy as np
import pandas as pd

from longmix import LongmixError
from longmix.design import Design
from longmix.errors import counted, quoted
from longmix.interfaces import Point, Solution
from longmix.joint import JointObjective, JointPoint, Penalization
from longmix.optimize import Optimum, TrustRegion
from longmix.parameters import Floats
from longmix.solver import Solver
from longmix_approx_ecme._cycle import Cycle, Cycler
from longmix_censoring_gaussian import Integrated, IntegratedSolution

if TYPE_CHECKING:
    from longmix_approx_ecme import ECME


@attrs.define(eq=False, slots=False, kw_only=True)
class EcmeSolution(IntegratedSolution):
    model: EcmeObjective

    @property
    def cycles(self) -> list[Cycle]:
        return self.model.cycles

    def history(self) -> Mapping[str, Any]:
        return {"ecme": pd.DataFrame(self.cycles, columns=list(Cycle._fields))}

    def notes(self) -> list[str]:
        how = "EM" if self.model.options.variances == "em" else "the observed likelihood"
        own = f"ECME took {counted(len(self.cycles), 'cycle')}, with the variances by {how}."
        return super().notes() + [own] * bool(self.cycles)


class EcmeObjective(Integrated):
    solution_type: ClassVar = EcmeSolution

    def __init__(
        self, design: Design, solver: Solver | None, options: ECME, cycles: Any = None
    ) -> None:
        super().__init__(design, solver)
        self.options = options
        self.cycles: list[Cycle] = [] if cycles is None else cycles
        blocks = self.subjects.effects.blocks
        plain = len(blocks) == 1 and not blocks[0].term.variance and not design.predictors
        if options.variances == "em" and not (
            plain and (self.subjects.width == 1 or not blocks[0].term.diagonal)
        ):
            raise LongmixError(
                "variances='em' has a closed form for one unstructured random term and one "
                "residual SD. Use variances='likelihood'."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.design, self.solver, self.options, self.cycles)

    def like(self, design: Design, solver: Solver) -> Self:
        return type(self)(design, solver, self.options, list(self.cycles))

    def starts(self) -> Iterator[Floats]:
        start, others = self.options.start, super().starts()
        x = next(others)
        if start == "random":
            rng = np.random.default_rng(self.options.seed)
            x[self.beta] += rng.normal(0, 0.5, x[self.beta].size) / max(x[self.beta].size, 1) ** 0.5
            x[self.theta] = (x[self.theta] + 0.1 * (x[self.theta] > 0)) * rng.lognormal(0, 0.5)
            x[self.phi] += rng.normal(0, 0.5, x[self.phi].size)
        elif isinstance(start, Mapping):
            x = self._given(x, dict(start))
        yield x
        yield from others if start == "moments" else ()

    def _given(self, x: Floats, start: dict[str, float]) -> Floats:
        design = self.design
        names = [design.fixed.names[j] for j in design.basis.kept]
        sds = {name: start.pop(name) for name in ("sigma", "sigma_b") if name in start}
        if not names:  # the coefficients are known, and stand in the offset
            start = {}
        if unknown := [name for name in start if name not in names]:
            penalized = " A penalized coefficient starts from 0." * (
                design.model.penalty is not None
            )
            raise LongmixError(
                f"start= names {quoted(unknown)}. Choose from "
                f"{quoted([*names, 'sigma', 'sigma_b'], 20)}.{penalized}"
            )
        if min(sds.values(), default=1) <= 0:
            raise LongmixError("In start=, sigma and sigma_b are SDs. Give positive numbers.")
        coef = dict(zip(names, self.transform @ x[self.beta], strict=True)) | start
        x[self.beta] = np.linalg.solve(self.transform, np.array(list(coef.values())))
        if "sigma_b" in sds:
            root = self.subjects.effects.root(x[self.theta])
            x[self.theta] *= sds["sigma_b"] / self.unit / np.linalg.norm(root)
        if "sigma" in sds:
            if design.predictors:
                raise LongmixError(
                    "With dispersion= there is no one sigma. Leave it out of start=."
                )
            x[self.phi] = np.log(sds["sigma"])
        return x

    def _cycler(self, joint: JointObjective, columns: Floats) -> Cycler:
        options = self.options
        return Cycler(
            self, joint, columns, options.variances == "em", options.accelerate, self.cycles
        )

    def descend(self, point: Point, max_iterations: int) -> Optimum:
        """Until a Newton step on the observed likelihood would gain next to nothing."""
        beta, origin = self.beta, point.x[self.beta]
        joint = super().joint(point, list(self.solver.restore(self.columns).T))
        assert joint is not None
        cycle = self._cycler(joint, self.columns)
        free = Penalization(np.arange(beta.stop), lambda coef: 0.0, lambda target, step: target)
        at = joint.evaluate(joint.start, np.zeros(beta.stop))
        for iteration in range(max_iterations + 1):
            if at is None or not (found := self.evaluate(np.append(origin + at.coef, at.x))):
                return Optimum(point, False, iteration)
            point, units = found, np.asarray(found.units)
            region = TrustRegion(found.gradient * units, found.hessian() * np.outer(units, units))  # type: ignore[misc]
            if region(1.0)[1] <= self.tolerance:
                return Optimum(point, True, iteration)
            at = cycle(at, free) if iteration < max_iterations else at
        return Optimum(point, False, max_iterations)

    def joint(self, optimum: Point, columns: Sequence[Floats]) -> JointObjective:
        inner = super().joint(optimum, columns)
        assert inner is not None
        return _Penalized(self._cycler(inner, self.solver.combine(columns, np.eye(len(columns)))))


class _Penalized(JointObjective):
    """The same likelihood, which a penalty's search advances by cycles."""

    def __init__(self, cycler: Cycler) -> None:
        self._cycler, self._inner, self.start = cycler, cycler.joint, cycler.joint.start

    def advance(self, point: JointPoint, penalization: Penalization) -> JointPoint | None:
        return self._cycler(point, penalization)

    def evaluate(self, x: Floats, coef: Floats) -> JointPoint | None:
        return self._inner.evaluate(x, coef)

    def solution(self, point: JointPoint) -> Solution:
        return self._inner.solution(point)

    def refine(self, point: JointPoint) -> bool:
        return self._inner.refine(point)

    def simplifications(self, point: JointPoint) -> Iterator[Floats]:
        return self._inner.simplifications(point)
