"""A model from the user's own log density."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.hyper import Extended, LastDifferenced
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.custom.bounded_prior import BoundedPrior
from fastlap.custom.calls import detached
from fastlap.custom.comparison import tolerance
from fastlap.custom.exceptions import Reach
from fastlap.custom.functions import UserFunctions
from fastlap.custom.layout import ByName, Layout
from fastlap.custom.recording.record import NotRecordable
from fastlap.custom.routes import InPython, Recorded, Route, Runner, Smoothed, fastest_first
from fastlap.engine.laplace.mode_search import HasOtherStarts
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.engine.model.protocols import HasSeparatePrior, RunsUserCode
from fastlap.engine.model.scaled_prior import plus_prior
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import joint_posterior, named_hypers
from fastlap.priors import Prior
from fastlap.priors.base import Values
from fastlap.priors.gaussian_form import GaussianForm


class Custom(UserModel, HasSeparatePrior, HasOtherStarts, RunsUserCode):
    """A posterior given by your own log density.

    The function is run once on recording arrays, and the record is replayed in compiled code, with its exact gradient.
    What cannot be recorded is compiled by Numba, or failing that runs as it is, on one thread. Compiled code is held to
    your function at the posterior's draws, and is not used if it differs.

    Parameters
    ----------
    logp : callable
        ``logp(v, *args)`` is the log posterior up to a constant, or the log-likelihood if a `prior` is given. It may
        return ``-np.inf`` where the density is zero.
    x0 : array_like of shape (dim,), or dict
        A point at which the density is positive. The search for the mode starts there. If it is a dict of numbers and
        arrays by name, then v is such a dict too, and so is a gradient.
    grad : callable or True, optional
        The gradient of `logp`, with the same arguments. True means that `logp` returns the pair (value, gradient), as
        ``jax.value_and_grad`` does. It is checked here against differences.
    hess : callable, optional
        The Hessian of `logp`, with the same arguments. It is checked too.
    args : tuple or list
        Further arguments, of which the model keeps a copy. A list is unpacked, unless `logp` runs with it as one
        argument. An entry may be a `Hyper`; `logp` must then include every constant that depends on it.
    prior : Prior, optional
        One of `fl.priors`, on v. It is cut off at the bounds.
    bounds : sequence of (low, high), or dict, optional
        A pair for each coordinate, with None for no bound. The Jacobian is added for you: the functions, `x0` and the
        results are all on your scale. With a dict `x0` it is a dict of some of its names. Each has a pair, or one of
        "simplex", "ordered" and "covariance".
    names : sequence of str, optional
        A name for each coordinate. The default is ``v[0]``, ``v[1]`` and so on.

    Examples
    --------
    The chance of success after 7 successes and 3 failures, whose posterior is Beta(8, 4):

    >>> def logp(v, successes, failures):
    ...     return successes * np.log(v[0]) + failures * np.log1p(-v[0])
    >>> model = fl.Custom(logp, [0.5], args=(7, 3), bounds=[(0, 1)], names=["chance"])
    >>> print(fl.fit(model, rng=0).mean.round(1))
    [0.7]
    """

    @serial_blas
    def __init__(
        self,
        logp: Callable[..., Any],
        x0: ArrayLike | Mapping[str, ArrayLike],
        *,
        grad: Callable[..., Any] | bool | None = None,
        hess: Callable[..., Any] | None = None,
        args: Any = (),
        prior: Prior | None = None,
        bounds: Sequence[tuple[float | None, float | None] | None] | Mapping[str, Any] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if isinstance(x0, Mapping):
            layout = Layout(x0, bounds)
            _require_none(layout, names=names, hess=hess, prior=None if layout.is_plain else prior)
            start, coordinates, self.parameters = layout.start, layout.coordinates, None if layout.is_plain else layout
            logp = ByName(logp, layout, "both" if grad is True else "value") if callable(logp) else logp
            grad = ByName(grad, layout, "gradient") if callable(grad) else grad
        else:
            start = checks.start(detached(x0))
            coordinates = Coordinates.plain(_names(names, len(start)))
            if bounds is not None:
                coordinates = coordinates._replace(bounds=_bounds(bounds, start))
        if prior is not None:
            checks.instance("prior", prior, Prior, "fl.priors.Normal(2.5)")
        self._assemble(UserFunctions.checked(logp, grad, hess, args, start, coordinates), coordinates, prior)

    def _assemble(self, functions: UserFunctions, coordinates: Coordinates, prior: Prior | None) -> None:
        self._functions, self.coordinates, self.prior = functions, coordinates, prior
        self._runner: Runner | None = None  # only the copy that serves a public call has one
        self._original: Self | None = None
        self._prior = None if prior is None else BoundedPrior(prior, coordinates)
        self.hypers = named_hypers(functions.hypers, prior.hypers if prior else {})
        self.traits = Traits(proper=self._prior is None or self._prior.proper, relative_error=functions.relative_error)

    def _from_parts(self, functions: UserFunctions, prior: Prior | None) -> Self:
        """Another model on the same coordinates. It skips the checks, which these functions have passed."""
        model = type(self).__new__(type(self))
        model._assemble(functions, self.coordinates, prior)
        model.parameters = self.parameters
        model._runner, model.traits = self._runner, replace(model.traits, nanoseconds=self.traits.nanoseconds)
        return model

    def _run_by(self, routes: list[type[Route]], tolerant: bool = False) -> Self:
        model = copy.copy(self)
        model._runner, model._original = Runner(self._functions, routes, tolerant), self
        model._update_traits()
        return model

    def _update_traits(self) -> None:
        self.traits = replace(self.traits, nanoseconds=self._runner.nanoseconds if self._runner else 0.0)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy is never prepared."""
        return vars(self) | {"_runner": None, "_original": None, "traits": replace(self.traits, nanoseconds=0.0)}

    def prepared(self) -> Self:
        return self if self._runner else self._run_by(fastest_first(self._functions), tolerant=True)

    def smoothed(self) -> Self:
        if not (self._runner and self._runner.nanoseconds and self._runner.route.is_rough):
            return self
        guide = self.unprepared()._run_by([Smoothed, InPython], tolerant=True)
        return guide if guide.traits.nanoseconds else self

    def unprepared(self) -> Self:
        return self._original or (copy.copy(self) if self._runner else self)

    def _current_runner(self) -> Runner:
        """Outside a public call nothing is kept, since the function's globals may change at any time."""
        return self._runner or Runner(self._functions, fastest_first(self._functions), tolerant=False)

    @property
    def compiled(self) -> bool:
        """Whether the functions run compiled, as their globals now stand. A fit may find cause to stop that."""
        return self._current_runner().obstacle is None

    @property
    def obstacle(self) -> str | None:
        obstacle = self._current_runner().obstacle
        if obstacle is None:
            return None
        text = f"{self._functions.name} runs in Python, on one thread, which is slow. {obstacle}"
        if len(self._functions.used_functions) == 1:
            text += f" As it is, each gradient takes {2 * self.dim} calls or more, which passing grad would spare."
        return text

    def verify_at(self, points: Array) -> bool:
        agrees = self._current_runner().verify_at(points)
        if not agrees:
            self._update_traits()
        return agrees

    def recovers_from(self, error: Exception) -> bool:
        recovers = self._current_runner().recovers_from(error)
        if recovers:
            self._update_traits()
        return recovers

    def judge_exceptions(self, points: Array, refusal: Exception | None = None) -> None:
        log = self._current_runner().route.exceptions
        if not log.kinds:
            return
        posterior = joint_posterior(self._run_by([InPython]))
        bounds = posterior.coordinates.bounds
        draws = points if len(points) else bounds.constrain(posterior.start()[None])
        Reach(posterior.target(), bounds, draws).raise_any_within(log)
        if refusal is not None:
            refusal.add_note(log.first_in_full())

    def expect_posterior_at(self, draws: Callable[[], Array]) -> None:
        route = self._current_runner().route
        if route.exceptions.kinds:
            self.judge_exceptions(draws())
        if isinstance(route, InPython):  # on several threads, the outcome would depend on which exception came first
            route.exceptions.judge_from_now_on(lambda: self.judge_exceptions(draws()))

    def allow_for_noise(self, relative_error: float) -> None:
        if self._runner and relative_error > self.traits.relative_error:
            self.traits = replace(self.traits, relative_error=relative_error)

    def require_value(self, point: Array, value: float) -> None:
        limit = tolerance(value, self.traits.relative_error)
        now = self._run_by([InPython]).target()(point, 0)[0]
        if abs(now - value) <= limit:
            return
        # A record's own ODE solver may differ from Python's by more, so the fit's route has the last word.
        model = self.prepared()
        if not any(abs(one.target()(point, 0)[0] - value) <= limit for one in (model, model.smoothed())):
            raise ValueError(
                f"{self._functions.name} has changed since this result was fitted: the log posterior at the mode was "
                f"{value + self.log_constant:.8g}, and is now {now + self.log_constant:.8g}. Fit the model again, or "
                "pass its data in args, which are copied."
            )

    def target(self, threads: int = 1) -> Target:
        target = self._current_runner().target(self._functions.at_middle(), threads)
        if self._prior:
            target = Penalised(target, self._prior.form.compile())
        return self.coordinates.bounds.around(target)

    def start(self, threads: int = 1) -> Array:
        return self.coordinates.bounds.unconstrain("x0", self._functions.x0)

    def other_starts(self, threads: int = 1) -> list[Array]:
        return [self.start(), np.zeros(self.coordinates.dim)]

    @property
    def log_constant(self) -> float:
        return self._prior.form.log_constant - self._prior.log_mass if self._prior else 0.0

    def notes(self) -> list[str]:
        return [*super().notes(), *self._current_runner().notes()]

    def given(self, values: Values) -> Self:
        return self._from_parts(self._functions.given(values), self.prior.at(values) if self.prior else None)

    def log_joint(self, threads: int = 1) -> Target:
        runner = self._current_runner()
        joint = runner.target(self._functions, threads)
        if not runner.route.is_exact_in_hypers:
            # A difference in h is relative to h, and so needs a floor where h may be zero.
            floors = [0.0 if hyper.logged else hyper.high - hyper.low for hyper in self._functions.hypers]
            joint = LastDifferenced(joint, np.array(floors))
        if joint.dim < self.dim:
            joint = Extended(joint, self.dim)
        if self._prior:
            joint = plus_prior(joint, list(self.hypers), self._prior.joint_form)
        bounds, unbounded = self.coordinates.bounds, np.full(len(self.hypers), np.inf)
        return bounds.extended(-unbounded, unbounded).around(joint)

    @property
    def log_joint_constant(self) -> float:
        return self._prior.joint_form.log_constant - self._prior.log_mass if self._prior else 0.0

    def prior_precision(self, point: Array) -> Array:
        if self._prior is None:
            return np.zeros((len(point), len(point)))
        x = self.coordinates.bounds.constrain(point.copy())
        slopes = self.coordinates.bounds.slopes(x)
        return self._prior.form.compile().precision(x) * np.outer(slopes, slopes)

    def gaussian_prior(self) -> CompiledPrior | None:
        if self._prior is None or len(self.coordinates.bounds.bounded):
            return None
        return self._prior.form.compile() if isinstance(self._prior.form, GaussianForm) else None

    def with_prior(self, prior: Prior) -> Self:
        return self._from_parts(self._functions, prior)

    def _evaluate(self, v: ArrayLike, order: int) -> Any:
        """A record gives exact derivatives that the user has not. Anything else is quickest in Python."""
        functions = self._functions
        if order >= len(functions.used_functions) or (order and functions.hypers):
            model = self._run_by([Recorded, InPython])
            try:
                derivative = UserModel._evaluate(model, v, order)
            except NotRecordable:
                pass
            else:
                bounds = joint_posterior(self).coordinates.bounds
                if model.verify_at(bounds.constrain(np.array(v, dtype=float).reshape(1, -1))):
                    return derivative
        return UserModel._evaluate(self._run_by([InPython]), v, order)

    def __repr__(self) -> str:
        return f"Custom({self._functions.name}, dim={self.dim})"


