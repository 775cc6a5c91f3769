"""Maximum likelihood for growth mixtures, from many starts."""

from typing import Any

import attrs

import longmix
from longmix_mixture import ENGINE_KIND, Engine, Estimate, Task
from longmix_mixture_em._climb import climb
from longmix_mixture_em._proximal import climb_penalized
from longmix_mixture_em._search import Search

__all__ = ["EM"]


def _count(default: int | None, least: int) -> Any:
    checks: Any = [attrs.validators.instance_of(int), attrs.validators.ge(least)]
    validator = attrs.validators.optional(checks) if default is None else checks
    return attrs.field(default=default, validator=validator)


@attrs.frozen
class EM(Engine):
    """EM to find the hill, and Newton's method on the observed information to reach its top.

    Args:
        short: the EM iterations that every start gets.
        finish: how many of the best short runs are finished, and as many again if the optimum is
            in doubt. By default a quarter (a third on small data, at least 4), and then all.
        max_iterations: of the run that is kept.
        moves: while the optimum is in doubt, how often in a round one of its classes is moved
            elsewhere; by default half the number of starts.
    """

    short: int = _count(5, least=0)
    finish: int | None = _count(None, least=1)
    max_iterations: int = _count(300, least=0)
    moves: int | None = _count(None, least=0)

    def fit(self, task: Task) -> Estimate:
        likelihood, limit = task.likelihood, self.max_iterations
        if task.start is None:
            return Search(self, task).estimate()
        if task.penalty is None:
            run = climb(likelihood, task.start, limit, constraints=task.constraints)
        else:
            run = climb_penalized(likelihood, task.start, limit, task.penalty)
        return Estimate(run.x, run.converged, run.iterations)


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("em", EM, kind=ENGINE_KIND)
