"""The expansions of section 2, which need the truth, and so are for simulations."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.optimise.newton import Outcome, maximise
from fastlap._core.targets.foreign import Callback
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.accuracy import rounding
from fastlap.engine.accuracy.paper import NU, Smoothness
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.rows import cumulant_rows
from fastlap.engine.model.contract import smooth_target
from fastlap.engine.results.laplace import Laplace, require_laplace
from fastlap.errors import InferenceError
from fastlap.theory import parts


class Expansions(NamedTuple):
    """v* is the truth, and v*_G the maximum of the expected log posterior. Lengths are in the norm of F_G(v*_G)."""

    penalised_truth: Array  # v*_G
    noise: float  # |xi|, the length of the whitened noise in the gradient
    fisher_remainder: float  # how far m - v*_G is from the noise's own step, (2.8)
    wilks_remainder: float  # 2 logp(m) - 2 logp(v*_G) - |xi|^2, Theorem 2.2
    # Certified limits on the sizes of both, or None if the theorem's condition cannot be shown.
    fisher_bound: float | None
    wilks_bound: float | None
    bias: Array  # v*_G - v*
    first_order_bias: Array  # -F_G(v*)^-1 G^2 v*, (2.11)
    loss: float  # the squared length of m - v*
    risk: float  # its mean to first order: p_G plus the squared length of the first-order bias, (2.17)


@serial_blas
def expansions(lap: Laplace, truth: ArrayLike) -> Expansions:
    """The Fisher and Wilks expansions, the bias and the risk, if the data came from the model at `truth`.

    The data must enter the log-likelihood linearly, so that its gradient at the truth is all the noise there is. That
    holds for logistic, Poisson and log-density models, and for a Gaussian one with a given sigma. For a `Custom` model
    it is taken on trust.
    """
    require_laplace(lap)
    model, point = lap.model, parts.internal_point(lap, "truth", truth)
    if model.traits.known_shape and not model.traits.linear_noise:
        raise ValueError(
            f"expansions needs a likelihood that is linear in the data, which {model} has not. Use a logistic, "
            "Poisson or log-density model, or a Gaussian one with a given sigma."
        )
    target, (_, pull, _) = smooth_target(model), parts.gaussian_prior(model, "expansions")(point)
    _, gradient, hessian = target(point, 2)
    noise = gradient - pull
    expected = Callback(
        model.coordinates.dim,
        lambda v: target(v, 0)[0] - noise @ (v - point),
        lambda v: target(v, 1)[1] - noise,
        lambda v: target(v, 2)[2],
    )
    optimum = maximise(expected, point)
    if optimum.outcome != Outcome.CONVERGED:
        raise InferenceError(f"The expected log posterior has no maximum that can be found from {truth=}.", optimum)

    centre = Laplace(model, optimum)
    xi, bias = noise @ centre.factor, np.linalg.solve(-hessian, pull)
    error, loss, shift = np.linalg.solve(
        centre.factor, np.transpose([lap.centre - centre.centre, lap.centre - point, bias])
    ).T
    excess = 2 * (target(lap.centre, 0)[0] - target(centre.centre, 0)[0])
    variance = np.trace(
        parts.whitened(centre, -hessian - parts.with_separate_prior(model).prior_precision(point))
    )  # V^2 = F(v*), (4.4)
    return Expansions(
        centre.mode,
        float(np.linalg.norm(xi)),
        float(np.linalg.norm(error - xi)),
        float(excess - xi @ xi),
        *_remainder_bounds(centre, float(np.linalg.norm(xi))),
        model.coordinates.shear.apply(centre.centre - point),
        model.coordinates.shear.apply(bias),
        float(loss @ loss),
        float(variance + shift @ shift),
    )


def _remainder_bounds(centre: Laplace, noise: float) -> tuple[float | None, float | None]:
    """Theorem 2.2 on the ball of radius |xi| / nu, where it holds with certainty."""
    rows, radii = cumulant_rows(centre.model, centre.centre), np.array([noise / NU])
    if rows is None:
        return None, None
    omega, tau3, _ = (
        float(value[0]) for value in Smoothness.of(rows, Suprema.of(rows, rows.whitened(centre.factor)), radii)
    )
    if not tau3 * radii[0] <= 1 - NU:
        return None, None
    wilks = omega * noise**2 / (1 - omega) + 2 * rounding.value_error(centre, rows)
    return math.sqrt(3 * omega) * noise / (1 - omega), wilks
