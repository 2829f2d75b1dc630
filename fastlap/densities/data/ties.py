"""Why values are tied: rounding, heaping, or rows that were repeated."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.data.grids import ADJACENT, FINE_ROUNDING, gaps_around, is_uneven_grid, rounding_step
from fastlap.densities.data.heaps import SINGLE_QUANTILE, heaps_among_exact, heaps_on_grid, remove_irregular_heaps
from fastlap.densities.data.placement import Heaps, Intervals, Rounding
from fastlap.densities.data.sketch import Sketch

# A given resolution is the step of the data's own grid if they agree to this share, as 0.3333 and a third do.
SAME_STEP = 1e-3
# Heaps narrower than this share of the densest half are ignored. Single precision makes such ties.
FINEST_HEAP = 1e-3
# With more repeats than this, a value that stands out is put down to its weight and not to heaping.
UNEVEN_WEIGHTS = 1.5
# Chance does not give nearly every value this many copies on a grid that is half empty, so those rows were repeated.
REPEATED_COPIES = 5
# The smoothness of constant data is chosen as if they had at most this many: more only steepen the walls around them.
MOST_IF_CONSTANT = 1e6

# A step is crowded if it holds more than this many observations, since a small sample has a large share in any step.
LEAST_CROWDED_COUNT = 20
# A count this many times the next is a point mass or a heap, and says nothing of the counts around it.
OUTLYING_COUNT_RATIO = 10
# The usual counts are this share of them. If they are within the first factor of the least, as when all rows were
# repeated alike, then counts beyond the second factor are heaps. That is `OUTLYING_COUNT_RATIO` times the first.
USUAL_SHARE = 0.9
EVEN_COUNT_RATIO = 2
HEAP_AMONG_EVEN_RATIO = EVEN_COUNT_RATIO * OUTLYING_COUNT_RATIO

# Data pile up on an extreme value if it has clearly this many times its neighbour's count, which a tail never does,
# and at least this many observations.
PILE_RATIO = 2
LEAST_PILE = 10
# A bound lies within a value's interval if it is this many steps away or less: a half, and some rounding error.
WITHIN_INTERVAL = 0.51

# A map may magnify no feature narrower than this many steps, or the curve would fit the grid. Data that are taken as
# points need far more room than those whose intervals are in the likelihood.
LEAST_STEPS_IF_ROUNDED = 2
LEAST_STEPS_IF_EXACT = 25


class Ties(NamedTuple):
    """What the ties of a column mean.

    Attributes
    ----------
    rounding
        The intervals that values stand for in the likelihood.
    step
        That of the grid which the data lie on, or zero, whether or not `rounding` makes intervals of it.
    repeats
        If nothing else explains the ties, each distinct observation is taken to have been repeated this many times.
    """

    rounding: Rounding
    step: float = 0.0
    repeats: float = 1.0

    @classmethod
    def of(cls, sketch: Sketch, resolution: float | str | None) -> "Ties":
        """Explain the ties in a sketch, given the user's `resolution`."""
        given = resolution if isinstance(resolution, float) else None
        if sketch.ties.max() <= 1 or len(sketch.values) == 1:
            ties = cls(Rounding(given), given or 0.0)
        else:
            ties = _explained(sketch, given, may_be_rounded=resolution is not None)
        total = sketch.total
        is_all_but_constant = total - sketch.ties.max() <= total / MOST_IF_CONSTANT
        if total > MOST_IF_CONSTANT and is_all_but_constant:
            return ties._replace(repeats=total / MOST_IF_CONSTANT)
        return ties

    def reweighted(self, rows: Sketch, weighted: Sketch) -> "Ties":
        """These ties, which were found among unweighted `rows`, with the weights that the same values have."""

        def weighted_counts(values: Array, counts: Array) -> Array:
            index = np.searchsorted(rows.values, values)
            return counts * weighted.ties[index] / rows.ties[index]

        resolution, heaps, steps = self.rounding
        heaps = heaps._replace(counts=weighted_counts(heaps.values, heaps.counts))
        steps = steps._replace(counts=weighted_counts(steps.values, steps.counts))
        return self._replace(rounding=Rounding(resolution, heaps, steps))

    def piles(self, sketch: Sketch, bounds: tuple[float, float]) -> list[float]:
        """The extreme values on which rounded data pile up, unless a bound says where in that interval they end.

        The data leave the shape within an interval free, and the curve would go on rising to its outer end.
        """
        step = self.rounding.resolution
        if not step or len(sketch.values) < 2:
            return []
        found = []
        for end, bound in zip((0, -1), bounds, strict=True):
            distances = np.abs(sketch.values - sketch.values[end]) / step
            own = sketch.ties[end]
            beside = sketch.counts[(distances > 0) & (distances < ADJACENT)].sum()
            poisson_sd = math.sqrt(own + PILE_RATIO**2 * beside)
            is_pile = own - PILE_RATIO * beside > poisson_sd and own >= LEAST_PILE
            if is_pile and abs(bound - sketch.values[end]) > WITHIN_INTERVAL * step:
                found.append(float(sketch.values[end]))
        return found

    def unheaped(self, sketch: Sketch) -> Array:
        """The sketch's ties, less those that were rounded more coarsely."""
        heaps = self.rounding.heaps
        return sketch.ties - np.bincount(np.searchsorted(sketch.values, heaps.values), heaps.counts, len(sketch.ties))

    def coarsest_step(self, count: float) -> float:
        """The greatest width such that more than `count` observations were rounded at least so coarsely."""
        heaps = self.rounding.heaps
        order = np.argsort(-heaps.widths)
        return float(heaps.widths[order][heaps.counts[order].cumsum() > count].max(initial=self.step))

    @property
    def least_scale(self) -> float:
        """The narrowest feature that a map may magnify."""
        steps = LEAST_STEPS_IF_ROUNDED if self.rounding.resolution else LEAST_STEPS_IF_EXACT
        widths = self.rounding.heaps.widths
        return max(self.step * steps, widths.min() if len(widths) else 0)


