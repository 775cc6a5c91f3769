"""The ordinal family."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix.errors import LongmixError, listing, quoted
from longmix.interfaces import Expansion, Response
from longmix.links import LINKS
from longmix.parameters import Floats, Parameter
from longmix_families.base import Expanded
from longmix_family_ordinal.intervals import INTERVALS, OPEN
from longmix_family_ordinal.parameters import Observed, Thresholds

MAX_CATEGORIES = 101  # a scale from 0 to 100


def _levels(given: Sequence[Any] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    levels = tuple(map(str, given)) if isinstance(given, list | tuple) else ()
    if len(set(levels)) < max(len(levels), 2):
        raise ValueError("levels must be a list of two or more different labels, the lowest first")
    return levels


def _names(response: Response, values: Floats) -> tuple[str, ...]:
    levels = response.levels
    return tuple(levels[int(value)] if levels else f"{value:.15g}" for value in values)


def _values(thresholds: Any, categories: Any) -> Floats:
    return np.arange(1.0, np.size(thresholds) + 2) if categories is None else np.asarray(categories)


@attrs.frozen
class Ordinal(Expanded):
    """P(Y <= category k) = F(threshold k - eta), so a positive coefficient favours high ones.

    `categories` are the values that the fit saw, where they are not 1, 2, 3 and so on.
    """

    links: ClassVar = ("logit", "probit", "cloglog")
    vectors: ClassVar = ("thresholds", "categories")
    takes_labels: ClassVar = True
    absorbs_intercept: ClassVar = True

    levels: tuple[str, ...] | None = attrs.field(default=None, converter=_levels)
    """The order of a response of labels, the lowest first, where its column declares none."""

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.link == "logit" else None

    def labels(self, name: str, found: Sequence[str], declared: Sequence[str]) -> Sequence[str]:
        if not (levels := self.levels or declared):
            raise LongmixError(
                f"The labels of '{name}' have no declared order, and the alphabet's may be wrong. "
                f'Pass family="ordinal(levels=[{quoted(found, 12).replace(" and ", ", ")}])" with '
                "the lowest first, or make the column an ordered categorical."
            )
        if stray := [label for label in found if label not in levels]:
            raise LongmixError(
                f"'{name}' holds {quoted(stray, 12)}, which levels= lacks. Add to levels=, or "
                "correct those rows."
            )
        return levels

    def support(self, response: Response) -> Mapping[str, NDArray[np.bool_]]:
        if self.levels and response.levels != self.levels:
            raise LongmixError(
                f"levels= orders labels, but '{response.name}' holds numbers, which are in their "
                "own order. Leave levels= out."
            )
        return {"finite": np.isfinite(response.values)}

    def parameters(self, response: Response) -> Mapping[str, Parameter]:
        values, counts = np.unique(response.values, return_counts=True)
        if len(values) > MAX_CATEGORIES:
            raise LongmixError(
                f"'{response.name}' has {len(values):,} different values, over the limit of "
                f"{MAX_CATEGORIES} ordered categories. Merge some, or use a continuous family."
            )
        start = LINKS[self.link].link(counts.cumsum()[:-1] / counts.sum())
        thresholds = Thresholds(tuple(start), _names(response, values))
        if np.array_equal(values, _values(start, None)):
            return {"thresholds": thresholds}
        return {"thresholds": thresholds, "categories": Observed(tuple(values))}

    def start(self, response: Response) -> float:
        if np.ptp(response.values) == 0:
            raise LongmixError(
                f"'{response.name}' is {_names(response, response.values[:1])[0]} in every row "
                "used, so there is nothing to model. Check the column."
            )
        return 0.0

    def describe(self, response: Response) -> list[tuple[str, str]]:
        names = _names(response, np.unique(response.values))
        return [
            (
                "Categories",
                " < ".join(names if len(names) <= 12 else [*names[:3], "...", names[-1]]),
            )
        ]

    def warnings(self, response: Response) -> list[str]:
        seen = _names(response, np.unique(response.values)) if response.levels else ()
        if not (empty := [f"'{label}'" for label in response.levels or () if label not in seen]):
            return []
        return [
            f"Empty category: '{response.name}' is never {listing(empty, 12)} in the rows used. "
            "The likelihood is highest where an empty category has a probability of 0, so it has "
            "no threshold of its own. Merge it with a neighbour, or remove it from the levels."
        ]

    def outcomes(  # type: ignore[override]
        self, response: Response, *, thresholds: Any, categories: Any = None
    ) -> Mapping[str, float]:
        levels = response.levels
        values = np.arange(float(len(levels))) if levels else _values(thresholds, categories)
        return dict(zip(_names(response, values), values.tolist(), strict=True))

    def expansion(  # type: ignore[override]
        self, response: Response, *, thresholds: Any, categories: Any = None
    ) -> Expansion:
        values, known = response.values, _values(thresholds, categories)
        codes = np.zeros(values.shape, np.int8)
        for value in known[:-1]:  # quicker than a search among so few
            codes += values > value
        index = codes.astype(np.intp)
        expand = INTERVALS[self.link](np.ravel(thresholds).astype(float), index)
        if (seen := known.take(index) == values).all():
            return expand

        def with_unseen(eta: Floats, order: int) -> tuple[Floats, ...]:
            value, *slopes = expand(eta, order)
            return np.where(seen, value, 0 * value - np.inf), *(slope * seen for slope in slopes)

        return with_unseen

    def _at_most(self, eta: Floats, thresholds: Any) -> Floats:
        """(..., thresholds)."""
        return LINKS[self.link].inverse(np.ravel(thresholds) - np.asarray(eta)[..., None])

    def mean(self, eta: Floats, *, thresholds: Any, categories: Any = None) -> Floats:
        values = _values(thresholds, categories)
        return values[-1] - self._at_most(eta, thresholds) @ np.diff(values)

    def variance(self, eta: Floats, *, thresholds: Any, categories: Any = None) -> Floats:
        chances = np.diff(self._at_most(eta, thresholds), prepend=0, append=1)
        values = _values(thresholds, categories)
        return (chances * (values - (chances @ values)[..., None]) ** 2).sum(axis=-1)

    def sample(
        self, rng: np.random.Generator, eta: Floats, *, thresholds: Any, categories: Any = None
    ) -> Floats:
        latent = eta + LINKS[self.link].link(rng.random(np.shape(eta)))
        return _values(thresholds, categories)[np.searchsorted(np.ravel(thresholds), latent)]

    def _log_tail(
        self, values: Floats, eta: Floats, upper: bool, thresholds: Any, categories: Any = None
    ) -> Floats:
        """Either side of one threshold is a category of a binary response."""
        passed = np.searchsorted(_values(thresholds, categories), values, side="right")
        cut = np.concatenate([[-OPEN], np.ravel(thresholds), [OPEN]])[passed]
        inner = np.abs(cut) < OPEN
        centred = np.atleast_1d(eta - np.where(inner, cut, 0))
        tail = INTERVALS[self.link](np.zeros(1), np.full(centred.shape, int(upper)))(centred, 0)[0]
        return np.where(inner, tail, np.where((cut > 0) == upper, -np.inf, 0.0))

    def log_cdf(self, values: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self._log_tail(values, eta, False, **parameters)

    def log_survival(self, values: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self._log_tail(values, eta, True, **parameters)
