"""The precision of a Gaussian, behind an interface, so that algorithms need not know how it is stored."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from fastlap._util.lazy import cached_property
from fastlap._util.linalg import lower_factor, lower_inverse, unit_rows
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

    @abstractmethod
    def stretched(self, multipliers: Array) -> "Precision":
        """The precision, of the same kind, after each coordinate is multiplied by a positive number."""

    @abstractmethod
    def dense_root(self) -> Array:
        """A lower triangular root, which is the L of `triangular`. It takes dim^2 of memory, for work that is dense."""

    def triangular(self) -> "Precision":
        """The same precision, with a lower triangular L."""
        return self

    @property
    def log_volume(self) -> float:
        """log det L. The Gaussian's integral is its height times this volume times (2 pi)^(dim / 2)."""
        return -self.log_determinant / 2

    def solve(self, vectors: Array) -> Array:
        """P^-1 b."""
        return self.unwhiten(self.whiten_gradients(vectors))

    def unwhiten_overwriting(self, scores: Array) -> Array:
        """`unwhiten` for a large matrix of scores that the caller no longer needs, whose memory may be reused."""
        return self.unwhiten(scores)

    def covariances(self, coordinates: Indices) -> Array:
        """These rows of P^-1."""
        return self.solve(unit_rows(coordinates, self.dim))

    def dense_covariance(self) -> Array:
        """The whole of P^-1, for work that is dense by nature."""
        root = self.dense_root()
        return root @ root.T

    def adapted(self, whitened_root: Array) -> "DensePrecision":
        """The precision of draws that have the covariance R R' once this one whitens them. R may be any square root.

        This is how every adaptation learns correlations, and so the result is dense.
        """
        return DensePrecision.from_covariance_root(self.unwhiten(whitened_root.T).T)


class DensePrecision(Precision):
    """Held as the lower triangular root L of its inverse."""

    def __init__(self, covariance_root: Array) -> None:
        self._root, self.dim = covariance_root, len(covariance_root)

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        """Factor P itself, by Cholesky's method. `LinAlgError` says that it is not positive definite."""
        # Factoring from the last coordinate to the first makes the inverse of the factor lower triangular.
        reversed_root, failed = lapack.dpotrf(matrix[::-1, ::-1], lower=True)
        if failed:
            raise np.linalg.LinAlgError("The precision matrix is not positive definite.")
        if not len(matrix):  # LAPACK refuses to invert an empty matrix
            return cls(reversed_root)
        return cls(lapack.dtrtri(reversed_root, lower=True, overwrite_c=True)[0].T[::-1, ::-1].copy())

    @classmethod
    def from_hessian(cls, hessian: Array) -> Self:
        """Factor minus the Hessian of a log density. `LinAlgError` says that it is not positive definite."""
        return cls.from_matrix(-hessian)

    @classmethod
    def from_covariance(cls, covariance: Array) -> Self:
        """The inverse of a covariance matrix. `LinAlgError` says that it is not positive definite."""
        return cls(np.linalg.cholesky(covariance))

    @classmethod
    def from_covariance_root(cls, root: Array) -> Self:
        """The inverse of root @ root.T, for a root that need not be triangular."""
        return cls(lower_factor(root))

    @property
    def log_determinant(self) -> float:
        return -2 * float(np.log(np.diagonal(self._root)).sum())

    def whiten(self, deviations: Array) -> Array:
        if deviations.ndim == 2 and not deviations.flags.c_contiguous:
            # Importance draws keep each coordinate contiguous, for speed. This product keeps that layout.
            return (self._inverse_root @ deviations.T).T
        return deviations @ self._inverse_root.T

    def unwhiten(self, scores: Array) -> Array:
        return scores @ self._root.T

    def unwhiten_overwriting(self, scores: Array) -> Array:
        # A triangular product takes half the arithmetic of a full one, and needs no second matrix.
        return blas.dtrmm(1, self._root.T, scores, side=1, overwrite_b=True) if scores.size else scores

    def whiten_gradients(self, gradients: Array) -> Array:
        return gradients @ self._root

    def variances(self) -> Array:
        return np.square(self._root).sum(axis=1)

    def conditional_sds(self) -> Array:
        return 1 / np.linalg.norm(self._inverse_root, axis=0)

    def stretched(self, multipliers: Array) -> "DensePrecision":
        return DensePrecision(multipliers[:, None] * self._root)

    def dense_root(self) -> Array:
        return self._root

    @cached_property
    def _inverse_root(self) -> Array:
        return lower_inverse(self._root)


class DiagonalPrecision(Precision):
    """Independent coordinates with these sds. It serves where there is no Hessian to give the correlations."""

    def __init__(self, sds: Array) -> None:
        self._sds, self.dim = sds, len(sds)

    @property
    def log_determinant(self) -> float:
        return -2 * float(np.log(self._sds).sum())

    def whiten(self, deviations: Array) -> Array:
        return deviations / self._sds

    def unwhiten(self, scores: Array) -> Array:
        return scores * self._sds

    def whiten_gradients(self, gradients: Array) -> Array:
        return gradients * self._sds

    def variances(self) -> Array:
        return np.square(self._sds)

    def conditional_sds(self) -> Array:
        return self._sds.copy()

    def stretched(self, multipliers: Array) -> "DiagonalPrecision":
        return DiagonalPrecision(multipliers * self._sds)

    def dense_root(self) -> Array:
        return np.diag(self._sds)


class LowRankPrecision(Precision):
    """That of a Gaussian that is stretched along a few orthonormal `axes`, and then by `scales` in each coordinate."""

    def __init__(self, scales: Array, axes: Array, stretches: Array) -> None:
        self.scales, self.axes, self.stretches, self.dim = scales, axes, stretches, len(scales)

    @property
    def log_determinant(self) -> float:
        return -2 * float(np.log(self.scales).sum() + np.log(self.stretches).sum())

    def whiten(self, deviations: Array) -> Array:
        return self._stretch(deviations / self.scales, -1)

    def unwhiten(self, scores: Array) -> Array:
        return self._stretch(scores, 1) * self.scales

    def whiten_gradients(self, gradients: Array) -> Array:
        return self._stretch(gradients * self.scales, 1)

    def variances(self) -> Array:
        return self.scales**2 * (1 + (self.stretches**2 - 1) @ self.axes**2)

    def conditional_sds(self) -> Array:
        return self.scales / np.sqrt(1 + (self.stretches**-2 - 1) @ self.axes**2)

    def stretched(self, multipliers: Array) -> "LowRankPrecision":
        return LowRankPrecision(multipliers * self.scales, self.axes, self.stretches)

    def dense_root(self) -> Array:
        return self._triangular.dense_root()

    def triangular(self) -> Precision:
        return self._triangular

    @cached_property
    def _triangular(self) -> DensePrecision:
        return DensePrecision.from_covariance(self._stretch(np.eye(self.dim), 2)).stretched(self.scales)

    def _stretch(self, rows: Array, power: int) -> Array:
        return rows + rows @ self.axes.T * (self.stretches**power - 1) @ self.axes
