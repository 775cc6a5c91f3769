"""The formula terms s() and te()."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from longmix import LongmixError
from longmix.design import Basis, TermBlock, value_per_level
from longmix.errors import quoted
from longmix.interfaces import Procedure
from longmix.parameters import Floats
from longmix.terms import Term, TermInput, TermPart
from longmix_resampling import is_number
from longmix_smooths._basis import MAX_COLUMNS, MAX_ENTRIES, SplineBasis
from longmix_smooths._margin import Margin, is_interval
lazy from longmix_smooths._table import summarize
lazy from longmix_smooths._tuning import Tuning

if TYPE_CHECKING:
    from longmix.results import Fit, Section

FREE = "sd(unpenalized)"
"""Under shrinkage, the SD of what the differences leave free."""
VALIDATION = ("folds", "metric", "seed", "n_jobs", "progress")
MARGINAL = ("k", "degree", "order", "boundary", "cyclic", "period", "extrapolate")


@attrs.frozen(kw_only=True)
class Smooth(Term):
    """s(x): a P-spline. With `by=` one for each level, or a varying coefficient; s(x | id) gives
    each subject its own.
    """

    default_k: ClassVar[int] = 10

    k: Any = None
    degree: Any = 3
    order: Any = 2
    boundary: Any = None
    cyclic: Any = False
    period: Any = None
    extrapolate: Any = "constant"
    rank_tolerance: float = 0.0
    project: bool = False
    shrinkage: bool = False
    strength: Any = "likelihood"
    start: Any = None
    selection: str | None = None
    folds: int | None = None
    metric: str | None = None
    seed: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None
    range: Sequence[float] | None = None

    def __attrs_post_init__(self) -> None:
        for option in ("project", "shrinkage"):
            if not isinstance(value := getattr(self, option), bool):
                raise ValueError(f"{option}={value!r} must be True or False")
        if self.strength not in ("likelihood", "cv") and not _positive(self.strength):
            raise ValueError(
                f"strength={self.strength!r} must be 'likelihood', 'cv' or positive numbers"
            )
        if self.start is not None and not (
            _positive(self.start) and isinstance(self.strength, str)
        ):
            raise ValueError("start= must be positive, and goes with a strength that is estimated")
        if self.selection not in (None, "whole_term"):
            raise ValueError(f"selection={self.selection!r} must be 'whole_term', or left out")
        if self.selection and self.shrinkage:
            raise ValueError("shrinkage=True and selection='whole_term' exclude each other")
        if not self.validated and any(getattr(self, name) is not None for name in VALIDATION):
            raise ValueError(f"{quoted(VALIDATION)} need strength='cv' or selection=")
        if self.range is not None and not (
            self.strength == "cv" and is_interval(self.range) and self.range[0] > 0
        ):
            raise ValueError("range= must be two rising positive strengths, with strength='cv'")

    @property
    def validated(self) -> bool:
        """Whether cross-validation decides anything about it."""
        return self.strength == "cv" or self.selection is not None

    @property
    def procedure(self) -> Procedure | None:
        if not self.validated:
            return None
        return Tuning()

    @staticmethod
    def summarize(fit: Fit) -> tuple[Sequence[Section], Sequence[str]]:
        return summarize(fit)

    # Learning ----------------------------------------------------------------------------------

    def _check_count(self, given: TermInput) -> None:
        if len(given.names) != 1:
            raise LongmixError(
                f"{given.label} takes one variable. Write te({', '.join(given.names)}) for a "
                "surface, and give options by name, as in k=10."
            )

    def _per_margin(self, option: str, given: TermInput) -> Sequence[Any]:
        value: Any = self.default_k if option == "k" and self.k is None else getattr(self, option)
        count = len(given.names)
        several = isinstance(value, tuple | list)
        if not several or (option == "boundary" and all(map(is_number, value))):
            return [value] * count
        if len(value) != count:
            raise LongmixError(
                f"In {given.label}, {option}={value!r} has {len(value)} values. Give one, or one "
                f"for each of {quoted(given.names)}."
            )
        return value

    def learn(self, given: TermInput) -> dict[str, Any]:
        self._check_count(given)
        self._check_form(given)
        options = {option: self._per_margin(option, given) for option in MARGINAL}
        margins = [
            Margin.learn(x, name, **{option: own[at] for option, own in options.items()})
            for at, (x, name) in enumerate(zip(given.values, given.names, strict=True))
        ]
        varying = given.by is not None and given.levels is None
        basis = SplineBasis.learn(
            margins,
            given.values,
            centred=not (varying or given.group),
            rank_tolerance=self.rank_tolerance,
        )
        width = len(given.levels or ".") * basis.transform.shape[1]
        if width > MAX_COLUMNS or width * len(given.values[0]) > MAX_ENTRIES:
            raise LongmixError(
                f"{given.label} would have {width:,} columns; the limits are {MAX_COLUMNS:,} "
                f"columns and {MAX_ENTRIES:,.0f} entries. Give a smaller k, or for many levels "
                f"write s({given.names[0]} | {given.by_name})."
            )
        state = {
            "basis": basis.state(),
            "by_unit": float(np.sqrt(np.mean(np.square(given.by)))) if varying else 1.0,  # type: ignore[arg-type, type-var]
            "strengths": self._by_penalty("strength", given),
            "starts": self._by_penalty("start", given),
            "removed": False,
        }
        if not state["by_unit"]:
            raise LongmixError(f"'{given.by_name}' is 0 in every row. Remove {given.label}.")
        return state | (self._against_parametric(state, given) if self._adjusted else {})

    def _check_form(self, given: TermInput) -> None:
        if self.project and (given.by_name or given.group):
            raise LongmixError(
                f"project=True would give {given.label} interactions with the other predictors. "
                "Remove it."
            )
        if given.group and (
            given.by_name or self.shrinkage or self.selection or self.strength != "likelihood"
        ):
            raise LongmixError(
                f"{given.label} is a random effect, whose variances are estimated. Remove by=, "
                "shrinkage=, selection= and strength= from it."
            )
        if given.group and self.start is not None:
            raise LongmixError(f"{given.label} starts from moments of the data. Remove start=.")

    @property
    def _adjusted(self) -> bool:
        return self.project or self.shrinkage

    def penalty_names(self, names: Sequence[str]) -> list[str]:
        """The SD of each margin's differences; then, under shrinkage, that of the rest."""
        own = ["sd(differences)"] if len(names) == 1 else [f"sd({name})" for name in names]
        return own + [FREE] * self.shrinkage

    def _by_penalty(self, option: str, given: TermInput) -> dict[str, float]:
        value, names = getattr(self, option), self.penalty_names(given.names)
        if value is None or isinstance(value, str):
            return {}
        values = [value] * len(names) if is_number(value) else value
        if len(values) != len(names):
            raise LongmixError(
                f"In {given.label}, {option}={value!r} has {len(values)} values. Give one, or one "
                f"for each of its {len(names)} penalties."
            )
        return dict(zip(names, map(float, values), strict=True))

    def _against_parametric(self, state: Mapping[str, Any], given: TermInput) -> dict[str, Any]:
        """Which free columns the parametric ones leave, their sizes, and any projection."""
        pieces, p = list(_pieces(state, given)), len(given.parametric)
        free = np.hstack([own for _, own, _ in pieces])
        left = np.isin(p + np.arange(free.shape[1]), Basis.of([*given.parametric, *free.T]).kept)
        sizes = (left * np.sqrt((free**2).mean(axis=0))).reshape(len(pieces), -1)
        if not (self.project and p):
            return {"sizes": sizes}
        transform = Basis.of(given.parametric).transform
        orthonormal = np.column_stack(given.parametric) @ transform
        return {"sizes": sizes, "projection": transform @ orthonormal.T @ np.hstack(pieces[0][1:])}

    def warnings(self, given: TermInput) -> list[str]:
        if given.levels is None or given.by is None or len(given.levels) < 2:
            return []
        indicators = [(given.by == level) * 1.0 for level in range(len(given.levels))]
        means = [value_per_level(given.by, len(indicators), x) for x in given.parametric]
        if Basis.of([own for own in means if own is not None]).rank == len(indicators):
            return []
        if Basis.of([*given.parametric, *indicators]).rank == Basis.of(given.parametric).rank:
            return []
        return [
            f"The curves of {given.label} are centred, and '{given.by_name}' has no main effect, "
            f"so the means of its levels are forced equal. Add C({given.by_name}) to the formula."
        ]

    # Columns -----------------------------------------------------------------------------------

    def parts(self, state: Mapping[str, Any], given: TermInput) -> list[TermPart]:
        if state["removed"]:
            return []
        basis, parts = state["basis"], []
        for at, (label, free, loadings) in enumerate(_pieces(state, given)):
            if "projection" in state and given.parametric:
                along = np.column_stack(given.parametric) @ state["projection"]
                free, loadings = np.split(np.hstack([free, loadings]) - along, [free.shape[1]], 1)
            names = [f"{label}[{name}]" for name in basis["names"]]
            sizes = state["sizes"][at] if self._adjusted else np.ones(len(names))
            kept = np.flatnonzero(sizes)
            fixed = {names[j]: free[:, j] for j in kept}
            penalties = dict(zip(self.penalty_names(given.names), basis["penalties"], strict=False))
            if self.shrinkage and fixed:
                penalties = {name: np.pad(own, (0, len(kept))) for name, own in penalties.items()}
                penalties[FREE] = np.pad(np.ones(len(kept)), (loadings.shape[1], 0))
                fixed, loadings = {}, np.hstack([loadings, free[:, kept] / sizes[kept]])
            strengths, starts = state["strengths"], state["starts"]
            parts.append(TermPart(label, fixed, loadings, penalties, strengths, starts))
        return parts


