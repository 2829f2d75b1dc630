"""The places at which a right-hand side or an integrand may jump, as at `if t < t_lockdown`.

A switch is a step whose value, its level, is constant until a smooth margin g passes zero. For a < b the margin is
a - b. The switch is timed if g does not depend on the state, so that a solver can stop exactly there.

A derivative with the solver's steps held fixed does not see a switch move. If the function jumps from f₋ to f₊ at the
time τ, the integral gains (f₋ - f₊) dτ, where dτ = -(∂g/∂y dy + ∂g/∂p dp) / (∂g/∂t + ∂g/∂y f₋).
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isfinite
from libc.string cimport memcpy, memset

from fastlap._core.simd.simd cimport padded
from fastlap._core.tape.inner cimport InnerFunction

cdef enum:
    # Enough to reach neighbouring doubles, unless the switch is within 2^-47 of the interval's length from zero.
    MAX_HALVINGS = 100
    # The most switches that are looked for between two points. More mean a level that changes all the time.
    MAX_SWITCHES = 64

# A margin that is linear shows where it passes zero to within this share of the time.
cdef double FORESEEN_WITHIN = 4 * DBL_EPSILON

# The parts of the work.
ctypedef struct Parts:
    double* tests_frame
    double* function_frame
    double* parameters
    double* low         # a point before the switch
    double* high        # and one after it
    double* middle
    double* slopes      # of a margin
    double* reference   # the tests at `low`
    double* found       # the tests at another point
    double* before      # the function at `low`
    double* after       # and at `high`


cdef inline Parts parts_of(Switches switches, double* work) noexcept nogil:
    cdef Parts parts
    cdef Py_ssize_t point_size = 1 + switches.function.state_size
    parts.tests_frame = work
    parts.function_frame = work + switches.tests.frame_size
    parts.parameters = parts.function_frame + switches.function.frame_size
    parts.low = parts.parameters + switches.function.parameter_count
    parts.high = parts.low + point_size
    parts.middle = parts.high + point_size
    parts.slopes = parts.middle + point_size
    parts.reference = parts.slopes + point_size
    parts.found = parts.reference + 2 * switches.count
    parts.before = parts.found + 2 * switches.count
    parts.after = parts.before + switches.function.output_size
    return parts


cdef inline void evaluate_at(InnerFunction function, const double* point, double* out, double* frame) noexcept nogil:
    memcpy(frame, point, (1 + function.state_size) * sizeof(double))
    function.evaluate(out, frame)


cdef class Switches:
    """`tests` has the same inputs as `function`, and gives each level and then each margin. Timed ones are first."""

    def __init__(self, InnerFunction function not None, InnerFunction tests not None, Py_ssize_t timed_count):
        self.function, self.tests, self.count, self.timed_count = function, tests, tests.output_size // 2, timed_count
        self.work_size = tests.frame_size + function.frame_size + padded(
            function.parameter_count + 4 * (1 + function.state_size) + 4 * self.count + 2 * function.output_size
        )

    cdef void begin(self, const double* parameters, double* work) noexcept nogil:
        cdef Parts parts = parts_of(self, work)
        memcpy(parts.parameters, parameters, self.function.parameter_count * sizeof(double))
        self.tests.begin(parameters, parts.tests_frame)
        self.function.begin(parameters, parts.function_frame)

    cdef bint find_timed(self, const double* point, double* before, double* after, double* work) noexcept nogil:
        cdef Parts parts = parts_of(self, work)
        memcpy(parts.low, point, (1 + self.function.state_size) * sizeof(double))
        memcpy(parts.high, point, (1 + self.function.state_size) * sizeof(double))
        parts.high[0] = after[0]
        if not self.bracket(self.timed_count, work):
            return False
        before[0], after[0] = parts.low[0], parts.high[0]
        return True

    cdef void pull_back(self, const double* start, const double* end, const double* to_integral, double* to_state,
                        double* to_parameters, double* work) noexcept nogil:
        cdef Parts parts = parts_of(self, work)
        cdef Py_ssize_t i, switch, n = self.function.state_size
        cdef double gain, rate, factor
        cdef double* slopes = parts.slopes
        cdef bint rises
        memcpy(parts.high, start, (1 + n) * sizeof(double))
        for _ in range(<int>MAX_SWITCHES):
            memcpy(parts.low, parts.high, (1 + n) * sizeof(double))
            memcpy(parts.high, end, (1 + n) * sizeof(double))
            if not self.bracket(self.count, work):
                return
            switch = self.first_change(parts.high, self.count, work)
            rises = parts.found[switch] > parts.reference[switch]
            evaluate_at(self.function, parts.low, parts.before, parts.function_frame)
            evaluate_at(self.function, parts.high, parts.after, parts.function_frame)
            gain = 0
            for i in range(self.function.output_size):
                gain += to_integral[i] * (parts.before[i] - parts.after[i])

            # A search among knots has its margin to the knot above, and so from the lower of the two levels.
            self.differentiate(switch, parts.low if rises else parts.high, work)
            rate = slopes[0]
            for i in range(n):
                rate += slopes[1 + i] * parts.before[i]
            factor = -gain / rate
            if factor == 0 or not isfinite(factor):  # there is no jump, or the margin itself has only jumped
                continue
            for i in range(n):
                to_state[i] += factor * slopes[1 + i]
            if to_parameters:
                self.tests.add_parameter_adjoints(factor, to_parameters, parts.tests_frame)

    cdef void differentiate(self, Py_ssize_t switch, const double* point, double* work) noexcept nogil:
        """Set the `slopes` of a margin. Those in the parameters are left in the frame of the tests."""
        cdef Parts parts = parts_of(self, work)
        memset(parts.found, 0, 2 * self.count * sizeof(double))
        parts.found[self.count + switch] = 1
        self.tests.begin(parts.parameters, parts.tests_frame)
        self.tests.pull_back(point, parts.found, parts.slopes, parts.tests_frame)

    cdef bint bracket(self, Py_ssize_t count, double* work) noexcept nogil:
        """Whether one of the first `count` levels differs at `low` and `high`. If so, they close in on the change.

        The first two cuts are on either side of where Newton's method puts it. The rest are halvings.
        """
        cdef Parts parts = parts_of(self, work)
        evaluate_at(self.tests, parts.low, parts.reference, parts.tests_frame)
        cdef Py_ssize_t switch = self.first_change(parts.high, count, work)
        if switch == count:
            return False
        cdef double foreseen, time
        cdef int side
        if switch < self.timed_count:
            self.differentiate(switch, parts.low, work)
            foreseen = parts.low[0] - parts.reference[self.count + switch] / parts.slopes[0]
            for side in range(-1, 2, 2):
                time = foreseen + side * FORESEEN_WITHIN * fabs(foreseen)
                self.cut((time - parts.low[0]) / (parts.high[0] - parts.low[0]), count, work)
        for _ in range(<int>MAX_HALVINGS):
            if not self.cut(0.5, count, work):
                break
        return True

    cdef bint cut(self, double share, Py_ssize_t count, double* work) noexcept nogil:
        """Move `low` or `high` to the point at this share of the way between them, if there is such a point."""
        cdef Parts parts = parts_of(self, work)
        cdef Py_ssize_t i, point_size = 1 + self.function.state_size
        cdef bint is_between = False
        for i in range(point_size):
            parts.middle[i] = parts.low[i] + share * (parts.high[i] - parts.low[i])
            is_between |= parts.middle[i] != parts.low[i] and parts.middle[i] != parts.high[i]
        if not (is_between and 0 < share < 1):
            return False
        cdef bint is_before = self.first_change(parts.middle, count, work) == count
        memcpy(parts.low if is_before else parts.high, parts.middle, point_size * sizeof(double))
        return True

    cdef Py_ssize_t first_change(self, const double* point, Py_ssize_t count, double* work) noexcept nogil:
        """The first of `count` switches whose level at this point is not the `reference`, or else `count`."""
        cdef Parts parts = parts_of(self, work)
        cdef Py_ssize_t k
        evaluate_at(self.tests, point, parts.found, parts.tests_frame)
        for k in range(count):
            if parts.found[k] < parts.reference[k] or parts.found[k] > parts.reference[k]:  # a NaN is no change
                return k
        return count
