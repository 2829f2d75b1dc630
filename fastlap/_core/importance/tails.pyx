"""The density of a proposal's axial draws, which takes an exponential for each axis and each draw."""

from libc.math cimport M_PI, log, sqrt

from fastlap._core.simd.simd cimport simd

import numpy as np

cdef enum:
    BLOCK = 128  # draws at a time, so that their sums stay in the nearest cache


def axial_log_ratios(const double[:, ::1] along, const double[::1] chances, double scale):
    """For each column, log sum_k chances[k] Cauchy(along[k]; scale) / Normal(along[k])."""
    if chances.shape[0] != along.shape[0]:
        raise ValueError(f"There are {chances.shape[0]} chances for {along.shape[0]} axes.")
    result = np.empty(along.shape[1])
    cdef double[::1] out = result
    cdef double[BLOCK] farthest, terms, sums  # the greatest square is taken out of each sum, lest it overflow
    cdef double chance, log_constant = log(scale * sqrt(2 / M_PI))
    cdef const double* row
    cdef Py_ssize_t i, k, size, first = 0
    with nogil:
        while first < along.shape[1]:
            size = min(<Py_ssize_t>BLOCK, along.shape[1] - first)
            for i in range(size):
                farthest[i] = sums[i] = 0
            for k in range(along.shape[0]):
                row = &along[k, first]
                for i in range(size):
                    farthest[i] = max(farthest[i], row[i] * row[i])
            for k in range(along.shape[0]):
                row, chance = &along[k, first], chances[k]
                for i in range(size):
                    terms[i] = min(row[i] * row[i] - farthest[i], 0) / 2
                simd.exp(terms, size, terms)
                for i in range(size):
                    sums[i] += chance * terms[i] / (scale * scale + row[i] * row[i])
            simd.log(sums, size, sums)
            for i in range(size):
                out[first + i] = log_constant + farthest[i] / 2 + sums[i]
            first += size
    return result
