"""What `density` returns."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.models.log_density import LogDensity
from fastlap.results import plots
from fastlap.results.distribution import Distribution
from fastlap.results.posterior import Posterior
from fastlap.results.table import Summary, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLOCK_ENTRIES = 2**17  # values held at a time, however many x there are


class DensityFit(Posterior):
    """A posterior over densities. `pdf`, `logpdf`, `cdf`, `ppf` and `rvs` describe the density at its mode.

    They work in the units of x, entry by entry, and keep the shape of their argument.
    """

    model: LogDensity

    def __init__(self, posterior: Posterior, notes: list[str]) -> None:
        super().__init__(posterior.laplace, posterior.draws, posterior.check, posterior._seed)
        self._notes = notes

    @property
    def bounds(self) -> tuple[float, float]:
        """The support, or one period of it."""
        return self.model.basis.bounds

    def logpdf(self, x: ArrayLike) -> Any:
        phi = self.model.likelihood.partition(self.mode, 0)[0]
        return self._log_densities(x, lambda u: self.model.basis.series(u, self.mode) - phi)

    def pdf(self, x: ArrayLike) -> Any:
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """With a period, it counts from the start of `bounds`."""
        return _between(self.bounds, (0, 1), _checks.floats("x", x), self._cdf_inside)

    def ppf(self, q: ArrayLike) -> Any:
        """The quantile function."""
        q = _checks.floats("q", q)
        _checks.refuse_entries("q", q, (q < 0) | (q > 1), "outside [0, 1]", "Pass probabilities, not percentages.")
        return _between((0, 1), self.bounds, q, self._ppf_inside)

    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Any:
        """New observations. `sample` draws coefficients instead."""
        shape = () if size is None else tuple(_checks.count("size", n, 0) for n in np.atleast_1d(size).tolist())
        return self.ppf(np.random.default_rng(rng).uniform(2**-53, 1, shape))

    @serial_blas
    def band(self, x: ArrayLike, level: float = 0.95, simultaneous: bool = False) -> tuple[Any, Any]:
        """(low, high): a credible band for the density.

        A pointwise band holds the density at each x with probability `level`. A simultaneous one holds the whole
        curve, across the support, whichever x are asked for.
        """
        level = _checks.between("level", level, 0, 1)
        stretch = self._simultaneous_stretch(level) if simultaneous else 1.0

        def ends(u: Array) -> Array:
            quantiles = [_quantiles(curves, level) for curves in self._curves(u)]
            low, median, high = np.concatenate([np.empty((3, 0)), *quantiles], axis=1)
            return median + stretch * (np.array([low, high]) - median)

        with np.errstate(over="ignore"):
            low, high = np.exp(self._log_densities(x, ends, leading=(2,)))
        return low, high

    def summary(self) -> Summary:
        """The density at a few quantiles, and the choices behind it. `draws.summary()` lists the coefficients."""
        probabilities = [0.05, 0.25, 0.5, 0.75, 0.95]
        x = self.ppf(probabilities)
        low, high = self.band(x)
        digits = 4 + max(0, int(math.log10(np.abs(x).max() / np.ptp(x))))  # enough to tell the rows apart
        columns = {
            "x": (x, f".{digits}g"),
            "density": (self.pdf(x), ".4g"),
            "2.5%": (low, ".4g"),
            "97.5%": (high, ".4g"),
        }
        lines = [
            f"Density of {self.model.n:.10g} observations, with {self.laplace.effective_dimension:.1f} effective parameters",
            table([f"{p:.0%} quantile" for p in probabilities], columns),
            f"Basis: {self.model.basis}",
            f"Prior: {self.model.prior}",
            *self._notes,
            self.check,
        ]
        return Summary("\n".join(lines))

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """The density with its pointwise and simultaneous bands. Needs matplotlib."""
        x = self._plot_grid()
        bands = {
            f"{kind} {100 * level:g}% band": self.band(x, level, simultaneous=kind == "simultaneous")
            for kind in ("simultaneous", "pointwise")
        }
        return plots.density(ax, x, self.pdf(x), bands)

    def _plot_grid(self) -> Array:
        """Even in x and in probability, over all but the far tails, and out to a bound that is near."""
        far_low, low, high, far_high = self.ppf([0.0005, 0.02, 0.98, 0.9995])
        margin = (high - low) / 2
        start = self.bounds[0] if low - margin <= self.bounds[0] else max(far_low, low - margin)
        end = self.bounds[1] if high + margin >= self.bounds[1] else min(far_high, high + margin)
        start, end = self.bounds if self.model.basis.axis.periodic else (start, end)
        return np.union1d(np.linspace(start, end, 400), self.ppf(np.linspace(0.02, 0.98, 100)))

    def _log_densities(self, x: ArrayLike, in_unit: Callable[[Array], Array], leading: tuple[int, ...] = ()) -> Any:
        """Log densities of u, made into those of x."""
        x = _checks.floats("x", x)
        axis = self.model.basis.axis
        result = np.broadcast_to(np.where(np.isnan(x), np.nan, -np.inf), leading + x.shape).copy()
        inside = ~(axis.outside(x) | np.isnan(x))
        result[..., inside] = in_unit(axis.to_unit(x[inside])) + axis.log_slope(x[inside])
        return result[()]

    def _curves(self, u: Array) -> Iterator[Array]:
        """The log density of u under every draw, as blocks of shape (some of u, draws)."""
        step = max(4, BLOCK_ENTRIES // len(self._points))
        for start in range(0, len(u), step):
            yield self.model.basis.at(u[start : start + step]) @ self._points.T - self._log_partitions

    def _simultaneous_stretch(self, level: float) -> float:
        """How far the pointwise band must be stretched about the median to hold `level` of the curves whole."""
        needed = np.zeros(len(self._points))
        for curves in self._curves(np.linspace(0, 1, max(257, 4 * self.model.dim + 1))):
            low, median, high = _quantiles(curves, level)[:, :, None]
            curves -= median
            with np.errstate(divide="ignore", invalid="ignore"):
                reach = np.fmax(curves / (high - median), -curves / (median - low))
            needed = np.fmax(needed, np.fmax.reduce(reach))
        return max(1.0, float(np.quantile(needed, level)))

    def _cdf_inside(self, x: Array) -> Array:
        return self._distribution.cdf(self.model.basis.axis.to_unit(x))

    def _ppf_inside(self, q: Array) -> Array:
        return self.model.basis.axis.from_unit(self._distribution.ppf(q))

    @functools.cached_property
    def _log_partitions(self) -> Array:
        return self.model.likelihood.partition.values(self._points)

    @functools.cached_property
    @serial_blas
    def _distribution(self) -> Distribution:
        return Distribution(self.model.basis, self.mode, self.model.likelihood.rule.breaks)


def _quantiles(curves: Array, level: float) -> Array:
    """Rows for the low end, the median and the high end. Sorting is vectorised, and beats np.quantile's selection."""
    ordered = np.sort(curves, axis=1).T
    ranks = np.array([1 - level, 1, 1 + level]) / 2 * (len(ordered) - 1)
    below = np.minimum(ranks.astype(np.intp), len(ordered) - 2)
    return ordered[below] + (ranks - below)[:, None] * (ordered[below + 1] - ordered[below])


def _between(
    ends: tuple[float, float], beyond: tuple[float, float], x: Array, function: Callable[[Array], Array]
) -> Any:
    """`function` of the x strictly between `ends`, the values `beyond` at and past them, and NaN for NaN."""
    flat = x.ravel()
    result = np.select([flat <= ends[0], flat >= ends[1]], beyond, np.nan)
    inside = np.flatnonzero((ends[0] < flat) & (flat < ends[1]))
    step = BLOCK_ENTRIES // 16
    for start in range(0, len(inside), step):
        result[inside[start : start + step]] = function(flat[inside[start : start + step]])
    return result.reshape(x.shape)[()]
