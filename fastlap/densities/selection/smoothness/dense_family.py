"""The evidence under a family of priors on any basis, by dense linear algebra. evidence.py has the formulas."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from fastlap._core.density.ascent import PythonSurface
from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._core.optimise.newton import Optimum
from fastlap._util.types import Array
from fastlap.bases.rules import MAX_NODES
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.evidence import ConditionalFit, FittedFamily, PriorFamily, mode_if_any
from fastlap.priors.gaussian_form import GaussianForm


class FamilyMember(NamedTuple):
    """The prior at one theta, with the log determinant of its precision and d rho / d theta.

    `root` takes the coefficients to z. If that matrix is diagonal, it is held as a vector.
    """

    form: GaussianForm
    log_determinant: float
    root: Array
    jacobian: Array

    def standardised(self, coefficients: Array) -> Array:
        """z for a vector of coefficients, or for each column of a matrix."""
        return self.root @ coefficients if self.root.ndim == 2 else (self.root * coefficients.T).T


class DenseFamily(PriorFamily):
    """The quadrature is refined during the search, and a prior that needs more than `most_nodes` is out of bounds."""

    most_nodes = MAX_NODES

    @abstractmethod
    def at(self, theta: Array) -> FamilyMember:
        """The prior with these parameters."""

    @abstractmethod
    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        """The log prior of theta plus log(2 pi) / 2 for each parameter, its gradient, and a positive curvature."""

    def fit(self, likelihood: Likelihood, theta: Array, start: Array) -> FittedFamily | None:
        evidence = _DenseEvidence(self, likelihood, start)
        theta, peak = PythonSurface(len(theta), evidence.evaluate, evidence.accept).ascend(theta)
        return self._integrated(theta, peak, evidence.accepted) if peak > -math.inf else None


class _DenseEvidence:
    """The log posterior of theta, as the ascent asks for it. Each search for a mode starts from the last accepted."""

    accepted: ConditionalFit
    _trial: tuple[FamilyMember, Optimum, Array, Array]

    def __init__(self, family: DenseFamily, likelihood: Likelihood, start: Array) -> None:
        self._family = family
        self._likelihood = likelihood
        self._start = start

    def evaluate(self, theta: Array) -> float:
        """The value at a trial point, or minus infinity if there is no mode there."""
        member = self._family.at(theta)
        self._likelihood, optimum = mode_if_any(self._likelihood, member.form, self._start, self._family.most_nodes)
        if optimum is None:
            return -math.inf
        log_prior, prior_gradient, prior_curvature = self._family.log_prior(theta)
        self._trial = (member, optimum, prior_gradient, prior_curvature)
        return optimum.value + (member.log_determinant - optimum.log_determinant) / 2 + log_prior

    def accept(self) -> tuple[Array, Array]:
        """Move to the last trial point, and give the gradient and Newton's step there."""
        member, optimum, prior_gradient, prior_curvature = self._trial
        z = member.standardised(optimum.point)
        factor = cholesky_of(-optimum.hessian)
        assert factor is not None  # as the search has converged
        covariance_with_z = member.standardised(factor.inverse()).T
        reduction = -member.standardised(covariance_with_z)
        reduction.flat[:: len(z) + 1] += 1
        self._start = optimum.point
        self.accepted = ConditionalFit(
            likelihood=self._likelihood,
            mode=optimum.point,
            log_posterior=optimum.value,
            z=z,
            variance_reduction=reduction,
            covariance_with_z=covariance_with_z,
            jacobian=member.jacobian,
            hyperprior_curvature=prior_curvature,
            prior_precision=lambda: member.form.precision,
        )
        gradient = prior_gradient + self.accepted.in_theta(reduction.diagonal() - z * z) / 2
        curvature = self.accepted.curvature_in_theta(reduction * (reduction + np.outer(z, z)) / 4)
        return gradient, np.linalg.solve(curvature, gradient)  # with rounded data it need not be definite
