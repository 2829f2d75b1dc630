"""The elementary functions in which the formulas of special functions and distributions are written.

A formula computes with *operands*: a constant is a Python float or a plain array, and anything that holds a variable is
a recording number or array. So whatever depends on data alone is computed at once. Some functions look at the steps
that made their argument, to take a cheaper and more accurate way: the log of an exp is no step at all.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastlap._core.tape.cells import has_variable, single, step_of, variable
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.operation import Operation
from fastlap.custom.recording.arithmetic import broadcast
from fastlap.custom.recording.tape import SCALAR_OPERATIONS, current
from fastlap.custom.recording.traced import Traced, TracedArray, TracedScalar, cells_of, record, wrapped

Operand: TypeAlias = Any
_ARRAYS = (np.ndarray, TracedArray)

# How many steps back a sign is traced. That covers the likes of 1 / (c + exposure * exp(eta)), and ends a recurrence.
SIGN_DEPTH = 5
# A formula of counts is computed once for each value if there are at least this many counts for each.
LEAST_REPEATS = 3
# The values are found from a table that runs up to the greatest, so that may be at most this many times their number.
MAX_TABLE_PER_COUNT = 4


def operand(value: Any) -> Operand:
    """The operand for anything that NumPy would take for an array."""
    kind = type(value)
    if kind is float or (kind is TracedScalar and not value.boolean):
        return value
    if kind is int or kind is np.float64:
        return float(value)
    cells = cells_of(value)
    if not cells.ndim:
        return _of_cell(single(cells.item()))
    return TracedArray(cells) if has_variable(cells) else cells


def _of_cell(cell: Any) -> Operand:
    return TracedScalar(cell) if type(cell) is int else cell


def finished(value: Operand, *arguments: Operand) -> Any:
    """A formula's result as the user's function gets it: a new array in the shape of all its arguments together."""
    shapes = [argument.shape for argument in arguments if type(argument) in _ARRAYS]
    if not shapes:
        return value if type(value) is TracedScalar else np.float64(value)
    return wrapped(np.array(np.broadcast_to(cells_of(value), np.broadcast_shapes(*shapes)), order="C"))


def is_constant(x: Operand) -> bool:
    return not isinstance(x, Traced)


def is_array(x: Operand) -> bool:
    return type(x) in _ARRAYS


def always(condition: Operand) -> bool:
    """Whether a condition is constant, and holds in every entry."""
    return bool(condition.all()) if type(condition) is np.ndarray else is_constant(condition) and bool(condition)


def compute(name: str, a: Operand, b: Operand = None) -> Operand:
    """Apply an operation of _core/simd/c/operations.h."""
    if type(a) not in _ARRAYS and type(b) not in _ARRAYS:
        cells = (_cell(a),) if b is None else (_cell(a), _cell(b))
        if type(a) is TracedScalar or type(b) is TracedScalar:
            return TracedScalar(current().add_scalar(name, *cells))
        return SCALAR_OPERATIONS[name].of_numbers(*cells)
    arguments = [a] if b is None else [a, b]
    if all(map(is_constant, arguments)):
        return entrywise(lambda *sizes: Elementwise(name, *sizes), *arguments)
    return operand(broadcast(name, *map(cells_of, arguments)))


def _cell(x: Operand) -> Any:
    return x.cell if type(x) is TracedScalar else float(x)


def entrywise(make: Callable[..., Operation], *arguments: Operand) -> Operand:
    """Apply the operation that `make` gives for the sizes of its inputs, each of which is one or the result's."""
    arrays = [cells_of(argument) for argument in arguments]
    shape = np.broadcast(*arrays).shape
    if 0 in shape:
        return np.empty(shape)
    arrays = [cells if cells.size == 1 else np.broadcast_to(cells, shape) for cells in arrays]
    return operand(cells_of(record(make(*[cells.size for cells in arrays]), *arrays)).reshape(shape))


def _operation(name: str) -> Callable[..., Operand]:
    return functools.partial(compute, name)


