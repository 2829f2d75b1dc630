"""Posterior means and intervals of E[y] at new rows, and draws of their responses, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlap._core.util.order import quantiles
from fastlap._util.types import Array
from fastlap.engine.results.answers import Answer, Gaussian
from fastlap.engine.results.scale_mixture import ScaleMixture
from fastlap.regression.predictors import is_sparse
from fastlap.regression.results.specification import NewRows, Specification

# Linear predictors held at a time, over rows and draws. At 512 KiB, the passes over them stay in the cache.
BLOCK_ENTRIES = 2**16
# With very many draws a block still has this many rows, which share the cost of reading the draws. It is not critical.
LEAST_BLOCK_ROWS = 8
# Rows at a time under a Gaussian: enough to hide Python's overhead, and few enough to make a sparse block dense.
GAUSSIAN_BLOCK_ROWS = 1024
# This stands for an infinite E[y] in a quantile, since interpolating between infinite neighbours would give NaN.
LARGEST_MEAN = 1e308


def expected_responses(specification: Specification, answer: Answer, new: NewRows, tail: float | None) -> Array:
    """A row with the posterior means of E[y], and unless `tail` is None, rows with its quantiles tail and 1 - tail."""
    results = np.empty((1 if tail is None else 3, len(new.offsets)))
    family = specification.family
    if isinstance(answer, Gaussian | ScaleMixture) and family.has_known_mean:
        _fill_from_gaussian(results, specification, answer, new, tail)
    else:
        _fill_from_draws(results, specification, answer.points, new, tail)
    results *= new.trials
    return results


def category_probabilities(specification: Specification, answer: Answer, new: NewRows, tail: float | None) -> Array:
    """The same for the probability of each of an ordinal family's categories, which run along a last axis."""
    family: Any = specification.family.at_draws(answer.points, specification.coefficient_count)
    results = np.empty((1 if tail is None else 3, len(new.offsets), len(family.categories)))
    for rows, eta in _linear_predictors(specification, answer.points, new):
        for k, probabilities in enumerate(family.probabilities(eta)):
            results[0, rows, k] = probabilities.mean(axis=1)
            if tail is not None:
                results[1:, rows, k] = quantiles(probabilities, [tail, 1 - tail])
    return results


def simulated_responses(specification: Specification, draws: Array, new: NewRows, rng: np.random.Generator) -> Array:
    """A response for each draw of the coordinates and each row, of shape (draws, rows)."""
    responses = np.empty((len(draws), len(new.offsets)))
    dispersions = specification.dispersions(draws)
    family = specification.family.at_draws(draws, specification.coefficient_count)
    for rows, eta in _linear_predictors(specification, draws, new):
        responses[:, rows] = family.simulate_at(rng, eta, new.trials[rows, None], dispersions).T
    return responses


def _fill_from_gaussian(
    results: Array, specification: Specification, answer: Gaussian | ScaleMixture, new: NewRows, tail: float | None
) -> None:
    """Each linear predictor is normal or nearly so, and the inverse link maps its quantiles to those of E[y]."""
    family = specification.family
    for rows in _blocks(len(new.offsets), GAUSSIAN_BLOCK_ROWS):
        design = new.matrix[rows].toarray() if is_sparse(new.matrix) else new.matrix[rows]
        if specification.adds_intercept:
            design = np.hstack([np.ones((len(design), 1)), design])
        centres, sds, ends = answer.linear(design, tail)
        results[0, rows] = family.normal_mean(centres + new.offsets[rows], sds)
        if ends is not None:
            results[1:, rows] = np.sort(family.mean(ends + new.offsets[rows]), axis=0)  # as the link may fall


def _fill_from_draws(
    results: Array, specification: Specification, draws: Array, new: NewRows, tail: float | None
) -> None:
    family = specification.family.at_draws(draws, specification.coefficient_count)
    dispersions = specification.dispersions(draws)
    for rows, eta in _linear_predictors(specification, draws, new):
        means = family.mean_by_draw(eta, dispersions)
        results[0, rows] = family.average_of_draws(means)
        if tail is not None:
            np.minimum(means, LARGEST_MEAN, out=means)
            results[1:, rows] = quantiles(np.ascontiguousarray(means), [tail, 1 - tail])


def _linear_predictors(specification: Specification, draws: Array, new: NewRows) -> Iterator[tuple[slice, Array]]:
    """Blocks of rows, each with its linear predictors, of shape (rows, draws)."""
    coefficients = np.ascontiguousarray(draws[:, : specification.coefficient_count].T)
    slopes = coefficients[1:] if specification.adds_intercept else coefficients
    for rows in _blocks(len(new.offsets), max(LEAST_BLOCK_ROWS, BLOCK_ENTRIES // len(draws))):
        eta = new.matrix[rows] @ slopes
        eta += new.offsets[rows, None]
        if specification.adds_intercept:
            eta += coefficients[0]
        yield rows, eta


def _blocks(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))
