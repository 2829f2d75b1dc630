"""Dunn and Smyth's randomised quantile residuals, which are standard normal under the model, for any family."""

import numpy as np

from fastlap._util.types import Array
from fastlap.families import Family, Response


def quantile_residuals(
    family: Family, response: Response, eta: Array, parameters: Array, rng: np.random.Generator
) -> Array:
    """The normal score of a uniform draw from the span of probability that each row's outcome covers.

    That is one point for a continuous y, a step of the distribution function for a discrete one, and all that lies
    beyond a censored one. Both tails are carried, so that neither loses its digits.
    """
    from scipy.special import ndtri

    def tails(y: Array) -> Array:
        return np.array([family.cdf(y, eta, response.trials, parameters, upper) for upper in (False, True)])

    at_y = tails(response.y)
    start = tails(response.y - 1) if family.discrete else at_y
    start = np.where(response.censored > 0, at_y, np.where(response.censored < 0, [[0.0], [1.0]], start))
    end = np.where(response.censored > 0, [[1.0], [0.0]], at_y)
    below, above = start + rng.random(len(eta)) * (end - start)
    scores = ndtri(np.maximum(np.minimum(below, above), np.finfo(float).tiny))
    return np.where(below < above, scores, -scores)
