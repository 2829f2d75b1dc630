"""Convergence diagnostics and Monte Carlo errors of one quantity, from its (chains, draws) array.

They follow Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021). A quantity that never moves gives NaN.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap._core.autocorrelation import effective_size
from fastlap._types import Array

MIN_DRAWS = 4
RHAT_LIMIT = 1.01


def rhat(series: Array) -> float:
    """The larger of split R-hat for the normal scores of the draws, and for those of their distance from the median."""
    halves = _halves(series)
    folded = np.abs(halves - np.median(halves))
    return float(np.maximum(_plain_rhat(_normal_scores(halves)), _plain_rhat(_normal_scores(folded))))


def ess_bulk(series: Array) -> float:
    return effective_size(_normal_scores(_halves(series)))


def ess_tail(series: Array) -> float:
    """The smaller effective size of the 5% and 95% quantiles."""
    return float(np.min([ess_mean(series <= quantile) for quantile in np.quantile(series, [0.05, 0.95])]))


def ess_mean(series: NDArray[Any]) -> float:
    return effective_size(_halves(series))


def mcse_mean(series: Array) -> float:
    return float(series.std(ddof=1)) / math.sqrt(ess_mean(series))


def mcse_sd(series: Array) -> float:
    """By the delta method, from the error of the mean square."""
    squares = (series - series.mean()) ** 2
    variance = float(squares.mean())
    return float(squares.std()) / math.sqrt(4 * variance * ess_mean(squares)) if variance else math.nan


def mcse_quantiles(series: Array, probabilities: tuple[float, ...]) -> list[float]:
    """A quarter of the distance between the order statistics two standard errors either side of each quantile."""
    ordered = np.sort(series, axis=None)
    last, errors = ordered.size - 1, []
    for p in probabilities:
        reach = 2 * math.sqrt(p * (1 - p) / ess_mean(series <= ordered[int(p * last)]))
        if math.isnan(reach):
            errors.append(math.nan)
            continue
        low, high = max(p - reach, 0), min(p + reach, 1)
        errors.append(float(ordered[math.ceil(high * last)] - ordered[int(low * last)]) / 4)
    return errors


def _halves(series: NDArray[Any]) -> Array:
    """Each chain as two, so that a drift shows as disagreement. An odd chain loses its middle draw."""
    half = series.shape[1] // 2
    return np.concatenate([series[:, :half], series[:, -half:]], dtype=np.float64)


def _plain_rhat(halves: Array) -> float:
    n = halves.shape[1]
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.sqrt((n - 1) / n + between / within))


def _normal_scores(halves: Array) -> Array:
    """Tied draws, which every rejected proposal makes, share their mean rank."""
    flat = halves.ravel()
    order = flat.argsort()
    ordered = flat[order]
    edges = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [flat.size]])
    scores = np.empty(flat.size)
    scores[order] = _scores_by_half_rank(flat.size)[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(halves.shape)


@functools.lru_cache(maxsize=1)
def _scores_by_half_rank(size: int) -> Array:
    from scipy.special import ndtri

    return ndtri((1 + np.arange(2 * size - 1) / 2 - 3 / 8) / (size + 1 / 4))
