"""The implicit Radau IIA method of order 5, for stiff equations, and its discrete adjoint.

The three stages solve z_s = h Σ_r a_sr f(t + c_r h, y + z_r), and the last of them is the end of the step. The error
estimate is that of Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8. Unlike a Rosenbrock
method's, its adjoint needs no second derivatives of f. It has no dense output, so each output must end a step.

The unknowns are ordered by the entry of the state and then by stage, so that a banded Jacobian gives a banded matrix.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded
from fastlap._core.tape.inner cimport InnerFunction
from fastlap._core.tape.stepper cimport Solve, Step, Stepper, points_of, tolerance_of

cdef enum:
    STAGES = 3
    MAX_ITERATIONS = 10  # of Newton's method, after which a shorter step is the quicker way

# Newton's method stops when its remaining error is this share of the step's tolerance, so that it adds little to that.
cdef double NEWTON_TOLERANCE = 0.01

cdef double ROOT = sqrt(6)
cdef double[STAGES] C = [(4 - ROOT) / 10, (4 + ROOT) / 10, 1]
cdef double[STAGES][STAGES] A = [
    [(88 - 7 * ROOT) / 360, (296 - 169 * ROOT) / 1800, (-2 + 3 * ROOT) / 225],
    [(296 + 169 * ROOT) / 1800, (88 + 7 * ROOT) / 360, (-2 - 3 * ROOT) / 225],
    [(16 - ROOT) / 36, (16 + ROOT) / 36, 1.0 / 9],
]
cdef double[STAGES] ERROR_WEIGHTS = [(-13 - 7 * ROOT) / 3, (-13 + 7 * ROOT) / 3, -1.0 / 3]
cdef double REAL_EIGENVALUE = 3 + 3.0 ** (2.0 / 3) - 3.0 ** (1.0 / 3)  # of the inverse of A

# The parts of the work.
ctypedef struct Parts:
    double* frame       # for Jacobians, so that they add nothing to the parameters' adjoints
    double* jacobian
    double* matrix
    Py_ssize_t* pivots
    double* z
    double* change
    double* slopes      # stage by stage
    double* row         # the adjoints of a point


cdef void factorise(double* matrix, Py_ssize_t n, Py_ssize_t* pivots) noexcept nogil:
    """LU with partial pivoting. Unlike LAPACK's, it is quick on a few rows, and skips the zeros below a band."""
    cdef Py_ssize_t i, j, k, best
    cdef double factor
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if fabs(matrix[i * n + k]) > fabs(matrix[best * n + k]):
                best = i
        pivots[k] = best
        if best != k:
            for j in range(n):
                matrix[k * n + j], matrix[best * n + j] = matrix[best * n + j], matrix[k * n + j]
        for i in range(k + 1, n):
            if matrix[i * n + k] != 0:
                matrix[i * n + k] = factor = matrix[i * n + k] / matrix[k * n + k]
                for j in range(k + 1, n):
                    matrix[i * n + j] -= factor * matrix[k * n + j]


cdef void substitute(const double* factors, Py_ssize_t n, const Py_ssize_t* pivots, double* x) noexcept nogil:
    """Overwrite the right side x with the solution."""
    cdef Py_ssize_t i, j
    cdef double total
    for i in range(n):
        total, x[pivots[i]] = x[pivots[i]], x[i]
        for j in range(i):
            total -= factors[i * n + j] * x[j]
        x[i] = total
    for i in range(n - 1, -1, -1):
        total = x[i]
        for j in range(n - 1, i, -1):
            total -= factors[i * n + j] * x[j]
        x[i] = total / factors[i * n + i]