absolute, square, sqrt, floor, sin, tan = map(_operation, ["absolute", "square", "sqrt", "floor", "sin", "tan"])
divide, maximum, minimum, arctan2 = map(_operation, ["divide", "maximum", "minimum", "arctan2"])
exp, expm1, log1p, log1mexp, logaddexp = map(_operation, ["exp", "expm1", "log1p", "log1mexp", "logaddexp"])
softplus, expit, log_expit = map(_operation, ["softplus", "expit", "log_expit"])
erf, erfc, ndtr, log_ndtr = map(_operation, ["erf", "erfc", "ndtr", "log_ndtr"])
gammaln, log_poch, scaled_expm1, scaled_log1p = map(_operation, ["gammaln", "log_poch", "scaled_expm1", "scaled_log1p"])


def special(name: str, *arguments: Operand) -> Operand:
    """Apply a function of _core/tape/special.pyx, which is imported only now, since it needs more of SciPy."""
    from fastlap._core.tape import special as functions

    return entrywise(getattr(functions, name), *arguments)


def distribution(name: str, method: str, *arguments: Operand) -> Operand:
    """Apply a method of a distribution of _core/tape/tails.pyx, which is imported as late."""
    from fastlap._core.tape import tails

    return entrywise(lambda *sizes: getattr(tails, name)(method, *sizes), *arguments)


def where(condition: Operand, yes: Operand, no: Operand) -> Operand:
    """As `np.where`, but the result need not have the shape of an argument that it does not use."""
    if not is_constant(condition):
        return compute("keep_if", condition, yes) + compute("keep_unless", condition, no)
    if always(condition):
        return yes
    return operand(np.where(condition, cells_of(yes), cells_of(no))) if np.any(condition) else no


def origin(x: Operand) -> tuple[str | None, list[Operand]]:
    """The name and the arguments of the one elementwise step that made all of x, if there is one.

    Each argument is a single number, or has the shape of x.
    """
    if is_constant(x) or not x.size:
        return None, []
    bits = x.cell if type(x) is TracedScalar else x.cells.view(np.int64)
    first = bits if type(bits) is int else single(x.cells.flat[0])
    if type(first) is not int:
        return None, []
    tape, step = current(), step_of(first)
    operation, positions = tape.operations[step], bits - variable(step)
    if type(operation) is not Elementwise:
        return None, []
    if type(bits) is not int and not (positions.min() >= 0 and positions.max() < operation.size):
        return None, []
    return operation.name, [
        operand(np.asarray(one[positions])) if type(one) is np.ndarray else _of_cell(one) for one in tape.inputs[step]
    ]


def is_positive(x: Operand, depth: int = SIGN_DEPTH) -> bool:
    """Whether every entry is positive or NaN at every point, but for underflow."""
    if is_constant(x):
        return always(x > 0)
    name, arguments = origin(x) if depth else (None, [])
    if name in ("add", "multiply", "divide", "sqrt", "square"):
        return all(is_positive(argument, depth - 1) for argument in arguments)
    if name == "subtract":
        return _same(arguments[0], 1.0) and origin(arguments[1])[0] in ("expit", "ndtr")
    return name in ("exp", "expit", "softplus", "ndtr", "checked_positive")


def log(x: Operand) -> Operand:
    simpler = simpler_log(x)
    return compute("log", x) if simpler is None else simpler


def simpler_log(x: Operand, depth: int = SIGN_DEPTH) -> Operand | None:
    """The log of x in terms of what x was made from, if that spares a function's value at each entry."""
    name, arguments = origin(x) if depth else (None, [])
    if name == "exp":
        return arguments[0]
    if name in ("expit", "ndtr"):
        return compute(f"log_{name}", arguments[0])
    if name not in ("multiply", "divide") or not is_array(x) or not any(map(is_positive, arguments)):
        return None
    logs = [
        simpler_log(factor, depth - 1) if type(factor) is TracedArray else log(factor)  # data, or a single number
        for factor in arguments
    ]
    if logs[0] is None or logs[1] is None:
        return None
    return logs[0] + logs[1] if name == "multiply" else logs[0] - logs[1]


def reciprocal(x: Operand) -> Operand:
    """1 / x. For data times a single number, it is again such a product, which a sum can take apart."""
    parts = factors(x)
    return divide(1.0, parts[0]) * divide(1.0, parts[1]) if parts and is_constant(parts[0]) else divide(1.0, x)


def log1m(p: Operand) -> Operand:
    """log(1 - p)."""
    name, arguments = origin(p)
    if name in ("expit", "ndtr"):
        return compute(f"log_{name}", -arguments[0])
    return log1mexp(arguments[0]) if name == "exp" else log1p(-p)


