"""Effective dimensions, and the radii that follow from them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap.engine.accuracy.paper import radius
from fastlap.engine.results.laplace import Laplace, require_laplace
from fastlap.theory import parts


class Dimensions(NamedTuple):
    laplace: float  # p(m) = tr(F_G^-1 F), (3.3)
    noise: float  # p_G = tr(F_G^-1 V^2), with V^2 the variance of the likelihood's gradient, (2.2)
    noise_norm: float  # lambda_G, the largest eigenvalue behind that trace
    sandwich: bool  # whether V^2 was estimated from the data, or else taken to be F
    sample_size: float  # n, the least eigenvalue of F_G (section 2.4); it depends on the coordinates' units

    @property
    def estimation_ratio(self) -> float:
        """p_G / n, which must be small for the mode to concentrate."""
        return self.noise / self.sample_size

    @property
    def concentration_ratio(self) -> float:
        """p / n, which must be small for the posterior to concentrate."""
        return self.laplace / self.sample_size

    @property
    def approximation_ratio(self) -> float:
        """p^3 / n, which the paper needs to be small for Laplace to be accurate."""
        return self.laplace**3 / self.sample_size


@serial_blas
def dimensions(lap: Laplace, scores: ArrayLike | None = None) -> Dimensions:
    """The effective dimensions and sample size.

    A GLM with no inferred dispersion estimates V^2 from its rows. Other models keep no observations, so they take
    V^2 = F unless they are given `scores`: a row for each observation, with the gradient of its log-likelihood up to
    a constant. For a log-density model that is `basis(x)`.
    """
    require_laplace(lap)
    if scores is None:
        variance = lap.model.score_variance(lap.centre) if isinstance(lap.model, parts.HasScoreVariance) else None
        noise = parts.information(lap) if variance is None else parts.whitened(lap, variance)
    else:
        given = checks.finite_array("scores", scores)
        if given.ndim != 2 or given.shape[1] != lap.coordinates.dim or len(given) < 2:
            raise ValueError(f"scores must have shape (observations, {lap.coordinates.dim}), not {given.shape}.")
        centred = (given - given.mean(axis=0)) @ lap.root
        variance = noise = centred.T @ centred
    size = 1 / float(np.linalg.norm(lap.root, 2)) ** 2
    norm = float(np.linalg.eigvalsh(noise)[-1])
    return Dimensions(lap.effective_dimension, float(np.trace(noise)), norm, variance is not None, size)


def concentration_radius(lap: Laplace, x: float) -> float:
    """A radius beyond which |F^1/2 (v - m)| has posterior probability at most exp(-x), if omega <= 1/3.

    It is (2 sqrt(p(m)) + sqrt(2 x)) / nu with nu = 2/3 (Proposition 3.1). `fl.accuracy` certifies omega.
    """
    require_laplace(lap)
    return float(radius(max(lap.effective_dimension, 0), checks.between("x", x, 0)))


def estimation_radius(lap: Laplace, x: float, scores: ArrayLike | None = None) -> float:
    """r_G of (2.2), which the whitened noise in the gradient is assumed to pass with probability at most 3 exp(-x)."""
    found = dimensions(lap, scores)
    return math.sqrt(max(found.noise, 0)) + math.sqrt(2 * checks.between("x", x, 0) * max(found.noise_norm, 0))


@serial_blas
def contraction_radius(lap: Laplace, x: float, truth: ArrayLike | None = None) -> float:
    """A Euclidean radius about the truth that holds all but 2 exp(-x) of the posterior, by (2.14) and (3.9).

    It is an estimate: matrices are taken at the mode, and so is the bias unless the `truth` is given.
    """
    noise, size = estimation_radius(lap, x), dimensions(lap).sample_size
    point = lap.centre if truth is None else parts.internal_point(lap, "truth", truth)
    bias = lap.root @ (parts.gaussian_prior(lap.model, "contraction_radius")(point)[1] @ lap.factor)
    # (3.9) divides by the least eigenvalue of F, which may be zero. With the prior counted in F, p(m) is dim.
    spread = float(radius(lap.coordinates.dim, x)) / math.sqrt(size)
    informed, axes = np.linalg.eigh(parts.information(lap))
    if informed[0] > 1e-9:
        widest = float(np.linalg.norm(lap.root @ (axes / np.sqrt(informed)), 2))
        spread = min(spread, concentration_radius(lap, x) * widest)
    return 3 * float(np.linalg.norm(bias)) + 3 * noise / math.sqrt(size) + spread
