"""Decides whether a column is discrete, and if it is not, which of its values are point masses."""

import math

import numpy as np

from fastlap._util.types import Array, Indices, Mask
from fastlap.densities.data.grids import is_uneven_grid, rounding_step
from fastlap.densities.data.lattices import deviance
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import FINE_ROUNDING

# A handful of values is discrete if each is seen twice on average. A normal law rounded to its own sd has more.
HANDFUL = 7
SCATTERED, SCATTERED_TIES = 60, 5  # so are this many that fill no grid, such as prices, if each is seen this often
# So is a grid that ends as no smooth tail does: on a value with this share and count, beside another that is as heavy;
HEAVY_END, HEAVY_END_COUNT = 0.1, 8
# or on one with this lesser share and count, if the grid is coarse: its densest half spans at most this many steps.
ABRUPT_END, ABRUPT_END_COUNT, COARSE = 0.01, 20, 3

# Data are counts from an origin if none is further from it than the top of a rating scale; or if their densest half
# starts this near to it and their mean is within this many sds. That holds for a Poisson mean up to 17, not for ages.
TOP_RATING, NEAR_ORIGIN, COUNT_SDS = 12, 15, 5
# That half must also span at most this many steps. Counts that fall away from within `AT_ORIGIN` steps of the origin
# need only have one value with `CROWDED` of the data.
COUNT_STEPS, AT_ORIGIN, CROWDED = 10, 2, 0.025
LEAST_COUNTS = 10  # observations
# Further from zero, counts are known by a variance and a skewness within this many standard errors of a Poisson's,
# and a skewness this many above zero. Of rounded normals whose variance happens to be their mean, 1 in 100 pass.
POISSON_ERRORS, CLEAR_SKEWNESS = 3.5, 2.33

MOST_ATOMS = 8  # more values than this that stand out are heaps or repeated rows, unless they tower over the others
TOWERING, TOWERING_AT_END = 4, 3  # by these factors, in copies after the first
TOWERING_SHARE = 0.005  # and inside the data, hold this share of them
# Where nothing else is tied, this many copies make an atom at an end of the data, and this many inside.
LEAST_AT_END, LEAST_INSIDE = 2, 5
# On a grid it also has this many times the count of its neighbours. Heaping and narrow peaks reach 4 inside.
RATIO_AT_END, RATIO_INSIDE = 2, 5
SURPRISE = 5.0  # nats by which it must beat chance; inside, beyond the log of the number of values
NEIGHBOURS = 6  # on each side, for the density around a value
CODES = 4  # a run of at most this many adjacent values, such as 997 to 999, is not its own background


