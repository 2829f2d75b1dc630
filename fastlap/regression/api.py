"""`glm`, the one call that fits a regression."""

from typing import Any

from numpy.typing import ArrayLike

from fastlap._util.weights import WeightKind
from fastlap.engine.fit import fit
from fastlap.families import Family
from fastlap.priors import Prior
from fastlap.regression.model.glm import GLM
from fastlap.regression.results.fit import GLMFit


def glm(
    X: Any,
    y: Any,
    *,
    family: Family | str,
    prior: Prior | None = None,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    weight_kind: WeightKind | None = None,
    trials: ArrayLike | None = None,
    intercept: bool = True,
    **fit_options: Any,
) -> GLMFit:
    """Fit a generalised linear model to a matrix or frame `X` and a response `y`, or to a formula and a frame.

    `family` is "gaussian", "binomial", "probit", "poisson", "negative_binomial", or one of `fl.families`. `offset`,
    `weights` and `trials` may be column names. `weight_kind` says whether the weights are "counts" or "sampling"
    weights. See `GLM` for the model; other options go to `fit`.
    """
    data: dict[str, Any] = {"offset": offset, "weights": weights, "weight_kind": weight_kind, "trials": trials}
    model = GLM(X, y, family=family, prior=prior, intercept=intercept, threads=fit_options.get("threads"), **data)
    return GLMFit(fit(model, **fit_options))
