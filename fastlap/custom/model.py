"""A model from the user's own log density."""

import math
from collections.abc import Callable, Sequence
from copy import copy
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
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.scaled_prior import plus_prior
from fastlap.errors import call_user
from fastlap.priors import Prior
from fastlap.priors.gaussian import GaussianForm
from fastlap.priors.hyper import Values

if TYPE_CHECKING:
    from fastlap.custom.bridge import Translation


class Custom(Model):
    """`logp(v, *args)` is the log posterior up to a constant, or the log-likelihood if a `prior` is given.

    `grad` and `hess` take the same arguments, and are checked here against differences. `bounds` has a (low, high) for
    each coordinate, with None for no bound; the Jacobian is added for you. All of these, and `x0`, are on your scale.
    Functions that Numba can compile run without the GIL. Any others run as they are, on one thread, as do those whose
    compiled form is found to differ from Python, around `x0` or around the posterior.
    An entry of `args` may be a `Hyper`; `logp` must then include every constant that depends on it.
    """

    opaque = far_modes = True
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
        super().__init__(_names(names, len(start)))
        self.bounds = self.bounds if bounds is None else _bounds(bounds, self.dim)
        self._start, self._x0 = self.bounds.unconstrain("x0", start), start.copy()
        self._own_bounds = self.bounds
        self._label = getattr(logp, "__name__", "logp")
        own_args, self._arg_hypers = arguments.own_copy(args if type(args) is tuple else (args,))
        self._given_args = Portable(own_args, f"the args of {self._label}")
        self._fixed: list[float] | None = None  # the values of the Hypers among them, after `at`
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
        args = self._args_at_start
        python = {order: partial(call_user, function, args=args, order=order) for order, function in given.items()}
        DerivativeCheck(self.names, self.bounds, self.rounding, dict(python)).run(self._start)
        self._append_hypers(self._arg_hypers, prior.hypers if prior else {})

    @property
    def compiled(self) -> bool:
        """Whether the functions run compiled, as their globals now stand. A fit may find cause to stop that."""
        return self._foreign()[1] is None

    def target(self, threads: int = 1) -> Target:
        if self.hypers:
            return self._over_hypers(threads)
        target = self._foreign()[0]
        return self.bounds.around(target if self._form is None else Penalised(target, self._form.compile()))

    def log_joint(self, threads: int = 1) -> Target:
        floors = np.array([0 if hyper.logged else hyper.high - hyper.low for hyper in self._arg_hypers], dtype=float)
        joint: Target = Extended(LastDifferenced(self._foreign()[0], floors), self.dim)
        if self.prior is not None and self._form is not None:
            names = self.names[: len(self._x0)]
            joint = plus_prior(joint, self.hypers, self.prior, self._form, lambda prior: prior.form(names))
        free = np.full(len(self.hypers), np.inf)
        return Bounds(np.append(self._own_bounds.lows, -free), np.append(self._own_bounds.highs, free)).around(joint)

    def start(self, threads: int = 1) -> Array:
        return self._start_over_hypers(threads) if self.hypers else self._start

    def _at(self, values: Values) -> Self:
        model = copy(self)
        Model.__init__(model, self.names[: len(self._x0)])
        model._fixed = [values[hyper] for hyper in self._arg_hypers]
        model.bounds, model._arg_hypers = self._own_bounds, {}
        model._set_prior(self.prior and self.prior.at(values))
        return model

    def prior_precision(self, point: Array) -> Array:
        if self._form is None:
            return np.zeros((self.dim, self.dim))
        x = self.bounds.constrain(point.copy())
        return self._form.compile().precision(x) * np.outer(self.bounds.slopes(x), self.bounds.slopes(x))

    def gaussian_prior(self) -> CompiledPrior | None:
        return self._form.compile() if isinstance(self._form, GaussianForm) and not len(self.bounds.bounded) else None

    def with_prior(self, prior: Prior) -> Self:
        model = copy(self)
        model._set_prior(prior)
        return model

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [self._start, np.zeros(self.dim)]

    @property
    def log_constant(self) -> float:
        return self._log_constant + self._hyperprior_constant

    def usable_threads(self, threads: int | None) -> int:
        count = super().usable_threads(threads)
        return count if self.compiled else 1

    def notes(self) -> list[str]:
        obstacle = self._foreign()[1]
        how = "Compiled by Numba." if obstacle is None else f"Not compiled, so run on one thread: {obstacle}"
        return [f"Prior: {self.prior or 'whatever logp includes'}", how]

    def verify_at(self, points: Array) -> bool:
        translation = self._translation()
        if isinstance(translation, str) or self._differences[translation.version] is not None:
            return True
        if (difference := self._difference(translation, points)) is not None:
            self._differences[translation.version] = difference
        return difference is None

    def _evaluate(self, v: ArrayLike, order: int) -> Any:
        """In Python, since a single value costs no more there than it would to verify."""
        model = copy(self)
        model._in_python = True
        return Model._evaluate(model, v, order)

    @property
    def _args_at_start(self) -> tuple[Any, ...]:
        return arguments.filled(self._args, [hyper.middle for hyper in self._arg_hypers])

    @property
    def _args(self) -> tuple[Any, ...]:
        args = self._given_args.get()
        return arguments.filled(args, self._fixed) if self._fixed else args

    def _set_prior(self, prior: Prior | None) -> None:
        self.prior, self._form, self.proper, self._log_constant = prior, None, True, 0.0
        if prior is not None:
            checks.instance("prior", prior, Prior, "fl.priors.Normal(2.5)")
            self._form = form = prior.form_above(self.names, self.bounds.lows)
            # Bounds cut the prior off, and what is left must integrate to one for the evidence to mean anything.
            log_mass = form.log_mass(self.bounds.lows, self.bounds.highs) if len(self.bounds.bounded) else 0.0
            self.proper = form.proper and log_mass is not None and math.isfinite(log_mass)
            self._log_constant = form.log_constant - (log_mass if self.proper and log_mass else 0)
            for hyper in prior.hypers if len(self.bounds.bounded) else ():
                if prior.at({hyper: 2.0}).form(self.names).log_mass(self.bounds.lows, self.bounds.highs) != log_mass:
                    raise ValueError(
                        f"The bounds cut off a part of prior={prior} that changes with its Hyper. Write that prior "
                        "into logp, with its normalising constant, and pass the Hyper in args."
                    )

    def _try_at_start(self, order: int, function: Any) -> None:
        name, shape = FUNCTION_NAMES[order], (self.dim,) * order
        if not callable(function):
            raise TypeError(f"{name} must be a function of (v, *args), not {function!r}.")
        with np.errstate(all="ignore"):
            returned = function(self._x0.copy(), *self._args_at_start)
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
            self.rounding = max(self.rounding, float(np.finfo(result.dtype).eps))

    def _bind(self, function: Callable[..., Any], order: int) -> Callable[[Array], Any]:
        """As a function of the coordinates followed by any Hypers in args, whose gradient is left to differences."""
        args, size = self._args, len(self._x0)
        if not self._arg_hypers:
            return lambda v: call_user(function, v, args, order)

        def with_hypers(v: Array) -> Array:
            result = call_user(function, v[:size], arguments.filled(args, v[size:].tolist()), order)
            return np.append(result, np.zeros(len(v) - size)) if order else result

        return with_hypers

    @property
    def _used_functions(self) -> list[Callable[..., Any]]:
        return self._functions.get()[: 2 if self._arg_hypers else 3]

    def _translation(self) -> "Translation | str":
        """The compiled functions, or what stopped Numba. A new version is first compared with Python around x0."""
        with exclusive():  # a child forked halfway through importing Numba could never finish doing so
            from fastlap.custom.bridge import NotCompiled, translate

        start = np.append(self._x0, [hyper.middle for hyper in self._arg_hypers])
        try:
            translation = translate(self._used_functions, self._bind, self._args, len(start), len(self._x0))
        except NotCompiled as obstacle:
            return str(obstacle)
        if translation.version not in self._differences:
            self._differences[translation.version] = self._difference(translation, start[None])
        return translation

    def _difference(self, translation: "Translation", points: Array) -> str | None:
        bounds = self._own_bounds.followed_by(list(self._arg_hypers))
        comparison = Comparison(translation.compiled, translation.python, bounds, self.rounding)
        return comparison.difference(points[:, : translation.compiled.dim])

    def _foreign(self) -> tuple[Target, str | None]:
        """The user's functions as a target, and why they are not compiled, if they are not."""
        translation = self._translation()
        if isinstance(translation, str):
            python = [self._bind(function, order) for order, function in enumerate(self._used_functions)]
            return Callback(len(self._x0) + len(self._arg_hypers), *python), translation
        difference = self._differences[translation.version]
        return translation.python if difference or self._in_python else translation.compiled, difference

    def __repr__(self) -> str:
        return f"Custom({self._label}, dim={self.dim})"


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
