"""The operations that _core/simd/c/operations.h declares: on arrays, and on long runs of single numbers."""

from fastlap._core.simd.simd cimport simd
from fastlap._core.tape.operation cimport Call, Operation


cdef extern from "scalar.h" nogil:
    enum:
        OPERATION_COUNT

    ctypedef struct Declared:
        const char* name
        int arity

    ctypedef struct Slopes:
        double by_a, by_b

    const Declared DECLARED[]
    Slopes scalar_slopes(int code, double a, double b, double y)

# The number of arguments that each operation takes, by name.
ARITIES = {DECLARED[code].name.decode(): DECLARED[code].arity for code in range(<int>OPERATION_COUNT)}
cdef dict CODES = {name: code for code, name in enumerate(ARITIES)}


cdef class Elementwise(Operation):
    """The operation of this name on inputs of these sizes. An input of size one serves every entry."""

    def __init__(self, str name, *input_sizes):
        self.size = max(input_sizes)
        if len(input_sizes) != ARITIES[name] or not {1, self.size}.issuperset(input_sizes):
            raise ValueError(f"{name} cannot take inputs of the sizes {input_sizes}.")
        self.name, self.code = name, CODES[name]
        self.input_sizes = input_sizes
        self.is_unary = len(input_sizes) == 1
        self.scratch_size = self.size if self.is_unary else 0  # for the slopes
        self.repeats = (input_sizes[0] < self.size) + 2 * (input_sizes[len(input_sizes) - 1] < self.size)
        self.nanoseconds = 0.25 * self.size

    def narrowed(self, Py_ssize_t columns, Py_ssize_t width):
        if self.size % columns:
            return None
        sizes = [size if size == 1 else size // columns * width for size in self.input_sizes]
        return Elementwise(self.name, *sizes), tuple([size > 1 for size in self.input_sizes])

    def of_numbers(self, double a, double b=0):
        """The value for single numbers, as a ScalarRun computes it."""
        return scalar_value(self.code, a, b)

    cdef bint forward(self, Call* call) noexcept nogil:
        if self.is_unary:
            simd.unary(self.code, call.x[0], self.size, call.y, call.scratch if call.differentiate else NULL)
        else:
            simd.binary(self.code, call.x[0], call.x[1], self.repeats, self.size, call.y)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        if self.is_unary:
            simd.unary_adjoints(call.scratch, self.size, call.dy, call.dx[0])
        else:
            simd.binary_adjoints(self.code, call.x[0], call.x[1], self.repeats, self.size, call.y, call.dy, call.dx[0],
                                 call.dx[1])


cdef class ScalarRun(Operation):
    """Operations on single numbers, one after another. Only the assembler makes one.

    Each row of `steps` has a code and the addresses of two arguments among the program's values, which are the input.
    The output lies among those too, from the address `first` on, so that a step can read the ones before it.

    A recurrence reads each result at once. That is kept in a register, since a store and a load take longer
    than the arithmetic. So is its adjoint.
    """

    cdef const int[:, ::1] steps
    cdef int first

    def __init__(self, steps, int first):
        self.steps, self.first = steps, first
        self.size = len(steps)
        self.nanoseconds = 1.5 * self.size

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double* values = call.y - self.first
        cdef const int* step = &self.steps[0, 0]
        cdef double last = values[self.first - 1]
        cdef int address
        for address in range(self.first, self.first + <int>self.size):
            if step[1] == address - 1:
                last = scalar_value(step[0], last, values[step[2]])
            elif step[2] == address - 1:
                last = scalar_value(step[0], values[step[1]], last)
            else:
                last = scalar_value(step[0], values[step[1]], values[step[2]])
            values[address] = last
            step += 3
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef const double* values = call.x[0]
        cdef double* adjoints = call.dx[0]
        cdef const int* step = &self.steps[0, 0] + 3 * self.size
        cdef double adjoint, carried = 0
        cdef Slopes slopes
        cdef int address
        for address in range(self.first + <int>self.size - 1, self.first - 1, -1):
            step -= 3
            adjoint, carried = adjoints[address] + carried, 0
            if adjoint == 0:
                continue
            slopes = scalar_slopes(step[0], values[step[1]], values[step[2]], values[address])
            # A zero slope is passed over, for the reason that `chain` gives. So is a literal, at a negative address.
            if slopes.by_a != 0 and step[1] >= 0:
                if step[1] == address - 1:
                    carried = adjoint * slopes.by_a
                else:
                    adjoints[step[1]] += adjoint * slopes.by_a
            if slopes.by_b != 0 and step[2] >= 0:
                if step[2] == address - 1:
                    carried += adjoint * slopes.by_b
                else:
                    adjoints[step[2]] += adjoint * slopes.by_b
        adjoints[self.first - 1] += carried
