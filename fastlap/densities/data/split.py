"""Splits a column into its atoms and the rest, which has a density."""

import functools
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.bases import Basis
from fastlap.bases.axes import Axis, PeriodicAxis
from fastlap.densities.data.column import Options
from fastlap.densities.data.discreteness import (
    RATIO_INSIDE,
    TOP_RATING,
    are_counts,
    are_poisson,
    are_whole,
    grid_of,
    is_discrete,
    may_count_from_zero,
    point_masses,
)
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.results.atomic.atoms import Atoms, wrap_into_period
from fastlap.densities.selection.maps import CLOSE
from fastlap.priors import Prior

MOST_VALUES = 4000  # of a discrete fit, whose 2000 draws then take 64 MB
COMMON = 0.002  # with more values, only those with this share are atoms, and the long tail gets a density
LOWER_TAIL = 0.02  # whole numbers reach zero if this quantile is close to it, beside their median
LEAST_LEVELS = 8  # with a given resolution, basis or prior, fewer values leave too little to tell an atom from a peak


class Split(NamedTuple):
    """The `atoms`, if there are any; and unless the data are discrete, the `rest` with its sketch and options."""

    atoms: Atoms | None
    rest: Observations | None
    sketch: Sketch
    options: Options


def split(observations: Observations, options: Options, basis: Basis | None, prior: Prior | None) -> Split:
    """A given `basis` or `prior`, like a resolution, says that the data are not discrete."""
    axis = PeriodicAxis(*options.turn(observations)) if options.period else Axis(*options.support)
    if options.period:
        options = options._replace(bounds=axis.bounds)
        if observations.low < axis.low or observations.high >= axis.high:
            observations = observations.mapped(functools.partial(wrap_into_period, axis), observations.name)
    sketch, given_model = Sketch.of(observations), basis is not None or prior is not None
    if options.resolution == "discrete":
        _require_listable(observations.name, sketch, given_model)
    elif sketch.ties.max() <= 1 or len(sketch.values) == 1:
        return Split(None, observations, sketch, options)

    step, free_bounds = grid_of(sketch), basis is None and not options.period
    rounded_to = options.resolution if isinstance(options.resolution, float) else 0.0
    background: Array
    if options.resolution == "discrete":
        found, background = np.arange(len(sketch.values)), np.zeros(len(sketch.values))
    elif given_model or rounded_to or _ends_within_a_bin(sketch, step, options.support):
        found, background = _atoms_among_intervals(sketch, step, axis.periodic)
    else:
        found, background = _atoms_by_shape(sketch, step, axis.periodic)
    if free_bounds and not rounded_to and _reach_zero(sketch, step):
        axis = Axis(max(axis.low, 0.0), axis.high)
        options = options._replace(bounds=axis.bounds)
    if not len(found):
        return Split(None, observations, sketch, options)

    kept = background / sketch.ties[found]
    rest = None if len(found) == len(sketch.values) else observations.without(sketch.values[found], kept)
    if rest is None or (rest.total < 2 and _is_listable(sketch)):
        return Split(_atoms(observations, sketch, np.arange(len(sketch.values)), 1, axis, step), None, sketch, options)
    if free_bounds:
        axis = _bounded_by_atoms(sketch, found, axis)
        margin = (rounded_to or step) / 2 if options.resolution else 0
        options = options._replace(bounds=_bounds_of_rest(rest, sketch.values[found], axis, margin))
    return Split(_atoms(observations, sketch, found, 1 - kept, axis, step), rest, Sketch.of(rest), options)


def _atoms_by_shape(sketch: Sketch, step: float, periodic: bool) -> tuple[Indices, Array]:
    """As `point_masses`; but of discrete data every value, or if those are too many to list, the common ones."""
    if not is_discrete(sketch, step):
        found, background = point_masses(sketch, step, periodic)
        if not _is_rest_discrete(sketch, found, step, periodic):
            return found, background
    found = np.flatnonzero(sketch.ties >= (0 if _is_listable(sketch) else COMMON * sketch.counts.sum()))
    return found, np.zeros(len(found))


