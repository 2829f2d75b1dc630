"""Integrals of many log densities at once. Every result has a first axis for them, and the first is the fitted one."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastlap._core.density.curves import inverse_rows, log_densities_by_draw
from fastlap._core.density.design import BLOCK
from fastlap._core.simd import simd
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array, Mask
from fastlap.bases import Basis
from fastlap.bases.rules import PanelRule

# Values of the densities that are held at a time: 8 MiB, however many nodes and draws there are.
BLOCK_ENTRIES = 2**20
# Splines need no matrix product, and so are quickest in blocks that stay in the cache.
SPLINE_BLOCK_ENTRIES = 2**17
# One column has at least this many panels, as quantiles are interpolated linearly between their ends.
LEAST_PANELS = 256
# They use at most this many of the ends, so that the draws' cdfs there fit in 256 MiB.
MOST_QUANTILE_BREAKS = 2**14
# The cdfs are kept at no more than this many of the ends, which take 8 MiB.
MOST_ANCHORS = 512
# Further panels halve towards each end of [0, 1], where x may run off to infinity. They start within the last of those
# above, and stop at 1e-12, past which 1 - u has too few digits.
GRADED_BREAKS = 0.5 ** np.arange(9, 41)
# The tails beyond this u follow a convention and not the data. An integral is NaN if they give over this share of it.
FAR_TAIL = 1e-7
MAX_FAR_SHARE = 0.01
# The median and these two quantiles beside it give a rough centre and scale, which heavy tails do not disturb.
LOCATION_QUANTILES = [0.05, 0.5, 0.95]


class LogDensities(NamedTuple):
    """The log densities of u that are basis(u) @ v - phi, for each row v of `coefficients` and its log partition."""

    basis: Basis
    coefficients: Array
    log_partitions: Array

    @property
    def number(self) -> int:
        return len(self.coefficients)

    def at(self, u: Array, rows: slice = slice(None)) -> Array:
        """With a row for each u, and a column for each of the densities that are chosen."""
        return self.basis.series(u, np.ascontiguousarray(self.coefficients[rows].T)) - self.log_partitions[rows]

    def blocks(self, u: Array) -> Iterator[tuple[slice, Array]]:
        """`at` for a few whole panels of u at a time, after the slice that says which."""
        entries = BLOCK_ENTRIES if self.basis.interpolation_knots is None else SPLINE_BLOCK_ENTRIES
        step, columns = BLOCK * (1 + entries // (BLOCK * self.number)), np.ascontiguousarray(self.coefficients.T)
        for nodes in (slice(start, start + step) for start in range(0, len(u), step)):
            yield nodes, log_densities_by_draw(self.basis.at(u[nodes]), columns, self.log_partitions)


class Integrals:
    """Sums over the nodes `u` with these `weights`."""

    def __init__(self, densities: LogDensities, u: Array, weights: Array) -> None:
        self.densities = densities
        self.u, self.weights = u, weights

    @cached_property
    def x(self) -> Array:
        """The nodes in the units of x."""
        return self.densities.basis.axis.from_unit(self.u)

    def expectations(self, values: Array) -> Array:
        """The mean of each column of values at the nodes. Each density is normalised again on these nodes."""
        weighted = self.weights[:, None] * np.column_stack([values, np.ones(len(values))])
        sums = np.zeros((weighted.shape[1], self.densities.number))
        for nodes, heights in self.densities.blocks(self.u):
            sums += weighted[nodes].T @ simd.exp(heights)
        return np.transpose(sums[:-1] / sums[-1])

    def entropies(self) -> Array:
        """For x in its own units."""
        log_slopes = np.broadcast_to(self.densities.basis.axis.log_slope(self.x), len(self.u))
        total = np.zeros(self.densities.number)
        for nodes, heights in self.densities.blocks(self.u):
            total -= self.weights[nodes] @ (simd.exp(heights) * (heights + log_slopes[nodes, None]))
        return total

    def location(self) -> tuple[Array, Array]:
        """A rough centre and scale of the fitted density, about which moments neither cancel nor overflow."""
        heights = self.densities.at(self.u, slice(1))[:, 0]
        masses = self.weights * np.exp(heights - heights.max())
        low, centre, high = np.quantile(self.x, LOCATION_QUANTILES, axis=0, weights=masses, method="inverted_cdf")
        return centre, np.where(high > low, high - low, 1)


class ColumnIntegrals(Integrals):
    """In one column, on panels that are at least as fine as those between the given `breaks`."""

    def __init__(self, densities: LogDensities, breaks: Array) -> None:
        self._given_breaks = breaks
        self.breaks = PanelRule(breaks).split(math.ceil(LEAST_PANELS / (len(breaks) - 1))).breaks
        rule = PanelRule(functools.reduce(np.union1d, [self.breaks, GRADED_BREAKS, 1 - GRADED_BREAKS]))
        super().__init__(densities, rule.points, rule.weights)

    def expectations(self, values: Array) -> Array:
        """NaN where the far tails decide, as they do for a moment that does not exist."""
        result = super().expectations(values)
        sizes = np.abs(self.weights[:, None] * values) * simd.exp(self.densities.at(self.u, slice(1)))
        far = np.minimum(self.u, 1 - self.u) < FAR_TAIL
        if sizes[~far].any():  # otherwise the question is about the far tails themselves
            settled = sizes[far].sum(axis=0) <= MAX_FAR_SHARE * sizes.sum(axis=0)
            result[:, ~settled] = np.nan
        return result

    def cumulative(self, u: Array) -> Array:
        """The distribution functions, with a column for each of these u."""
        anchors, below_anchors = self._at_anchors
        anchor = np.searchsorted(anchors, u, side="right") - 1
        # Only the stretch from each anchor to the last u after it is integrated again.
        reaches = anchors.copy()
        np.maximum.at(reaches, anchor, u)
        breaks = np.union1d(self.breaks, u)
        is_needed = breaks[1:] <= reaches[np.searchsorted(anchors, breaks[:-1], side="right") - 1]
        to_ends, to_starts = np.split(self._masses_below(np.append(u, anchors[anchor]), breaks, is_needed), 2)
        return np.minimum((below_anchors[anchor] + (to_ends - to_starts)) / below_anchors[-1], 1).T

    def rough_cumulative(self, u: Array) -> Array:
        """The same on the given panels alone. That is quicker at first, and as accurate as the fit itself."""
        masses = self._masses_below(np.append(u, 1), np.union1d(self._given_breaks, u))
        return (masses[:-1] / masses[-1]).T

    @cached_property
    def _at_anchors(self) -> tuple[Array, Array]:
        """Some of the breaks, and the masses below them, from which every later question starts."""
        anchors = np.append(self.breaks[: -1 : math.ceil((len(self.breaks) - 1) / MOST_ANCHORS)], 1)
        return anchors, self._masses_below(anchors, self.breaks)

    def _masses_below(self, u: Array, breaks: Array, is_needed: Mask | None = None) -> Array:
        """A row for each u, which is one of the breaks. Only the panels that are needed count, by default all."""
        rule = PanelRule(breaks)
        panels = np.arange(rule.panels) if is_needed is None else np.flatnonzero(is_needed)
        points, weights = (nodes.reshape(-1, BLOCK)[panels] for nodes in (rule.points, rule.weights))
        last_panels = np.searchsorted(breaks[panels + 1], u, side="right") - 1
        result = np.zeros((len(u), self.densities.number))
        below = np.zeros(self.densities.number)
        for nodes, heights in self.densities.blocks(points.ravel()):
            first, values = nodes.start // BLOCK, simd.exp(heights).reshape(-1, BLOCK, len(below))
            sums = below + (weights[first : first + len(values), None] @ values)[:, 0].cumsum(axis=0)
            here = (last_panels >= first) & (last_panels < first + len(sums))
            result[here] = sums[last_panels[here] - first]
            below = sums[-1]
        return result

    def quantile_table(self, adjusted: Callable[[Array], Array], extra: Array) -> "QuantileTable":
        """The distribution functions, once `adjusted`, at the ends of the panels and at some `extra` u."""
        step = math.ceil((len(self.breaks) - 1) / MOST_QUANTILE_BREAKS)
        breaks = np.union1d(np.append(self.breaks[:-1:step], 1), extra)
        return QuantileTable(breaks, np.ascontiguousarray(adjusted(self.cumulative(breaks))))


class QuantileTable(NamedTuple):
    """The `cdfs` of many densities at some `breaks` in u, with a row for each density."""

    breaks: Array
    cdfs: Array

    def quantiles(self, q: Array, exact: Callable[[Array], Array]) -> Array:
        """Those of u, for one row of q or for a row for each density.

        The error of interpolating is nearly the same for all, so the `exact` quantiles of the first take it out.
        """
        found = inverse_rows(self.cdfs, self.breaks, np.broadcast_to(q, (len(self.cdfs), q.shape[1])))
        found += exact(q.ravel()).reshape(q.shape) - np.interp(q, self.cdfs[0], self.breaks)
        return np.clip(found, 0, 1, out=found)
