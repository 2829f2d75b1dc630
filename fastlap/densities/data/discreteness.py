"""Decides whether a column is discrete: whether its values are the thing observed, and not roundings of it.

Throughout, `step` is that of the grid which the data lie on, or zero.
"""

import math

import numpy as np

from fastlap.densities.data.grids import ADJACENT, FINE_ROUNDING, is_uneven_grid
from fastlap.densities.data.sketch import Sketch

# A handful of values is discrete if each is seen twice on average. A normal law rounded to its own sd has more.
HANDFUL = 7
# So are up to this many values that fill no grid, such as prices, if on average each is seen this often. A Poisson
# count of that mean is seldom one, so at most one value in ten may be single.
MOST_SCATTERED_VALUES = 60
SCATTERED_COPIES = 5
SCATTERED_VALUES_PER_SINGLE = 10
# So are data that end as no smooth tail does: on a value with this share and this count, beside another as heavy.
HEAVY_END_SHARE = 0.1
HEAVY_END_COUNT = 8
# A lesser share will do, with a greater count to make sure of it, if the grid is coarse: its densest half spans at
# most this many steps. Half a step is then a large error in a curve.
ABRUPT_END_SHARE = 0.01
ABRUPT_END_COUNT = 20
COARSE_STEPS = 3

# Data are counts from an origin if none is more steps from it than the top of a rating scale.
TOP_RATING = 12
# They are also counts if their densest half starts within this many steps of the origin and spans at most that many,
# and their mean is within this many sds. That holds for a Poisson mean up to 17, and not for ages.
NEAR_ORIGIN_STEPS = 15
COUNT_SPAN_STEPS = 10
COUNT_SDS = 5
# Counts that fall away from within this many steps of the origin may be more spread out, so long as one value holds
# this share of them, and more than this many. A curve would misplace half of that share.
AT_ORIGIN_STEPS = 2
CROWDED_SHARE = 0.025
CROWDED_COUNT = 20
# Fewer observations than this are too few to show that they are counts.
LEAST_OBSERVATIONS = 10
# A value within this share of a step of a multiple of the step is one, but for rounding error.
MULTIPLE_ROUNDING = 1e-6

# Further from zero, counts are known by a variance, a skewness and a kurtosis within this many standard errors of a
# Poisson's, which true counts all but always are.
POISSON_ERRORS = 3.5
# The skewness must also be this many above zero. Of rounded normals whose variance is their mean, 1 in 100 pass.
CLEAR_SKEWNESS = 2.33


def is_discrete(sketch: Sketch, step: float) -> bool:
    """Whether the shape of the data shows them to be discrete, wherever their origin is."""
    singles = int(np.count_nonzero(sketch.ties <= 1))
    return (
        _is_a_handful(sketch, step, singles)
        or _is_scattered(sketch, step, singles)
        or _ends_abruptly(sketch, step, singles)
    )


def are_whole(sketch: Sketch, step: float) -> bool:
    """Whether the data are whole numbers, none of them negative."""
    return bool(math.isclose(step, 1) and sketch.values[0] >= 0 and sketch.values[sketch.ties.argmax()] % 1 == 0)


def may_count_from_zero(sketch: Sketch, step: float) -> bool:
    """Whole numbers may. So may multiples of another step, such as half stars, but only if they are few or coarse."""
    if are_whole(sketch, step):
        return True
    least, greatest, commonest = sketch.values[[0, -1, int(sketch.ties.argmax())]] / step
    are_multiples = abs(commonest - np.rint(commonest)) < MULTIPLE_ROUNDING
    have_one_sign = least >= 0 or greatest <= 0
    are_few = _at_most(max(-least, greatest), TOP_RATING)
    return bool(are_multiples and have_one_sign and (are_few or _is_coarse(sketch, step)))


