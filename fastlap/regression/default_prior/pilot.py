"""The fits by which the default prior is placed."""

from fastlap._core.optimise.newton import maximise
from fastlap._core.targets.target import Penalised, Target
from fastlap._util.linalg import jittered
from fastlap._util.types import Array
from fastlap.engine.laplace.quasi_newton import converge
from fastlap.engine.model.precision import DensePrecision
from fastlap.families import Family, NullFit
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.approach import NEAR, approach
from fastlap.regression.data.design import Design
from fastlap.regression.data.rows import Information, PseudoObservations

# Prior and fit are found in turns, until one changes the posterior's precision by less than this share, and so its sds
# by less than half of that.
SETTLED = 0.1
MAX_TURNS = 12  # it only bounds the time, since the prior of any turn is a valid one
CLEAR_GAIN = 1.0  # in log-likelihood. Separated data, whose likelihood is at its limit already, gain far less
MAX_NEWTON_STEPS = 60  # separated data take about 30 under the first prior
COSTLY_HESSIAN = 1e7  # multiplications, from which a few gradients under BFGS cost less than one more Hessian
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
        self._parameters = family.pilot_parameters(null_fit)

    def fit(self, prior: GaussianForm, start: Array, from_afar: bool) -> tuple[Array, Information]:
        """The mode under this prior, or as near as Newton's method gets, and the likelihood's information there."""
        compiled = prior.compile()

        def target(every: int) -> Target:
            return Penalised(self._likelihood(every), compiled)

        near = ETA_TOLERANCE**2 * self._summary.n / len(start)  # as a decrement, if a row's information is about 1
        point = approach(target, start, self._summary.n, self._family.log_concave, near) if from_afar else start
        if point is not start:
            information = self.information(point)
            step, gradient = _newton_step(point, information, prior)
            if step @ gradient < DECREMENT_SLACK * near:
                return point, information
        point = maximise(target(1), point, max_iterations=MAX_NEWTON_STEPS).point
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
        if n * p**2 < COSTLY_HESSIAN or decrement_left < NEAR or not self._family.log_concave:
            return point + step
        target = Penalised(self._likelihood(), prior.compile())
        return converge(
            target, point + step, DensePrecision.from_matrix(jittered(information.matrix + prior.precision)), NEAR
        )

    def information(self, point: Array) -> Information:
        """The likelihood's information at this point."""
        return self._summary.information(self._family, self._parameters, point, self._threads)

    def pseudo_precision(self, point: Array, cov: Array, pseudo: PseudoObservations) -> Array:
        """The precision of the pseudo-observations, when they are shared by the leverages that `cov` gives."""
        return self._rows.pseudo_precision(self._family, self._parameters, point, cov, pseudo, self._threads)

    def _likelihood(self, every: int = 1) -> Target:
        return self._summary.likelihood(self._family, self._parameters, self._threads, every)


def _newton_step(point: Array, information: Information, prior: GaussianForm) -> tuple[Array, Array]:
    """The step towards the posterior's mode, and the gradient that it follows."""
    gradient = information.score - prior.precision @ (point - prior.mean)
    return DensePrecision.from_matrix(jittered(information.matrix + prior.precision)).solve(gradient), gradient
