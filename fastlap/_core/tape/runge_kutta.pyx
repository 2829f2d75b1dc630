"""Explicit Runge-Kutta pairs with dense output, and their discrete adjoint.

Stage s is at the point (t + c_s h, y + h Σ_r a_sr k_r), and k_s is f there. The end of the step counts as a stage, and
any stages after it serve the dense output alone. That is y + h Σ_j b_j(x) Σ_s dense_js k_s at the time t + x h.
"""

from libc.math cimport fabs, sqrt
from libc.string cimport memset

from fastlap._core.simd.simd cimport padded
from fastlap._core.tape.inner cimport InnerFunction, copy_few
from fastlap._core.tape.stepper cimport Solve, Step, Stepper, points_of, tolerance_of

import numpy as np

cdef enum:
    MAX_DEGREE = 7  # of the dense output

# DOP853 tempers its error estimate of order 5 by this much of the square of one of order 3.
cdef double SECOND_ESTIMATE_WEIGHT = 0.01


cdef inline double weighted_sum(const double* weights, const double* x, Py_ssize_t stride,
                                Py_ssize_t count) noexcept nogil:
    cdef const volatile double* single = x  # as in copy_few
    cdef double total = 0
    cdef Py_ssize_t r
    for r in range(count):
        total += weights[r] * single[r * stride]
    return total


