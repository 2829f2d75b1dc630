"""The linear predictor, E[y] and new responses in each draw of a posterior, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlap._util.types import Array
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.specification import Specification

# Linear predictors held at a time, over rows and draws. At 512 KiB, the passes over them stay in the cache.
BLOCK_ENTRIES = 2**16
# With very many draws a block still has this many rows, which share the cost of reading the draws. It is not critical.
LEAST_BLOCK_ROWS = 8


def linear_draws(specification: Specification, draws: Array, cases: Cases) -> Array:
    """The linear predictor with its offset, of shape (draws, rows). A cut is no part of it."""
    draws = np.where(np.arange(draws.shape[1]) < specification.slope_count, draws, 0)
    result = np.empty((len(draws), cases.n))
    for chunk in cases.chunks():
        for rows, eta in _eta_by_draw(draws, cases.design(chunk), cases.offsets[chunk]):
            result[:, chunk][:, rows] = eta.T
    return result


def mean_draws(specification: Specification, draws: Array, cases: Cases) -> Array:
    """E[y] for one trial, of shape (draws, rows) or (draws, rows, categories)."""
    result = np.empty((len(draws), cases.n, *specification.mean_shape))
    for chunk in cases.chunks():
        for rows, means in means_by_draw(specification, draws, cases.design(chunk), cases.offsets[chunk]):
            result[:, chunk][:, rows] = means.swapaxes(0, 1)
    return result


def simulated_responses(specification: Specification, draws: Array, cases: Cases, rng: np.random.Generator) -> Array:
    """A response for each draw of the coordinates and each row, of shape (draws, rows)."""
    responses = np.empty((len(draws), cases.n))
    family, dispersions = specification.at_draws(draws)
    for chunk in cases.chunks():
        for rows, eta in _eta_by_draw(draws, cases.design(chunk), cases.offsets[chunk]):
            responses[:, chunk][:, rows] = family.simulate_at(rng, eta, cases.trials[chunk][rows, None], dispersions).T
    return responses


def means_by_draw(
    specification: Specification, draws: Array, design: Any, offsets: Array
) -> Iterator[tuple[slice, Array]]:
    """Blocks of a dense or sparse design's rows, each with E[y] for one trial, whose axes begin (rows, draws)."""
    means_at = specification.mean_function(draws)
    for rows, eta in _eta_by_draw(draws, design, offsets):
        yield rows, means_at(eta)


def _eta_by_draw(draws: Array, design: Any, offsets: Array) -> Iterator[tuple[slice, Array]]:
    coefficients = np.ascontiguousarray(draws[:, : design.shape[1]].T)
    size = max(LEAST_BLOCK_ROWS, BLOCK_ENTRIES // len(draws))
    for start in range(0, len(offsets), size):
        rows = slice(start, start + size)
        eta = design[rows] @ coefficients
        eta += offsets[rows, None]
        yield rows, eta
