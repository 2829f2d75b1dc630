"""The two forms of the function in inner.pxd: steps on single numbers, and any program.

Each computes one number after its output, which is the outcome of the call.
"""

from libc.math cimport NAN
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded, simd
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.program cimport Program

from fastlap._core.tape.elementwise import ARITIES, ScalarRun

import numpy as np

cdef const unsigned char[::1] IS_UNARY = np.array([arity == 1 for arity in ARITIES.values()], np.uint8)  # by code

OUTCOMES = {
    "done": DONE,
    "gave up": GAVE_UP,  # a solver could not reach its tolerance
    "raised": RAISED,  # the user's function raises an exception on the path that it takes there
    "unrecorded": UNRECORDED,  # that path has not been recorded
}


cdef class InnerFunction:
    cdef void begin(self, const double* parameters, double* frame) noexcept nogil:
        memcpy(frame + 1 + self.state_size, parameters, self.parameter_count * sizeof(double))
        memset(frame + self.adjoints, 0, (self.trouble + 2 + self.state_size - self.adjoints) * sizeof(double))

    cdef void evaluate(self, double* out, double* frame) noexcept nogil:
        pass

    cdef void evaluate_many(self, const double* times, Py_ssize_t count, double* out, double* frame) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(count):
            frame[0] = times[k]
            self.evaluate(out + k, frame)

    cdef void pull_back(self, const double* point, const double* to_output, double* to_point,
                        double* frame) noexcept nogil:
        pass

    cdef void add_parameter_adjoints(self, double factor, double* out, const double* frame) noexcept nogil:
        cdef const double* adjoints = frame + self.adjoints + 1 + self.state_size
        cdef Py_ssize_t i
        for i in range(self.parameter_count):
            out[i] += factor * adjoints[i]

    cdef void note_trouble(self, double outcome, double* frame) noexcept nogil:
        if outcome > frame[self.trouble]:
            frame[self.trouble] = outcome
            memcpy(frame + self.trouble + 1, frame, (1 + self.state_size) * sizeof(double))


