"""What `empirical_bayes` returns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.hyperparameters import batch_means
from fastlap.engine.hyperparameters.grid import InterpolatedEvidence
from fastlap.engine.hyperparameters.maximum import LEVEL, Maximum
from fastlap.engine.hyperparameters.ranges import HyperRanges
from fastlap.engine.hyperparameters.reweighting import ReweightedDraws
from fastlap.engine.hyperparameters.sensitivity import Sensitivity, sensitivity_curve
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.protocols import unprepared
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.engine.results import plots
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.table import Columns, Summarised, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Allowances for rounding in log m, which is all the error there is if z is exactly independent of h.
ABSOLUTE_ROUNDING = 1e-9
RELATIVE_ROUNDING = 1e-14

SENSITIVITY_POINTS = 41  # across a range; enough for a smooth line, and each calls g at every draw
PLOT_POINTS = 82  # more, since log m costs no calls of g and only its top is shown
EVEN_WIDTHS = 3  # those points are evenly spaced within this many widths of the maximiser, where the curve matters
SHOWN_NATS = 10  # below the top; the data all but rule out lower values

# The look of the plot, which is a matter of taste.
LAPLACE_LINE_WIDTH = 1  # in points; thinner than the estimate's
OPTIMUM_LINE_WIDTH = 0.6
INTERVAL_OPACITY = 0.15  # low, so that the curves show through
MARGIN_SHARE = 0.1  # of the curve's depth, which is left free below it
MARGIN_NATS = 0.1  # more than that, so that a flat curve has a margin too

ABOUT_INTERVALS = (
    "The 95% likelihood interval holds the values that the data allow. The 95% Monte Carlo interval only says how "
    "precisely these draws locate the optimum."
)
ABOUT_STATUS = {
    "boundary": "The maximum is on the boundary of the range, and the curve may go on rising beyond it.",
    "flat": "The curve is flat: the data, or these draws, cannot place its maximum within the Monte Carlo interval.",
}


class EmpiricalBayes(Summarised):
    """The marginal likelihood m(h) of a model's hyperparameters, as `fl.empirical_bayes` estimates it.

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
        "interior"; "boundary" if the maximum is at an end of a range; or "flat" if the draws cannot place it.
    names : list of str
        The names of the Hypers.
    method : str
        The estimator that was used: "rao_blackwell" or "iwmde".
    check : str
        The printout's line on how the curve was computed, with any caveat.
    diagnostics : str
        The estimator, the number of draws and their R-hat, which the printout leaves out.
    model : GLM, LogDensity or Custom
        The model, with its Hypers still unknown.
    draws : Draws
        The joint run. It is under a working prior of its own, so it is not the model's posterior.

    Examples
    --------
    >>> prior = fl.priors.Normal(fl.Hyper(0.1, 100))
    >>> model = fl.GLM(np.eye(4), [1, -1, 3, -3], family=fl.families.Gaussian(1), prior=prior, intercept=False)
    >>> eb = fl.empirical_bayes(model, rng=0)
    >>> eb.likelihood_interval.round(1)
    array([0.8, 5.4])
    >>> eb.log_marginal([1, 3]).round(2)
    array([-1.17, -0.39])
    """

    def __init__(
        self,
        joint: WithHypers,
        method: str,
        reweighted: ReweightedDraws,
        maximum: Maximum,
        likelihood_ends: Array,
        laplace: InterpolatedEvidence | None,
        run: Draws,
        check: str,
        diagnostics: str,
    ) -> None:
        self._joint = joint
        self._ranges = HyperRanges(joint)
        self._reweighted = reweighted
        self._maximum = maximum
        self._likelihood_ends = likelihood_ends
        self._laplace = laplace
        self._notes = joint.notes()

        self.model = unprepared(joint.conditional)
        self.names = self._ranges.names
        self.method = method
        self.check = check
        self.diagnostics = diagnostics
        self.draws = run
        self.status = maximum.status
        self.optimum: Any = self._ranges.to_h(maximum.t)
        self.interval = self._ranges.to_h(maximum.ends).T
        self.likelihood_interval = self._ranges.to_h(likelihood_ends).T
        if self._ranges.count == 1:
            self.optimum = float(self.optimum[0])
            self.interval = self.interval[0]
            self.likelihood_interval = self.likelihood_interval[0]

    @serial_blas
    def log_marginal(self, h: ArrayLike) -> Any:
        """Estimate the log marginal likelihood, relative to its maximum.

        Parameters
        ----------
        h : float or array_like
            Values within the range. Each costs a likelihood for every draw.

        Returns
        -------
        float or ndarray
            log m(h) - log m(optimum), for each value.
        """
        t, shape = self._checked(h)
        return (self._reweighted.over(t).log_totals - self._maximum.weights.log_total).reshape(shape)[()]

    @serial_blas
    def band(self, h: ArrayLike, level: float = LEVEL, simultaneous: bool = False) -> tuple[Any, Any]:
        """Bound the Monte Carlo error of `log_marginal`.

        Parameters
        ----------
        h : float or array_like
            Values within the range.
        level : float
            The probability that the band holds the exact value.
        simultaneous : bool
            Whether it must hold the whole curve at once, and not each value on its own.

        Returns
        -------
        low, high : float or ndarray
            The ends of the band. They are infinite where too few draws bear on h.
        """
        t, shape = self._checked(h)
        _, low, high = self._curve_with_band(t, checks.between("level", level, 0, 1), simultaneous)
        return low.reshape(shape)[()], high.reshape(shape)[()]

    @serial_blas
    def in_region(self, h: ArrayLike) -> Any:
        """Tell whether values lie in the joint 95% Monte Carlo region for the maximiser.

        The region is an ellipsoid if `status` is "interior", and otherwise the box of `interval`.

        Parameters
        ----------
        h : float or array_like
            Values within the range.

        Returns
        -------
        bool or ndarray of bool
            True for each value that may be the exact maximiser.
        """
        t, shape = self._checked(h)
        maximum = self._maximum
        if self.status == "interior":
            squares = np.square(DensePrecision.from_covariance(maximum.cov).whiten(t - maximum.t)).sum(axis=1)
            inside = squares <= batch_means.ellipsoid_critical_value(LEVEL, self._ranges.count)
        else:
            inside = ((maximum.ends[0] <= t) & (t <= maximum.ends[1])).all(axis=1)
        return inside.reshape(shape)[()]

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
        """Estimate how the posterior mean of a quantity depends on the hyperparameters.

        Parameters
        ----------
        g : callable
            `g(v, h)` gives a number or an array. v has the coordinates of `model.at(h)`, on the user's scale.
        h : float or array_like, optional
            Where to take the mean. By default h crosses the range of one Hyper, with any others at the optimum.
        level : float
            The probability that the band holds the whole curve.
        along : int
            Which Hyper that is, by its place in `names`. A plot of the result runs along it too.
        vectorized : bool
            If True, v has a row for each draw, and so must the result. That is much faster.

        Returns
        -------
        Sensitivity
            The means, with a simultaneous band for their Monte Carlo error.

        Examples
        --------
        An effect that is seen as 3 has the posterior mean 3 h^2 / (1 + h^2), which is 1.5 and 2.7 at these scales.

        >>> prior = fl.priors.Normal(fl.Hyper(0.1, 100))
        >>> model = fl.GLM(np.eye(4), [1, -1, 3, -3], family=fl.families.Gaussian(1), prior=prior, intercept=False)
        >>> curve = fl.empirical_bayes(model, rng=0).sensitivity(lambda v, h: v[2], h=[1, 3])
        >>> np.allclose(curve.estimate, [1.5, 2.7], atol=0.1)
        True
        """
        if not self.model.hypers:
            raise ValueError("sensitivity is not available for a mixed model. Compare fits of model.at(h) instead.")
        if not callable(g):
            raise TypeError(f"g must be a function of (v, h), such as lambda v, h: v[0], not {g!r}.")
        level = checks.between("level", level, 0, 1)
        along = checks.count("along", along, 0, self._ranges.count - 1)
        t = self._across_range(along, SENSITIVITY_POINTS) if h is None else self._checked(h)[0]
        if not len(t):
            raise ValueError("h is empty. Give at least one value, or leave it out.")
        return sensitivity_curve(self._reweighted, self._ranges, g, vectorized, t, level, along)

    @serial_blas
    def plot(self, ax: "Axes | None" = None, *, level: float = LEVEL, along: int = 0) -> "Axes":
        """Draw log m with its likelihood interval and its Monte Carlo band, beside Laplace's approximation to it.

        It needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.
        level : float
            The probability that the band holds the whole curve. The likelihood interval is always at 95%.
        along : int
            Which Hyper to vary, by its place in `names`. Any others stay at the optimum.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        level = checks.between("level", level, 0, 1)
        along = checks.count("along", along, 0, self._ranges.count - 1)
        t = self._across_range(along, PLOT_POINTS)
        x = self._ranges.to_h(t)[:, along]
        curve, low, high = self._curve_with_band(t, level, simultaneous=True)
        label = f"estimate, with its {100 * level:g}% Monte Carlo band"
        logged = bool(self._ranges.logged[along])
        ax = plots.over_hyper(ax, self.names[along], logged, x, curve[:, None], (low[:, None], high[:, None]), label)
        if self._laplace is not None:
            laplace = self._laplace(t)
            ax.plot(
                x,
                laplace - laplace.max(),
                "--",
                color=ax.lines[-1].get_color(),
                linewidth=LAPLACE_LINE_WIDTH,
                label="Laplace",
            )
        ax.axvline(self._ranges.to_h(self._maximum.t)[along], color="grey", linewidth=OPTIMUM_LINE_WIDTH)

        allowed = self._ranges.to_h(self._likelihood_ends)[:, along]
        others, _ = ax.get_legend_handles_labels()
        span = ax.axvspan(*allowed, color="grey", alpha=INTERVAL_OPACITY, linewidth=0, label="95% likelihood interval")
        ax.legend(handles=[span, *others], frameon=False)
        ax.set_ylabel("log marginal likelihood, less its maximum")
        _zoom_to_top(ax, x, curve, allowed)
        return ax

    def summary(self) -> Summary:
        """Tabulate each optimum with its likelihood interval and its Monte Carlo interval.

        Returns
        -------
        Summary
            The table that `print` shows, with notes on how it was found.
        """
        ranges, ends = self._ranges, self._likelihood_ends
        columns: Columns = {
            "optimum": (ranges.to_h(self._maximum.t), ".4g"),
            "likelihood interval": (_spans(ranges.to_h(ends)), "s"),
            "Monte Carlo interval": (_spans(ranges.to_h(self._maximum.ends)), "s"),
        }
        lines = [*self._notes, ABOUT_INTERVALS]
        if self.status in ABOUT_STATUS:
            lines.append(ABOUT_STATUS[self.status])
        is_cut = (ends[0] <= ranges.lows) | (ends[1] >= ranges.highs)
        if is_cut.any():
            names = ", ".join(self.names[axis] for axis in np.flatnonzero(is_cut))
            lines.append(f"The range cuts short the likelihood interval of {names}: the data may allow more.")
        return Summary.of(self.names, columns, [*lines, self.check])

    def _checked(self, h: ArrayLike) -> tuple[Array, tuple[int, ...]]:
        """A user's h as rows of t, and the shape that a result should have."""
        t = self._ranges.clip(self._ranges.to_t(self._joint.checked_rows(h)))
        return t, np.shape(h) if self._ranges.count == 1 else np.shape(h)[:-1]

    def _across_range(self, axis: int, count: int) -> Array:
        """Rows of t that cross one Hyper's range, with any others at the optimum."""
        maximum = self._maximum
        t = np.tile(maximum.t, (count, 1))
        t[:, axis] = self._ranges.nodes(axis, maximum.t[axis], EVEN_WIDTHS * maximum.widths[axis], count)
        return t

    def _curve_with_band(self, t: Array, level: float, simultaneous: bool) -> tuple[Array, Array, Array]:
        """log m less its maximum at rows of t, and the ends of its band."""
        top = self._maximum.weights
        values = self._reweighted.over(t)
        curve = values.log_totals - top.log_total
        residuals = values.batch_shares - top.batch_shares
        if simultaneous:  # over the grid's nodes too, so that it holds the whole curve however few points are asked for
            together = np.vstack([self._maximum.residuals, residuals[values.reliable]])
            critical_value = batch_means.simultaneous_critical_value(level, together)
        else:
            critical_value = batch_means.critical_value(level)
        errors = batch_means.standard_errors(residuals) + ABSOLUTE_ROUNDING + RELATIVE_ROUNDING * abs(top.log_total)
        reach = critical_value * (errors * values.error_inflations)
        centre = np.where(values.reliable, curve, 0)  # an estimate of minus infinity would make an end NaN
        return curve, centre - reach, centre + reach


def _zoom_to_top(ax: "Axes", x: Array, curve: Array, allowed: Array) -> None:
    """Show the curve down to SHOWN_NATS below its top with one more point either way, and all that the data allow."""
    shown = np.flatnonzero(curve > -SHOWN_NATS)
    first = max(shown.min(initial=len(x)) - 1, 0)
    last = min(shown.max(initial=0) + 1, len(x) - 1)
    ax.set_xlim(min(x[first], allowed[0]), max(x[last], allowed[1]))
    with_margin = (1 + MARGIN_SHARE) * curve.min() - MARGIN_NATS
    ax.set_ylim(max(with_margin, -SHOWN_NATS), None)


def _spans(ends: Array) -> list[str]:
    return [f"{low:.4g} to {high:.4g}" for low, high in ends.T]
