"""The tilted law of each row's linear predictor, for expectation propagation.

Under a Gaussian, a row's predictor is centre + sd z for a standard normal z. That Gaussian holds the row's site, a
quadratic with a given slope and precision at the centre. The tilted law has the row's log-likelihood in its place.

Its moments come from the trapezoid rule in z, whose error on a smooth density is squared when the spacing is halved.
The rule reaches out until the density is negligible, and is halved until its odd and even nodes agree.
"""

cimport cython
from libc.math cimport NAN, exp, fabs, log, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.regression.families cimport ROW_ARRAYS, Family, Rows, point_rows_at
from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE, Matrix
from fastlap._core.simd.simd cimport aligned_empty, padded, simd
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.parallel cimport parallel_for

import numpy as np

# The first nodes are one sd apart, which leaves a normal's moments an error near 1e-7, and reach this many sds.
cdef int LEAST_REACH = 5
# They go on while the last has this share of some row's mass. A normal's has half of it at the least reach.
cdef double EDGE_SHARE = 3e-6
# A law that goes past this reach, or needs closer nodes than this, is nothing like a normal. Its mass is NaN.
cdef int MOST_REACH = 40
cdef double LEAST_SPACING = 1.0 / 64
# The odd and even nodes agree if their sums differ by less than this share, which is twice what a normal's do, times
# the spacing. That allows for a likelihood as steep as a step, whose error falls only with the spacing.
cdef double AGREEMENT = 0.03
# A thread is worth starting for this many blocks.
cdef Py_ssize_t BLOCKS_PER_THREAD = 4

cdef enum:
    POWERS = 5  # of z, from 0 to 4

    # A worker's arrays, STRIDE apart. The family's own and its data follow.
    CENTRES = 0
    SDS = 1
    LINEAR = 2  # the site's term in z
    QUADRATIC = 3  # its term in z^2, less the normal's
    AT_CENTRE = 4  # the log-likelihood
    ETA = 5
    MASSES = 6  # at the latest node
    ODD = 7  # the mass of every other node
    SUMS = 8  # of the masses times each power
    ARRAYS = SUMS + POWERS


cdef class RowTerms:
    """The log-likelihood of each row of a `matrix`, as a function of its predictor and of the family's parameters."""

    cdef readonly Matrix matrix
    cdef Family family

    def __init__(self, Matrix matrix not None, Family family not None):
        if matrix.others != 1 + family.columns:
            raise ValueError(f"{matrix.others} columns beside the predictors do not fit this family.")
        self.matrix, self.family = matrix, family

    def at(self, parameters, centres, int threads, rows=None):
        """The log-likelihood and its two derivatives, for each row or each index in `rows`.

        Here and below, a centre is a linear predictor without its offset.
        """
        return Tilt(self, parameters, [centres], rows).run(threads)[:3]

    def tilted(self, parameters, centres, sds, slopes, precisions, int threads):
        """The log mass of each tilted law, and the mean, variance, skewness and excess kurtosis of z under it.

        The mass is the mean under the Gaussian of the likelihood over the site, where each is 1 at the centre.
        """
        return Tilt(self, parameters, [centres, sds, slopes, precisions], None).run(threads)


cdef void tilt_block(void* job, Py_ssize_t block, int worker) noexcept nogil:
    (<Tilt>job).tilt_block(block, worker)


