"""The derivatives that a target lacks, by central differences with a step fitted to each coordinate."""

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_empty, padded
from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Status, Target

import numpy as np


cdef class Differenced(Target):
    """Gradient and Hessian to fourth order, by Richardson's extrapolation from steps h and h / 2.

    At each point, h is searched for that makes the second difference about `bend`: some 0.03 conditional sds, or more
    if the value is so large or so coarse that rounding would show. `precision` is the value's relative error.
    """

    cdef Target inner
    cdef double precision

    def __init__(self, Target inner not None, double precision):
        self.inner, self.precision, self.dim, self.order = inner, precision, inner.dim, 2
        self.work_size = 8 * padded(inner.dim) + inner.work_size

    cdef Status both_sides(self, const double* v, Py_ssize_t i, double step, Py_ssize_t j, double other_step,
                           double* values, double* gradients, double* work) noexcept nogil:
        """The inner target at v +- (step along i and other_step along j). `work` starts with a copy of v."""
        cdef Status status = OK
        cdef Py_ssize_t side, size = padded(self.dim)
        for side in range(2):
            work[j] = v[j] + (1 - 2 * side) * other_step
            work[i] = v[i] + (1 - 2 * side) * step
            status = self.inner.evaluate(work, values + side, gradients + side * size if gradients else NULL, NULL,
                                         work + size)
            if status != OK:
                break
        work[i], work[j] = v[i], v[j]
        return status

    cdef Status fit_step(self, const double* v, double value, Py_ssize_t i, double* step, double* values,
                         double* work) noexcept nogil:
        """Leaves the last step that stayed in the support, and the values at its ends."""
        cdef double bend = max(1e-3, min(10 * (self.precision * (fabs(value) + 1)) ** (1.0 / 3), 1),
                               1e4 * self.precision * fabs(value))
        cdef double trial = 1e-4 * (fabs(v[i]) + 0.01), too_short = 0, too_long = INFINITY, seen
        cdef double[2] ends
        cdef Status status, result = REJECTED
        for _ in range(60):
            trial = 2 * ((v[i] + trial / 2) - v[i])  # so that both steps are exact
            if trial == 0:
                break
            status = self.both_sides(v, i, trial, i, 0, ends, NULL, work)
            if status == FAILED:
                return FAILED
            seen = fabs(ends[0] + ends[1] - 2 * value) if status == OK else INFINITY
            if status == OK:
                result, step[0], values[0], values[1] = OK, trial, ends[0], ends[1]
            if seen > 4 * bend:
                too_long = trial
            elif seen > bend / 4 or fabs(ends[0] - ends[1]) > 1e5 * bend or trial > 1e15 * (1 + fabs(v[i])):
                break  # right; or the function is straight or flat, and any step will do
            else:
                too_short = trial
            if too_long < 2 * too_short:
                break
            trial *= min(max(sqrt(bend / seen), 0.01), 100)
            if not too_short < trial < too_long:
                trial = sqrt(too_short * too_long)
        return result

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.dim, size = padded(self.dim)
        cdef double* steps = work
        cdef double* far_bends = steps + size  # second differences at h, and at h / 2
        cdef double* near_bends = far_bends + size
        cdef double* gradients = near_bends + size  # four of them
        cdef double* rest = gradients + 4 * size
        cdef double[2] far, near
        cdef int order = self.inner.order
        cdef Status status = self.inner.evaluate(v, value, grad if order >= 1 else NULL, hess if order == 2 else NULL,
                                                 rest + size)
        if status != OK or order >= (2 if hess else 1 if grad else 0):
            return status

        memcpy(rest, v, dim * sizeof(double))
        for i in range(dim):
            status = self.fit_step(v, value[0], i, steps + i, far, rest)
            if status == OK and order:
                status = self.both_sides(v, i, steps[i], i, 0, far, gradients + 2 * size, rest)
            if status == OK:
                status = self.both_sides(v, i, steps[i] / 2, i, 0, near, gradients if order else NULL, rest)
            if status != OK:
                return status
            if order:
                for j in range(dim):
                    hess[i * dim + j] = extrapolated_slope(gradients[j] - gradients[size + j],
                                                           gradients[2 * size + j] - gradients[3 * size + j], steps[i])
                continue
            grad[i] = extrapolated_slope(near[0] - near[1], far[0] - far[1], steps[i])
            far_bends[i], near_bends[i] = far[0] + far[1] - 2 * value[0], near[0] + near[1] - 2 * value[0]
        if hess == NULL:
            return OK

        for i in range(dim):
            if not order:
                hess[i * dim + i] = (16 * near_bends[i] - far_bends[i]) / (3 * steps[i] * steps[i])
            for j in range(i):
                if order:
                    hess[i * dim + j] = hess[j * dim + i] = (hess[i * dim + j] + hess[j * dim + i]) / 2
                    continue
                status = self.both_sides(v, i, steps[i], j, steps[j], far, NULL, rest)
                if status == OK:
                    status = self.both_sides(v, i, steps[i] / 2, j, steps[j] / 2, near, NULL, rest)
                if status != OK:
                    return status
                hess[i * dim + j] = hess[j * dim + i] = (
                    16 * (near[0] + near[1] - 2 * value[0] - near_bends[i] - near_bends[j])
                    - (far[0] + far[1] - 2 * value[0] - far_bends[i] - far_bends[j])
                ) / (6 * steps[i] * steps[j])
        return OK

    def scales(self, const double[::1] v):
        """Roughly how far each coordinate can move alone from v before the target bends by one; 1 where unknown."""
        cdef double[::1] work = aligned_empty(self.work_size)
        cdef double value = self.inner(v, 0)[0], step, seen
        cdef double[2] ends
        cdef Status status
        cdef Py_ssize_t i
        result = np.ones(self.dim)
        work[:self.dim] = v
        for i in range(self.dim):
            status = self.fit_step(&v[0], value, i, &step, ends, &work[0])
            if status == FAILED:
                self.raise_failure()
            if status == OK and (seen := fabs(ends[0] + ends[1] - 2 * value)) > 1e-4:
                result[i] = step / sqrt(seen)
        return result

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()


cdef inline double extrapolated_slope(double near_rise, double far_rise, double step) noexcept nogil:
    return (8 * near_rise - far_rise) / (6 * step)


cdef class QuickGradient(Differenced):
    """A gradient from 2 dim values, with fixed steps. It depends on the position alone, which keeps HMC exact."""

    cdef const double[::1] steps

    def __init__(self, Target inner not None, double precision, scales):
        super().__init__(inner, precision)
        if len(scales) != self.dim:
            raise ValueError(f"There must be a scale for each of {self.dim} coordinates.")
        self.order, self.steps = 1, scales * min(100 * precision ** (1.0 / 3), 0.05)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i
        cdef double[2] ends
        cdef Status status = self.inner.evaluate(v, value, NULL, NULL, work)
        if status != OK or grad == NULL:
            return status
        memcpy(work, v, self.dim * sizeof(double))
        for i in range(self.dim):
            status = self.both_sides(v, i, self.steps[i], i, 0, ends, NULL, work)
            if status == FAILED:
                return FAILED
            # At the edge of the support any value will do: the Metropolis test uses the density alone.
            grad[i] = (ends[0] - ends[1]) / (2 * self.steps[i]) if status == OK else 0
        return OK
