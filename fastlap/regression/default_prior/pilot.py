"""The fits by which the default prior is placed."""

import numpy as np

from fastlap._core.optimise.newton import maximise
from fastlap._core.targets.target import Penalised, Target
from fastlap._util.types import Array
from fastlap.families import Family, NullFit
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.approach import NEAR, approach, is_large, lacks_subsample, precision_like
from fastlap.regression.data.design import Design
from fastlap.regression.data.rows import Information, PseudoObservations
from fastlap.regression.linalg import jittered_factor

# Prior and fit are found in turns, until one changes the posterior's precision by less than this share, and so its sds
# by less than half of that.
SETTLED = 0.1
MAX_TURNS = 12  # it only bounds the time, since the prior of any turn is a valid one
CLEAR_GAIN = 1.0  # in log-likelihood. Separated data, whose likelihood is at its limit already, gain far less
MAX_NEWTON_STEPS = 60  # separated data take about 30 under the first prior
# A fit will do for the leverages once its linear predictors are this near the mode's, in root mean square.
ETA_TOLERANCE = 1e-5
# BFGS only predicts its last decrement, so the true one may be this many times its aim before Newton's method takes
# over. That is 7 times the tolerance on the linear predictors, and is not critical.
DECREMENT_SLACK = 50


class Pilot:
    """The likelihood of the coefficients at rough, fixed parameters, which is all that placing the prior needs."""

    def __init__(self, design: Design, family: Family, null_fit: NullFit, threads: int) -> None:
        self._rows = design.rows
        self._summary = design.summary
        self._family = family
        self._threads = threads
        self._unit = null_fit.unit
        self._parameters = family.pilot_parameters(null_fit)

    @property
    def fitted_parameters(self) -> Array:
        """Those of the family's parameters that it fits, which here are none."""
        return np.empty(0)

    def first_fit(self, prior: GaussianForm, start: Array, gram: Information) -> tuple[Array, Information]:
        """`fit` from the fit without predictors, where the information is about a multiple of the `gram` matrix."""
        guess = None
        if lacks_subsample(self._summary.n, len(start)):
            guess = precision_like(gram.matrix / self._unit**2, gram.total, self._likelihood(), start)
        return self.fit(prior, start, guess)

    def fit(self, prior: GaussianForm, start: Array, guess: Array | None) -> tuple[Array, Information]:
        """The mode under this prior, or as near as Newton's method gets, and the likelihood's information there.

        `guess` is roughly the information at the start.
        """
        near = ETA_TOLERANCE**2 * self._summary.n / len(start)  # as a decrement, if a row's information is about 1
        point = self._approach(prior, start, guess, near)
        if point is not start:
            information = self.information(point)
            step, gradient = _newton_step(point, information, prior)
            if step @ gradient < DECREMENT_SLACK * near:
                return point, information
        point = maximise(Penalised(self._likelihood(), prior.compile()), point, max_iterations=MAX_NEWTON_STEPS).point
        return point, self.information(point)

    def without_prior_if_better(self, point: Array, information: Information) -> tuple[Array, Information]:
        """This fit, which the first prior has held back, or a clearly better one if there is one without it.

        Separated data gain nothing by that. But a far outlier makes up nearly all of X'X, so that even the first prior
        can hold its column's slope at zero.
        """
        likelihood = self._likelihood()
        free = maximise(likelihood, point, max_iterations=MAX_NEWTON_STEPS)
        if free.value > likelihood(point, 0)[0] + CLEAR_GAIN:
            return free.point, self.information(free.point)
        return point, information

    def updated_mode(self, prior: GaussianForm, point: Array, information: Information) -> Array:
        """Near the mode under a prior that differs little from the one that gave this fit."""
        step, gradient = _newton_step(point, information, prior)
        n, p = self._summary.n, len(point)
        # What Newton's step leaves is the square of its length, times a skewness of about sqrt(p / n).
        decrement_left = (step @ gradient) ** 2 * p / n
        if decrement_left < NEAR or self._family.infers_dispersion:  # then the mode is at another dispersion
            return point + step
        return self._approach(prior, point + step, information.matrix, NEAR)

    def information(self, point: Array) -> Information:
        """The likelihood's information at this point."""
        return self._summary.information(self._family, self._parameters, point, self._threads, rough=True)

    def null_information(self, centre: Array) -> Information:
        """That of the fit without predictors, whose coefficients are these."""
        return self.information(centre)

    def pseudo_precision(self, point: Array, cov: Array, pseudo: PseudoObservations) -> Array:
        """The precision of the pseudo-observations, when they are shared by the leverages that `cov` gives."""
        return self._rows.pseudo_precision(self._family, self._parameters, point, cov, pseudo, self._threads)

    def _approach(self, prior: GaussianForm, start: Array, guess: Array | None, near: float) -> Array:
        if not is_large(self._summary.n, len(start)):
            return start
        compiled, precision = prior.compile(), None if guess is None else guess + prior.precision
        return approach(
            lambda every: Penalised(self._likelihood(every), compiled), start, self._summary.n, True, near, precision
        )

    def _likelihood(self, every: int = 1) -> Target:
        return self._summary.likelihood(self._family, self._parameters, self._threads, every)


def _newton_step(point: Array, information: Information, prior: GaussianForm) -> tuple[Array, Array]:
    """The step towards the posterior's mode, and the gradient that it follows."""
    gradient = information.score - prior.precision @ (point - prior.mean)
    return jittered_factor(information.matrix + prior.precision).solve(gradient), gradient
