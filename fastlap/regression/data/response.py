"""Checks the response of a regression, with its trials, weights and offset."""

import math
from typing import Any

import numpy as np

from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.columns import column, refuse_bad_weights
from fastlap._util.repeats import repeated
from fastlap._util.types import Array, Indices, Mask
from fastlap._util.weights import WeightKind, WeightSums, refuse_unless_counts
from fastlap.families import Family, Response
from fastlap.regression.data.censoring import require_censoring_codes
from fastlap.regression.predictors import OR_DROP, per_row


def checked_trials(family: Family, trials: Any, n: int) -> Array:
    """The trials of each of n rows, which are 1 by default."""
    if trials is not None and not family.takes_trials:
        raise ValueError(f"trials is for the binomial families, not {family}. Use weights or an offset.")
    return per_row("trials", trials, n, 1)


def checked_response(
    family: Family, n: int, y: Any, offset: Any, weights: Any, trials: Any, censored: Any, dropped: Mask
) -> tuple[Response, Indices | None]:
    """A copy of the response at the rows of positive weight that are not `dropped`, and their positions or None."""
    response = Response(
        per_row("y", column("y", y), n, 0),
        checked_trials(family, trials, n),
        per_row("weights", weights, n, 1),
        per_row("offset", offset, n, 0),
        per_row("censored", censored, n, 0),
    )
    kept = None
    if any_dropped := np.count_nonzero(dropped):
        response = response._replace(weights=np.where(dropped, 0, response.weights))
    if weights is not None or any_dropped:
        _refuse_missing("weights", response.weights)
        refuse_bad_weights(response.weights)
        kept = None if response.weights.all() else np.flatnonzero(response.weights)
    if kept is not None:
        # The other rows may hold anything. They are filled and not yet dropped, so that messages give true positions.
        used, fills = response.weights > 0, (family.placeholder, 0, 0, 0, 0)
        response = Response(*(np.where(used, values, fill) for values, fill in zip(response, fills, strict=True)))

    _refuse_missing_or_huge("y", response.y)
    if offset is not None:
        _refuse_missing_or_huge("offset", response.offset)
    if trials is not None:
        _refuse_missing("trials", response.trials)
        checks.refuse_non_counts("trials", response.trials, "Give the number of attempts in each row.")
        checks.refuse_huge("trials", response.trials)
    if censored is not None:
        _refuse_missing("censored", response.censored)
        require_censoring_codes(response.censored)
    family.check(response.y, response.trials)

    if kept is not None:
        response = response.at(kept)
        return response._replace(weights=repeated(1.0, len(kept))) if weights is None else response, kept
    # A column with no stride repeats one number, which is already the model's own.
    return Response(*(values.copy() if values.strides[0] else values for values in response)), None


def _refuse_missing(name: str, values: Array) -> None:
    if np.count_nonzero(np.isnan(values)):
        checks.refuse_entries(
            name, values, ~np.isfinite(values), "NaN, missing or infinite", f"Remove or replace them.{OR_DROP}"
        )


def _refuse_missing_or_huge(name: str, values: Array) -> None:
    """It takes one pass if all is well, since the extremes show a NaN too."""
    least, greatest = simd.extremes(checks.for_kernels(values))
    if not -checks.LARGEST <= least <= greatest <= checks.LARGEST:
        _refuse_missing(name, values)
        checks.refuse_huge(name, values)


def weight_divisor(weight_kind: WeightKind | None, sums: WeightSums) -> float:
    """What to divide the weights by. Counts stay as they are, and sampling weights are brought to a mean of 1."""
    if weight_kind is None:
        refuse_unless_counts(sums)
    if weight_kind != "sampling" or not sums.rows:
        return 1.0
    if not math.isfinite(sums.total):
        raise ValueError("weights are so large that their sum overflows. Divide them by a constant.")
    return sums.total / sums.rows


def with_weights_divided(response: Response, divisor: float) -> Response:
    return response if divisor == 1 else response._replace(weights=response.weights / divisor)
