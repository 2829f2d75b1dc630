"""The one-call functions."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap.bases import Basis
from fastlap.families import Family
from fastlap.inference.density.choose import choose_model, misfit
from fastlap.inference.density.column import Column
from fastlap.inference.density.joint import choose_joint_model
from fastlap.inference.fit import fit
from fastlap.inference.hyper.peak import Peak
from fastlap.inference.laplace import laplace
from fastlap.models.glm.model import GLM
from fastlap.models.observations import Observations, Rows, read_sample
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
    sample = read_sample(x, weights, basis, fit_options.get("threads"))
    columns, basis = _describe(
        sample.columns if isinstance(sample, Rows) else [sample], bounds, period, resolution, basis
    )
    notes = [note for column in columns for note in column.notes(prior is not None)]
    if isinstance(sample, Rows):
        model, labels = choose_joint_model(sample, columns, basis, prior), sample.labels
    else:
        model, labels = choose_model(columns[0], basis, prior), []
        notes += misfit(model, columns[0])
    posterior, fitted = fit(model, **fit_options), None
    if model.hypers:
        fitted = laplace(model.at(Peak(model, 1).h))
        notes.append(f"The curve is the mode under {fitted.model.prior}.")
    return DensityFit(posterior, notes, fitted, labels)


def _describe(
    data: list[Observations], bounds: Any, period: Any, resolution: Any, basis: Basis | None
) -> tuple[list[Column], Basis | None]:
    """Each column with its options checked, and the basis with any periods."""
    count = len(data)
    if count > 1 and np.iterable(bounds) and all(entry is None for entry in bounds):
        bounds = None
    supports = _checks.each("bounds", bounds, count, single=not _checks.is_pairs(bounds))
    supports = [None if pair is None else _checks.bounds(pair, finite=False) for pair in supports]
    periods = _checks.each("period", period, count, single=isinstance(period, str) or not np.iterable(period))
    periods = [None if length is None else _checks.between("period", length, 0) for length in periods]
    steps = _checks.each(
        "resolution", resolution, count, single=isinstance(resolution, str) or not np.iterable(resolution)
    )
    for j, step in enumerate(steps):
        if isinstance(step, str):
            _checks.choice("resolution", step, ["auto"])
        elif step is not None:
            steps[j] = _checks.between("resolution", step, 0)
    if basis is not None:
        own = list(basis.bounds) if count > 1 else [basis.bounds]
        if any(given not in (None, pair) for given, pair in zip(supports, own, strict=True)):
            raise ValueError(f"bounds={bounds} differs from the bounds of basis={basis}. Give only the basis.")
        supports, basis = own, basis.repeated(*periods) if any(periods) else basis
    return [Column(*options, basis is not None) for options in zip(data, supports, periods, steps, strict=True)], basis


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
