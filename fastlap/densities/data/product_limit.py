"""What censored data say without a model: Kaplan and Meier's estimate, or with both sides censored, Turnbull's.

It guides the choice of maps and knots, and the test of fit. It is no part of the likelihood.
"""

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.data.censored import Censored
from fastlap.densities.data.sketch import Sketch

# Each sweep leaves of the error about the share that is censored on the lesser side, which is under a half.
SWEEPS = 20


class ProductLimit:
    """The estimate, for exact values that have this sketch and were rounded to this `step`, or zero.

    Attributes
    ----------
    places
        The exact values and the limits, ascending.
    exact, masses
        The count of exact observations at each place, and its estimated probability.
    beyond
        The probabilities below the first place and above the last.
    """

    def __init__(self, exact: Sketch, step: float, censored: Censored) -> None:
        # Half of the values in a step come before a limit in its middle, and half after.
        parts = [exact.values - step / 4, exact.values + step / 4, censored.left.values, censored.right.values]
        parts = [np.clip(values, *censored.horizons) for values in parts]
        counts = [exact.counts / 2, exact.counts / 2, censored.left.counts, censored.right.counts]
        self.places = np.unique(np.concatenate(parts))
        before, after, left, right = (
            np.bincount(np.searchsorted(self.places, values), weights, len(self.places)).astype(np.float64)
            for values, weights in zip(parts, counts, strict=True)
        )
        self.exact = before + after
        if left.sum() <= right.sum():
            masses = _turnbull(self.exact, left, right)
        else:
            masses = _turnbull(self.exact[::-1], right[::-1], left[::-1])[::-1]
        self.masses, self.beyond = masses[1:-1], (float(masses[0]), float(masses[-1]))

        # By self-consistency, a limit's count over the probability beyond it is how many rows it would have hidden.
        total = exact.total + censored.total
        hidden_above = _ratios(right, masses[::-1].cumsum()[::-1][2:]).cumsum()
        hidden_below = _ratios(left, masses.cumsum()[:-2])[::-1].cumsum()[::-1]
        self._seen = np.maximum(total - np.append(0, hidden_above) - np.append(hidden_below, 0), 0)

    def observers(self, x: Array) -> Array:
        """How many of the rows would have shown a value at x exactly. Times the density, it is that of exact counts."""
        return self._seen[np.searchsorted(self.places, x)]


def _turnbull(exact: Array, left: Array, right: Array) -> Array:
    """The probability below all the places, at each, and above them all.

    Left-censored rows are shared among the places below them, and then count as exact in Kaplan and Meier's product.
    """
    exact, left, right = (np.pad(counts, 1) for counts in (exact, left, right))
    masses = exact.copy()
    if left.any():
        first_left = np.argmax(left > 0)
        masses[0] = 0 if exact[:first_left].any() else left[first_left]
    for _ in range(SWEEPS if left.any() else 1):
        per_mass = _ratios(left[1:], masses.cumsum()[:-1])
        events = exact + masses * np.append(per_mass[::-1].cumsum()[::-1], 0)
        hazards = _ratios(events, (events + right)[::-1].cumsum()[::-1])
        hazards[-1] = 1
        masses = hazards * np.append(1, np.cumprod(1 - hazards)[:-1])
    return masses


def _ratios(counts: Array, sizes: Array) -> Array:
    return np.divide(counts, sizes, out=np.zeros(len(counts)), where=sizes > 0)
