"""Log densities and quantiles under many draws, as bands, questions and the check of a fit need them."""

from fastlap._core.simd.simd cimport LANES, simd
from fastlap._core.util.search cimport last_at_or_below

import numpy as np

cdef enum:
    # A row of the table with at most this many entries that are not zero is summed directly. B-splines have no more.
    MOST_TERMS = 8


def log_densities_by_draw(table, const double[:, ::1] coefficients, const double[::1] log_partitions):
    """table @ coefficients - log_partitions. The table has a row for each place, and each draw has a column."""
    cdef const double[:, :] values = table
    cdef Py_ssize_t i, j, k, terms, draws = log_partitions.shape[0], whole = draws - draws % LANES
    if coefficients.shape[0] != values.shape[1] or coefficients.shape[1] != draws:
        raise ValueError(f"The coefficients must have the shape ({values.shape[1]}, {draws}).")
    result = np.empty((values.shape[0], draws))
    cdef double[:, ::1] out = result
    cdef (const double*)[MOST_TERMS + 1] rows
    cdef double[MOST_TERMS + 1] weights
    rows[0], weights[0] = &log_partitions[0], -1
    for i in range(values.shape[0]):
        terms = 0
        for j in range(values.shape[1]):
            if values[i, j]:
                if terms == MOST_TERMS:
                    return np.subtract(np.matmul(table, coefficients, out=result), log_partitions, out=result)
                terms += 1
                rows[terms], weights[terms] = &coefficients[j, 0], values[i, j]
        with nogil:
            simd.mix_rows(rows, weights, terms + 1, whole, &out[i, 0])
            for k in range(whole, draws):
                out[i, k] = 0
                for j in range(terms + 1):
                    out[i, k] += weights[j] * rows[j][k]
    return result


def inverse_rows(const double[:, ::1] cdfs, const double[::1] places, const double[:, :] probabilities):
    """np.interp(probabilities[i], cdfs[i], places) for every row i."""
    cdef Py_ssize_t i, j, k, count = places.shape[0]
    if not (cdfs.shape[1] == count > 0 and cdfs.shape[0] == probabilities.shape[0]):
        raise ValueError(f"The cdfs must have the shape ({probabilities.shape[0]}, {count}).")
    result = np.empty((probabilities.shape[0], probabilities.shape[1]))
    cdef double[:, ::1] out = result
    cdef double excess
    with nogil:
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                k = last_at_or_below(probabilities[i, j], &cdfs[i, 0], count)
                out[i, j], excess = places[k], probabilities[i, j] - cdfs[i, k]
                if excess > 0 and k < count - 1:
                    out[i, j] += (places[k + 1] - places[k]) * (excess / (cdfs[i, k + 1] - cdfs[i, k]))
    return result
