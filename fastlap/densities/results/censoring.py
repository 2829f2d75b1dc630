"""What a result remembers of censoring, and how that opens the intervals of its answers.

Past the last value of a censored side, its horizon, the data give the total probability and nothing of the shape. The
fitted curve goes on there by convention. An interval must instead hold for every way of placing that probability.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

from fastlap._util.censoring import censoring_line
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Mask
from fastlap.densities.results.contract import Distribution, Ensemble
from fastlap.densities.results.estimates import Estimate, Modes

# A mean stands if the tails beyond the horizons add less than this many posterior sds to it. If they were twice
# as long as fitted, a 95% interval would still cover 92% of the time.
HARMLESS_SDS = 0.5
# The mean excess of a tail in mean absolute deviations: that of a normal law beyond two sds.
USUAL_EXCESS = 0.5
# The probability within one sd of the mean of a normal law.
ONE_SD_LEVEL = 0.6827
# The powers of x whose means each moment needs.
POWERS = {"mean": 1, "sd": 2, "skewness": 3, "kurtosis": 4}


class Censoring(NamedTuple):
    """The weights of the `left`-censored, `exact` and `right`-censored rows, and the low and the high `horizons`.

    The horizon of a side that has no censored rows is infinite.
    """

    left: float
    exact: float
    right: float
    horizons: tuple[float, float]

    def lines(self, fitted: Distribution) -> list[str]:
        """The sentences of a printout."""
        lines = [censoring_line("x", self.left, self.exact, self.right)]
        below, up_to = fitted.cdf(np.array(self.horizons))
        for horizon, side, share in zip(self.horizons, ("below", "above"), (below, 1 - up_to), strict=True):
            if math.isfinite(horizon):
                lines.append(
                    f"The data show no shape {side} {horizon:.10g}, where {100 * share:.3g}% of the probability lies. "
                    "The curve there is an extrapolation, and intervals that depend on it are left open."
                )
        return lines

    def hides(self, x: Array) -> Mask:
        """Whether each x lies beyond a horizon."""
        return (x < self.horizons[0]) | (x > self.horizons[1])

    def band(self, ensemble: Ensemble, x: Array, ends: Array) -> Array:
        """Beyond a horizon the density may be anything."""
        unknown = self.hides(x) & ~ensemble.space.outside(x)
        return np.array([np.where(unknown, 0, ends[0]), np.where(unknown, np.inf, ends[1])])

    def quantiles(self, ensemble: Ensemble, x: Array, level: float) -> Estimate:
        """From the quantiles by draw. One beyond a horizon may be anywhere from there to the bound."""
        lows, highs = self._opened(x, x, ensemble.space.bounds)
        return Estimate(Estimate.of(x, level).value, Estimate.of(lows, level).low, Estimate.of(highs, level).high)

    def probability(self, ensemble: Ensemble, ends: Array, level: float) -> Estimate:
        """A range that holds part of what is beyond a horizon may have none of its probability, or all."""
        (first, last), (least, greatest) = self.horizons, ensemble.space.bounds
        below, above = (least < ends) & (ends < first), (last < ends) & (ends < greatest)
        estimate = ensemble.probability(ends, level)
        if not (below | above).any():
            return estimate
        earliest = np.select([below, above], [least, last], ends)
        latest = np.select([below, above], [first, greatest], ends)
        low = ensemble.probability(np.array([np.minimum(latest[0], earliest[1]), earliest[1]]), level).low
        return Estimate(estimate.value, low, ensemble.probability(np.array([earliest[0], latest[1]]), level).high)

    def moments(self, ensemble: Ensemble, by_draw: dict[str, Array], level: float) -> dict[str, Estimate]:
        """A moment that the horizons hide is NaN. The mean is still bounded, by its value with x cut off at them."""
        low, centre, high = ensemble.fitted.ppf(np.array([0.25, 0.5, 0.75]))
        centre = float(np.clip(centre, *self.horizons))
        scale = (high - low) or 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            powers = ((ensemble.nodes - centre) / scale)[:, None] ** np.array(list(POWERS.values()))
            is_hidden = np.logical_or.accumulate(self.decides(ensemble, powers))
        moments = {
            name: Estimate.of(np.where(hidden, np.nan, by_draw[name]), level)
            for name, hidden in zip(POWERS, is_hidden, strict=True)
        }
        if is_hidden[0]:
            moments["mean"] = self._open_mean(ensemble, float(by_draw["mean"][0]), centre, level)
        return moments

    def decides(self, ensemble: Ensemble, values: Array) -> Mask:
        """For each column of values at the nodes, whether its mean depends on the shape beyond the horizons."""
        nodes = ensemble.nodes
        sides = np.array([nodes < self.horizons[0], nodes > self.horizons[1]])
        nearest = [np.where(sides[0], nodes, -np.inf).argmax(), np.where(sides[1], nodes, np.inf).argmin()]
        held = values[np.select(list(sides), nearest, np.arange(len(nodes)))]  # constant beyond each horizon
        changes = np.abs(values - held)
        means, added = np.split(ensemble.expectations(np.hstack([held, changes])), 2, axis=1)
        deviations = ensemble.expectations(np.abs(held - means[0]))[0]

        # The fitted tail may be far too short, so it counts as at least a usual one, as far as a bound leaves room.
        at_least = np.zeros(values.shape[1])
        shares = ensemble.expectations(sides.T.astype(np.float64))[1:].mean(axis=0)
        for beyond, share, bound in zip(sides, shares, ensemble.space.bounds, strict=True):
            greatest = changes[beyond].max(axis=0, initial=0)
            room = greatest if math.isfinite(bound) else np.where(greatest > 0, np.inf, 0)
            at_least += share * USUAL_EXCESS * np.minimum(deviations, room)
        return ~(np.maximum(added[1:].mean(axis=0), at_least) <= HARMLESS_SDS * _spread(means))

    def entropy(self, ensemble: Ensemble, level: float) -> Estimate:
        """It is NaN unless a nat of error beyond the horizons would be harmless."""
        by_draw = ensemble.entropies()
        below, up_to = ensemble.fitted.cdf(np.array(self.horizons))
        is_known = below + 1 - up_to <= HARMLESS_SDS * _spread(by_draw)
        return Estimate.of(np.where(is_known, by_draw, np.nan), level)

    def modes(self, ensemble: Ensemble, prominence: float, level: float) -> Modes:
        """Those between the horizons. One on a horizon may be anywhere from there to the bound."""
        modes = ensemble.modes_between(self.horizons, prominence, level)
        value, low, high = modes.places
        places = Estimate(np.clip(value, *self.horizons), *self._opened(low, high, ensemble.space.bounds))
        return dataclasses.replace(modes, places=places)

    def _opened(self, low: Array, high: Array, bounds: tuple[float, float]) -> tuple[Array, Array]:
        """The least value that `low` may stand for, and the greatest that `high` may."""
        first, last = self.horizons
        return (
            np.where(low < first, bounds[0], np.minimum(low, last)),
            np.where(high > last, bounds[1], np.maximum(high, first)),
        )

    def _open_mean(self, ensemble: Ensemble, value: float, centre: float, level: float) -> Estimate:
        """Each end has what is beyond one horizon on that horizon, and what is beyond the other on the bound."""
        nodes, (first, last) = ensemble.nodes, self.horizons
        ends = []
        for beyond, bound, cut in (
            (nodes < first, ensemble.space.bounds[0], np.minimum(nodes, last)),
            (nodes > last, ensemble.space.bounds[1], np.maximum(nodes, first)),
        ):
            by_draw = np.full(2, bound)
            if math.isfinite(bound) or not beyond.any():
                means = centre + ensemble.expectations(np.where(beyond, bound, cut)[:, None] - centre)[:, 0]
                by_draw = by_draw if np.isnan(means[0]) else means
            ends.append(Estimate.of(by_draw, level))
        return Estimate(value, ends[0].low, ends[1].high)

    def to_record(self) -> Fields:
        counts = {"left": self.left, "exact": self.exact, "right": self.right}
        return counts | {"low_horizon": self.horizons[0], "high_horizon": self.horizons[1]}

    @classmethod
    def from_record(cls, record: Record, bounds: tuple[float, float]) -> Self:
        """Read the censoring of a distribution that has these bounds."""
        low, high = record.number("low_horizon", finite=False), record.number("high_horizon", finite=False)
        overlaps = max(low, bounds[0]) < min(high, bounds[1]) or (low, high) == (-math.inf, math.inf)
        record.require(low < high and overlaps, "high_horizon", "must leave some of the support above low_horizon")
        return cls(record.number("left", 0), record.positive("exact"), record.number("right", 0), (low, high))


def _spread(by_draw: Array) -> Array:
    """The posterior sd, from the central 68% of the draws, so that a few wild ones do not make all seem harmless."""
    _, low, high = Estimate.of(by_draw, ONE_SD_LEVEL)
    return np.asarray(high - low) / 2


class KnownPart(Distribution):
    """A posterior draw that gives NaN for whatever lies beyond the horizons, so that no interval can rest on it."""

    def __init__(self, draw: Distribution, censoring: Censoring) -> None:
        self.space = draw.space
        self._draw = draw
        self._censoring = censoring

    def logpdf(self, x: Array) -> Array:
        return self._where_known(x, self._draw.logpdf(x))

    def pmf(self, x: Array) -> Array:
        return self._draw.pmf(x)

    def cdf(self, x: Array) -> Array:
        return self._where_known(x, self._draw.cdf(x))

    def ppf(self, q: Array) -> Array:
        x = self._draw.ppf(q)
        return self._where_known(x, x)

    def _where_known(self, x: Array, values: Array) -> Array:
        return np.where(self._censoring.hides(x) & ~self.space.outside(x), np.nan, values)
