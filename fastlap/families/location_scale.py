"""What the families share in which y or its log is eta + sigma * noise, and may be censored.

Here `u` is that y or log y, less the offset.
"""

import math

import numpy as np

from fastlap._util import checks
from fastlap._util.repeats import column_sum, is_repeat, weighted_sum
from fastlap._util.types import Array
from fastlap.families.base import Family, NullFit, Response


def moment_fit(family: Family, u: Array, response: Response, has_intercept: bool) -> NullFit:
    """The mean and the sd of u, with rough allowances for censoring."""
    weights, total = response.weights, column_sum(response.weights)
    if u.min() == u.max() and not family.dispersion and (has_intercept or u[0] == 0):
        raise ValueError(
            f"y is constant at {response.y[0]:g}, so sigma cannot be inferred. Give it: "
            f"{type(family).__name__}(sigma=...)."
        )
    level = weighted_sum(weights, u) / total if has_intercept else 0.0
    squares = (u - level) ** 2
    spread = max(math.sqrt(weighted_sum(weights, squares) / total), family.dispersion or 0)

    left, exact, right = censored_counts(response)
    if 0 < exact < total:
        # Where most rows are cut off at one point, the rest lie beyond it by about half of sigma or more.
        of_exact = math.sqrt(weighted_sum(weights, squares * (response.censored == 0)) / exact)
        spread = max(spread, (2 - exact / total) * of_exact)
        if has_intercept:  # this is about right for normal noise that is cut off at any one point
            level += spread * math.log((exact + right) / (exact + left)) / 2
    if spread < 1 / checks.LARGEST:
        raise ValueError(f"y has a spread below {1 / checks.LARGEST:g}, too small to work with. Change its units.")
    return NullFit(level, unit=spread, dispersion=spread, dispersion_mean=spread)


def moment_summary(u: Array, response: Response) -> Response:
    """Rows with u as their y, and the same `moment_fit`: two for each kind of censoring that occurs."""
    rows = []
    for kind in [0.0] if is_repeat(response.censored, 0) else np.unique(response.censored).tolist():
        chosen = response.censored == kind
        values, weights = u[chosen], response.weights[chosen]
        level = values[0] + np.average(values - values[0], weights=weights)  # which is exact if they are constant
        spread = math.sqrt(np.average((values - level) ** 2, weights=weights))
        rows += [(level + side * spread, 1, weights.sum() / 2, 0, kind) for side in (-1, 1)]
    return Response(*np.array(rows).T.copy())


def censored_counts(response: Response) -> tuple[float, float, float]:
    """The weights of the left-censored, the exact and the right-censored rows."""
    if is_repeat(response.censored, 0):
        return 0.0, column_sum(response.weights), 0.0
    left, exact, right = np.bincount(response.censored.astype(np.intp) + 1, response.weights, 3).tolist()
    return left, exact, right
