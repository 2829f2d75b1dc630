"""Refuses random numbers and clocks, which a record would freeze. A generator that the function has seeded is fine."""

import weakref
from typing import Any

from fastlap.custom.recording.tape import Tape, Unsupported, current
from fastlap.custom.recording.traced.dispatch import constant, name_of

_GENERATOR_MODULES = ("numpy.random", "random", "_random", "scipy.stats._qmc")
_CLOCK_MODULES = frozenset(["time", "secrets", "uuid"])
_CLOCK_FUNCTIONS = frozenset(["now", "today", "utcnow", "urandom", "getrandom"])
# The methods of SciPy's and pandas's objects that draw from NumPy's global generator unless they are given another.
_DRAWING_METHODS = frozenset(["rvs", "sample", "resample"])
_SEED_KEYWORDS = frozenset(["seed", "random_state", "rng", "entropy"])

# For each tape, the generators that its function has seeded, by their ids. NumPy's global one is entered as _GLOBAL.
_GLOBAL = "global"
_SEEDED: weakref.WeakKeyDictionary[Tape, dict[int, Any]] = weakref.WeakKeyDictionary()


def may_draw(function: Any) -> bool:
    """Whether a library's function or bound method may make, seed or use a random generator, or read a clock."""
    name, module = str(getattr(function, "__name__", None)), _module_of(function)
    return module in _CLOCK_MODULES or name in _CLOCK_FUNCTIONS | _DRAWING_METHODS or _of_generators(module)


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    return type(owner).__module__ if _is_generator(owner) else str(getattr(function, "__module__", None))


def _of_generators(module: str) -> bool:
    return any(module == name or module.startswith(f"{name}.") for name in _GENERATOR_MODULES)


def _is_generator(value: Any) -> bool:
    return _of_generators(type(value).__module__)


def check_repeatable(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise unless this call of a function that `may_draw` gives the same result every time."""
    name, module = str(getattr(function, "__name__", None)), _module_of(function)
    if module in _CLOCK_MODULES or name in _CLOCK_FUNCTIONS:
        raise Unsupported(f"it calls {name_of(function)}, whose result changes from call to call. Move that outside.")
    owner, seeded = getattr(function, "__self__", None), _SEEDED.setdefault(current(), {})
    seeds = [constant(value) for key, value in kwargs.items() if key in _SEED_KEYWORDS]
    if name in _DRAWING_METHODS and not _is_generator(owner):
        is_repeatable = any(map(_is_fixed, seeds)) if seeds else _GLOBAL in seeded.values()
    elif name == "seed" or isinstance(function, type) or name == "default_rng":
        seeds += map(constant, args[-1:])
        is_repeatable = any(map(_is_fixed, seeds))
        if name == "seed":
            seeded[id(owner)] = _GLOBAL if _is_numpys_global(function) else owner
    else:
        is_repeatable = id(owner) in seeded or (_is_numpys_global(function) and _GLOBAL in seeded.values())
    if not is_repeatable:
        raise Unsupported(
            f"it draws random numbers with {name_of(function)}, so it is not the same function at every call. Draw "
            "them once outside it, and pass them as data."
        )


def _is_numpys_global(function: Any) -> bool:
    import numpy.random  # NumPy loads it only on demand

    return getattr(numpy.random, function.__name__, None) == function


def _is_fixed(seed: Any) -> bool:
    return id(seed) in _SEEDED[current()] if _is_generator(seed) else seed is not None


def note_result(result: Any) -> None:
    """A generator that a repeatable call has made is seeded."""
    generator = getattr(result, "_real", None)
    if _is_generator(generator):
        _SEEDED[current()][id(generator)] = generator
