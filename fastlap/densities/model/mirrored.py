"""A log-density posterior at draws that mirror each other, which share most of their arithmetic."""

import numpy as np
from scipy.linalg import blas

from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.tilted import TiltedProposal
from fastlap.engine.importance.mirrored import MirroredTarget
from fastlap.engine.results.next_order import NextOrder
from fastlap.priors.gaussian import GaussianForm

TILTED_DRAWS = 5000  # which usually keep the promise at the first look
MAX_TILTED_ORDER = 5.0  # past this fourth-order size, the skewnesses are a poor guide to the tails
PROBES = 24  # places across the support, at which `fit` must get the log density right


class MirroredLogDensity(MirroredTarget):
    """For exact data under a Gaussian prior."""

    def __init__(self, likelihood: Likelihood, form: GaussianForm, threads: int) -> None:
        self._likelihood, self._mean, self._threads = likelihood, form.mean, threads
        root = np.linalg.qr(form.root(), mode="r")
        self._root = np.concatenate([root, np.zeros((len(form.mean) - len(root), len(form.mean)))])

    def evaluate(self, centre: Array, offsets: Array, points: Array) -> tuple[Array, Array]:
        """The target's values and phi at the rows of `points`: centre plus and minus each column of `offsets`, which
        this overwrites.
        """
        likelihood = self._likelihood
        log_partitions = likelihood.partition.mirrored(centre, offsets, self._threads)
        lost = np.flatnonzero(np.isnan(log_partitions))
        log_partitions[lost] = likelihood.partition.values(points[lost])
        pull = self._root @ (centre - self._mean)
        odd = (likelihood.statistics - pull @ self._root) @ offsets
        moves = blas.dtrmm(1, self._root.T, offsets.T, side=1, lower=True, overwrite_b=True).T
        even = likelihood.statistics @ centre - (pull @ pull + np.einsum("ij,ij->j", moves, moves)) / 2
        values = np.array([even + odd, even - odd]).T.ravel() - likelihood.total * log_partitions
        return np.where(np.isfinite(values), values, -np.inf), log_partitions

    def derived(self, points: Array, by_products: Array) -> list[Array]:
        return [probed_curves(self._likelihood, points, by_products)]

    def proposal(self, terms: NextOrder) -> tuple[TiltedProposal, int] | None:
        return (TiltedProposal(terms), TILTED_DRAWS) if terms.fourth_order < MAX_TILTED_ORDER else None


def probed_curves(likelihood: Likelihood, points: Array, log_partitions: Array) -> Array:
    """The log density across the support, with a column for each row of coefficients."""
    curves = likelihood.basis.at(likelihood.basis.axis.lattice(PROBES)) @ points.T
    return np.subtract(curves, log_partitions, out=curves)
