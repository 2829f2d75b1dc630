"""Builds the model behind `density`. Whatever the caller left open, the data decide."""

import functools
from collections.abc import Iterator

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.types import Array
from fastlap.bases import Basis, BSpline, Cosine, Fourier, Tensor
from fastlap.bases.axes import Axis
from fastlap.bases.rules import gauss
from fastlap.densities.data.column import Column
from fastlap.densities.data.graded import stand_ins
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.placement import Rounding
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.selection.censored_maps import candidate_maps
from fastlap.densities.selection.maps import axes_for_column
from fastlap.densities.selection.smoothness.averaging import AveragedModel
from fastlap.densities.selection.smoothness.evidence import FittedFamily, most_probable, total_evidence
from fastlap.densities.selection.smoothness.penalties import fit_given_basis
from fastlap.densities.selection.splines.knots import FINEST_BINS
from fastlap.densities.selection.splines.search import SplineSearch
from fastlap.densities.selection.tensors.principal_axes import candidate_spaces
from fastlap.densities.selection.tensors.reduction import on_informed_combinations, tightened_where_empty
from fastlap.densities.selection.tensors.search import TensorSearch, best_axis
from fastlap.priors import Prior, Sobolev, Truncation

# With a prior but no basis: the intervals or functions per axis, by the number of columns. They keep the coefficients
# to a few hundred, and leave the smoothing to the prior.
SIZE_FOR_PRIOR = {1: 32, 2: 10, 3: 5}
# A rounded value in a joint density is spread over this many Gauss points, which are exact up to degree five.
POINTS_PER_INTERVAL = 3


def choose_model(column: Column, basis: Basis | None, prior: Prior | None, threads: int) -> LogDensity:
    """The model of one column."""
    observations, ties, censored = column.observations, column.ties, column.censored
    if prior is not None:
        if basis is None:
            plainest_axis = next(iter(candidate_maps(column)))
            basis = _basis_for_prior(prior, plainest_axis, SIZE_FOR_PRIOR[1])
        likelihood = Likelihood.of(observations, prior.restrict(basis), ties.rounding, censored)
        return LogDensity.from_likelihood(likelihood, prior)

    if basis is not None:
        fits = fit_given_basis(Likelihood.of(observations, basis, ties.rounding, censored).raised_to(1 / ties.repeats))
    else:
        fits = _fits_on_best_map(column, threads)
    return AveragedModel.of(fits, ties.repeats).as_log_density()


def _fits_on_best_map(column: Column, threads: int) -> list[FittedFamily]:
    """The map with the most evidence, of those whose evidence can be believed if there are any."""
    scored = []
    maps = candidate_maps(column)
    for (axis, log_odds), sample in zip(maps.items(), stand_ins(column, maps, FINEST_BINS), strict=True):
        search = SplineSearch(column, sample, axis, threads)
        if fits := search.run():
            scored.append((total_evidence(fits) + log_odds, search, fits))
    scored.sort(key=lambda entry: -entry[0])
    if len(scored) > 1:
        for _, search, fits in scored:
            if search.is_resolved(most_probable(fits)):
                return fits
    return scored[0][2] if scored else []


def choose_joint_model(rows: Sample, columns: list[Column], basis: Basis | None, prior: Prior | None) -> LogDensity:
    """The model of several columns together."""
    steps = np.array([column.ties.rounding.resolution or 0 for column in columns])
    supports = np.array([column.support for column in columns])
    sample = rows.staged(functools.partial(_spread_over_intervals, steps, supports))
    repeats = min(column.ties.repeats for column in columns)

    if prior is not None:
        if basis is None:
            size = SIZE_FOR_PRIOR[len(columns)]
            basis = Tensor(*(_basis_for_prior(prior, axis, size) for axis in _best_axes(columns, repeats)))
        return LogDensity.from_likelihood(Likelihood.of(sample, prior.restrict(basis), Rounding()), prior)
    if basis is not None:
        fits = fit_given_basis(Likelihood.of(sample, basis, Rounding()).raised_to(1 / repeats))
        return AveragedModel.of(fits, repeats).as_log_density()

    spaces = candidate_spaces(sample, columns, _best_axes(columns, repeats), repeats)
    searches = (TensorSearch(sample, space, finest_details, repeats) for space, finest_details in spaces)
    best = max(searches, key=lambda search: total_evidence(search.fits))
    best.grow()
    fits = [on_informed_combinations(fit) for fit in best.fits]
    return tightened_where_empty(AveragedModel.of(fits, repeats)).as_log_density()


def _best_axes(columns: list[Column], repeats: float) -> list[Axis]:
    return [best_axis(axes_for_column(one), one.observations, one.finest_detail, repeats) for one in columns]


def _basis_for_prior(prior: Prior, axis: Axis, size: int) -> Basis:
    """Sobolev and Truncation mean something only for functions in order of frequency."""
    if isinstance(prior, Truncation):
        size = prior.m
    if isinstance(prior, Sobolev | Truncation):
        return Fourier(size, axis) if axis.periodic else Cosine(size, axis)
    return Fourier(size // 2, axis) if axis.periodic else BSpline(size + 3, axis)


def _spread_over_intervals(
    steps: Array, supports: Array, x: Array, weights: Array | None
) -> Iterator[tuple[Array, Array | None]]:
    """Replace each row by the nodes of a Gauss rule over its rounding intervals. A step of zero needs one node."""
    rules = [gauss(POINTS_PER_INTERVAL if step else 1) for step in steps]
    nodes = grid([points for points, _ in rules])
    shares = grid([masses for _, masses in rules]).prod(axis=1)
    low = np.clip(x - steps / 2, *supports.T)
    high = np.clip(x + steps / 2, *supports.T)
    if weights is None:
        weights = np.ones(len(x))
    for node, share in zip(nodes, shares, strict=True):
        yield low + node * (high - low), share * weights
