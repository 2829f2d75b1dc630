"""One set of draws, with weights that carry it to any value of the hyperparameters."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.engine.hyperparameters.batch_means import BATCHES, batch_sums
from fastlap.engine.results.diagnostics import pareto_k

# Past these limits the batches' sums are too far from normal to give an error. `benchmarks.hypers` measures how often
# the intervals hold under them, and under the inflation below.
FEWEST_EFFECTIVE = 150  # draws, or about four to a batch
LARGEST_BATCH_SHARE = 0.12  # of the weight, or about five times an even share
LARGEST_LOG_WEIGHT = 1e13  # beyond it, rounding changes a weight by more than 0.1%

# Most runs have yet to meet the far end of a heavy tail, so their errors come out too small. An error is inflated by
# a factor that rises linearly in the Pareto shape of its terms, from 1 at LIGHT_TAIL to 3 at a shape of 1.
LIGHT_TAIL = 0.2
INFLATION_PER_SHAPE = 2.5


class Weights(NamedTuple):
    """The draws' weights at one t."""

    log_total: float  # the estimate of log m, up to a constant
    normalised: Array
    batch_shares: Array
    error_inflation: float  # a factor for standard errors; infinite if the weights are too uneven to give any


class CurveValues(NamedTuple):
    """The same at several t, with a row for each, and without the weights themselves."""

    log_totals: Array
    batch_shares: Array
    error_inflations: Array

    @property
    def reliable(self) -> Mask:
        return np.isfinite(self.error_inflations)


class ReweightedDraws(ABC):
    """Draws, chain after chain, whose weights at t sum to the marginal likelihood there, up to a constant.

    Unweighted, they are worth `effective_draws` independent ones.
    """

    def __init__(self, effective_draws: float) -> None:
        self._effective_draws = effective_draws

    @abstractmethod
    def log_weights(self, t: Array) -> Array:
        """log(c_i u(z_i, h)) for each draw."""

    @abstractmethod
    def points(self, t: Array) -> Array:
        """The draws that those weights are for: on the user's scale, without the hyperparameters."""

    def at(self, t: Array) -> Weights:
        log_weights = self.log_weights(t)
        largest = float(log_weights.max())
        weights = np.exp(log_weights - largest) if math.isfinite(largest) else np.ones(len(log_weights))
        total = float(weights.sum())
        weights /= total
        shares = batch_sums(weights)
        is_even = weights @ weights < 1 / FEWEST_EFFECTIVE and shares.max() < LARGEST_BATCH_SHARE
        inflation = self.error_inflation(weights) if is_even and abs(largest) < LARGEST_LOG_WEIGHT else math.inf
        return Weights(largest + math.log(total), weights, shares, inflation)

    def over(self, rows: Array) -> CurveValues:
        """The summaries of the weights at each row of t."""
        result = CurveValues(np.empty(len(rows)), np.empty((len(rows), BATCHES)), np.empty(len(rows)))
        for i, t in enumerate(rows):
            weights = self.at(t)
            result.log_totals[i] = weights.log_total
            result.batch_shares[i] = weights.batch_shares
            result.error_inflations[i] = weights.error_inflation
        return result

    def error_inflation(self, terms: Array) -> float:
        """The factor by which batch means may understate the error of a sum of these terms, which are not negative."""
        heaviness = float(np.clip(pareto_k(terms) - LIGHT_TAIL, 0, 1 - LIGHT_TAIL)) if terms.any() else 0.0
        # Batch means miss the correlation across batches, which falls as a batch holds more effective draws.
        missed_variance = 2 * BATCHES / max(self._effective_draws, BATCHES)
        return (1 + INFLATION_PER_SHAPE * heaviness) * math.sqrt(1 + missed_variance)
