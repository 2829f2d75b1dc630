"""The one-call functions."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas, thread_count
from fastlap.bases import Basis
from fastlap.families import Family
from fastlap.inference.density.choose import choose_model, misfit
from fastlap.inference.density.column import describe
from fastlap.inference.density.joint import choose_joint_model
from fastlap.inference.fit import fit
from fastlap.inference.hyper.peak import Peak
from fastlap.inference.laplace import laplace
from fastlap.models.glm.model import GLM
from fastlap.models.observations import Table, own_name, read_sample
from fastlap.models.weights import WeightKind
from fastlap.priors import Prior
from fastlap.results.densities.fit import DensityFit
from fastlap.results.glm import GLMFit

Bounds: TypeAlias = tuple[float | None, float | None] | None
Resolution: TypeAlias = float | Literal["auto"] | None


@serial_blas
def density(
    x: ArrayLike,
    *,
    bounds: Bounds | Sequence[Bounds] = None,
    period: float | Sequence[float | None] | None = None,
    weights: ArrayLike | None = None,
    resolution: Resolution | Sequence[Resolution] = "auto",
    basis: Basis | None = None,
    prior: Prior | None = None,
    **fit_options: Any,
) -> DensityFit:
    """Estimate the density of one, two or three columns of data, with credible bands.

    `bounds` is the support; None or an infinity leaves a side open. `period` is for angles and times of day.
    `resolution` is the step that x was rounded to: "auto" looks for one, and for heaps; None means none. Each of these
    serves every column, or is a sequence with an entry for each. `weights` are counts.
    A given `basis` or `prior` is used unchanged, and the evidence chooses what is not given. Other options go to `fit`.
    """
    if prior is not None:
        _checks.instance("prior", prior, Prior, "fl.priors.Roughness(2, 10)")
    if basis is not None:
        _checks.instance("basis", basis, Basis, "fl.bases.BSpline(30, (0, 1))")
    threads = thread_count(fit_options.get("threads"))
    sample = read_sample(x, weights, basis, threads)
    columns, basis = describe(
        sample.columns if isinstance(sample, Table) else [sample], bounds, period, resolution, basis
    )
    notes = [note for column in columns for note in column.notes(prior is not None)]
    if isinstance(sample, Table):
        model, labels = choose_joint_model(sample, columns, basis, prior), sample.labels
    else:
        model, labels = choose_model(columns[0], basis, prior, threads), own_name(x)
        notes += misfit(model, columns[0])
    posterior, fitted = fit(model, **fit_options), None
    if model.hypers:
        fitted = laplace(model.at(Peak(model, 1).h))
        notes.append(f"The curve is the mode under {fitted.model.prior}.")
    return DensityFit(posterior, notes, fitted, labels)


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
