"""The continuous part of one column, with all that the choice of a model needs to know of it."""

import functools
import math

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.sources import InMemory
from fastlap._util.types import Array
from fastlap.densities.data.censored import UNCENSORED, Censored
from fastlap.densities.data.grids import ON_GRID, Grid, noisy_grid
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.options import Options
from fastlap.densities.data.product_limit import ProductLimit
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import Ties

# A joint density resolves nothing finer than a step to which this share of a column was rounded. Fewer heaped values
# leave no visible comb.
NOTICEABLE_HEAPING = 0.05
# The printout gives the range of the heaps' widths between these quantiles, so that a stray heap does not stretch it.
REPORTED_WIDTH_QUANTILES = (0.05, 0.95)
# It mentions repeats from here on, where they narrow the bands by about a tenth.
REPORTED_REPEATS = 1.2

# A period is cut open where an arc that reaches this share of it to each side holds least. The arc should be wide
# enough to see past a chance gap, and is not critical.
ARC_REACH = 1 / 16
# It is not cut in a gap below this share of the mean gap, which may lie between two copies of one noisy value.
LEAST_GAP_TO_CUT = 0.01
LEAST_CONDENSED_ROWS = 10_000  # a pass over fewer takes no time to speak of


class Column:
    """A column's observations, tidied, and what their ties mean.

    Parameters
    ----------
    observations, sketch, options
        The data, their sketch, and what the caller gave for them.
    find_piles
        Whether to look for `piles`. They serve the choice of a map for one column, and nothing else.
    censored
        Any censored observations, which `observations` then leaves out.

    Attributes
    ----------
    observations
        On one period, if there is one, and without any noise that hid their grid.
    sketch, row_sketch
        Their sketches with and without any sampling weights. The second, which the maps are made for, also has the
        horizon of each censored side.
    censored, product_limit
        The censored observations; and if there are any, the estimate of the distribution that needs no model.
    ties
        How they were rounded or repeated.
    support, period
        Where they may lie, and any period.
    reported_period
        The bounds of the one period that results are reported on, or None.
    piles
        Extreme values at which rounded data pile up, and which are taken as their edges.
    finest_detail
        The length below which the data say nothing of a joint density.
    """

    def __init__(
        self,
        observations: Observations,
        sketch: Sketch,
        options: Options,
        find_piles: bool,
        censored: Censored = UNCENSORED,
    ) -> None:
        self.support = options.support
        self.period = options.period
        self.reported_period = options.reported_period(observations) if options.period else None
        self.observations, self.row_sketch = _tidied(observations, sketch, options)

        self.sketch = self.row_sketch
        self.ties = Ties.of(self.row_sketch, options.resolution)
        if observations.weighting.kind == "sampling":
            self.sketch = self.row_sketch.weighted(self.observations)
            self.ties = self.ties.reweighted(self.row_sketch, self.sketch)
        self.piles = self.ties.piles(self.row_sketch, self.support) if find_piles and not self.period else []
        self.finest_detail = self.ties.coarsest_step(NOTICEABLE_HEAPING * observations.total)

        self.censored = censored
        self.product_limit = None
        if censored.total:
            self.product_limit = ProductLimit(self.sketch, self.ties.rounding.resolution or 0.0, censored)
            ends = zip(self.sketch.values[[0, -1]], censored.horizons, strict=True)
            uncensored_ends = [end for end, horizon in ends if math.isinf(horizon)]
            self.piles = [pile for pile in self.piles if pile in uncensored_ends]
            self.row_sketch = _reaching_horizons(self.row_sketch, censored, self.ties)

    @cached_property
    def condensed(self) -> Observations:
        """The observations, as their distinct values with weights if the sketch has them all. Passes are then free."""
        observations, sketch = self.observations, self.sketch
        if sketch.hidden.any() or observations.weighting.rows < LEAST_CONDENSED_ROWS:
            return observations
        return observations.replaced_by(InMemory([sketch.values, sketch.ties], threads=1))

    def notes(self, given_prior: bool) -> list[str]:
        """Lines for the printout, which say how the ties were read."""
        name = self.observations.name
        resolution, heaps, uneven_steps = self.ties.rounding
        notes = []
        if resolution:
            notes.append(f"Each value of {name} stands for an interval of width {resolution:.6g}.")
        for pile in self.piles:
            notes.append(f"{name} piles up at {pile:.10g}, which is taken as its edge. If it is not, give bounds.")
        if len(uneven_steps.values):
            notes.append(f"{name} lies on a grid of changing step, and each tied value stands for its interval.")
        if len(heaps.values):
            widths = np.quantile(heaps.widths, REPORTED_WIDTH_QUANTILES, weights=heaps.counts, method="inverted_cdf")
            least, greatest = (f"{width:.6g}" for width in widths)
            steps = least if least == greatest else f"{least} to {greatest}"
            notes.append(
                f"{name} is heaped: {heaps.counts.sum() / self.observations.total:.0%} of it is taken as rounded more "
                f"coarsely, to steps of {steps}."
            )
        is_constant = len(self.sketch.values) == 1
        if self.ties.repeats > REPORTED_REPEATS and not (given_prior or self.ties.step or is_constant):
            notes.append(
                f"Values of {name} repeat {self.ties.repeats:.3g} times on average, without lying on a grid. The "
                "repeats narrow the bands, but add no detail to the curve."
            )
        return notes


