"""A copy of a user's function, and of all that it reaches, in which libraries and data are recorded too.

Nothing in the process is patched, and nothing of the user's is written to. Globals and attributes are copied only when
the function first reads them.

From the top down:

- `copies`: the stand-in for each kind of value.
- `classes`: copies of the user's classes and their instances.
- `functions`: copies of the user's functions and modules.
- `rewriting`, `forks`: new code for a branch that is taken for each observation, and what that code calls.
- `data`: the user's arrays.
- `builtins`: the built-in functions that must know about variables.
- `origins`: tells the user's code from the libraries'.
"""

from fastlap.custom.recording.stand_ins.copies import StandIns, call_copy

__all__ = ["StandIns", "call_copy"]
