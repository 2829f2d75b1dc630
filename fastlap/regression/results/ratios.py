"""The posterior of exp(coefficient): odds ratios, rate ratios or time ratios, as the link has it."""

import math

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._util.types import Array
from fastlap.engine.results.answers import Answer
from fastlap.regression.results.joint import HasLinear

# An even number. They reach a score of 10, and so hold the variance of exp(s z), whose weight is at 2 s, up to s = 3.
NODES = 32


@np.errstate(over="ignore", invalid="ignore")
def exponentiated(answer: Answer, p: int, tail: float) -> tuple[Array, Array, Array]:
    """The means, sds and intervals of the exponentials of the first p coordinates. Those past the floats are inf."""
    if isinstance(answer, HasLinear):
        # Such an answer has its quantiles in closed form, so this is Gauss-Hermite quadrature of the quantile function.
        scores, weights = (half[: NODES // 2] for half in hermite_e.hermegauss(NODES))
        values = np.vstack([answer.interval(_lower_tail(score))[:p].T for score in scores])
        weights = np.repeat(weights, 2) / (2 * weights.sum())
    else:
        values = answer.points[:, :p]
        weights = np.full(len(values), 1 / len(values))
    rises = np.expm1(values - answer.mean[:p])
    mean_rise, medians = weights @ rises, np.exp(answer.mean[:p])
    sds = medians * np.sqrt(weights @ np.square(rises - mean_rise))
    means, sds = (np.where(np.isnan(moment), np.inf, moment) for moment in (medians * (1 + mean_rise), sds))
    return means, sds, np.exp(answer.interval(tail)[:p])


def _lower_tail(score: float) -> float:
    return math.erfc(-score / math.sqrt(2)) / 2
