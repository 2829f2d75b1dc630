"""The immutable parts of a GLM, the posterior that they make, and the steps by which they are first put together."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.regression.likelihood import RegressionPrior
from fastlap._core.targets.target import Penalised, Target
from fastlap._util.types import Array
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.coordinates import Bounds, Coordinates, Shear
from fastlap.engine.model.scaled_prior import plus_prior
from fastlap.families import Family, NullFit
from fastlap.priors import Prior
from fastlap.priors.base import Form, Hyper, Values
from fastlap.priors.by_name import ByName, Marginal
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression import walls
from fastlap.regression.approach import approach, lacks_subsample, precision_like
from fastlap.regression.data.censoring import require_both_sides
from fastlap.regression.data.reading import RegressionData
from fastlap.regression.default_prior.placement import SPARE_OBSERVATIONS, place_default_prior
from fastlap.regression.dispersion_range import largest_supported
from fastlap.regression.model.conditioning import design_under
from fastlap.regression.model.dispersion import Dispersion, dispersion_of
from fastlap.regression.model.likelihood import Likelihood, RowLikelihood, SandwichLikelihood
from fastlap.regression.model.named_priors import GivenPrior, named_priors
from fastlap.regression.model.prior import CoefficientPrior
from fastlap.regression.model.sandwich import require_no_hyper, sandwich

# The rough speed of the product of X with a batch of points. It only guides the choice among methods.
ENTRIES_PER_NANOSECOND = 30
# The default prior, made so many times as wide, leaves the mode at the likelihood's maximum but keeps it finite.
WIDENING = 1e4
MOST_NEWTON_STEPS = 40  # to that mode. Separated data take about 20, and any point on the way would do
# An exact fit would send a precision to infinity. It stops near this multiple of its value without predictors.
MOST_GAIN_IN_PRECISION = 1e14


class Parts(NamedTuple):
    """A variant of a model shares all the parts that it does not replace.

    `near_mode` has coefficients of the rows as they are stored, if putting the parts together has found a good start.
    `whole_start` is a better one still, with the family's parameters, which a variant drops.
    `is_cut_off` says that the posterior is highest on one of the family's walls, and so has no smooth mode.
    """

    data: RegressionData
    null_fit: NullFit
    likelihood: Likelihood
    prior: CoefficientPrior
    near_mode: Array | None = None
    whole_start: Array | None = None
    is_cut_off: bool = False

    @property
    def dispersion(self) -> Dispersion:
        return self.likelihood.dispersion

    @property
    def family(self) -> Family:
        return self.likelihood.dispersion.family

    # The posterior.

    def coordinates(self) -> Coordinates:
        """The coefficients, and then any unknown parameters of the family."""
        layout = self.data.layout
        names = self.data.coefficient_names + self.dispersion.names
        units = np.array([size or 1.0 for size in layout.sizes.tolist()] + [1.0] * len(self.dispersion.names))
        bounds = Bounds.none(len(names))
        if own := self.dispersion.coordinates:
            lows, highs = bounds.lows.copy(), bounds.highs.copy()
            lows[layout.p :], highs[layout.p :] = [one.low for one in own], [one.high for one in own]
            bounds = Bounds(lows, highs)
        shear = self.likelihood.design.recoding.followed_by(layout.shear)
        if self.family.has_cuts:  # the later ones are measured from the first
            later, first = np.arange(layout.p, len(names)), np.array([layout.p - 1])
            shear = shear.followed_by(Shear().after(later, first, np.ones((len(later), 1))))
        return Coordinates(names, shear, bounds, units)

    def traits(self) -> Traits:
        likelihood, gaussian_prior = self.likelihood, self.prior.is_gaussian
        log_concave = likelihood.log_concave and gaussian_prior
        nanoseconds_per_row = self.family.nanoseconds_per_row + self.data.layout.p / ENTRIES_PER_NANOSECOND
        return Traits(
            proper=self.prior.form.proper and likelihood.is_probability,
            known_shape=not self.is_cut_off,
            curved_ridge=len(self.dispersion.coordinates) > 1 and not self.family.has_cuts,
            exact_derivatives=True,
            log_concave=log_concave,
            modes_are_near=gaussian_prior,
            funnel_free=log_concave,
            linear_noise=likelihood.linear_noise,
            nanoseconds=likelihood.rows_read * nanoseconds_per_row,
            remote=likelihood.remote,
        )

    def log_prior(self, form: Form | None = None) -> RegressionPrior:
        """The compiled prior of all the coordinates. A `form` takes the place of the coefficients' own."""
        return self.prior.compile(form or self.prior.form, [one.prior for one in self.dispersion.coordinates])

    def target(self, threads: int, every: int = 1) -> Target:
        """The log posterior less its constant. It may read one block of rows in `every`."""
        return Penalised(self.likelihood.target(threads, every), self.log_prior())

    @property
    def log_constant(self) -> float:
        return self.likelihood.log_constant + self.prior.form.log_constant

    def log_joint(self, hypers: list[Hyper], threads: int) -> Target:
        """log p(data, v | h) less its constant, at the coordinates v followed by these Hypers h."""
        dim = self.data.layout.p + len(self.dispersion.names) + len(hypers)
        likelihood = self.likelihood.joint_target(dim, threads)
        return plus_prior(likelihood, hypers, self.prior.joint_form(self.data), self.log_prior, self.prior.compile)

    @property
    def log_joint_constant(self) -> float:
        of_rows = self.likelihood.design.rows.log_constant(self.family)
        return of_rows + self.prior.joint_form(self.data).log_constant + self.dispersion.log_joint_constant

    def point(self, coefficients: Array) -> Array:
        """These internal coefficients, followed by the start of any unknown parameters."""
        if not self.dispersion.names:
            return coefficients.copy()
        starts = zip(self.family.other_parameters, self.null_fit.others, strict=True)
        others = [start for one, start in starts if one.value is None]
        return np.concatenate([coefficients, others, self.dispersion.start])

    def parameters_at(self, points: Array) -> Array:
        """All the family's parameters, as its compiled half takes them, at points of the target along the last axis."""
        return self.dispersion.conditional_family.parameters_at(points, self.data.layout.p)

    @property
    def null_coefficients(self) -> Array:
        """The coefficients of the fit without predictors."""
        return self.data.layout.intercept_only(self.null_fit.level)

    def start(self, threads: int) -> Array:
        """Near the mode, if that can be had cheaply."""
        if self.whole_start is not None:
            return self.whole_start
        if self.near_mode is not None:
            return self.point(self.likelihood.design.recoding.undo(self.near_mode))
        default = self.prior.default
        if default and len(default.parameters):  # placing it took a fit of them all
            return np.append(default.start, default.parameters[: len(self.dispersion.names)])
        point = self.point(default.start if default else self.null_coefficients)
        if default and not self.dispersion.names:  # placing it took a fit already
            return point
        precision = None
        if default and default.information is not None and lacks_subsample(self.likelihood.rows_read, len(point)):
            like = default.information + default.internal.precision
            precision = precision_like(like, self.data.n, self.target(threads), point)
        return self.approached(point, precision, threads)

    def approached(self, point: Array, precision: Array | None, threads: int) -> Array:
        """Nearer to the mode than this point, where minus the Hessian is roughly `precision` if that is known."""
        rows, proper = self.likelihood.rows_read, self.prior.form.proper
        return approach(lambda every: self.target(threads, every), point, rows, proper, precision=precision)

    def mode(self, threads: int) -> Optimum:
        """Where Newton's method ends, from the start."""
        return maximise(self.target(threads), self.start(threads))

    # Variants.

    def with_dispersion(self, dispersion: Dispersion) -> "Parts":
        return self._replace(likelihood=replace(self.likelihood, dispersion=dispersion), whole_start=None)

    def starting_at(self, coefficients: Array) -> "Parts":
        return self._replace(near_mode=self.likelihood.design.recoding.apply(coefficients))

    def given(self, values: Values) -> "Parts":
        """With these numbers in place of the Hypers."""
        return self.with_dispersion(self.dispersion.given(values))._replace(prior=self.prior.given(values, self.data))

    def with_prior(self, prior: Prior) -> "Parts":
        """Under a given prior, with the coding of the columns that suits it."""
        given = _under_given_prior(self.data, self.family, prior, self.null_fit, threads=1)
        likelihood = replace(self.likelihood, design=given.likelihood.design)
        return self._replace(likelihood=likelihood, prior=given.prior, whole_start=None)

    def with_default_prior(self, threads: int) -> "Parts":
        """Under the default prior, and with any Hyper of the family's at its middle."""
        family = self.dispersion.conditional_family
        if self.prior.default:
            return self.with_dispersion(dispersion_of(family, self.null_fit))
        placed = _under_default_prior(self.data, family, self.null_fit, threads)
        likelihood = replace(self.likelihood, design=placed.likelihood.design, dispersion=placed.dispersion)
        return placed._replace(likelihood=likelihood)


