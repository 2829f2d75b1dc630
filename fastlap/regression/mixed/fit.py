"""What `glm` returns for a formula with random effects or smooths."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.util.order import quantiles
from fastlap._util import checks
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Indices, Seed
from fastlap.engine.results import export
from fastlap.engine.results.named import pick
from fastlap.engine.results.posterior import EXPORTED_CHAINS, MAX_DEFAULT_LOG_LIKELIHOODS, Posterior
from fastlap.engine.results.tails import tail_of
from fastlap.regression.formula import MixedPredictors
from fastlap.regression.mixed import checking, curves, plots, predictions
from fastlap.regression.mixed.cases import Effects, MixedCases
from fastlap.regression.mixed.joint import JointDraws
from fastlap.regression.mixed.ladder import MixedData
from fastlap.regression.mixed.loo import leave_one_out
from fastlap.regression.mixed.unrolled import unrolled
from fastlap.regression.model.glm import GLM
from fastlap.regression.results import check_plot, labels
from fastlap.regression.results.fit import GLMFit
from fastlap.regression.results.loo import Loo
from fastlap.regression.results.refit import GOOD_OVERLAP, bridge, fit_without
from fastlap.regression.results.residuals import quantile_residuals
from fastlap.regression.results.specification import Specification

if TYPE_CHECKING:
    import pandas as pd

# Means alone take fewer of the draws at many rows: as many as make this many linear predictors, but at least enough for
# an error of 0.035 sd.
MEAN_ENTRIES, FEWEST_MEAN_DRAWS = 2**26, 800
SUMMARY_ENTRIES = 2**20  # of the effects' draws at a time


class MixedFit(GLMFit):
    """The posterior of a regression with random effects or smooths. It has all that a `GLMFit` has.

    `mean`, `sd`, `interval` and `sample` are of the `names` alone. The effects themselves are drawn when a method first
    needs them: 4000 times, or down to 1300 if there are tens of thousands.

    Parameters
    ----------
    posterior : Posterior
        The result of `fl.fit` on a `GLM` with such a formula. `fl.glm` does both steps in one call.

    Attributes
    ----------
    names : list of str
        The coefficients; then the sds and correlations, such as "sd(1|g)", "cor(1,x|g)" and "sd(s(t))"; and then those
        of the family's parameters that are inferred.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> school, hours = np.arange(3000) % 100, rng.normal(size=3000)
    >>> table = {"score": 2 * hours + np.sin(school) + rng.normal(size=3000), "hours": hours, "school": school}
    >>> fit = fl.glm("score ~ hours + (1 | school)", table, rng=0)
    >>> fit.names
    ['Intercept', 'hours', 'sd(1|school)', 'sigma']
    >>> fit.mean[1:].round(1)
    array([2. , 0.7, 1. ])
    """

    _file_kind = "mixed"
    _data: MixedData

    def __init__(self, posterior: Posterior) -> None:
        checks.instance("posterior", posterior, Posterior, 'fl.fit(fl.GLM("y ~ x + (1 | g)", data))')
        if not isinstance(posterior._data, MixedData) or posterior._data.specification is None:
            raise TypeError("posterior has no random effects or smooths. Use GLMFit for an ordinary regression.")
        Posterior.__init__(self, posterior._data)
        self._specification = posterior._data.specification

    @serial_blas
    def random_effects(self, name: str | None = None, level: float = 0.95) -> "pd.DataFrame":
        """Tabulate the effects of each level of a grouping. This needs pandas.

        They are what each level adds to the ordinary coefficients.

        Parameters
        ----------
        name : str, optional
            What stands after the bar, such as "g" or "a:b". It may be left out if there is only one.
        level : float
            The probability of each equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            It has the columns of `to_frame`, and is indexed by the level and then the term, such as "Intercept".

        Examples
        --------
        >>> table = {"y": np.tile([-1, 0, 1], 200) + np.repeat([-0.1, 0.1], 300), "g": np.tile(list("abc"), 200)}
        >>> effects = fl.glm("y ~ 1 + (1 | g)", table, rng=0).random_effects("g")
        >>> effects.index.tolist()
        [('a', 'Intercept'), ('b', 'Intercept'), ('c', 'Intercept')]
        """
        import pandas as pd

        k = self._grouping_number(name)
        grouping, table = self._predictors.groupings[k], self._summaries(k, tail_of(level))
        levels = pd.Index(grouping.level_labels(), tupleize_cols=False)
        index = pd.MultiIndex.from_product([levels, grouping.effects], names=[grouping.name, "term"])
        return labels.table(index, *table.reshape(-1, 4).T)

    @serial_blas
    def predict(
        self,
        X: Any = None,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
        level: float | None = None,
        new_levels: str = "raise",
        population: bool = False,
    ) -> Any:
        """Give the posterior mean of E[y] at the fitted rows or at new ones, and optionally a credible interval for it.

        Parameters
        ----------
        X, offset, trials, level : optional
            As for `GLMFit.predict`.
        new_levels : {"raise", "sample"}
            What to do with a group that the fit did not see. "sample" draws its effects from their distribution, so the
            mean is then the average over such groups, and the interval has their spread.
        population : bool
            Whether to set the effects of all groups to zero, as lme4's `re.form=NA` does. X then needs no columns of
            groups. Under a link that is not the identity, this is the typical group and not the average over groups.

        Returns
        -------
        ndarray of shape (rows,), or a tuple of three
            As for `GLMFit.predict`.

        Raises
        ------
        ValueError
            If X lacks a column, has a missing value, or has a level that the fit did not see.
        """
        tail = None if level is None else tail_of(level)
        rows = self._rows("predict", X, offset, trials, slice(None), new_levels, population)
        if tail is None and not self._specification.family.mean_is_eta:
            step = len(self._joint.named) // max(MEAN_ENTRIES // max(rows.cases.n, 1), FEWEST_MEAN_DRAWS)
            if step > 1:
                some = self._effects_at(np.random.default_rng(0).permutation(len(self._joint.named))[::step])
                rows = MixedCases(rows.cases, rows.values, some, np.random.default_rng(0))
        found, categories = predictions.expected(rows, tail), self._specification.categories
        labelled = [labels.by_row(rows.cases.times_trials(values), rows.cases.index, categories) for values in found]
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
        new_levels: str = "raise",
        population: bool = False,
    ) -> Array:
        """Draw E[y], or the linear predictor, from the posterior.

        Parameters
        ----------
        X, size, scale, rng, offset, trials : optional
            As for `GLMFit.predict_draws`. The draws are picked from those of the effects, and repeat once they run out.
        new_levels, population : optional
            As for `predict`. The rows of one new level share its effects.

        Returns
        -------
        ndarray of shape (size, rows)
            The ordinal family's probabilities have a last axis for the categories.
        """
        checks.choice("scale", scale, ["response", "linear"])
        rows = self._drawn_rows("predict_draws", X, size, checks.generator(rng), offset, trials, new_levels, population)
        draws = predictions.drawn(rows, scale)
        return draws if scale == "linear" else rows.cases.times_trials(draws)

    @serial_blas
    def sample_predictive(
        self,
        X: Any = None,
        size: int = 1000,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
        rng: Seed = None,
        new_levels: str = "raise",
        population: bool = False,
    ) -> Array:
        """Draw responses from the posterior predictive distribution.

        Parameters
        ----------
        X, size, offset, trials, rng : optional
            As for `GLMFit.sample_predictive`.
        new_levels, population : optional
            As for `predict`.

        Returns
        -------
        ndarray of shape (size, rows)
            The responses, as floats in every family.
        """
        generator = checks.generator(rng)
        rows = self._drawn_rows("sample_predictive", X, size, generator, offset, trials, new_levels, population)
        if X is None and trials is None:
            rows.cases = rows.cases._replace(trials=self._ordinary.response.trials)
        return predictions.simulated(rows, generator)

    @serial_blas
    def loo(self) -> Loo:
        """Estimate how well the model predicts a new observation in its groups, by leaving out one at a time.

        The effects of a row's groups are learnt from their other rows. The model is fitted again without each of the
        few rows that have too much influence for that, such as one that stands alone at the end of a smooth.

        Returns
        -------
        Loo
            It has `elpd`, `se`, `p_loo` and `pointwise`, and can `compare` two models, with or without effects.
        """
        rows = self._fitted_rows("loo", slice(None))
        return leave_one_out(self._ordinary, rows, self._by_refitting)

    def _by_refitting(self, row: int, share: float) -> float:
        """The log of a ratio of evidences, from the row's likelihood in both fits' draws if those overlap enough."""
        model: Any = self.model
        refit = fit_without(model.with_less_weight(row, share), self._ordinary, row)
        assert isinstance(refit, MixedFit)
        ratio, overlap = bridge(refit._row_log_likelihoods(row, share), self._row_log_likelihoods(row, share))
        if overlap < GOOD_OVERLAP and self.method == refit.method == "importance":
            with_row, without_row = self.log_evidence, refit.log_evidence
            return ratio if with_row is None or without_row is None else with_row - without_row
        return ratio

    def _row_log_likelihoods(self, row: int, share: float) -> Array:
        """Those of one fitted row with this weight, by draw."""
        model, rows, at = self._ordinary, self._fitted_rows("loo", slice(None)), np.array([row])
        alone = MixedCases(rows.cases.at(at), rows.values.at(at), rows.effects, np.random.default_rng(0))
        ((_, eta),) = alone.all_blocks()
        parameters = model.family.parameters_in(rows.effects.ordinary, model.layout.p)
        response = model.response.at(at)._replace(weights=np.array([share]))
        return checking.log_likelihoods_of(model)(response, eta.T, parameters)[:, 0]

    @serial_blas
    def residuals(self, rng: Seed = None) -> Any:
        """Give the randomised quantile residual of each fitted row, at the posterior means of the effects.

        Where groups are small their sd is under one, since each row has pulled its own effects towards itself.

        Parameters
        ----------
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        ndarray of shape (rows,)
            As for `GLMFit.residuals`.
        """
        rows, model = self._fitted_rows("residuals", slice(None)), self._ordinary
        parameters = model.family.parameters_in(rows.effects.ordinary.mean(axis=0)[None], model.layout.p)[0]
        found = quantile_residuals(
            model.family, model.response, rows.mean_predictors(), parameters, checks.generator(rng)
        )
        return labels.by_row(found, rows.cases.index)

    @serial_blas
    def plot_check(self, axes: Any = None, *, rng: Seed = None) -> Any:
        """Plot the data beside replicates in the same groups, and residuals at one draw. This needs matplotlib.

        Parameters
        ----------
        axes, rng : optional
            As for `GLMFit.plot_check`.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
            The three that were drawn on.
        """
        generator = checks.generator(rng)
        rows = self._fitted_rows("plot_check", self._picks(check_plot.REPLICATES, generator))
        checked = checking.checked_observations(self._ordinary, rows, generator)
        return check_plot.draw_check(axes, self._ordinary.family, checked, self._specification.categories)

    @serial_blas
    def plot_smooths(self, axes: Any = None, *, level: float = 0.95) -> Any:
        """Plot each smooth on the scale of the linear predictor, with its straight part. This needs matplotlib.

        A curve is centred on zero over its knots, and has a pointwise band. A surface has its mean in colour, under
        contours of its sd.

        Parameters
        ----------
        axes : array of matplotlib.axes.Axes, optional
            One for each curve, with the levels of a `by` together, and for each surface. The default is a new figure.
        level : float
            The probability of the band at each point.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
            Those that were drawn on.
        """
        tail, smooths = tail_of(level), self._predictors.smooths
        if not smooths:
            raise ValueError("The model has no smooth to plot. Add one to the formula, as in y ~ s(x).")
        axes = plots.panels(axes, sum(1 if len(one.basis.axes) == 1 else one.copies for one in smooths))
        free = iter(axes)
        for k, (smooth, straight) in enumerate(zip(smooths, self._straight_parts(), strict=True)):
            found = curves.curves_of(self._effects_at(slice(None)), k, straight)
            if len(smooth.basis.axes) == 1:
                plots.draw_curves(next(free), smooth, found, tail)
            else:
                for surface in found:
                    plots.draw_surface(next(free), smooth, surface)
        return axes

    @serial_blas
    def plot_random_effects(self, name: str | None = None, axes: Any = None, *, level: float = 0.95) -> Any:
        """Plot each level's effects with their intervals, in order: a caterpillar plot. This needs matplotlib.

        Parameters
        ----------
        name : str, optional
            The grouping, as for `random_effects`.
        axes : array of matplotlib.axes.Axes, optional
            One for each of its terms. The default is a new figure.
        level : float
            The probability of each interval.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
            Those that were drawn on.
        """
        k, tail = self._grouping_number(name), tail_of(level)
        grouping = self._predictors.groupings[k]
        axes = plots.panels(axes, grouping.width, plots.caterpillar_height(grouping.count))
        table = self._summaries(k, tail)
        plots.draw_caterpillars(axes, grouping.name, grouping.level_labels(), grouping.effects, table, level)
        return axes

    @serial_blas
    def log_likelihood(self, points: None = None) -> Array:  # type: ignore[override]
        """Evaluate the log-likelihood of each fitted row, times its weight, at each draw of the effects.

        Parameters
        ----------
        points : None
            It cannot be given, since the `names` leave out the effects.

        Returns
        -------
        ndarray of shape (draws, rows)
            With all its constants. The rows are those of `predict()`.
        """
        if points is not None:
            raise ValueError("points cannot be given for a mixed model, as they lack its effects. Leave them out.")
        rows = self._fitted_rows("log_likelihood", slice(None))
        return checking.log_likelihoods(self._ordinary, rows)

    @serial_blas
    def to_arviz(self, *, log_likelihood: bool | None = None, flat: bool = False) -> Any:
        """Export the joint draws to ArviZ, with a variable such as "1|g" for each term's effects. This needs arviz.

        Parameters
        ----------
        log_likelihood, flat : bool, optional
            As for `Posterior.to_arviz`.

        Returns
        -------
        arviz.InferenceData, or xarray.DataTree from ArviZ 1 on
            It has the group `posterior`, and with the data at hand `observed_data`, `posterior_predictive` and perhaps
            `log_likelihood`.
        """
        count = len(self._joint.named)
        # The draws of chains take turns. Any others are sorted, which would mislead ArviZ.
        order = np.arange(count) if self.draws else np.random.default_rng(0).permutation(count)
        picked = order[: count - count % EXPORTED_CHAINS].reshape(-1, EXPORTED_CHAINS).T.ravel()
        effects, observed = self._effects_at(picked), None
        if log_likelihood or self._has_rows:
            rows, model = self._fitted_rows("log_likelihood=True", picked), self._ordinary
            is_wanted = count * model.n <= MAX_DEFAULT_LOG_LIKELIHOODS if log_likelihood is None else log_likelihood
            observed = checking.observed(model, rows, EXPORTED_CHAINS, is_wanted)
        labelled = []
        for k, grouping in enumerate(self._predictors.groupings):
            draws = self._uncentred(effects, k, slice(0, grouping.count)).T.reshape(
                EXPORTED_CHAINS, -1, grouping.width, grouping.count
            )
            for j, effect in enumerate(grouping.effects):
                name = f"{'1' if effect == 'Intercept' else effect}|{grouping.name}"
                labelled.append(export.Labelled(name, grouping.name, grouping.level_labels(), draws[:, :, j]))
        values = self._joint.named[picked].reshape(EXPORTED_CHAINS, -1, len(self.names))
        is_whole = self.draws is not None and self.draws.values.shape == values.shape
        statistics = self.draws.statistics if self.draws and is_whole else {}
        attributes = {"method": self.method, "check": self.check, "diagnostics": self.diagnostics}
        return export.to_arviz(values, self.names, statistics, observed, attributes, flat, labelled)

    # The effects.

    @property
    def _predictors(self) -> MixedPredictors:
        assert isinstance(self._specification.predictors, MixedPredictors)
        return self._specification.predictors

    @property
    def _joint(self) -> JointDraws:
        return self._data.joint_draws()

    @property
    def _ordinary(self) -> GLM:
        model: Any = self.model
        return model.ordinary

    def _effects_at(self, picked: Indices | slice) -> Effects:
        return Effects(self._specification, self._joint, picked)

    def _picks(self, size: int, rng: np.random.Generator) -> Indices:
        return pick(np.arange(float(len(self._joint.named))), size, rng).astype(np.intp)

    def _grouping_number(self, name: str | None) -> int:
        names = [grouping.name for grouping in self._predictors.groupings]
        if not names:
            raise ValueError("The model has no random effects. Add some to the formula, as in y ~ x + (1 | g).")
        if name is None and len(names) == 1:
            return 0
        for k, grouping in enumerate(self._predictors.groupings):  # lme4 writes b:a for the a:b of a / b
            if name == grouping.name or sorted(str(name).split(":")) == sorted(grouping.variables):
                return k
        raise ValueError(f"name must be one of the model's groupings, {', '.join(map(repr, names))}, not {name!r}.")

    def _uncentred(self, effects: Effects, k: int, levels: slice) -> Array:
        """The draws of some levels' effects for the columns as they were given, of shape (levels, effects, draws)."""
        grouping, start = self._predictors.groupings[k], self._joint.starts[k]
        drawn = effects.at(slice(start + grouping.width * levels.start, start + grouping.width * levels.stop))
        return grouping.uncentring() @ drawn.reshape(-1, grouping.width, drawn.shape[1])

    def _summaries(self, k: int, tail: float) -> Array:
        """Each effect's mean, sd and two quantiles, of shape (levels, effects, 4)."""
        grouping, effects, parts = self._predictors.groupings[k], self._effects_at(slice(None)), []
        step = 1 + SUMMARY_ENTRIES // (grouping.width * len(self._joint.named))
        for first in range(0, grouping.count, step):
            draws = self._uncentred(effects, k, slice(first, min(first + step, grouping.count)))
            draws = draws.reshape(-1, draws.shape[2])
            parts.append(np.column_stack([draws.mean(axis=1), draws.std(axis=1), *quantiles(draws, [tail, 1 - tail])]))
        return np.concatenate(parts).reshape(grouping.count, grouping.width, 4)

    def _straight_parts(self) -> list[Array]:
        if self._data.straight_parts is None:
            cases, values = self._fitted_cases("plot_smooths"), self._predictors.fitted_values.smooths
            smooths = zip(self._predictors.smooths, values, strict=True)
            self._data.straight_parts = [curves.straight_parts(*smooth, cases) for smooth in smooths]
        return self._data.straight_parts

    # The rows.

    def _rows(
        self, purpose: str, X: Any, offset: Any, trials: Any, picked: Indices | slice, new_levels: str, population: bool
    ) -> MixedCases:
        takes_new = checks.choice("new_levels", new_levels, ["raise", "sample"]) == "sample"
        cases, predictors = self._cases(purpose, X, offset, trials), self._predictors
        values = predictors.fitted_values if X is None else predictors.penalised_values(X, takes_new, population)
        values = values._replace(groups=[]) if population else values
        return MixedCases(cases, values, self._effects_at(picked), np.random.default_rng(0))

    def _drawn_rows(
        self, purpose: str, X: Any, size: int, rng: np.random.Generator, offset: Any, trials: Any, *choices: Any
    ) -> MixedCases:
        size = checks.count("size", size, 1)
        rows = self._rows(purpose, X, offset, trials, slice(0, 1), *choices)
        checks.result_shape(f"size={size}", size, max(rows.cases.n, len(self.names)), *self._specification.mean_shape)
        return MixedCases(rows.cases, rows.values, self._effects_at(self._picks(size, rng)), rng)

    def _fitted_rows(self, purpose: str, picked: Indices | slice) -> MixedCases:
        cases = self._fitted_cases(purpose)
        return MixedCases(cases, self._predictors.fitted_values, self._effects_at(picked), np.random.default_rng(0))

    def _averaged(self, name: str) -> tuple[Specification, Any]:
        if any(name in grouping.variables for grouping in self._predictors.groupings) and not self._predictors.reads(
            name
        ):
            raise ValueError(f"{name!r} only names groups. For the effect of each, use random_effects({name!r}).")
        return unrolled(self._effects_at(slice(None)))

    # Saving.

    def _to_record(self) -> Fields:
        straight = [{"matrix": matrix} for matrix in self._straight_parts()]
        return super()._to_record() | {"joint_draws": self._joint.to_record(), "straight_parts": straight}

    @classmethod
    def _from_record(cls, record: Record) -> "MixedFit":
        data = Posterior._from_record(record)._data
        specification = Specification.from_record(record.record("regression"), len(data.names))
        predictors = specification.predictors
        if not isinstance(predictors, MixedPredictors):
            raise record.invalid("regression", "must have a mixed formula")
        groupings, smooths, p = predictors.groupings, predictors.smooths, specification.coefficient_count
        scales = sum(q * (q + 1) // 2 for grouping in groupings for q in grouping.widths) + len(smooths)
        others = p + sum(one.value is None for one in specification.family.parameters)
        record.require(0 < scales == len(data.names) - others, "regression", "must give the posterior's coordinates")
        sizes = [one.count * one.width for one in groupings] + [one.width for one in smooths]
        joint = JointDraws.from_record(record.record("joint_draws"), len(data.names), scales, sizes)
        straight = [
            part.array("matrix", (smooth.copies * 2 ** sum(not axis.periodic for axis in smooth.basis.axes), p))
            for part, smooth in zip(record.records("straight_parts", len(smooths)), smooths, strict=True)
        ]
        return cls(
            Posterior(MixedData(**vars(data), specification=specification, joint=joint, straight_parts=straight))
        )
