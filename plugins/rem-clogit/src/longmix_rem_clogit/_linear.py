"""A linear conditional logit, with the columns named that the strata cannot determine."""

import functools
from collections.abc import Sequence

import attrs
import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix_rem import Likelihood, Strata
from longmix_rem_clogit._newton import Maximum, maximize

COLLINEAR = 1e-12  # of a column's sum of squares within strata
ROUNDING = 1e-14  # of a column's size: differences this small are no variation
VANISHED = 1e-7  # of the information at zero
PILOT = 5_000  # strata that give the start of a larger fit


@attrs.frozen(eq=False)
class LinearFit:
    """`maximum` is in the `kept` columns; the other fields hold positions among all."""

    maximum: Maximum
    kept: list[int]
    constant: list[int]
    aliased: list[int]
    separating: list[int]
    undetermined: list[int]
    """Those, and any others about which the separation leaves no information."""

    def spread(self, coef: Floats, covariance: Floats, size: int) -> tuple[Floats, Floats]:
        """From the kept columns to the first `size` of all, with NaN where there is no value."""
        kept = [j for j in self.kept if j < size]
        every, vcov = np.full(size, np.nan), np.full((size, size), np.nan)
        every[kept] = coef[: len(kept)]
        vcov[np.ix_(kept, kept)] = covariance[: len(kept), : len(kept)]
        open_ended = [j for j in self.undetermined if j < size]
        vcov[open_ended], vcov[:, open_ended] = np.nan, np.nan
        return every, vcov

    def warnings(self, names: Sequence[str], size: int | None = None) -> list[str]:
        """Columns from `size` on are left out quietly if constant or aliased."""
        size = len(names) if size is None else size
        messages = []
        if constant := [names[j] for j in self.constant if j < size]:
            messages.append(
                f"Constant within every stratum, so without a coefficient: {quoted(constant)}. "
                "Remove such a term, or let it modify another in an interaction."
            )
        if aliased := [names[j] for j in self.aliased if j < size]:
            messages.append(
                f"Aliased with earlier terms within strata, so without a coefficient: "
                f"{quoted(aliased)}. Remove such a term."
            )
        if self.separating:
            others = [names[j] for j in self.undetermined if j not in self.separating]
            messages.append(
                f"Separation by {quoted(dict.fromkeys(names[j] for j in self.separating))}: along "
                "it no control ever outranks its event, so the estimate is infinite. The value "
                "shown is where the search stopped, and has no standard error"
                + f", nor has {quoted(others)}" * bool(others)
                + ". Draw more controls, or merge or remove such a term."
            )
        elif not self.maximum.converged:
            messages.append("The fit did not converge. Look for extreme values of the covariates.")
        return messages


def fit_linear(strata: Strata, columns: Sequence[Floats], names: Sequence[str]) -> LinearFit:
    """Columns are taken in order, and one that earlier ones explain within strata is left out."""
    origin, step = np.zeros(len(columns)), len(strata) // PILOT
    step = step if step >= 4 else 1
    plain = attrs.evolve(strata, offset=None)
    null = plain.likelihood(columns, origin, step=step)
    sizes = np.array([np.abs(column[:: 1 + len(column) // 1000]).mean() for column in columns])
    rounding = len(strata) * (ROUNDING * sizes) ** 2
    if step > 1:  # columns that are independent in a sample are so in all strata
        null = Likelihood(step * null.value, step * null.gradient, step * null.information)
        sampled = _independent(null.information, null.information.diagonal() > rounding)
        if len(sampled) < len(origin):
            null = plain.likelihood(columns, origin)
    if not (finite := np.isfinite(null.information.diagonal())).all():
        raise LongmixError(
            f"{quoted(np.array(names)[~finite])} is so large that its square overflows. Rescale it."
        )
    varies = null.information.diagonal() > rounding
    kept = _independent(null.information, varies)
    constant = np.flatnonzero(~varies).tolist()
    aliased = sorted({*range(len(columns))} - {*kept, *constant})

    used, start = [columns[j] for j in kept], origin[kept]
    information = null.information[np.ix_(kept, kept)]
    likelihood = functools.partial(strata.likelihood, used)
    first = None
    if step == 1 and strata.offset is None:
        first = Likelihood(null.value, null.gradient[kept], information)
    if step > 1:
        pilot = maximize(
            functools.partial(likelihood, step=step),
            start,
            information.diagonal() / len(strata),  # one stratum's worth: a sample may separate
            tolerance=0.1,
            iterations=10,
        )
        if (trial := likelihood(pilot.coef)).value > null.value:
            start, first = pilot.coef, trial
    maximum = maximize(likelihood, start, at_start=first)
    separating, undetermined = _separation(strata, used, maximum, information)
    return LinearFit(
        maximum,
        kept,
        constant,
        aliased,
        [kept[j] for j in separating],
        [kept[j] for j in undetermined],
    )


def _independent(information: Floats, varies: NDArray[np.bool_]) -> list[int]:
    """Cholesky's elimination, passing over the columns that have nothing left."""
    factor, kept = np.zeros(information.shape), []
    for j in np.flatnonzero(varies).tolist():
        rest = information[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > COLLINEAR * information[j, j]:
            factor[j:, j] = rest / np.sqrt(rest[0])
            kept.append(j)
    return kept


def _separates(strata: Strata, column: Floats) -> bool:
    """Whether no control is above an event of its stratum."""
    first, is_event = strata.start[:-1], strata.event == 1
    lowest = np.minimum.reduceat(np.where(is_event, column, np.inf), first)
    return bool((lowest >= np.maximum.reduceat(np.where(is_event, -np.inf, column), first)).all())


def _separation(
    strata: Strata, columns: Sequence[Floats], maximum: Maximum, null: Floats
) -> tuple[list[int], list[int]]:
    """The columns that separate, and all those that are left without information.

    Along a ray on which the likelihood rises for ever, the information vanishes while Newton's
    steps stay long. Such a step is then checked on the rows, since an outlier can mimic it.
    """
    step = maximum.step
    if not len(step) or step @ null @ step < 1e-6:
        return [], []
    scale = np.sqrt(null.diagonal())
    units = np.outer(scale, scale)
    shares, vectors = scipy.linalg.eigh(maximum.likelihood.information / units, null / units)
    loading = np.abs(vectors[:, shares < VANISHED])
    lost = np.flatnonzero((loading > 1e-3 * loading.max(axis=0)).any(axis=1)).tolist()
    alone = [j for j in lost if any(_separates(strata, s * columns[j]) for s in (1, -1))]
    if not alone:
        # One standard error further on, a finite maximum has lost about 1/2.
        length = np.linalg.norm(maximum.root @ step)
        further = strata.likelihood(columns, maximum.coef + step / length)
        if not further.value > maximum.likelihood.value - 1e-3:
            return [], []
    return alone or lost, lost
