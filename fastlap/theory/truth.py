"""The expansions of section 2, which need the truth, and so are for simulations."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.accuracy import rounding
from fastlap.engine.accuracy.paper import NU, Smoothness
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.rows import cumulant_rows
from fastlap.engine.model.contract import Model, smooth_target
from fastlap.engine.model.protocols import prepared
from fastlap.engine.results.laplace import (
    Laplace,
    laplace_at_optimum,
    precision_at_optimum,
    require_laplace,
    require_same_function,
)
from fastlap.engine.verification import verified
from fastlap.errors import InferenceError
from fastlap.theory import parts


class Expansions(NamedTuple):
    """The Fisher and Wilks expansions, the bias and the risk, as `expansions` finds them.

    v* is the truth, and v*_G the maximum of the expected log posterior. Lengths are in the norm of F_G at v*_G.

    Attributes
    ----------
    penalised_truth : ndarray of shape (dim,)
        v*_G.
    noise : float
        |xi|, the length of the whitened noise in the gradient.
    fisher_remainder : float
        How far m - v*_G is from the step that the noise alone would take, as in (2.8).
    wilks_remainder : float
        2 logp(m) - 2 logp(v*_G) - |xi|^2, as in Theorem 2.2.
    fisher_bound, wilks_bound : float or None
        Certified limits on the sizes of those two, or None if the theorem's condition cannot be shown.
    bias : ndarray of shape (dim,)
        v*_G - v*.
    first_order_bias : ndarray of shape (dim,)
        -F_G(v*)^-1 G^2 v*, as in (2.11).
    loss : float
        The squared length of m - v*.
    risk : float
        The mean of the loss to first order: p_G plus the squared length of the first-order bias, as in (2.17).
    """

    penalised_truth: Array
    noise: float
    fisher_remainder: float
    wilks_remainder: float
    fisher_bound: float | None
    wilks_bound: float | None
    bias: Array
    first_order_bias: Array
    loss: float
    risk: float


@serial_blas
def expansions(lap: Laplace, truth: ArrayLike) -> Expansions:
    """Split the mode's error into noise, bias and remainders, in a simulation whose truth is known.

    The data must enter the log-likelihood linearly, so that its gradient at the truth is all the noise there is. That
    holds for logistic, Poisson and log-density models, and for a Gaussian one with a given sigma. For a `Custom` model
    it is taken on trust.

    Parameters
    ----------
    lap : Laplace
        The Laplace approximation of such a model, with a Gaussian prior.
    truth : array_like of shape (dim,)
        The point at which the model made the data, on the unconstrained scale.

    Returns
    -------
    Expansions
        The Fisher and Wilks remainders with their bounds, the bias, the loss and the risk.

    Raises
    ------
    InferenceError
        If the expected log posterior has no maximum.

    Examples
    --------
    A prior as precise as the data halves the truth.

    >>> model = fl.GLM(np.eye(2), [1, 3], family=fl.families.Gaussian(1), prior=fl.priors.Normal(1), intercept=False)
    >>> fl.theory.expansions(fl.laplace(model), truth=[2, 4]).bias.round(2)
    array([-1., -2.])
    """
    require_laplace(lap)
    require_same_function(lap)
    model = prepared(lap.model)
    point = parts.internal_point(lap, "truth", truth)
    if model.traits.known_shape and not model.traits.linear_noise:
        raise ValueError(
            f"expansions needs a likelihood that is linear in the data, which {model} has not. Use a logistic, "
            "Poisson or log-density model, or a Gaussian one with a given sigma."
        )

    def examined_points(found: Expansions) -> Array:
        return np.array([lap.mode, found.penalised_truth, model.coordinates.shear.apply(point)])

    return verified(model, lambda: _expansions(lap, model, point), examined_points)


def _expansions(lap: Laplace, model: Model, point: Array) -> Expansions:
    """`point` is the truth on the internal scale."""
    _, prior_gradient, _ = parts.gaussian_prior(model, "expansions")(point)
    target = smooth_target(model)
    _, gradient, hessian = target(point, 2)
    noise = gradient - prior_gradient  # the expected log-likelihood has no gradient at the truth
    expected = _expected_laplace(model, target, point, noise)

    whiten = expected.internal_precision.whiten
    xi = expected.internal_precision.whiten_gradients(noise)
    noise_length = float(np.linalg.norm(xi))
    fisher_bound, wilks_bound = _remainder_bounds(expected, noise_length)
    excess = 2 * (target(lap.centre, 0)[0] - target(expected.centre, 0)[0])

    # F_G at the truth need not be definite for a user's model, so this is a general solve.
    first_order_bias = np.linalg.solve(-hessian, prior_gradient)
    noise_variance = -hessian - parts.with_separate_prior(model).prior_precision(point)  # V^2 = F(v*), by (4.4)
    risk = np.trace(parts.whitened(expected, noise_variance)) + np.sum(whiten(first_order_bias) ** 2)
    return Expansions(
        penalised_truth=expected.mode,
        noise=noise_length,
        fisher_remainder=float(np.linalg.norm(whiten(lap.centre - expected.centre) - xi)),
        wilks_remainder=float(excess - xi @ xi),
        fisher_bound=fisher_bound,
        wilks_bound=wilks_bound,
        bias=model.coordinates.shear.apply(expected.centre - point),
        first_order_bias=model.coordinates.shear.apply(first_order_bias),
        loss=float(np.sum(whiten(lap.centre - point) ** 2)),
        risk=float(risk),
    )


def _expected_laplace(model: Model, target: Target, truth: Array, noise: Array) -> Laplace:
    """The Gaussian at the maximum of the expected log posterior, which is the target less its linear noise."""
    expected = Callback(
        model.coordinates.dim,
        lambda v: target(v, 0)[0] - noise @ (v - truth),
        lambda v: target(v, 1)[1] - noise,
        lambda v: target(v, 2)[2],
    )
    optimum = maximise(expected, truth)
    if optimum.outcome != Outcome.CONVERGED:
        given = model.coordinates.shear.apply(truth)
        raise InferenceError(
            f"The expected log posterior has no maximum that can be found from truth={given}.", optimum
        )
    return laplace_at_optimum(model, optimum, precision_at_optimum(optimum))


def _remainder_bounds(expected: Laplace, noise: float) -> tuple[float | None, float | None]:
    """The Fisher and Wilks bounds of Theorem 2.2, on the ball of radius |xi| / nu, where it holds with certainty."""
    rows = cumulant_rows(expected.model, expected.centre)
    if rows is None:
        return None, None
    radius = noise / NU
    suprema = Suprema.of(rows, rows.whitened(parts.dense_root(expected)))
    smoothness = Smoothness.of(rows, suprema, np.array([radius]))
    if not smoothness.tau3[0] * radius <= 1 - NU:
        return None, None
    omega = float(smoothness.omega[0])
    fisher = math.sqrt(3 * omega) * noise / (1 - omega)
    wilks = omega * noise**2 / (1 - omega) + 2 * rounding.value_error(expected, rows)
    return fisher, wilks
