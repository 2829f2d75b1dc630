"""The one-call functions."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap.bases import Basis
from fastlap.families import Family
from fastlap.inference.density.choose import choose_model
from fastlap.inference.fit import fit
from fastlap.inference.hyper.peak import Peak
from fastlap.inference.laplace import laplace
from fastlap.models.glm.model import GLM
from fastlap.models.observations import Observations
from fastlap.priors import Prior
from fastlap.results.density import DensityFit
from fastlap.results.glm import GLMFit


@serial_blas
def density(
    x: ArrayLike,
    *,
    bounds: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    weights: ArrayLike | None = None,
    resolution: float | Literal["auto"] | None = "auto",
    basis: Basis | None = None,
    prior: Prior | None = None,
    **fit_options: Any,
) -> DensityFit:
    """Estimate the density of one column of data, with credible bands.

    `bounds` is the support; None or an infinity leaves a side open. `period` is for angles and times of day.
    `weights` are counts. `resolution` is the step that x was rounded to: "auto" looks for one; None means none.
    A given `basis` or `prior` is used unchanged, and the evidence chooses what is not given. Other options go to `fit`.
    """
    support = None if bounds is None else _checks.bounds(bounds, finite=False)
    period = None if period is None else _checks.between("period", period, 0)
    if isinstance(resolution, str):
        _checks.choice("resolution", resolution, ["auto"])
    elif resolution is not None:
        resolution = _checks.between("resolution", resolution, 0)
    if prior is not None:
        _checks.instance("prior", prior, Prior, "fl.priors.Roughness(2, 10)")
    if basis is not None:
        _checks.instance("basis", basis, Basis, "fl.bases.BSpline(30, (0, 1))")
        if support not in (None, basis.bounds):
            raise ValueError(f"bounds={bounds} differs from the bounds of basis={basis}. Give only the basis.")
        basis = basis if period is None else basis.repeated(period)
    model, notes = choose_model(Observations(x, weights), support, period, resolution, basis, prior)
    posterior = fit(model, **fit_options)
    if not model.hypers:
        return DensityFit(posterior, notes)
    fitted = laplace(model.at(Peak(model, 1).h))
    return DensityFit(posterior, [*notes, f"The curve is the mode under {fitted.model.prior}."], fitted)


def glm(
    X: Any,
    y: Any,
    *,
    family: Family | str,
    prior: Prior | None = None,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    intercept: bool = True,
    **fit_options: Any,
) -> GLMFit:
    """Fit a generalised linear model to a matrix or frame `X` and a response `y`, or to a formula and a frame.

    `family` is "gaussian", "binomial", "probit", "poisson", "negative_binomial", or one of `fl.families`. `offset`,
    `weights` (counts) and `trials` may be column names. See `GLM` for the model; other options go to `fit`.
    """
    data = {"offset": offset, "weights": weights, "trials": trials}
    model = GLM(X, y, family=family, prior=prior, intercept=intercept, threads=fit_options.get("threads"), **data)
    return GLMFit(fit(model, **fit_options))