cdef class RungeKutta(Stepper):
    """`errors` has the weights of the stages in one error estimate, or in DOP853's two.

    The polynomials b_j are x, x², x³, ..., or if it `alternates`, x, x (1 - x), x² (1 - x), x² (1 - x)², ....
    """

    def __init__(self, InnerFunction function not None, a, c, errors, dense, bint alternates, int error_order):
        if len(dense) > MAX_DEGREE:
            raise ValueError(f"The dense output may have a degree of at most {MAX_DEGREE}.")
        self.function, self.a, self.c, self.errors, self.dense = function, a, c, errors, dense
        self.a_transposed = np.ascontiguousarray(a.T)
        self.alternates, self.error_order = alternates, error_order
        self.point_count, self.last_point = len(c), errors.shape[1] - 1
        # The slopes or their adjoints, the dense output's coefficients, and the adjoints of the points.
        self.work_size = padded((2 * self.point_count + MAX_DEGREE) * (1 + function.state_size))
        self.nanoseconds = self.last_point * (function.nanoseconds + (2 + 0.2 * self.last_point) * function.state_size)

    cdef void stages(self, Step* step, Py_ssize_t first, Py_ssize_t end, Solve* solve) noexcept nogil:
        cdef Py_ssize_t s, i, n = self.function.state_size
        cdef double* start = points_of(step)
        cdef double* slopes = solve.work
        cdef double* frame = solve.frame
        cdef double* point
        cdef double h = step.h
        for s in range(first, end):
            point = start + s * (1 + n)
            point[0] = frame[0] = start[0] + self.c[s] * h
            for i in range(n):
                point[1 + i] = frame[1 + i] = start[1 + i] + h * weighted_sum(&self.a[s, 0], slopes + i, n, s)
            self.function.evaluate(slopes + s * n, frame)

    cdef double attempt(self, Step* step, Solve* solve) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.function.state_size, count = self.last_point + 1
        cdef const double* old = points_of(step) + 1
        cdef const double* new = old + self.last_point * (1 + n)
        cdef double[2] squares = [0, 0]
        cdef double tolerance
        copy_few(solve.slope, n, solve.work)
        self.stages(step, 1, count, solve)
        for i in range(n):
            tolerance = tolerance_of(solve, i, old[i], new[i])
            for k in range(self.errors.shape[0]):
                squares[k] += (weighted_sum(&self.errors[k, 0], solve.work + i, n, count) / tolerance) ** 2
        if squares[0] == 0:
            return 0
        return fabs(step.h) * squares[0] / sqrt(n * (squares[0] + SECOND_ESTIMATE_WEIGHT * squares[1]))

    cdef double stiffness(self, Step* step, Solve* solve) noexcept nogil:
        """Hairer's estimate, from the last two stages. They are at the same time, except in RK23."""
        cdef Py_ssize_t i, n = self.function.state_size
        cdef const double* slope = solve.work + self.last_point * n
        cdef const double* state = points_of(step) + self.last_point * (1 + n) + 1
        cdef double rise = 0, run = 0
        for i in range(n):
            rise += (slope[i] - slope[i - n]) ** 2
            run += (state[i] - state[i - 1 - n]) ** 2
        return fabs(step.h) * sqrt(rise / run) if run > 0 else 0

    cdef void basis(self, Step* step, double time, double* out) noexcept nogil:
        """h b_j(x) for each j."""
        cdef double x = (time - points_of(step)[0]) / step.h if step.h != 0 else 0
        cdef double product = step.h
        cdef Py_ssize_t j
        for j in range(self.dense.shape[0]):
            product *= 1 - x if self.alternates and j % 2 else x
            out[j] = product

    cdef void accept(self, Step* step, const double* times, double* states, Solve* solve) noexcept nogil:
        cdef Py_ssize_t i, j, output, n = self.function.state_size, degree = self.dense.shape[0]
        cdef const double* old = points_of(step) + 1
        cdef double* coefficients = solve.work + self.point_count * n
        cdef double[MAX_DEGREE] basis
        copy_few(solve.work + self.last_point * n, n, solve.slope)
        if step.first_output == step.end_output:
            return
        self.stages(step, self.last_point + 1, self.point_count, solve)
        for j in range(degree):
            for i in range(n):
                coefficients[j * n + i] = weighted_sum(&self.dense[j, 0], solve.work + i, n, self.point_count)
        for output in range(step.first_output, step.end_output):
            self.basis(step, times[output], basis)
            for i in range(n):
                states[output * n + i] = old[i] + weighted_sum(basis, coefficients + i, n, degree)

    cdef void pull_back(self, Step* step, const double* times, const double* to_states, double* to_state,
                        Solve* solve) noexcept nogil:
        cdef Py_ssize_t i, j, s, output, n = self.function.state_size, degree = self.dense.shape[0]
        cdef bint has_outputs = step.first_output < step.end_output
        cdef Py_ssize_t count = self.point_count if has_outputs else self.last_point + 1
        cdef double* to_slopes = solve.work
        cdef double* to_coefficients = to_slopes + self.point_count * n
        cdef double* to_points = to_coefficients + degree * n
        cdef double* to_end = to_points + self.last_point * (1 + n) + 1
        cdef double[MAX_DEGREE] basis
        cdef double total

        memset(to_slopes, 0, (self.point_count + degree) * n * sizeof(double))
        for output in range(step.first_output, step.end_output):
            self.basis(step, times[output], basis)
            for j in range(degree):
                for i in range(n):
                    to_coefficients[j * n + i] += basis[j] * to_states[output * n + i]
        if has_outputs:
            for i in range(n):
                for j in range(degree):
                    for s in range(count):
                        to_slopes[s * n + i] += self.dense[j, s] * to_coefficients[j * n + i]

        for s in range(count - 1, -1, -1):
            for i in range(n):
                total = 0
                for j in range(count - 1, s, -1):  # the newest last, so that the rest need not wait for it
                    total += self.a_transposed[s, j] * (<volatile double*>to_points)[j * (1 + n) + 1 + i]
                to_slopes[s * n + i] += step.h * total
            if s == self.last_point and not has_outputs:  # the slope at the end served only the error estimate
                copy_few(to_state, n, to_end)
                continue
            self.function.pull_back(points_of(step) + s * (1 + n), to_slopes + s * n, to_points + s * (1 + n),
                                    solve.frame)
            if s == self.last_point:
                for i in range(n):
                    to_end[i] += to_state[i]

        for i in range(n):
            total = 0
            for output in range(step.first_output, step.end_output):
                total += to_states[output * n + i]
            for s in range(count - 1, -1, -1):
                total += to_points[s * (1 + n) + 1 + i]
            to_state[i] = total
