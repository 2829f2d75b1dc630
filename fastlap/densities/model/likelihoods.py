"""The log-density likelihood on one quadrature rule, for exact, rounded and censored data."""

from typing import Any, Self

import numpy as np

from fastlap._core.density import log_density as compiled
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.bases.base import Basis
from fastlap.bases.rules import PanelRule, Rule
from fastlap.densities.data.censored import UNCENSORED, Censored
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.placement import Placement, Rounding, place
from fastlap.engine.cumulants.normalised import NormalisedRows


class Likelihood:
    """The log density of each exact x, in its own units, and the log probability of the interval of each other one.

    It holds sufficient statistics and never the data. Those are the count in each of the placement's cells, which are
    the intervals of rounded or censored values, and the sum of the basis over all other observations, `statistics`.
    Each observation counts `power` times.

    Attributes
    ----------
    total
        The number of observations, times the power.
    cells
        The number of cells. It is zero for exact data.
    log_constant
        The part of the log-likelihood that `target` leaves out, as it does not depend on the coefficients.
    rule
        The quadrature rule. The default is the basis's own, with a break at each edge of a cell.
    """

    def __init__(
        self, placement: Placement, basis: Basis, statistics: Array, power: float = 1.0, rule: Rule | None = None
    ) -> None:
        self.placement = placement
        self.basis = basis
        self._statistics = statistics
        self._power = power
        self.total = power * placement.total
        self.log_constant = power * placement.log_constant
        self.cells = len(placement.counts)
        self.rule = _default_rule(basis, placement) if rule is None else rule

    @classmethod
    def of(cls, sample: Sample, basis: Basis, rounding: Rounding, censored: Censored = UNCENSORED) -> Self:
        """Summarise a sample in one pass, and add any censored observations."""
        placement, statistics = place(sample, basis.axis, rounding, basis.size, basis.statistics_on)
        return cls(placement.with_censored(censored, basis.axis), basis, statistics)

    @property
    def statistics(self) -> Array:
        """The sum of the basis over the exact observations, times the power."""
        return self._power * self._statistics

    @cached_property
    def basis_sums(self) -> Array:
        """The sum of the basis over all observations, with each rounded one at the centre of its cell.

        Censored ones count as more of the others, since the density may be all but unknown at their limits.
        """
        if not self.cells:
            return self.statistics
        placement, sums = self.placement, self.statistics
        if placement.rounded:
            counts = self._power * placement.counts[: placement.rounded]
            sums = sums + self.basis.statistics([(placement.centres, counts)])
        return sums * (placement.total / (placement.total - placement.censored.total))

    @cached_property
    def partition(self) -> compiled.Partition:
        """The compiled log-partition function. With cells it works panel by panel, so that it can sum over each."""
        if not self.cells:
            return self.basis.partition(self.rule)
        return compiled.Partition(self.basis.band(self.rule.as_panels()), self.rule.weights)

    @cached_property
    def target(self) -> compiled.PointLikelihood | compiled.CellLikelihood:
        """The compiled log-likelihood of the coefficients."""
        if not self.cells:
            return compiled.PointLikelihood(self.partition, self.statistics, self.total)
        rule, placement = self.rule.as_panels(), self.placement
        firsts, ends = np.searchsorted(rule.breaks, placement.edges)
        lengths = (ends - firsts - 1) % rule.panels + 1  # a cell across a periodic seam ends before it starts
        counts, exact = self._power * placement.counts, self._power * placement.exact
        # Each censored cell but the first of its side holds the one before it, and lists only the panels that it adds.
        nested = np.arange(self.cells) > placement.rounded
        first_right = placement.rounded + len(placement.censored.left.values)
        nested[first_right : first_right + 1] = False
        held = np.where(nested, np.roll(lengths, 1), 0)
        firsts[:first_right] += held[:first_right]
        return compiled.CellLikelihood(
            self.partition, firsts % rule.panels, lengths - held, nested, counts, self.statistics, exact
        )

    def rows_if_exact(self, v: Array) -> NormalisedRows:
        """The higher derivatives at v of the log-partition term, which are all that exact data have."""
        used = self.rule.weights > 0
        return NormalisedRows(self.basis.at(self.rule.points[used]), self.rule.weights[used], v, self.total)

    def censored_means(self, v: Array) -> Array:
        """The mean of the basis within the cell of each censored limit, as rows, under the density at v."""
        rule = self.rule.as_panels()
        heights = self.basis.series(rule.points, v)
        masses = rule.weights * np.exp(heights - heights.max())
        lows, highs = self.placement.edges[:, self.placement.rounded :, None]
        within = masses * ((lows <= rule.points) & (rule.points <= highs))
        return within @ self.basis.at(rule.points) / within.sum(axis=1, keepdims=True)

    @cached_property
    def finer(self) -> Self:
        """The same likelihood on the rule that checks this one's."""
        return self.on(self.rule.finer())

    def refined_for(self, v: Array) -> Self:
        """The same likelihood on the next rule to try, if this one is too coarse for the density at v."""
        return self.on(self.rule.refined(lambda u: self.basis.series(u, v)))

    def on(self, rule: Rule) -> Self:
        """The same likelihood on another rule."""
        return type(self)(self.placement, self.basis, self._statistics, self._power, rule)

    def raised_to(self, power: float) -> Self:
        """The same data, with each observation counted this many times."""
        if power == self._power:
            return self
        return type(self)(self.placement, self.basis, self._statistics, power, self.rule)

    def recombined(self, basis: Basis, combinations: Array) -> Self:
        """The same data, for a basis whose functions are self.basis(x) @ combinations."""
        return type(self)(self.placement, basis, self._statistics @ combinations, self._power, self.rule)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what is cached, as that is large and partly compiled."""
        cached = ("partition", "target", "finer", "basis_sums")
        return {name: value for name, value in vars(self).items() if name not in cached}


def _default_rule(basis: Basis, placement: Placement) -> Rule:
    rule = basis.rule()
    if not len(placement.counts):
        return rule
    return PanelRule(np.union1d(rule.as_panels().breaks, placement.edges))  # each cell must be made of whole panels
