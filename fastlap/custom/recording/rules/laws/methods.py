"""The rules for the univariate distributions of scipy.stats, frozen or not."""

import functools
from typing import Any

from scipy import stats
from scipy.stats.distributions import rv_frozen

from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import finished, operand
from fastlap.custom.recording.rules.laws.law import Tail, law_named
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import METHOD_RULES, method_rule, rule

# About what SciPy takes to call a distribution's method on a short array, and to freeze a distribution.
METHOD_SECONDS = 4e-5
FREEZING_SECONDS = 3e-4

_DEFAULTS = {"loc": 0.0, "scale": 1.0}


class Frozen:
    """A distribution with its parameters, any of which may hold variables. Its methods are SciPy's."""

    def __init__(self, real: Any, /, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = real, args, kwds
        self._law: Any = law_named(real.name)
        if self._law is None or type(real) is not type(getattr(stats, real.name)):
            raise Unsupported(f"the distribution {real.name} cannot be recorded. Write out its formula.")
        rest = self._law.parameters[len(args) :]
        if kwds or rest:
            given = _DEFAULTS | kwds
            is_complete = kwds.keys() <= set(rest) <= given.keys()  # no keyword is left over, and none is missing
            args = (*args, *[given[name] for name in rest]) if is_complete else ()
        if len(args) != len(self._law.parameters):
            raise TypeError(f"scipy.stats.{real.name} takes the parameters {', '.join(self._law.parameters)}.")
        self._parameters: list[Any] = list(map(operand, args))
        count = len(self._law.shapes)
        self._arguments = self._parameters[:count], *self._parameters[count:]

    def _finished(self, value: Any, *arguments: Any) -> Any:
        current().python_seconds += METHOD_SECONDS
        return finished(value, *arguments, *self._parameters)

    def logpdf(self, x: Any) -> Any:
        x = operand(x)
        return self._finished(self._law.log_density(x, *self._arguments), x)

    def pdf(self, x: Any) -> Any:
        x = operand(x)
        return self._finished(f.exp(self._law.log_density(x, *self._arguments)), x)

    def logpmf(self, k: Any) -> Any:
        return self.logpdf(k)

    def pmf(self, k: Any) -> Any:
        return self.pdf(k)

    def _tail(self, tail: Tail, x: Any) -> Any:
        x = operand(x)
        return self._finished(self._law.probability(tail, x, *self._arguments), x)

    cdf = functools.partialmethod(_tail, Tail(upper=False, log=False))
    sf = functools.partialmethod(_tail, Tail(upper=True, log=False))
    logcdf = functools.partialmethod(_tail, Tail(upper=False, log=True))
    logsf = functools.partialmethod(_tail, Tail(upper=True, log=True))

    def ppf(self, q: Any) -> Any:
        q = operand(q)
        return self._finished(self._law.quantile(q, *self._arguments), q)

    def median(self) -> Any:
        return self.ppf(0.5)

    def mean(self) -> Any:
        return self._finished(self._law.mean_and_variance(*self._arguments)[0])

    def var(self) -> Any:
        return self._finished(self._law.mean_and_variance(*self._arguments)[1])

    def std(self) -> Any:
        return self._finished(f.sqrt(self._law.mean_and_variance(*self._arguments)[1]))


def _of_point(method: str, point: str, real: Any, /, *args: Any, **kwds: Any) -> Any:
    """A method whose first argument, of the name `point`, comes before the parameters."""
    first = args[0] if args else kwds.pop(point)
    return getattr(Frozen(real, *args[1:], **kwds), method)(first)


def _of_parameters(method: str, real: Any, /, *args: Any, **kwds: Any) -> Any:
    return getattr(Frozen(real, *args, **kwds), method)()


def _of_frozen(method: str, real: Any, /, *args: Any, **kwds: Any) -> Any:
    return getattr(Frozen(real.dist, *real.args, **real.kwds), method)(*args, *kwds.values())


for _kind, _point, _densities in (
    (stats.rv_continuous, "x", ["logpdf", "pdf"]),
    (stats.rv_discrete, "k", ["logpmf", "pmf"]),
):
    for _method in [*_densities, "cdf", "sf", "logcdf", "logsf", "ppf"]:
        METHOD_RULES[_kind, _method] = functools.partial(_of_point, _method, "q" if _method == "ppf" else _point)
        METHOD_RULES[rv_frozen, _method] = functools.partial(_of_frozen, _method)
    for _method in ["mean", "median", "var", "std"]:
        METHOD_RULES[_kind, _method] = functools.partial(_of_parameters, _method)


@method_rule(stats.rv_continuous, "__call__", "freeze")
@method_rule(stats.rv_discrete, "__call__", "freeze")
def freeze(real: Any, /, *args: Any, **kwds: Any) -> Frozen:
    current().python_seconds += FREEZING_SECONDS
    return Frozen(real, *args, **kwds)


class RandomVariable(Frozen):
    """A distribution of SciPy's newer interface, which has other names for some methods."""

    ccdf, logccdf, icdf = Frozen.sf, Frozen.logsf, Frozen.ppf
    variance, standard_deviation = Frozen.var, Frozen.std


def _of_normal(method: str, real: Any, x: Any, /) -> Any:
    return getattr(RandomVariable(stats.norm, real.mu, real.sigma), method)(x)


if hasattr(stats, "Normal"):

    @rule(stats.Normal)
    def normal(*, mu: Any = 0.0, sigma: Any = 1.0) -> RandomVariable:
        return RandomVariable(stats.norm, mu, sigma)

    for _method in ["logpdf", "pdf", "cdf", "ccdf", "logcdf", "logccdf", "icdf"]:
        METHOD_RULES[stats.Normal, _method] = functools.partial(_of_normal, _method)
