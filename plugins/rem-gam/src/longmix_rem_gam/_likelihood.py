"""The likelihood of dense columns together with random effects, whose columns stay sparse."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from longmix.native import interruptible, lib, pointer
from longmix.parameters import Floats
from longmix_rem import Likelihood, Strata


class MixedLikelihood:
    """The coefficients are those of `columns`, then one for each of the `levels` of Z."""

    def __init__(
        self,
        strata: Strata,
        columns: Sequence[Floats],
        codes: Sequence[NDArray[np.int64]],
        levels: int,
    ) -> None:
        """`codes` holds, for each random term, every row's column of Z."""
        self.strata, self.columns, self.levels = strata, columns, levels
        if codes:
            self.codes = np.column_stack(codes)
            several = np.flatnonzero(strata.sums(strata.event) > 1)
            self.several = _Several(strata, several, self.codes, levels) if len(several) else None
            present = np.minimum(strata.sizes * len(codes), levels)
            self.work = strata.rows * len(codes) * (len(columns) + 20) + 5 * int(present @ present)

    def __call__(self, coef: Floats) -> Likelihood:
        strata, dense, levels = self.strata, len(self.columns), self.levels
        if not levels:
            return strata.likelihood(self.columns, coef)
        random = functools.reduce(np.add, (coef[dense:].take(own) for own in self.codes.T))
        own, probability, curved = strata.moments(self.columns, coef[:dense], random)
        gradient, across = np.zeros(levels), np.zeros((levels, dense))
        among = np.zeros((levels, levels))
        interruptible(
            self.work,
            lib.lmx_rem_levels,
            *(len(strata), pointer(strata.start), pointer(strata.event)),
            *(self.codes.shape[1], pointer(self.codes), levels, pointer(probability), dense),
            *map(pointer, (curved, gradient, across, among)),
        )
        if self.several:
            rows = self.several.rows
            fixed = sum(size * own[rows] for size, own in zip(coef, self.columns, strict=False))
            among += self.several.information(random[rows] + fixed).toarray()
        information = np.block([[own.information, across.T], [across, among]])
        return Likelihood(own.value, np.append(own.gradient, gradient), information)


class _Several:
    """Z'WZ of the strata with several events, each using dense columns for its own levels."""

    def __init__(
        self, strata: Strata, chosen: NDArray[np.int64], codes: NDArray[np.int64], size: int
    ) -> None:
        self.strata, self.rows = strata.take(chosen)
        flat, offsets = codes[self.rows].ravel(), np.arange(len(self.rows) + 1) * codes.shape[1]
        self.z = sparse.csr_array((np.ones(len(flat)), flat, offsets), (len(self.rows), size))
        entries, owner = self.z.tocoo(), np.repeat(np.arange(len(chosen)), self.strata.sizes)
        pairs, which = np.unique(owner[entries.row] * size + entries.col, return_inverse=True)
        stratum, level = np.divmod(pairs, size)
        local = np.arange(len(pairs)) - np.searchsorted(stratum, stratum)
        self.columns = np.zeros((local.max() + 1, len(self.rows)))
        self.columns[local[which], entries.row] = 1
        levels = np.zeros((len(chosen), len(self.columns)), np.int64)
        levels[stratum, local] = level
        self.indices = levels[owner].ravel()

    def information(self, scores: Floats) -> sparse.csr_array:
        width = len(self.columns)
        curved = self.strata.moments(list(self.columns), np.zeros(width), scores)[2]
        offsets = np.arange(len(self.rows) + 1) * width
        return self.z.T @ sparse.csr_array((curved.ravel(), self.indices, offsets), self.z.shape)