def assemble(data: RegressionData, family: Family, prior: GivenPrior, threads: int, widening: float = 1) -> Parts:
    """The parts of a new model. Each that depends on the data, such as a default prior, takes a fit.

    The default prior's sds are multiplied by the `widening`.
    """
    if family.is_censored:
        require_both_sides(data.rows.response, family, has_prior=isinstance(prior, Prior))
    null_fit = family.null_fit(data.rows.response, has_intercept=data.layout.intercept is not None)
    if isinstance(prior, Mapping):
        prior, null_fit = _by_name(prior, data, family, null_fit, threads, widening) if prior else (None, null_fit)
    if prior is None:
        parts = _under_default_prior(data, family, null_fit, threads, widening)
    else:
        parts = _under_given_prior(data, family, prior, null_fit, threads)
        parts = _inside_any_walls(parts, parts.null_coefficients, threads)
    if family.infers_dispersion and family.dispersion_name == "sigma" and not family.least_squares:
        _require_spare_observations(parts, threads)
    if family.infers_dispersion and family.dispersion_levels_off:
        parts = _with_limited_dispersion(parts, threads)
    if family.infers_dispersion and family.dispersion_is_precision:
        parts = _with_fitted_precision(parts, threads)
    if family.heaviest_tail and not parts.prior.default:
        parts = _from_robust_start(parts, threads)
    if family.has_cuts and family.other_parameters and data.weight_kind != "sampling":
        parts = _with_fitted_gaps(parts, threads)
    if family.walls and walls.stopped_at_wall(parts.target(threads), parts.mode(threads)):
        walls.require_tractable(family, data.layout.p, data.weight_kind)
        parts = parts._replace(is_cut_off=True)
    if data.weight_kind == "sampling":
        parts = _with_sandwich(parts, threads)
    if data.rows.remote and not parts.likelihood.remote:
        _ = parts.likelihood.log_constant  # which is then cached, and was the last need of the workers
    return parts


