"""What `density` returns."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.models.log_density import LogDensity
from fastlap.results import plots
from fastlap.results.bands import Bands
from fastlap.results.distribution import Distribution
from fastlap.results.laplace import Laplace
from fastlap.results.posterior import Posterior
from fastlap.results.table import Summary, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLOCK = 2**13  # arguments of cdf or ppf at a time, as each needs a polynomial of its own


class DensityFit(Posterior):
    """A posterior over densities. `pdf`, `logpdf`, `cdf`, `ppf` and `rvs` describe the density at its mode.

    They work in the units of x, entry by entry, and keep the shape of their argument.
    """

    model: LogDensity

    def __init__(self, posterior: Posterior, notes: list[str], fitted: Laplace | None = None) -> None:
        """With Hypers there is no mode, and that of `fitted` stands in."""
        vars(self).update(vars(posterior))
        fitted = fitted or posterior.laplace
        assert fitted is not None
        self._fitted = fitted
        self._notes = [f"Basis: {self.model.basis}", *self._notes, *notes]

    @property
    def bounds(self) -> tuple[float, float]:
        """The support, or one period of it."""
        return self.model.basis.bounds

    def logpdf(self, x: ArrayLike) -> Any:
        phi = self.model.likelihood.partition(self._fitted.mode, 0)[0]
        return self._log_densities(x, lambda u: self.model.basis.series(u, self._fitted.mode) - phi)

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
        return self.ppf(_checks.generator(rng).uniform(2**-53, 1, shape))

    @serial_blas
    def band(self, x: ArrayLike, level: float = 0.95, simultaneous: bool = False) -> tuple[Any, Any]:
        """(low, high): a credible band for the density.

        A pointwise band holds the density at each x with probability `level`. A simultaneous one holds the whole
        curve, across the support, whichever x are asked for.
        """
        level = _checks.between("level", level, 0, 1)
        in_unit = self._bands.simultaneous if simultaneous else self._bands.pointwise
        low, high = np.exp(self._log_densities(x, lambda u: in_unit(u, level), leading=(2,)))
        return low, high

    def summary(self) -> Summary:
        """The density at a few quantiles, and the choices behind it."""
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
            f"Density of {self.model.n:.10g} observations (effective dimension {self._fitted.effective_dimension:.1f})",
            table([f"{p:.0%} quantile" for p in probabilities], columns),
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
        far_low, low, high, far_high = self.ppf([0.0001, 0.02, 0.98, 0.9999])
        margin = (high - low) / 2
        start = self.bounds[0] if low - margin <= self.bounds[0] else max(far_low, low - margin)
        end = self.bounds[1] if high + margin >= self.bounds[1] else min(far_high, high + margin)
        start, end = self.bounds if self.model.basis.axis.periodic else (start, end)
        inset = 1e-9 * (end - start)  # a Dictionary may be infinite on a bound
        return np.union1d(np.linspace(start + inset, end - inset, 400), self.ppf(np.linspace(0.02, 0.98, 100)))

    def _log_densities(self, x: ArrayLike, in_unit: Callable[[Array], Array], leading: tuple[int, ...] = ()) -> Any:
        """Log densities of u, made into those of x."""
        x = _checks.floats("x", x)
        axis = self.model.basis.axis
        result = np.broadcast_to(np.where(np.isnan(x), np.nan, -np.inf), leading + x.shape).copy()
        inside = ~(axis.outside(x) | np.isnan(x))
        result[..., inside] = in_unit(axis.to_unit(x[inside])) + axis.log_slope(x[inside])
        return result[()]

    def _cdf_inside(self, x: Array) -> Array:
        return self._distribution.cdf(self.model.basis.axis.to_unit(x))

    def _ppf_inside(self, q: Array) -> Array:
        return self.model.basis.axis.from_unit(self._distribution.ppf(q))

    @functools.cached_property
    def _bands(self) -> Bands:
        points = self.model.coefficients(self._answer.points)
        return Bands(self.model.basis, points, self.model.likelihood.partition.values(points))

    @functools.cached_property
    @serial_blas
    def _distribution(self) -> Distribution:
        return Distribution(self.model.basis, self._fitted.mode, self.model.likelihood.rule.breaks)


def _between(
    ends: tuple[float, float], beyond: tuple[float, float], x: Array, function: Callable[[Array], Array]
) -> Any:
    """`function` of the x strictly between `ends`, the values `beyond` at and past them, and NaN for NaN."""
    flat = x.ravel()
    result = np.select([flat <= ends[0], flat >= ends[1]], beyond, np.nan)
    inside = np.flatnonzero((ends[0] < flat) & (flat < ends[1]))
    for start in range(0, len(inside), BLOCK):
        result[inside[start : start + BLOCK]] = function(flat[inside[start : start + BLOCK]])
    return result.reshape(x.shape)[()]
