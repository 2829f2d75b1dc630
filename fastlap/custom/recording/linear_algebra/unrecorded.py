"""A result of a library function that has no record, which matters only if it is used."""

from typing import Any, NoReturn

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import StandIn


class Unrecorded(StandIn):
    """It can be unpacked from a tuple and passed on. To compute with it stops the recording, with this message."""

    def __init__(self, message: str) -> None:
        self._message = message

    def holds_variable(self) -> bool:
        return True

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(self._message)

    __array__ = __getitem__ = __iter__ = __len__ = __bool__ = __neg__ = __pow__ = __truediv__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()
