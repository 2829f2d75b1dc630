"""Finds where the data end on a censored side. Beyond that horizon they give a probability, and no shape.

Throughout, `code` is 1 for the right side and -1 for the left, so that code * x rises outwards.
"""

import math

import numpy as np

from fastlap.densities.data.censored import Limits
from fastlap.densities.data.grids import ON_GRID
from fastlap.densities.data.sketch import COUNT_ROUNDING, Sketch

# A horizon has this many rows censored at or beyond it, or if that is fewer, this share of those past the exact values.
# A large probability would otherwise be placed before or after the last limit on the word of a row or two.
LEAST_AT_RISK = 5
MOST_UNUSED_SHARE = 0.25
# The last limit of rounded data moves to an edge of its step only for this many nats of evidence, or odds of 20 to 1.
EDGE_EVIDENCE = 3.0


def with_horizon(
    limits: Limits, sketch: Sketch, exact: Sketch, code: int, step: float, bounds: tuple[float, float]
) -> tuple[Limits, float]:
    """The `limits` of one side, none of which is then past the horizon; and that horizon.

    `sketch` is that of the limits. The exact values were rounded to `step`, unless that is zero.
    """
    last_exact = float(exact.values[::-code][0])
    values, counts = sketch.values[::-code], sketch.counts[::-code]  # the outermost first
    beyond = code * (values - last_exact) >= -(0.5 - ON_GRID) * step
    if not beyond.any():
        return limits, float(np.clip(last_exact + code * step / 2, *bounds))

    needed = min(LEAST_AT_RISK, MOST_UNUSED_SHARE * counts[beyond].sum())
    last = horizon = float(values[np.argmax(counts.cumsum() >= needed - COUNT_ROUNDING)])
    if step:
        moved = last + code * step * (_share_of_step_seen(last, sketch, exact, code, step) - 0.5)
        horizon = moved if bounds[0] < moved < bounds[1] else last
    is_last = code * (limits.values - last) >= -ON_GRID * step
    cut = code * np.minimum(code * limits.values, code * horizon)
    return limits._replace(values=np.where(is_last, horizon, cut)).tallied(), horizon


def _share_of_step_seen(last: float, limits: Sketch, exact: Sketch, code: int, step: float) -> float:
    """How much of the step around the `last` limit could show exact values: half, unless their count says otherwise.

    A study in whole days that ends on day 30 may have seen none of that day's step, half of it or all. The hazard there
    is taken to be that of the step before.
    """
    steps_out, limits_out = code * (exact.values - last) / step, code * (limits.values - last) / step
    own, before = (float(exact.counts @ (np.abs(steps_out - place) < ON_GRID)) for place in (0, -1))
    if not before:
        return 0.5
    survivors = float(limits.counts @ (limits_out > -ON_GRID))
    at_risk_ratio = (own + survivors) / (own + before + float(limits.counts @ (limits_out > -1 - ON_GRID)))

    def log_likelihood(share: float) -> float:
        """Of how the exact values of these two steps are split."""
        odds = share * at_risk_ratio
        if not odds:
            return -math.inf if own else 0.0
        return own * math.log(odds) - (own + before) * math.log1p(odds)

    return max((0.5, 0.0, 1.0), key=lambda share: log_likelihood(share) + EDGE_EVIDENCE * (share == 0.5))
