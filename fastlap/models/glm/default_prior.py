"""The prior of a GLM that is given none: a normal one, worth one vague observation for each coefficient.

Each of these pseudo-observations says that the linear predictor of some row is near that of the intercept-only fit.
They are shared among the rows by their leverages h at the fit, which sum to the number of coefficients, as in Firth's
correction. So the precision is sum h x x' / sd^2, and no shift or recoding of the columns changes it. A row's sd is
that of a large effect, and grows if the row is fitted far from the intercept-only fit, so that the prior yields to an
effect of any size.

The fit and the prior depend on each other. They are found in turns, from a prior so wide that the first fit is maximum
likelihood if that exists. Where the data are plentiful one turn is enough.

With about as many coefficients as observations, or more, only the choice of columns can say which of the perfect fits
to prefer. The prior is then a ridge on the standardised columns.
"""

import math

import numpy as np
from scipy.linalg import lapack

from fastlap._linalg import LOG_2PI, inverse, jittered
from fastlap._repeats import weighted_sum
from fastlap._types import Array, Mask
from fastlap.bases import Basis
from fastlap.families import Family, Guess, Response
from fastlap.models.glm.design import Design
from fastlap.models.glm.dispersion import SUPPORTED
from fastlap.models.glm.layout import Layout
from fastlap.models.glm.pilot import Pilot
from fastlap.models.glm.recoding import Recoded, recode
from fastlap.models.glm.rows import PseudoLaw, Rows
from fastlap.models.glm.shards import Shards
from fastlap.models.scales import Shear
from fastlap.priors import Hyper, Prior
from fastlap.priors.base import require_size
from fastlap.priors.gaussian import GaussianForm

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
# The turns end when one has changed the posterior's precision by less than this share, in every direction.
SETTLED = 0.1
MAX_TURNS = 12
DF_VALUES = 8  # tried for a robit's Hyper: steps of 2 over a range of 100
# With fewer spare observations than this for each coefficient, a new row's variance under least squares is over ten
# times the noise's, and the ridge predicts far better. A few coefficients need no spare ones, as in a small table.
LEAST_SPARE, FEW_COEFFICIENTS = 0.1, 20


class DefaultPrior(Prior):
    """The default prior of one GLM. It is `internal` on that model's internal scale, and has its mode near `start`."""

    def __init__(self, internal: GaussianForm, start: Array, shear: Shear, description: str) -> None:
        self.internal, self.start, self._shear, self._description = internal, start, shear, description

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        """The same prior on the coefficients as they are named, for another model of the same columns."""
        form = self.internal
        require_size(names, mean=form.mean)
        return GaussianForm.dense(self._shear.of_rows(form.root()), self._shear.apply(form.mean), form.log_constant)

    def __repr__(self) -> str:
        return self._description


def place_default_prior(
    given: Rows | Shards, family: Family, layout: Layout, guess: Guess, threads: int
) -> tuple[DefaultPrior, Design, Guess]:
    """With the design on whose coefficients it is, which is recoded if its columns are nearly collinear, and the guess,
    which is made again if they turn out to span a constant.
    """
    if family.hyper and family.dispersion_sets_scale:
        return _at_heaviest_tails(given, family, family.hyper, layout, threads)
    centre = layout.intercept_only(guess.level)
    if is_wide(family, given.response, layout):
        design = Design.of(given, Shear(), family, layout, guess, threads)
        return _ridge(Pilot(design, family, guess, threads), layout, centre, LARGE_EFFECT * guess.unit), design, guess
    recoded = recode(given, family, layout, threads)
    if layout.intercept is None and (constant := recoded.constant()) is not None:  # as in y ~ 0 + group
        guess = family.guess(given.response, centred=True)
        centre = guess.level * constant
    design = Design.of(recoded.rows, recoded.shear, family, layout, guess, threads)
    copies = min(max(int(np.count_nonzero(~recoded.aliased)) / INFLATION_FROM, 1), 2) if family.takes_trials else 1
    law = PseudoLaw(guess.level, LARGE_EFFECT * guess.unit / math.sqrt(copies), MOST_SDS)
    return _by_leverage(Pilot(design, family, guess, threads), recoded, layout, centre, law), design, guess


def _at_heaviest_tails(
    given: Rows | Shards, family: Family, df: Hyper, layout: Layout, threads: int
) -> tuple[DefaultPrior, Design, Guess]:
    """Coefficients grow without limit as a robit's df falls, and one prior must serve every df. So it is placed at the
    least that the data support.
    """
    placed, fits = [], []
    for value in np.geomspace(df.low, df.high, DF_VALUES).tolist():
        fixed = family.at(value)
        guess = fixed.guess(given.response, centred=layout.intercept is not None)
        prior, design, guess = place_default_prior(given, fixed, layout, guess, threads)
        placed.append((prior, design, guess))
        fits.append(design.summary.likelihood(fixed, math.log(value), threads)(prior.start, 0)[0])
    return placed[int(np.argmax(np.array(fits) >= np.nanmax(fits) - SUPPORTED))]


