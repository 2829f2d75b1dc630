"""Measures of how rough a log density is, and the prior that a precision for each makes."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from fastlap._core.density.banded_newton import PenaltyTerms
from fastlap._core.density.spline_evidence import Weighting
from fastlap._util.types import Array, Indices
from fastlap.bases import Dictionary
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.log_density import pin
from fastlap.priors.gaussian import GaussianForm

TREND_SCALE = 5.0  # in nats; the log density of a million normal points has a trend of about 4
# The least precision of a difference of unit norm. Any less, and the density may drop by dozens of nats from one knot
# to the next: nothing to the eye, but a posterior of walls to the sampler.
LEAST_PRECISION = 0.05
# Rounded data leave some directions to the prior, on ridges of width n^-1/2. This times n^1/2 keeps them straight.
LEAST_PRECISION_IF_ROUNDED = 0.005
MOST_PRECISION = 1e8  # times n. Any more, and a Cholesky factor would lose the likelihood to rounding
TREND_POINTS = (np.arange(64) + 0.5) / 64
# Legendre's polynomials of degrees one and two there, with unit mean squares.
TRENDS = np.array([math.sqrt(3) * (2 * TREND_POINTS - 1), math.sqrt(5) * (1 - 6 * TREND_POINTS * (1 - TREND_POINTS))])


def measures_of(likelihood: Likelihood) -> Callable[[int], "Differences"]:
    """By their order. What the orders share is found once."""
    basis = likelihood.basis
    _, mean, cov = likelihood.partition(np.zeros(basis.size), 2)  # under the uniform law
    if isinstance(basis, AdaptedSpline | PeriodicSpline):
        trends, firsts = TRENDS @ basis.at(TREND_POINTS) / len(TREND_POINTS), _band(likelihood, mean, cov)
        return lambda order: SplineDifferences(likelihood, order, cov, trends, firsts)
    if isinstance(basis, Dictionary):
        # The variance of the log density, so that the units and overlaps of the functions do not matter.
        ridge = np.diag(np.where(cov.diagonal() > 0, 1e-10 * cov.diagonal(), 1))
        rows, trends = np.linalg.cholesky(cov + ridge).T, np.empty((0, basis.size))
        return lambda order: Differences(likelihood, order, cov, rows, trends)
    return lambda order: Differences(likelihood, order, cov, (one := basis.roughness(order)).root(), one.trends)


class Differences:
    """Table of unit norm that measure roughness of one order, and the fixed part of the prior on what they leave free.

    The integrated squared derivative is the sum of their squares, each times exp(offset). `log_volume` is the prior's
    log determinant at unit precisions. Round a period the rows are one too many, and `cycle` @ rows = 0.
    """

    def __init__(self, likelihood: Likelihood, order: int, uniform_cov: Array, rows: Array, trends: Array) -> None:
        basis, n, squares = likelihood.basis, likelihood.total, np.einsum("ij,ij->i", rows, rows)
        self.order, self.rows, self.offsets = order, rows / np.sqrt(squares)[:, None], np.log(squares)
        least = max(LEAST_PRECISION, LEAST_PRECISION_IF_ROUNDED * math.sqrt(n) * bool(likelihood.cells))
        floors, ceiling = np.full(len(rows), least), MOST_PRECISION * n
        if isinstance(basis, Dictionary):  # whose coefficients may be in any units
            floors, ceiling = 1e-8 * squares, math.inf
        elif not isinstance(basis, AdaptedSpline | PeriodicSpline):
            # The rows of a series stiffen with frequency, and only their mean is held up.
            floors *= min(1, n * np.trace(uniform_cov) / basis.size) * squares / squares.mean()
        self._trends = trends / TREND_SCALE
        self._fixed = self._trends if basis.level is None else np.concatenate([self._trends, pin(likelihood)])

        self.log_volume, inverse, cycle = _inverted(np.concatenate([self._fixed, self.rows]))
        responses, self.cycle = inverse[:, len(self._fixed) :] / np.sqrt(squares), cycle[len(self._fixed) :]
        invisible = math.log(max(n * np.einsum("ij,ij", responses, (responses.T @ uniform_cov).T), 1e-300))
        self.weighting = Weighting(self.offsets, floors, ceiling, invisible)

    def form(self, precisions: Array) -> GaussianForm:
        return GaussianForm.dense(np.concatenate([self.root(precisions), self._fixed]))

    def root(self, precisions: Array) -> Array:
        return np.sqrt(precisions)[:, None] * self.rows


class SplineDifferences(Differences):
    """Each row lies at one of `places` in u, and touches four splines at most, which makes the fit far quicker.

    A first-order penalty would pay for the fall of the tails, so it is taken about a line and a parabola: the shapes.
    """

    def __init__(self, likelihood: Likelihood, order: int, uniform_cov: Array, trends: Array, firsts: Indices) -> None:
        basis = likelihood.basis
        assert isinstance(basis, AdaptedSpline | PeriodicSpline)
        rows, self.places = basis.derivative(order)
        open_ended = isinstance(basis, AdaptedSpline)
        super().__init__(likelihood, order, uniform_cov, rows, trends[: (order - 1) * open_ended])
        self._shapes: Array = np.empty((len(rows), 0))
        if isinstance(basis, AdaptedSpline) and order == 1:
            # A spline's coefficients are the polynomial's blossom at the three inner knots of each function.
            a, b, c = (2 * basis.knots[k : k + basis.size] - 1 for k in (1, 2, 3))
            shapes = np.array([(a + b + c) / math.sqrt(3), (a * b + b * c + c * a) * math.sqrt(5) / 2])
            self._shapes = TREND_SCALE * self.rows @ shapes.T
        self._firsts = firsts

    def compile(self, likelihood: Likelihood) -> PenaltyTerms:
        parts = self._firsts, self.rows, self._shapes, self._trends
        return PenaltyTerms(likelihood.target, likelihood.partition, likelihood.total, *parts)

    def root(self, precisions: Array) -> Array:
        """Adding the shapes to the curve adds A A' to the covariance of the standardised rows."""
        root = super().root(precisions)
        if not self._shapes.size:
            return root
        vectors, sizes, _ = np.linalg.svd(np.sqrt(precisions)[:, None] * self._shapes, full_matrices=False)
        return root - vectors * (1 - 1 / np.hypot(1, sizes)) @ (vectors.T @ root)


def _band(likelihood: Likelihood, mean: Array, cov: Array) -> Indices:
    """For each spline, the first one that it overlaps, or that reaches the same rounding interval."""
    products = np.outer(mean, mean)
    overlaps = np.abs(cov + products)
    if likelihood.cells:
        overlaps += np.abs(products - likelihood.target(np.zeros(len(mean)), 2)[2] / likelihood.total)
    return np.argmax(overlaps > 1e-12 * products, axis=1)


def _inverted(matrix: Array) -> tuple[float, Array, Array]:
    """log det(M'M), the pseudo-inverse, and a unit c with c M = 0 if the rows are one too many, as round a period."""
    size = matrix.shape[1]
    factors, swaps, _ = lapack.dgetrf(matrix[:size])
    inverse, log_volume = (
        lapack.dgetri(factors, swaps, 64 * size)[0],
        2 * float(np.log(np.abs(factors.diagonal())).sum()),
    )
    if len(matrix) == size:
        return log_volume, inverse, np.empty(0)
    cycle = np.append(-matrix[size] @ inverse, 1)
    length = float(np.linalg.norm(cycle))
    cycle /= length
    return log_volume + 2 * math.log(length), inverse @ (np.eye(size, size + 1) - np.outer(cycle[:size], cycle)), cycle
