"""The pilot fit of a family whose parameters cannot be guessed without one, and so are fitted with the coefficients.

A t's sigma decides which rows are outliers, and the gaps between cuts grow with the effects.
"""

import functools
import math

import numpy as np

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.regression.likelihood import RegressionPrior
from fastlap._core.targets.target import Penalised, Target
from fastlap._util.types import Array
from fastlap.families import Family, NullFit
from fastlap.families.ordinal import CUT_SCALE
from fastlap.families.parameter import ParameterPrior, prior_terms
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.approach import NEAR, approach, is_large, lacks_subsample, precision_like
from fastlap.regression.data.design import Design
from fastlap.regression.data.rows import Information, PseudoObservations
from fastlap.regression.default_prior.pilot import CLEAR_GAIN, DECREMENT_SLACK, MAX_NEWTON_STEPS, Pilot
from fastlap.regression.default_prior.robust_fits import robust_starts
from fastlap.regression.dispersion_range import SUPPORTED
from fastlap.regression.linalg import jittered_factor

# A Newton decrement at which a fit will do for the leverages: a hundredth of an sd.
CLOSE_ENOUGH = 1e-4
ROBUST_WIDENING = 1e30  # of the first prior, which then only holds columns of zeros
FAR_OFF = 2.5  # a root mean square change of the log mean, which is the default prior's large effect
# Rows that have leverage lie near the cuts, and strong effects spread the cuts apart. This share of what their range
# has gained joins a pseudo-observation's sd, which leaves a row at an outer cut about one sd out. Under very strong
# effects, slopes are too small by up to 0.4 sd on average at a share of 0. That bias vanishes near 0.3 for the logit
# and cloglog links, and near 0.5 for the probit.
SHARE_OF_STRETCH = 0.4


class JointPilot(Pilot):
    """Each fit moves the unknown parameters too. The information and the leverages are those at their last values."""

    def __init__(self, design: Design, family: Family, null_fit: NullFit, threads: int) -> None:
        super().__init__(design, family, null_fit, threads)
        self._known = family.known_parameters
        self._unknown = np.isnan(self._known)
        self._null_fit = null_fit
        self._null_parameters = self._parameters
        priors = [one.prior for one in family.other_parameters if one.value is None]
        if family.dispersion_name and family.dispersion is None:  # a Hyper too
            priors.append(ParameterPrior.exponential(family.dispersion_name, null_fit.dispersion_mean))
        self._prior_terms = prior_terms(priors)
        self._precision: Array | None = None  # of the last fit

    @property
    def fitted_parameters(self) -> Array:
        return self._parameters[self._unknown]

    def first_fit(self, prior: GaussianForm, start: Array, gram: Information) -> tuple[Array, Information]:
        point = np.append(start, self.fitted_parameters)
        if lacks_subsample(self._summary.n, len(point)):
            self._precision = precision_like(gram.matrix / self._unit**2, gram.total, self._target(prior), point)
        return self.fit(prior, start, None)

    def fit(self, prior: GaussianForm, start: Array, guess: Array | None) -> tuple[Array, Information]:
        """The last fit's own Hessian takes the place of the `guess`, which lacks the parameters."""
        point = self._joint_approach(prior, start, CLOSE_ENOUGH / DECREMENT_SLACK)
        target = self._target(prior)
        optimum = maximise(target, point, max_iterations=0) if is_large(self._summary.n, len(point)) else None
        if not (optimum and optimum.decrement < CLOSE_ENOUGH and np.isfinite(optimum.log_determinant)):
            optimum = maximise(target, point, tolerance=CLOSE_ENOUGH, max_iterations=MAX_NEWTON_STEPS)
        self._precision = -optimum.hessian
        coefficients = self._take(optimum.point)
        return coefficients, self.information(coefficients)

    def without_prior_if_better(self, point: Array, information: Information) -> tuple[Array, Information]:
        flat, start = (
            self._target(GaussianForm.diagonal(np.zeros(len(point)))),
            np.append(point, self.fitted_parameters),
        )
        free = maximise(flat, start, max_iterations=MAX_NEWTON_STEPS)
        if not free.value > flat(start, 0)[0] + CLEAR_GAIN:
            return point, information
        coefficients = self._take(free.point)
        return coefficients, self.information(coefficients)

    def updated_mode(self, prior: GaussianForm, point: Array, information: Information) -> Array:
        return self._take(self._joint_approach(prior, point, NEAR))

    def null_information(self, centre: Array) -> Information:
        return self._summary.information(self._family, self._null_parameters, centre, self._threads)

    def _joint_approach(self, prior: GaussianForm, start: Array, near: float) -> Array:
        point, target_on = np.append(start, self.fitted_parameters), functools.partial(self._target, prior)
        return approach(target_on, point, self._summary.n, True, near, self._precision)

    def _target(self, prior: GaussianForm, every: int = 1) -> Target:
        likelihood = self._summary.likelihood(self._family, self._known, self._threads, every)
        return Penalised(likelihood, RegressionPrior(prior.compile(), 0, np.zeros(len(prior.mean)), self._prior_terms))

    def _take(self, point: Array) -> Array:
        """Keep the parameters of this point, and give its coefficients."""
        p = len(point) - len(self._prior_terms)
        self._parameters = self._family.parameters_at(point, p)
        return point[:p]


