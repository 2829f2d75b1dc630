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

from fastlap._core.newton import maximise
from fastlap._core.target import Penalised, Target
from fastlap._linalg import LOG_2PI, inverse, solve_definite
from fastlap._repeats import weighted_sum
from fastlap._types import Array
from fastlap.bases import Basis
from fastlap.families import Family, Guess, Response
from fastlap.models.glm.approach import approach
from fastlap.models.glm.layout import Layout
from fastlap.models.glm.recoding import Recoded
from fastlap.models.glm.rows import Information, PseudoLaw, Rows
from fastlap.models.glm.shards import Shards
from fastlap.models.scales import Shear
from fastlap.priors import Prior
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
CLEAR_GAIN = 1.0  # in log-likelihood
# Each prior keeps this share of the last, so that it stays proper along a column whose rows' weights all underflow.
CARRIED_OVER = 1e-6
# A precision is definite beyond rounding once its diagonal has grown by this share.
JITTER = 1e-13
# The turns end when one has changed the posterior's precision by less than this share, in every direction.
SETTLED = 0.1
MAX_TURNS = 12
# With fewer spare observations than this for each coefficient, a new row's variance under least squares is over ten
# times the noise's, and the ridge predicts far better. A few coefficients need no spare ones, as in a small table.
LEAST_SPARE, FEW_COEFFICIENTS = 0.1, 20
MAX_NEWTON_STEPS = 60  # separated data take about 30 under the first prior
AT_MODE = 1e-9  # a squared distance in sds, from which one Newton step is as good as several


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


class Pilot:
    """The likelihood of the coefficients at a rough, fixed dispersion, which is all that placing the prior needs.

    `summary` has the likelihood of the `rows`, perhaps in fewer of them.
    """

    def __init__(self, rows: Rows | Shards, summary: Rows | Shards, family: Family, guess: Guess, threads: int) -> None:
        self._rows, self._summary, self._family, self._threads = rows, summary, family, threads
        self._log_dispersion = math.log(family.rough_dispersion(guess))
        self.level, self.sd, self.binary = guess.level, LARGE_EFFECT * guess.unit, family.takes_trials

    def fit(self, prior: GaussianForm, start: Array, from_afar: bool) -> tuple[Array, Information]:
        """The mode under this prior, or as near as Newton's method gets, and the likelihood's information there."""
        compiled = prior.compile()

        def target(every: int) -> Target:
            return Penalised(self._likelihood(every), compiled)

        point = approach(target, start, self._summary.n, self._family.log_concave) if from_afar else start
        if point is not start:
            information = self._information(point)
            step, gradient = newton_step(point, information, prior)
            if step @ gradient < AT_MODE:
                return point, information
        point = maximise(target(1), point, max_iterations=MAX_NEWTON_STEPS).point
        return point, self._information(point)

    def released(self, point: Array, information: Information) -> tuple[Array, Information]:
        """A fit that the first prior has held back, or a clearly better one if there is one without it.

        Separated data gain nothing by that. But a far outlier makes up nearly all of X'X, so that even the first prior
        can hold its column's slope at zero.
        """
        likelihood = self._likelihood()
        free = maximise(likelihood, point, max_iterations=MAX_NEWTON_STEPS)
        if free.value > likelihood(point, 0)[0] + CLEAR_GAIN:
            return free.point, self._information(free.point)
        return point, information

    def pseudo_observations(self, point: Array, cov: Array, law: PseudoLaw) -> Array:
        """Their precision, where they are shared by the leverages that this covariance gives."""
        return self._rows.pseudo_observations(self._family, self._log_dispersion, point, cov, law, self._threads)

    def _likelihood(self, every: int = 1) -> Target:
        return self._summary.likelihood(self._family, self._log_dispersion, self._threads, every)

    def _information(self, point: Array) -> Information:
        return self._summary.information(self._family, self._log_dispersion, point, self._threads)


def is_wide(family: Family, response: Response, layout: Layout) -> bool:
    """Whether the coefficients outnumber the observations, or all but do."""
    p, rows = np.count_nonzero(layout.sizes), weighted_sum(response.weights, response.trials)
    return rows < p or family.sample_size(response) < p + LEAST_SPARE * (p - FEW_COEFFICIENTS)