def _under_given_prior(data: RegressionData, family: Family, prior: Prior, null_fit: NullFit, threads: int) -> Parts:
    given = CoefficientPrior.on_named_coefficients(prior, data)
    design = design_under(given, data, family, null_fit, threads)
    return Parts(data, null_fit, RowLikelihood(design, dispersion_of(family, null_fit)), given.recoded(design.recoding))


def _by_name(
    priors: Mapping[str, Prior], data: RegressionData, family: Family, null_fit: NullFit, threads: int, widening: float
) -> tuple[Prior, NullFit]:
    """One prior on all the coefficients, and the fit without predictors as placing the default has left it."""
    named = named_priors(priors, data)
    placed = _under_default_prior(data, family, null_fit, threads, widening)
    default, intercept = placed.prior.public, data.layout.intercept
    positions = np.concatenate([one.positions for one in named])
    is_centred = intercept is not None and intercept not in positions
    centres = _informative_centres(placed, threads)[positions] if is_centred else np.zeros(len(positions))
    normal = default.form(data.coefficient_names)
    assert isinstance(normal, GaussianForm)
    return ByName(named, Marginal.of(normal, positions, intercept, centres), f"the default, {default}"), placed.null_fit


def _informative_centres(placed: Parts, threads: int) -> Array:
    """The columns' means, in which each row counts by its information at the likelihood's maximum.

    The linear predictor there stays put when a slope changes, even as that of a separating column grows without limit.
    """
    form, intercept = placed.prior.form, placed.prior.intercept
    assert isinstance(form, GaussianForm)
    wide = placed._replace(prior=replace(placed.prior, form=GaussianForm.dense(form.root() / WIDENING, form.mean)))
    hessian = maximise(wide.target(threads), placed.start(threads), max_iterations=MOST_NEWTON_STEPS).hessian
    layout = placed.data.layout
    # Any later cuts stay measured from the first, so that the intercept moves every row's linear predictor alike.
    sums = placed.likelihood.design.recoding.followed_by(layout.shear).of_derivative(hessian)[intercept]
    centres, values = sums[: layout.p] / sums[intercept], layout.sample / layout.constant
    # Under separation a mean only tends to a value of its column. What is left would make an improper posterior proper.
    nearest = values[np.abs(values - centres).argmin(axis=0), np.arange(layout.p)]
    is_limit = np.abs(nearest - centres) * abs(layout.constant) < layout.spreads / WIDENING
    return np.where(is_limit, nearest, centres)


