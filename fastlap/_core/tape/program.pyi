from typing import Any

from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation
from fastlap._util.types import Array

@disjoint_base
class Program:
    @property
    def input_size(self) -> int: ...
    @property
    def output_size(self) -> int: ...
    @property
    def work_size(self) -> int: ...
    @property
    def nanoseconds(self) -> float: ...
    @property
    def operations(self) -> list[Operation]: ...
    def __call__(self, x: Array, dy: Array | None = None) -> Any: ...
