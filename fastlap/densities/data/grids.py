"""Finds the grid that a sample was rounded to."""

import numpy as np

from fastlap._util.tally import tally
from fastlap._util.types import Array
from fastlap.densities.data.sketch import Sketch

NOISE = 2e-3  # of a step. Values that are further from a grid are clusters with a shape of their own
LEAST_LEVELS = 2.5  # in effect, so that a bulk and its outliers do not pass for a grid


@np.errstate(over="ignore", invalid="ignore")  # values may be more steps apart than a float can count
def rounding_step(sketch: Sketch) -> float:
    """The spacing of a grid that nearly all the sample lies on, or zero."""
    # The common values come first, since one stray 2.5 among counts would halve the step.
    for values in (sketch.values[sketch.ties > max(1, sketch.ties.max() / 50)], sketch.values):
        if step := grid_step(values):
            offsets = (sketch.values - values[0]) / step
            if sketch.counts @ (np.abs(offsets - np.round(offsets)) < 0.05) >= 0.98 * sketch.counts.sum():
                return step
    return 0.0


def grid_step(values: Array) -> float:
    """The step that these ascending values would have if they lay on a grid."""
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-7 * np.quantile(gaps, 0.9)] if len(gaps) else gaps  # a smaller gap is floating-point noise
    if not len(gaps):
        return 0.0
    step = gaps.min()
    for most in (8, 1000):  # short gaps fix the step well enough to count the steps in longer ones
        usable = gaps[gaps < most * step]
        step = usable.sum() / np.round(usable / step).sum()
    return float(step)


def noisy_grid(sketch: Sketch) -> tuple[float, float] | None:
    """A point and the step of a grid on which distinct values coincide, as differences of rounded numbers do."""
    gaps = np.diff(sketch.values)
    ordered = np.sort(gaps)
    for jump in np.flatnonzero(ordered[1:] > ordered[:-1] / (2 * NOISE))[::-1][:4]:
        values, counts = tally(sketch.values, sketch.counts, ordered[jump])
        merged = sketch.counts[:-1] @ (gaps <= ordered[jump]) / counts.sum()
        convincing = len(values) >= 4 and counts.sum() ** 2 >= LEAST_LEVELS * (counts @ counts)
        if convincing and merged > 0.02 and (step := rounding_step(Sketch(values, counts, 0 * counts))):
            offsets = (sketch.values - _origin(sketch, step)) / step
            if np.average(np.abs(offsets - np.round(offsets)) < NOISE, weights=sketch.counts) >= 0.98:
                return _origin(sketch, step), step
    # So do seconds that were written as minutes to three decimals, now rounded and now cut short.
    if sketch.ties.max() > 1 and (step := rounding_step(sketch)) and gaps.min() < 0.1 * step:
        return _origin(sketch, step), step
    return None


def _origin(sketch: Sketch, step: float) -> float:
    """A point of the grid with this step that the values lie nearest to."""
    middle = sketch.values[sketch.ties.argmax()]
    turns = sketch.counts @ np.exp(2j * np.pi * (sketch.values - middle) / step)
    return float(middle + step * np.angle(turns) / (2 * np.pi))


def is_uneven_grid(sketch: Sketch, step: float) -> bool:
    """Whether the step changes along the data, as with significant digits, or the logs of rounded values."""
    gaps, ties = np.diff(sketch.values), sketch.ties[1:-1]
    if len(ties) < 3 or sketch.hidden.sum() > 0.1 * ties.sum():
        return False
    alike = np.abs(np.diff(np.log(gaps))) < 0.6  # as 29% of neighbouring gaps are by chance
    on_step = np.minimum(gaps[:-1], gaps[1:]) < 1.5 * step
    return bool(np.average(alike, weights=ties) > 0.8 and np.average(on_step, weights=ties) < 0.7)


def grid_gaps(values: Array, counts: Array) -> Array:
    """The gaps below and above each value if it and its neighbours look like a grid, or else the lesser one twice."""
    gaps, beside = np.pad(np.diff(values), 1, "edge"), np.pad(counts, 1)
    both = np.array([gaps[:-1], gaps[1:]])
    on_grid = (np.minimum(beside[:-2], beside[2:]) >= 1.5) & (both.max(axis=0) < 11 * both.min(axis=0))
    return np.where(on_grid, both, both.min(axis=0))  # a step may grow tenfold
