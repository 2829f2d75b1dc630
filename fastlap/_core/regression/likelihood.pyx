"""The likelihood of a generalised linear model, in one pass over blocks of rows."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport exp, fabs, isfinite, isnan, log1p
from libc.string cimport memcpy, memset

from fastlap._core.regression.families cimport ROW_ARRAYS, Family, Rows, point_rows_at
from fastlap._core.regression.work cimport hessian_chunks, work_of
from fastlap._core.rows.matrix cimport STRIDE, Matrix
from fastlap._core.simd.simd cimport LANES, aligned_empty, padded, simd
from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Prior, Status, Target
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, parallel_for
from fastlap._core.util.vectors cimport fill_symmetric

import numpy as np

# In a batch, this many points share each read of a block. Their linear predictors take about 100 kB, and so stay in
# the cache.
cdef Py_ssize_t GROUP = 48
# A batch hears Ctrl-C after this many entries of X, which take a fraction of a second.
cdef Py_ssize_t ENTRIES_PER_ROUND = 1 << 30
# In a batch an entry is read from the cache, and so is this many times less work. It is rough, and not critical.
cdef Py_ssize_t BATCH_SPEEDUP = 8


# The evaluation at one point v, with its derivatives up to `order`.
ctypedef struct Pass:
    void* regression
    const double* v
    const double* parameters  # all of the family's
    int order
    Py_ssize_t size  # of each chunk's sums
    double* partial_sums
    double* scratch
    Watch* watch  # for a Hessian, which can take seconds


cdef void add_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    (<Regression>(<Pass*>argument).regression).add_chunk(<Pass*>argument, chunk, worker)


# The values at many points.
ctypedef struct Batch:
    void* regression
    const double* coefficients
    const double* parameters
    Py_ssize_t count  # of the points
    Py_ssize_t first, last  # this round's blocks
    double* values
    double* scratch


cdef void add_group(void* argument, Py_ssize_t group, int worker) noexcept nogil:
    (<Regression>(<Batch*>argument).regression).add_group(<Batch*>argument, group, worker)


cdef class Regression(Target):
    """The log-likelihood, less its constant. Its coordinates are the coefficients, then the unknown parameters.

    The matrix has the offset and the family's columns after its predictors. `parameters` has all of the family's own,
    with NaN for each that is unknown. With `every` above one it reads one block of rows in so many, and scales up, as a
    cheap stand-in for the whole.
    """

    cdef Matrix matrix
    cdef Family family
    cdef Py_ssize_t p, every, used_blocks, chunks, sums_size, scratch_size
    cdef int threads, batch_threads
    cdef Py_ssize_t k  # the number of the family's parameters
    cdef double[::1] known  # their values, in an array that is never empty
    cdef Py_ssize_t[::1] unknown  # which of them each coordinate after the coefficients is
    cdef bint last_is_unknown

    def __init__(self, Matrix matrix not None, Family family not None, parameters, int threads, Py_ssize_t every=1):
        self.matrix = matrix
        self.family = family
        self.p = matrix.p
        self.k = family.parameter_count
        self.every = every
        if self.p < 1 or matrix.others != 1 + family.columns:
            raise ValueError(f"{self.p} predictors and {matrix.others} other columns do not fit this family.")
        if len(parameters) != self.k:
            raise ValueError(f"The family has {self.k} parameters, not {len(parameters)}.")
        self.known = np.zeros(self.k + 1)
        self.unknown = np.empty(self.k, dtype=np.intp)
        self.dim = self.p
        cdef Py_ssize_t j
        for j in range(self.k):
            self.known[j] = parameters[j]
            self.last_is_unknown = isnan(self.known[j])
            if self.last_is_unknown:
                self.unknown[self.dim - self.p] = j
                self.dim += 1
        self.order = family.parameter_order if self.dim > self.p else 2
        self.used_blocks = (matrix.blocks + every - 1) // every
        self.sums_size = LANES + padded(self.dim) + padded(self.dim * self.dim)  # the value, gradient and Hessian
        self.chunks = hessian_chunks(self.used_blocks, self.p, self.sums_size)
        self.threads = min(threads, self.chunks)
        self.batch_threads = threads
        self.scratch_size = (1 + ROW_ARRAYS + self.k) * STRIDE + padded(self.k * (1 + self.k)) + matrix.work_size
        self.work_size = padded(self.k) + self.chunks * self.sums_size + self.threads * self.scratch_size

    cdef void add_chunk(self, Pass* job, Py_ssize_t chunk, int worker) noexcept nogil:
        """Fill this chunk's partial sums. The Hessian's has only its lower triangle."""
        cdef Py_ssize_t i, j, index, block, p = self.p, k = self.k, dim = self.dim
        cdef double* value = job.partial_sums + chunk * job.size
        cdef double* grad = value + LANES
        cdef double* hess = grad + padded(dim)
        cdef double* eta = job.scratch + worker * self.scratch_size
        cdef double* parameter_sums = eta + (1 + ROW_ARRAYS + k) * STRIDE
        cdef double* work = parameter_sums + padded(k * (1 + k))
        cdef const double* offsets
        cdef Rows rows
        point_rows_at(&rows, eta + STRIDE)
        rows.eta = eta
        rows.parameters = job.parameters
        rows.parameter_order = job.order if dim > p else 0
        rows.parameter_slopes = parameter_sums
        rows.parameter_curvatures = parameter_sums + k
        memset(parameter_sums, 0, k * (1 + k) * sizeof(double))
        memset(value, 0, job.size * sizeof(double))

        for index in range(chunk * self.used_blocks // self.chunks, (chunk + 1) * self.used_blocks // self.chunks):
            if job.watch and interrupted(job.watch, worker):
                return
            block = index * self.every
            offsets = self.matrix.open(block, work)
            rows.n = self.matrix.length(block)
            rows.data = offsets + STRIDE
            self.matrix.times(block, job.v, 1, eta, work)
            simd.add_scaled(offsets, 1, eta, rows.n, eta)
            if job.order == 1:
                value[0] += self.family.total_with_slopes(&rows)
            else:
                self.family.evaluate(&rows)
                value[0] += simd.sum(rows.value, rows.n)
            if job.order == 0:
                continue
            self.matrix.add_sums(block, rows.slope, grad, work)
            if job.order == 1:
                continue
            self.matrix.add_pairs(block, rows.curvature, hess, dim, work)
            for i in range(p, dim):
                self.matrix.add_sums(block, rows.cross + self.unknown[i - p] * STRIDE, hess + i * dim, work)

        for i in range(p, dim):
            grad[i] = rows.parameter_slopes[self.unknown[i - p]]
            if job.order == 2:
                for j in range(p, i + 1):
                    hess[i * dim + j] = rows.parameter_curvatures[self.unknown[i - p] * k + self.unknown[j - p]]

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i, chunk, dim = self.dim
        cdef Py_ssize_t size = self.sums_size if hess else LANES + padded(dim)
        cdef int order = 2 if hess else 1 if grad else 0
        cdef double* parameters = work
        memcpy(parameters, &self.known[0], self.k * sizeof(double))
        for i in range(self.p, dim):
            parameters[self.unknown[i - self.p]] = v[i]
        work += padded(self.k)
        cdef Pass job = Pass(<void*>self, v, parameters, order, size, work, work + self.chunks * size, NULL)
        cdef Watch watch
        if hess:
            job.watch = &watch
            start_watch(job.watch)
        cdef Py_ssize_t entries = work_of(self.used_blocks, <Py_ssize_t>self.matrix.entries, hess != NULL)
        parallel_for(min(self.threads, 1 + entries // ENTRIES_PER_THREAD), self.chunks, add_chunk, &job)
        if hess and watch.interrupted:
            return FAILED

        cdef double scale = self.matrix.blocks / <double>self.used_blocks
        for chunk in range(1, self.chunks):
            simd.add_scaled(work, 1, work + chunk * size, size, work)
        value[0] = scale * work[0]
        if grad:
            for i in range(dim):
                grad[i] = scale * work[LANES + i]
        if hess:
            fill_symmetric(work + LANES + padded(dim), scale, dim, hess)

        cdef double[3] terms = [0, 0, 0]
        if self.last_is_unknown:
            self.family.add_dispersion_terms(v[dim - 1], terms)
            add_to_last(terms, dim, value, grad, hess)
        return OK if isfinite(value[0]) else REJECTED

    cdef int raise_failure(self) except -1:
        return -1  # Ctrl-C, whose exception is pending

    cdef void add_group(self, Batch* job, Py_ssize_t group, int worker) noexcept nogil:
        """Add this round's blocks to the values of one group of points."""
        cdef Py_ssize_t k, index, block, first = group * GROUP, count = min(GROUP, job.count - first)
        cdef double* etas = job.scratch + worker * (GROUP * STRIDE + self.scratch_size)
        cdef double* work = etas + (GROUP + ROW_ARRAYS) * STRIDE
        cdef const double* offsets
        cdef Rows rows
        point_rows_at(&rows, etas + GROUP * STRIDE)
        for index in range(job.first, job.last):
            block = index * self.every
            offsets = self.matrix.open(block, work)
            rows.n = self.matrix.length(block)
            rows.data = offsets + STRIDE
            self.matrix.times(block, job.coefficients + first * self.p, count, etas, work)
            for k in range(count):
                simd.add_scaled(offsets, 1, etas + k * STRIDE, rows.n, etas + k * STRIDE)
                rows.eta = etas + k * STRIDE
                rows.parameters = job.parameters + (first + k) * (self.k + 1)
                job.values[first + k] += self.family.total(&rows)

    def values(self, const double[:, :] points):
        """The value at each row of `points`. A group's linear predictors are one matrix product with X."""
        cdef Py_ssize_t i, k, count = points.shape[0], groups = (count + GROUP - 1) // GROUP
        if points.shape[1] != self.dim or not count:
            return super().values(points)
        given = np.asarray(points)
        result = np.zeros(count)
        cdef double[:, ::1] coefficients = given[:, :self.p].copy()
        cdef double[:, ::1] parameters = np.empty((count, self.k + 1))
        for k in range(count):
            memcpy(&parameters[k, 0], &self.known[0], self.k * sizeof(double))
            for i in range(self.p, self.dim):
                parameters[k, self.unknown[i - self.p]] = points[k, i]
        cdef Py_ssize_t per_block = count * work_of(1, <Py_ssize_t>self.matrix.entries, False)
        cdef Py_ssize_t step = 1 + ENTRIES_PER_ROUND // per_block
        cdef Py_ssize_t entries = per_block * self.used_blocks // BATCH_SPEEDUP
        cdef int workers = min(self.batch_threads, 1 + entries // ENTRIES_PER_THREAD)
        cdef double[::1] out = result
        cdef double[::1] scratch = aligned_empty(workers * (GROUP * STRIDE + self.scratch_size))
        cdef Batch job = Batch(<void*>self, &coefficients[0, 0], &parameters[0, 0], count, 0, 0, &out[0], &scratch[0])
        while job.last < self.used_blocks:
            job.first, job.last = job.last, min(job.last + step, self.used_blocks)
            with nogil:
                parallel_for(workers, groups, add_group, &job)
            PyErr_CheckSignals()

        cdef double[3] terms
        for k in range(count):
            terms = [0, 0, 0]
            if self.last_is_unknown:
                self.family.add_dispersion_terms(parameters[k, self.k - 1], terms)
            out[k] = out[k] * self.matrix.blocks / self.used_blocks + terms[0]
        return result


cdef inline void add_to_last(const double* terms, Py_ssize_t dim, double* value, double* grad,
                             double* hess) noexcept nogil:
    """Add a function of the last coordinate, given with its two derivatives."""
    value[0] += terms[0]
    if grad:
        grad[dim - 1] += terms[1]
    if hess:
        hess[dim * dim - 1] += terms[2]


cdef class RegressionPrior(Prior):
    """A prior on coefficients that equal the target's, but for the intercept, to which shear . v is added.

    Each row (a, b, c) of `terms` adds a coordinate v after those, with the log density a v - b e^v - c log(1 + e^v).
    """

    cdef Prior prior
    cdef const double[::1] shear
    cdef Py_ssize_t intercept
    cdef const double[:, ::1] terms

    def __init__(self, Prior prior not None, Py_ssize_t intercept, shear, terms):
        if len(shear) != prior.dim or not 0 <= intercept < prior.dim:
            raise ValueError(f"The shear and the intercept do not fit {prior.dim} coefficients.")
        self.prior = prior
        self.intercept = intercept
        self.shear = shear
        self.terms = terms
        if self.terms.shape[1] != 3:
            raise ValueError(f"The terms must have three columns, not {self.terms.shape[1]}.")
        self.dim = prior.dim + self.terms.shape[0]
        self.work_size = 2 * padded(prior.dim) + padded(prior.dim * prior.dim) + prior.work_size

    cdef void add(self, const double* v, double* value, double* grad, double* hess, double* work) noexcept nogil:
        cdef Py_ssize_t i, j, k = self.intercept, p = self.prior.dim
        cdef const double* shear = &self.shear[0]
        cdef bint sheared = simd.dot(shear, shear, p) != 0
        # The inner prior is evaluated at a sheared copy of v, into g and h. The chain rule then adds these up.
        cdef double* g = work + padded(p)
        cdef double* h = g + padded(p)
        memcpy(work, v, p * sizeof(double))
        work[k] += simd.dot(shear, v, p)
        memset(g, 0, (padded(p) + (p * p if hess else 0)) * sizeof(double))
        self.prior.add(work, value, g if grad else NULL, h if hess else NULL, h + padded(p * p))
        if grad:
            for i in range(p):
                grad[i] += g[i] + shear[i] * g[k]
        if hess:
            for i in range(p):
                if not sheared:
                    simd.accumulate(hess + i * self.dim, 1, h + i * p, p)
                    continue
                for j in range(p):
                    hess[i * self.dim + j] += (h[i * p + j] + shear[i] * shear[j] * h[k * p + k]
                                               + (shear[i] * h[k * p + j] + shear[j] * h[k * p + i]))

        cdef double a, b, c, growth, odds
        for i in range(p, self.dim):
            a, b, c = self.terms[i - p, 0], self.terms[i - p, 1], self.terms[i - p, 2]
            growth = b * exp(v[i]) if b else 0
            odds = exp(-fabs(v[i])) if c else 0
            value[0] += a * v[i] - growth - (c * (max(v[i], 0) + log1p(odds)) if c else 0)
            if grad:
                grad[i] += a - growth - c * (1 if v[i] > 0 else odds) / (1 + odds)
            if hess:
                hess[i * self.dim + i] -= growth + c * odds / (1 + odds) ** 2
