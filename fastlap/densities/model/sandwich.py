"""Gives the posterior of a log density the sandwich covariance that sampling weights call for.

The weighted log-likelihood has the curvature F = sum w s s', for the scores s = basis(x) - E basis(X), but its gradient
has the variance J = sum w^2 s s'. With a prior of precision P and H = F + P, the mode's error then has the covariance
H^-1 (J + P) H^-1, where Bayes' rule would claim H^-1. No effective sample size reconciles the two if w depends on x.
"""

import functools

import numpy as np

from fastlap._util.linalg import lower_inverse
from fastlap._util.types import Array, Chunks
from fastlap.bases import Basis
from fastlap.densities.data.observations import Sample
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.priors.gaussian import GaussianForm

BINS = 2**14  # a longer chunk of one column is summed in this many bins first: as fine as knots can be
BLOCK_ROWS = 2**11
# A direction in which the rows hold less than this share of the precision gets the mean design effect, J = F.
LEAST_INFORMATION = 1e-3
STUDENT = 2.42  # (t / z)^2 is about 1 + (z^2 + 1) / (2 df), for z = 1.96
MARGIN = 0.99  # the likelihood supplies at most this share of any precision, so that the prior stays proper


def with_sandwich_covariance(
    likelihood: Likelihood, form: GaussianForm, mode: Array, sample: Sample
) -> tuple[Likelihood, GaussianForm, Array]:
    """A power of the likelihood, and the normal prior that with it keeps the mode and gives that covariance.

    The power is the greatest that leaves room for a prior, which keeps as much as possible of the posterior's skewness.
    Last come the slopes of the standardised error of the total weight on the coefficients, with which it is correlated.
    """
    _, gradient, hessian = likelihood.target(mode, 2)
    factor = np.linalg.cholesky(form.precision - hessian)
    whiten, identity = lower_inverse(factor), np.eye(len(mode))  # from here on, H is the identity
    curvature = _power(whiten @ -hessian @ whiten.T, 1)
    centre = likelihood.basis_sums / likelihood.total
    sums = sample.reduce(functools.partial(_score_products, likelihood.basis, centre, sample.total))
    sums[1] *= _student_factor(sample)
    observed, variance = whiten @ sums[:, 1:, 1:] @ whiten.T + LEAST_INFORMATION * identity
    # The rows give the ratio of J to F, and the model gives F, as it also knows of rounding and of empty stretches.
    to_model = _power(curvature, 0.5) @ _power(observed, -0.5)
    covariance = to_model @ variance @ to_model.T + _power(identity - curvature, 1)

    root = _power(covariance, 0.5)
    power = MARGIN / max(np.linalg.eigvalsh(root @ curvature @ root)[-1], MARGIN)
    rows = np.linalg.cholesky(np.linalg.inv(covariance) - power * curvature).T @ factor.T
    mean = mode - np.linalg.solve(rows, np.linalg.solve(rows.T, power * gradient))
    with_total = to_model @ whiten @ sums[1, 1:, 0] / np.sqrt(sums[1, 0, 0])
    return likelihood.raised_to(power), GaussianForm.dense(rows, mean), factor @ np.linalg.solve(covariance, with_total)


def _student_factor(sample: Sample) -> float:
    """A few heavy rows make J noisy. This widens a 95% interval as Student's t would, beyond what equal weights need.

    Its degrees of freedom are Satterthwaite's (sum w^2)^2 / sum w^4, where sum w^2 is the effective size.
    """
    fourth = sample.reduce(lambda chunks: sum(float(np.sum(w**4)) for _, w in chunks if w is not None))
    return 1 + STUDENT * max(fourth / sample.total**2 - 1 / sample.total, 0)


def _score_products(basis: Basis, centre: Array, total: float, chunks: Chunks) -> Array:
    """sum w s s' and sum w^2 s s', with a one put before each s.

    A heavy row draws the fit towards itself, which shrinks its score. As in the jackknife, the second sum makes up for
    that by 1 / (1 - w / total), relative to a row of weight one.
    """
    sums = np.zeros((2, basis.size + 1, basis.size + 1))
    for x, weights in chunks:
        assert weights is not None
        inflated = weights * (total - 1) / np.maximum(total - weights, total / 2)
        u, powers = basis.axis.to_unit(x), np.array([weights, inflated * inflated])
        if u.ndim == 1 and len(u) > BINS:
            bins = np.clip((u * BINS).astype(np.intp), 0, BINS - 1)
            u, powers = (np.arange(BINS) + 0.5) / BINS, np.array([np.bincount(bins, row, BINS) for row in powers])
        for start in range(0, len(u), BLOCK_ROWS):
            scores = np.insert(basis.at(u[start : start + BLOCK_ROWS]) - centre, 0, 1, axis=1)
            sums += scores.T * powers[:, None, start : start + BLOCK_ROWS] @ scores
    return sums


def _power(matrix: Array, exponent: float) -> Array:
    """Of a symmetric matrix, less any negative part."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 0) ** exponent @ vectors.T
