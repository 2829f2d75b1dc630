"""Measures of how rough a log density is, and the prior that a precision for each of them makes."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from fastlap._core.density.banded_newton import PenaltyTerms
from fastlap._core.density.spline_evidence import PenaltyWeights
from fastlap._util.types import Array, Indices
from fastlap.bases.shelved import ShelvedSpline
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import pin
from fastlap.priors.gaussian_form import GaussianForm

Spline: TypeAlias = AdaptedSpline | PeriodicSpline

# The prior sd, in nats, of a trend that no penalty holds. That of a million normal points is about 4.
TREND_SCALE = 5.0
# The least precision of a difference of unit norm. Any less, and the density may drop by dozens of nats from one knot
# to the next: nothing to the eye, but a posterior of walls to the sampler.
LEAST_PRECISION = 0.05
# Rounded data leave some directions to the prior, on ridges of width n^-1/2. This times n^1/2 keeps them straight.
LEAST_PRECISION_IF_ROUNDED = 0.005
# The greatest precision is this times n. Any more, and a Cholesky factor would lose the likelihood to rounding.
MOST_PRECISION = 1e8
# A Dictionary's functions may be in any units, so the only limit on its prior is this least weight: an sd of 1e4 nats.
LEAST_DICTIONARY_WEIGHT = 1e-8
# They may also be collinear. This share of each variance, well above rounding error, makes their covariance definite.
DICTIONARY_RIDGE = 1e-10
# Two splines overlap if their mean product is more than this share of the product of their means. Less is rounding.
OVERLAP = 1e-12
# This stands in for zero under a log.
TINY = 1e-300
# LAPACK inverts a matrix by blocks only if it is given a workspace of a block's width for each row.
LAPACK_BLOCK = 64

# A curve's trends are its mean products with Legendre's polynomials of degrees one and two, of unit mean square. A
# midpoint rule gives these well enough for a prior.
TREND_POINTS = (np.arange(64) + 0.5) / 64
TRENDS = np.array([math.sqrt(3) * (2 * TREND_POINTS - 1), math.sqrt(5) * (1 - 6 * TREND_POINTS * (1 - TREND_POINTS))])


class Differences:
    """Linear functions of the coefficients that measure roughness of one order, and the prior on what they leave free.

    Parameters
    ----------
    likelihood, order
        The data on their basis, and the order of the derivative.
    uniform_cov
        The covariance of the basis under the uniform law.
    root
        R such that |R v|^2 is the roughness: the integrated squared derivative.
    trends
        Rows that span what R leaves free, but for a constant. Each gets a normal prior of sd `TREND_SCALE`.

    Attributes
    ----------
    rows, log_scales
        The rows of R scaled to unit norm, and the logs of their squared norms.
    weights
        Turns a log weight of the roughness into a precision for each row.
    log_determinant_at_unit
        The log determinant of the prior precision, if every row has the precision one.
    cycle
        Round a period the rows are one too many, and this unit vector has cycle @ rows = 0. Otherwise it is empty.
    """

    def __init__(self, likelihood: Likelihood, order: int, uniform_cov: Array, root: Array, trends: Array) -> None:
        squared_norms = np.einsum("ij,ij->i", root, root)
        self.order = order
        self.rows = root / np.sqrt(squared_norms)[:, None]
        self.log_scales = np.log(squared_norms)
        self._trends = trends / TREND_SCALE
        self._fixed_rows = self._trends
        if likelihood.basis.level is not None:
            self._fixed_rows = np.concatenate([self._trends, pin(likelihood)])

        fixed = len(self._fixed_rows)
        self.log_determinant_at_unit, inverse, cycle = _inverted(np.concatenate([self._fixed_rows, self.rows]))
        self.cycle = cycle[fixed:]
        # At a weight of one, the prior on the rough part of the log density has this root and this mean variance.
        prior_root = inverse[:, fixed:] / np.sqrt(squared_norms)
        variance = np.einsum("ij,ij", prior_root, (prior_root.T @ uniform_cov).T)
        invisible = math.log(max(likelihood.total * variance, TINY))  # the log weight that makes it 1 / n
        floors, ceiling = self._precision_limits(likelihood, uniform_cov, squared_norms)
        self.weights = PenaltyWeights(self.log_scales, floors, ceiling, invisible)
        self._floors, self._ceiling = floors, ceiling

    def local_precisions(self, log_weights: Array) -> Array:
        """The precision of each row at a log weight of its own, within the limits that `weights` keeps."""
        return self._floors + np.exp(-np.logaddexp(-self.log_scales - log_weights, -math.log(self._ceiling)))

    def prior(self, precisions: Array) -> GaussianForm:
        """The prior on the coefficients, under which the rows have these precisions."""
        return GaussianForm.dense(np.concatenate([self.root(precisions), self._fixed_rows]))

    def root(self, precisions: Array) -> Array:
        """The matrix that takes the coefficients to z."""
        return np.sqrt(precisions)[:, None] * self.rows

    def _precision_limits(self, likelihood: Likelihood, uniform_cov: Array, squares: Array) -> tuple[Array, float]:
        """The least precision of each row, and the greatest of any, for rows whose squared norms were `squares`."""
        # The rows of a series stiffen with frequency, and only their mean is held up: at most to the data's precision.
        data_precision = likelihood.total * np.trace(uniform_cov) / likelihood.basis.size
        shape = min(1, data_precision) * squares / squares.mean()
        return _least_precision(likelihood) * shape, MOST_PRECISION * likelihood.total


class DictionaryDifferences(Differences):
    """A Dictionary has no derivatives. Its roughness is the variance of the log density under the uniform law, so that
    the units and overlaps of its functions do not matter.
    """

    def __init__(self, likelihood: Likelihood, uniform_cov: Array) -> None:
        variances = uniform_cov.diagonal()
        ridge = np.diag(np.where(variances > 0, DICTIONARY_RIDGE * variances, 1))
        root = np.linalg.cholesky(uniform_cov + ridge).T
        super().__init__(likelihood, 0, uniform_cov, root, np.empty((0, len(root))))

    def _precision_limits(self, likelihood: Likelihood, uniform_cov: Array, squares: Array) -> tuple[Array, float]:
        return LEAST_DICTIONARY_WEIGHT * squares, math.inf


class SplineDifferences(Differences):
    """Each row lies at one of `places` in u, and touches four splines at most, which makes the fit far quicker.

    A first-order penalty would pay for the fall of the tails. So it acts on the curve less a line and a parabola, the
    two shapes, whose sizes have normal priors of sd `TREND_SCALE`. A periodic spline has neither shapes nor trends.
    """

    def __init__(
        self, likelihood: Likelihood, basis: Spline, order: int, uniform_cov: Array, trends: Array, band_starts: Indices
    ) -> None:
        root, self.places = basis.derivative(order)
        free_trends = 0 if basis.axis.periodic else order - 1
        trends = trends[:free_trends]
        if isinstance(basis, ShelvedSpline):  # no penalty holds the height of a shelf either
            trends = np.concatenate([trends, TREND_SCALE * basis.steps])
        super().__init__(likelihood, order, uniform_cov, root, trends)
        self._band_starts = band_starts
        self._shapes: Array = np.empty((len(root), 0))
        if isinstance(basis, AdaptedSpline) and order == 1:
            self._shapes = TREND_SCALE * self.rows @ _line_and_parabola(basis).T

    def compile(self, likelihood: Likelihood) -> PenaltyTerms:
        """The banded form of this penalty beside this likelihood, whose quadrature may have been refined."""
        return PenaltyTerms(
            likelihood.target,
            likelihood.partition,
            likelihood.total,
            self._band_starts,
            self.rows,
            self._shapes,
            self._trends,
        )

    def root(self, precisions: Array) -> Array:
        """With shapes, the standardised rows have the covariance I + A A'. This divides by its symmetric root."""
        root = super().root(precisions)
        if not self._shapes.size:
            return root
        vectors, sizes, _ = np.linalg.svd(np.sqrt(precisions)[:, None] * self._shapes, full_matrices=False)
        return root - vectors * (1 - 1 / np.hypot(1, sizes)) @ (vectors.T @ root)

    def _precision_limits(self, likelihood: Likelihood, uniform_cov: Array, squares: Array) -> tuple[Array, float]:
        return np.full(len(squares), _least_precision(likelihood)), MOST_PRECISION * likelihood.total


