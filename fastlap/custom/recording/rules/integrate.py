"""The functions of scipy.integrate.

The solvers' rules are imported when they are first used. That takes as long as a small fit, and scipy.stats imports
this library for everyone.
"""

import importlib
from typing import Any

from scipy import integrate

from fastlap.custom.recording.traced import rule


def _register_solver(module: str, name: str) -> None:
    @rule(getattr(integrate, name), always=True)
    def solver(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(f"{__package__}.solvers.{module}"), name)(*args, **kwargs)


_register_solver("odes", "odeint")
_register_solver("odes", "solve_ivp")
_register_solver("quadrature", "quad")
