"""A log-density posterior at draws that mirror each other, which share most of their arithmetic."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas

from fastlap._core.density.curves import log_densities_by_draw
from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.tilted import TiltedProposal
from fastlap.engine.importance.mirrored import MirroredTarget
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.next_order import NextOrder
from fastlap.priors.gaussian_form import GaussianForm

# The tilted proposal starts with this many draws, which usually keep the promise at the first look.
TILTED_DRAWS = 5500
# If the mean lies further from the mode than this many sds, the next order is a poor guide. The usual proposal is used.
MAX_TILTED_SHIFT = 2.0
# `fit` must get the log density right at this many places across the support. Neighbouring places have nearly the same
# Monte Carlo error, so more would cost time and add little.
PROBES = 24
PROBES_AT_ONCE = 8  # so that their values stay in the cache


class MirroredLogDensity(MirroredTarget):
    """The log posterior at centre + d and centre - d, under a Gaussian prior.

    Apart from the log-partition function and any cells it is quadratic, and so splits into a part that is odd in d and
    one that is even. The rest shares its exponentials between the two points.
    """

    def __init__(self, likelihood: Likelihood, form: GaussianForm, threads: int) -> None:
        self._likelihood = likelihood
        self._threads = threads
        self._prior_mean = form.mean
        # A square, triangular root of the prior's precision halves the cost of its product with the offsets.
        root = np.linalg.qr(form.root(), mode="r")
        self._prior_root = np.concatenate([root, np.zeros((len(form.mean) - len(root), len(form.mean)))])

    def evaluate(self, centre: Array, offsets: Array, points: Array) -> tuple[Array, Array]:
        """The target's value at each row of `points`, and as a by-product the log-partition function there."""
        likelihood = self._likelihood
        log_partitions, rest = likelihood.target.mirrored(centre, offsets, points, self._threads)

        white_centre = self._prior_root @ (centre - self._prior_mean)
        odd = (likelihood.statistics - white_centre @ self._prior_root) @ offsets
        white_offsets = blas.dtrmm(1, self._prior_root.T, offsets.T, side=1, lower=True, overwrite_b=True).T
        squares = white_centre @ white_centre + np.einsum("ij,ij->j", white_offsets, white_offsets)
        even = likelihood.statistics @ centre - squares / 2
        values = np.array([even + odd, even - odd]).T.ravel() + rest
        return np.where(np.isfinite(values), values, -np.inf), log_partitions

    def derived(self, points: Array, by_products: Array) -> Iterator[Array]:
        return probed_curves(self._likelihood, points, by_products)

    def proposal(self, laplace: Laplace, terms: NextOrder | None) -> tuple[TiltedProposal, int] | None:
        """Rounded data have nearly the higher derivatives of exact ones: near enough to aim by, if not to vouch."""
        likelihood = self._likelihood
        if terms is None and likelihood.cells and not likelihood.placement.censored.total:
            terms = NextOrder(laplace, likelihood.rows_if_exact(laplace.centre), self._threads)
        if terms is None or not terms.shift < MAX_TILTED_SHIFT:
            return None
        return TiltedProposal(terms), TILTED_DRAWS


def probed_curves(likelihood: Likelihood, points: Array, log_partitions: Array) -> Iterator[Array]:
    """The log density across the support, in blocks with a column for each row of coefficients."""
    table = likelihood.basis.at(likelihood.basis.axis.lattice(PROBES))
    columns = np.ascontiguousarray(points.T)
    for first in range(0, PROBES, PROBES_AT_ONCE):
        yield log_densities_by_draw(table[first : first + PROBES_AT_ONCE], columns, log_partitions)
