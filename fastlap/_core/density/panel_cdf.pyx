"""A distribution function that is one polynomial on each of many panels of [0, 1], and its inverse."""

from libc.math cimport fabs

import numpy as np

cdef enum:
    TERMS = 8  # of each panel's integral, whose constant is zero
    # Bisection alone would pass the tolerance below in fewer steps than this.
    MAX_STEPS = 50
    # A search starts from a table of this many equal cells for each panel, so it seldom has more than one step to go.
    CELLS_PER_PANEL = 2

# Newton's method stops at a step this small, as a share of a panel. What remains is about the square of that.
cdef double STEP_TOLERANCE = 1e-8


cdef class Search:
    """Finds the panel of a value among ascending `ends` that run from 0 to 1, by a table and then by bisection."""

    cdef const double[::1] ends
    cdef const Py_ssize_t[::1] firsts
    cdef Py_ssize_t cells

    def __init__(self, ends):
        self.ends, self.cells = ends, CELLS_PER_PANEL * (len(ends) - 1)
        self.firsts = np.searchsorted(ends[1 : len(ends) - 1], (np.arange(self.cells + 2) - 0.5) / self.cells)

    cdef inline Py_ssize_t panel(self, double value) noexcept nogil:
        """The first whose upper end reaches the value."""
        cdef double place = value * self.cells + 0.5
        cdef Py_ssize_t middle, cell = <Py_ssize_t>min(place, self.cells) if place > 0 else 0
        cdef Py_ssize_t low = self.firsts[cell], high = self.firsts[cell + 1]
        while high - low > 1:
            middle = (low + high) // 2
            if self.ends[middle + 1] < value:
                low = middle + 1
            else:
                high = middle
        return low + (low < high and self.ends[low + 1] < value)


cdef class PolynomialCdf:
    """On panel k it is at_breaks[k] + sum_j integrals[k, j] t^(j + 1), where t runs from 0 to 1 across the panel."""

    cdef Search breaks, at_breaks
    cdef const double[:, ::1] integrals
    cdef tuple arguments

    def __init__(self, breaks, at_breaks, integrals):
        if len(breaks) < 2 or len(at_breaks) != len(breaks) or integrals.shape != (len(breaks) - 1, TERMS):
            raise ValueError(f"Polynomials of shape {integrals.shape} do not fit {len(breaks)} breaks.")
        self.breaks, self.at_breaks, self.integrals = Search(breaks), Search(at_breaks), integrals
        self.arguments = breaks, at_breaks, integrals

    def __reduce__(self):
        return PolynomialCdf, self.arguments

    def cdf(self, const double[:] u):
        result = np.empty(u.shape[0])
        cdef double[::1] out = result
        cdef const double* breaks = &self.breaks.ends[0]
        cdef const double* levels = &self.at_breaks.ends[0]
        cdef double t, slope
        cdef Py_ssize_t i, k
        with nogil:
            for i in range(u.shape[0]):
                k = self.breaks.panel(u[i])
                t = (u[i] - breaks[k]) / (breaks[k + 1] - breaks[k])
                out[i] = min(levels[k] + max(integral(&self.integrals[k, 0], t, &slope), 0.0), levels[k + 1])
        return result

    def ppf(self, const double[:] q):
        """For q strictly between 0 and 1."""
        result = np.empty(q.shape[0])
        cdef double[::1] out = result
        cdef const double* breaks = &self.breaks.ends[0]
        cdef const double* levels = &self.at_breaks.ends[0]
        cdef double t
        cdef Py_ssize_t i, k
        with nogil:
            for i in range(q.shape[0]):
                k = self.at_breaks.panel(q[i])
                t = inverse(&self.integrals[k, 0], q[i] - levels[k], levels[k + 1] - levels[k])
                out[i] = breaks[k] + t * (breaks[k + 1] - breaks[k])
        return result


cdef inline double integral(const double* c, double t, double* slope) noexcept nogil:
    """Estrin's scheme, whose terms need not wait for each other."""
    cdef double t2 = t * t, t4 = t2 * t2
    slope[0] = ((c[0] + 2 * c[1] * t) + t2 * (3 * c[2] + 4 * c[3] * t)
                + t4 * ((5 * c[4] + 6 * c[5] * t) + t2 * (7 * c[6] + 8 * c[7] * t)))
    return t * ((c[0] + c[1] * t) + t2 * (c[2] + c[3] * t) + t4 * ((c[4] + c[5] * t) + t2 * (c[6] + c[7] * t)))


cdef inline double inverse(const double* c, double wanted, double mass) noexcept nogil:
    """Newton's method, with bisection wherever it strays. It starts where a linear density would put t."""
    cdef double share = wanted / mass, tilt = 1 - c[0] / mass, low = 0, high = 1, slope, excess, newton
    cdef double t = share + tilt * share * (1 - share) if fabs(tilt) < 1 else share
    for _ in range(MAX_STEPS):
        excess = integral(c, t, &slope) - wanted
        newton = t - excess / slope
        if fabs(newton - t) < STEP_TOLERANCE:
            return min(max(newton, 0.0), 1.0)
        low, high = t if excess < 0 else low, t if excess > 0 else high
        t = newton if low <= newton <= high else (low + high) / 2
    return t