def _atoms_among_intervals(sketch: Sketch, step: float, periodic: bool) -> tuple[Indices, Array]:
    """As `point_masses`, for data that are known to be rounded. The shape within an end interval may make it heavy."""
    if len(sketch.values) <= LEAST_LEVELS:
        return np.empty(0, np.intp), np.empty(0)
    found, background = point_masses(sketch, step, periodic)
    clear = sketch.ties[found] > RATIO_INSIDE * _beside(sketch, found, step)
    return found[clear], background[clear]


def _is_rest_discrete(sketch: Sketch, found: Indices, step: float, periodic: bool) -> bool:
    """Without the atoms. Counts start from an atom at an end of the data, or from zero."""
    rest = Sketch(*(np.delete(field, found) for field in sketch))
    if len(rest.values) < 2 or rest.counts.sum() < 2 or is_discrete(rest, step):
        return True
    if not step or (periodic and len(rest.values) > TOP_RATING):
        return False
    if are_whole(rest, step) and are_poisson(rest):
        return True
    origins = [*np.intersect1d(sketch.values[found], sketch.values[[0, -1]]), *[0.0] * may_count_from_zero(rest, step)]
    return any(are_counts(rest, step, origin) for origin in origins)


def _atoms(
    observations: Observations, sketch: Sketch, found: Indices, shares: Array | float, axis: Axis, step: float
) -> Atoms:
    """These `shares` of the weight at some values of the sketch."""
    values = sketch.values[found] + 0.0  # which is never minus zero
    if observations.weighting.kind == "sampling":
        around = observations.weights_around(values)
        own, totals = shares * around[:, 1::2], around.sum(axis=1)
    else:
        own, totals = np.array([shares * sketch.ties[found]] * 2), np.full(2, observations.total)
    if len(found) < len(sketch.values):
        own = np.column_stack([own, totals - own.sum(axis=1)])
    elif not axis.periodic and are_whole(sketch, step):
        axis = Axis(max(axis.low, 0.0), axis.high)
    return Atoms(values, own[0], own[1], axis.bounds, axis.periodic, step)


def _bounded_by_atoms(sketch: Sketch, found: Indices, axis: Axis) -> Axis:
    """An atom at an end of the data is a floor or a ceiling, as with zeros among amounts or with top-coding."""
    low, high = np.where(found[[0, -1]] == [0, len(sketch.values) - 1], sketch.values[[0, -1]] + 0.0, axis.bounds)
    return Axis(float(low), float(high))


def _bounds_of_rest(rest: Observations, atoms: Array, axis: Axis, margin: float) -> tuple[float, float]:
    """Past any atoms that lie beyond it, and past the `margin` of their rounding intervals, which are now empty."""
    low = min(np.max(atoms[atoms < rest.low] + margin, initial=axis.low), rest.low)
    return float(low), float(max(np.min(atoms[atoms > rest.high] - margin, initial=axis.high), rest.high))


def _reach_zero(sketch: Sketch, step: float) -> bool:
    """Whether these are whole numbers whose lower tail would otherwise run on below zero."""
    below = sketch.counts.cumsum()
    tail, median = sketch.values[np.searchsorted(below, [LOWER_TAIL * below[-1], below[-1] / 2])]
    return are_whole(sketch, step) and bool(tail <= CLOSE * median)


def _ends_within_a_bin(sketch: Sketch, step: float, bounds: tuple[float, float]) -> bool:
    """Whether the values are bins' midpoints: they are not counts, and a bound lies within the first or last bin."""
    distances = np.abs(sketch.values[[0, -1]] - bounds)
    return not are_whole(sketch, step) and bool(np.any((distances > 0.01 * step) & (distances < 0.51 * step)))


def _beside(sketch: Sketch, found: Indices, step: float) -> Array:
    """The greater count of the two adjacent points of the grid."""
    joined = np.diff(sketch.values) < 1.5 * step
    return np.maximum(np.append(0, joined * sketch.ties[:-1]), np.append(joined * sketch.ties[1:], 0))[found]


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
