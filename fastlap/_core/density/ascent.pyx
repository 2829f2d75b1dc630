"""A damped Newton ascent of a log evidence whose curvature is only roughly known."""

from libc.math cimport INFINITY, fabs

from fastlap._core.simd.simd cimport simd

import numpy as np

cdef int MAX_STEPS = 40
cdef double LONGEST_STEP = 3, SHORTEST_STEP = 0.05
cdef double TOLERATED_LOSS = 1  # in nats, since the fits on the way are not exact
cdef double NEAR_PEAK = 0.02  # the Newton decrement, in squared sds, for ten parameters or more
# While steps gain this share of what the slope promised, they lengthen, up to this many times.
cdef double STRAIGHT = 0.75, BOLDEST = 4


cdef class Surface:
    cdef int evaluate(self, const double* theta, double* value) except -1 nogil:
        value[0] = -INFINITY

    cdef int keep(self, double* gradient, double* turn) except -1 nogil:
        pass

    def ascend(self, start):
        """Where the ascent ends and the value there, which is minus infinity if there is no fit at the start."""
        result = np.array(start, np.float64)
        if result.shape != (self.size,):
            raise ValueError(f"start must have the shape ({self.size},).")
        cdef double[::1] theta = result, trial, step, gradient, turn
        trial, step, gradient, turn = np.zeros((4, self.size))
        cdef double value, best = -INFINITY, damping = 1, boldness = 1, promised = INFINITY, scale
        cdef Py_ssize_t n = self.size
        with nogil:
            for _ in range(MAX_STEPS):
                simd.add_three(&theta[0], &step[0], 0, &step[0], n, &trial[0])
                self.evaluate(&trial[0], &value)
                if not value > best - TOLERATED_LOSS:
                    simd.affine(&step[0], n, 0, 0.25, 0, &step[0])
                    promised = INFINITY
                    if largest(&step[0], n) < SHORTEST_STEP:
                        break
                    continue
                boldness = min(2 * boldness, BOLDEST) if value - best > STRAIGHT * promised else 1
                best, theta[:] = value, trial
                self.keep(&gradient[0], &turn[0])
                # If the last step went past the peak, the next is shorter.
                damping = damping / 2 if simd.dot(&gradient[0], &step[0], n) < 0 else min(1.5 * damping, 1)
                if damping * simd.dot(&turn[0], &gradient[0], n) < NEAR_PEAK * min(n / 10.0, 1):
                    break
                scale = min(damping * min(boldness, 2), boldness * LONGEST_STEP / largest(&turn[0], n))
                simd.affine(&turn[0], n, 0, scale, 0, &step[0])
                promised = simd.dot(&step[0], &gradient[0], n)
        return result, best


cdef class Callbacks(Surface):
    """For a surface that is written in Python: value(theta), and keep(), which returns the gradient and the step."""

    cdef object value, kept

    def __init__(self, Py_ssize_t size, value, keep):
        self.size, self.value, self.kept = size, value, keep

    cdef int evaluate(self, const double* theta, double* value) except -1 nogil:
        with gil:
            value[0] = self.value(np.array([theta[i] for i in range(self.size)]))

    cdef int keep(self, double* gradient, double* turn) except -1 nogil:
        with gil:
            for i, (slope, move) in zip(range(self.size), zip(*self.kept())):
                gradient[i], turn[i] = slope, move


cdef double largest(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double least, greatest
    simd.extremes(x, n, &least, &greatest)
    return max(fabs(least), fabs(greatest))
