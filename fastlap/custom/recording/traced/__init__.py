"""What a function is given while it is recorded, and how its calls of libraries reach their rules.

From the top down:

- `containers`: the base for a library's own kinds of array, such as a pandas Series.
- `libraries`: the stand-in for a module, class, function or object of a library.
- `chance`: refuses random numbers and clocks.
- `arrays`: the recording arrays and numbers.
- `methods`: the operators and methods that those share.
- `dispatch`: the tables of rules, and the choice between a rule and the library itself.
"""

from fastlap.custom.recording.traced.arrays import (
    TracedArray,
    TracedScalar,
    array_or_number,
    as_array,
    cells_of,
    concrete,
    elementwise,
    from_cells,
    is_boolean,
    raise_if,
    record,
)
from fastlap.custom.recording.traced.dispatch import (
    ALWAYS,
    DEFERRED,
    METHOD_RULES,
    RULES,
    StandIn,
    call,
    call_method,
    constant,
    example_of,
    method_rule,
    rule,
    varies,
    wrapped,
)
from fastlap.custom.recording.traced.libraries import LibraryObject, of_library
from fastlap.custom.recording.traced.methods import Traced

__all__ = [
    "ALWAYS",
    "DEFERRED",
    "METHOD_RULES",
    "RULES",
    "LibraryObject",
    "StandIn",
    "Traced",
    "TracedArray",
    "TracedScalar",
    "array_or_number",
    "as_array",
    "call",
    "call_method",
    "cells_of",
    "concrete",
    "constant",
    "elementwise",
    "example_of",
    "from_cells",
    "is_boolean",
    "method_rule",
    "of_library",
    "raise_if",
    "record",
    "rule",
    "varies",
    "wrapped",
]
