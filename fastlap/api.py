"""The one-call functions."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas, thread_count
from fastlap.bases import Basis
from fastlap.families import Family
from fastlap.inference.density.column import checked_options
from fastlap.inference.density.estimate import fit_column, fit_columns
from fastlap.inference.fit import fit
from fastlap.models.glm.model import GLM
from fastlap.models.observations import Table, own_name, read_sample
from fastlap.models.weights import WeightKind
from fastlap.priors import Prior
from fastlap.results.densities.fit import DensityFit
from fastlap.results.glm import GLMFit

Bounds: TypeAlias = tuple[float | None, float | None] | None
Resolution: TypeAlias = float | Literal["auto", "discrete"] | None


@serial_blas
def density(
    x: ArrayLike,
    *,
    bounds: Bounds | Sequence[Bounds] = None,
    period: float | Sequence[float | None] | None = None,
    weights: ArrayLike | None = None,
    weight_kind: WeightKind | None = None,
    resolution: Resolution | Sequence[Resolution] = "auto",
    basis: Basis | None = None,
    prior: Prior | None = None,
    **fit_options: Any,
) -> DensityFit:
    """Estimate the distribution of one, two or three columns of data, with credible bands.

    In one column, a point mass becomes an atom beside the density of the rest, and counts or ratings get a probability
    for each value.

    Parameters
    ----------
    x : array_like
        One value or row for each observation.
    bounds : (low, high), optional
        The support. None or an infinity leaves a side open.
    period : float, optional
        For angles and times of day.
    weights : array_like, optional
        One for each row.
    weight_kind : {None, "counts", "sampling"}
        A count of 3 is three copies of the row. Sampling weights are inverse chances of selection, on any scale.
        None means counts, and refuses weights that are plainly not.
    resolution : float, "auto", "discrete" or None
        The step that x was rounded to. "auto" looks for one, and for heaps and discrete data. "discrete" takes the
        values of x as the only ones, and None takes them as not rounded.
    basis : Basis, optional
    prior : Prior, optional
        Each is used unchanged if given. The evidence chooses what is not.
    **fit_options
        Passed to `fit`.

    Returns
    -------
    DensityFit

    Notes
    -----
    `bounds`, `period` and `resolution` serve every column, or are sequences with an entry for each.
    """
    if prior is not None:
        _checks.instance("prior", prior, Prior, "fl.priors.Roughness(2, 10)")
    if basis is not None:
        _checks.instance("basis", basis, Basis, "fl.bases.BSpline(30, (0, 1))")
    threads = thread_count(fit_options.get("threads"))
    sample = read_sample(x, weights, basis, threads, weight_kind)
    columns = sample.columns if isinstance(sample, Table) else [sample]
    options, basis = checked_options(columns, bounds, period, resolution, basis)
    if isinstance(sample, Table):
        return fit_columns(sample, options, basis, prior, fit_options)
    return fit_column(sample, options[0], basis, prior, own_name(x), fit_options)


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