@attrs.frozen(kw_only=True)
class Tensor(Smooth):
    """te(x, z): the product of P-splines, with a strength for each margin."""

    default_k: ClassVar[int] = 5

    def _check_count(self, given: TermInput) -> None:
        if len(set(given.names)) < max(len(given.names), 2) or given.group:
            raise LongmixError(
                f"{given.label} needs two or more different variables, and takes no bar. For one "
                f"variable write s({given.names[0]})."
            )


def lenient(block: TermBlock) -> TermBlock:
    """Of a fold or a resample, whose range the user's own rows may pass: it never refuses them."""
    if not isinstance(block.term, Smooth):
        return block
    basis = block.state["basis"]
    margins = [
        margin | {"extrapolate": margin["extrapolate"].replace("error", "constant")}
        for margin in basis["margins"]
    ]
    return attrs.evolve(block, state={**block.state, "basis": {**basis, "margins": margins}})


def _positive(value: Any) -> bool:
    values = value if isinstance(value, tuple | list) else [value]
    return all(is_number(x) and 1e-30 <= x <= 1e30 for x in values)


def _pieces(state: Mapping[str, Any], given: TermInput) -> Iterator[tuple[str, Floats, Floats]]:
    """The label, free columns and penalized columns of each curve."""
    free, penalized = SplineBasis.restore(state["basis"]).columns(given.values)
    if given.by is None:
        yield given.label, free, penalized
    elif given.levels is None:
        by = given.by[:, None]
        yield given.label, free * by, penalized * (by / state["by_unit"])
    else:
        for code, level in enumerate(given.levels):
            member = (given.by == code)[:, None]
            yield f"{given.label}[{level}]", free * member, penalized * member
