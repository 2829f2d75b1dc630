"""The log-density likelihood on one quadrature rule, for exact data and for rounded data."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastlap._core import log_density as compiled
from fastlap._core.target import Target
from fastlap._tally import tally
from fastlap._types import Array
from fastlap.bases.base import Basis
from fastlap.bases.rules import CHECK_FACTOR, PanelRule, Rule
from fastlap.bases.spline import BSpline
from fastlap.models.observations import Observations

MAX_CELLS = 10_000
# An interval that is under this share of 1 / size counts as a point. Its log probability is then off by about
# 2e-5 times the square of how much the log density changes over 1 / size.
NARROW = 0.02


class Likelihood:
    """The log density of each exact x, in its own units; with a `resolution`, the log probability of its interval.

    It holds sufficient statistics and never the data: the counts of the intervals (cells) that are wide enough to
    matter, and for all other observations the sum of the basis over them, `statistics`.
    """

    def __init__(self, observations: Observations, basis: Basis, resolution: float | None) -> None:
        observations.require_within(basis.axis)
        self.basis, self.total, self.resolution = basis, observations.total, resolution
        self.log_constant, self._exact = 0.0, 0.0
        self._centres: Array = np.empty(0)
        self._counts: Array = np.empty(0)
        self.statistics = basis.statistics(self._exact_chunks(observations))
        self.cells = len(self._centres)
        self.rule = self._default_rule()

    @functools.cached_property
    def partition(self) -> compiled.Partition:
        if not self.cells:
            return self.basis.partition(self.rule)
        assert isinstance(self.rule, PanelRule)
        return compiled.Partition(self.basis.band(self.rule), self.rule.weights)

    @functools.cached_property
    def target(self) -> Target:
        if not self.cells:
            return compiled.PointLikelihood(self.partition, self.statistics, self.total)
        panels = len(self.rule.breaks) - 1
        firsts, ends = np.searchsorted(self.rule.breaks, self._cell_edges())
        lengths = (ends - firsts - 1) % panels + 1  # a cell across a periodic seam ends before it starts
        return compiled.CellLikelihood(
            self.partition, firsts % panels, lengths, self._counts, self.statistics, self._exact
        )

    @functools.cached_property
    def finer(self) -> Self:
        """The same on the rule that checks this one."""
        return self.on(self.rule.split(CHECK_FACTOR))

    @functools.cached_property
    def basis_sums(self) -> Array:
        """Over all observations, each at the centre of its cell."""
        if not self.cells:
            return self.statistics
        return self.statistics + self.basis.statistics([(self.basis.axis.to_unit(self._centres), self._counts)])

    def on(self, rule: Rule) -> Self:
        other = copy.copy(self)
        other.rule = rule
        return other

    def coarsened(self) -> Self:
        """The same data on half as fine a basis, with no new pass over them."""
        other = copy.copy(self)
        if isinstance(self.basis, BSpline):
            other.basis, other.statistics = self.basis.halved(self.statistics)
        else:
            other.basis = self.basis.truncated(self.basis.size // 2)
            other.statistics = self.statistics[: other.basis.size]
        other.rule = other._default_rule()
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out what is derived from the rest."""
        derived = ("partition", "target", "finer", "basis_sums")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def _exact_chunks(self, observations: Observations) -> Iterator[tuple[Array, Array | None]]:
        """The u of the observations that count as points. The same pass sums their log Jacobian and fills the cells."""
        axis = self.basis.axis
        for x, weights in observations.chunks():
            log_slopes = np.broadcast_to(axis.log_slope(x), x.shape)
            if self.resolution:
                log_slopes = log_slopes + math.log(self.resolution)
                weights = np.ones(len(x)) if weights is None else weights
                wide = log_slopes > math.log(NARROW / self.basis.size)
                self._add_cells(x[wide], weights[wide])
                x, weights, log_slopes = x[~wide], weights[~wide], log_slopes[~wide]
            self._exact += len(x) if weights is None else float(weights.sum())
            self.log_constant += float(log_slopes.sum() if weights is None else weights @ log_slopes)
            if len(x):
                yield axis.to_unit(x), weights

    def _add_cells(self, x: Array, weights: Array) -> None:
        self._centres, self._counts = tally(np.append(self._centres, x), np.append(self._counts, weights))
        if len(self._centres) > MAX_CELLS:
            raise ValueError(
                f"resolution={self.resolution:g} is given, but x has more than {MAX_CELLS} distinct values. "
                "Round x to that resolution, or pass resolution=None."
            )

    def _default_rule(self) -> Rule:
        """With cells, panels that end wherever a cell does."""
        rule = self.basis.rule()
        if not self.cells:
            return rule
        breaks = rule.breaks if isinstance(rule, PanelRule) else rule.breaks[::4]
        return PanelRule(np.union1d(breaks, self._cell_edges()))

    def _cell_edges(self) -> Array:
        """The low ends and the high ends, in u."""
        assert self.resolution
        axis = self.basis.axis
        lows, highs = self._centres - self.resolution / 2, self._centres + self.resolution / 2
        # Neighbours whose edges differ by rounding error share one, or the sliver between would cost a panel.
        highs[:-1] = np.where(np.abs(highs[:-1] - lows[1:]) < 1e-6 * self.resolution, lows[1:], highs[:-1])
        if (lows == highs).any():
            raise ValueError(
                f"x is too large for double precision to hold its steps of {self.resolution:g}, as at "
                f"{lows[(lows == highs).argmax()]}. Subtract an offset from x first."
            )
        if not axis.periodic:
            lows, highs = np.maximum(lows, axis.low), np.minimum(highs, axis.high)
        elif self.resolution >= axis.high - axis.low:
            raise ValueError(f"resolution={self.resolution:g} must be less than the period of {axis}.")
        return np.clip([axis.to_unit(lows), axis.to_unit(highs)], 0, 1)
