"""E[y] and new responses of a mixed fit, from the linear predictors in each draw."""

import numpy as np

from fastlap._core.util.order import quantiles
from fastlap._util.types import Array
from fastlap.regression.mixed.cases import MixedCases
from fastlap.regression.results.expected import LARGEST_MEAN


def expected(rows: MixedCases, tail: float | None) -> list[Array]:
    """The posterior mean of E[y] for one trial, and with a `tail` the quantiles that far from each end."""
    specification, draws = rows.effects.specification, rows.effects.ordinary
    results = np.empty((1 if tail is None else 3, rows.cases.n, *specification.mean_shape))
    means_at, is_linear = specification.mean_function(draws), specification.family.mean_is_eta

    def fill(block: slice, eta: Array) -> None:
        means = means_at(eta)
        if not is_linear:
            results[0, block] = specification.family.average_of_draws(means)
        if tail is not None:
            by_row = np.moveaxis(np.minimum(means, LARGEST_MEAN), 1, -1)
            found = quantiles(np.ascontiguousarray(by_row).reshape(-1, len(draws)), [tail, 1 - tail])
            results[1:, block] = found.reshape(2, *by_row.shape[:-1])

    if is_linear:
        results[0] = rows.mean_predictors()
    if tail is not None or not is_linear:
        rows.for_each_block(fill)
    return list(results)


def drawn(rows: MixedCases, scale: str) -> Array:
    """E[y] for one trial, or the linear predictor without any cut, with the draws along the first axis."""
    specification, draws = rows.effects.specification, rows.effects.ordinary
    cut = draws[:, specification.slope_count : specification.coefficient_count].sum(axis=1)
    result = np.empty((len(draws), rows.cases.n, *(() if scale == "linear" else specification.mean_shape)))
    means_at = specification.mean_function(draws)

    def fill(block: slice, eta: Array) -> None:
        result[:, block] = (eta + cut if scale == "linear" else means_at(eta)).swapaxes(0, 1)

    rows.for_each_block(fill)
    return result


def simulated(rows: MixedCases, rng: np.random.Generator) -> Array:
    """A response for each draw and each row."""
    family, dispersions = rows.effects.specification.at_draws(rows.effects.ordinary)
    result = np.empty((len(dispersions), rows.cases.n))
    for block, eta in rows.all_blocks():
        result[:, block] = family.simulate_at(rng, eta, rows.cases.trials[block, None], dispersions).T
    return result
