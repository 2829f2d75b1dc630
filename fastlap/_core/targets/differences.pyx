"""The derivatives that a target lacks, by central differences with a step fitted to each coordinate.

The bend of f over a step h is its second difference, f(v + h) + f(v - h) - 2 f(v). For a Gaussian log density its size
is (h / sd)^2, with the sd given the other coordinates. So a step that is chosen by its bend suits any units.
"""

from libc.math cimport INFINITY, cbrt, fabs, nextafter, sqrt
from libc.string cimport memcpy

from fastlap._core.simd.simd cimport aligned_empty, padded
from fastlap._core.targets.target cimport FAILED, OK, REJECTED, Status, Target

import numpy as np

# The bend to aim at, where the value has the rounding error e. Relative to the Hessian, truncation costs about bend^2
# and rounding e / bend. They balance at a bend of the order of e^(1/3), and this is the multiple of it that is taken.
cdef double BEND_PER_CUBE_ROOT = 10
# The least bend is that of a step of 0.03 sds. Truncation is then near 1e-6, so a shorter step would only add noise.
cdef double MIN_BEND = 1e-3
# The greatest is that of a step of one sd, past which the differences no longer describe the point.
cdef double MAX_BEND = 1
# Within that limit the bend is at least this many times e, which leaves the Hessian three or four digits. Whatever the
# limit says, it is at least the second multiple, which leaves two.
cdef double BEND_PER_ERROR = 1e4
cdef double MIN_BEND_PER_ERROR = 300
# Along a narrow ridge that curves, the higher derivatives are huge in units of the sd. Short steps are for that. Their
# bend is this many times e, or this if that is more.
cdef double SHORT_BEND_PER_ERROR = 1e5
cdef double MIN_SHORT_BEND = 1e-6

# The search for a step with that bend. These numbers trade evaluations against a closer fit, and are not critical.
# It starts at FIRST_STEP (|v| + FIRST_STEP_FLOOR): short, so as to stay in the support, and positive even at zero.
cdef double FIRST_STEP = 1e-4
cdef double FIRST_STEP_FLOOR = 0.01
# A bend within this factor of the aim will do. The step is then within a factor of two.
cdef double BEND_TOLERANCE = 4
# One trial changes the step by at most this factor, since a bend that is lost in rounding predicts nothing.
cdef double MAX_RESCALING = 100
# Enough to cover a hundred powers of ten at that rate, and then to bisect.
cdef int MAX_TRIALS = 60
# The function counts as straight once it rises by this many times the aim without bending by as much.
cdef double STRAIGHT_RISE = 1e5
# It counts as flat once the step is this many times 1 + |v|, where v itself is lost in rounding.
cdef double FLAT_STEP = 1e15
# A bend under this, well below any aim, shows that the search found no curvature to take a scale from.
cdef double NEGLIGIBLE_BEND = 1e-4

# A difference of exact gradients loses far fewer digits, so one short step does without extrapolation. Truncation costs
# about the bend, and rounding e / sqrt(bend). They balance near e^(2/3), and the aim is this multiple of that.
cdef double GRADIENT_BEND_MULTIPLE = 10
# For coarse values the aim stops at half an sd.
cdef double MAX_GRADIENT_BEND = 0.25
# The error changes slowly with the bend. So one that is this many times below the aim will do, as will any from there
# up to HARMLESS_BEND, and the step of one coordinate usually serves the next.
cdef double GRADIENT_BEND_SLACK = 100
cdef double HARMLESS_BEND = 1e-6
# A gradient may have fewer digits than the values, as one does that the user takes by differences. The Hessian is then
# asymmetric by more than this share of its diagonal, and is taken again with this bend.
cdef double MAX_ASYMMETRY = 1e-4
cdef double INEXACT_GRADIENT_BEND = 1e-2

# QuickGradient's step, in sds, is this times the cube root of the relative error. The best step is near e^(1/3), so
# this suits values of up to a million.
cdef double QUICK_STEP_PER_CUBE_ROOT = 100
# For coarse values, as in single precision, its step stops at this many sds. Truncation is then under 1e-3.
cdef double MAX_QUICK_STEP = 0.05


# The parts of Differenced's workspace. Each vector has an entry for each coordinate.
ctypedef struct Workspace:
    double* steps
    double* far_bends  # over the whole step
    double* near_bends  # over half of it
    double* gradients  # two vectors: at v + h and at v - h
    double* point  # a copy of v, followed by the inner target's workspace


cdef inline double bend_of(const double* ends, double value) noexcept nogil:
    return ends[0] + ends[1] - 2 * value