def grid_of(sketch: Sketch) -> float:
    """The step of the grid that the data lie on, or zero. A few heavy values cannot make one by themselves."""
    ordered = np.sort(sketch.ties)[::-1]
    usual = ordered[min(MOST_ATOMS, len(ordered) // 2)]
    single = sketch.ties <= 1
    for most in (TOWERING * usual, 1):
        step = rounding_step(Sketch(sketch.values, np.minimum(sketch.ties, most), sketch.hidden))
        # A code far from the rest would otherwise make them all one point of a huge grid.
        if step and np.count_nonzero(single[1:] & (np.diff(sketch.values) < step / 2)) <= len(single) / 2:
            return step
    return 0.0


def is_discrete(sketch: Sketch, step: float) -> bool:
    """Whether the shape of the data shows that their values are the thing observed, and not roundings of it."""
    values, ties, total = sketch.values, sketch.ties, float(sketch.counts.sum())
    span = (values[-1] - values[0]) / step if step else math.inf
    single = np.count_nonzero(ties <= 1)
    if len(values) <= HANDFUL and total >= 2 * len(values) and (single <= 1 or span < FINE_ROUNDING):
        return True
    scattered = bool(single <= len(values) / 10 and (not step or np.median(np.diff(values)) > 1.5 * step))
    scattered &= len(values) <= 2 * HANDFUL or not is_uneven_grid(sketch, step)
    if scattered and len(values) <= min(SCATTERED, total / SCATTERED_TIES):
        return True
    coarse = bool(step) and _densest_steps(sketch, step) < COARSE + 0.5
    for end, beside in ((0, 1), (-1, -2)):
        # Unless the next value is heavy too, the end may be an atom beside a smooth rest.
        others = total - ties[end]
        adjacent = abs(values[end] - values[beside]) < 1.5 * step if step else single <= HEAVY_END * others
        heavy = ties[end] >= max(HEAVY_END * total, HEAVY_END_COUNT) and ties[beside] >= max(HEAVY_END * others, 2)
        abrupt = coarse and max(ABRUPT_END * total, ABRUPT_END_COUNT) <= ties[end] <= ties[beside]
        if adjacent and (heavy or abrupt):
            return True
    return False


def may_count_from_zero(sketch: Sketch, step: float) -> bool:
    """Whole numbers may. So may multiples of another step, such as half stars, but only if they are few or coarse."""
    places = sketch.values[[0, -1, int(sketch.ties.argmax())]] / step
    multiples = abs(places[2] - np.rint(places[2])) < 1e-6 and np.sign(places[0]) * np.sign(places[1]) >= 0
    few = np.abs(places).max() < TOP_RATING + 0.5 or _densest_steps(sketch, step) < COARSE + 0.5
    return are_whole(sketch, step) or bool(multiples and few)


def _densest_steps(sketch: Sketch, step: float) -> float:
    return float(np.ptp(sketch.shortest_interval(0.5))) / step


def are_counts(sketch: Sketch, step: float, origin: float) -> bool:
    """Whether data on a grid, all to one side of `origin`, are few enough steps from it to be counts."""
    total = float(sketch.counts.sum())
    if total < LEAST_COUNTS or sketch.ties.max() <= 1:
        return False
    distances = np.abs(sketch.values - origin) / step
    mean = np.average(distances, weights=sketch.counts)
    sd = math.sqrt(np.average((distances - mean) ** 2, weights=sketch.counts))
    start, end = np.sort(np.abs(np.array(sketch.shortest_interval(0.5)) - origin) / step)
    crowded = end - start < 0.5 / CROWDED + 0.5 or sketch.ties.max() > max(CROWDED * total, 2 * LEAST_COUNTS)
    coarse = end - start < COUNT_STEPS + 0.5 or (crowded and start < AT_ORIGIN + 0.5)
    return bool(distances.max() < TOP_RATING + 0.5 or (coarse and start < NEAR_ORIGIN + 0.5 and mean <= COUNT_SDS * sd))


def are_poisson(sketch: Sketch) -> bool:
    """Whether whole numbers have a Poisson's variance, and its skewness rather than a rounded normal's.

    That skewness, 1 / sd, shows from about the sample size at which a curve's half step would put a probability off.
    """
    total, mean = float(sketch.counts.sum()), float(np.average(sketch.values, weights=sketch.counts))
    variance, third = (float(np.average((sketch.values - mean) ** k, weights=sketch.counts)) for k in (2, 3))
    skewness, error = third / variance**1.5, math.sqrt(6 / total)
    dispersed = abs(variance / mean - 1) < POISSON_ERRORS * math.sqrt(2 / total)
    return dispersed and CLEAR_SKEWNESS * error < skewness < 1 / math.sqrt(mean) + POISSON_ERRORS * error


def are_whole(sketch: Sketch, step: float) -> bool:
    """Whether the data are whole numbers, none of them negative."""
    return bool(math.isclose(step, 1) and sketch.values[0] >= 0 and sketch.values[sketch.ties.argmax()] % 1 == 0)


def point_masses(sketch: Sketch, step: float, periodic: bool) -> tuple[Indices, Array]:
    """Which values are atoms, and how much of the count of each is the rounded background that lies under it."""
    ties, total = sketch.ties, float(sketch.counts.sum())
    ends = np.zeros(len(ties), bool)
    ends[[0, -1]] = not periodic
    tied, isolated = ties > 1 + 1e-9, np.zeros(len(ties), bool)
    if step:
        background, usual, isolated = _background(sketch, step)
        ends |= isolated
        # On a sparse grid a value is seen only if it occurs, so its first copy is no evidence.
        sparse, extra = background < 1, np.maximum(ties - 1, background)
        surprise = np.where(sparse, extra * np.log(extra / background) - extra + background, deviance(ties, background))
        spikes = tied & (ties >= RATIO_AT_END * background)
        clear = spikes & (surprise > SURPRISE + np.where(ends, 0, math.log(len(ties))))
        clear &= ends | (ties >= np.maximum(RATIO_INSIDE * background, TOWERING * usual))
    else:
        background, spikes, clear = np.zeros(len(ties)), tied, tied
    found = np.flatnonzero(clear & (ties >= np.where(ends, LEAST_AT_END, LEAST_INSIDE)))
    # Inside a grid, a spike among others is more likely a heap however few they are.
    doubted = (_is_crowd(sketch, spikes, step) | (bool(step) & ~ends)) & ~isolated
    gaps = np.diff(sketch.values)
    if step and len(gaps) > 2 * NEIGHBOURS and np.median(gaps) < 1.5 * step:
        # A heap would draw on the values beside it, so a heavy end with none beside it is no heap.
        doubted[[0, -1]] &= (ties[[0, -1]] < HEAVY_END * total) | (gaps[[0, -1]] < NEIGHBOURS * step) | periodic
    found = found[~doubted[found] | ends[found] | (ties[found] >= TOWERING_SHARE * total)]
    found = np.array(
        [j for j in found.tolist() if not doubted[j] or _towers(j, ties, spikes & ~isolated, ends[j])], np.intp
    )
    return found, np.where(ends, 0, background)[found]


def _background(sketch: Sketch, step: float) -> tuple[Array, Array, Mask]:
    """For each value on a grid: the count that its neighbours would give it, the usual count of those that occur, and
    whether it is far from all but a few others.
    """
    places, gaps = (sketch.values - sketch.values[0]) / step, np.diff(sketch.values) / step
    runs = np.append(0, np.cumsum(gaps > 1.5))
    joined = (gaps < 1.5) & (np.bincount(runs)[runs[1:]] > CODES)
    adjacent = np.maximum(np.append(0, joined * sketch.ties[:-1]), np.append(joined * sketch.ties[1:], 0))

    # Where the grid is sparse: the usual count of the nearest values, times the share of the grid that they fill.
    width = min(2 * NEIGHBOURS + 1, len(places))
    window = np.clip(np.arange(len(places)) - NEIGHBOURS, 0, len(places) - width)[:, None] + np.arange(width)
    usual = np.median(sketch.counts[window], axis=1)
    around = usual * (width - 1) / np.maximum(places[window[:, -1]] - places[window[:, 0]], 1)

    clusters = np.append(0, np.cumsum(gaps > np.ptp(np.quantile(places, [0.25, 0.75])) + FINE_ROUNDING))
    isolated = np.bincount(clusters)[clusters] <= CODES
    # At the foot of a slope the nearest values are far more common than the adjacent one, and say little.
    return np.where(adjacent > 0, np.clip(around, adjacent, 3 * adjacent), around), usual, isolated


def _is_crowd(sketch: Sketch, spikes: Mask, step: float) -> bool:
    """Whether the spikes are too many or too evenly spaced to be atoms. Among exact values, large ones may be more."""
    gaps = np.diff(sketch.values[spikes])
    even = len(gaps) >= 4 and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.01) > 0.6 and not spikes[[0, -1]].all()
    most = SCATTERED if not step and np.all(sketch.ties[spikes] >= LEAST_INSIDE) else MOST_ATOMS
    if np.count_nonzero(sketch.ties[spikes] < LEAST_INSIDE) > 2:  # more small ties than there are ends
        return True
    return bool(even or spikes.sum() > min(most, max(len(spikes) / 2, 2)))


def _towers(j: int, ties: Array, spikes: Mask, at_end: bool) -> bool:
    """Over all but one of the nearest other spikes; and unless it is at an end, over all but a few anywhere."""
    others = np.flatnonzero(spikes & (np.arange(len(ties)) != j))
    if len(others) < 2:
        return True
    nearest = others[np.argsort(np.abs(others - j), kind="stable")[:NEIGHBOURS]]
    local, usual = np.sort(ties[nearest])[-2], np.sort(ties[others])[-min(CODES, (len(others) + 1) // 2)]
    return bool(ties[j] - 1 >= (TOWERING_AT_END * (local - 1) if at_end else TOWERING * (max(local, usual) - 1)))
