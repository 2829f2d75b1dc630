"""A recorded function as a target. It has a program for each path through the function's branches that has been met."""

from cpython.object cimport PyObject
from libc.math cimport NAN, isfinite
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport LANES, aligned_empty, padded
from fastlap._core.tape.program cimport Program
from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Status, Target
from fastlap._core.util.clock cimport Watch, interrupted, start_watch
from fastlap._core.util.parallel cimport MAX_WORKERS, parallel_for

import numpy as np


cdef extern from "<stdlib.h>" nogil:
    void* aligned_alloc(size_t alignment, size_t size)

cdef extern from * nogil:
    """
    #define load_count(count) __atomic_load_n(count, __ATOMIC_ACQUIRE)
    #define store_count(count, value) __atomic_store_n(count, value, __ATOMIC_RELEASE)
    """
    int load_count(int* count)
    void store_count(int* count, int value)

cdef enum:
    CAPACITY = 256
    # `values` hands out rows in tasks of about this many nanoseconds, and starts a thread for each few tasks.
    NANOSECONDS_PER_TASK = 20000
    TASKS_PER_THREAD = 4

MAX_PATHS = CAPACITY


cdef class Paths:
    """The programs so far. One thread may add to them while others run them.

    A program with no output ends a path on which the function raised an exception.
    """

    cdef PyObject* pointers[CAPACITY]
    cdef int count
    cdef readonly list programs

    def __cinit__(self):
        self.programs = []

    def add(self, Program program not None):
        if self.count == CAPACITY or program.output_size > 1:
            raise ValueError(f"There is room for {MAX_PATHS} programs, each with at most one output.")
        self.programs.append(program)
        self.pointers[self.count] = <PyObject*>program
        store_count(&self.count, self.count + 1)


ctypedef struct Job:
    PyObject* replay
    const double* points
    double* out
    double* work
    Py_ssize_t rows, rows_per_task
    Watch watch
    bint failed


cdef void evaluate_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double* work = job.work + worker * (<Replay>job.replay).work_size
    cdef Py_ssize_t i, dim = (<Replay>job.replay).dim
    if job.failed or interrupted(&job.watch, worker):
        return
    for i in range(task * job.rows_per_task, min((task + 1) * job.rows_per_task, job.rows)):
        if (<Replay>job.replay).evaluate(job.points + i * dim, job.out + i, NULL, NULL, work) == FAILED:
            job.failed = True
            return


cdef class Replay(Target):
    """The programs' output as a function of their first inputs. The last inputs are `fixed`.

    Two Python functions of all the inputs are called, with the GIL, and may raise. At a point where no program holds,
    `explore` must add one that does, or else give the value. `hand_over` also takes the number of a path that has no
    output, and gives the value there. Neither gives a finite one.
    """

    cdef Paths paths
    cdef object explore, hand_over, error
    cdef const double[::1] fixed
    cdef Py_ssize_t input_size
    cdef int threads

    def __init__(self, Paths paths not None, explore, hand_over, fixed, int threads):
        cdef Program first = paths.programs[0]
        self.paths, self.explore, self.hand_over = paths, explore, hand_over
        self.fixed = np.array(fixed, dtype=np.float64)
        self.input_size = first.input_size
        self.dim, self.order = first.input_size - len(fixed), 1
        self.threads = min(threads, <int>MAX_WORKERS)
        self.work_size = 2 * padded(self.input_size) + max([program.work_size for program in paths.programs])

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef double* gradient = grad
        if self.dim < self.input_size:
            memcpy(work, v, self.dim * sizeof(double))
            memcpy(work + self.dim, &self.fixed[0], self.fixed.shape[0] * sizeof(double))
            v = work
            gradient = work + padded(self.input_size) if grad else NULL
        cdef Status status = OK
        cdef int path = 0
        value[0] = NAN
        while True:
            if path == load_count(&self.paths.count):
                with gil:
                    status = self.ask_python(v, -1, value)
                if status != OK:
                    return status
            if self.run(path, v, value, gradient, work + 2 * padded(self.input_size), &status):
                break
            path += 1
        if status == OK and gradient != grad:
            memcpy(grad, gradient, self.dim * sizeof(double))
        return status

    cdef bint run(self, int path, const double* x, double* value, double* gradient, double* work,
                  Status* status) noexcept nogil:
        """Whether this path holds at x. If so, the outputs and the status are written."""
        cdef PyObject* program = self.paths.pointers[path]
        cdef double one = 1
        cdef double* own_work = NULL
        cdef Py_ssize_t needed = (<Program>program).work_size
        # A path that is recorded after the callers have made their workspaces may need more than those hold.
        if needed > self.work_size - 2 * padded(self.input_size):
            work = own_work = <double*>aligned_alloc(LANES * sizeof(double), needed * sizeof(double))
            if not work:
                with gil:
                    self.error = MemoryError()
                status[0] = FAILED
                return True
        cdef bint holds = (<Program>program).forward(x, value, gradient != NULL, work)
        if holds and (<Program>program).output_size == 0:
            with gil:
                status[0] = self.ask_python(x, path, value)
        elif holds and not isfinite(value[0]):
            status[0] = REJECTED
        elif holds and gradient:
            (<Program>program).backward(&one, gradient, work)
        if own_work:
            free(own_work)
        return holds

    cdef Status ask_python(self, const double* x, int path, double* value) noexcept:
        """Hand a point over, or explore it if the path is -1. OK means that a path was added. An error is kept."""
        try:
            point = np.array(<double[:self.input_size]><double*>x)
            result = self.explore(point) if path < 0 else self.hand_over(point, path)
            if result is None:
                return OK
            value[0] = result
            return REJECTED
        except BaseException as error:
            self.error = error
            return FAILED

    cdef int raise_failure(self) except -1:
        raise self.error

    def values(self, rows):
        """The rows are shared among the threads."""
        cdef const double[:, ::1] points = np.ascontiguousarray(rows)
        if points.shape[1] != self.dim:
            raise ValueError(f"This target takes {self.dim} coordinates, not {points.shape[1]}.")
        result = np.full(points.shape[0], NAN)
        if not len(result):
            return result
        cdef Job job
        job.replay, job.rows, job.failed = <PyObject*>self, len(result), False
        cdef Program first = self.paths.programs[0]
        job.rows_per_task = 1 + <Py_ssize_t>(<double>NANOSECONDS_PER_TASK / (1 + first.nanoseconds))
        cdef Py_ssize_t tasks = (job.rows - 1) // job.rows_per_task + 1
        cdef int workers = min(self.threads, 1 + tasks // TASKS_PER_THREAD)
        cdef double[::1] out = result, work = aligned_empty(workers * self.work_size)
        job.points, job.out, job.work = &points[0, 0], &out[0], &work[0]
        start_watch(&job.watch)
        with nogil:
            parallel_for(workers, tasks, evaluate_rows, &job)
        raise_if(job.watch.interrupted)
        if job.failed:
            self.raise_failure()
        return result


cdef int raise_if(bint pending) except -1:
    """Pass on the exception that a signal has left pending."""
    return -1 if pending else 0