cdef inline double extrapolated_slope(double near_rise, double far_rise, double step) noexcept nogil:
    """The derivative, from f(v + h / 2) - f(v - h / 2) and f(v + h) - f(v - h)."""
    return (8 * near_rise - far_rise) / (6 * step)


cdef inline double first_step(double v) noexcept nogil:
    return FIRST_STEP * (fabs(v) + FIRST_STEP_FLOOR)


cdef inline double next_trial(double step, double wanted_growth, double too_short, double too_long) noexcept nogil:
    """The step that would make a quadratic's bend grow as wanted, or else the middle of the bracket."""
    step *= min(max(sqrt(wanted_growth), 1 / MAX_RESCALING), MAX_RESCALING)
    return step if too_short < step < too_long else sqrt(too_short * too_long)


cdef double symmetrise(double* matrix, Py_ssize_t dim) noexcept nogil:
    """Average a matrix with its transpose, and return their greatest difference after scaling to a unit diagonal."""
    cdef Py_ssize_t i, j
    cdef double gap, diagonals, worst = 0
    for i in range(dim):
        for j in range(i):
            gap, diagonals = matrix[i * dim + j] - matrix[j * dim + i], fabs(matrix[i * dim + i] * matrix[j * dim + j])
            if gap * gap > worst * diagonals and diagonals > 0:
                worst = gap * gap / diagonals
            matrix[i * dim + j] = matrix[j * dim + i] = (matrix[i * dim + j] + matrix[j * dim + i]) / 2
    return sqrt(worst)


