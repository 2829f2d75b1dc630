"""Gives the posterior of a log density the sandwich covariance that sampling weights call for.

The weighted log-likelihood has the curvature F = sum w s s', for the scores s = basis(x) - E basis(X), but its gradient
has the variance J = sum w^2 s s'. With a prior of precision P and H = F + P, the mode's error then has the covariance
H^-1 (J + P) H^-1, where Bayes' rule would claim H^-1. No effective sample size reconciles the two if w depends on x.
"""

import functools

import numpy as np

from fastlap._util.linalg import clipped_power
from fastlap._util.types import Array, Chunks
from fastlap.bases import Basis
from fastlap.densities.data.censored import Censored
from fastlap.densities.data.observations import Sample
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.engine.model.precision import DensePrecision
from fastlap.priors.gaussian_form import GaussianForm

# A longer chunk of one column is summed in this many bins first, which are as fine as knots can be.
BINS = 2**14
# Rows at a time: enough for a matrix product to run at full speed, and few enough to stay in the cache.
BLOCK_ROWS = 2**11
# A direction in which the rows hold less than this share of the precision gets the mean design effect, J = F.
LEAST_INFORMATION = 1e-3
# For Student's quantile t and the normal one z, (t / z)^2 is about 1 + (z^2 + 1) / (2 df). This is that at z = 1.96.
STUDENT_WIDENING = 2.42
# The likelihood supplies at most this share of the precision in any direction, so that the prior stays proper.
MAX_LIKELIHOOD_SHARE = 0.99


def with_sandwich_covariance(
    likelihood: Likelihood, form: GaussianForm, mode: Array, sample: Sample
) -> tuple[Likelihood, GaussianForm, Array]:
    """A power of the likelihood, and the normal prior that with it keeps the mode and gives that covariance.

    The power is the greatest that leaves room for a prior, which keeps as much as possible of the posterior's skewness.
    Last come the slopes of the standardised error of the total weight on the coefficients, with which it is correlated.
    """
    _, gradient, hessian = likelihood.target(mode, 2)
    posterior = DensePrecision.from_matrix(form.precision - hessian)
    whiten = posterior.dense_root().T  # to coordinates in which H is the identity; all is dense, as J is
    identity = np.eye(len(mode))
    factor = posterior.whiten(identity)  # the inverse of `whiten`, so that H = factor factor'
    curvature = clipped_power(whiten @ -hessian @ whiten.T, 1)
    censored = likelihood.placement.censored
    total = sample.total + censored.total
    centre = likelihood.partition(mode, 1)[1] if censored.total else likelihood.basis_sums / likelihood.total
    sums = sample.reduce(functools.partial(_score_products, likelihood.basis, centre, total))
    if censored.total:
        sums += _censored_score_products(likelihood, mode, centre, total)
    sums[1] *= _student_factor(sample, censored)
    observed, variance = whiten @ sums[:, 1:, 1:] @ whiten.T + LEAST_INFORMATION * identity
    # The rows give the ratio of J to F, and the model gives F, as it also knows of rounding and of empty stretches.
    to_model = clipped_power(curvature, 0.5) @ clipped_power(observed, -0.5)
    covariance = to_model @ variance @ to_model.T + clipped_power(identity - curvature, 1)

    root = clipped_power(covariance, 0.5)
    power = MAX_LIKELIHOOD_SHARE / max(np.linalg.eigvalsh(root @ curvature @ root)[-1], MAX_LIKELIHOOD_SHARE)
    prior_precision = np.linalg.inv(covariance) - power * curvature
    rows = np.linalg.cholesky(prior_precision).T @ factor.T  # a plain square root, which is what a prior's form holds
    mean = mode - np.linalg.solve(rows, np.linalg.solve(rows.T, power * gradient))
    with_total = to_model @ whiten @ sums[1, 1:, 0] / np.sqrt(sums[1, 0, 0])
    total_slopes = factor @ np.linalg.solve(covariance, with_total)
    return likelihood.raised_to(power), GaussianForm.dense(rows, mean), total_slopes


def _student_factor(sample: Sample, censored: Censored) -> float:
    """A few heavy rows make J noisy. This widens a 95% interval as Student's t would, beyond what equal weights need.

    Its degrees of freedom are Satterthwaite's (sum w^2)^2 / sum w^4, where sum w^2 is the effective size.
    """
    fourth = sample.reduce(lambda chunks: sum(float(np.sum(w**4)) for _, w in chunks if w is not None))
    fourth += censored.left.fourths.sum() + censored.right.fourths.sum()
    total = sample.total + censored.total
    return 1 + STUDENT_WIDENING * max(fourth / total**2 - 1 / total, 0)


def _censored_score_products(likelihood: Likelihood, mode: Array, centre: Array, total: float) -> Array:
    """The same sums as `_score_products`, for censored rows. Their scores have the mean of the basis beyond a limit."""
    left, right, _ = likelihood.placement.censored
    counts, squares = np.append(left.counts, right.counts[::-1]), np.append(left.squares, right.squares[::-1])
    powers = np.array([counts, squares * _jackknife_factors(squares / counts, total) ** 2])
    scores = np.insert(likelihood.censored_means(mode) - centre, 0, 1, axis=1)
    return scores.T * powers[:, None] @ scores


def _jackknife_factors(weights: Array, total: float) -> Array:
    return (total - 1) / np.maximum(total - weights, total / 2)


def _score_products(basis: Basis, centre: Array, total: float, chunks: Chunks) -> Array:
    """sum w s s' and sum w^2 s s', with a one put before each s.

    A heavy row draws the fit towards itself, which shrinks its score. As in the jackknife, the second sum makes up for
    that by 1 / (1 - w / total), relative to a row of weight one.
    """
    sums = np.zeros((2, basis.size + 1, basis.size + 1))
    for x, weights in chunks:
        assert weights is not None
        inflated = weights * _jackknife_factors(weights, total)
        powers = np.array([weights, inflated * inflated])
        u = basis.axis.to_unit(x)
        if u.ndim == 1 and len(u) > BINS:
            bins = np.clip((u * BINS).astype(np.intp), 0, BINS - 1)
            powers = np.array([np.bincount(bins, row, BINS) for row in powers])
            u = (np.arange(BINS) + 0.5) / BINS
        for start in range(0, len(u), BLOCK_ROWS):
            scores = np.insert(basis.at(u[start : start + BLOCK_ROWS]) - centre, 0, 1, axis=1)
            sums += scores.T * powers[:, None, start : start + BLOCK_ROWS] @ scores
    return sums
