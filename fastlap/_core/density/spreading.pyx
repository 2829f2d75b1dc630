"""Weighted points that have the cubic moments of each bin of a sample, and can be sorted into other bins.

Within a bin, t runs from -1 to 1, and its moments are the sums of weight * t^k for k up to 3.
"""

from libc.math cimport sqrt

import numpy as np

cdef enum:
    NODES = 4  # Gauss-Legendre nodes in each piece of a bin, which integrate the product of two cubics exactly

cdef double[NODES] POINTS = [-0.8611363115940526, -0.3399810435848563, 0.3399810435848563, 0.8611363115940526]
cdef double[NODES] MASSES = [0.3478548451374538, 0.6521451548625461, 0.6521451548625461, 0.3478548451374538]
# A smaller variance of t is rounding error, and the bin holds one value.
cdef double LEAST_VARIANCE = 1e-12


cdef struct Bin:
    double low, high  # where its values can lie
    double count, mean, variance, third  # with the mean in x, and central moments in units of half that range


cdef struct Output:
    double* x
    double* weights
    Py_ssize_t count


cdef inline void emit(Output* out, double x, double weight) noexcept nogil:
    out.x[out.count], out.weights[out.count] = x, weight
    out.count += 1


cdef inline Bin described(const double* moments, double start, double end, double low, double high) noexcept nogil:
    """The bin from `start` to `end`, of data that lie between `low` and `high`."""
    cdef double count = moments[0], mean = moments[1] / count, square = moments[2] / count
    cdef double variance = square - mean * mean, third = moments[3] / count - mean * (3 * variance + mean * mean)
    low, high = min(max(start, low), high), max(min(end, high), low)
    cdef double x = min(max(start + (end - start) * (1 + mean) / 2, low), high)
    if not (variance > LEAST_VARIANCE and low < high):
        return Bin(low, high, count, x, 0, 0)
    cdef double stretch = (end - start) / (high - low)
    return Bin(low, high, count, x, variance * stretch * stretch, third * stretch * stretch * stretch)


cdef inline void emit_gauss_rule(Bin b, Output* out) noexcept nogil:
    """The two points with the bin's moments. They are its own values if it has no more than two."""
    if not b.variance:
        emit(out, b.mean, b.count)
        return
    # Their distances from the mean are the roots of d^2 - d third / variance - variance.
    cdef double middle = b.third / (2 * b.variance), reach = sqrt(middle * middle + b.variance)
    cdef double half = (b.high - b.low) / 2, tilt = middle / reach
    emit(out, max(b.mean + half * (middle - reach), b.low), b.count * (1 + tilt) / 2)
    emit(out, min(b.mean + half * (middle + reach), b.high), b.count * (1 - tilt) / 2)


cdef inline bint emit_cubic(Bin b, const double* cuts, Py_ssize_t count, Output* out) noexcept nogil:
    """Nodes in each piece between the cuts, for the cubic density with the bin's moments. False if it is negative."""
    cdef double half = (b.high - b.low) / 2, mean = (b.mean - b.low) / half - 1
    cdef double square = b.variance + mean * mean, cube = b.third + mean * (3 * b.variance + mean * mean)
    # The density is the sum of (2k + 1) E[P_k] P_k(t) / 2 over the Legendre polynomials P_k.
    cdef double second = 5 * (3 * square - 1) / 4, third = 7 * (5 * cube - 3 * mean) / 4
    cdef double c0 = 1 - second, c1 = 3 * (mean - third), c2 = 3 * second, c3 = 5 * third
    cdef double t, density, reach, start = -1, end
    cdef Py_ssize_t i, k, before = out.count
    for i in range(count + 1):
        end = (cuts[i] - b.low) / half - 1 if i < count else 1
        reach = (end - start) / 2
        for k in range(NODES):
            t = start + reach * (1 + POINTS[k])
            density = c0 + t * (c1 + t * (c2 + t * c3))
            if not density > 0:
                out.count = before
                return False
            emit(out, min(b.low + half * (1 + t), b.high), b.count * density * reach * MASSES[k] / 2)
        start = end
    return True


def spread(const double[:, ::1] moments, const double[::1] edges, double low, double high, const double[::1] cuts):
    """(x, weights) for data from `low` to `high` that have these moments in the bins between the ascending `edges`.

    A bin that some of the ascending `cuts` divide is shared among its pieces as by the cubic density that has its
    moments. One that is whole, or too sparse for that density to be positive, becomes two points.
    """
    cdef Py_ssize_t i, first, last = 0, bins = moments.shape[0], count = cuts.shape[0]
    if moments.shape[1] != 4 or edges.shape[0] != bins + 1:
        raise ValueError(f"Moments of the shape {np.shape(moments)} do not fit {edges.shape[0]} edges.")
    x, weights = np.empty((2, NODES * (bins + count)))
    cdef double[::1] x_view = x, weight_view = weights
    cdef Output out = Output(&x_view[0], &weight_view[0], 0)
    cdef Bin b
    with nogil:
        for i in range(bins):
            if not moments[i, 0] > 0:
                continue
            b = described(&moments[i, 0], edges[i], edges[i + 1], low, high)
            first = last
            while first < count and cuts[first] <= b.low:
                first += 1
            last = first
            while last < count and cuts[last] < b.high:
                last += 1
            if not (b.variance and last > first and emit_cubic(b, &cuts[first], last - first, &out)):
                emit_gauss_rule(b, &out)
    return x[:out.count], weights[:out.count]
