"""The prior of a GLM that is given none: a normal one, worth one vague observation for each coefficient.

Each of these pseudo-observations says that the linear predictor of some row is near that of the intercept-only fit.
They are shared among the rows by their leverages h at the fit, which sum to the number of coefficients, as in Firth's
correction. So the precision is sum h x x' / sd^2, and no shift or recoding of the columns changes it. A row's sd is
that of a large effect, and grows if the row is fitted far from the intercept-only fit, so that the prior yields to an
effect of any size.

The fit and the prior depend on each other. They are found in turns, from a prior so wide that the first fit is maximum
likelihood if that exists. Where the data are plentiful one turn is enough.

What the data leave free needs more than that, and ridges.py has it: exactly collinear columns, as many columns as
observations, and many columns that separate binary outcomes.
"""

import math

import numpy as np
from scipy.linalg import lapack

from fastlap._util.linalg import LOG_2PI, inverse, jittered
from fastlap._util.repeats import weighted_sum
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, NullFit, Response
from fastlap.priors import Hyper, Prior
from fastlap.priors.gaussian import GaussianForm
from fastlap.priors.parameters import require_size
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.design import Design
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import PseudoObservations, Rows
from fastlap.regression.default_prior.pilot import MAX_TURNS, SETTLED, Pilot
from fastlap.regression.default_prior.recoding import RecodedColumns, recode
from fastlap.regression.default_prior.ridges import aliased_ridge, separated_ridge, wide_ridge
from fastlap.regression.model.dispersion_range import SUPPORTED

# The sd of a pseudo-observation, in the family's units. On the logit scale, two of them take a risk of 10% to 94%.
LARGE_EFFECT = 2.5
# Many coefficients come near to separating binary outcomes, which inflates them all. One pseudo-observation each keeps
# the posterior mean at the maximum likelihood estimate, and a second removes that estimate's own bias, which grows with
# their number. The second comes in between this many coefficients and twice as many.
INFLATION_FROM = 8
# A fitted value is at most this many of its pseudo-observation's sds out. Then a coefficient that rests on k events
# moves by at most 0.8 / sqrt(k) standard errors. At 1, separated data keep twice the effect that Firth's method gives.
MOST_SDS = 2
# The first prior's precision, as a share of X'X. It is as wide as it can be and still stop separated data within the
# digits that the Hessian has.
FIRST_PRECISION = 1e-11
HOLDS_BACK = 1e-3  # a share of the data's information, from which the first prior may have decided the fit
# Each prior keeps this share of the last, so that it stays proper along a column whose rows' weights all underflow.
CARRIED_OVER = 1e-6
DF_VALUES = 8  # tried for a robit's Hyper: steps of 2 over a range of 100
# Columns that leave at most this many spare observations can fit any data, and the few predict no better by a ridge.
SPARE_OBSERVATIONS, FEW_COEFFICIENTS = 2, 20
# Binary outcomes are all but separated if maximum likelihood leaves less information than this for each coefficient,
# and less than this share of the intercept-only fit's. A rare outcome meets the first alone.
SEPARATED_INFORMATION, SEPARATED_SHARE = 0.5, 0.25
# Then the rows that have leverage are those of the widest margins too, so their pseudo-observations keep this weight.
SEPARATED_WEIGHT = 1 / 16


class DefaultPrior(Prior):
    """The default prior of one GLM, whose columns have this `rank`.

    It is `internal` on that model's internal scale, where the posterior has its mode near `start`.
    """

    def __init__(self, internal: GaussianForm, start: Array, shear: Shear, rank: int, description: str) -> None:
        self.internal, self.start, self.rank, self._shear, self._description = internal, start, rank, shear, description

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        """The same prior on the coefficients as they are named, for another model of the same columns."""
        form = self.internal
        require_size(names, mean=form.mean)
        return GaussianForm.dense(self._shear.of_rows(form.root()), self._shear.apply(form.mean), form.log_constant)

    def __repr__(self) -> str:
        return self._description


def place_default_prior(
    given: Rows | DaskRows, family: Family, layout: Layout, null_fit: NullFit, threads: int
) -> tuple[DefaultPrior, Design, NullFit]:
    """With the design on whose coefficients it is, which is recoded if its columns are nearly collinear, and the null
    fit, which is made again if they turn out to span a constant.
    """
    if family.hyper and family.dispersion_sets_scale:
        return _at_heaviest_tails(given, family, family.hyper, layout, threads)
    centre, recoded = layout.intercept_only(null_fit.level), recode(given, family, layout, threads)
    if _is_wide(family, given.response, layout, recoded.rank):
        design, effect = Design.of(given, Shear(), family, layout, null_fit, threads), LARGE_EFFECT * null_fit.unit
        form, start = wide_ridge(
            Pilot(design, family, null_fit, threads), given.gram(family, threads), layout, centre, effect
        )
        description = (
            "normal, scaled to the data. There are too few observations for the coefficients, so it is a ridge that "
            f"gives the linear predictor an sd of {effect:.3g}"
        )
        return DefaultPrior(form, start, layout.shear, recoded.rank, description), design, null_fit
    if layout.intercept is None and (constant := recoded.constant()) is not None:  # as in y ~ 0 + group
        null_fit = family.null_fit(given.response, has_intercept=True)
        centre = null_fit.level * constant
    design = Design.of(recoded.rows, recoded.shear, family, layout, null_fit, threads)
    return (
        _by_leverage(Pilot(design, family, null_fit, threads), recoded, layout, centre, family, null_fit),
        design,
        null_fit,
    )


