"""The coding of the columns under a given prior, in which the posterior's precision keeps its digits.

That precision is X'WX plus the prior's. So the columns are recoded as under the default prior, but with the root of
the prior's precision as some more rows: a prior that holds a combination firmly makes it needless to recode it.
"""

import math

import numpy as np

from fastlap._util.linalg import is_positive_definite
from fastlap._util.types import Array
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, NullFit
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.design import Design
from fastlap.regression.data.least_squares import LeastSquares
from fastlap.regression.data.reading import RegressionData
from fastlap.regression.default_prior.recoding import recode
from fastlap.regression.model.prior import CoefficientPrior

# A prior with this share of each column's information leaves the sum eight digits, however collinear the columns are.
# An ordinary prior on ordinary units has that, and then the rows are not read.
AMPLE_SHARE = 1e-8


def design_under(
    prior: CoefficientPrior, data: RegressionData, family: Family, null_fit: NullFit, threads: int
) -> Design:
    """The design for a given `prior`, which is still on the columns as they are stored."""
    rows, shear = _recoded(prior, data, family, null_fit, threads)
    return Design.of(rows, shear, family, data.layout, null_fit, threads)


def _recoded(
    prior: CoefficientPrior, data: RegressionData, family: Family, null_fit: NullFit, threads: int
) -> tuple[AnyRows, Shear]:
    rows, layout, response = data.rows, data.layout, data.rows.response
    observations = max(family.sample_size(response), data.n)
    noise = null_fit.unit * math.sqrt(data.n / observations)  # about the sd of what a row says of its linear predictor
    if family.least_squares and family.dispersion:
        noise = family.dispersion
    elif family.least_squares and rows.n > layout.p:  # precise data can outweigh any prior, so the residuals must say
        alone = recode(rows, family, layout, threads)
        if not alone.shear.moves:
            return rows, Shear()
        fit = LeastSquares.of(alone.rows, family, layout.intercept_only(null_fit.level), threads)
        noise = noise if fit.is_exact else math.sqrt(fit.unexplained / data.n)

    if _is_ample(prior, data.n * np.square(layout.sizes / noise)):
        return rows, Shear()
    counted = float(np.sum(response.weights * response.trials)) / data.n  # a row's observations, as X'X has them
    recoded = recode(rows, family, layout, threads, prior.internal_root() * (noise * math.sqrt(counted)))
    return (recoded.rows, recoded.shear) if recoded.shear.moves else (rows, Shear())


def _is_ample(prior: CoefficientPrior, information: Array) -> bool:
    """Whether the prior's precision is above `AMPLE_SHARE` of this diagonal."""
    form = prior.form
    if not form.proper:
        return False
    if isinstance(form, GaussianForm) and not form.order and not len(form.rows):
        return bool((form.scales**2 > AMPLE_SHARE * information).all())
    return is_positive_definite(form.compile().precision(form.mean) - np.diag(AMPLE_SHARE * information))
