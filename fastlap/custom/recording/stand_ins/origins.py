"""Tells whose code a module is: Python's own, a library's with rules, or else the user's, wherever it is installed."""

import os
import sys

from fastlap.custom.recording.traced.libraries import LIBRARIES

# These modules of Python's only pass values on, so they can be handed variables.
TRANSPARENT = frozenset(
    [
        *("abc", "bisect", "builtins", "collections", "contextlib", "copy", "dataclasses", "enum", "functools"),
        *("heapq", "itertools", "numbers", "operator", "types", "typing"),
    ]
)
_PYTHONS_FOLDER = os.path.dirname(os.__file__)


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_pythons(module: str) -> bool:
    """Whether it is in the standard library, and not a file of the user's with the same name."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_PYTHONS_FOLDER) or not file.endswith(".py")


def is_transparent(module: str) -> bool:
    return package_of(module).lstrip("_") in TRANSPARENT and is_pythons(module)


def is_users(module: str) -> bool:
    return package_of(module) not in LIBRARIES and not is_pythons(module)
