"""scikit-learn estimators over `glm` and `density`. Importing this needs the `sklearn` extra."""

import math
import reprlib
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlap._util import checks
from fastlap._util.types import Array, Indices
from fastlap._util.weights import WeightKind
from fastlap.bases import Basis
from fastlap.densities.api import Bounds, Resolution, density
from fastlap.engine.fit import fit
from fastlap.errors import InferenceError
from fastlap.families import Family, Response, as_family
from fastlap.families.base import BY_NAME
from fastlap.priors import Prior
from fastlap.regression.data.outcomes import categories_of
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.named_priors import GivenPrior
from fastlap.regression.predictors import NamedMatrix
from fastlap.regression.results.fit import GLMFit

__all__ = ["DensityEstimator", "GLMClassifier", "GLMRegressor"]

# Up to this many entries of X, its rows are sorted and their repeats merged, which then costs less than sampling.
MAX_SORTED_ENTRIES = 2**16
# The sigma of an exact fit, as a share of the range of y times sqrt(n). With a smaller one, the prior's precision would
# be lost to rounding beside the likelihood's.
NOISELESS_SIGMA = 1e-6


@dataclass(eq=False, repr=False)
class _GLMEstimator(BaseEstimator):
    family: Family | str
    _: KW_ONLY
    link: str | None = None
    prior: GivenPrior = None
    fit_intercept: bool = True
    weight_kind: WeightKind | None = None
    method: str = "auto"
    random_state: Any = None
    threads: int | None = None

    def _fit(self, X: Any, y: Any, weights: Array | None, family: Family, **by_row: Any) -> GLMFit:
        """The posterior. Of small data it is found from the distinct rows, but its model has the rows as given."""
        options: dict[str, Any] = {"family": family, "prior": self.prior, "intercept": self.fit_intercept}
        kind = None if weights is None else self.weight_kind
        model = GLM(self._named(X), y, weights=weights, weight_kind=kind, threads=self.threads, **by_row, **options)
        fitted_model = model
        if math.prod(X.shape) <= MAX_SORTED_ENTRIES and kind != "sampling":
            rows, merged = _distinct_rows(X if weights is None else X[weights > 0], model.response)
            options |= {name: getattr(merged, name) for name, values in by_row.items() if values is not None}
            fitted_model = GLM(self._named(rows), merged.y, weights=merged.weights, weight_kind="counts", **options)
        seed = _seed(self.random_state)
        posterior = GLMFit(fit(fitted_model, method=self.method, rng=seed, threads=self.threads, progress=False))
        posterior.model = model  # so that log_likelihood has a column for each row of X, in its order
        return posterior

    def _named(self, X: Any) -> Any:
        return NamedMatrix(X, list(self.feature_names_in_)) if hasattr(self, "feature_names_in_") else X

    def _keep(self, posterior: GLMFit) -> Self:
        """Set the fitted attributes."""
        added = posterior.model.layout.added
        self.posterior_ = posterior
        self.coef_ = posterior.mean[added : added + self.n_features_in_]
        self.intercept_: Any = float(posterior.mean[0]) if added else 0.0
        return self

    def _unchecked_family(self) -> Any:
        """For the tags, which must not raise: `fit` is where a bad family is refused."""
        return BY_NAME.get(self.family) if isinstance(self.family, str) else self.family

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False)
class GLMClassifier(ClassifierMixin, _GLMEstimator):
    """A Bayesian classifier of two classes, or of ordered ones. For others, use `OneVsRestClassifier`.

    Parameters
    ----------
    family : str or Family
        "binomial", "probit", a `Robit`, or "ordinal", whose cuts take the intercept's place.
    link : str, optional
        Another link than the family's usual one, as for `glm`.
    prior : Prior or dict, optional
        On the coefficients, intercept included. The default is that of `glm`. A dict gives priors to some by name:
        "Intercept", and the columns of a frame, or else "x[0]", "x[1]" and so on.
    fit_intercept : bool
        Whether to add an intercept. If X has a constant column, that is the intercept and none is added.
    weight_kind : {"counts", "sampling"}, optional
        What `sample_weight` means, as for `glm`.
    method : str
        How to find the posterior, as for `fl.fit`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed of any sampling.
    threads : int, optional
        The most threads to use.

    Attributes
    ----------
    posterior_ : GLMFit
        The posterior of the coefficients, for the probability of the second class. For the ordinal family it has the
        cuts too, and numbers the classes from 0 for the lowest.
    classes_ : ndarray of shape (classes,)
        The labels, sorted as scikit-learn's scores need, whatever their ordinal order.
    coef_ : ndarray of shape (1, features)
        The posterior mean of each column's coefficient.
    intercept_ : ndarray of shape (1,)
        The posterior mean of the added intercept, or zero if none was added.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a frame whose labels are all text.

    Examples
    --------
    >>> from fastlap.sklearn import GLMClassifier
    >>> X = np.repeat([[0.0], [1.0]], 500, axis=0)
    >>> y = np.repeat(["no", "yes", "no", "yes"], [400, 100, 150, 350])
    >>> classifier = GLMClassifier(random_state=0).fit(X, y)
    >>> classifier.predict([[0.0], [1.0]]).tolist()
    ['no', 'yes']
    >>> classifier.predict_proba([[1.0]]).round(2)
    array([[0.3, 0.7]])
    """

    family: Family | str = "binomial"

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the posterior.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        y : array_like of shape (rows,)
            The labels, of two classes. The ordinal family takes more, as numbers or as an ordered categorical.
        sample_weight : array_like of shape (rows,), optional
            Weights of the estimator's `weight_kind`.

        Returns
        -------
        self
            The fitted estimator.
        """
        family = as_family(self.family, self.link)
        if not (family.takes_trials or family.has_cuts):
            raise ValueError(
                f"family={self.family!r} is not for classes. Use 'binomial', 'probit' or 'ordinal', or GLMRegressor."
            )
        X, labels = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(labels)
        if (kind := type_of_target(labels, "y", raise_unknown=True)) != "binary" and not family.has_cuts:
            raise ValueError(
                f"Only binary classification is supported, and y is {kind}. "
                "Use OneVsRestClassifier, or family='ordinal' if the classes have an order."
            )
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]!r}. Fit data that hold at least two.")
        self._ranks = _ranks_of(classes, y) if family.has_cuts else np.arange(2)
        self._keep(self._fit(X, self._ranks[codes], _weights(sample_weight, X), family))
        self.classes_ = classes
        # A binary classifier of scikit-learn's has one row of coefficients.
        self.coef_ = self.coef_[None]
        self.intercept_ = np.array([self.intercept_])
        return self

    def predict_proba(self, X: Any, level: float | None = None) -> Any:
        """Give the posterior predictive probability of each class, and optionally a credible interval for it.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        level : float, optional
            The probability of an equal-tailed interval.

        Returns
        -------
        ndarray of shape (rows, classes), or a tuple of three
            A column for each of `classes_`, or with `level` (means, lows, highs).
        """
        rows = self._rows(X)
        if level is None:
            return self._by_class(self.posterior_.predict(rows))
        means, *ends = map(self._by_class, self.posterior_.predict(rows, level=level))
        return means, np.minimum(*ends), np.maximum(*ends)  # 1 - p has the ends of p the other way round

    def predict(self, X: Any) -> NDArray[Any]:
        """Give the most probable class of each row.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_draws(self, X: Any, size: int = 1000, random_state: Any = None) -> Array:
        """Draw the probability of each class from the posterior.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        random_state : int, numpy.random.Generator, numpy.random.RandomState or None
            A seed or a generator.

        Returns
        -------
        ndarray of shape (size, rows, classes)
            In the order of `classes_`.
        """
        rows = self._rows(X)
        return self._by_class(self.posterior_.predict_draws(rows, size, rng=_seed(random_state)))

    def sample_predictive(self, X: Any, size: int = 1000, random_state: Any = None) -> NDArray[Any]:
        """Draw classes from the posterior predictive distribution.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        random_state : int, numpy.random.Generator, numpy.random.RandomState or None
            A seed or a generator.

        Returns
        -------
        ndarray of shape (size, rows)
            Labels from `classes_`.
        """
        rows = self._rows(X)
        ranks = self.posterior_.sample_predictive(rows, size, rng=_seed(random_state))
        return self.classes_[self._ranks.argsort()][ranks.astype(np.intp)]

    def _by_class(self, probabilities: Array) -> Array:
        """Those of the event, or of an ordinal family's categories, with a last axis for `classes_`."""
        family: Any = self.posterior_.model.family
        if not family.has_cuts:
            return np.stack([1 - probabilities, probabilities], axis=-1)
        by_rank = np.zeros((*probabilities.shape[:-1], len(self._ranks)))
        by_rank[..., family.categories] = probabilities  # which lack any class whose weight was all zero
        return by_rank[..., self._ranks]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_ordinal = getattr(self._unchecked_family(), "has_cuts", False)
        tags.classifier_tags.multi_class = is_ordinal
        tags.classifier_tags.poor_score = is_ordinal  # on classes that have no order
        return tags


