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

The constants here and there are choices of a prior, and change the posterior. docs/methods/regression.md gives the
coverage that they lead to, and the study to run again after a change.
"""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._util.linalg import jittered
from fastlap._util.repeats import weighted_sum
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, NullFit, Response
from fastlap.priors import Hyper, Prior
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.priors.parameters import require_size
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.design import Design
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import Information, PseudoObservations
from fastlap.regression.default_prior.joint_pilot import pilot_for
from fastlap.regression.default_prior.pilot import MAX_TURNS, SETTLED, Pilot
from fastlap.regression.default_prior.recoding import RecodedColumns, recode
from fastlap.regression.default_prior.ridges import aliased_ridge, separated_ridge, wide_ridge
from fastlap.regression.dispersion_range import SUPPORTED
from fastlap.regression.linalg import jittered_factor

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
HYPER_VALUES = 8  # tried for a Hyper that sets the coefficients' scale: steps of 2 over a range of 100
SPARE_OBSERVATIONS = 2  # columns that leave at most this many can fit any data, or all but
FEW_COEFFICIENTS = 20  # so few predict no better by a ridge, even then
# Binary outcomes are all but separated if maximum likelihood leaves less information than this for each coefficient.
# A row gives at most 1/4 on the logit scale, so it is that of two rows near the boundary.
SEPARATED_INFORMATION = 0.5
# A rare outcome meets that test too, so the information must also be below this share of the intercept-only fit's.
SEPARATED_SHARE = 0.25
# Then the rows that have leverage are those of the widest margins too, so their pseudo-observations keep only this
# weight. It makes their sds four times as wide, and leaves the shrinking to the ridge.
SEPARATED_WEIGHT = 1 / 16


class DefaultPrior(Prior):
    """The default prior of one GLM, whose columns have this `rank`.

    It is `internal` on that model's internal scale, where the posterior has its mode near `start`. The `shear` takes
    that scale to the coefficients as they are named. If the family's unknown `parameters` were fitted too, they follow.
    The `information` is the likelihood's near the start, at rough parameters, if a later fit will need it.
    """

    def __init__(
        self,
        internal: GaussianForm,
        start: Array,
        shear: Shear,
        rank: int,
        description: str,
        parameters: ArrayLike = (),
        information: Array | None = None,
    ) -> None:
        self.information = information
        self.parameters = np.asarray(parameters)
        self.internal = internal
        self.start = start
        self.rank = rank
        self._shear = shear
        self._description = description

    def form(self, names: list[str], basis: Basis | None = None) -> GaussianForm:
        """The same prior on the coefficients as they are named, for another model of the same columns."""
        form = self.internal
        require_size(names, mean=form.mean)
        return GaussianForm.dense(self._shear.of_rows(form.root()), self._shear.apply(form.mean), form.log_constant)

    def widened(self, factor: float) -> "DefaultPrior":
        """The same prior with each sd so many times as large."""
        form, prior = self.internal, copy.copy(self)
        log_constant = form.log_constant - form.rank * math.log(factor)
        prior.internal = replace(form, scales=form.scales / factor, rows=form.rows / factor, log_constant=log_constant)
        prior._description = f"{self._description}; made {factor:g} times as wide"
        return prior

    def __repr__(self) -> str:
        return self._description


class Placement(NamedTuple):
    """A default prior, with what placing it has changed."""

    prior: DefaultPrior
    design: Design  # on whose coefficients it is, which is recoded if its columns are nearly collinear
    null_fit: NullFit  # which is made again if the columns turn out to span a constant


def place_default_prior(rows: AnyRows, family: Family, layout: Layout, null_fit: NullFit, threads: int) -> Placement:
    """Find the default prior of these rows, as they were stored."""
    if family.hyper and family.dispersion_sets_scale:
        return _at_least_supported(rows, family, family.hyper, layout, threads)
    recoded = recode(rows, family, layout, threads)
    if _is_wide(family, rows.response, layout, recoded.rank):
        return _by_wide_ridge(rows, family, layout, null_fit, recoded.rank, threads)

    centre = layout.intercept_only(null_fit.level)
    constant = recoded.constant_coefficients() if layout.intercept is None else None
    if constant is not None:  # as in y ~ 0 + group
        null_fit = family.null_fit(rows.response, has_intercept=True)
        centre = null_fit.level * constant
    design = Design.of(recoded.rows, recoded.shear, family, layout, null_fit, threads)
    pilot = pilot_for(design, family, null_fit, recoded.gram, threads)
    return Placement(_by_leverage(pilot, recoded, layout, centre, family, null_fit), design, null_fit)


def _at_least_supported(rows: AnyRows, family: Family, hyper: Hyper, layout: Layout, threads: int) -> Placement:
    """Place it at the least value of the family's Hyper that the data support.

    One prior must serve every value, and the coefficients grow without limit as, say, a robit's df falls.
    """
    placements, log_likelihoods = [], []
    for value in np.geomspace(hyper.low, hyper.high, HYPER_VALUES).tolist():
        fixed = family.with_dispersion(value)
        null_fit = fixed.null_fit(rows.response, has_intercept=layout.intercept is not None)
        placed = place_default_prior(rows, fixed, layout, null_fit, threads)
        likelihood = placed.design.summary.likelihood(fixed, fixed.known_parameters, threads)
        placements.append(placed)
        log_likelihoods.append(likelihood(placed.prior.start, 0)[0])
    supported = np.array(log_likelihoods) >= np.nanmax(log_likelihoods) - SUPPORTED
    return placements[int(np.argmax(supported))]


def _is_wide(family: Family, response: Response, layout: Layout, rank: int) -> bool:
    """Whether the columns can fit any data. A saturated table of large counts does not need a ridge for that."""
    redundant = np.count_nonzero(layout.sizes) > rank
    observations = weighted_sum(response.weights, response.trials) if redundant else family.sample_size(response)
    return rank > FEW_COEFFICIENTS and observations <= rank + SPARE_OBSERVATIONS


def _by_wide_ridge(
    rows: AnyRows, family: Family, layout: Layout, null_fit: NullFit, rank: int, threads: int
) -> Placement:
    design = Design.of(rows, Shear(), family, layout, null_fit, threads)
    pilot, effect = Pilot(design, family, null_fit, threads), LARGE_EFFECT * null_fit.unit
    form, start = wide_ridge(pilot, rows.gram(family, threads), layout, layout.intercept_only(null_fit.level), effect)
    description = (
        "normal, scaled to the data. There are too few observations for the coefficients, so it is a ridge that "
        f"gives the linear predictor an sd of {effect:.3g}"
    )
    return Placement(DefaultPrior(form, start, layout.shear, rank, description), design, null_fit)


def _by_leverage(
    pilot: Pilot, recoded: RecodedColumns, layout: Layout, centre: Array, family: Family, null_fit: NullFit
) -> DefaultPrior:
    """The prior of the pseudo-observations, with any ridge that it needs. `centre` is the intercept-only fit."""
    effect = LARGE_EFFECT * null_fit.unit
    inflated = family.separable and recoded.rank > INFLATION_FROM
    copies = min(recoded.rank / INFLATION_FROM, 2) if inflated else 1
    pseudo = PseudoObservations(null_fit.level, effect / math.sqrt(copies), MOST_SDS)
    aliased = aliased_ridge(recoded, layout, effect)

    # The first fit is maximum likelihood, if that exists.
    precision = FIRST_PRECISION / effect**2 * recoded.gram.matrix
    point, information = pilot.first_fit(_normal(precision + aliased, centre), centre, recoded.gram)
    if not cholesky_of(HOLDS_BACK * (information.matrix + aliased) - precision):
        point, information = pilot.without_prior_if_better(point, information)
    separated = inflated and _is_separated(pilot, information, centre, null_fit.unit, recoded.rank)

    # Then the prior and the fit take turns.
    for _ in range(MAX_TURNS):
        last = precision
        known = information.matrix + aliased
        cov = jittered_factor(known + CARRIED_OVER * last).inverse()
        precision = pilot.pseudo_precision(point, cov, pseudo) + CARRIED_OVER * last
        prior = _normal(precision + aliased, centre)
        if _is_within(precision - last, SETTLED * jittered(known + precision)):
            break
        point, information = pilot.fit(prior, point, information.matrix)

    if separated:
        posterior = information.matrix + precision + aliased
        ridge = separated_ridge(recoded, layout, effect, point - centre, posterior, precision)
        prior = _normal(SEPARATED_WEIGHT * precision + ridge + aliased, centre)
        point, information = pilot.fit(prior, point, information.matrix)
    start = pilot.updated_mode(prior, point, information)
    description = _describe(pseudo.least_sd, separated, layout.p - recoded.rank)
    shear, needed = recoded.shear.followed_by(layout.shear), information.matrix if family.infers_dispersion else None
    return DefaultPrior(prior, start, shear, recoded.rank, description, pilot.fitted_parameters, needed)


def _is_separated(pilot: Pilot, information: Information, centre: Array, unit: float, rank: int) -> bool:
    """Whether the columns all but separate the outcomes, by the `information` at the maximum likelihood estimate."""
    scarce = information.total * unit**2 < SEPARATED_INFORMATION * rank
    return scarce and information.total < SEPARATED_SHARE * pilot.null_information(centre).total


def _describe(sd: float, separated: bool, free_combinations: int) -> str:
    if separated:
        description = "normal, scaled to the data. The columns all but separate the outcomes, so it is mostly a ridge"
    else:
        description = (
            f"normal, scaled to the data and worth one vague observation (sd {sd:.3g} on the linear predictor) "
            "for each coefficient"
        )
    if free_combinations:
        description += f". The columns are collinear, and leave {free_combinations} of their combinations to it"
    return description


def _normal(precision: Array, mean: Array) -> GaussianForm:
    """A proper normal prior. Its form holds a root of the precision, and not of the covariance as a Precision does."""
    factor = jittered_factor(precision)
    return GaussianForm.from_precision(jittered(precision), factor.root(), factor.log_determinant, mean)


def _is_within(change: Array, limit: Array) -> bool:
    """Whether |v' change v| < v' limit v for every v."""
    return bool(cholesky_of(limit - change) and cholesky_of(limit + change))
