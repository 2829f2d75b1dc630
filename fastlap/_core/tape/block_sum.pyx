"""A sum of programs that share their input, each of which is run backwards while its values are in the cache."""

from cpython.object cimport PyObject
from libc.string cimport memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.program cimport Program


cdef extern from "Python.h":
    PyObject** PySequence_Fast_ITEMS(list items)


cdef class BlockSum(Operation):
    """Each program gives one number. The scratch has the gradient of the sum, that of one program, and its work."""

    cdef readonly list programs
    cdef PyObject** pointers
    cdef Py_ssize_t count, input_size

    def __init__(self, programs):
        self.programs = list(programs)
        self.pointers, self.count = PySequence_Fast_ITEMS(self.programs), len(programs)
        self.size, self.input_size = 1, programs[0].input_size
        if any([(program.input_size, program.output_size) != (self.input_size, 1) for program in programs]):
            raise ValueError("The programs of a sum must take as many numbers as each other, and give one.")
        self.input_sizes = (self.input_size,)
        self.scratch_size = 2 * padded(self.input_size) + max([program.work_size for program in programs])
        self.nanoseconds = sum([program.nanoseconds for program in programs])

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double* term_gradient = call.scratch + padded(self.input_size)
        cdef double* work = term_gradient + padded(self.input_size)
        cdef double term, one = 1
        cdef Py_ssize_t k
        call.y[0] = 0
        memset(call.scratch, 0, self.input_size * sizeof(double))
        for k in range(self.count):
            if not (<Program>self.pointers[k]).forward(call.x[0], &term, call.differentiate, work):
                return False
            call.y[0] += term
            if call.differentiate:
                (<Program>self.pointers[k]).backward(&one, term_gradient, work)
                simd.accumulate(call.scratch, 1, term_gradient, self.input_size)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        simd.accumulate(call.dx[0], call.dy[0], call.scratch, self.input_size)
