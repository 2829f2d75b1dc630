"""Draws from a generator that the function has seeded, as a shift and a scale of standard draws."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap.custom.recording.traced import as_array, method_rule, raise_if


def _shape(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*[as_array(one).shape for one in parameters]) if size is None else size


def normal(generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return as_array(loc) + _checked(scale) * generator.standard_normal(_shape(size, loc, scale))


def lognormal(generator: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(normal(generator, mean, sigma, size))


def exponential(generator: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _checked(scale) * generator.standard_exponential(_shape(size, scale))


def uniform(generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = as_array(high) - as_array(low)
    width = _checked(width) if isinstance(generator, np.random.Generator) else width
    return as_array(low) + width * generator.random(_shape(size, low, high))


def _checked(scale: Any) -> Any:
    raise_if(np.any(as_array(scale) < 0), ValueError("scale < 0"))
    return as_array(scale)


_DRAWS: list[Callable[..., Any]] = [normal, lognormal, exponential, uniform]
for _draw in _DRAWS:
    for _kind in (np.random.Generator, np.random.RandomState):
        method_rule(_kind, _draw.__name__)(_draw)
