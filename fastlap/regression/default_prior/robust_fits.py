"""Where the other modes of a regression with heavy-tailed noise may lie.

A few rows that are far out in X can hold the fit, so that all the rest look noisy. Another mode takes those few as
outliers, and may be hundreds of nats higher and a thousand sds away. As in S-estimation, it is found from fits to
subsets of the rows, each improved by a few rounds of reweighting. They work on a sample, and are only starts.
"""

import math

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap._util.repeats import column_sum
from fastlap._util.types import Array
from fastlap.families import Family, NullFit
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.rows import Rows

# These trade the reach of the search against its cost.
SAMPLE_ROWS = 256
SAMPLE_ROWS_PER_COLUMN = 4
MOST_COLUMNS = 200
SUBSETS = 16  # of as many rows as columns
MOST_COLUMNS_FOR_SUBSETS = 20  # with more, hardly any such subset is free of outliers
ROUNDS = 3
MOST_FITS = 4
APART = 4  # two fits count as one unless they differ at some row by this many median residuals

DAMPING = 1e-9  # it keeps a fit where it was along any direction that its rows leave free
# A fit closes in on rows that lie exactly on one plane by doubling its digits each round.
ROUNDS_TO_TIES = 8
ROUNDING = 1e-14  # a residual that is this share of the terms in it is a tie


def robust_starts(rows: AnyRows, family: Family, null_fit: NullFit, coefficients: Array) -> list[Array]:
    """Points of the target at which to look for modes that lie well apart from these coefficients.

    It refuses data so many of whose rows lie on one plane that the posterior is improper.
    """
    p, n = len(coefficients), rows.n
    if family.heaviest_tail is None or not 0 < p <= MOST_COLUMNS:
        return []
    size = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_COLUMN * p)
    sample = np.vstack(rows.summed(lambda part: [_sample(part, math.ceil(size * part.n / n))]))
    x, y = sample[:, :-1], sample[:, -1]

    # Each fit is a move from the given one, along axes that are orthonormal once the far rows are drawn in.
    distances = _distances(x)
    to_coefficients = _whitening(x / np.maximum(distances, 1)[:, None])
    axes = x @ to_coefficients.T
    given = y - x @ coefficients
    floor = ROUNDING**2 * null_fit.unit
    moves = _least_squares(axes, given[None], _subsets(distances, p) * _weights(given[None], floor))
    for _ in range(ROUNDS):
        moves += _reweighted(axes, given - moves @ axes.T, floor)
    moves = moves[np.argsort(_cauchy_loss(given - moves @ axes.T, floor))]

    if family.infers_dispersion:
        closest = coefficients + moves[0] @ to_coefficients
        for _ in range(ROUNDS_TO_TIES):
            closest += _reweighted(axes, (y - x @ closest)[None], floor)[0] @ to_coefficients
        if _are_ties(x, y, closest, null_fit.unit).mean() > 1 / 2:
            _refuse_ties(rows, family.heaviest_tail, closest, null_fit.unit, axes.shape[1])

    # Least squares comes last, for a mode that has no outliers.
    moves = np.vstack([moves, _least_squares(axes, given[None], np.ones((1, len(x))))])
    residuals = given - moves @ axes.T
    seen, starts = [given], []
    for move, left, scale in zip(moves, residuals, _scales(residuals, floor).ravel().tolist(), strict=True):
        if np.abs(seen - left).max(axis=1).min() > APART * min(scale, _scales(given[None], floor).item()):
            parameters = np.array([*null_fit.others, math.log(scale)])[np.isnan(family.known_parameters)]
            seen.append(left)
            starts.append(np.append(coefficients + move @ to_coefficients, parameters))
    return starts[: MOST_FITS - 1] + starts[MOST_FITS - 1 :][-1:]


def _sample(rows: Rows, size: int) -> Array:
    """Rows evenly spaced by weight, so a count is as its copies. Each has its predictors, then y less the offset."""
    response = rows.response
    totals = np.cumsum(response.weights)
    chosen = np.searchsorted(totals, (np.arange(size) + 0.5) / size * totals[-1])
    blocks, within = np.divmod(chosen, ROWS_PER_BLOCK)
    x = [rows.matrix.read(block, block + 1)[:, within[blocks == block]] for block in np.unique(blocks).tolist()]
    return np.column_stack([np.hstack(x).T, response.y[chosen] - response.offset[chosen]])


def _distances(x: Array) -> Array:
    """How far out each row lies in any column, in median absolute deviations."""
    deviations = np.abs(x - np.median(x, axis=0))
    spreads = np.median(deviations, axis=0)
    return np.max(deviations / np.where(spreads > 0, spreads, np.inf), axis=1)


def _whitening(x: Array) -> Array:
    """Combinations of the columns that are orthonormal, as many as their rank."""
    lengths = np.linalg.norm(x, axis=0)
    lengths[lengths == 0] = 1
    _, singular_values, directions = np.linalg.svd(x / lengths, full_matrices=False)
    kept = singular_values > ROUNDING * len(x)
    return directions[kept] / singular_values[kept, None] / lengths


def _subsets(distances: Array, p: int) -> Array:
    """A mask of rows for each fit: the half that lie least far out, and some sets of p at random."""
    count = SUBSETS if p <= MOST_COLUMNS_FOR_SUBSETS else 0
    keys = np.random.default_rng(0).random((count, len(distances)))
    return np.vstack([distances <= np.median(distances), keys < np.partition(keys, p, axis=1)[:, [p]]])


def _scales(residuals: Array, floor: float) -> Array:
    """The median size of each fit's residuals."""
    middle = residuals.shape[1] // 2
    return np.partition(np.abs(residuals), middle, axis=1)[:, [middle]] + floor


def _weights(residuals: Array, floor: float) -> Array:
    """Those of a Cauchy likelihood."""
    return np.hypot(1, residuals / _scales(residuals, floor)) ** -2


def _cauchy_loss(residuals: Array, floor: float) -> Array:
    scales = _scales(residuals, floor)
    return np.mean(2 * np.log(np.hypot(scales, residuals)) - np.log(scales), axis=1)


def _least_squares(axes: Array, residuals: Array, weights: Array) -> Array:
    """The move of each fit, under its own weights."""
    grams = axes.T * weights[:, None] @ axes
    grams += DAMPING * np.eye(axes.shape[1]) * (1 + grams)
    return np.linalg.solve(grams, (weights * residuals @ axes)[..., None])[..., 0]


def _reweighted(axes: Array, residuals: Array, floor: float) -> Array:
    return _least_squares(axes, residuals, _weights(residuals, floor))


def _are_ties(x: Array, y: Array, coefficients: Array, unit: float) -> Array:
    return np.abs(y - x @ coefficients) <= ROUNDING * (np.abs(x) @ np.abs(coefficients) + unit)


def _refuse_ties(rows: AnyRows, df: float, coefficients: Array, unit: float, rank: int) -> None:
    """Near zero, the density of sigma goes as its power of df * others - ties + rank."""

    def counts(part: Rows) -> tuple[float, float]:
        ties = sum(
            response.weights @ _are_ties(x.T, response.y - response.offset, coefficients, unit)
            for _, x, response in part.chunks()
        )
        return float(ties), column_sum(part.response.weights)

    ties, total = rows.summed(counts)
    if df * (total - ties) - ties + rank <= -1:
        raise ValueError(
            f"The predictors fit y exactly in {ties / total:.0%} of the rows, as can happen if y is rounded. A t can "
            "then take any others as outliers, with a sigma of zero. Give a sigma, as in StudentT(sigma=...), or use "
            "family='ordinal' if y has few values."
        )