def leverage_prior(pilot: Pilot, recoded: Recoded, layout: Layout, centre: Array, shear: Shear) -> DefaultPrior:
    """`centre` is the intercept-only fit, and `shear` takes the recoded coefficients to the user's."""
    copies = min(max(np.count_nonzero(~recoded.aliased) / INFLATION_FROM, 1), 2) if pilot.binary else 1
    law = PseudoLaw(pilot.level, pilot.sd / math.sqrt(copies), MOST_SDS)
    free = _aliased_precision(recoded, layout, pilot.sd)
    precision, point = FIRST_PRECISION / pilot.sd**2 * recoded.gram.matrix, centre
    prior = _normal(precision + free, centre)
    for turn in range(MAX_TURNS):
        point, information = pilot.fit(prior, point, from_afar=turn == 0)
        if turn == 0 and not _is_within(precision, HOLDS_BACK * (information.matrix + free)):
            point, information = pilot.released(point, information)
        last, data = precision, information.matrix + free
        cov = inverse(_definite(data + CARRIED_OVER * last))
        precision = pilot.pseudo_observations(point, cov, law) + CARRIED_OVER * last
        prior = _normal(precision + free, centre)
        if _is_within(precision - last, SETTLED * _definite(data + precision)):
            break
    description = (
        f"normal, scaled to the data and worth one vague observation (sd {law.least_sd:.3g} on the linear predictor) for "
        "each coefficient"
    )
    if recoded.aliased.any():
        description += f". The columns are collinear, and leave {recoded.aliased.sum()} of their combinations to it"
    return DefaultPrior(prior, point + newton_step(point, information, prior)[0], shear, description)


def ridge_prior(pilot: Pilot, layout: Layout, centre: Array, shear: Shear) -> DefaultPrior:
    """The slopes together give the linear predictor the sd of a large effect. One that is fitted as larger gets its size as its sd."""
    slopes = np.arange(layout.p) != layout.intercept
    least = pilot.sd / _column_scales(layout, slopes)
    at_means = np.empty((0, layout.p))
    if layout.intercept is not None:
        at_means = (layout.means - layout.shifts)[None] / pilot.sd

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
        "normal, scaled to the data. There are too few observations for the coefficients, so it is a ridge that gives the "
        f"linear predictor an sd of {pilot.sd:.3g}"
    )
    return DefaultPrior(ridge(sds), point, shear, description)


def newton_step(point: Array, information: Information, prior: GaussianForm) -> tuple[Array, Array]:
    """Towards the posterior's mode, with the gradient that it follows."""
    gradient = information.score - prior.precision @ (point - prior.mean)
    return solve_definite(_definite(information.matrix + prior.precision), gradient), gradient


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


def _column_scales(layout: Layout, sharing: Array) -> Array:
    """Slopes with sds of one over these, in as many directions as are `sharing`, add up to an effect of sd 1.

    A column of zeros, such as an empty cell's, is taken as a dummy whose slope is a whole effect.
    """
    varies = layout.spreads > 1e-7 * np.abs(layout.means - layout.shifts)
    count = max(np.count_nonzero(sharing & (layout.sizes > 0)), 1)
    return np.where(layout.sizes > 0, np.where(varies, layout.spreads, layout.sizes) * math.sqrt(count), 1)


def _normal(precision: Array, mean: Array) -> GaussianForm:
    root = np.linalg.cholesky(_definite(precision)).T
    log_constant = float(np.log(root.diagonal()).sum()) - len(mean) * LOG_2PI / 2
    return GaussianForm.dense(root, mean, log_constant)


def _definite(precision: Array) -> Array:
    result = precision.copy()
    result.ravel()[:: len(result) + 1] *= 1 + JITTER
    return result


def _is_within(change: Array, limit: Array) -> bool:
    """Whether |v' change v| < v' limit v for every v."""
    return not (lapack.dpotrf(limit - change)[1] or lapack.dpotrf(limit + change)[1])
