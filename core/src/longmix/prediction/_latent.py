"""The random and serial terms on some rows, at known parameters."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix._kernels import Codes, Columns, Positions
from longmix.design import Design, SerialBlock
from longmix.errors import LongmixError
from longmix.parameters import Floats
from longmix.prediction._estimates import Estimates, Serial, residual_multiplier


@attrs.frozen(eq=False)
class Latent:
    """One term: within each group, loadings times standard normal effects or a unit process."""

    codes: Codes
    loadings: Floats
    """(effects, rows); a process has one row, its SDs."""
    times: NDArray[Any] | None = None
    strata: Codes | None = None
    given: Floats | None = None
    """The times as the user gave them; `times` are on the structure's scale."""

    def take(self, rows: Any) -> Latent:
        by_row: list[Any] = [self.times, self.strata, self.given]
        taken: list[Any] = [None if own is None else own[rows] for own in by_row]
        return Latent(self.codes[rows], self.loadings[:, rows], *taken)

    def same_rows(self, new: Latent) -> Positions:
        """The k-th new row at a cell's time is the k-th of these there; -1 where there is none."""

        def identities(term: Latent) -> pd.MultiIndex:
            rows = pd.DataFrame({"cell": term.codes, "time": term.given})
            repeat = rows.groupby(["cell", "time"]).cumcount()
            return pd.MultiIndex.from_frame(rows.assign(repeat=repeat))

        return identities(self).get_indexer(identities(new))

    def variance(self) -> Floats:
        return np.einsum("ar,ar->r", self.loadings, self.loadings)


Terms = Mapping[str, Latent]


def take(terms: Terms, rows: Any) -> dict[str, Latent]:
    return {label: term.take(rows) for label, term in terms.items()}


def stack(first: Terms, second: Terms) -> dict[str, Latent]:
    """The first one's rows, then the second's."""

    def both(one: Latent, other: Latent) -> Latent:
        pairs = zip(*(attrs.astuple(own, recurse=False) for own in (one, other)), strict=True)
        parts: list[Any] = [None if a is None else np.concatenate([a, b], -1) for a, b in pairs]
        return Latent(*parts)

    return {label: both(term, second[label]) for label, term in first.items()}


def only(terms: Terms, labels: Collection[str]) -> dict[str, Latent]:
    """With no loadings on the other terms."""
    return {
        label: term if label in labels else attrs.evolve(term, loadings=0 * term.loadings)
        for label, term in terms.items()
    }


def total(parts: Sequence[Floats], rows: int) -> Floats:
    return sum(parts, np.zeros(rows))


def latent_terms(
    design: Design, estimates: Estimates, labels: Collection[str]
) -> dict[str, Latent]:
    """Each term of a design. A serial term that is not among `labels` has no loadings."""
    terms = {}
    for block in design.random:
        root = estimates.random[block.term.label]
        loadings = Columns(block.effects.columns).times(root).T
        terms[block.term.label] = Latent(block.grouping.codes, loadings)
    zeros = np.zeros(design.n_obs if design.serial else 0, np.int32)
    for serial in design.serial:
        label, strata = serial.term.label, serial.strata.codes if serial.strata else zeros
        sd = np.zeros(design.n_obs)
        if label in labels:
            own = estimates.serial[label]
            sd = own.sd[strata, _visits(serial, own)]
            sd *= 1.0 if serial.by is None else serial.by
            sd *= residual_multiplier(design, estimates) if own.residual else 1.0
        times = serial.times
        terms[label] = Latent(serial.cells.codes, sd[None], times.values, strata, times.given)
    return terms


def _visits(block: SerialBlock, estimates: Serial) -> Any:
    if (visits := estimates.visits) is None:
        return 0
    given = block.times.given
    codes = np.minimum(np.searchsorted(visits, given), len(visits) - 1)
    if (unseen := visits[codes] != given).any():
        raise LongmixError(
            f"{block.term.label} has a variance for each fitted visit, and none for "
            f"{block.times.clock.name_of(given[unseen][0])}. Use the fitted visits, or fit "
            "without heterogeneous=True."
        )
    return codes
