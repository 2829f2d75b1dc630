"""A Stan program, by way of BridgeStan's C interface."""

import ctypes
from typing import Any

import numpy as np

from fastlap._core.targets.foreign import constrained_by_stan
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.engine.model.contract import Traits
from fastlap.foreign.model import Foreign, Program, Threaded


def from_stan(model: Any) -> Foreign:
    """Take a Stan program as a model for `fit`, `laplace` and `sample`.

    Stan's own compiled gradient is called, with no Python in the loop. A rejection is a density of zero. Stan drops
    constants, so there is no `log_evidence`.

    Parameters
    ----------
    model : bridgestan.StanModel
        With its data, as from ``stanli.bridgestan_model(stan_code=code, data=data)``. One that was built without
        STAN_THREADS runs on one thread.

    Returns
    -------
    model
        Its `names` are the declared parameters in the order of `param_names()`, written as in "b[1]" and "S[2,1]".
        Results are on their scale, but for `laplace`, which is on Stan's unconstrained one.

    See Also
    --------
    from_pymc : The same for PyMC.
    """
    if not all(hasattr(model, name) for name in ("stanlib", "param_unc_names", "model_info")):
        raise TypeError(
            f"model must be a bridgestan.StanModel, not a {type(model).__name__}. Make one with "
            "stanli.bridgestan_model(stan_code=code, data=data)."
        )
    return Foreign(Stan(model))


class Stan(Program):
    library = "Stan"

    def __init__(self, model: Any) -> None:
        self._model, self.axes = Portable(model, "your Stan model"), {}
        self.names = list(map(_as_declared, model.param_names())) if model.param_num() else []
        self.free_names = [f"free {_as_declared(name)}" for name in model.param_unc_names()] if self.names else []
        self.start = np.zeros(len(self.free_names))
        self.traits = Traits(one_thread="STAN_THREADS=true" not in model.model_info())

    def target(self) -> Threaded:
        model = self._model.get()
        value, gradient = (_address(model, name) for name in ("bs_log_density", "bs_log_density_gradient"))
        return Threaded(len(self.start), value, gradient, model.model, model, self.traits.one_thread)

    def at(self, points: Array) -> Array:
        model = self._model.get()
        address = _address(model, "bs_param_constrain")
        return constrained_by_stan(address, model.model, np.ascontiguousarray(points), len(self.names))

    def coordinates_at(self, values: Array) -> Array:
        try:
            return np.array([self._model.get().param_unconstrain(np.array(row)) for row in values])
        except RuntimeError as error:
            raise ValueError(f"init breaks a constraint of the Stan program: {error}") from None

    def fault_at(self, point: Array) -> str:
        try:
            self._model.get().log_density_gradient(point)
        except RuntimeError as error:
            return f"Stan says: {error}"
        return "Check the data, and declare the bounds of each parameter."


def _address(model: Any, function: str) -> int:
    return ctypes.cast(getattr(model.stanlib, function), ctypes.c_void_p).value or 0


def _as_declared(name: str) -> str:
    """BridgeStan writes S.2.1 for S[2,1]. The part of a tuple or of a complex number keeps its dots."""
    stem, *indices = name.split(".")
    return f"{stem}[{','.join(indices)}]" if indices and all(map(str.isdigit, indices)) else name
