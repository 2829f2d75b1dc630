"""Laplace's Gaussian with a skew correction: its intervals and its draws.

Where that Gaussian is standard, the log posterior is -|z|^2 / 2 - T[z, z, z] / 6 and so on. To first order in T, the
mean of z is minus half of T's trace, and its third cumulants are -T.
"""

from abc import ABC, abstractmethod

import numpy as np

from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.engine.cumulants.third import ThirdDerivative
from fastlap.engine.results import records
from fastlap.engine.results.absent import NotSavedError
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.saved_third import read_third, third_fields
from fastlap.engine.results.tails import tail_of, tail_scores


class SkewCorrection(ABC):
    """A correction to `laplace`, with the `mean` and `skewness` of each coordinate on its unconstrained scale."""

    laplace: Laplace
    mean: Array
    skewness: Array

    @property
    @abstractmethod
    def third(self) -> ThirdDerivative:
        """The tensor T."""

    @property
    @abstractmethod
    def log_evidence(self) -> float | None:
        """The log marginal likelihood to the same order, or None under an improper prior."""

    @abstractmethod
    def _evidence_is_at_hand(self) -> bool:
        """Whether `log_evidence` can be had quickly and without an error."""

    def interval(self, level: float = 0.95) -> Array:
        """Find equal-tailed credible intervals, by Cornish and Fisher's expansion.

        Parameters
        ----------
        level : float
            The probability of each interval.

        Returns
        -------
        ndarray of shape (dim, 2)
            The lower and upper end for each coordinate.
        """
        return self.at_scores(tail_scores(tail_of(level))).T

    def at_scores(self, scores: Array) -> Array:
        """Each coordinate's quantiles at these normal scores, of shape (scores, dim)."""
        return self.mean + self.laplace.sd * skewed_scores(scores, self.skewness)

    def transform(self, noise: Array) -> Array:
        """Make standard normal rows into draws that have this mean and these third cumulants."""
        return self.mean + self.laplace.unwhiten(noise - self._quadratic_term(noise))

    def transform_mirrored(self, noise: Array) -> Array:
        """Transform each row and then its negative. They share their quadratic term, so this takes half the time."""
        middles = self.mean - self.laplace.unwhiten(self._quadratic_term(noise))
        offsets = self.laplace.unwhiten(noise)
        return np.hstack([middles + offsets, middles - offsets]).reshape(2 * len(noise), -1)

    def skewness_along(self, directions: Array) -> Array:
        """The skewness of u . z for each unit row u, which is -T[u, u, u]."""
        return -np.einsum("ij,ij->i", self.third.twice(directions), directions)

    def _quadratic_term(self, noise: Array) -> Array:
        """T[z, z, .] / 6, less its mean. Single precision is ample for a term that is itself a small correction."""
        return (self.third.twice(noise.astype(np.float32)) - self.third.trace) / 6

    def _to_record(self) -> Fields:
        fields = {
            "mean": self.mean,
            "skewness": self.skewness,
            "third_derivative": third_fields(self.third, self.laplace.internal_precision),
        }
        if self._evidence_is_at_hand():
            return fields | {"log_evidence": self.log_evidence, "log_evidence_known": True}
        return fields | {"log_evidence": None, "log_evidence_known": False}


class SavedSkewCorrection(SkewCorrection):
    """The correction as a file holds it."""

    def __init__(self, laplace: Laplace, record: Record) -> None:
        dim = len(laplace.mode)
        self.laplace = laplace
        self.mean = record.array("mean", (dim,))
        self.skewness = record.array("skewness", (dim,))
        self._third = read_third(record.record("third_derivative"), dim)
        self._log_evidence = records.read_log_evidence(record)
        self._log_evidence_known = record.flag("log_evidence_known")

    @property
    def third(self) -> ThirdDerivative:
        return self._third

    @property
    def log_evidence(self) -> float | None:
        if not self._log_evidence_known:
            raise NotSavedError(
                "log_evidence was not saved with this result: it needs a long pass over the data, or data that were "
                "out of reach. Use laplace.log_evidence, or fit again and read log_evidence before saving."
            )
        return self._log_evidence

    def _evidence_is_at_hand(self) -> bool:
        return self._log_evidence_known


def skewed_scores(scores: Array, skewness: Array) -> Array:
    """Cornish and Fisher's quantiles z + skewness (z^2 - 1) / 6, of shape (scores, skewnesses).

    That parabola turns back at z = -3 / skewness. Past the turn the quantile stays level, so that it never decreases.
    """
    z = scores[:, None]
    turned = z * skewness < -3
    z = np.where(turned, -3 / np.where(turned, skewness, 1), z)
    return z + skewness * (z * z - 1) / 6
