"""The continuous distributions on an interval, in SciPy's standard forms."""

from collections.abc import Sequence
from math import inf
from typing import ClassVar

from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import (
    LOG_2,
    LOG_ROOT_2PI,
    Operand,
    divide,
    exp,
    log,
    log_power,
    scaled_square,
    square,
    where,
)
from fastlap.custom.recording.rules.laws.law import (
    Continuous,
    Pair,
    Tail,
    finite,
    positive,
    probability,
    valid_if,
)


class Uniform(Continuous, name="uniform"):
    ends = (0.0, 1.0)

    def logpdf(self, z: Operand) -> Pair:
        return 0.0, 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_both(z, 1 - z)

    def ppf(self, q: Operand) -> Operand:
        return q

    def moments(self) -> Pair:
        return 0.5, 1 / 12


class Beta(Continuous, name="beta"):
    shapes, ends = {"a": positive, "b": positive}, (0.0, 1.0)

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return log_power(z, a - 1) + f.weighted(b - 1, f.log1m(z)), -f.betaln(a, b)

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        return tail.compiled("Beta", a, b, z)

    def ppf(self, q: Operand, a: Operand, b: Operand) -> Operand:
        return f.distribution("Beta", "ppf", a, b, q)

    def moments(self, a: Operand, b: Operand) -> Pair:
        return a / (a + b), a * b / (square(a + b) * (a + b + 1))


class PowerLaw(Continuous, name="powerlaw"):
    shapes, ends = {"a": positive}, (0.0, 1.0)

    def logpdf(self, z: Operand, a: Operand) -> Pair:
        """SciPy leaves out zero where the density is infinite there."""
        return f.compute("impossible_unless_positive", z + (a >= 1), log_power(z, a - 1)), log(a)

    def tail(self, tail: Tail, z: Operand, a: Operand) -> Operand:
        return tail.from_logcdf(a * log(z))


class Triangular(Continuous, name="triang"):
    shapes, ends = {"c": probability}, (0.0, 1.0)

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        return log(where((z < c) | (c == 1), divide(z, c), divide(1 - z, 1 - c))), LOG_2

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        below, above = 2 * log(z) - log(c), 2 * f.log1m(z) - f.log1m(c)
        return where((z < c) | (c == 1), tail.from_logcdf(below), tail.from_logsf(above))


class LogUniform(Continuous, name="loguniform"):
    shapes: ClassVar = {"a": positive, "b": positive}

    def checked(self, shapes: Sequence[Operand]) -> list[Operand]:
        a, b = shapes
        return [positive(a), valid_if(a < b, b)]

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return shapes[0], shapes[1]

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return -log(z), -log(log(b) - log(a))

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        width = log(b) - log(a)
        return tail.from_both(divide(log(divide(z, a)), width), divide(log(divide(b, z)), width))

    def ppf(self, q: Operand, a: Operand, b: Operand) -> Operand:
        return exp(log(a) + q * (log(b) - log(a)))


class Reciprocal(LogUniform, name="reciprocal"):
    pass


class TruncatedNormal(Continuous, name="truncnorm"):
    shapes: ClassVar = {"a": finite, "b": finite}

    def checked(self, shapes: Sequence[Operand]) -> list[Operand]:
        a, b = shapes
        return [a, valid_if(a < b, b)] if type(b) is not float else [valid_if(a < b, a), b]

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return shapes[0], shapes[1]

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return scaled_square(z, -0.5), -LOG_ROOT_2PI - f.log_normal_mass(a, b)

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        below, above = where(z == a, -inf, f.log_normal_mass(a, z)), where(z == b, -inf, f.log_normal_mass(z, b))
        return tail.from_both_logs(below - f.log_normal_mass(a, b), above - f.log_normal_mass(a, b))


class TruncatedExponential(Continuous, name="truncexpon"):
    shapes: ClassVar = {"b": positive}

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return 0.0, shapes[0]

    def logpdf(self, z: Operand, b: Operand) -> Pair:
        return -z, -f.log1mexp(-b)

    def tail(self, tail: Tail, z: Operand, b: Operand) -> Operand:
        return tail.from_both_logs(f.log1mexp(-z) - f.log1mexp(-b), f.log1mexp(z - b) - z - f.log1mexp(-b))