def _explained(sketch: Sketch, given: float | None, may_be_rounded: bool) -> Ties:
    """Try in turn: a given resolution, a grid of changing step, repeated rows on a grid, an even grid, and no grid."""
    step = rounding_step(sketch)
    if given and not math.isclose(step, given, rel_tol=SAME_STEP):
        return Ties(Rounding(given), given)
    low, high = sketch.densest_half()
    finest_heap = FINEST_HEAP * (high - low)

    if not given and is_uneven_grid(sketch, step):
        return Ties(_uneven_rounding(sketch, finest_heap) if may_be_rounded else Rounding())
    if step and not given and _are_rows_repeated(sketch, step, low, high):
        return Ties(Rounding(), repeats=_mean_repeats(sketch.ties))
    if step:
        if not may_be_rounded:
            return Ties(Rounding(), step)
        is_coarse = high - low < FINE_ROUNDING * step or _has_crowded_step(sketch)
        resolution = given or (step if is_coarse else None)
        _, _, heaps = heaps_on_grid(sketch, step)
        return Ties(Rounding(resolution, _joined(heaps, finest_heap)), step)

    repeats = _mean_repeats(sketch.ties)
    if not may_be_rounded:
        return Ties(Rounding(), repeats=repeats)
    heaps = heaps_among_exact(sketch)
    if heaps:
        return Ties(Rounding(None, _joined(heaps, finest_heap)))
    if repeats < UNEVEN_WEIGHTS:
        heaps = remove_irregular_heaps(sketch.values, sketch.ties.copy())
    return Ties(Rounding(None, _joined(heaps, finest_heap)), repeats=repeats)


def _uneven_rounding(sketch: Sketch, finest_heap: float) -> Rounding:
    """On a grid of changing step, each tied value reaches halfway to its neighbours."""
    counts = sketch.ties.copy()
    heaps = _joined(remove_irregular_heaps(sketch.values, counts), finest_heap)
    tied = counts >= 2
    below, above = gaps_around(sketch.values, counts)[:, tied] / 2
    return Rounding(None, heaps, Intervals(sketch.values[tied], counts[tied], below, above))


def _are_rows_repeated(sketch: Sketch, step: float, low: float, high: float) -> bool:
    """Whether nearly every value is tied although the grid is mostly empty from `low` to `high`."""
    occupied = np.count_nonzero((low <= sketch.values) & (sketch.values <= high))
    return bool(occupied < (high - low) / step / 2 and np.quantile(sketch.ties, SINGLE_QUANTILE) >= REPEATED_COPIES)


def _has_crowded_step(sketch: Sketch) -> bool:
    """Whether a narrow peak or a pole, and not a point mass, puts much of the data in one step."""
    top = int(sketch.ties.argmax())
    beside = np.pad(sketch.ties, 1)[[top, top + 2]].max()
    crowded = max(sketch.total / FINE_ROUNDING, LEAST_CROWDED_COUNT)
    return bool(crowded < sketch.ties[top] < OUTLYING_COUNT_RATIO * beside)


def _mean_repeats(ties: Array) -> float:
    """The mean multiplicity of an observation. Heaps among single values, and point masses, are left out."""
    ordered = np.sort(ties)
    if np.quantile(ordered, USUAL_SHARE, method="lower") <= EVEN_COUNT_RATIO * ordered[0]:
        usual = ordered[ordered <= HEAP_AMONG_EVEN_RATIO * ordered[0]]
    else:
        leaps = np.flatnonzero(ordered[1:] >= OUTLYING_COUNT_RATIO * ordered[:-1])
        last_usual = leaps[leaps >= USUAL_SHARE * len(ties) - 1].min(initial=len(ties))
        usual = ordered[: last_usual + 1]
    return max(float(usual @ usual / usual.sum()), 1.0)


def _joined(groups: list[Heaps], finest: float) -> Heaps:
    """All these heaps in one record, without those that are empty or narrower than `finest`."""
    if not groups:
        return Heaps()
    values, counts, widths = (np.concatenate(field) for field in zip(*groups, strict=True))
    kept = (widths > finest) & (counts > 0)
    return Heaps(values[kept], counts[kept], widths[kept])
