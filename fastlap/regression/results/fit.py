"""What `glm` returns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.results.posterior import Posterior
from fastlap.engine.results.tails import tail_of
from fastlap.regression.model.glm import GLM
from fastlap.regression.results.prediction import category_probabilities, expected_responses, simulated_responses
from fastlap.regression.results.specification import Specification


class GLMFit(Posterior):
    """The posterior of a generalised linear model, which can predict. It has all that a `Posterior` has.

    Predictions need none of the fitted rows, so a fit that is saved and loaded gives the same ones. Only `model`,
    `log_likelihood` and `to_arviz(log_likelihood=True)` need the data, and they raise an error on a loaded fit.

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
        X: Any,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
        level: float | None = None,
    ) -> Any:
        """Give the posterior mean of E[y] at new rows, and optionally a credible interval for it.

        Parameters
        ----------
        X : array_like, sparse matrix or frame
            The new rows. A frame's columns are found by name, and an array's by position. A fit by formula needs a
            frame or a dict of columns.
        offset : array_like or str, optional
            A number, a vector or the name of a column. A model that was fitted with an offset needs one. If that was
            given by name, the default is the column of that name in X.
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
        new = self._specification.new_rows(X, offset, trials)
        family: Any = self._specification.family
        summarise = category_probabilities if family.has_cuts else expected_responses
        results = summarise(self._specification, self._answer, new, tail)
        labelled = [
            _with_index(values, new.index, family.categories if family.has_cuts else None) for values in results
        ]
        return labelled[0] if tail is None else tuple(labelled)

    @serial_blas
    def sample_predictive(
        self,
        X: Any,
        size: int = 1000,
        *,
        offset: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
        rng: Seed = None,
    ) -> Array:
        """Draw responses at new rows from the posterior predictive distribution.

        Parameters
        ----------
        X : array_like, sparse matrix or frame
            The new rows, as for `predict`.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        offset, trials : array_like or str, optional
            As for `predict`.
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
        new = self._specification.new_rows(X, offset, trials)
        generator = checks.generator(rng)
        size = checks.count("size", size, 1)
        checks.result_shape(f"size={size}", size, len(new.offsets))
        return simulated_responses(self._specification, self.sample(size, generator), new, generator)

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


def _with_index(values: Array, index: Any, columns: list[Any] | None) -> Any:
    """A pandas series or frame, if the rows have an index."""
    if index is None:
        return values
    import pandas as pd

    return pd.Series(values, index) if columns is None else pd.DataFrame(values, index, columns)
