"""The funnel of an inferred dispersion, which sets the width of the coefficients' posterior.

A sampler does better if the coefficients move with the dispersion, as they do with a Hyper. So a small model offers
itself with its dispersion as one.
"""

import math

from fastlap.regression.data.least_squares import LeastSquares
from fastlap.regression.dispersion_range import least_sigma
from fastlap.regression.model.dispersion import InferredDispersion
from fastlap.regression.model.parts import Parts

# Under least squares, log sigma has an sd of about 1 / sqrt(2 (rows - coefficients)). The funnel counts as deep with
# fewer than this many rows for each coefficient, plus the next figure. Both are judgements that affect only speed.
FUNNEL_ROWS_PER_COEFFICIENT = 2
FUNNEL_SPARE_ROWS = 10
# A Hyper costs a Laplace fit at each node of a grid. Beyond these sizes that is dear, and with many rows the dispersion
# is known too well to make a funnel. They are judgements that affect only speed.
MOST_ROWS = 5000
MOST_COEFFICIENTS = 300
# The Hyper's range ends at this many times the mean of the exponential prior, which has exp(-30) of its mass beyond.
HIGHEST_IN_PRIOR_MEANS = 30
# Unless the data say more, it starts at this share of that mean, below which the prior has the same share of its mass.
LOWEST_IN_PRIOR_MEANS = 1e-4
# With fewer residual degrees of freedom than this, the residuals can be tiny by chance, and say little of sigma.
FEWEST_SPARE_OBSERVATIONS = 3


def has_deep_funnel(parts: Parts) -> bool:
    """Whether it is a least squares model of unknown sigma that can fit its few rows exactly, or nearly."""
    rows, p = parts.data.rows, parts.data.layout.p
    few_rows = rows.n < FUNNEL_ROWS_PER_COEFFICIENT * p + FUNNEL_SPARE_ROWS and not rows.remote
    return few_rows and parts.family.least_squares and parts.family.infers_dispersion


def with_dispersion_as_hyper(parts: Parts) -> Parts | None:
    """The same posterior with its inferred dispersion as a Hyper, or None if it has none or would not gain."""
    dispersion = parts.dispersion
    if not isinstance(dispersion, InferredDispersion) or not parts.likelihood.is_probability:
        return None
    if parts.family.other_parameters:  # which the dispersion moves with, more than with the coefficients
        return None
    small = parts.data.rows.n <= MOST_ROWS and parts.data.layout.p <= MOST_COEFFICIENTS
    if not (small or has_deep_funnel(parts)):
        return None
    mean = dispersion.prior_mean
    return parts.with_dispersion(dispersion.as_hyper(_least_dispersion(parts, mean), HIGHEST_IN_PRIOR_MEANS * mean))


def _least_dispersion(parts: Parts, prior_mean: float) -> float:
    """A dispersion below next to all of its posterior."""
    if not parts.family.least_squares:  # it is then a pure number, which may be small however large the prior's mean
        return LOWEST_IN_PRIOR_MEANS * min(prior_mean, 1)
    if parts.data.n - parts.data.layout.p < FEWEST_SPARE_OBSERVATIONS:
        return LOWEST_IN_PRIOR_MEANS * prior_mean
    fit = LeastSquares.of(parts.likelihood.design.summary, parts.family, parts.null_coefficients, threads=1)
    return least_sigma(math.sqrt(fit.unexplained / parts.data.n), prior_mean)
