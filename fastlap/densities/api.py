"""`density`, the one call that estimates a distribution."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas, thread_count
from fastlap._util.weights import WeightKind
from fastlap.bases import Basis
from fastlap.densities.data.censoring import require_censorable
from fastlap.densities.data.options import checked_options
from fastlap.densities.data.reading import labels_of, read_sample
from fastlap.densities.estimate import fit_censored_column, fit_one_column, fit_several_columns
from fastlap.densities.results.fit import DensityFit
from fastlap.engine.fit import require_fit_options
from fastlap.priors import Prior

Bounds: TypeAlias = tuple[float | None, float | None] | None
Resolution: TypeAlias = float | Literal["auto", "discrete"] | None


@serial_blas
def density(
    x: ArrayLike,
    *,
    bounds: Bounds | Sequence[Bounds] = None,
    period: float | Sequence[float | None] | None = None,
    censored: ArrayLike | None = None,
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
        One value or row for each observation. It may be a series, a data frame or a Dask array.
    bounds : (low, high), optional
        The support. None or an infinity leaves a side open.
    period : float, optional
        The length after which x repeats, such as 360 for angles in degrees or 24 for hours of the day.
    censored : array_like, optional
        For one column without a period: 0 or False where x is exact, 1 or True where the truth is above x, and -1 where
        it is below. This is the opposite of an event indicator. Intervals that depend on the shape beyond the last
        value of a censored side are left open.
    weights : array_like, optional
        A weight for each row, which may be zero but not negative.
    weight_kind : {None, "counts", "sampling"}
        A count of 3 is three copies of the row. Sampling weights are inverse chances of selection, on any scale.
        None means counts, and refuses weights that are plainly not.
    resolution : float, "auto", "discrete" or None
        The step that x was rounded to. "auto" looks for one, and for heaps and discrete data. "discrete" takes the
        values of x as the only ones, and None takes them as not rounded.
    basis : Basis, optional
        The functions that the log density is made of. By default the evidence chooses them: a cubic spline for one
        column, and products of waves for several.
    prior : Prior, optional
        The prior on the coefficients of the basis. By default, priors of every smoothness are averaged by their
        evidence.
    **fit_options
        `method`, `rng`, `threads` and `progress`, as in `fit`.

    Returns
    -------
    DensityFit
        The estimate, with its bands, quantiles, moments and draws. Its printout says what was chosen.

    Raises
    ------
    ValueError
        If x has missing values, lies outside the bounds, is constant or has fewer than two observations; or if one of
        several columns is discrete or has a large point mass; or if `censored` leaves fewer than two distinct exact
        values, or may hide part of a large point mass.
    InferenceError
        If there is no posterior mode under a given basis or prior, or `fit` cannot vouch for its result. The posterior
        of several columns waits until a band, a question or the printout needs it, so the second is raised then.

    Notes
    -----
    `bounds`, `period` and `resolution` serve every column, or are sequences with an entry for each.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=5000)
    >>> fit = fl.density(x, rng=0)
    >>> print(f"{fit.pdf(0):.1f}")
    0.4
    >>> low, high = fit.band([-1, 0, 1])
    >>> bool(np.all(low < high))
    True
    """
    require_fit_options("density", fit_options)
    if prior is not None:
        checks.instance("prior", prior, Prior, "fl.priors.Roughness(2, 10)")
    if basis is not None:
        checks.instance("basis", basis, Basis, "fl.bases.BSpline(30, (0, 1))")
    sample = read_sample(x, weights, basis, thread_count(fit_options.get("threads")), weight_kind, censored)
    options, basis = checked_options(sample.columns, bounds, period, resolution, basis)
    labels = labels_of(x)
    if censored is not None:
        require_censorable(options)
        return fit_censored_column(sample.columns[0], options[0], basis, prior, labels, fit_options)
    if len(sample.columns) == 1:
        return fit_one_column(sample.columns[0], options[0], basis, prior, labels, fit_options)
    return fit_several_columns(sample, options, basis, prior, labels, fit_options)