cdef class Differenced(Target):
    """A target with a gradient and a Hessian.

    From values they are of fourth order, by Richardson's extrapolation from steps h and h / 2. From an exact gradient
    the Hessian is of second order, and takes about 2 dim gradients. The steps are searched for anew at each point.
    `precision` is the relative error of the target's values. `short_steps` trades digits for less truncation.
    """

    cdef readonly Target inner
    cdef readonly double precision
    cdef bint short_steps

    def __init__(self, Target inner not None, double precision, bint short_steps=False):
        self.inner = inner
        self.precision, self.short_steps = precision, short_steps
        self.dim = inner.dim
        self.order = 2
        self.work_size = 6 * padded(inner.dim) + inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t size = padded(self.dim)
        cdef Workspace space = Workspace(work, work + size, work + 2 * size, work + 3 * size, work + 5 * size)
        cdef int offered = self.inner.order
        cdef Status status = self.inner.evaluate(v, value, grad if offered >= 1 else NULL,
                                                 hess if offered == 2 else NULL, space.point + size)
        if status != OK or grad == NULL or offered == 2:
            return status

        memcpy(space.point, v, self.dim * sizeof(double))
        if offered == 1:
            return self.hessian_from_gradients(v, value[0], hess, &space) if hess else OK
        status = self.gradient_from_values(v, value[0], grad, &space)
        if status != OK or hess == NULL:
            return status
        return self.hessian_from_values(v, value[0], hess, &space)

    cdef Status gradient_from_values(self, const double* v, double value, double* grad,
                                     Workspace* space) noexcept nogil:
        """Also leaves the steps and their bends in the workspace."""
        cdef Py_ssize_t i
        cdef double[2] far, near
        cdef Status status
        for i in range(self.dim):
            space.steps[i] = first_step(v[i])
            status = self.fit_step(v, value, i, &space.steps[i], far, space.point)
            if status == OK:
                status = self.both_sides(v, i, space.steps[i] / 2, i, 0, near, NULL, space.point)
            if status != OK:
                return status
            grad[i] = extrapolated_slope(near[0] - near[1], far[0] - far[1], space.steps[i])
            space.far_bends[i], space.near_bends[i] = bend_of(far, value), bend_of(near, value)
        return OK

    cdef Status hessian_from_values(self, const double* v, double value, double* hess, Workspace* space) noexcept nogil:
        """A mixed derivative comes from the bend along the diagonal of two coordinates, less those along each."""
        cdef Py_ssize_t i, j, dim = self.dim
        cdef const double* steps = space.steps
        cdef double[2] far, near
        cdef double far_excess, near_excess
        cdef Status status
        for i in range(dim):
            hess[i * dim + i] = (16 * space.near_bends[i] - space.far_bends[i]) / (3 * steps[i] * steps[i])
            for j in range(i):
                status = self.both_sides(v, i, steps[i], j, steps[j], far, NULL, space.point)
                if status == OK:
                    status = self.both_sides(v, i, steps[i] / 2, j, steps[j] / 2, near, NULL, space.point)
                if status != OK:
                    return status
                far_excess = bend_of(far, value) - space.far_bends[i] - space.far_bends[j]
                near_excess = bend_of(near, value) - space.near_bends[i] - space.near_bends[j]
                hess[i * dim + j] = hess[j * dim + i] = (16 * near_excess - far_excess) / (6 * steps[i] * steps[j])
        return OK

    cdef Status hessian_from_gradients(self, const double* v, double value, double* hess,
                                       Workspace* space) noexcept nogil:
        """Each row is a difference of gradients. The result is averaged with its transpose."""
        cdef double error = self.precision * (fabs(value) + 1)
        cdef double wanted = min(GRADIENT_BEND_MULTIPLE * cbrt(error) ** 2, MAX_GRADIENT_BEND)
        cdef Status status = self.gradient_differences(v, wanted, hess, space)
        if status != OK:
            return status
        if symmetrise(hess, self.dim) > MAX_ASYMMETRY and wanted < INEXACT_GRADIENT_BEND and not self.short_steps:
            status = self.gradient_differences(v, INEXACT_GRADIENT_BEND, hess, space)
            symmetrise(hess, self.dim)
        return status

    cdef Status gradient_differences(self, const double* v, double wanted, double* hess,
                                     Workspace* space) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.dim, size = padded(self.dim)
        cdef double near, step = first_step(v[0])
        cdef double[2] ends
        cdef Status status
        for i in range(dim):
            status = self.fit_gradient_step(v, wanted, i, &step, space)
            if status != OK:
                return status
            for j in range(dim):
                hess[i * dim + j] = (space.gradients[j] - space.gradients[size + j]) / (2 * step)
            if not self.short_steps:
                continue
            # Along a ridge that curves, even a short step has a large error of second order. Extrapolation removes it.
            status = self.both_sides(v, i, step / 2, i, 0, ends, space.gradients, space.point)
            if status != OK:
                return status
            for j in range(dim):
                near = (space.gradients[j] - space.gradients[size + j]) / step
                hess[i * dim + j] = (4 * near - hess[i * dim + j]) / 3
        return OK

    cdef Status fit_gradient_step(self, const double* v, double wanted, Py_ssize_t i, double* step,
                                  Workspace* space) noexcept nogil:
        """Search along i from this step. Writes the last one tried, and leaves the gradients at its ends."""
        cdef double bend, trial = step[0], too_short = 0, too_long = INFINITY
        cdef double longest = 1 + fabs(v[i])  # a coordinate that is straight this far may be so for ever
        cdef double[2] ends
        cdef Status status = REJECTED
        for _ in range(MAX_TRIALS):
            step[0] = max((v[i] + trial) - v[i], nextafter(v[i], INFINITY) - v[i])  # so that it is exact
            status = self.both_sides(v, i, step[0], i, 0, ends, space.gradients, space.point)
            if status == FAILED:
                break
            bend = step[0] * fabs(space.gradients[i] - space.gradients[padded(self.dim) + i]) / 2
            if status != OK or not bend < INFINITY:
                bend = INFINITY
            if bend > max(BEND_TOLERANCE * wanted, HARMLESS_BEND):
                too_long = step[0]
            elif bend > wanted / GRADIENT_BEND_SLACK or step[0] > longest:
                break
            else:
                too_short = step[0]
            if step[0] > 2 * trial or (status == OK and too_long < 2 * too_short):
                break  # no step is shorter, or the bend jumps past the aim
            trial = next_trial(step[0], wanted / bend, too_short, too_long)
        return status

    cdef Status both_sides(self, const double* v, Py_ssize_t i, double step, Py_ssize_t j, double other_step,
                           double* values, double* gradients, double* point) noexcept nogil:
        """The inner target at v plus and minus a move of `step` along i and, unless j is i, `other_step` along j.

        It writes two values, and two padded gradients unless that is NULL. `point` is as in Workspace.
        """
        cdef Status status = OK
        cdef Py_ssize_t side, size = padded(self.dim)
        cdef double sign
        for side in range(2):
            sign = 1 if side == 0 else -1
            point[j] = v[j] + sign * other_step
            point[i] = v[i] + sign * step
            status = self.inner.evaluate(point, values + side, gradients + side * size if gradients else NULL, NULL,
                                         point + size)
            if status != OK:
                break
        point[i], point[j] = v[i], v[j]
        return status

    cdef double wanted_bend(self, double value) noexcept nogil:
        cdef double error = self.precision * (fabs(value) + 1)
        cdef double bend = max(MIN_BEND, min(BEND_PER_CUBE_ROOT * cbrt(error), MAX_BEND))
        if self.short_steps:
            bend = min(bend, max(MIN_SHORT_BEND, SHORT_BEND_PER_ERROR * error))
        return max(bend, min(BEND_PER_ERROR * error, MAX_BEND), MIN_BEND_PER_ERROR * error)

    cdef Status fit_step(self, const double* v, double value, Py_ssize_t i, double* step, double* values,
                         double* point) noexcept nogil:
        """Search along i from this step. Writes the last one that stayed in the support, and the values at its ends."""
        cdef double bend, wanted = self.wanted_bend(value)
        cdef double trial = step[0]
        cdef double too_short = 0, too_long = INFINITY
        cdef double[2] ends
        cdef Status status, result = REJECTED
        for _ in range(MAX_TRIALS):
            trial = 2 * ((v[i] + trial / 2) - v[i])  # so that both steps are exact
            if trial == 0:
                break
            status = self.both_sides(v, i, trial, i, 0, ends, NULL, point)
            if status == FAILED:
                return FAILED
            if status == OK:
                result = OK
                step[0] = trial
                values[0], values[1] = ends[0], ends[1]
                bend = fabs(bend_of(ends, value))
            else:
                bend = INFINITY

            if bend > BEND_TOLERANCE * wanted:
                too_long = trial
            elif bend > wanted / BEND_TOLERANCE:
                break
            elif fabs(ends[0] - ends[1]) > STRAIGHT_RISE * wanted or trial > FLAT_STEP * (1 + fabs(v[i])):
                break  # any step will do
            else:
                too_short = trial
            if too_long < 2 * too_short:  # the bend jumps past the aim, as at the edge of the support
                break
            trial = next_trial(trial, wanted / bend, too_short, too_long)
        return result

    def scales(self, const double[::1] v):
        """Roughly how far each coordinate can move alone from v before the target bends by one; 1 where unknown."""
        cdef double[::1] work = aligned_empty(self.work_size)
        cdef double value = self.inner(v, 0)[0]
        cdef double step, bend, last_found = 0
        cdef double[2] ends
        cdef Status status
        cdef Py_ssize_t i
        result = np.ones(self.dim)
        work[:self.dim] = v
        for i in range(self.dim):
            # Neighbours are often alike, and then the step of one serves the next.
            step = min(max(last_found, first_step(v[i])), 1 + fabs(v[i]))
            status = self.fit_step(&v[0], value, i, &step, ends, &work[0])
            if status == FAILED:
                self.raise_failure()
            if status == OK:
                bend = fabs(bend_of(ends, value))
                if bend > NEGLIGIBLE_BEND:
                    result[i], last_found = step / sqrt(bend), step
        return result

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()


