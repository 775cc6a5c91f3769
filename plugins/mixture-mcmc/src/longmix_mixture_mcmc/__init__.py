"""Bayesian growth mixtures, by Gibbs sampling."""

from typing import Any

import attrs
import numpy as np
lazy from scipy.optimize import linear_sum_assignment

import longmix
from longmix.parameters import Floats
from longmix_mixture import ENGINE_KIND, Engine, Estimate, Likelihood, Task, workers
from longmix_mixture_em import EM
from longmix_mixture_mcmc._chain import sample_chain
from longmix_mixture_mcmc._priors import Priors
from longmix_resampling import seeded_map

__all__ = ["Gibbs"]

COMPETITIVE = 4.0  # another optimum within this log-likelihood of the best may start a chain
MAX_NUMBERS = 5e8  # in all the draws

_WHOLE = attrs.validators.instance_of(int)
_POSITIVE: Any = attrs.validators.and_(attrs.validators.gt(0), attrs.validators.lt(1e6))


@attrs.frozen
class Gibbs(Engine):
    """Priors are for standardized outcomes, and for predictors in units of their SD.

    Args:
        chains: how many.
        iterations: of each chain, the warm-up included.
        warmup: how many of them are discarded; by default half.
        coefficient_sd: of the normal prior of each coefficient.
        effect_sd: of the normal prior of each random effect's scale.
        residual_scale: of the inverse-gamma(1, scale) prior of each residual variance. By default
            0.1, or twice the smallest estimated variance if that is less.
    """

    chains: int = attrs.field(default=4, validator=[_WHOLE, attrs.validators.ge(1)])
    iterations: int = attrs.field(default=2000, validator=[_WHOLE, attrs.validators.ge(20)])
    warmup: int | None = attrs.field(default=None, validator=attrs.validators.optional(_WHOLE))
    coefficient_sd: float = attrs.field(default=10.0, validator=_POSITIVE)
    effect_sd: float = attrs.field(default=5.0, validator=_POSITIVE)
    residual_scale: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(_POSITIVE)
    )

    def __attrs_post_init__(self) -> None:
        if self.warmup is not None and not 0 <= self.warmup <= self.iterations - 10:
            raise longmix.LongmixError("warmup= must be 0 or more, and leave 10 iterations")

    @property
    def maximizer(self) -> Engine:
        return EM()

    def refusal(self, task: Task) -> str | None:
        if self.chains * self.iterations * task.likelihood.size > MAX_NUMBERS:
            return f"its draws would be over the limit of {MAX_NUMBERS:,.0f} numbers"
        if task.constraints is not None or (task.likelihood.counts != 1).any():
            return "it takes neither constraints nor counts of persons"
        return None

    def fit(self, task: Task) -> Estimate:
        likelihood = task.likelihood
        found = self.maximizer.fit(task) if task.start is None else Estimate(task.start, True)
        scale = self.residual_scale
        if scale is None:
            thetas = likelihood.unpack(found.x).theta
            least = min(likelihood.panel.variances.residual_sd(theta).min() for theta in thetas)
            scale = min(0.1, 2 * least**2)
        warmup = self.iterations // 2 if self.warmup is None else self.warmup

        def chain(number: int, rng: np.random.Generator) -> Floats:
            priors = Priors(likelihood, self.coefficient_sd, self.effect_sd, scale, task.penalty)
            centre = self._other_optimum(task, found.x, rng) if number else found.x
            draws = sample_chain(priors, centre, warmup, self.iterations, rng)
            return _relabelled(likelihood, draws, found.x)

        jobs = workers(task.n_jobs, likelihood, self.chains * self.iterations)
        chains = seeded_map(chain, range(self.chains), seed=task.seed, n_jobs=jobs, label="Chains")
        return attrs.evolve(found, draws=np.array(chains.complete("chains")))

    def _other_optimum(self, task: Task, best: Floats, rng: np.random.Generator) -> Floats:
        """That of a fresh start, so that R-hat can show a rival mode. One far below the best
        would only trap its chain, and a penalty's weights belong to the best one's classes.
        """
        likelihood = task.likelihood
        if task.penalty is not None:
            return best
        x = self.maximizer.fit(Task(likelihood, int(rng.integers(2**63)), 2, n_jobs=1)).x
        gap = likelihood.evaluate(best).loglik - likelihood.evaluate(x).loglik
        return x if gap < COMPETITIVE and not likelihood.collapsed(x) else best


def _relabelled(likelihood: Likelihood, draws: Floats, reference: Floats) -> Floats:
    """Match each draw's classes to the reference's, by the mean squared distance between their
    trajectories and between any variances of their own.
    """
    features = likelihood.index[:, : likelihood.parts[1].stop]
    target = reference[features]
    target[:, likelihood.parts[1]] = [
        likelihood.panel.variances.canonical(theta) for theta in likelihood.unpack(reference).theta
    ]
    for x in draws:
        order = linear_sum_assignment(target @ x[features].T, maximize=True)[1]
        if (np.diff(order) < 0).any():
            x[:] = likelihood.reorder(x, order)
    return draws


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add("mcmc", Gibbs, kind=ENGINE_KIND)
