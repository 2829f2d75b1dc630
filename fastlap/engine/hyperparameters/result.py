"""What `empirical_bayes` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.ranges import Box
from fastlap.engine.hyperparameters.reweighting import (
    BATCHES,
    Reweighted,
    Weights,
    by_batch,
    multiplier,
    standard_errors,
)
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.engine.results import plots
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.table import Columns, Summarised, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curve: TypeAlias = Callable[[Array], Array]  # of rows of t
LEVEL = 0.95
SLICE_POINTS = 41
SHOWN_NATS = 10
INTERVALS = (
    "The 95% likelihood interval holds the values that the data allow: those within 1.92 of the highest log marginal "
    "likelihood. The 95% Monte Carlo interval only says how precisely these draws locate the optimum."
)
STATUSES = {
    "boundary": "The maximum is on the boundary of the range, and the curve may go on rising beyond it.",
    "flat": "The curve is flat: the data, or these draws, cannot place its maximum within the Monte Carlo interval.",
}


class Maximum(NamedTuple):
    """On the scale t. `widths` are the curve's own, and `residuals` those of log m across the range."""

    t: Array
    status: str
    ends: Array
    cov: Array
    widths: Array
    weights: Weights
    residuals: Array


@dataclass(eq=False)
class Sensitivity:
    """E[g | data, h] at each of `h`. With probability `level`, (`low`, `high`) holds all of it at once.

    `error` is the Monte Carlo standard error. It is infinite, as the band is, where too few draws bear on h.
    Neither says how uncertain g is.
    """

    h: Array
    estimate: Array
    error: Array
    low: Array
    high: Array
    level: float
    _box: Box
    _axis: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Needs matplotlib."""
        x = self.h.reshape(len(self.h), -1)[:, self._axis]
        order, name, logged = np.argsort(x), self._box.names[self._axis], bool(self._box.logged[self._axis])
        curves, low, high = (part.reshape(len(x), -1)[order] for part in (self.estimate, self.low, self.high))
        ax = plots.over_hyper(ax, name, logged, x[order], np.where(np.isfinite(high), curves, np.nan), (low, high), "g")
        ax.set_ylabel(f"posterior mean, with a {100 * self.level:g}% Monte Carlo band")
        if 1 < curves.shape[1] <= 10:
            ax.legend(frameon=False)
        return ax


class EmpiricalBayes(Summarised):
    """The marginal likelihood m(h) of a model's hyperparameters, which are called `names`.

    With several Hypers, an argument `h` has them along its last axis, and the first three attributes have an entry
    or a row for each.

    Attributes
    ----------
    optimum : float or ndarray
        The maximiser of m.
    likelihood_interval : ndarray
        (low, high): the values that the data allow at the 95% level. It spans every h at which log m, maximised over
        any other Hypers, is within 1.92 of its maximum. It stops at the ends of the range.
    interval : ndarray
        (low, high): Monte Carlo error alone. It holds the exact maximiser with 95% confidence, and shrinks with more
        draws.
    status : str
        "interior", "boundary" or "flat".
    draws : Draws
        The joint run, under a working prior of its own.
    """

    def __init__(
        self,
        joint: WithHypers,
        method: str,
        reweighted: Reweighted,
        maximum: Maximum,
        likelihood_ends: Array,
        laplace: Curve | None,
        run: Draws,
        check: str,
    ) -> None:
        self.model, self.method, self.status, self.check = joint.conditional, method, maximum.status, check
        self._reweighted, self._maximum, self._laplace, self._box = reweighted, maximum, laplace, Box(joint)
        self._joint, self.draws, self._notes = joint, run, joint.notes()
        self.names, optimum, interval = self._box.names, self._box.to_h(maximum.t), self._box.to_h(maximum.ends).T
        self.optimum: Any = float(optimum[0]) if len(optimum) == 1 else optimum
        self.interval = interval[0] if len(optimum) == 1 else interval
        allowed = self._box.to_h(likelihood_ends).T
        self.likelihood_interval = allowed[0] if len(optimum) == 1 else allowed
        self._likelihood_ends = likelihood_ends

    @serial_blas
    def log_marginal(self, h: ArrayLike) -> Any:
        """log m(h) - log m(optimum)."""
        t, shape = self._read(h)
        return (self._reweighted.over(t)[0] - self._maximum.weights.log_total).reshape(shape)[()]

    @serial_blas
    def band(self, h: ArrayLike, level: float = LEVEL, simultaneous: bool = False) -> tuple[Any, Any]:
        """(low, high): the Monte Carlo error of `log_marginal`. It is infinite where too few draws bear on h.

        A simultaneous band holds the whole curve at once.
        """
        t, shape = self._read(h)
        _, low, high = self._curve(t, checks.between("level", level, 0, 1), simultaneous).reshape(3, *shape)
        return low, high

    @serial_blas
    def in_region(self, h: ArrayLike) -> Any:
        """Whether h is in the 95% Monte Carlo region for the maximiser: an ellipsoid, if `status` is "interior"."""
        from scipy.special import fdtri

        (t, shape), count, maximum = self._read(h), self._box.count, self._maximum
        if self.status != "interior":
            return ((maximum.ends[0] <= t) & (t <= maximum.ends[1])).all(axis=1).reshape(shape)[()]
        limit = count * (BATCHES - 1) / (BATCHES - count) * fdtri(count, BATCHES - count, LEVEL)
        squares = np.einsum("ij,ji->i", t - maximum.t, np.linalg.solve(maximum.cov, (t - maximum.t).T))
        return (squares <= limit).reshape(shape)[()]

    @serial_blas
    def sensitivity(
        self,
        g: Callable[[Array, Any], ArrayLike],
        h: ArrayLike | None = None,
        *,
        level: float = LEVEL,
        along: int = 0,
        vectorized: bool = False,
    ) -> Sensitivity:
        """The posterior mean of g(v, h) as h varies, with a simultaneous band for its Monte Carlo error.

        `g` may return a number or an array.
        v has the coordinates of `model.at(h)`; if `vectorized`, it has a row for each draw, and so must the result.
        By default h crosses the range of Hyper number `along`, with any others at the optimum.
        """
        if not callable(g):
            raise TypeError(f"g must be a function of (v, h), such as lambda v, h: v[0], not {g!r}.")
        level, along = checks.between("level", level, 0, 1), checks.count("along", along, 0, self._box.count - 1)
        t = self._slice(along) if h is None else self._read(h)[0]
        if not len(t):
            raise ValueError("h is empty. Give at least one value, or leave it out.")
        at = self._box.to_h(t)[:, 0] if self._box.count == 1 else self._box.to_h(t)
        found = [self._expectation(g, *pair, vectorized) for pair in zip(t, at, strict=True)]
        estimate, residuals, cautions = (np.array(part) for part in zip(*found, strict=True))
        reliable = np.isfinite(cautions)
        error = ((standard_errors(residuals) + 1e-12 * np.abs(estimate)).T * np.where(reliable, cautions, 1)).T
        error[~reliable] = np.inf
        reach = multiplier(level, residuals[reliable].reshape(-1, BATCHES)) * error
        return Sensitivity(at, estimate, error, estimate - reach, estimate + reach, level, self._box, along)

    @serial_blas
    def plot(self, ax: "Axes | None" = None, *, level: float = LEVEL, along: int = 0) -> "Axes":
        """log m with its 95% likelihood interval, its simultaneous Monte Carlo band, and Laplace's approximation.

        `level` is that of the band, and `along` is as for `sensitivity`.
        """
        level, along = checks.between("level", level, 0, 1), checks.count("along", along, 0, self._box.count - 1)
        t = self._slice(along, 2 * SLICE_POINTS)
        x, (curve, low, high) = self._box.to_h(t)[:, along], self._curve(t, level, True)[:, :, None]
        label = f"estimate, with its {100 * level:g}% Monte Carlo band"
        ax = plots.over_hyper(ax, self.names[along], bool(self._box.logged[along]), x, curve, (low, high), label)
        if self._laplace is not None:
            rough = self._laplace(t)
            ax.plot(x, rough - rough.max(), "--", color=ax.lines[-1].get_color(), linewidth=1, label="Laplace")
        ax.axvline(self._box.to_h(self._maximum.t)[along], color="grey", linewidth=0.6)
        shown = np.flatnonzero(curve > -SHOWN_NATS)
        allowed = self._box.to_h(self._likelihood_ends)[:, along]
        span = ax.axvspan(*allowed, color="grey", alpha=0.15, linewidth=0, label="95% likelihood interval")
        left, right = x[max(shown.min(initial=len(x)) - 1, 0)], x[min(shown.max(initial=0) + 1, len(x) - 1)]
        ax.set_xlim(min(left, allowed[0]), max(right, allowed[1]))
        ax.set(
            ylim=(max(1.1 * curve.min() - 0.1, -SHOWN_NATS), None), ylabel="log marginal likelihood, less its maximum"
        )
        ax.legend(handles=[span, *(one for one in ax.get_legend_handles_labels()[0] if one is not span)], frameon=False)
        return ax

    def summary(self) -> Summary:
        """Each optimum with its likelihood interval and its Monte Carlo interval, and how they were found."""
        box, ends = self._box, self._likelihood_ends
        columns: Columns = {
            "optimum": (box.to_h(self._maximum.t), ".4g"),
            "likelihood interval": (_spans(box.to_h(ends)), "s"),
            "Monte Carlo interval": (_spans(box.to_h(self._maximum.ends)), "s"),
        }
        lines = [*self._notes, self.check, INTERVALS]
        if self.status in STATUSES:
            lines.append(STATUSES[self.status])
        if cut := [self.names[k] for k in np.flatnonzero((ends[0] <= box.lows) | (ends[1] >= box.highs))]:
            lines.append(f"The range cuts short the likelihood interval of {', '.join(cut)}: the data may allow more.")
        return Summary.of(self.names, columns, lines)

    def _read(self, h: ArrayLike) -> tuple[Array, tuple[int, ...]]:
        """Rows of t, and the shape that a result should have."""
        t = self._box.clip(self._box.to_t(self._joint.checked_rows(h)))
        return t, np.shape(h) if self._box.count == 1 else np.shape(h)[:-1]

    def _slice(self, axis: int, count: int = SLICE_POINTS) -> Array:
        t = np.tile(self._maximum.t, (count, 1))
        t[:, axis] = self._box.nodes(axis, t[0, axis], 3 * self._maximum.widths[axis], count)
        return t

    def _curve(self, t: Array, level: float, simultaneous: bool) -> Array:
        """Rows: the estimate, and the ends of its band."""
        top, (log_m, shares, cautions) = self._maximum.weights, self._reweighted.over(t)
        reliable, residuals, curve = np.isfinite(cautions), shares - top.shares, log_m - top.log_total
        together = np.vstack([self._maximum.residuals, residuals[reliable]]) if simultaneous else None
        errors = (standard_errors(residuals) + 1e-9 + 1e-14 * abs(top.log_total)) * cautions
        reach, centre = multiplier(level, together) * errors, np.where(reliable, curve, 0)
        return np.array([curve, centre - reach, centre + reach])

    def _expectation(self, g: Callable[..., Any], t: Array, h: Any, vectorized: bool) -> tuple[Array, Array, float]:
        weights = self._reweighted.at(t)
        used = np.flatnonzero(weights.normalised > 1e-15)
        points, h = self._reweighted.points(t)[used], h.copy() if np.ndim(h) else float(h)
        values = checks.floats("What g returned", g(points, h) if vectorized else [g(point, h) for point in points])
        if values.shape[:1] != (len(points),):
            raise ValueError(f"A vectorized g must return a row for each of {len(points)} draws, not {values.shape}.")
        checks.refuse_entries(f"At h = {h}, g", values, ~np.isfinite(values), "not finite", "It must have a mean.")
        estimate, terms = (
            np.tensordot(weights.normalised[used], values, 1),
            np.zeros((len(weights.normalised), *values.shape[1:])),
        )
        terms[used] = ((values - estimate).T * weights.normalised[used]).T
        sizes = np.abs(terms).reshape(len(terms), -1)
        farthest = (sizes / (sizes.sum(axis=0) + 1e-300)).max(axis=1, initial=0)
        return estimate, np.moveaxis(by_batch(terms), 0, -1), max(weights.caution, self._reweighted.caution(farthest))


def _spans(ends: Array) -> list[str]:
    return [f"{low:.4g} to {high:.4g}" for low, high in ends.T]
