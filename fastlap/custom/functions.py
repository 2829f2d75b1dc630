"""A user's log density and its derivatives, checked, with their arguments, and as a target that runs in Python."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.custom import arguments, calls
from fastlap.custom.derivatives import DerivativeCheck
from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.priors.base import Hyper, Values

# Takes an exception from a user's function, the point, and the order of the derivative that raised it.
OnException = Callable[[Exception, Array, int], None]

# To see its arithmetic, logp is called this far from x0 on the unconstrained scale: near, but at no round number.
SECOND_POINT_STEP = 0.01 * np.pi


@dataclass(frozen=True)
class UserFunctions:
    """Functions of the model's coordinates, followed by any `hypers` that stand among their args.

    Attributes
    ----------
    functions
        logp, and then as many of its derivatives as are of use.
    together
        Whether logp returns its gradient too. It then stands in the gradient's place as well.
    args
        The model's own copy, with a `Slot` for each Hyper.
    x0, bounds
        Of the model's coordinates, on the user's scale.
    relative_error
        Of the functions' values, which is large if they are computed in single precision.
    hyper_values
        The numbers that have taken the Hypers' place, if they have been fixed.
    verdicts
        What is known to be wrong with each compiled form of the functions, if anything. Copies share it.
    """

    name: str
    functions: Portable[list[Callable[..., Any]]]
    together: bool
    args: Portable[tuple[Any, ...]]
    hypers: dict[Hyper, str]
    x0: Array
    bounds: Bounds
    relative_error: float
    hyper_values: tuple[float, ...] = ()
    verdicts: dict[int | str, str | None] = field(default_factory=dict)

    @classmethod
    def checked(cls, logp: Any, grad: Any, hess: Any, args: Any, x0: Array, coordinates: Coordinates) -> Self:
        """Try each function at x0, and hold the derivatives to differences."""
        start = coordinates.from_user_scale("x0", x0)  # first, so that no function is called outside its bounds
        together = grad is True
        given = {0: logp, 1: None if isinstance(grad, bool) else grad, 2: hess}
        by_order = {order: function for order, function in given.items() if order == 0 or function is not None}
        own_args, hypers, results = _first_reading_that_runs(by_order, together, args, x0)
        args_at_start = arguments.filled(own_args, [hyper.middle for hyper in hypers])

        bound: dict[int, Callable[[Array], Any]] = {
            order: partial(calls.call_user, function, args=args_at_start, order=order)
            for order, function in by_order.items()
        }
        if together:
            bound[0] = lambda v: calls.call_for_both(logp, v, args_at_start)[0]
            bound[1] = lambda v: calls.call_for_both(logp, v, args_at_start)[1:]
        relative_error = calls.relative_error_of(
            results, lambda: bound[0](coordinates.bounds.constrain(start + SECOND_POINT_STEP))
        )
        DerivativeCheck(coordinates.names, coordinates.bounds, relative_error, bound).run(start)

        # A Hessian is of no use without a gradient, though a wrong one was still worth knowing of.
        useful = [logp]
        if 1 in bound:
            useful += [logp if together else grad, *([] if hess is None else [hess])]
        name = getattr(logp, "__name__", "logp")
        functions, portable_args = Portable(useful, f"your function {name}"), Portable(own_args, f"the args of {name}")
        return cls(name, functions, together, portable_args, hypers, x0.copy(), coordinates.bounds, relative_error)

    def given(self, values: Values) -> Self:
        """The same functions with these numbers in place of their Hypers."""
        if not self.hypers:
            return self
        return replace(self, hypers={}, hyper_values=tuple(values[hyper] for hyper in self.hypers))

    def at_middle(self) -> Self:
        return self.given({hyper: hyper.middle for hyper in self.hypers})

    @property
    def start(self) -> Array:
        """x0, followed by the middle of each Hyper's range."""
        return np.append(self.x0, [hyper.middle for hyper in self.hypers])

    @property
    def joint_bounds(self) -> Bounds:
        return self.bounds.followed_by(list(self.hypers))

    @property
    def used_functions(self) -> list[Callable[..., Any]]:
        """The user's Hessian lacks the rows of the Hypers, so with those it is left out."""
        functions = self.functions.get()
        return functions[:2] if self.hypers else functions

    @property
    def current_args(self) -> tuple[Any, ...]:
        args = self.args.get()
        return arguments.filled(args, self.hyper_values) if self.hyper_values else args

    def in_python(self, on_exception: OnException | None = None) -> Target:
        """The target on the user's scale. An exception stops a run, unless `on_exception` lets it pass."""
        bound = [self.bind(function, order) for order, function in enumerate(self.used_functions)]
        return Callback(len(self.x0) + len(self.hypers), *bound, together=self.together, on_exception=on_exception)

    def values_in_python(self, on_exception: OnException | None = None) -> Target:
        """`in_python` without the derivatives."""
        logp = self.bind(self.used_functions[0], 0)
        value = (lambda v: logp(v)[0]) if self.together else logp
        return Callback(len(self.x0) + len(self.hypers), value, on_exception=on_exception)

    def bind(self, function: Callable[..., Any], order: int) -> Callable[[Array], Any]:
        """Make it a function of one vector. A gradient gets zeros for the Hypers, which differences later fill in."""
        args, size = self.current_args, len(self.x0)
        gives_both = self.together and order == 0
        call: Callable[..., Array] = calls.call_for_both if gives_both else partial(calls.call_user, order=order)
        if not self.hypers:
            return lambda v: call(function, v, args)

        def with_hypers(v: Array) -> Array:
            result = call(function, v[:size], arguments.filled(args, v[size:].tolist()))
            return np.append(result, np.zeros(len(v) - size)) if order or gives_both else result

        return with_hypers


def _first_reading_that_runs(
    by_order: dict[int, Any], together: bool, args: Any, x0: Array
) -> tuple[tuple[Any, ...], dict[Hyper, str], list[Array]]:
    """The model's copy of the args, their Hypers, and what the functions return at x0."""
    errors = []
    for reading in arguments.readings(args, by_order[0]):
        try:
            own_args, hypers = arguments.own_copy(reading)
            filled = arguments.filled(own_args, [hyper.middle for hyper in hypers])
            where = "".join(f" and {label} = {hyper.middle:g}" for hyper, label in hypers.items())
            results = []
            for order, function in by_order.items():
                results += calls.try_at_start(order, function, together and order == 0, x0, filled, where)
            return own_args, hypers, results
        except Exception as error:
            errors.append(error)
    raise errors[0]
