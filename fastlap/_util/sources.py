"""Where the rows of a data set lie: in this process, or in Dask's blocks. Each is read by mapping and merging."""

import collections
import copy
import functools
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import numpy as np

from fastlap._util.columns import different_indexes, shared_index
from fastlap._util.threads import serial_blas, thread_pool

PART_ROWS = 2**20  # the parts depend on the data alone, and so do the bits of a sum over them
FAN_IN = 8  # results that one Dask task merges, which keeps both the tree and each task small
PARTS_UNDER_WAY = 2  # for each thread, so that none idles while an earlier result is merged

T = TypeVar("T")


class Source(Protocol):
    def reduce(self, task: Callable[..., T], merge: Callable[[T, T], T]) -> T:
        """task(*arrays) for each run of rows, merged in their order."""


class InMemory:
    """Arrays of one length, of which any but the first may be None."""

    def __init__(self, arrays: Sequence[Any], threads: int) -> None:
        starts = range(0, max(len(arrays[0]), 1), PART_ROWS)
        self._parts = [[None if array is None else array[s : s + PART_ROWS] for array in arrays] for s in starts]
        self._threads = min(threads, len(self._parts))

    def reduce(self, task: Callable[..., T], merge: Callable[[T, T], T]) -> T:
        if self._threads == 1:
            return functools.reduce(merge, (task(*part) for part in self._parts))
        with thread_pool(self._threads) as pool:
            return functools.reduce(merge, self._in_order(pool, task))

    def _in_order(self, pool: ThreadPoolExecutor, task: Callable[..., T]) -> Iterator[T]:
        """Few are under way at a time, so that results do not pile up and Ctrl-C has little to wait for."""
        pending = collections.deque[Future[T]]()
        for part in self._parts:
            pending.append(pool.submit(task, *part))
            if len(pending) > PARTS_UNDER_WAY * self._threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class OnDask:
    """Each of `parts` is a list of delayed objects. Only the results of tasks ever leave the workers."""

    def __init__(self, parts: list[Any]) -> None:
        self._parts = parts

    @classmethod
    def aligned(cls, **columns: Any) -> "OnDask":
        """Dask arrays, series or frames, and beside them None, numbers or arrays in memory, split at the same rows."""
        import dask

        columns = {name: v.compute() if is_dask(v) and not getattr(v, "ndim", 0) else v for name, v in columns.items()}
        first, *others = (value for value in columns.values() if is_dask(value))
        lazy = [value for value in columns.values() if is_dask(value) or np.ndim(value)]
        if all(hasattr(value, "divisions") for value in lazy) and all(o.divisions == first.divisions for o in others):
            blocks = [v.to_delayed() if is_dask(v) else [v] * first.npartitions for v in columns.values()]
            parts = zip(*blocks, strict=True)
            return cls([[dask.delayed(_first_if_aligned)(list(columns), *part), *part[1:]] for part in parts])
        _require_same_labels(columns)
        return cls([list(part) for part in zip(*_array_blocks(columns, lazy), strict=True)])

    def reduce(self, task: Callable[..., T], merge: Callable[[T, T], T]) -> T:
        import dask

        if not self._parts:
            raise ValueError(
                "This model's rows stayed on Dask's workers when it was pickled. Fit it again to use them."
            )
        results = self._mapped(task)
        while len(results) > 1:
            groups = (results[start : start + FAN_IN] for start in range(0, len(results), FAN_IN))
            results = [dask.delayed(_merged)(merge, group) for group in groups]
        return _merged(merge, dask.compute(results[0], optimize_graph=False))

    def kept(self, task: Callable[..., Any]) -> "OnDask":
        """The results of the task, left on the workers. Dask computes them again if a worker is lost."""
        import dask

        return OnDask([[part] for part in dask.persist(*self._mapped(task))])

    def _mapped(self, task: Callable[..., Any]) -> list[Any]:
        import dask

        call = dask.delayed(_Task(task).run, pure=False)
        return [call(*part) for part in self._parts]


class _Task:
    """It travels as plain bytes. Dask would send each array in its closure apart, and leave it unaligned."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @serial_blas
    def run(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __getstate__(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self._function)

    def __setstate__(self, state: bytes) -> None:
        self._function = pickle.loads(state)


def _merged(merge: Callable[[T, T], T], results: Sequence[T]) -> T:
    """Arrays from another process lie at any offset in its message, and the compiled loops need them aligned."""
    return functools.reduce(merge, copy.deepcopy(results))


def added(a: Any, b: Any) -> Any:
    """The sum of two results, or of tuples of them entry by entry. None is that of a part with no rows."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(map(added, a, b)) if type(a) is tuple else a + b


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")  # a frame would search its labels


def _first_if_aligned(names: list[str], *blocks: Any) -> Any:
    shared_index(**dict(zip(names, blocks, strict=True)))
    return blocks[0]


def _require_same_labels(columns: dict[str, Any]) -> None:
    """For frames and series that are split differently. Their labels are compared by hash, where they lie."""
    labelled = {name: value for name, value in columns.items() if hasattr(value, "iloc") or hasattr(value, "divisions")}
    if len(labelled) < 2:
        return
    import dask.array as da

    def hashes(value: Any) -> Any:
        if is_dask(value):
            return value.map_partitions(_hashed_labels, meta=(None, "u8")).to_dask_array(lengths=True)
        return da.asarray(_hashed_labels(value).to_numpy())

    (first, own), *others = zip(labelled, map(hashes, labelled.values()), strict=True)
    for name, labels in others:
        if len(labels) == len(own) and (own != labels).any().compute():
            raise different_indexes(first, name)


def _hashed_labels(block: Any) -> Any:
    from pandas.util import hash_pandas_object

    return hash_pandas_object(block.index)


def _array_blocks(columns: dict[str, Any], lazy: list[Any]) -> list[Iterable[Any]]:
    import dask.array as da

    arrays = {}
    for name, value in columns.items():
        if any(value is other for other in lazy):
            array = value.to_dask_array(lengths=True) if hasattr(value, "divisions") else da.asarray(value)
            arrays[name] = array.compute_chunk_sizes() if len(lazy) > 1 and math.isnan(array.shape[0]) else array
    owner = next(name for name in columns if is_dask(columns[name]))
    rows = arrays[owner].chunks[0]
    for name, array in arrays.items():
        if name != owner and len(array) != len(arrays[owner]):
            raise ValueError(f"{name} has {len(array)} entries, but {owner} has {sum(rows)}. Give one for each row.")
        arrays[name] = array.rechunk({0: None if name == owner else rows} | dict.fromkeys(range(1, array.ndim), -1))
    return [
        arrays[name].to_delayed().ravel() if name in arrays else [value] * len(rows) for name, value in columns.items()
    ]
