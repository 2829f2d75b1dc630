"""A log-density posterior at draws that mirror each other, which share most of their arithmetic."""

import numpy as np
from scipy.linalg import blas

from fastlap._core.density.log_density import CellLikelihood
from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.tilted import TiltedProposal
from fastlap.engine.importance.mirrored import MirroredTarget
from fastlap.engine.results.next_order import NextOrder
from fastlap.priors.gaussian_form import GaussianForm

# The tilted proposal starts with this many draws, which usually keep the promise at the first look.
TILTED_DRAWS = 5000
# Past this fourth-order size, the skewnesses are a poor guide to the tails, and the usual proposal is used.
MAX_TILTED_ORDER = 5.0
# `fit` must get the log density right at this many places across the support. Neighbouring places have nearly the same
# Monte Carlo error, so more would cost time and add little.
PROBES = 24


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
        if isinstance(likelihood.target, CellLikelihood):
            log_partitions, rest = likelihood.target.mirrored(centre, offsets, self._threads)
        else:
            log_partitions = likelihood.partition.mirrored(centre, offsets, self._threads)
            rest = -likelihood.total * log_partitions
        declined = np.flatnonzero(np.isnan(log_partitions))  # too far out, or on a basis without the shared sums
        others = points[declined]
        log_partitions[declined] = likelihood.partition.values(others)
        if likelihood.cells:
            rest[declined] = likelihood.target.values(others) - others @ likelihood.statistics
        else:
            rest[declined] = -likelihood.total * log_partitions[declined]

        white_centre = self._prior_root @ (centre - self._prior_mean)
        odd = (likelihood.statistics - white_centre @ self._prior_root) @ offsets
        white_offsets = blas.dtrmm(1, self._prior_root.T, offsets.T, side=1, lower=True, overwrite_b=True).T
        squares = white_centre @ white_centre + np.einsum("ij,ij->j", white_offsets, white_offsets)
        even = likelihood.statistics @ centre - squares / 2
        values = np.array([even + odd, even - odd]).T.ravel() + rest
        return np.where(np.isfinite(values), values, -np.inf), log_partitions

    def derived(self, points: Array, by_products: Array) -> list[Array]:
        return [probed_curves(self._likelihood, points, by_products)]

    def proposal(self, terms: NextOrder) -> tuple[TiltedProposal, int] | None:
        return (TiltedProposal(terms), TILTED_DRAWS) if terms.fourth_order < MAX_TILTED_ORDER else None


def probed_curves(likelihood: Likelihood, points: Array, log_partitions: Array) -> Array:
    """The log density across the support, with a column for each row of coefficients."""
    curves = likelihood.basis.at(likelihood.basis.axis.lattice(PROBES)) @ points.T
    return np.subtract(curves, log_partitions, out=curves)