def are_counts(sketch: Sketch, step: float, origin: float) -> bool:
    """Whether data on a grid, all to one side of `origin`, are few enough steps from it to be counts."""
    if sketch.total < LEAST_OBSERVATIONS or sketch.ties.max() <= 1:
        return False
    distances = np.abs(sketch.values - origin) / step
    if _at_most(distances.max(), TOP_RATING):
        return True
    mean = np.average(distances, weights=sketch.counts)
    sd = math.sqrt(np.average((distances - mean) ** 2, weights=sketch.counts))
    start, end = np.sort(np.abs(np.array(sketch.densest_half()) - origin) / step)
    has_crowded_value = sketch.ties.max() > max(CROWDED_SHARE * sketch.total, CROWDED_COUNT)
    is_crowded = has_crowded_value or _at_most(end - start, 0.5 / CROWDED_SHARE)
    is_compact = _at_most(end - start, COUNT_SPAN_STEPS) or (is_crowded and _at_most(start, AT_ORIGIN_STEPS))
    return bool(is_compact and _at_most(start, NEAR_ORIGIN_STEPS) and mean <= COUNT_SDS * sd)


def are_poisson(sketch: Sketch) -> bool:
    """Whether whole numbers have a Poisson's variance, and its skewness rather than a rounded normal's.

    That skewness, 1 / sd, shows from about the sample size at which a curve's half step would put a probability off.
    A smaller sample that is clearly skewed is so for another reason, and so is one with a flat top, as of two groups.
    """
    mean = float(np.average(sketch.values, weights=sketch.counts))
    variance = float(np.average((sketch.values - mean) ** 2, weights=sketch.counts))
    skewness = float(np.average((sketch.values - mean) ** 3, weights=sketch.counts)) / variance**1.5
    kurtosis = float(np.average((sketch.values - mean) ** 4, weights=sketch.counts)) / variance**2 - 3
    dispersion_error = math.sqrt(2 / sketch.total)
    skewness_error = math.sqrt(6 / sketch.total)
    kurtosis_error = math.sqrt(24 / sketch.total)
    if abs(variance / mean - 1) >= POISSON_ERRORS * dispersion_error:
        return False
    if 1 / math.sqrt(mean) < skewness_error or kurtosis < -POISSON_ERRORS * kurtosis_error:
        return False
    return CLEAR_SKEWNESS * skewness_error < skewness < 1 / math.sqrt(mean) + POISSON_ERRORS * skewness_error


def _is_a_handful(sketch: Sketch, step: float, singles: int) -> bool:
    """Whether there are a few tied values. With several single ones among them, they must lie on a short grid."""
    values = sketch.values
    if len(values) > HANDFUL or sketch.total < 2 * len(values):
        return False
    return bool(singles <= 1 or (step > 0 and (values[-1] - values[0]) / step < FINE_ROUNDING))


def _is_scattered(sketch: Sketch, step: float, singles: int) -> bool:
    """Whether there are some dozens of well tied values that fill no grid, even or uneven."""
    count = len(sketch.values)
    if count > min(MOST_SCATTERED_VALUES, sketch.total / SCATTERED_COPIES):
        return False
    if singles > count / SCATTERED_VALUES_PER_SINGLE:
        return False
    if step and np.median(np.diff(sketch.values)) <= ADJACENT * step:
        return False
    return count <= 2 * HANDFUL or not is_uneven_grid(sketch, step)  # a few gaps may be alike by chance


def _ends_abruptly(sketch: Sketch, step: float, singles: int) -> bool:
    """Whether an end value is heavy, and the next one too. A heavy end alone may be an atom beside a smooth rest."""
    values, ties, total = sketch.values, sketch.ties, sketch.total
    is_coarse = step > 0 and _is_coarse(sketch, step)
    for end, beside in ((0, 1), (-1, -2)):
        heavy_among_others = HEAVY_END_SHARE * (total - ties[end])
        # Off any grid, two values count as adjacent if few observations are single.
        adjacent = abs(values[end] - values[beside]) < ADJACENT * step if step else singles <= heavy_among_others
        is_heavy = ties[end] >= max(HEAVY_END_SHARE * total, HEAVY_END_COUNT)
        both_are_heavy = is_heavy and ties[beside] >= max(heavy_among_others, 2)
        is_cut_off = is_coarse and max(ABRUPT_END_SHARE * total, ABRUPT_END_COUNT) <= ties[end] <= ties[beside]
        if adjacent and (both_are_heavy or is_cut_off):
            return True
    return False


def _is_coarse(sketch: Sketch, step: float) -> bool:
    low, high = sketch.densest_half()
    return _at_most((high - low) / step, COARSE_STEPS)


def _at_most(steps: float, limit: float) -> bool:
    """Compare a number of steps, which is whole but for rounding error, with a whole limit."""
    return bool(steps < limit + 0.5)
