"""Matrices whose eigenvectors are constant: a C + b I for a constant symmetric C, and sums of constant diagonals.

The covariance of a mixed model, or of a Gaussian process with a known length scale, is such a matrix. It is decomposed
once, when it is recorded. A density or a solve then takes n^2 steps at most, and not n^3.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastlap._core.tape.cells import entry, has_variable
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.spectral import SymmetricEigen
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import apply, broadcast
from fastlap.custom.recording.linear_algebra.layout import diagonal, is_diagonal, shared, stored
from fastlap.custom.recording.tape import Cell, Cells, current

# A smaller matrix costs too little to factor for the search to be worth its time, in each round of a recorded loop.
LEAST_SIZE = 6
# A matrix is followed back through this many steps. That is ample for a covariance, and bounds the work in a loop.
MAX_DEPTH = 6
# Eigenvalues are found to within the rounding error of the largest, whereas a Cholesky factor is as accurate in any
# units. So the diagonal of C may span only this ratio, and at most four digits are lost to that.
MAX_DIAGONAL_RATIO = 1e4


class Spectrum(NamedTuple):
    values: Array  # cells, in no order
    vectors: Array | None  # constant columns, or None for the identity


def spectrum_of(matrix: Array) -> Spectrum | None:
    """The eigenvalues and the constant eigenvectors of a matrix of variables, if its steps show that it has them."""
    n = matrix.shape[-1]
    terms = _terms(stored(matrix)[0], MAX_DEPTH) if matrix.ndim == 2 and n >= LEAST_SIZE else None
    if terms is None or not has_variable(matrix):
        return None
    constants = [constant.reshape(n, n) for _, constant in terms]
    diagonals, vectors = [diagonal(constant) for constant in constants], None
    if not all(map(is_diagonal, constants)):
        others = [k for k, one in enumerate(constants) if not (is_diagonal(one) and (diagonals[k] == one[0, 0]).all())]
        constant, sizes = constants[others[0]], abs(diagonals[others[0]])
        if len(others) > 1 or not (constant == constant.T).all() or sizes.max() > MAX_DIAGONAL_RATIO * sizes.min():
            return None
        decomposed = shared(SymmetricEigen(n), (), constant.flatten())
        diagonals[others[0]], vectors = decomposed[:n], decomposed[n:].reshape(n, n).T
    parts = [broadcast("multiply", np.array(entry(weight)), diagonals[k]) for k, (weight, _) in enumerate(terms)]
    return Spectrum(functools.reduce(functools.partial(broadcast, "add"), parts), vectors)


def _terms(cells: Cells, depth: int) -> list[tuple[Cell, Array]] | None:
    """Flat cells as a sum of constant arrays, each with a single cell for its weight."""
    if not isinstance(cells, np.ndarray) or not depth:
        return None
    if not has_variable(cells):
        return [(1.0, cells)] if np.isfinite(cells).all() else None
    operation, inputs = current().producer(cells) or (None, ())
    name = operation.name if isinstance(operation, Elementwise) else None
    singles = [part for part in inputs if not isinstance(part, np.ndarray)]
    weights: list[Cell]
    if name == "multiply" and len(singles) == 1:
        weights, inputs = singles, tuple(part for part in inputs if isinstance(part, np.ndarray))
    elif name in _SIGNS:
        weights = list(_SIGNS[name])
    else:
        return None
    terms = []
    for weight, part in zip(weights, inputs, strict=True):
        inner = _terms(part, depth - 1)
        if inner is None:
            return None
        terms += [(apply("multiply", factor, weight), constant) for factor, constant in inner]
    return terms


_SIGNS = {"add": (1.0, 1.0), "subtract": (1.0, -1.0), "negative": (-1.0,)}
