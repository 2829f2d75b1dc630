"""Convergence diagnostics and Monte Carlo errors, after Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021)."""

import functools
import math

import numpy as np

from fastlap._core.mcmc.diagnostics import effective_size, indicator_size, rank_scores, scores_by_half_rank, split_rhat
from fastlap._core.simd import simd
from fastlap._core.util.order import quantile_errors
from fastlap._util.types import Array

MIN_DRAWS = 4  # of a chain, so that each of its halves has a variance
RHAT_LIMIT = 1.01  # as that paper recommends
TAIL_PROBABILITIES = (0.05, 0.95)  # whose quantiles define that paper's tail effective size
# A tail is examined only past this kurtosis. A normal has 3 and a t(7) has 5, and so every tail that is heavy enough to
# spoil an sd's error, which takes a t(4), is well past it.
HEAVY_KURTOSIS = 5
# A far shoulder looks like a heavy tail. But only under a shoulder can an error's estimate rest on this many draws.
AMPLE_SUPPORT = 30

# Vehtari et al. (2024) fit the largest min(n / 5, 3 sqrt(n)) of n weights, and shrink k towards 0.5 as 10 draws would.
MIN_WEIGHTS_PER_TAIL_WEIGHT = 5
TAIL_LENGTH_PER_ROOT = 3
PRIOR_SHAPE = 0.5
PRIOR_DRAWS = 10
# Zhang and Stephens (2009) average over a grid of rates. It has this many points plus the root of the tail's length.
MIN_GRID_POINTS = 30
# The grid's rates go as one over the tail's quartile. Below this share of the largest value, it counts as zero.
NEGLIGIBLE_QUARTILE = 1e-100


class Series:
    """The draws of one quantity, of shape (chains, draws). If it never moves, its diagnostics are NaN."""

    def __init__(self, values: Array) -> None:
        self._values = np.ascontiguousarray(values)
        self._squares = np.square(self._values - self._values.mean())
        variance = float(self._squares.mean())
        self._variance = variance if variance > 0 else math.nan

    def sd(self) -> float:
        return math.sqrt(self._variance * self._values.size / (self._values.size - 1))

    def rhat(self) -> float:
        """The larger of split R-hat for the draws' normal scores, and for those of their distance from the median."""
        return float(np.max([split_rhat(scores) for scores in self._normal_scores()]))

    def ess_bulk(self) -> float:
        """The effective size of the draws' normal scores."""
        return effective_size(self._normal_scores()[0])

    def ess_tail(self) -> float:
        """The smaller effective size of the 5% and 95% quantiles."""
        quantiles = np.quantile(self._values, TAIL_PROBABILITIES)
        return float(np.min([self._ess_below(quantile) for quantile in quantiles]))

    def ess_mean(self) -> float:
        """The effective size of the draws themselves, which sets the error of their mean."""
        return effective_size(self._values)

    def mcse_mean(self) -> float:
        """The Monte Carlo standard error of the mean."""
        return self.sd() / math.sqrt(self.ess_mean())

    def mcse_sd(self) -> float:
        """The Monte Carlo standard error of the sd. By the delta method, its relative error is half the variance's."""
        deviations = self._squares.ravel() / self._variance - 1
        return math.sqrt(
            self._variance * (deviations @ deviations) / (4 * deviations.size * effective_size(self._squares))
        )

    def mcse_quantiles(self, *probabilities: float) -> list[float]:
        """The Monte Carlo standard error of each quantile, from that of the share of the draws below it."""

        def error_of_share(quantile: float, probability: float) -> float:
            return math.sqrt(probability * (1 - probability) / self._ess_below(quantile))

        return quantile_errors(self._values.ravel(), probabilities, error_of_share)

    def tail_shape(self) -> float:
        """The Pareto k of the squared deviations, which is 2 / df for a t.

        It is taken for zero unless the kurtosis is high, and its estimate rests on few effective draws.
        """
        fourths = (self._squares / self._variance) ** 2
        kurtosis = fourths.mean()
        if not kurtosis > HEAVY_KURTOSIS:
            return 0
        support = kurtosis**2 / np.mean(fourths**2) * effective_size(fourths)
        return 0 if support > AMPLE_SUPPORT else pareto_k(self._squares.ravel())

    def _ess_below(self, threshold: float) -> float:
        """The effective size of the indicator that a draw is at most this threshold."""
        return indicator_size((self._values <= threshold).view(np.uint8))

    def _normal_scores(self) -> list[Array]:
        """The normal scores of the draws' ranks, and then those of their distances from the median."""
        chains, draws = self._values.shape
        # Splitting a chain of odd length leaves out its middle draw, so that one is not ranked either.
        kept = np.delete(self._values, draws // 2, axis=1) if draws % 2 else self._values
        return [scores.reshape(chains, -1) for scores in rank_scores(kept.ravel(), _scores_by_half_rank(kept.size))]


_scores_by_half_rank = functools.lru_cache(maxsize=1)(scores_by_half_rank)  # each coordinate of a run needs the same


def pareto_k(weights: Array) -> float:
    """The shape of a generalised Pareto law fitted to the largest weights: moments beyond 1 / k do not exist.

    The fit is Zhang and Stephens's (2009), with the tail length and weak prior of Vehtari et al. (2024).
    """
    size = math.ceil(min(len(weights) / MIN_WEIGHTS_PER_TAIL_WEIGHT, TAIL_LENGTH_PER_ROOT * math.sqrt(len(weights))))
    largest = np.sort(np.partition(weights, -size - 1)[-size - 1 :])
    threshold = largest[0]
    excesses = largest[1:] - threshold
    if not _lower_quartile(excesses) > NEGLIGIBLE_QUARTILE * excesses[-1]:
        largest_are_tied = threshold > excesses[-1]  # and otherwise a few of them hold all the weight
        return -math.inf if largest_are_tied else math.inf
    shape = _pareto_shape(excesses / excesses[-1])
    return (size * shape + PRIOR_DRAWS * PRIOR_SHAPE) / (size + PRIOR_DRAWS)


def _pareto_shape(excesses: Array) -> float:
    """Zhang and Stephens's estimate from ascending excesses, of which the last is 1.

    The law's survival function is (1 - rate x)^(-1 / k). Given the rate, the likeliest k is the mean of
    log(1 - rate x). The rate is its posterior mean over a grid, under the likelihood at that k.
    """
    size = len(excesses)
    count = MIN_GRID_POINTS + int(math.sqrt(size))
    rates = 1 + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * _lower_quartile(excesses))
    shapes = simd.log1p(np.outer(-rates, excesses)).sum(axis=1) / size
    log_likelihoods = size * (np.log(-rates / shapes) - shapes - 1)
    rate = rates @ np.exp(log_likelihoods - np.logaddexp.reduce(log_likelihoods))
    return float(np.log1p(-rate * excesses).mean())


def _lower_quartile(ascending: Array) -> float:
    return ascending[int(len(ascending) / 4 + 0.5) - 1]
