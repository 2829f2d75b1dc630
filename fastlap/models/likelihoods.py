"""The log-density likelihood on one quadrature rule, for exact data and for rounded data."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastlap._core import log_density as compiled
from fastlap._core.target import Target
from fastlap._types import Array
from fastlap.bases.base import Basis
from fastlap.bases.rules import CHECK_FACTOR, PanelRule, Rule
from fastlap.bases.spline import BSpline
from fastlap.models.observations import Observations

MAX_CELLS = 10_000


class Likelihood(ABC):
    """Holds sufficient statistics, never the data. `statistics` is the sum of the basis over the observations."""

    basis: Basis
    rule: Rule
    statistics: Array
    total: float
    log_constant = 0.0
    resolution: float | None = None
    cells: float = math.inf  # how many distinct rounded values there are

    @functools.cached_property
    def partition(self) -> compiled.Partition:
        return self.basis.partition(self.rule)

    @functools.cached_property
    def target(self) -> Target:
        return self._compile()

    @functools.cached_property
    def finer(self) -> Self:
        """The same on the rule that checks this one."""
        return self.on(self.rule.split(CHECK_FACTOR))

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

    def _default_rule(self) -> Rule:
        return self.basis.rule()

    @abstractmethod
    def _compile(self) -> Target: ...

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out what is compiled from the rest."""
        return {name: value for name, value in vars(self).items() if name not in ("partition", "target", "finer")}


class PointLikelihood(Likelihood):
    """The log density of x, in its own units, summed over the observations."""

    def __init__(self, observations: Observations, basis: Basis) -> None:
        self.basis, self.total = basis, observations.total
        self.statistics = basis.statistics(self._mapped(observations))
        self.rule = self._default_rule()

    def _mapped(self, observations: Observations) -> Iterator[tuple[Array, Array | None]]:
        """Chunks of u. The same pass sums the log Jacobian."""
        axis = self.basis.axis
        for x, weights in observations.chunks():
            log_slopes = np.broadcast_to(axis.log_slope(x), x.shape)
            self.log_constant += float(log_slopes.sum() if weights is None else weights @ log_slopes)
            yield axis.to_unit(x), weights

    def _compile(self) -> Target:
        return compiled.PointLikelihood(self.partition, self.statistics, self.total)


class CellLikelihood(Likelihood):
    """The log probability of falling within resolution / 2 of each observation."""

    rule: PanelRule

    def __init__(self, observations: Observations, basis: Basis, resolution: float) -> None:
        distinct = observations.distinct(MAX_CELLS)
        if distinct is None:
            raise ValueError(
                f"resolution={resolution:g} is given, but x has more than {MAX_CELLS} distinct values. "
                "Round x to that resolution, or pass resolution=None if it is too fine to matter."
            )
        values, self._counts = distinct
        self.basis, self.total, self.resolution = basis, observations.total, resolution
        self.cells = len(values)
        self._lows, self._highs = _cell_edges(values, resolution, basis)
        self.statistics = basis.statistics([(basis.axis.to_unit(values), self._counts)])
        self.rule = self._default_rule()

    def _default_rule(self) -> PanelRule:
        """Panels that end wherever a cell does."""
        rule = self.basis.rule()
        breaks = rule.breaks if isinstance(rule, PanelRule) else rule.breaks[::4]
        return PanelRule(np.unique(np.concatenate([breaks, self._lows, self._highs])))

    @functools.cached_property
    def partition(self) -> compiled.Partition:
        return compiled.Partition(self.basis.band(self.rule), self.rule.weights)

    def _compile(self) -> Target:
        firsts, ends = np.searchsorted(self.rule.breaks, [self._lows, self._highs])
        lengths = np.where(ends > firsts, ends - firsts, ends - firsts + self.rule.panels)
        return compiled.CellLikelihood(self.partition, firsts, lengths, self._counts)


def likelihood_of(observations: Observations, basis: Basis, resolution: float | None) -> Likelihood:
    observations.require_within(basis.axis)
    return (
        PointLikelihood(observations, basis) if resolution is None else CellLikelihood(observations, basis, resolution)
    )


def _cell_edges(values: Array, resolution: float, basis: Basis) -> tuple[Array, Array]:
    """In u. On a periodic axis, a cell across the seam ends before it starts."""
    axis = basis.axis
    lows, highs = values - resolution / 2, values + resolution / 2
    # Neighbours whose edges differ by rounding error share one, or the sliver between would cost a panel.
    highs[:-1] = np.where(np.abs(highs[:-1] - lows[1:]) < 1e-6 * resolution, lows[1:], highs[:-1])
    if not axis.periodic:
        lows, highs = np.maximum(lows, axis.low), np.minimum(highs, axis.high)
    lows, highs = np.clip(axis.to_unit(lows), 0, 1), np.clip(axis.to_unit(highs), 0, 1)
    if (lows == highs).any() or (axis.periodic and resolution >= axis.high - axis.low):
        raise ValueError(
            f"resolution={resolution:g} gives x = {values[(lows == highs).argmax()]} no usable interval on {axis}. "
            "Give the step that x was rounded to, or resolution=None."
        )
    return lows, highs
