"""A PyMC model, whose log density and gradient PyTensor compiles with Numba."""

import math
import warnings
from typing import Any

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.parameters import entry_names
from fastlap.foreign.model import Foreign, Program, Threaded


def from_pymc(model: Any) -> Foreign:
    """Take a PyMC model as one for `fit`, `laplace` and `sample`.

    Its gradient is compiled here, which takes some seconds, and then runs with no Python in the loop. It keeps the data
    as they are now, whatever `pm.set_data` does later.

    Parameters
    ----------
    model : pymc.Model
        All its free variables must be continuous.

    Returns
    -------
    model
        Its `names` are the entries of the free variables, such as "theta[0]". Results are on their scale, but for
        `laplace`, which is on PyMC's transformed one. `to_arviz` has the model's dims and coords.

    See Also
    --------
    from_stan : The same for Stan.
    """
    if not hasattr(model, "free_RVs"):
        raise TypeError(
            f"model must be a pymc.Model, as from `with pm.Model() as model`, not a {type(model).__name__}."
        )
    if discrete := [model.values_to_rvs[value].name for value in model.discrete_value_vars]:
        raise ValueError(
            f"model has the discrete parameter {discrete[0]}, which has no gradient. Sum it out, as pm.Mixture and "
            "pymc_extras.marginalize do. Missing values of a discrete outcome count too, so drop those rows."
        )
    if not model.free_RVs:
        raise ValueError("model has no free variable, so it has no posterior. Give at least one a prior.")
    return Foreign(PyMC(model))


class PyMC(Program):
    """Its graphs are functions of one vector, which holds the transformed variables one after another."""

    library = "PyMC"

    def __init__(self, model: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        variables, point = model.free_RVs, model.initial_point(0)
        values = [model.rvs_to_values[variable] for variable in variables]
        starts: list[Array] = [np.asarray(point[value.name], np.float64) for value in values]
        self.start = np.concatenate([start.ravel() for start in starts])
        self.free_names = [name for v, at in zip(values, starts, strict=True) for name in entry_names(v.name, at.shape)]

        vector = pt.tensor("vector", dtype="float64", shape=self.start.shape)
        pieces = dict(zip(values, _split(vector, starts, values), strict=True))
        log_density, *constrained = _frozen([model.logp(), *model.replace_rvs_by_values(variables)], pieces)
        self._graphs = Portable((vector, log_density, constrained), "your PyMC model")
        self._source = Portable(model, "your PyMC model")

        self._shapes = [one.shape[1:] for one in self._constrain(self.start[None])]
        self.names = [
            name for v, shape in zip(variables, self._shapes, strict=True) for name in entry_names(v.name, shape)
        ]
        self.axes = {v.name: _axes(model, v.name, shape) for v, shape in zip(variables, self._shapes, strict=True)}
        self.traits = Traits(proper=not any(isinstance(v.owner.op, pm.Flat | pm.HalfFlat) for v in variables))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_compiled", "_constrain")}

    def target(self) -> Threaded:
        return Threaded(len(self.start), self._compiled[0].address, self._compiled[1].address, 0, self._compiled, False)

    def at(self, points: Array) -> Array:
        return np.hstack([one.reshape(len(points), -1) for one in self._constrain(points)], dtype=np.float64)

    def coordinates_at(self, values: Array) -> Array:
        import pytensor

        model, transformed = self._source.get(), []
        for variable in model.free_RVs:
            transform = model.rvs_to_transforms[variable]
            transformed.append(transform.forward(variable, *variable.owner.inputs) if transform else variable)
        function = pytensor.function(model.free_RVs, transformed, mode="FAST_COMPILE", allow_input_downcast=True)
        cuts = np.cumsum([math.prod(shape) for shape in self._shapes])[:-1]
        rows = [function(*map(np.reshape, np.split(row, cuts), self._shapes)) for row in values]
        return np.array([np.concatenate([np.ravel(one) for one in row]) for row in rows])

    def fault_at(self, point: Array) -> str:
        return "PyMC's model.debug() names the variable that is at fault."

    @cached_property
    def _constrain(self) -> Any:
        """Takes rows of coordinates to a stack of each variable. It is a few steps on arrays, so it is not compiled."""
        import pytensor
        import pytensor.tensor as pt

        vector, _, constrained = self._graphs.get()
        rows = pt.tensor("rows", dtype="float64", shape=(None, len(self.start)))
        stacks = pytensor.graph.vectorize_graph(constrained, {vector: rows})
        return pytensor.function([rows], stacks, mode="FAST_COMPILE")

    @cached_property
    def _compiled(self) -> Any:
        """C functions with the signatures of BridgeStan's value and of its gradient."""
        import numba
        import pytensor
        from numba import types
        from pymc.pytensorf import compile, rewrite_pregrad

        vector, log_density, _ = self._graphs.get()
        log_density = rewrite_pregrad(log_density).astype("float64")
        gradient = pytensor.grad(log_density, vector, disconnected_inputs="ignore")
        doubles, dim = types.CPointer(types.float64), len(self.start)

        def alone(_model: Any, _propto: bool, _jacobian: bool, v: Any, value: Any, _error: Any) -> int:
            try:
                value[0] = value_of(numba.carray(v, dim).copy())[0].item()
            except Exception:  # as from a Cholesky factor that does not exist
                return 1
            return 0

        def both(_model: Any, _propto: bool, _jacobian: bool, v: Any, value: Any, grad: Any, _error: Any) -> int:
            try:
                found, slopes = both_of(numba.carray(v, dim).copy())
            except Exception:
                return 1
            value[0], numba.carray(grad, dim)[:] = found.item(), slopes
            return 0

        first = types.voidptr, types.boolean, types.boolean, doubles, doubles
        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            value_of, both_of = (
                compile([vector], outputs, mode="NUMBA").vm.jit_fn
                for outputs in ([log_density], [log_density, gradient])
            )
            return (
                numba.cfunc(types.intc(*first, types.voidptr))(alone),
                numba.cfunc(types.intc(*first, doubles, types.voidptr))(both),
            )


def _split(vector: Any, starts: list[Array], values: list[Any]) -> list[Any]:
    ends = np.cumsum([start.size for start in starts]).tolist()
    return [
        value.type.filter_variable(vector[end - start.size : end].reshape(start.shape).astype(value.dtype))
        for start, end, value in zip(starts, ends, values, strict=True)
    ]


def _frozen(outputs: list[Any], replacements: dict[Any, Any]) -> list[Any]:
    """The graphs with these replacements, and with a constant copy of the present value of each shared variable."""
    import pytensor
    import pytensor.tensor as pt
    from pytensor.tensor.sharedvar import TensorSharedVariable

    shared = [one for one in pytensor.graph.graph_inputs(outputs) if isinstance(one, TensorSharedVariable)]
    constants = {one: one.type.filter_variable(pt.constant(np.array(one.get_value()))) for one in shared}
    return list(pytensor.clone_replace(outputs, replacements | constants, rebuild_strict=False))


def _axes(model: Any, name: str, shape: tuple[int, ...]) -> list[tuple[str, list[Any]]]:
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    return [
        (str(dim or f"{name}_dim_{axis}"), list(model.coords.get(dim) or range(length)))
        for axis, (dim, length) in enumerate(zip(dims, shape, strict=True))
    ]
