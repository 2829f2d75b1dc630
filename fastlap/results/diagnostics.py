"""Convergence diagnostics and Monte Carlo errors, after Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021)."""

import functools
import math
from statistics import NormalDist

import numpy as np

from fastlap._core.diagnostics import effective_size, indicator_size, rank_scores, split_rhat
from fastlap._types import Array

MIN_DRAWS = 4
RHAT_LIMIT = 1.01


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
        """A quarter of the distance between the order statistics two standard errors either side of each quantile."""
        ordered = np.sort(self._values, axis=None)
        last, errors = ordered.size - 1, []
        for p in probabilities:
            reach = 2 * math.sqrt(p * (1 - p) / self._ess_below(ordered[int(p * last)]))
            low, high = max(0, p - reach), min(1, p + reach)  # the whole range if the reach is NaN
            errors.append(float(ordered[math.ceil(high * last)] - ordered[int(low * last)]) / 4)
        return errors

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
