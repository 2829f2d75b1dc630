"""Checks the response of a regression, with its trials, weights and offset."""

import math
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.columns import column, refuse_bad_weights
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind, WeightSums, refuse_unless_counts
from fastlap.families import Family, Response
from fastlap.regression.predictors import per_row


def checked_trials(family: Family, trials: Any, n: int) -> Array:
    """The trials of each of n rows, which are 1 by default."""
    if trials is not None and not family.takes_trials:
        raise ValueError(f"trials is for the binomial families, not {family}. Use weights or an offset.")
    return per_row("trials", trials, n, 1)


def checked_response(
    family: Family, n: int, y: Any, offset: Any, weights: Any, trials: Any
) -> tuple[Response, Indices | None]:
    """A copy of the response at the rows of positive weight, and their positions unless that is all of them."""
    response = Response(
        per_row("y", column("y", y), n, 0),
        checked_trials(family, trials, n),
        per_row("weights", weights, n, 1),
        per_row("offset", offset, n, 0),
    )
    kept = None
    if weights is not None:
        refuse_bad_weights(response.weights)
        kept = None if response.weights.all() else np.flatnonzero(response.weights)
    if kept is not None:
        # The other rows may hold anything. They are zeroed and not yet dropped, so that messages give true positions.
        response = Response(*(np.where(response.weights > 0, values, 0) for values in response))

    checks.refuse_huge("y", response.y)
    if offset is not None:
        checks.refuse_huge("offset", response.offset)
    if trials is not None:
        checks.refuse_non_counts("trials", response.trials, "Give the number of attempts in each row.")
        checks.refuse_huge("trials", response.trials)
    family.check(response.y, response.trials)

    if kept is not None:
        return response.at(kept), kept
    # A column with no stride repeats one number, which is already the model's own.
    return Response(*(values.copy() if values.strides[0] else values for values in response)), None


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
