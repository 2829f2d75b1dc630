"""Finds the grid that a sample was rounded to."""

from typing import NamedTuple

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.types import Array, Mask
from fastlap.densities.data.sketch import Sketch

# Two values are adjacent on a grid if they are less than this many steps apart: halfway between one step and two.
ADJACENT = 1.5
# A weighted count is a tie from here on: halfway between one copy and two.
TIED = 1.5
# A value lies on a grid if it is within this share of a step of it, as a tenth of all values would be by chance.
ON_GRID = 0.05
# A sample lies on a grid if this share of it does. The remainder allows for stray or imputed values.
NEARLY_ALL = 0.98
# If the densest half of the data spans more steps than this, intervals give the same fit as points, more slowly.
FINE_ROUNDING = 32

# A value is common unless the commonest is this many times more so. One stray 2.5 among counts is then not.
RARE_FACTOR = 50
# A gap below this share of the wider gaps is floating-point noise. It is about the precision of a float32.
NOISE_GAP = 1e-7
WIDER_GAPS_QUANTILE = 0.9
# The step is estimated from gaps of up to this many steps, and then again from longer ones. An error in the first
# estimate is multiplied by the length of a gap, and must stay under half a step for its steps to be counted.
COUNTABLE_STEPS = (8, 1000)

# Values scatter about a noisy grid by at most this share of a step. Wider clusters have a shape of their own.
GRID_NOISE = 2e-3
# The sorted gaps may jump from noise to steps in several places. This many of the highest are tried.
MAX_NOISE_LEVELS = 4
# A noisy grid needs this many points, and this many in effect (by Kish's formula), so that a bulk and its outliers do
# not pass for one.
LEAST_POINTS = 4
LEAST_EFFECTIVE_POINTS = 2.5
# More than this share of the sample must lie a mere noise away from another value, or the noise does no harm.
LEAST_NOISY_SHARE = 0.02
# On a grid, two values that are closer than this share of a step are both within `ON_GRID` of one point.
SAME_POINT = 0.1

# Neighbouring gaps are alike if their logs differ by less than this, as 29% of them do by chance.
ALIKE_LOG_RATIO = 0.6
# A grid is uneven if more than the first share of the data lie between alike gaps, which is far beyond chance, and
# less than the second are beside a gap of one fixed step.
LEAST_ALIKE_SHARE = 0.8
MOST_EVEN_SHARE = 0.7
# Gaps say nothing of a grid if the sketch hides more than this many observations for each that it shows.
MOST_HIDDEN = 0.1
# With significant digits, the step grows tenfold at each power of ten. This allows for that and for rounding error.
GREATEST_STEP_RATIO = 11


class Grid(NamedTuple):
    """The points origin + k step, for all whole k."""

    origin: float
    step: float


def distance_from_whole(offsets: Array) -> Array:
    """How far each offset, in steps, is from the nearest point of the grid."""
    return np.abs(offsets - np.round(offsets))


def greater_neighbour(counts: Array, joined: Mask) -> Array:
    """For each value, the greater count of its two neighbours. `joined` says which gaps make two values neighbours."""
    below = np.append(0, np.where(joined, counts[:-1], 0))
    above = np.append(np.where(joined, counts[1:], 0), 0)
    return np.maximum(below, above)


@np.errstate(over="ignore", invalid="ignore")  # values may be more steps apart than a float can count
def rounding_step(sketch: Sketch) -> float:
    """The spacing of a grid that nearly all the sample lies on, or zero."""
    # The common values are tried first, since one stray 2.5 among counts would halve the step.
    common = sketch.values[sketch.ties > max(1, sketch.ties.max() / RARE_FACTOR)]
    for values in (common, sketch.values):
        step = implied_step(values)
        if step:
            on_grid = distance_from_whole((sketch.values - values[0]) / step) < ON_GRID
            if sketch.counts @ on_grid >= NEARLY_ALL * sketch.total:
                return step
    return 0.0


