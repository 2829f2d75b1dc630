"""The log-density likelihood on one quadrature rule, for exact data and for rounded data."""

import copy
from typing import Any, Self

import numpy as np

from fastlap._core.density import log_density as compiled
from fastlap._core.targets.target import Target
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases.base import Basis
from fastlap.bases.rules import MidpointRule, PanelRule, Rule
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.placement import Placement, Rounding, place


class Likelihood:
    """The log density of each exact x, in its own units, and the log probability of the interval of each rounded one.

    It holds sufficient statistics and never the data: the placement's cells, and for all other observations the sum
    of the basis over them, `statistics`. Each observation counts `power` times.
    """

    def __init__(self, placement: Placement, basis: Basis, statistics: Array, power: float = 1.0) -> None:
        self.placement, self.basis, self._statistics, self._power = placement, basis, statistics, power
        self.total, self.log_constant = power * placement.total, power * placement.log_constant
        self.cells = len(placement.counts)
        self.rule = self._default_rule()

    @classmethod
    def of(cls, sample: Sample, basis: Basis, rounding: Rounding) -> Self:
        placement, statistics = place(sample, basis.axis, rounding, basis.size, basis.statistics_on)
        return cls(placement, basis, statistics)

    @property
    def statistics(self) -> Array:
        return self._power * self._statistics

    @cached_property
    def partition(self) -> compiled.Partition:
        if not self.cells:
            return self.basis.partition(self.rule)
        assert isinstance(self.rule, PanelRule)
        return compiled.Partition(self.basis.band(self.rule), self.rule.weights)

    @cached_property
    def target(self) -> Target:
        if not self.cells:
            return compiled.PointLikelihood(self.partition, self.statistics, self.total)
        assert isinstance(self.rule, PanelRule)
        panels, placement = self.rule.panels, self.placement
        firsts, ends = np.searchsorted(self.rule.breaks, placement.edges)
        lengths = (ends - firsts - 1) % panels + 1  # a cell across a periodic seam ends before it starts
        counts, exact = self._power * placement.counts, self._power * placement.exact
        return compiled.CellLikelihood(self.partition, firsts % panels, lengths, counts, self.statistics, exact)

    @cached_property
    def finer(self) -> Self:
        """The same on the rule that checks this one."""
        return self.on(self.rule.finer())

    @cached_property
    def basis_sums(self) -> Array:
        """Over all observations, each at the centre of its cell."""
        if not self.cells:
            return self.statistics
        return self.statistics + self.basis.statistics([(self.placement.centres, self._power * self.placement.counts)])

    def on(self, rule: Rule) -> Self:
        other = copy.copy(self)
        other.rule = rule
        return other

    def raised_to(self, power: float) -> Self:
        """The same data, with each observation counted this many times."""
        return type(self)(self.placement, self.basis, self._statistics, power).on(self.rule)

    def recombined(self, basis: Basis, combinations: Array) -> Self:
        """The same data, for a basis whose functions are self.basis(x) @ combinations."""
        return type(self)(self.placement, basis, self._statistics @ combinations, self._power).on(self.rule)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out what is derived from the rest."""
        derived = ("partition", "target", "finer", "basis_sums")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def _default_rule(self) -> Rule:
        """With cells, panels that end wherever a cell does."""
        rule = self.basis.rule()
        if not self.cells:
            return rule
        assert isinstance(rule, PanelRule | MidpointRule)
        breaks = rule.breaks if isinstance(rule, PanelRule) else rule.breaks[::4]
        return PanelRule(np.union1d(breaks, self.placement.edges))
