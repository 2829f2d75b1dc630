"""Moves all the sites at once, from Laplace's, until the tilted laws agree with the Gaussian.

A sweep matches the means first, and then the variances, which takes about half the sweeps of matching both together.
The prior is never needed. The Gaussian's precision and the gradient at its mean change only by what the sites do.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Mask
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.propagation.parameters import Response, principal_axes
from fastlap.engine.propagation.sites import StackedRows, Tilted
from fastlap.engine.results.laplace import Laplace

# The sweeps end once the moves still to come are expected to add up to this, in sds or as a share of an sd. That is a
# seventh of what is promised. The expectation is trusted only after a move of at most the second number.
REMAINING_MOVE = 0.015
LAST_MOVE = 0.2
# Each move is taken to be between these shares of the one before. The first sweep has no measure of that.
LEAST_RATE = 0.1
MOST_RATE = 0.9
FIRST_RATE = 0.5
# A cluster's integral needs its rows' sds under the last Gaussian. They are found again if the last sweep has changed a
# coefficient's by this share.
STALE_SD = 0.01
# Most posteriors take 2 to 5 sweeps. One that takes more than this is too far from a Gaussian to be vouched for.
MAX_SWEEPS = 20
# A sweep first moves the mean, which is cheap, until no predictor moves by more than this many sds, or so often.
SETTLED_PREDICTORS = 0.05
MAX_MEAN_STEPS = 4
# Rows that share a predictor overshoot together. So a sweep that moves further than the last halves all later steps,
# down to this share.
LEAST_DAMPING = 0.1
# A step in the family's parameters changes no tilted mean or variance by more than this, as those are extrapolated.
MOST_ROW_CHANGE = 0.5
# Rows whose likelihood is convex can leave another's site with more than all its predictor's precision, and its tilted
# law with no finite mass. Once that has happened, a site is taken to have at most this share.
MOST_LEVERAGE = 0.95


class NotSettled(Exception):
    """The sweeps found no fixed point. The message is a clause that says why."""


class Marginal(NamedTuple):
    """The Gaussian of a family's parameters. A move in them moves the coefficients by move @ `mean_slopes`.

    `sensitivities` has shape (3, parameters, rows). If a row's score had another mean, mean square and third cumulant
    than its tilted law's, these times the changes would move the mode.
    """

    cov: Array
    mean_slopes: Array
    sensitivities: Array


class Sites:
    """The sites of these `rows`, and the Gaussian of the coefficients that they make at some `parameters`.

    Attributes
    ----------
    mean, cov
        The Gaussian's.
    centres, sds
        Those of each row's predictor under it.
    slopes, precisions
        Each site's slope at its row's centre, and minus its curvature.
    tilted
        The rows' tilted laws, before the last step.
    """

    tilted: Tilted

    def __init__(self, rows: StackedRows, laplace: Laplace, threads: int) -> None:
        p, joint_precision = rows.p, -laplace.internal_hessian
        self.rows, self.sweeps = rows, 0
        self.mean, self.parameters = laplace.centre[:p], laplace.centre[p:]
        self.target, self._log_constant = laplace.model.target(threads), laplace.model.log_constant
        self._matrix = joint_precision[:p, :p]
        self._axes: Array = np.empty((0, 0))
        self._precision = laplace.internal_precision
        if len(self.parameters):
            self._axes, self._precision = (
                principal_axes(joint_precision[p:, p:]),
                DensePrecision.from_matrix(self._matrix),
            )
        self.cov = self._precision.dense_covariance()
        self.centres = rows.times(self.mean[None])[0]
        _, self.slopes, curvatures = rows.at(self.parameters, self.centres)
        self.precisions = -curvatures
        self._damping, self._most_leverage = 1.0, math.inf

    @property
    def is_capped(self) -> Mask:
        """The rows whose tilted laws are not what they should be, so that only a cluster can account for them."""
        return self.precisions * self.sds**2 > self._most_leverage

    def settle(self) -> None:
        """Sweep to the fixed point, or raise `NotSettled`."""
        last_move = math.inf
        for self.sweeps in range(1, MAX_SWEEPS + 1):
            before, move = np.sqrt(self.cov.diagonal()), self._sweep()
            rate = FIRST_RATE if self.sweeps == 1 else min(max(move / last_move, LEAST_RATE), MOST_RATE)
            if move < LAST_MOVE and move * rate <= REMAINING_MOVE * (1 - rate):
                if np.abs(np.log(np.sqrt(self.cov.diagonal()) / before)).max() > STALE_SD:
                    self._measure_rows()
                return
            if move > last_move:
                self._damping /= 2
            last_move = move
        raise NotSettled(f"did not settle in {MAX_SWEEPS} sweeps")

    def log_evidence(self, marginal: Marginal | None) -> float:
        """The sites' approximation to the log marginal likelihood, with any parameters integrated out."""
        log_volume = np.linalg.slogdet(marginal.cov)[1] / 2 if marginal else 0.0
        constant = self._log_constant + (self.rows.p + len(self.parameters)) * LOG_2PI / 2
        return float(self._log_mass + log_volume + constant)

    def marginal(self) -> Marginal | None:
        """The Gaussian of the family's parameters at the fixed point, if it has any."""
        if not len(self.parameters):
            return None
        response, pulls, p = self._response, self._pulls, self.rows.p
        # The axes were independent at the mode, but the parameters may have moved far from it.
        self.point = np.append(self.mean, self.parameters)
        self.hessian = self.target(self.point, 2)[2]
        mixed = self._axes @ self.hessian[p:, p:] @ self._axes.T
        response.curvatures += mixed - np.diag(mixed.diagonal())
        changes = np.array([self.rows.gram(b * self.inverse_sds**2) @ self.cov for b in response.variances])
        precision = response.precision(pulls @ self.cov @ pulls.T, np.einsum("aij,bji->ab", changes, changes))
        moves = self._axes.T @ _inverse(precision)
        sensitivities = moves @ np.array([response.means, response.variances / 2, response.skewnesses / 6])
        return Marginal(moves @ self._axes, np.linalg.solve(self._axes, pulls @ self.cov), sensitivities)

    def _measure_rows(self) -> None:
        self.sds = np.sqrt(np.maximum(self.rows.quadratic_forms(self.cov), 0))
        self.inverse_sds = np.divide(1, self.sds, out=np.zeros(self.rows.n), where=self.sds > 0)

    def _sweep(self) -> float:
        """Update every site. Return the largest move that that makes if undamped, in sds or as a share of one."""
        self._measure_rows()
        mean, centres, sds, parameter_move = self.mean, self.centres, np.sqrt(self.cov.diagonal()), 0.0
        for _ in range(MAX_MEAN_STEPS):
            last_centres = self.centres
            variances, length = self._match_means()
            parameter_move += length
            last_step = (self.centres - last_centres) * self.inverse_sds
            if max(np.abs(last_step).max(), length / 10) < SETTLED_PREDICTORS:
                break
        self._match_variances(variances)
        # The last step counts by itself, since steps to and fro may add up to nothing.
        moves = [(self.mean - mean) / sds, (self.centres - centres) * self.inverse_sds, last_step]
        moves += [np.log(np.sqrt(self.cov.diagonal()) / sds), (variances - 1) / 2]
        return max(parameter_move, *(float(np.abs(move).max()) for move in moves)) / self._damping

    def _match_means(self) -> tuple[Array, float]:
        """Change the sites' slopes and any parameters. Return the tilted variances, and the parameters' move in sds."""
        self.tilted = self._tilt(self.parameters)
        if not np.isfinite(self.tilted).all():
            self._most_leverage = MOST_LEVERAGE
            self.tilted = self._tilt(self.parameters)
        if not np.isfinite(self.tilted).all():
            raise NotSettled("met a row whose likelihood is nothing like a normal's")
        means, variances, length = self.tilted.mean, self.tilted.variance, 0.0
        self._log_mass = self.tilted.log_mass.sum() + self._precision.log_volume
        if len(self.parameters):
            step, length = self._parameter_step()
            means = means + step @ self._response.means
            variances = variances * np.exp(step @ self._response.variances / variances)
            self.parameters = self.parameters + self._damping * step @ self._axes
        else:
            self._log_mass += self.target(self.mean, 0)[0]
        slope_changes = self._damping * means * self.inverse_sds / np.maximum(variances, 1)
        shift = self.cov @ self.rows.transposed_times(slope_changes[None])[0]
        shifts = self.rows.times(shift[None])[0]
        self.mean, self.centres = self.mean + shift, self.centres + shifts
        self.slopes = self.slopes + slope_changes - self.precisions * shifts
        return variances, length

    def _match_variances(self, variances: Array) -> None:
        """Change the sites' precisions, by as much of the way as the damping allows and leaves a Gaussian."""
        changes = (1 / variances - 1) * self.inverse_sds**2
        change = self.rows.gram(changes)
        while self._damping >= LEAST_DAMPING:
            matrix = self._matrix + self._damping * change
            try:
                self._precision = DensePrecision.from_matrix(matrix)
            except np.linalg.LinAlgError:
                self._damping /= 2
            else:
                self._matrix, self.cov = matrix, self._precision.dense_covariance()
                self.precisions = self.precisions + self._damping * changes
                return
        raise NotSettled("did not settle")

    def _tilt(self, parameters: Array) -> Tilted:
        precisions = np.fmin(self.precisions, self._most_leverage * self.inverse_sds**2)
        return self.rows.tilted(parameters, self.centres, self.sds, self.slopes, precisions)

    def _parameter_step(self) -> tuple[Array, float]:
        """Newton's step along the axes towards the mode of the parameters' marginal, and its length in sds."""
        point, means = np.append(self.mean, self.parameters), self.tilted.mean
        response = self._response = Response(self.target, point, self._axes, self.tilted, self._tilt)
        sums = self.rows.transposed_times(np.vstack([means, response.means]) * self.inverse_sds)
        self._pulls = sums[1:]
        products = self._pulls @ self.cov @ sums.T
        # The other rows are about to move the coefficients, and so the gradient.
        gradient = response.gradient + products[:, 0] - response.means @ means
        # A matrix's squared norm is at least its squared trace over p. That is near enough for a step.
        traces = response.variances.sum(axis=1)
        step = _inverse(response.precision(products[:, 1:], np.outer(traces, traces) / self.rows.p)) @ gradient
        decrement = float(step @ gradient)
        self._log_mass += response.value + decrement / 2
        row_change = max(np.abs(step @ response.means).max(), np.abs(step @ response.variances).max())
        return step / max(1, row_change / MOST_ROW_CHANGE), math.sqrt(decrement)


def _inverse(precision: Array) -> Array:
    try:
        return DensePrecision.from_matrix(np.asarray_chkfinite(precision)).dense_covariance()
    except (np.linalg.LinAlgError, ValueError):
        raise NotSettled("found no mode in the family's parameters") from None