def weighted(weight: Operand, value: Operand) -> Operand:
    """The product of `xlogy`, in which a weight of zero drops an infinite value, but not a NaN."""
    if (is_constant(weight) and always(weight != 0)) or (is_constant(value) and always(np.isfinite(value))):
        return weight * value
    return compute("weighted", weight, value)


def log_power(x: Operand, exponent: Operand, log_x: Operand = None) -> Operand:
    """exponent log(x), which is zero for 0^0, and NaN for a negative x."""
    log_x = log(x) if log_x is None else log_x
    return exponent * log_x if is_array(x) and is_positive(x) else weighted(exponent, log_x)


def factors(x: Operand) -> tuple[Operand, Operand] | None:
    """The array and the single number, if x was computed as their product."""
    name, arguments = origin(x) if is_array(x) else (None, [])
    if name != "multiply" or all(map(is_array, arguments)):
        return None
    return (arguments[0], arguments[1]) if is_array(arguments[0]) else (arguments[1], arguments[0])


def scaled_square(x: Operand, factor: Operand) -> Operand:
    """factor x^2. A single number by which x was multiplied joins the factor, which spares a pass."""
    array, number = factors(x) or (x, 1.0)
    return square(array) * (factor * square(number))


def betaln(a: Operand, b: Operand) -> Operand:
    smaller, larger = minimum(a, b), maximum(b, a)  # at a tie, each takes the slope of its first argument
    return gammaln(smaller) - log_poch(larger, smaller)


def log_normal_mass(a: Operand, b: Operand) -> Operand:
    """log(ndtr(b) - ndtr(a)). The interval is reflected to lie mostly below zero, where log_ndtr does not cancel."""
    for end, infinite, other in ((a, -math.inf, b), (b, math.inf, -a)):
        if type(end) is float and end == infinite:
            return log_ndtr(other)
    log_high = log_ndtr(minimum(b, -a))
    return log_high + log1mexp(log_ndtr(minimum(a, -b)) - log_high)


def by_value(formula: Callable[..., Operand], counts: Operand, *parameters: Operand) -> Operand:
    """formula(counts, *parameters). For data and single parameters, it is computed once for each distinct count."""
    if type(counts) is not np.ndarray or any(map(is_array, parameters)) or all(map(is_constant, parameters)):
        return formula(counts, *parameters)
    fits_a_table = counts.size and counts.min() >= 0 and counts.max() < MAX_TABLE_PER_COUNT * counts.size
    if not (fits_a_table and always(counts % 1 == 0)):
        return formula(counts, *parameters)
    whole = counts.astype(np.intp)
    occurs = np.bincount(whole.ravel()) > 0
    distinct = np.flatnonzero(occurs).astype(np.float64)
    if LEAST_REPEATS * len(distinct) > counts.size:
        return formula(counts, *parameters)
    values = np.broadcast_to(cells_of(formula(distinct, *parameters)), distinct.shape)
    return operand(values[(np.cumsum(occurs) - 1)[whole]])


def odds(p: Operand) -> tuple[Operand, Operand] | None:
    """The pair (a, b), if p was computed as a / (a + b), or as one less b / (a + b)."""
    name, arguments = origin(p)
    if name == "subtract" and _same(arguments[0], 1.0):
        complement = odds(arguments[1])
        return None if complement is None else (complement[1], complement[0])
    if name != "divide":
        return None
    part, (name, terms) = arguments[0], origin(arguments[1])
    if name == "add":
        for a, b in (terms, terms[::-1]):
            if _same(a, part):
                return a, b
    return None


def _same(a: Operand, b: Operand) -> bool:
    return np.array_equal(cells_of(a).view(np.int64), cells_of(b).view(np.int64))


def log_odds(p: Operand) -> Operand | None:
    """log(p / (1 - p)), if p was computed from that: by expit, or by its formula."""
    name, arguments = origin(p)
    if name == "expit":
        return arguments[0]
    parts = odds(p)
    if parts is None or not all(map(is_positive, parts)):
        return None
    logs = [log(part) if is_constant(part) else simpler_log(part) for part in parts]
    return None if logs[0] is None or logs[1] is None else logs[0] - logs[1]


LOG_2, LOG_PI, LOG_ROOT_2PI = math.log(2), math.log(math.pi), 0.5 * math.log(2 * math.pi)
