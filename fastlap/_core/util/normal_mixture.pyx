"""Quantiles of mixtures of normals."""

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, erfc, exp, fabs, log, sqrt

import numpy as np

# A step of Newton's method is the last if it changes the log of the tail by less than this. It leaves about the square.
cdef double LAST_STEP = 1e-4
cdef int MAX_STEPS = 100  # which bisection alone would need to reach rounding


def lower_quantiles(const double[:, ::1] means, const double[:, ::1] sds, const double[::1] weights, double tail,
                    double score):
    """The quantile `tail` of each row's mixture of N(means[i, k], sds[i, k]^2). `score` is the standard normal's.

    The weights sum to one. A row's sds are all positive or all zero.
    """
    if not means.shape[1] == sds.shape[1] == weights.shape[0] > 0 or means.shape[0] != sds.shape[0]:
        raise ValueError("Each component needs a mean, an sd and a weight.")
    result = np.empty(means.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(means.shape[0]):
            out[i] = lower_quantile(&means[i, 0], &sds[i, 0], &weights[0], weights.shape[0], tail, score)
    return result


cdef double lower_quantile(const double* means, const double* sds, const double* weights, Py_ssize_t count,
                           double tail, double score) noexcept nogil:
    """Newton's method on the log of the distribution function. It bisects if a step would leave the bracket."""
    cdef Py_ssize_t k
    cdef double low = INFINITY, high = -INFINITY, x = 0, own, z, mass, density, excess
    for k in range(count):  # the mixture's quantile lies among those of its components
        own = means[k] + score * sds[k]
        low, high = min(low, own), max(high, own)
        x += weights[k] * own
    for _ in range(MAX_STEPS):
        if not low < high:
            return low
        mass = density = 0
        for k in range(count):
            z = (x - means[k]) / sds[k]
            mass += weights[k] * erfc(-z * M_SQRT1_2) / 2
            density += weights[k] * exp(-z * z / 2) / sds[k]
        excess = log(mass / tail)
        if excess > 0:
            high = x
        else:
            low = x
        x -= excess * mass / density * sqrt(2 * M_PI)
        if not low <= x <= high:
            x = (low + high) / 2
        elif fabs(excess) < LAST_STEP:
            break
    return x
