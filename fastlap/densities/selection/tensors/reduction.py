"""Makes a joint density quick to sample: fewer combinations of its terms, and a firmer prior far from the data."""

import math

import numpy as np

from fastlap._util.grids import grid
from fastlap._util.types import Array
from fastlap.bases import Tensor
from fastlap.bases.combined import Combined
from fastlap.densities.selection.smoothness.averaging import AveragedModel
from fastlap.densities.selection.smoothness.evidence import FittedFamily
from fastlap.engine.model.precision import DensePrecision

# A combination is kept if the data add this share to its prior precision. Any other would move by a sixth of its sd.
LEAST_INFORMATION = 0.03
# At most this many are kept, the best informed first, since each slows every draw.
MAX_COMBINATIONS = 240
# A part of the mode or of its shifts that is smaller than this, in prior sds, needs no combination of its own.
NEGLIGIBLE_SHIFT = 1e-6

# Far from the data, the sd of the log density is held to this many nats, or if it is more, to this share of the way up
# to a level at which an observation would have been expected. That level is then 4.5 sds away, and seldom reached.
FREE_SD = 3.0
SHARE_OF_DEPTH = 0.22
# The sd is probed on a grid with this many points along each axis for each function there.
PROBES_PER_FUNCTION = 1.5
# The extra precision at a probe starts at this share of one over its allowed variance, where it has little effect, and
# is rescaled this many times. The limits are rough, so it need not converge closely.
FIRST_PRECISION_SHARE = 0.01
RESCALINGS = 7


def on_informed_combinations(fit: FittedFamily) -> FittedFamily:
    """The same fit on the combinations that the data inform, and those that the mode and its shifts lie along.

    The rest would stay as the prior has them, add little to any band where there are data, and slow every draw. The
    prior must be diagonal. It is standard normal on the new combinations.
    """
    likelihood = fit.likelihood
    prior_sds = np.diagonal(fit.prior_precision()) ** -0.5
    hessian = likelihood.target(fit.mode, 2)[2]
    information, eigenvectors = np.linalg.eigh(-hessian * np.outer(prior_sds, prior_sds))
    count = int(np.clip((information > LEAST_INFORMATION).sum(), 1, MAX_COMBINATIONS))
    informed = eigenvectors[:, -count:][:, ::-1]

    needed = np.column_stack([fit.mode, fit.mode_shifts()]) / prior_sds[:, None]
    others, sizes, _ = np.linalg.svd(needed - informed @ (informed.T @ needed), full_matrices=False)
    directions = np.hstack([informed, others[:, sizes > NEGLIGIBLE_SHIFT]])
    combinations = prior_sds[:, None] * directions
    coordinates = directions.T @ needed
    return fit._replace(
        likelihood=likelihood.recombined(Combined(likelihood.basis, combinations), combinations),
        prior_precision=lambda: np.eye(len(coordinates)),
        mode=coordinates[:, 0].copy(),
        mode_shifts=lambda: coordinates[:, 1:],
    )


def tightened_where_empty(model: AveragedModel) -> AveragedModel:
    """The model with a tighter prior where there are no data, in combinations that this prior makes independent.

    Left alone, the log density in an empty corner swings by hundreds of nats until it meets the likelihood's wall, and
    a sampler needs as many steps for each draw. The extra precision at each probe is scaled until its sd is allowed.
    """
    likelihood, basis = model.likelihood, model.likelihood.basis
    assert isinstance(basis, Combined)
    assert isinstance(basis.inner, Tensor)
    log_partition, mean, cov = likelihood.partition(model.mode, 2)
    at_probes = basis.at(grid([np.linspace(0, 1, round(PROBES_PER_FUNCTION * size)) for size in basis.inner.shape]))
    # How far the log density lies below that which puts one observation in the area that one product resolves.
    depths = log_partition - at_probes @ model.mode - math.log(likelihood.total / basis.inner.size)
    slopes = at_probes[depths > 0] - mean  # of the log density at each empty probe, in the coefficients
    allowed_variances = np.maximum(FREE_SD, SHARE_OF_DEPTH * depths[depths > 0]) ** 2

    prior_precision = model.prior_root.T @ model.prior_root
    posterior_precision = likelihood.total * cov + prior_precision
    is_loose = _variances(posterior_precision, slopes) > allowed_variances  # the others can only become firmer
    slopes, allowed_variances = slopes[is_loose], allowed_variances[is_loose]
    extra = FIRST_PRECISION_SHARE / allowed_variances
    for _ in range(RESCALINGS):
        rooted = slopes * np.sqrt(extra)[:, None]
        extra *= _variances(posterior_precision + rooted.T @ rooted, slopes) / allowed_variances

    firmer_prior = DensePrecision.from_matrix(prior_precision + slopes.T * extra @ slopes)
    combinations = firmer_prior.dense_root()
    likelihood = likelihood.recombined(Combined(basis.inner, basis.combinations @ combinations), combinations)
    return model._replace(likelihood=likelihood, mode=firmer_prior.whiten(model.mode), prior_root=np.eye(basis.size))


def _variances(precision: Array, slopes: Array) -> Array:
    whitened = DensePrecision.from_matrix(precision).whiten_gradients(slopes)
    return np.einsum("ij,ij->i", whitened, whitened)
