"""Draws of the latent gamma variables that several families mix over."""

import numpy as np

from fastlap._util.types import Array


def draw_log_gammas(shapes: Array, rng: np.random.Generator) -> Array:
    """The logs of Gamma(shape, rate 1) variables.

    At a small shape a the variable itself underflows. So it is drawn as Gamma(a + 1) U^(1 / a), for a uniform U.
    """
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
