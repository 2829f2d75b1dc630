"""Families of Gaussian priors whose parameters say how smooth a log density is, overall or from place to place."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastlap._types import Array
from fastlap.bases import Basis, Dictionary
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.models.likelihoods import Likelihood
from fastlap.models.log_density import pin
from fastlap.priors.gaussian import GaussianForm

TREND_SCALE = 5.0  # in nats; the log density of a million normal points has a trend of about 4
# The least precision of a difference of unit norm. Any less, and the density may drop by dozens of nats from one knot
# to the next: nothing to the eye, but a posterior of walls to the sampler.
LEAST_PRECISION = 0.05
# Rounded data leave some directions to the prior, on ridges of width n^-1/2. This times n^1/2 keeps them straight.
LEAST_PRECISION_IF_ROUNDED = 0.005
MOST_PRECISION = 1e8  # times n. Any more, and a Cholesky factor would lose the likelihood to rounding
WANDER = 2.0  # the sd of the step in log precision from one knot to the next
LEVEL_RANGE = 20.0  # of the log weight, over which its prior is about flat
TREND_POINTS = (np.arange(64) + 0.5) / 64


class Penalised(NamedTuple):
    """A prior whose precision is diag(exp(rho)) on some rows of differences, and what its derivatives in rho need.

    `log_determinant` is that of the whole precision. The standardised differences are `rows` @ v, or `rows` * v if
    that is a vector, and have the prior covariance `cov`. `jacobian` is d rho / d theta.
    """

    form: GaussianForm
    log_determinant: float
    rows: Array
    cov: Array
    jacobian: Array

    def standardise(self, matrix: Array) -> Array:
        return self.rows @ matrix if self.rows.ndim == 2 else (self.rows * matrix.T).T


class Family(ABC):
    label: str

    @abstractmethod
    def at(self, theta: Array) -> Penalised: ...

    @abstractmethod
    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        """The value, less log(2 pi) / 2 for each parameter; the gradient; and a positive curvature."""


class Differences:
    """Rows of unit norm that measure roughness of one order, and the fixed part of the prior on what they leave free.

    The integrated squared derivative is the sum of their squares, each times exp(offset).
    """

    def __init__(self, likelihood: Likelihood, order: int) -> None:
        basis, n = likelihood.basis, likelihood.total
        uniform_cov = likelihood.partition(np.zeros(basis.size), 2)[2]
        self.order, (rows, trends, shapes, self.places) = order, _roughness(basis, order, uniform_cov)
        squares = np.square(rows).sum(axis=1)
        self.rows, self.offsets = rows / np.sqrt(squares)[:, None], np.log(squares)
        least = max(LEAST_PRECISION, LEAST_PRECISION_IF_ROUNDED * math.sqrt(n) * bool(likelihood.cells))
        self._floors, self._ceiling = np.full(len(rows), least), MOST_PRECISION * n
        if isinstance(basis, Dictionary):  # whose coefficients may be in any units
            self._floors, self._ceiling = 1e-8 * squares, math.inf
        elif not len(self.places):  # the rows of a series stiffen with frequency, and only their mean is held up
            self._floors *= min(1, n * np.trace(uniform_cov) / basis.size) * squares / squares.mean()
        self._fixed = np.vstack([trends / TREND_SCALE, *([] if basis.level is None else [pin(likelihood)])])
        self._shapes = TREND_SCALE * self.rows @ shapes.T

        # Round a period the rows are one too many: `cycle` @ rows = 0.
        whole = np.vstack([self.rows, self._fixed])
        orthogonal, triangle = np.linalg.qr(whole, mode="complete")
        self._cycle = orthogonal[: len(rows), basis.size :]
        self._log_volume = 2 * float(np.log(np.abs(np.diagonal(triangle))).sum())
        # At this log weight, what the penalty lets the log density do is just too little for n observations to see.
        responses = np.linalg.solve(triangle[: basis.size], orthogonal[: len(rows), : basis.size].T) / np.sqrt(squares)
        self.invisible = math.log(max(n * np.vdot(responses, uniform_cov @ responses), 1e-300))
        self._slack = float(np.mean(np.log(self._floors) - self.offsets)) - 3

    def at(self, log_weights: Array, jacobian: Array) -> Penalised:
        """Each row's precision is exp(offset + log weight), eased into its limits."""
        asked = np.exp(np.clip(self.offsets + log_weights, -500, 500))
        eased = 1 / (1 + asked / self._ceiling)
        precisions = self._floors + asked * eased
        scales, cov = np.sqrt(precisions), np.eye(len(asked))
        root = rows = scales[:, None] * self.rows
        log_determinant = self._log_volume + float(np.log(precisions).sum())
        if self._shapes.size:  # adding shapes to the curve adds A A' to the covariance of the standardised rows
            vectors, sizes, _ = np.linalg.svd(scales[:, None] * self._shapes, full_matrices=False)
            half = cov - vectors * (1 - 1 / np.hypot(1, sizes)) @ vectors.T
            root, cov = half @ root, half @ half
            rows, log_determinant = half @ root, log_determinant - float(np.log1p(sizes**2).sum())
        if self._cycle.size:
            cycle = self._cycle[:, 0] / scales
            cov, log_determinant = (
                cov - np.outer(cycle, cycle) / (cycle @ cycle),
                log_determinant + math.log(cycle @ cycle),
            )
        form = GaussianForm.dense(np.vstack([root, self._fixed]))
        return Penalised(form, log_determinant, rows, cov, (asked * eased**2 / precisions)[:, None] * jacobian)

    def level_prior(self, level: float) -> tuple[float, float, float]:
        """Flat in the log weight where the data can see its effect, and flat in the sd where they cannot.

        A prior that stayed flat in the log would give most of its mass to a curve that is exactly a trend.
        """
        beyond, barrier = (level - self.invisible) / 2, math.exp(min(self._slack - level, 50))
        share = (1 + math.tanh(beyond / 2)) / 2
        value = -float(np.logaddexp(0, beyond)) - barrier - math.log(LEVEL_RANGE / math.sqrt(2 * math.pi))
        return value, barrier - share / 2, barrier + max(share * (1 - share), 0.1) / 4


