"""The rows that get a site each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastlap._core.rows import products
from fastlap._core.rows.matrix import Matrix
from fastlap._util.types import Array, Indices


class RowTerms(Protocol):
    """The log-likelihood of each row of a matrix. _core/regression/tilted.pyx has one, and documents it."""

    @property
    def matrix(self) -> Matrix: ...

    def at(self, parameters: Array, centres: Array, threads: int, rows: Indices | None = None) -> Array: ...

    def tilted(
        self, parameters: Array, centres: Array, sds: Array, slopes: Array, precisions: Array, threads: int
    ) -> Array: ...


class Factor(NamedTuple):
    """Some rows. `parameters` takes the model's coordinates after the coefficients to those that the `terms` read."""

    terms: RowTerms
    parameters: Callable[[Array], Array]


class HasSites(ABC):
    """A model whose log density may be a quadratic in its first coordinates, plus a sum over rows."""

    @abstractmethod
    def factors(self) -> list[Factor]:
        """The rows, on the internal scale. There are none if the model is of another form, or is remote."""


class Tilted(NamedTuple):
    """Each row's tilted law, in units in which its predictor is standard under the Gaussian. tilted.pyx has more."""

    log_mass: Array
    mean: Array
    variance: Array
    skewness: Array
    kurtosis: Array


class StackedRows:
    """The rows of several factors as one matrix X, of shape (n, p). products.pyx defines the products."""

    def __init__(self, factors: Sequence[Factor], threads: int) -> None:
        self._factors, self._threads = factors, threads
        self.matrices = [factor.terms.matrix for factor in factors]
        ends = np.cumsum([matrix.n for matrix in self.matrices]).tolist()
        self.parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.n, self.p = ends[-1], self.matrices[0].p

    def times(self, coefficients: Array) -> Array:
        return _joined([products.times(matrix, coefficients, self._threads) for matrix in self.matrices])

    def quadratic_forms(self, cov: Array) -> Array:
        return _joined([products.quadratic_forms(matrix, cov, self._threads) for matrix in self.matrices])

    def transposed_times(self, weights: Array) -> Array:
        return self._summed(
            lambda k, part: products.transposed_times(self.matrices[k], weights[:, part], self._threads)
        )

    def gram(self, weights: Array) -> Array:
        return self._summed(lambda k, part: products.gram(self.matrices[k], weights[part], self._threads))

    def power_sums(self, coefficients: Array, weights: Array) -> Array:
        return self._summed(
            lambda k, part: products.power_sums(self.matrices[k], coefficients, weights[:, part], self._threads)
        )

    def neighbours(
        self, coefficients: Array, scales: Array, weights: Array, least: float
    ) -> tuple[Indices, Array, Array]:
        found = [
            products.neighbours(matrix, coefficients, scales[part], weights[part], least, self._threads)
            for matrix, part in zip(self.matrices, self.parts, strict=True)
        ]
        owners, values, sums = zip(*found, strict=True)
        return np.concatenate(owners), np.concatenate(values), np.sum(sums, axis=0)

    def at(self, parameters: Array, centres: Array) -> Array:
        """Each row's log-likelihood and its two derivatives, of shape (3, n)."""
        return _joined(
            [
                terms.at(own(parameters), centres[part], self._threads)
                for (terms, own), part in zip(self._factors, self.parts, strict=True)
            ]
        )

    def values(self, parameters: Array, rows: Indices, centres: Array) -> Array:
        """The log-likelihood of some rows, each at all of its own row of `centres`."""
        result = np.empty(centres.shape)
        for (terms, own), part in zip(self._factors, self.parts, strict=True):
            if (is_here := (rows >= part.start) & (rows < part.stop)).any():
                repeated = np.repeat(rows[is_here] - part.start, centres[0].size)
                found = terms.at(own(parameters), centres[is_here].ravel(), self._threads, repeated)[0]
                result[is_here] = found.reshape(-1, *centres.shape[1:])
        return result

    def tilted(self, parameters: Array, centres: Array, sds: Array, slopes: Array, precisions: Array) -> Tilted:
        laws = [
            terms.tilted(own(parameters), centres[part], sds[part], slopes[part], precisions[part], self._threads)
            for (terms, own), part in zip(self._factors, self.parts, strict=True)
        ]
        return Tilted(*_joined(laws))

    def _summed(self, term: Callable[[int, slice], Array]) -> Array:
        total = term(0, self.parts[0])
        for k in range(1, len(self.parts)):
            total += term(k, self.parts[k])
        return total


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
