"""Lays out the steps of a record as a program: it gives each output an address, and finds each input's."""

from cpython.mem cimport PyMem_Realloc
from cpython.object cimport PyObject
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t

from fastlap._core.simd.simd cimport LANES, aligned_empty, padded
from fastlap._core.tape.cells cimport is_variable, position_in, step_in
from fastlap._core.tape.elementwise cimport Elementwise
from fastlap._core.tape.operation cimport MAX_INPUTS, Operation
from fastlap._core.tape.program cimport Instruction, Place, Program

import numpy as np

from fastlap._core.tape.cells import single
from fastlap._core.tape.elementwise import ScalarRun
from fastlap._core.tape.operation import Gather


cdef Py_ssize_t size_of(cells) except -1:
    return 1 if isinstance(cells, (int, float)) else len(cells)


cdef class Assembler:
    """Takes the steps in an order in which each follows those that it reads.

    `inputs` has the size of each step that is given and not computed, by its number, in the order of the program's
    input. All steps' numbers are below `step_count`.
    """

    cdef Program program
    cdef Py_ssize_t capacity  # of program.instructions
    cdef Py_ssize_t[::1] addresses  # of each step's output, or -1 until it has one
    cdef Py_ssize_t next_address, scratch_size
    cdef list literals
    cdef list scalars  # the code and the two addresses of each step in the ScalarRun that is not yet closed

    def __init__(self, Py_ssize_t step_count, dict inputs):
        self.program = Program.__new__(Program)
        self.program.operations, self.program.constants = [], []
        self.addresses = np.full(step_count, -1, np.intp)
        self.literals, self.scalars = [], []
        for step, size in inputs.items():
            self.addresses[<Py_ssize_t>step] = self.next_address
            self.next_address += size
        self.program.input_size = self.next_address
        self.next_address = padded(self.next_address)

    def add(self, Operation operation not None, tuple inputs, stands_for):
        """Append a step. Each input is a flat array of cells, or a single cell.

        `stands_for` is the step's number, or the numbers of several steps whose outputs it computes end to end.
        """
        cdef Place[MAX_INPUTS] places
        cdef Py_ssize_t k, address, count = len(inputs)
        if isinstance(operation, Elementwise) and operation.size == 1:
            address = self.add_scalar((<Elementwise>operation).code, inputs[0], inputs[count - 1])
        else:
            if tuple([size_of(cells) for cells in inputs]) != operation.input_sizes:
                raise ValueError(f"{type(operation).__name__} takes inputs of the sizes {operation.input_sizes}.")
            for k in range(count):
                places[k] = self.place(inputs[k])
            self.close_scalars()
            address = self.append(operation, places, count)
        if isinstance(stands_for, int):
            self.addresses[<Py_ssize_t>stands_for] = address
        else:
            for k, step in enumerate(stands_for):
                self.addresses[<Py_ssize_t>step] = address + k * (operation.size // len(stands_for))

    def finish(self, outputs):
        """The program whose output is this single cell or flat array of cells."""
        cdef Program program = self.program
        program.output, program.output_size = self.place(outputs), size_of(outputs)
        self.close_scalars()
        literals = np.ones(padded(len(self.literals) + 1))
        literals[len(literals) - len(self.literals):] = self.literals[::-1]
        program.literals = literals
        # A vector kernel may run past the end of a slice, by less than a vector.
        program.value_count = len(literals) + self.next_address + LANES
        program.work_size = 2 * program.value_count + self.scratch_size
        return program

    cdef Py_ssize_t add_scalar(self, int code, a, b) except -1:
        """Extend the open ScalarRun, and return the address of the result."""
        self.scalars.append(code)
        for cell in (a, b):
            if not isinstance(cell, (int, float)):
                cell = single(cell[0])
            self.scalars.append(self.address_of(cell) if isinstance(cell, int) else self.literal(cell))
        self.next_address += 1
        return self.next_address - 1

    cdef int close_scalars(self) except -1:
        cdef Place values = Place(NULL, 0)
        if self.scalars:
            steps = np.array(self.scalars, np.intc).reshape(-1, 3)
            self.scalars = []
            self.next_address -= len(steps)
            self.append(ScalarRun(steps, self.next_address), &values, 1)
        return 0

    cdef Py_ssize_t append(self, Operation operation, const Place* places, int count) except -1:
        """Add an instruction, and return the address of its output."""
        cdef Program program = self.program
        cdef void* larger
        if program.count == self.capacity:
            larger = PyMem_Realloc(program.instructions, (2 * self.capacity + 16) * sizeof(Instruction))
            if not larger:
                raise MemoryError
            program.instructions, self.capacity = <Instruction*>larger, 2 * self.capacity + 16
        cdef Instruction* instruction = program.instructions + program.count
        instruction.operation, instruction.input_count = <PyObject*>operation, count
        for k in range(count):
            instruction.inputs[k] = places[k]
        instruction.output = self.next_address
        instruction.padding = self.next_address + operation.size
        instruction.end = self.next_address = padded(instruction.padding)
        instruction.scratch = self.scratch_size
        if self.next_address > INT_MAX:
            raise MemoryError(f"A recorded function may hold at most {INT_MAX} numbers.")
        self.scratch_size += padded(operation.scratch_size)
        program.count += 1
        program.operations.append(operation)
        program.nanoseconds += 5 + operation.nanoseconds
        return instruction.output

    cdef Place place(self, cells) except *:
        """Where an operation finds these cells side by side. They are gathered if they do not lie so already."""
        if isinstance(cells, int):
            return Place(NULL, self.address_of(cells))
        cells = np.ravel(cells)
        cdef const int64_t[::1] bits = cells.view(np.int64)
        cdef const double[::1] numbers = cells
        cdef Py_ssize_t i, size = bits.shape[0]
        cdef bint constant = True, in_order = True
        for i in range(size):
            constant = constant and not is_variable(bits[i])
        if constant:
            return self.constant_place(numbers)
        cdef int[::1] addresses = np.empty(size, np.intc)
        for i in range(size):
            addresses[i] = self.address_of(bits[i]) if is_variable(bits[i]) else self.literal(numbers[i])
            in_order = in_order and addresses[i] == addresses[0] + i
        if in_order:
            return Place(NULL, addresses[0])
        cdef Place values = Place(NULL, 0)
        self.close_scalars()
        return Place(NULL, self.append(Gather(addresses), &values, 1))

    cdef Place constant_place(self, const double[::1] numbers) except *:
        cdef Py_ssize_t size = numbers.shape[0]
        cdef double[::1] copy = aligned_empty(padded(size + 1))
        copy[:size] = numbers
        copy[size:] = 1
        self.program.constants.append(copy)
        return Place(&copy[0], 0)

    cdef Py_ssize_t address_of(self, int64_t variable) except -1:
        cdef Py_ssize_t step = step_in(variable)
        if step >= self.addresses.shape[0] or self.addresses[step] < 0:
            raise ValueError(f"Step {step} is read before it is computed.")
        return self.addresses[step] + position_in(variable)

    cdef Py_ssize_t literal(self, double number) except 0:
        self.literals.append(number)
        return -len(self.literals)
