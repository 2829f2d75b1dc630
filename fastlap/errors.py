"""The error for valid input that has no trustworthy answer, and how a user's exceptions are told from fastlap's."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastlap._util.types import Array


class InferenceError(RuntimeError):
    """The input was valid, but no answer could be trusted. The message says why, and what to change.

    Parameters
    ----------
    message : str
        The cause and a remedy.
    partial : object, optional
        What was computed, such as the `Draws` of chains that did not mix. It is kept as the attribute `partial`.
    """

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial


@np.errstate(all="ignore")  # a NaN is a rejected point, and no cause for a warning
def call_user(function: Callable[..., Any], v: Array, args: tuple[Any, ...], order: int) -> Array:
    """Call a user's log density or its derivative of this order. Whatever goes wrong in here is the user's error."""
    result = function(v, *args)
    if result is None:  # NumPy would take it for NaN
        raise TypeError(f"Your function returned None at {v}. For a density of zero, return -np.inf.")
    return np.asarray(result, dtype=np.float64).reshape((len(v),) * order)


class CatchUserError:
    """A `with` block that ends quietly at an exception from a user's function, and keeps it as `error`.

    It is for probes far from the posterior, where that function may well fail. The user's exceptions are those whose
    traceback passes through `call_user`, so they need no wrapping, and a bug in fastlap is never caught.
    """

    error: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: Any) -> bool:
        if isinstance(error, Exception) and any(frame.f_code is _CALL_USER for frame, _ in traceback.walk_tb(trace)):
            self.error = error
        return self.error is not None


_CALL_USER = inspect.unwrap(call_user).__code__