@cython.internal
cdef class Tilt:
    """One call's work, shared by its threads."""

    cdef Matrix matrix
    cdef Family family
    cdef const double[::1] parameters
    cdef const double[:, ::1] given
    cdef const Py_ssize_t[::1] picked
    cdef double[:, ::1] results
    cdef double[::1] scratch
    cdef Py_ssize_t n, scratch_size
    cdef bint is_picked
    cdef Watch watch

    def __init__(self, RowTerms terms, parameters, given, rows):
        self.matrix, self.family = terms.matrix, terms.family
        if len(parameters) != self.family.parameter_count:
            raise ValueError(f"This family has {self.family.parameter_count} parameters, not {len(parameters)}.")
        self.parameters = np.append(parameters, 0.0)  # which is never empty
        self.given = np.array(given)
        self.is_picked = rows is not None
        self.n = len(rows) if self.is_picked else self.matrix.n
        if self.is_picked:
            self.picked = rows
        if self.given.shape[1] != self.n or (self.is_picked and not 0 <= rows.min() <= rows.max() < self.matrix.n):
            raise ValueError(f"These values do not fit a matrix of {self.matrix.n} rows.")

    cdef run(self, int threads):
        cdef Py_ssize_t blocks = (self.n + BLOCK_ROWS - 1) // BLOCK_ROWS
        cdef int workers = min(threads, 1 + blocks // BLOCKS_PER_THREAD)
        result = np.empty((POWERS, self.n))
        self.results = result
        self.scratch_size = (ARRAYS + ROW_ARRAYS + self.matrix.others) * STRIDE
        self.scratch = aligned_empty(workers * self.scratch_size)
        start_watch(&self.watch)
        with nogil:
            parallel_for(workers, blocks, tilt_block, <void*>self)
        self.raise_if_interrupted()
        return result

    cdef int raise_if_interrupted(self) except -1:
        return -self.watch.interrupted

    cdef void tilt_block(self, Py_ssize_t block, int worker) noexcept nogil:
        if interrupted(&self.watch, worker):
            return
        cdef Py_ssize_t i, first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, self.n - first)
        cdef double* arrays = &self.scratch[worker * self.scratch_size]
        cdef const double* others = self.other_columns(block, count, arrays + (ARRAYS + ROW_ARRAYS) * STRIDE)
        cdef double sd
        cdef double[POWERS] normal_sums
        cdef Rows rows
        memset(arrays, 0, ARRAYS * STRIDE * sizeof(double))
        for i in range(count):
            arrays[CENTRES * STRIDE + i] = others[i] + self.given[0, first + i]
        point_rows_at(&rows, arrays + ARRAYS * STRIDE)
        rows.n, rows.eta, rows.data = padded(count), arrays + CENTRES * STRIDE, others + STRIDE
        rows.parameters = &self.parameters[0]
        self.family.evaluate(&rows)
        if self.given.shape[0] == 1:
            for i in range(count):
                self.results[0, first + i] = rows.value[i]
                self.results[1, first + i] = rows.slope[i]
                self.results[2, first + i] = rows.curvature[i]
            return

        memcpy(arrays + AT_CENTRE * STRIDE, rows.value, count * sizeof(double))
        for i in range(count):
            sd = arrays[SDS * STRIDE + i] = self.given[1, first + i]
            arrays[LINEAR * STRIDE + i] = self.given[2, first + i] * sd
            arrays[QUADRATIC * STRIDE + i] = (self.given[3, first + i] * sd * sd - 1) / 2
        rows.eta = arrays + ETA * STRIDE
        if not self.integrate(&rows, arrays, count, normal_sums):
            normal_sums[0] = NAN
        self.write_cumulants(arrays + SUMS * STRIDE, normal_sums, first, count)

    cdef const double* other_columns(self, Py_ssize_t block, Py_ssize_t count, double* spare) noexcept nogil:
        """The offset and the family's columns for one block of the work. Picked rows are gathered in `spare`."""
        cdef Py_ssize_t i, column, row
        cdef const double* source
        if not self.is_picked:
            return Matrix.open(self.matrix, block, NULL)  # which prepares no predictors
        memset(spare, 0, self.matrix.others * STRIDE * sizeof(double))
        for i in range(count):
            row = self.picked[block * BLOCK_ROWS + i]
            source = Matrix.open(self.matrix, row // BLOCK_ROWS, NULL) + row % BLOCK_ROWS
            for column in range(self.matrix.others):
                spare[column * STRIDE + i] = source[column * STRIDE]
        return spare

    cdef bint integrate(self, Rows* rows, double* arrays, Py_ssize_t count, double* normal_sums) noexcept nogil:
        """Fill the SUMS, and `normal_sums` with those of a normal on the same nodes. False if that cannot be done."""
        cdef int side, reach, k, low = 0, high = 0
        cdef double spacing = 1
        memset(normal_sums, 0, POWERS * sizeof(double))
        for k in range(1 - LEAST_REACH, LEAST_REACH):
            self.add_node(rows, arrays, count, k, k % 2 != 0, normal_sums)
        for side in range(-1, 2, 2):
            for reach in range(LEAST_REACH, MOST_REACH):
                self.add_node(rows, arrays, count, side * reach, reach % 2 != 0, normal_sums)
                if is_negligible(arrays, count):
                    break
            else:
                return False
            low, high = min(low, side * reach), max(high, side * reach)
        while gap_between_halves(arrays, count) >= AGREEMENT * spacing:
            if spacing <= LEAST_SPACING:
                return False
            memset(arrays + ODD * STRIDE, 0, count * sizeof(double))
            for k in range(<int>((high - low) / spacing)):
                self.add_node(rows, arrays, count, low + (k + 0.5) * spacing, True, normal_sums)
            spacing /= 2
        return True

    cdef void add_node(self, Rows* rows, double* arrays, Py_ssize_t count, double z, bint is_odd,
                       double* normal_sums) noexcept nogil:
        cdef double* masses = arrays + MASSES * STRIDE
        cdef double power = 1, normal = exp(-z * z / 2)
        cdef Py_ssize_t k
        simd.add_scaled(arrays + CENTRES * STRIDE, z, arrays + SDS * STRIDE, rows.n, arrays + ETA * STRIDE)
        self.family.evaluate(rows)
        simd.add_scaled(rows.value, -1, arrays + AT_CENTRE * STRIDE, count, masses)
        simd.accumulate(masses, -z, arrays + LINEAR * STRIDE, count)
        simd.accumulate(masses, z * z, arrays + QUADRATIC * STRIDE, count)
        simd.exp(masses, count, masses)
        for k in range(POWERS):
            simd.accumulate(arrays + (SUMS + k) * STRIDE, power, masses, count)
            normal_sums[k] += power * normal
            power *= z
        if is_odd:
            simd.accumulate(arrays + ODD * STRIDE, 1, masses, count)

    cdef void write_cumulants(self, const double* sums, const double* normal_sums, Py_ssize_t first,
                              Py_ssize_t count) noexcept nogil:
        """The rule's errors on a normal are taken out. Over very many nearly normal rows they would add up."""
        cdef double[POWERS] normal, tilted
        cdef Py_ssize_t i
        cumulants(normal_sums, 1, normal)
        for i in range(count):
            cumulants(sums + i, STRIDE, tilted)
            self.results[0, first + i] = log(tilted[0] / normal[0])
            self.results[1, first + i] = tilted[1] - normal[1]
            self.results[2, first + i] = tilted[2] / normal[2]
            self.results[3, first + i] = tilted[3] - normal[3]
            self.results[4, first + i] = tilted[4] - normal[4]


cdef inline void cumulants(const double* sums, Py_ssize_t step, double* out) noexcept nogil:
    """The mass, mean, variance, skewness and excess kurtosis, from sums of powers that lie `step` apart."""
    cdef double scale = 1 / sums[0], mean = scale * sums[step], square = mean * mean
    cdef double second = scale * sums[2 * step], third = scale * sums[3 * step], fourth = scale * sums[4 * step]
    cdef double precision = 1 / (second - square)
    out[0], out[1], out[2] = sums[0], mean, second - square
    out[3] = (third - mean * (3 * second - 2 * square)) * precision * sqrt(precision)
    out[4] = (fourth - 4 * mean * third + square * (6 * second - 3 * square)) * precision * precision - 3


cdef inline bint is_negligible(const double* arrays, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if arrays[MASSES * STRIDE + i] > EDGE_SHARE * arrays[SUMS * STRIDE + i]:
            return False
    return True


cdef inline double gap_between_halves(const double* arrays, Py_ssize_t count) noexcept nogil:
    """The largest difference between the odd and the even nodes' masses, as a share of their sum."""
    cdef Py_ssize_t i
    cdef double gap = 0
    for i in range(count):
        gap = max(gap, fabs(2 * arrays[ODD * STRIDE + i] / arrays[SUMS * STRIDE + i] - 1))
    return gap
