"""The solution of an initial value problem, as one step of a record.

The first step and the control of the later ones are those of Hairer, Nørsett and Wanner, Solving Ordinary Differential
Equations I, section II.4, with the constants that SciPy uses. So with SciPy's tableaux the steps are SciPy's.

The gradient is the discrete adjoint, with the steps held fixed. It costs the same for any number of parameters, but
needs the steps again, last first. They are kept in the scratch if they fit. Otherwise the problem is solved once more
for each window of steps, in memory that is taken for the purpose.
"""

from libc.math cimport INFINITY, NAN, fabs, fmax, fmin, isfinite, nextafter, pow, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded
from fastlap._core.tape.inner cimport DONE, GAVE_UP, RAISED, UNRECORDED, InnerFunction
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.runge_kutta cimport RungeKutta
from fastlap._core.tape.stepper cimport Solve, Step, Stepper, points_of, tolerance_of
from fastlap._core.tape.switches cimport Switches

cdef enum:
    KEPT_SIZE = 1 << 14    # doubles of scratch for steps, which is 128 KiB, or 240 steps of DOP853 on three equations
    WINDOW_SIZE = 1 << 21  # doubles for a window, which is 16 MiB
    TYPICAL_STEPS = 30     # for the estimate of the cost
    # Hairer's test: the problem is stiff once this many steps were held back by stability, with no such run of others.
    STIFF_STEPS = 15
    CALM_STEPS = 6
    # A library's explicit method is followed for this many steps however stiff. Few users wait for more.
    FOLLOWED_STEPS = 4000
    # About how many steps the implicit method takes besides one for each output, when the two methods are weighed.
    TYPICAL_IMPLICIT_STEPS = 100
    # The implicit method has a lower order than BDF, so it may take this many times the steps that the library allows.
    IMPLICIT_ALLOWANCE = 4

# A step's size changes by SAFETY times the factor that would just meet the tolerance, within these limits.
cdef double SAFETY = 0.9, LEAST_FACTOR = 0.2, GREATEST_FACTOR = 10
# DOP853 is stable up to h |λ| = 6.1. At a tight tolerance a stiff component holds it well short of that, while a
# component that it must follow accurately keeps h |λ| near 1.
cdef double STIFF_PRODUCT = 2.5

# One pass from the first time to the last.
ctypedef struct Run:
    Solve solve
    const double* times     # of the outputs
    double* states          # at those times
    double* point           # that the pass has reached
    double* switch_work
    double direction, end_time
    double size             # of the next step to try
    Py_ssize_t outputs      # so far
    Py_ssize_t steps        # so far
    Py_ssize_t counted      # steps towards the limit
    int stiff_steps, calm_steps
    bint is_implicit

# The steps that a pass keeps: `capacity` of them, from number `first` on. The others go to `spare`.
ctypedef struct Window:
    double* steps
    double* spare
    Py_ssize_t first, capacity


