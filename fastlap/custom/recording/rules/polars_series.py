"""The Series of polars. Without nulls its arithmetic and its sum are NumPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars

from fastlap.custom.recording.traced import call
from fastlap.custom.recording.traced.containers import Container, is_elementwise


class Column(Container, serves=(polars.Series,)):
    MOVERS = frozenset(["len", "shape", "name", "alias", "head", "tail", "clone", "reverse", "gather"])
    ndim = 1

    def as_plain(self) -> Any:
        if self._real.null_count():
            raise self.refusal_of("a null")
        return super().as_plain()

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        result = self.plainly(proceed, args, kwargs)
        return (
            self.contain_result(polars.Series, result) if is_elementwise(function) and np.ndim(result) == 1 else result
        )

    def record_dot(self, other: Any) -> Any:
        return call(np.dot, self, other)


def _as_numpy(function: Any) -> Callable[..., Any]:
    return lambda self, *others: call(function, self, *others)


for _name in ("sum", "mean", "exp", "log1p", "sqrt", "abs", "sin", "cos", "tanh"):
    setattr(Column, f"record_{_name}", _as_numpy(getattr(np, _name)))
Column.record_pow = _as_numpy(np.power)  # type: ignore[attr-defined]
Column.record_log = lambda self: call(np.log, self)  # type: ignore[attr-defined]