@dataclass(eq=False, repr=False)
class GLMRegressor(RegressorMixin, _GLMEstimator):
    """A Bayesian regression.

    If X fits a Gaussian y or a lognormal's log exactly, which leaves sigma without a posterior, sigma is fixed
    near zero.

    Parameters
    ----------
    family : str or Family
        Any that `glm` takes but "ordinal", which is for `GLMClassifier`.
    link : str, optional
        Another link than the family's usual one, as for `glm`.
    prior : Prior or dict, optional
        On the coefficients, intercept included. The default is that of `glm`. A dict gives priors to some by name:
        "Intercept", and the columns of a frame, or else "x[0]", "x[1]" and so on.
    fit_intercept : bool
        Whether to add an intercept. If X has a constant column, that is the intercept and none is added.
    weight_kind : {"counts", "sampling"}, optional
        What `sample_weight` means, as for `glm`.
    method : str
        How to find the posterior, as for `fl.fit`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed of any sampling.
    threads : int, optional
        The most threads to use.

    Attributes
    ----------
    posterior_ : GLMFit
        The posterior of the coefficients and of any dispersion.
    coef_ : ndarray of shape (features,)
        The posterior mean of each column's coefficient.
    intercept_ : float
        The posterior mean of the added intercept, or zero if none was added.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a frame whose labels are all text.

    Examples
    --------
    >>> from fastlap.sklearn import GLMRegressor
    >>> X = np.arange(200)[:, None] / 100
    >>> regressor = GLMRegressor("poisson", random_state=0).fit(X, np.round(np.exp(1 + X[:, 0])))
    >>> regressor.coef_.round(1), regressor.predict([[1.0]]).round(1)
    (array([1.]), array([7.4]))
    """

    family: Family | str = "gaussian"

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        censored: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Find the posterior.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        y : array_like of shape (rows,)
            The response.
        sample_weight : array_like of shape (rows,), optional
            Weights of the estimator's `weight_kind`.
        censored : array_like of shape (rows,), optional
            As for `glm`: 0 where y is exact, 1 where the truth is above y, and -1 where it is below.
        trials : array_like of shape (rows,), optional
            For a binary family, as for `glm`. `predict` gives probabilities, so `score` needs y as proportions.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, response = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=2)
        weights = _weights(sample_weight, X)
        family = as_family(self.family, self.link)
        if family.has_cuts:
            raise ValueError(f"family={self.family!r} predicts classes. Use GLMClassifier.")
        is_plain = censored is None and trials is None
        if is_plain and family.least_squares and family.infers_dispersion:
            return self._keep(self._fit_allowing_no_noise(X, response, weights, family))
        return self._keep(self._fit(X, response, weights, family, censored=censored, trials=trials))

    def _fit_allowing_no_noise(self, X: Any, y: NDArray[Any], weights: Array | None, family: Family) -> GLMFit:
        """Infer sigma, or fix it near zero if y, or its log, is constant or turns out to be an exact function of X."""
        used = np.ones(len(y), bool) if weights is None else weights > 0
        family.check(np.where(used, y, family.placeholder), np.ones(len(y)))
        linear = np.log(y[used]) if family.link == "log" else y[used]
        observations = X.shape[0] if weights is None or self.weight_kind == "sampling" else weights.sum()
        spread = float(np.ptp(linear))
        sigma = NOISELESS_SIGMA * math.sqrt(observations) * (spread or abs(linear[0]) or 1)
        if spread == 0:
            return self._fit(X, y, weights, family.with_dispersion(sigma))
        try:
            return self._fit(X, y, weights, family)
        except InferenceError:
            exact = self._fit(X, y, weights, family.with_dispersion(sigma))
            added = exact.model.layout.added
            fitted = X[used] @ exact.mean[added : added + X.shape[1]] + added * exact.mean[0]
            if np.abs(fitted - linear).max() > sigma:
                raise
            return exact

    def predict(self, X: Any, level: float | None = None) -> Any:
        """Give the posterior mean of E[y] at each row, and optionally a credible interval for it.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        level : float, optional
            The probability of an equal-tailed interval.

        Returns
        -------
        ndarray of shape (rows,), or a tuple of three
            The means, or with `level` (means, lows, highs).
        """
        rows = self._rows(X)
        return self.posterior_.predict(rows, level=level)

    def predict_draws(self, X: Any, size: int = 1000, random_state: Any = None) -> Array:
        """Draw E[y] from the posterior.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        random_state : int, numpy.random.Generator, numpy.random.RandomState or None
            A seed or a generator.

        Returns
        -------
        ndarray of shape (size, rows)
            Their mean over the draws tends to `predict`.
        """
        rows = self._rows(X)
        return self.posterior_.predict_draws(rows, size, rng=_seed(random_state))

    def sample_predictive(self, X: Any, size: int = 1000, random_state: Any = None) -> Array:
        """Draw responses from the posterior predictive distribution. Their quantiles are intervals for a new y.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, features)
            The predictors.
        size : int
            The number of draws. Each has its own draw of the coefficients, which all the rows share.
        random_state : int, numpy.random.Generator, numpy.random.RandomState or None
            A seed or a generator.

        Returns
        -------
        ndarray of shape (size, rows)
            None is censored, and each is of one trial.
        """
        rows = self._rows(X)
        return self.posterior_.sample_predictive(rows, size, rng=_seed(random_state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self._unchecked_family(), "nonnegative", False)
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class DensityEstimator(DensityMixin, BaseEstimator):
    """The density of one, two or three features, as `fl.density` estimates it.

    Parameters
    ----------
    bounds : (low, high), or one for each feature, optional
        The support, with None for an open end.
    period : float, optional
        The period of a circular variable, such as 24 for hours.
    resolution : float, "auto", "discrete" or None
        The step to which the data were rounded, as for `fl.density`.
    weight_kind : {"counts", "sampling"}, optional
        What `sample_weight` means, as for `fl.density`.
    basis : Basis, optional
        The basis of the log density. By default it is chosen from the data.
    prior : Prior, optional
        On that basis's coefficients. By default its smoothness is chosen from the data.
    method : str
        How to find the posterior, as for `fl.fit`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed of any sampling.
    threads : int, optional
        The most threads to use.

    Attributes
    ----------
    density_ : DensityFit
        The estimate, with its bands and questions.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a frame whose labels are all text.

    Examples
    --------
    >>> from fastlap.sklearn import DensityEstimator
    >>> X = np.random.default_rng(0).normal(size=(5000, 1))
    >>> estimator = DensityEstimator(random_state=0).fit(X)
    >>> np.exp(estimator.score_samples([[0.0]])).round(1)
    array([0.4])
    >>> estimator.sample(3, random_state=0).shape
    (3, 1)
    """

    bounds: Bounds = None
    period: float | None = None
    resolution: Resolution = "auto"
    weight_kind: WeightKind | None = None
    basis: Basis | None = None
    prior: Prior | None = None
    method: str = "auto"
    random_state: Any = None
    threads: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the density.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The observations.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array_like of shape (rows,), optional
            Weights of the estimator's `weight_kind`.

        Returns
        -------
        self
            The fitted estimator.
        """
        X = validate_data(self, X, ensure_min_samples=2)
        options = self.get_params(deep=False)
        seed = _seed(options.pop("random_state"))
        if sample_weight is None:
            del options["weight_kind"]
        self.density_ = density(X, weights=_weights(sample_weight, X), rng=seed, progress=False, **options)
        return self

    def score_samples(self, X: Any) -> Array:
        """Evaluate the log density at each row.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The observations.

        Returns
        -------
        ndarray of shape (rows,)
            At a point mass or a discrete value, it is the log of the probability.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        masses = self.density_.pmf(X).ravel()
        return np.log(masses, out=self.density_.logpdf(X).ravel(), where=masses > 0)

    def score(self, X: Any, y: Any = None) -> float:
        """Evaluate the log-likelihood of all the rows, as `KernelDensity` does.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The observations.
        y : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        float
            The sum of `score_samples`.
        """
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw new observations.

        Parameters
        ----------
        n_samples : int
            How many to draw.
        random_state : int, numpy.random.Generator, numpy.random.RandomState or None
            A seed or a generator.

        Returns
        -------
        ndarray of shape (n_samples, features)
            A row for each observation.
        """
        check_is_fitted(self)
        return self.density_.resample(checks.count("n_samples", n_samples, 0), _seed(random_state)).T


def _distinct_rows(X: Any, response: Response) -> tuple[Array, Response]:
    """The distinct rows of X with their response, sorted, and with their counts as the weights.

    scikit-learn requires that a weight of 2 and a repeated row give the same estimate, in any order of the rows. From
    these rows a sampler makes the same draws too.
    """
    matrix = X.toarray() if issparse(X) else X
    table = np.column_stack([matrix, response.y, response.trials, response.censored])
    _, first, groups = np.unique(table, axis=0, return_index=True, return_inverse=True)
    counts = np.bincount(groups.ravel(), response.weights).astype(np.float64)
    return matrix[first], response.at(first)._replace(weights=counts)


def _ranks_of(classes: NDArray[Any], y: Any) -> Indices:
    """The place of each sorted class in an ordinal response. Text has no order unless its dtype declares one."""
    declared = categories_of(y)
    if declared is not None and declared.ordered:
        return np.argsort([declared.levels.index(label) for label in classes.tolist()]).argsort()
    if len(classes) > 2 and isinstance(classes[0], str | bytes):
        raise ValueError(
            f"An ordinal response needs an order, and y has the unordered classes {reprlib.repr(classes.tolist())}. "
            "Number them from the lowest, or pass pd.Categorical(y, [...], ordered=True)."
        )
    return np.arange(len(classes))


def _seed(random_state: Any) -> Any:
    """A seed in place of a RandomState, of which NumPy before 2.2 makes no generator."""
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state


def _weights(sample_weight: ArrayLike | None, X: Any) -> Array | None:
    """A weight for each row of X, from a vector or from one number."""
    if sample_weight is None:
        return None
    weights = checks.floats("sample_weight", sample_weight)
    if weights.ndim == 0:
        weights = np.full(X.shape[0], weights)
    checks.shaped("sample_weight", weights, X.shape[:1])
    if not weights.any():
        raise ValueError("sample_weight is all zero. Give some rows a positive weight.")
    return weights