class OrdinalPilot(JointPilot):
    """Its pseudo-observations say how far apart rows' linear predictors are, and nothing of where the cuts lie.

    The last coefficient is the first cut, and `means` are those of the columns.
    """

    def __init__(self, design: Design, family: Family, null_fit: NullFit, threads: int, means: Array) -> None:
        super().__init__(design, family, null_fit, threads)
        self._means = means

    def pseudo_precision(self, point: Array, cov: Array, pseudo: PseudoObservations) -> Array:
        stretch = max(self._parameters[-1] - self._null_parameters[-1], 0) if len(self._parameters) else 0
        least_sd = math.hypot(pseudo.least_sd, SHARE_OF_STRETCH * stretch)
        pseudo = pseudo._replace(level=float(self._means @ point), least_sd=least_sd)
        precision = super().pseudo_precision(point, cov, pseudo)
        of_cut = precision[-1].copy()
        precision -= np.outer(of_cut, of_cut / of_cut[-1])  # which integrates the cut out
        return precision + np.outer(self._means, self._means) / CUT_SCALE**2


class RobustPilot(JointPilot):
    """Its first fit is the best of the modes that take different rows as outliers."""

    def first_fit(self, prior: GaussianForm, start: Array, gram: Information) -> tuple[Array, Information]:
        point, information = super().first_fit(prior, start, gram)
        starts = robust_starts(self._rows, self._family, self._null_fit, point)
        if not starts:
            return point, information
        # Rows that are far out in X make up nearly all of X'X, so that even the first prior would side with them.
        target = self._target(GaussianForm.dense(prior.root() / ROBUST_WIDENING, prior.mean))
        climbs = [maximise(target, other, tolerance=CLOSE_ENOUGH, max_iterations=MAX_NEWTON_STEPS) for other in starts]
        least = target(np.append(point, self.fitted_parameters), 0)[0] + CLEAR_GAIN
        better = [climb for climb in climbs if climb.outcome == Outcome.CONVERGED and climb.value > least]
        if not better:
            return point, information
        best = max(better, key=lambda climb: climb.value)
        self._precision, point = -best.hessian, self._take(best.point)
        return point, self.information(point)


class ZeroInflatedPilot(JointPilot):
    """Its first fit stays near the one without predictors, unless the data clearly prefer one that lies far off.

    Maximum likelihood can pass a steep plane through a few counts, and call every zero above that an extra one. The
    prior would yield to it, and some rows would be predicted to have means of 1e100.
    """

    def first_fit(self, prior: GaussianForm, start: Array, gram: Information) -> tuple[Array, Information]:
        point, information = super().first_fit(prior, start, gram)
        mean_squares, p = gram.matrix / gram.total, len(point)
        if (point - start) @ mean_squares @ (point - start) < FAR_OFF**2:
            return point, information
        target, far = self._target(prior), np.append(point, self.fitted_parameters)
        holding = GaussianForm.dense(jittered_factor(prior.precision + p * mean_squares / FAR_OFF**2).root(), start)
        null = np.append(start, self._null_parameters[self._unknown])
        near = maximise(self._target(holding), null, tolerance=CLOSE_ENOUGH, max_iterations=MAX_NEWTON_STEPS)
        if not target(far, 0)[0] - target(near.point, 0)[0] < SUPPORTED * p:
            return point, information
        self._precision, point = -near.hessian, self._take(near.point)
        return point, self.information(point)


def pilot_for(design: Design, family: Family, null_fit: NullFit, gram: Information, threads: int) -> Pilot:
    """The pilot that this family needs. `gram` is that of the design's rows."""
    if family.has_cuts:
        return OrdinalPilot(design, family, null_fit, threads, gram.column_sums / gram.total)
    if family.heaviest_tail:
        return RobustPilot(design, family, null_fit, threads)
    if family.has_extra_zeros:
        return ZeroInflatedPilot(design, family, null_fit, threads)
    return (JointPilot if family.other_parameters else Pilot)(design, family, null_fit, threads)
