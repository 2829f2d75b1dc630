"""The Series and DataFrames of pandas. Their arithmetic aligns labels, and their reductions skip NaN."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fastlap._core.tape.cells import has_variable, variable_mask
from fastlap.custom.recording.rules.sums import group_sums
from fastlap.custom.recording.traced import (
    TracedArray,
    array_or_number,
    as_array,
    call,
    cells_of,
    constant,
    is_boolean,
    method_rule,
    rule,
    varies,
    wrapped,
)
from fastlap.custom.recording.traced.arrays import plain_key
from fastlap.custom.recording.traced.containers import Container, is_elementwise
from fastlap.custom.recording.traced.dispatch import StandIn, adopted, as_plain
from fastlap.custom.recording.traced.libraries import protected
from fastlap.custom.recording.traced.methods import BINARY_OPERATORS, COMPARISONS

# NumPy hands these to the method of the same name.
_DELEGATED = frozenset(
    [
        *(np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.any, np.all, np.cumsum, np.cumprod, np.round),
        *(np.transpose, np.squeeze, np.take, np.repeat, np.argmax, np.argmin, np.argsort),
    ]
)
_INDEXERS = ("loc", "iloc", "at", "iat")
_MUTATORS = ("insert", "pop", "update", "__delitem__")


class Labelled(Container, serves=(pd.Series, pd.DataFrame)):
    MOVERS = frozenset(
        [
            *("values", "tolist", "to_dict", "to_list", "item", "copy", "head", "tail", "shift", "reindex", "take"),
            *("reset_index", "sort_index", "rename", "to_frame", "squeeze", "T", "transpose", "drop", "repeat"),
            *("index", "columns", "name", "shape", "ndim", "size", "dtype", "empty", "keys"),
        ]
    )

    def search_for_variables(self) -> bool:
        columns = [self._real] if self._real.ndim == 1 else [column for _, column in self._real.items()]
        if any(column.dtype == object and any(type(one) is float for one in column) for column in columns):
            raise self.refusal_of("a mixture of types")
        return any(has_variable(column.to_numpy()) for column in columns)

    def _moved(self, part: Any, is_wrapped: bool = False) -> Any:
        if self._varying and type(part) is list:
            return [self._moved(one) for one in part]
        if self._varying and type(part) is dict:
            return {key: self._moved(one) for key, one in part.items()}
        result = super()._moved(part, is_wrapped)
        return protected(result) if self._is_own_memory(part) else result

    def _is_own_memory(self, part: Any) -> bool:
        """Before pandas 3, `values` may be the very array that the user's Series holds."""
        array = part.cells if type(part) is TracedArray else part
        return isinstance(array, np.ndarray) and self._real.ndim == 1 and array is self._real.values

    def __getattr__(self, name: str) -> Any:
        return _Indexer(self, name) if name in _INDEXERS else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in getattr(self._real, "columns", ()):
            self[name] = value
        else:
            self.own_copy()
            super().__setattr__(name, value)

    def own_copy(self) -> Any:
        """The real object, which from now on is a copy that may be written to."""
        if not vars(self).get("_is_copy"):
            vars(self).update(_real=self._real.copy(), _is_copy=True)
        return self._real

    def _operate(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "assign":
            return self.record_assign(**kwargs)
        if name in _MUTATORS or kwargs.get("inplace"):
            self.own_copy()
        if name in ("apply", "map", "pipe") and args and callable(constant(args[0])):
            return self._with_function(name, *args, **kwargs)
        return super()._operate(name, *args, **kwargs)

    def _with_function(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The function may close over variables, and the result is then a Series of objects."""
        if name == "pipe":
            return function(self, *args, **kwargs)
        if self._varying and self._real.ndim == 1 and not (args or kwargs):
            return self._like(as_array([function(one) for one in self]))
        if self._varying:
            raise self.refusal_of(name)
        result = getattr(self._real, name)(lambda *given, **named: function(*wrapped(given), **named), *args, **kwargs)
        if isinstance(result, pd.Series) and result.dtype == object and any(isinstance(one, StandIn) for one in result):
            return Labelled(result)._like(as_array(result.tolist()))
        return wrapped(result)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.store_through(lambda real: real, key, value)

    def store_through(self, indexer: Callable[[Any], Any], key: Any, value: Any) -> None:
        if self._boolean:
            raise self.refusal_of("storing truth values")
        indexer(self.own_copy())[plain_key(key)] = _disguised(value)
        if self._varying or varies(value):
            vars(self).update(vars(_revealed(self._real)))

    def record_map(self, mapping: Any) -> "Labelled":
        if self._varying:
            raise self.refusal_of("map")
        return _revealed(self._real.map(_disguised(mapping)))

    def record_assign(self, **columns: Any) -> "Labelled":
        result = Labelled(self._real, self._varying)
        for name, column in columns.items():
            result[name] = column(result) if callable(constant(column)) else column
        return result

    def _like(self, result: Any, axes: Any = None) -> Any:
        """A result with these labels, or with the same as this has."""
        axes = self._real.axes if axes is None else axes
        if len(axes) == 1:
            return self.contain_result(lambda cells: pd.Series(cells, *axes), result)
        return self.contain_result(lambda cells: pd.DataFrame(cells, *axes), result)

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if function in (pd.Series, pd.DataFrame):
            return _construct(function, *args, **kwargs)
        if function in (pd.isna, pd.notna):
            return getattr(self, function.__name__)()
        if function is np.matmul:
            return _product(*args)
        if function is np.clip and args[0] is self and not kwargs:
            return self.record_clip(*args[1:])
        if is_elementwise(function) and function is not np.clip:
            args = _aligned(args)
            widest = max((one for one in args if isinstance(one, Labelled)), key=lambda one: one._real.ndim)
            return widest._like(self.plainly(proceed, args, kwargs))
        if function in _DELEGATED and args and args[0] is self:
            if self._real.ndim == 2 and len(args) == 1 and kwargs.get("axis") is None:
                raise self.refusal_of(f"np.{function.__name__} without an axis")  # its meaning differs among versions
            options = {"ddof": 0} | kwargs if function in (np.var, np.std) else kwargs
            return getattr(self, function.__name__)(*args[1:], **options)
        return self.plainly(proceed, args, kwargs)

    def _reduced(self, skipping: Any, keeping: Any, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        """Reduce by NumPy's function for `skipping` NaN, or by the one for `keeping` it."""
        if axis is None and self._real.ndim == 2:
            raise self.refusal_of("axis=None")
        axis = _axis_number(axis)
        result = call(skipping if skipna else keeping, self.as_plain(), axis, **options)
        return result if self._real.ndim == 1 else self._like(result, [self._real.axes[1 - axis]])

    record_sum = functools.partialmethod(_reduced, np.nansum, np.sum)
    record_prod = functools.partialmethod(_reduced, np.nanprod, np.prod)
    record_mean = functools.partialmethod(_reduced, np.nanmean, np.mean)
    record_var = functools.partialmethod(_reduced, np.nanvar, np.var, ddof=1)
    record_std = functools.partialmethod(_reduced, np.nanstd, np.std, ddof=1)
    record_median = functools.partialmethod(_reduced, np.nanmedian, np.median)
    record_min = functools.partialmethod(_reduced, np.nanmin, np.min)
    record_max = functools.partialmethod(_reduced, np.nanmax, np.max)

    def _truth(self, function: Any, axis: Any = 0) -> Any:
        """`any` or `all`. A NaN is skipped by counting as false for the first, and as true for the second."""
        filled = self if self._boolean else self.record_fillna(1.0 if function is np.all else 0.0)
        return filled._reduced(function, function, axis)

    record_any = functools.partialmethod(_truth, np.any)
    record_all = functools.partialmethod(_truth, np.all)

    def _accumulated(self, function: Any, axis: Any = 0) -> Any:
        values = as_array(self)
        return self._like(np.where(values == values, function(values, _axis_number(axis)), math.nan))

    record_cumsum = functools.partialmethod(_accumulated, np.nancumsum)
    record_cumprod = functools.partialmethod(_accumulated, np.nancumprod)

    def record_diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def record_between(self, left: Any, right: Any) -> Any:
        return (self >= left) & (self <= right)

    def record_abs(self) -> Any:
        return call(np.absolute, self)

    def record_round(self, decimals: int = 0) -> Any:
        return self._like(np.round(as_array(self), decimals))

    def record_astype(self, dtype: Any) -> Any:
        return self._like(as_array(self).astype(dtype))

    def record_isna(self) -> Any:
        return call(np.isnan, self)

    def record_notna(self) -> Any:
        return ~call(np.isnan, self)

    def record_fillna(self, value: Any) -> Any:
        return self.record_where(self.record_notna(), value)

    def record_dropna(self) -> Any:
        if self._real.ndim != 1:
            raise self.refusal_of("dropna")
        return self[self.record_notna()]

    def record_where(self, cond: Any, other: Any = math.nan) -> Any:
        self._require_same_labels(cond, other)
        return self._like(call(np.where, *map(as_plain, (cond, self, other))))

    def record_mask(self, cond: Any, other: Any = math.nan) -> Any:
        return self.record_where(~cond, other)

    def record_clip(self, lower: Any = None, upper: Any = None) -> Any:
        """A bound of NaN is no bound."""
        self._require_same_labels(lower, upper)
        result = as_array(self)
        for bound, is_beyond in ((lower, np.less), (upper, np.greater)):
            if bound is not None:
                result = call(np.where, call(is_beyond, result, as_array(bound)), as_array(bound), result)
        return self._like(result)

    def _require_same_labels(self, *others: Any) -> None:
        for other in map(adopted, others):
            if isinstance(other, Labelled) and not _have_same_labels(self._real, other._real):
                raise self.refusal_of("an argument with other labels")

    def record_dot(self, other: Any) -> Any:
        return _product(self, other)

    def record_groupby(self, by: Any, **options: Any) -> "_Groups":
        if varies(by):
            raise self.refusal_of("grouping by parameters")
        return _Groups(self, self._real.groupby(constant(by), **options))


def _axis_number(axis: Any) -> int:
    return 1 if axis in (1, "columns") else 0


def _arithmetic_method(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Labelled, other: Any, axis: Any = "columns") -> Any:
        if axis in (0, "index") and self._real.ndim == 2:
            return call(ufunc, self.T, other).T
        return call(ufunc, self, other)

    return method


for _name in ("add", "sub", "mul", "truediv", "pow", *COMPARISONS):
    setattr(Labelled, f"record_{_name}", _arithmetic_method((BINARY_OPERATORS | COMPARISONS)[_name]))
for _name, _same in {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv"}.items():
    setattr(Labelled, f"record_{_name}", getattr(Labelled, f"record_{_same}"))


def _have_same_labels(a: Any, b: Any) -> bool:
    return a.ndim == b.ndim and all(first.equals(second) for first, second in zip(a.axes, b.axes, strict=True))


def _aligned(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands on the union of their labels. A Series beside a frame runs along its columns."""
    labelled = [one for one in args if isinstance(one, Labelled)]
    if all(_have_same_labels(labelled[0]._real, other._real) for other in labelled[1:]):
        return args
    if len(args) != 2 or any(map(is_boolean, labelled)):
        raise labelled[0].refusal_of("this operation on differing labels")
    a, b = args
    if a._real.ndim < b._real.ndim:
        return _aligned((b, a))[::-1]
    aligned = a._real.align(b._real, **{"axis": 1} if a._real.ndim > b._real.ndim else {})
    return Labelled(aligned[0], a._varying), Labelled(aligned[1], b._varying)


def _product(a: Any, b: Any) -> Any:
    """a @ b. If both have labels, the rows of b are put in the order of a's columns."""
    left, right = (one._real if isinstance(one, Labelled) else None for one in (a, b))
    if left is not None and right is not None and not left.axes[-1].equals(right.index):
        if len(left.axes[-1].union(right.index)) > min(len(right), left.shape[-1]):
            raise ValueError("matrices are not aligned")
        b = Labelled(right.reindex(left.axes[-1]), b._varying)
    result = call(np.matmul, as_plain(a), as_plain(b))
    if not np.ndim(result) or (left is None and np.ndim(b) == 1) or (right is None and np.ndim(a) == 1):
        return result
    rows = [] if np.ndim(a) == 1 else [pd.RangeIndex(len(a)) if left is None else left.index]
    columns = [] if np.ndim(b) == 1 else [pd.RangeIndex(np.shape(b)[1]) if right is None else right.columns]
    return (a if left is not None else b)._like(result, rows + columns)


class _Indexer:
    """`loc` and its kin."""

    def __init__(self, labelled: Labelled, name: str) -> None:
        self._labelled, self._name = labelled, name

    def __getitem__(self, key: Any) -> Any:
        return self._labelled._moved(getattr(self._labelled._real, self._name)[plain_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._labelled.store_through(lambda real: getattr(real, self._name), key, value)


class _Groups:
    """Sums and means of a Series of variables, by groups of data."""

    def __init__(self, labelled: Labelled, groups: Any) -> None:
        self._labelled, self._groups = labelled, groups
        keys = groups.size().index.to_frame(index=False)
        if Labelled(keys).search_for_variables() or groups.size().sum() != len(labelled):
            raise labelled.refusal_of("grouping by parameters or by missing values")

    def __getitem__(self, column: Any) -> "_Groups":
        return _Groups(self._labelled[column], self._groups[column])

    def __getattr__(self, name: str) -> Any:
        if name in getattr(self._labelled._real, "columns", ()):
            return self[name]
        raise self._labelled.refusal_of(f"groupby(...).{name}")

    def sum(self) -> Any:
        return self._sums(self._labelled.record_fillna(0.0))

    def mean(self) -> Any:
        return self.sum() / self._sums(self._labelled.record_notna())

    def transform(self, name: str) -> Any:
        if name not in ("sum", "mean"):
            raise self._labelled.refusal_of(f"transform({name!r})")
        return self._labelled._like(as_array(getattr(self, name)())[self._groups.ngroup().to_numpy()])

    def _sums(self, values: Any) -> Any:
        keys, labels = self._groups.size().index, self._groups.ngroup().to_numpy()
        if values.ndim != 1 or len(np.unique(labels)) != len(keys):
            raise self._labelled.refusal_of("grouping several columns or empty groups")
        return self._labelled._like(group_sums(labels, values, len(keys)), [keys])


# When pandas stores a single NaN it may store its own, which would lose a cell's bits. So a cell is handed over with
# this bit of its exponent flipped, as a number near 1e308.
_DISGUISE = 1 << 53
_LEAST_DISGUISED = 1e307


def _flipped(cells: Any, where: Any) -> Any:
    return np.where(where, cells.view(np.int64) ^ _DISGUISE, cells.view(np.int64)).view(np.float64)[()]


def _disguised(data: Any) -> Any:
    """Real data for pandas to store."""
    if isinstance(data, dict):
        return {key: _disguised(one) for key, one in data.items()}
    if not varies(data):
        return constant(data)
    if is_boolean(data):
        raise Labelled(pd.Series()).refusal_of("storing truth values")
    if isinstance(data, Labelled):
        return data._real  # whose columns pandas moves as they are
    cells = cells_of(data)
    return _flipped(cells, variable_mask(cells))


def _revealed(real: Any) -> Labelled:
    """The stand-in for a new Series or DataFrame, in which pandas has stored disguised cells."""

    def revealed(column: Any) -> Any:
        if column.dtype == object and any(isinstance(one, float) and abs(one) > _LEAST_DISGUISED for one in column):
            raise Labelled(real).refusal_of("a mixture of types")
        if column.dtype != np.float64:
            return column
        cells = column.to_numpy()
        return pd.Series(_flipped(cells, variable_mask(_flipped(cells, True))), column.index, name=column.name)

    if real.ndim == 1:
        real = revealed(real)
    else:
        for position in range(real.shape[1]):
            real.isetitem(position, revealed(real.iloc[:, position]).array)
    return Labelled(real, Labelled(real).search_for_variables())


def _construct(kind: type, data: Any, *args: Any, **kwargs: Any) -> Labelled:
    if varies(args) or varies(kwargs) or constant(kwargs.get("dtype")) not in (None, float, np.float64):
        raise Labelled(kind()).refusal_of("this construction")
    return _revealed(kind(_disguised(data), *constant(args), **constant(kwargs)))


@rule(pd.concat)
def concat(objs: Any, *, axis: Any = 0, ignore_index: bool = False) -> Labelled:
    return _revealed(pd.concat([_disguised(one) for one in objs], axis=axis, ignore_index=ignore_index))


def _as_an_array(ufunc: np.ufunc, is_reflected: bool, labels: Any, other: Any) -> Any:
    array = np.asarray(labels)
    return call(ufunc, other, array) if is_reflected else call(ufunc, array, other)


for _kind in (pd.Index, pd.api.extensions.ExtensionArray):
    for _name, _ufunc in (BINARY_OPERATORS | COMPARISONS).items():
        method_rule(_kind, f"__{_name}__")(functools.partial(_as_an_array, _ufunc, False))
        method_rule(_kind, f"__r{_name}__")(functools.partial(_as_an_array, _ufunc, True))

rule(pd.Series)(functools.partial(_construct, pd.Series))
rule(pd.DataFrame)(functools.partial(_construct, pd.DataFrame))
rule(pd.isna, pd.isnull)(lambda values: np.isnan(array_or_number(values)))
rule(pd.notna, pd.notnull)(lambda values: ~np.isnan(array_or_number(values)))
