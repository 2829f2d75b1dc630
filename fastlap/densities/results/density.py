"""A posterior over distributions as a user sees it: its bands, and the questions that can be asked of it."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.densities.results.censoring import Censoring, KnownPart
from fastlap.densities.results.contract import Distribution, Ensemble
from fastlap.densities.results.curve import BaseCurve, Curve
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.densities.results.plots import Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Density(BaseCurve):
    """Checks the arguments of each question, and makes the ensemble's values by draw into an `Estimate`.

    `pdf`, `logpdf`, `pmf`, `cdf`, `ppf` and `rvs` describe the fitted distribution.
    """

    _censoring: Censoring | None = None  # of a fit that was given `censored`

    def __init__(self, ensemble: Ensemble, labels: list[Any]) -> None:
        BaseCurve.__init__(self, ensemble.space, labels)
        self._ensemble = ensemble

    @property
    def _distribution(self) -> Distribution:
        return self._ensemble.fitted

    @property
    def _hiding(self) -> Censoring | None:
        """The censoring, if there are rows that it hides."""
        return self._censoring if self._censoring and self._censoring.left + self._censoring.right else None

    @serial_blas
    def band(self, x: ArrayLike, level: float = 0.95, simultaneous: bool = False) -> tuple[Any, Any]:
        """Give a credible band for the density.

        Parameters
        ----------
        x : array_like
            Values of any shape, or rows as for `pdf`.
        level : float
            The posterior probability of the band.
        simultaneous : bool
            If False, the band holds the density at each x on its own with that probability. If True, it holds the
            whole curve across the support, whichever x are asked for.

        Returns
        -------
        low, high : float or ndarray
            Each has the shape of `pdf(x)`.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).normal(size=1000), rng=0)
        >>> low, high = fit.band([-1.0, 0.0, 1.0])
        >>> (low < fit.pdf([-1.0, 0.0, 1.0])) & (fit.pdf([-1.0, 0.0, 1.0]) < high)
        array([ True,  True,  True])
        """
        x = self._floats("x", x)
        ends = self._ensemble.band(x, checked_level(level), bool(simultaneous))
        low, high = self._hiding.band(self._ensemble, x, ends) if self._hiding else ends
        return low, high

    @serial_blas
    def quantile(self, q: ArrayLike, level: float = 0.95) -> Estimate:
        """Estimate quantiles of a new observation, in one column.

        Parameters
        ----------
        q : array_like
            Probabilities strictly between 0 and 1, of any shape.
        level : float
            The posterior probability of each interval.

        Returns
        -------
        Estimate
            Its parts have the shape of `q`.

        Raises
        ------
        TypeError
            If there are several columns. Use `marginal`.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).uniform(0, 10, 5000), bounds=(0, 10), rng=0)
        >>> fit.quantile([0.2, 0.9]).value.round()
        array([2., 9.])
        """
        q, level = checks.finite_array("q", q), checked_level(level)
        checks.refuse_entries("q", q, (q <= 0) | (q >= 1), "not between 0 and 1", "Pass probabilities, such as 0.9.")
        x = self._ensemble.quantiles(q.reshape(1, -1))
        x = x.reshape(len(x), *q.shape)
        return self._hiding.quantiles(self._ensemble, x, level) if self._hiding else Estimate.of(x, level)

    @serial_blas
    def probability(self, low: ArrayLike = -math.inf, high: ArrayLike = math.inf, level: float = 0.95) -> Estimate:
        """Estimate the probability that a new observation lies between two ends, both included.

        Parameters
        ----------
        low, high : array_like
            The ends, which are broadcast together. An infinity leaves a side open. With a period, the arc runs upwards
            from `low`. With several columns they are the corners of a box, along the last axis.
        level : float
            The posterior probability of each interval.

        Returns
        -------
        Estimate
            Its parts have an entry for each pair of ends.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).uniform(0, 10, 5000), bounds=(0, 10), rng=0)
        >>> round(fit.probability(low=7).value, 1)
        0.3
        """
        level = checked_level(level)
        low, high = self._floats("low", low), self._floats("high", high)
        for name, end in (("low", low), ("high", high)):
            checks.refuse_entries(name, end, np.isnan(end), "NaN", "Use an infinity for an open side.")
        periodic = np.array([axis.periodic for axis in self._space.axes]).squeeze()
        low, high, _ = np.broadcast_arrays(low, high, periodic)
        checks.refuse_entries("low", low, (low > high) & ~periodic, "above high", "Swap them.")
        ends = np.array([low, high])
        # On a circle, an open side runs to the start or to the end of the period.
        ends = np.where(periodic & np.isinf(ends), np.clip(ends, *np.transpose(self.bounds)), ends)
        if self._hiding:
            return self._hiding.probability(self._ensemble, ends, level)
        return self._ensemble.probability(ends, level)

    @serial_blas
    def moments(self, level: float = 0.95) -> dict[str, Estimate]:
        """Estimate the moments of a new observation.

        An end of an interval is infinite if a tail may be too heavy for that moment, and all is NaN if it surely is.
        The same holds where censoring hides too much of a tail.

        Parameters
        ----------
        level : float
            The posterior probability of each interval.

        Returns
        -------
        dict of Estimate
            "mean", "sd", "skewness" and the excess "kurtosis". With a period, only the circular "mean" and "sd". With
            several columns, the "mean" and "sd" of each, and their "correlation" matrix.

        Examples
        --------
        >>> moments = fl.density(np.random.default_rng(0).normal(10, 2, size=1000), rng=0).moments()
        >>> round(moments["mean"].value), round(moments["sd"].value)
        (10, 2)
        """
        level = checked_level(level)
        if self._hiding:
            return self._hiding.moments(self._ensemble, self._moments_by_draw(), level)
        return {name: Estimate.of(values, level) for name, values in self._moments_by_draw().items()}

    @serial_blas
    def entropy(self, level: float = 0.95) -> Estimate:
        """Estimate the entropy, which is the mean of minus the log density. An atom counts by its log probability.

        Parameters
        ----------
        level : float
            The posterior probability of the interval.

        Returns
        -------
        Estimate
            In nats, for x in its own units.

        Examples
        --------
        >>> round(fl.density(np.random.default_rng(0).normal(size=2000), rng=0).entropy().value, 1)
        1.4
        """
        level = checked_level(level)
        if self._hiding:
            return self._hiding.entropy(self._ensemble, level)
        return Estimate.of(self._ensemble.entropies(), level)

    @serial_blas
    def modes(self, level: float = 0.95, *, prominence: float = 0.01) -> Modes:
        """Estimate how many modes the density has, and where. Point masses beside a density are not counted.

        Of censored data, only the range of x is searched. If the density still rises where that ends, it has a mode
        there or beyond, and the interval of its place is open.

        Parameters
        ----------
        level : float
            The posterior probability of each interval.
        prominence : float
            A peak counts if it holds this probability above the pass that joins it to another such peak. It is
            between 0 and 0.5.

        Returns
        -------
        Modes
            Their number and their places.

        Examples
        --------
        >>> fl.density(np.random.default_rng(0).normal(size=1000), rng=0).modes().count
        Estimate(value=1, low=1, high=1)
        """
        prominence, level = checks.between("prominence", prominence, 0, 0.5), checked_level(level)
        if self._hiding:
            return self._hiding.modes(self._ensemble, prominence, level)
        return self._ensemble.modes(prominence, level)

    @serial_blas
    def expectation(self, function: Callable[[Array], ArrayLike], level: float = 0.95) -> Estimate:
        """Estimate the mean of a function of a new observation.

        Parameters
        ----------
        function : callable
            It is called once, with many values or rows of x, and returns a number or an array for each.
        level : float
            The posterior probability of each interval.

        Returns
        -------
        Estimate
            Its parts have the shape of one result. They are NaN if the far tails, where there are no data, decide them.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).normal(size=2000), rng=0)
        >>> round(fit.expectation(np.abs).value, 1)
        0.8
        """
        function, level = checks.callback("function", function, "lambda x: x**2"), checked_level(level)
        x = self._ensemble.nodes
        values = checks.floats("function(x)", function(x.copy()))
        if values.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"function(x) must have an entry for each of the {len(x)} x, but has shape {values.shape}. "
                "Write it for arrays, or wrap it in np.vectorize."
            )
        columns = values.reshape(len(x), -1)
        undefined = np.isnan(columns).any(axis=1)
        if undefined.any():
            raise ValueError(
                f"function(x) is NaN at x = {x[undefined.argmax()]}. Fit with bounds that keep clear of it."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            means = self._ensemble.expectations(columns)
            if self._hiding:
                means[:, self._hiding.decides(self._ensemble, columns)] = np.nan
        return Estimate.of(means.reshape(-1, *values.shape[1:]), level)

    def estimate(
        self, function: Callable[..., ArrayLike], level: float = 0.95, *, others: "Density | Sequence[Density]" = ()
    ) -> Estimate:
        """Estimate any function of the distribution, or of it and others, such as a difference between two groups.

        Parameters
        ----------
        function : callable
            It is called with the fitted distribution and with each of 2000 draws, as an object that has `pdf`,
            `logpdf`, `pmf`, `cdf`, `ppf` and `rvs`. It returns a number or an array. Beyond the last value of a
            censored side, the draws give NaN.
        level : float
            The posterior probability of each interval.
        others : a fitted density, or a sequence of them
            `function` gets a draw of each as a further argument, so that the interval has the uncertainty of all. Their
            samples are taken to be independent, except that the marginals of one joint density keep their dependence.

        Returns
        -------
        Estimate
            Its parts have the shape of one result.

        Examples
        --------
        >>> fit = fl.density(np.random.default_rng(0).normal(size=2000), rng=0)
        >>> round(fit.estimate(lambda f: f.pdf(2) / f.pdf(0)).value, 1)
        0.1
        >>> shifted = fl.density(np.random.default_rng(1).normal(3, size=2000), rng=0)
        >>> round(shifted.estimate(lambda f, g: f.ppf(0.5) - g.ppf(0.5), others=fit).value)
        3
        """
        function = checks.callback("function", function, "lambda f: f.ppf(0.75) - f.ppf(0.25)")
        level = checked_level(level)
        densities = [self, *others] if isinstance(others, Sequence) else [self, others]
        for density in densities:
            checks.instance("Each of others", density, Density, "fl.density(x)", noun="fitted density")
        origins = [density._origin for density in densities]
        # Fits that share a seed have correlated draws, so each posterior after the first is shuffled in its own way.
        curves = [density._curves(shuffle=origins.index(density._origin)) for density in densities]
        values = [function(*draws) for draws in zip(*curves, strict=False)]
        return Estimate.of(checks.floats("The result of function", values), level)

    def marginal(self, column: Any) -> "Marginal":
        """Give the density of one of several columns.

        Parameters
        ----------
        column : label or int
            Its name in the data frame that was fitted, or else its position.

        Returns
        -------
        Marginal
            It has its own bands and questions.

        Raises
        ------
        TypeError
            If the density is of one column already.
        """
        return self._marginal_at(self._position("column", column))

    @serial_blas
    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        level: float = 0.95,
        columns: tuple[Any, Any] | None = None,
        label: Any = None,
        color: Any = None,
    ) -> "Axes":
        """Draw the density with its pointwise and simultaneous bands. It needs matplotlib.

        Point masses are arrows, and discrete data are stems. With several columns, it draws the smallest regions that
        hold 25, 50, 75 and 95% of two of them. The curve of censored data stops where they do.

        To compare groups, draw each on the same axes with a `label`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        level : float
            The posterior probability of the bands.
        columns : pair of labels or ints, optional
            Which two of several columns to draw. By default, the first two.
        label : str, optional
            The one entry that this distribution has in the legend. It is shown as plain text.
        color : matplotlib color, optional
            By default, the next of the axes' colours.

        Returns
        -------
        matplotlib.axes.Axes
            Those that were drawn on.
        """
        if columns is None:
            positions = list(range(self._space.dimensions))[:2]
        else:
            positions = [self._position("columns", column) for column in columns]
            if len(positions) != 2 or positions[0] == positions[1]:
                raise ValueError(f"columns must name two different columns, not {columns!r}. For one, use marginal.")
        names = [self._column_names[position] for position in positions]
        style = Style(None if label is None else str(label), color)
        if self._hiding:
            style = style._replace(horizons=self._hiding.horizons)
        return self._ensemble.plot(ax, checked_level(level), names, positions, style)

    @serial_blas
    def _marginal_at(self, position: int) -> "Marginal":
        return Marginal(self._ensemble, self._labels[position : position + 1], position)

    @property
    def _origin(self) -> Ensemble:
        """The posterior that the draws come from."""
        return self._ensemble

    def _curves(self, shuffle: int) -> Iterator[Curve]:
        """The fitted distribution, and then each draw. Unless `shuffle` is zero, it is the seed of their order."""
        draws = self._ensemble.distributions()
        yield Curve(next(draws), self._labels)
        if shuffle:
            waiting = dict(enumerate(draws))  # each is let go once it is used, with any tables that it has built
            draws = map(waiting.pop, np.random.default_rng(shuffle).permutation(len(waiting)).tolist())
        hiding = self._hiding
        for draw in draws:
            yield Curve(KnownPart(draw, hiding) if hiding else draw, self._labels)

    def _moments_by_draw(self) -> dict[str, Array]:
        return self._ensemble.moments()

    @property
    def _column_names(self) -> list[str]:
        """As a printout or a plot shows them."""
        if self._labels:
            return [str(label) for label in self._labels]
        count = self._space.dimensions
        return ["x"] if count == 1 else [f"x[:, {j}]" for j in range(count)]

    def _position(self, name: str, column: Any) -> int:
        """That of one of several columns, which the argument of this `name` gives by label or by position."""
        count = self._space.dimensions
        if count == 1:
            raise TypeError(f"{name}={column!r} is given, but this density is of one column already.")
        if column in self._labels:
            return self._labels.index(column)
        if not hasattr(column, "__index__") or not -count <= column < count:
            raise ValueError(f"{name} must be one of {self._labels or list(range(count))}, not {column!r}.")
        return operator.index(column) % count


class Marginal(Density):
    """The density of one column of a joint density, with the others integrated out.

    It has the `pdf`, `logpdf`, `pmf`, `cdf`, `ppf`, `rvs`, `band` and `plot` of a `DensityFit` of one column, and
    answers the same questions. Its intervals come from the draws of the joint density. To keep it, save the joint fit.

    Attributes
    ----------
    bounds : (low, high)
        The support of the column, or one period of it.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal([0, 10], [1, 2], size=(500, 2))
    >>> second = fl.density(rows, method="laplace", rng=0).marginal(1)
    >>> second, round(second.quantile(0.5).value)
    (Marginal(1), 10)
    """

    def __init__(self, joint: Ensemble, labels: list[Any], position: int) -> None:
        super().__init__(joint.marginal(position), labels)
        self._joint = joint
        self._column = labels[0] if labels else position

    @property
    def _origin(self) -> Ensemble:
        return self._joint

    def __repr__(self) -> str:
        return f"Marginal({self._column!r})"


def checked_level(level: float) -> float:
    return checks.between("level", level, 0, 1)
