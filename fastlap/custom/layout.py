"""A dict of named parameters as one vector of coordinates, and the user's functions as functions of that vector."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.custom.calls import detached
from fastlap.custom.constraints import Constraint, Unconstrained, constraint_of
from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.engine.model.parameters import Parameters, entry_names


class Layout(Parameters):
    """The parameters of a dict `x0`, one after another. `start` is x0 in the `coordinates`."""

    def __init__(self, x0: Mapping[Any, Any], bounds: Any) -> None:
        if not all(isinstance(name, str) and name and not {*name} & {*"[]"} for name in x0):
            raise ValueError(f"The keys of x0 must be names without square brackets, not {list(x0)}.")
        bounds = {} if bounds is None else bounds
        if not (isinstance(bounds, Mapping) and set(bounds) <= set(x0)):
            raise ValueError(f"bounds must be a dict whose keys are among those of x0, {list(x0)}, not {bounds!r}.")
        self._parts: list[Constraint] = []
        starts, lows, highs = [], [], []
        for name, given in x0.items():
            value, bound = _start_of(name, given), bounds.get(name)
            is_joint = isinstance(bound, str)
            part = constraint_of(str(bound), name, value.shape) if is_joint else Unconstrained(name, value.shape)
            low, high = (part.lows, np.inf) if is_joint else _ends(name, bound, value)
            self._parts.append(part)
            starts += np.ravel(part.free(value)).tolist()
            lows += np.broadcast_to(low, part.free_shape).ravel().tolist()
            highs += np.broadcast_to(high, part.free_shape).ravel().tolist()
        self.start = checks.start(starts)
        self.names = [name for part in self._parts for name in entry_names(part.name, part.shape)]
        self.coordinates = Coordinates.plain([name for part in self._parts for name in part.free_names])._replace(
            bounds=Bounds.keeping_digits(np.array(lows), np.array(highs), self.start)
        )
        self.is_plain = all(isinstance(part, Unconstrained) for part in self._parts)

    def unpacked(self, v: Any) -> tuple[dict[str, Any], Any]:
        """The dict at a vector of coordinates, and the log Jacobian there."""
        found = [part.constrained(free) for part, free in zip(self._parts, self._free(v), strict=True)]
        values = {part.name: value for part, (value, _) in zip(self._parts, found, strict=True)}
        return values, 0.0 if self.is_plain else sum(np.sum(terms) for _, terms in found)

    def packed_gradient(self, v: Array, gradient: Any) -> Array:
        """From the user's dict of gradients, that in the coordinates, with the log Jacobian's."""
        pieces = []
        for part, free in zip(self._parts, self._free(v), strict=True):
            own = detached(gradient.get(part.name)) if isinstance(gradient, Mapping) else None
            if own is None or np.shape(own) != part.shape:
                raise ValueError(
                    f"The gradient must be a dict like x0, with {part.name!r} of shape {part.shape}, not {gradient!r}."
                )
            pieces.append(np.ravel(part.pulled_back(free, np.asarray(own))))
        return np.concatenate(pieces)

    def at(self, points: Array) -> Array:
        values = (part.constrained(free)[0] for part, free in zip(self._parts, self._free(points), strict=True))
        return np.hstack([value.reshape(len(points), -1) for value in values])

    def coordinates_at(self, values: Array) -> Array:
        shaped = zip(self._parts, _split(values, [part.shape for part in self._parts]), strict=True)
        return np.hstack([part.free(value).reshape(len(values), -1) for part, value in shaped])

    def _free(self, v: Any) -> list[Any]:
        return _split(v, [part.free_shape for part in self._parts])


class ByName:
    """A `function` of the dict as one of the vector. It returns "value", "gradient" or "both"."""

    def __init__(self, function: Callable[..., Any], layout: Layout, returns: str) -> None:
        self.function, self.layout, self.returns = function, layout, returns
        self.__name__ = getattr(function, "__name__", "logp")

    @property
    def __signature__(self) -> inspect.Signature | None:
        """By which a list of `args` is read."""
        with contextlib.suppress(TypeError, ValueError):
            return inspect.signature(self.function)
        return None

    def __call__(self, v: Any, *args: Any) -> Any:
        values, log_jacobian = self.layout.unpacked(v.copy())
        result = self.function(values, *args)
        if self.returns == "gradient":
            return self.layout.packed_gradient(v, result)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            return self._plus(result, log_jacobian)
        value = self._plus(result[0], log_jacobian)
        needs_gradient = self.returns == "both" and np.isfinite(detached(value)).all()
        return value, self.layout.packed_gradient(v, result[1]) if needs_gradient else result[1]

    def _plus(self, value: Any, log_jacobian: Any) -> Any:
        return value if self.layout.is_plain or value is None else value + log_jacobian


def _split(v: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    """Along the last axis. A scalar of a single vector is a number, and not an array."""
    cuts = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [
        v[..., start:stop].reshape(*v.shape[:-1], *shape) if shape or v.ndim > 1 else v[start]
        for (start, stop), shape in zip(cuts, shapes, strict=True)
    ]


def _start_of(name: str, given: Any) -> Array:
    value = checks.numbers_in(f"x0[{name!r}]", detached(given)).astype(np.float64)
    if not (value.size and np.isfinite(value).all()):
        raise ValueError(f"x0[{name!r}] must have at least one number, and all must be finite, not {given!r}.")
    return value


def _ends(name: str, bound: Any, value: Array) -> tuple[Array, Array]:
    try:
        low, high = (None, None) if bound is None else bound
        pair = -np.inf if low is None else low, np.inf if high is None else high
        low, high = (np.broadcast_to(np.asarray(end, np.float64), value.shape) for end in pair)
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds[{name!r}] must be 'simplex', 'ordered', 'covariance' or a pair (low, high), of which each is "
            f"None, a number or an array of shape {value.shape}. It is {bound!r}."
        ) from None
    if not np.all((low < value) & (value < high)):
        raise ValueError(
            f"x0[{name!r}] is {value}, which is not strictly inside its bounds {bound!r}. Start within them."
        )
    return low, high
