"""The plot of a density of one column: where to evaluate it, and how much of its height to show."""

from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.results import plots
from fastlap.densities.results.contract import Distribution, Ensemble
from fastlap.densities.results.plots import Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The constants here are matters of taste, and change only how a plot looks.
# A plot reaches half the width of the inner two of these quantiles beyond them, but never past the outer two.
EXTENT_QUANTILES = np.array([0.0001, 0.02, 0.98, 0.9999])
# A curve has this many points evenly spaced in x, about one for every two pixels, and as many in probability.
POINTS = 400
# Those in probability leave out this much of each tail, where they would lie beyond the plot.
UNSHOWN_TAIL = 0.002
# The grid stops this share of its width short of its ends, as a Dictionary may be infinite on a bound.
INSET = 1e-9
# A pole would flatten all the rest. The height that is shown is this many times that of a histogram with so many bins.
CEILING_FACTOR = 3
CEILING_BINS = 100


def plot_curve(
    ax: "Axes | None", ensemble: Ensemble, continuous: Distribution, share: float, level: float, name: str, style: Style
) -> "Axes":
    """Draw the ensemble's density with its bands. Its `continuous` part, which has this `share`, sets the limits."""
    x = _grid(continuous, style.horizons)
    bands = {"simultaneous": ensemble.band(x, level, True), "pointwise": ensemble.band(x, level, False)}
    edges = np.linspace(x[0], x[-1], CEILING_BINS + 1)
    ceiling = CEILING_FACTOR * float(np.max(np.diff(continuous.cdf(edges)) / np.diff(edges)))
    return plots.density(ax, x, np.exp(ensemble.fitted.logpdf(x)), bands, name, level, share * ceiling, style)


def extent(quantiles: Array, bounds: tuple[float, float]) -> tuple[float, float]:
    """The range to show, given the EXTENT_QUANTILES: all but the far tails, and out to a bound that is near."""
    far_low, low, high, far_high = quantiles
    margin = (high - low) / 2
    start = bounds[0] if low - margin <= bounds[0] else max(far_low, low - margin)
    end = bounds[1] if high + margin >= bounds[1] else min(far_high, high + margin)
    return start, end


def _grid(distribution: Distribution, horizons: tuple[float, float]) -> Array:
    """Censoring's horizons act as bounds, and the quantiles are those of the part between them."""
    space = distribution.space
    first, last = np.clip(horizons, *space.bounds).tolist()
    shares = (0.0, 1.0) if space.periodic else distribution.cdf(np.array([first, last]))

    def ppf(q: Array) -> Array:
        return distribution.ppf(shares[0] + q * (shares[1] - shares[0]))

    start, end = space.bounds if space.periodic else extent(ppf(EXTENT_QUANTILES), (first, last))
    inset = INSET * (end - start)
    even = np.linspace(start + inset, end - inset, POINTS)
    quantiles = ppf(np.linspace(UNSHOWN_TAIL, 1 - UNSHOWN_TAIL, POINTS))
    return np.union1d(even, quantiles[(start < quantiles) & (quantiles < end)])
