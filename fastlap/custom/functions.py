"""A user's log density and its derivatives, with their arguments, as a target: compiled if that is safe."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.lock import exclusive
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.custom import arguments
from fastlap.custom.comparison import FUNCTION_NAMES, Comparison
from fastlap.custom.derivatives import DerivativeCheck
from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.errors import call_user
from fastlap.priors.base import Hyper, Values

if TYPE_CHECKING:
    from fastlap.custom.bridge import Translation


class UserTarget(NamedTuple):
    """A target on the user's scale. `obstacle` says why it is not compiled, and is None if it is."""

    target: Target
    obstacle: str | None


@dataclass(frozen=True)
class UserFunctions:
    """Functions of the model's coordinates, followed by any `hypers` that stand among their args.

    Attributes
    ----------
    functions
        logp, and then as many of its derivatives as are of use.
    args
        The model's own copy, with a `Slot` for each Hyper.
    x0, bounds
        Of the model's coordinates, on the user's scale.
    relative_error
        Of the functions' values, which is large if they return single precision.
    hyper_values
        The numbers that have taken the Hypers' place, if they have been fixed.
    in_python
        Whether to pass over the compiled functions, even if they are right.
    differences
        How each version of the compiled functions is known to differ from Python, if at all. Copies share it.
    """

    name: str
    functions: Portable[list[Callable[..., Any]]]
    args: Portable[tuple[Any, ...]]
    hypers: dict[Hyper, str]
    x0: Array
    bounds: Bounds
    relative_error: float
    hyper_values: tuple[float, ...] = ()
    in_python: bool = False
    differences: dict[int, str | None] = field(default_factory=dict)

    @classmethod
    def checked(cls, logp: Any, grad: Any, hess: Any, args: Any, x0: Array, coordinates: Coordinates) -> Self:
        """Try each function at x0, and hold the derivatives to differences."""
        start = coordinates.from_user_scale("x0", x0)  # first, so that no function is called outside its bounds
        name = getattr(logp, "__name__", "logp")
        own_args, hypers = arguments.own_copy(args if type(args) is tuple else (args,))
        args_at_start = arguments.filled(own_args, [hyper.middle for hyper in hypers])
        by_order = {0: logp} | {order: given for order, given in [(1, grad), (2, hess)] if given is not None}
        relative_error = max(
            _try_at_start(order, function, x0, args_at_start, hypers) for order, function in by_order.items()
        )
        bound: dict[int, Callable[[Array], Any]] = {
            order: partial(call_user, function, args=args_at_start, order=order) for order, function in by_order.items()
        }
        DerivativeCheck(coordinates.names, coordinates.bounds, relative_error, bound).run(start)
        # A Hessian is of no use without a gradient, though a wrong one was still worth knowing of.
        useful = [logp] if grad is None else list(by_order.values())
        functions, portable_args = Portable(useful, f"your function {name}"), Portable(own_args, f"the args of {name}")
        return cls(name, functions, portable_args, hypers, x0.copy(), coordinates.bounds, relative_error)

    def given(self, values: Values) -> Self:
        """The same functions with these numbers in place of their Hypers."""
        if not self.hypers:
            return self
        return replace(self, hypers={}, hyper_values=tuple(values[hyper] for hyper in self.hypers))

    def at_middle(self) -> Self:
        return self.given({hyper: hyper.middle for hyper in self.hypers})

    def as_target(self) -> UserTarget:
        translation = self._translation()
        if isinstance(translation, str):
            python = [self._bind(function, order) for order, function in enumerate(self._used_functions())]
            return UserTarget(Callback(len(self.x0) + len(self.hypers), *python), translation)
        difference = self.differences[translation.version]
        return UserTarget(translation.python if difference or self.in_python else translation.compiled, difference)

    def verify_at(self, points: Array) -> bool:
        """False if the compiled functions are now found to differ from Python, which then takes over."""
        translation = self._translation()
        if isinstance(translation, str) or self.differences[translation.version] is not None:
            return True
        difference = self._difference(translation, points)
        if difference is not None:
            self.differences[translation.version] = difference
        return difference is None

    def _translation(self) -> "Translation | str":
        """The compiled functions, or what stopped Numba. A new version is first compared with Python around x0."""
        with exclusive():  # a child forked halfway through importing Numba could never finish doing so
            from fastlap.custom.bridge import NotCompiled, translate

        start = np.append(self.x0, [hyper.middle for hyper in self.hypers])
        try:
            translation = translate(self._used_functions(), self._bind, self._current_args(), len(start), len(self.x0))
        except NotCompiled as obstacle:
            return str(obstacle)
        if translation.version not in self.differences:
            self.differences[translation.version] = self._difference(translation, start[None])
        return translation

    def _difference(self, translation: "Translation", points: Array) -> str | None:
        bounds = self.bounds.followed_by(list(self.hypers))
        comparison = Comparison(translation.compiled, translation.python, bounds, self.relative_error)
        return comparison.difference(points[:, : translation.compiled.dim])

    def _used_functions(self) -> list[Callable[..., Any]]:
        """The user's Hessian lacks the rows of the Hypers, so with those it is left out."""
        functions = self.functions.get()
        return functions[:2] if self.hypers else functions

    def _current_args(self) -> tuple[Any, ...]:
        args = self.args.get()
        return arguments.filled(args, self.hyper_values) if self.hyper_values else args

    def _bind(self, function: Callable[..., Any], order: int) -> Callable[[Array], Any]:
        """Make it a function of one vector. A gradient gets zeros for the Hypers, which differences later fill in."""
        args, size = self._current_args(), len(self.x0)
        if not self.hypers:
            return lambda v: call_user(function, v, args, order)

        def with_hypers(v: Array) -> Array:
            result = call_user(function, v[:size], arguments.filled(args, v[size:].tolist()), order)
            return np.append(result, np.zeros(len(v) - size)) if order else result

        return with_hypers


def _try_at_start(order: int, function: Any, x0: Array, args: tuple[Any, ...], hypers: dict[Hyper, str]) -> float:
    """Check what the derivative of this order returns at x0, and give the relative error of its dtype."""
    name, shape = FUNCTION_NAMES[order], x0.shape * order
    if not callable(function):
        raise TypeError(f"{name} must be a function of (v, *args), not {function!r}.")
    with np.errstate(all="ignore"):
        returned = function(x0.copy(), *args)
    result = checks.numbers_in(f"What {name} returned", returned)
    if result.size != math.prod(shape):
        wanted = "one number; sum over the data" if order == 0 else f"an array of shape {shape}"
        raise ValueError(f"{name} returned shape {result.shape} at x0, but must return {wanted}.")
    if not np.isfinite(result).all():
        where = "".join(f" and {label} = {hyper.middle:g}" for hyper, label in hypers.items())
        remedy = "Start where the density is positive"
        if hypers:
            remedy += ", and narrow each range to where it is"
        raise ValueError(f"{name} is not finite at x0 = {x0}{where}: it gave {result}. {remedy}.")
    double = float(np.finfo(np.float64).eps)
    return max(double, float(np.finfo(result.dtype).eps)) if result.dtype.kind == "f" else double