def is_wide(family: Family, response: Response, layout: Layout) -> bool:
    """Whether the coefficients outnumber the observations, or all but do."""
    p, rows = int(np.count_nonzero(layout.sizes)), weighted_sum(response.weights, response.trials)
    return rows < p or family.sample_size(response) < p + LEAST_SPARE * (p - FEW_COEFFICIENTS)


def _by_leverage(pilot: Pilot, recoded: Recoded, layout: Layout, centre: Array, law: PseudoLaw) -> DefaultPrior:
    """`centre` is the intercept-only fit."""
    free = _aliased_precision(recoded, layout, law.least_sd)
    precision, point = FIRST_PRECISION / law.least_sd**2 * recoded.gram.matrix, centre
    prior = _normal(precision + free, centre)
    for turn in range(MAX_TURNS):
        point, information = pilot.fit(prior, point, from_afar=turn == 0)
        if turn == 0 and not _is_within(precision, HOLDS_BACK * (information.matrix + free)):
            point, information = pilot.released(point, information)
        last, data = precision, information.matrix + free
        cov = inverse(jittered(data + CARRIED_OVER * last))
        precision = pilot.pseudo_observations(point, cov, law) + CARRIED_OVER * last
        prior = _normal(precision + free, centre)
        if _is_within(precision - last, SETTLED * jittered(data + precision)):
            break
    description = (
        f"normal, scaled to the data and worth one vague observation (sd {law.least_sd:.3g} on the linear predictor) "
        "for each coefficient"
    )
    if recoded.aliased.any():
        description += f". The columns are collinear, and leave {recoded.aliased.sum()} of their combinations to it"
    start = pilot.refitted(prior, point, information)
    return DefaultPrior(prior, start, recoded.shear.followed_by(layout.shear), description)


def _ridge(pilot: Pilot, layout: Layout, centre: Array, effect: float) -> DefaultPrior:
    """The slopes share one large effect equally. Any that is fitted as larger than its share gets its own size as its
    sd, so that a few strong effects come through.
    """
    slopes = np.arange(layout.p) != layout.intercept
    least = effect / _column_scales(layout, slopes)
    at_means = np.empty((0, layout.p))
    if layout.intercept is not None:
        at_means = (layout.means - layout.shifts)[None] / effect

    def ridge(sds: Array) -> GaussianForm:
        form = GaussianForm.diagonal(slopes / sds, centre)
        return form.with_rows(at_means, np.eye(layout.p)[~slopes])

    sds, point = least, centre
    for turn in range(MAX_TURNS):
        point = pilot.fit(ridge(sds), point, from_afar=turn == 0)[0]
        last, sds = sds, np.maximum(least, np.abs(point) * slopes)
        if np.all(np.abs(sds / last - 1) < SETTLED):
            break
    description = (
        "normal, scaled to the data. There are too few observations for the coefficients, so it is a ridge that "
        f"gives the linear predictor an sd of {effect:.3g}"
    )
    return DefaultPrior(ridge(sds), point, layout.shear, description)


def _aliased_precision(recoded: Recoded, layout: Layout, sd: float) -> Array | float:
    """A ridge on the standardised slopes, along only the directions that the data leave free.

    It changes no fitted value, and shares an effect equally among columns that are copies of each other.
    """
    if not recoded.aliased.any():
        return 0.0
    scales = _column_scales(layout, recoded.aliased) * (np.arange(layout.p) != layout.intercept) / sd
    standardised = recoded.shear.apply(np.eye(layout.p)) * scales  # a row for each recoded coefficient
    rows = np.linalg.qr(standardised[recoded.aliased].T)[0].T @ standardised.T
    return rows.T @ rows


def _column_scales(layout: Layout, sharing: Mask) -> Array:
    """Slopes with sds of one over these, in as many directions as are `sharing`, add up to an effect of sd 1.

    A column of zeros, such as an empty cell's, is taken as a dummy whose slope is a whole effect.
    """
    varies = layout.spreads > 1e-7 * np.abs(layout.means - layout.shifts)
    count = max(int(np.count_nonzero(sharing & (layout.sizes > 0))), 1)
    return np.where(layout.sizes > 0, np.where(varies, layout.spreads, layout.sizes) * math.sqrt(count), 1)


def _normal(precision: Array, mean: Array) -> GaussianForm:
    root = np.linalg.cholesky(jittered(precision)).T
    log_constant = float(np.log(root.diagonal()).sum()) - len(mean) * LOG_2PI / 2
    return GaussianForm.dense(root, mean, log_constant)


def _is_within(change: Array, limit: Array) -> bool:
    """Whether |v' change v| < v' limit v for every v."""
    return not (lapack.dpotrf(limit - change)[1] or lapack.dpotrf(limit + change)[1])