def _under_default_prior(
    data: RegressionData, family: Family, null_fit: NullFit, threads: int, widening: float = 1
) -> Parts:
    pilot_family = walls.stand_ins(family, null_fit, data.n)[0] if family.walls else family
    default, design, null_fit = place_default_prior(data.rows, pilot_family, data.layout, null_fit, threads)
    default = default if widening == 1 else default.widened(widening)
    likelihood = RowLikelihood(design, dispersion_of(family, null_fit))
    parts = Parts(data, null_fit, likelihood, CoefficientPrior.from_default(default, data))
    return _inside_any_walls(parts, default.start, threads)


def _inside_any_walls(parts: Parts, start: Array, threads: int) -> Parts:
    """With a start at which the likelihood is not zero, found from these coefficients."""
    family = parts.family
    if not family.walls:
        return parts
    parameters, prior = family.pilot_parameters(parts.null_fit), parts.prior.compile(parts.prior.form)

    def target_of(stage: Family) -> Target:
        return Penalised(parts.likelihood.design.summary.likelihood(stage, parameters, threads), prior)

    stages = walls.stand_ins(family, parts.null_fit, parts.data.n)
    null = parts.likelihood.design.recoding.undo(parts.null_coefficients)
    return parts.starting_at(walls.inside_walls(family, stages, target_of, start, null))


def _with_fitted_precision(parts: Parts, threads: int) -> Parts:
    """Take the data's estimate of a precision as the mean of its prior, which then leaves that estimate as it is."""
    reference = parts.with_default_prior(threads)
    assert reference.prior.default is not None
    n, rank = parts.data.n, reference.prior.default.rank
    if n <= rank + SPARE_OBSERVATIONS:  # the residuals say nothing, so the fit without predictors must do
        return parts
    unlimited = reference.null_fit._replace(dispersion_mean=reference.null_fit.dispersion * MOST_GAIN_IN_PRECISION)
    reference = reference.with_dispersion(dispersion_of(reference.family, unlimited))
    optimum = reference.mode(threads)
    mode = optimum.point
    # For a large precision a, the joint density in log a is a^(n / 2 + 1) exp(-a D), and E[D] = (n - rank) / (2 a).
    most_likely = math.exp(mode[-1]) * n / (n + 2)
    null_fit = parts.null_fit._replace(dispersion=most_likely, dispersion_mean=most_likely * (n - rank) / n)
    parts = parts._replace(null_fit=null_fit).with_dispersion(dispersion_of(parts.family, null_fit))
    return _resumed_from(optimum, parts._replace(near_mode=reference.starting_at(mode[:-1]).near_mode), threads)


