"""Amounts that may be exactly 0: a Poisson number of gamma terms."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

import longmix
from longmix.interfaces import Expansion, Response
from longmix.native import check, lib, pointer, thread_count
from longmix.parameters import Floats, Parameter
from longmix_families import Poisson
from longmix_families.base import Natural, log_probability

LOWEST, HIGHEST = 1.01, 1.99  # nearer to 1 the density has a spike at each multiple of phi
SPIKY = {1.011: 300, 1.06: 80}  # powers, and how many values of phi resolve their spikes
FEW_AMOUNTS = 300
REACH = 8.0  # standard deviations of the number of terms


def _valid_power(instance: object, attribute: object, power: float | None) -> None:
    if power is not None and not (isinstance(power, float) and LOWEST <= power <= HIGHEST):
        raise ValueError(f"power must be from {LOWEST} to {HIGHEST}, or None to estimate it")


def _saturated(events: Floats, power: float) -> Floats:
    """log(y f(y)) at the mean y, which these mean numbers of terms add up to."""
    out, shape = np.empty(events.shape), (2 - power) / (power - 1)
    check(lib.lmx_tweedie_saturated(out.size, shape, pointer(events), pointer(out), thread_count()))
    return out


@attrs.frozen
class Tweedie(Natural):
    """The variance is phi mean^power. `dispersion=` is a formula for log phi."""

    links: ClassVar = ("log",)
    predictors: ClassVar = ("dispersion",)
    exponential_dispersion: ClassVar = False

    power: float | None = attrs.field(default=None, validator=_valid_power)
    """None to estimate it."""

    @property
    def ratio(self) -> str | None:
        return "mean ratio"

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        return {"0 or above": (response.values >= 0) & (response.values < np.inf)}

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        power = {} if self.power else {"power": longmix.Interval(1.5, LOWEST, HIGHEST)}
        return {"phi": self.predictor("dispersion", response)[1], **power}

    def further_starts(self, response: Response) -> Sequence[Mapping[str, Any]]:
        """Near a power of 1, a few amounts may by chance lie close to the multiples of some phi.
        There the density exceeds its saddlepoint approximation, whatever the means.
        """
        if self.power or np.count_nonzero(values := response.values) > FEW_AMOUNTS:
            return ()
        starts = []
        for p, points in SPIKY.items():
            grid = np.geomspace(0.003, 1.5, points) * values.var() / values.mean() ** p
            events = values[values > 0] ** (2 - p) / ((2 - p) * grid[:, None])
            excess = (_saturated(events, p) - np.log(events) / 2).sum(axis=1)
            peaks = excess[1:-1] > np.maximum(excess[:-2], excess[2:]) + 1e-3
            starts += [{"power": p, "phi": phi} for phi in grid[1:-1][peaks]]
        return starts

    def predictor(self, name: str, response: Response) -> tuple[str, Parameter]:
        mean, variance = float(response.values.mean()), float(response.values.var())
        moment = variance / mean ** (self.power or 1.5) / 2 if variance else 1.0
        return "phi", longmix.Positive(moment)

    def start(self, response: Response) -> float:
        if np.ptp(response.values) == 0:
            raise longmix.LongmixError(
                f"The response '{response.name}' is constant, so it has no dispersion to estimate. "
                "Check the column."
            )
        return super().start(response)

    def describe(self, response: Response) -> list[tuple[str, str]]:
        return [("Power", f"{self.power:g}, given")] if self.power else []

    def limit(self, keyword: str) -> str | None:
        ends = f"A power of {HIGHEST} points to the gamma family, and one of {LOWEST} to counts."
        return ends if keyword == "power" else None

    def _power(self, estimated: float | None) -> Any:
        return self.power or float(np.clip(estimated or np.nan, LOWEST, HIGHEST))

    def natural_expansion(self, values: Floats, *, phi: Any, power: Any = None) -> Expansion:
        p, positive = self._power(power), values > 0
        # Measured from the mean y, the terms stay small however small phi is.
        anchor = np.log(np.where(positive, values, 1.0))
        size = np.exp((2 - p) * anchor) / phi
        events, constant = size[positive] / (2 - p), -size / (2 - p)
        constant[positive] = _saturated(events, p) - anchor[positive]
        observed = size * positive

        def expand(psi: Floats, order: int) -> tuple[Floats, ...]:
            gap = psi - anchor
            down, up = observed * np.expm1((1 - p) * gap * positive), size * np.expm1((2 - p) * gap)
            value = constant + down / (1 - p) - up / (2 - p)
            if not order:
                return (value,)
            down, up = down + observed, up + size
            slopes = ((1 - p) ** k * down - (2 - p) ** k * up for k in range(1, order))
            return value, down - up, *slopes

        return expand

    def variance(self, eta: Floats, *, phi: Any, power: Any = None) -> Floats:
        return phi * np.exp(self._power(power) * eta)

    def _compound(self, mean: Floats, phi: Any, power: Any) -> tuple[Floats, float, Floats]:
        """The mean number of terms, and the shape and the scale of each."""
        p = self._power(power)
        return mean ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1), phi * (p - 1) * mean ** (p - 1)

    def sample(
        self, rng: np.random.Generator, eta: Floats, *, phi: Any, power: Any = None
    ) -> Floats:
        events, shape, scale = self._compound(self.valid_mean(eta), phi, power)
        return rng.gamma(shape * rng.poisson(events), scale)

    def _log_tail(self, values: Floats, eta: Floats, phi: Any, power: Any, upper: bool) -> Floats:
        """The tail away from the mean, summed over the numbers of terms that could add up to y."""
        values, eta, phi = np.broadcast_arrays(values, eta, phi)
        y, mean = np.where(np.isfinite(values), np.maximum(values, 0), 0), self.mean(eta)
        events, shape, scale = self._compound(mean, phi, power)
        centre, above = self._compound(y, phi, power)[0], y > mean
        stride = np.maximum(np.floor(np.sqrt(centre / (1 + shape)) / 2), 1)
        count = np.maximum(np.floor(centre - REACH * np.sqrt(centre)), 1)
        total, last = np.where(above, 0, np.exp(-events)), np.zeros(y.shape)
        active = (y > 0) & np.isfinite(events + centre)
        while active.any():
            j, x, high = count[active], y[active] / scale[active], above[active]
            term = np.empty(len(j))
            term[high] = special.gammaincc(shape * j[high], x[high])
            term[~high] = special.gammainc(shape * j[~high], x[~high])
            term *= stride[active] * np.exp(
                Poisson().natural_expansion(j)(np.log(events[active]), 0)[0]
            )
            total[active] += term
            last[active] = term
            active &= (count <= centre) | (last > 1e-16 * total)
            count += stride
        tail = np.where(above == upper, total, 1 - total)
        tail = np.select([values < 0, values == np.inf], [upper, not upper], np.clip(tail, 0, 1))
        return log_probability(tail)

    def log_cdf(self, values: Floats, eta: Floats, *, phi: Any, power: Any = None) -> Floats:
        return self._log_tail(values, eta, phi, power, upper=False)

    def log_survival(self, values: Floats, eta: Floats, *, phi: Any, power: Any = None) -> Floats:
        return self._log_tail(values, eta, phi, power, upper=True)