cdef class ScalarFunction(InnerFunction):
    """One ScalarRun, with none of a program's copying and gathering.

    The frame holds the point, the parameters, the `literals`, and then the result of each row of `steps`. `outputs`
    has addresses among those, of which the last is the outcome's. Without a state, the frame ends with a row of
    MAX_TIMES numbers for the time and for each result.
    """

    cdef Operation run
    cdef const int[:, ::1] steps
    cdef const int[::1] outputs
    cdef const double[::1] literals
    cdef Py_ssize_t first_result, rows

    def __init__(self, Py_ssize_t state_size, Py_ssize_t parameter_count, literals, steps, outputs):
        self.state_size, self.parameter_count, self.output_size = state_size, parameter_count, len(outputs) - 1
        if not len(steps):  # an unread one, so that there is a first step to point to
            steps = np.zeros((1, 3), np.intc)
        self.first_result = 1 + state_size + parameter_count + len(literals)
        self.literals, self.run, self.outputs = literals, ScalarRun(steps, self.first_result), outputs
        self.adjoints = self.first_result + len(steps)
        self.trouble = 2 * self.adjoints
        self.steps, self.rows = steps, padded(self.trouble + 2 + state_size)
        self.frame_size = self.rows + (0 if state_size else MAX_TIMES * (1 + len(steps)))
        self.nanoseconds = 5 + self.run.nanoseconds

    cdef void begin(self, const double* parameters, double* frame) noexcept nogil:
        InnerFunction.begin(self, parameters, frame)
        cdef Py_ssize_t count = self.literals.shape[0]
        memcpy(frame + self.first_result - count, &self.literals[0], count * sizeof(double))

    cdef void evaluate(self, double* out, double* frame) noexcept nogil:
        cdef const int* outputs = &self.outputs[0]
        cdef const volatile double* values = frame  # as in copy_few
        cdef Call call
        cdef Py_ssize_t i
        call.x[0], call.y = frame, frame + self.first_result
        self.run.forward(&call)
        for i in range(self.output_size):
            out[i] = values[outputs[i]]
        if frame[outputs[self.output_size]] != DONE:
            self.note_trouble(frame[outputs[self.output_size]], frame)

    cdef inline bint is_fixed(self, Py_ssize_t address) noexcept nogil:
        return 0 < address < self.first_result

    cdef inline double* row_of(self, Py_ssize_t address, double* frame) noexcept nogil:
        """The value at this address for each time, or its one value if it is fixed."""
        if self.is_fixed(address):
            return frame + address
        return frame + self.rows + (MAX_TIMES * (1 + address - self.first_result) if address else 0)

    cdef void evaluate_many(self, const double* times, Py_ssize_t count, double* out, double* frame) noexcept nogil:
        """Each step runs in vectors, over all the times."""
        cdef const int* step = &self.steps[0, 0]
        cdef Py_ssize_t k, address
        for k in range(<int>MAX_TIMES):
            frame[self.rows + k] = times[k if k < count else 0]
        for address in range(self.first_result, self.adjoints):
            if IS_UNARY[step[0]]:
                simd.unary(step[0], self.row_of(step[1], frame), count, self.row_of(address, frame), NULL)
            else:
                simd.binary(step[0], self.row_of(step[1], frame), self.row_of(step[2], frame),
                            self.is_fixed(step[1]) + 2 * self.is_fixed(step[2]), count, self.row_of(address, frame))
            step += 3
        cdef const double* values = self.row_of(self.outputs[0], frame)
        cdef const double* outcomes = self.row_of(self.outputs[1], frame)
        cdef bint value_varies = not self.is_fixed(self.outputs[0]), outcome_varies = not self.is_fixed(self.outputs[1])
        for k in range(count):
            out[k] = values[k * value_varies]
            if outcomes[k * outcome_varies] != DONE:
                frame[0] = times[k]
                self.note_trouble(outcomes[k * outcome_varies], frame)

    cdef void pull_back(self, const double* point, const double* to_output, double* to_point,
                        double* frame) noexcept nogil:
        """It leaves the adjoints of the point and of the results at zero, as it found them."""
        cdef volatile double* adjoints = frame + self.adjoints
        cdef Call call
        cdef Py_ssize_t i
        copy_few(point, 1 + self.state_size, frame)
        call.x[0], call.y = frame, frame + self.first_result
        call.dx[0], call.dy = frame + self.adjoints, frame + self.adjoints + self.first_result
        self.run.forward(&call)
        for i in range(self.output_size):
            adjoints[self.outputs[i]] += to_output[i]
        self.run.backward(&call)
        for i in range(1 + self.state_size):
            to_point[i], adjoints[i] = adjoints[i], 0
        for i in range(self.first_result, self.adjoints):
            adjoints[i] = 0


cdef class ProgramFunction(InnerFunction):
    """A program that takes the point and then the parameters, and gives the output and then the outcome."""

    cdef Program program
    cdef Py_ssize_t output, gradient, work  # addresses in the frame

    def __init__(self, Py_ssize_t state_size, Program program not None):
        self.program, self.state_size = program, state_size
        self.parameter_count, self.output_size = program.input_size - 1 - state_size, program.output_size - 1
        self.output = program.input_size
        self.gradient = self.output + program.output_size
        self.adjoints = self.gradient + program.input_size
        self.trouble = self.adjoints + program.input_size
        self.work = padded(self.trouble + 2 + state_size)
        self.frame_size = self.work + padded(program.work_size)
        self.nanoseconds = 20 + program.nanoseconds

    cdef void evaluate(self, double* out, double* frame) noexcept nogil:
        cdef double* output = frame + self.output
        cdef Py_ssize_t i
        if not self.program.forward(frame, output, False, frame + self.work):
            for i in range(self.output_size):
                output[i] = NAN
            output[self.output_size] = UNRECORDED
        memcpy(out, output, self.output_size * sizeof(double))
        self.note_trouble(output[self.output_size], frame)

    cdef void pull_back(self, const double* point, const double* to_output, double* to_point,
                        double* frame) noexcept nogil:
        cdef double* output = frame + self.output
        cdef Py_ssize_t i, point_size = 1 + self.state_size
        copy_few(point, point_size, frame)
        if not self.program.forward(frame, output, True, frame + self.work):
            for i in range(point_size):
                to_point[i] = NAN
            return
        memcpy(output, to_output, self.output_size * sizeof(double))
        output[self.output_size] = 0
        self.program.backward(output, frame + self.gradient, frame + self.work)
        memcpy(to_point, frame + self.gradient, point_size * sizeof(double))
        for i in range(point_size, point_size + self.parameter_count):
            frame[self.adjoints + i] += frame[self.gradient + i]
