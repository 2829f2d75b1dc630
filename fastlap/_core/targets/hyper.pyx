"""The parts from which a model with hyperparameters builds its joint target. They are the last coordinates."""

from libc.math cimport exp, fabs, log
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded
from fastlap._core.targets.target cimport FAILED, OK, Prior, Status, Target

import numpy as np

# The relative step of a central difference. Rounding and truncation balance near the cube root of the machine epsilon.
cdef double RELATIVE_STEP = 1e-6


cdef class Extended(Target):
    """A likelihood as a function of `dim` coordinates, of which it reads the first and ignores the rest.

    With `logged`, the likelihood is given the log of the last coordinate that it reads, as a dispersion needs.
    """

    cdef Target inner
    cdef bint logged

    def __init__(self, Target inner not None, Py_ssize_t dim, bint logged=False):
        if dim < inner.dim:
            raise ValueError(f"{dim} coordinates are too few for a likelihood of {inner.dim}.")
        self.inner = inner
        self.logged = logged
        self.dim = dim
        self.order = min(inner.order, 1)
        self.work_size = padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t size = self.inner.dim
        memcpy(work, v, size * sizeof(double))
        if self.logged:
            work[size - 1] = log(v[size - 1])
        cdef Status status = self.inner.evaluate(work, value, grad, NULL, work + padded(size))
        if grad:
            memset(grad + size, 0, (self.dim - size) * sizeof(double))
            if self.logged:
                grad[size - 1] /= v[size - 1]
        return status

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()

    def values(self, rows):
        own = np.array(rows[:, :self.inner.dim], order="C")
        if self.logged:
            own[:, self.inner.dim - 1] = np.log(own[:, self.inner.dim - 1])
        return self.inner.values(own)


cdef class LastDifferenced(Target):
    """A target whose gradient lacks its last entries, with those filled in by central differences.

    There is a floor for each of those coordinates h, and its step is RELATIVE_STEP (|h| + floor).
    """

    cdef Target inner
    cdef const double[::1] floors

    def __init__(self, Target inner not None, floors):
        if len(floors) > inner.dim:
            raise ValueError(f"There are {len(floors)} floors for {inner.dim} coordinates.")
        self.inner = inner
        self.floors = floors
        self.dim = inner.dim
        self.order = min(inner.order, 1)
        self.work_size = padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef double* rest = work + padded(self.dim)
        cdef Status status = self.inner.evaluate(v, value, grad, NULL, rest)
        if status != OK or grad == NULL:
            return status
        cdef Py_ssize_t i, side, first = self.dim - self.floors.shape[0]
        cdef double step, end
        memcpy(work, v, self.dim * sizeof(double))
        for i in range(first, self.dim):
            step = RELATIVE_STEP * (fabs(v[i]) + self.floors[i - first])
            grad[i] = 0
            for side in range(-1, 2, 2):  # -1 and 1
                work[i] = v[i] + side * step
                status = self.inner.evaluate(work, &end, NULL, NULL, rest)
                if status == FAILED:
                    return FAILED
                # At the edge of the support any value will do: the Metropolis test uses the density alone.
                if status == OK:
                    grad[i] += side * (end - value[0]) / (2 * step)
            work[i] = v[i]
        return OK

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()


cdef class EmbeddedPrior(Prior):
    """A prior on the coordinates from `first` on, as a function of all `dim` of them. It offers no Hessian.

    With a `power`, it is a Gaussian of this `rank` whose precision is multiplied by c = v[index]^power. Its log density
    is then c times the given prior's, plus rank / 2 log c from its normalising constant.
    """

    cdef Prior prior
    cdef Py_ssize_t first, index
    cdef double power, rank

    def __init__(self, Prior prior not None, Py_ssize_t dim, Py_ssize_t first=0, Py_ssize_t index=0, double power=0,
                 double rank=0):
        if not (0 <= first <= dim - prior.dim and 0 <= index < dim):
            raise ValueError(f"A prior of {prior.dim} coordinates from {first} on does not fit into {dim}.")
        self.prior = prior
        self.dim = dim
        self.first = first
        self.index, self.power, self.rank = index, power, rank
        self.work_size = padded(prior.dim) + prior.work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, size = self.prior.dim
        cdef double unscaled = 0, log_factor = 0, factor = 1
        if self.power:
            log_factor = self.power * log(v[self.index])
            factor = exp(log_factor)
        memset(work, 0, size * sizeof(double))
        self.prior.add(v + self.first, &unscaled, work if grad else NULL, NULL, work + padded(size))
        value[0] += factor * unscaled + self.rank / 2 * log_factor
        if grad:
            for i in range(size):
                grad[self.first + i] += factor * work[i]
            if self.power:
                grad[self.index] += self.power * (factor * unscaled + self.rank / 2) / v[self.index]
