"""Parameters whose entries constrain each other, as functions of free coordinates.

Each works along the last axes of an array, and is written in NumPy that can be recorded.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.engine.model.parameters import entry_names

SUM_ROUNDING = 1e-6  # that a simplex may have, as one typed with a few digits does not


class Constraint(ABC):
    """The parameter `name`, of this `shape`. Its free coordinates have the shape `free_shape`, and these `lows`."""

    AXES: ClassVar[int] = 1
    free_shape: tuple[int, ...]
    lows: Array | float = -np.inf

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.name, self.shape = name, shape

    @property
    def free_names(self) -> list[str]:
        return entry_names(f"free {self.name}", self.free_shape)

    @abstractmethod
    def constrained(self, free: Any) -> tuple[Any, Any]:
        """The parameter, and the terms of the log Jacobian."""

    @abstractmethod
    def free(self, value: Array) -> Array:
        """The inverse. It raises a ValueError if the value breaks the constraint."""

    @abstractmethod
    def pulled_back(self, free: Array, gradient: Array) -> Array:
        """The gradient in the free coordinates of a function with this one in the parameter, plus the log Jacobian."""

    def _require(self, holds: Any, value: Array, what: str, example: str) -> None:
        if not np.all(holds):
            raise ValueError(f"The start for {self.name!r} must {what}, but is {value}. Start from {example}.")


class Simplex(Constraint):
    """Positive entries that sum to one. Each takes the share expit(u) of what those before it have left.

    Under a Dirichlet those shares are independent. The density is that of all the entries but the last.
    """

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__(name, shape)
        self.free_shape = (*shape[:-1], shape[-1] - 1)

    def constrained(self, free: Any) -> tuple[Any, Any]:
        zeros = np.zeros((*free.shape[:-1], 1))
        taken, left = -np.logaddexp(0, -free), -np.cumsum(np.logaddexp(0, free), axis=-1)
        logs = np.concatenate([taken, zeros], axis=-1) + np.concatenate([zeros, left], axis=-1)
        return np.exp(logs), logs

    def free(self, value: Array) -> Array:
        is_simplex = np.all(value > 0) and np.all(np.abs(value.sum(axis=-1) - 1) <= SUM_ROUNDING)
        self._require(is_simplex, value, "be positive and sum to one", f"np.full({self.shape}, 1 / {self.shape[-1]})")
        return np.log(value[..., :-1] / _sums_from(value)[..., 1:])

    def pulled_back(self, free: Array, gradient: Array) -> Array:
        of_logs = gradient * self.constrained(free)[0] + 1
        return of_logs[..., :-1] - np.exp(-np.logaddexp(0, -free)) * _sums_from(of_logs)[..., :-1]


class Ordered(Constraint):
    """Rising entries: the first, and then the gaps."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__(name, shape)
        self.free_shape, self.lows = shape, np.append(-np.inf, np.zeros(shape[-1] - 1))

    def constrained(self, free: Any) -> tuple[Any, Any]:
        return np.cumsum(free, axis=-1), 0.0

    def free(self, value: Array) -> Array:
        self._require(np.diff(value) > 0, value, "rise strictly", f"np.linspace(-1, 1, {self.shape[-1]})")
        return np.diff(value, prepend=0)

    def pulled_back(self, free: Array, gradient: Array) -> Array:
        return _sums_from(gradient)


class Covariance(Constraint):
    """A positive definite U D U', by the diagonal of D and then the entries below the unit diagonal of U.

    The density is that of the matrix's lower triangle, as a Wishart's is.
    """

    AXES = 2

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__(name, shape)
        size = self._size = shape[-1]
        self._below, count = np.tril_indices(size, -1), math.comb(size, 2)
        self.free_shape, self.lows = (*shape[:-2], size + count), np.append(np.zeros(size), np.full(count, -np.inf))
        self._places, self._powers = np.zeros((size, size), np.intp), np.arange(size)[::-1]
        self._places[self._below] = size + np.arange(count)

    def _factors(self, free: Any) -> tuple[Any, Any]:
        return free[..., self._places] * np.tri(self._size, k=-1) + np.eye(self._size), free[..., : self._size]

    def constrained(self, free: Any) -> tuple[Any, Any]:
        unit, diagonal = self._factors(free)
        product = (unit * diagonal[..., None, :]) @ np.swapaxes(unit, -1, -2)
        return (product + np.swapaxes(product, -1, -2)) / 2, self._powers * np.log(diagonal)

    def free(self, value: Array) -> Array:
        matrices = value.reshape(-1, self._size, self._size)
        roots = np.reshape([checks.cholesky(f"The start for {self.name!r}", one) for one in matrices], value.shape)
        diagonal = np.diagonal(roots, 0, -2, -1)
        return np.concatenate([np.square(diagonal), (roots / diagonal[..., None, :])[..., *self._below]], axis=-1)

    def pulled_back(self, free: Array, gradient: Array) -> Array:
        unit, diagonal = self._factors(free)
        pulled = (gradient + np.swapaxes(gradient, -1, -2)) @ unit
        of_diagonal = np.sum(unit * pulled, axis=-2) / 2 + self._powers / diagonal
        return np.concatenate([of_diagonal, (pulled * diagonal[..., None, :])[..., *self._below]], axis=-1)


class Unconstrained(Constraint):
    """Entries that are their own coordinates, although each may have bounds."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__(name, shape)
        self.free_shape = shape

    @property
    def free_names(self) -> list[str]:
        return entry_names(self.name, self.shape)

    def constrained(self, free: Any) -> tuple[Any, Any]:
        return free, 0.0

    def free(self, value: Array) -> Array:
        return value

    def pulled_back(self, free: Array, gradient: Array) -> Array:
        return gradient


CONSTRAINTS: dict[str, type[Constraint]] = {"simplex": Simplex, "ordered": Ordered, "covariance": Covariance}


def constraint_of(kind: str, name: str, shape: tuple[int, ...]) -> Constraint:
    constraint = CONSTRAINTS[checks.choice(f"bounds[{name!r}]", kind, list(CONSTRAINTS))]
    if len(shape) < constraint.AXES or len(set(shape[-constraint.AXES :])) > 1 or (kind == "simplex" and shape[-1] < 2):
        wanted = "a square matrix" if constraint.AXES == 2 else "a vector of two entries or more"
        raise ValueError(f"x0[{name!r}] has shape {shape}, but to be {kind!r} it must be {wanted}, or a stack of them.")
    return constraint(name, shape)


def _sums_from(values: Array) -> Array:
    """The sum of each entry and those after it."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]
