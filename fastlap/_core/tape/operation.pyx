"""The base class of operation.pxd, and the operations that only move or test numbers."""

from libc.string cimport memcpy

from fastlap._core.simd.simd cimport LANES, aligned_empty, padded, simd

import numpy as np

cdef enum:
    # A Gather works run by run if its runs are this long on average. Shorter ones do not pay for a call each.
    LONG_RUN = 8


cdef class Operation:
    cdef bint forward(self, Call* call) noexcept nogil:
        return False

    cdef void backward(self, Call* call) noexcept nogil:
        pass

    @property
    def long_side(self):
        """The only number of columns for which it can be `narrowed`, or zero if there is no one such number."""
        return 0

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        """This operation on only `width` of its output's `columns`, and whether each input has those columns too.

        It is None unless each column of the output needs only the same column of such inputs, and all of the rest.
        """
        return None

    def __call__(self, *inputs):
        """The output for these flat inputs, or None if they leave the recorded path."""
        if tuple([np.size(one) for one in inputs]) != self.input_sizes:
            raise ValueError(f"{type(self).__name__} takes inputs of the sizes {self.input_sizes}.")
        cdef double[::1] buffer, scratch = aligned_empty(padded(self.scratch_size))
        cdef Call call
        cdef Py_ssize_t k
        cdef bint on_path
        copies = [np.append(np.asarray(one, dtype=np.float64), np.ones(LANES)) for one in inputs]
        for k in range(len(copies)):
            buffer = copies[k]
            call.x[k] = &buffer[0]
        output = np.empty(padded(self.size + 1))
        buffer = output
        call.y, call.scratch, call.differentiate = &buffer[0], &scratch[0], False
        with nogil:
            on_path = self.forward(&call)
        return output[:self.size] if on_path else None


cdef class Guard(Operation):
    """Leaves the path unless its input is exactly what it was when the path was recorded."""

    cdef const double[::1] expected

    def __init__(self, expected):
        self.expected = expected
        self.input_sizes = (len(expected),)
        self.nanoseconds = len(expected)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        cdef double found
        for i in range(self.expected.shape[0]):
            found = call.x[0][i]
            if found != self.expected[i] and (found == found or self.expected[i] == self.expected[i]):
                return False
        return True


cdef class Gather(Operation):
    """Collects numbers from all over a program's values, which are its one input. Only the assembler makes one."""

    cdef const int[::1] addresses
    # Each row is a run's place in the output, its length, and its step among the values, which is 0 or 1.
    cdef const Py_ssize_t[:, ::1] runs
    cdef bint by_runs

    def __init__(self, const int[::1] addresses):
        self.addresses = addresses
        self.size = addresses.shape[0]
        cdef Py_ssize_t first = 0, last, step, count = 0
        cdef Py_ssize_t[:, ::1] runs = np.empty((self.size // LONG_RUN, 3), np.intp)
        while first < self.size and count < runs.shape[0]:
            last = first + 1
            step = last < self.size and addresses[last] != addresses[first]
            while last < self.size and addresses[last] == addresses[last - 1] + step:
                last += 1
            runs[count, 0], runs[count, 1], runs[count, 2] = first, last - first, step
            first = last
            count += 1
        self.by_runs = first == self.size
        self.runs = np.array(runs[:count if self.by_runs else 0])
        self.nanoseconds = self.size * (0.1 if self.by_runs else 0.4)

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, k, length
        cdef const double* values = call.x[0]
        cdef const int* addresses = &self.addresses[0]
        cdef double* out = call.y
        cdef double repeated
        if not self.by_runs:
            for i in range(self.size):
                out[i] = values[addresses[i]]
            return True
        for k in range(self.runs.shape[0]):
            out, length = call.y + self.runs[k, 0], self.runs[k, 1]
            if self.runs[k, 2]:
                memcpy(out, values + addresses[self.runs[k, 0]], length * sizeof(double))
            else:
                repeated = values[addresses[self.runs[k, 0]]]
                for i in range(length):
                    out[i] = repeated
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, k, first
        cdef double* adjoints = call.dx[0]
        cdef const double* dy = call.dy
        cdef const int* addresses = &self.addresses[0]
        if not self.by_runs:
            for i in range(self.size):
                adjoints[addresses[i]] += dy[i]
            return
        for k in range(self.runs.shape[0]):
            first = self.runs[k, 0]
            if self.runs[k, 2]:
                simd.accumulate(adjoints + addresses[first], 1, dy + first, self.runs[k, 1])
            else:
                adjoints[addresses[first]] += simd.sum(dy + first, self.runs[k, 1])