def implied_step(values: Array) -> float:
    """The step that these ascending values would have if they lay on a grid, or zero if there are too few."""
    gaps = np.diff(values)
    if len(gaps):
        gaps = gaps[gaps > NOISE_GAP * np.quantile(gaps, WIDER_GAPS_QUANTILE)]
    if not len(gaps):
        return 0.0
    step = gaps.min()
    for most_steps in COUNTABLE_STEPS:
        usable = gaps[gaps < most_steps * step]
        step = usable.sum() / np.round(usable / step).sum()
    return float(step)


def noisy_grid(sketch: Sketch) -> Grid | None:
    """A grid on which distinct values all but coincide, as differences of rounded numbers do, if there is one."""
    gaps = np.diff(sketch.values)
    ordered = np.sort(gaps)
    jumps = np.flatnonzero(ordered[1:] > ordered[:-1] / (2 * GRID_NOISE))
    for noise in ordered[jumps[::-1][:MAX_NOISE_LEVELS]]:
        grid = _grid_under_noise(sketch, gaps, noise)
        if grid is not None:
            return grid
    # The noise may be larger: seconds that were written as minutes to three decimals, now rounded and now cut short.
    step = rounding_step(sketch) if sketch.ties.max() > 1 else 0.0
    if step and gaps.min() < SAME_POINT * step:
        return _nearest_grid(sketch, step)
    return None


def _grid_under_noise(sketch: Sketch, gaps: Array, noise: float) -> Grid | None:
    """The grid that appears when values within `noise` of each other are merged, if it is convincing."""
    values, counts = tally(sketch.values, sketch.counts, noise)
    noisy_share = sketch.counts[:-1] @ (gaps <= noise) / counts.sum()
    has_enough_points = len(values) >= LEAST_POINTS and counts.sum() ** 2 >= LEAST_EFFECTIVE_POINTS * (counts @ counts)
    if not (has_enough_points and noisy_share > LEAST_NOISY_SHARE):
        return None
    step = rounding_step(Sketch(values, counts, np.zeros_like(counts)))
    if not step:
        return None
    grid = _nearest_grid(sketch, step)
    on_grid = distance_from_whole((sketch.values - grid.origin) / step) < GRID_NOISE
    return grid if np.average(on_grid, weights=sketch.counts) >= NEARLY_ALL else None


def _nearest_grid(sketch: Sketch, step: float) -> Grid:
    """The grid of this step that the values lie nearest to. Its origin is their circular mean, modulo the step."""
    commonest = sketch.values[sketch.ties.argmax()]
    resultant = sketch.counts @ np.exp(2j * np.pi * (sketch.values - commonest) / step)
    return Grid(float(commonest + step * np.angle(resultant) / (2 * np.pi)), step)


def is_uneven_grid(sketch: Sketch, step: float) -> bool:
    """Whether the step changes along the data, as with significant digits, or the logs of rounded values."""
    gaps = np.diff(sketch.values)
    inner_ties = sketch.ties[1:-1]
    if len(inner_ties) < 3 or sketch.hidden.sum() > MOST_HIDDEN * inner_ties.sum():
        return False
    alike = np.abs(np.diff(np.log(gaps))) < ALIKE_LOG_RATIO
    beside_one_step = np.minimum(gaps[:-1], gaps[1:]) < ADJACENT * step
    return bool(
        np.average(alike, weights=inner_ties) > LEAST_ALIKE_SHARE
        and np.average(beside_one_step, weights=inner_ties) < MOST_EVEN_SHARE
    )


def gaps_around(values: Array, counts: Array) -> Array:
    """Two rows: the gap below each value, and the gap above it.

    Unless the value and its neighbours look like a grid, the wider gap may be chance, so both rows get the narrower.
    """
    gaps = np.pad(np.diff(values), 1, "edge")
    both = np.array([gaps[:-1], gaps[1:]])
    padded = np.pad(counts, 1)
    neighbours_are_tied = np.minimum(padded[:-2], padded[2:]) >= TIED
    like_a_grid = neighbours_are_tied & (both.max(axis=0) < GREATEST_STEP_RATIO * both.min(axis=0))
    return np.where(like_a_grid, both, both.min(axis=0))
