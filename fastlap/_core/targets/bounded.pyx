"""A target on a box, seen from the whole of R^dim."""

from libc.math cimport INFINITY, exp, expm1, fabs, log, log1p

from fastlap._core.simd.simd cimport padded
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target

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
    cdef const double[::1] lows, highs, far_scales

    def __init__(self, Target inner not None, lows, highs, far_scales):
        if not len(lows) == len(highs) == len(far_scales) == inner.dim:
            raise ValueError(f"There must be a low and a high bound for each of {inner.dim} coordinates.")
        self.inner = inner
        self.lows, self.highs, self.far_scales = lows, highs, far_scales
        self.dim, self.order = inner.dim, inner.order
        self.work_size = 4 * padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.dim
        cdef double* x = work
        cdef double* slopes = x + padded(dim)
        cdef double* growths = slopes + padded(dim)
        cdef double* bends = growths + padded(dim)
        cdef double log_jacobian = 0
        cdef Mapped mapped
        for i in range(dim):
            if self.far_scales[i]:
                mapped = about_zero(v[i], self.lows[i], self.highs[i], self.far_scales[i])
            else:
                mapped = to_bounds(v[i], self.lows[i], self.highs[i])
            # It may have been rounded onto a bound, where the user's function need not be defined.
            if not self.lows[i] < mapped.x < self.highs[i]:
                value[0] = -INFINITY
                return REJECTED
            x[i] = mapped.x
            slopes[i], growths[i], bends[i] = mapped.slope, mapped.growth, mapped.bend
            log_jacobian += mapped.log_slope

        cdef Status status = self.inner.evaluate(x, value, grad, hess, bends + padded(dim))
        if status != OK:
            return status
        value[0] += log_jacobian
        if hess:
            for i in range(dim):
                for j in range(dim):
                    hess[i * dim + j] *= slopes[i] * slopes[j]
                hess[i * dim + i] += grad[i] * slopes[i] * growths[i] + bends[i]
        if grad:
            for i in range(dim):
                grad[i] = grad[i] * slopes[i] + growths[i]
        return OK

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
