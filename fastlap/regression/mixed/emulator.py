"""A polynomial that stands in for a costly, smooth function at the draws of an importance sample.

It is fitted to the function's values at a few of the draws, which are chosen to reach further out than the posterior
does. Its error is measured by leaving each of those out, and again at the draws to which it gives the most weight.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastlap._util.types import Array, Indices

NODES_PER_FEATURE, SPARE_NODES = 1.4, 16
HEAVIEST = 8  # draws at which each fit is tried afresh
HEAVIEST_ERROR = 4  # tolerances. They lie far out, where a polynomial is at its worst
RIDGE = 1e-10
BLOCK_FEATURES = 2**19  # values held at a time, which take 4 MiB

Features = Callable[[Array], Array]


class Emulator:
    """Each of the `levels` takes points to more features than the last. The first output is a log weight's part.

    It gives up for good if no level keeps every output within the `tolerance` in root mean square, with at most
    `most_nodes` values of the function. `error` is that of the last fit.
    """

    def __init__(self, levels: Sequence[Features], tolerance: float, most_nodes: float) -> None:
        self._levels, self._tolerance, self._most_nodes = list(levels), tolerance, most_nodes
        self._points: list[Array] = []
        self._values: list[Array] = []
        self._importances: list[Array] = []
        self.error = math.inf

    @property
    def is_alive(self) -> bool:
        return bool(self._levels)

    @property
    def nodes(self) -> int:
        return sum(map(len, self._points))

    @np.errstate(all="ignore")
    def at(
        self, points: Array, others: Array, guess: Array, function: Callable[[Indices], Array], rng: np.random.Generator
    ) -> Array | None:
        """The outputs at these points, whose log weights are `others` plus the first output, or about `guess`.

        `function` gives the true outputs at some positions. Those take the place of the emulated ones.
        """
        known: dict[int, Array] = {}

        def add(rows: Indices, importances: Array) -> Array:
            values = function(rows)
            known.update(zip(rows.tolist(), values, strict=True))
            is_finite = np.isfinite(values).all(axis=1)
            self._points.append(points[rows[is_finite]])
            self._values.append(values[is_finite])
            self._importances.append(importances[is_finite])
            return values

        weights = _relative(guess)
        while self._levels:
            features = self._levels[0]
            needed = int(NODES_PER_FEATURE * features(points[:1]).shape[1]) + SPARE_NODES
            if max(needed, self.nodes) > self._most_nodes:
                break
            if needed > self.nodes:
                chances = np.sqrt(weights)
                chances[list(known)] = 0
                rows = np.argsort(rng.exponential(size=len(points)) / chances)[: needed - self.nodes]
                add(rows := rows[chances[rows] > 0], chances[rows])
            coefficients = self._fit(features)
            if not self.error <= self._tolerance:
                del self._levels[0]
                continue
            blocks = np.array_split(points, 1 + len(points) * len(coefficients) // BLOCK_FEATURES)
            outputs = np.concatenate([features(block) @ coefficients for block in blocks])
            for row, value in known.items():
                outputs[row] = value
            weights = _relative(others + outputs[:, 0])
            rows = np.array([row for row in np.argsort(-weights)[:HEAVIEST].tolist() if row not in known], np.intp)
            if not len(rows):
                return outputs
            values = add(rows, np.full(len(rows), 1 / HEAVIEST))
            errors, outputs[rows] = np.abs(values - outputs[rows]), values
            if errors.max() <= HEAVIEST_ERROR * self._tolerance and _is_tame(_relative(others + outputs[:, 0]), rows):
                return outputs
            weights = np.minimum(weights, _relative(guess))
        self._levels = []
        return None

    def _fit(self, features: Features) -> Array:
        design, values = features(np.concatenate(self._points)), np.concatenate(self._values)
        importances = np.concatenate(self._importances)
        # The farthest nodes count for less, since a polynomial that is bent to meet them would be worse in the bulk.
        roots = np.sqrt(np.minimum(importances / np.median(importances), 1))[:, None]
        middle = np.median(values, axis=0)
        design, values = design * roots, (values - middle) * roots
        gram = design.T @ design
        factor = np.linalg.cholesky(gram + RIDGE * np.diag(gram.diagonal() + 1))
        from scipy.linalg import solve_triangular

        whitened = solve_triangular(factor, design.T, lower=True, check_finite=False)
        coefficients = solve_triangular(factor.T, whitened @ values, check_finite=False)
        leverages = np.einsum("ij,ij->j", whitened, whitened)[:, None]
        # A residual's square over 1 - leverage estimates the error's variance, and a new point adds that of the fit.
        squares = np.square(values - design @ coefficients).sum(axis=0) / np.sum(roots**2 * (1 - leverages))
        left_out = np.median(np.abs(values - design @ coefficients) / (1 - leverages) / roots, axis=0) / 0.6745
        self.error = float(np.maximum(np.sqrt(squares), left_out).max())
        coefficients[0] += middle
        return coefficients


def _relative(log_weights: Array) -> Array:
    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
    return np.exp(log_weights - log_weights.max())


def _is_tame(weights: Array, tried: Indices) -> bool:
    """Whether no draw that was not tried now outweighs all those that were."""
    return bool(weights[tried].max() * math.e > weights.max())


def monomials(points: Array, degree: int) -> Array:
    """All those up to this degree, starting with the constant."""
    columns: dict[tuple[int, ...], Array] = {(): np.ones(len(points))}
    variables = np.ascontiguousarray(points.T)
    for order in range(1, degree + 1):
        for powers in itertools.combinations_with_replacement(range(len(variables)), order):
            columns[powers] = columns[powers[:-1]] * variables[powers[-1]]
    return np.array(list(columns.values())).T


def products(first: Array, second: Array) -> Array:
    """Each column of the first times each of the second."""
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def pairs(points: Array) -> Array:
    """The products of different columns, in the order of the upper triangle."""
    rows, columns = np.triu_indices(points.shape[1], 1)
    return points[:, rows] * points[:, columns]