cdef class QuickGradient(Differenced):
    """A gradient to second order from 2 dim values, with fixed steps in proportion to the coordinates' `scales`.

    It depends on the position alone, which keeps HMC exact.
    """

    cdef const double[::1] steps

    def __init__(self, Target inner not None, double precision, scales):
        super().__init__(inner, precision)
        if len(scales) != self.dim:
            raise ValueError(f"There must be a scale for each of {self.dim} coordinates.")
        self.order = 1
        self.steps = scales * min(QUICK_STEP_PER_CUBE_ROOT * precision ** (1.0 / 3), MAX_QUICK_STEP)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef Py_ssize_t i
        cdef double[2] ends
        cdef Status status = self.inner.evaluate(v, value, NULL, NULL, work)
        if status != OK or grad == NULL:
            return status
        memcpy(work, v, self.dim * sizeof(double))
        for i in range(self.dim):
            status = self.both_sides(v, i, self.steps[i], i, 0, ends, NULL, work)
            if status == FAILED:
                return FAILED
            # At the edge of the support any value will do: the Metropolis test uses the density alone.
            grad[i] = (ends[0] - ends[1]) / (2 * self.steps[i]) if status == OK else 0
        return OK


cdef class ValuesOnly(Target):
    """A target without its own derivatives, so that differences take their place."""

    cdef Target inner

    def __init__(self, Target inner not None):
        self.inner = inner
        self.dim, self.order, self.work_size = inner.dim, 0, inner.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        return self.inner.evaluate(v, value, NULL, NULL, work)

    def values(self, rows):
        return self.inner.values(rows)

    cdef int raise_failure(self) except -1:
        return self.inner.raise_failure()
