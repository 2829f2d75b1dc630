"""Convergence diagnostics and Monte Carlo errors, after Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021)."""

import functools
import math
from statistics import NormalDist

import numpy as np

from fastlap._core.mcmc.diagnostics import effective_size, indicator_size, rank_scores, split_rhat
from fastlap._core.simd import simd
from fastlap._core.util.order import quantile_errors
from fastlap._util.types import Array

MIN_DRAWS = 4
RHAT_LIMIT = 1.01
# A far shoulder looks like a heavy tail. But only under a shoulder can an error's estimate rest on this many draws.
AMPLE_SUPPORT = 30


class Series:
    """The draws of one quantity, of shape (chains, draws). If it never moves, its diagnostics are NaN."""

    def __init__(self, values: Array) -> None:
        self._values = np.ascontiguousarray(values)
        self._squares = np.square(self._values - self._values.mean())
        self._variance = float(self._squares.mean()) or math.nan

    def sd(self) -> float:
        return math.sqrt(self._variance * self._values.size / (self._values.size - 1))

    def rhat(self) -> float:
        """The larger of split R-hat for the draws' normal scores, and for those of their distance from the median."""
        return float(np.max([split_rhat(scores) for scores in self._normal_scores()]))

    def ess_bulk(self) -> float:
        return effective_size(self._normal_scores()[0])

    def ess_tail(self) -> float:
        """The smaller effective size of the 5% and 95% quantiles."""
        return float(np.min([self._ess_below(quantile) for quantile in np.quantile(self._values, [0.05, 0.95])]))

    def ess_mean(self) -> float:
        return effective_size(self._values)

    def mcse_mean(self) -> float:
        return self.sd() / math.sqrt(self.ess_mean())

    def mcse_sd(self) -> float:
        """By the delta method, from the error of the mean square."""
        deviations = self._squares.ravel() / self._variance - 1
        return math.sqrt(
            self._variance * (deviations @ deviations) / (4 * deviations.size * effective_size(self._squares))
        )

    def mcse_quantiles(self, *probabilities: float) -> list[float]:
        return quantile_errors(
            self._values.ravel(), probabilities, lambda quantile, p: math.sqrt(p * (1 - p) / self._ess_below(quantile))
        )

    def tail_shape(self) -> float:
        """The Pareto k of the squares; 2 / df for a t. It is zero unless the kurtosis is high and ill supported."""
        fourths = (self._squares / self._variance) ** 2
        if not (kurtosis := fourths.mean()) > 5:
            return 0
        support = kurtosis**2 / np.mean(fourths**2) * effective_size(fourths)
        return 0 if support > AMPLE_SUPPORT else pareto_k(self._squares.ravel())

    def _ess_below(self, threshold: float) -> float:
        return indicator_size((self._values <= threshold).view(np.uint8))

    def _normal_scores(self) -> list[Array]:
        chains, draws = self._values.shape
        kept = np.delete(self._values, draws // 2, axis=1) if draws % 2 else self._values  # as in the split halves
        return [scores.reshape(chains, -1) for scores in rank_scores(kept.ravel(), _scores_by_half_rank(kept.size))]


@functools.lru_cache(maxsize=1)
def _scores_by_half_rank(size: int) -> Array:
    # scipy.special's quantile function takes longer to import than a whole fit does to run.
    shares = (np.arange(size) / 2 + 5 / 8) / (size + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, shares.data), np.float64, size)
    return np.append(lower, -lower[-2::-1])


def pareto_k(weights: Array) -> float:
    """The shape of a generalised Pareto law fitted to the largest weights: moments beyond 1 / k do not exist.

    The fit is Zhang and Stephens's (2009), with the tail length and weak prior of Vehtari et al. (2024).
    """
    size = math.ceil(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    largest = np.sort(np.partition(weights, -size - 1)[-size - 1 :])
    tail = largest[1:] - largest[0]
    quartile = tail[int(size / 4 + 0.5) - 1]
    if not quartile > 1e-100 * tail[-1]:  # the largest are tied, or else a few hold everything
        return -math.inf if largest[0] > tail[-1] else math.inf
    tail = tail / tail[-1]
    count = 30 + int(math.sqrt(size))
    rates = 1 + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * tail[int(size / 4 + 0.5) - 1])
    shapes = simd.log1p(np.outer(-rates, tail)).sum(axis=1) / size
    log_likelihoods = size * (np.log(-rates / shapes) - shapes - 1)
    rate = rates @ np.exp(log_likelihoods - np.logaddexp.reduce(log_likelihoods))
    return float(size * np.log1p(-rate * tail).mean() + 5) / (size + 10)
