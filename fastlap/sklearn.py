"""scikit-learn estimators over `glm` and `density`. Importing this needs the `sklearn` extra."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind
from fastlap.bases import Basis
from fastlap.densities.api import Bounds, Resolution, density
from fastlap.engine.fit import fit
from fastlap.errors import InferenceError
from fastlap.families import Family, as_family
from fastlap.families.base import BY_NAME
from fastlap.priors import Prior
from fastlap.regression.model.glm import GLM
from fastlap.regression.results.fit import GLMFit

__all__ = ["DensityEstimator", "GLMClassifier", "GLMRegressor"]

SMALL = 2**16  # entries of X, up to which sorting its rows costs less than sampling
EXACT = 1e-6  # a sigma, as a share of the range of y times n^1/2, whose precision leaves the prior's above rounding


@dataclass(eq=False, repr=False)
class _GLMEstimator(BaseEstimator):
    family: Family | str
    _: KW_ONLY
    prior: Prior | None = None
    fit_intercept: bool = True
    weight_kind: WeightKind | None = None
    method: str = "auto"
    random_state: Any = None
    threads: int | None = None

    def _fit(self, X: Any, y: NDArray[Any], weights: Array | None, family: Family | str) -> GLMFit:
        options: dict[str, Any] = {"family": family, "prior": self.prior, "intercept": self.fit_intercept}
        kind = None if weights is None else self.weight_kind
        model = sampled = GLM(X, y, weights=weights, weight_kind=kind, threads=self.threads, **options)
        if math.prod(X.shape) <= SMALL and kind != "sampling":
            rows, counts = _distinct_rows(X, y, weights)
            sampled = GLM(rows[:, :-1], rows[:, -1], weights=counts, weight_kind="counts", **options)
        seed = _seed(self.random_state)
        posterior = GLMFit(fit(sampled, method=self.method, rng=seed, threads=self.threads, progress=False))
        posterior.model, added = model, model.layout.added
        posterior.names[added : model.layout.p] = getattr(self, "feature_names_in_", model.predictors.names)
        return posterior

    def _keep(self, posterior: GLMFit) -> Self:
        layout, means = posterior.model.layout, posterior.mean
        self.posterior_, self.coef_ = posterior, means[layout.added : layout.p]
        self.intercept_: Any = float(means[0]) if layout.added else 0.0
        return self

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False)
class GLMClassifier(ClassifierMixin, _GLMEstimator):
    """A Bayesian classifier of two classes. For more, wrap it in `OneVsRestClassifier`.

    `family` is "binomial", "probit" or a `Robit`, and the rest are as for `glm`. Once fitted, `posterior_` is the
    `GLMFit`, and `coef_` and `intercept_` are posterior means. If X has a constant column, that is the intercept.
    """

    family: Family | str = "binomial"

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`sample_weight` are of the estimator's `weight_kind`."""
        if not as_family(self.family).takes_trials:
            raise ValueError(f"family={self.family!r} is not for classes. Use 'binomial' or 'probit', or GLMRegressor.")
        X, labels = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(labels)
        if (kind := type_of_target(labels, "y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported, and y is {kind}. Use OneVsRestClassifier.")
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]!r}. Fit data that hold both.")
        self._keep(self._fit(X, codes, _weights(sample_weight, X), self.family))
        self.classes_, self.coef_, self.intercept_ = classes, self.coef_[None], np.array([self.intercept_])
        return self

    def predict_proba(self, X: Any) -> Array:
        """The posterior predictive probability of each of `classes_`, as columns."""
        rows = self._rows(X)
        second = self.posterior_.predict(rows)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> NDArray[Any]:
        """The more probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@dataclass(eq=False, repr=False)
class GLMRegressor(RegressorMixin, _GLMEstimator):
    """A Bayesian regression.

    `family` is "gaussian", "poisson", "negative_binomial" or one of those of `fl.families`, and the rest are as for
    `glm`. Once fitted, `posterior_` is the `GLMFit`, and `coef_` and `intercept_` are posterior means. If X has a
    constant column, that is the intercept. If X fits a Gaussian y exactly, which leaves sigma without a posterior,
    sigma is fixed near zero.
    """

    family: Family | str = "gaussian"

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`sample_weight` are of the estimator's `weight_kind`."""
        X, response = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=2)
        weights, family = _weights(sample_weight, X), as_family(self.family)
        if not (family.least_squares and family.infers_dispersion):
            return self._keep(self._fit(X, response, weights, family))
        used, total = slice(None) if weights is None else weights > 0, X.shape[0]
        if weights is not None and self.weight_kind != "sampling":
            total = weights.sum()
        spread = float(np.ptp(response[used]))
        noiseless = family.with_dispersion(sigma := EXACT * math.sqrt(total) * (spread or abs(response[used][0]) or 1))
        try:
            return self._keep(self._fit(X, response, weights, family if spread else noiseless))
        except InferenceError:
            exact = self._fit(X, response, weights, noiseless)
            if np.abs(exact.predict(X) - response)[used].max() > sigma:
                raise
            return self._keep(exact)

    def predict(self, X: Any, level: float | None = None) -> Any:
        """The posterior mean of E[y] for each row, or (mean, low, high) with a credible `level`."""
        rows = self._rows(X)
        return self.posterior_.predict(rows, level=level)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        family = BY_NAME.get(self.family) if isinstance(self.family, str) else self.family
        tags.target_tags.positive_only = getattr(family, "nonnegative", False)  # `fit` is where a bad family is refused
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class DensityEstimator(DensityMixin, BaseEstimator):
    """The density of one, two or three features, with the arguments of `density`. `density_` is the `DensityFit`."""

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
        """`sample_weight` are of the estimator's `weight_kind`, and `y` is ignored."""
        X, options = validate_data(self, X, ensure_min_samples=2), self.get_params(deep=False)
        seed = _seed(options.pop("random_state"))
        if sample_weight is None:
            del options["weight_kind"]
        self.density_ = density(X, weights=_weights(sample_weight, X), rng=seed, progress=False, **options)
        return self

    def score_samples(self, X: Any) -> Array:
        """The log density at each row. At a point mass or a discrete value, it is the log of the probability."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        masses = self.density_.pmf(X).ravel()
        return np.log(masses, out=self.density_.logpdf(X).ravel(), where=masses > 0)

    def score(self, X: Any, y: Any = None) -> float:
        """The log-likelihood of all the rows, as in `KernelDensity`."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """New observations, as rows."""
        check_is_fitted(self)
        return self.density_.resample(checks.count("n_samples", n_samples, 0), _seed(random_state)).T


def _distinct_rows(X: Any, y: NDArray[Any], weights: Array | None) -> tuple[Array, Array]:
    """Of X beside y, sorted, with their counts. Draws then do not depend on the order, or on how repeats were given."""
    table = np.column_stack([X.toarray() if issparse(X) else X, y]).astype(np.float64)
    rows, groups = np.unique(table, axis=0, return_inverse=True)
    counts = np.bincount(groups.ravel(), weights).astype(np.float64)
    return rows[counts > 0], counts[counts > 0]


def _seed(random_state: Any) -> Any:
    """NumPy before 2.2 makes no generator of a RandomState."""
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state


def _weights(sample_weight: ArrayLike | None, X: Any) -> Array | None:
    if sample_weight is None:
        return None
    weights = checks.floats("sample_weight", sample_weight)
    weights = (
        np.full(X.shape[0], weights) if weights.ndim == 0 else checks.shaped("sample_weight", weights, X.shape[:1])
    )
    if not weights.any():
        raise ValueError("sample_weight is all zero. Give some rows a positive weight.")
    return weights