def _require_spare_observations(parts: Parts, threads: int) -> None:
    """Without any, the density has no bound as sigma falls. Only least squares can integrate over that funnel."""
    n = min(parts.data.n, parts.likelihood.rows_read)  # copies of a row are fitted as exactly as it is
    if n <= parts.data.layout.p and (default := parts.with_default_prior(threads).prior.default) and n <= default.rank:
        raise ValueError(
            f"The {default.rank} independent columns can fit all {n:g} observations exactly, which leaves nothing to "
            f"infer sigma from. Use fewer columns, or give it: {type(parts.family).__name__}(sigma=...)."
        )


def _from_robust_start(parts: Parts, threads: int) -> Parts:
    """Start where the default prior's pilot ends, as that has chosen which rows are the outliers."""
    reference = parts.with_default_prior(threads)
    point, p = reference.start(threads), parts.data.layout.p
    *others, log_dispersion = reference.parameters_at(point).tolist()
    null_fit = parts.null_fit._replace(dispersion=math.exp(log_dispersion), others=tuple(others))
    parts = parts._replace(null_fit=null_fit).with_dispersion(dispersion_of(parts.family, null_fit))
    return parts._replace(near_mode=reference.starting_at(point[:p]).near_mode)


def _with_fitted_gaps(parts: Parts, threads: int) -> Parts:
    """Scale the prior on the gaps between cuts by the fit that placed the default prior."""
    default = parts.with_default_prior(threads).prior.default
    assert default is not None
    return parts.with_dispersion(dispersion_of(parts.family.with_estimates(default.parameters), parts.null_fit))


def _with_limited_dispersion(parts: Parts, threads: int) -> Parts:
    """Bring the mean of the dispersion's prior down to the largest value that the data support."""
    reference = parts.with_default_prior(threads)
    optimum = reference.mode(threads)
    mode = optimum.point
    likelihood, prior_precision = reference.likelihood.target(threads), reference.log_prior().precision(mode)
    limit = largest_supported(likelihood, prior_precision, optimum, parts.null_fit.dispersion_mean)
    null_fit = parts.null_fit._replace(dispersion=math.exp(mode[-1]), dispersion_mean=limit)
    parts = parts._replace(null_fit=null_fit).with_dispersion(dispersion_of(parts.family, null_fit))
    return _resumed_from(optimum, parts, threads)


def _resumed_from(reference: Optimum, parts: Parts, threads: int) -> Parts:
    """With a start from the mode under the default prior, if the two models differ only in the dispersion's prior."""
    if not parts.prior.default or parts.family.walls or reference.outcome != Outcome.CONVERGED:
        return parts
    return parts._replace(whole_start=parts.approached(reference.point, -reference.hessian, threads))


def _with_sandwich(parts: Parts, threads: int) -> Parts:
    """Put the sandwich's normal likelihood in the place of the rows'. It is found under the default prior."""
    require_no_hyper(parts.family)
    reference = parts.with_default_prior(threads)
    design, default = reference.likelihood.design, reference.prior.default
    assert default is not None
    weighted, optimum = reference.likelihood.target(threads), reference.mode(threads)
    normal = sandwich(design.rows, parts.family, weighted, optimum, default, reference.null_fit.unit, threads)
    likelihood = SandwichLikelihood(parts.likelihood.design, parts.dispersion, normal.through(design.recoding))
    return parts._replace(likelihood=likelihood)
