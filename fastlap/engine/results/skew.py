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
from fastlap.engine.results.bends import Bends
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.saved_third import read_third, third_fields
from fastlap.engine.results.tails import skewed_scores, tail_of, tail_scores


class SkewCorrection(ABC):
    """A correction to `laplace`, with the `mean` and `skewness` of each coordinate on its unconstrained scale."""

    laplace: Laplace
    mean: Array
    skewness: Array
    bends: Bends | None = None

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
        standard = skewed_scores(scores, self.skewness)
        if self.bends:
            standard += self.bends.at_scores(scores, self.laplace.root / self.laplace.sd[:, None])
        return self.mean + self.laplace.sd * standard

    def at_scores_along(self, scores: Array, directions: Array) -> Array:
        """The same for u . z less its mean, for each unit row u. Its skewness is -T[u, u, u]."""
        standard = skewed_scores(scores, -np.einsum("ij,ij->i", self.third.twice(directions), directions))
        return standard + self.bends.at_scores(scores, directions) if self.bends else standard

    def transform(self, noise: Array) -> Array:
        """Make standard normal rows into draws that have this mean and these third cumulants."""
        return self.mean + self.laplace.unwhiten(self._bent(noise) - self._quadratic_term(noise))

    def transform_mirrored(self, noise: Array) -> Array:
        """Transform each row and then its negative. They share their quadratic term, so this takes half the time."""
        middles = self.mean - self.laplace.unwhiten(self._quadratic_term(noise))
        ahead = self.laplace.unwhiten(self._bent(noise))
        behind = self.laplace.unwhiten(self._bent(-noise)) if self.bends else -ahead
        return np.hstack([middles + ahead, middles + behind]).reshape(2 * len(noise), -1)

    def _bent(self, noise: Array) -> Array:
        return noise + self.bends.moves(noise) if self.bends else noise

    def _quadratic_term(self, noise: Array) -> Array:
        """T[z, z, .] / 6, less its mean. Single precision is ample for a term that is itself a small correction."""
        return (self.third.twice(noise.astype(np.float32)) - self.third.trace) / 6

    def _to_record(self) -> Fields:
        fields: Fields = {
            "mean": self.mean,
            "skewness": self.skewness,
            "third_derivative": third_fields(self.third, self.laplace.internal_precision),
        }
        if self.bends:
            fields["bends"] = self.bends.to_record()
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
        self.bends = Bends.from_record(record.record("bends"), dim) if "bends" in record else None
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
