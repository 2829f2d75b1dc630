"""A target on a box, seen from the whole of R^dim."""

from libc.math cimport INFINITY, NAN, exp, expm1, fabs, isfinite, log, log1p
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target

import numpy as np

# Within this many of its scales from zero, the map about zero is the identity to rounding.
cdef double LINEAR_REACH = 1e-17


# The map from an unconstrained coordinate v to a bounded one x, at one point.
ctypedef struct Mapped:
    double x
    double slope  # dx/dv
    double log_slope
    double growth  # the derivative of log_slope
    double bend  # its second derivative


cdef inline Mapped to_half_line(double v, double bound, double side) noexcept nogil:
    """`side` is 1 for the values above the bound, and -1 for those below it."""
    cdef double distance = exp(side * v)
    return Mapped(x=bound + side * distance, slope=distance, log_slope=side * v, growth=side, bend=0)


cdef inline Mapped to_interval(double v, double low, double high) noexcept nogil:
    """It measures from the nearer bound, so that x keeps its precision there."""
    cdef double odds = exp(-fabs(v))
    cdef double share = odds / (1 + odds)  # of the way from the nearer bound
    return Mapped(
        x=low + (high - low) * share if v < 0 else high - (high - low) * share,
        slope=(high - low) * share * (1 - share),
        log_slope=log(high - low) - fabs(v) - 2 * log1p(odds),
        growth=1 - 2 * share if v < 0 else 2 * share - 1,
        bend=-2 * share * (1 - share),
    )


cdef inline Mapped about_zero(double v, double low, double high, double scale) noexcept nogil:
    """The same maps for low < 0 < high, with v shifted and stretched so that x is close to v until it nears a bound.

    With t = v / scale and 1 / scale = 1 / high - 1 / low, x = scale (e^t - 1) / (scale e^t / high - scale / low).
    """
    cdef double side = -1 if v < 0 else 1, t = fabs(v) / scale
    cdef double ahead = scale / (-low if v < 0 else high), behind = scale / (high if v < 0 else -low) * exp(-t)
    cdef double total = ahead + behind, log_slope = -t - 2 * log(total)
    return Mapped(
        x=v if t < LINEAR_REACH else -side * scale * expm1(-t) / total,
        slope=exp(log_slope),
        log_slope=log_slope,
        growth=side * (behind - ahead) / total / scale,
        bend=-2 * (ahead / total / scale) * (behind / total / scale),
    )


cdef inline Mapped to_bounds(double v, double low, double high) noexcept nogil:
    if low == -INFINITY and high == INFINITY:
        return Mapped(x=v, slope=1, log_slope=0, growth=0, bend=0)
    if high == INFINITY:
        return to_half_line(v, low, 1)
    if low == -INFINITY:
        return to_half_line(v, high, -1)
    return to_interval(v, low, high)


cdef class Bounded(Target):
    """The inner target at x = low + exp(v), high - exp(-v) or low + (high - low) expit(v), plus the log Jacobian.

    A coordinate whose entry of `far_scales` is positive is mapped `about_zero` with that scale.
    `Bounds`, in engine/model/coordinates.py, has the same maps for arrays of draws.
    """

    cdef Target inner
    cdef const double[::1] lows, highs, far_scales, zeros
    cdef const Py_ssize_t[::1] bounded

    def __init__(self, Target inner not None, lows, highs, far_scales):
        if not len(lows) == len(highs) == len(far_scales) == inner.dim:
            raise ValueError(f"There must be a low and a high bound for each of {inner.dim} coordinates.")
        self.inner = inner
        self.lows, self.highs, self.far_scales = lows, highs, far_scales
        self.dim, self.order = inner.dim, inner.order
        self.bounded, self.zeros = np.flatnonzero(np.isfinite(lows) | np.isfinite(highs)), np.zeros(self.dim)
        cdef Py_ssize_t maps_size = self.bounded.shape[0] * (sizeof(Mapped) // sizeof(double))
        self.work_size = padded(inner.work_size) + padded(self.dim) + padded(maps_size)

    cdef bint place(self, double* x, double* log_jacobian, Mapped* maps) noexcept nogil:
        """Move a point to the box in place, and keep the map of each bounded coordinate. False if it is not inside."""
        cdef Py_ssize_t i, k
        log_jacobian[0] = 0
        if not isfinite(simd.dot(x, &self.zeros[0], self.dim)):  # which is zero unless it meets a NaN or an infinity
            return False
        for k in range(self.bounded.shape[0]):
            i = self.bounded[k]
            if self.far_scales[i]:
                maps[k] = about_zero(x[i], self.lows[i], self.highs[i], self.far_scales[i])
            else:
                maps[k] = to_bounds(x[i], self.lows[i], self.highs[i])
            # It may have been rounded onto a bound, where the user's function need not be defined.
            if not self.lows[i] < maps[k].x < self.highs[i]:
                return False
            x[i] = maps[k].x
            log_jacobian[0] += maps[k].log_slope
        return True

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, j, k, dim = self.dim
        cdef double* x = work + padded(self.inner.work_size)
        cdef Mapped* maps = <Mapped*>(x + padded(dim))
        cdef double log_jacobian
        memcpy(x, v, dim * sizeof(double))
        if not self.place(x, &log_jacobian, maps):
            value[0] = -INFINITY
            return REJECTED
        cdef Status status = self.inner.evaluate(x, value, grad, hess, work)
        if status != OK:
            return status
        value[0] += log_jacobian
        for k in range(self.bounded.shape[0] if grad else 0):
            i = self.bounded[k]
            if hess:
                for j in range(dim):
                    hess[i * dim + j] *= maps[k].slope
                    hess[j * dim + i] *= maps[k].slope
                hess[i * dim + i] += grad[i] * maps[k].slope * maps[k].growth + maps[k].bend
            grad[i] = grad[i] * maps[k].slope + maps[k].growth
        return OK

    def values(self, rows):
        """The inner target takes all the rows that are inside at once, since it may have a faster way with many."""
        points = np.array(rows, order="C")
        cdef double[:, ::1] x = points
        if x.shape[1] != self.dim:
            raise ValueError(f"This target takes {self.dim} coordinates, not {x.shape[1]}.")
        result = np.empty(x.shape[0])
        cdef double[::1] out = result, work = np.empty(self.work_size - self.inner.work_size)
        cdef Py_ssize_t row, inside = 0
        with nogil:
            for row in range(x.shape[0]):
                if self.place(&x[row, 0], &out[row], <Mapped*>&work[0]):
                    if inside < row:
                        memcpy(&x[inside, 0], &x[row, 0], self.dim * sizeof(double))
                    inside += 1
                else:
                    out[row] = NAN
        if inside == x.shape[0]:
            return result + self.inner.values(points)
        is_outside = np.isnan(result)
        if inside:
            result[~is_outside] += self.inner.values(points[:inside])
        result[is_outside] = -INFINITY
        return result

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
