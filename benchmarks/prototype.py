"""MALA as one would first write it: the peer for the compiled sampler."""

import numpy as np


def numpy_mala(logp, grad, start, cov, step, draws):
    """One density and one gradient a draw, with all the random numbers made in advance."""
    rng, factor = np.random.default_rng(0), np.linalg.cholesky(cov)
    noises, thresholds = rng.normal(size=(draws, len(start))), np.log(rng.random(draws))
    v, value, slope, out = start, logp(start), grad(start) @ factor, np.empty_like(noises)
    for i, noise in enumerate(noises):
        momentum = noise + step / 2 * slope
        new = v + factor @ (step * momentum)
        new_value, new_slope = logp(new), grad(new) @ factor
        momentum += step / 2 * new_slope
        if thresholds[i] < new_value - value + (noise @ noise - momentum @ momentum) / 2:
            v, value, slope = new, new_value, new_slope
        out[i] = v
    return out
