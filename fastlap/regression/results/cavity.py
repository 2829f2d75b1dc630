"""Each row's predictive density without that row, from the posterior with it.

Along one standard score z of the posterior, a row's likelihood acts as a normal site exp(a z - b z^2 / 2). Dividing the
site out leaves the cavity, which stands for the posterior without the row. As in expectation propagation, the site is
the one for which cavity times likelihood has the posterior's own mean and variance. One score is the row's linear
predictor given the family's parameters, and those parameters have one each. Their effects are added.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._util.types import Array

# A row that barely moves the posterior has a likelihood that is all but quadratic across it, and needs few nodes.
FEW_NODES = 3
SLIGHT = 0.01  # the most leverage, and the most influence, of such a row
MANY_NODES = 31
SWEEPS = 4  # of matching moments. The first is exact for a normal likelihood
LARGEST_LEVERAGE = 0.99  # a site is held to this, so that its cavity stays proper


class LeftOut(NamedTuple):
    """For each row, log densities of its outcome under the posterior without it and with it, and how those differ.

    `leverage` is the share of the posterior's precision along a score that is the row's own. `influence` is the square
    of the distance that the mean moves without it, in sds.
    """

    without: Array
    within: Array
    leverage: Array
    influence: Array


@np.errstate(all="ignore")
def left_out(log_likelihood: Callable[[int, Array, Any], Array], axes: int) -> LeftOut:
    """`log_likelihood(axis, scores, rows)` has shape (scores, rows), with all the other scores at zero."""
    few, many = _rule(FEW_NODES), _rule(MANY_NODES)
    parts = []
    for axis in range(axes):
        # The first site is the parabola through three values. Past a wall there is none, and the sweeps find the site.
        values = below, middle, above = log_likelihood(axis, few[0], slice(None))
        step = few[0][-1]
        site = np.array([(above - below) / (2 * step), (2 * middle - above - below) / step**2])
        is_finite = np.isfinite(site).all(axis=0)
        site[:, ~is_finite] = 0
        part = np.array(_along_one_score(values, site, *few, sweeps=0))
        if len(rows := np.flatnonzero(~(is_finite & (np.abs(part[2:]).max(axis=0) < SLIGHT)))):
            part[:, rows] = _along_one_score(log_likelihood(axis, many[0], rows), site[:, rows], *many, SWEEPS)
        if axis:
            part[:2] -= middle  # the value at the mean counts once
        parts.append(part)
    without, within, _, influence = np.sum(parts, axis=0)
    return LeftOut(without, within, np.max([part[2] for part in parts], axis=0), influence)


def _along_one_score(values: Array, site: Array, scores: Array, weights: Array, sweeps: int) -> LeftOut:
    values = np.where(np.isnan(values), -np.inf, values)
    highest = values.max(axis=0)
    values -= highest
    a, b = site
    for sweep in range(sweeps + 1):
        b = np.minimum(b, LARGEST_LEVERAGE)
        tilted = weights[:, None] * np.exp(values - np.outer(scores, a) + np.outer(scores**2 / 2, b))
        total = tilted.sum(axis=0)
        if sweep < sweeps:
            mean = scores @ tilted / total
            precision = 1 / (scores**2 @ tilted / total - mean**2)
            a, b = a + mean * precision, b + precision - 1
    influence = a * a / (1 - b)
    without = highest + np.log(total) - (influence - np.log1p(-b)) / 2
    within = highest + np.log((tilted * np.exp(values)).sum(axis=0) / total)
    return LeftOut(without, within, b, influence)


@functools.cache
def _rule(nodes: int) -> tuple[Array, Array]:
    scores, weights = hermite_e.hermegauss(nodes)
    return scores, weights / weights.sum()
