"""Fits a Matern prior on products of waves in one space, and adds waves while the evidence gains by them."""

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.bases import Basis, Fourier, Tensor
from fastlap.bases.axes import Axis
from fastlap.bases.spaces import ProductSpace
from fastlap.bases.waves import Waves
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.placement import Rounding, place
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.evidence import WORTHWHILE_EVIDENCE, FittedFamily, total_evidence
from fastlap.densities.selection.tensors.matern import MaternFamily

# These three go by the number of columns. One column is fitted here only to compare its maps, and never grows.
# The functions per axis at first, which make a few hundred products at most, so that comparing spaces is quick.
FIRST_SIZE = {1: 16, 2: 10, 3: 6}
# The most functions per axis. Their sums are all taken in the one pass over the data, and its time grows with these.
MAX_SIZE = {1: 16, 2: 48, 3: 15}
# A fit that needs more quadrature nodes than this counts as too sharp, since every draw would pay for them.
MAX_NODES = {1: 2**12, 2: 130**2, 3: 52**3}

# An axis grows if the data determine this many coefficients among the products of its two finest functions.
CROWDED_FREEDOM = 0.3
# It grows by at most this factor in a round, which about doubles the products of two axes.
GROWTH = 1.5
# The products number at most this many per observation, within the two limits. The time grows faster than their square.
PRODUCTS_PER_ROW = 0.4
LEAST_PRODUCT_LIMIT = 400
MOST_PRODUCT_LIMIT = 1100

# If the first prior leaves the density too sharp to integrate, its log precisions are raised by each of these in turn.
STIFFENINGS = (0, 3, 6, 9, 12, 20)

# The steepest part of a smooth map is sought at this many places. A rough value will do.
SLOPE_PROBES = 64
# An axis that is a whole number of steps long should get that many functions, in spite of rounding error.
SIZE_MARGIN = 1.001
# This stands in for the finest detail, in u, of data that are not rounded.
NO_DETAIL_LIMIT = 1e-9


class TensorSearch:
    """The search for the number of functions on each axis of one space. The data are read once.

    `fits` holds the fit on the best sizes so far, and is empty if there is no mode. No axis gets more functions than it
    has lengths of its entry of `finest_details`, below which the data say nothing.
    """

    def __init__(self, sample: Sample, space: ProductSpace, finest_details: Array, repeats: float) -> None:
        self._space = space
        self._power = 1 / repeats
        self._limits = _size_limits(space.axes, finest_details)
        self._all_functions = [
            Fourier(size, axis) if axis.periodic else Waves(size, axis)
            for axis, size in zip(space.axes, self._limits, strict=True)
        ]
        largest_basis = self._product(self._factors(self._limits))
        self._placement, sums = place(sample, largest_basis.axis, Rounding(), 1, largest_basis.statistics_on)
        self._sums = _as_table(sums, self._limits)
        self._sizes = np.minimum(FIRST_SIZE[space.dimensions], self._limits)
        self.fits = self._first_fits()

    def grow(self) -> None:
        """Add functions while that gains evidence."""
        while self.fits:
            (fit,) = self.fits
            sizes = self._larger_sizes(fit)
            if (sizes == self._sizes).all():
                return
            start = np.pad(_as_table(fit.mode, self._sizes), [(0, added) for added in sizes - self._sizes])
            likelihood, family = self._model(sizes)
            larger = family.fit(likelihood, fit.theta, _as_vector(start))
            if larger is None or larger.log_evidence < fit.log_evidence + WORTHWHILE_EVIDENCE:
                return
            self._sizes = sizes
            self.fits = [larger]

    def _first_fits(self) -> list[FittedFamily]:
        likelihood, family = self._model(self._sizes)
        for amount in STIFFENINGS:
            fit = family.fit(likelihood, family.stiffened(family.prior_means, amount), np.zeros(likelihood.basis.size))
            if fit is not None:
                return [fit]
        return []

    def _larger_sizes(self, fit: FittedFamily) -> Indices:
        """Give the crowded axes two more functions at a time, the least grown first, while the products allow."""
        assert isinstance(fit.family, MaternFamily)
        finest_freedom = fit.degrees_of_freedom @ (fit.family.indices >= self._sizes - 1)
        wanted = np.where(finest_freedom > CROWDED_FREEDOM, np.minimum(GROWTH * self._sizes, self._limits), self._sizes)
        most_products = np.clip(PRODUCTS_PER_ROW * fit.likelihood.total, LEAST_PRODUCT_LIMIT, MOST_PRODUCT_LIMIT)
        sizes = self._sizes.copy()
        while True:
            growing = np.flatnonzero(sizes + 2 <= wanted)
            if not len(growing):
                return sizes
            axis = min(growing, key=lambda j: (sizes[j] / self._sizes[j], -finest_freedom[j]))
            sizes[axis] += 2
            if np.prod(sizes + 1) > most_products:
                sizes[axis] -= 2
                wanted[axis] = sizes[axis]

    def _model(self, sizes: Indices) -> tuple[Likelihood, MaternFamily]:
        factors = self._factors(sizes)
        sums = _as_vector(self._sums[tuple(slice(size + 1) for size in sizes)])
        likelihood = Likelihood(self._placement, self._product(factors), sums, self._power)
        return likelihood, MaternFamily(factors, MAX_NODES[len(sizes)])

    def _factors(self, sizes: Indices) -> list[Basis]:
        return [functions.truncated(int(size)) for functions, size in zip(self._all_functions, sizes, strict=True)]

    def _product(self, factors: list[Basis]) -> Basis:
        """The product of one factor is that factor."""
        return factors[0] if len(factors) == 1 else Tensor(*factors).on(self._space)


def best_axis(log_odds: dict[Axis, float], sample: Sample, finest_detail: float, repeats: float) -> Axis:
    """Of some maps with their log prior odds, the one under which a few waves best describe one column alone."""
    if len(log_odds) == 1:
        return next(iter(log_odds))

    def log_posterior(axis: Axis) -> float:
        search = TensorSearch(sample, ProductSpace([axis]), np.array([finest_detail]), repeats)
        return log_odds[axis] + total_evidence(search.fits)

    return max(log_odds, key=log_posterior)


def _size_limits(axes: list[Axis], finest_details: Array) -> Indices:
    """The most functions for each axis: at least two, and round a period a sine for each cosine."""
    limits = []
    for axis, finest_detail in zip(axes, finest_details, strict=True):
        steepest = np.exp(np.max(axis.log_slope(axis.from_unit(axis.lattice(SLOPE_PROBES)))))
        limit = int(np.clip(SIZE_MARGIN / max(finest_detail * steepest, NO_DETAIL_LIMIT), 2, MAX_SIZE[len(axes)]))
        limits.append(limit - limit % 2 if axis.periodic else limit)
    return np.array(limits)


def _as_table(vector: Array, sizes: Indices) -> Array:
    """An entry for each product, as an array with an axis for each factor. The product of constants gets a zero."""
    return np.append(0, vector).reshape(sizes + 1)


def _as_vector(table: Array) -> Array:
    """The reverse of `_as_table`."""
    return table.ravel()[1:].copy()