def _tidied(observations: Observations, sketch: Sketch, options: Options) -> tuple[Observations, Sketch]:
    """The data on one period that is cut open where that matters least, and without the noise that hides a grid."""
    if options.period:
        start = _emptiest_place(sketch, options.period)
        observations = observations.mapped(functools.partial(_wrapped, start, options.period), observations.name)
        sketch = Sketch.of(observations)
    grid = None if options.resolution is None else noisy_grid(sketch)
    if grid is not None:
        snap = functools.partial(_snapped, grid, observations.low, observations.high)
        observations = observations.mapped(snap, observations.name)
        sketch = Sketch.of(observations)
    return observations, sketch


def _reaching_horizons(sketch: Sketch, censored: Censored, ties: Ties) -> Sketch:
    """The sketch with one more observation at each horizon that lies more than two steps beyond its values."""
    low, high = censored.horizons
    below = [low] if -math.inf < low < sketch.values[0] - 2 * ties.step else []
    above = [high] if sketch.values[-1] + 2 * ties.step < high < math.inf else []
    added = (len(below), len(above))
    values = np.concatenate([below, sketch.values, above])
    return Sketch(values, np.pad(sketch.ties, added, constant_values=ties.repeats), np.pad(sketch.hidden, added))


def _wrapped(start: float, period: float, x: Array) -> Array:
    return x - period * np.floor((x - start) / period)


def _snapped(grid: Grid, low: float, high: float, x: Array) -> Array:
    """Move the values that are near the grid onto it, but not beyond the range of the data."""
    nearest = np.clip(grid.origin + grid.step * np.round((x - grid.origin) / grid.step), low, high)
    return np.where(np.abs(x - nearest) < ON_GRID * grid.step, nearest, x)


def _emptiest_place(sketch: Sketch, period: float) -> float:
    """The middle of the gap around which an arc holds the fewest observations."""
    order = np.argsort(sketch.values % period, kind="stable")
    angles = sketch.values[order] % period
    gaps = np.diff(angles, append=angles[0] + period)
    middles = angles + gaps / 2

    three_periods = np.concatenate([angles - period, angles, angles + period])
    below = np.tile(sketch.counts[order], 3).cumsum()
    reach = ARC_REACH * period
    in_arc = np.interp(middles + reach, three_periods, below) - np.interp(middles - reach, three_periods, below)
    in_arc[gaps <= LEAST_GAP_TO_CUT * gaps.mean()] = np.inf
    return float(middles[np.argmin(in_arc)] - period)
