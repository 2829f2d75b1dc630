"""The functions of scipy.special."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
from numpy.lib.array_utils import normalize_axis_tuple

from fastlap._core.tape.log_sum_exp import LogSumExp
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import FEW_ENTRIES
from fastlap.custom.recording.reductions import Axis, reduce
from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import Operand, finished, operand, where
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import RULES, cells_of, concrete, from_cells, raise_if, record, rule

# About what one call of SciPy's logsumexp takes on a short array.
LOGSUMEXP_SECONDS = 5e-5
# Zeta has 14 digits from this many terms, and Euler-Maclaurin's corrections with these B_2j / (2j)!.
ZETA_TERMS = 12
ZETA_COEFFICIENTS = [1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600]


def _gamma_sign(x: Operand) -> Operand:
    """The sign of Gamma(x), which changes at each negative whole number, and is NaN there."""
    if f.is_positive(x):
        return 1.0
    sign = 1 - 2 * f.absolute(f.compute("fmod", f.floor(f.minimum(x, 0.0)), 2.0))
    return f.compute("nan_unless", (x >= 0) | (x != f.floor(x)), sign)


def _xlogy(x: Operand, y: Operand) -> Operand:
    is_plain = (f.is_constant(x) and f.always(x != 0)) or f.is_positive(y)
    return f.weighted(x, f.log(y)) if is_plain else f.compute("xlogy", x, y)


def _xlog1py(x: Operand, y: Operand) -> Operand:
    return x * f.log1p(y) if f.is_constant(x) and f.always(x != 0) else f.compute("xlog1py", x, y)


def _rel_entr(x: Operand, y: Operand) -> Operand:
    inside = where(x == 0, 0.0, x * f.log(f.divide(x, y)))
    return f.compute("nan_if_nan", x + y, where((x < 0) | (y < 0), math.inf, inside))


def _logit(p: Operand) -> Operand:
    """Near 1/2, where log(p / (1 - p)) would lose its relative accuracy, it is 2 arctanh(2 p - 1)."""
    return where(f.absolute(p - 0.5) < 0.25, 2 * f.compute("arctanh", 2 * p - 1), f.log(p / (1 - p)))


def _huber(delta: Operand, r: Operand) -> Operand:
    inner = f.minimum(f.absolute(r), delta)
    return where(delta < 0, math.inf, inner * (f.absolute(r) - 0.5 * inner))


def _pseudo_huber(delta: Operand, r: Operand) -> Operand:
    loss = f.square(r) / (1 + f.sqrt(1 + f.square(f.divide(r, delta))))
    return where(delta < 0, math.inf, where((delta == 0) | (r == 0), 0.0, loss))


def _log_inv_boxcox(y: Operand, lmbda: Operand) -> Operand:
    return f.compute("nan_unless", lmbda * y >= -1, f.scaled_log1p(lmbda, y))


def _jv(v: Operand, x: Operand) -> Operand:
    if not f.is_constant(v):
        raise Unsupported("the order of scipy.special.jv depends on a parameter. Only its argument may.")
    return f.special("Jv", v, x)


def _compiled(name: str) -> Callable[..., Operand]:
    return functools.partial(f.special, name)


def _method(name: str, method: str) -> Callable[..., Operand]:
    return functools.partial(f.distribution, name, method)


_ive, _kve = _compiled("Ive"), _compiled("Kve")

# SciPy's ufuncs, by name. Older versions lack a few.
UFUNCS: dict[str, Callable[..., Operand]] = {
    "gammaln": f.gammaln,
    "loggamma": lambda x: f.gammaln(x if f.is_positive(x) else f.compute("nan_unless", x >= 0, x)),
    "gamma": lambda x: f.compute("gamma", x),
    "rgamma": _compiled("Rgamma"),
    "gammasgn": _gamma_sign,
    "digamma": lambda x: f.compute("digamma", x),
    "betaln": f.betaln,
    "beta": _compiled("BetaFunction"),
    "binom": _compiled("Binom"),
    "poch": _compiled("Poch"),
    "expit": f.expit,
    "logit": _logit,
    "log_expit": f.log_expit,
    "xlogy": _xlogy,
    "xlog1py": _xlog1py,
    "entr": lambda x: f.compute("impossible_if_negative", x, -f.compute("xlogy", x, x)),
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "erf": f.erf,
    "erfc": f.erfc,
    "erfcx": lambda x: f.compute("erfcx", x),
    "erfinv": _compiled("Erfinv"),
    "erfcinv": lambda y: -math.sqrt(0.5) * f.special("Ndtri", 0.5 * y),
    "ndtr": f.ndtr,
    "log_ndtr": f.log_ndtr,
    "ndtri": _compiled("Ndtri"),
    "owens_t": _compiled("OwensT"),
    "log1p": f.log1p,
    "expm1": f.expm1,
    "exprel": lambda x: f.scaled_expm1(x, 1.0),
    "exp1": _compiled("Exp1"),
    "exp2": lambda x: f.exp(f.LOG_2 * x),
    "exp10": lambda x: f.exp(math.log(10) * x),
    "cbrt": lambda x: f.compute("cbrt", x),
    "cosm1": lambda x: -2 * f.square(f.compute("sin", 0.5 * x)),
    "boxcox": lambda x, lmbda: f.scaled_expm1(lmbda, f.log(x)),
    "boxcox1p": lambda x, lmbda: f.scaled_expm1(lmbda, f.log1p(x)),
    "inv_boxcox": lambda y, lmbda: f.exp(_log_inv_boxcox(y, lmbda)),
    "inv_boxcox1p": lambda y, lmbda: f.expm1(_log_inv_boxcox(y, lmbda)),
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "gammainc": _method("Gamma", "cdf"),
    "gammaincc": _method("Gamma", "sf"),
    "gammaincinv": _method("Gamma", "ppf"),
    "chdtr": lambda v, x: f.distribution("Gamma", "cdf", 0.5 * v, 0.5 * x),
    "chdtrc": lambda v, x: f.distribution("Gamma", "sf", 0.5 * v, 0.5 * x),
    "betainc": _method("Beta", "cdf"),
    "betaincc": _method("Beta", "sf"),
    "betaincinv": _method("Beta", "ppf"),
    "stdtr": _method("StudentT", "cdf"),
    "stdtrit": _method("StudentT", "ppf"),
    "j0": lambda x: _jv(0.0, x),
    "j1": lambda x: _jv(1.0, x),
    "jv": _jv,
    "i0e": lambda x: _ive(0.0, x),
    "i1e": lambda x: _ive(1.0, x),
    "ive": _ive,
    "i0": lambda x: _ive(0.0, x) * f.exp(f.absolute(x)),
    "i1": lambda x: _ive(1.0, x) * f.exp(f.absolute(x)),
    "iv": lambda v, x: _ive(v, x) * f.exp(f.absolute(x)),
    "k0e": lambda x: _kve(0.0, x),
    "k1e": lambda x: _kve(1.0, x),
    "kve": _kve,
    "k0": lambda x: _kve(0.0, x) * f.exp(-x),
    "k1": lambda x: _kve(1.0, x) * f.exp(-x),
    "kv": lambda v, x: _kve(v, x) * f.exp(-x),
}


def _by_formula(formula: Callable[..., Operand], *arguments: Any) -> Any:
    operands = [operand(argument) for argument in arguments]
    return finished(formula(*operands), *operands)


for _name, _formula in UFUNCS.items():
    if hasattr(scipy.special, _name):
        RULES[getattr(scipy.special, _name)] = functools.partial(_by_formula, _formula)

if hasattr(scipy.special, "softplus"):
    RULES[scipy.special.softplus] = functools.partial(_by_formula, f.softplus)


@rule(scipy.special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    order = operand(concrete(n))
    if not f.always((order >= 0) & (order % 1 == 0)):
        raise Unsupported("the order of scipy.special.polygamma is no whole number. Use one from 0 up.")
    return _by_formula(lambda n, x: where(n == 0, f.compute("digamma", x), f.compute("polygamma", n, x)), order, x)


def _refuse_exact(name: str, exact: bool) -> None:
    if exact:
        raise Unsupported(f"it gives a parameter to scipy.special.{name} with exact=True. Leave that option out.")


@rule(scipy.special.factorial)
def factorial(n: Any, exact: bool = False) -> Any:
    _refuse_exact("factorial", exact)
    return _by_formula(lambda n: where(n < 0, 0.0, f.compute("gamma", n + 1)), n)


@rule(scipy.special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    def formula(n: Operand, k: Operand) -> Operand:
        n = n + k - 1 if repetition else n
        return where((k <= n) & (k >= 0), f.special("Binom", n, k), 0.0)

    _refuse_exact("comb", exact)
    return _by_formula(formula, N, k)


@rule(scipy.special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    a, d = operand(a), int(concrete(d))
    raise_if(np.any(a <= 0.5 * (d - 1)), ValueError("multigammaln needs a > (d - 1) / 2."))
    return finished(sum(f.gammaln(a - 0.5 * j) for j in range(d)) + 0.25 * d * (d - 1) * f.LOG_PI, a)


def _log_sum_exp(cells: Array, axis: Axis, keepdims: bool) -> Array:
    """Reduce cells along axes. A few in all become scalar steps, which the rounds of a loop can share."""
    if 0 < cells.size <= FEW_ENTRIES:
        return reduce("logaddexp", cells, axis, keepdims)
    reduced = tuple(range(cells.ndim)) if axis is None else normalize_axis_tuple(axis, cells.ndim)
    kept = [index for index in range(cells.ndim) if index not in reduced]
    shape = [cells.shape[index] for index in kept]
    sums = math.prod(shape)
    if cells.size > sums > 0:
        result = cells_of(record(LogSumExp(cells.size // sums, sums), cells.transpose([*reduced, *kept])))
    else:  # each sum has one term, or none
        result = cells.flatten() if cells.size else np.full(sums, -np.inf)
    return np.expand_dims(result.reshape(shape), reduced) if keepdims else result.reshape(shape)


@rule(scipy.special.logsumexp)
def logsumexp(a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    current().python_seconds += LOGSUMEXP_SECONDS
    if b is not None:
        a, b = operand(a), operand(b)
        if not f.is_positive(b):
            return _signed_log_sum_exp(a, b, axis, keepdims, return_sign)
        a = finished(a + f.log(b), a, b)
    result = from_cells(_log_sum_exp(np.atleast_1d(cells_of(a)), axis, keepdims))
    if return_sign:
        return result, finished(f.compute("nan_if_nan", operand(result), 1.0 * (result > -math.inf)), operand(result))
    return result


def _signed_log_sum_exp(a: Operand, b: Operand, axis: Axis, keepdims: bool, return_sign: bool) -> Any:
    """The log of sum(b exp(a)) for any weights b. The exponents are taken from the greatest that has a weight."""
    counted = np.atleast_1d(cells_of(finished(where(b != 0, a, -math.inf), a, b)))
    peak = operand(reduce("maximum", counted, axis, keepdims=True))
    peak = where(f.compute("isfinite", peak) != 0, peak, 0.0)
    terms = np.atleast_1d(cells_of(finished(f.weighted(b, f.exp(a - peak)), a, b)))
    total = operand(reduce("add", terms, axis, keepdims=True))
    results = [f.log(f.absolute(total) if return_sign else total) + peak, f.compute("sign", total)]
    arrays = [cells_of(finished(result, total)) for result in results]
    log_total, sign = (from_cells(cells if keepdims else cells.squeeze(axis)) for cells in arrays)
    return (log_total, sign) if return_sign else log_total


@rule(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Axis = None) -> Any:
    x = operand(x)
    return finished(x - operand(_log_sum_exp(cells_of(x), axis, keepdims=True)), x)


@rule(scipy.special.softmax)
def softmax(x: Any, axis: Axis = None) -> Any:
    return _by_formula(f.exp, log_softmax(x, axis))


def hurwitz_zeta(s: Operand, q: Operand) -> Operand:
    """The sum of (q + k)^-s over k >= 0. Its first terms are added up, and the rest is Euler-Maclaurin's formula."""
    end = q + ZETA_TERMS
    rest, factor = f.divide(end, s - 1) + 0.5, f.divide(s, end)
    for j, coefficient in enumerate(ZETA_COEFFICIENTS):
        rest = rest + coefficient * factor
        factor = factor * f.divide((s + 2 * j + 1) * (s + 2 * j + 2), f.square(end))
    return sum((f.exp(-s * f.log(q + k)) for k in range(ZETA_TERMS)), rest * f.exp(-s * f.log(end)))


@rule(scipy.special.zeta)
def zeta(x: Any, q: Any = None) -> Any:
    s, shift = operand(x), operand(1.0 if q is None else q)
    if np.any(s < 0 if q is None else shift <= 0):
        raise Unsupported("zeta can be recorded only for positive arguments. Return -np.inf for others.")
    value = hurwitz_zeta(s, shift)
    return finished(value if q is None else f.compute("nan_unless", s >= 1, value), s, shift)
