"""The links that a family may have in place of its own, and what such families share."""

import copy
import math
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fastlap._core.regression import links as compiled
from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._core.simd import simd
from fastlap._util.repeats import column_sum, weighted_sum
from fastlap._util.types import Array
from fastlap.families.base import Family, NullFit, Response, Walls
from fastlap.families.normal_average import normal_average

# A barrier gives way to a quadratic this near a wall, in units of the linear predictor. It is as near as leaves the
# distance from a wall at 1 some digits.
BARRIER_MARGIN = 1e-10


class Link(NamedTuple):
    """A link, for the families whose means have one range.

    Beyond a wall of eta no fitted row can lie, but a new row may. Its `mean` is then the one at that wall.
    """

    of: Callable[[float], float]  # eta at a mean
    unit: Callable[[float], float]  # the change in eta, from that mean, that is like one in the families' own predictor
    mean: Callable[[Array], Array]
    normal_mean: Callable[[Array, Array], Array]  # the average of `mean` over normals of these centres and sds
    transform: Callable[[], compiled.Transform] | None = None  # to the families' own predictor, unless eta is that
    walls: Walls | None = None


def _lognormal_mean(centres: Array, sds: Array) -> Array:
    return simd.exp(centres + sds**2 / 2)


def _expit(eta: Array) -> Array:
    result = simd.exp(-eta)
    result += 1
    return np.reciprocal(result, out=result)


def _normal_cdf(eta: Array) -> Array:
    from scipy.special import ndtr

    return ndtr(eta)


def _extreme_value_cdf(eta: Array) -> Array:
    return -np.expm1(-simd.exp(eta))


@np.errstate(divide="ignore")
def _reciprocal(eta: Array) -> Array:
    return 1 / np.maximum(eta, 0.0)


def _normal_reciprocal(centres: Array, sds: Array) -> Array:
    """To second order, since the average over a normal, which reaches past the wall, does not exist."""
    means = _reciprocal(centres)
    return means * (1 + np.minimum(sds * means, 1) ** 2)


OF_REALS = {
    "identity": Link(lambda mean: mean, lambda _: 1.0, lambda eta: eta, lambda centres, _: centres),
    "log": Link(math.log, lambda _: 1.0, simd.exp, _lognormal_mean, compiled.Exponential),
}
OF_POSITIVES = {
    "log": Link(math.log, lambda _: 1.0, simd.exp, _lognormal_mean),
    "identity": Link(
        of=lambda mean: mean,
        unit=lambda mean: mean,
        mean=lambda eta: np.maximum(eta, 0),
        normal_mean=lambda centres, _: np.maximum(centres, 0),
        transform=lambda: compiled.LogOfPower(1),
        walls=Walls(0, math.inf),
    ),
    "sqrt": Link(
        of=math.sqrt,
        unit=lambda mean: math.sqrt(mean) / 2,
        mean=lambda eta: np.maximum(eta, 0) ** 2,
        normal_mean=lambda centres, sds: np.where(centres > 0, centres**2 + sds**2, 0),
        transform=lambda: compiled.LogOfPower(2),
        walls=Walls(0, math.inf),
    ),
    "inverse": Link(
        of=lambda mean: 1 / mean,
        unit=lambda mean: 1 / mean,
        mean=_reciprocal,
        normal_mean=_normal_reciprocal,
        transform=lambda: compiled.LogOfPower(-1),
        walls=Walls(0, math.inf),
    ),
}
# The unit of each is the same at any mean. For rare outcomes, cloglog and log are the logit.
OF_PROBABILITIES = {
    "logit": Link(
        of=lambda mean: math.log(mean / (1 - mean)),
        unit=lambda _: 1.0,
        mean=_expit,
        normal_mean=lambda centres, sds: normal_average(_expit, centres, sds),
    ),
    "probit": Link(
        of=NormalDist().inv_cdf,
        unit=lambda _: NormalDist().inv_cdf(0.75) / math.log(3),
        mean=_normal_cdf,
        normal_mean=lambda centres, sds: _normal_cdf(centres / np.hypot(1, sds)),
        transform=compiled.LogitOfProbit,
    ),
    "cloglog": Link(
        of=lambda mean: math.log(-math.log1p(-mean)),
        unit=lambda _: 1.0,
        mean=_extreme_value_cdf,
        normal_mean=lambda centres, sds: normal_average(_extreme_value_cdf, centres, sds),
        transform=compiled.LogitOfCloglog,
    ),
    "log": Link(
        of=math.log,
        unit=lambda _: 1.0,
        mean=lambda eta: simd.exp(np.minimum(eta, 0)),
        normal_mean=lambda centres, sds: np.minimum(_lognormal_mean(centres, sds), 1),
        transform=compiled.LogitOfLog,
        walls=Walls(-math.inf, 0),
    ),
    "identity": Link(
        of=lambda mean: mean,
        unit=lambda _: 0.25,
        mean=lambda eta: np.clip(eta, 0, 1),
        normal_mean=lambda centres, _: np.clip(centres, 0, 1),
        transform=compiled.LogitOfIdentity,
        walls=Walls(0, 1),
    ),
}


class LinkedFamily(Family):
    """A family with a choice of `links`, which are entries of its `link_table`. It is compiled for the first of them.

    Its class attributes are claims about that first link. Under another, it claims only what it lists here.
    """

    link: str
    link_table: ClassVar[Mapping[str, Link]]
    concave_links: ClassVar[tuple[str, ...]] = ()  # the other links under which it is `log_concave`
    canonical_links: ClassVar[tuple[str, ...]] = ()
    _barrier = (0.0, 0.0)  # its weight and its margin, as `compiled.Linked` takes them

    @property
    def link_functions(self) -> Link:
        """The entry of its table for its link."""
        return self.link_table[self.link]

    @property
    def walls(self) -> Walls | None:
        return None if self._barrier[0] else self.link_functions.walls

    def without_walls(self, barrier: float, null_fit: NullFit) -> Self:
        family = copy.copy(self)
        family._barrier = (barrier, BARRIER_MARGIN * null_fit.unit)
        return family

    def _restate_claims(self) -> None:
        super()._restate_claims()
        if self.link != type(self).link:
            self.log_concave = self.link in self.concave_links
            self.canonical_link = self.link in self.canonical_links
            self.cumulant_function, self.least_squares = None, False
            self.separable = self.separable and not self.link_functions.walls
            self.nanoseconds_per_row += 3  # for the transform and the chain rule

    def linked(self, own: CompiledFamily, information: bool = False) -> CompiledFamily:
        """The compiled half under its link, from that under its first. See `compile_information` for the other kind."""
        transform = self.link_functions.transform
        if transform is None:
            return own
        return compiled.Linked(own, transform(), self.counting_columns, information, self.log_concave, *self._barrier)

    def null_fit_at(self, mean: float, response: Response, has_intercept: bool) -> NullFit:
        """The fit that gives this mean to a row with the average offset."""
        mean_offset = weighted_sum(response.weights, response.offset) / column_sum(response.weights)
        link = self.link_functions
        return NullFit(link.of(mean) - mean_offset if has_intercept else 0, link.unit(mean))

    def mean(self, eta: Array) -> Array:
        return self.link_functions.mean(eta)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return self.link_functions.normal_mean(centres, sds)