cdef class InitialValueProblem(Operation):
    """The solution of dy/dt = f(t, y, parameters) at some times.

    The inputs are the first state, the parameters and the times. The times are the first, then those of the outputs in
    order, and then the last. The output has a row for each of those between, which is NaN if it was not reached. Then
    come the outcome, as in inner.pxd, and the point at which f was not recorded, if there was one.

    Parameters
    ----------
    explicit, implicit
        The problem passes from one method to the other if it is stiff, or after `step_limit` steps.
    switches
        Those of f, or None.
    follows_library
        Whether to take the library's very steps: to ignore switches and mild stiffness, and to stop if f raises.
    limit_is_per_output
        Whether the count of steps starts afresh at each output.
    first_step
        Its size, or zero to have it chosen.
    """

    cdef InnerFunction function
    cdef RungeKutta explicit
    cdef Stepper implicit
    cdef Switches switches
    cdef const double[::1] rtol, atol, implicit_rtol, implicit_atol
    cdef double first_step, max_step
    cdef Py_ssize_t output_count, step_limit, step_size
    cdef bint follows_library, limit_is_per_output
    cdef Py_ssize_t method_work, switch_work, vectors, spare, kept  # addresses in the scratch, after a frame

    def __init__(self, RungeKutta explicit not None, Stepper implicit not None, Switches switches,
                 Py_ssize_t output_count, *, tolerances, implicit_tolerances, double first_step, double max_step,
                 Py_ssize_t step_limit, bint limit_is_per_output, bint follows_library):
        self.function, self.explicit, self.implicit, self.switches = explicit.function, explicit, implicit, switches
        self.rtol, self.atol = tolerances
        self.implicit_rtol, self.implicit_atol = implicit_tolerances
        self.output_count, self.first_step, self.max_step = output_count, first_step, max_step
        self.step_limit, self.limit_is_per_output = step_limit, limit_is_per_output
        self.follows_library = follows_library
        cdef Py_ssize_t n = self.function.state_size
        self.input_sizes = (n, self.function.parameter_count, output_count + 2)
        self.size = output_count * n + 2 + n
        self.nanoseconds = TYPICAL_STEPS * explicit.nanoseconds + 5 * self.size

        self.step_size = sizeof(Step) // sizeof(double) + max(explicit.point_count, implicit.point_count) * (1 + n)
        self.method_work = self.function.frame_size
        self.switch_work = self.method_work + max(explicit.work_size, implicit.work_size)
        self.vectors = self.switch_work + (0 if switches is None else switches.work_size)
        self.spare = self.vectors + padded(5 * (1 + n))
        self.kept = self.spare + self.step_size
        self.scratch_size = self.kept + KEPT_SIZE + 1  # and last, the number of steps

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, n = self.function.state_size
        cdef Window window = Window(call.scratch + self.kept, call.scratch + self.spare, 0, 0)
        if call.differentiate:
            window.capacity = KEPT_SIZE // self.step_size
        cdef Run run
        cdef bint reached_end = self.integrate(call, &run, &window)
        call.scratch[self.scratch_size - 1] = run.steps
        for i in range(run.outputs * n, self.output_count * n):
            call.y[i] = NAN

        cdef double* outcome = call.y + self.output_count * n
        memcpy(outcome, run.solve.frame + self.function.trouble, (2 + n) * sizeof(double))
        if outcome[0] == RAISED and reached_end and not self.follows_library:
            outcome[0] = DONE  # it was in a rejected step, which the library does not try
        elif outcome[0] == DONE and not reached_end:
            outcome[0] = GAVE_UP
        return True

    cdef inline double* vector(self, Call* call, int index) noexcept nogil:
        """Room for a point. A pass uses the first three."""
        return call.scratch + self.vectors + index * (1 + self.function.state_size)

    cdef void begin(self, Call* call, Run* run) noexcept nogil:
        cdef Py_ssize_t n = self.function.state_size
        memset(run, 0, sizeof(Run))
        run.solve = Solve(&self.rtol[0], &self.atol[0], self.vector(call, 0), call.scratch,
                          call.scratch + self.method_work, False)
        run.times, run.states, run.end_time = call.x[2] + 1, call.y, call.x[2][self.output_count + 1]
        run.point, run.switch_work = self.vector(call, 1), call.scratch + self.switch_work
        run.point[0] = call.x[2][0]
        memcpy(run.point + 1, call.x[0], n * sizeof(double))
        run.direction = -1 if run.end_time < run.point[0] else 1
        self.function.begin(call.x[1], run.solve.frame)
        if self.switches is not None:
            self.switches.begin(call.x[1], run.switch_work)

    cdef inline void slope_at(self, const double* point, double* out, Run* run) noexcept nogil:
        memcpy(run.solve.frame, point, (1 + self.function.state_size) * sizeof(double))
        self.function.evaluate(out, run.solve.frame)

    cdef bint integrate(self, Call* call, Run* run, const Window* window) noexcept nogil:
        """Make one pass, and say whether it reached the last time."""
        cdef Py_ssize_t place, n = self.function.state_size
        cdef Step* step
        self.begin(call, run)
        if not isfinite(run.end_time - run.point[0]):
            return False
        while run.outputs < self.output_count and run.times[run.outputs] == run.point[0]:
            memcpy(run.states + run.outputs * n, run.point + 1, n * sizeof(double))
            run.outputs += 1
        self.slope_at(run.point, run.solve.slope, run)
        run.size = self.first_step or self.first_size(run, self.vector(call, 2))
        while run.point[0] != run.end_time:
            if run.solve.frame[self.function.trouble] == UNRECORDED:
                return False
            place = run.steps - window.first
            step = <Step*>(window.steps + place * self.step_size if 0 <= place < window.capacity else window.spare)
            if not self.advance(step, run):
                if run.is_implicit or self.follows_library:
                    return False
                self.turn_implicit(run)
                run.size = self.first_size(run, self.vector(call, 2))
            elif run.is_implicit:
                if run.counted > IMPLICIT_ALLOWANCE * self.step_limit:
                    return run.point[0] == run.end_time
            elif run.counted > self.step_limit or (run.stiff_steps >= STIFF_STEPS and self.implicit_is_quicker(run)):
                self.turn_implicit(run)
        return True

    cdef double first_size(self, Run* run, double* next_slope) noexcept nogil:
        """A step whose error would be a hundredth of the tolerance, by the first and second derivatives."""
        cdef Py_ssize_t i, n = self.function.state_size
        cdef const double* y = run.point + 1
        cdef const double* slope = run.solve.slope
        cdef double length = fabs(run.end_time - run.point[0])
        if length == 0:
            return 0
        cdef double state_norm = self.norm(y, run), slope_norm = self.norm(slope, run)
        cdef double trial = 1e-6 if state_norm < 1e-5 or slope_norm < 1e-5 else 0.01 * state_norm / slope_norm
        trial = fmin(trial, length)
        run.solve.frame[0] = run.point[0] + trial * run.direction
        for i in range(n):
            run.solve.frame[1 + i] = y[i] + trial * run.direction * slope[i]
        self.function.evaluate(next_slope, run.solve.frame)
        for i in range(n):
            next_slope[i] -= slope[i]
        cdef double change = fmax(slope_norm, self.norm(next_slope, run) / trial)
        cdef double size = fmax(1e-6, 1e-3 * trial)
        if change > 1e-15:
            size = pow(0.01 / change, 1.0 / (self.explicit.error_order + 1))
        return fmin(fmin(100 * trial, size), length)

    cdef double norm(self, const double* x, Run* run) noexcept nogil:
        """The root mean square of x over the tolerances at the point that has been reached."""
        cdef double squares = 0
        cdef Py_ssize_t i, n = self.function.state_size
        for i in range(n):
            squares += (x[i] / tolerance_of(&run.solve, i, run.point[1 + i], 0)) ** 2
        return sqrt(squares / n)

    cdef bint advance(self, Step* step, Run* run) noexcept nogil:
        """Take one step. It fails if the size that would meet the tolerance is lost in the rounding of the time."""
        step.is_implicit = run.is_implicit
        if run.is_implicit:
            return self.advance_by(self.implicit, step, run)
        return self.advance_by(self.explicit, step, run)

    cdef bint advance_by(self, Stepper method, Step* step, Run* run) noexcept nogil:
        cdef Py_ssize_t n = self.function.state_size
        cdef double time = run.point[0], exponent = -1.0 / (method.error_order + 1)
        cdef double least = 10 * fabs(nextafter(time, run.direction * INFINITY) - time)
        cdef double size = fmin(fmax(run.size, least), self.max_step), error, new_time
        cdef bint at_switch
        memcpy(points_of(step), run.point, (1 + n) * sizeof(double))
        run.solve.was_rejected = False
        while True:
            if not size >= least:
                return False
            new_time = time + run.direction * size
            at_switch = self.cut_short(step, &new_time, run)
            error = method.attempt(step, &run.solve)
            if error < 1:
                break
            size = fabs(step.h) * fmax(LEAST_FACTOR, SAFETY * pow(error, exponent))
            run.solve.was_rejected = True

        run.size = fabs(step.h) * fmin(1 if run.solve.was_rejected else GREATEST_FACTOR, SAFETY * pow(error, exponent))
        if new_time != time + run.direction * size:  # a step that was cut short is no guide to the next
            run.size = fmax(run.size, size)
        if not run.is_implicit and (run.steps > FOLLOWED_STEPS or not self.follows_library):
            self.count_stiff_steps(step, run)
        step.first_output = run.outputs
        while run.outputs < self.output_count and (
            run.direction * (run.times[run.outputs] - new_time) <= 0 or new_time == run.end_time
        ):
            run.outputs += 1
        step.end_output = run.outputs
        method.accept(step, run.times, run.states, &run.solve)
        memcpy(run.point, points_of(step) + method.last_point * (1 + n), (1 + n) * sizeof(double))
        run.point[0] = new_time
        if at_switch:
            self.slope_at(run.point, run.solve.slope, run)
        run.steps += 1
        run.counted = 0 if self.limit_is_per_output and step.end_output > step.first_output else run.counted + 1
        return True

    cdef bint cut_short(self, Step* step, double* new_time, Run* run) noexcept nogil:
        """Set the step's h, and bring `new_time` back to where it must stop. Say whether that is at a timed switch.

        There, the stages all lie before the switch, and the next step starts at the very next time, which is after it.
        """
        cdef double time = run.point[0], stop = run.end_time, before
        if run.is_implicit and run.outputs < self.output_count:
            stop = run.times[run.outputs] if run.direction * (run.times[run.outputs] - stop) < 0 else stop
        if run.direction * (new_time[0] - stop) > 0:
            new_time[0] = stop
        step.h = new_time[0] - time
        if self.follows_library or self.switches is None or not self.switches.timed_count:
            return False
        if not self.switches.find_timed(run.point, &before, new_time, run.switch_work):
            return False
        step.h = before - time
        while run.direction * (time + step.h - before) > 0:
            step.h = nextafter(step.h, 0)
        return True

    cdef void count_stiff_steps(self, Step* step, Run* run) noexcept nogil:
        if self.explicit.stiffness(step, &run.solve) > STIFF_PRODUCT:
            run.stiff_steps, run.calm_steps = run.stiff_steps + 1, 0
            return
        run.calm_steps += 1
        if run.calm_steps == CALM_STEPS:
            run.stiff_steps = 0

    cdef bint implicit_is_quicker(self, const Run* run) noexcept nogil:
        cdef double explicit_steps = fabs(run.end_time - run.point[0]) / run.size
        cdef double implicit_steps = TYPICAL_IMPLICIT_STEPS + self.output_count - run.outputs
        return implicit_steps * self.implicit.nanoseconds < explicit_steps * self.explicit.nanoseconds

    cdef void turn_implicit(self, Run* run) noexcept nogil:
        run.is_implicit, run.counted = True, 0
        run.solve.rtol, run.solve.atol = &self.implicit_rtol[0], &self.implicit_atol[0]

    cdef void backward(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i, n = self.function.state_size
        cdef Py_ssize_t end = <Py_ssize_t>call.scratch[self.scratch_size - 1]
        cdef Window window = Window(call.scratch + self.kept, call.scratch + self.spare, 0, KEPT_SIZE // self.step_size)
        cdef double* to_state = self.vector(call, 3)
        cdef double* later = self.vector(call, 4)
        cdef bint were_kept = end <= window.capacity
        cdef Run run
        memset(to_state, 0, n * sizeof(double))
        memcpy(later, self.vector(call, 1), (1 + n) * sizeof(double))
        if not were_kept:
            window.capacity = min(end, 1 + WINDOW_SIZE // self.step_size)
            window.steps = <double*>malloc(window.capacity * self.step_size * sizeof(double))
        cdef Py_ssize_t first_output = self.output_count  # of those that a step gave
        while end and window.steps:
            window.first = max(0, end - window.capacity)
            window.capacity = end - window.first
            if not were_kept:
                self.integrate(call, &run, &window)
            self.pull_back_window(call, &window, later, to_state)
            end, first_output = window.first, (<Step*>window.steps).first_output
        if not window.steps:
            self.spoil_gradient(call)
        elif not were_kept:
            free(window.steps)

        if call.dx[2]:
            self.pull_back_times(call, first_output, to_state)
        if call.dx[0]:
            for i in range(n):
                call.dx[0][i] += to_state[i]
            for i in range(first_output * n):
                call.dx[0][i % n] += call.dy[i]

    cdef void pull_back_window(self, Call* call, const Window* window, double* later, double* to_state) noexcept nogil:
        """`later` is the point after the window's last step, and becomes the start of its first."""
        cdef Py_ssize_t place, point_size = 1 + self.function.state_size
        cdef Solve solve = Solve(NULL, NULL, NULL, call.scratch, call.scratch + self.method_work, False)
        cdef Step* step
        self.function.begin(call.x[1], solve.frame)
        for place in range(window.capacity - 1, -1, -1):
            step = <Step*>(window.steps + place * self.step_size)
            if self.switches is not None:
                self.switches.pull_back(points_of(step), later, to_state, to_state, call.dx[1],
                                        call.scratch + self.switch_work)
            if step.is_implicit:
                self.implicit.pull_back(step, call.x[2] + 1, call.dy, to_state, &solve)
            else:
                self.explicit.pull_back(step, call.x[2] + 1, call.dy, to_state, &solve)
            memcpy(later, points_of(step), point_size * sizeof(double))
        if call.dx[1]:
            self.function.add_parameter_adjoints(1, call.dx[1], solve.frame)

    cdef void pull_back_times(self, Call* call, Py_ssize_t first_output, const double* to_state) noexcept nogil:
        """An output moves along the slope at its time. A later start is like a first state moved against the slope."""
        cdef Py_ssize_t i, output, n = self.function.state_size
        cdef double* slope = self.vector(call, 2)
        cdef double* frame = call.scratch
        for output in range(-1, self.output_count):
            frame[0] = call.x[2][1 + output]
            memcpy(frame + 1, call.x[0] if output < 0 else call.y + output * n, n * sizeof(double))
            self.function.evaluate(slope, frame)
            for i in range(n):
                if output < 0:
                    call.dx[2][0] -= to_state[i] * slope[i]
                elif call.dy[output * n + i] != 0:
                    call.dx[2][1 + output] += call.dy[output * n + i] * slope[i]
                    if output < first_output:
                        call.dx[2][0] -= call.dy[output * n + i] * slope[i]

    cdef void spoil_gradient(self, Call* call) noexcept nogil:
        """There was no memory for it."""
        cdef int k
        for k in range(3):
            if call.dx[k]:
                call.dx[k][0] = NAN
