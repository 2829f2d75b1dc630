"""Ridges on the standardised columns, which the default prior needs for whatever the data leave free.

Among fits that the data cannot tell apart, only the choice of columns says which to prefer. So these, unlike the
pseudo-observations, depend on how the columns are coded, though not on their units or origins.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from fastlap._util.linalg import LOG_2PI, inverse, jittered
from fastlap._util.types import Array, Indices, Mask
from fastlap.priors.gaussian import GaussianForm
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import Information
from fastlap.regression.default_prior.pilot import MAX_TURNS, SETTLED, Pilot
from fastlap.regression.default_prior.recoding import RecodedColumns

# Under separation, a standardised slope's sd as a share of a large effect: 1 for the logit, as in scikit-learn.
SEPARATED_SLOPE = 0.4
# A combination of standardised columns with less variance than this is taken to come from their coding, as where a
# product is not centred. Measurements seldom agree so closely, and the ridge would force its effect to zero.
CODED_VARIANCE = 1e-3
ROUNDED_VARIANCE = 1e-11  # below this it is taken as none, since Newton's method could not resolve it
MOST_TWINS = 12
CLEAR_EFFECT = 2.0  # sds from zero, from which the ridge yields to an effect
DUMMY_SPREAD = 0.5  # a balanced dummy's sd. A rare one's own would give it a very wide prior


def wide_ridge(
    pilot: Pilot, gram: Information, layout: Layout, centre: Array, effect: float
) -> tuple[GaussianForm, Array]:
    """The whole prior where the columns can fit any data, and the mode under it.

    The slopes share one large effect equally. Any that is fitted as larger than its share gets its own size as its sd,
    so that a few strong effects come through.
    """
    slopes = np.arange(layout.p) != layout.intercept
    scales, (twins, components) = _shared_scales(layout, slopes) / effect, _twin_components(gram, layout)
    single, log_determinant = slopes.copy(), np.linalg.slogdet(components * scales[twins])[1]
    single[twins] = False
    # The rows that are not diagonal: the twins' components, and then the linear predictor at the columns' means.
    rows = np.zeros((len(twins), layout.p))
    rows[:, twins] = components * scales[twins]
    at_means = np.empty((0, layout.p))
    if layout.intercept is not None:
        at_means = (layout.means - layout.shifts)[None] / effect

    def ridge(widths: Array) -> GaussianForm:
        form, twin_widths = GaussianForm.diagonal(single * scales / widths, centre), widths[twins]
        log_constant = form.log_constant + log_determinant - np.log(twin_widths).sum() - len(twins) * LOG_2PI / 2
        form = replace(form, rows=rows / twin_widths[:, None], rank=form.rank + len(twins), log_constant=log_constant)
        return form.with_rows(at_means, np.eye(layout.p)[~slopes])

    widths, point = np.ones(layout.p), centre
    for turn in range(MAX_TURNS):
        point = pilot.fit(ridge(widths), point, from_afar=turn == 0)[0]
        scores = single * scales * point
        scores[twins] = rows @ point
        last, widths = widths, np.maximum(np.abs(scores), 1)
        if np.all(np.abs(widths / last - 1) < SETTLED):
            break
    return ridge(widths), point


def _twin_components(gram: Information, layout: Layout) -> tuple[Indices, Array]:
    """The few columns that all but equal another, and their principal components as rows.

    Those that come from the coding are scaled to a variance of 1, like a column. Where many columns have twins, as in
    a spectrum, they are measurements, and none is returned.
    """
    means = gram.column_sums / gram.total * (layout.intercept is not None)
    cov = gram.matrix / gram.total - np.outer(means, means)
    varying = np.flatnonzero(np.diagonal(cov) > ROUNDED_VARIANCE * means**2)
    sds = np.sqrt(cov[varying, varying])
    correlations = cov[np.ix_(varying, varying)] / sds / sds[:, None]
    unshared = 1 - correlations**2
    has_twin = ((unshared > ROUNDED_VARIANCE) & (unshared < CODED_VARIANCE)).any(axis=0)
    has_twin &= has_twin.sum() <= MOST_TWINS
    variances, axes = np.linalg.eigh(correlations[np.ix_(has_twin, has_twin)])
    coded = (variances > ROUNDED_VARIANCE) & (variances < CODED_VARIANCE)
    return varying[has_twin], (axes * np.sqrt(np.where(coded, variances, 1))).T


def aliased_ridge(recoded: RecodedColumns, layout: Layout, effect: float) -> Array | float:
    """A precision along only the directions in which exactly collinear columns cancel.

    It changes no fitted value, and shares an effect equally among columns that are copies of each other.
    """
    if not recoded.aliased.any():
        return 0.0
    standardised = _standardised(recoded, layout, _shared_scales(layout, recoded.aliased) / effect)
    rows = np.linalg.qr(standardised[recoded.aliased].T)[0].T @ standardised.T
    return rows.T @ rows


def separated_ridge(
    recoded: RecodedColumns, layout: Layout, effect: float, fitted: Array, posterior: Array, prior: Array
) -> Array:
    """A precision for many columns that separate binary outcomes, and so leave the size of every effect free.

    `fitted` is the mode less the prior's mean, under the precisions `prior` and `posterior`. Along each principal
    component of the standardised columns, the ridge yields if that fit shows an effect, and leaves that prior as it was
    if the component comes from the coding.
    """
    kept, result = np.flatnonzero(~recoded.aliased), np.zeros_like(prior)
    seen, sd = np.ix_(kept, kept), SEPARATED_SLOPE * effect
    is_dummy = np.isclose(layout.sizes**2, layout.means, rtol=1e-9, atol=0)
    standardised = _standardised(recoded, layout, np.where(is_dummy, DUMMY_SPREAD, _spreads(layout)))[kept]
    # Each component is scaled to a mean square of 1 on the linear predictor, so `lengths` are one over their variances.
    gram = recoded.gram.matrix[seen] / recoded.gram.total
    lengths, components = eigh(standardised @ standardised.T, gram)
    scores = components.T @ gram
    effects, variances = scores @ fitted[kept], np.sum(scores @ inverse(jittered(posterior))[seen] * scores, axis=1)
    precisions = np.maximum(lengths, 0) / sd**2
    clear = effects**2 > CLEAR_EFFECT**2 * variances
    precisions[clear] = np.minimum(precisions[clear], 1 / effects[clear] ** 2)
    coded = lengths > 1 / CODED_VARIANCE
    precisions[coded] = np.sum(components * (prior[seen] @ components), axis=0)[coded]
    result[seen] = scores.T * precisions @ scores
    return result


def _standardised(recoded: RecodedColumns, layout: Layout, scales: Array) -> Array:
    """The scaled slopes that each recoded coefficient stands for, as a row."""
    return recoded.shear.apply(np.eye(layout.p)) * scales * (np.arange(layout.p) != layout.intercept)


def _shared_scales(layout: Layout, sharing: Mask) -> Array:
    """Slopes with sds of one over these, in as many directions as are `sharing`, add up to an effect of sd 1.

    A column of zeros, such as an empty cell's, is taken as a dummy whose slope is a whole effect.
    """
    count = max(int(np.count_nonzero(sharing & (layout.sizes > 0))), 1)
    return np.where(layout.sizes > 0, _spreads(layout) * math.sqrt(count), 1)


def _spreads(layout: Layout) -> Array:
    """A constant column has only its size."""
    return np.where(layout.spreads > 1e-7 * np.abs(layout.means - layout.shifts), layout.spreads, layout.sizes)
