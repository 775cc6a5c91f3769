"""The random effects of one grouping factor."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from longmix.design import Basis, RandomBlock
from longmix.errors import LongmixError, quoted
from longmix.parameters import Floats

MAX_EFFECTS = 200


class Effects:
    """Effects b = raw_root(theta) v, with v standard normal and the root linear in theta.

    The solver sees the columns Z = columns @ transform, which are orthogonal with a mean square
    of 1, and root(theta), for which Z root = columns raw_root. So theta does not depend on the
    columns' units or origin. No coordinate is bounded: a zero variance is an ordinary point.

    The effects of a named variance have one coordinate, whose SD per unit is in `units`.
    """

    def __init__(
        self, blocks: Sequence[RandomBlock], first: int, units: Mapping[str, float]
    ) -> None:
        self.blocks, self.grouping = blocks, blocks[0].grouping
        self.names = [name for block in blocks for name in block.effects.names]
        self.columns = [column for block in blocks for column in block.effects.columns]
        if len(self.columns) > MAX_EFFECTS:
            raise LongmixError(
                f"Each {self.grouping.name} has {len(self.columns):,} random effects, over the "
                f"limit of {MAX_EFFECTS}. For a factor f with many levels write "
                f"(1 | {self.grouping.name}:f)."
            )
        basis, root_n = Basis.of(self.columns), len(self.grouping.codes) ** 0.5
        self.q, self.transform = basis.rank, basis.transform * root_n
        self._triangle = basis.triangle / root_n

        # Each coordinate fills entries (row, column) of a lower triangle T; raw_root = unit @ T.
        self._unit = np.zeros((len(self.names), len(self.names)))
        self.spans: list[slice] = []
        entries: list[tuple[int, int, int]] = []
        owners: dict[object, int] = {}
        for block in blocks:
            top = self.spans[-1].stop if self.spans else 0
            span = slice(top, top + len(block.effects.names))
            self.spans.append(span)
            name = block.term.variance
            self._unit[span, span] = (
                units[name] * np.eye(span.stop - top) if name else self._unit_of(block, span)
            )
            for a in range(top, span.stop):
                for b in range(a if block.term.diagonal else top, a + 1):
                    entries.append((a, b, owners.setdefault(name or (a, b), len(owners))))
        self.at = slice(first, first + len(owners))
        self._rows, self._columns, self._owners = np.array(entries).T
        self._sum = np.eye(len(owners))[:, self._owners] if len(owners) < len(entries) else None
        self._loadings = self._triangle @ self._unit
        self._directions = self._loadings.T[self._rows]
        self._same_column = 2.0 * (self._columns[:, None] == self._columns)

    def _unit_of(self, block: RandomBlock, span: slice) -> Floats:
        """The root that gives each of a term's orthogonalized columns a variance of 1."""
        part, names = self._triangle[:, span], block.effects.names
        if block.term.diagonal:
            norms = np.sqrt((part * part).sum(axis=0))
            if norms.all():
                return np.diag(1 / norms)
            redundant = np.flatnonzero(norms == 0).tolist()
        elif len(names) == len(self.names) == self.q:
            return self.transform
        else:
            own = Basis.of(list(part.T)) if self.q else None
            redundant = own.aliased if own else list(range(len(names)))
            if own and not redundant:
                return own.transform
        raise LongmixError(
            f"In {block.term.label}, {quoted(names[j] for j in redundant)} is zero or follows "
            "from the other effects in the rows used, so it can have no variance of its own. "
            "Remove it from the term."
        )

    def moved(self, blocks: Sequence[RandomBlock]) -> Effects:
        """The same coordinates on the rows of another design, given all its random blocks."""
        other, by_label = copy.copy(self), {block.term.label: block for block in blocks}
        other.blocks = [by_label[block.term.label] for block in self.blocks]
        other.grouping = other.blocks[0].grouping
        other.columns = [column for block in other.blocks for column in block.effects.columns]
        return other

    def _lower(self, theta: Floats) -> Floats:
        lower = np.zeros(self._unit.shape)
        lower[self._rows, self._columns] = theta[self.at][self._owners]
        return lower

    def raw_root(self, theta: Floats) -> Floats:
        return self._unit @ self._lower(theta)

    def root(self, theta: Floats) -> Floats:
        return self._loadings @ self._lower(theta)

    def tangents(self, root: Floats) -> Floats:
        """The derivative of G = root root' in each coordinate."""
        half = self._directions[:, :, None] * root.T[self._columns][:, None, :]
        half = half if self._sum is None else np.tensordot(self._sum, half, 1)
        return half + half.transpose(0, 2, 1)

    def curvature(self, adjoint: Floats) -> Floats:
        """tr(adjoint G_jk), for the second derivatives G_jk."""
        by_entry = (self._directions @ adjoint @ self._directions.T) * self._same_column
        return by_entry if self._sum is None else self._sum @ by_entry @ self._sum.T

    def diagonal(self) -> list[int]:
        """The coordinates that are zero where the covariance is singular."""
        return sorted(set((self.at.start + self._owners[self._rows == self._columns]).tolist()))

    def idle(self, theta: Floats) -> list[int]:
        """The coordinates in the columns of T whose diagonal entry is zero."""
        zero = self._lower(theta).diagonal() == 0
        return (self.at.start + self._owners[zero[self._columns]]).tolist()

    def deflated(self, theta: Floats) -> Iterator[Floats]:
        """theta with one more eigenvalue of a term's covariance at zero, for each correlated term.

        Below a tiny diagonal entry of T, its nearness to singularity shows in no single coordinate.
        """
        for block, span in zip(self.blocks, self.spans, strict=True):
            if not block.term.diagonal and span.stop > span.start + 1:
                lower, simpler = self._lower(theta), theta.copy()
                left, values, _ = np.linalg.svd(lower[span, span])
                if rank := np.count_nonzero(lower[span, span].any(axis=0)):
                    values[rank - 1 :] = 0
                    lower[span, span] = np.linalg.qr((left * values).T).R.T
                    simpler[self.at.start + self._owners] = lower[self._rows, self._columns]
                    yield simpler

    def coordinates(self, covariance: Floats) -> Floats:
        """Coordinates for which G is near a positive definite matrix, or equal to it."""
        if len(self.blocks) > 1 or self.blocks[0].term.variance:
            back = np.linalg.pinv(self._loadings)
            covariance = back @ covariance @ back.T + 1e-3 * np.eye(len(back))
        elif self.blocks[0].term.diagonal:
            covariance = np.diag(((self._loadings.T @ covariance) * self._loadings.T).sum(axis=1))
        entries = lapack.dpotrf(covariance, lower=True)[0][self._rows, self._columns]
        return entries if self._sum is None else self._sum @ entries / self._sum.sum(axis=1)

    def report(self, theta: Floats) -> Iterator[tuple[str, str, str, float]]:
        """Standard deviations and correlations: term, group, parameter, value."""
        return self.components(self.raw_root(theta))

    def components(self, root: Floats) -> Iterator[tuple[str, str, str, Any]]:
        """As `report`, from a raw root; or from many, along a third axis."""
        covariance = np.einsum("ac...,bc...->ab...", root, root)
        sd = np.sqrt(covariance.diagonal().T)
        scale = sd[:, None] * sd
        correlation = np.clip(covariance / np.where(scale > 0, scale, np.nan), -1, 1)
        for block, span in zip(self.blocks, self.spans, strict=True):
            place, own = (block.term.label, self.grouping.name), range(span.start, span.stop)
            for a in own[:1] if block.term.variance else own:
                yield *place, f"sd({block.term.variance or self.names[a]})", sd[a]
            for a in () if block.term.diagonal else own:
                for b in range(a + 1, span.stop):
                    yield *place, f"cor({self.names[a]}, {self.names[b]})", correlation[a, b]


def lay_out(blocks: Sequence[RandomBlock]) -> Iterator[Effects]:
    """One Effects for each grouping, from coordinate 0 on.

    The effects of a variance that several groupings share stand apart, all at one coordinate.
    """
    units, across = {}, set()
    for name in {block.term.variance for block in blocks if block.term.variance}:
        own = [block for block in blocks if block.term.variance == name]
        squares = sum(np.mean(column**2) for block in own for column in block.effects.columns)
        if not all(any(column.any() for column in block.effects.columns) for block in own):
            raise LongmixError(
                f"A term with variance='{name}' is zero in all the rows used. Remove it."
            )
        units[name] = float(squares) ** -0.5
        across |= {name} if len({id(block.grouping) for block in own}) > 1 else set()
    together: dict[tuple[int, str | None], list[RandomBlock]] = {}
    for block in blocks:
        shared = block.term.variance if block.term.variance in across else None
        together.setdefault((id(block.grouping), shared), []).append(block)
    size, places = 0, dict[object, int]()
    for key, own in together.items():
        yield (effects := Effects(own, places.setdefault(key[1] or key, size), units))
        size = max(size, effects.at.stop)