class Steady(Family):
    """One log weight for the whole curve."""

    def __init__(self, differences: Differences) -> None:
        self.differences, self.label = differences, f"order {differences.order}"

    def at(self, theta: Array) -> Penalised:
        return self.differences.at(theta, np.ones((len(self.differences.rows), 1)))

    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        value, slope, curvature = self.differences.level_prior(theta[0])
        return value, np.array([slope]), np.array([[curvature]])


class Varying(Family):
    """A log weight for each row, which is a random walk over the knots. It so moves fastest where they are dense."""

    def __init__(self, differences: Differences, periodic: bool) -> None:
        self.differences, self.label = differences, f"order {differences.order}, varying"
        self._identity = np.eye(size := len(differences.rows))
        steps = (np.roll(self._identity, 1, axis=1) - self._identity)[: size if periodic else -1] / WANDER
        self._precision = steps.T @ steps
        self._log_constant = math.log(size) / 2 * periodic - (size - 1) * math.log(WANDER)

    def at(self, theta: Array) -> Penalised:
        return self.differences.at(theta, self._identity)

    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        value, slope, curvature = self.differences.level_prior(float(theta.mean()))
        pull, size = self._precision @ theta, len(theta)
        value += self._log_constant - float(theta @ pull) / 2
        return value, slope / size - pull, self._precision + curvature / size**2


def _roughness(basis: Basis, order: int, uniform_cov: Array) -> tuple[Array, Array, Array, Array]:
    """Rows that measure roughness, rows that measure trends, shapes to add, and the u of each row if it has one."""
    none, nowhere = np.empty((0, basis.size)), np.empty(0)
    if isinstance(basis, AdaptedSpline | PeriodicSpline):
        rows, places = basis.derivative(order)
        trends, shapes = _trends(basis, order) if isinstance(basis, AdaptedSpline) else (none, none)
        return rows, trends, shapes, places
    if isinstance(basis, Dictionary):
        # The variance of the log density, so that the units and overlaps of the functions do not matter.
        variances = np.diagonal(uniform_cov)
        ridge = np.diag(np.where(variances > 0, 1e-10 * variances, 1))
        return np.linalg.cholesky(uniform_cov + ridge).T, none, none, nowhere
    penalty = basis.roughness(order)
    return penalty.root(), penalty.trends, none, nowhere


def _trends(basis: AdaptedSpline, order: int) -> tuple[Array, Array]:
    """Rows that measure the polynomials that this order leaves free, and the coefficients of any shapes to add.

    A first-order penalty would otherwise pay for the fall of the tails, so it is taken about a line and a parabola.
    """
    polynomials = np.polynomial.legendre.legvander(2 * TREND_POINTS - 1, 2)[:, 1:] * np.sqrt([3, 5])
    if order > 1:
        return polynomials[:, : order - 1].T @ basis.at(TREND_POINTS) / len(TREND_POINTS), np.empty((0, basis.size))
    # A spline's coefficients are the polynomial's blossom at the three inner knots of each function.
    a, b, c = (2 * basis.knots[k : k + basis.size] - 1 for k in (1, 2, 3))
    return np.empty((0, basis.size)), np.array([(a + b + c) / math.sqrt(3), (a * b + b * c + c * a) * math.sqrt(5) / 2])
