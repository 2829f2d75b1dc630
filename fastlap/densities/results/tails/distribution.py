"""One draw of a density with its new tails."""

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.results.contract import Distribution
from fastlap.densities.results.tails.tail import Tail


class ExtendedDistribution(Distribution):
    """The model's `own` distribution times `body_scale`, up to the edges at which the `tails` of one draw take over."""

    def __init__(self, own: Distribution, tails: list[Tail], body_scale: Array) -> None:
        self.space = own.space
        self._own = own
        self._tails = tails
        self._body_scale = body_scale.item()

    def logpdf(self, x: Array) -> Array:
        result = np.array(self._own.logpdf(x) + np.log(self._body_scale))
        for tail in self._tails:
            outer = (tail.side.excesses(x) > 0) & ~self.space.outside(x)
            result[outer] = tail.logpdf(x[outer])
        return result

    def pmf(self, x: Array) -> Array:
        return self._own.pmf(x)

    def cdf(self, x: Array) -> Array:
        result = np.array(self._tails[0].rescaled(self._own.cdf(x), self._body_scale)).reshape(x.shape)
        for tail in self._tails:
            outer = tail.side.excesses(x) > 0
            result[outer] = tail.side.outward(tail.beyond(x[outer]))
        return np.clip(result, 0, 1)

    def ppf(self, q: Array) -> Array:
        first = self._tails[0]
        own_q = first.side.outward(first.own_masses + (first.side.outward(q) - first.masses) / self._body_scale)
        result = self._own.ppf(own_q.reshape(q.shape))
        for tail in self._tails:
            outer = tail.side.outward(q) < tail.masses.item()
            result[outer] = tail.quantiles(tail.side.outward(q[outer]))
        return result
