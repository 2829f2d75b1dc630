"""The precision of a Gaussian, behind an interface, so that algorithms need not know how it is stored."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy.linalg import lapack

from fastlap._util.lazy import cached_property
from fastlap._util.linalg import lower_inverse
from fastlap._util.types import Array, Indices


class Precision(ABC):
    """A positive definite matrix P. Its inverse is the covariance L L', for one fixed square root L.

    Vectors lie along the last axis of an array, so a method takes one vector or a row for each of many.
    """

    dim: int

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """log det P."""

    @abstractmethod
    def whiten(self, deviations: Array) -> Array:
        """L^-1 x, which makes deviations from the Gaussian's mean standard normal."""

    @abstractmethod
    def unwhiten(self, scores: Array) -> Array:
        """L z, which makes standard normal scores into deviations from the mean."""

    @abstractmethod
    def whiten_gradients(self, gradients: Array) -> Array:
        """L' g, which makes a gradient or a linear function of x into the same of z. Its length is that one's sd."""

    @abstractmethod
    def variances(self) -> Array:
        """The diagonal of P^-1."""

    @abstractmethod
    def conditional_sds(self) -> Array:
        """The sd of each coordinate given the others, which is diag(P)^-1/2."""

    def solve(self, vectors: Array) -> Array:
        """P^-1 b."""
        return self.unwhiten(self.whiten_gradients(vectors))

    def covariances(self, coordinates: Indices) -> Array:
        """These rows of P^-1."""
        units = np.zeros((len(coordinates), self.dim))
        units[np.arange(len(coordinates)), coordinates] = 1
        return self.solve(units)

    @abstractmethod
    def dense_root(self) -> Array:
        """L as a lower triangular matrix. It is for work that is dense by nature, and takes dim^2 of memory."""


class DensePrecision(Precision):
    """Held as the lower triangular root L of its inverse."""

    def __init__(self, covariance_root: Array) -> None:
        self._root, self.dim = covariance_root, len(covariance_root)

    @classmethod
    def from_hessian(cls, hessian: Array) -> Self:
        """Factor minus the Hessian of a log density. `LinAlgError` says that it is not positive definite."""
        # Factoring from the last coordinate to the first makes the inverse of the factor lower triangular.
        reversed_root, failed = lapack.dpotrf(-hessian[::-1, ::-1], lower=True)
        if failed:
            raise np.linalg.LinAlgError("The Hessian is not negative definite.")
        return cls(lapack.dtrtri(reversed_root, lower=True, overwrite_c=True)[0].T[::-1, ::-1].copy())

    @property
    def log_determinant(self) -> float:
        return -2 * float(np.log(np.diagonal(self._root)).sum())

    def whiten(self, deviations: Array) -> Array:
        return deviations @ self._inverse_root.T

    def unwhiten(self, scores: Array) -> Array:
        return scores @ self._root.T

    def whiten_gradients(self, gradients: Array) -> Array:
        return gradients @ self._root

    def variances(self) -> Array:
        return np.square(self._root).sum(axis=1)

    def conditional_sds(self) -> Array:
        return 1 / np.linalg.norm(self._inverse_root, axis=0)

    def dense_root(self) -> Array:
        return self._root

    @cached_property
    def _inverse_root(self) -> Array:
        return lower_inverse(self._root)
