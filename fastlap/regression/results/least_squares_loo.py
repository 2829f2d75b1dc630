"""Leave-one-out in closed form, for a posterior that is normal given sigma, as that of least squares is.

Given sigma, a row's log-likelihood is a parabola m + a z - b z^2 / 2 in the standard score z of its linear predictor.
So the normal averages of the likelihood and of its reciprocal are known, and one over the latter is the density of the
row without it. Both are then averaged over the nodes of sigma.
"""

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.results.scale_mixture import ScaleMixture
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.pointwise import row_log_likelihoods
from fastlap.regression.results.cases import Cases

# The rest of the data must hold this share of the precision of a row's predictor, or rounding would show in 1 - b.
LEAST_SHARE = 1e-5
# The nodes end a little past those that lie this many nats below the top. Without an outlier, sigma may lie beyond.
OUTER_NODES = 30
MOST_DOUBTFUL_MASS = 1e-3  # of sigma's posterior without the row, at nodes of either kind


def exact_log_densities(answer: ScaleMixture, model: GLM, cases: Cases, shares: Array) -> Array:
    """A row of log densities without each row and a row of those with it. The first has NaN where a refit is needed."""
    family = model.family
    compiled = family.compile(model.response)
    results = np.empty((2, cases.n))

    @np.errstate(all="ignore")
    def fill(chunk: slice) -> None:
        weights, scales, means, sds = answer.components(cases.design(chunk))
        response = model.response.at(chunk)._replace(weights=shares[chunk])
        parameters = family.parameters_in(scales[:, None], 0)
        means += cases.offsets[chunk]
        below, m, above = (
            row_log_likelihoods(family, compiled, response, eta, parameters)
            for eta in (means - sds, means, means + sds)
        )
        squares, b = np.square(above - below) / 8, 2 * m - above - below  # a^2 / 2, and b
        b = np.minimum(b, 1 - LEAST_SHARE / 2)
        log_weights = np.log(weights)[:, None]
        reciprocal, masses = _log_sums(log_weights - m + squares / (1 - b) - np.log1p(-b) / 2)
        is_doubtful = (weights < weights.max() * np.exp(-OUTER_NODES))[:, None] | (b > 1 - LEAST_SHARE)
        results[0, chunk] = np.where((is_doubtful * masses).sum(axis=0) < MOST_DOUBTFUL_MASS, -reciprocal, np.nan)
        results[1, chunk] = _log_sums(log_weights + m + squares / (1 + b) - np.log1p(b) / 2)[0]

    cases.for_each_chunk(fill)
    return results


def _log_sums(logs: Array) -> tuple[Array, Array]:
    """The log of each column's sum of exponentials, and each entry's share of that sum."""
    highest = logs.max(axis=0)
    terms = np.exp(logs - highest)
    totals = terms.sum(axis=0)
    return highest + np.log(totals), terms / totals
