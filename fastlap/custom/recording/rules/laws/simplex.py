"""The Dirichlet and multinomial distributions, and their compound."""

import functools
import math
from typing import Any

import numpy as np
import scipy
from scipy import stats

from fastlap.custom.recording.reductions import reduce
from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import Operand, finished, gammaln, operand, where
from fastlap.custom.recording.rules.laws.methods import METHOD_SECONDS
from fastlap.custom.recording.tape import current
from fastlap.custom.recording.traced import METHOD_RULES, cells_of, concrete, method_rule, raise_if

# How far from one SciPy lets the sum of a Dirichlet's point be, and that of a multinomial's probabilities.
POINT_TOLERANCE = 1e-9
# The second is only ten roundings, by which a recorded softmax may differ from SciPy's, so more are allowed here.
PROBABILITY_TOLERANCE = 1e-12
# Before version 1.18, SciPy replaces the last probability by what the others leave. From then on, a wrong sum is NaN.
REPLACES_LAST_PROBABILITY = np.lib.NumpyVersion(scipy.__version__) < "1.18.0"


def _sum(x: Operand, axis: int, keepdims: bool = False) -> Operand:
    if f.is_constant(x):
        return operand(np.sum(x, axis, dtype=np.float64, keepdims=keepdims))
    return operand(reduce("add", cells_of(x), axis, keepdims))


def _completed(x: Operand, axis: int) -> Operand:
    """The entries, and after them what they leave of one."""
    return operand(np.concatenate([cells_of(x), cells_of(1 - _sum(x, axis, keepdims=True))], axis))


class Dirichlet:
    """Points lie along the first axis. Where SciPy raises, so does this."""

    def __init__(self, alpha: Any, seed: Any = None) -> None:
        self.alpha = operand(alpha)
        error = ValueError("The parameters of a Dirichlet distribution must be a vector of positive numbers.")
        raise_if(cells_of(self.alpha).ndim != 1, error)
        raise_if(not f.is_positive(self.alpha) and np.any(self.alpha <= 0), error)

    def logpdf(self, x: Any) -> Any:
        current().python_seconds += METHOD_SECONDS
        x = operand(x)
        if len(x) == len(self.alpha) - 1:
            x = _completed(x, 0)
        alpha = self.alpha.reshape(-1, *[1] * (x.ndim - 1))
        faults = [f.absolute(_sum(x, 0) - 1) > POINT_TOLERANCE]
        if not f.is_positive(x):
            faults += [x < 0, x > 1, (x == 0) & (alpha < 1)]
        for fault in [len(x) != len(alpha), *faults]:
            raise_if(np.any(fault), ValueError("The point of a Dirichlet distribution must lie in its simplex."))
        constant = gammaln(_sum(self.alpha, 0)) - _sum(gammaln(self.alpha), 0)
        value = _sum(f.log_power(x, alpha - 1), 0) + constant
        value = operand(cells_of(value).squeeze())
        return finished(value, value)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


class Multinomial:
    """Counts lie along the last axis."""

    def __init__(self, n: Any, p: Any, seed: Any = None) -> None:
        self.n, self.p = operand(np.trunc(concrete(n))), operand(p)

    def logpmf(self, x: Any) -> Any:
        current().python_seconds += METHOD_SECONDS
        x, n, p = np.asarray(concrete(x), dtype=np.float64), self.n, self.p
        if x.shape[-1:] != p.shape[-1:]:
            raise ValueError("A multinomial distribution needs one count for each probability.")
        sums_to_one = f.absolute(_sum(p, -1, keepdims=True) - 1) <= PROBABILITY_TOLERANCE
        completed = _completed(operand(p[..., :-1]), -1)[..., -1:] if REPLACES_LAST_PROBABILITY else math.nan
        log_p = np.array(cells_of(f.log(p)))
        log_p[..., -1:] = cells_of(where(sums_to_one, operand(log_p[..., -1:]), f.log(operand(completed))))
        # Probabilities that sum to one are invalid only if one is negative, and its log is NaN.
        powers = _sum(f.weighted(x, operand(log_p)), -1)
        possible = np.all((x >= 0) & (x % 1 == 0), axis=-1) & (x.sum(axis=-1) == n)
        value = powers + (gammaln(n + 1) - _sum(gammaln(x + 1), -1))
        if not f.always(possible):
            value = f.compute("nan_if_nan", powers, where(possible, value, where(n < 0, math.nan, -math.inf)))
        return finished(value, value)

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))


class DirichletMultinomial:
    """Counts lie along the last axis. Where SciPy raises, so does this."""

    def __init__(self, alpha: Any, n: Any, seed: Any = None) -> None:
        self.alpha, self.n = operand(alpha), operand(concrete(n))
        error = ValueError("A Dirichlet-multinomial distribution needs a positive alpha, and a whole number n.")
        raise_if(np.any((self.n < 0) | (self.n % 1 != 0)), error)
        raise_if(not f.is_positive(self.alpha) and np.any(self.alpha <= 0), error)

    def logpmf(self, x: Any) -> Any:
        current().python_seconds += METHOD_SECONDS
        x, n = np.asarray(concrete(x), dtype=np.float64), self.n
        raise_if(np.any((x < 0) | (x % 1 != 0)), ValueError("The counts must be whole numbers, and not negative."))
        alpha = operand(np.broadcast_to(cells_of(self.alpha), (*np.shape(cells_of(self.alpha))[:-1], x.shape[-1])))
        rising = _sum(f.log_poch(alpha, x), -1) - f.log_poch(_sum(alpha, -1), n)
        value = rising + (gammaln(n + 1) - _sum(gammaln(x + 1), -1))
        return finished(where(x.sum(axis=-1) == n, value, -math.inf), value)

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))


def _unfrozen(kind: type, method: str, real: Any, /, x: Any, *args: Any, **kwds: Any) -> Any:
    return getattr(kind(*args, **kwds), method)(x)


def _freeze(kind: type, real: Any, /, *args: Any, **kwds: Any) -> Any:
    return kind(*args, **kwds)


for _real, _kind, _methods in [
    (stats.dirichlet, Dirichlet, ["logpdf", "pdf"]),
    (stats.multinomial, Multinomial, ["logpmf", "pmf"]),
    (stats.dirichlet_multinomial, DirichletMultinomial, ["logpmf", "pmf"]),
]:
    METHOD_RULES[type(_real), "__call__"] = functools.partial(_freeze, _kind)
    for _method in _methods:
        METHOD_RULES[type(_real), _method] = functools.partial(_unfrozen, _kind, _method)


# Only a Dirichlet's point can vary once it is frozen. SciPy has no public name for its class.
@method_rule(type(stats.dirichlet([1, 1])), "logpdf")
def frozen_logpdf(real: Any, x: Any) -> Any:
    return Dirichlet(real.alpha).logpdf(x)


@method_rule(type(stats.dirichlet([1, 1])), "pdf")
def frozen_pdf(real: Any, x: Any) -> Any:
    return Dirichlet(real.alpha).pdf(x)
