"""`density`, the one call that estimates a distribution."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas, thread_count
from fastlap._util.weights import WeightKind
from fastlap.bases import Basis
from fastlap.densities.data.column import checked_options
from fastlap.densities.data.observations import Table
from fastlap.densities.data.reading import own_name, read_sample
from fastlap.densities.estimate import fit_column, fit_columns
from fastlap.densities.results.fit import DensityFit
from fastlap.priors import Prior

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
        checks.instance("prior", prior, Prior, "fl.priors.Roughness(2, 10)")
    if basis is not None:
        checks.instance("basis", basis, Basis, "fl.bases.BSpline(30, (0, 1))")
    threads = thread_count(fit_options.get("threads"))
    sample = read_sample(x, weights, basis, threads, weight_kind)
    columns = sample.columns if isinstance(sample, Table) else [sample]
    options, basis = checked_options(columns, bounds, period, resolution, basis)
    if isinstance(sample, Table):
        return fit_columns(sample, options, basis, prior, fit_options)
    return fit_column(sample, options[0], basis, prior, own_name(x), fit_options)
