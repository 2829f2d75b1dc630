"""NumPy's masked arrays. The mask is data: it spreads through arithmetic, and reductions leave its entries out."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import as_array, call, constant, rule, varies
from fastlap.custom.recording.traced.containers import Container, is_elementwise
from fastlap.custom.recording.traced.libraries import home_of

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")
_IGNORING_MASK = (np.asarray, np.array, np.shape, np.ndim, np.size)
# These mask any entry at which they have no value.
_WITH_DOMAIN = frozenset(
    [
        *(np.divide, np.floor_divide, np.remainder, np.fmod, np.power, np.sqrt, np.log, np.log2, np.log10, np.tan),
        *(np.arcsin, np.arccos, np.arccosh, np.arctanh),
    ]
)


class Masked(Container, serves=(np.ma.MaskedArray,)):
    MOVERS = frozenset(
        ["shape", "ndim", "size", "dtype", "mask", "count", "T", "reshape", "ravel", "flatten", "copy", "compressed"]
    )

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if is_elementwise(function):
            return self._elementwise(function, self.plainly(proceed, args, kwargs), args)
        name = getattr(function, "__name__", None)
        twin = getattr(np, str(getattr(getattr(function, "__self__", None), "__name__", None)), None)
        if name == "__call__" and is_elementwise(twin):  # such as np.ma.log
            return call(twin, *args, **kwargs)
        if name in _REDUCTIONS and args and args[0] is self:
            return self._reduced(getattr(np, name), *args[1:], **kwargs)
        if function in _IGNORING_MASK or home_of(function).startswith("scipy.stats"):
            return self.plainly(proceed, args, kwargs)
        raise self.refusal_of(str(name))

    def _elementwise(self, function: Any, result: Any, operands: tuple[Any, ...]) -> Any:
        masks = [np.ma.getmaskarray(one._real) for one in operands if isinstance(one, Masked)]
        mask = np.broadcast_to(functools.reduce(np.logical_or, masks), np.shape(result)).copy()
        if function in _WITH_DOMAIN and not np.all(np.isfinite(as_array(result)[~mask])):
            raise Unsupported(
                f"np.{function.__name__} of a masked array masks entries according to the parameters. Take the valid "
                "data first, with compressed()."
            )
        return self.contain_result(lambda cells: np.ma.MaskedArray(cells, mask), result)

    def _reduced(self, function: Any, axis: int | None = None, **options: Any) -> Any:
        mask = np.ma.getmaskarray(self._real)
        if np.all(mask, axis).any():
            raise self.refusal_of("a reduction of masked entries only")
        if axis is None:
            return call(function, self.as_plain()[~mask], **options)
        result = call(function, self.as_plain(), axis, where=~mask, **options)
        return self.contain_result(np.ma.MaskedArray, result)

    def record_filled(self, fill_value: Any = None) -> Any:
        filling = self._real.fill_value if fill_value is None else fill_value
        return call(np.where, np.ma.getmaskarray(self._real), filling, self.as_plain())


for _name in _REDUCTIONS:
    setattr(Masked, f"record_{_name}", functools.partialmethod(Masked._reduced, getattr(np, _name)))


@rule(np.ma.array, np.ma.MaskedArray)
def masked_array(data: Any, mask: Any = False) -> Any:
    if varies(mask):
        raise Unsupported("it masks an array according to the parameters. Use np.where instead.")
    data = as_array(data)
    return Masked(np.ma.MaskedArray(data.cells.copy(), constant(mask)), True, data.boolean)