def uniform_moments(likelihood: Likelihood) -> tuple[Array, Array]:
    """The mean and the covariance of the basis under the uniform law of u."""
    _, mean, cov = likelihood.partition(np.zeros(likelihood.basis.size), 2)
    return mean, cov


def spline_differences(likelihood: Likelihood, basis: Spline) -> Callable[[int], SplineDifferences]:
    """A function that gives the differences of any order. What the orders share is found once."""
    mean, cov = uniform_moments(likelihood)
    trends = TRENDS @ basis.at(TREND_POINTS) / len(TREND_POINTS)
    band_starts = _band_starts(likelihood, mean, cov)
    return lambda order: SplineDifferences(likelihood, basis, order, cov, trends, band_starts)


def _least_precision(likelihood: Likelihood) -> float:
    if likelihood.cells:
        return max(LEAST_PRECISION, LEAST_PRECISION_IF_ROUNDED * math.sqrt(likelihood.total))
    return LEAST_PRECISION


def _line_and_parabola(basis: AdaptedSpline) -> Array:
    """The coefficients of Legendre's polynomials of degrees one and two, up to a constant, as two rows.

    A polynomial's coefficient for each spline is its blossom at that spline's three inner knots.
    """
    a, b, c = (2 * basis.knots[k : k + basis.size] - 1 for k in (1, 2, 3))
    return np.array([(a + b + c) / math.sqrt(3), (a * b + b * c + c * a) * math.sqrt(5) / 2])


def _band_starts(likelihood: Likelihood, mean: Array, cov: Array) -> Indices:
    """For each spline, the first one that it overlaps, or that reaches the same rounding interval."""
    products = np.outer(mean, mean)
    overlaps = np.abs(cov + products)
    if likelihood.cells:
        overlaps += np.abs(products - likelihood.target(np.zeros(len(mean)), 2)[2] / likelihood.total)
    return np.argmax(overlaps > OVERLAP * products, axis=1)


def _inverted(matrix: Array) -> tuple[float, Array, Array]:
    """log det(M'M), the pseudo-inverse of M, and a unit c with c M = 0 if M has a row more than it has columns.

    One LU factor of the square part gives all three. Forming M'M would square a large condition number.
    """
    size = matrix.shape[1]
    factors, swaps, _ = lapack.dgetrf(matrix[:size])
    inverse, _ = lapack.dgetri(factors, swaps, LAPACK_BLOCK * size)
    log_determinant = 2 * float(np.log(np.abs(factors.diagonal())).sum())
    if len(matrix) == size:
        return log_determinant, inverse, np.empty(0)
    cycle = np.append(-matrix[size] @ inverse, 1)
    length = float(np.linalg.norm(cycle))
    cycle /= length
    pseudo_inverse = inverse @ (np.eye(size, size + 1) - np.outer(cycle[:size], cycle))
    return log_determinant + 2 * math.log(length), pseudo_inverse, cycle
