"""The posterior of the smoothness, by Laplace's method.

A family of Gaussian priors has the precision diag(exp(rho(theta))) on some differences of the coefficients. Let z be
those differences at the mode, over their prior sds, and N their prior covariance less their posterior one. With the
likelihood's curvature held fixed, the log evidence has the gradient (diag N - z^2) / 2 in rho, and the Fisher
information N^2 / 2, entry by entry. Newton's steps use N (N + z z') / 4, which lies between that and the observed one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Penalised
from fastlap._util.types import Array
from fastlap.bases.rules import MAX_NODES
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.refinement import mode_with_refinement
from fastlap.errors import InferenceError
from fastlap.priors.gaussian import GaussianForm


class Setting(NamedTuple):
    """A family at its most probable parameters `theta`, with the coefficients at their `mode`.

    `log_evidence` integrates over both. `freedom` is the share of each difference that the data determine, and `height`
    the log posterior at the mode. `precision` gives the prior's, and `shifts` a root of the covariance that the
    uncertainty in theta gives the mode, but for a move of its level.
    """

    log_evidence: float
    family: "PriorFamily"
    theta: Array
    likelihood: Likelihood
    mode: Array
    height: float
    freedom: Array
    precision: Callable[[], Array]
    shifts: Callable[[], Array]


class Fit(NamedTuple):
    """What is known at one theta. `learnt` is N, and `responses` the covariance of each coefficient with z.

    `jacobian` is d rho / d theta, or its diagonal. `curvature` is that of minus theta's log prior, at least in its
    upper triangle. The `likelihood` may have had its quadrature refined.
    """

    likelihood: Likelihood
    mode: Array
    height: float
    z: Array
    learnt: Array
    responses: Array
    jacobian: Array
    curvature: Array
    precision: Callable[[], Array]

    def pulled_back(self, derivatives: Array) -> Array:
        """From rho to theta, along the last axis."""
        return derivatives @ self.jacobian if self.jacobian.ndim == 2 else derivatives * self.jacobian

    def with_information(self, information: Array) -> Array:
        """The curvature in theta, given the likelihood's in rho."""
        return self.curvature + self.pulled_back(self.pulled_back(information).T)


class PriorFamily(ABC):
    label: str

    @abstractmethod
    def climb(self, likelihood: Likelihood, theta: Array, start: Array) -> Setting | None:
        """From these parameters and coefficients. None if there is no mode."""

    def _setting(self, theta: Array, value: float, fit: Fit) -> Setting:
        """Laplace's integral about a peak of this value, which leaves out the likelihood's constant."""
        factor = np.linalg.cholesky(fit.with_information(fit.learnt * fit.learnt / 2).T)
        log_evidence = value + fit.likelihood.log_constant - float(np.log(factor.diagonal()).sum())

        def shifts() -> Array:
            return solve_triangular(factor, fit.pulled_back(fit.responses * fit.z).T, lower=True, check_finite=False).T

        freedom = fit.learnt.diagonal()
        return Setting(log_evidence, self, theta, fit.likelihood, fit.mode, fit.height, freedom, fit.precision, shifts)


def total_evidence(settings: list[Setting]) -> float:
    return float(np.logaddexp.reduce([setting.log_evidence for setting in settings], initial=-math.inf))


def find_mode(
    likelihood: Likelihood, form: GaussianForm, start: Array, most_nodes: int = 0
) -> tuple[Likelihood, Optimum | None]:
    """The quadrature is refined if there seems to be no mode; or in any case, as far as `most_nodes`."""
    prior = form.compile()
    optimum = None if most_nodes else maximise(Penalised(likelihood.target, prior), start, 1e-4)
    if optimum is None or optimum.outcome != Outcome.CONVERGED:
        try:
            likelihood, optimum = mode_with_refinement(likelihood, prior, start, 1e-2, most_nodes or MAX_NODES)
        except InferenceError:
            return likelihood, None
    return likelihood, optimum if optimum.outcome == Outcome.CONVERGED else None
