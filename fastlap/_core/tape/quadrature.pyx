"""An integral over [0, 1] by adaptive Gauss-Kronrod quadrature, as one step of a record.

The panel with the largest error is halved until the errors' sum meets the tolerance. A panel's error is estimated as
in Piessens et al., QUADPACK. The gradient is the same rule, on the same panels, of the integrand's gradient.
"""

from libc.math cimport fabs, fmax, fmin, isfinite, sqrt
from libc.string cimport memcpy

from fastlap._core.tape.inner cimport DONE, GAVE_UP, MAX_TIMES, InnerFunction
from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.switches cimport Switches

cdef enum:
    # A singularity u^(a - 1) at an end takes about 27 / a halvings, so this reaches 1e-8 down to a = 0.06.
    MAX_PANELS = 512

# A narrower panel than this share of its distance from zero would have nodes that round to its ends.
cdef double LEAST_RELATIVE_WIDTH = 2e-13

ctypedef struct Panel:
    double low, high, integral, error


cdef class Quadrature(Operation):
    """The input has the integrand's parameters. The output has the integral, its error, the outcome as in inner.pxd,
    and the point at which the integrand was not recorded, if there was one.

    `rule` has three rows: nodes in [0, 1], Kronrod's weights and Gauss's. `switches` may be None.
    """

    cdef InnerFunction function
    cdef Switches switches
    cdef const double[:, ::1] rule
    cdef double absolute_tolerance, relative_tolerance
    cdef Py_ssize_t panels  # their address in the scratch, which begins with a frame and the work of the switches

    def __init__(self, InnerFunction function not None, Switches switches, rule, double absolute_tolerance,
                 double relative_tolerance):
        if rule.shape[1] > MAX_TIMES:
            raise ValueError(f"A rule may have at most {MAX_TIMES} nodes.")
        self.function, self.switches, self.rule = function, switches, rule
        self.absolute_tolerance, self.relative_tolerance = absolute_tolerance, relative_tolerance
        self.input_sizes, self.size = (function.parameter_count,), 4
        self.panels = function.frame_size + (0 if switches is None else switches.work_size)
        self.scratch_size = self.panels + MAX_PANELS * sizeof(Panel) // sizeof(double) + 1  # and last, their number
        self.nanoseconds = 50 + 5 * function.nanoseconds

    cdef Panel panel(self, double low, double high, double* frame) noexcept nogil:
        cdef double[MAX_TIMES] nodes, values
        cdef double kronrod = 0, gauss = 0, spread = 0, width = high - low
        cdef Py_ssize_t k, count = self.rule.shape[1]
        for k in range(count):
            nodes[k] = low + width * self.rule[0, k]
        self.function.evaluate_many(nodes, count, values, frame)
        for k in range(count):
            kronrod += self.rule[1, k] * values[k]
            gauss += self.rule[2, k] * values[k]
        for k in range(count):
            spread += self.rule[1, k] * fabs(values[k] - kronrod)
        cdef double share = fmin(1, 200 * fabs(kronrod - gauss) / spread)
        return Panel(low, high, width * kronrod, width * spread * share * sqrt(share))

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double* frame = call.scratch
        cdef Panel* panels = <Panel*>(call.scratch + self.panels)
        cdef Panel* worst
        cdef Py_ssize_t k, count = 1
        cdef double integral, error, middle
        cdef bint converged
        self.function.begin(call.x[0], frame)
        panels[0] = self.panel(0, 1, frame)
        while True:
            integral = error = 0
            worst = NULL
            for k in range(count):
                integral += panels[k].integral
                error += panels[k].error
                if panels[k].high - panels[k].low > LEAST_RELATIVE_WIDTH * panels[k].high:
                    worst = panels + k if not worst or panels[k].error > worst.error else worst
            converged = error <= fmax(self.absolute_tolerance, self.relative_tolerance * fabs(integral))
            if converged or count == MAX_PANELS or not worst or not isfinite(integral):
                break
            middle = 0.5 * (worst.low + worst.high)
            panels[count] = self.panel(middle, worst.high, frame)
            worst[0] = self.panel(worst.low, middle, frame)
            count += 1
        call.scratch[self.scratch_size - 1] = count
        call.y[0], call.y[1] = integral, error
        memcpy(call.y + 2, frame + self.function.trouble, 2 * sizeof(double))
        if call.y[2] == DONE and not converged:
            call.y[2] = GAVE_UP
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef double* frame = call.scratch
        cdef double* switch_work = frame + self.function.frame_size
        cdef const Panel* panel = <Panel*>(call.scratch + self.panels)
        cdef double point, weight, to_point
        cdef Py_ssize_t k
        if call.dy[0] == 0 or not call.dx[0]:
            return
        self.function.begin(call.x[0], frame)
        if self.switches is not None:
            self.switches.begin(call.x[0], switch_work)
        for _ in range(<Py_ssize_t>call.scratch[self.scratch_size - 1]):
            for k in range(self.rule.shape[1]):
                point = panel.low + (panel.high - panel.low) * self.rule[0, k]
                weight = call.dy[0] * (panel.high - panel.low) * self.rule[1, k]
                self.function.pull_back(&point, &weight, &to_point, frame)
            if self.switches is not None:
                self.switches.pull_back(&panel.low, &panel.high, call.dy, NULL, call.dx[0], switch_work)
            panel += 1
        self.function.add_parameter_adjoints(1, call.dx[0], frame)
