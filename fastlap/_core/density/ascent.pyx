"""A damped Newton ascent of the log evidence for a density's smoothness.

The general Newton method, in optimise/newton.pyx, relies on derivatives that agree with the value: it wants a gain at
every step, and a curvature that predicts it. Here the gradient and the curvature both hold the likelihood's Hessian
fixed, so they are only roughly right, and least so in a small sample. This ascent therefore accepts a small loss, has
no line search, and learns the length of its steps as it goes.

With the general method in its place, a default `density` of 100 normal or lognormal values took 1.3 to 1.5 times as
long. Over four laws and 100 to 1e6 values it took 1.09 times as long in geometric mean.
"""

from libc.math cimport INFINITY, fabs

from fastlap._core.simd.simd cimport simd

import numpy as np

# This only ends an ascent that wanders. Its last point is still a usable smoothness.
cdef int MAX_STEPS = 40
# The parameters are logs of precisions. A plain step changes none by more than a factor of 20, since the quadratic
# model does not hold much further; and a step that changes none by 5% is not worth a fit.
cdef double LONGEST_STEP = 3
cdef double SHORTEST_STEP = 0.05
# A step may lose this many nats, since the derivatives are not exact. After a worse one, this share of it is tried.
cdef double TOLERATED_LOSS = 1
cdef double BACKTRACK = 0.25

# The ascent ends at this Newton decrement, in squared sds, where about 0.01 nats are left to gain. With fewer than this
# many parameters it goes on in proportion, so that each is as near to its peak.
cdef double NEAR_PEAK = 0.02
cdef double MANY_PARAMETERS = 10

# After a step past the peak the next is halved, and otherwise the damping eases by this factor. It is less than two, so
# that steps which go to and fro shrink.
cdef double DAMPING_RECOVERY = 1.5
# A Newton step on a parabola gains half of what the slope promises. While steps gain more than this share, the surface
# is straighter than its curvature says, and the steps are stretched: Newton's step up to the first factor, and the
# limit on its length up to the second.
cdef double STRAIGHT_GAIN = 0.75
cdef double MOST_STEP_STRETCH = 2
cdef double MOST_LIMIT_STRETCH = 4


cdef class Surface:
    """The function to climb. ascent.pxd gives the two methods that a subclass defines."""

    cdef int evaluate(self, const double* theta, double* value) except -1 nogil:
        value[0] = -INFINITY

    cdef int accept(self, double* gradient, double* newton_step) except -1 nogil:
        pass

    def ascend(self, start):
        """Where the ascent ends and the value there, which is minus infinity if there is no fit at the start."""
        result = np.array(start, np.float64)
        if result.shape != (self.size,):
            raise ValueError(f"start must have the shape ({self.size},).")
        cdef double[::1] theta = result, trial, step, gradient, newton_step
        trial, step, gradient, newton_step = np.zeros((4, self.size))
        cdef Py_ssize_t i, n = self.size
        cdef double tolerance = NEAR_PEAK * min(n / MANY_PARAMETERS, 1)
        cdef double value, length
        cdef double accepted_value = -INFINITY, promised_gain = INFINITY
        cdef double damping = 1, stretch = 1
        with nogil:
            for _ in range(MAX_STEPS):
                for i in range(n):
                    trial[i] = theta[i] + step[i]
                self.evaluate(&trial[0], &value)
                if not value > accepted_value - TOLERATED_LOSS:
                    for i in range(n):
                        step[i] *= BACKTRACK
                    promised_gain = INFINITY
                    if largest_entry(&step[0], n) < SHORTEST_STEP:
                        break
                    continue

                if value - accepted_value > STRAIGHT_GAIN * promised_gain:
                    stretch = min(2 * stretch, MOST_LIMIT_STRETCH)
                else:
                    stretch = 1
                accepted_value = value
                theta[:] = trial
                self.accept(&gradient[0], &newton_step[0])
                if simd.dot(&gradient[0], &step[0], n) < 0:  # the step went past the peak
                    damping /= 2
                else:
                    damping = min(DAMPING_RECOVERY * damping, 1)
                if damping * simd.dot(&newton_step[0], &gradient[0], n) < tolerance:
                    break

                length = min(damping * min(stretch, MOST_STEP_STRETCH),
                             stretch * LONGEST_STEP / largest_entry(&newton_step[0], n))
                for i in range(n):
                    step[i] = length * newton_step[i]
                promised_gain = simd.dot(&step[0], &gradient[0], n)
        return result, accepted_value


cdef class PythonSurface(Surface):
    """A surface given by two Python functions: evaluate(theta), and accept(), which returns the gradient and step."""

    cdef object python_evaluate, python_accept

    def __init__(self, Py_ssize_t size, evaluate, accept):
        self.size = size
        self.python_evaluate = evaluate
        self.python_accept = accept

    cdef int evaluate(self, const double* theta, double* value) except -1 nogil:
        with gil:
            value[0] = self.python_evaluate(np.array([theta[i] for i in range(self.size)]))

    cdef int accept(self, double* gradient, double* newton_step) except -1 nogil:
        with gil:
            slopes, moves = self.python_accept()
            for i in range(self.size):
                gradient[i] = slopes[i]
                newton_step[i] = moves[i]


cdef double largest_entry(const double* x, Py_ssize_t n) noexcept nogil:
    """The greatest absolute value."""
    cdef double least, greatest
    simd.extremes(x, n, &least, &greatest)
    return max(fabs(least), fabs(greatest))