def _require_none(layout: Layout, **options: Any) -> None:
    remedies = {
        "names": f"Its keys name the parameters, as in {layout.names[-1]}, so leave names out.",
        "hess": "Leave it out, and it is found from the gradient.",
        "prior": "A simplex, ordered or covariance parameter needs its prior written in logp.",
    }
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}={value!r} cannot be given with this dict x0. {remedies[name]}")


def _names(names: Sequence[str] | None, dim: int) -> list[str]:
    if names is None:
        return [f"v[{i}]" for i in range(dim)]
    labels = [names] if isinstance(names, str) else list(map(str, names))
    if len(labels) != dim or len(set(labels)) != dim:
        raise ValueError(f"names must have a different name for each of the {dim} coordinates, not {labels}.")
    return labels


def _bounds(bounds: Any, start: Array) -> Bounds:
    if isinstance(bounds, Mapping | str):
        raise ValueError(f"bounds={bounds!r} needs named parameters. Make x0 and bounds dicts with the same keys.")
    dim, pairs = len(start), list(bounds) if np.iterable(bounds) else []
    if dim == 1 and len(pairs) == 2 and not any(map(np.iterable, pairs)):
        pairs = [pairs]
    if len(pairs) != dim:
        raise ValueError(f"bounds must have a (low, high) for each of the {dim} coordinates, not {bounds!r}.")
    lows, highs = np.array([checks.bounds((None, None) if pair is None else pair, finite=False) for pair in pairs]).T
    return Bounds.keeping_digits(lows.copy(), highs.copy(), start)
