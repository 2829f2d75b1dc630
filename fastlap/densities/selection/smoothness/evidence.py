"""The posterior of the smoothness, by Laplace's method.

A family of Gaussian priors has parameters theta. It makes some differences of the coefficients independent, with the
log precisions rho(theta). Let z be those differences at the mode, over their prior sds, and let N be the prior
covariance of z less its posterior one. With the likelihood's curvature held fixed, the log evidence has

    the gradient (diag N - z^2) / 2 in rho, and the Fisher information N^2 / 2, entry by entry.

The search for the most probable theta takes Newton's steps with N (N + z z') / 4, which lies between that information
and the observed one. A normal approximation about the peak then integrates theta out.

The engine has its own way with hyperparameters, which serves any prior in which a user puts a `Hyper`. It knows nothing
of how they enter, so it searches without derivatives and tabulates their posterior on a grid, and takes three at most.
Here a varying penalty has one for each knot, up to 320, and a Matern prior has five to seven. Only the constant
penalties could use the engine. With its search for their peaks alone, a default `density` took 4 times as long in
geometric mean (1.6 to 7 times, on nine samples of 100 to 1e6 values).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome
from fastlap._util.types import Array
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.refinement import mode_with_refinement
from fastlap.engine.model.precision import DensePrecision
from fastlap.errors import InferenceError
from fastlap.priors.gaussian_form import GaussianForm

# A larger basis is kept if it gains this many nats. A lesser gain would not show, and would slow all that follows.
WORTHWHILE_EVIDENCE = 1.0
# The quadrature error allowed during the search, in nats and in sds of the mode. It is far below any difference of
# evidence that matters. The final model is refined much further.
SEARCH_ACCURACY = 1e-2


class ConditionalFit(NamedTuple):
    """The Laplace approximation at one theta.

    Attributes
    ----------
    likelihood
        The one that was given, or the same on a finer quadrature.
    mode, log_posterior
        The coefficients at the mode, and the log-likelihood less the penalty there.
    z, variance_reduction
        z and N, as above.
    covariance_with_z
        The posterior covariance of each coefficient (row) with each entry of z (column).
    jacobian
        d rho / d theta, or if that is diagonal, its diagonal.
    hyperprior_curvature
        That of minus the log prior of theta.
    prior_precision
        Forms the prior precision of the coefficients.
    """

    likelihood: Likelihood
    mode: Array
    log_posterior: float
    z: Array
    variance_reduction: Array
    covariance_with_z: Array
    jacobian: Array
    hyperprior_curvature: Array
    prior_precision: Callable[[], Array]

    def in_theta(self, derivatives: Array) -> Array:
        """Turn derivatives in rho, along the last axis, into derivatives in theta."""
        return derivatives @ self.jacobian if self.jacobian.ndim == 2 else derivatives * self.jacobian

    def curvature_in_theta(self, information: Array) -> Array:
        """The curvature of minus the log posterior of theta, given the information in rho."""
        return self.hyperprior_curvature + self.in_theta(self.in_theta(information).T)


class FittedFamily(NamedTuple):
    """A `family` at its most probable parameters `theta`.

    Attributes
    ----------
    log_evidence
        The marginal likelihood, with both the coefficients and theta integrated out.
    likelihood, mode, log_posterior, prior_precision
        As in the `ConditionalFit` at theta.
    degrees_of_freedom
        The share of each difference that the data determine, which is diag N.
    mode_shifts
        Forms a root of the covariance that the uncertainty in theta gives the mode. Adding a constant to the log
        density changes nothing, so its columns may do that too.
    theta_sds
        Forms the posterior sd of each entry of theta.
    """

    family: "PriorFamily"
    theta: Array
    log_evidence: float
    likelihood: Likelihood
    mode: Array
    log_posterior: float
    degrees_of_freedom: Array
    prior_precision: Callable[[], Array]
    mode_shifts: Callable[[], Array]
    theta_sds: Callable[[], Array]


class PriorFamily(ABC):
    """Gaussian priors with parameters theta, which have a prior of their own. The printout calls them `label`."""

    label: str

    @abstractmethod
    def fit(self, likelihood: Likelihood, theta: Array, start: Array) -> FittedFamily | None:
        """Search from these parameters and these coefficients. The result is None if there is no mode."""

    def _integrated(self, theta: Array, peak: float, fit: ConditionalFit) -> FittedFamily:
        """Integrate theta out by Laplace's method.

        `peak` is its log posterior, less the likelihood's constant and plus log(2 pi) / 2 for each parameter.
        """
        fisher_information = fit.variance_reduction * fit.variance_reduction / 2
        precision = DensePrecision.from_matrix(fit.curvature_in_theta(fisher_information))

        def mode_shifts() -> Array:
            slopes = fit.in_theta(fit.covariance_with_z * fit.z)  # minus d mode / d theta
            return precision.whiten_gradients(slopes)

        return FittedFamily(
            family=self,
            theta=theta,
            log_evidence=peak + fit.likelihood.log_constant + precision.log_volume,
            likelihood=fit.likelihood,
            mode=fit.mode,
            log_posterior=fit.log_posterior,
            degrees_of_freedom=fit.variance_reduction.diagonal(),
            prior_precision=fit.prior_precision,
            mode_shifts=mode_shifts,
            theta_sds=lambda: np.sqrt(precision.variances()),
        )


def total_evidence(fits: list[FittedFamily]) -> float:
    """The log of the sum of their evidences, which is minus infinity if there are none."""
    return float(np.logaddexp.reduce([fit.log_evidence for fit in fits], initial=-math.inf))


def most_probable(fits: list[FittedFamily]) -> FittedFamily:
    """The one with the greatest evidence."""
    return max(fits, key=lambda fit: fit.log_evidence)


def mode_if_any(
    likelihood: Likelihood, prior: GaussianForm, start: Array, most_nodes: int
) -> tuple[Likelihood, Optimum | None]:
    """The likelihood on a fine enough quadrature, and the mode; or None if there is none within so many nodes."""
    try:
        likelihood, optimum = mode_with_refinement(likelihood, prior.compile(), start, SEARCH_ACCURACY, most_nodes)
    except InferenceError:
        return likelihood, None
    return likelihood, optimum if optimum.outcome == Outcome.CONVERGED else None
