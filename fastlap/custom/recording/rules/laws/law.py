"""What all distributions share: the location and scale, the support, and the checks of parameters.

As in SciPy, a log density is -inf outside the support, and everything is NaN for invalid parameters. A check replaces
an invalid parameter by NaN, which the formulas then pass on. Checks of data, and of a parameter that is valid by the
way it was computed, leave no step.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from fastlap.custom.recording.library_rounding import note_rounded_terms
from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import Operand, always, compute, is_constant, is_positive, where
from fastlap.custom.recording.tape import Unsupported

# A quotient is recorded as a product with a reciprocal, which rounds otherwise. So that data which lie on an end of
# the support stay inside it, that end is moved out by a few roundings wherever a recorded step divides by the scale.
ROUNDING = 1e-15

Check = Callable[[Operand], Operand]
Pair = tuple[Operand, Operand]
HALF_LINE = (0.0, math.inf)


def valid_if(condition: Operand, value: Operand) -> Operand:
    return value if always(condition) else compute("nan_unless", condition, value)


def positive(value: Operand) -> Operand:
    if is_positive(value):
        return value
    parts = f.factors(value)
    if parts and is_positive(parts[0]):  # as in exp(eta) / shape, where one number decides
        return parts[0] * positive(parts[1])
    return compute("checked_positive", value)


def nonnegative(value: Operand) -> Operand:
    return value if is_positive(value) else valid_if(value >= 0, value)


def finite(value: Operand) -> Operand:
    return valid_if(compute("isfinite", value), value)


def whole(value: Operand) -> Operand:
    return valid_if((value >= 0) & (value == f.floor(value)), value)


def probability(value: Operand) -> Operand:
    return value if f.origin(value)[0] in ("expit", "ndtr") else valid_if((value >= 0) & (value <= 1), value)


def positive_probability(value: Operand) -> Operand:
    return positive(probability(value))


class Tail(NamedTuple):
    """Which of cdf, sf, logcdf and logsf is wanted. Its methods give that from whichever form a distribution has."""

    upper: bool
    log: bool

    @property
    def opposite(self) -> "Tail":
        return Tail(not self.upper, self.log)

    def from_logsf(self, logsf: Operand) -> Operand:
        if self.upper:
            return logsf if self.log else f.exp(logsf)
        return f.log1mexp(logsf) if self.log else -f.expm1(logsf)

    def from_logcdf(self, logcdf: Operand) -> Operand:
        return self.opposite.from_logsf(logcdf)

    def from_both(self, cdf: Operand, sf: Operand) -> Operand:
        wanted, other = (sf, cdf) if self.upper else (cdf, sf)
        return where(other < 0.5, f.log1p(-other), f.log(wanted)) if self.log else wanted

    def from_both_logs(self, logcdf: Operand, logsf: Operand) -> Operand:
        return where(logcdf < logsf, self.from_logcdf(logcdf), self.from_logsf(logsf))

    def symmetric(self, cdf: str, z: Operand) -> Operand:
        """For the cdf "ndtr" or "expit"."""
        return compute(f"log_{cdf}" if self.log else cdf, -z if self.upper else z)

    def compiled(self, name: str, *arguments: Operand) -> Operand:
        """For a distribution of _core/tape/tails.pyx."""
        return f.distribution(name, ("log" if self.log else "") + ("sf" if self.upper else "cdf"), *arguments)

    def of_certain(self, lower: bool) -> float:
        """Its value where all the probability is in the `lower` tail, or else in the upper."""
        value = float(lower != self.upper)
        return f.log(value) if self.log else value


# The formulas that a distribution may lack, as an error names them.
_OPTIONAL = {"tail": "cdf and sf", "ppf": "ppf", "moments": "mean and variance"}

# Each distribution that has been loaded, by its name in scipy.stats.
LAWS: dict[str, "Law"] = {}


def law_named(name: str) -> "Law | None":
    """The modules of laws are loaded only until it is found, since all of them take as long as a small fit."""
    for module in ("real_line", "half_line", "discrete", "intervals"):
        if name not in LAWS:
            importlib.import_module(f"{__package__}.{module}")
    return LAWS.get(name)


class Law:
    """A distribution in its standard form. A subclass gives its name in scipy.stats, and formulas of its shapes.

    Those are `logpdf(z, *shapes)` or `logpmf(k, *shapes)`, and if it has them, `tail(tail, z, *shapes)`,
    `ppf(q, *shapes)` and `moments(*shapes)`, which is the mean and variance. What they give outside the support is
    not used.

    Attributes
    ----------
    shapes
        The name and the check of each shape parameter, in SciPy's order.
    checked_by_formula
        The shapes for which the log density is NaN by itself if they are invalid.
    ends
        The ends of the support, which belong to it unless it `is_open`.
    """

    name: ClassVar[str]
    placement: ClassVar[tuple[str, ...]]
    parameters: ClassVar[tuple[str, ...]]
    shapes: ClassVar[dict[str, Check]] = {}
    checked_by_formula: ClassVar[tuple[str, ...]] = ()
    ends: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    is_open: ClassVar[bool] = False
    logpdf: Callable[..., Operand]
    logpmf: Callable[..., Operand]

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            cls.name, cls.parameters = name, (*cls.shapes, *cls.placement)
            LAWS[name] = cls()

    def __getattr__(self, formula: str) -> Callable[..., Operand]:
        if formula not in _OPTIONAL:
            raise AttributeError(formula)
        raise Unsupported(
            f"the {_OPTIONAL[formula]} of scipy.stats.{self.name} cannot be recorded. Write out the formula."
        )

    def checked(self, shapes: Sequence[Operand]) -> list[Operand]:
        """The shapes, of which at least one is NaN wherever they are invalid."""
        return [check(value) for check, value in zip(self.shapes.values(), shapes, strict=True)]

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return self.ends


def nan_with(shapes: Sequence[Operand], value: Operand) -> Operand:
    """The value, or NaN wherever a checked shape is."""
    for shape in shapes:
        if not (is_constant(shape) and always(shape == shape)):
            value = compute("nan_if_nan", shape, value)
    return value


def _is(value: Operand, number: float) -> bool:
    return type(value) is float and value == number


class Continuous(Law):
    """The distribution of loc + scale z.

    `logpdf` gives two terms, of which the second does not depend on z. That one is computed in the shape of the
    parameters alone, and a sum over the data takes it out.
    """

    placement = ("loc", "scale")

    def log_density(self, x: Operand, shapes: Sequence[Operand], loc: Operand, scale: Operand) -> Operand:
        checked = self.checked(shapes)
        if self.ends != Law.ends or type(self).support is not Law.support:
            scale = positive(scale)  # elsewhere its log is check enough
        z = standardised(x, loc, scale)
        value, constant = self.logpdf(z, *checked)
        for margin in self.margins(z, checked, scale):
            if not (is_positive(margin) or (is_constant(margin) and not self.is_open and always(margin >= 0))):
                name = "impossible_unless_positive" if self.is_open else "impossible_if_negative"
                value = compute(name, margin, value)
                constant = nan_with(checked, constant)
        return value + (constant if _is(scale, 1) else constant - f.log(scale))

    def margins(self, z: Operand, shapes: Sequence[Operand], scale: Operand) -> list[Operand]:
        """How far z lies inside each finite end of the support."""
        low, high = self.support(shapes)
        if not (is_constant(z) or _is(scale, 1)):
            low, high = (
                end if type(end) is float and end in (0, *Law.ends) else end + outwards * f.absolute(end)
                for end, outwards in ((low, -ROUNDING), (high, ROUNDING))
            )
        below = [] if _is(low, -math.inf) else [z if _is(low, 0) else z - low]
        return below if _is(high, math.inf) else [*below, high - z]

    def probability(self, tail: Tail, x: Operand, shapes: Sequence[Operand], loc: Operand, scale: Operand) -> Operand:
        checked = self.checked(shapes)
        z, (low, high) = standardised(x, loc, positive(scale)), self.support(checked)
        if not (_is(low, -math.inf) or (_is(low, 0) and is_positive(z))):
            z = f.maximum(z, low)
        value = self.tail(tail, z if _is(high, math.inf) else f.minimum(z, high), *checked)
        zero = nan_with(checked, 0.0)  # as a term of its own, a sum over the data takes it out
        return value if _is(zero, 0) else value + zero

    def quantile(self, q: Operand, shapes: Sequence[Operand], loc: Operand, scale: Operand) -> Operand:
        return loc + positive(scale) * self.ppf(probability(q), *self.checked(shapes))

    def mean_and_variance(self, shapes: Sequence[Operand], loc: Operand, scale: Operand) -> Pair:
        checked, scale = self.checked(shapes), positive(scale)
        mean, variance = (nan_with(checked, moment) for moment in self.moments(*checked))
        return loc + scale * mean, f.square(scale) * variance


def standardised(x: Operand, loc: Operand, scale: Operand) -> Operand:
    shifted = x if _is(loc, 0) else x - loc
    if _is(scale, 1):
        return shifted
    if f.is_array(shifted) and not is_constant(scale) and shifted.size > scale.size:
        return shifted * f.divide(1.0, scale)  # a product is cheaper, and a sum takes a shared factor out
    return f.divide(shifted, scale)


class Discrete(Law):
    """The distribution of loc + k, for a whole number k."""

    placement = ("loc",)
    ends = HALF_LINE

    def log_density(self, x: Operand, shapes: Sequence[Operand], loc: Operand) -> Operand:
        k = x if _is(loc, 0) else x - loc
        note_rounded_terms(self.rounded_terms, k, *shapes)
        trusted = [
            value if name in self.checked_by_formula else check(value)
            for (name, check), value in zip(self.shapes.items(), shapes, strict=True)
        ]
        low, high = self.support(trusted)
        inside = (k >= low) & (k <= high) & (k == f.floor(k))
        if always(inside):
            return f.by_value(self.logpmf, k, *trusted)
        checked = self.checked(shapes)
        return nan_with(
            [k, *checked], where(inside, self.logpmf(where(inside, k, f.maximum(low, 0.0)), *checked), -math.inf)
        )

    def rounded_terms(self, k: Operand, *shapes: Operand) -> Operand:
        """The size of the terms in SciPy's log probability, for plain arrays. Its log factorials are the largest."""
        greatest = 1 + np.abs(k) + sum(shapes)
        return greatest * np.log(greatest)

    def probability(self, tail: Tail, x: Operand, shapes: Sequence[Operand], loc: Operand) -> Operand:
        k, checked = f.floor(x - loc), self.checked(shapes)
        low, high = self.support(checked)
        inside = (k >= low) & (k < high)
        value = f.by_value(lambda *arguments: self.tail(tail, *arguments), where(inside, k, low), *checked)
        if always(inside):
            return value
        outside = where(k < low, tail.of_certain(lower=False), tail.of_certain(lower=True))
        return nan_with([k, *checked], where(inside, value, outside))

    def quantile(self, q: Operand, shapes: Sequence[Operand], loc: Operand) -> Operand:
        return self.ppf(q, *shapes)

    def mean_and_variance(self, shapes: Sequence[Operand], loc: Operand) -> Pair:
        checked = self.checked(shapes)
        mean, variance = (nan_with(checked, moment) for moment in self.moments(*checked))
        return loc + mean, variance
