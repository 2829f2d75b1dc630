from cpython.object cimport PyObject

from fastlap._core.tape.operation cimport MAX_INPUTS

# Where an input is: at `constants` unless that is NULL, and otherwise at an address among the program's values.
ctypedef struct Place:
    const double* constants
    Py_ssize_t address

ctypedef struct Instruction:
    PyObject* operation
    Place inputs[MAX_INPUTS]
    int input_count
    Py_ssize_t output
    Py_ssize_t padding, end  # the addresses after the output that the operation leaves unwritten
    Py_ssize_t scratch


cdef class Program:
    # A function from input_size numbers to output_size numbers. As with a target, threads share it, and each brings
    # work_size doubles that start on a cache line.
    cdef readonly Py_ssize_t input_size, output_size, work_size
    cdef readonly double nanoseconds
    cdef readonly list operations

    # The work holds the values, then their adjoints, then each operation's scratch. The inputs are the values from
    # address 0 on. Single constants, the `literals`, are copied to the negative addresses before each run.
    cdef Instruction* instructions
    cdef Py_ssize_t count
    cdef const double[::1] literals
    cdef Py_ssize_t value_count  # with the literals
    cdef Place output
    cdef list constants  # owns the arrays that the places point to

    # Overwrites y, unless the recorded path does not hold at x: then it returns False.
    cdef bint forward(self, const double* x, double* y, bint differentiate, double* work) noexcept nogil

    # Overwrites dx with the adjoints of x for these of y. It can be repeated, in the work that forward() left.
    cdef void backward(self, const double* dy, double* dx, double* work) noexcept nogil
