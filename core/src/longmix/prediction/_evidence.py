"""What observed rows say about the latent terms of new ones."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix._kernels import Positions
from longmix.design import Design, value_per_level
from longmix.design._groups import ranks
from longmix.errors import LongmixError
from longmix.interfaces import Expansion
from longmix.parameters import Floats
from longmix.prediction._estimates import Estimates, noise_variance
from longmix.prediction._latent import Latent, Terms, stack, take, total
from longmix.prediction._system import System

DENSE_ROWS = 256  # new rows of one cell at a time, where the cost is cubic in them
NEWTON_STEPS = 200
GAIN = 1e-12


@attrs.frozen(eq=False, slots=False)
class Evidence:
    """Rows with the covariance V = K + noise. A term's mean anywhere is its K times `solved`."""

    design: Design
    estimates: Estimates
    terms: Terms
    solved: Floats
    noise: Callable[[], Floats]
    """Under a family: the inverse curvature, plus any nugget."""
    columns: Callable[[NDArray[np.intp]], Floats]
    """The columns of the mean on some rows."""
    fitted: int = 0
    """Where given rows follow fitted ones, how many those are."""

    def _system(self, terms: Terms) -> System:
        rows = next((len(term.codes) for term in terms.values()), len(self.solved))
        return System(self.design, self.estimates, terms, rows)

    def spread(self) -> Floats:
        """The inverse curvature of each of the design's rows."""
        return self.noise() - noise_variance(self.design, self.estimates)

    @functools.cached_property
    def _effects(self) -> dict[str, Floats]:
        """(effects, levels + 1) for each random term; the last level is for new ones."""
        return {
            label: np.array([np.bincount(term.codes, z * self.solved, size) for z in term.loadings])
            for label, term in self.terms.items()
            if term.times is None and (size := int(term.codes.max()) + 2)
        }

    def means(self, new: Terms, labels: Collection[str]) -> dict[str, Floats]:
        """Each of these terms on new rows."""
        means = {}
        for label in labels:
            term = new[label]
            if term.times is None:
                effects = self._effects[label].take(term.codes, axis=1, mode="clip")
                means[label] = np.einsum("ar,ar->r", effects, term.loadings)
                continue
            means[label] = np.zeros(len(term.codes))
            for old, rows, both in self._batches({label: term}):
                solved = np.append(self.solved[old], np.zeros(len(rows)))
                if products := self._system(both).products(solved):
                    means[label][rows] = products[label][len(old) :]
        return means

    def errors(self, new: Terms, root: Floats, rows: int) -> tuple[Floats, Floats]:
        """k - c'V^-1 c and c'V^-1 X root, for each new row with the variance k and the covariances
        c with the observed ones: its error variance at known coefficients, and what it inherits
        from theirs.
        """
        if len(new) == 1 and not self.design.serial:
            return self._errors_by_level(new, root)
        variances = total([term.variance() for term in new.values()], rows)
        kriged = np.zeros((rows, root.shape[1]))
        for old, own, both in self._batches(new):
            explained = self._system(both).explain(self.noise()[old], self.columns(old) @ root)
            variances[own], kriged[own] = explained
        return np.maximum(variances, 0), kriged

    def _errors_by_level(self, new: Terms, root: Floats) -> tuple[Floats, Floats]:
        """For one random term, no rows need be stacked. With Z a level's loadings and W its inverse
        noise, its effects have the covariance C = (I + Z'W Z)^-1, and inherit C Z'W X root.
        """
        from scipy.sparse import csc_array

        ((label, term),) = new.items()
        old, levels = self._linked(new), int(self.terms[label].codes.max()) + 2
        seen, q = self.terms[label].take(old), len(term.loadings)

        def spread(codes: Any, loadings: Floats) -> Any:
            """Z', with a row for each level and effect."""
            slots = (codes[:, None] * np.int64(q) + np.arange(q)).ravel()
            start = np.arange(0, len(slots) + 1, q)
            return csc_array((loadings.T.ravel(), slots, start), (levels * q, len(codes)))

        weighted = spread(seen.codes, seen.loadings / self.noise()[old])
        covariance = np.linalg.inv(np.eye(q) + (weighted @ seen.loadings.T).reshape(-1, q, q))
        inherited = covariance @ (weighted @ self.columns(old) @ root).reshape(levels, q, -1)
        wanted = spread(np.minimum(term.codes, levels - 1), term.loadings).T
        variances = np.einsum("ra,ar->r", wanted @ covariance.reshape(-1, q), term.loadings)
        return np.maximum(variances, 0), wanted @ inherited.reshape(levels * q, -1)

    def nuggets(self, new: Terms, variance: Floats) -> tuple[Floats, Floats]:
        """For new rows with a latent nugget of this variance: its mean, and the share of the other
        terms' error that it leaves.

        A nugget belongs to one row, so a new row that is none of the observed ones has 0 and 1.
        """
        label = next(block.term.label for block in self.design.serial if block.term.nugget)
        at = self.terms[label].same_rows(new[label])
        variance = np.where(at < 0, 0, variance)
        return variance * self.solved[at], 1 - variance / self.noise()[at]

    def unfitted(self) -> Evidence:
        """With only that part of the given rows' columns which the fitted rows do not krige."""
        columns, first = self.columns(np.arange(len(self.solved))).copy(), self.fitted
        if first:
            system = self._system(self.terms)
            columns[first:] -= system.explain(self.noise()[:first], columns[:first])[1]
            columns[:first] = 0
        return attrs.evolve(self, columns=columns.__getitem__)

    def _linked(self, new: Terms) -> Positions:
        """The observed rows that bear on some new ones, directly or through others."""
        pairs = [(self.terms[label].codes, term.codes) for label, term in new.items()]
        touched = np.logical_or.reduce([np.isin(*pair, kind="table") for pair in pairs])
        if len(pairs) > 1 and touched.any() and not touched.all():
            outer = min((old for old, _ in pairs), key=np.max)
            if any(value_per_level(old, int(old.max()) + 1, outer) is None for old, _ in pairs):
                return np.arange(len(touched))
            touched = np.isin(outer, outer[touched], kind="table")
        return np.flatnonzero(touched)

    def _batches(self, new: Terms) -> Iterator[tuple[Positions, Positions, Terms]]:
        """Observed rows, new rows, and their terms stacked."""
        known = [term.codes <= self.terms[label].codes.max() for label, term in new.items()]
        linked = np.flatnonzero(np.logical_or.reduce(known))
        batch = np.zeros(len(linked), int)
        new = dict(new)
        for block in self.design.serial:
            if (label := block.term.label) not in new or not len(linked):
                continue
            new[label] = self._placed(label, new[label], block.times.scale == "row")
            values = self.estimates.serial[label].parameters[0]
            if len(self.design.serial) > 1 or not block.structure.state_space(np.ones(1), **values):
                codes = new[label].codes[linked]
                batch = np.maximum(batch, ranks(codes, int(codes.max()) + 1) // DENSE_ROWS)
        for number in range(batch.max(initial=-1) + 1):
            rows = linked[batch == number]
            own = take(new, rows)
            old = self._linked(own)
            yield old, rows, stack(take({label: self.terms[label] for label in new}, old), own)

    def _placed(self, label: str, term: Latent, by_row: bool) -> Latent:
        """A new row joins its cell's stratum. Where times count rows it is the next one, unless
        the term is latent and the row is an observed one.
        """
        old = self.terms[label]
        size = int(max(term.codes.max(), old.codes.max())) + 1
        assert old.strata is not None
        assert term.strata is not None
        strata = np.full(size, -1, np.int32)
        strata[old.codes] = old.strata
        strata = np.where(strata[term.codes] < 0, term.strata, strata[term.codes])
        if ((strata != term.strata) & (term.loadings[0] != 0)).any():
            raise LongmixError(
                f"In {label} a subject keeps its level of group=, but a new row changes it. Use "
                "the level that it was observed with, or mode='marginal'."
            )
        times = term.times
        if by_row:
            assert old.times is not None
            following = np.zeros(size, np.int64)
            np.maximum.at(following, old.codes, old.times + 1)
            times = following[term.codes]
            if not self.estimates.serial[label].residual:
                at = old.same_rows(term)
                times = np.where(at < 0, times, old.times[at])
        return attrs.evolve(term, times=times, strata=strata)

    def joined(self, other: Evidence, new: Terms) -> Evidence:
        """These rows, as far as they bear on other observed ones or new ones, then the others."""
        old = np.union1d(self._linked(other.terms), self._linked(new))
        noise = np.append(self.noise()[old], other.noise())
        columns = np.vstack([self.columns(old), other.columns(np.arange(len(other.solved)))])
        return attrs.evolve(
            self,
            terms=stack(take(self.terms, old), other.terms),
            solved=np.append(self.solved[old], other.solved),
            noise=lambda: noise,
            columns=columns.__getitem__,
            fitted=len(old),
        )

    def observing(self, residuals: Floats) -> Evidence:
        """With these Gaussian residuals in the last rows, whose `solved` is still 0."""
        system, first = self._system(self.terms), len(self.solved) - len(residuals)
        surprise = np.zeros(system.rows)
        surprise[first:] = residuals - _sum(system, self.solved)[first:]
        return attrs.evolve(self, solved=self.solved + system.solve(self.noise(), surprise))

    def at_mode(self, expand: Expansion, mean: Floats, weights: Floats) -> Evidence:
        """With a family's log densities in the last rows, by Newton's method.

        The earlier rows keep the quadratic that they have in the fit. Along `step` from the
        solved vector a, the latent terms move by K step, and their log prior by -step'K (a +
        step / 2).
        """
        system, first = self._system(self.terms), len(self.solved) - len(mean)
        old, own = slice(first), slice(first, None)
        noise = self.noise().copy()
        nugget, solved = noise[own].copy(), self.solved.copy()
        eta = mean + _sum(system, solved)[own]
        for _ in range(NEWTON_STEPS):
            value, slope, second = (weights * part for part in expand(eta, 2))
            # Rows without curvature, as a hurdle's zeros are, would magnify the others' rounding.
            least = 1e-12 * np.abs(slope) + 1e-8 * np.abs(second).mean() + 1e-100
            spread = 1 / np.maximum(-second, least)
            noise[own] = nugget + spread
            target = np.append(np.zeros(first), spread * (slope - solved[own]))
            step = system.solve(noise, target)
            move = _sum(system, step)
            move[own] += nugget * step[own]
            hoped = (slope - solved[own]) @ move[own]
            if hoped <= GAIN * len(mean):
                second = weights * expand(eta + move[own], 2)[2]
                noise[own] = nugget - 1 / np.where(second == 0, -1e-100, second)
                return attrs.evolve(self, solved=solved + step, noise=lambda: noise)
            bend = step @ move + move[old] @ (move[old] / noise[old])
            for size in 0.5 ** np.arange(60):
                with np.errstate(all="ignore"):
                    gain = (weights * expand(eta + size * move[own], 0)[0] - value).sum()
                if gain - size * solved[own] @ move[own] - size * size * bend / 2 > -GAIN:
                    break
            solved, eta = solved + size * step, eta + size * move[own]
        raise LongmixError(
            "The latent terms of the rows in given= have no mode that can be found. Check their "
            "responses and offsets for values far outside those that were fitted."
        )


def _sum(system: System, vector: Floats) -> Floats:
    return total(list(system.products(vector).values()), system.rows)
