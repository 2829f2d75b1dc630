"""What `glm` returns. Its methods check their arguments, and leave the work to the modules beside this one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.results import plots
from fastlap.engine.results.absent import NotSavedError
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.export import Observed
from fastlap.engine.results.posterior import Posterior
from fastlap.engine.results.tails import tail_of
from fastlap.regression.model.glm import GLM
from fastlap.regression.results import by_draw, check_plot, effect_plot, labels, replicates
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.effects import Effects, curve_values
from fastlap.regression.results.expected import ExpectedResponse
from fastlap.regression.results.loo import Loo, leave_one_out
from fastlap.regression.results.ratios import exponentiated
from fastlap.regression.results.residuals import quantile_residuals
from fastlap.regression.results.specification import Specification, case_weights
from fastlap.regression.results.variable import Variable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class GLMFit(Posterior):
    """The posterior of a generalised linear model, which can predict. It has all that a `Posterior` has.

    A saved file holds none of the data. So a loaded fit predicts and gives effects only at rows X that it is given, and
    raises an error for `model`, `loo`, `residuals`, `plot_check` and `log_likelihood`.

    Parameters
    ----------
    posterior : Posterior
        The result of `fl.fit` on a `GLM`. `fl.glm` does both steps in one call.

    Attributes
    ----------
    names : list of str
        The coefficients, then those of the family's parameters that are inferred, and then any Hypers.
    model : GLM
        The model that was fitted, with its data.

    Examples
    --------
    >>> x = np.arange(200) / 100
    >>> fit = fl.glm(x, np.round(np.exp(1 + x)), family="poisson", rng=0)
    >>> fit.names
    ['Intercept', 'x[0]']
    >>> fit.predict([0.0, 1.0]).round(1)
    array([2.7, 7.4])
    """

    model: GLM
    _file_kind = "regression"

    def __new__(cls, posterior: Posterior | None = None) -> Any:
        """The fit of a mixed model keeps its own class."""
        return super().__new__(type(posterior) if isinstance(posterior, cls) else cls)

    def __init__(self, posterior: Posterior) -> None:
        checks.instance("posterior", posterior, Posterior, "fl.fit(fl.GLM(...))")
        model = posterior._require_model("GLMFit(posterior)")
        if not isinstance(model, GLM):
            raise TypeError(f"posterior is that of a {type(model).__name__}. Pass the result of fl.fit(fl.GLM(...)).")
        super().__init__(posterior._data)
        self._specification = Specification.of_model(model)

    @serial_blas
    def predict(
        self,
        X: Any = None,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
        level: float | None = None,
    ) -> Any:
        """Give the posterior mean of E[y] at the fitted rows or at new ones, and optionally a credible interval for it.

        Parameters
        ----------
        X : array_like, sparse matrix or frame, optional
            The new rows. A frame's columns are found by name, and an array's by position. A fit by formula needs a
            frame or a dict of columns. The default is the fitted rows, which leaves out any that were dropped or have
            no weight.
        offset : array_like or str, optional
            A number, a vector or the name of a column. A model that was fitted with an offset needs one. If that was
            given by name, the default is the column of that name in X. The fitted rows have their own.
        trials : array_like or str, optional
            For a binomial family, in the same forms. With no trials here and no column named at the fit, the result is
            a probability.
        level : float, optional
            The probability of an equal-tailed interval for E[y]. For that of a new y, use `sample_predictive`.

        Returns
        -------
        ndarray of shape (rows,), or a tuple of three
            The means, or with `level` (means, lows, highs). For pandas rows each is a series with their index.
            The ordinal family gives the probability of each category instead, in shape (rows, categories), or as a
            frame with a column for each.

        Raises
        ------
        ValueError
            If X lacks a column, has a missing value, or has a level that the fit did not see.

        Examples
        --------
        >>> fit = fl.glm([0.0, 1.0, 2.0], [200, 500, 800], trials=1000, family="binomial", rng=0)
        >>> mean, low, high = fit.predict([1.0], level=0.9)
        >>> np.round([mean[0], low[0], high[0]], 2)
        array([0.5 , 0.48, 0.52])
        >>> fit.predict([1.0], trials=40).round()
        array([20.])
        """
        tail = None if level is None else tail_of(level)
        cases = self._cases("predict", X, offset, trials, checked=False)
        results = [self._expected.means(cases)]
        if tail is not None:
            results.extend(self._expected.interval(cases, tail))
        categories = self._specification.categories
        labelled = [labels.by_row(cases.times_trials(values), cases.index, categories) for values in results]
        return labelled[0] if tail is None else tuple(labelled)

    @serial_blas
    def predict_draws(
        self,
        X: Any = None,
        size: int = 1000,
        scale: str = "response",
        rng: Seed = None,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
    ) -> Array:
        """Draw E[y], or the linear predictor, from the posterior.

        Any function of predictions, such as a ratio between two rows, has its posterior in these draws.

        Parameters
        ----------
        X : array_like, sparse matrix or frame, optional
            The rows, as for `predict`.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        scale : {"response", "linear"}
            E[y], or the linear predictor with its offset.
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.
        offset, trials : array_like or str, optional
            As for `predict`.

        Returns
        -------
        ndarray of shape (size, rows)
            The ordinal family's probabilities have a last axis for the categories.

        Examples
        --------
        >>> fit = fl.glm([0.0, 1.0], [2000, 5000], trials=10_000, family="binomial", rng=0)
        >>> untreated, treated = fit.predict_draws([0.0, 1.0], rng=0).T
        >>> np.quantile(treated / untreated, [0.025, 0.975]).round(1)
        array([2.4, 2.6])
        """
        checks.choice("scale", scale, ["response", "linear"])
        cases = self._cases("predict_draws", X, offset, trials)
        size = checks.count("size", size, 1)
        checks.result_shape(f"size={size}", size, cases.n, *self._specification.mean_shape)
        draws = self.sample(size, rng)
        if scale == "linear":
            return by_draw.linear_draws(self._specification, draws, cases)
        return cases.times_trials(by_draw.mean_draws(self._specification, draws, cases))

    @serial_blas
    def sample_predictive(
        self,
        X: Any = None,
        size: int = 1000,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
        rng: Seed = None,
    ) -> Array:
        """Draw responses from the posterior predictive distribution.

        Parameters
        ----------
        X : array_like, sparse matrix or frame, optional
            The rows, as for `predict`.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        offset, trials : array_like or str, optional
            As for `predict`, but the fitted rows always have their own trials by default.
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        ndarray of shape (size, rows)
            The responses, as floats in every family.

        Examples
        --------
        >>> fit = fl.glm([0.0, 1.0, 2.0], [200, 500, 800], trials=1000, family="binomial", rng=0)
        >>> successes = fit.sample_predictive([1.0, 2.0], 4000, trials=10, rng=0)
        >>> successes.shape, successes.mean(axis=0).round()
        ((4000, 2), array([5., 8.]))
        """
        cases = self._cases("sample_predictive", X, offset, trials)
        if X is None and trials is None:
            cases = cases._replace(trials=self.model.response.trials)
        generator = checks.generator(rng)
        size = checks.count("size", size, 1)
        checks.result_shape(f"size={size}", size, cases.n)
        return by_draw.simulated_responses(self._specification, self._random_rows(size, generator), cases, generator)

    @serial_blas
    def effect(
        self,
        name: str,
        level: float = 0.95,
        *,
        X: Any = None,
        offset: ArrayLike | str | None = None,
        weights: ArrayLike | None = None,
    ) -> "pd.DataFrame":
        """Give the average slope of E[y] in a variable, or its contrasts between that variable's levels.

        The variable changes in every term that uses it, such as splines and interactions, and all else stays as it is
        in each row. The average is over the rows, by their weights. For a binomial family E[y] is the probability, and
        each trial counts. This needs pandas.

        Parameters
        ----------
        name : str
            A column of the data. Those of an array are "x[0]", "x[1]" and so on. A factor, a boolean or a column of
            zeros and ones has contrasts, and any other number has a slope.
        level : float
            The probability of each equal-tailed interval.
        X : array_like, sparse matrix or frame, optional
            The rows to average over. The default is the fitted rows.
        offset : array_like or str, optional
            As for `predict`.
        weights : array_like, optional
            Those of the rows. The default is the fitted rows' own, or equal weights for X.

        Returns
        -------
        pandas.DataFrame
            It has the columns of `to_frame`, and one row called `name`, or for a factor a row such as "g[b - a]" for
            each level against the reference. The ordinal family has each of those for the probability of each category.

        Raises
        ------
        ValueError
            If the model has no such variable, or E[y] jumps as it changes.

        Examples
        --------
        >>> table = {"cured": [2000, 5000], "arm": ["control", "treated"]}
        >>> fit = fl.glm("cured ~ arm", table, trials=10_000, family="binomial", rng=0)
        >>> fit.effect("arm").round(2)
                                mean    sd   low  high
        arm[treated - control]   0.3  0.01  0.29  0.31
        """
        tail = tail_of(level)
        effects, _, levels = self._effects("effect", name, X, offset, weights)
        estimates = effects.slope(tail) if levels is None else effects.contrasts(levels, tail)
        return labels.table(labels.of_effects(name, levels, self._specification.categories), *estimates)

    @serial_blas
    def plot_effect(
        self,
        name: str,
        ax: "Axes | None" = None,
        *,
        level: float = 0.95,
        X: Any = None,
        offset: ArrayLike | str | None = None,
        weights: ArrayLike | None = None,
        label: Any = None,
    ) -> "Axes":
        """Plot the average of E[y] over the rows, if a variable had each value in all of them. This needs matplotlib.

        It is a curve with a band, or for a variable with levels a point with an interval at each.

        Parameters
        ----------
        name : str
            A column of the data, as for `effect`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        level : float
            The probability of the interval at each value.
        X, offset, weights : optional
            The rows to average over, as for `effect`. More than 20,000 are sampled.
        label : str, optional
            Its entry in the legend. To show an interaction, draw each group's rows on the same axes with a label.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        tail = tail_of(level)
        effects, variable, levels = self._effects("plot_effect", name, X, offset, weights)
        legend = categories = labels.of_categories(self._specification.categories)
        if label is not None:
            legend = [f"{label}: {category}" for category in categories] or [str(label)]
        if levels is None:
            values = curve_values(variable)
            ax = effect_plot.draw_curve(ax, variable, values, effects.curve(values, tail), legend)
        else:
            ax = effect_plot.draw_levels(ax, name, levels, effects.curve(levels, tail), legend)
        quantity = "probability" if categories or self._specification.family.takes_trials else "E[y]"
        ax.set_ylabel(f"average {quantity}, with {100 * level:g}% interval")
        return ax

    @serial_blas
    def loo(self) -> Loo:
        """Estimate how well the model predicts new observations, by leave-one-out cross-validation.

        Most rows are divided out of the posterior, in a time like that of `predict`. The model is fitted again without
        each of the few that have too much influence for that. Its priors stay as they are.

        Returns
        -------
        Loo
            It has `elpd`, `se`, `p_loo` and `pointwise`, and can `compare` two models.

        Raises
        ------
        ValueError
            If the fit was loaded from a file, its rows are on Dask's workers, or it has sampling weights.
        InferenceError
            If the posterior without some row is improper, as it can be under a flat prior.

        Examples
        --------
        >>> x = np.arange(400) / 200
        >>> fit = fl.glm(x, np.random.default_rng(0).poisson(np.exp(1 + x)), family="poisson", rng=0)
        >>> round(fit.loo().p_loo)
        2
        """
        cases = self._fitted_cases("loo")
        return leave_one_out(self, self.model, cases)

    @serial_blas
    def residuals(self, rng: Seed = None) -> Any:
        """Give the randomised quantile residual of each fitted row, at the posterior mean.

        They are standard normal if the model is right, whatever the family. For a continuous response that is not
        censored they involve no chance, and for the Gaussian family they are (y - eta) / sigma.

        Parameters
        ----------
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        ndarray of shape (rows,)
            One for each row of `predict()`, whatever its weight. For pandas rows it is a series with their index.

        Raises
        ------
        ValueError
            If the fit was loaded from a file, or its rows are on Dask's workers.

        Examples
        --------
        >>> x = np.arange(4000) / 2000
        >>> fit = fl.glm(x, np.random.default_rng(0).poisson(np.exp(x)), family="poisson", rng=0)
        >>> float(fit.residuals(rng=0).std().round(1))
        1.0
        """
        cases, generator = self._fitted_cases("residuals"), checks.generator(rng)
        family, mean, p = self.model.family, self._answer.mean, self._specification.coefficient_count
        eta, parameters = cases.linear_predictors(mean[:p]), family.parameters_in(mean[None], p)[0]
        return labels.by_row(quantile_residuals(family, self.model.response, eta, parameters, generator), cases.index)

    @serial_blas
    def plot_check(self, axes: Any = None, *, rng: Seed = None) -> Any:
        """Plot the data beside replicates from the posterior, and the `residuals`. This needs matplotlib.

        The first panel has the frequencies of y, or the calibration of a binomial model, or the survival curve of
        censored data. The others have the residuals against the linear predictor, and against normal quantiles. A row
        counts as often as its weight, and more than 20,000 observations are sampled.

        Parameters
        ----------
        axes : three matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
            The three that were drawn on.

        Raises
        ------
        ValueError
            If the fit was loaded from a file, or its rows are on Dask's workers.
        """
        cases, generator = self._fitted_cases("plot_check"), checks.generator(rng)
        checked = replicates.checked_observations(self._specification, self._answer, self.model, cases, generator)
        return check_plot.draw_check(axes, self.model.family, checked, self._specification.categories)

    def plot(
        self, ax: "Axes | None" = None, *, level: float = 0.95, terms: str | Iterable[str] | None = None
    ) -> "Axes":
        """Plot means and credible intervals beside a line at zero. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        level : float
            The probability of each interval.
        terms : str or list of str, optional
            Which to show, in order. Each is one of `names`, or a term such as "g" or "x:g" for all its coefficients.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        shown = labels.positions_of(terms, self.names)
        ax = plots.intervals(ax, [self.names[j] for j in shown], self.mean[shown], self.interval(level)[shown], level)
        ax.axvline(0, color="0.5", linewidth=0.8, zorder=0)
        return ax

    @serial_blas
    def to_frame(self, level: float = 0.95, *, exponentiate: bool = False) -> "pd.DataFrame":
        """Tabulate each coordinate's mean, sd and credible interval. This needs pandas.

        Parameters
        ----------
        level : float
            The probability of each equal-tailed interval.
        exponentiate : bool
            Whether to give the posterior of exp(coefficient) instead: odds ratios under the logit link, and rate or
            time ratios under the log. The family's own parameters are then left out.

        Returns
        -------
        pandas.DataFrame
            It is indexed by `names`, and has the columns `mean`, `sd`, `low` and `high`.

        Examples
        --------
        >>> fit = fl.glm([0, 1], [2500, 5000], trials=10_000, family="binomial", rng=0)
        >>> fit.to_frame(exponentiate=True).round(1)
                   mean   sd  low  high
        Intercept   0.3  0.0  0.3   0.3
        x[0]        3.0  0.1  2.8   3.2
        """
        if not exponentiate:
            return super().to_frame(level)
        count = self._specification.slope_count
        means, sds, ends = exponentiated(self._answer, count, tail_of(level))
        return labels.table(self.names[:count], means, sds, *ends.T)

    @serial_blas
    def log_likelihood(self, points: ArrayLike | None = None) -> Array:
        """Evaluate the log-likelihood of each fitted row, times its weight.

        Parameters
        ----------
        points : array_like of shape (dim,) or (draws, dim), optional
            Where to evaluate it, on the scale of `mean`. The default is every posterior draw.

        Returns
        -------
        ndarray of shape (draws, rows)
            With all its constants. A row of weight zero has zeros.

        Raises
        ------
        ValueError
            If the fit was loaded from a file, or its rows are on Dask's workers.

        Examples
        --------
        >>> fit = fl.glm([0.0, 1.0, 2.0, 3.0], [0, 1, 0, 1], family="binomial", rng=0)
        >>> np.exp(fit.log_likelihood([0.0, 0.0])).round(3)
        array([[0.5, 0.5, 0.5, 0.5]])
        """
        self._require_model("log_likelihood")
        draws = self._answer.points if points is None else np.atleast_2d(checks.finite_array("points", points))
        return self.model.pointwise().log_likelihoods(checks.shaped("points", draws, (len(draws), len(self.names))))

    @cached_property
    def _expected(self) -> ExpectedResponse:
        return ExpectedResponse(self._specification, self._answer)

    @property
    def _ordinary(self) -> GLM:
        """The model that holds the rows."""
        return self.model

    def _averaged(self, name: str) -> tuple[Specification, Answer]:
        """What the effects of this variable are averages of."""
        return self._specification, self._answer

    def _cases(self, purpose: str, X: Any, offset: Any, trials: Any, checked: bool = True) -> Cases:
        """The rows of X, or the fitted ones with any other offset or trials."""
        if X is not None:
            return self._specification.new_cases(X, offset, trials, checked)
        if self._data.model is None:
            raise NotSavedError(f"{purpose} needs rows, and a fit that was loaded from a file has none. Pass X.")
        if self._ordinary.parts.data.rows.remote:
            raise ValueError(f"{purpose} needs rows, and the fitted ones are on Dask's workers. Pass some as X.")
        return self._specification.with_given(self._fitted_cases(purpose), offset, trials)

    def _fitted_cases(self, purpose: str) -> Cases:
        self._require_model(purpose)
        return Cases.of_model(self._ordinary, purpose)

    def _effects(
        self, purpose: str, name: str, X: Any, offset: Any, weights: Any
    ) -> tuple[Effects, Variable, list[Any] | None]:
        """A variable's effects, the variable, and its levels, which are the fitted rows' if those are here."""
        specification, answer = self._averaged(name)
        cases = self._cases(purpose, X, offset, 1 if specification.family.takes_trials else None)
        shares = case_weights(weights, cases.n, self._ordinary.response if X is None else None)
        variable = deciding = Variable(specification, cases, X, name, offset is not None)
        if X is not None and self._has_rows:
            deciding = Variable(specification, self._fitted_cases(purpose), None, name, offset is not None)
        return Effects(specification, answer, variable, shares), variable, deciding.levels()

    @property
    def _has_rows(self) -> bool:
        return self._data.model is not None and not self._ordinary.parts.data.rows.remote

    def _observed(self, chains: Array, requested: bool | None) -> Observed | None:
        observed = super()._observed(chains, requested)
        if not self._has_rows:
            return observed
        cases = self._fitted_cases("to_arviz")
        return replicates.with_replicates(self._specification, self.model, cases, chains, observed)

    def _to_record(self) -> Fields:
        return super()._to_record() | {"regression": self._specification.to_record()}

    @classmethod
    def _from_record(cls, record: Record) -> "GLMFit":
        data = Posterior._from_record(record)._data
        # The public constructor takes the specification from a model, and a file has none.
        fit = cls.__new__(cls)
        Posterior.__init__(fit, data)
        fit._specification = Specification.from_record(record.record("regression"), len(data.names))
        return fit
