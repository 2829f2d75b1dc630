"""The log-likelihood of binary outcomes from their log odds, by the kernel of the built-in logistic regression."""

from libc.math cimport NAN

from fastlap._core.simd.simd cimport LANES, padded, simd
from fastlap._core.tape.operation cimport Call, Operation

cdef enum:
    # The kernel takes one log of a product of factors up to 2, which cannot overflow with this many.
    CHUNK = 512

# At these log odds an outcome is certain to rounding, and adds nothing.
cdef double CERTAIN = 1000

cdef double[CHUNK] ZEROS, ONES
cdef Py_ssize_t row
for row in range(<int>CHUNK):
    ZEROS[row], ONES[row] = 0, 1


cdef class LogisticSum(Operation):
    """The sum of log_expit(x) if the outcomes are `successes`, and otherwise of log_expit(-x).

    The scratch keeps the slopes.
    """

    cdef Py_ssize_t length
    cdef readonly bint successes

    def __init__(self, Py_ssize_t length, bint successes):
        self.size, self.length, self.successes = 1, length, successes
        self.input_sizes = (length,)
        self.scratch_size = padded(length)
        self.nanoseconds = 20 + 0.5 * length

    cdef double of_chunk(self, const double* x, Py_ssize_t count, double* slopes) noexcept nogil:
        if self.successes:
            return simd.logistic_slopes(x, ONES, ZEROS, count, slopes)
        return simd.logistic_slopes(x, ZEROS, ONES, count, slopes)

    cdef double of_any_chunk(self, const double* x, Py_ssize_t count, double* slopes) noexcept nogil:
        """The kernel takes whole vectors only, and gives NaN for an infinitely likely outcome. A copy mends both."""
        cdef double[CHUNK] copy
        cdef double sign = 1 if self.successes else -1
        cdef Py_ssize_t i
        for i in range(padded(count)):
            copy[i] = sign * CERTAIN if i >= count or sign * x[i] > CERTAIN else x[i]
        return self.of_chunk(copy, padded(count), slopes)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t first = 0, count
        cdef double term
        call.y[0] = 0
        while first < self.length:
            count = min(<Py_ssize_t>CHUNK, self.length - first)
            term = NAN if count % LANES else self.of_chunk(call.x[0] + first, count, call.scratch + first)
            if term != term:
                term = self.of_any_chunk(call.x[0] + first, count, call.scratch + first)
            call.y[0] += term
            first += count
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        if call.dy[0] != 0:  # the slopes may be NaN, in a branch that `where` drops
            simd.accumulate(call.dx[0], call.dy[0], call.scratch, self.length)