def _at_heaviest_tails(
    given: Rows | DaskRows, family: Family, df: Hyper, layout: Layout, threads: int
) -> tuple[DefaultPrior, Design, NullFit]:
    """Coefficients grow without limit as a robit's df falls, and one prior must serve every df. So it is placed at the
    least that the data support.
    """
    placed, fits = [], []
    for value in np.geomspace(df.low, df.high, DF_VALUES).tolist():
        fixed = family.with_dispersion(value)
        null_fit = fixed.null_fit(given.response, has_intercept=layout.intercept is not None)
        prior, design, null_fit = place_default_prior(given, fixed, layout, null_fit, threads)
        placed.append((prior, design, null_fit))
        fits.append(design.summary.likelihood(fixed, math.log(value), threads)(prior.start, 0)[0])
    return placed[int(np.argmax(np.array(fits) >= np.nanmax(fits) - SUPPORTED))]


def _is_wide(family: Family, response: Response, layout: Layout, rank: int) -> bool:
    """Whether the columns can fit any data. A saturated table of large counts does not need a ridge for that."""
    redundant = np.count_nonzero(layout.sizes) > rank
    observations = weighted_sum(response.weights, response.trials) if redundant else family.sample_size(response)
    return rank > FEW_COEFFICIENTS and observations <= rank + SPARE_OBSERVATIONS


def _by_leverage(
    pilot: Pilot, recoded: RecodedColumns, layout: Layout, centre: Array, family: Family, null_fit: NullFit
) -> DefaultPrior:
    """`centre` is the intercept-only fit."""
    effect, many_binary = LARGE_EFFECT * null_fit.unit, family.separable and recoded.rank > INFLATION_FROM
    copies = min(recoded.rank / INFLATION_FROM, 2) if many_binary else 1
    law, free = (
        PseudoObservations(null_fit.level, effect / math.sqrt(copies), MOST_SDS),
        aliased_ridge(recoded, layout, effect),
    )
    precision = FIRST_PRECISION / effect**2 * recoded.gram.matrix
    point, information = pilot.fit(_normal(precision + free, centre), centre, from_afar=True)
    if not _is_within(precision, HOLDS_BACK * (information.matrix + free)):
        point, information = pilot.released(point, information)
    scarce = many_binary and information.total * null_fit.unit**2 < SEPARATED_INFORMATION * recoded.rank
    separated = scarce and information.total < SEPARATED_SHARE * pilot.information(centre).total

    for _ in range(MAX_TURNS):
        last, data = precision, information.matrix + free
        cov = inverse(jittered(data + CARRIED_OVER * last))
        precision = pilot.pseudo_observations(point, cov, law) + CARRIED_OVER * last
        prior = _normal(precision + free, centre)
        if _is_within(precision - last, SETTLED * jittered(data + precision)):
            break
        point, information = pilot.fit(prior, point, from_afar=False)
    description = (
        f"normal, scaled to the data and worth one vague observation (sd {law.least_sd:.3g} on the linear predictor) "
        "for each coefficient"
    )

    if separated:
        posterior = information.matrix + precision + free
        ridge = separated_ridge(recoded, layout, effect, point - centre, posterior, precision)
        prior = _normal(SEPARATED_WEIGHT * precision + ridge + free, centre)
        point, information = pilot.fit(prior, point, from_afar=False)
        description = "normal, scaled to the data. The columns all but separate the outcomes, so it is mostly a ridge"
    if recoded.rank < layout.p:
        description += f". The columns are collinear, and leave {layout.p - recoded.rank} of their combinations to it"
    start = pilot.refitted(prior, point, information)
    return DefaultPrior(prior, start, recoded.shear.followed_by(layout.shear), recoded.rank, description)


def _normal(precision: Array, mean: Array) -> GaussianForm:
    root = np.linalg.cholesky(jittered(precision)).T
    log_constant = float(np.log(root.diagonal()).sum()) - len(mean) * LOG_2PI / 2
    return GaussianForm.dense(root, mean, log_constant)


def _is_within(change: Array, limit: Array) -> bool:
    """Whether |v' change v| < v' limit v for every v."""
    return not (lapack.dpotrf(limit - change)[1] or lapack.dpotrf(limit + change)[1])
