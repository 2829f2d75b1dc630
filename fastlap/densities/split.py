"""Splits a column into its atoms and the rest, which has a density.

Throughout, `step` is that of the grid which the data lie on, or zero.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastlap._util.censoring import NOT_AN_EVENT_INDICATOR
from fastlap._util.types import Array, Indices
from fastlap.bases import Basis
from fastlap.bases.axes import Axis, PeriodicAxis
from fastlap.densities.data.censored import Censored
from fastlap.densities.data.discreteness import (
    TOP_RATING,
    are_counts,
    are_poisson,
    are_whole,
    is_discrete,
    may_count_from_zero,
)
from fastlap.densities.data.grids import ADJACENT, greater_neighbour
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.options import Options
from fastlap.densities.data.point_masses import (
    LEAST_COPIES_INSIDE,
    RATIO_INSIDE,
    FoundAtoms,
    find_point_masses,
    step_without_atoms,
)
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.ties import WITHIN_INTERVAL
from fastlap.densities.results.atomic.atoms import Atoms, wrap_into_period
from fastlap.densities.selection.maps import CLOSE_TO_BOUND
from fastlap.priors import Prior

# The most values that a discrete fit lists. Its 2000 draws then take 64 MB.
MOST_VALUES = 4000
# With more values, only those with this share are atoms, which makes 500 at most. The long tail gets a density.
COMMON_SHARE = 0.002
# With a given resolution, basis or prior, this many values or fewer leave too little to tell an atom from a peak.
TOO_FEW_VALUES = 8

# Whole numbers get a bound at zero if this quantile is close to it. The minimum would let one stray value decide.
LOWER_TAIL = 0.02
# A bound within this share of a step of a value is on that value, but for rounding error.
ON_VALUE = 0.01
# Where censored observations may lie, a point mass with less than this share of the exact ones is smoothed over.
SMOOTHED_SHARE = 0.05


class Split(NamedTuple):
    """The `atoms`, if there are any; and unless the data are discrete, the `rest` with its sketch and options."""

    atoms: Atoms | None
    rest: Observations | None
    sketch: Sketch
    options: Options


def split(observations: Observations, options: Options, basis: Basis | None, prior: Prior | None) -> Split:
    """Set the atoms apart. A given `basis` or `prior`, like a resolution, says that the data are not discrete."""
    axis = Axis(*options.support)
    if options.period:
        axis = PeriodicAxis(*options.reported_period(observations))
        options = options._replace(bounds=axis.bounds)
        if observations.low < axis.low or observations.high >= axis.high:
            observations = observations.mapped(functools.partial(wrap_into_period, axis), observations.name)
    sketch = Sketch.of(observations)
    given_model = basis is not None or prior is not None
    if options.resolution == "discrete":
        _require_listable(observations.name, sketch, given_model)
    elif sketch.ties.max() <= 1 or len(sketch.values) == 1:
        return Split(None, observations, sketch, options)

    step = step_without_atoms(sketch)
    found, background = _find_atoms(sketch, step, options, given_model)
    may_move_bounds = basis is None and not options.period
    if may_move_bounds and not options.given_step and _reach_zero(sketch, step):
        axis = _not_below_zero(axis)
        options = options._replace(bounds=axis.bounds)
    if not len(found):
        return Split(None, observations, sketch, options)

    background_shares = background / sketch.ties[found]
    parts = None if len(found) == len(sketch.values) else _rest(observations, sketch, found, background_shares)
    if parts is None or (parts[0].total < 2 and _is_listable(sketch)):
        every_value = np.arange(len(sketch.values))
        return Split(_weighed_atoms(observations, sketch, every_value, 1, axis, step), None, sketch, options)

    rest, rest_sketch = parts
    if may_move_bounds:
        axis = _bounded_by_atoms(sketch, found, axis)
        margin = (options.given_step or step) / 2 if options.resolution else 0
        options = options._replace(bounds=_bounds_of_rest(rest, sketch.values[found], axis, margin))
    atoms = _weighed_atoms(observations, sketch, found, 1 - background_shares, axis, step)
    return Split(atoms, rest, rest_sketch, options)


def split_censored(
    exact: Observations, censored: Censored, options: Options, basis: Basis | None
) -> tuple[Split, Censored]:
    """Set the atoms of censored data apart. Such data are never discrete, and all that is censored goes with the rest.

    That is right only for an atom that no censored observation could be, such as a zero among right-censored times.
    """
    sketch, axis = Sketch.of(exact), Axis(*options.support)
    if sketch.ties.max() <= 1:
        return Split(None, exact, sketch, options), censored
    step = step_without_atoms(sketch)
    limits = np.append(censored.left.values, censored.right.values)
    may_reach_zero = basis is None and not options.given_step and limits.min() >= 0
    if may_reach_zero and np.all(censored.left.values > 0) and _reach_zero(sketch, step):
        axis = _not_below_zero(axis)
        options = options._replace(bounds=axis.bounds)

    found, background = _atoms_among_intervals(sketch, step, periodic=False)
    values = sketch.values[found]
    in_reach = values < censored.left.values.max(initial=-np.inf)
    in_reach |= values > censored.right.values.min(initial=np.inf)
    _refuse_large_atoms(sketch, found[in_reach], censored)
    found, background = found[~in_reach], background[~in_reach]
    if not len(found):
        return Split(None, exact, sketch, options), censored

    background_shares = background / sketch.ties[found]
    rest, rest_sketch = _rest(exact, sketch, found, background_shares)
    if basis is None:
        bounded = _bounded_by_atoms(sketch, found, axis)
        low, high = np.where(np.isinf(censored.horizons), bounded.bounds, axis.bounds).tolist()
        axis = Axis(min(low, limits.min()), max(high, limits.max()))
        options = options._replace(bounds=axis.bounds)
    atoms = _weighed_atoms(exact, sketch, found, 1 - background_shares, axis, step)
    rescaled = censored.scaled(rest.total / atoms.weights[-1])  # as sampling weights are, for the rest alone
    is_sampled = exact.weighting.kind == "sampling"
    atoms.weights[-1] += censored.total
    atoms.squares[-1] += censored.left.squares.sum() + censored.right.squares.sum() if is_sampled else censored.total
    return Split(atoms, rest, rest_sketch, options), rescaled


def _rest(
    observations: Observations, sketch: Sketch, found: Indices, kept_shares: Array
) -> tuple[Observations, Sketch]:
    """The data less their atoms, each of which leaves a share behind, and their sketch."""
    known = sketch.without(found, kept_shares)
    if known is None:
        rest = observations.without(sketch.values[found], kept_shares)
        return rest, Sketch.of(rest)
    ends = (known.values[0], known.values[-1])
    return observations.without(sketch.values[found], kept_shares, ends, known.total), known


def _refuse_large_atoms(sketch: Sketch, found: Indices, censored: Censored) -> None:
    """These atoms may hide censored observations. Small ones are smoothed over."""
    if not len(found):
        return
    worst = found[sketch.ties[found].argmax()]
    if sketch.ties[worst] >= max(LEAST_COPIES_INSIDE, SMOOTHED_SHARE * sketch.total):
        hint = f" {NOT_AN_EVENT_INDICATOR}." if censored.right.total else ""
        raise ValueError(
            f"x has a point mass where censored rows may lie too: {sketch.ties[worst] / sketch.total:.0%} of its exact "
            f"values are {sketch.values[worst]:.10g}. If that is a limit, such as the end of a study, mark those rows "
            f"in censored.{hint} If they were rounded to it, spread them over their interval."
        )


def _find_atoms(sketch: Sketch, step: float, options: Options, given_model: bool) -> FoundAtoms:
    """The point masses; but of discrete data every value, or if those are too many to list, the common ones."""
    periodic = bool(options.period)
    if options.resolution != "discrete":
        if given_model or options.given_step or _are_bin_midpoints(sketch, step, options.support):
            return _atoms_among_intervals(sketch, step, periodic)
        if not is_discrete(sketch, step):
            found = find_point_masses(sketch, step, periodic)
            if not _is_rest_discrete(sketch, found.indices, step, periodic):
                return found
    least_count = 0 if _is_listable(sketch) else COMMON_SHARE * sketch.total
    return FoundAtoms.whole(np.flatnonzero(sketch.ties >= least_count))


def _atoms_among_intervals(sketch: Sketch, step: float, periodic: bool) -> FoundAtoms:
    """The point masses of data that are known to be rounded.

    The shape within an end interval may make it heavy, so an end must pass the same test as a value inside.
    """
    if len(sketch.values) <= TOO_FEW_VALUES:
        return FoundAtoms.whole(np.empty(0, np.intp))
    found, background = find_point_masses(sketch, step, periodic)
    beside = greater_neighbour(sketch.ties, np.diff(sketch.values) < ADJACENT * step)
    clear = sketch.ties[found] > RATIO_INSIDE * beside[found]
    return FoundAtoms(found[clear], background[clear])


def _is_rest_discrete(sketch: Sketch, found: Indices, step: float, periodic: bool) -> bool:
    """Whether the data without these atoms are discrete. Counts start from an atom at an end, or from zero."""
    rest = Sketch(*(np.delete(field, found) for field in sketch))
    if len(rest.values) < 2 or rest.total < 2 or is_discrete(rest, step):
        return True
    if not step or (periodic and len(rest.values) > TOP_RATING):
        return False
    if are_whole(rest, step) and are_poisson(rest):
        return True
    origins = np.intersect1d(sketch.values[found], sketch.values[[0, -1]]).tolist()
    if may_count_from_zero(rest, step):
        origins.append(0.0)
    return any(are_counts(rest, step, origin) for origin in origins)


def _weighed_atoms(
    observations: Observations, sketch: Sketch, found: Indices, shares: Array | float, axis: Axis, step: float
) -> Atoms:
    """The atoms that hold these `shares` of the weight at some values of the sketch."""
    values = _without_minus_zero(sketch.values[found])
    # Each of these has a row for the sums of the weights, and one for the sums of their squares.
    if observations.weighting.kind == "sampling":
        around = observations.weights_around(values)
        sums = shares * around[:, 1::2]
        totals = around.sum(axis=1)
    else:
        sums = np.tile(shares * sketch.ties[found], (2, 1))
        totals = np.full(2, observations.total)
    if len(found) < len(sketch.values):
        sums = np.column_stack([sums, totals - sums.sum(axis=1)])  # the continuous part comes last
    elif not axis.periodic and are_whole(sketch, step):
        axis = _not_below_zero(axis)
    return Atoms(values, sums[0], sums[1], axis.bounds, axis.periodic, step)


def _bounded_by_atoms(sketch: Sketch, found: Indices, axis: Axis) -> Axis:
    """An atom at an end of the data is a floor or a ceiling, as with zeros among amounts or with top-coding."""
    least, greatest = _without_minus_zero(sketch.values[[0, -1]])
    low = least if found[0] == 0 else axis.low
    high = greatest if found[-1] == len(sketch.values) - 1 else axis.high
    return Axis(float(low), float(high))


def _bounds_of_rest(rest: Observations, atoms: Array, axis: Axis, margin: float) -> tuple[float, float]:
    """Bounds that leave out any atoms beyond the rest, and the `margin` of their rounding intervals, now empty."""
    low = np.max(atoms[atoms < rest.low] + margin, initial=axis.low)
    high = np.min(atoms[atoms > rest.high] - margin, initial=axis.high)
    return float(min(low, rest.low)), float(max(high, rest.high))


def _not_below_zero(axis: Axis) -> Axis:
    return Axis(max(axis.low, 0.0), axis.high)


def _without_minus_zero(values: Array) -> Array:
    return values + 0.0  # in floating point, -0.0 + 0.0 is 0.0


def _reach_zero(sketch: Sketch, step: float) -> bool:
    """Whether these are whole numbers whose lower tail would otherwise run on below zero."""
    below = sketch.counts.cumsum()
    tail, median = sketch.values[np.searchsorted(below, [LOWER_TAIL * below[-1], below[-1] / 2])]
    return are_whole(sketch, step) and bool(tail <= CLOSE_TO_BOUND * median)


def _are_bin_midpoints(sketch: Sketch, step: float, bounds: tuple[float, float]) -> bool:
    """Whether the values are not counts, and a bound lies within the interval of the first or the last."""
    distances = np.abs(sketch.values[[0, -1]] - bounds)
    within_interval = (distances > ON_VALUE * step) & (distances < WITHIN_INTERVAL * step)
    return not are_whole(sketch, step) and bool(within_interval.any())


def _is_listable(sketch: Sketch) -> bool:
    return len(sketch.values) <= MOST_VALUES and not sketch.hidden.any()


def _require_listable(name: str, sketch: Sketch, given_model: bool) -> None:
    if given_model:
        raise ValueError("resolution='discrete' fits no curve, so it takes no basis or prior. Leave those out.")
    if not _is_listable(sketch):
        raise ValueError(
            f"resolution='discrete' is given, but {name} has too many distinct values to list: the limit is "
            f"{MOST_VALUES}. Round it, or leave resolution out."
        )
