"""Ridges on the standardised columns, which the default prior needs for whatever the data leave free.

Among fits that the data cannot tell apart, only the choice of columns says which to prefer. So these, unlike the
pseudo-observations, depend on how the columns are coded, though not on their units or origins.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Indices, Mask
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import Information
from fastlap.regression.default_prior.pilot import MAX_TURNS, SETTLED, Pilot
from fastlap.regression.default_prior.recoding import RecodedColumns
from fastlap.regression.linalg import jittered_factor, quadratic_forms

# Under separation, a standardised slope's sd as a share of a large effect: 1 for the logit, as in scikit-learn.
SEPARATED_SLOPE = 0.4
# A combination of standardised columns with less variance than this is taken to come from their coding, as where a
# product is not centred. Measurements seldom agree so closely, and the ridge would force its effect to zero.
CODED_VARIANCE = 1e-3
ROUNDED_VARIANCE = 1e-11  # below this it is taken as none, since Newton's method could not resolve it
# Columns that all but equal another are twins. A formula's products make only a few, so more than this are taken for
# measurements, as in a spectrum. It is a judgement.
MOST_TWINS = 12
CLEAR_EFFECT = 2.0  # sds from zero, as at the end of a 95% interval. The ridge yields to such an effect
DUMMY_SPREAD = 0.5  # a balanced dummy's sd. A rare one's own would give it a very wide prior
DUMMY_ROUNDING = 1e-9  # a column of zeros and ones has a mean square that equals its mean, to within this share
# A spread below this share of the mean is that of a constant column. A variance is found as a difference of squares,
# so its root has about half of the digits.
CONSTANT_SPREAD = 1e-7


def wide_ridge(
    pilot: Pilot, gram: Information, layout: Layout, centre: Array, effect: float
) -> tuple[GaussianForm, Array]:
    """The whole prior where the columns can fit any data, and the mode under it.

    The slopes share one large effect equally. Any that is fitted as larger than its share gets its own size as its sd,
    so that a few strong effects come through.
    """
    ridge = _WideRidge(gram, layout, centre, effect)
    widths, point, guess = np.ones(layout.p), centre, None
    for _ in range(MAX_TURNS):
        point, information = pilot.fit(ridge.form(widths), point, guess)
        guess = information.matrix
        last = widths
        widths = np.maximum(np.abs(ridge.scores(point)), 1)
        if np.all(np.abs(widths / last - 1) < SETTLED):
            break
    return ridge.form(widths), point


class _WideRidge:
    """Independent normals on a score for each slope, and on the linear predictor at the columns' means.

    A slope's score is its multiple of its share of the effect. Twins have those of their principal components instead.
    """

    def __init__(self, gram: Information, layout: Layout, centre: Array, effect: float) -> None:
        self._centre = centre
        is_slope = _is_slope(layout)
        scales = _shared_scales(layout, is_slope) / effect
        self._twins, components = _twin_components(gram, layout)
        scaled_components = components * scales[self._twins]
        self._twin_rows = np.zeros((len(self._twins), layout.p))
        self._twin_rows[:, self._twins] = scaled_components
        self._twin_log_determinant = np.linalg.slogdet(scaled_components)[1]
        self._single_scales = np.where(is_slope, scales, 0)
        self._single_scales[self._twins] = 0

        self._intercept_direction = np.eye(layout.p)[~is_slope]
        self._at_means = np.empty((0, layout.p))
        if layout.intercept is not None:
            self._at_means = (layout.means - layout.shifts)[None] / effect

    def scores(self, point: Array) -> Array:
        """The score of each slope at this point, and zero for the intercept."""
        scores = self._single_scales * point
        scores[self._twins] = self._twin_rows @ point
        return scores

    def form(self, widths: Array) -> GaussianForm:
        """The prior in which the scores have these sds."""
        singles = GaussianForm.diagonal(self._single_scales / widths, self._centre)
        twin_widths, count = widths[self._twins], len(self._twins)
        log_constant = (
            singles.log_constant + self._twin_log_determinant - np.log(twin_widths).sum() - count * LOG_2PI / 2
        )
        twin_rows = self._twin_rows / twin_widths[:, None]
        slopes = replace(singles, rows=twin_rows, rank=singles.rank + count, log_constant=log_constant)
        return slopes.with_rows(self._at_means, self._intercept_direction)


def _twin_components(gram: Information, layout: Layout) -> tuple[Indices, Array]:
    """The few columns that all but equal another, and their principal components as rows.

    The components that come from the coding are scaled to a variance of 1, like a column.
    """
    means = np.zeros(layout.p) if layout.intercept is None else gram.column_sums / gram.total
    cov = gram.matrix / gram.total - np.outer(means, means)
    varying = np.flatnonzero(np.diagonal(cov) > ROUNDED_VARIANCE * means**2)
    sds = np.sqrt(cov[varying, varying])
    correlations = cov[np.ix_(varying, varying)] / sds / sds[:, None]
    has_twin = _comes_from_coding(1 - correlations**2).any(axis=0)
    if has_twin.sum() > MOST_TWINS:
        has_twin = np.zeros(len(varying), bool)
    variances, axes = np.linalg.eigh(correlations[np.ix_(has_twin, has_twin)])
    return varying[has_twin], (axes * np.sqrt(np.where(_comes_from_coding(variances), variances, 1))).T


def _comes_from_coding(variances: Array) -> Mask:
    return (variances > ROUNDED_VARIANCE) & (variances < CODED_VARIANCE)


def aliased_ridge(recoded: RecodedColumns, layout: Layout, effect: float) -> Array | float:
    """A precision along only the directions in which exactly collinear columns cancel, or zero if there are none.

    It changes no fitted value, and shares an effect equally among columns that are copies of each other.
    """
    if not recoded.aliased.any():
        return 0.0
    standardised = _standardised(recoded, layout, _shared_scales(layout, recoded.aliased) / effect)
    free_directions, _ = np.linalg.qr(standardised[recoded.aliased].T)
    root = free_directions.T @ standardised.T
    return root.T @ root


def separated_ridge(
    recoded: RecodedColumns, layout: Layout, effect: float, fitted: Array, posterior: Array, prior: Array
) -> Array:
    """A precision for many columns that separate binary outcomes, and so leave the size of every effect free.

    `fitted` is the mode less the prior's mean, under the precisions `prior` and `posterior`. Along each principal
    component of the standardised columns, the ridge yields if that fit shows an effect, and leaves that prior as it was
    if the component comes from the coding.
    """
    kept = np.flatnonzero(~recoded.aliased)
    block = np.ix_(kept, kept)
    is_dummy = np.isclose(layout.sizes**2, layout.means, rtol=DUMMY_ROUNDING, atol=0)
    standardised = _standardised(recoded, layout, np.where(is_dummy, DUMMY_SPREAD, _spreads(layout)))[kept]
    # Each component is a column of coefficients that gives the linear predictor a mean square of 1. So its squared
    # length as standardised slopes is one over its variance among the standardised columns.
    gram = recoded.gram.matrix[block] / recoded.gram.total
    squared_lengths, components = eigh(standardised @ standardised.T, gram)
    projections = components.T @ gram  # which take coefficients to the amount of each component

    precisions = np.maximum(squared_lengths, 0) / (SEPARATED_SLOPE * effect) ** 2
    effects = projections @ fitted[kept]
    variances = quadratic_forms(projections, jittered_factor(posterior).inverse()[block])
    clear = effects**2 > CLEAR_EFFECT**2 * variances
    precisions[clear] = np.minimum(precisions[clear], 1 / effects[clear] ** 2)
    coded = squared_lengths > 1 / CODED_VARIANCE
    precisions[coded] = quadratic_forms(components.T, prior[block])[coded]

    result = np.zeros_like(prior)
    result[block] = projections.T * precisions @ projections
    return result


def _is_slope(layout: Layout) -> Mask:
    return np.arange(layout.p) != layout.intercept


def _standardised(recoded: RecodedColumns, layout: Layout, scales: Array) -> Array:
    """The scaled slopes that each recoded coefficient stands for, as a row."""
    return recoded.shear.apply(np.eye(layout.p)) * np.where(_is_slope(layout), scales, 0)


def _shared_scales(layout: Layout, sharing: Mask) -> Array:
    """Slopes with sds of one over these, in as many directions as are `sharing`, add up to an effect of sd 1.

    A column of zeros, such as an empty cell's, is taken as a dummy whose slope is a whole effect.
    """
    count = max(int(np.count_nonzero(sharing & (layout.sizes > 0))), 1)
    return np.where(layout.sizes > 0, _spreads(layout) * math.sqrt(count), 1)


def _spreads(layout: Layout) -> Array:
    """Each column's spread, or its size if it is constant."""
    varies = layout.spreads > CONSTANT_SPREAD * np.abs(layout.means - layout.shifts)
    return np.where(varies, layout.spreads, layout.sizes)
