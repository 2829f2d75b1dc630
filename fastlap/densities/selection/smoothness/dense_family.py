"""The evidence under a family of priors on any basis, by dense linear algebra."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from fastlap._core.density.ascent import Callbacks
from fastlap._core.optimise.newton import Optimum
from fastlap._util.linalg import inverse
from fastlap._util.types import Array
from fastlap.bases.rules import MAX_NODES
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.selection.smoothness.evidence import Fit, PriorFamily, Setting, find_mode
from fastlap.priors.gaussian import GaussianForm


class Member(NamedTuple):
    """One prior of a family. z is `rows` @ v, or `rows` * v for a vector, and has independent entries under it."""

    form: GaussianForm
    log_determinant: float
    rows: Array
    jacobian: Array

    def standardised(self, matrix: Array) -> Array:
        return self.rows @ matrix if self.rows.ndim == 2 else (self.rows * matrix.T).T


class DenseFamily(PriorFamily):
    """The quadrature is refined on the way, and a prior that needs more than `most_nodes` is out of bounds."""

    most_nodes = MAX_NODES

    @abstractmethod
    def at(self, theta: Array) -> Member: ...

    @abstractmethod
    def log_prior(self, theta: Array) -> tuple[float, Array, Array]:
        """The value, less log(2 pi) / 2 for each parameter; the gradient; and a positive curvature."""

    def climb(self, likelihood: Likelihood, theta: Array, start: Array) -> Setting | None:
        tried: tuple[Member, Optimum, Array, Array]
        kept: Fit

        def value(theta: Array) -> float:
            nonlocal likelihood, tried
            member, (log_prior, *derivatives) = self.at(theta), self.log_prior(theta)
            likelihood, optimum = find_mode(likelihood, member.form, start, self.most_nodes)
            if optimum is None:
                return -math.inf
            tried = member, optimum, derivatives[0], derivatives[1]
            return optimum.value + (member.log_determinant - optimum.log_determinant) / 2 + log_prior

        def keep() -> tuple[Array, Array]:
            nonlocal start, kept
            member, optimum, gradient, curvature = tried
            start, responses = optimum.point, member.standardised(inverse(-optimum.hessian)).T
            z, learnt = member.standardised(start), np.eye(len(member.rows)) - member.standardised(responses)
            parts = z, learnt, responses, member.jacobian, curvature
            kept = Fit(likelihood, start, optimum.value, *parts, lambda: member.form.precision)
            gradient = gradient + kept.pulled_back(learnt.diagonal() - z * z) / 2
            return gradient, np.linalg.solve(kept.with_information(learnt * (learnt + np.outer(z, z)) / 4), gradient)

        theta, peak = Callbacks(len(theta), value, keep).ascend(theta)
        return self._setting(theta, peak, kept) if peak > -math.inf else None
