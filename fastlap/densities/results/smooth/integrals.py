"""Integrals of many densities at once: the one at the mode, and posterior draws."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._core.simd import simd
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import PanelRule, ProductRule, Rule
from fastlap.densities.results.smooth.marginals import axis_shares

BLOCK_ENTRIES = 2**20
PANELS, LATTICE_POINTS = 256, 2**16
# Panels halve towards each end of [0, 1], where x may run off to infinity.
GRADED = 0.5 ** np.arange(9, 41)
FAR_TAIL = 1e-7  # in u. An integral of which a hundredth comes from beyond this is a matter of convention


class Ensemble:
    """Every result has a first axis for the rows of `points`, of which the first is the mode."""

    def __init__(self, basis: Basis, rule: Rule, points: Array, log_partitions: Array) -> None:
        self.basis, self.points, self.log_partitions, self._rule = basis, points, log_partitions, rule
        if isinstance(rule, ProductRule):
            nodes: Rule = rule.finer()
        else:
            self.breaks = PanelRule(rule.breaks).split(math.ceil(PANELS / (len(rule.breaks) - 1))).breaks
            nodes = PanelRule(functools.reduce(np.union1d, [self.breaks, GRADED, 1 - GRADED]))
        self.u, self.weights = nodes.points, nodes.weights

    @cached_property
    def for_steps(self) -> "Ensemble":
        """On nodes that also suit functions with jumps. A cube gets a lattice for that, drawn towards the mass."""
        if not isinstance(self._rule, ProductRule):
            return self
        other = Ensemble(self.basis, self._rule, self.points, self.log_partitions)
        other.u, other.weights = self.basis.axis.lattice(LATTICE_POINTS), np.ones(LATTICE_POINTS)
        for j, (breaks, below) in enumerate(axis_shares(self.basis, self._rule, self.points[0])):
            evened = 0.75 * below + 0.25 * breaks
            other.weights *= (np.diff(breaks) / np.diff(evened))[np.searchsorted(evened[1:-1], other.u[:, j])]
            other.u[:, j] = np.interp(other.u[:, j], evened, breaks)
        return other

    @cached_property
    def x(self) -> Array:
        """The nodes."""
        return self.basis.axis.from_unit(self.u)

    def log_densities(self, u: Array, rows: slice = slice(None)) -> Array:
        """Of u, in the shape (len(u), rows)."""
        return self.basis.series(u, np.ascontiguousarray(self.points[rows].T)) - self.log_partitions[rows]

    def expectations(self, values: Array) -> Array:
        """Of each column of values at the nodes. NaN where the far tails, of which the data say nothing, decide."""
        weighted = self.weights[:, None] * np.column_stack([values, np.ones(len(values))])
        sums = np.sum([weighted[nodes].T @ simd.exp(heights) for nodes, heights in self._blocks(self.u)], axis=0)
        result = np.transpose(sums[:-1] / sums[-1])
        if self.u.ndim == 1:
            u = self.u
            sizes = np.abs(weighted[:, :-1]) * simd.exp(self.log_densities(u, slice(1)))
            far = np.minimum(u, 1 - u) < FAR_TAIL
            if sizes[~far].any():
                result[:, ~(sizes[far].sum(axis=0) <= 0.01 * sizes.sum(axis=0))] = np.nan
        return result

    def entropies(self) -> Array:
        weights, points = self.weights, self.u
        slopes = np.broadcast_to(self.basis.axis.log_slope(self.x), len(points))
        terms = (
            weights[at] @ (simd.exp(heights) * (heights + slopes[at, None])) for at, heights in self._blocks(points)
        )
        return -sum(terms, np.zeros(len(self.points)))

    def cumulative(self, u: Array) -> Array:
        """The distribution functions at these u, as columns."""
        breaks = np.union1d(self.breaks, u)
        rule, wanted, result = PanelRule(breaks), np.searchsorted(breaks, u), np.zeros((len(u), len(self.points)))
        below = np.zeros(len(self.points))
        for nodes, heights in self._blocks(rule.points):
            masses = (rule.weights[nodes, None] * simd.exp(heights)).reshape(-1, BLOCK, len(below)).sum(axis=1)
            sums, ends = below + masses.cumsum(axis=0), wanted - 1 - nodes.start // BLOCK
            here = (ends >= 0) & (ends < len(sums))
            result[here], below = sums[ends[here]], sums[-1]
        return (result / below).T

    def quantiles(self, q: Array, exact: Callable[[Array], Array]) -> Array:
        """In u, for one row of q or a row for each density.

        The error of interpolation is nearly the same for all, so the mode's `exact` quantiles take it out.
        """
        below = self.cumulative(self.breaks)
        rows = zip(np.broadcast_to(q, (len(below), q.shape[1])), below, strict=True)
        found = np.array([np.interp(wanted, row, self.breaks) for wanted, row in rows])
        return np.clip(found + exact(q.ravel()).reshape(q.shape) - np.interp(q, below[0], self.breaks), 0, 1)

    def _blocks(self, u: Array) -> Iterator[tuple[slice, Array]]:
        step = BLOCK * (1 + BLOCK_ENTRIES // (BLOCK * len(self.points)))
        for start in range(0, len(u), step):
            yield slice(start, start + step), self.log_densities(u[start : start + step])
