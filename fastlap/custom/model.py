"""A model from the user's own log density."""

import math
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.hyper import Extended, LastDifferenced
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util import checks
from fastlap._util.lock import exclusive
from fastlap._util.portable import Portable
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.custom import arguments
from fastlap.custom.comparison import FUNCTION_NAMES, Comparison
from fastlap.custom.derivatives import DerivativeCheck
from fastlap.engine.laplace.mode_search import HasOtherStarts
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.engine.model.protocols import HasSeparatePrior, RunsUserCode
from fastlap.engine.model.scaled_prior import plus_prior
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import named_hypers
from fastlap.errors import call_user
from fastlap.priors import Prior
from fastlap.priors.base import Form, Hyper, Values
from fastlap.priors.gaussian import GaussianForm

if TYPE_CHECKING:
    from fastlap.custom.bridge import Translation


class Custom(UserModel, HasSeparatePrior, HasOtherStarts, RunsUserCode):
    """`logp(v, *args)` is the log posterior up to a constant, or the log-likelihood if a `prior` is given.

    `grad` and `hess` take the same arguments, and are checked here against differences. `bounds` has a (low, high) for
    each coordinate, with None for no bound; the Jacobian is added for you. All of these, and `x0`, are on your scale.
    Functions that Numba can compile run without the GIL. Any others run as they are, on one thread, as do those whose
    compiled form is found to differ from Python, around `x0` or around the posterior.
    An entry of `args` may be a `Hyper`; `logp` must then include every constant that depends on it.
    """

    _in_python = False  # whether to pass over the compiled functions

    @serial_blas
    def __init__(
        self,
        logp: Callable[..., Any],
        x0: ArrayLike,
        *,
        grad: Callable[..., Any] | None = None,
        hess: Callable[..., Any] | None = None,
        args: Any = (),
        prior: Prior | None = None,
        bounds: Sequence[tuple[float | None, float | None] | None] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        start = checks.start(x0)
        self.coordinates, self.traits = Coordinates.plain(_names(names, len(start))), Traits()
        if bounds is not None:
            self.coordinates = self.coordinates._replace(bounds=_bounds(bounds, len(start)))
        self._start, self._x0 = self.coordinates.bounds.unconstrain("x0", start), start.copy()
        self._label = getattr(logp, "__name__", "logp")
        own_args, self._arg_hypers = arguments.own_copy(args if type(args) is tuple else (args,))
        self._given_args = Portable(own_args, f"the args of {self._label}")
        self._hyper_values = [hyper.middle for hyper in self._arg_hypers]  # of those among them, in the target
        # How each version of the compiled functions is known to differ from Python, if at all. Copies share it.
        self._differences: dict[int, str | None] = {}
        self._set_prior(prior)

        given: dict[int, Any] = {
            order: function for order, function in enumerate([logp, grad, hess]) if function is not None or not order
        }
        for order, function in given.items():
            self._try_at_start(order, function)
        # A Hessian is of no use without a gradient, but a wrong one is still worth knowing of.
        self._functions = Portable([logp] if grad is None else list(given.values()), f"your function {self._label}")
        args = self._args
        python = {order: partial(call_user, function, args=args, order=order) for order, function in given.items()}
        DerivativeCheck(self.coordinates.names, self.coordinates.bounds, self.traits.relative_error, dict(python)).run(
            self._start
        )

    @property
    def compiled(self) -> bool:
        """Whether the functions run compiled, as their globals now stand. A fit may find cause to stop that."""
        return self._foreign(self._arg_hypers)[1] is None

    def target(self, threads: int = 1) -> Target:
        target = self._foreign(free={})[0]
        return self.coordinates.bounds.around(target if self._form is None else Penalised(target, self._form.compile()))

    def log_joint(self, threads: int = 1) -> Target:
        floors = np.array([0 if hyper.logged else hyper.high - hyper.low for hyper in self._arg_hypers], dtype=float)
        joint: Target = Extended(LastDifferenced(self._foreign(self._arg_hypers)[0], floors), self.dim)
        if self.prior is not None:
            joint = plus_prior(joint, list(self.hypers), self._form_of(self.prior))
        bounds, unbounded = self.coordinates.bounds, np.full(len(self.hypers), np.inf)
        return Bounds(np.append(bounds.lows, -unbounded), np.append(bounds.highs, unbounded)).around(joint)

    @property
    def log_joint_constant(self) -> float:
        return 0.0 if self.prior is None else self._form_of(self.prior).log_constant - self._log_prior_mass

    def start(self, threads: int = 1) -> Array:
        return self._start

    def given(self, values: Values) -> Self:
        model = copy(self)
        if self._arg_hypers:
            model._hyper_values, model._arg_hypers = [values[hyper] for hyper in self._arg_hypers], {}
        model._set_prior(self.prior and self.prior.at(values))
        return model

    def prior_precision(self, point: Array) -> Array:
        if self._form is None:
            return np.zeros((len(point), len(point)))
        x = self.coordinates.bounds.constrain(point.copy())
        return self._form.compile().precision(x) * np.outer(
            self.coordinates.bounds.slopes(x), self.coordinates.bounds.slopes(x)
        )

    def gaussian_prior(self) -> CompiledPrior | None:
        return (
            self._form.compile()
            if isinstance(self._form, GaussianForm) and not len(self.coordinates.bounds.bounded)
            else None
        )

    def with_prior(self, prior: Prior) -> Self:
        model = copy(self)
        model._set_prior(prior)
        return model

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [self._start, np.zeros(self.coordinates.dim)]

    @property
    def log_constant(self) -> float:
        return 0.0 if self._form is None else self._form.log_constant - self._log_prior_mass

    def notes(self) -> list[str]:
        obstacle = self._foreign(self._arg_hypers)[1]
        how = "Compiled by Numba." if obstacle is None else f"Not compiled, so run on one thread: {obstacle}"
        return [f"Prior: {self.prior or 'whatever logp includes'}", how]

    def verify_at(self, points: Array) -> bool:
        translation = self._translation(self._arg_hypers)
        if isinstance(translation, str) or self._differences[translation.version] is not None:
            return True
        if (difference := self._difference(translation, self._arg_hypers, points)) is not None:
            self._differences[translation.version] = difference
        return difference is None

    def _evaluate(self, v: ArrayLike, order: int) -> Any:
        """In Python, since a single value costs no more there than it would to verify."""
        model = copy(self)
        model._in_python = True
        return UserModel._evaluate(model, v, order)

    @property
    def _args(self) -> tuple[Any, ...]:
        return arguments.filled(self._given_args.get(), self._hyper_values)

    def _form_of(self, prior: Prior) -> Form:
        return prior.form_above(self.coordinates.names, self.coordinates.bounds.lows)

    def _set_prior(self, prior: Prior | None) -> None:
        self.prior, self._form, self._log_prior_mass, proper = prior, None, 0.0, True
        if prior is not None:
            checks.instance("prior", prior, Prior, "fl.priors.Normal(2.5)")
            bounds = self.coordinates.bounds
            _require_mass_free_of_hypers(prior, self._form_of(prior), bounds)
            self._form = self._form_of(prior.at_middle())
            # Bounds cut the prior off, and what is left must integrate to one for the evidence to mean anything.
            log_mass = self._form.log_mass(bounds.lows, bounds.highs) if len(bounds.bounded) else 0.0
            proper = self._form.proper and log_mass is not None and math.isfinite(log_mass)
            self._log_prior_mass = log_mass if proper and log_mass else 0.0
        self.traits = replace(self.traits, proper=proper)
        self.hypers = named_hypers(self._arg_hypers, prior.hypers if prior else {})

    def _try_at_start(self, order: int, function: Any) -> None:
        name, shape = FUNCTION_NAMES[order], (self.coordinates.dim,) * order
        if not callable(function):
            raise TypeError(f"{name} must be a function of (v, *args), not {function!r}.")
        with np.errstate(all="ignore"):
            returned = function(self._x0.copy(), *self._args)
        result = checks.numbers_in(f"What {name} returned", returned)
        if result.size != math.prod(shape):
            wanted = "one number; sum over the data" if order == 0 else f"an array of shape {shape}"
            raise ValueError(f"{name} returned shape {result.shape} at x0, but must return {wanted}.")
        if not np.isfinite(result).all():
            where = "".join(f" and {label} = {hyper.middle:g}" for hyper, label in self._arg_hypers.items())
            raise ValueError(
                f"{name} is not finite at x0 = {self._x0}{where}: it gave {result}. Start where the density is positive"
                f"{', and narrow each range to where it is' * bool(where)}."
            )
        if result.dtype.kind == "f":
            relative_error = max(self.traits.relative_error, float(np.finfo(result.dtype).eps))
            self.traits = replace(self.traits, relative_error=relative_error)

    def _bind(self, function: Callable[..., Any], order: int, free: Collection[Hyper]) -> Callable[[Array], Any]:
        """As a function of the coordinates followed by the `free` Hypers, whose gradient is left to differences."""
        args, size = self._args_with(free), len(self._x0)
        if not free:
            return lambda v: call_user(function, v, args, order)

        def with_hypers(v: Array) -> Array:
            result = call_user(function, v[:size], arguments.filled(args, v[size:].tolist()), order)
            return np.append(result, np.zeros(len(v) - size)) if order else result

        return with_hypers

    def _args_with(self, free: Collection[Hyper]) -> tuple[Any, ...]:
        """`free` is all the Hypers among the args, which then keep their slots, or none of them."""
        return self._given_args.get() if free else self._args

    def _used_functions(self, free: Collection[Hyper]) -> list[Callable[..., Any]]:
        return self._functions.get()[: 2 if free else 3]

    def _translation(self, free: Collection[Hyper]) -> "Translation | str":
        """The compiled functions, or what stopped Numba. A new version is first compared with Python around x0."""
        with exclusive():  # a child forked halfway through importing Numba could never finish doing so
            from fastlap.custom.bridge import NotCompiled, translate

        start, bind = np.append(self._x0, [hyper.middle for hyper in free]), partial(self._bind, free=free)
        try:
            translation = translate(self._used_functions(free), bind, self._args_with(free), len(start), len(self._x0))
        except NotCompiled as obstacle:
            return str(obstacle)
        if translation.version not in self._differences:
            self._differences[translation.version] = self._difference(translation, free, start[None])
        return translation

    def _difference(self, translation: "Translation", free: Collection[Hyper], points: Array) -> str | None:
        bounds = self.coordinates.bounds.followed_by(list(free))
        comparison = Comparison(translation.compiled, translation.python, bounds, self.traits.relative_error)
        return comparison.difference(points[:, : translation.compiled.dim])

    def _foreign(self, free: Collection[Hyper]) -> tuple[Target, str | None]:
        """The user's functions as a target, and why they are not compiled, if they are not."""
        translation = self._translation(free)
        if isinstance(translation, str):
            python = [self._bind(function, order, free) for order, function in enumerate(self._used_functions(free))]
            return Callback(len(self._x0) + len(free), *python), translation
        difference = self._differences[translation.version]
        return translation.python if difference or self._in_python else translation.compiled, difference

    def __repr__(self) -> str:
        return f"Custom({self._label}, dim={self.dim})"


def _require_mass_free_of_hypers(prior: Prior, form: Form, bounds: Bounds) -> None:
    """A bound at a normal prior's mean cuts off half of it at any scale. Any other cuts off a share that varies."""
    cuts = (np.isfinite(bounds.lows) & (bounds.lows != form.mean)) | (
        np.isfinite(bounds.highs) & (bounds.highs != form.mean)
    )
    if isinstance(form, GaussianForm) and any((scaling.scales & cuts).any() for scaling in form.scalings):
        raise ValueError(
            f"The bounds cut off a part of prior={prior} that changes with its Hyper. Write that prior "
            "into logp, with its normalising constant, and pass the Hyper in args."
        )


def _names(names: Sequence[str] | None, dim: int) -> list[str]:
    if names is None:
        return [f"v[{i}]" for i in range(dim)]
    labels = [names] if isinstance(names, str) else list(map(str, names))
    if len(labels) != dim or len(set(labels)) != dim:
        raise ValueError(f"names must have a different name for each of the {dim} coordinates, not {labels}.")
    return labels


def _bounds(bounds: Any, dim: int) -> Bounds:
    pairs = list(bounds) if np.iterable(bounds) else []
    if dim == 1 and len(pairs) == 2 and not any(map(np.iterable, pairs)):
        pairs = [pairs]
    if len(pairs) != dim:
        raise ValueError(f"bounds must have a (low, high) for each of the {dim} coordinates, not {bounds!r}.")
    lows, highs = np.array([checks.bounds((None, None) if pair is None else pair, finite=False) for pair in pairs]).T
    return Bounds(lows.copy(), highs.copy())