cdef class Radau(Stepper):
    def __init__(self, InnerFunction function not None):
        cdef Py_ssize_t n = function.state_size, unknowns = STAGES * n
        self.function, self.point_count, self.last_point, self.error_order = function, 1 + STAGES, STAGES, 3
        self.work_size = function.frame_size + padded(n * n + unknowns * unknowns + 4 * unknowns + 1 + n)
        self.nanoseconds = (10 + 2 * n) * function.nanoseconds + unknowns * unknowns * (5 + 0.1 * unknowns)

    cdef inline Parts parts_of(self, Solve* solve) noexcept nogil:
        cdef Py_ssize_t n = self.function.state_size, unknowns = STAGES * n
        cdef Parts parts
        parts.frame = solve.work
        parts.jacobian = parts.frame + self.function.frame_size
        parts.matrix = parts.jacobian + n * n
        parts.pivots = <Py_ssize_t*>(parts.matrix + unknowns * unknowns)
        parts.z = parts.matrix + unknowns * unknowns + unknowns
        parts.change = parts.z + unknowns
        parts.slopes = parts.change + unknowns
        parts.row = parts.slopes + unknowns
        return parts

    cdef void fill_jacobian(self, const double* point, Solve* solve) noexcept nogil:
        """Row by row. It overwrites the slopes."""
        cdef Parts parts = self.parts_of(solve)
        cdef Py_ssize_t i, n = self.function.state_size
        cdef double* unit = parts.slopes
        self.function.begin(solve.frame + 1 + n, parts.frame)
        memset(unit, 0, n * sizeof(double))
        for i in range(n):
            unit[i] = 1
            self.function.pull_back(point, unit, parts.row, parts.frame)
            memcpy(parts.jacobian + i * n, parts.row + 1, n * sizeof(double))
            unit[i] = 0

    cdef double attempt(self, Step* step, Solve* solve) noexcept nogil:
        cdef Parts parts = self.parts_of(solve)
        cdef Py_ssize_t i, j, s, r, n = self.function.state_size, unknowns = STAGES * n
        if step.h == 0:  # as between two switches at neighbouring times
            memset(parts.z, 0, unknowns * sizeof(double))
            self.place_stages(step, parts.z)
            return 0
        self.fill_jacobian(points_of(step), solve)
        for i in range(n):
            for s in range(STAGES):
                for j in range(n):
                    for r in range(STAGES):
                        parts.matrix[(STAGES * i + s) * unknowns + STAGES * j + r] = (
                            (i == j and s == r) - step.h * A[s][r] * parts.jacobian[i * n + j]
                        )
        factorise(parts.matrix, unknowns, parts.pivots)
        return self.error(step, solve) if self.converge(step, solve) else INFINITY

    cdef void place_stages(self, Step* step, const double* z) noexcept nogil:
        cdef Py_ssize_t i, s, n = self.function.state_size
        cdef double* start = points_of(step)
        cdef double* point
        for s in range(STAGES):
            point = start + (1 + s) * (1 + n)
            point[0] = start[0] + C[s] * step.h
            for i in range(n):
                point[1 + i] = start[1 + i] + z[STAGES * i + s]

    cdef bint converge(self, Step* step, Solve* solve) noexcept nogil:
        """Solve for the stages by Newton's method, with the Jacobian at the start of the step."""
        cdef Parts parts = self.parts_of(solve)
        cdef Py_ssize_t i, s, r, k, iteration, n = self.function.state_size
        cdef double* start = points_of(step)
        cdef double size, last_size = INFINITY, rate, old
        memset(parts.z, 0, STAGES * n * sizeof(double))
        self.place_stages(step, parts.z)
        for iteration in range(<int>MAX_ITERATIONS):
            for s in range(STAGES):
                memcpy(solve.frame, start + (1 + s) * (1 + n), (1 + n) * sizeof(double))
                self.function.evaluate(parts.slopes + s * n, solve.frame)
            for i in range(n):
                for s in range(STAGES):
                    parts.change[STAGES * i + s] = -parts.z[STAGES * i + s]
                    for r in range(STAGES):
                        parts.change[STAGES * i + s] += step.h * A[s][r] * parts.slopes[r * n + i]
            substitute(parts.matrix, STAGES * n, parts.pivots, parts.change)
            size = 0
            for k in range(STAGES * n):
                parts.z[k] += parts.change[k]
                old = start[1 + k // STAGES]
                size += (parts.change[k] / tolerance_of(solve, k // STAGES, old, old + parts.z[k])) ** 2
            size = sqrt(size / (STAGES * n))
            self.place_stages(step, parts.z)
            rate = size / last_size
            if size < NEWTON_TOLERANCE or (iteration and rate < 1 and size * rate < NEWTON_TOLERANCE * (1 - rate)):
                return True
            if not rate < 1:
                return False
            last_size = size
        return False

    cdef double error(self, Step* step, Solve* solve) noexcept nogil:
        cdef Parts parts = self.parts_of(solve)
        cdef Py_ssize_t i, n = self.function.state_size
        cdef double* start = points_of(step)
        for i in range(n * n):
            parts.matrix[i] = -parts.jacobian[i]
        for i in range(n):
            parts.matrix[i * n + i] += REAL_EIGENVALUE / step.h
        factorise(parts.matrix, n, parts.pivots)
        cdef double error = self.filtered_error(step, solve.slope, solve)
        if error < 1 or not solve.was_rejected:
            return error
        # The estimate does not vanish for a very stiff component unless it is filtered once more.
        solve.frame[0] = start[0]
        for i in range(n):
            solve.frame[1 + i] = start[1 + i] + parts.change[i]
        self.function.evaluate(parts.slopes, solve.frame)
        return self.filtered_error(step, parts.slopes, solve)

    cdef double filtered_error(self, Step* step, const double* slope, Solve* solve) noexcept nogil:
        """The norm of the estimate, which is left in `change`."""
        cdef Parts parts = self.parts_of(solve)
        cdef Py_ssize_t i, s, n = self.function.state_size
        cdef const double* old = points_of(step) + 1
        cdef double squares = 0
        for i in range(n):
            parts.change[i] = slope[i]
            for s in range(STAGES):
                parts.change[i] += ERROR_WEIGHTS[s] * parts.z[STAGES * i + s] / step.h
        substitute(parts.matrix, n, parts.pivots, parts.change)
        for i in range(n):
            squares += (parts.change[i] / tolerance_of(solve, i, old[i], old[STAGES * (1 + n) + i])) ** 2
        return sqrt(squares / n)

    cdef void accept(self, Step* step, const double* times, double* states, Solve* solve) noexcept nogil:
        cdef Py_ssize_t output, n = self.function.state_size
        cdef const double* end = points_of(step) + STAGES * (1 + n)
        for output in range(step.first_output, step.end_output):
            memcpy(states + output * n, end + 1, n * sizeof(double))
        memcpy(solve.frame, end, (1 + n) * sizeof(double))
        self.function.evaluate(solve.slope, solve.frame)

    cdef void pull_back(self, Step* step, const double* times, const double* to_states, double* to_state,
                        Solve* solve) noexcept nogil:
        """The multipliers m of the stages' equations solve m_s - h J_s' Σ_r a_rs m_r = the adjoints of stage s."""
        cdef Parts parts = self.parts_of(solve)
        cdef Py_ssize_t i, j, s, r, output, n = self.function.state_size, unknowns = STAGES * n
        cdef const double* stages = points_of(step) + 1 + n
        cdef double* multipliers = parts.z
        memset(multipliers, 0, unknowns * sizeof(double))
        for i in range(n):
            for output in range(step.first_output, step.end_output):
                to_state[i] += to_states[output * n + i]
            multipliers[STAGES * i + STAGES - 1], to_state[i] = to_state[i], 0
        for s in range(STAGES):
            self.fill_jacobian(stages + s * (1 + n), solve)
            for i in range(n):
                for j in range(n):
                    for r in range(STAGES):
                        parts.matrix[(STAGES * i + s) * unknowns + STAGES * j + r] = (
                            (i == j and s == r) - step.h * A[r][s] * parts.jacobian[j * n + i]
                        )
        factorise(parts.matrix, unknowns, parts.pivots)
        substitute(parts.matrix, unknowns, parts.pivots, multipliers)
        for s in range(STAGES):
            for i in range(n):
                to_state[i] += multipliers[STAGES * i + s]
                parts.slopes[i] = 0
                for r in range(STAGES):
                    parts.slopes[i] += step.h * A[r][s] * multipliers[STAGES * i + r]
            self.function.pull_back(stages + s * (1 + n), parts.slopes, parts.row, solve.frame)
